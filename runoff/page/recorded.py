"""The sections about the recording itself: its cost, its time and its scores."""

from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import polars as pl

from runoff.charts import recorded as charts
from runoff.page.figures import these_tasks
from runoff.page.parts import Figure, Parts, Piece, Section, Subject, measured_unless
from runoff.views import text
from runoff.views.account import provenance, summary
from runoff.views.model import Aside, Heading, Table
from runoff.views.steps import steps_view
from runoff.views.wording import sentence
from runoff_accounting.ledger import Ledger
from runoff_replay.replaying.diagnose_scores import Verifier
from runoff_replay.replaying.replay import Replay
from runoff_traces.base.errors import counted
from runoff_traces.format.vocabulary import Outcome


def money(parts: Parts) -> Section | None:
    ledger, subject = parts.ledger, parts.subject
    totals = ledger.totals
    if (subject or parts.judges) and not (totals.input_tokens or totals.output_tokens):
        return None
    lede = f"{summary(ledger)} That is every call of the recording, on all of its tasks."
    if subject and not (subject.ran_live or parts.tries):
        lede += f" It is what the experiment cost, and not what {subject.name} will cost to run."
    pieces: list[Piece] = [lede, _outcomes(ledger)]
    pieces += [finding for finding in ledger.findings if finding.is_gap and subject]
    groups = {"role": ledger.by_role, "outcome": ledger.by_outcome, "model": ledger.by_model}
    if (totals.input_tokens or totals.output_tokens) and max(map(len, groups.values())) > 1:
        cells = [
            _spent(sentence(f"{by}: {row[by] or 'none'}"), row, ledger)
            for by, frame in groups.items()
            if frame.height > 1
            for row in frame.iter_rows(named=True)
        ]
        draw = partial(charts.spending, ledger)
        pieces.append(Figure("Cost by role, outcome and model", draw, _table(cells, ledger)))
    said = provenance(ledger)
    if ledger.by_role.height > 1:
        said = f"Generation writes an answer, and verification scores it. {said}"
    pieces.append(Aside(said))
    return Section(
        "money",
        "What the recording cost",
        measured_unless(parts.has_invented_answers),
        parts.has_invented_costs,
        pieces,
    )


def steps(parts: Parts) -> Section | None:
    if parts.steps is None:
        return None
    pieces: list[Piece] = [
        "These are the times of each model and each tool, added up over the whole recording."
    ]
    headers = ["Step", "Name", "Calls", "Time", "Share", "Input tokens", "Output tokens", "Cost"]
    for block in steps_view(parts.steps):
        pieces.append(replace(block, headers=headers) if isinstance(block, Table) else block)
    basis = measured_unless(parts.has_invented_answers)
    return Section("steps", "Where the time went", basis, parts.has_invented_costs, pieces)


def _outcomes(ledger: Ledger) -> Table:
    """Failed calls have their line even where there are none."""
    groups = {
        "Calls that succeeded": [Outcome.SUCCESS],
        "Calls that failed or timed out": [Outcome.FAILED, Outcome.TIMEOUT],
        "Calls that were cancelled or never ended": [Outcome.CANCELLED, Outcome.UNFINISHED],
    }
    cells = []
    for name, outcomes in groups.items():
        rows = ledger.by_outcome.filter(pl.col("outcome").is_in([one.value for one in outcomes]))
        total = rows.drop("outcome").sum().row(0, named=True)
        if rows["estimated_cost_usd"].null_count():
            total["estimated_cost_usd"] = None
        cells.append(_spent(name, total, ledger))
    return _table(cells, ledger)


def _table(cells: list[list[str]], ledger: Ledger) -> Table:
    return Table(
        ["", "Calls", "Of them, with unknown usage", "Cost" if ledger.prices else "Tokens"], cells
    )


def _spent(name: str, row: dict[str, Any], ledger: Ledger) -> list[str]:
    calls, unknown = row["call_count"], row["unknown_usage_calls"]
    if ledger.prices:
        known = row["known_cost_usd"] or Decimal(0)
        amount, is_whole = text.usd(known), row["estimated_cost_usd"] is not None
    else:
        known = (row["input_tokens"] or 0) + (row["output_tokens"] or 0)
        amount, is_whole = text.count(known), not unknown
    if calls and not is_whole:
        amount = f"at least {amount}" if known else text.UNKNOWN
    return [name, text.count(calls), text.count(unknown), amount]


def scores(parts: Parts, subject: Subject, replay: Replay) -> Section | None:
    found = replay.diagnosis.verifiers if replay.diagnosis else []
    verifiers = [verifier for verifier in found if verifier.histogram]
    if not verifiers:
        return None
    better = (
        "better answers than for worse" if subject.measure.scale else "right answers than for wrong"
    )
    used = {stage.score for stage in subject.policy.stages} - {None}
    lede = (
        f"These charts count the answers by their score, on {these_tasks(subject.row)}. A score "
        f"helps if it is higher for {better} ones."
    )
    if not used:
        lede += f" {sentence(subject.name)} uses no score."
    pieces: list[Piece] = [lede]
    for verifier in sorted(verifiers, key=lambda verifier: verifier.score not in used):
        whose = f", which {subject.name} uses" if verifier.score in used else ""
        cells = [
            [f"{cell.low:.4g} to {cell.high:.4g}", text.count(cell.right), text.count(cell.wrong)]
            for cell in verifier.histogram
        ]
        table = Table(["Score", *charts.kinds_of_answer(replay)], cells)
        draw = partial(charts.scores, replay, verifier.score)
        pieces.append(Heading(f'The score named "{verifier.score}"{whose}'))
        pieces.append(_ranking(verifier, is_graded=subject.measure.scale is not None))
        pieces.append(Figure("How many answers got each score", draw, table))
    return Section(
        "verifier",
        "The scores",
        measured_unless(parts.has_invented_answers),
        parts.has_invented_answers,
        pieces,
    )


def _ranking(verifier: Verifier, *, is_graded: bool) -> str:
    better, worse = ("better", "worse") if is_graded else ("right", "wrong")
    if verifier.auc is None:
        return f"No task has both a {better} and a {worse} answer for it to rank."
    return (
        f"Given a {better} and a {worse} answer to one task, it ranks the {better} one higher "
        f"{text.percent(100 * verifier.auc, 0)} of the time, where a coin would get 50%. That is "
        f"from the {counted(verifier.mixed_tasks, 'task')} with both."
    )
