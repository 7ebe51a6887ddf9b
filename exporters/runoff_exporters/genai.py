"""A request's settings, server and messages, by OpenTelemetry's conventions for generative AI."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final
from urllib.parse import urlsplit

import msgspec

from runoff_exporters.line_file import as_text
from runoff_traces.format import vocabulary as v

Json = dict[str, Any]

# Each setting's attribute and type, by its names in requests.
_SETTINGS: Final[dict[str, tuple[str, type]]] = {
    "seed": ("gen_ai.request.seed", int),
    "temperature": ("gen_ai.request.temperature", float),
    **dict.fromkeys(("top_p", "topP"), ("gen_ai.request.top_p", float)),
    **dict.fromkeys(("top_k", "topK"), ("gen_ai.request.top_k", float)),
    "frequency_penalty": ("gen_ai.request.frequency_penalty", float),
    "presence_penalty": ("gen_ai.request.presence_penalty", float),
}
SETTING_NAMES: Final = frozenset(name for name, _ in _SETTINGS.values())


def settings(body: Mapping[str, Any]) -> Json:
    """The sampling settings of a request in any provider's form, or of a table's row."""
    nested = body.get("generationConfig") or body.get("inferenceConfig") or body.get("options")
    found = {**nested, **body} if isinstance(nested, Mapping) else body
    attributes = {}
    for key, (name, kind) in _SETTINGS.items():
        if (given := found.get(key)) is not None:
            with suppress(TypeError, ValueError, OverflowError):
                if abs(number := kind(given)) < 2**63:
                    attributes[name] = number
    return attributes


@lru_cache(256)
def server(url: str) -> Mapping[str, Any]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return {"server.address": parts.hostname, "server.port": port} if parts.hostname else {}


def prompt_of(body: Mapping[str, Any]) -> object:
    """What a request asks, as `messages` takes it."""
    asked = next(filter(None, map(body.get, ("messages", "contents", "input", "prompt"))), None)
    system = body.get("system") or body.get("instructions")
    if system and asked:
        return [{"role": "system", "content": system}, *_as_chat(asked)]
    return asked


def messages(prompt: object, output: object, finish_reason: str | None) -> Json:
    """The attributes for a prompt, as text or chat messages, and its reply. None is unknown."""
    attributes = {}
    if prompt is not None:
        attributes[v.INPUT_MESSAGES] = as_text([_message(each) for each in _as_chat(prompt)])
    if output is not None:
        is_message = isinstance(output, Mapping) and output.get("role") == "assistant"
        reply = _message(output) if is_message else {"role": "assistant", "parts": [_text(output)]}
        reply["finish_reason"] = finish_reason or v.FinishReason.STOP
        attributes[v.OUTPUT_MESSAGES] = as_text([reply])
    return attributes


def _as_chat(prompt: object) -> list[Any]:
    if isinstance(prompt, list) and any(isinstance(m, Mapping) and "role" in m for m in prompt):
        return prompt
    return [{"role": "user", "content": as_text(prompt)}]


def _message(message: Any) -> Json:
    if not isinstance(message, Mapping):
        return {"role": "user", "parts": [_text(message)]}
    role, content = str(message.get("role", "user")), message.get("content", message.get("parts"))
    if role == "tool":
        parts = [{"type": "tool_call_response", "id": message.get("tool_call_id")}]
        parts[0]["response"] = content
    elif isinstance(content, list):
        parts = [_part(part) for part in content]
    else:
        parts = [_text(content)] if content else []
    if isinstance(calls := message.get("tool_calls"), list):
        parts += [_tool_call(call) for call in calls if isinstance(call, Mapping)]
    return {"role": "assistant" if role == "model" else role, "parts": parts}


def _part(part: object) -> Json:
    """Images and the like are named, but their bytes are left out."""
    if not isinstance(part, Mapping):
        return _text(part)
    if "text" in part:
        return _text(part["text"])
    if part.get("type") == "tool_use":
        return _tool_call(part)
    if part.get("type") == "tool_result":
        ids = {"type": "tool_call_response", "id": part.get("tool_use_id")}
        return ids | {"response": part.get("content")}
    return {"type": str(part.get("type") or next(iter(part), "unknown"))}


def _tool_call(call: Mapping[str, Any]) -> Json:
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    arguments = function.get("arguments", function.get("input"))
    if isinstance(arguments, str):
        with suppress(msgspec.DecodeError, UnicodeError):
            arguments = msgspec.json.decode(arguments)
    named = {"type": "tool_call", "id": call.get("id"), "name": function.get("name")}
    return named | {"arguments": arguments}


def _text(value: object) -> Json:
    return {"type": "text", "content": as_text(value)}
