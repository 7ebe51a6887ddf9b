"""The extractor that suits some replies, where there are no references to choose one by."""

from collections.abc import Sequence
from typing import Final

from runoff_harness.answers import extractors

_MOST_TRIED: Final = 400
WHAT_VOTES: Final = {
    "boxed": r"what a reply puts in \boxed{}",
    "json": "the JSON in a reply",
    "choice": "the option that a reply chooses",
    "number": "the number that a reply gives",
    "text": "the whole reply",
}


def suited_to_replies(outputs: Sequence[object]) -> str:
    """The name of the first extractor whose kind of answer most of the replies end in."""
    texts = [output for output in outputs if isinstance(output, str) and output.strip()]
    texts = texts[:: len(texts) // _MOST_TRIED + 1]
    forms = [_forms(text.strip()) for text in texts]
    suited = (name for name in WHAT_VOTES if sum(name in own for own in forms) > len(texts) / 2)
    return next(suited, "text")


def _forms(reply: str) -> set[str]:
    if extractors.boxed(reply):
        return {"boxed"}
    if reply.startswith(("{", "```json")) and extractors.json(reply):
        return {"json"}
    ending = reply.rpartition("\n")[2]
    if ending.startswith((" ", "\t", "```")):  # It is code, whose last number is no answer.
        return set()
    return {name for name in ("choice", "number") if extractors.extractor(name)(ending)}
