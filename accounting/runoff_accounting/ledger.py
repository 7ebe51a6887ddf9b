"""What a recording cost, in all and by task, role, model, arm and outcome."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, Final, cast

import msgspec
import polars as pl

from runoff_accounting.ceilings import largest_counts
from runoff_accounting.prices import Prices, Tariff
from runoff_accounting.steps import BY_STEP, step_of_call, with_tools
from runoff_accounting.sums import (
    ADDED,
    ADDED_FOR_TOTALS,
    COUNTS,
    IN_FULL,
    KNOWN,
    SHARES,
    in_dollars,
    slice_sums,
    sum_in_full,
)
from runoff_accounting.unknowns import (
    cut_off_replies,
    has_output_only,
    unknown_costs,
    unknown_counts,
    unused_replies,
)
from runoff_traces.base.documents import Result, money_text
from runoff_traces.base.errors import InputError
from runoff_traces.base.findings import Finding
from runoff_traces.base.workers import map_frames
from runoff_traces.format.vocabulary import Split
from runoff_traces.tables.schema import IS_TASK, Origin, Recording, task_slices, task_values

MOST_UNKNOWN_LISTED: Final = 1_000
_SLICE_CALLS: Final = 65_000

_COST_SCOPE: Final = "every recorded call, whatever its outcome and under every policy"
_LATENCY_SCOPE: Final = "wall time is as recorded; a replayed deadline is a cut-off, not a latency"


class Totals(msgspec.Struct, frozen=True, kw_only=True):
    """Token counts and `known_cost_usd` cover what was reported, so they are lower bounds."""

    call_count: int
    unknown_usage_calls: int
    unpriced_calls: int
    rejected_calls: int  # Turned away before any work. They are in `call_count`, and cost nothing.
    cached_calls: int  # Answered by a local cache. The same holds for them.
    calls_outside_tasks: int  # They are in every total, and in no row of `tasks`.
    cut_off_replies: int  # Cut off, filtered or aborted. They are paid for, and have no answer.
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    known_cost_usd: Decimal | None  # None where no call has a price.
    estimated_cost_usd: Decimal | None  # None unless the ledger is complete.
    reported_cost_usd: Decimal | None  # The sum of the costs that replies stated, if any did.
    upper_bound_usd: Decimal | None  # None where calls may be missing, or one has no ceiling.
    upper_bound_assumed: bool  # It rests on like calls, and not on the requests' token limits.
    verification_cost_usd: Decimal | None  # None unless known in full, as are the next two.
    failed_call_cost_usd: Decimal | None
    cancelled_call_cost_usd: Decimal | None
    recorded_wall_ms: float | None  # Summed over tasks.
    summed_call_ms: float | None
    queue_wait_ms: float | None


@dataclass(frozen=True, kw_only=True)
class Ledger(Result):
    """Every call's cost. In the frames, money is an exact Decimal column, and null is unknown."""

    origin: Origin
    prices: Prices | None
    complete: bool  # No call is missing, and each has its usage and, given prices, a price.
    totals: Totals
    tasks: pl.DataFrame
    timing_samples: pl.DataFrame  # Tasks run again only to be timed. They are in `totals`.
    by_role: pl.DataFrame
    by_model: pl.DataFrame
    by_arm: pl.DataFrame  # Empty where the source has no arms.
    by_outcome: pl.DataFrame
    by: str | None  # What `by_value` splits the calls by: a column of the tasks, or "step".
    by_value: pl.DataFrame
    unknown_calls: pl.DataFrame  # Those without usage or without a price.
    usage_provenance: Mapping[str, int]
    findings: Sequence[Finding]
    input_sha256: Mapping[str, str]
    policies: Sequence[Any] = ()  # The deadline table, where there are policies and labels.

    @property
    def problems(self) -> tuple[str, ...]:
        """Why the ledger is not complete."""
        return tuple(str(finding) for finding in self.findings if finding.is_gap)

    @property
    def tasks_cost_usd(self) -> Decimal | None:
        """The cost of the tasks, without timing samples. None unless the ledger has it in full."""
        if self.totals.estimated_cost_usd is None:
            return None
        return cast(Decimal, self.tasks["known_cost_usd"].sum())

    def contents(self) -> dict[str, Any]:
        totals = msgspec.structs.asdict(self.totals)
        return {
            "kind": self.origin.kind,
            "complete": self.complete,
            "problems": self.problems,
            "notes": [str(finding) for finding in self.findings if not finding.is_gap],
            "totals": {k: money_text(v) if k.endswith("_usd") else v for k, v in totals.items()},
            "currency": self.prices and self.prices.currency,
            "price_provenance": self.prices and self.prices.price_provenance,
            "price_date": self.prices and self.prices.price_date,
            "price_source": self.prices and self.prices.source,
            "usage_provenance": self.usage_provenance,
            "cost_scope": _COST_SCOPE,
            "latency_scope": _LATENCY_SCOPE,
            "by_role": self.by_role,
            "by_model": self.by_model,
            "by_arm": self.by_arm,
            "by_outcome": self.by_outcome,
            "by": self.by,
            "by_value": self.by_value,
            "unknown_calls": self.unknown_calls.head(MOST_UNKNOWN_LISTED),
            "tasks": self.tasks,
            "timing_samples": self.timing_samples,
            "policies": self.policies,
            "input_sha256": self.input_sha256,
        }


def ledger(
    recording: Recording,
    tariff: Tariff | None,
    executor: Executor | None = None,
    by: str | None = None,
) -> Ledger:
    """Price every call. Without a tariff, the cost is the token counts.

    Raises InputError if no task has a value for the column `by`.
    """
    origin = recording.origin
    output_only = has_output_only(recording.calls)
    like = largest_counts(recording.calls)
    by_step = by == BY_STEP and not _has_task_column(recording, BY_STEP)
    by_call = step_of_call(recording) if by_step else None
    work = partial(slice_sums, tariff=tariff, like=like, output_only=output_only, by_call=by_call)
    values = task_values(recording, by) if by and not by_step else pl.lit(None, pl.String)
    described = recording.tasks.select("task", "task_id", "whole", "wall_ms", by=values)
    slices = map_frames(work, _slices(described, recording.calls), executor)
    tasks, kinds, unknown = (pl.concat(sums[part] for sums in slices) for part in range(3))
    cut_off = cut_off_replies(recording)
    findings = list(origin.findings)
    findings += tariff.findings if tariff else unknown_counts(recording.calls)
    findings += unknown_costs(unknown, tariff, output_only)
    findings += unused_replies(recording, cut_off)

    def split_by(column: str, *, if_any: bool = False) -> pl.DataFrame:
        own = kinds.clear() if if_any and not kinds[column].count() else kinds
        sums = own.group_by(column).agg(*ADDED, sum_in_full(pl.col("summed_ms")).round(4))
        return sums.sort(column, nulls_last=True).select(
            column,
            pl.col(COUNTS),
            known_cost_usd=in_dollars(KNOWN, tariff),
            estimated_cost_usd=in_dollars(pl.when(not origin.gaps).then(IN_FULL), tariff),
            **({"summed_ms": pl.col("summed_ms")} if column == "by" else {}),
        )

    reported = kinds.filter(pl.col("call_count") > pl.col("unknown_usage_calls"))
    provenances = reported.group_by("usage_provenance").agg(
        (pl.col("call_count") - pl.col("unknown_usage_calls")).sum()
    )
    is_task = recording.tasks.select(IS_TASK).to_series()
    is_timing = recording.tasks["split"].eq_missing(Split.TIMING.value)
    return Ledger(
        origin=origin,
        prices=tariff.prices if tariff else None,
        complete=not any(finding.is_gap for finding in findings),
        totals=_totals(recording, kinds, tasks, tariff, cut_off.height),
        tasks=tasks.filter(is_task & ~is_timing),
        timing_samples=tasks.filter(is_timing),
        by_role=split_by("role"),
        by_model=split_by("model"),
        by_arm=split_by("arm", if_any=True),
        by_outcome=split_by("outcome"),
        by=by,
        by_value=with_tools(recording, split_by("by")) if by_step else split_by("by", if_any=True),
        unknown_calls=unknown,
        usage_provenance=dict(sorted(provenances.iter_rows())),
        findings=tuple(findings),
        input_sha256=origin.input_sha256,
    )


def _has_task_column(recording: Recording, column: str) -> bool:
    with suppress(InputError):
        task_values(recording, column)
        return True
    return False


def _slices(
    tasks: pl.DataFrame, every_call: pl.DataFrame
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Some whole tasks at a time, with their calls."""
    first = 0
    *earlier, last = task_slices(every_call, _SLICE_CALLS)
    for calls in earlier:
        stop = calls["task"][-1] + 1
        yield tasks[first:stop], calls
        first = stop
    yield tasks[first:], last


def _totals(
    recording: Recording,
    kinds: pl.DataFrame,
    tasks: pl.DataFrame,
    tariff: Tariff | None,
    cut_off: int,
) -> Totals:
    is_whole = not recording.origin.gaps

    def in_full(calls: pl.DataFrame) -> int | None:
        amount: int | None = calls.select(ADDED).select(IN_FULL).item()
        return amount if is_whole else None

    sums = kinds.select(ADDED_FOR_TOTALS)
    is_bounded = is_whole and not sums["unbounded_calls"].item()
    units = {
        "known_cost_usd": sums.select(KNOWN).item(),
        "estimated_cost_usd": in_full(kinds),
        "upper_bound_usd": sums["bound_units"].item() if is_bounded else None,
        **{name: in_full(kinds.filter(share)) for name, share in SHARES.items()},
    }
    if not kinds["role"].count():
        units["verification_cost_usd"] = None
    times = sum_in_full(pl.col("recorded_wall_ms", "summed_call_ms", "queue_wait_ms")).round(4)
    amounts: dict[str, Any] = {
        name: tariff.usd(amount) if tariff and amount is not None else None
        for name, amount in units.items()
    }
    stated = recording.calls["stated_cost_usd"].drop_nulls()
    return Totals(
        calls_outside_tasks=int(tasks["call_count"].filter(recording.tasks["outside"]).sum()),
        cut_off_replies=cut_off,
        reported_cost_usd=Decimal(money_text(cast(Decimal, stated.sum())) or 0)
        if len(stated)
        else None,
        upper_bound_assumed=sums["bound_assumed"].item() > 0,
        **sums.select(*COUNTS, "unpriced_calls").row(0, named=True),
        **tasks.filter(pl.col("call_count") > 0).select(times).row(0, named=True),
        **amounts,
    )
