"""Ways to tell whether an answer is right. Most accept any one of a list of references."""

import re
from collections.abc import Callable
from fractions import Fraction
from json import dumps
from typing import Final

from runoff_harness.answers.equivalence import equal
from runoff_harness.answers.json_values import json_key
from runoff_harness.answers.label_sets import label_key
from runoff_harness.answers.letters import letter_set
from runoff_harness.answers.notation import read_notation
from runoff_traces.base.errors import InputError

Grade = Callable[[str, object], bool]

_WHOLE_FLOAT: Final = re.compile(r"(-?\d+)\.0")


def exact(answer: str | None, reference: object) -> bool:
    """Whether the answer is the same text as the reference, apart from spaces around it.

    A reference of 4.0 also accepts "4", because pandas saves whole numbers that way.

    Args:
        answer: What an extractor found. None is never right.
        reference: The right answer, or a list of right answers.
    """
    accepted = reference_texts(reference)
    accepted += [whole[1] for text in accepted if (whole := _WHOLE_FLOAT.fullmatch(text))]
    return answer is not None and str(answer).strip() in accepted


def numeric(answer: str | None, reference: object) -> bool:
    """Whether the answer is the same number as the reference, however each is written.

    Args:
        answer: What an extractor found. Anything but one number is wrong.
        reference: The right number, or a list of right numbers.

    Raises:
        InputError: The reference is not a number.
    """
    expected = [reference_number(text) for text in reference_texts(reference)]
    if None in expected:
        raise InputError(f'`grade="numeric"`: the reference {reference!r:.60} is not a number.')
    return answer is not None and read_notation(str(answer)).number in expected


def math(answer: str | None, reference: object) -> bool:
    r"""Whether the answer equals the reference as mathematics, as 0.25 equals \frac{1}{4}.

    Anything but plain numbers and words goes to math-verify, in a process of its own. An answer
    that it cannot work out in five CPU seconds is wrong. This can be called from any thread.

    Args:
        answer: What an extractor found, in LaTeX or as plain text. None is never right.
        reference: The right answer, or a list of right answers.
    """
    return answer is not None and any(equal(str(answer), r) for r in reference_texts(reference))


def choice(answer: str | None, reference: object) -> bool:
    """Whether the answer is the same letter, or set of letters, as the reference.

    Args:
        answer: What an extractor found, such as `B,D`. None is never right.
        reference: The right letters, such as `(b)`, `D, B` or `BD`, or a list of right answers.
    """
    letters = answer and letter_set(answer)
    return bool(letters) and letters in map(letter_set, reference_texts(reference))


def label(answer: str | None, reference: object) -> bool:
    """Whether the answer is the reference, whatever their case, gaps or final full stop.

    Args:
        answer: What an extractor found. None is never right.
        reference: The right label, or a list of right labels.
    """
    return answer is not None and label_key(answer) in map(label_key, reference_texts(reference))


def json(answer: str | None, reference: object, field: str | None = None) -> bool:
    """Whether the answer equals the reference as a JSON value, whatever the order of its keys.

    Args:
        answer: What an extractor found. None is never right.
        reference: The right value, or its JSON. A list is one value, and not several right ones.
        field: The path that the answer was taken from. A whole reference is cut down to it.
    """
    return answer is not None and json_key(answer) == json_key(reference_text(reference), field)


GRADERS: Final[dict[str, Grade]] = {
    "exact": exact,
    "numeric": numeric,
    "math": math,
    "choice": choice,
    "label": label,
    "json": json,
}


def reference_texts(reference: object) -> list[str]:
    each = reference if isinstance(reference, list | tuple) else [reference]
    return [reference_text(one) for one in each]


def reference_text(reference: object) -> str:
    if isinstance(reference, bool | dict | list | tuple):
        return dumps(reference, ensure_ascii=False, default=str)
    return str(reference).strip()


def reference_number(text: str) -> Fraction | None:
    """GSM8K's references are worked solutions that end in "#### 18"."""
    return read_notation(text.rpartition("####")[2]).number
