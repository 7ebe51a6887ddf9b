import json
import os

import pytest
from polars.testing import assert_frame_equal

import runoff
from runoff import InputError

MAP = {
    "task_id": "eval.question_id",
    "candidate_id": "eval.sample",
    "role": "eval.step",
    "score": "eval.score",
}
ARRANGEMENTS = {"as is": list, "reversed": reversed, "repeated": lambda lines: lines * 2}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("library", ["openai-v2", "openllmetry"])
def test_instrumented_runs_match_the_api_s_own_usage(shared, tmp_path, library, arrangement):
    folder = shared / "data/traces/smollm2"
    truth = json.loads((folder / f"{library}.truth.json").read_text())
    lines = (folder / f"{library}.otlp.jsonl").read_text().splitlines()
    (tmp_path / "spans.jsonl").write_text("\n".join(ARRANGEMENTS[arrangement](lines)))
    labels = folder / f"{library}.labels.jsonl"
    recording = runoff.load(tmp_path / "spans.jsonl", map=MAP, verifier_role="judge", labels=labels)

    totals, expected = runoff.account(recording).totals, truth["totals"]
    assert (totals.call_count, totals.unknown_usage_calls) == (94, 2)
    assert totals.input_tokens == expected["input_tokens"]
    assert totals.output_tokens == expected["output_tokens"]
    assert totals.cache_read_tokens == (
        0 if library == "openai-v2" else expected["cached_input_tokens"]
    )
    [row] = runoff.replay(recording, n=[4], policy=["proxy"]).to_dict()["rows"]
    picks = {pick["task_id"]: int(pick["selected_id"]) for pick in row["diagnostics"]}
    assert (picks, row["correct"]) == (truth["selected_sample"], truth["selected_correct"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("helm.json", (2, 3776, 1792, 130)),
        ("k8s.json", (1, 2203, 1792, 139)),
        ("tempo_export_with_batches.json", (2, 4648, 0, 129)),
    ],
)
def test_agent_traces_count_each_call_once(shared, name, expected):
    ledger = runoff.account(shared / "data/traces/agentevals" / name)
    totals = ledger.totals
    assert (
        totals.call_count,
        totals.input_tokens,
        totals.cache_read_tokens,
        totals.output_tokens,
    ) == expected
    assert ledger.complete


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("otlp-proto/trace.json", "1 span but no model call"),
        ("otlp-proto/logs.json", "traces, and not logs"),
        ("jaeger-ui/otlp2jaeger-in.json", "no model call"),
        ("jaeger-ui/otlp2jaeger-out.json", "no model call"),
        ("jaeger-ui/otlp2jaeger-multi-in.json.txt", "no model call"),
    ],
)
def test_files_without_model_calls_say_so(shared, name, message):
    with pytest.raises(InputError, match=message):
        runoff.load(shared / "data/traces" / name)


@pytest.mark.integration  # Importing Inspect takes seconds.
def test_an_inspect_log_holds_the_same_samples_as_its_table(shared):
    folder = shared / "data/traces/smollm2"
    log = runoff.load(folder / "inspect-arithmetic.eval")
    table = runoff.load(shared / "data/pools/arithmetic-smollm2.csv")
    assert_frame_equal(log.labels, table.labels, check_row_order=False)
    is_cut_off = log.candidates["finish_reason"] == "length"  # The table does not say which were.
    assert is_cut_off.any()
    assert log.candidates["answer_key"].equals(table.candidates["answer_key"].set(is_cut_off, None))
    assert log.score_names == ["logprob", "p_yes"]

    ledger = runoff.account(log, prices=folder / "prices.json").to_dict()
    assert ledger["totals"]["estimated_cost_usd"] == "0.002143525"
    assert ledger["totals"]["verification_cost_usd"] == "0.000648475"


def test_older_inspect_logs_are_read(shared):
    folder = shared / "data/traces/inspect-logs"
    streaming = runoff.load(folder / "log_streaming.eval")
    assert (streaming.tasks.height, streaming.labels["correct"].sum()) == (2, 3)
    as_json, as_zip = (runoff.load(folder / f"log_formats.{end}") for end in ("json", "eval"))
    assert_frame_equal(as_json.calls, as_zip.calls)
    [cancelled] = folder.glob("*popularity.json")
    assert "cancelled" in str(runoff.load(cancelled).origin.gaps[0])


@pytest.mark.integration
def test_a_log_that_inspect_writes_now_is_read(tmp_path, monkeypatch):
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import match
    from inspect_ai.solver import generate, solver

    def reply(text):
        output = ModelOutput.from_content("mockllm/model", text)
        output.usage = ModelUsage(input_tokens=4, input_tokens_cache_read=6, output_tokens=2)
        return output

    @solver
    def scored():
        async def solve(state, _):
            state.metadata["reward"] = state.epoch / 10
            return state

        return solve

    monkeypatch.setattr(os, "environ", os.environ.copy())
    sample = Sample(id="q", input="2+2?", target="4", metadata={"level": 3})
    [log] = eval(
        Task([sample], solver=[generate(), scored()], scorer=match(), epochs=2),
        model=get_model("mockllm/model", custom_outputs=[reply("5"), reply("4")]),
        max_samples=1,
        log_dir=str(tmp_path),
        display="none",
    )
    recording = runoff.load(log.location)
    assert recording.labels["correct"].to_list() == [False, True]
    assert recording.scores.select("name", "score").rows() == [("reward", 0.1), ("reward", 0.2)]
    assert recording.calls.select("input_tokens", "cache_read_tokens").rows() == [(10, 6)] * 2
