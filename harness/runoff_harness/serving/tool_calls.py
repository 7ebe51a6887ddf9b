"""Replies that call tools vote by what they call."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from runoff_harness.answers.errors import UnusableReply
from runoff_harness.answers.json_values import parsed


class _Called(msgspec.Struct):
    name: str | None = None
    arguments: Any = None
    input: Any = None  # A custom tool takes text in place of arguments.


class _ToolCall(msgspec.Struct):
    function: _Called | None = None
    custom: _Called | None = None


class _Calling(msgspec.Struct):
    tool_calls: list[_ToolCall] | None = None
    function_call: _Called | None = None


def tool_calls_of(reply: Mapping[str, Any]) -> str | None:
    """The calls as text that is equal where their names and arguments are, in whatever order."""
    fields = reply["choices"][0].get("message") or {}
    if not (fields.get("tool_calls") or fields.get("function_call")):
        return None
    try:
        message = msgspec.convert(fields, _Calling)
    except msgspec.ValidationError as error:
        raise UnusableReply(f"The reply's tool calls are malformed: {error}.") from None
    called = [call.function or call.custom for call in message.tool_calls or ()]
    texts = sorted(_canonical(each) for each in [*called, message.function_call] if each)
    return f"[{', '.join(texts)}]" if texts else None


def _canonical(called: _Called) -> str:
    arguments = called.arguments or called.input or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # Arguments that are not JSON vote as text.
            arguments = parsed(arguments)
    return json.dumps({"name": called.name, "arguments": arguments}, sort_keys=True)
