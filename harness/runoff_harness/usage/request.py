"""One request to a model, from the moment that it is sent until its reply has ended."""

import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final, Protocol

from msgspec import Struct, field
from opentelemetry import trace

from runoff_harness.usage.bounds import NO_LIMITS, Limits
from runoff_harness.usage.headers import header_terms, retry_after_s
from runoff_traces.format.vocabulary import REJECTED_STATUSES, Outcome
from runoff_traces.usage.counts import FREE, Usage
from runoff_traces.usage.events import event_of
from runoff_traces.usage.replies import Reply

# The GenAI conventions' name for each provider, by a pattern of its URL. A server that is not
# listed is named for the API that it speaks, as the conventions allow.
_PROVIDERS: Final = {
    "azure.ai.openai": r"\.openai\.azure\.com",
    "azure.ai.inference": r"\.ai\.azure\.com",
    "aws.bedrock": r"bedrock.*\.amazonaws\.com|/model/",
    "gcp.vertex_ai": r"aiplatform\.googleapis\.com",
    "gcp.gemini": r"generativelanguage\.googleapis\.com|/models/.+:",
    "cohere": r"api\.cohere\.|/v[12]/chat$",
    "deepseek": r"api\.deepseek\.com",
    "groq": r"api\.groq\.com",
    "mistral_ai": r"api\.mistral\.ai",
    "perplexity": r"api\.perplexity\.ai",
    "x_ai": r"api\.x\.ai",
    "openrouter": r"openrouter\.ai",
    "anthropic": r"api\.anthropic\.com|/messages$",
    "ollama": r"/api/(chat|generate|embed)$",
}
_ending: Final = threading.Lock()


class Observer(Protocol):
    """Hears of each request of a call. If `before` raises, the request is not sent."""

    def before(self, request: "Request") -> None:
        """Called by a synchronous client in its own thread, so it may block."""

    async def before_async(self, request: "Request") -> None:
        """Called by an asynchronous client in place of `before`."""

    def declared(self, limits: Limits) -> None:
        """Called by `call.limits`, perhaps on the event loop, so it must not block."""

    def after(self, request: "Request") -> None:
        """Called once, from any thread, when the request has ended in any way."""


class Request(Struct, eq=False):
    """Tell it of the response's head with `respond`, of its JSON with `add`, and then `end` it.

    Its times are readings of `time.perf_counter_ns`, and `active_ns` of `time.monotonic_ns`.
    """

    limits: Limits = NO_LIMITS
    url: str = ""  # Without credentials or a query.
    operation: str = "chat"
    reply: Reply = field(default_factory=Reply)
    start_ns: int = field(default_factory=time.perf_counter_ns)
    active_ns: int = field(default_factory=time.monotonic_ns)
    status: int | None = None
    retry_after_s: float = 0
    rejected: bool = False  # It was turned away before any work, so it cost nothing.
    outcome: Outcome | None = None  # None while it is in flight.
    error_type: str | None = None
    end_ns: int = 0
    observer: Observer | None = None
    body: Mapping[str, Any] | None = None  # Its JSON, where that is at hand.
    events: list[object] | None = None  # Its reply's JSON, where that is to be kept.
    # The program's span that may report it too: the current one, until a better is known.
    span: object = field(default_factory=trace.get_current_span)
    stop_reading: Callable[[BaseException], None] | None = None  # Ends it with what has been read.

    @property
    def usage(self) -> Usage:
        return self.reply.usage

    @property
    def provider(self) -> str | None:
        return _provider(self.url) if self.url else None

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        """Take the response's status, and headers that can be looked up in lower case."""
        self.status = status
        if status < 300:
            self.reply.terms |= header_terms(headers)
        else:
            self.retry_after_s = retry_after_s(headers)

    def add(self, parsed: object) -> None:
        """Take the reply's JSON, or that of one event of its stream."""
        self.active_ns = time.monotonic_ns()
        if self.events is not None:
            self.events.append(parsed)
        if self.outcome is None and (event := event_of(parsed)):
            self.reply.take(event)

    def end(self, error: BaseException | None = None, *, unsent: bool = False) -> None:
        """Only the first call counts. `unsent` says that no connection was ever made."""
        with _ending:
            if self.end_ns:
                return
            self.end_ns = time.perf_counter_ns()
        reply, status = self.reply, self.status or 0
        if status >= 300:
            # A redirect that the client did not follow did no work either.
            turned_away = status in REJECTED_STATUSES or status < 400
            self.rejected = turned_away and not any(reply.figures.values())
            self.error_type, reply.finish_reasons = str(status), ()
        elif isinstance(error, Exception):
            self.rejected, self.error_type = unsent, type(error).__name__
        reply.settled = FREE if self.rejected else reply.usage
        self.outcome = self._outcome(error)
        self.stop_reading = None
        if self.observer:
            self.observer.after(self)

    def abandon(self) -> None:
        """End it, if it is still in flight, because nobody reads its reply any more."""
        if not self.end_ns:
            (self.stop_reading or self.end)(GeneratorExit())

    def blame_timeout(self) -> None:
        """If it was cancelled, that is because its attempt ran out of time."""
        if self.outcome is Outcome.CANCELLED:
            self.outcome, self.error_type = Outcome.TIMEOUT, "Timeout"

    def fill_in(self, usage: Usage) -> None:
        """Take the usage that a client read from its reply, if we could read none."""
        if self.usage.input_tokens is None and any(usage.tokens):
            self.reply.settled = usage

    def _outcome(self, error: BaseException | None) -> Outcome:
        if (self.status or 0) >= 300:
            return Outcome.FAILED
        if error is None:
            return Outcome.SUCCESS
        if not isinstance(error, Exception):
            # A client may stop reading a stream as soon as it has the last event.
            finished = self.reply.finish_reasons and not self.reply.streaming
            return Outcome.SUCCESS if finished else Outcome.CANCELLED
        timed_out = any("Timeout" in kind.__name__ for kind in type(error).__mro__)
        return Outcome.TIMEOUT if timed_out else Outcome.FAILED


class Sender:
    """Whatever requests are made for: an attempt, or else a task or a recording."""

    observer: Observer | None = None
    held_back = False  # The observer kept a request from being sent.
    keeps_content = False  # Its requests keep their bodies and their replies' events.

    def __init__(self) -> None:
        self.requests: list[Request] = []

    async def send(self, limits: Limits, url: str = "", operation: str = "chat") -> Request:
        """Wait until a request may be sent, and begin its record. Send it straight afterwards."""
        request = Request(limits, url, operation)
        if self.observer:
            self.held_back = True
            await self.observer.before_async(request)
            self.held_back = False
        return self.begin(request)

    def send_sync(self, limits: Limits, url: str = "", operation: str = "chat") -> Request:
        """The same, for a synchronous client."""
        request = Request(limits, url, operation)
        if self.observer:
            self.held_back = True
            self.observer.before(request)
            self.held_back = False
        return self.begin(request)

    def answered_by_cache(self, copy: object) -> None:
        """Record a request that was never sent, as a local cache had this copy of its reply."""
        request = Request()
        with suppress(Exception):  # A copy of a reply that was cut off has no answer either.
            request.add(copy)
        request.reply.terms["cached"] = True
        request.end()
        self.requests.append(request)

    def begin(self, request: Request) -> Request:
        request.observer = self.observer
        request.start_ns = time.perf_counter_ns()
        if self.keeps_content:
            request.events = []
        self.requests.append(request)
        return request


@lru_cache(256)
def _provider(url: str) -> str:
    return next((name for name, form in _PROVIDERS.items() if re.search(form, url)), "openai")
