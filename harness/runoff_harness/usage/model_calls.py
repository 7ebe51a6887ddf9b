"""The model calls that an attempt held, each counted once however many layers reported it."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from msgspec import Struct

from runoff_harness.usage.bounds import NO_LIMITS, Limits
from runoff_harness.usage.handle import AttemptHandle
from runoff_harness.usage.pricing import Pricing
from runoff_harness.usage.reconciling import SeenRequest, reconcile
from runoff_harness.usage.request import Request
from runoff_traces.base.documents import money_text
from runoff_traces.format import vocabulary as v
from runoff_traces.usage.counts import FREE, UNKNOWN, Usage
from runoff_traces.usage.replies import Reply


class ModelCall(Struct):
    usage: Usage
    limits: Limits
    cost_usd: Decimal | None  # Of what is known to have been used. None without a price.
    exact: bool = False  # The cost is the whole of it, and not a lower bound.
    rejected: bool = False
    reply: Reply | None = None
    request: Request | None = None  # Only where it was seen on the wire.

    @property
    def name(self) -> str:
        operation = self.request.operation if self.request else "chat"
        return span_name(operation, self.limits.model or self.usage.model)

    def attributes(self) -> dict[str, Any]:
        usage, limits, reply, request = self.usage, self.limits, self.reply, self.request
        attributes: dict[str, Any] = {}
        known = usage.known
        if request:
            attributes[v.OPERATION] = request.operation
        elif usage.model or limits.model or usage.input_tokens or not known:
            attributes[v.OPERATION] = "chat"
        if limits.model:
            attributes[v.REQUEST_MODEL] = limits.model
        if usage.model:
            attributes[v.RESPONSE_MODEL] = usage.model
        if usage.input_tokens is not None:
            attributes[v.INPUT_TOKENS] = usage.input_tokens
        if usage.output_tokens is not None:
            attributes[v.OUTPUT_TOKENS] = usage.output_tokens
        if limits.max_output_tokens is not None:
            attributes[v.MAX_OUTPUT_TOKENS] = limits.max_output_tokens
        if limits.max_input_tokens is not None and not known:
            attributes[v.MAX_INPUT_TOKENS] = limits.max_input_tokens
        if self.exact:
            attributes[v.COST_USD] = money_text(self.cost_usd)
        if usage.cache_read_tokens:
            attributes[v.CACHE_READ_TOKENS] = usage.cache_read_tokens
        if usage.cache_write_tokens:
            attributes[v.CACHE_WRITE_TOKENS] = usage.cache_write_tokens
        if usage.reasoning_tokens:
            attributes[v.REASONING_TOKENS] = usage.reasoning_tokens
        if request and request.url:
            attributes[v.PROVIDER] = request.provider
        if reply is not None:
            if reply.id:
                attributes[v.RESPONSE_ID] = reply.id
            if reply.finish_reasons:
                attributes[v.FINISH_REASONS] = tuple(map(str, filter(None, reply.finish_reasons)))
            if reply.tools:
                attributes[v.TOOLS_CALLED] = ",".join(reply.tools)
            if reply.shared:
                attributes[v.USAGE_SHARED] = True
        if self.rejected:
            attributes[v.REJECTED] = True
        if limits.service_tier and not known:  # It may have been served at the tier it asked for.
            attributes[v.SERVICE_TIER] = limits.service_tier
        if usage.has_terms:
            attributes |= _terms(usage)
        return attributes


def span_name(operation: str, model: str | None) -> str:
    """The name of a request's span, by the GenAI conventions."""
    return f"{operation} {model or ''}".rstrip()


def _terms(usage: Usage) -> dict[str, Any]:
    terms = {
        v.USAGE_PARTIAL: usage.partial,
        v.USAGE_SURCHARGED: usage.surcharged,
        v.USAGE_SUMMED: usage.summed if usage.summed > 1 else None,
        v.USAGE_OTHER: usage.other_counts_text,
        v.MAX_INPUT_TOKENS: usage.most_input_tokens,
        v.SERVICE_TIER: usage.service_tier,
        v.SPEED: usage.speed,
        v.PROCESSING: usage.processing,
        v.REPORTED_COST_USD: money_text(usage.cost_usd),
        v.CACHED: usage.cached,
    }
    terms |= {v.USAGE_UNIT_PREFIX + unit: count for unit, count in usage.units.items()}
    return {name: value for name, value in terms.items() if value}


def priced(
    pricing: Pricing,
    usage: Usage,
    limits: Limits = NO_LIMITS,
    reply: Reply | None = None,
    request: Request | None = None,
    rejected: bool = False,
) -> ModelCall:
    """A model call, with its cost at the run's prices."""
    if request:
        pricing.note_model(usage.model, limits.model, request.url or None)
        rejected = request.rejected
    if (cost := pricing.cost(usage, limits.model)) is None:
        return ModelCall(usage, limits, None, False, rejected, reply, request)
    exact = cost.is_exact and (usage.known or usage.cost_usd is not None)
    return ModelCall(usage, limits, cost.usd, exact, rejected, reply, request)


def calls_of_request(request: Request, pricing: Pricing) -> list[ModelCall]:
    """A request, and the calls that its server made for it."""
    return _billed(pricing, request.usage, request.limits, request.reply, request)


def _billed(
    pricing: Pricing, usage: Usage, limits: Limits, reply: Reply, request: Request | None = None
) -> list[ModelCall]:
    """A reply's own call, and then its side calls. Each has the price of the model that made it."""
    own = replace(limits, model=reply.fallback_model) if reply.fallback_model else limits
    calls = [priced(pricing, usage, own, reply, request)]
    for side_call in reply.side_calls:
        most = Limits(model=side_call.model or limits.model)
        if side_call.may_be_free:
            most = replace(most, max_output_tokens=0)
        pricing.note_model(most.model, None, request.url if request else None)
        calls.append(priced(pricing, side_call, most))
    return calls


def watched_calls(
    call: AttemptHandle, planned: Limits, pricing: Pricing, instrumented: Sequence[Usage] = ()
) -> list[ModelCall]:
    """An attempt's requests, and whatever its code reported that they do not account for.

    `instrumented` is the usage of other requests, which a library's spans report.
    """
    requests = call.requests
    # A model that the code declared may be the name under which the price is listed.
    only_model = planned.model if len({request.limits.model for request in requests}) == 1 else None
    seen = []
    for position, request in enumerate(requests):
        declared = call.declared[position] if position < len(call.declared) else planned
        limits = request.limits.filled_from(declared)
        if only_model and only_model != limits.model:
            limits = replace(limits, model=only_model)
        seen.append(SeenRequest(request, request.usage, limits, request.reply))
    further = reconcile(seen, call.reported.replies, instrumented) if call.reported.replies else []
    calls = []
    for each in seen:
        calls += _billed(pricing, each.usage, each.limits, each.reply, each.request)
    for reply in further:
        calls += _calls_of_reply(reply, planned, pricing)
    return calls


def reported_calls(
    call: AttemptHandle, planned: Limits, pricing: Pricing, *, cut_short: bool, rejected: bool
) -> list[ModelCall]:
    """The calls of an attempt that made no request that we saw. There is at least one.

    A declared request that no usage answers is a call of unknown usage. If the attempt ended by
    being `rejected`, the last of them is free.
    """
    declared = call.declared.copy()
    calls = []
    for reply in call.reported.replies:
        calls += _calls_of_reply(reply, _take(declared, reply) if declared else planned, pricing)
    # If its last reply was whole, what was cut short was another call.
    hides_call = (
        cut_short
        and not call.declared
        and calls
        and calls[-1].usage.known
        and calls[-1].usage.input_tokens
    )
    if hides_call or not (calls or declared):
        declared.append(planned)
    for position, limits in enumerate(declared, 1):
        if rejected and position == len(declared):
            calls.append(priced(pricing, FREE, limits, rejected=True))
        else:
            calls.append(priced(pricing, UNKNOWN, limits))
    return calls


def _calls_of_reply(reply: Reply, limits: Limits, pricing: Pricing) -> list[ModelCall]:
    if reply.requested_model:
        limits = replace(limits, model=reply.requested_model)
    return _billed(pricing, reply.usage, limits, reply)


def _take(declared: list[Limits], reply: Reply) -> Limits:
    """Replies may come out of order. One that names its model begins with the name requested."""
    model = reply.usage.model or ""
    named = (i for i, limits in enumerate(declared) if model.startswith(limits.model or ""))
    return declared.pop(next(named, 0))


def total(calls: list[ModelCall]) -> ModelCall:
    """Several calls as one, for a span whose children tell them apart."""
    usages = [call.usage for call in calls]
    read = sum(usage.cache_read_tokens or 0 for usage in usages)
    written = sum(usage.cache_write_tokens or 0 for usage in usages)
    models = {usage.model for usage in usages}
    usage = Usage(
        input_tokens=max(sum(usage.input_tokens or 0 for usage in usages), read + written),
        output_tokens=sum(usage.output_tokens or 0 for usage in usages),
        cache_read_tokens=read,
        cache_write_tokens=written,
        model=models.pop() if len(models) == 1 else None,
        partial=not all(usage.known for usage in usages),
        surcharged=any(usage.surcharged for usage in usages),
    )
    return ModelCall(usage, NO_LIMITS, None)
