"""The model calls in one sample of an Inspect log."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from runoff_traces.base.errors import InputError
from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.vocabulary import (
    DEFAULT_SCORE,
    MAX_TOKENS,
    Outcome,
    Role,
    UsageProvenance,
)
from runoff_traces.tables.mapping import Names

if TYPE_CHECKING:
    from inspect_ai.event import ModelEvent
    from inspect_ai.log import EvalSample
    from inspect_ai.model import ModelUsage

Row = dict[str, Any]
_MOST_RETRIES: Final = 10_000


def calls(path: Path, sample: EvalSample, names: Names) -> Iterator[Row]:
    """Calls made while scoring make the label. They are paid for, but no policy would make them."""
    began = sample.events[0].timestamp if sample.events else None

    def offset_ms(moment: datetime | None) -> float | None:
        return (moment - began).total_seconds() * 1000 if moment and began else None

    is_scoring = False
    for event in sample.events:
        if event.event in ("span_begin", "step"):
            is_scoring = is_scoring or getattr(event, "type", None) in ("scorer", "scorers")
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
        tokens = _tokens(event.output.usage) if event.output.usage else {}
        counts = [*tokens.values(), event.config.max_tokens]
        if not 0 <= retries <= _MOST_RETRIES or any(abs(n or 0) > MAX_TOKENS for n in counts):
            raise InputError(f"{path}: sample {sample.id} has a call with an impossible count.")
        # Retries are made inside the provider's client, and the log only counts them.
        lost = {"outcome": Outcome.FAILED, "usage_known": False, "end_ms": call["start_ms"]}
        for attempt in range(1, retries + 1):
            yield call | lost | {"attempt": attempt}
        ended = finish_reason(event.output.stop_reason) if event.output.choices else None
        yield {
            **call,
            **tokens,
            "attempt": retries + 1,
            "outcome": _outcome(event),
            "finish_reason": ended,
            "usage_known": bool(tokens),
            "cached": event.cache == "read" or None,
        }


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


def _tokens(usage: ModelUsage) -> Row:
    """Whether the input count includes cached tokens changed in February 2026. The total tells.

    What the total holds beyond input and output is reasoning, which is billed as output.
    """
    read, written = usage.input_tokens_cache_read, usage.input_tokens_cache_write
    cached = (read or 0) + (written or 0)
    unexplained = usage.total_tokens - usage.input_tokens - usage.output_tokens
    leaves_no_room = 0 <= unexplained < cached or unexplained == usage.reasoning_tokens != cached
    includes_cached = usage.input_tokens >= cached and leaves_no_room
    input_tokens = usage.input_tokens if includes_cached else usage.input_tokens + cached
    return {
        "input_tokens": input_tokens,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "output_tokens": max(usage.output_tokens, usage.total_tokens - input_tokens),
    }
