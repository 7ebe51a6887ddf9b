"""From what a user asked for, or left unsaid, to the policies that an analysis tries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Final

from runoff_replay.data.scores import top_score
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.shortcuts import follows_the_clock
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rule import Rule
from runoff_replay.policies.rules import RULES
from runoff_replay.policies.rules.best_of import FIRST, PROXY
from runoff_replay.policies.rules.votes import VOTE, WEIGHTED_VOTE
from runoff_replay.policies.schedule import deepest
from runoff_replay.policies.settings import AnyRule, checked, optional, rule_for
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.findings import Finding, note, warning

MAX_POLICIES: Final = 100_000
_LAB_TOP_SCORE: Final = 100
_PLAIN_RULES: Final = (VOTE, PROXY, WEIGHTED_VOTE, FIRST)  # A tie goes to the earlier.


@dataclass(frozen=True, slots=True, kw_only=True)
class Grid:
    """Every combination is replayed. Whatever is empty takes its default from the data."""

    rules: Sequence[AnyRule | Policy] = ()  # A whole Policy is replayed as it is.
    n: Sequence[int] = ()
    deadlines_ms: Sequence[float | None] = ()
    scores: Sequence[str] = ()
    spare: Sequence[int] = ()  # For the rules that stop early.
    max_in_flight: int | None = None
    choices: int | None = None  # It applies to whole policies too.
    score_max: float | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)  # For each rule that has one.

    def __post_init__(self) -> None:
        settings = [*self.parameters.items(), ("max_in_flight", self.max_in_flight)]
        settings += [("choices", self.choices), ("score_max", self.score_max)]
        settings += [("deadline_ms", deadline) for deadline in self.deadlines_ms]
        for name, value in settings:
            optional(name, value)
        for n in self.n:
            checked("n", n)
        for spare in self.spare:
            checked("spare", spare)

    @property
    def policies(self) -> list[Policy]:
        return [rule for rule in self.rules if isinstance(rule, Policy)]

    @property
    def largest_n(self) -> int | None:
        """The most candidates of one arm that it asks for, unless the data is to say."""
        if not self.n and (not self.rules or len(self.policies) < len(self.rules)):
            return None
        return max([*self.n, *deepest(self.policies).values()])


@dataclass(frozen=True, slots=True)
class Lineup:
    policies: list[Policy]
    threshold: float | None
    findings: list[Finding]
    own: Policy | None = None  # The policy that ran these tasks live.


def lineup(task_set: TaskSet, grid: Grid) -> Lineup:
    """Raises InputError for a policy that the data cannot support."""
    own = None
    if task_set.ran_live:
        given = [rule for rule in grid.rules if not isinstance(rule, Policy)]
        given += [stage.rule for policy in grid.policies for stage in policy.stages]
        own = task_set.live_policy(given)
        if _asks_only_for(own, task_set, grid):
            return Lineup([own], own.threshold, [], own)

    threshold = _threshold(task_set, grid.parameters.get("threshold"))
    whole = [policy.stopping_at(grid.score_max) for policy in grid.policies]
    policies = [fitted for policy in whole for fitted in _on_arms(task_set, policy)]
    findings: list[Finding] = []
    if variants := _variants(task_set, grid, threshold):
        budgets = _budgets(task_set, grid.n, findings)
        deadlines = grid.deadlines_ms or [None]
        if sum(map(len, budgets.values())) * len(variants) * len(deadlines) > MAX_POLICIES:
            raise InputError(f"That is over {MAX_POLICIES:,} policies, the limit for one replay.")
        for arm, sizes in budgets.items():
            fitted = [
                task_set.fit(replace(variant, arms=(arm,) if arm else ())) for variant in variants
            ]
            for n, variant, deadline_ms in product(sizes, fitted, deadlines):
                policies.append(replace(variant, n=n, deadline_ms=deadline_ms))

    if grid.choices:
        policies = [policy.with_choices(grid.choices) for policy in policies]
    others = [policy for policy in policies if policy != own]
    for arm, depth in deepest(others).items():
        task_set.require(depth, arm)
    _require_lengths(task_set, others)
    findings += _idle_stages(others)
    if own and others:
        said = "A live policy chose which candidates exist, so other rows may be biased."
        findings.append(warning("live_pools", said))
    return Lineup(list(dict.fromkeys(policies)), threshold, findings, own)


def plain_policies(task_set: TaskSet, scores: Sequence[str], n: int) -> list[Policy]:
    """The rules with nothing to tune, as far as the data supports them."""
    return [
        Policy(rule, n, score=score)
        for rule in _PLAIN_RULES
        for score in task_set.scores_for(rule, scores)
        if _is_of_use(task_set, rule)
    ]


def full_vote(task_set: TaskSet) -> Policy:
    """What stands in for labels: the plainest rule on all the candidates of the first arm."""
    arm = _each_arm(task_set)[0]
    plain = plain_policies(task_set, task_set.scores(()), max(1, task_set.smallest_pool(arm)))
    return task_set.only_arm(arm).fit(plain[0])


def default_budgets(task_set: TaskSet, arm: str | None = None) -> list[int]:
    """1, 2, 4, ... and the size of the arm's smallest pool."""
    size = max(1, task_set.promised_size, task_set.smallest_pool(arm))
    return sorted({size, *(2**power for power in range(size.bit_length()))})


def ragged_findings(task_set: TaskSet) -> list[Finding]:
    """For each arm whose pools differ in size, the tasks that hold n down."""
    findings = []
    for arm in _each_arm(task_set):
        sizes = task_set.sizes_of(arm)
        if (smallest := int(sizes.min())) < sizes.max():
            names = task_set.tasks["task_id"].filter(sizes == smallest)
            pools = f"Pools of {arm}" if arm else "Pools"
            said = (
                f"{pools} differ in size, and n stops at the smallest, {smallest:,}: "
                f"{listed(names)}."
            )
            findings.append(warning("uneven_pools", said, len(names), names))
    return findings


def _each_arm(task_set: TaskSet) -> Sequence[str | None]:
    """The arms as policies name them. An only arm needs no name."""
    return task_set.arms if len(task_set.candidates.arms) > 1 else (None,)


def _asks_only_for(own: Policy, task_set: TaskSet, grid: Grid) -> bool:
    """A live run stands for its own policy, even one named without its cap on calls in flight."""
    if grid.n or grid.deadlines_ms or grid.spare or grid.choices or len(grid.rules) > 1:
        return False
    if grid.policies:
        (policy,) = grid.policies
        cap = policy.max_in_flight or own.max_in_flight
        return task_set.fit(replace(policy, max_in_flight=cap)) == own
    return list(grid.rules) in ([], [own.rule])


def _on_arms(task_set: TaskSet, policy: Policy) -> list[Policy]:
    """A policy that names no arm is replayed on each."""
    if policy.all_arms or task_set.ran_live:
        return [task_set.fit(policy)]
    return [task_set.only_arm(arm).fit(policy) for arm in _each_arm(task_set)]


def _budgets(
    task_set: TaskSet, wanted: Sequence[int], findings: list[Finding]
) -> dict[str | None, Sequence[int]]:
    """Each arm's values of n. An arm goes as far as it can, if another can go further."""
    arms = _each_arm(task_set)
    if not wanted:
        findings += ragged_findings(task_set)
        return {arm: default_budgets(task_set, arm) for arm in arms}
    largest = {arm: task_set.smallest_pool(arm) for arm in arms}
    if max(wanted) > max(largest.values()):
        return {max(arms, key=largest.__getitem__): wanted}  # It is refused, by its tasks' names.
    if short := [f"{arm} ({size:,})" for arm, size in largest.items() if size < max(wanted)]:
        said = f"Some arms have too few candidates for n={max(wanted):,}: {listed(short)}."
        findings.append(note("small_arms", said, len(short), short))
    return {arm: [min(n, max(1, size)) for n in wanted] for arm, size in largest.items()}


def _variants(task_set: TaskSet, grid: Grid, threshold: float | None) -> list[Policy]:
    """The rules that were asked for, or else all that fit, with every setting but n and arms."""
    pairs: list[tuple[Rule, str | None]] = []
    for given in grid.rules:
        if not isinstance(given, Policy):
            rule = rule_for(given, scored=bool(grid.scores))
            scores = task_set.scores(grid.scores, required=True) if rule.needs_score else [None]
            pairs += [(rule, score) for score in scores]
    if not grid.rules:
        for rule, score in supported_rules(task_set, task_set.scores(grid.scores)):
            has_settings = threshold is not None or "threshold" not in rule.parameters
            if has_settings and _is_of_use(task_set, rule):
                pairs.append((rule, score))

    variants = []
    for rule, score in pairs:
        parameters = {name: grid.parameters.get(name) for name in rule.parameters}
        if "threshold" in parameters and rule.parameters["threshold"].required:
            parameters["threshold"] = threshold
        plain = Policy(
            rule, 1, score=score, max_in_flight=grid.max_in_flight, parameters=parameters
        )
        for policy in (plain, *_stopping_at_the_top(task_set, plain, grid)):
            spares = grid.spare if policy.definition.stops_early else ()
            variants += [replace(policy, spare=spare) for spare in spares or [0]]
    return variants


def _stopping_at_the_top(task_set: TaskSet, plain: Policy, grid: Grid) -> list[Policy]:
    """Best-of-n gets a second row where the top score is known, unless its rows were named."""
    if not plain.follows(PROXY) or (grid.rules and grid.score_max is None):
        return []
    assert plain.score is not None
    top = top_score(task_set.candidates, plain.score, grid.score_max)
    return [] if top is None or top.is_assumed else [plain.stopping_at(top.value)]


def _is_of_use(task_set: TaskSet, rule: Rule) -> bool:
    """Programs and essays never agree, so they are chosen by score and not by a vote."""
    candidates = task_set.candidates
    if not (rule.needs_answer and (candidates.score_names or task_set.origin.quality_scale)):
        return True
    return all(found.code != "answers_never_agree" for found in candidates.suspicions(None))


def supported_rules(task_set: TaskSet, scores: Sequence[str]) -> Iterator[tuple[Rule, str | None]]:
    """Each built-in rule that the data supports, with each score that it can use."""
    for rule in RULES.values():
        for score in task_set.scores_for(rule, scores):
            yield rule, score


def _idle_stages(policies: Sequence[Policy]) -> list[Finding]:
    """Under a deadline such a stage has a use: its pick stands if the later one is too slow."""
    names = {
        stage.name: None
        for policy in policies
        for stage in policy.stages[:-1]
        if stage.is_built_in and not stage.definition.can_settle and policy.deadline_ms is None
    }
    if not names:
        return []
    said = f"{listed(names)} never stops by itself, so a cascade pays for it and always hands over."
    stopping = ", ".join(rule.name for rule in RULES.values() if rule.can_settle)
    fix = f"Begin a cascade with one of {stopping}."
    return [warning("idle_stage", said, len(names), names, fix)]


def _require_lengths(task_set: TaskSet, policies: Sequence[Policy]) -> None:
    if task_set.has_times:
        return
    for policy in policies:
        if policy.needs_times:
            raise InputError(f"{task_set.name}: holds no times, which {policy} needs.")
    if "output_tokens" not in task_set.candidates.spending.generation:
        for policy in policies:
            if follows_the_clock(policy):
                raise InputError(
                    f"{task_set.name}: holds no times and no output tokens, so there is no telling "
                    f"which candidates would end first, as {policy} needs."
                )


def _threshold(task_set: TaskSet, given: float | None) -> float | None:
    recording = task_set.candidates.recording
    default = recording.origin.default_threshold
    if default is None:
        return given
    if given is None:  # Scores that all lie within 0..1 are not on the lab's scale.
        is_on_scale = (recording.scores["score"] > 1).any()
        return checked("threshold", default) if is_on_scale else None
    if not 0 <= given <= _LAB_TOP_SCORE:
        raise InputError(f"`threshold` must be from 0 to 100, like this format's scores: {given}.")
    return given
