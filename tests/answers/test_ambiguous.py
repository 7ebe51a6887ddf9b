"""Replies from which a careless reader would take a wrong answer."""

import pytest

from runoff import extractors, graders


@pytest.mark.parametrize(
    "output",
    [
        *("3 to 5", "between 3 and 5", "3 or 4 apples", "3, 4, 5", "x = 2 or x = 3", "not 5"),
        *("5k", "$1.5M", "2 dozen", "5 juta", "5 लाख", "2 million 300 thousand", "2 and a half"),
        *("minus 5", "负5", "5分之3", "7 Komma 5", "7€50", "2 hours 30 minutes", "2024-05-12"),
        *("2π", "√2", r"$\sqrt{2}$", r"$\frac{\pi}{2}$", "pi/2", "3x", "3 + 4i", "2^0.5", "±3"),
        *(
            "x < 5",
            "H2O",
            "GPT-4",
            r"0.\overline{3}",
            r"\boxed{x=2, y=3}",
            r"\boxed{\text{not } 5}",
        ),
    ],
)
@pytest.mark.parametrize("sentence", ["The answer is {}.", "So we get {}"])
def test_a_piece_of_something_is_no_number(sentence, output):
    assert extractors.number(sentence.format(output)) is None


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("If the answer is 5, we get a contradiction. So x = 7.", None),
        ("The answer is 5? No. It is 6.", "6"),
        ("答案是5。等等，不对，应该是6。", "6"),
        ("42\n\nConfidence: 95%", None),
        ('{"result": 7, "confidence": 0.9}', None),
        ('{"final_result": 7}', "7"),
        ("Das sind 5 Kisten zu je 250 Stück. The answer is 1.250", None),
        ("The answer is 3 Million", "3000000"),
        (r"So the angle is $66.4^{\circ}$", "66.4"),
        ("It costs US$5", "5"),
        ("It weighs 5kg", "5"),
        ("The answer is 5 (not 6).", "5"),
    ],
)
def test_a_number_is_the_replys_own(output, answer):
    assert extractors.number(output) == answer


@pytest.mark.parametrize(
    "output",
    [
        "I don't think the answer is B.",
        "One might think the answer is A, but it is really C.",
        "The answer is C. A common wrong answer is B.",
        "Neither A nor B is correct.",
        "A is correct. C is correct.",
        "Answer: B is wrong, so C.",
        "Answer: B (or maybe C)",
        "Answer: A as well as C",
        "Answer: (A) (C)",
        "Answer:\nA. Rome\nC. Oslo",
        "The answer is O(n)",
        "(A) is wrong",
        "Odpowiedź: B lub C",
        "Cevap: B değil, C",
        "उत्तर B नहीं है",
        "答案是B还是C",
        "答案：B\n不对，应该是C",
    ],
)
def test_a_letter_that_is_supposed_denied_or_one_of_two_is_not_chosen(output):
    assert extractors.choice(output) is None


@pytest.mark.parametrize(
    "output",
    [
        "The answer is (C) Both (A) and (B).",
        "The answer is (C) not guilty.",
        "Answer: C - not guilty",
        "The answer is C because A is wrong.",
        "The answer is (C). Here is why:\n(A) is too small",
        "I would choose C over B.",
        "A is wrong so the answer is C",
        "根据题意，选C。",
        "【答案】C【解析】A错误",
    ],
)
def test_what_follows_a_chosen_letter_does_not_unsettle_it(output):
    assert extractors.choice(output) == "C"


@pytest.mark.parametrize(
    ("labels", "output", "answer"),
    [
        ("yes no", "No, wait, yes.", None),
        ("yes no", "If the answer is yes, we get a contradiction.", None),
        ("good bad", "Nothing good here.", None),
        ("good bad", "Rating: bad\nOpposite: good", None),
        ("good bad", "Rating: bad\nReason: few good words", "bad"),
        ("good bad", '{"rating": "bad", "reason": "few good words"}', "bad"),
        ("C Java", "Objective-C", None),
        ("-1 1 1.5", "-1", "-1"),
        ("-1 1 1.5", "So it gets 1.5 from me", "1.5"),
        ("-1 1 1.5", "It is 1.7", None),
    ],
)
def test_a_label_is_read_whole(labels, output, answer):
    assert extractors.label(labels.split())(output) == answer


def test_a_sign_is_part_of_a_label():
    assert not graders.label("-1", "1")
    assert not graders.label("A-", "A")
    assert graders.label("card-arrival", "Card_Arrival")


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ('Format: {"city": "..."}\nAnswer: {"city": "Oslo",}', None),
        ('Example: {"a": 1}. Result: {"a": 2', None),
        ('```json\n{"a": 1}\n```\nCorrection: {"a": 2}', None),
        ('Use data["name"] instead', None),
        ("Here:\n```json\n[1, 2]\n```", "[1,2]"),
        ('{"a": 1e23}', '{"a":100000000000000000000000}'),
    ],
)
def test_json_is_not_taken_from_beside_the_answer(output, answer):
    assert extractors.json(output) == answer
