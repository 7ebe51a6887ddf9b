"""Why a model stopped writing, from each provider's own word for it."""

import re
from enum import Enum
from typing import Final

from runoff_traces.format.vocabulary import FinishReason

_WORDS: Final = {
    FinishReason.TOOL_CALL: "tool_call tool_calls tool_use function_call pause_turn",
    FinishReason.LENGTH: """length max_tokens max_output_tokens model_length token_limit
        model_context_window_exceeded error_limit time_limit incomplete continuation max_messages
        reasoning_deadline_exceeded too_many_tool_calls compaction steered""",
    FinishReason.CONTENT_FILTER: """content_filter content_filtered refusal safety recitation
        blocklist prohibited_content spii language image_safety image_prohibited_content
        image_recitation guardrail_intervened error_toxic sensitive model_armor escalation
        pup_limited_disabled""",
    FinishReason.ERROR: """abort aborted cancelled insufficient_system_resource unexpected_tool_call
        missing_thought_signature no_image image_other other""",
}
# Providers keep adding reasons, and name their faults with these.
_FAULT: Final = re.compile("error|fail|malformed|timeout")
_REASONS: Final = {word: reason for reason, words in _WORDS.items() for word in words.split()}


def finish_reason(word: object) -> FinishReason | None:
    """The reason that a provider's word stands for. Any other word is a stop."""
    if isinstance(word, Enum):
        word = word.value
    if not word or not isinstance(word, str):
        return None
    word = word.lower().removeprefix("finishreason.")
    return _REASONS.get(word, FinishReason.ERROR if _FAULT.search(word) else FinishReason.STOP)
