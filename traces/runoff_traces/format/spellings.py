"""What other libraries call the span attributes that Runoff reads."""

import re
from typing import Final

from runoff_traces.format import vocabulary as v

# Attributes that hold a whole usage object, as JSON text or as a map.
LANGFUSE_USAGE: Final = "langfuse.observation.usage_details"
MLFLOW_USAGE: Final = "mlflow.chat.tokenUsage"
RAW_USAGE: Final = "gen_ai.usage.raw"  # Logfire's copy of the provider's own.
SPAN_NAME: Final = "@name"  # What a mapping calls a span's own name.
# MLflow writes every attribute of a span as JSON text. Quotes around one of these show that.
MLFLOW_TEXTS: Final = ("mlflow.spanType", "mlflow.traceRequestId", "mlflow.llm.model")
# pydantic-ai copies each provider's own fields under this prefix, beside its normalised counts.
DETAILS: Final = "gen_ai.usage.details."

# Best first. They are alternatives, and are never added together.
SPELLINGS: Final[dict[str, tuple[str, ...]]] = {
    v.INPUT_TOKENS: (
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "llm.usage.prompt_tokens",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
    ),
    v.OUTPUT_TOKENS: (
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "llm.usage.completion_tokens",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
    ),
    v.CACHE_READ_TOKENS: (
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.input_tokens.cached",
        "gen_ai.usage.cached_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
        DETAILS + "cache_read_tokens",
        DETAILS + "cache_read_input_tokens",
        DETAILS + "cached_tokens",
        DETAILS + "cached_content_tokens",
        DETAILS + "prompt_cache_hit_tokens",
    ),
    v.CACHE_WRITE_TOKENS: (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_tokens",
        "gen_ai.usage.input_tokens.cache_write",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        DETAILS + "cache_write_tokens",
        DETAILS + "cache_creation_input_tokens",
    ),
    v.REASONING_TOKENS: (
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.output_tokens.reasoning",
        "llm.token_count.completion_details.reasoning",
        "llm.usage.reasoning_tokens",
        "ai.usage.outputTokenDetails.reasoningTokens",
        "ai.usage.reasoningTokens",
        DETAILS + "reasoning_tokens",
        DETAILS + "thoughts_tokens",
    ),
    v.TOTAL_TOKENS: ("llm.token_count.total", "llm.usage.total_tokens", "ai.usage.totalTokens"),
    v.USAGE_UNIT_PREFIX + "input_audio_tokens": (
        "llm.token_count.prompt_details.audio",
        DETAILS + "input_audio_tokens",
    ),
    v.USAGE_UNIT_PREFIX + "cache_audio_read_tokens": (DETAILS + "cache_audio_read_tokens",),
    v.USAGE_UNIT_PREFIX + "output_audio_tokens": (
        "llm.token_count.completion_details.audio",
        DETAILS + "output_audio_tokens",
    ),
    v.REQUEST_MODEL: ("llm.request.model_name", "ai.model.id"),
    v.RESPONSE_MODEL: (
        "llm.response.model_name",
        "llm.model_name",
        "ai.response.model",
        "langfuse.observation.model.name",
        "mlflow.llm.model",
    ),
    v.PROVIDER: (
        "gen_ai.system",
        "llm.provider",
        "llm.system",
        "ai.model.provider",
        "mlflow.llm.provider",
    ),
    v.RESPONSE_ID: ("ai.response.id",),
    v.FINISH_REASONS: (
        "gen_ai.completion.0.finish_reason",
        "llm.finish_reason",
        "ai.response.finishReason",
    ),
    v.SERVICE_TIER: ("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    v.OPERATION: (
        "openinference.span.kind",
        "llm.request.type",
        "langfuse.observation.type",
        "mlflow.spanType",
        "traceloop.span.kind",
    ),
    v.TOOL_NAME: ("tool.name", "ai.toolCall.name"),
}

# What the operation of a span that calls a model is called.
EMBEDDING_OPERATIONS: Final = ("embeddings", "embedding", "EMBEDDING")
MODEL_OPERATIONS: Final = (
    "chat",
    "text_completion",
    "generate_content",
    "completion",
    "generation",
    "LLM",
    "CHAT_MODEL",
    *EMBEDDING_OPERATIONS,
)
TOOL_OPERATIONS: Final = ("execute_tool", "tool", "TOOL")
# The errors with which the OpenAI and Anthropic clients report a request that was turned away.
REJECTIONS: Final = r"\b(RateLimit|Authentication|PermissionDenied|NotFound|Overloaded)Error$"

_LIKE_USAGE: Final = re.compile(r"(^|[._])(usage|token_?counts?|token_?usage)([._]|$)", re.I)
# Figures that change no bill: costs that a library worked out, rates, and parts of a count that
# are charged as the rest of it is.
_HARMLESS: Final = re.compile(
    r"cost|price|byok|total|no_?cache|uncached|miss|prediction|aggregated|(?<![a-z])text"
    r"|(rate|ratio|duration|_ms|_time)$"
    r"|details\.(input|output)_tokens$|^(runoff(?!\.usage\.unit)|process|system|container|k8s)\.|cpu|memory",
    re.I,
)


def looks_like_usage(key: str) -> bool:
    """Whether an attribute that Runoff does not read may say something about a call's cost."""
    return bool(_LIKE_USAGE.search(key)) and not _HARMLESS.search(key)
