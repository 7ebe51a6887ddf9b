"""What the replies to model requests say of themselves: usage, ids and finish reasons."""

import re
from collections.abc import Sequence
from typing import Any, Final

from msgspec import Struct, structs

from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.vocabulary import FinishReason
from runoff_traces.usage.counts import Usage
from runoff_traces.usage.events import Event, choices_of, finish_words, reported_usage, tools_called
from runoff_traces.usage.fields import field, list_field, text_field
from runoff_traces.usage.figures import Figures, figures_of
from runoff_traces.usage.iterations import read_iterations
from runoff_traces.usage.shapes import stated_terms, tier_terms, usage_of

LONGEST_NAME: Final = 200
_MOST_CHOICES: Final = 4096
_MOST_TOOLS: Final = 64
_TOOL_NAME: Final = re.compile(r"[\w.:/-]{1,128}", re.A)  # Anything else may be content.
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
    iterations: Sequence[Any] = ()
    tools: tuple[str, ...] = ()  # The names of those that it calls.
    streaming: bool = True
    begun: bool = False
    stream_id: str | None = None
    source: object = None  # The object that the code passed, to know it if it is passed again.

    @classmethod
    def of(cls, given: Usage) -> "Reply":
        return cls(given, settled=given)

    @classmethod
    def whole(cls, body: object) -> "Reply":
        """A whole reply that a file holds, or only its usage object."""
        reply = cls()
        reply.take(Event(body, whole=True))
        return reply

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
        if self.iterations:
            figures = read_iterations(self.iterations, figures).figures
        return usage_of(figures, self.fallback_model or self.model, partial=partial, **self.terms)

    @property
    def fallback_model(self) -> str | None:
        """The model that replied in place of the one requested, whose price is not its own."""
        return read_iterations(self.iterations, {}).fallback_model if self.iterations else None

    @property
    def side_calls(self) -> list[Usage]:
        """The calls to other models that the server made for it, and bills beside it."""
        if not self.iterations or self.shared or self.terms.get("cached"):
            return []
        if self.terms.get("cost_usd") is not None:
            return []  # A stated cost is that of the whole request.
        tier = {name: self.terms.get(name) for name in ("service_tier", "processing")}
        calls = read_iterations(self.iterations, {}).side_calls
        return [structs.replace(usage, **tier) for usage in calls]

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
        if names := tools_called(body):
            earlier = () if event.whole else self.tools
            self.tools = (*earlier, *filter(_TOOL_NAME.fullmatch, names))[:_MOST_TOOLS]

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
        self.iterations = list_field(usage, "iterations") or self.iterations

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
