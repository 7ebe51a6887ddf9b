"""Best-of-n stops at the top score, in a live run and in a server, as it does in replay."""

import pytest

import runoff
from tests.harness.model_stub import ModelStub, Reply
from tests.harness.runs import evaluation, generate, tasks, verify
from tests.serving.servers import serving

RUNS_TESTS = """
def verify(task, output, call):
    return output == "passes"
"""


@pytest.mark.anyio
async def test_a_live_run_stops_at_the_top_score(tmp_path):
    functions = evaluation(generate, verify=verify)
    live = await runoff.run(
        functions, tasks(3), policy="proxy:n=8", score_max=2, output_dir=tmp_path / "live"
    )
    result = runoff.replay(live)

    (row,) = result.records
    assert (row.text, row.mean_candidates) == ("proxy:n=8,score=score,stop_at=2", 3)
    assert result.diagnostics(0)["selected_id"].to_list() == ["2"] * 3


def test_a_server_stops_at_the_first_reply_that_passes(tmp_path):
    (path := tmp_path / "eval.py").write_text(RUNS_TESTS)
    with (
        ModelStub(lambda body: Reply("passes" if body["seed"] == 1 else "fails")) as stub,
        serving(stub, evaluation=path, policy="proxy:n=8", score_max=1, seed=0) as served,
    ):
        reply = served.chat().json()

    assert (reply["choices"][0]["message"]["content"], len(stub.requests)) == ("passes", 2)
