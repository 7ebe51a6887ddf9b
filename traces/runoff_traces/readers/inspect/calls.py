"""The model calls in one sample of an Inspect log."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Final

import msgspec

from runoff_traces.base.errors import InputError
from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.service_tiers import tier_named
from runoff_traces.format.vocabulary import (
    DEFAULT_SCORE,
    MAX_TOKENS,
    Outcome,
    Role,
    UsageProvenance,
)
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.schema import EXTRA_COLUMNS
from runoff_traces.usage.fields import field, list_field, text_field
from runoff_traces.usage.replies import Reply
from runoff_traces.usage.rows import Row, call_rows

if TYPE_CHECKING:
    from inspect_ai.event import ModelEvent
    from inspect_ai.log import EvalSample

_MOST_RETRIES: Final = 10_000
# The others ignore Inspect's `batch` setting.
_WITH_BATCHES: Final = ("anthropic", "google", "grok", "openai", "together")
_FROM_REPLY: Final = "from_reply"  # Of a row: its usage is the provider's, not Inspect's summary.


def calls(path: Path, sample: EvalSample, names: Names) -> list[Row]:
    """The sample's calls, each with the tools that ran after it."""
    made: list[Row] = []
    tools: dict[int, list[Row]] = defaultdict(list)
    for row in _calls_and_tools(path, sample, names):
        if "tool" in row:
            tools[max(len(made) - 1, 0)].append({"name": row["tool"], "ms": row["ms"]})
        else:
            made.append(row)
    for at, row in enumerate(made):
        row["tool_spans"] = msgspec.json.encode(tools[at]).decode() if at in tools else None
    return made


def _calls_and_tools(path: Path, sample: EvalSample, names: Names) -> Iterator[Row]:
    """Calls made while scoring make the label. They are paid for, but no policy would make them."""
    began = sample.events[0].timestamp if sample.events else None

    def offset_ms(moment: datetime | None) -> float | None:
        return (moment - began).total_seconds() * 1000 if moment and began else None

    is_scoring = False
    for event in sample.events:
        if event.event in ("span_begin", "step"):
            is_scoring = is_scoring or getattr(event, "type", None) in ("scorer", "scorers")
        if event.event == "tool" and not is_scoring and getattr(event, "agent", None) is None:
            began_ms, ended_ms = offset_ms(event.timestamp) or 0, offset_ms(event.completed)
            yield {"tool": event.function, "ms": None if ended_ms is None else ended_ms - began_ms}
        if event.event != "model":
            continue
        role = _role(event, is_scoring, names)
        call = {
            "role": role,
            "verifier": DEFAULT_SCORE if role is Role.VERIFICATION else None,
            "provider": event.model.partition("/")[0] if "/" in event.model else None,
            "model": event.model,
            "requested_model": event.model.rpartition("/")[2],
            "start_ms": offset_ms(event.timestamp),
            "end_ms": offset_ms(event.completed),
            "rescored": False,
            "max_output_tokens": event.config.max_tokens,
            "usage_provenance": UsageProvenance.PROVIDER,
        }
        retries = event.retries or 0
        summary = event.output.usage.model_dump() if event.output.usage else {}
        counts = [n for n in (*summary.values(), event.config.max_tokens) if type(n) is int]
        if not 0 <= retries <= _MOST_RETRIES or any(not -1 <= n <= MAX_TOKENS for n in counts):
            raise InputError(f"{path}: sample {sample.id} has a call with an impossible count.")
        # Retries are made inside the provider's client, and the log only counts them.
        instant = {"usage_known": False, "end_ms": call["start_ms"]}
        for attempt in range(1, retries + 1):
            yield call | instant | {"attempt": attempt, "outcome": Outcome.FAILED}
        call |= {"attempt": retries + 1, "outcome": _outcome(event), "usage_known": bool(summary)}
        own, *side_calls = (call | _named(row, call) for row in _billed(event, summary))
        if event.cache != "read":
            yield from (row | {"end_ms": call["start_ms"]} for row in side_calls)
        ended = finish_reason(event.output.stop_reason) if event.output.choices else None
        yield own | {"finish_reason": ended, "cached": event.cache == "read" or None}


def with_unlogged_terms(every_call: Sequence[Row]) -> list[Row]:
    """Inspect logs only a sample's first few replies, and its summary of the rest has only counts.

    So where the logged replies had other charges or rates, the rest may have had them too.
    """
    tiers, charged = defaultdict(set), set()
    for call in every_call:
        if call.get(_FROM_REPLY):
            tiers[call["model"]].add(call.get("service_tier"))
            if any(call.get(name) for name in ("surcharged", "other_counts", *EXTRA_COLUMNS)):
                charged.add(call["model"])

    def completed(call: Row) -> Row:
        if call.get(_FROM_REPLY) or not (seen := tiers.get(call["model"])):
            return call
        tier = call.get("service_tier") or (next(iter(seen)) if len(seen) == 1 else "not logged")
        is_charged = call.get("surcharged") or call["model"] in charged
        return call | {"service_tier": tier, "surcharged": is_charged or None}

    return list(map(completed, every_call))


def _billed(event: ModelEvent, summary: Row) -> list[Row]:
    """The call, and then those that other models made for it."""
    summed = Reply.whole({"usage": summary})
    reply = Reply.whole(event.call.response if event.call else None)
    fallback = getattr(event.output, "fallback", None)
    about = field(fallback, "metadata")
    tokens = [usage.tokens for usage in (reply.usage, *reply.side_calls)]
    # One event may add up several requests, and then the reply that it keeps is only one of them.
    is_whole = summed.usage.tokens in (tokens[0], tuple(map(sum, zip(*tokens, strict=True))))
    rows: list[Row]
    if reply.figures and is_whole:
        reply.model = None  # Inspect's name for it also says who sells it.
        rows = [row | {_FROM_REPLY: True} for row in call_rows(reply)]
    elif parts := list_field(about, "served_usage"):
        rows = [row for part in reversed(parts) for row in call_rows(Reply.whole(part))]
    else:
        summed.model = text_field(fallback, "fallback_model")
        summed.iterations = list_field(about, "iterations")
        rows = call_rows(summed)
        rows[0]["surcharged"] = _used_hosted_tool(event) or None
    if event.config.batch and event.model.partition("/")[0] in _WITH_BATCHES:
        for row in rows:
            row["service_tier"] = tier_named("batch", *(row["service_tier"] or "").split("+"))
    return rows


def _named(row: Row, call: Row) -> Row:
    """What a row knows, with its model named as Inspect would. Its price is that model's alone."""
    known = {name: value for name, value in row.items() if value is not None}
    if "stated_cost_usd" in known:
        known["stated_cost_usd"] = Decimal(known["stated_cost_usd"])
    if "model" not in known:
        return known
    name = known["model"].rpartition("/")[2]
    return known | {"model": f"{call['provider']}/{name}", "requested_model": name}


def _used_hosted_tool(event: ModelEvent) -> bool:
    """Whether the provider searched or ran code, for which it charges by the use."""
    parts = (
        part for choice in event.output.choices for part in list_field(choice.message, "content")
    )
    return any(field(part, "tool_type") in ("web_search", "code_execution") for part in parts)


def _role(event: ModelEvent, is_scoring: bool, names: Names) -> Role | None:
    if event.role in names.verifier_roles:
        return Role.VERIFICATION
    if is_scoring:
        return None
    if event.role and not names.verifier_roles:
        return Role.VERIFICATION
    return Role.GENERATION


def _outcome(event: ModelEvent) -> Outcome:
    if event.error:
        return Outcome.FAILED
    return Outcome.CANCELLED if event.pending else Outcome.SUCCESS
