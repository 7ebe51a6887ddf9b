"""Join the chunks of a streamed chat completion into the reply that they add up to."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Final

from runoff_harness.answers.errors import UnusableReply

Json = dict[str, Any]

_REPEATED: Final = ("role", "id", "type", "index")  # A stream repeats these, and adds to the rest.


def whole_reply(chunks: Iterable[Json]) -> Json:
    """The reply as it would have come without a stream. Raises UnusableReply if it is malformed."""
    reply: Json = {}
    pieces_by_choice: dict[int, list[Json]] = defaultdict(list)
    try:
        for chunk in chunks:
            reply |= _given(chunk)
            for piece in chunk.get("choices") or ():
                pieces_by_choice[piece.get("index") or 0].append(piece)
        choices = [_choice(pieces) for _, pieces in sorted(pieces_by_choice.items())]
    except (AttributeError, TypeError):
        raise UnusableReply("The stream's choices are malformed.") from None
    return reply | {"object": "chat.completion", "choices": choices}


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "")}


def _choice(pieces: Sequence[Json]) -> Json:
    choice: Json = {"index": 0, "finish_reason": None}
    for piece in pieces:
        choice |= _given(piece)
    choice.pop("delta", None)
    deltas = [piece["delta"] for piece in pieces if piece.get("delta")]
    message = _joined(deltas) if deltas else choice.get("message", {})
    choice["message"] = {"content": None} | message | {"role": message.get("role") or "assistant"}
    choice["logprobs"] = _sum("logprobs", [piece.get("logprobs") for piece in pieces])
    return choice


def _joined(pieces: Iterable[Json]) -> Json:
    values_by_name = defaultdict(list)
    for piece in pieces:
        for name, value in piece.items():
            values_by_name[name].append(value)
    return {name: _sum(name, values) for name, values in values_by_name.items()}


def _sum(name: str, every_value: list[Any]) -> Any:
    """What the values of one field add up to."""
    values = [value for value in every_value if value]
    if not values:
        return next((value for value in every_value if value is not None), None)
    first = values[0]
    if name in _REPEATED or (name == "name" and values.count(first) == len(values)):
        return first
    if name == "tool_calls":
        return _tool_calls(piece for value in values for piece in value)
    if isinstance(first, dict):
        return _joined(values)
    if any(isinstance(value, list) for value in values):
        return [item for value in values for item in _as_parts(value)]
    if isinstance(first, str):
        return "".join(values)
    return values[-1]


def _as_parts(value: Any) -> Any:
    """Mistral streams its thinking as a list of parts, and then its answer as plain text."""
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


def _tool_calls(pieces: Iterable[Json]) -> list[Json]:
    calls: list[list[Json]] = []
    for piece in pieces:
        if call := _continued_by(piece, calls):
            call.append(piece)
        else:
            calls.append([piece])
    whole = [_joined(call) for call in calls]
    for each in whole:
        each.pop("index", None)
    return whole


def _continued_by(piece: Json, calls: list[list[Json]]) -> list[Json] | None:
    """The call that a piece adds to. Some servers give every call one index, or none, or no id."""
    index, call_id = piece.get("index"), piece.get("id")
    at_index = [call for call in calls if index is None or call[0].get("index") in (index, None)]
    if not at_index:
        return None
    for call in at_index:
        if call_id and call[0].get("id") == call_id:
            return call
    latest = at_index[-1]
    if not _called(piece).get("name"):
        return latest
    if (call_id and latest[0].get("id")) or _has_whole_arguments(latest, piece):
        return None
    return latest


def _called(piece: Json) -> Json:
    return piece.get("function") or piece.get("custom") or {}


def _has_whole_arguments(call: list[Json], piece: Json) -> bool:
    """Whether a call has ended, so that a piece with a name is not merely repeating its name."""
    so_far = _called(_joined(call))
    if _called(piece)["name"] == so_far.get("name") and not _called(piece).get("arguments"):
        return False
    try:
        json.loads(so_far.get("arguments") or "")
    except (ValueError, RecursionError):
        return False
    return True
