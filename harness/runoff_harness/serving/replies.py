"""Chat completions in both their forms: whole, and as the chunks of a stream."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final

from runoff_traces.usage.counts import Usage

_CHUNK: Final = "chat.completion.chunk"
_NAMES: Final = ("role", "id", "type", "finish_reason")  # A stream repeats these, not adds to them.


def whole_reply(replies: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The reply itself, or the one that the chunks of a stream add up to."""
    if len(replies) == 1 and not _is_chunk(replies[0]):
        return replies[0]
    whole: dict[str, Any] = {}
    choice: dict[str, Any] = {}
    for chunk in replies:
        whole |= chunk
        for piece in chunk.get("choices") or ():
            _add(choice, piece)
    if choice:
        choice["message"] = {"role": "assistant", "content": None} | (choice.pop("delta", 0) or {})
        for call in choice["message"].get("tool_calls") or ():
            call.pop("index", None)
    return whole | {"object": "chat.completion", "choices": [choice] if choice else []}


def _is_chunk(reply: Mapping[str, Any]) -> bool:
    choices = reply.get("choices")
    first = choices[0] if choices and isinstance(choices, list) else None
    return isinstance(first, dict) and "message" not in first and bool(first.get("delta"))


def _add(whole: dict[str, Any], piece: Mapping[str, Any]) -> None:
    for name, value in piece.items():
        earlier = whole.get(name)
        if earlier is None or name in _NAMES:
            whole[name] = earlier or value
        elif isinstance(value, dict):
            _add(earlier, value)
        elif name == "tool_calls" and value:
            _add_tool_calls(earlier, value)
        elif isinstance(value, str | list):
            whole[name] = earlier + value


def _add_tool_calls(calls: list[dict[str, Any]], pieces: Iterable[dict[str, Any]]) -> None:
    for piece in pieces:
        same = [call for call in calls if "index" in piece and call.get("index") == piece["index"]]
        if same:
            _add(same[0], piece)
        else:
            calls.append(piece)


def usage_of(calls: Sequence[Usage]) -> dict[str, Any]:
    """The tokens that the calls reported, added up."""
    given = made = 0
    for usage in calls:
        given += usage.input_tokens or 0
        made += usage.output_tokens or 0
    total: dict[str, Any] = {
        "prompt_tokens": given,
        "completion_tokens": made,
        "total_tokens": given + made,
    }
    if cached := [u.cache_read_tokens for u in calls if u.cache_read_tokens is not None]:
        total["prompt_tokens_details"] = {"cached_tokens": sum(cached)}
    if reasoning := [u.reasoning_tokens for u in calls if u.reasoning_tokens is not None]:
        total["completion_tokens_details"] = {"reasoning_tokens": sum(reasoning)}
    return total


def as_stream(reply: Mapping[str, Any], *, with_usage: bool) -> bytes:
    """A whole reply as server-sent events."""
    events = [json.dumps(chunk) for chunk in _chunks(reply, with_usage)]
    return "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode()


def _chunks(reply: Mapping[str, Any], with_usage: bool) -> Iterator[dict[str, Any]]:
    head = {name: value for name, value in reply.items() if name != "usage"} | {"object": _CHUNK}
    choice = dict(reply["choices"][0])
    delta = dict(choice.pop("message", None) or {})
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    # Clients add each chunk's log probabilities to the first chunk's, so that one has none.
    opening = {"index": 0, "delta": {"role": delta.pop("role", "assistant")}, "finish_reason": None}
    yield head | {"choices": [opening]}
    yield head | {"choices": [choice | {"index": 0, "delta": delta, "finish_reason": None}]}
    ending: dict[str, Any] = {
        "index": 0,
        "delta": {},
        "finish_reason": choice.get("finish_reason") or "stop",
    }
    yield head | {"choices": [ending]}
    if with_usage:
        yield head | {"choices": [], "usage": reply["usage"]}
