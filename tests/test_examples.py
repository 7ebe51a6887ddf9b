from pathlib import Path

import pytest

from runoff_traces.base.files import sha256

EXAMPLE = Path(__file__).parents[1] / "examples" / "arithmetic"
RECORDING = EXAMPLE / "recording"


def test_the_shipped_recording_is_whole_and_priced(cli):
    ledger = cli("account", RECORDING, "--json").json
    assert (ledger["complete"], ledger["totals"]["call_count"]) == (True, 60 * 4 * 2)
    assert ledger["usage_provenance"] == {"provider_usage": 60 * 4 * 2}
    assert ledger["totals"]["estimated_cost_usd"] is not None


@pytest.mark.parametrize("score", ["logprob", "score"])
def test_it_replays_on_both_scores_and_both_splits(cli, score):
    options = "--policy", "proxy", "-n", 4, "--score", score, "--json"
    rows = cli("replay", RECORDING, *options).json["rows"]
    assert [row["split"] for row in rows] == ["calibration", "test"]
    assert all(0 < row["correct_per_task_pct"] < 100 for row in rows)


def test_it_was_made_by_the_files_beside_it_and_names_no_path():
    manifest = (RECORDING / "run.json").read_text()
    assert sha256(EXAMPLE / "eval.py") in manifest
    assert '"/' not in "".join(path.read_text() for path in RECORDING.iterdir())
