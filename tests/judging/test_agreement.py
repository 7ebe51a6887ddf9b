import json
import math
import re

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pytest import approx  # noqa: PT013

import runoff
from tests.judging.tables import criterion, verdict_rows, write_csv, write_lines


@pytest.fixture
def agreement(cli, tmp_path):
    def run(rows, *options):
        return cli("judge", "agreement", write_csv(tmp_path / "verdicts.csv", rows), *options)

    return run


def test_a_lenient_judge_is_shown_beside_always_pass(agreement):
    done = agreement(verdict_rows(tp=7, fp=2, tn=1), "--json")
    found = done.json
    assert done.code == 0
    assert [found[key] for key in ("n", "tp", "fn", "fp", "tn", "errors")] == [10, 7, 0, 2, 1, 0]
    rates = [found[key] for key in ("agreement", "tpr", "tnr", "kappa")]
    assert rates == approx([0.8, 1, 1 / 3, (0.8 - 0.66) / (1 - 0.66)])
    assert found["always_pass"] == {"agreement": 0.7, "tpr": 1, "tnr": 0, "kappa": 0}


@pytest.mark.parametrize(
    ("counts", "gate", "verdict"),
    [
        ({"tp": 17, "fn": 3, "fp": 1, "tn": 9}, "point", "fit"),
        ({"tp": 17, "fn": 3, "fp": 1, "tn": 9}, "bounds", "inconclusive"),
        ({"tp": 16, "fn": 4, "fp": 2, "tn": 8}, "point", "fit"),
        ({"tp": 7, "fp": 2, "tn": 1}, "point", "unfit"),
        ({"tp": 20, "tn": 7}, "point", "inconclusive"),
        ({"tp": 200}, "point", "inconclusive"),
        ({"tp": 200}, "bounds", "inconclusive"),
        ({"tp": 17, "tn": 17}, "bounds", "fit"),
        ({"tp": 17, "tn": 16}, "bounds", "inconclusive"),
        ({"tp": 17, "fn": 3, "fp": 10}, "bounds", "unfit"),
    ],
)
def test_a_gate_exits_1_unless_the_judge_is_fit(agreement, counts, gate, verdict):
    done = agreement(verdict_rows(**counts), "--gate", gate, "--json")
    assert (done.json["verdict"], done.code) == (verdict, int(verdict != "fit"))


@pytest.mark.parametrize("gate", ["point", "bounds"])
def test_a_judge_with_30_of_40_verdicts_missing_is_unfit(agreement, gate):
    rows = verdict_rows(tp=2, tn=8, missing_passes=28, missing_fails=2)
    done = agreement(rows, "--gate", gate, "--json")
    assert [done.json[key] for key in ("n", "errors", "tpr", "tnr")] == [10, 30, 1, 1]
    assert (done.json["verdict"], done.code) == ("unfit", 1)
    assert "Share with a verdict is 0.25" in done.json["reasons"][0]


def test_unreadable_verdicts_are_errors_and_bound_the_pass_rate(agreement):
    rows = verdict_rows(tp=7, tn=1, missing_passes=2)
    rows[-2]["judge"], rows[-1]["judge"] = "90", "Error 429: rate limit exceeded, no retry passed"
    found = agreement(rows, "--json").json
    assert (found["n"], found["errors"], found["judged_pass_rate"]) == (8, 2, 7 / 8)
    assert found["judged_pass_range"] == approx([0.7, 0.9])
    assert found["disagreements"][0]["reason"] == "Unreadable verdict: 90"
    assert "passed 7 of 8; over all 10 its pass rate is 0.70 to 0.90" in agreement(rows).out


def test_a_judge_that_never_answers_has_no_rates(agreement):
    rows = verdict_rows(missing_passes=20, missing_fails=20)
    found = agreement(rows, "--json").json
    assert [found[key] for key in ("n", "tpr", "tnr", "kappa", "agreement")] == [0, *[None] * 4]
    assert "Verdict: unfit" in agreement(rows).out


@settings(max_examples=15)
@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 30), st.floats(1e-3, 1e3))
def test_equal_weights_give_the_exact_binomial_interval(tp, fn, tn, weight):
    rows = [row | {"weight": weight} for row in verdict_rows(tp=tp, fn=fn, tn=tn)]
    found = runoff.judge.agreement(rows)
    n = tp + fn
    if not n:
        assert found.tpr_interval is None
        return

    def chance(counts, rate):
        return sum(math.comb(n, k) * rate**k * (1 - rate) ** (n - k) for k in counts)

    low, high = found.tpr_interval
    assert chance(range(tp, n + 1), low) == approx(0.025) if tp else low == 0
    assert chance(range(tp + 1), high) == approx(0.025) if fn else high == 1


def test_the_labels_said_to_be_needed_do_settle_it():
    first = runoff.judge.agreement(verdict_rows(tp=18, fn=2, fp=1, tn=9))
    times = (30 + first.labels_needed) / 30

    def at(k):
        return runoff.judge.agreement(verdict_rows(tp=18 * k, fn=2 * k, fp=k, tn=9 * k)).verdict

    assert (at(int(times)), at(int(times) + 1)) == ("inconclusive", "fit")


def test_a_rate_on_the_bar_cannot_be_settled():
    found = runoff.judge.agreement(verdict_rows(tp=40, fp=2, tn=8))
    assert (found.verdict, found.labels_needed) == ("inconclusive", None)
    assert "too close" in found.reasons[0]


def test_weights_undo_the_labelling_of_likely_failures_first():
    likely = [{"human": False, "judge": False, "inclusion_probability": 0.5}] * 30
    others = [
        {"human": human, "judge": True, "inclusion_probability": 0.025}
        for human in [False] + [True] * 29
    ]
    found = runoff.judge.agreement([*likely, *others, {"judge": True}])
    assert (found.tn, found.fp, found.tnr) == (30, 1, approx(0.6))
    assert found.verdict != "fit"


def test_a_sample_that_missed_the_heavy_fails_does_not_call_the_judge_fit():
    likely = [{"human": False, "judge": False, "weight": 2}] * 30
    others = [{"human": True, "judge": True, "weight": 40}] * 30
    found = runoff.judge.agreement(likely + others)
    assert found.tnr == 1
    assert found.tnr_interval[0] < 0.6


def test_copies_of_a_case_in_one_group_are_no_more_evidence():
    rows = verdict_rows(tp=9, fn=1, tn=5)
    copies = [
        r | {"case_id": f"{r['case_id']}/{i}", "group": r["case_id"]}
        for r in rows
        for i in range(8)
    ]
    assert runoff.judge.agreement(copies).tpr_interval == approx(
        runoff.judge.agreement(rows).tpr_interval
    )


def test_spellings_layouts_and_formats_give_one_result(cli, tmp_path):
    saved = tmp_path / "sheet.csv"
    saved.write_bytes(
        b"\xef\xbb\xbfJudge check;;\r\nCase ID;Expert;Judge\r\n"
        b"a;TRUE;Pass.\r\nb; yes ;**FAIL**\r\nc;0;P\r\nd;Failed;false\r\ne;;pass\r\n;;\r\n"
    )
    found = cli("judge", "agreement", saved, "--map", "human=Expert", "--json").json
    assert [found[key] for key in ("tp", "fn", "fp", "tn", "unlabelled")] == [1, 1, 1, 1, 1]
    columns = {"case_id": list("abcde"), "human": [1, 1, 0, 0, None], "judge": [1, 0, 1, 0, 1]}
    frame = pl.DataFrame(columns)
    frame.write_parquet(tmp_path / "t.parquet")
    lines = write_lines(tmp_path / "t.jsonl", frame.to_dicts())
    for table in (columns, frame, tmp_path / "t.parquet", lines):
        assert runoff.judge.agreement(table).to_dict() == found


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("case_id,human,judge\na,pass,pass\nb,maybe,pass", (), "line 3: human is 'maybe'"),
        ("case_id,human,judge\na,pass,pass\na,fail,pass", (), "line 3: case a is repeated"),
        ("case_id,human,judge,weight\na,pass,pass,0", (), "line 2: weight must be above 0"),
        ("case_id,human,judge,weight\na,1,1,2\nb,1,1,", (), "line 3: weight must be above 0"),
        ("case_id,human,judge,weight\na,pass,pass,nan", (), "not a finite number"),
        ("case_id,human\na,pass", (), "has no column judge"),
        ("case_id,human,judge\n", (), "has no rows"),
        ("case_id,human,judge\na,,pass", (), "no row has a label"),
        ("human,judge\n1,1", ("--bar", "80"), "--bar is 80"),
        ("human,judge\n1,1", ("--bar", "nan"), "--bar is nan"),
        ("human,judge\n1,1", ("--min-fails", "-1"), "--min-fails is -1"),
        ("human,judge\n1,1", ("--output", "t.csv"), "is an input"),
        ("human,judge\n1,1", ("--report", "t.csv"), "is an input"),
        ("human,judge\n1,1", ("--score", "logprob"), "has no column task_id"),
    ],
)
def test_bad_input_is_refused_with_its_place(cli, tmp_path, content, options, message):
    (tmp_path / "t.csv").write_text(content)
    done = cli("judge", "agreement", "t.csv", *options)
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert (tmp_path / "t.csv").read_text() == content


def test_disagreements_carry_the_note_and_the_reason_as_plain_text(agreement, tmp_path):
    note, reason = "<b>wrong</b> year | [x](y) _a_ `c`", "# fine\n\n## really \x1b[2J"
    rows = [row | {"note": note, "reason": reason} for row in verdict_rows(tp=1, fp=1)]
    done = agreement(rows, "--report", "report.md")
    assert f'c1: labelled fail, judged pass. Labeller: "{note}" Judge: "# fine' in done.out
    assert "\x1b" not in done.out
    report = (tmp_path / "report.md").read_text()
    page = MarkdownIt().enable("table").render(report)
    assert "&lt;b&gt;wrong&lt;/b&gt; year | [x](y) _a_ `c`" in page
    assert "# fine ## really" in page
    assert report.splitlines()[-1].startswith("Verdict: inconclusive. About ")


def test_two_versions_are_compared_case_by_case(cli, tmp_path):
    old = write_csv(tmp_path / "old.csv", verdict_rows(tp=17, fn=3, fp=10)[::-1])
    new = write_csv(tmp_path / "new.csv", verdict_rows(tp=17, fn=3, fp=1, tn=9))
    found = cli("judge", "agreement", new, "--against", old, "--json").json
    _, tpr, tnr = found["against"]["differences"]
    assert (tpr["difference"], tpr["finding"]) == (0, "cannot tell")
    assert (tnr["difference"], tnr["only_this_right"], tnr["finding"]) == (0.9, 9, "better")

    write_csv(old, verdict_rows(tp=17, fn=4, fp=9))
    assert "labels differ, in c20" in cli("judge", "agreement", new, "--against", old).err


SCORED = """task_id,candidate_id,answer,score,correct
q1,a,1,0.9,false
q1,b,2,0.9,true
q1,c,3,0.1,false
q2,a,1,0.6,true
q2,b,2,0.2,true
q2,c,3,,false
q3,a,1,90,false
q3,b,2,0.7,true
"""


def test_a_verifier_is_a_judge_at_a_threshold(cli, tmp_path):
    (tmp_path / "pool.csv").write_text(SCORED)
    found = cli("judge", "agreement", "pool.csv", "--threshold", 0.6, "--json").json
    assert [found[key] for key in ("tp", "fn", "fp", "tn", "errors")] == [3, 1, 2, 1, 1]
    assert (found["precision"], found["winners"]["precision"]) == approx((3 / 5, 1 / 3))
    assert criterion(found, "TNR")["of"] == 4


def test_a_score_off_its_scale_is_an_error(tmp_path):
    (tmp_path / "pool.csv").write_text(SCORED)
    found = runoff.judge.agreement(tmp_path / "pool.csv", threshold=0.6, scale=(0, 1))
    assert (found.fp, found.errors, found.winners.precision) == (1, 2, approx(2 / 3))
    assert found.disagreements[-1].reason == "The score 90.0 is off the scale"


def test_a_verifier_is_weighted_as_its_labels_were_drawn(tmp_path):
    (tmp_path / "pool.csv").write_text(SCORED)
    rows = [
        {"task_id": "q1", "candidate_id": name, "correct": False, "inclusion_probability": chance}
        for name, chance in (("a", 0.25), ("c", 1))
    ]
    labels = write_lines(tmp_path / "labels.jsonl", rows)
    found = runoff.judge.agreement(tmp_path / "pool.csv", threshold=0.6, labels=labels)
    assert (found.tnr, found.unlabelled) == (approx(0.2), 6)

    write_lines(labels, [rows[0] | {"answer_key": "of another run"}])
    with pytest.raises(runoff.InputError, match="q1/a was given to another answer"):
        runoff.judge.agreement(tmp_path / "pool.csv", threshold=0.6, labels=labels)


def test_one_of_several_scores_must_be_named(cli, shared):
    pool = shared / "data/pools/arithmetic-smollm2.csv"
    assert "among judge, logprob" in cli("judge", "agreement", pool, "--threshold", 0.5).err
    options = ("--threshold", 0.5, "--score", "judge", "--json")
    found = cli("judge", "agreement", pool, *options).json
    assert (found["n"], found["tnr"], found["verdict"]) == (240, 0, "unfit")
    assert found["winners"]["precision"] == approx(0.4333, abs=1e-4)


def test_output_holds_what_json_prints(agreement, tmp_path):
    done = agreement(verdict_rows(tp=3, tn=2), "--json", "--output", "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == done.json


def test_scores_are_refused_and_a_stray_number_is_an_error():
    table = {"human": ["pass", "FAIL.", "fail", "pass", "fail"], "judge": [5, 1, 2, 4, 1]}
    with pytest.raises(runoff.InputError, match="looks like scores, such as 5"):
        runoff.judge.agreement(table)
    found = runoff.judge.agreement({**table, "judge": ["90", "FAIL.", "0", "1", "no idea"]})
    assert (found.tp, found.tn, found.errors) == (1, 2, 2)


def test_the_labels_needed_are_traced_to_a_rate(agreement):
    def said(**counts):
        return " ".join(agreement(verdict_rows(**counts)).out.split())

    rising = said(tp=45, fn=5, tn=9, fp=1)
    needed = re.search(r'About ([\d,]+) more labels would settle it, as "TNR" needs', rising)
    assert f"out of {needed[1]} more labels, would settle this rate" in rising
    assert 'would show it unfit, if "TNR" stays' in said(tp=8, fn=2, tn=6, fp=4)
