"""What a chat endpoint answers, and the JSON schemas that shape an answer."""

import math
from collections.abc import Mapping
from typing import Any, Final, TypeVar

import msgspec

from runoff_harness.answers.errors import AbortedReply, UnusableReply
from runoff_harness.answers.json_values import json_in
from runoff_harness.answers.reasoning import conclusion
from runoff_traces.base.errors import InputError

T = TypeVar("T")

# The finish reasons with which OpenRouter, vLLM and DeepSeek give up on a reply.
_ABORTED: Final = ("error", "abort", "insufficient_system_resource")


class Token(msgspec.Struct, frozen=True):
    token: str = ""
    logprob: float | None = None
    top_logprobs: tuple["Token", ...] | None = None


class Completion(msgspec.Struct, frozen=True):
    """A model's answer. `tokens` is empty unless logprobs were asked for and given."""

    text: str
    finish_reason: str | None = None
    refusal: str | None = None
    tokens: tuple[Token, ...] = ()

    @property
    def mean_logprob(self) -> float | None:
        logprobs = [token.logprob for token in self.tokens if token.logprob is not None]
        whole = logprobs and len(logprobs) == len(self.tokens)
        return math.fsum(logprobs) / len(logprobs) if whole else None

    @property
    def is_refusal(self) -> bool:
        return bool(self.refusal) or self.finish_reason == "content_filter"

    def parse(self, shape: type[T]) -> T:
        """The JSON in the text, after any thinking, as this shape.

        Raises UnusableReply if the reply was refused, cut off or malformed.
        """
        if self.is_refusal:
            raise UnusableReply("The model refused.")
        if self.finish_reason == "length":
            raise UnusableReply("The reply was cut at its token limit.")
        try:
            return msgspec.json.decode(json_in(self.text) or conclusion(self.text), type=shape)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UnusableReply(f"The reply is not the JSON that was asked for: {error}.") from None


class _Part(msgspec.Struct):
    type: str = "text"
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or ""


class _Logprobs(msgspec.Struct):
    content: list[Token] | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    error: Any = None


def completion_of(reply: Mapping[str, Any], index: int = 0) -> Completion:
    """One choice of a whole reply.

    Raises AbortedReply if the server gave up on it, and UnusableReply if it is malformed.
    """
    try:
        given = msgspec.convert(reply.get("choices") or [], list[Any])
        if index >= len(given):
            raise AbortedReply("The reply holds no choice.")
        choice = msgspec.convert(given[index], _Choice)
    except msgspec.ValidationError as error:
        raise UnusableReply(f"The reply's choices are malformed: {error}.") from None
    if choice.error:
        raise AbortedReply("The server reported an error in place of the reply.")
    if choice.finish_reason in _ABORTED:
        raise AbortedReply(f"The server gave up on the reply ({choice.finish_reason}).")
    message, logprobs = choice.message or _Message(), choice.logprobs or _Logprobs()
    text, tokens = _whole_characters(message.text), tuple(logprobs.content or ())
    return Completion(text, choice.finish_reason, message.refusal or None, tokens)


def _whole_characters(text: str) -> str:
    """JSON can split a character between chunks, or hold half of one, which no file can store."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def response_format(shape: type) -> dict[str, Any]:
    """The request setting that asks for JSON of a dataclass, a TypedDict or a msgspec Struct."""
    try:
        document = msgspec.json.schema(shape)
        definitions = document["$defs"]
        name = document["$ref"].rpartition("/")[2]
    except (TypeError, KeyError):
        raise InputError(f"{shape!r} is not a dataclass, a TypedDict or a Struct.") from None
    # OpenAI's strict mode wants an object at the root, closed objects and no optional fields.
    for definition in definitions.values():
        if fields := definition.get("properties"):
            definition |= {"required": list(fields), "additionalProperties": False}
            for described in fields.values():
                described.pop("default", None)
    root = definitions[name]
    schema = root | {"$defs": definitions} if "#/$defs/" in str(definitions) else root
    return {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}
