"""The request and the replies on a span, as each tracing library writes them."""

import re
from collections.abc import Mapping
from typing import Any, Final

import msgspec

from runoff_traces.format.exchanges import Message
from runoff_traces.format.messages import replies_of, request_fields

# Best first. Each holds JSON: a list of messages, or a provider's whole request or reply.
_INPUTS: Final = (
    "gen_ai.input.messages",  # The GenAI conventions, OpenLLMetry and Logfire
    "langfuse.observation.input",
    "mlflow.chat.messages",
    "mlflow.spanInputs",
    "request_data",  # Logfire, before it took up the conventions
)
_OUTPUTS: Final = (
    "gen_ai.output.messages",
    "langfuse.observation.output",
    "mlflow.spanOutputs",
    "response_data",
)
# These have an attribute for each field of each message.
_FLAT_INPUTS: Final = ("llm.input_messages.", "gen_ai.prompt.")  # OpenInference, older OpenLLMetry
_FLAT_OUTPUTS: Final = ("llm.output_messages.", "gen_ai.completion.")
_PARAMETERS: Final = ("llm.invocation_parameters", "langfuse.observation.model.parameters")
_SETTING: Final = "gen_ai.request."
_TOOLS: Final = ("gen_ai.tool.definitions", "llm.tools.", "llm.request.functions.")
_WRAPPERS: Final = re.compile(r"\b(message|message_content|tool_call)\.")  # OpenInference's.


def holds_messages(key: str) -> bool:
    return key in _INPUTS or key.startswith(_FLAT_INPUTS)


def exchange_fields(attributes: Mapping[str, Any]) -> dict[str, Any] | None:
    """The fields of an Exchange that a span's attributes give. None if it has no messages."""
    body: dict[str, Any] = {}
    for key in _PARAMETERS:
        if isinstance(parameters := _parsed(attributes.get(key)), dict):
            body |= parameters
    body |= {k.removeprefix(_SETTING): v for k, v in attributes.items() if k.startswith(_SETTING)}
    asked = _unflattened(attributes, _FLAT_INPUTS) or _first(attributes, _INPUTS)
    body |= asked if isinstance(asked, dict) else {"messages": asked}
    body.setdefault("system", _parsed(attributes.get("gen_ai.system_instructions")))
    body.setdefault("tools", {k: v for k, v in attributes.items() if k.startswith(_TOOLS)})
    fields = request_fields(body)
    if not fields["messages"]:
        return None
    replied = _unflattened(attributes, _FLAT_OUTPUTS) or _first(attributes, _OUTPUTS)
    return fields | {"replies": _replies(replied)}


def _replies(replied: Any) -> tuple[Message, ...]:
    is_body = isinstance(replied, dict) and replied.keys().isdisjoint({"role", "type"})
    if is_body and (whole := replies_of([replied])):
        return whole
    items = replied if isinstance(replied, list) else [replied]
    # The items of a reply of the Responses API are its parts, and all others are its choices.
    if any(isinstance(item, dict) and "type" in item for item in items):
        items = [items]
    return replies_of([{"choices": [{"output": item} for item in items if item is not None]}])


def _first(attributes: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((_parsed(attributes[key]) for key in keys if key in attributes), None)


def _parsed(value: Any) -> Any:
    """JSON text as a value. A reply such as "12" stays text."""
    if not isinstance(value, str) or not value.startswith(("[", "{", '"')):
        return value
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return value


def _unflattened(attributes: Mapping[str, Any], prefixes: tuple[str, ...]) -> list[dict[str, Any]]:
    """Messages from attributes such as llm.input_messages.0.message.role."""
    messages: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        for prefix in filter(key.startswith, prefixes):
            number, *path = _WRAPPERS.sub("", key.removeprefix(prefix)).split(".")
            if not (number.isdecimal() and path):
                continue
            message = messages.setdefault(int(number), {})
            if len(path) > 2:  # As in tool_calls.0.function.name, or contents.0.text.
                message.setdefault(f"{path[0]}.", {}).setdefault(path[1], {})[path[-1]] = value
            else:
                message[path[0]] = value
    return [_with_lists(messages[number]) for number in sorted(messages)]


def _with_lists(message: dict[str, Any]) -> dict[str, Any]:
    if parts := message.pop("contents.", None):
        message["content"] = list(parts.values())
    if calls := message.pop("tool_calls.", None):
        message["tool_calls"] = [call | {"type": "tool_call"} for call in calls.values()]
    return message
