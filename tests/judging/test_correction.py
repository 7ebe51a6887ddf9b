import pytest
from pytest import approx  # noqa: PT013

import runoff
from benchmarks.judge_coverage import Scenario, simulate
from tests.judging.tables import verdict_rows, write_csv


def judged(passes, fails, missing=0):
    return [{"judge": word} for word in ["pass"] * passes + ["fail"] * fails + ["??"] * missing]


def test_the_published_vector(cli, tmp_path):
    items = write_csv(tmp_path / "judged.csv", judged(400, 600))
    labels = write_csv(tmp_path / "labels.csv", verdict_rows(tp=180, fn=20, fp=60, tn=140))
    found = cli("judge", "correct", items, "--validation", labels, "--json").json
    assert found["pass_rate"] == approx(1 / 6)
    assert found["interval"] == approx([0.05635, 0.26273], abs=5e-6)
    assert "16.7% (5.6% to 26.3%)" in cli("judge", "correct", items, "--validation", labels).out


def test_items_without_a_verdict_widen_the_interval_to_either_side():
    labels = verdict_rows(tp=95, fn=5, fp=5, tn=95)
    whole, holed = (runoff.judge.correct(judged(7, 1, gone), labels) for gone in (0, 2))
    assert (holed.n, holed.errors, holed.judged_pass_rate) == (8, 2, 7 / 8)
    assert holed.judged_pass_range == approx((0.7, 0.9))
    assert holed.interval == approx((0.8 * whole.interval[0], 0.8 * whole.interval[1] + 0.2))


@pytest.mark.parametrize(
    ("items", "counts", "message"),
    [
        (judged(5, 5), {"tp": 7, "fn": 3, "fp": 7, "tn": 3}, "no better than chance"),
        (judged(5, 5), {"tp": 9}, "no labelled fail"),
        (judged(5, 5), {"tn": 9}, "no labelled pass"),
        (judged(0, 0, 5), {"tp": 9, "tn": 9}, "readable verdict"),
    ],
)
def test_a_correction_that_cannot_be_made_is_refused(items, counts, message):
    with pytest.raises(runoff.InputError, match=message):
        runoff.judge.correct(items, verdict_rows(**counts))


@pytest.mark.integration
@pytest.mark.parametrize("labelling", ["plain", "misleading"])
def test_intervals_cover_and_a_poor_judge_is_seldom_fit(labelling):
    """The short form of benchmarks/judge_coverage.py. A true 95% reads under 88% 1 time in 700."""
    shares = simulate(Scenario(labelling, 100, fail_share=0.3, tpr=0.95, tnr=0.7), trials=100)
    assert shares.pop("fit") < 0.05
    assert min(shares.values()) >= 0.88, shares
