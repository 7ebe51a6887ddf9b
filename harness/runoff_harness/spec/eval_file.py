"""Loading an eval from the user's file, module or functions."""

import ast
import hashlib
import inspect
import os
import re
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Final, TypeAlias

from runoff_harness.answers.keys import implied_key
from runoff_harness.redaction import Privacy, keys_among
from runoff_harness.spec.arms import declared_arms, sha256_without_arms
from runoff_harness.spec.evaluation import Evaluation, HasProvenance
from runoff_harness.spec.file_reads import watching_reads
from runoff_harness.spec.functions import check_signature
from runoff_harness.spec.origin import Origin, digest, source_of
from runoff_harness.usage.bounds import Limits
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import read_bytes, sha256
from runoff_traces.base.process import importable, keep_module

AnyEvaluation: TypeAlias = Evaluation | str | os.PathLike[str] | object

_PARAMETERS: Final = {
    "generate": ("task", "call"),
    "extract": ("output",),
    "verify": ("task", "output", "call"),
    "grade": ("answer", "reference"),
}
# Such a constant may come from the environment or another file, which the file's hash misses.
_SETTING: Final = re.compile(r"(?=[A-Z_0-9]+$).*(MODEL|PROMPT|SYSTEM|TEMPLATE|RUBRIC|TEMPERATURE)")


def import_file(path: Path) -> ModuleType:
    """Run a file as a module that can import its neighbours. Raises InputError if it fails."""
    source = read_bytes(path)
    module = ModuleType(f"runoff_user_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}")
    module.__file__ = file = str(path.resolve())
    keep_module(module)
    try:
        with importable(path.resolve().parent):
            exec(compile(source, file, "exec"), vars(module))
    except SyntaxError as error:
        place = path if error.filename in (file, None) else error.filename
        raise InputError(f"{place} line {error.lineno or 1}: {error.msg}.") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f.lineno for f in reversed(frames) if f.filename == file), 1)
        message = Privacy().redact(f"{type(error).__name__}: {error}")
        raise InputError(f"{path} line {line}: {message}") from None
    return module


def load_evaluation(
    source: AnyEvaluation, needs: str | None = "generate", *, identified: bool = True
) -> Evaluation:
    """From an eval file, an object with its functions, or the one function that is needed.

    Unless `identified` it gets no provenance, which takes a while to work out.

    Raises InputError if that function is missing, or if any is misspelled or has wrong parameters.
    """
    place, holder, file = "the eval", source, None
    read: list[Path] = []
    if isinstance(source, str | os.PathLike):
        place, file = os.fspath(source), Path(source).resolve()
        with watching_reads(read.append):
            holder = import_file(Path(source))
    if inspect.isroutine(source):
        holder = SimpleNamespace(**{needs or "grade": source})
    functions: dict[str, Any] = {
        name: function for name in _PARAMETERS if (function := getattr(holder, name, None))
    }
    if file:
        _refuse_near_misses(Path(place), [name for name in _PARAMETERS if name not in functions])
    if needs and needs not in functions:
        raise InputError(f"{place}: must define {needs}({', '.join(_PARAMETERS[needs])}).")
    for name, function in functions.items():
        check_signature(place, name, function, _PARAMETERS[name])
    if inspect.iscoroutinefunction(functions.get("extract")):
        raise InputError(f"{place}: extract must be a plain `def`.")
    if isinstance(source, Evaluation) and (source.origin or not identified):
        return source

    origin = Origin(file, functions, tuple(read))
    if isinstance(source, Evaluation) and source.provenance:
        return replace(source, origin=origin)
    provenance = code_provenance(source, holder, list(functions.values())) if identified else {}
    if isinstance(source, Evaluation):
        return replace(source, provenance=provenance, origin=origin)
    if not isinstance(verifier := getattr(holder, "SCORE_NAME", None), str | None):
        raise InputError(f"{place}: SCORE_NAME must be text.")
    arms = declared_arms(place, holder)
    if arms and file:
        provenance["eval_file_sha256"] = sha256_without_arms(file)
    by_arm = bool(arms) and isinstance(getattr(holder, "GENERATE_LIMITS", None), Mapping)
    return Evaluation(
        **functions,
        vote_key=getattr(holder, "vote_key", None) or implied_key(functions.get("grade")),
        arms=arms,
        verifier=verifier,
        provenance=provenance,
        secrets=_secrets(holder, functions.values()) if identified else (),
        generation_limits=None if by_arm else _limits(place, holder, "GENERATE_LIMITS"),
        verification_limits=_limits(place, holder, "VERIFY_LIMITS"),
        origin=origin,
    )


def load_for_requests(source: AnyEvaluation) -> Evaluation:
    """As `load_evaluation`, but quick enough for every request. A file is imported only once."""
    if isinstance(source, str | os.PathLike):
        return _load_once(Path(source).resolve())
    return load_evaluation(source, identified=False)


_load_once: Final = cache(load_evaluation)


def code_provenance(source: object, holder: object, functions: Sequence[Any]) -> dict[str, Any]:
    """What tells one version of some functions from another: their text, and their settings."""
    if isinstance(source, str | os.PathLike):
        code = {"eval_file_sha256": sha256(Path(source))}
    else:
        code = {"eval_code_sha256": digest([source_of(f) for f in functions if f])}
    return code | _settings(_variables(holder, functions))


def _refuse_near_misses(path: Path, missing: Sequence[str]) -> None:
    """A function that nothing uses, named almost as a missing one, was meant to be that one."""
    tree = ast.parse(read_bytes(path))
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for node in tree.body:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        if node.name in used or node.name in _PARAMETERS or node.name.startswith("_"):
            continue
        for meant in get_close_matches(node.name.lower(), missing, n=1, cutoff=0.7):
            raise InputError(
                f"{path} line {node.lineno}: nothing calls {node.name}. "
                f"Name it {meant}, or _{node.name} if it is not meant as that."
            )


def _variables(holder: object, functions: Iterable[Any]) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for function in functions:
        variables.update(getattr(function, "__globals__", {}))
    variables.update(getattr(holder, "__dict__", {}))
    return variables


def _secrets(holder: object, functions: Iterable[Any]) -> tuple[str, ...]:
    found = list(keys_among(_variables(holder, functions)))
    if isinstance(arms := getattr(holder, "ARMS", None), Mapping):
        found += keys_among(arms)
        for value in arms.values():
            found += keys_among(value) if isinstance(value, Mapping) else ()
    return tuple(found)


def _limits(place: str, holder: object, name: str) -> Callable[..., Limits] | None:
    if (limits := getattr(holder, name, None)) is None:
        return None
    if not isinstance(limits, Limits):
        raise InputError(f"{place}: {name} must be a runoff.Limits.")
    return lambda *_: limits


def _settings(constants: dict[str, Any]) -> dict[str, Any]:
    """Models and numbers as they are, prompts by their hash, and the settings of each endpoint."""
    found: dict[str, Any] = {}
    for name, value in constants.items():
        if isinstance(value, str | int | float) and _SETTING.match(name):
            is_text = isinstance(value, str) and not name.endswith("MODEL")
            found |= {f"{name}_sha256": digest(value)} if is_text else {name: value}
        elif isinstance(value, HasProvenance):
            found[name] = value.provenance
    return found
