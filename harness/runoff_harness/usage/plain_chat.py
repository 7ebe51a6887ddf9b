"""A fast way to read the commonest reply: a chat completion, or a chunk, with nothing unusual.

Any other reply is refused here, and is read field by field. The tests hold the two ways together.
"""

from functools import lru_cache
from typing import Annotated, Final, Literal

import msgspec

from runoff_harness.usage.counts import Usage
from runoff_harness.usage.replies import LONGEST_NAME, Reply
from runoff_traces.base.errors import InputError
from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.vocabulary import MAX_TOKENS

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)]
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=LONGEST_NAME)]


class _Details(msgspec.Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    cached_tokens: _Count | None = None
    cache_write_tokens: _Count | None = None
    reasoning_tokens: _Count | None = None
    audio_tokens: Literal[0] | None = None
    accepted_prediction_tokens: int | None = None
    rejected_prediction_tokens: int | None = None


class _Counts(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    prompt_tokens: Annotated[int, msgspec.Meta(ge=1, le=MAX_TOKENS)]
    completion_tokens: _Count
    total_tokens: _Count
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Choice(msgspec.Struct, gc=False):
    index: Literal[0] = 0
    finish_reason: _Name | None = None
    error: None = None


class _Completion(msgspec.Struct, gc=False):
    object: Literal["chat.completion", "chat.completion.chunk"]
    id: _Name
    model: _Name
    choices: Annotated[tuple[_Choice, ...], msgspec.Meta(max_length=1)]
    usage: _Counts | None = None
    service_tier: Literal["default"] | None = None
    error: None = None
    x_groq: None = None


_finish_reason: Final = lru_cache(64)(finish_reason)
_NO_DETAILS: Final = _Details()
_decode: Final = msgspec.json.Decoder(_Completion).decode


def read_plain_chat(content: bytes, reply: Reply) -> bool:
    """Tell `reply` what this JSON says, and return True, or leave it alone and return False."""
    try:
        completion = _decode(content)
        usage = completion.usage and _usage(completion.usage, completion.model)
    except (msgspec.DecodeError, ValueError, RecursionError, InputError):
        return False
    word = completion.choices[0].finish_reason if completion.choices else None
    if completion.object == "chat.completion":
        is_plain = bool(usage and word)
    else:  # Usage beside an unfinished choice is only a running total.
        is_plain = bool(word or not (usage and completion.choices))
    if not is_plain or reply.terms or reply.figures:
        return False
    reply.id, reply.model, reply.begun = completion.id, completion.model, True
    if word:
        reply.finish_reasons = (_finish_reason(word), *reply.finish_reasons[1:])
    if usage:
        reply.settled, reply.streaming = usage, False
    return True


def _usage(counts: _Counts, model: str) -> Usage:
    """Raises ValueError or InputError if the counts do not add up as they usually do."""
    if counts.total_tokens != counts.prompt_tokens + counts.completion_tokens:
        raise ValueError
    of_input = counts.prompt_tokens_details or _NO_DETAILS
    return Usage(
        counts.prompt_tokens,
        counts.completion_tokens,
        of_input.cached_tokens,
        of_input.cache_write_tokens,
        (counts.completion_tokens_details or _NO_DETAILS).reasoning_tokens,
        model,
    )
