"""Model calls that have spans of their own: an attempt's several, and those made outside any."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, Final

from runoff_exporters.span_file import CLIENT, FinishedSpan
from runoff_harness.recording.recorder import Recorder
from runoff_harness.usage.model_calls import ModelCall, calls_of_request
from runoff_harness.usage.request import Request, Sender
from runoff_traces.base.errors import WriteError
from runoff_traces.format import vocabulary as v
from runoff_traces.format.vocabulary import Outcome

_MOST_HELD: Final = 10_000


def write_calls(
    recorder: Recorder,
    calls: Iterable[ModelCall],
    trace_id: str | None,
    parent_id: str | None,
    end_ns: int,
) -> None:
    """A span for each call. One that has no times of its own is an instant at `end_ns`."""
    offset_ns = recorder.now_ns() - time.perf_counter_ns()
    for call in calls:
        attributes, request = call.attributes(), call.request
        attributes[v.REQUEST_OUTCOME] = Outcome.SUCCESS
        span = FinishedSpan(
            name=call.name,
            trace_id=trace_id or recorder.ids.randbytes(16).hex(),
            span_id=recorder.ids.randbytes(8).hex(),
            parent_id=parent_id,
            start_ns=end_ns,
            end_ns=end_ns,
            attributes=attributes,
            kind=CLIENT,
        )
        if request:
            attributes |= ending(request)
            span.start_ns, span.end_ns = request.start_ns + offset_ns, request.end_ns + offset_ns
            span.error = request.error_type
        recorder.writer.span(span)


def ending(request: Request) -> dict[str, Any]:
    """The attributes that say how a request ended."""
    attributes: dict[str, Any] = {v.REQUEST_OUTCOME: request.outcome}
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

    def __init__(
        self, recorder: Recorder, trace_id: str | None = None, parent_id: str | None = None
    ) -> None:
        super().__init__()
        self._recorder, self._trace_id, self._parent_id = recorder, trace_id, parent_id

    def begin(self, request: Request) -> Request:
        with self._recorder.lock:
            if len(self.requests) >= _MOST_HELD:
                with suppress(WriteError):  # The writer remembers it, and refuses the next call.
                    self._write(self.take(lambda held: held.outcome is not None, _MOST_HELD // 2))
            return super().begin(request)

    def take(self, wanted: Callable[[Request], bool], most: int) -> list[Request]:
        """Give up the oldest requests that are wanted. Hold the recorder's lock."""
        taken = list(islice(filter(wanted, self.requests), most))
        for request in taken:
            self.requests.remove(request)
        return taken

    def close(self) -> list[ModelCall]:
        """Write those that are left. Raises WriteError."""
        with self._recorder.lock:
            left, self.requests = self.requests, []
        for request in left:
            request.abandon()
        return self._write(left)

    def _write(self, requests: list[Request]) -> list[ModelCall]:
        recorder = self._recorder
        pricing = recorder.writer.pricing
        calls = [call for request in requests for call in calls_of_request(request, pricing)]
        write_calls(recorder, calls, self._trace_id, self._parent_id, recorder.now_ns())
        return calls
