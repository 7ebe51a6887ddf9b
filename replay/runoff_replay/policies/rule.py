"""A rule as a value: its function, its parameters and their grids, and what it needs to run."""

import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import product
from typing import Any, Final, TypeAlias

import numpy as np

from runoff_replay.arrays import Floats, Ints
from runoff_replay.policies.pool import ABSTAIN, Choice, Pool
from runoff_replay.policies.words import Evidence, Reasons, Words
from runoff_traces.base.errors import InputError

Value: TypeAlias = bool | int | float | str

MAX_N: Final = 100_000
_NO_WORDS: Final = Words()
# The settings that every policy has, and the other keys of its file. No parameter has these names.
RESERVED: Final = frozenset(
    {"rule", "n", "score", "deadline_ms", "spare", "max_in_flight", "arms", "then", "setup"}
    | {"parameters", "format_version", "input_sha256", "evidence", "arm_settings", "extract"}
    | {"grade", "label_set", "json_field", "to_come", "choices"}
)


@dataclass(frozen=True, slots=True)
class Range:
    """The numbers that a setting may have, and how a message describes them."""

    low: float
    high: float
    wanted: str
    whole: bool = False

    def checked(self, name: str, value: Any) -> Any:
        """The value as a plain int or float. Raises InputError if it is out of range."""
        kind = numbers.Integral if self.whole else numbers.Real
        in_range(name, value, self.low, self.high, self.wanted, kind)
        if float(value).is_integer() and abs(value) < 2**53:
            return int(value)
        return float(value)


COUNT: Final = Range(1, MAX_N, f"a whole number from 1 to {MAX_N:,}", whole=True)


def in_range(
    name: str, value: Any, low: float, high: float, wanted: str, kind: type = numbers.Real
) -> None:
    """Raises InputError unless the value is a number of this kind from `low` to `high`."""
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        raise InputError(f"`{name}` must be {wanted}, not {value!r}.")


@dataclass(frozen=True, slots=True)
class Parameter:
    """One of a rule's own settings.

    Attributes:
        name: The keyword by which the rule's function takes it.
        default: Its value where a policy gives none.
        range: The numbers that it may have. None allows any number, flag or text.
        grid: The values that `decide` tries, or a function that makes them from the scores.
        required: Whether a policy must give it.
        shown: The format of its value after a built-in rule's name, in a table.
    """

    name: str
    default: Value | None = None
    range: Range | None = None
    grid: tuple[Value, ...] | Callable[[Floats], Iterable[Value]] = ()
    required: bool = False
    shown: str = "{}"

    def checked(self, value: Any) -> Any:
        """The value as one that JSON can hold. Raises InputError if it is not allowed."""
        if self.range is not None:
            return self.range.checked(self.name, value)
        if isinstance(value, np.generic):
            value = value.item()
        if not _is_value(value):
            raise InputError(
                f"`{self.name}` must be a finite number, a flag or text, not {value!r}."
            )
        return value

    def values(self, scores: Floats | None) -> list[Any]:
        if not callable(self.grid):
            return list(self.grid or [self.default])
        if scores is None or not len(scores):
            return []
        return [self.checked(value) for value in self.grid(scores)]


@dataclass(frozen=True)
class Rule:
    """A way to pick a candidate, and to know when to stop drawing.

    Attributes:
        name: What rows and policy files call it.
        choose: A function from a Pool to a Choice. Its other arguments are the rule's parameters,
            which a Policy gives by keyword. One named `to_come` gets, for each task, how many
            more candidates can end.
        needs_score: Whether candidates are verified, so that the pool has scores.
        needs_answer: Whether it compares answers.
        batch: How many candidates it draws together, or the name of the parameter that says so.
            It is asked after each batch. None draws all n together.
        settings: Its parameters, where the function's arguments do not say enough.
        eager: Ask it whenever a candidate ends, so that it can stop and cancel the others. A
            candidate that ends is then replaced at once, and the batch stays in flight.
        says: What it does, in words that follow "Draw 8 answers and". Parameters go in braces.
        words: What else it is called. Without them it goes by its name.
        explain: A function that says why it picked as it did, given at least one candidate.
        counts_votes: Whether it always picks the most common answer so far.
        keeps_highest: Whether it picks the highest score that reaches its threshold, if it has
            one. Its figures over all pools are then exact.
        lacks: For a rule that stops on vote counts alone, a function from the leader's votes,
            the runner-up's, `to_come` and the parameters to the votes that it still needs.
        most: The most candidates that it draws, whatever n is.
        fewest: From its parameters, the smallest n at which it differs from a simpler rule.
        needs_times: Whether it picks by the times at which candidates end.
        abstains: Whether its only gain over a simpler rule is that it can abstain.
        adds_scores: Whether it adds scores up, so that none may be negative.
        variant: A parameter's name, and the rule that runs instead when a policy gives it.
    """

    name: str
    choose: Callable[..., Choice]
    needs_score: bool = False
    needs_answer: bool = False
    batch: int | str | None = None
    settings: tuple[str | Parameter, ...] = ()
    _: KW_ONLY
    eager: bool = False
    says: str = ""
    words: Words = _NO_WORDS
    explain: Callable[[Evidence], Reasons] | None = None
    counts_votes: bool = False
    keeps_highest: bool = False
    lacks: Callable[..., Ints] | None = None
    most: int = MAX_N
    fewest: Callable[..., int] | int = 2
    needs_times: bool = False
    abstains: bool = False
    adds_scores: bool = False
    variant: "tuple[str, Rule] | None" = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", tuple(self.settings))

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Raises InputError for one that has the name of a setting of every policy."""
        found = {parameter.name: parameter for parameter in self._arguments()}
        for setting in self.settings:
            if isinstance(setting, Parameter):
                found[setting.name] = setting
            else:
                found.setdefault(setting, Parameter(setting, required=True))
        for name in RESERVED.intersection(found):
            raise InputError(f"The rule {self.name} cannot have a parameter named {name}.")
        return found

    def given(self, parameters: Mapping[str, Any]) -> "Rule":
        """The rule as it runs with these parameters."""
        if self.variant is not None and self.variant[0] in parameters:
            return self.variant[1]
        return self

    @cached_property
    def reads_to_come(self) -> bool:
        return any(argument.name == "to_come" for argument in _after_the_pool(self.choose))

    @property
    def stops_early(self) -> bool:
        """Whether what it draws depends on what it sees, so that spare candidates mean anything."""
        return self.most > 1 and (self.batch is not None or self.lacks is not None)

    @property
    def can_settle(self) -> bool:
        """For a built-in rule, whether it can ever keep a task from the policy after it."""
        return self.stops_early or self.eager or self.abstains or self.most == 1

    def grid(self, scores: Floats | None = None) -> list[dict[str, Any]]:
        """The settings that are worth trying, given the scores that it would see."""
        choices = [parameter.values(scores) for parameter in self.parameters.values()]
        return [dict(zip(self.parameters, values, strict=True)) for values in product(*choices)]

    def vetted(self, pool: Pool, choice: Any) -> Choice:
        """A user's choice, with an entry for each task. Raises InputError if it is not allowed."""
        tasks, launched = pool.eligible.shape
        try:
            stop, pick, lacking = Choice(*choice)
            stop, pick = np.broadcast_to(stop, tasks), np.broadcast_to(pick, tasks)
            if lacking is not None:
                lacking = np.broadcast_to(lacking, tasks).astype(np.int64)
        except (TypeError, ValueError):
            raise InputError(
                f"The rule {self.name} must return Choice(stop, pick), with an entry for each task."
            ) from None
        if (
            pick.dtype.kind not in "iu"
            or ((pick < ABSTAIN) | (pick >= launched)).any()
            or not (pool.eligible[np.arange(tasks), pick] | (pick == ABSTAIN)).all()
        ):
            raise InputError(
                f"The rule {self.name} must pick the launch of an eligible candidate, or -1."
            )
        return Choice(stop.astype(bool), pick.astype(np.int64), lacking)

    def _arguments(self) -> Iterator[Parameter]:
        """The function's arguments that a policy can give. Any others keep their defaults."""
        for argument in _after_the_pool(self.choose):
            name, default = argument.name, argument.default
            if name == "to_come":
                continue
            if default is argument.empty:
                yield Parameter(name, required=True)
            elif name not in RESERVED and (default is None or _is_value(default)):
                yield Parameter(name, default)


def _after_the_pool(choose: Callable[..., Choice]) -> list[inspect.Parameter]:
    arguments = list(inspect.signature(choose).parameters.values())[1:]
    return [one for one in arguments if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]


def _is_value(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int | str)
