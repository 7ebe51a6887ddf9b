import gc
import math
import sys
import threading
import time
from collections import defaultdict
from decimal import Decimal
from functools import partial

import anyio
import pytest
import structlog

import runoff
from runoff import Limits
from tests.harness import runs
from tests.harness.clock import on_mock_clock
from tests.harness.runs import HttpError, attempts, column, evaluation, generate, tasks, verify

pytestmark = pytest.mark.anyio


@pytest.fixture
def run(tmp_path, prices):
    async def run(functions, count=1, *, n=4, rows=None, **options):
        options = {"output_dir": tmp_path / "run", "prices": prices, **options}
        return await runoff.run(functions, rows or tasks(count, reference="B"), n=n, **options)

    return run


async def test_a_run_records_answers_scores_labels_and_cost(run):
    functions = evaluation(
        generate, verify=verify, extract=str.lower, grade=lambda a, r: a == r.lower()
    )
    summary = await run(functions, 3)

    recording, ledger = runoff.load(summary), runoff.account(summary)
    assert (summary.ended, summary.attempts, summary.labels) == ("finished", 24, 12)
    assert recording.candidates["answer"].to_list() == list("abcd") * 3
    assert recording.scores.sort("task", "launch")["score"].to_list() == [0, 1, 2, 3] * 3
    assert recording.labels.filter("correct")["candidate_id"].to_list() == ["1"] * 3
    assert (ledger.complete, ledger.totals.estimated_cost_usd) == (True, Decimal("0.0072"))


async def test_spans_have_names_and_cost_tags_for_people_to_read(run):
    summary = await run(evaluation(generate, verify=verify), n=1)

    assert [(s["name"], s["attributes"]["runoff.cost_usd"]) for s in runs.spans(summary)] == [
        ("generate 0", "0.0006"),
        ("verify 0", "0"),
        ("task q0", "0.0006"),
    ]


async def test_only_grade_sees_the_reference(run):
    seen = []

    async def spy(task, call):
        seen.append(repr(task))
        return await generate(task, call)

    summary = await run(
        evaluation(spy, grade=lambda a, r: True), rows=tasks(reference="hidden", x=1)
    )

    assert "'x': 1" in seen[0]
    assert all("hidden" not in path.read_text() for path in summary.folder.iterdir())
    assert "hidden" not in "".join(seen)


async def test_a_failure_leaves_its_siblings_running_and_is_paid_for(run):
    failed = anyio.Event()

    async def flaky(task, call):
        call.usage(input_tokens=100, output_tokens=20)
        if call.candidate == 0:
            failed.set()
            raise ValueError
        await failed.wait()
        await anyio.sleep(0.01)
        return "A"

    summary = await run(flaky)

    assert column(summary, "candidates", "outcome") == ["failed", *["success"] * 3]
    assert runoff.account(summary).totals.failed_call_cost_usd == Decimal("0.0006")


@pytest.mark.parametrize(("n", "concurrency", "fan_out"), [(4, 9, 4), (4, 4, 4), (6, 2, 2)])
async def test_concurrency_counts_calls(run, n, concurrency, fan_out):
    in_flight, peaks, meetings = [], [], {}

    async def meet(task, call):
        """Ends only once the task's whole fan-out is in flight together."""
        in_flight.append(task.id)
        peaks.append(len(in_flight))
        meeting = meetings.setdefault(task.id, anyio.Event())
        if in_flight.count(task.id) == fan_out:
            meeting.set()
        await meeting.wait()
        await anyio.sleep(0.001 * call.candidate)
        in_flight.remove(task.id)
        return await generate(task, call)

    with anyio.fail_after(30):
        summary = await run(meet, 5, n=n, concurrency=concurrency)

    assert fan_out <= max(peaks) <= concurrency
    assert column(summary, "tasks", "fan_out") == [fan_out] * 5


async def test_plain_functions_run_together_in_threads(run):
    barrier = threading.Barrier(48, timeout=30)  # More than anyio's default of 40 threads.

    def blocking(task, call):
        barrier.wait()
        call.no_model()
        return "A"

    assert (await run(blocking, n=48)).failed_attempts == 0


async def test_a_call_that_times_out_has_unknown_usage_within_its_limits(run):
    async def hang(task, call):
        await anyio.sleep_forever()

    summary = await run(evaluation(hang, GENERATE_LIMITS=Limits("m", 100, 20)), n=1, timeout=0.02)

    totals = runoff.account(summary).totals
    assert column(summary, "calls", "outcome") == ["timeout"]
    assert (totals.unknown_usage_calls, totals.upper_bound_usd) == (1, Decimal("0.000675"))


async def test_a_thread_that_outlasts_its_timeout_does_not_hold_up_the_run(run):
    release = threading.Event()
    summary = await run(lambda task, call: release.wait(60), n=1, timeout=0.02)
    release.set()

    assert column(summary, "calls", "outcome") == ["timeout"]


@pytest.mark.parametrize(
    ("error", "made"),
    [
        (HttpError(408), 3),
        (HttpError(429), 3),
        (HttpError(500), 3),
        (HttpError(400), 1),
        (KeyError(), 1),
    ],
)
async def test_only_transient_errors_are_retried_with_one_span_an_attempt(run, error, made):
    async def twice_unlucky(task, call):
        if call.attempt < 3:
            raise error
        return await generate(task, call)

    summary = await run(twice_unlucky, n=1, retries=5)

    assert column(summary, "calls", "attempt") == [1, 2, 3][:made]
    assert column(summary, "candidates", "outcome") == ["success" if made == 3 else "failed"]


def test_a_retry_waits_as_long_as_the_server_asks(run, anyio_backend):
    began = {"q0": [], "q1": []}

    async def limited(task, call):
        began[task.id].append(anyio.current_time())
        raise HttpError(429, headers={"Retry-After": "20" if task.id == "q0" else "86400"})

    on_mock_clock(partial(run, limited, 2, n=1, retries=1), anyio_backend)

    first, second = began["q0"]
    assert 20 <= second - first < 30
    assert len(began["q1"]) == 1


async def test_a_malformed_reply_and_then_a_good_one_are_both_paid_for(run):
    async def parse_twice(task, call):
        call.usage(input_tokens=100, output_tokens=50)
        call.usage(input_tokens=100, output_tokens=20)
        return "A"

    totals = runoff.account(await run(parse_twice, n=1)).totals

    assert (totals.call_count, totals.input_tokens, totals.output_tokens) == (2, 200, 70)
    assert totals.estimated_cost_usd == Decimal("0.00165")


async def test_a_second_request_that_fails_is_a_call_of_unknown_usage(run):
    async def two_requests(task, call):
        call.limits(Limits("m", 100, 20))
        call.usage(input_tokens=100, output_tokens=20)
        call.limits(Limits("m", 100, 20))
        raise HttpError(400)

    totals = runoff.account(await run(two_requests, n=1)).totals

    assert (totals.call_count, totals.unknown_usage_calls) == (2, 1)
    assert totals.upper_bound_usd == Decimal("0.001275")


@pytest.mark.parametrize("error", [None, ConnectionResetError(), HttpError(400)])
async def test_a_step_cut_after_a_whole_reply_holds_another_call_within_its_limits(run, error):
    async def second_call_is_lost(task, call):
        call.usage(input_tokens=1000, output_tokens=1000)
        if error:
            raise error
        await anyio.sleep_forever()

    functions = evaluation(second_call_is_lost, GENERATE_LIMITS=Limits("m", 1000, 1000))
    totals = runoff.account(await run(functions, n=1, timeout=0.02, retries=0)).totals

    assert (totals.call_count, totals.unknown_usage_calls) == (2, 1)
    assert (totals.known_cost_usd, totals.upper_bound_usd) == (Decimal("0.018"), Decimal("0.03675"))


async def test_a_generations_score_never_stands_in_for_its_verifiers(run):
    async def confident(task, call):
        call.score(5)
        return await generate(task, call)

    async def fails_on_the_first(task, output, call):
        return 1 / call.candidate

    scores = runoff.load(await run(evaluation(confident, verify=fails_on_the_first), n=2)).scores

    assert scores.filter(name="score").sort("launch")["score"].to_list() == [None, 1]
    assert scores.filter(name="score.generation")["score"].to_list() == [5, 5]


async def test_zero_usage_and_absent_usage_are_different(run):
    async def some_silent(task, call):
        if call.candidate:
            call.usage(input_tokens=0, output_tokens=0)
        return "A"

    summary = await run(some_silent, n=2)

    assert runoff.load(summary).calls.sort("launch")["usage_known"].to_list() == [False, True]
    assert "1 call reported no usage" in summary.caveats[-1]


@pytest.mark.parametrize("verdict", [math.nan, math.inf, None, "rate limit exceeded", KeyError()])
async def test_a_verifier_without_a_number_gives_no_score_and_still_costs(run, verdict):
    async def unreliable(task, output, call):
        call.usage(input_tokens=100, output_tokens=20)
        if call.candidate == 0 and isinstance(verdict, Exception):
            raise verdict
        return -5 if call.candidate else verdict

    summary = await run(evaluation(generate, verify=unreliable), n=2)

    assert runoff.load(summary).scores.sort("launch")["score"].to_list() == [None, -5]
    assert runoff.account(summary).totals.verification_cost_usd == Decimal("0.0012")


async def test_cancelling_a_run_marks_the_calls_in_flight_and_starts_no_more(run, tmp_path):
    async def one_ends(task, call):
        await (anyio.sleep_forever() if call.candidate < 3 else anyio.wait_all_tasks_blocked())
        return await generate(task, call)

    async def then_cancel(task, output, call):
        scope.cancel()
        return await verify(task, output, call)

    with anyio.CancelScope() as scope:
        await run(evaluation(one_ends, verify=then_cancel), 9, concurrency=4)

    generations = [s for s in attempts(tmp_path / "run") if s["name"].startswith("generate")]
    assert scope.cancelled_caught
    assert sorted(s["attributes"]["runoff.outcome"] for s in generations) == [
        *["cancelled"] * 3,
        "success",
    ]
    assert not any("status" in span for span in generations)
    assert runs.closing(tmp_path / "run")["ended"] == "interrupted"


async def test_a_run_in_which_everything_fails_stops_early_and_says_why(run, tmp_path):
    async def wrong_key(task, call):
        raise HttpError(401, "Incorrect API key provided: sk-abcdefghijklmnop")

    with pytest.raises(runoff.InputError, match=r"HTTP 401\): the API key was refused"):
        await run(wrong_key, 500)

    assert len(attempts(tmp_path / "run")) < 40
    assert runs.closing(tmp_path / "run")["ended"] == "stopped"


async def test_quick_failures_do_not_stop_a_run_whose_answers_are_slow(run):
    async def slow_or_refused(task, call):
        if task.id != "q0":
            raise HttpError(400)
        await anyio.sleep(0.05)
        return await generate(task, call)

    assert (await run(slow_or_refused, 12, concurrency=8)).ended == "finished"


async def test_a_rate_limit_spaces_tasks_without_adding_to_their_latency(run):
    summary = await run(generate, 4, n=2, rate_limit=1200)

    recording = runoff.load(summary)
    starts_ms = recording.tasks["start_unix_ns"] / 1e6
    assert starts_ms.max() - starts_ms.min() >= 6 * 50 - 5
    assert recording.calls["queue_wait_ms"].median() < 25


async def test_a_blocked_loop_is_recorded_as_lag_on_the_tasks_that_it_held_up(run):
    async def blocks(task, call):
        time.sleep(0.3 if task.id == "q1" else 0)
        await anyio.sleep(0.01)
        return await generate(task, call)

    _, blocked, after = column(await run(blocks, 3, n=1, concurrency=1), "tasks", "loop_lag_ms")

    assert after < 290 <= blocked


async def test_a_grader_that_fails_or_gives_no_boolean_leaves_no_label(run):
    async def grade(answer, reference):
        return {"A": True, "B": "no", "C": 0}[answer]

    summary = await run(evaluation(generate, grade=grade))

    assert runoff.load(summary).labels.select("candidate_id", "correct").rows() == [
        ("0", True),
        ("2", False),
    ]
    assert "grade failed on 2 answers" in summary.caveats[0]


async def test_log_events_carry_their_spans_ids(run):
    with structlog.testing.capture_logs() as events:
        summary = await run(generate)
    structlog.reset_defaults()

    logged = {(event["trace_id"], event["span_id"]) for event in events}
    assert logged == {(span["traceId"], span["spanId"]) for span in attempts(summary)}


async def test_outputs_of_any_type_are_kept_and_vote_by_their_content(run):
    outputs = [{"a": 1}, {"a": 1}, "half an emoji \ud83d", object(), {(1, 2): 3}, None, " "]

    async def varied(task, call):
        call.no_model()
        return outputs[call.candidate]

    summary = await run(varied, n=len(outputs))

    keys = column(summary, "candidates", "answer_key")
    assert summary.failed_attempts == 0
    assert (keys[0] == keys[1], len(set(keys[:5])), keys[5:]) == (True, 4, [None, None])


async def test_shards_counted_from_either_end_read_as_one_run_and_a_missing_one_shows(
    run, tmp_path
):
    shards = [
        await run(generate, 7, shard=(index, 3), output_dir=tmp_path / str(index))
        for index in (1, 2, 3)
    ]

    assert sorted(column(shards, "tasks", "task_id")) == [f"q{n}" for n in range(7)]
    assert runoff.account(shards).complete
    assert not runoff.account(shards[:2]).complete


async def test_timing_samples_run_alone_at_their_fan_out_and_get_no_labels(run):
    functions = evaluation(generate, verify=verify, grade=lambda a, r: a == r)
    summary = await run(functions, 6, time_at=[2, 1], time_tasks=2)
    assert (summary.planned_tasks, summary.timing_samples) == (10, 4)

    recording = runoff.load(summary)
    samples = recording.tasks.filter(split="timing")
    assert samples.select("task_id", "fan_out").rows() == [
        (f"{task}@fan-out-{fan_out}", fan_out) for task in ("q0", "q3") for fan_out in (1, 2)
    ]
    starts = recording.tasks["start_unix_ns"]
    ends = starts + (recording.tasks["wall_ms"] * 1e6).cast(int)
    assert all(starts[row] >= ends[:row].max() for row in range(6, 10))
    assert (recording.labels.height, runoff.account(summary).complete) == (24, True)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_memory_held_does_not_grow_with_the_number_of_tasks(run):
    blocks = defaultdict(list)

    class Questions:
        def __iter__(self):
            return ({"id": n, "input": "question"} for n in range(3000))

    async def watched(task, call):
        if int(task.id) % 8 == 0 and int(task.id) // 250 in (5, 11):
            gc.collect()
            blocks[int(task.id) // 250].append(sys.getallocatedblocks())
        return await generate(task, call)

    gc.freeze()  # So that each collection looks only at what the run has made.
    try:
        await run(watched, rows=Questions(), n=1)
    finally:
        gc.unfreeze()

    # The least of several, since asyncio frees cancelled timers a hundred at a time.
    assert min(blocks[11]) - min(blocks[5]) < 700
