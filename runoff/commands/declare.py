"""Turn a function that takes groups of options into a command, and keywords into its flags."""

import ast
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Annotated, Any, Final, get_args, is_typeddict

import typer

from runoff.options.declare import Flag, flags_of

_KEYWORD: Final = re.compile(r"`([a-z][a-z0-9_]*)(?:=([^`\n]{1,200}))?`")
_flags: Final[dict[str, str]] = {}  # Of every command, since a message may be about another one.

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SOURCE",
        show_default=False,
        help="Run folders, traces, candidate tables, or the results of other eval tools.",
    ),
]


def register(app: typer.Typer, *functions: Callable[..., None]) -> None:
    """Add commands. A parameter whose type is a group of options becomes that group's flags."""
    for function in functions:
        for name, parameter in inspect.signature(function).parameters.items():
            if group := _group_of(parameter):
                for keyword, flag in flags_of(group).items():
                    if flag.kind is not None:
                        _flags.setdefault(keyword, flag.spelled(keyword))
            elif declared := _own_flag(parameter):
                _flags.setdefault(name, declared)
    for function in functions:
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        app.command(short_help=summary)(_with_flags(function))  # Typer would cut it short.


def as_flags(message: str) -> str:
    """Rewrite the keywords in a message as flags: `extract="number"` becomes --extract number."""
    return _KEYWORD.sub(_as_flag, message)


def _as_flag(found: re.Match[str]) -> str:
    keyword, written = found.groups()
    if (flag := _flags.get(keyword)) is None:
        return found[0]
    if written in (None, "True", "False"):
        return flag
    try:
        value = ast.literal_eval(written)
    except (ValueError, SyntaxError, TypeError):
        value = written
    if isinstance(value, dict):
        return " ".join(f"{flag} {key}={item}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"{flag} {','.join(map(str, value))}"
    return f"{flag} {value}"


def _group_of(parameter: inspect.Parameter) -> Any:
    if parameter.kind is parameter.VAR_KEYWORD:
        return get_args(parameter.annotation)[0]
    return parameter.annotation if is_typeddict(parameter.annotation) else None


def _own_flag(parameter: inspect.Parameter) -> str | None:
    details = getattr(parameter.annotation, "__metadata__", ())
    if not any(isinstance(detail, typer.models.OptionInfo) for detail in details):
        return None
    dashes = "-" if len(parameter.name) == 1 else "--"
    return dashes + parameter.name.replace("_", "-")


def _with_flags(function: Callable[..., None]) -> Callable[..., None]:
    parameters = inspect.signature(function).parameters
    groups = {name: flags_of(group) for name, p in parameters.items() if (group := _group_of(p))}
    shown = []
    for name, parameter in parameters.items():
        if name not in groups:
            shown.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
            continue
        for keyword, flag in groups[name].items():
            if flag.kind is not None:
                shown.append(_parameter(keyword, flag))

    @functools.wraps(function)
    def command(**typed: Any) -> None:
        with ExitStack() as stack:
            for name, flags in groups.items():
                values = _values(flags, typed, stack)
                if parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                    typed |= values
                else:
                    typed[name] = values
            function(**typed)

    command.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return command


def _parameter(keyword: str, flag: Flag) -> inspect.Parameter:
    option = typer.Option(
        flag.spelled(keyword),
        metavar=flag.metavar,
        help=as_flags(flag.described(flag.typed_help or flag.help)),
        show_default=False,
    )
    is_switch = flag.kind is bool
    return inspect.Parameter(
        keyword,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if is_switch else None,
        annotation=Annotated[flag.kind if is_switch else flag.kind | None, option],
    )


def _values(flags: Mapping[str, Flag], typed: dict[str, Any], stack: ExitStack) -> dict[str, Any]:
    """Take a group's flags out of what was typed, as Python values."""
    values = {}
    for keyword, flag in flags.items():
        given = typed.pop(keyword, None)
        if given is None or given is False or given == []:
            values[keyword] = flag.absent() if flag.absent else flag.default
        elif flag.kind is bool:
            values[keyword] = not flag.default
        elif flag.opens:
            values[keyword] = stack.enter_context(flag.opens(given))
        elif flag.parse:
            values[keyword] = flag.parse(flag.spelled(keyword), given)
        else:
            values[keyword] = given
    return values
