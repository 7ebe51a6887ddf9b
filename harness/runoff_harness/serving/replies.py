"""The reply that a client gets: its usage, and its form as a stream."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from runoff_traces.usage.counts import Usage

_CHUNK: Final = "chat.completion.chunk"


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
