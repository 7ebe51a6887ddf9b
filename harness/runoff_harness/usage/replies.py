"""What the replies to model requests say of themselves: usage, ids and finish reasons."""

from collections.abc import AsyncIterable, Awaitable, Iterator
from typing import Any, Final

from msgspec import Struct

from runoff_harness.usage.counts import Usage
from runoff_harness.usage.events import Event, choices_of, event_of, finish_words, reported_usage
from runoff_harness.usage.fields import field, list_field, text_field
from runoff_harness.usage.shapes import (
    Figures,
    advisors_of,
    figures_of,
    stated_terms,
    tier_terms,
    usage_of,
)
from runoff_traces.base.errors import InputError
from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.vocabulary import MAX_TOKENS, FinishReason

LONGEST_NAME: Final = 200
_MOST_CHOICES: Final = 4096
# The tools that OpenAI's Responses API charges for by the call. None has no unit.
_TOOL_UNITS: Final = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": None,
    "image_generation_call": None,
}


class Reply(Struct, eq=False):
    """The latest that is known of one reply. It keeps nothing of the reply's content."""

    given: Usage | None = None  # Counts that the code gave, in place of a reply.
    settled: Usage | None = None  # Its usage, where that is not to be worked out from figures.
    figures: Figures = {}
    terms: dict[str, Any] = {}
    id: str | None = None
    model: str | None = None
    requested_model: str | None = None  # Only where the code named it.
    finish_reasons: tuple[FinishReason | None, ...] = ()  # One for each choice.
    choice: int = 0  # Which of them belongs to this attempt.
    shared: bool = False  # Another candidate paid for it.
    advisors: tuple[Usage, ...] = ()
    streaming: bool = True
    begun: bool = False
    stream_id: str | None = None
    source: object = None  # The object that the code passed, to know it if it is passed again.

    @classmethod
    def of(cls, given: Usage) -> "Reply":
        return cls(given, settled=given)

    @property
    def usage(self) -> Usage:
        if self.settled is not None:
            return self.settled
        if self.shared or self.terms.get("cached"):
            return Usage(0, 0, model=self.model, cached=not self.shared)
        figures = self.figures
        if self.finish_reasons and not any(figures.values()):
            figures = {}  # A server that does not count reports zeros, but a reply has a prompt.
        partial = self.streaming and bool(figures)
        return usage_of(figures, self.model, partial=partial, **self.terms)

    @property
    def finish_reason(self) -> FinishReason | None:
        reasons = self.finish_reasons
        return reasons[self.choice % len(reasons)] if reasons else None

    def take(self, event: Event) -> None:
        """Learn from the whole reply, or from its next piece."""
        body = event.body
        about = field(body, "response_metadata") or body  # LangChain keeps the provider's there.
        if reply_id := text_field(about, "provider_response_id", "id", "responseId", "response_id"):
            self.id = reply_id[:LONGEST_NAME]
        if model := text_field(about, "model", "model_name", "modelVersion", "model_version"):
            self.model = model[:LONGEST_NAME]
        if tier := field(about, "service_tier", "serviceTier"):
            self.terms |= tier_terms(tier if isinstance(tier, str) else text_field(tier, "type"))
        self._take_finish_reasons(event)
        usage = reported_usage(body)
        if usage is None and event.whole:
            usage = body
        if usage is not None:
            self._take_usage(usage, event)
        self._take_tool_fees(body)

    def _take_finish_reasons(self, event: Event) -> None:
        words = finish_words(event.body)
        # A stream's last chunk has no choices either, and may look like a whole reply.
        if event.whole and not (words or self.begun) and field(event.body, "choices") == []:
            words = ["error"]
        self.begun = True
        if not any(words):
            return
        reasons = dict(enumerate(self.finish_reasons))
        choices = choices_of(event.body)
        for position, word in enumerate(words):
            index = field(choices[position], "index") if choices and not event.whole else None
            if word or event.whole:
                reasons[
                    index if type(index) is int and 0 <= index < _MOST_CHOICES else position
                ] = finish_reason(word)
        self.finish_reasons = tuple(reasons.get(index) for index in range(max(reasons) + 1))

    def _take_usage(self, usage: object, event: Event) -> None:
        figures = figures_of(usage)
        if not figures:
            return
        known, self.settled = self.figures, None
        if field(event.body, "type") == "AIMessageChunk":  # LangChain's chunks add up.
            known |= {name: known.get(name, 0) + count for name, count in figures.items()}
        elif known:  # Other streams report running totals.
            known |= {name: count for name, count in figures.items() if count or name not in known}
        else:
            self.figures = figures
        self.streaming = not event.last
        self.terms |= stated_terms(usage)
        if field(usage, "iterations"):
            self.advisors = tuple(advisors_of(usage))

    def _take_tool_fees(self, body: object) -> None:
        units: Figures = {}
        for made in list_field(body, "output"):
            kind = text_field(made, "type")
            if kind is None or kind not in _TOOL_UNITS:
                continue
            if (unit := _TOOL_UNITS[kind]) is None:
                self.terms["surcharged"] = True
            elif field(field(made, "action"), "type") in (
                None,
                "search",
            ):  # Opening a page is free.
                units[unit] = units.get(unit, 0) + 1
        self.figures |= units
        for candidate in list_field(body, "candidates"):
            # Gemini charges for grounding by the query or by the prompt, after a free allowance.
            grounding = field(candidate, "groundingMetadata", "grounding_metadata")
            if field(grounding, "webSearchQueries", "web_search_queries"):
                self.terms["surcharged"] = True


# Replies with several choices, by id, each with the meters that have taken a choice, in order.
Charged = dict[object, tuple[object, list["UsageMeter"]]]


class UsageMeter:
    """Collects the replies that one step's code reports, and gives each stream its own events.

    Steps that share `charged` pay once for a reply with several choices: the first step to add it
    gets its usage, and the others zero.
    """

    __slots__ = ("_charged", "replies")

    def __init__(self, charged: Charged | None = None) -> None:
        self.replies: list[Reply] = []  # In the order in which they were first seen.
        self._charged = {} if charged is None else charged

    def add(self, item: Any) -> Reply | None:
        """Take a reply, one event of a stream, a provider's usage object, or a Usage.

        Returns the reply that it belongs to. Raises InputError for a reply's text, or for a stream
        or an awaitable that is still to be read.
        """
        if isinstance(item, Usage):
            self.replies.append(Reply.of(item))
            return self.replies[-1]
        if isinstance(item, str | bytes | list | Iterator | AsyncIterable | Awaitable):
            raise InputError(
                f"call.usage(): a {type(item).__name__} holds no usage. "
                "Pass the whole reply, or each event of a stream."
            )
        if callable(messages := getattr(item, "new_messages", None)):  # A pydantic-ai result.
            responses = [self.add(m) for m in messages() if field(m, "kind") == "response"]
            return responses[-1] if responses else None
        if item is None or (event := event_of(item)) is None:
            return None
        reply = self._continued(event)
        if reply is None:
            self.replies.append(reply := Reply())
            reply.stream_id = _stream_id(event.body)
            self._share(reply, event)
        reply.take(event)
        if event.whole:
            reply.source = item
        if _is_from_cache(item):
            reply.terms["cached"] = True
        return reply

    def calls(self) -> list[Usage]:
        """The usage of each reply."""
        return [reply.usage for reply in self.replies]

    def _continued(self, event: Event) -> Reply | None:
        """The reply that this is more of. Some servers repeat ids, so an id alone proves little."""
        stream_id = _stream_id(event.body)
        if event.opens or (event.whole and not stream_id):
            return None
        known = [reply for reply in reversed(self.replies) if reply.given is None]
        if stream_id:
            known = [reply for reply in known if reply.stream_id == stream_id]
        if event.whole:
            return next((r for r in known if r.source is None or r.source is event.body), None)
        if not stream_id:  # It belongs to the newest open stream.
            streams = [reply for reply in known if reply.source is None]
            known = [reply for reply in streams if reply.streaming]
            if not (known or choices_of(event.body) or field(event.body, "done") is not None):
                known = streams  # With no content, it cannot begin one.
        if known and not _starts_anew(event.body, known[0]):
            return known[0]
        return None

    def _share(self, reply: Reply, event: Event) -> None:
        body = event.body
        if len(choices_of(body)) < 2 or not event.last or field(choices_of(body)[0], "delta"):
            return
        first, takers = self._charged.setdefault(reply.stream_id or id(body), (body, []))
        if self not in takers and first == body:
            reply.choice, reply.shared = len(takers), bool(takers)
            takers.append(self)


def _stream_id(body: object) -> str | None:
    return text_field(body, "id", "response_id", "responseId")


def _starts_anew(chunk: object, reply: Reply) -> bool:
    """Whether a chunk is of another stream than a finished one, from a server that repeats ids.

    What may trail a stream has no content, and its totals do not go back.
    """
    if reply.streaming or not (choices := choices_of(chunk)):
        return False
    if not (figures := figures_of(reported_usage(chunk))):
        deltas = (field(choice, "delta") for choice in choices)
        return any(field(d, name) for d in deltas for name in ("role", "content", "tool_calls"))
    before = figures | reply.figures
    went_back = figures.get("output", MAX_TOKENS) < before.get("output", 0)
    return went_back or figures.get("input") not in (None, before.get("input"))


def _is_from_cache(reply: object) -> bool:
    """Whether DSPy, LiteLLM or LangChain has marked a reply as a copy from its cache."""
    return (
        field(reply, "cache_hit") is True
        or field(field(reply, "_hidden_params"), "cache_hit") is True
        or field(field(reply, "usage_metadata"), "total_cost") == 0
    )
