"""Tell a whole reply from a piece of a stream, in any provider's form.

Forms are told apart by their fields, so no client library is imported.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from runoff_traces.usage.fields import field, is_null, list_field, text_field


class Event(NamedTuple):
    """A reply or a piece of one, without the wrapping that its stream or its client gave it."""

    body: Any
    whole: bool = False
    last: bool = True  # Any usage in it is final, and not a running total.
    opens: bool = False  # It begins a stream, even if an earlier one had the same id.


def event_of(item: Any) -> Event | None:
    """None for an event that carries only content."""
    if field(item, "object") == "chat.completion.chunk":
        return _chunk(item)
    kind = field(item, "type", "event_type")
    if not isinstance(kind, str):
        return _untyped(item)
    match kind:
        case "message_start":  # Anthropic.
            return Event(field(item, "message"), last=False, opens=True)
        case "message_delta":
            return Event(item, last=not is_null(field(item, "delta"), "stop_reason"))
        case "content_block_start" if tools_called(item):
            return Event(item, last=False)
        case "message":  # It may be the snapshot of an unfinished stream.
            unfinished = is_null(item, "stop_reason")
            return Event(item, whole=not unfinished, last=not unfinished)
        case "chunk":  # OpenAI's stream helper wraps the provider's chunks.
            return event_of(field(item, "chunk"))
        case "message-start":  # Cohere.
            return Event(item, last=False, opens=True)
        case "message-end" | "stream-end":
            return Event(field(item, "delta", "response"))
        case "AIMessageChunk":  # LangChain.
            return Event(item, last=bool(finish_words(item)) or not field(item, "content"))
        case "ai":
            return Event(item, whole=True)
        case "error":
            return Event(item, last=False)
    if kind.startswith("response.") and (response := field(item, "response")):
        return Event(response, opens=kind == "response.created")
    return None if reported_usage(item) is None else _untyped(item)


def _untyped(item: Any) -> Event | None:
    kind, choices = field(item, "object"), choices_of(item)
    if kind == "chat.completion":
        return Event(item, whole=True)
    if kind == "" and reported_usage(item) is None:
        return None  # Azure puts content-filter results, which belong to no reply, in its streams.
    if choices and field(choices[0], "delta") is not None:
        return _chunk(item)
    if field(item, "candidates", "response_id", "responseId"):
        return _chunk(item)  # Gemini's replies and chunks are of one type.
    if field(item, "status") in ("queued", "in_progress"):
        return Event(item, last=False)
    if choices:
        return Event(item, whole=True)
    if isinstance(done := field(item, "done"), bool):  # Ollama.
        return Event(item, last=done)
    if choices_of(chunk := field(item, "data")) or reported_usage(chunk):  # Mistral.
        return event_of(chunk)
    if isinstance(item, dict) and len(item) == 1:
        return _of_bedrock(item)
    return Event(item, whole=True)


def _chunk(item: Any) -> Event:
    return Event(item, last=not choices_of(item) or any(finish_words(item)))


def _of_bedrock(item: dict[str, Any]) -> Event | None:
    """An event of a Converse stream has one field, which is named for its kind."""
    [(kind, body)] = item.items()
    if kind in ("messageStart", "messageStop", "metadata"):
        return Event(body, last=kind == "metadata", opens=kind == "messageStart")
    return None if str(kind).startswith("contentBlock") else Event(item, whole=True)


def reported_usage(body: Any) -> Any:
    """The provider's usage object, or None."""
    usage = field(body, "usage", "usage_metadata", "usageMetadata")
    if usage is not None:
        return usage
    if (extra := field(body, "x_groq", "meta")) is not None:  # Groq's streams, and Cohere's v1.
        return extra if field(extra, "billed_units") else field(extra, "usage")
    return None if field(body, "eval_count", "prompt_eval_count") is None else body


def choices_of(body: Any) -> Sequence[Any]:
    return list_field(body, "choices", "candidates")


def tools_called(body: Any) -> list[str]:
    """The names of the program's own tools that a reply calls, or that a piece of one begins to."""
    choice = choices[0] if (choices := choices_of(body)) else body
    said = field(choice, "message", "delta") or field(field(choice, "output"), "message") or choice
    holders = said, field(said, "content")  # Gemini's parts are in an object.
    parts = [field(said, "content_block")] if said is body else []
    for holder, name in product(holders, ("tool_calls", "content", "output", "parts")):
        parts += list_field(holder, name)
    names = []
    for part in parts:
        call = field(part, "function", "functionCall", "function_call", "toolUse")
        if call is None and field(part, "type") in ("tool_use", "function_call", "tool_call"):
            call = part
        if name := text_field(call, "name"):
            names.append(name)
    return names


def finish_words(body: Any) -> list[str | None]:
    """The provider's word for why each choice ended, or for why the reply did if it has none."""
    if choices := choices_of(body):
        return [
            "error"
            if field(choice, "error")
            else text_field(choice, "finish_reason", "finishReason")
            for choice in choices
        ]
    holder = field(body, "response_metadata", "delta") or body
    word = text_field(holder, "stop_reason", "finish_reason", "stopReason", "done_reason")
    if word is None:
        word = text_field(field(holder, "incomplete_details"), "reason")
    if word is None and field(
        field(body, "promptFeedback", "prompt_feedback"), "blockReason", "block_reason"
    ):
        word = "content_filter"
    if word is None and (status := field(holder, "status")) in ("completed", "failed", "cancelled"):
        word = status
    if word is None and field(body, "error"):
        word = "error"
    return [word] if word else []
