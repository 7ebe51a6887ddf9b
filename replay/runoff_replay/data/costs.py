"""What each candidate cost, split by who would pay for it, and what a policy's calls add up to."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, Final, Literal, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from runoff_accounting.ceilings import largest_counts
from runoff_accounting.costs import copies_as_unknown, priced
from runoff_accounting.money import quotient
from runoff_accounting.prices import Tariff
from runoff_replay.arrays import Flags, Ints
from runoff_replay.data.prompts import Amounts, Prompts
from runoff_traces.base.errors import counted, listed
from runoff_traces.base.findings import Finding, gap, note, warning
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Role
from runoff_traces.tables.assembly import with_compact_nulls
from runoff_traces.tables.schema import Recording

Unit: TypeAlias = Literal["usd", "tokens", "calls"]
# Whole numbers by measure. `known` is cost, `slack` the most by which unknown usage may add to it,
# and `unknown`, `unbounded` and `unknown_output` count calls. A measure that is all 0 is left out.
Spend: TypeAlias = dict[str, NDArray[Any]]

_MOST_WEIGHT: Final = 10**6  # A cost is multiplied by a count of orders, or by n.
_CALLS_AT_ONCE: Final = 1 << 18


@dataclass(frozen=True, slots=True)
class Spending:
    """Costs in the tariff's units. Without a tariff they are tokens, or failing those, calls."""

    unit: Unit
    tariff: Tariff | None
    generation: Spend  # [candidate]
    verification: dict[str, Spend]  # [candidate], for each score.
    prompts: dict[str | None, Prompts]  # Of the generations, under None, and for each score.
    by_task: Spend  # [task]: every call that it made to answer, whichever policy would need it.
    other_calls: int  # Neither generation nor verification, so no policy's.
    unpriced_models: tuple[str, ...]
    most_choices: int  # That one recorded reply had.
    copies: int  # Replies that came from a local cache.

    def parts(self, score: str | None) -> dict[str | None, Spend]:
        """What a policy with this score pays for: generations, under None, and its verifier."""
        if score is None:
            return {None: self.generation}
        return {None: self.generation, score: self.verification.get(score, {})}

    def usd(self, units: Fraction) -> Decimal | None:
        """None where costs are not money. An expectation is a quotient; a plain sum is exact."""
        if self.tariff is None:
            return None
        amount = self.tariff.usd(units.numerator)
        return amount if units.denominator == 1 else quotient(amount, units.denominator)

    def findings(self) -> Iterator[Finding]:
        if models := self.unpriced_models:
            said = f"No price for {listed(models)}: its cost is unknown."
            yield gap("no_price", said, len(models), models)
        if self.copies:
            yield warning(
                "cached_replies",
                f"{counted(self.copies, 'reply', 'replies')} came from a cache. A policy would "
                "have to pay and wait for them, so their cost and time count as unknown.",
                self.copies,
                fix="Record again with the cache off.",
            )
        if self.most_choices > 1:
            said = (
                f"Replies had up to {self.most_choices:,} choices. The first pays for the prompt, "
                "and all are assumed to share the output equally."
            )
            fix = f"`choices={self.most_choices}` costs each policy as it would run live."
            yield note("shared_replies", said, fix=fix)
        if self.other_calls:
            said = (
                f"No policy's cost includes the {counted(self.other_calls, 'call')} outside any "
                "candidate's generation and verification."
            )
            fix = "`runoff account` counts every call."
            yield note("calls_outside_candidates", said, self.other_calls, fix=fix)


def spending_of(recording: Recording, tariff: Tariff | None, first_row: Ints) -> Spending:
    """`first_row` is each task's first row in the candidates table."""
    pool = _pools(recording)
    calls = _with_choices_shared(_with_rows(copies_as_unknown(recording.calls), first_row), pool)
    copies = int(recording.calls["cached"].sum())
    sides = [side for side in ("input_tokens", "output_tokens") if calls[side].count()]
    unit: Unit = "calls"
    if tariff:
        unit = "usd"
    elif sides:
        unit = "tokens"
    measures, unpriced = _measured(calls, tariff, unit, sides)
    size = recording.candidates.height
    task = calls["task"].to_numpy()
    row = calls["row"].fill_null(0).to_numpy()
    in_a_step = pl.col("launch").is_not_null() & pl.col("role").is_not_null()

    def summed(which: pl.Expr) -> Spend:
        return _summed(measures, calls.select(in_a_step & which).to_series(), row, size)

    def cost_of(some: pl.DataFrame) -> Amounts:
        return _measured(some, tariff, unit, sides)[0].get("known", np.zeros(some.height, int))

    def prompts(which: pl.Expr, spend: Spend) -> Prompts:
        own = calls.lazy().filter(in_a_step & which)
        return Prompts(own, pool, spend.get("known", np.zeros(size, int)), cost_of)

    generating = pl.col("role") == Role.GENERATION.value
    generation = summed(generating)
    by_task = _summed(measures, _to_answer(recording, calls), task, recording.tasks.height)
    silent = np.bincount(task, minlength=recording.tasks.height) == 0
    _add_unknown(generation, silent[recording.candidates["task"].to_numpy()])
    _add_unknown(by_task, silent)
    verifying, serving = pl.col("role") == Role.VERIFICATION.value, _verifiers(recording.scores)
    verification = {score: summed(verifying & serves) for score, serves in serving.items()}
    by_part = {None: prompts(generating, generation)} | {
        score: prompts(verifying & serves, verification[score]) for score, serves in serving.items()
    }
    return Spending(
        unit=unit,
        tariff=tariff,
        generation=generation,
        verification=verification,
        prompts=by_part,
        by_task=by_task,
        other_calls=calls.select((~in_a_step).sum()).item(),
        unpriced_models=unpriced,
        most_choices=_most_choices(calls),
        copies=copies,
    )


def _with_rows(calls: pl.DataFrame, first_row: Ints) -> pl.DataFrame:
    """Add the `row` of each call's candidate."""
    return calls.with_columns(row=pl.lit(pl.Series(first_row)).gather("task") + pl.col("launch"))


def _pools(recording: Recording) -> Ints:
    """For each candidate, a number for its task and arm."""
    arm = pl.col("arm").cast(pl.String).rank("dense").fill_null(0).cast(pl.Int64)
    return (
        recording.candidates.select(pl.col("task") * (arm.max() + 1) + arm).to_series().to_numpy()
    )


def _summed(measures: Spend, which: pl.Series, place: Ints, size: int) -> Spend:
    """The measures of some calls, each added up at its place."""
    chosen = np.flatnonzero(which.fill_null(False).to_numpy())
    spend = {}
    for name, values in measures.items():
        if (part := values[chosen]).any():
            spend[name] = np.zeros(size, values.dtype)
            np.add.at(spend[name], place[chosen], part)
    return spend


def _to_answer(recording: Recording, calls: pl.DataFrame) -> pl.Series:
    """Whether a call was made before its task was answered, and not to explore or to rescore."""
    served = recording.tasks["served_candidates"].gather(calls["task"])
    return ~((calls["launch"] >= served).fill_null(False) | calls["rescored"].fill_null(False))


def _add_unknown(spend: Spend, silent: Flags) -> None:
    """A task with no recorded call was not answered for free."""
    if silent.any():
        for name in ("unknown", "unbounded", "unknown_output"):
            spend[name] = spend.get(name, 0) + silent.astype(np.int64)


def _measured(
    calls: pl.DataFrame, tariff: Tariff | None, unit: Unit, sides: list[str]
) -> tuple[Spend, tuple[str, ...]]:
    """Each call's measures, and the models that have no price."""
    like, measures, slices = largest_counts(calls), _measures(calls, unit, sides), []
    model = pl.coalesce("model", "requested_model").cast(pl.String)
    # A call that failed before it named a model lacks usage, and no price would mend that.
    lacks_price = ~pl.col("has_price") & (model.is_not_null() | pl.col("usage_known"))
    names = model.filter(lacks_price).unique().fill_null("an unnamed model")
    unpriced: set[str] = set()
    for some in calls.iter_slices(_CALLS_AT_ONCE):
        if tariff or len(sides) == 2:
            some = priced(some, tariff, like)
        if tariff:
            unpriced.update(some.select(names).to_series())
        slices.append(
            with_compact_nulls(
                some.select(**measures).select(
                    pl.when(pl.all().cast(pl.Int128) != 0).then(pl.all())
                )
            )
        )
    return _whole_numbers(pl.concat(slices)) if slices else {}, tuple(sorted(unpriced))


def _measures(calls: pl.DataFrame, unit: Unit, sides: list[str]) -> dict[str, pl.Expr]:
    # A source that never gives one of the two counts is costed on the other.
    reported = pl.col(sides[0]).is_not_null() if len(sides) == 1 else pl.col("usage_known")
    if unit == "usd":
        known, bound, certain = pl.col("known_units"), pl.col("bound_units"), pl.col("cost_known")
    elif unit == "tokens":
        known, certain = pl.sum_horizontal(sides), reported
        bound = pl.col("most_input_tokens") + pl.col("most_output_tokens")
        if len(sides) == 1:
            bound = pl.lit(calls[sides[0]].max())
    else:
        known = bound = pl.repeat(1, pl.len())
        certain = pl.repeat(True, pl.len())
    return {
        "known": known,
        "slack": pl.when(~certain).then(bound - known),
        "unknown": ~certain,
        "unbounded": ~certain & bound.is_null(),
        "output_tokens": pl.col("output_tokens"),
        "unknown_output": ~reported | pl.col("output_tokens").is_null(),
    }


def _whole_numbers(measures: pl.DataFrame) -> Spend:
    """As int64 where no weighted sum can overflow, and as Python's integers otherwise."""
    arrays = {}
    for column in measures:
        if total := int(column.cast(pl.Int128).sum()):
            filled = column.fill_null(strategy="zero")
            fits = total * _MOST_WEIGHT < 2**63
            arrays[column.name] = (
                filled.cast(pl.Int64).to_numpy() if fits else np.array(filled.to_list(), object)
            )
    return arrays


def _verifiers(scores: pl.DataFrame) -> dict[str, pl.Expr]:
    """For each score, the verification calls that it needs.

    One that failed before it named its verifier may have been for any score that has a verifier.
    """
    pairs = scores.select("name", "verifier").unique().cast(pl.String).rows()
    unnamed = {DEFAULT_SCORE} - {verifier for _, verifier in pairs}
    needed: dict[str, set[str]] = {name: set() for name, _ in pairs}
    for name, verifier in pairs:
        needed[name] |= {verifier, *unnamed} if verifier else set()
    verifier = pl.col("verifier").cast(pl.String).fill_null(DEFAULT_SCORE)
    return {name: verifier.is_in(list(own)) for name, own in needed.items()}


def _most_choices(calls: pl.DataFrame) -> int:
    """The calls must be in the order that `_with_choices_shared` leaves."""
    runs = calls["usage_shared"].fill_null(False).rle().struct.unnest()
    return 1 + int(runs.filter("value").select(pl.col("len").max()).item() or 0)


def _with_choices_shared(calls: pl.DataFrame, pool: Ints) -> pl.DataFrame:
    """Share the output of a reply with several choices equally among them. The first pays input."""
    if not calls["usage_shared"].any():
        return calls
    is_choice = pl.col("usage_shared").fill_null(False)
    reply = ("task", "role", (~is_choice).cum_sum())
    stated = pl.col("stated_cost_usd").first().over(reply)
    share = pl.col("output_tokens").sum() // pl.len()
    output = (
        pl.when(is_choice)
        .then(share)
        .otherwise(pl.col("output_tokens").sum() - share * (pl.len() - 1))
    )
    in_pool = pl.lit(pl.Series(pool)).gather("row")
    return calls.sort("task", "role", in_pool, "launch", maintain_order=True).with_columns(
        pl.when(pl.col("output_tokens").is_not_null())
        .then(output.over(reply))
        .alias("output_tokens"),
        pl.col("model", "requested_model").first().over(reply),
        # A cost that was stated for the reply covers all of its choices.
        pl.when(is_choice)
        .then(stated - stated)
        .otherwise("stated_cost_usd")
        .alias("stated_cost_usd"),
    )
