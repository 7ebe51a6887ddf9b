"""From whatever a user names as a judge to a Judge: a file, a module, an object or a function."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Final

from runoff_harness.spec.eval_file import code_provenance, import_file
from runoff_harness.spec.functions import check_signature
from runoff_harness.usage.bounds import Limits
from runoff_judging.cases import Case
from runoff_judging.judges import Judge
from runoff_judging.padding import filler
from runoff_judging.reading import read_examples
from runoff_traces.base.errors import InputError

_PARAMETERS: Final = {
    "judge": ("case", "call"),
    "compare": ("case", "a", "b", "call"),
    "pad": ("case",),
}


def load_judge(source: object) -> Judge:
    """Raises InputError unless it has `judge(case, call)` or `compare(case, a, b, call)`."""
    if isinstance(source, Judge):
        return source
    name, holder = _holder(source)
    functions = {role: _function(holder, role) for role in _PARAMETERS}
    if not (defined := [functions[role] for role in ("judge", "compare") if functions[role]]):
        raise InputError(f"{name}: must define judge(case, call) or compare(case, a, b, call).")
    for role, function in functions.items():
        if function is not None:
            check_signature(name, role, function, _PARAMETERS[role])

    # A built-in judge that the user's code wraps still answers for its name and its examples.
    inner = list(_built_in(defined, set()))
    own_examples = getattr(holder, "WORKED_EXAMPLES", None)
    examples = [] if own_examples is None else read_examples(own_examples)
    examples += [example for judge in inner for example in judge.examples]
    return Judge(
        name=f"{name}, using {' and '.join(judge.name for judge in inner)}" if inner else name,
        kind=inner[0].kind if inner else "function",
        judge=functions["judge"],
        compare=functions["compare"],
        pad=functions["pad"] or filler,
        examples=tuple(examples),
        provenance=code_provenance(source, holder, defined)
        | {f"judge {i}": judge.provenance for i, judge in enumerate(inner, 1)},
        limits=_limits(name, holder),
        file=Path(source).resolve() if isinstance(source, str | os.PathLike) else None,
        secrets=tuple(secret for judge in inner for secret in judge.secrets),
    )


def _holder(source: Any) -> tuple[str, object]:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source), import_file(Path(source))
    name = getattr(source, "__name__", type(source).__name__)
    if not callable(source) or hasattr(source, "judge") or hasattr(source, "compare"):
        return name, source
    parameters = inspect.signature(source).parameters.values()
    is_pairwise = sum(p.default is p.empty for p in parameters) == len(_PARAMETERS["compare"])
    return name, SimpleNamespace(**{"compare" if is_pairwise else "judge": source})


def _function(holder: object, role: str) -> Any:
    """`judge = from_rubric(...)` gives a binary judge, and `compare = ` the same a pairwise one."""
    found = getattr(holder, role, None)
    return getattr(found, role) if isinstance(found, Judge) else found


def _built_in(values: Iterable[Any], seen: set[int]) -> Iterator[Judge]:
    """The judges that these values are, or that their code refers to."""
    for value in values:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Judge):
            yield value
        elif inspect.ismethod(value):
            yield from _built_in(
                [value.__func__, *getattr(value.__self__, "__dict__", {}).values()], seen
            )
        elif isinstance(value, partial):
            yield from _built_in([value.func, *value.args, *value.keywords.values()], seen)
        elif inspect.isfunction(value):
            named = (value.__globals__.get(name) for name in value.__code__.co_names)
            with suppress(ValueError):  # A variable of the enclosing function is not set yet.
                enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
                yield from _built_in([*vars(value).values(), *named, *enclosed], seen)


def _limits(name: str, holder: object) -> Callable[[Case], Limits] | None:
    declared = getattr(holder, "LIMITS", None) or getattr(holder, "GENERATE_LIMITS", None)
    if not isinstance(declared, Limits | None):
        raise InputError(f"{name}: LIMITS must be a runoff.Limits.")
    if declared:
        return lambda case: declared
    judge, compare = (getattr(holder, role, None) for role in ("judge", "compare"))
    only = judge or compare
    return only.limits if isinstance(only, Judge) and compare in (None, only) else None
