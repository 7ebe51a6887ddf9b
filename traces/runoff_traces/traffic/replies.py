"""What a reply comes to: its output, and the score that it gives."""

import json
import math
import re
from contextlib import suppress
from itertools import islice
from typing import Final

from runoff_traces.format.exchanges import Message

# The whole reply, or its end after a label: "8", "8/10", "Score: 8" or "Rating: [[8]]".
_NUMBER: Final = re.compile(
    r"(?:^|\b(?:score|rating)[* ]{0,3}:)[*`[\s]{0,9}(-?\d+(?:\.\d+)?)(?: ?/ ?\d+)?[]*`.\s]*$",
    re.IGNORECASE,
)
_OBJECT: Final = re.compile(r'\{\s*"')
_MOST_OBJECTS_TRIED: Final = 20


def output_of(reply: Message) -> str:
    """A reply's text or, as with structured output, what it passes to a tool."""
    return reply.tool_calls[-1].arguments if reply.tool_calls else reply.text


def without_thinking(text: str) -> str:
    return text.rpartition("</think>")[2].strip()


def score_of(reply: Message | None) -> float | None:
    """The number that a reply is or ends with as its score, or the `score` of the JSON in it."""
    text = without_thinking(output_of(reply)) if reply else ""
    if number := _NUMBER.search(text):
        return _finite(number[1])
    for start in islice(_OBJECT.finditer(text), _MOST_OBJECTS_TRIED):
        with suppress(ValueError, RecursionError):
            if "score" in (document := json.JSONDecoder().raw_decode(text, start.start())[0]):
                return _finite(document["score"])
    return None


def _finite(value: str | float) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(value)):
            return number
    return None
