"""Replies that are not in English, that change their mind, or that run on."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runoff import graders
from runoff.extractors import boxed, choice, number


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("Die Antwort ist 7,5.", "7.5"),
        ("Die Antwort ist 7,5 für 3 Personen.", "7.5"),
        ("La réponse est 1\u202f234,5 €", "1234.5"),
        ("Ответ: 0,125", "0.125"),
        (r"Das ergibt \boxed{2{,}5}", "2.5"),
        ("It costs 1.234.567,89", "1234567.89"),
        ("That makes 12,34,567 rupees", "1234567"),
        ("CHF 1'250.50", "1250.5"),
        ("答案是１２．５，共3步", "12.5"),
        ("الجواب: ٧٫٥", "7.5"),
        ("The café has 1,250 cups", "1250"),
        ("Die Antwort ist 1.250.", None),
        ("La respuesta es 1,250", None),
        ("The pair is (3,4)", None),
        ("答案是3万5000", None),
        ("Es sind 2 Millionen", None),
        ("They meet at 4:30", None),
        ("It is due on 1.2.2027", None),
        ("The answer is 3 or 4.", None),
        ("<|channel>thought\nMaybe the answer is 12. Recount: 14.<channel|>14", "14"),
        ("<|channel>thought\nMaybe the answer is 12.", None),
        ("<seed:think>the answer is 1</seed:think>2", "2"),
        ("So the answer is 6.\n\nQuestion: Ann has 4 more.\nAnswer: 10", "6"),
        ("2 * 3 = 6\n#### 6\n\nQ: And 5 twice?\nA: 10\n#### 10", "6"),
        ("She has 6.\n\nQuestion: Ann has 4 more.\nAnswer: 10", None),
        ("Question: What is 4 + 6?\nAnswer: 10", "10"),
        ("Here is the answer:\n\nQuestion: What is 4 + 6?\nAnswer: 10", "10"),
    ],
)
def test_a_number_is_whole_and_is_that_of_the_question_asked(output, answer):
    assert number(output) == answer


def test_a_box_or_a_letter_after_an_invented_question_is_passed_over():
    assert boxed("So \\boxed{6}.\n\nProblem:\nAdd 4.\nSolution: \\boxed{10}") == "6"
    assert choice("Answer: B\n\nQuestion: Which?\nA) x\nB) y\nAnswer: A") == "B"


def grouped(digits, mark, sizes=(3, 3, 3)):
    groups = []
    for size in (*sizes, len(digits)):
        digits, groups = digits[:-size], [digits[-size:], *groups]
    return mark.join(filter(None, groups))


ARABIC = str.maketrans("0123456789", "".join(map(chr, range(0x660, 0x66A))))
# The sentence, the mark between thousands, the decimal mark, and the sizes of the groups.
FORMATS = [
    ("The answer is {}.", ",", ".", (3, 3, 3)),
    ("So that is {} in all", ",", ".", (3, 2, 2, 2)),
    ("Die Antwort ist {}.", ".", ",", (3, 3, 3)),
    ("Das macht {} Euro", ".", ",", (3, 3, 3)),
    ("Das sind {} Franken", "'", ".", (3, 3, 3)),
    ("La réponse est {}", "\u202f", ",", (3, 3, 3)),
    ("El resultado es {}.", ".", ",", (3, 3, 3)),
    ("A resposta é \\boxed{{{}}}", ".", "{,}", (3, 3, 3)),
    ("Ответ: {}", " ", ",", (3, 3, 3)),
    ("Итого {} рублей", "\xa0", ",", (3, 3, 3)),
    ("答案是{}。", ",", ".", (3, 3, 3)),
    ("정답은 {}입니다", ",", ".", (3, 3, 3)),
    ("الجواب: {}", "\u066c", "\u066b", (3, 3, 3)),
]


@settings(max_examples=400)
@given(
    st.sampled_from(FORMATS),
    st.integers(0, 2000) | st.integers(0, 10**11),
    st.text("0123456789", max_size=4),
    st.booleans(),
    st.sampled_from(["", "-"]),
)
def test_a_national_format_gives_its_value_or_none(form, whole, decimals, is_grouped, sign):
    sentence, thousands, point, sizes = form
    numeral = grouped(str(whole), thousands, sizes) if is_grouped else str(whole)
    numeral = sign + numeral + (point + decimals if decimals else "")
    if point == "\u066b":
        numeral = numeral.translate(ARABIC)
    found = number(sentence.format(numeral))
    could_be_either = len(decimals) == 3 or (is_grouped and not decimals and 1000 <= whole < 10**6)
    if found is None:
        assert could_be_either
    else:
        assert Fraction(found) == Fraction(f"{sign}{whole}.{decimals}0")


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("答案：D", "D"),
        ("答案是B，因为A不对。", "B"),
        ("答案：D\n答案解析：A项指的是别的。", "D"),
        ("A项错误，故选C。", "C"),
        ("正解は（Ｂ）です", "B"),
        ("정답: B", "B"),
        ("정답은 C입니다.", "C"),
        ("Die richtige Antwort ist C.", "C"),
        ("La respuesta correcta es la opción B porque sí.", "B"),
        ("Правильный ответ D", "D"),
        ("Doğru cevap B.", "B"),
        ("Točan odgovor: C", "C"),
        ("Die Antwort ist nicht B.", None),
        ("Die Antwort ist B oder D.", None),
        ("答案不是B", None),
        ("答案：A或B", None),
        ("정답은 B가 아닙니다", None),
        ("Answer: B\nOn reflection, the correct option is D.", "D"),
        ("Answer: B\nActually, (D) fits better.", None),
        ("Answer: B\nBut I would choose D.", None),
        ("Answer: B\nA is wrong. B is correct.", "B"),
        ("Answer: B & D", "B,D"),
        ("D, B", "B,D"),
        ("The answer is (A), (C) and (E).", "A,C,E"),
        ("Answer: B and D are correct", "B,D"),
        ("Answer: B and D seem likely", None),
        ("答案：ABD", "A,B,D"),
        ("答案是A、C", "A,C"),
        (r"\boxed{B \& D}", "B,D"),
        ("Answer: B/D", None),
        ("The answer is (K).", "K"),
        ("Answer: Z", "Z"),
        ("The answer is (C) 10 N.", "C"),
        ("The answer is NO", None),
        ("The answer is x.", None),
    ],
)
def test_letters_are_read_in_any_language_or_not_at_all(output, answer):
    assert choice(output) == answer


@pytest.mark.parametrize(
    ("output", "reference", "correct"),
    [
        ("Answer: B & D", "B", False),
        ("Answer: B", "B,D", False),
        ("D, B", "B,D", True),
        ("B and D", "(d), (b)", True),
        ("B, D", "BD", True),
        ("B, D", ["B", "D"], False),
        ("The answer is (R).", "(R)", True),
    ],
)
def test_a_set_of_letters_is_right_only_as_a_whole(output, reference, correct):
    assert graders.choice(choice(output), reference) is correct
