import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import anyio
import numpy as np
import pytest
from opentelemetry import trace

import runoff
from runoff_traces.format.outputs import saved_outputs, with_prompts
from runoff_traces.readers.task_metadata import with_task_metadata
from tests.harness.runs import attempts, closing, column, spans

tracer = trace.get_tracer("library")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


def answer(candidate, text="A", **options):
    with runoff.generation(candidate=candidate, **options) as call:
        call.usage(input_tokens=100, output_tokens=20)
        call.answer(text)


def instrumented(input_tokens, output_tokens):
    usage = {"gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": output_tokens}
    tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat", **usage}).end()


def test_a_wrapped_script_is_accounted_and_replayed(folder, prices):
    with runoff.record(folder, prices=prices), runoff.task("q1", split="test"):
        for name, score in zip("cab", np.array([0.25, 0.75, 0.5], np.float32), strict=True):
            answer(name, name.upper())
            with runoff.verification(candidate=name) as call:
                call.usage(input_tokens=np.int64(0), output_tokens=0)
                call.score(score)
            runoff.label(candidate=name, correct=np.bool_(name == "a"))

    assert column(folder, "candidates", "candidate_id") == ["c", "a", "b"]
    assert runoff.account(folder).totals.estimated_cost_usd == Decimal("0.0018")
    assert runoff.replay(folder, policy="proxy", n=[1, 3]).rows["correct"].to_list() == [0, 1]
    assert "correct" not in (folder / "spans.jsonl").read_text()


def test_opening_a_candidate_again_is_a_retry_and_both_are_paid_for(folder, prices):
    with runoff.record(folder, prices=prices), runoff.task("q1"):
        with pytest.raises(ValueError, match="malformed"), runoff.generation(0) as call:  # noqa: PT012
            call.usage(input_tokens=100, output_tokens=50)
            raise ValueError("malformed")
        answer(0)

    totals = runoff.account(folder).totals
    assert runoff.load(folder).calls.select("attempt", "outcome").rows() == [
        (1, "failed"),
        (2, "success"),
    ]
    assert (totals.output_tokens, totals.estimated_cost_usd) == (70, Decimal("0.00165"))


def test_two_verifiers_of_one_candidate_are_not_retries_of_each_other(folder):
    with runoff.record(folder), runoff.task("q1"):
        answer(0)
        with runoff.verification(0) as call:
            call.score(1, name="lenient")
        with runoff.verification(0, verifier="strict") as call:
            call.score(0)
        with runoff.verification(0) as call:
            call.score(2)

    recording = runoff.load(folder)
    assert set(recording.scores.select("name", "verifier", "score").rows()) == {
        ("lenient", "lenient", 1),
        ("strict", "strict", 0),
        ("score", "score", 2),
    }
    assert recording.calls["attempt"].to_list() == [1] * 4


def test_one_reply_with_several_choices_is_charged_once(folder):
    choices = [{"message": {"content": text}, "finish_reason": "stop"} for text in "ABC"]
    reply = {
        "id": "1",
        "choices": choices,
        "usage": {"prompt_tokens": 100, "completion_tokens": 60},
    }
    with runoff.record(folder), runoff.task("q1"):
        for index, choice in enumerate(choices):
            with runoff.generation(index) as call:
                call.usage(reply)
                call.answer(choice["message"]["content"])

    ledger = runoff.account(folder)
    assert (ledger.complete, ledger.totals.input_tokens, ledger.totals.output_tokens) == (
        True,
        100,
        60,
    )
    shared = ["runoff.usage.shared" in span["attributes"] for span in attempts(folder)]
    assert shared == [False, True, True]


def test_a_thread_pool_finds_the_one_open_task(folder):
    barrier = threading.Barrier(4, timeout=30)

    def sample(index):
        with runoff.generation(index) as call:
            barrier.wait()
            call.no_model()

    with runoff.record(folder), ThreadPoolExecutor(4) as pool:
        for name in ("q1", "q2"):
            with runoff.task(name):
                list(pool.map(sample, range(4)))

    assert column(folder, "calls", "task_id") == ["q1"] * 4 + ["q2"] * 4
    assert column(folder, "tasks", "fan_out") == [4, 4]


def test_among_several_open_tasks_a_thread_must_be_told_its_own(folder):
    with (
        runoff.record(folder),
        ThreadPoolExecutor(1) as pool,
        runoff.task("q1") as q1,
        runoff.task("q2"),
    ):
        with pytest.raises(runoff.InputError, match="pass task=task"):
            pool.submit(answer, 0).result()
        pool.submit(answer, 0, task=q1).result()

    assert column(folder, "calls", "task_id") == ["q1"]


@pytest.mark.anyio
async def test_three_of_four_calls_are_cancelled_and_the_cancellation_propagates(folder):
    survived = []

    async def sample(index):
        with runoff.generation(index) as call:
            await (anyio.sleep_forever() if index else anyio.wait_all_tasks_blocked())
            call.usage(input_tokens=100, output_tokens=20)
        survived.append(index)
        group.cancel_scope.cancel()

    with runoff.record(folder), runoff.task("q1"):
        async with anyio.create_task_group() as group:
            for index in range(4):
                group.start_soon(sample, index)

    assert survived == [0]
    assert column(folder, "candidates", "outcome") == ["success", *["cancelled"] * 3]
    assert runoff.account(folder).totals.unknown_usage_calls == 3


@pytest.mark.anyio
async def test_a_stream_may_open_in_one_task_and_close_in_another(folder, caplog):
    async def stream():
        with runoff.generation(0) as call:
            yield
            call.usage(input_tokens=100, output_tokens=20)

    async def drain():
        async for _ in opened:
            pass

    with runoff.record(folder), runoff.task("q1"):
        await anext(opened := stream())
        async with anyio.create_task_group() as group:
            group.start_soon(drain)
        tracer.start_span("afterwards").end()
        answer(1)

    *inside, task = spans(folder)
    assert [span["name"] for span in inside] == ["generate 0", "afterwards", "generate 1"]
    assert {span["parentSpanId"] for span in inside} == {task["spanId"]}
    assert not caplog.records
    assert not trace.get_current_span().get_span_context().is_valid


def test_streams_may_close_in_the_order_in_which_they_opened(folder):
    def stream(index):
        with runoff.generation(index):
            yield

    with runoff.record(folder), runoff.task("q1"):
        streams = [stream(0), stream(1)]
        for _ in range(2):
            for each in streams:
                next(each, None)
        tracer.start_span("afterwards").end()

    *inside, task = spans(folder)
    assert {span["parentSpanId"] for span in inside} == {task["spanId"]}


@pytest.mark.anyio
async def test_a_step_of_the_wall_clock_changes_no_duration(folder, monkeypatch):
    real = time.time_ns
    with runoff.record(folder), runoff.task("q1"):
        before = time.perf_counter()
        with runoff.generation(0):
            monkeypatch.setattr(time, "time_ns", lambda: real() - 5 * 10**9)
            await anyio.sleep(0.1)
        elapsed_ms = (time.perf_counter() - before) * 1000

    (call,) = runoff.load(folder).calls.iter_rows(named=True)
    assert 99 <= call["end_ms"] - call["start_ms"] <= elapsed_ms


def test_seeding_random_repeats_no_id_and_recording_draws_nothing_from_it(folder):
    with runoff.record(folder):
        for name in range(3):
            random.seed(0)
            with runoff.task(name):
                answer(0)
            assert random.random() == random.Random(0).random()

    assert len({span["spanId"] for span in spans(folder)}) == 6
    assert len({span["traceId"] for span in spans(folder)}) == 3


def test_usage_and_ids_survive_200_attributes_of_the_users(folder):
    with runoff.record(folder), runoff.task("q1"), runoff.generation(0) as call:
        call.usage(input_tokens=100, output_tokens=20)
        added = {f"mine.{n}": n for n in range(200)}
        trace.get_current_span().set_attributes({**added, "runoff.task.id": "other"})

    assert attempts(folder)[0]["attributes"].items() >= added.items()
    assert runoff.load(folder).calls.select("task_id", "output_tokens").rows() == [("q1", 20)]


@pytest.mark.parametrize("reported", [[], [(100, 11)], [(40, 4), (60, 7)]])
def test_an_instrumented_clients_usage_is_counted_once(folder, reported):
    with runoff.record(folder):
        instrumented(999, 999)  # Not in any task, so not ours.
        with runoff.task("q1"), runoff.generation(0) as call:
            instrumented(40, 4)
            instrumented(60, 7)
            for input_tokens, output_tokens in reported:
                call.usage(input_tokens=input_tokens, output_tokens=output_tokens)

    ledger = runoff.account(folder)
    totals = ledger.totals
    assert (totals.call_count, totals.input_tokens, totals.output_tokens) == (2, 100, 11)
    assert ledger.complete


def test_the_programs_own_provider_exports_what_it_did_before(python, tmp_path):
    script = """
import random, runoff
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider, theirs = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(theirs))
trace.set_tracer_provider(provider)
usage = {"gen_ai.usage.input_tokens": 5, "gen_ai.usage.output_tokens": 1}
usage["gen_ai.prompt"] = "PRIVATE"
tracer = trace.get_tracer("library")
with tracer.start_as_current_span("main"), runoff.record("run"), runoff.task("q1"):
    for candidate in range(2):
        random.seed(0)
        with runoff.generation(candidate), tracer.start_as_current_span("agent"):
            tracer.start_span("chat", attributes=usage).end()
print([(span.name, span.attributes.get("gen_ai.prompt")) for span in theirs.get_finished_spans()])
"""
    exported = [("chat", "PRIVATE"), ("agent", None)] * 2 + [("main", None)]
    assert python("-c", script).out == f"{exported}\n"
    assert "PRIVATE" not in (tmp_path / "run/spans.jsonl").read_text()
    calls = runoff.load(tmp_path / "run").calls
    assert calls.select("candidate_id", "input_tokens").rows() == [("0", 5), ("1", 5)]


def test_no_opentelemetry_variable_can_drop_or_cut_our_spans(folder, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    monkeypatch.setenv("OTEL_ATTRIBUTE_COUNT_LIMIT", "1")
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "2")
    with runoff.record(folder), runoff.task("a long id"):
        answer(0)

    assert column(folder, "calls", "task_id") == ["a long id"]


def test_one_recording_may_span_several_event_loops_without_false_lag(folder):
    async def sample():
        with runoff.generation(0):
            await asyncio.sleep(0.01)

    with runoff.record(folder), asyncio.Runner() as loop:
        for name in ("q1", "q2"):
            with runoff.task(name):
                loop.run(sample())
            time.sleep(0.3 * (name == "q1"))
        with runoff.task("q3"):
            asyncio.run(sample())

    assert max(column(folder, "tasks", "loop_lag_ms")) < 290


def test_a_call_that_nobody_waited_for_is_closed_as_cancelled(folder):
    with runoff.record(folder), runoff.task("q1"):
        (abandoned := runoff.generation(0)).__enter__()
    abandoned.__exit__(None, None, None)

    assert column(folder, "calls", "outcome") == ["cancelled"]


def test_an_exception_closes_the_run_as_stopped(folder):
    with suppress(KeyError), runoff.record(folder), runoff.task("q1"):
        answer(0)
        raise KeyError("PRIVATE")

    assert closing(folder)["reason"] == "the program raised KeyError"
    assert not runoff.account(folder).complete


def test_labels_may_come_after_their_task(folder):
    with runoff.record(folder):
        with runoff.task("q1") as task:
            answer(0)
            answer(1)
        runoff.label(0, True, task=task)
        runoff.label(1, False, task="q1")

    assert runoff.load(folder).labels["correct"].to_list() == [True, False]


def answer_in_another_block(task_id, candidate, text="A", **options):
    with runoff.task(task_id, **options):
        answer(candidate, text)


@pytest.mark.parametrize("candidates", [(0, 1, 2), (2, 0, 1), ("x", "y", "z")])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_task_that_is_opened_for_each_candidate_is_one_task(folder, candidates, threads):
    texts = dict(zip(candidates, "ABB", strict=True))

    def sample(task_id, candidate):
        with suppress(AssertionError), runoff.task(task_id, input=f"Why {task_id}?"):
            answer(candidate, texts[candidate])
            runoff.label(candidate, texts[candidate] == "B")
            assert texts[candidate] == "B"

    with runoff.record(folder), ThreadPoolExecutor(threads) as pool:
        for done in [pool.submit(sample, q, c) for c in candidates for q in ("q1", "q2")]:
            done.result()

    ledger = runoff.account(folder)
    assert (ledger.complete, ledger.tasks.height, ledger.totals.call_count) == (True, 2, 6)
    (row,) = runoff.replay(folder, policy="vote:n=3").to_dict()["rows"]
    assert (row["tasks"], row["correct"], row["latency_source"]) == (2, 2, "extrapolated")


def test_a_later_block_may_verify_pick_and_label_and_its_wait_is_no_latency(folder):
    with runoff.record(folder):
        answer_in_another_block("q1", 0, "A", input="Why?", split="test")
        time.sleep(0.2)
        answer_in_another_block("q1", 1, "B")
        with runoff.task("q1"):
            runoff.pick(1)
        with runoff.task("q1"):
            for candidate in (0, 1):
                with runoff.verification(candidate) as call:
                    call.no_model()
                    call.score(candidate)
                runoff.label(candidate, candidate == 1)

    shown = runoff.show(folder, "q1")
    assert (shown.input, shown.split, shown.recorded_pick) == ("Why?", "test", "1")
    assert [(one.scores, one.correct) for one in shown.candidates] == [
        ({"score": 0}, False),
        ({"score": 1}, True),
    ]
    recording = runoff.load(folder)
    busy_ms = (recording.calls["end_ms"] - recording.calls["start_ms"]).sum()
    (row,) = runoff.replay(recording, policy="proxy:n=2").records
    assert row.latency.p95_ms < busy_ms + 100


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: answer_in_another_block("q1", 0), "candidate 0 in another runoff.task"),
        (lambda: runoff.task("").__enter__(), "id must be"),
        (lambda: runoff.task("q2", split="train").__enter__(), "calibration or test"),
        (lambda: answer(-1), "out of range"),
        (lambda: answer(None), "must be text or a whole number"),
        (lambda: answer(1, max_output_tokens=-1), "token limits"),
        (lambda: runoff.verification(7).__enter__(), "no candidate 7"),
        (lambda: runoff.label(0, "no"), "True, False or a number"),
        (lambda: runoff.label(0, True, task="q9"), "no task q9"),
    ],
)
def test_misuse_is_refused_and_leaves_the_run_whole(folder, misuse, cause):
    with runoff.record(folder), runoff.task("q1"):
        answer(0)
        with pytest.raises(runoff.InputError, match=cause):
            misuse()

    assert runoff.account(folder).complete


def test_a_call_outside_a_recording_is_refused_rather_than_lost():
    with pytest.raises(runoff.InputError, match=r"inside `with runoff.record"):
        answer(0)


def test_a_forked_process_cannot_write_to_its_parents_run(python, tmp_path):
    script = """
import os, runoff
with runoff.record("run"):
    if child := os.fork():
        os.waitpid(child, 0)
    try:
        with runoff.task("parent" if child else "child"), runoff.generation(0) as call:
            call.no_model()
    except runoff.InputError as error:
        print(error, flush=True)
        os._exit(0)
"""
    assert "being written by another process" in python("-c", script).out
    assert runoff.account(tmp_path / "run").complete


def test_only_numbers_and_short_tags_of_the_users_stay_on_our_spans(folder):
    kept = {"mine.arm": "control-2", "mine.depth": 3, "tool.name": "search"}
    dropped = {"mine.note": "two words", "answer": "Paris", "tool.arg": "Paris", "list": ["a"]}
    with runoff.record(folder), runoff.task("q1"), runoff.generation(0):
        trace.get_current_span().set_attributes(kept | dropped)

    assert attempts(folder)[0]["attributes"].keys() & (kept | dropped) == set(kept)


def test_a_score_name_is_never_shared_by_a_generation_and_a_verifier(folder):
    with runoff.record(folder), runoff.task("q1"):
        with runoff.generation(0) as call:
            call.score(5)
        with runoff.verification(0) as call:
            call.score(0.5)

    scores = runoff.load(folder).scores
    assert dict(scores.select("name", "score").rows()) == {"score": 5, "score.verifier": 0.5}


def test_each_reply_may_name_its_model_and_keeps_the_steps_limits(folder):
    usage = {"prompt_tokens": 9, "completion_tokens": 1}
    with (
        runoff.record(folder),
        runoff.task("q1"),
        runoff.generation(0, max_output_tokens=7) as call,
    ):
        call.usage({"id": "1", "usage": usage}, model="small")
        call.usage({"id": "2", "usage": None}, model="large")

    calls = runoff.load(folder).calls
    assert set(calls.select("model", "usage_known", "max_output_tokens").rows()) == {
        ("small", True, 7),
        ("large", False, 7),
    }


def test_several_calls_stay_apart_beside_an_open_span_and_a_lost_one_is_made_up(folder):
    with runoff.record(folder), runoff.task("q1"):
        with runoff.generation(0) as call:
            unrelated = tracer.start_span("database")
            call.usage(input_tokens=40, output_tokens=4)
            call.usage(input_tokens=60, output_tokens=7)
        unrelated.end()
    whole = sorted(column(folder, "calls", "input_tokens"))
    path = folder / "spans.jsonl"
    path.write_text(path.read_text().partition("\n")[2])

    assert whole == sorted(column(folder, "calls", "input_tokens")) == [40, 60]


def test_the_program_can_say_what_it_picked(folder):
    with runoff.record(folder):
        with runoff.task("q1") as task:
            answer("a")
            answer("b")
            runoff.pick("b")
            with pytest.raises(runoff.InputError, match="no candidate c"):
                runoff.pick("c")
        with pytest.raises(runoff.InputError, match="has ended"):
            runoff.pick("a", task=task)

    assert column(folder, "tasks", "pick") == ["b"]


def test_each_arm_numbers_its_own_candidates(folder):
    with runoff.record(folder), runoff.task("q1"):
        for arm, index in [("small", 0), ("small", 1), ("large", 0)]:
            with runoff.generation(index, arm=arm) as call:
                call.answer(f"{call.arm} {call.candidate}")
        runoff.label(1, True)
        runoff.label(0, False, arm="large")
        with pytest.raises(runoff.InputError, match="in each of small"):
            runoff.label(0, True)

    recording = runoff.load(folder)
    assert recording.candidates.select("candidate_id", "arm", "answer").rows() == [
        ("small/0", "small", "small 0"),
        ("small/1", "small", "small 1"),
        ("large/0", "large", "large 0"),
    ]
    assert set(recording.labels["candidate_id"]) == {"small/1", "large/0"}


def test_each_choice_of_a_reply_has_its_own_finish_reason(folder):
    choices = [{"finish_reason": word} for word in ("stop", "content_filter", "abort")]
    reply = {"choices": choices, "usage": {"prompt_tokens": 9, "completion_tokens": 3}}
    with runoff.record(folder), runoff.task("q1"):
        for index in range(3):
            with runoff.generation(index) as call:
                call.usage(reply)
                call.answer("7")

    assert runoff.load(folder).candidates.select("outcome", "answer").rows() == [
        ("success", "7"),
        ("success", None),
        ("failed", None),
    ]


def test_answers_with_one_key_vote_together_and_a_private_one_stays_off_the_span(folder):
    with runoff.record(folder), runoff.task("q1"):
        with runoff.generation(0) as call:
            call.answer("Paris", key="paris")
        with runoff.generation(1) as call:
            call.answer("PRIVATE", key="paris", private=True)

    assert len(set(column(folder, "candidates", "answer_key"))) == 1
    assert "PRIVATE" not in (folder / "spans.jsonl").read_text()


def test_outputs_prompts_and_reasons_are_kept_exactly_and_only_in_the_private_file(folder):
    with runoff.record(folder), runoff.task("q1"):
        for index in range(2):
            with runoff.generation(index) as call:
                call.prompt("PRIVATE prompt")
                call.answer("    return 1\n")
        with runoff.verification(0) as call:
            call.score(1, reason="PRIVATE reason")

    lines = list(with_prompts(saved_outputs(folder)))
    assert [(line.output, line.prompt, line.reason) for line in lines] == [
        ("    return 1\n", "PRIVATE prompt", None),
        ("    return 1\n", "PRIVATE prompt", None),
        (None, None, "PRIVATE reason"),
    ]
    assert (folder / "outputs.jsonl").read_text().count("PRIVATE prompt") == 1
    assert "PRIVATE" not in (folder / "spans.jsonl").read_text()


def test_a_service_takes_an_id_twice_and_stores_no_content(folder):
    with runoff.record(folder, service=True):
        for _ in range(2):
            with runoff.task("q1", input="PRIVATE"):
                answer(0, "PRIVATE")

    assert runoff.load(folder).tasks.height == 2
    assert not [path for path in folder.rglob("*.json*") if "PRIVATE" in path.read_text()]


@pytest.mark.anyio
async def test_blocks_work_with_async_with_and_boxed_answers_vote_by_value(folder):
    with runoff.record(folder), runoff.task("q1"):
        for index, box in enumerate([r"\boxed{0.25}", r"\boxed{\frac14}"]):
            async with runoff.generation(index) as call:
                call.answer(runoff.extractors.boxed(box))
        with pytest.raises(KeyError):
            async with runoff.verification(0):
                raise KeyError

    assert len(set(column(folder, "candidates", "answer_key"))) == 1
    assert column(folder, "calls", "outcome") == ["success", "success", "failed"]


def test_a_tasks_short_metadata_can_group_it_and_stays_off_its_span(folder):
    with runoff.record(folder):
        for name, metadata in [("q1", {"subject": "PRIVATE", "essay": "a" * 200}), ("q2", None)]:
            with runoff.task(name, metadata=metadata):
                answer(0)

    tasks = with_task_metadata(runoff.load(folder), folder).tasks
    assert tasks["metadata"].to_list() == ['{"subject":"PRIVATE"}', None]
    assert "PRIVATE" not in (folder / "spans.jsonl").read_text()


@pytest.mark.parametrize(("took_ms", "is_timed"), [(0.1, False), (50, True)])
def test_a_reply_that_was_at_hand_when_its_block_opened_has_no_time(
    folder, monkeypatch, took_ms, is_timed
):
    clock = [time.perf_counter_ns()]
    with monkeypatch.context() as patch, runoff.record(folder), runoff.task("q1"):
        patch.setattr(time, "perf_counter_ns", lambda: clock[0] + 10**12)
        with runoff.generation(0) as call:
            clock[0] += int(took_ms * 1e6)
            call.usage({"usage": {"prompt_tokens": 9, "completion_tokens": 1}})

    assert runoff.load(folder).candidates["end_ms"].is_not_null().to_list() == [is_timed]
