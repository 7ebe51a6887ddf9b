"""What a model's name says of who sells it."""

import re
from collections.abc import Sequence
from typing import Final

# A region perhaps, the model's maker, and the rest. An ARN ends in the same way.
_BEDROCK_ID: Final = re.compile(
    r"(?<![^/])(?:[a-z-]{2,6}\.)?(?P<model>(?:ai21|amazon|anthropic|cohere|deepseek|google|meta"
    r"|minimax|mistral|moonshotai|nvidia|openai|qwen|writer|xai|zai)\.[a-z][^/]*)$"
)
_BEDROCK_VERSION: Final = re.compile(r"(-v\d+(:\d+)?|-\d+:\d+)$")


def bedrock_id(name: str) -> str | None:
    """The id by which Amazon's Bedrock sells this model, if the name is or ends in one."""
    found = _BEDROCK_ID.search(name)
    return found[0] if found else None


def without_region_and_version(name: str) -> str:
    found = _BEDROCK_ID.search(name)
    return _BEDROCK_VERSION.sub("", found["model"]) if found else name


def best_name_first(names: Sequence[str | None]) -> list[str]:
    """The names in their order, except that Bedrock's id leads: its region decides the price."""
    return sorted(filter(None, names), key=lambda name: not bedrock_id(name))
