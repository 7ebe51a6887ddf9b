"""What an eval's functions depend on: the user's own modules, files and prompts.

A resume compares these, so that one pool never holds the answers to two different prompts.
"""

import ast
import hashlib
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Final

from runoff_exporters.line_file import json_line

_WORDING: Final = re.compile(r"prompt|template|rubric|instruction|system|example|shot", re.I)
_DEEPEST: Final = 6
# Runoff sees the requests of these libraries before they are sent.
_WATCHED: Final = re.compile(
    r"(httpx2?|openai|anthropic|genai|litellm|langchain\w*|pydantic_ai|dspy|aiohttp|groq|mistralai"
    r"|cohere|ollama|google\.genai|Endpoint|runoff_harness\.endpoint)(\.|$)"
)
_STATING: Final = ("limits", "no_model")  # The methods of an AttemptHandle that bound its cost.


@dataclass(frozen=True)
class Origin:
    """Where an eval's functions came from."""

    file: Path | None
    functions: Mapping[str, Any]
    read_on_loading: tuple[Path, ...] = ()

    @cached_property
    def folder(self) -> Path:
        """What the paths of its files are relative to."""
        return self.file.parent if self.file else Path.cwd()

    def files(self) -> list[Path]:
        """The user's modules that the functions use, and the files that were read on loading."""
        homes = {_file_of(function) for function in self.functions.values()}
        due = [self.file] if self.file else []
        for _, value in self._used(*self.functions):
            if (file := _file_of(value)) and file not in homes and is_own(file):
                due.append(file)
        found: dict[Path, None] = {}
        while due:
            if (file := due.pop()) not in found:
                found[file] = None
                due.extend(_imported_by(file, self.folder))
        return [file for file in (*found, *self.read_on_loading) if file != self.file]

    def values(self) -> dict[str, str]:
        """Hashes of the prompts that the functions use, and of the helpers that they call."""
        found = {}
        for name, value in self._used(*self.functions):
            if isinstance(value, FunctionType) and self.file is None and _is_own_code(value):
                found[name] = digest(source_of(value))
            elif _WORDING.search(name) and value and _is_plain(value, _DEEPEST):
                found[name] = digest(value)
        return found

    def shows_requests(self, function: str, *, or_usage: bool = True) -> bool:
        """Whether a function seems to use a client that Runoff watches, or to state its usage."""
        for name, value in self._used(function):
            home = value.__name__ if isinstance(value, ModuleType) else type(value).__module__
            if isinstance(value, type | FunctionType):
                home = value.__module__
            if _WATCHED.match(home or "") or (value is None and _WATCHED.match(name)):
                return True
            if or_usage and name in _STATING:
                return True
        return False

    def _used(self, *functions: str) -> Iterator[tuple[str, Any]]:
        """Each name that the functions use, with its value, through the user's own code."""
        due = [(name, self.functions[name], _DEEPEST) for name in functions]
        seen: dict[int, Any] = {}
        while due:
            name, value, depth = due.pop()
            yield name, value
            if depth and id(value) not in seen:
                seen[id(value)] = value
                due.extend((*part, depth - 1) for part in _parts(name, value))


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What a value leads to. A name that is no variable, such as an attribute, comes with None."""
    if isinstance(value, FunctionType):
        names = _names(value.__code__) if _is_own_code(value) else ()
        yield from ((used, value.__globals__.get(used)) for used in names)
        for used, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                yield used, cell.cell_contents
    elif isinstance(value, partial):
        yield from ((name, part) for part in (value.func, *value.args))
        yield from value.keywords.items()
    elif inspect.ismethod(value):
        yield name, value.__func__
        yield "self", value.__self__
    elif isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        if len(value) <= 100:
            yield from (("", item) for item in list(items))
    elif (file := _file_of(value)) and is_own(file):
        yield from list(getattr(value, "__dict__", {}).items())
        if not isinstance(value, type | ModuleType):
            yield "", type(value)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _file_of(value: Any) -> Path | None:
    if isinstance(value, FunctionType):
        file = value.__code__.co_filename
    else:
        kind = value if isinstance(value, type) else type(value)
        module = value if isinstance(value, ModuleType) else sys.modules.get(kind.__module__)
        file = vars(module).get("__file__") or "" if module else ""
    return Path(file) if file.endswith(".py") else None


def _is_own_code(function: FunctionType) -> bool:
    return is_own(Path(function.__code__.co_filename))


def _imported_by(file: Path, folder: Path) -> Iterator[Path]:
    """The user's modules that a file imports, at its top or inside its functions."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        root, names = folder, []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            root = file.parents[node.level - 1] if 0 < node.level <= len(file.parents) else folder
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        for name in names:
            parts = name.split(".")
            for end in range(1, len(parts) + 1):
                path, loaded = root.joinpath(*parts[:end]), sys.modules.get(".".join(parts[:end]))
                places = [
                    path.with_suffix(".py"),
                    path / "__init__.py",
                    loaded and _file_of(loaded),
                ]
                found = next((place for place in places if place and place.is_file()), None)
                if found and is_own(found):
                    yield found


def _is_plain(value: Any, depth: int) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return depth > 0 and all(_is_plain(item, depth - 1) for item in value)
    return value is None or isinstance(value, str | int | float)


def source_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return str(getattr(function, "__qualname__", type(function).__qualname__))


def digest(value: object) -> str:
    return hashlib.sha256(json_line(value)).hexdigest()


def is_own(path: Path) -> bool:
    """Whether a file is the user's, and not the system's, a library's or Runoff's."""
    text = str(path)
    is_installed = "site-packages" in text or "dist-packages" in text
    return not (is_installed or text.startswith(_not_own()))


@cache
def _not_own() -> tuple[str, ...]:
    ours = [m for name, m in list(sys.modules.items()) if re.fullmatch(r"runoff(_[a-z]+)?", name)]
    folders = [folder for module in ours for folder in getattr(module, "__path__", ())]
    folders += [sysconfig.get_path("stdlib"), "/proc", "/sys", "/dev", "/etc", "/usr/share"]
    return ("<", *(f"{folder}{os.sep}" for folder in folders))
