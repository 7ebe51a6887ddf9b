"""A conversation, for a person to read."""

from collections.abc import Sequence
from textwrap import indent
from typing import Any

import msgspec

from runoff_traces.format.exchanges import Message
from runoff_traces.format.messages import messages_of


def conversation(saved: str | None) -> Sequence[Message]:
    """The messages in a saved prompt or output. Empty if it is anything else."""
    try:
        items = msgspec.json.decode(saved or "", type=list[dict[str, Any]])
    except (msgspec.DecodeError, RecursionError):
        return ()
    has_texts = [item.keys() & {"content", "parts", "tool_calls"} for item in items]
    if not (all(has_texts) and all("role" in item for item in items)):
        return ()
    return messages_of(items, "user")


def as_turns(messages: Sequence[Message]) -> str:
    """Who said what. Further lines are indented, so that no text can pass for another turn."""
    tools = {call.id: call.name for message in messages for call in message.tool_calls if call.id}
    turns = []
    for message in messages:
        if message.call_id in tools:
            turns.append(f"{tools[message.call_id]} returned: {message.text}")
        elif message.text or not message.tool_calls:
            turns.append(f"{message.role}: {message.text}")
        turns += [f"assistant calls {call.name}({call.arguments})" for call in message.tool_calls]
    return "\n".join(indent(turn, "    ").lstrip(" ") for turn in turns)
