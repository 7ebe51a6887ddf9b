"""Collect the replies that users' code reports, each once."""

from collections.abc import AsyncIterable, Awaitable, Iterator
from typing import Any

from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import MAX_TOKENS
from runoff_traces.usage.counts import Usage
from runoff_traces.usage.events import Event, choices_of, event_of, reported_usage
from runoff_traces.usage.fields import field, text_field
from runoff_traces.usage.figures import figures_of
from runoff_traces.usage.replies import Reply

# Replies with several choices, by id, each with the attempts that have taken a choice, in order.
SharedReplies = dict[object, tuple[object, list["ReportedReplies"]]]


class ReportedReplies:
    """Collects the replies that one step's code reports, and gives each stream its own events.

    Steps that are given the same `shared` pay once for a reply with several choices: the first to
    add it gets its usage, and the others zero.
    """

    __slots__ = ("_shared", "replies")

    def __init__(self, shared: SharedReplies | None = None) -> None:
        self.replies: list[Reply] = []  # In the order in which they were first seen.
        self._shared = {} if shared is None else shared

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
        first, takers = self._shared.setdefault(reply.stream_id or id(body), (body, []))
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
