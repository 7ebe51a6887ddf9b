"""The question in a client's messages, which a prompt goes around and a verifier is asked about."""

import os
from typing import Any

from runoff_harness.endpoint.prompts import Template
from runoff_harness.spec.evaluation import Task


def in_template(task: Task, template: Template) -> list[Any]:
    """The messages, with the template around the last one of the user's."""
    messages = list(task.input)
    if (place := _last_question(messages)) is None:
        return messages
    content = messages[place].get("content") or ""
    if isinstance(content, str):
        content = template.fill(Task(task.id, content))
    else:
        content = _around_parts(content, template)
    messages[place] = messages[place] | {"content": content}
    return messages


def _around_parts(given: list[dict[str, Any]], template: Template) -> list[dict[str, Any]]:
    """The template's words join the first and the last text, so that images keep their places."""
    parts = [dict(part) for part in given]
    if not _texts(parts):
        parts.append({"type": "text", "text": ""})
    texts, mark = _texts(parts), os.urandom(8).hex()
    before, _, after = template.fill(Task("", mark)).partition(mark)
    texts[-1]["text"] += after.replace(mark, _text_of(given))
    texts[0]["text"] = before + texts[0]["text"]
    return parts


def question_of(messages: list[dict[str, Any]]) -> str:
    """The text of the user's last message."""
    place = _last_question(messages)
    return "" if place is None else _text_of(messages[place].get("content") or "")


def _last_question(messages: list[dict[str, Any]]) -> int | None:
    places = [place for place, message in enumerate(messages) if message["role"] == "user"]
    return max(places, default=None)


def _text_of(content: str | list[dict[str, Any]]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in _texts(content))


def _texts(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [part for part in parts if isinstance(part.get("text"), str)]
