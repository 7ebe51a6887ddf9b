"""Messages, from the JSON of any provider's request or reply, or of any tracing convention.

Whatever has another shape than expected is passed over, so nothing here raises.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from runoff_traces.format.exchanges import Message, ToolCall

_ROLES: Final = {"developer": "system", "human": "user", "model": "assistant", "ai": "assistant"}
_THINKING: Final = ("thinking", "redacted_thinking", "reasoning")
_TOOL_CALLS: Final = ("tool_use", "tool_call", "function_call", "function")
_TOOL_RESULTS: Final = ("tool_result", "tool_call_response", "function_call_output")
# Our name for each setting that makes another arm, by its spellings without case or underscores.
_SETTINGS: Final = {
    "temperature": "temperature",
    "topp": "top_p",
    "topk": "top_k",
    "minp": "min_p",
    "presencepenalty": "presence_penalty",
    "frequencypenalty": "frequency_penalty",
    "repetitionpenalty": "repetition_penalty",
    "maxtokens": "max_tokens",
    "maxcompletiontokens": "max_tokens",
    "maxoutputtokens": "max_tokens",
    "numpredict": "max_tokens",
    "reasoningeffort": "effort",
    "effort": "effort",
    "thinkinglevel": "effort",
    "budgettokens": "thinking",
    "thinkingbudget": "thinking",
    "enablethinking": "thinking",
    "think": "thinking",
    "verbosity": "verbosity",
    "servicetier": "tier",
}
_HOLDERS_OF_SETTINGS: Final = frozenset(
    """generationconfig inferenceconfig options reasoning thinking thinkingconfig outputconfig text
    chattemplatekwargs extrabody config""".split()  # noqa: SIM905
)


def request_fields(body: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of an Exchange that a request's body gives."""
    system = _first(body, "system", "instructions", "systemInstruction", "system_instruction")
    if isinstance(system, dict):
        system = system.get("parts")
    asked = messages_of(_first(body, "messages", "input", "contents", "prompt"), "user")
    tools = _first(body, "tools", "toolConfig", "functions")
    seed = body.get("seed")
    return {
        "messages": (*messages_of([{"content": system}], "system"), *asked) if system else asked,
        "settings": dict(_settings(body)),
        "seed": None if seed is None else str(seed),
        "tools": digest(tools) if tools else "",
        "previous_id": _text(body, "previous_response_id"),
    }


def messages_of(items: object, role: str) -> tuple[Message, ...]:
    """A conversation. `role` is that of the items that name none."""
    messages: list[Message] = []
    for item in _as_list(items):
        for message in _messages(item, role):
            # The Responses API gives each part of one reply as an item of its own.
            if messages and message.role == messages[-1].role == "assistant":
                messages[-1] = _joined([messages[-1], message])
            else:
                messages.append(message)
    return tuple(messages)


def replies_of(events: Iterable[Any]) -> tuple[Message, ...]:
    """Each choice of a reply, from its JSON or from the events of its stream."""
    pieces: dict[int, list[Message]] = {}
    for event in events:
        if not isinstance(event, dict):
            continue
        if isinstance(event.get("response"), dict):  # The Responses API ends with the whole reply.
            event, pieces = event["response"], {}
        for position, choice in enumerate(
            _as_list(_first(event, "choices", "candidates") or event)
        ):
            if isinstance(choice, dict):
                index = choice.get("index") if choice is not event else 0
                own = pieces.setdefault(index if isinstance(index, int) else position, [])
                own += _pieces(choice)
    return tuple(_joined(pieces[index]) for index in sorted(pieces))


def digest(value: object) -> str:
    return hashlib.blake2b(_json(value).encode(errors="replace"), digest_size=6).hexdigest()


def _pieces(choice: dict[str, Any]) -> Iterator[Message]:
    said = _first(choice, "message", "delta", "content_block", "output", "content", "text")
    if "sequence_number" in choice:  # Its stream's last event repeats it.
        return
    if isinstance(said, dict) and "message" in said:  # Bedrock
        said = said["message"]
    if said is None:  # Ollama
        said = _text(choice, "response")
    for item in _as_list(said):
        yield from (piece for piece in _messages(item, "assistant") if piece.role == "assistant")
    if reason := _text(choice, "finish_reason", "finishReason"):
        yield Message("assistant", finish_reason=reason)


def _joined(pieces: list[Message]) -> Message:
    """One message from its pieces. A piece of a tool call without a name continues the last."""
    calls: list[ToolCall] = []
    for call in (call for piece in pieces for call in piece.tool_calls):
        if calls and (not call.name or (call.id and call.id == calls[-1].id)):
            calls[-1] = replace(calls[-1], arguments=calls[-1].arguments + call.arguments)
        else:
            calls.append(call)
    reasons = [piece.finish_reason for piece in pieces if piece.finish_reason]
    text = "".join(piece.text for piece in pieces)
    return Message("assistant", text, tuple(calls), finish_reason=reasons[-1] if reasons else None)


def _messages(item: Any, role: str) -> Iterator[Message]:
    """One message, after one for each tool result that it holds. It may be a bare part."""
    if not isinstance(item, dict):
        yield Message(role, _as_text(item))
        return
    role = _text(item, "role") or role
    role = _ROLES.get(role, role)
    if item.get("type") in (None, "message", role) and not item.keys() & {"text", "partial_json"}:
        parts = [*_as_list(_first(item, "content", "parts")), *_as_list(item.get("tool_calls"))]
    else:
        parts = [item]
    texts, calls = [], []
    for part in parts:
        if not isinstance(part, dict):
            texts.append(_as_text(part))
        elif result := _tool_result(part):
            yield result
        elif call := _tool_call(part):
            calls.append(call)
        elif (text := _text_of_part(part)) is not None:
            texts.append(text)
    if texts or calls:
        role = "assistant" if calls else role
        text = ("" if role == "assistant" else "\n").join(texts)
        call_id, reason = _text(item, "tool_call_id"), _text(item, "finish_reason")
        yield Message(role, text, tuple(calls), call_id, reason)


def _text_of_part(part: dict[str, Any]) -> str | None:
    kind = str(part.get("type"))
    if kind in _THINKING or part.get("thought") or "reasoningContent" in part:
        return None
    text = _first(part, "text", "refusal", *(["content"] if kind == "text" else []))
    if isinstance(text, str):
        return text
    if kind.endswith(("_delta", "_call", "_result")):
        return None  # Thinking, or a tool that the server ran itself.
    return f"[{part.get('type', 'attachment')} {digest(part)}]"


def _tool_call(part: dict[str, Any]) -> ToolCall | None:
    if isinstance(piece := part.get("partial_json"), str):
        return ToolCall(arguments=piece)
    call = _first(part, "function", "functionCall", "function_call", "toolUse")
    if not isinstance(call, dict):
        if part.get("type") not in _TOOL_CALLS:
            return None
        call = part
    arguments = _first(call, "arguments", "input", "args")
    call_id = _text(part, "call_id", "id") or _text(call, "id", "toolUseId")
    return ToolCall(_text(call, "name") or "", _as_text(arguments or ""), call_id)


def _tool_result(part: dict[str, Any]) -> Message | None:
    result = _first(part, "functionResponse", "function_response", "toolResult")
    if not isinstance(result, dict):
        if part.get("type") not in _TOOL_RESULTS:
            return None
        result = part
    given = _first(result, "content", "output", "response", "result")
    texts = [_text(one, "text") if isinstance(one, dict) else None for one in _as_list(given)]
    text = "\n".join(filter(None, texts)) or _as_text(given)
    return Message("tool", text, call_id=_text(result, "tool_use_id", "call_id", "toolUseId", "id"))


def _settings(holder: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in holder.items():
        plain = key.lower().replace("_", "")
        if isinstance(value, dict) and plain in _HOLDERS_OF_SETTINGS:
            yield from _settings(value)
        elif plain in _SETTINGS and isinstance(value, str | int | float):
            yield _SETTINGS[plain], str(value).lower().removesuffix(".0")[:20]


def _first(holder: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := holder.get(key)) is not None:
            return value
    return None


def _text(holder: Mapping[str, Any], *keys: str) -> str | None:
    value = _first(holder, *keys)
    return value if isinstance(value, str) and value else None


def _as_list(value: object) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else _json(value)


def _json(value: object) -> str:
    try:
        return msgspec.json.encode(value, order="sorted", enc_hook=str).decode()
    except (UnicodeEncodeError, TypeError, OverflowError):
        return ascii(value)
