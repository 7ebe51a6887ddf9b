"""Prompt files, with slots for a task's input and a candidate's output."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from runoff_harness.spec.evaluation import Task
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import read_text

_METADATA: Final = "metadata."
_NAME: Final = r"metadata\.[^{}\n]+?|[A-Za-z_]\w*"
# Braces of JSON and LaTeX are text, so a prompt needs no escapes.
_SLOT: Final = re.compile(rf"\{{\{{ *({_NAME}) *\}}\}}|\{{({_NAME})\}}")
_LATEX_ARGUMENT: Final = re.compile(r"(\\[A-Za-z]+|[}^_])\Z")


@dataclass(frozen=True, slots=True)
class Template:
    place: str  # What messages call it.
    text: str
    pieces: tuple[str, ...]  # Text and names by turns, beginning and ending with text.

    @classmethod
    def read(
        cls, path: Path, *, needs: tuple[str, ...], allows: tuple[str, ...] = ()
    ) -> "Template":
        return cls.parse(read_text(path), str(path), needs=needs, allows=allows)

    @classmethod
    def parse(
        cls, text: str, place: str, *, needs: tuple[str, ...], allows: tuple[str, ...] = ()
    ) -> "Template":
        """Raises InputError for a name that is not offered, or if it has none of `needs`."""
        text = re.sub(r"\r\n?", "\n", text).strip()
        pieces, start = [], 0
        for slot in _SLOT.finditer(text):
            name, before = slot[1] or slot[2], text[start : slot.start()]
            if _LATEX_ARGUMENT.search(before[-40:]):
                continue
            if name not in needs + allows and not name.startswith(_METADATA):
                line = text.count("\n", 0, slot.start()) + 1
                offered = ", ".join(f"{{{n}}}" for n in allows + needs + ("metadata.COLUMN",))
                raise InputError(f"{place} line {line}: {slot[0]} is not one of {offered}.")
            pieces += [before, name]
            start = slot.end()
        if not set(needs) & set(pieces[1::2]):
            raise InputError(
                f"{place}: needs {' or '.join(f'{{{name}}}' for name in needs)} in it."
            )
        pieces.append(text[start:])
        return cls(place, text, tuple(pieces))

    @property
    def sha256(self) -> str:
        return hashlib.sha256(json.dumps(self.pieces).encode()).hexdigest()

    def fill(self, task: Task, **values: object) -> str:
        """Raises InputError if the task lacks a column that the prompt names."""
        metadata = {_METADATA + name: value for name, value in task.metadata.items()}
        known: Mapping[str, object] = {"input": task.input, **metadata, **values}
        filled = list(self.pieces)
        try:
            filled[1::2] = [prompt_text(known[name]) for name in self.pieces[1::2]]
        except KeyError as missing:
            raise InputError(f"{self.place}: task {task.id} has no {missing.args[0]}.") from None
        return "".join(filled)


def prompt_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)
