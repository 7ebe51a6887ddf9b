import json
import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runoff.extractors import boxed, choice, number
from runoff.graders import numeric
from runoff_harness.answers.extractors import extractor
from runoff_traces.base.errors import InputError


@pytest.mark.parametrize(
    ("how", "output", "answer"),
    [
        ("text", " 007\n", "007"),
        ("text", "<think>6 x 7</think>\n42", "42"),
        ("number", "<think>It may be 41, or", None),
        ("number", "14 + 7 = 21.", "21"),
        ("number", "14-7", None),
        ("number", "7 - 14 = \N{MINUS SIGN}7", "-7"),
        ("number", "It lost -$1,000.50", "-1000.5"),
        ("number", "1,2,3", None),
        ("number", "about .50", "0.5"),
        ("number", "so...5", "5"),
        ("number", "6.0e-3 metres", "0.006"),
        ("number", r"\boxed{\frac{2}{6}}", "1/3"),
        ("number", "3/4", "0.75"),
        ("number", "I cannot say.", None),
        ("number", "9" * 5000, None),
        ("boxed", r"\boxed{1} or \boxed{\frac{1}{2}\}}.", r"\frac{1}{2}\}"),
        ("boxed", r"\boxed{cut", None),
        ("boxed", "no box}", None),
        ("choice", "A is wrong. The answer is (C).", "C"),
        ("choice", "**Answer:** B", "B"),
        ("choice", "The answer is B because it is.", "B"),
        ("choice", "The answer: I think so.", None),
        ("choice", "Thinking.\nD) Paris", "D"),
        ("choice", r"So \boxed{A}", "A"),
        ("choice", "A cat sat.", None),
        ("last-line", "work\r\n42\r\n", "42"),
        (r"ANSWER: (\w+)", "ANSWER: a\nANSWER: b", "b"),
        (r"ANSWER: (\w+)", "nothing", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_answer_is_extracted(how, output, answer):
    assert extractor(how)(output) == answer


@pytest.mark.parametrize("how", ["numbers", "(", "(a)(b)"])
def test_an_unknown_extractor_is_refused(how):
    with pytest.raises(InputError, match="`extract`"):
        extractor(how)


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        (r"\boxed{2\frac{1}{2}}", "2.5"),
        (r"\boxed{\frac34}", "0.75"),
        (r"12\,500", "12500"),
        ("\N{EN DASH}6", "-6"),
        (r"$- \frac{3}{4}$", "-0.75"),
        (r"\boxed{3 \times 10^{4}}", "30000"),
        (r"\boxed{48} \text{ cm}^2", "48"),
        (r"\boxed{90} dollars in 3 days", "90"),
        (r"\boxed{-1\tfrac12}", "-1.5"),
        (r"\boxed{\$1{,}250.00}", "1250"),
        (r"\boxed{x = 12 \text{ m}^2}", "12"),
        (r"\boxed{6 \times 7 = 42}", "42"),
        (r"\boxed{\text{Ann has 5 apples}}", "5"),
        (r"\boxed{2^{10}}", "1024"),
        (r"\boxed{2\sqrt{3}}", None),
        (r"\boxed{3, 4}", None),
        (r"\boxed{\frac{1}{0}}", None),
        ("The area is 48 cm^2.", "48"),
        ("The area is 48 m².", "48"),
        ("It weighs 2.5 \N{MULTIPLICATION SIGN} 10⁻³ kg", "0.0025"),
        ("The answer is 3.5 million.", "3500000"),
        ("It costs **$2 billion** over 4 years", "2000000000"),
        ("She needs 2½ cups", "2.5"),
        ("She needs 2 1/2 cups", "2.5"),
        ("Pages 3\N{EN DASH}5", None),
        ("Totals:\n- 7 apples", "7"),
        ("The answer is 90 dollars in 3 days.", "90"),
        ("The answer is 42.\n\nTo check, divide it by 6, which gives 7.", "42"),
        ("The answer is 41. Wait, that is wrong: it comes to 42.", "42"),
        ("Answer: 16 - 3 = 13 eggs are left, worth 26", "26"),
        ("Answer:\n1. Add them.\n2. That gives 9.", "9"),
        ("So she earns **$18** in 7 days.", "18"),
        ("**Step 3** gives 12", "12"),
        ("9 * 2 = 18\n#### 18\n", "18"),
        ('{"answer": 7, "confidence": 0.9}', "7"),
        ('{"answer": "\\frac{1}{2}", "steps": 3}', "0.5"),
        ("<answer>7</answer> after 3 steps", "7"),
        (r"<think>\boxed{1}</think> It is 2", "2"),
    ],
)
def test_a_number_is_read_as_models_write_it(output, answer):
    assert number(output) == answer


@pytest.mark.parametrize(
    "output",
    [
        r"\fbox{9}",
        r"\boxed {9}",
        r"$\boxed 9$",
        r"So \boxed 9.",
        r"\boxed{9} and then \boxed{}",
        r"\boxed{9}, put in \boxed{ } as asked, or \boxed{\phantom{x}}",
        r"\boxed{8}, no: \boxed{ 9 }",
        r"\boxed{\boxed{9}}",
        r"[THINK]\boxed{8}[/THINK]\boxed{9}",
    ],
)
def test_the_last_box_that_holds_something_is_the_answer(output):
    assert boxed(output) == "9"


@pytest.mark.parametrize("output", [r"\boxed{8}, no: \boxed{\frac{1}{2", r"<think>\boxed{8}", None])
def test_an_unfinished_reply_has_no_box(output):
    assert boxed(output) is None


@pytest.mark.parametrize(
    "output",
    [
        "Answer: A magnet attracts iron, so it is (C).",
        r"At first the answer is B. That is wrong. \boxed{C}",
        "The answer is C. Answer A ignores friction.",
        r"\boxed{\text{C}}",
        r"\boxed{\textbf{(C)}\ 12}",
        r"Answer: \(C\)",
        "Answer: c",
        '{"answer": "C"}',
        "<answer>C</answer>",
        "The answer is option C.",
        "The answer is C, and B is a trap.",
        "The answer is C. (A) and (B) are wrong.",
        "The correct answer is:\n\n**C. Paris**",
        "The answer is (B).\nNo: the answer is (C).",
        "Final Answer: $\\mathrm{C}$",
        "The answer to this question is therefore [C]",
        "Option B fails. Option C is correct.",
        "I would choose C.",
        "Answer: E = mc^2, so (C)",
        "The answer is not A, it is C.",
        "I think C",
        "C. Paris\n\nIt has been the capital for centuries.",
        "A. is too small\nB. is too large\n\nC",
        "answer: (c) Paris",
        "c",
        "The answer is a bit subtle, but the best option is C.",
        "<thinking>The answer is A</thinking>C",
    ],
)
def test_a_choice_is_read_as_models_write_it(output):
    assert choice(output) == "C"


@pytest.mark.parametrize(
    "output",
    [
        "The answer is (Cannot be determined).",
        "The answer is A or B.",
        "The answer is a number.",
        "It is not (B).",
        "The options were:\nA) Rome\nB) Oslo",
        "The answer is E.coli",
        "",
    ],
)
def test_a_reply_that_chooses_nothing_has_no_letter(output):
    assert choice(output) is None


@given(st.fractions(max_denominator=10**6))
def test_a_number_keeps_its_value_and_has_one_spelling(value):
    answer = number(f"It is {value}.")
    assert Fraction(answer) == value
    assert number(answer) == answer
    assert number(rf"\boxed{{\dfrac{{{value.numerator}}}{{{value.denominator}}}}} m") == answer


PIECES = [r"\boxed", r"\frac", "{", "}", "^", "-", "1", "0", ",", ".", "/", " ", "e", "$", "\\"]
PIECES += ["answer: ", '"answer": "', '"', "<answer>", "</answer>", "\n", "A", "(", ")", "½", "²"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_text_makes_an_extractor_fail(output):
    assert choice(output) is None or re.fullmatch("[A-Z](,[A-Z])*", choice(output))
    assert boxed(output) is None or boxed(output) in output
    assert number(output) is None or numeric(number(output), number(output))


def replies(shared, name):
    return map(json.loads, (shared / "data/outputs" / name).read_text().splitlines())


def test_real_solutions_get_their_published_labels(shared):
    rows = list(replies(shared, "gsm8k.jsonl"))
    labels = [numeric(number(row["output"]), row["reference"]) for row in rows]
    assert labels == [row["published_correct"] for row in rows]


def test_real_choices_differ_from_the_published_only_where_those_are_wrong(shared):
    rows = replies(shared, "mmlu-pro.jsonl")
    differing = [row for row in rows if choice(row["output"]) != row["published_answer"]]
    declined = [row["task_id"] for row in differing if choice(row["output"]) is None]
    assert declined == ["q9499", "q141"]
    # The others answer the five worked examples first, and the published letter is the first's.
    for row in (row for row in differing if row["task_id"] not in declined):
        letters = re.findall(r"The answer is \((.)\)", row["output"])
        assert (len(letters), letters[0]) == (6, row["published_answer"])
        assert choice(row["output"]) == letters[-1]
