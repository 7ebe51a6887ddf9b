import csv
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from runoff.extractors import boxed
from runoff.graders import exact, math, numeric
from runoff_harness.answers import equivalence
from runoff_harness.answers.equivalence import math_key
from runoff_harness.answers.keys import vote_key, vote_key_async
from runoff_harness.answers.method import Wanted, choose_method
from runoff_harness.answers.worker import Worker
from runoff_traces.base.errors import InputError


@pytest.mark.parametrize(
    ("grade", "answer", "reference", "correct"),
    [
        (exact, "Paris", " Paris ", True),
        (exact, "007", 7, False),
        (exact, "NYC", ["New York", "NYC"], True),
        (numeric, "007", 7, True),
        (numeric, "$1,000.00", "1000", True),
        (numeric, "1/10", 0.1, True),
        (numeric, "0.0000001", 1e-07, True),
        (numeric, "-7", "7", False),
        (numeric, r"2\sqrt{3}", "2", False),
        (numeric, "9007199254740993", "9007199254740992", False),
    ],
)
def test_an_answer_is_graded(grade, answer, reference, correct):
    assert grade(answer, reference) is correct


def test_a_reference_that_is_no_number_is_not_graded_wrong():
    with pytest.raises(InputError, match="'seven' is not a number"):
        numeric("7", "seven")


@pytest.mark.parametrize("grade", [exact, numeric, math])
@pytest.mark.parametrize("reference", [4.0, "4.0", " 4", 4, ["5", 4.0]])
def test_a_whole_number_is_right_however_the_reference_was_saved(grade, reference):
    assert grade("4", reference)
    assert not grade("40", reference)
    assert not grade(None, reference)


EQUAL = [
    ("0.25", r"\frac{1}{4}"),
    (r"\dfrac14", r"\frac{1}{4}"),
    ("042", "42"),
    (r"30^\circ", "30"),
    (r"5 \text{ km}", "5"),
    (r"12,\!500", "12500"),
    ("k = 2", "2"),
    (r"(3,\pi/2)", r"\left( 3, \frac{\pi}{2} \right)"),
    (r"864 \mbox{ inches}^2", "864"),
    (r"\$18.90", "18.9"),
    ("1.5 million", "1 500 000"),
    (r"0.\overline{3}", "0.333333"),
    (r"12^{\text{th}}", "12"),
    (r"\text{(C)}", "c"),
    (r"\text{East}", "east"),
    ("(0.5, 2)", r"(\frac12,\sqrt4)"),
    (r"\sqrt{8}", "2√2"),
    (r"\binom{5}{2}", "10"),
    (r"\sin 30^\circ", "1/2"),
    ("(1+i)^2", "2i"),
    (r"x+2(\frac{1}{3})", r"x+\frac23"),
    (r"\log_2(8)", "3"),
    ("(a+5)(b+2)", "ab+2a+5b+10"),
    (r"\cot x", r"\frac{\cos x}{\sin x}"),
    ("x=1, x=2", r"\{2,1\}"),
    (r"1\pm\sqrt{19}", r"1+\sqrt{19},\ 1-\sqrt{19}"),
    (r"-2\le x\le 7", r"x \in [-2,7]"),
    ("5x-7y+4=0", "7y=5x+4"),
    (r"\begin{pmatrix}1\\2\end{pmatrix}", r"\begin{bmatrix} 1 \\ 4/2 \end{bmatrix}"),
]
DIFFERENT = [
    ("2a+3c", "2a+3"),
    ("5m", "5"),
    ("3 million", "3"),
    (r"2 \text{ or } 3", "2"),
    ("0.0000672", "0.0000674"),
    ("0.33", "1/3"),
    (r"\frac{2009}{2010}", r"\frac{2010}{2011}"),
    ("(1,2)", "(2,1)"),
    ("[1,2]", "(1,2)"),
    ("|x-10|", "10-x"),
    ("2^{4000}", "2^{4000}+1"),
    ("e^{-200}", "0"),
    ("x>3", r"x\ge3"),
    ("ABC", "ACB"),
    ("1/0", "2/0"),
    (r"4:30 \text{ p.m.}", r"4:30 \text{ a.m.}"),
]


@pytest.mark.parametrize(("one", "other"), EQUAL)
def test_equal_answers_are_right_and_vote_together(one, other):
    assert math(one, other)
    assert math(other, one)
    assert math_key(one) == math_key(other)


@pytest.mark.parametrize(("one", "other"), DIFFERENT)
def test_different_answers_are_wrong_and_vote_apart(one, other):
    assert not math(one, other)
    assert not math(other, one)
    assert math_key(one) != math_key(other)


@pytest.mark.parametrize(
    ("dressed", "bare", "rival"), [("x=5", "5", "6"), ("y=5", "5", "6"), (r"50\%", "50", "0.5")]
)
def test_an_answer_votes_with_its_bare_value_which_is_how_models_mostly_differ(
    dressed, bare, rival
):
    assert math(dressed, bare)
    assert math(bare, dressed)
    assert math_key(dressed) == math_key(bare) != math_key(rival)


@pytest.mark.parametrize(
    ("answer", "reference", "correct"),
    [
        (r"50\%", "0.5", True),
        (r"50\%", "50", True),
        (r"5\%", "500", False),
        ("1.414214", r"\sqrt2", True),
        ("1.414215", r"\sqrt2", False),
        ("1,2", "(1,2)", True),
        ("2x-y+3=0", "y=2x+3", True),
        ("x=5", "y=5", False),
        ("52_8", "52", True),
        ("52_8", "52_9", False),
    ],
)
def test_the_reference_settles_what_an_answer_leaves_open(answer, reference, correct):
    assert math(answer, reference) is correct


@pytest.mark.parametrize(
    ("answer", "key"),
    [
        ("2\\sqrt{3}", "~3.46410161513775458705489268301e+0"),
        ("\\frac{\\pi}{4}", "~7.8539816339744830961566084582e-1"),
        ("\\pi(5)^2", "~7.8539816339744830961566084582e+1"),
        ("\\sqrt{16}-2^{-3}", "3.875"),
        ("(1+\\sqrt2)(1-\\sqrt2)", "-1"),
        ("(3,\\pi/2)", "(3,~1.57079632679489661923132169164e+0)"),
        ("\\{\\sqrt2, 1\\}", "FiniteSet{1,~1.41421356237309504880168872421e+0}"),
        ("[0,2\\pi)", "[0,~6.28318530717958647692528676656e+0)"),
        ("2(7)+1", "15"),
    ],
)
def test_a_key_is_the_one_that_earlier_releases_stored(answer, key):
    assert math_key(answer) == key


def test_plain_cases_start_no_worker_and_import_no_algebra(python):
    script = (
        "import sys, subprocess, runoff.graders; subprocess.Popen = None\n"
        "print(runoff.graders.math('k = 2/8', '0.25'), runoff.graders.math('(1, 2)', '3'),"
        " {'sympy', 'math_verify', 'numpy', 'polars'} & set(sys.modules))"
    )
    assert python("-c", script).out == "True False set()\n"


def test_python_code_in_a_box_is_never_run(tmp_path):
    target = tmp_path / "ran"
    for code in (f"open('{target}','w')", f"__import__('os').mkdir('{target}')"):
        for answer in (code, rf"\text{{{code}}}", rf"1+\sqrt{{{code}}}", rf"\gcd({code},2)"):
            assert not math(answer, r"\sqrt2")
    assert not target.exists()


@pytest.mark.integration  # It starts the worker twice.
def test_an_endless_answer_is_wrong_keeps_the_loop_free_and_spoils_no_other(monkeypatch):
    worker, ticks = Worker(limit_s=0.5), []
    monkeypatch.setattr(equivalence, "WORKER", worker)

    async def tick():
        while True:
            ticks.append(await anyio.sleep(0.01))

    async def keyed():
        async with anyio.create_task_group() as group:
            group.start_soon(tick)
            key = await vote_key_async(boxed(r"\boxed{9^{9^{9^9}}}"))
            group.cancel_scope.cancel()
        return key

    try:
        assert anyio.run(keyed) == "text(9^{9^{9^9}})"
        assert ticks
        assert not math("9^{9^{9^9}}", "3")
        worker.limit_s = 60
        assert math(r"\binom{37}{1}", "37")
    finally:
        worker.close()


def test_threads_get_their_own_replies():
    with ThreadPoolExecutor(8) as threads:
        keys = list(threads.map(math_key, [rf"\binom{{{n}}}{{1}}" for n in range(100, 124)]))
    assert keys == [str(n) for n in range(100, 124)]


def test_a_worker_that_cannot_start_is_an_error_and_not_a_wrong_answer(monkeypatch, tmp_path):
    (tmp_path / "sympy.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(InputError, match="math-verify could not be started") as raised:
        Worker().ask("fingerprint", "1+1")
    assert sys.executable in str(raised.value)


def test_only_a_boxed_answer_votes_as_mathematics_unasked():
    assert vote_key(boxed(r"\boxed{\frac12}")) == vote_key(boxed(r"\boxed{.5}"))
    assert vote_key(r"\frac12") != vote_key(".5")
    assert vote_key(" ") is vote_key(None) is None


@pytest.mark.parametrize(
    ("references", "extract", "grade"),
    [
        ([4, "1,000", 2.5, "-3/4", "$18", None], "number", "numeric"),
        (["She has 9 * 2 = 18.\n#### 18"], "number", "numeric"),
        (["A", "J", "C", "K", "Z"], "choice", "choice"),
        (["(A)", "b", "D, B", "AC"], "choice", "choice"),
        (["A B C", "C A B"], "text", "exact"),
        (["billing", "Shipping", "billing", "shipping"], "label", "label"),
        (["yes"], "label", "label"),
        (["Paris", "Paris", "Rome", "Oslo"], "text", "exact"),
        ([{"a": 1}, '{"a": 2}', [{"a": 3}]], "json", "json"),
        (["[1, 2]", "(1, 2]"], "boxed", "math"),
        (["4", r"\frac{1}{2}", "x+1", r"\text{east}", "(1,2)"], "boxed", "math"),
        (["Paris", "4", "Rome"], "text", "exact"),
        (["2027-01-05", "2027-03-01"], "text", "exact"),
        (["def f(a):\n    return a + 1"], "text", "exact"),
        ([True, False], "label", "label"),
        ([], "text", "exact"),
    ],
)
def test_the_references_as_a_whole_choose_the_extractor(references, extract, grade):
    method = choose_method(Wanted(), references)
    assert (method.extract_name, method.grade_name) == (extract, grade)
    assert f'extract="{extract}"' in method.findings[0].message


def test_what_was_frozen_is_used_whatever_the_references_are():
    frozen = {"extract": "boxed", "grade": "exact"}
    assert choose_method(Wanted(extract="auto"), [4], frozen).frozen == frozen
    assert choose_method(Wanted(extract="number"), [4], frozen).grade_name == "numeric"


@pytest.mark.parametrize("grade", ["numeric", None])
def test_a_stray_reference_among_numbers_is_named(grade):
    with pytest.raises(InputError, match="1 reference: 'seven'"):
        choose_method(Wanted(grade=grade), [*range(40), "seven"])


@pytest.mark.parametrize("broken", ["2,5", "1.250,75", "NaN", "#DIV/0!"])
def test_a_number_that_a_spreadsheet_broke_does_not_turn_all_references_into_text(broken):
    with pytest.raises(InputError, match=f"1 reference: '{broken}'"):
        choose_method(Wanted(), ["\uff11\uff12", broken])


@pytest.mark.integration
def test_the_math500_pool_has_more_right_answers_than_math_verify_finds(shared):
    def rows(name):
        return csv.DictReader((shared / "data/pools" / name).read_text().splitlines())

    references = {row["id"]: row["reference"] for row in rows("math500-references.csv")}
    samples = list(rows("math500-phi-4-reasoning.csv"))
    right = [math(row["answer"], references[row["task_id"]]) for row in samples]
    assert 36_864 <= sum(right) <= 36_950
    assert all(
        is_right for is_right, row in zip(right, samples, strict=True) if row["correct"] == "true"
    )
