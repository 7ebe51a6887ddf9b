"""What `runoff decide` prints."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from shlex import quote

from runoff.views import rows, text
from runoff.views.model import Aside, Block, Headline, NextStep, view
from runoff.views.verdict import result_of, wording
from runoff.views.wording import both, in_words, name_of, points, sentence
from runoff_replay.data.labels import Labelled
from runoff_replay.deciding.decision import Certificate, Contender, Decision
from runoff_replay.policies.policy import Policy
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted

_LONGEST_IN_HEADLINE = 45


@view.register
def decision_view(
    decision: Decision, frozen_in: Path | None = None, to_label: Path | None = None
) -> Iterator[Block]:
    yield Headline(headline(decision))
    named = {
        "chosen": decision.chosen,
        "unproven": decision.unproven,
        "best": decision.best,
        "baseline": decision.baseline,
        "single": decision.single,
    }
    shown: dict[str, Row] = {}
    for name, contender in named.items():
        if contender and contender.test not in shown.values():
            shown[name] = contender.test
    # An agreement's own interval is looser than the headline's bound, and would seem to deny it.
    intervals = decision.labelled.shows_accuracy
    yield from rows.side_by_side(shown, decision.cost_unit, intervals=intervals)
    if not intervals and decision.reported_tasks.has_lost_candidates.any():
        yield Aside("Where a candidate is missing, the figures of agreement assume the worst.")
    if decision.frozen:
        yield from later_stages(decision.frozen.policy, decision.frozen.test)
    if decision.frozen and _is_long(decision.frozen.policy):
        yield f"As the commands take it: {decision.frozen.policy}"
    if decision.certificate:
        yield _errors(decision.certificate)
    yield from what_more_tasks_would_buy(decision)
    yield Aside(how_it_was_chosen(decision))
    if to_label is not None:
        yield _what_to_label(decision, to_label)
    elif decision.labelled is Labelled.NONE and not all(rung.passed for rung in decision.ladder):
        yield "Labels may prove a cheaper policy. `runoff decide --to-label F.csv` says which."
    if frozen_in is None:
        return
    if not decision.can_freeze:
        yield f"Nothing was written to {frozen_in}."
        return
    which = "The policy" if decision.freezes == "chosen" else f"The {decision.freezes} policy"
    run = "runoff run" if decision.policy.setup.arms else "runoff run eval.py"
    command = f"{run} --tasks tasks.csv --policy {quote(str(frozen_in))}"
    yield NextStep(f"{which} is frozen in {frozen_in}. Run it live, with your own files", command)


def headline(decision: Decision) -> str:
    """What to do, how good and how sure that is, and what it costs."""
    sentences = [*wording(decision, _described)]
    if decision.frozen and decision.passed and not decision.too_few_tasks:
        sentences.append(_spending(decision, decision.frozen, said=sentences[-1]))
    return " ".join(filter(None, sentences))


def what_more_tasks_would_buy(
    decision: Decision, named: Callable[[Policy], str] = str
) -> Iterator[str]:
    """A sentence on the unproven policy, and one on the next rung if that is easier to prove."""
    if decision.verdict not in ("ship", "cannot tell") or decision.too_few_tasks:
        return
    failed = next((rung for rung in decision.ladder if rung.passed is False), None)
    unproven, more = decision.unproven, decision.unproven_more_tasks
    if decision.chosen is None or failed is None:
        return
    if unproven is None:
        is_outside = failed.points < -decision.goal.tolerance
        if is_outside and decision.labelled.shows_accuracy and not decision.forced_by:
            bound = "up to " if decision.reported_tasks.has_unknowns.any() else ""
            yield (
                f"The next step down, {named(failed.policy)}, was {bound}"
                f"{points(round(-failed.points, 1))} below the baseline on the "
                f"{counted(failed.row.tasks, 'task')} that tested it."
            )
        return
    proof = "It is too near the edge of the tolerance for more tasks to prove it."
    if more == 0:
        proof = "A safer policy failed the test before its turn came."
    elif more is not None:
        proof = f"About {counted(more, 'more task')} could prove it."
    cost = _cost(decision, unproven, decision.chosen)
    yield f"The unproven policy looks good enough, and costs {cost} as much as the chosen. {proof}"
    passed = [rung.cost for rung in decision.ladder if rung.passed]
    is_step_down = failed.policy != unproven.policy and failed.cost < min(passed, default=math.inf)
    if is_step_down and 0 < (failed.more_tasks or 0) < (more or math.inf):
        tasks = counted(failed.more_tasks or 0, "more task")
        yield f"About {tasks} could prove the next step down, {named(failed.policy)}."


def later_stages(policy: Policy, row: Row) -> Iterator[str]:
    """How often a cascade hands over."""
    clauses = []
    for stage, share in list(zip(policy.stages, row.stage_shares_pct or (), strict=False))[1:]:
        doing = f"ask {both(list(stage.arms))}" if stage.arms else in_words(stage)
        clauses.append(f"to {doing} on {text.percent(share)} of the tasks")
    if clauses:
        yield f"The policy goes on {both(clauses)}."


def how_it_was_chosen(decision: Decision) -> str:
    tried = counted(decision.policies_tried, "policy", "policies")
    said = f"Ranked {tried} on {counted(decision.ordering_tasks, 'task')}"
    if decision.guarantee and decision.ladder:
        tested = sum(rung.passed is not None for rung in decision.ladder)
        said += f", and tested {tested:,} of them in turn on {decision.guarantee.tasks:,} others"
    reported = len(decision.reported_on)
    if decision.split == "declared":
        return f"{said}. The table is from the {counted(reported, 'test task')}."
    return f"{said}. The table is from the {reported:,} held out by seed {decision.seed}."


def _what_to_label(decision: Decision, path: Path) -> str:
    wanted = decision.to_label
    if wanted.is_empty():
        return f"No label could prove anything more, so {path} asks for none."
    return (
        f"{path} lists {counted(wanted.height, 'answer')} to "
        f"{counted(wanted['task_id'].n_unique(), 'task')}, the most useful first. Label as many "
        "as you like, and decide again with the file as `labels`."
    )


def _described(policy: Policy) -> str:
    return in_words(policy) if _is_long(policy) else f"{in_words(policy)} ({policy})"


def _is_long(policy: Policy) -> bool:
    """Whether its text form would swamp the headline."""
    return len(str(policy)) > _LONGEST_IN_HEADLINE


def _spending(decision: Decision, chosen: Contender, said: str) -> str:
    """Its cost and time against the baseline's and a single answer's."""
    baseline, single = decision.baseline, decision.single
    clauses = []
    if chosen.policy != baseline.policy:
        name = name_of(baseline.policy)
        if said.endswith(f"{name}."):
            name = "that baseline"
        clauses.append(f"against {name}, {_spends(decision, chosen, baseline)}")
    if single.policy not in (chosen.policy, baseline.policy):
        name = "a single answer"
        if decision.labelled.shows_accuracy:
            name += f", which {result_of(decision, single)}"
        clauses.append(f"against {name}, {_spends(decision, chosen, single)}")
    return sentence("; ".join(clauses)) + "." if clauses else ""


def _spends(decision: Decision, ours: Contender, theirs: Contender) -> str:
    cost = _cost(decision, ours, theirs)
    said = "it costs the same" if cost == text.multiple(1) else f"it costs {cost} as much"
    if not ours.test.latency.p95_ms or not theirs.test.latency.p95_ms:
        return said
    wait = rows.wait_multiple(ours.test, theirs.test)
    wait = "about" if wait in (text.multiple(1), f"about {text.multiple(1)}") else wait
    return f"{said} and takes {wait} as long at p95"


def _cost(decision: Decision, ours: Contender, theirs: Contender) -> str:
    multiple = rows.cost_multiple(ours.test, theirs.test, decision.cost_unit)
    return multiple or "an unknown number of times"


def _errors(certificate: Certificate) -> str:
    limit = text.percent(100 * certificate.max_error_rate)
    said = (
        f"It made {counted(certificate.errors, 'error')} in "
        f"{counted(certificate.accepted, 'test answer')}. With 95% confidence, its error rate is "
        f"at most {text.percent(100 * certificate.upper_bound)}"
    )
    if certificate.certified:
        return f"{said}, which is within your limit of {limit}."
    if certificate.more_tasks is None:
        return f"{said}. More tasks are unlikely to bring that within your limit of {limit}."
    more = counted(certificate.more_tasks, "more test task")
    return f"{said}. About {more} would bring that within your limit of {limit}."
