"""From the values that a user gives for a policy to checked, plain ones."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, TypeAlias

from runoff_replay.policies.pool import Choice
from runoff_replay.policies.rule import COUNT, MAX_N, Range, Rule
from runoff_replay.policies.rules import PARAMETERS, RULES
from runoff_traces.base.errors import InputError

AnyRule: TypeAlias = str | Rule | Callable[..., Choice]

MAX_STAGES: Final = 16
_RANGES: Final = {
    "deadline_ms": Range(0, 1e12, "from 0 to 1e12 milliseconds"),
    "score_max": Range(-1e300, 1e300, "a finite number"),
    "spare": Range(0, MAX_N, f"a whole number from 0 to {MAX_N:,}", whole=True),
}


def rule_for(rule: AnyRule, *, scored: bool = False) -> Rule:
    if isinstance(rule, Rule):
        return rule
    if callable(rule):
        return Rule(getattr(rule, "__name__", "custom"), rule, needs_score=scored)
    if not isinstance(rule, str) or rule not in RULES:
        raise InputError(f"There is no rule named {rule!r}. The rules are {', '.join(RULES)}.")
    return RULES[rule]


def checked(name: str, value: Any) -> Any:
    """A setting as a plain int or float. Raises InputError if it is out of its range."""
    if name in PARAMETERS:
        return PARAMETERS[name].checked(value)
    return _RANGES.get(name, COUNT).checked(name, value)


def optional(name: str, value: Any) -> Any:
    return None if value is None else checked(name, value)


def checked_parameters(rule: Rule, given: dict[str, Any]) -> dict[str, Any]:
    for name, value in given.items():
        if name not in rule.parameters and (value is not None or name not in PARAMETERS):
            own = ", ".join(rule.parameters) or "none"
            raise InputError(f"{rule.name} takes no {name}. Its own parameters are: {own}.")
    values = {}
    for name, parameter in rule.parameters.items():
        value = parameter.default if given.get(name) is None else given[name]
        if value is not None:
            values[name] = parameter.checked(value)
        elif parameter.required:
            raise InputError(f"{rule.name} needs a value for `{name}`.")
    return values


def checked_arms(arms: Any) -> tuple[str, ...]:
    if arms is None:
        return ()
    names = tuple(arms) if isinstance(arms, Iterable) and not isinstance(arms, str) else (arms,)
    if isinstance(arms, Mapping) or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"`arms` must be a list of arms' names, not {arms!r}.")
    return names


def check_stage_count(count: int) -> None:
    if count > MAX_STAGES:
        raise InputError(f"A cascade may have at most {MAX_STAGES} policies.")


def stage_settings(fields: Any, rules: Iterable[AnyRule]) -> list[dict[str, Any]]:
    """The keywords of each policy in a cascade, from the nested fields of a text or a file.

    Where a policy names one of the user's `rules`, that rule takes the place of the name.
    """
    own_rules = list(rules)
    stages = []
    while True:
        if not isinstance(fields, dict) or not {"rule", "n"} <= fields.keys():
            raise InputError('A policy needs "rule" and "n", as in {"rule": "vote", "n": 8}.')
        for name in {"self", "setup", "parameters"} & fields.keys():
            raise InputError(f"A policy takes no {name}.")
        settings = dict(fields)
        named = (rule for rule in own_rules if rule_for(rule).name == settings["rule"])
        settings["rule"] = next(named, settings["rule"])
        fields = settings.pop("then", None)
        stages.append(settings)
        check_stage_count(len(stages))
        if fields is None:
            return stages
