"""A usage object's figures and terms, as a Usage that means the same for every provider.

Providers disagree on what a count includes. genai-prices can read most of their objects too, but it
must be told the provider, and its catalogue takes a second to load. The tests hold this module
against it.
"""

from decimal import Decimal
from typing import Any, Final

from runoff_traces.format.service_tiers import STANDARD_TIERS
from runoff_traces.format.units import UNITS
from runoff_traces.format.vocabulary import MAX_TOKENS
from runoff_traces.usage.counts import Usage, as_dollars
from runoff_traces.usage.fields import field, text_field
from runoff_traces.usage.figures import OTHER, Figures

_LIFETIMES: Final = ("written_briefly", "cache_write_1h_tokens", "cache_write_12h_tokens")
_MOST_REQUESTS: Final = 10**9
_XAI_TICKS_A_DOLLAR: Final = 10**10


def usage_of(figures: Figures, model: str | None, **terms: Any) -> Usage:
    """The figures with cached tokens as part of the input, and reasoning as part of the output."""
    figure = figures.get
    read = figure("read", figure("read_beside", figure("read_apart")))
    written = figure("written", figure("written_beside", figure("written_apart")))
    if by_lifetime := sum(figure(name, 0) for name in _LIFETIMES):
        written = max(written or 0, by_lifetime)  # LangChain gives 0 beside these.
    reasoning = figure("reasoning", figure("thoughts"))
    others = {name.removeprefix(OTHER): n for name, n in figures.items() if name.startswith(OTHER)}
    given = _input(figures, (read or 0) + (written or 0))
    made = _output(figures, given, has_others=bool(others))
    if max(given or 0, made or 0, (read or 0) + (written or 0)) > MAX_TOKENS:
        return Usage(model=model)
    if figure("unmeasured"):
        terms["partial"] = True
    for tier in ("flex", "priority"):
        if tier in figures:
            terms["service_tier"] = tier
    return Usage(
        given,
        made,
        read,
        written,
        reasoning,
        model,
        units={name: n for name, n in figures.items() if n and name in UNITS},
        other_counts=others,
        summed=min(figure("requests") or 1, _MOST_REQUESTS),
        most_input_tokens=figure("longest"),
        **terms,
    )


def _input(figures: Figures, cached: int) -> int | None:
    figure = figures.get
    if (given := figure("input")) is None:
        return None
    beside = figure("read_beside", 0) + figure("written_beside", 0)
    if (total := figure("total")) is None:
        is_included = "read" in figures
    else:  # What the total holds beyond the input and the output tells which it is.
        rest = total - given - figure("output", 0)
        is_included = 0 <= rest < beside or rest == figure("reasoning") != beside
        if rest - beside == figure("input_audio_tokens"):  # Langfuse counts audio apart too.
            given += rest - beside
    if not is_included or cached > given:
        given += beside
    given += figure("read_apart", 0) + figure("written_apart", 0) + figure("tool_input", 0)
    return max(given, cached)


def _output(figures: Figures, given: int | None, *, has_others: bool) -> int | None:
    made, total = figures.get("output"), figures.get("total")
    reasoning = figures.get("reasoning", 0)
    if "thoughts" in figures:
        made = (made or 0) + figures["thoughts"]
    if given is not None and total is not None and total >= given:
        # Gemini omits a zero, and some compatible servers count reasoning only in the total.
        rest = total - given
        if has_others and made is not None:  # They may be what the total holds besides.
            rest = min(rest, made + reasoning)
        made = max(made or 0, rest)
    if made is not None and reasoning > made:
        made += reasoning
    return made


def tier_terms(word: str | None) -> dict[str, str]:
    """A provider's word for a service tier, as the fields of a Usage. The standard one has none."""
    tier = (word or "").lower().removeprefix("on_demand_").removeprefix("traffic_type_")
    if not tier or tier in STANDARD_TIERS:
        return {}
    return {"processing": tier} if tier == "batch" else {"service_tier": tier[:40]}


def stated_terms(usage: object) -> dict[str, Any]:
    """What a usage object says of its price besides its counts, as the fields of a Usage."""
    terms: dict[str, Any] = {}
    if tier := text_field(usage, "service_tier", "serviceTier", "trafficType", "traffic_type"):
        terms |= tier_terms(tier)
    if field(usage, "speed") == "fast":
        terms["speed"] = "fast"
    if field(usage, "inference_geo") == "us":
        terms["surcharged"] = True
    if (cost_usd := _stated_cost(usage)) is not None:
        terms["cost_usd"] = cost_usd
    return terms


def _stated_cost(usage: object) -> Decimal | None:
    cost = field(usage, "cost")
    if cost is None:
        ticks = field(usage, "cost_in_usd_ticks")
        return as_dollars(Decimal(ticks) / _XAI_TICKS_A_DOLLAR) if type(ticks) is int else None
    if isinstance(cost, Decimal):
        return None  # No JSON gives one: it is a client library's own estimate.
    amount = as_dollars(cost if isinstance(cost, int | float | str) else field(cost, "total_cost"))
    if amount is not None and field(usage, "is_byok"):
        # OpenRouter then states only its own fee, and the provider bills the user's key.
        upstream = as_dollars(field(field(usage, "cost_details"), "upstream_inference_cost"))
        return None if upstream is None else amount + upstream
    return amount
