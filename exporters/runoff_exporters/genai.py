"""A request's settings, server and messages, by OpenTelemetry's conventions for generative AI."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final
from urllib.parse import urlsplit

import msgspec

from runoff_exporters.line_file import as_text, json_line
from runoff_traces.format import vocabulary as v
from runoff_traces.format.exchanges import Message
from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.messages import messages_of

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


def prompt_messages(prompt: Iterable[Message]) -> Json:
    """The attribute for what a model was asked. There is none for no messages."""
    shown = [_shown(message) for message in prompt]
    return {v.INPUT_MESSAGES: as_text(shown)} if shown else {}


def reply_messages(choices: Iterable[Message], ended: str | None) -> Json:
    """The same for its reply. `ended` is the finish reason of a choice that states none."""
    shown = []
    for choice in choices:
        reason = finish_reason(choice.finish_reason) or ended or v.FinishReason.STOP
        shown.append(_shown(choice) | {"finish_reason": reason})
    return {v.OUTPUT_MESSAGES: as_text(shown)} if shown else {}


def messages(prompt: object, output: object, ended: str | None) -> Json:
    """Both, from a prompt and an output that are chat messages or any value. None is unknown."""
    replied = _as_messages(output, "assistant")[-1:]
    return prompt_messages(_as_messages(prompt, "user")) | reply_messages(replied, ended)


def _as_messages(value: object, role: str) -> tuple[Message, ...]:
    if value is None:
        return ()
    plain = msgspec.json.decode(json_line(value))  # A client's own objects become their JSON.
    items = plain if isinstance(plain, list) else [plain]
    if any(isinstance(item, dict) and "role" in item for item in items):
        return messages_of(items, role)
    return (Message(role, as_text(value)),)


def _shown(message: Message) -> Json:
    parts: list[Json] = []
    if message.role == "tool":
        response = {"id": message.call_id, "response": message.text}
        parts.append({"type": "tool_call_response", **response})
    elif message.text:
        parts.append({"type": "text", "content": message.text})
    for call in message.tool_calls:
        arguments: object = call.arguments
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            arguments = msgspec.json.decode(call.arguments)
        parts.append(
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}
        )
    return {"role": message.role, "parts": parts}
