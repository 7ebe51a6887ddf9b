"""Ways to find the short answer in an output. Each passes over a reasoning model's thinking."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Final

from runoff_harness.answers import json_values
from runoff_harness.answers.graders import reference_texts
from runoff_harness.answers.keys import Latex
from runoff_harness.answers.label_sets import label_set
from runoff_harness.answers.letters import LETTERS
from runoff_harness.answers.marks import last_box, marked
from runoff_harness.answers.reasoning import conclusion
from runoff_harness.answers.stated_numbers import number_in
from runoff_harness.answers.wording import NEXT_QUESTION, STATEMENT
from runoff_traces.base.errors import InputError

Extractor = Callable[[str], str | None]

_GIVES_AN_ANSWER: Final = re.compile(rf"{STATEMENT}[ :*]*+[^\s:]|####")


def number(output: str | None) -> str | None:
    """The number that an output gives as its answer, or None if it gives none.

    That is the number in the last box or answer tag, or else the one after "the answer is", or
    else the one in bold on the last line, or else the last. Equal numbers get one spelling, so
    `1,000.50` and `1000.5` vote together.

    Args:
        output: A model's whole reply.
    """
    return _first_answer(number_in, output)


def choice(output: str | None) -> str | None:
    """The capital letter that an output chooses, or None if it chooses none.

    Several letters that are chosen together are given in order, as in `B,D`.

    Args:
        output: A model's whole reply.
    """
    return _first_answer(LETTERS.chosen, output)


def boxed(output: str | None) -> str | None:
    r"""What the last `\boxed{...}` or `\fbox{...}` holds, or None if there is no such box.

    Answers from this function vote together when they are equal as mathematics.

    Args:
        output: A model's whole reply.
    """
    content = _first_answer(last_box, output)
    return None if content is None else Latex(content)


def label(labels: Iterable[str]) -> Callable[[str | None], str | None]:
    """An extractor that gives the one of these labels that an output chooses, or None.

    Args:
        labels: Every class, such as `["yes", "no"]`. Their case and their gaps do not matter.

    Raises:
        InputError: There are fewer than two labels, or one is very long.
    """
    labels = [labels] if isinstance(labels, str) else reference_texts(list(labels))
    return partial(_first_answer, label_set(labels).chosen)


def json(output: str | None, field: str | None = None) -> str | None:
    """The JSON in an output, bare or fenced, or None. Equal values get one spelling.

    Args:
        output: A model's whole reply.
        field: A path such as `address.city`, to take that field alone.
    """
    text = json_values.json_in(output or "")
    if text is None:
        return None
    try:
        return json_values.spelled(json_values.field_of(json_values.parsed(text), field))
    except LookupError:
        return None


def whole_text(output: str) -> str | None:
    return conclusion(output).strip() or None


def last_line(output: str) -> str | None:
    return conclusion(output).strip().rpartition("\n")[2] or None


def gives_whole_reply(extract: object) -> bool:
    """Whether an extractor's answers are content, which stays off the spans."""
    return extract is whole_text or extract is json


EXTRACTORS: Final[dict[str, Extractor]] = {
    "text": whole_text,
    "number": number,
    "boxed": boxed,
    "choice": choice,
    "json": json,
    "last-line": last_line,
}


def extractor(how: str) -> Extractor:
    """One of EXTRACTORS, or the group in the last match of a regular expression.

    Raises InputError for anything else.
    """
    if how in EXTRACTORS:
        return EXTRACTORS[how]
    try:
        pattern = re.compile(how, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"`extract`: {how} is not a regular expression: {error}.") from None
    if pattern.groups != 1:
        raise InputError(
            f"`extract` is {how}, and must be one of auto, label, {', '.join(EXTRACTORS)}, "
            "or a regular expression with one (group)."
        )

    def last_match(output: str) -> str | None:
        found = pattern.findall(conclusion(output))
        return found[-1] if found else None

    return last_match


def _first_answer(find: Extractor, output: str | None) -> str | None:
    """The answer to the question that was asked, where a model runs on to invent another."""
    reply = conclusion(output or "")
    question = NEXT_QUESTION.search(reply)
    before = reply[: question.start()] if question else ""
    first = find(before) if before.strip() else None
    if first is None:
        return find(reply)
    is_stated = marked(before) or _GIVES_AN_ANSWER.search(before)
    return first if is_stated or first == find(reply) else None
