"""Fields of a provider's reply, whether it is JSON or an object of any client library."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any


def field(item: object, *names: str) -> Any:
    """The first of these fields that is there and is not null, or None."""
    if item is None:
        return None
    if type(item) is dict or isinstance(item, Mapping):
        for name in names:
            if (value := item.get(name)) is not None:
                return value
        return None
    for name in names:
        if (value := getattr(item, name, None)) is not None:
            return value
    return None


def text_field(item: object, *names: str) -> str | None:
    """The same, if it is text or a member of an enum."""
    value = field(item, *names)
    if value is None:
        return None
    if isinstance(value, Enum):
        value = value.value
    return value if value and isinstance(value, str) else None


def list_field(item: object, *names: str) -> Sequence[Any]:
    """The same, if it is a list. Anything else is empty."""
    value = field(item, *names)
    return value if isinstance(value, list) else ()


def is_null(item: object, name: str) -> bool:
    """Whether the provider sent this field as null, as opposed to not at all."""
    sent = item if isinstance(item, Mapping) else getattr(item, "model_fields_set", ())
    return name in sent and field(item, name) is None
