"""A request to a model with its replies, in one form for every provider and every tracing tool.

`runoff record` writes one on each line of its private `requests*.jsonl` files.
"""

from typing import Any

import msgspec


class ToolCall(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    name: str = ""
    arguments: str = ""  # As JSON.
    id: str | None = None


class Message(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    role: str  # system, user, assistant or tool.
    text: str = ""  # A picture or a file is a short hash in brackets.
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None  # Of the tool call that this is the result of.
    finish_reason: str | None = None  # Of a reply, in its provider's words.

    def as_chat(self) -> dict[str, Any]:
        """The message as OpenAI's chat API has it."""
        chat: dict[str, Any] = {"role": self.role, "content": self.text}
        if self.tool_calls:
            chat["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in self.tool_calls
            ]
        if self.call_id:
            chat["tool_call_id"] = self.call_id
        return chat


class Exchange(msgspec.Struct, frozen=True, omit_defaults=True, gc=False, kw_only=True):
    id: str  # That of its span, in hex.
    start_ns: int
    end_ns: int
    messages: tuple[Message, ...] = ()
    replies: tuple[Message, ...] = ()  # One for each choice. A request that failed has none.
    model: str | None = None
    settings: dict[str, str] = {}  # Those that change how it samples.
    seed: str | None = None
    tools: str = ""  # A hash of the tools that it offers.
    reply_id: str | None = None
    previous_id: str | None = None  # The reply that it continues, where the server keeps history.
    url: str | None = None
