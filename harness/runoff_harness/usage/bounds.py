"""The most that a request can use, which bounds its cost before it is sent or if it is lost."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

import msgspec

from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import MAX_TOKENS
from runoff_traces.usage.counts import Usage, as_count
from runoff_traces.usage.fields import field, list_field, text_field
from runoff_traces.usage.shapes import tier_terms

# What a chat template may add to a prompt: a default system message, and role markers.
TEMPLATE_TOKENS: Final = 256
_TOOL_PROMPT_TOKENS: Final = 1024  # Providers explain the tools to the model in their own words.
_SETTINGS: Final = ("generationConfig", "inferenceConfig", "options")
_CHOICES: Final = frozenset({"n", "best_of", "candidateCount", "n_cmpl"})
_OUTPUT_LIMITS: Final = frozenset(
    {
        "max_completion_tokens",
        "max_tokens",
        "max_output_tokens",
        "max_new_tokens",
        "maxOutputTokens",
        "maxTokens",
        "num_predict",
        "n_predict",
    }
)
# By a pattern of an API's URL: the object that holds its token limit, and the limit's names.
_OWN_LIMITS: Final[dict[re.Pattern[str], tuple[str | None, tuple[str, ...]]]] = {
    re.compile("/chat/completions$"): (None, ("max_tokens", "max_completion_tokens", "n_predict")),
    re.compile("enerateContent$"): ("generationConfig", ("maxOutputTokens",)),
    re.compile("/converse(-stream)?$"): ("inferenceConfig", ("maxTokens",)),
    re.compile(r"amazon\.nova.*/invoke"): ("inferenceConfig", ("maxTokens", "max_new_tokens")),
    re.compile("/api/(chat|generate)$"): ("options", ("num_predict",)),
    re.compile(""): (None, tuple(_OUTPUT_LIMITS)),
}
# With any of these, the model reads what the server holds or finds, which the body does not show.
_HIDDEN_INPUT: Final = frozenset(
    {"previous_response_id", "conversation", "cachedContent", "mcp_servers", "web_search_options"}
)
_MEDIA: Final = frozenset(
    {
        "image",
        "images",
        "document",
        "video",
        "audio",
        "inlineData",
        "inline_data",
        "fileData",
        "file_data",
    }
)
_TEXT_TYPES: Final = frozenset(
    [
        "message",
        "text",
        "input_text",
        "output_text",
        "refusal",
        "tool_use",
        "tool_result",
        "function_call",
        "function_call_output",
        "thinking",
    ]
)


@dataclass(frozen=True, slots=True)
class Limits:
    """The most that a call can use. It bounds the cost of a call that reports no usage.

    Args:
        model: The model that is asked for.
        max_input_tokens: The most tokens in its prompt.
        max_output_tokens: The most tokens in all of its choices together, reasoning included.
        service_tier: The tier that is asked for, such as "priority", unless it is the standard one.
    """

    model: str | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    service_tier: str | None = None

    def __post_init__(self) -> None:
        try:
            usage = Usage(self.max_input_tokens, self.max_output_tokens)
        except InputError:
            raise InputError(f"{self}: token limits must be whole numbers from 0.") from None
        object.__setattr__(self, "max_input_tokens", usage.input_tokens)
        object.__setattr__(self, "max_output_tokens", usage.output_tokens)

    def filled_from(self, declared: "Limits") -> "Limits":
        """These limits, with the declared ones in place of those that are unknown."""
        if declared is NO_LIMITS:
            return self
        most_input, most_output = self.max_input_tokens, self.max_output_tokens
        return Limits(
            self.model or declared.model,
            declared.max_input_tokens if most_input is None else most_input,
            declared.max_output_tokens if most_output is None else most_output,
            self.service_tier or declared.service_tier,
        )


NO_LIMITS: Final = Limits()


def limits_of(
    body: Mapping[str, Any],
    size: int | None = None,
    model: str | None = None,
    url: str = "/chat/completions",
) -> Limits:
    """The limits that a request's JSON body shows, in the form of the API at `url`.

    `size` is its length in bytes, if that is at hand, and `model` one that its URL names. No token
    is shorter than a byte, so the size of a request that holds only text bounds its input.
    """
    most_input = None
    if _holds_all_its_input(body):
        most_input = (size or len(msgspec.json.encode(body))) + TEMPLATE_TOKENS
        if body.get("tools"):
            most_input += _TOOL_PROMPT_TOKENS
    tier = tier_terms(text_field(body, "service_tier", "speed")).get("service_tier")
    return Limits(text_field(body, "model") or model, most_input, _most_output(body, url), tier)


def _most_output(body: Mapping[str, Any], url: str) -> int | None:
    """The API's own limit must be there. Any other can only raise it, as a gateway may obey it."""
    own, names = next(place for form, place in _OWN_LIMITS.items() if form.search(url))
    if field(body.get(own) if own else body, *names) is None:
        return None
    places = [body, *(body[name] for name in _SETTINGS if isinstance(body.get(name), dict))]
    most, choices = 0, 1
    for place in places:
        for name in _OUTPUT_LIMITS.intersection(place):
            if place[name] is not None:
                if (limit := as_count(place[name])) is None:  # -1 asks for no limit.
                    return None
                most = max(most, limit)
        for name in _CHOICES.intersection(place):
            choices = max(choices, as_count(place[name]) or 1)
    prompts = list_field(body, "prompt")  # The older API takes several, or one as token ids.
    if prompts and not isinstance(prompts[0], int):
        choices *= len(prompts)
    return min(most * choices, MAX_TOKENS)


def _holds_all_its_input(body: Mapping[str, Any]) -> bool:
    if any(body[name] is not None for name in _HIDDEN_INPUT.intersection(body)):
        return False
    if isinstance(body.get("prompt"), dict):  # A prompt that the provider has stored.
        return False
    for tool in list_field(body, "tools"):
        if not field(tool, "function", "input_schema", "parameters", "functionDeclarations"):
            return False  # The server runs this tool, and adds what it finds to the prompt.
    return not body.get("images") and all(
        map(_is_text, list_field(body, "messages", "input", "contents"))
    )


def _is_text(part: object) -> bool:
    """Whether a message, or a part of one, holds nothing but text."""
    if not isinstance(part, dict):
        return True
    if str(part.get("type", "text")) not in _TEXT_TYPES or any(
        map(part.get, _MEDIA.intersection(part))
    ):
        return False
    return all(map(_is_text, list_field(part, "content", "parts", "output")))
