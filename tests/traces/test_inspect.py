"""Logs that Inspect itself writes, with a scripted model."""

import json
import time
from datetime import UTC, datetime
from itertools import cycle

import pytest

import runoff
from runoff import InputError
from runoff_traces.sources import read_content
from tests.exporters.receivers import forget_otlp_settings, http_receiver
from tests.traces.samples import SAMPLES

pytestmark = pytest.mark.integration  # Importing Inspect and running it take seconds.

# Six of eight epochs agree on 7, in different words. The target is 9.
REPLIES = ["I say 9 or 9", "I say 9 or 9", *(f"{'So ' * n}I say 7 or 7" for n in range(6))]


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("INSPECT_CACHE_DIR", str(tmp_path / "cache"))


def model(replies=REPLIES, name="mockllm/model", stop_reason="stop"):
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    def outputs():
        for reply in cycle(replies):
            output = ModelOutput.from_content(name, reply, stop_reason)
            output.usage = ModelUsage(input_tokens=10, output_tokens=5, total_tokens=15)
            yield output

    return get_model(name, custom_outputs=outputs(), memoize=False)


def task(scorer, name="sums", epochs=8, questions=1, **generating):
    from inspect_ai import Task
    from inspect_ai.dataset import Sample
    from inspect_ai.solver import generate

    samples = [Sample("4 + 5?", target="9", metadata={"subject": name}) for _ in range(questions)]
    return Task(samples, solver=generate(**generating), scorer=scorer, epochs=epochs, name=name)


def logged(folder, task, by=None):
    from inspect_ai import eval

    [log] = eval(task, by or model(), log_dir=str(folder / "logs"), display="none", max_samples=1)
    assert log.status == "success"
    return log.location


def finds_the_target():
    from inspect_ai.scorer import Score, accuracy, scorer

    @scorer(metrics=[accuracy()])
    def exact():
        async def score(state, target):
            found = target.text in state.output.completion
            return Score(value=found, answer=target.text if found else None)

        return score

    return exact()


@pytest.mark.parametrize(
    "scorer",
    [
        lambda s: s.match(location="any", numeric=True),
        lambda s: s.pattern(r"(\d) or (\d)"),
        lambda s: s.pattern(r"say (\d)", match_all=True),
        lambda s: [s.match(), s.match(location="any", numeric=True)],
        lambda s: finds_the_target(),
    ],
)
def test_answers_that_depend_on_the_target_never_vote(tmp_path, scorer):
    import inspect_ai.scorer

    scorers = scorer(inspect_ai.scorer)
    chosen = {"correct": "match1"} if isinstance(scorers, list) else {}
    recording = runoff.load(logged(tmp_path, task(scorers)), map=chosen)
    assert recording.labels["correct"].sum() == 2
    assert recording.candidates["answer_key"].count() == 0
    [finding] = [one for one in recording.origin.findings if one.code == "answers_from_target"]
    assert (finding.severity, "runoff grade" in finding.fix) == ("blocking", True)
    with pytest.raises(InputError, match="runoff grade"):
        runoff.replay(recording, policy="vote")


@pytest.mark.parametrize("scorer", [lambda s: s.match(numeric=True), lambda s: s.pattern(r"(\d)")])
def test_answers_that_come_from_the_output_alone_vote(tmp_path, scorer):
    import inspect_ai.scorer

    [row] = runoff.replay(
        logged(tmp_path, task(scorer(inspect_ai.scorer))), policy="vote", n=8
    ).to_dict()["rows"]
    assert (row["correct_per_task_pct"], row["pass_at_n_pct"]) == (0, 100)


def test_a_log_has_its_own_dates_metadata_and_texts(tmp_path):
    from inspect_ai.scorer import includes

    began = time.time_ns()
    recording = runoff.load(logged(tmp_path, task(includes())))
    assert began <= recording.tasks["start_unix_ns"][0] <= time.time_ns()
    assert json.loads(recording.tasks["metadata"][0]) == {"subject": "sums"}
    content = read_content(recording)
    assert content.tasks.rows() == [("1", "4 + 5?", "9")]
    assert content.candidates["output"].to_list() == REPLIES


def test_whole_outputs_that_never_agree_stop_a_verdict_and_say_how_to_get_answers(tmp_path):
    from inspect_ai.scorer import includes

    replies = [f"Try {number} gives {number % 10}." for number in range(96)]
    result = runoff.replay(logged(tmp_path, task(includes(), questions=12), model(replies)))
    assert any(f.severity == "blocking" and "runoff grade" in str(f) for f in result.findings)


def test_a_log_is_sent_with_its_own_dates(tmp_path, monkeypatch):
    forget_otlp_settings(monkeypatch)
    with http_receiver() as receiver:
        runoff.send(edited(tmp_path, lambda log: None), otlp=receiver.url)
    starts = [span.start_time_unix_nano for span in receiver.spans]
    assert min(starts) == datetime(2027, 1, 1, tzinfo=UTC).timestamp() * 10**9


def test_an_epoch_that_was_cut_off_has_no_answer(tmp_path):
    from inspect_ai.scorer import match

    log = logged(tmp_path, task(match(numeric=True), epochs=1), model(stop_reason="max_tokens"))
    assert runoff.load(log).candidates.select("finish_reason", "answer_key").rows() == [
        ("length", None)
    ]


def test_replies_from_inspects_cache_are_copies_that_cost_and_time_nothing(tmp_path, prices):
    from inspect_ai.model import CachePolicy
    from inspect_ai.scorer import match

    log = logged(tmp_path, task(match(), epochs=4, cache=CachePolicy(per_epoch=False)))
    totals = runoff.account(log, prices=prices).to_dict()["totals"]
    assert (totals["cached_calls"], totals["estimated_cost_usd"]) == (3, "0.000105")
    assert runoff.load(log).candidates["end_ms"].count() == 1


def test_an_eval_set_is_read_with_its_models_as_arms_and_its_tasks_apart(tmp_path):
    from inspect_ai import eval_set
    from inspect_ai.scorer import match

    tasks = [task(match(numeric=True), name, epochs=2) for name in ("sums", "more_sums")]
    models = [model(["9"], "mockllm/good"), model(["7"], "mockllm/bad")]
    eval_set(tasks, str(tmp_path / "set"), model=models, display="none")
    recording = runoff.load(tmp_path / "set")
    assert sorted(recording.tasks["task_id"]) == ["more_sums/1", "sums/1"]
    rows = runoff.replay(recording, policy="vote", n=2).to_dict()["rows"]
    accuracy = {row["arms"][0]: row["correct_per_task_pct"] for row in rows}
    assert accuracy == {"mockllm/good": 100, "mockllm/bad": 0}
    assert read_content(recording).candidates.height == 8


def edited(folder, edit, name="log.json"):
    """The small hand-made log, after `edit` has had its list of samples."""
    log = json.loads(SAMPLES["Inspect log"].files["log.json"])
    edit(log)
    (folder / name).write_text(json.dumps(log))
    return folder / name


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (["yes", "No", "1", "0.0"], [True, False, True, False]),
        ([True, "false", 1.0, "N"], [True, False, True, False]),
        ([{"right": v, "style": 1} for v in ("C", 0, "yes", None)], [True, False, True]),
    ],
)
def test_scores_are_read_as_inspect_reads_them(tmp_path, values, labels):
    def edit(log):
        for sample, value in zip(log["samples"], values, strict=True):
            sample["scores"]["match"]["value"] = value

    assert (
        runoff.load(edited(tmp_path, edit))
        .labels.sort("task_id", "candidate_id")["correct"]
        .to_list()
        == labels
    )


@pytest.mark.parametrize(
    ("values", "options", "qualities"),
    [
        ([0.25, "P", "C", "unsure"], {}, [0.25, 0.5, 1]),
        ([0.25, "P", "C", "unsure"], {"map": {"correct": "match"}}, [0, 1]),
        ([1, 2, "4", 5], {"quality_scale": "1..5"}, [0, 0.25, 0.75, 1]),
        (
            [{"a": "C", "b": n / 4} for n in range(4)],
            {"map": {"quality": "b"}},
            [0, 0.25, 0.5, 0.75],
        ),
    ],
)
def test_numeric_scores_are_graded_labels(tmp_path, values, options, qualities):
    def edit(log):
        for sample, value in zip(log["samples"], values, strict=True):
            sample["scores"]["match"]["value"] = value

    labels = runoff.load(edited(tmp_path, edit), **options).labels
    assert labels["quality"].sort().to_list() == qualities


def test_an_invalidated_epoch_is_paid_for_and_is_no_candidate(tmp_path):
    def edit(log):
        log["samples"][1]["invalidation"] = {"author": "a", "timestamp": "2027-01-02T00:00:00Z"}

    recording = runoff.load(edited(tmp_path, edit))
    assert (recording.candidates.height, recording.labels.height, recording.calls.height) == (
        3,
        3,
        4,
    )


@pytest.mark.parametrize(
    ("given", "output", "reasoning", "total", "billed"),
    [
        (10_000, 40, None, 10_040, (10_000, 40)),  # Input includes the 9,000 cached tokens.
        (1_000, 40, None, 10_040, (10_000, 40)),
        (10_000, 40, None, 19_040, (19_000, 40)),
        (1_000, 40, 8_000, 18_040, (10_000, 8_040)),  # Reasoning is only in the total.
        (10_000, 40, 8_000, 18_040, (10_000, 8_040)),
        (10_000, 40, 12_000, 22_040, (10_000, 12_040)),
        (1_000, 8_040, 8_000, 18_040, (10_000, 8_040)),
        (10_000, 40, None, 0, (19_000, 40)),
    ],
)
def test_the_total_settles_what_the_counts_include(
    tmp_path, given, output, reasoning, total, billed
):
    def edit(log):
        log["samples"][0]["events"][0]["output"]["usage"] = {
            "input_tokens": given,
            "input_tokens_cache_read": 9_000,
            "output_tokens": output,
            "reasoning_tokens": reasoning,
            "total_tokens": total,
        }

    calls = runoff.load(edited(tmp_path, edit)).calls
    assert calls.select("input_tokens", "output_tokens").row(0) == billed


@pytest.mark.parametrize(
    "name",
    [
        "openai/gpt-4o-mini",
        "openai/azure/gpt-4o-mini",
        "anthropic/claude-sonnet-4-5",
        "google/gemini-2.5-flash",
        "grok/grok-3",
        "openrouter/meta-llama/llama-3.3-70b-instruct",
    ],
)
def test_inspects_model_names_get_list_prices(tmp_path, name):
    def edit(log):
        for sample in log["samples"]:
            sample["events"][0]["model"] = name

    assert runoff.account(edited(tmp_path, edit)).to_dict()["totals"]["estimated_cost_usd"]


def test_only_the_newest_try_at_a_task_is_read(tmp_path):
    def try_on(day, samples):
        def edit(log):
            log["eval"] |= {"task_id": "same", "created": f"2027-01-0{day}T00:00:00Z"}
            del log["samples"][samples:]

        edited(tmp_path, edit, f"{9 - day}.json")

    try_on(1, samples=2)
    try_on(2, samples=4)
    recording = runoff.load(tmp_path)
    assert (recording.candidates.height, recording.origin.not_replayable) == (4, None)


def test_an_agents_tools_are_timed(tmp_path):
    from inspect_ai import Task
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import tool

    @tool
    def search():
        async def execute():
            """Look it up."""
            time.sleep(0.2)
            return "9"

        return execute

    outputs = [ModelOutput.for_tool_call("m", "search", {}), ModelOutput.from_content("m", "9")]
    for output in outputs:
        output.usage = ModelUsage(input_tokens=10, output_tokens=5, total_tokens=15)
    agent = Task([Sample("4 + 5?")], solver=[use_tools(search()), generate()])
    log = logged(tmp_path, agent, get_model("mockllm/model", custom_outputs=outputs, memoize=False))
    steps = runoff.account(log, by="step").by_value.filter(kind="tool")
    [(name, calls, summed_ms)] = steps.select("by", "call_count", "summed_ms").rows()
    assert (name, calls, summed_ms >= 200) == ("search", 1, True)
