"""Each provider's usage object, read as figures that mean the same everywhere.

Providers disagree on names, and on what a count includes. genai-prices can read most of these
objects too, but it must be told the provider, and its catalogue takes a second to load. The
tests hold this module against it.
"""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Final

from runoff_traces.format.service_tiers import STANDARD_TIERS
from runoff_traces.usage.counts import Usage, as_count, as_dollars
from runoff_traces.usage.fields import field, list_field, text_field

Figures = dict[str, int]

# Where each figure is found. The spellings are alternatives, and are never added together.
_SPELLINGS: Final = {
    "input": """prompt_tokens input_tokens prompt_token_count promptTokenCount inputTokens
        prompt_eval_count total_input_tokens billed_units.input_tokens""",
    "output": """completion_tokens output_tokens candidates_token_count candidatesTokenCount
        outputTokens eval_count total_output_tokens billed_units.output_tokens""",
    "total": "total_tokens total_token_count totalTokenCount totalTokens",
    # These are parts of the input or the output. LangChain puts the tier in their names.
    "read": """prompt_tokens_details.cached_tokens input_tokens_details.cached_tokens
        cached_content_token_count cachedContentTokenCount prompt_cache_hit_tokens
        cache_read_tokens total_cached_tokens input_token_details.cache_read
        input_token_details.flex_cache_read input_token_details.priority_cache_read""",
    "written": """prompt_tokens_details.cache_write_tokens input_tokens_details.cache_write_tokens
        cache_write_tokens input_token_details.cache_creation
        input_token_details.flex_cache_creation input_token_details.priority_cache_creation""",
    "reasoning": """completion_tokens_details.reasoning_tokens output_reasoning_tokens
        output_tokens_details.reasoning_tokens output_tokens_details.thinking_tokens
        output_token_details.reasoning output_token_details.flex_reasoning
        output_token_details.priority_reasoning""",
    "written_5m": "input_token_details.ephemeral_5m_input_tokens",
    "flex": "input_token_details.flex",
    "priority": "input_token_details.priority",
    # These are reported beside the input or the output, by Anthropic, Bedrock and Gemini.
    "read_beside": "cache_read_input_tokens",
    "written_beside": "cache_creation_input_tokens",
    "read_apart": "cacheReadInputTokens",
    "written_apart": "cacheWriteInputTokens",
    "tool_input": "tool_use_prompt_token_count toolUsePromptTokenCount total_tool_use_tokens",
    "thoughts": "thoughts_token_count thoughtsTokenCount total_thought_tokens",
    # pydantic-ai sums an agent's requests, and says how many they were.
    "requests": "requests",
    "unmeasured": "unmeasured_requests",
    # These have rates of their own, and are named as in genai-prices.
    "cache_write_1h_tokens": """cache_write_1h_tokens cache_creation.ephemeral_1h_input_tokens
        input_token_details.ephemeral_1h_input_tokens""",
    "input_audio_tokens": """input_audio_tokens prompt_tokens_details.audio_tokens
        input_token_details.audio_tokens input_token_details.audio""",
    "cache_audio_read_tokens": "cache_audio_read_tokens",
    "output_audio_tokens": """output_audio_tokens completion_tokens_details.audio_tokens
        output_token_details.audio_tokens output_token_details.audio""",
    "input_image_tokens": "input_tokens_details.image_tokens",
    "output_image_tokens": """output_tokens_details.image_tokens
        completion_tokens_details.image_tokens""",
    "web_searches": "web_searches server_tool_use.web_search_requests",
}
_UNIT_ENDINGS: Final = ("_tokens", "_searches")
# Gemini lists its counts by modality. Text has the plain rate, and a document is priced as images.
_BY_MODALITY: Final = {
    "promptTokensDetails": "input_{}_tokens",
    "prompt_tokens_details": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "cache_tokens_details": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
    "candidates_tokens_details": "output_{}_tokens",
}
_MODALITIES: Final = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_XAI_TICKS_A_DOLLAR: Final = 10**10


def _tree(spellings: Mapping[str, str]) -> dict[str, Any]:
    """The figure that each field holds, or for a nested object, those that its fields hold."""
    tree: dict[str, Any] = {name: {} for name in (*_BY_MODALITY, "cacheDetails", "iterations")}
    for figure, paths in spellings.items():
        for path in paths.split():
            outer, _, inner = path.partition(".")
            if inner:
                tree.setdefault(outer, {})[inner] = figure
            else:
                tree[outer] = figure
    return tree


_FIELDS: Final = _tree(_SPELLINGS)


def figures_of(usage: object) -> Figures:
    """The counts in a provider's usage object. It is empty if there are none."""
    figures: Figures = {}
    _collect(usage, _FIELDS, figures)
    return figures


def _collect(holder: object, fields: Mapping[str, Any], figures: Figures) -> None:
    present: Iterable[tuple[str, Any]]
    if type(holder) is dict or isinstance(holder, Mapping):
        present = holder.items()
    else:
        present = ((name, getattr(holder, name, None)) for name in fields)
    lists = []
    for name, value in present:
        if value is None or (figure := fields.get(name)) is None:
            continue
        if isinstance(figure, str):
            if (count := as_count(value)) is not None and count >= figures.get(figure, 0):
                figures[figure] = count
        elif isinstance(value, list):
            lists.append((name, value))
        else:
            _collect(value, figure, figures)
    for name, parts in lists:
        for part in parts:
            for figure, count in _figures_of_part(name, part).items():
                figures[figure] = figures.get(figure, 0) + count


def _figures_of_part(list_name: str, part: object) -> Figures:
    """What one entry of a list in a usage object adds to its figures."""
    if list_name == "iterations":
        # Anthropic leaves the tokens that compacted a long context out of its totals.
        return figures_of(part) if field(part, "type") == "compaction" else {}
    if list_name == "cacheDetails" and field(part, "ttl") == "1h":
        return {"cache_write_1h_tokens": as_count(field(part, "inputTokens")) or 0}
    modality = _MODALITIES.get(text_field(part, "modality") or "")
    if modality and list_name in _BY_MODALITY:
        count = as_count(field(part, "tokenCount", "token_count")) or 0
        return {_BY_MODALITY[list_name].format(modality): count}
    return {}


def usage_of(figures: Figures, model: str | None, **terms: Any) -> Usage:
    """The figures with cached tokens as part of the input, and reasoning as part of the output."""
    figure = figures.get
    read = figure("read", figure("read_beside", figure("read_apart")))
    written = figure("written", figure("written_beside", figure("written_apart")))
    if by_lifetime := figure("written_5m", 0) + figure("cache_write_1h_tokens", 0):
        written = max(written or 0, by_lifetime)  # LangChain gives 0 beside these.
    cached = (read or 0) + (written or 0)
    reasoning = figure("reasoning", figure("thoughts"))
    given, made, total = figure("input"), figure("output"), figure("total")
    if given is not None:
        # Gateways copy Anthropic's fields next to an input count that includes them already.
        if (total is None and figure("read") is None) or cached > given:
            given += figure("read_beside", 0) + figure("written_beside", 0)
        given += figure("read_apart", 0) + figure("written_apart", 0) + figure("tool_input", 0)
        given = max(given, cached)
    if figure("thoughts") is not None:
        made = (made or 0) + figure("thoughts", 0)
    if given is not None and total is not None and total >= given:
        # Gemini omits a zero, and some compatible servers count reasoning only in the total.
        made = max(made or 0, total - given)
    if made is not None and (reasoning or 0) > made:
        made += reasoning or 0
    if figure("unmeasured"):
        terms["partial"] = True
    for tier in ("flex", "priority"):
        if tier in figures:
            terms["service_tier"] = tier
    units = {name: n for name, n in figures.items() if n and name.endswith(_UNIT_ENDINGS)}
    summed = figure("requests") or 1
    return Usage(given, made, read, written, reasoning, model, units=units, summed=summed, **terms)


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


def advisors_of(usage: object) -> list[Usage]:
    """The calls to a second model that Anthropic made within a request, and bills beside it."""
    return [
        usage_of(figures_of(iteration), text_field(iteration, "model"))
        for iteration in list_field(usage, "iterations")
        if field(iteration, "type") == "advisor_message"
    ]
