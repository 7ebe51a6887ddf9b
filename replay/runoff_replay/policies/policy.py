"""The policy: one value that replay, live runs and the server share."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import msgspec

from runoff_replay.policies.policy_file import FORMAT_VERSION, PolicyFile, Setup
from runoff_replay.policies.pool import Choice, Pool
from runoff_replay.policies.rule import Rule
from runoff_replay.policies.rules import PARAMETERS, RULES
from runoff_replay.policies.schedule import Schedule
from runoff_replay.policies.settings import (
    AnyRule,
    check_stage_count,
    checked,
    checked_arms,
    checked_parameters,
    optional,
    rule_for,
    stage_settings,
)
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import as_path
from runoff_traces.format import policy_text

_NO_SETUP: Final = Setup()


@dataclass(frozen=True, init=False, repr=False)
class Policy(Schedule):
    """A rule, the most candidates that it may draw, and how it draws them.

    Args:
        rule: A built-in rule's name, a Rule, or a function from a Pool to a Choice. A bare
            function draws all n together, and sees scores if `score` names one.
        n: The most candidates that the rule may draw.
        score: The score that it selects by. None is the only one, or else the one named "score".
        deadline_ms: When it must answer with what it has. It covers a whole cascade.
        spare: Candidates to keep in flight beyond those that the rule is sure to need.
        max_in_flight: A cap on the candidates in flight. 1 draws them one at a time.
        choices: Candidates of one arm that start together are asked for in requests of up to
            this many choices, so that they share the cost of the prompt.
        arms: The arms that it draws from, in rotation. None are needed where there is only one.
        then: The policy that takes over when this one reaches n without stopping.
        setup: The arms' settings and the extractor, which a policy file carries for live runs.
        parameters: The rule's own parameters, such as `confidence`. Keywords give them too.

    Raises:
        InputError: A setting is out of range, is missing, or is not the rule's own.
    """

    rule: AnyRule
    n: int
    score: str | None
    deadline_ms: float | None
    spare: int
    max_in_flight: int | None
    choices: int
    arms: tuple[str, ...]
    then: "Policy | None"
    setup: Setup = field(compare=False)
    parameters: Mapping[str, Any] = field(hash=False)
    definition: Rule = field(init=False, compare=False)

    def __init__(
        self,
        rule: AnyRule,
        n: int,
        *,
        score: str | None = None,
        deadline_ms: float | None = None,
        spare: int = 0,
        max_in_flight: int | None = None,
        choices: int = 1,
        arms: str | Iterable[str] | None = (),
        then: "Policy | None" = None,
        setup: Setup = _NO_SETUP,
        parameters: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> None:
        definition = rule_for(rule, scored=score is not None)
        if RULES.get(definition.name) == definition:  # So that equal policies compare equal.
            rule = definition.name
        if score is not None and not definition.needs_score:
            raise InputError(f"{definition.name} uses no score.")
        if not isinstance(score, str | None):
            raise InputError(f"`score` must be the name of a score, not {score!r}.")
        vars(self).update(
            rule=rule,
            n=checked("n", n),
            score=score,
            deadline_ms=optional("deadline_ms", deadline_ms),
            spare=optional("spare", spare) or 0,
            max_in_flight=optional("max_in_flight", max_in_flight),
            choices=optional("choices", choices) or 1,
            arms=checked_arms(arms),
            then=_then(then),
            setup=setup,
            parameters=checked_parameters(definition, {**(parameters or {}), **keywords}),
        )
        vars(self).update(definition=definition.given(self.parameters))
        if definition.batch is not None:
            checked("batch", self.parameters.get(str(definition.batch), definition.batch))

    def __getattr__(self, name: str) -> Any:
        """A parameter by its name. One that only other built-in rules have is None."""
        own = vars(self).get("parameters", {})
        if name in own or name in PARAMETERS:
            return own.get(name)
        raise AttributeError(name)

    def __hash__(self) -> int:
        schedule = (self.deadline_ms, self.spare, self.max_in_flight, self.choices)
        settings = (self.score, schedule, self.arms)
        return hash((self.rule, self.n, settings, self.then, tuple(self.parameters.values())))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the settings alone, and looks a built-in rule up by its name."""
        names = [one.name for one in self.__dataclass_fields__.values() if one.init]
        return _restored, ({name: getattr(self, name) for name in names},)

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def says(self) -> str:
        """What its rule does, in words that follow "Draw 8 answers and"."""
        if not self.definition.says:
            return f"pick one by the rule {self.name}"
        return self.filled_in(self.definition.says)

    def filled_in(self, words: str) -> str:
        """Some of its rule's words, with its own settings in place of their names."""
        score = self.score or "score"
        if score == "logprob":
            score = "log probability"
        elif "score" not in score:
            score += " score"
        return words.format(**self.parameters, score=score, n=f"{self.n:,}")

    def follows(self, *rules: Rule) -> bool:
        """Whether its rule is one of these built-in ones, whatever its parameters."""
        return any(self.rule == rule.name for rule in rules)

    @cached_property
    def is_built_in(self) -> bool:
        return isinstance(self.rule, str)

    @cached_property
    def needs_score(self) -> bool:
        return self.definition.needs_score

    @cached_property
    def counts_votes_in_order(self) -> bool:
        """Whether its pick follows from the running count of votes alone, whoever ends first."""
        return self.definition.counts_votes and not (self.then or self.spare or self.needs_times)

    @property
    def fewest_useful(self) -> int:
        """The smallest n at which its rule differs from a simpler one."""
        fewest = self.definition.fewest
        return fewest(**self.parameters) if callable(fewest) else fewest

    def choose(self, pool: Pool) -> Choice:
        """Ask the rule. Raises InputError if a user's rule picks what it may not."""
        rule, keywords = self.definition, self.parameters
        if rule.reads_to_come:
            keywords = {**keywords, "to_come": self.to_come((~pool.in_flight).sum(axis=1))}
        choice = rule.choose(pool, **keywords)
        if self.is_built_in:
            return choice
        return rule.vetted(pool, choice)

    def settings(self) -> dict[str, Any]:
        """Whatever it has beside its rule and n, as JSON holds it."""
        settings = {
            "score": self.score,
            **self.parameters,
            "deadline_ms": self.deadline_ms,
            "spare": self.spare or None,
            "max_in_flight": self.max_in_flight,
            "choices": self.choices if self.choices > 1 else None,
            "arms": list(self.arms) or None,
            "then": self.then and self.then.fields(),
        }
        return {name: value for name, value in settings.items() if value is not None}

    def fields(self) -> dict[str, Any]:
        return {"rule": self.name, "n": self.n, **self.settings()}

    def document(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **self.fields()}

    def file_document(self) -> dict[str, Any]:
        """Its document with its setup, as a policy file has them."""
        return {**self.document(), **self.setup.document()}

    def to_json(self) -> str:
        return self._json

    @cached_property
    def _json(self) -> str:
        return msgspec.json.encode(self.document()).decode()

    def with_n(self, n: int) -> "Policy":
        return replace(self, n=n)

    def with_choices(self, choices: int) -> "Policy":
        """The same policy, with this many choices to a request in every stage."""
        return replace(self, choices=choices, then=self.then and self.then.with_choices(choices))

    def stopping_at(self, score_max: float | None) -> "Policy":
        """With the same picks, but its last stage stops at the top score if its rule can."""
        if score_max is None:
            return self
        checked("score_max", score_max)
        if self.then is not None:
            return replace(self, then=self.then.stopping_at(score_max))
        if "stop_at" not in self.definition.parameters:
            return self
        return replace(self, parameters={"stop_at": score_max, **self.parameters})

    def without_deadline(self) -> "Policy":
        return replace(self, deadline_ms=None)

    def __str__(self) -> str:
        """As the commands take it: `adaptive_vote:n=16,confidence=0.9`."""
        return policy_text.to_text(self.fields())

    def __repr__(self) -> str:
        return f"Policy.parse({str(self)!r})"

    @staticmethod
    def parse(text: str, rules: Iterable[AnyRule] = ()) -> "Policy":
        """Read a policy's text form, which `str` writes.

        Args:
            text: Such as "vote:n=8".
            rules: Your own rules, if the text names any.

        Raises:
            InputError: The text is not a policy.
        """
        try:
            return _from_fields(policy_text.from_text(text), rules)
        except InputError as error:
            raise _at(text, error) from None

    @staticmethod
    def load(path: str | Path, rules: Iterable[AnyRule] = ()) -> "Policy":
        """Read a policy file.

        Args:
            path: The file, as `runoff decide` wrote it or as you did.
            rules: Your own rules, if the file names any.

        Raises:
            InputError: The file is not a policy that this release can run.
        """
        return Policy.from_file(PolicyFile.read(path), rules)

    @staticmethod
    def from_file(file: PolicyFile, rules: Iterable[AnyRule] = ()) -> "Policy":
        """As `load`, for a file that has been read already."""
        try:
            return replace(_from_fields(file.fields, rules), setup=file.setup)
        except InputError as error:
            raise _at(file.place, error) from None


def as_policy(given: Policy | str | os.PathLike[str], rules: Iterable[AnyRule] = ()) -> Policy:
    """A policy from a value, from its text form, or from its file. Raises InputError."""
    if isinstance(given, Policy):
        return given
    if policy_text.is_text(given):
        return Policy.parse(str(given), rules)
    return Policy.load(as_path(given), rules)


def rule_or_policy(given: AnyRule | Policy | os.PathLike[str]) -> AnyRule | Policy:
    """A word is a rule's name, unless it has a suffix or a colon, or is only a file's name."""
    if isinstance(given, str):
        is_file = given not in RULES and os.path.isfile(given)  # noqa: PTH113, for a long name
        return as_policy(given) if is_file or {".", ":"} & set(given) else given
    return as_policy(given) if isinstance(given, os.PathLike) else given


def parse_policy(content: bytes, place: str, rules: Iterable[AnyRule] = ()) -> Policy:
    """A policy from its JSON. Raises InputError if this release cannot run it."""
    return Policy.from_file(PolicyFile.parse(content, place), rules)


def _from_fields(fields: Any, rules: Iterable[AnyRule]) -> Policy:
    *earlier, last = stage_settings(fields, rules)
    policy = Policy(**last)
    for settings in reversed(earlier):
        policy = Policy(**settings, then=policy)
    return policy


def _at(place: str, error: InputError) -> InputError:
    """A setting in a file or a text is no keyword, so it must not be shown as a flag."""
    return InputError(f"{place}: {str(error).replace('`', '')}")


def _restored(fields: dict[str, Any]) -> Policy:
    return Policy(**fields)


def _then(then: Any) -> Policy | None:
    if then is None:
        return None
    if not isinstance(then, Policy):
        raise InputError(f"then must be a Policy, not {then!r}.")
    if then.deadline_ms is not None:
        raise InputError("A deadline covers a whole cascade, so give it to the first policy.")
    check_stage_count(1 + len(then.stages))
    return then
