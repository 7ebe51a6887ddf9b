"""The counts in a usage object, whichever provider or tool spelled them."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Final

from runoff_traces.format.units import UNITS
from runoff_traces.format.vocabulary import MAX_TOKENS
from runoff_traces.usage.counts import as_count
from runoff_traces.usage.fields import field, text_field

Figures = dict[str, int]
OTHER: Final = "other:"  # The start of the name of a figure that Runoff does not know.

# Where each figure is found. The spellings are alternatives, and are never added together.
_SPELLINGS: Final = {
    "input": """prompt_tokens input_tokens prompt_token_count promptTokenCount inputTokens input
        prompt prompt_eval_count total_input_tokens billed_units.input_tokens""",
    "output": """completion_tokens output_tokens candidates_token_count candidatesTokenCount output
        completion outputTokens eval_count total_output_tokens billed_units.output_tokens""",
    "total": "total_tokens total_token_count totalTokenCount totalTokens total",
    # These are parts of the input or the output. LangChain puts the tier in their names.
    "read": """prompt_tokens_details.cached_tokens input_tokens_details.cached_tokens cached
        cached_content_token_count cachedContentTokenCount prompt_cache_hit_tokens cached_tokens
        cache_read_tokens total_cached_tokens num_cached_tokens input_token_details.cached_tokens
        input_tokens_details.cache_read_input_tokens input_token_details.cache_read
        input_token_details.flex_cache_read input_token_details.priority_cache_read""",
    "written": """prompt_tokens_details.cache_write_tokens input_tokens_details.cache_write_tokens
        prompt_tokens_details.cache_creation_tokens cache_write_tokens
        prompt_tokens_details.created_cache_tokens input_token_details.cache_creation
        input_token_details.flex_cache_creation input_token_details.priority_cache_creation""",
    "reasoning": """completion_tokens_details.reasoning_tokens reasoning_tokens
        output_tokens_details.reasoning_tokens output_tokens_details.thinking_tokens
        output_reasoning_tokens output_reasoning completionDetails.reasoning
        output_token_details.reasoning output_token_details.flex_reasoning
        output_token_details.priority_reasoning""",
    "written_briefly": """cache_creation.ephemeral_5m_input_tokens cache_write_5m_tokens
        input_token_details.ephemeral_5m_input_tokens input_ephemeral_5m_input_tokens
        prompt_tokens_details.cache_creation_token_details.ephemeral_5m_input_tokens
        prompt_tokens_details.cache_write_tokens_details.ttl_30m_tokens
        input_tokens_details.cache_write_tokens_details.ttl_30m_tokens""",
    "flex": "input_token_details.flex",
    "priority": "input_token_details.priority",
    # Anthropic reports these beside the input. Tools that copy them may have added them to it.
    "read_beside": """cache_read_input_tokens input_tokens_cache_read input_cached_tokens
        input_cache_read completionDetails.cacheReadInputTokens""",
    "written_beside": """cache_creation_input_tokens input_tokens_cache_write input_cache_creation
        input_cache_write_tokens completionDetails.cacheCreationInputTokens""",
    # Bedrock and Gemini always report these apart.
    "read_apart": "cacheReadInputTokens cacheReadInputTokenCount",
    "written_apart": "cacheWriteInputTokens cacheWriteInputTokenCount",
    "tool_input": "tool_use_prompt_token_count toolUsePromptTokenCount total_tool_use_tokens",
    "thoughts": "thoughts_token_count thoughtsTokenCount total_thought_tokens",
    # pydantic-ai and promptfoo sum several requests, and say how many they were.
    "requests": "requests numRequests",
    "unmeasured": "unmeasured_requests",
    # These have rates of their own. Each is also found under its own name.
    "cache_write_1h_tokens": """cache_creation.ephemeral_1h_input_tokens
        input_token_details.ephemeral_1h_input_tokens input_ephemeral_1h_input_tokens
        prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens
        cache_creation_input_tokens_above_1hr""",
    "cache_write_12h_tokens": """input_tokens_details.cache_write_tokens_details.ttl_12h_tokens
        prompt_tokens_details.cache_write_tokens_details.ttl_12h_tokens""",
    "input_audio_tokens": """prompt_tokens_details.audio_tokens
        input_token_details.audio_tokens input_token_details.audio""",
    "cache_audio_read_tokens": "input_token_details.cached_tokens_details.audio_tokens",
    "output_audio_tokens": """completion_tokens_details.audio_tokens
        output_token_details.audio_tokens output_token_details.audio""",
    "input_image_tokens": """input_tokens_details.image_tokens prompt_tokens_details.image_tokens
        input_token_details.image_tokens""",
    "cache_image_read_tokens": "input_token_details.cached_tokens_details.image_tokens",
    "input_video_tokens": "prompt_tokens_details.video_tokens",
    "output_image_tokens": """output_tokens_details.image_tokens
        completion_tokens_details.image_tokens""",
    "web_searches": """server_tool_use.web_search_requests num_search_queries
        prompt_tokens_details.web_search_requests""",
}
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

# A figure with one of these words in its name changes no bill. It is money, a time, a ratio or a
# number that counts nothing, or else a part of a count that is charged as the rest of it is.
_HARMLESS_WORDS: Final = """cost costs price byok time times timings s ms us ns duration latency
    ttft rate ratio per tps speed memory created index seed id status
    text uncached miss prediction fetch multimodal"""
# These only repeat the counts: Cohere's before billing, pydantic-ai's and promptfoo's own parts.
_HARMLESS_FIELDS: Final = ("tokens", "details", "tool_calls", "assertions")
_WORD: Final = re.compile(r"[A-Z]?[a-z0-9]+")
_WHOLES: Final = ("input", "output", "total")
_DEEPEST: Final = 4
_MOST_OTHERS: Final = 20
_LONGEST_NAME: Final = 100


def _tree() -> dict[str, Any]:
    """The figure that each field holds, or for a nested object, those that its fields hold."""
    tree: dict[str, Any] = {name: {} for name in (*_BY_MODALITY, "cacheDetails")}
    tree |= {name: name for name in UNITS}
    for figure, paths in _SPELLINGS.items():
        for path in paths.split():
            *outer, inner = path.split(".")
            holder = tree
            for name in outer:
                holder = holder.setdefault(name, {})
            holder[inner] = figure
    return tree


_FIELDS: Final = _tree()


def figures_of(usage: object) -> Figures:
    """The counts in a usage object. It is empty if Runoff knows none of them."""
    figures: Figures = {}
    others: Figures = {}
    _collect(usage, _FIELDS, "", figures, others)
    if figures and others:
        figures |= {OTHER + name: others[name] for name in list(others)[:_MOST_OTHERS]}
    return figures


@lru_cache(1024)
def changes_no_bill(name: str) -> bool:
    """Whether a figure that Runoff does not know is, by its name, nothing that is charged for."""
    words = {word.lower() for word in _WORD.findall(name)}
    return name in _HARMLESS_FIELDS or not words.isdisjoint(_HARMLESS_WORDS.split())


def _collect(
    holder: object, fields: Mapping[str, Any], path: str, figures: Figures, others: Figures
) -> None:
    for name, value in _items(holder, fields):
        if value is None:
            continue
        known = fields.get(name)
        if isinstance(known, str):
            if (count := as_count(value)) is not None:
                figures[known] = max(count, figures.get(known, 0))
            elif known not in _WHOLES and isinstance(value, str) and value.isdecimal():
                figures["unmeasured"] = 1  # It is no count, and may not be zero either.
        elif isinstance(value, list):
            for part in value if known is not None else ():
                _add_part(name, part, figures)
        elif known is not None:
            _collect(value, known, f"{path}{name}.", figures, others)
        elif not isinstance(name, str) or name.startswith("_") or changes_no_bill(name):
            continue
        elif count := as_count(value) or _rounded_up(value):
            others[(path + name)[:_LONGEST_NAME]] = count
        elif path.count(".") < _DEEPEST and _is_object(value):
            _collect(value, {}, f"{path}{name}.", figures, others)


def _items(holder: object, fields: Iterable[str]) -> Iterable[tuple[str, Any]]:
    if type(holder) is dict or isinstance(holder, Mapping):
        return holder.items()
    # pydantic keeps the fields that a client's types do not declare apart from the others.
    own = getattr(holder, "__dict__", {}) | (getattr(holder, "__pydantic_extra__", None) or {})
    return (own | {name: getattr(holder, name, None) for name in fields}).items()


def _rounded_up(value: object) -> int | None:
    """Some things are charged for by a fraction, as seconds of audio are."""
    return math.ceil(value) if isinstance(value, float) and 0 < value <= MAX_TOKENS else None


def _is_object(value: object) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "__pydantic_extra__")


def _add_part(list_name: str, part: object, figures: Figures) -> None:
    """Add one entry of a list in a usage object to its figures."""
    modality = _MODALITIES.get(text_field(part, "modality") or "")
    if list_name == "cacheDetails" and field(part, "ttl") == "1h":
        figure, count = "cache_write_1h_tokens", field(part, "inputTokens")
    elif modality and list_name in _BY_MODALITY:
        figure = _BY_MODALITY[list_name].format(modality)
        count = field(part, "tokenCount", "token_count")
    else:
        return
    figures[figure] = figures.get(figure, 0) + (as_count(count) or 0)
