"""What `runoff replay` shows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Final, TypeVar

from runoff.views import merit, rows, text
from runoff.views.model import Aside, Block, Heading, Headline, Table, main_table, view
from runoff.views.wording import name_of
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.rules.best_of import FIRST
from runoff_replay.replaying.replay import Replay
from runoff_replay.trials.curves import available_pct
from runoff_replay.trials.rows import Row
from runoff_traces.base.errors import counted

Key = TypeVar("Key")
_Columns = dict[str, Callable[[Row], str]]

_NEARLY_ALWAYS_PCT: Final = 99
_NO_VALUE: Final = "(none)"


@view.register
def replay_view(replay: Replay) -> Iterator[Block]:
    """The test rows, or the calibration rows where there are no others."""
    shown = _shown(replay)
    passes_lead = _passes_lead(replay)
    yield _pass_headline(shown) if passes_lead else _best_headline(shown, replay)
    several_arms = len({row.arms for row in shown}) > 1
    for value, part in _grouped(shown, lambda row: row.by).items():
        if replay.by:
            yield Heading(f"{replay.by} = {value or _NO_VALUE} ({_tasks(part[0])})")
        if several_arms and all(row.n == 1 and not (row.then or row.deadline_ms) for row in part):
            yield from _one_answer_each(part, replay)
            continue
        if several_arms and not passes_lead:
            yield from _arms_side_by_side(part, replay)
        for arms, some in _grouped(part, _arms_drawn).items():
            if several_arms and arms:
                yield Heading(f"Arm {arms}" if len(some[0].arms) == 1 else f"In rotation: {arms}")
            yield from _tables(some, replay, passes_lead=passes_lead)

    yield from _small_print(shown, replay)
    of_one_arm = any(len(row.arms) < 2 and not row.then for row in shown)
    if replay.diagnosis and of_one_arm and not passes_lead:
        for arm, diagnosis in replay.diagnosis_by_arm.items():
            if diagnosis is replay.diagnosis and len(replay.diagnosis_by_arm) > 1:
                yield f"For the most accurate arm, {arm}:"
        yield from replay.diagnosis.findings


@main_table.register
def _every_row(replay: Replay) -> Table:
    """One table of the rows that are shown. A CSV file gets all rows, with every column."""
    shown = _shown(replay)
    names: _Columns = {}
    if replay.by:
        names[replay.by] = lambda row: row.by or _NO_VALUE
    if any(row.arms for row in shown):
        names["arms"] = lambda row: ", ".join(row.arms)
    figures = {"n": _n}
    if not _passes_lead(replay):
        names["rule"] = lambda row: _name(row, with_score=True) + rows.later(row)
        figures |= rows.figure_columns(shown, replay.cost_unit)
    figures |= _ceiling_columns(shown)
    columns = names | figures
    cells = [[cell(row) for cell in columns.values()] for row in shown]
    return Table(list(columns), cells, text_columns=len(names), data=replay.rows)


def _shown(replay: Replay) -> list[Row]:
    return [row for row in replay.records if row.split == replay.records[-1].split]


def _passes_lead(replay: Replay) -> bool:
    """With nothing to select by, how often a right answer is drawn is all there is to tell."""
    return replay.only_labels and all(
        row.built_in is not None and row.pass_at_n_pct is not None and not row.then
        for row in replay.records
    )


def _tasks(row: Row) -> str:
    return counted(row.tasks + row.untimed_tasks, f"{row.split} task")


def _best_headline(shown: list[Row], replay: Replay) -> Headline:
    """Over all of the values of `by`, where there are several."""
    policies = list(_grouped(shown, lambda row: row.text).values())
    if replay.by == "policy" and len(served := _grouped(shown, lambda row: row.by)) > 1:
        return Headline(f"{len(served):,} policies ran here, each on tasks of its own.")
    if all(row.merit_pct is None for row in shown):
        return Headline(f"Without labels, on {_all_tasks(policies[0])}: {rows.policy(shown[0])}.")
    if replay.agreement_with:
        return _agreement_headline(policies, replay)
    best = max(policies, key=lambda same: _rank(same, replay))
    figure = merit.in_words(best[0], _overall(best, lambda row: row.merit_tasks))
    opening = "Best" if len(policies) > 1 else "Replayed"
    return Headline(f"{opening} on {_all_tasks(best)}: {rows.policy(best[0])}, {figure}.")


def _agreement_headline(policies: list[list[Row]], replay: Replay) -> Headline:
    """The cheapest policy that agrees nearly always, or else the one that comes closest."""

    def agreement(same: list[Row]) -> float:
        return _overall(same, lambda row: row.merit_tasks)

    assert replay.agreement_with is not None
    baseline = Policy.parse(replay.agreement_with)
    cheaper = [same for same in policies if (same[0].mean_candidates or 0) < baseline.n]
    best = max(
        cheaper or policies,
        key=lambda same: (min(agreement(same), _NEARLY_ALWAYS_PCT), -_cost(same, replay)),
    )
    return Headline(
        f"Without labels, on {_all_tasks(best)}: {rows.policy(best[0])} gives the same answer as "
        f"{name_of(baseline)} on {text.percent(agreement(best))}."
    )


def _all_tasks(same: list[Row]) -> str:
    return counted(sum(row.tasks for row in same), f"{same[0].split} task")


def _cost(same: list[Row], replay: Replay) -> float:
    return sum(rows.cost_value(row, replay.cost_unit) * row.tasks for row in same)


def _rank(same: list[Row], replay: Replay) -> tuple[float, ...]:
    """Of one policy's rows: the more accurate is better, and then the cheaper."""
    total = sum(row.merit_tasks for row in same)  # A row gains nothing by leaving tasks out.
    return round(total, 6), -_cost(same, replay), -same[0].n, same[0].pass_at_n_pct or 0


def _pass_headline(shown: list[Row]) -> Headline:
    plain = [row for row in shown if row.policy == shown[0].policy and row.tasks]
    policies = list(_grouped(plain or shown, lambda row: (row.arms, row.n, row.text)).values())

    def rate(same: list[Row]) -> float:
        return _overall(same, lambda row: (row.pass_at_n_pct or 0) * row.tasks / 100)

    arms = max(policies, key=lambda same: (-same[0].n, rate(same)))[0].arms
    by_n = {same[0].n: same for same in policies if same[0].arms == arms}
    ends = dict.fromkeys([min(by_n), max(by_n)])
    rates = " and ".join(f"pass@{n} is {text.percent(rate(by_n[n]), 2)}" for n in ends)
    tasks = _all_tasks(by_n[min(by_n)])
    whose = f" for {', '.join(arms)}" if arms else ""
    return Headline(f"On {tasks}, {rates}{whose}.")


def _overall(same: list[Row], count: Callable[[Row], float]) -> float:
    return 100 * sum(map(count, same)) / max(1, sum(row.tasks for row in same))


def _tables(shown: list[Row], replay: Replay, *, passes_lead: bool) -> Iterator[Block]:
    if passes_lead:
        yield from _pass_table(shown)
        if not any(row.deadline_ms is not None or row.latency.samples for row in shown):
            return
    for deadline_ms, some in _grouped(shown, lambda row: row.deadline_ms).items():
        if deadline_ms is not None:
            yield f"Cut off at {text.duration(deadline_ms)}. What was launched is paid in full:"
        if some[0].then and len(_shown(replay)) == 1:
            named = {"cascade": some}  # The headline has said which.
        elif some[0].then:
            for number, row in enumerate(some, 1):
                yield f"Cascade {number}: {rows.policy(row)}."
            named = {f"cascade {number}": [row] for number, row in enumerate(some, 1)}
        else:
            named = _by_rule(some)
        columns = {"n": _n} | rows.figure_columns(some, replay.cost_unit)
        if some[0].then:
            columns["reach each stage"] = _stage_shares
        yield _table("rule", named, columns)
    if not passes_lead and not shown[0].then:
        yield from _pass_table(shown)


def _arms_side_by_side(shown: list[Row], replay: Replay) -> Iterator[Block]:
    """Each arm's single answer and its most accurate row, where its own table has more."""
    by_arm = _grouped((row for row in shown if not row.then), _arms_drawn)
    if len(by_arm) < 2 or all(len(own) < 3 for own in by_arm.values()):
        return
    named = {}
    for arms, own in by_arm.items():
        best = max(own, key=lambda row: _rank([row], replay))
        singles = [row for row in own if row.is_single and not best.is_single]
        named[str(arms)] = [*singles[:1], best]
    columns: _Columns = {
        "rule": lambda row: _name(row, with_score=True),
        "n": _n,
        merit.header(shown[0]): merit.figure,
    }
    table = _table("arm", named, columns | rows.cost_column(shown, replay.cost_unit))
    yield replace(table, text_columns=2)


def _one_answer_each(shown: list[Row], replay: Replay) -> Iterator[Block]:
    """Several arms with one candidate each fit in one table."""
    named = {}
    for arms, some in _grouped(shown, _arms_drawn).items():
        by_rule = _by_rule(some)
        for name, own in by_rule.items():
            named[f"{arms}" if len(by_rule) == 1 else f"{arms}: {name}"] = own
    yield _table("arm", named, rows.figure_columns(shown, replay.cost_unit))


def _by_rule(shown: list[Row]) -> dict[str, list[Row]]:
    """Beside `first`, rows that only repeat it are left out."""
    several_scores = len({row.score for row in shown} - {None}) > 1
    by_rule = _grouped(shown, lambda row: _name(row, with_score=several_scores, deadline=False))
    if len(by_rule) == 1 or FIRST.name not in by_rule:
        return by_rule
    single = by_rule.pop(FIRST.name)[0]

    def repeats(row: Row) -> bool:
        votes = row.built_in is not None and row.built_in.needs_answer
        return row.n == 1 and votes and row.merit_tasks == single.merit_tasks

    others = {name: [row for row in own if not repeats(row)] for name, own in by_rule.items()}
    return {FIRST.name: [single]} | {name: own for name, own in others.items() if own}


def _name(row: Row, *, with_score: bool, deadline: bool = True) -> str:
    name = rows.rule(row, with_score=with_score)
    if deadline and row.deadline_ms is not None:
        return f"{name} by {text.duration(row.deadline_ms)}"
    if name == row.policy and row.built_in and row.built_in.words.known_as:
        return f"{name} ({row.built_in.words.known_as})"
    return name


def _stage_shares(row: Row) -> str:
    return ", ".join(text.percent(share, 0) for share in row.stage_shares_pct or ())


def _n(row: Row) -> str:
    return f"{row.n:,}"


def _has_best_of_n(shown: list[Row]) -> bool:
    return any(row.quality_scale and row.best_available_quality is not None for row in shown)


def _ceiling_columns(shown: list[Row]) -> _Columns:
    """What n candidates hold, whichever rule picks among them."""
    if _has_best_of_n(shown):
        return {
            "best of n": lambda row: merit.shown(row, available_pct(row) if row.tasks else None)
        }
    if all(row.pass_at_n_pct is None for row in shown):
        return {}
    return {
        "pass@n": lambda row: text.percent(row.pass_at_n_pct, 2),
        "pass@n 95%": lambda row: merit.interval(row.pass_at_n_interval_pct),
        "pass^n": lambda row: text.percent(row.pass_all_n_pct, 2),
    }


def _pass_table(shown: list[Row]) -> Iterator[Table]:
    by_n = {row.n: row for row in sorted(shown, key=lambda row: (row.n, row.tasks))}
    if columns := _ceiling_columns(shown):
        cells = [[_n(row), *(cell(row) for cell in columns.values())] for row in by_n.values()]
        yield Table(["n", *columns], cells, text_columns=0)


def _table(title: str, named: dict[str, list[Row]], columns: _Columns) -> Table:
    cells = [
        ["" if position else name, *(cell(row) for cell in columns.values())]
        for name, own in named.items()
        for position, row in enumerate(own)
    ]
    return Table([title, *columns], cells)


def _small_print(shown: list[Row], replay: Replay) -> Iterator[Block]:
    if any(row.pass_at_n_pct is not None and not row.then for row in shown):
        yield Aside(
            "pass@n is the chance that at least one of n candidates is right, and pass^n that "
            "all n are. Both are estimated from every recorded candidate."
        )
    if _has_best_of_n(shown):
        yield Aside("Best of n is the mean quality that always picking the best of n would get.")
    if replay.agreement_with:
        yield Aside(f"A row agrees where it gives the same answer as {replay.agreement_with} does.")
    if replay.records[0].split != shown[0].split:
        yield Aside("The JSON has the rows of the calibration tasks too.")
    if _passes_lead(replay):
        yield Aside("The source has no answers and no scores, so there is nothing to vote on.")
        return
    if replay.pools == "all":
        yield Aside("Each rule's figures are means over all pools of n candidates.")
    elif replay.diagnosis or replay.agreement_with:
        yield Aside(
            'Each rule draws the first n candidates. `pools="all"` averages over all pools.'
        )
    if len({row.text for row in shown}) > 1 and replay.by != "policy":
        yield Aside("The best of many rows is partly lucky. `runoff decide` tests its choice.")
    yield from rows.legend(shown, replay.cost_unit)


def _arms_drawn(row: Row) -> str | None:
    """Cascades go together under None, whatever their arms."""
    return None if row.then else ", ".join(row.arms)


def _grouped(shown: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups: dict[Key, list[Row]] = {}
    for row in shown:
        groups.setdefault(key(row), []).append(row)
    return groups
