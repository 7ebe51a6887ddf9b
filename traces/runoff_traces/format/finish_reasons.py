"""Why a model stopped writing, from each provider's own word for it."""

from enum import Enum
from typing import Final

from runoff_traces.format.vocabulary import FinishReason

_WORDS: Final = {
    FinishReason.TOOL_CALL: "tool_call tool_calls tool_use function_call pause_turn",
    FinishReason.LENGTH: """length max_tokens max_output_tokens model_length token_limit
        model_context_window_exceeded error_limit time_limit""",
    FinishReason.CONTENT_FILTER: """content_filter content_filtered refusal safety recitation
        blocklist prohibited_content spii language image_safety image_prohibited_content
        image_recitation guardrail_intervened error_toxic sensitive""",
    FinishReason.ERROR: """error abort aborted failed cancelled timeout network_error
        insufficient_system_resource malformed_function_call malformed_model_output
        malformed_tool_use unexpected_tool_call""",
}
_REASONS: Final = {word: reason for reason, words in _WORDS.items() for word in words.split()}


def finish_reason(word: object) -> FinishReason | None:
    """The reason that a provider's word stands for. Any word that is not listed is a stop."""
    if isinstance(word, Enum):
        word = word.value
    if not word or not isinstance(word, str):
        return None
    return _REASONS.get(word.lower(), FinishReason.STOP)
