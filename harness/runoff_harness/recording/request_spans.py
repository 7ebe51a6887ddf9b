"""Model calls that have spans of their own: an attempt's several, and those made outside any."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, Final

from opentelemetry.trace import SpanKind

from runoff_exporters import genai
from runoff_harness.recording.library_spans import shows_tokens
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.tracing import OpenSpan, name_twins
from runoff_harness.redaction import Privacy
from runoff_harness.usage.model_calls import ModelCall, calls_of_request
from runoff_harness.usage.request import Request, Sender
from runoff_traces.format import vocabulary as v
from runoff_traces.format.messages import replies_of, request_fields
from runoff_traces.format.vocabulary import Outcome

_MOST_HELD: Final = 10_000


def write_calls(
    recorder: Recorder,
    calls: Sequence[ModelCall],
    parent: OpenSpan | None,
    end_ns: int,
    of_last: Mapping[str, Any] | None = None,
) -> None:
    """A span for each call. One that has no times of its own is an instant at `end_ns`."""
    offset_ns = recorder.now_ns() - time.perf_counter_ns()
    for call in calls:
        attributes = dict(of_last or {}) if call is calls[-1] else {}
        attributes |= call_attributes(call, recorder.privacy)
        attributes[v.REQUEST_OUTCOME] = Outcome.SUCCESS.value
        began_ns, ended_ns, error = end_ns, end_ns, None
        if request := call.request:
            attributes |= ending(request)
            began_ns, ended_ns = request.start_ns + offset_ns, request.end_ns + offset_ns
            error = request.error_type
        span = recorder.tracing.start(call.name, SpanKind.CLIENT, parent, began_ns)
        span.end(attributes, ended_ns, error)


def call_attributes(call: ModelCall, privacy: Privacy) -> dict[str, Any]:
    """Its usage and, if its request was seen, where that went and what was said."""
    attributes, request = call.attributes(), call.request
    if request is None:
        return attributes
    attributes |= genai.server(request.url)
    if request.body:
        attributes |= genai.settings(request.body)
    if privacy.record_content and request.operation != "embeddings":
        attributes |= genai.prompt_messages(request_fields(request.body or {})["messages"])
        if request.outcome is Outcome.SUCCESS:
            choices = replies_of(request.events or ())
            attributes |= genai.reply_messages(choices, request.reply.finish_reason)
    if shows_tokens(request.span):
        attributes[v.SHOWN_ELSEWHERE] = True
        name_twins(attributes, [request.span])
    return attributes


def ending(request: Request) -> dict[str, Any]:
    """The attributes that say how a request ended."""
    attributes: dict[str, Any] = {v.REQUEST_OUTCOME: str(request.outcome)}
    if request.error_type:
        attributes[v.ERROR_TYPE] = request.error_type
    if request.status and request.status >= 300:
        attributes[v.HTTP_STATUS] = request.status
    return attributes


class UnclaimedRequests(Sender):
    """Requests that were made outside any attempt, as by a batch whose blocks are opened later.

    They are held, so that an attempt that is given one's reply can take it over. The rest are
    written when their block ends: they were paid for, but belong to no candidate.
    """

    def __init__(self, recorder: Recorder, parent: OpenSpan | None = None) -> None:
        super().__init__()
        self._recorder, self._parent = recorder, parent
        self.keeps_content = recorder.privacy.record_content

    def begin(self, request: Request) -> Request:
        with self._recorder.lock:
            if len(self.requests) >= _MOST_HELD:
                self._write(self.take(lambda held: held.outcome is not None, _MOST_HELD // 2))
            return super().begin(request)

    def take(self, wanted: Callable[[Request], bool], most: int) -> list[Request]:
        """Give up the oldest requests that are wanted. Hold the recorder's lock."""
        taken = list(islice(filter(wanted, self.requests), most))
        for request in taken:
            self.requests.remove(request)
        return taken

    def close(self) -> list[ModelCall]:
        """Write those that are left."""
        with self._recorder.lock:
            left, self.requests = self.requests, []
        for request in left:
            request.abandon()
        return self._write(left)

    def _write(self, requests: list[Request]) -> list[ModelCall]:
        recorder = self._recorder
        pricing = recorder.writer.pricing
        calls = [call for request in requests for call in calls_of_request(request, pricing)]
        write_calls(recorder, calls, self._parent, recorder.now_ns())
        return calls
