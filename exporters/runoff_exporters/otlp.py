"""Spans to an OTLP endpoint: a copy beside a live run, or saved ones afterwards."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Final

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from runoff_exporters.connection import Connection
from runoff_exporters.delivery import Delivery
from runoff_exporters.destination import Destination
from runoff_exporters.span_file import span_line
from runoff_exporters.spans import for_backends

# Sizes are those of a span's line of JSON, which is longer than its protobuf.
MAX_QUEUED_BYTES: Final = 64 << 20
MAX_REQUEST_BYTES: Final = 1 << 20  # A gRPC receiver drops a request of over 4 MB whole.
_GATHER_S: Final = 0.5
_RETRY_S: Final = 1.0
_LONGEST_OUTAGE_S: Final = 60.0
_SPANS_A_TURN: Final = 8

_Sized = tuple[ReadableSpan, int]


class _Batch(list[ReadableSpan]):
    """The spans of one request. Going through them lets other threads run.

    The exporter would otherwise keep the interpreter for 5 ms at a time while it encodes, and the
    run's calls would be timed that much too long.
    """

    def __iter__(self) -> Iterator[ReadableSpan]:
        for position, span in enumerate(super().__iter__(), 1):
            yield span
            if position % _SPANS_A_TURN == 0:
                time.sleep(0)


def _sized(span: ReadableSpan) -> list[_Sized]:
    return [(shown, len(span_line(shown))) for shown in for_backends(span)]


def _batches(spans: Iterable[_Sized]) -> Iterator[_Batch]:
    """Requests of bounded size. A larger span goes alone."""
    batch, batch_bytes = _Batch(), 0
    for span, size in spans:
        if batch and batch_bytes + size > MAX_REQUEST_BYTES:
            yield batch
            batch, batch_bytes = _Batch(), 0
        batch.append(span)
        batch_bytes += size
    if batch:
        yield batch


class _Sender:
    """Exports batches, and counts the spans that the endpoint acknowledged."""

    def __init__(self, destination: Destination) -> None:
        self.connection = Connection(destination)
        self._endpoint = str(destination)
        self._delivered = 0
        self._loss: str | None = None  # Why spans were first given up.

    def deliver(self, batch: _Batch, wait: Callable[[float], bool]) -> bool:
        """Export until the batch is settled, or `wait(seconds)` declines another round of tries.

        Returns whether the endpoint is worth a further batch.
        """
        while (refusal := self.connection.export(batch)) and refusal.retry_in_s is not None:
            if not wait(max(refusal.retry_in_s, _RETRY_S)):
                return False
        if refusal is None:
            self._delivered += len(batch)
        else:
            self._delivered += max(len(batch) - (refusal.spans or len(batch)), 0)
            self.lose(refusal.reason)
        return True

    def lose(self, reason: str) -> None:
        self._loss = self._loss or reason

    def delivery(self, spans: int) -> Delivery:
        delivered, latest = self._delivered, self.connection.refusal
        problem = latest.reason if latest else self._loss or "the endpoint did not answer in time"
        return Delivery(
            endpoint=self._endpoint,
            spans=spans,
            delivered=delivered,
            problem=None if delivered == spans else problem,
        )


def send_spans(spans: Iterable[ReadableSpan], destination: Destination) -> Delivery:
    """Send at the endpoint's pace, giving up once a request has failed for a whole timeout."""
    sender = _Sender(destination)
    count, reachable = 0, True

    def wait(seconds: float) -> bool:
        if time.monotonic() + seconds > deadline:
            return False
        time.sleep(seconds)
        return True

    with closing(sender.connection) as connection, connection.exporting():
        for batch in _batches(sized for span in spans for sized in _sized(span)):
            count += len(batch)
            deadline = time.monotonic() + min(connection.timeout_s, _LONGEST_OUTAGE_S)
            reachable = reachable and sender.deliver(batch, wait)
    return sender.delivery(count)


class OtlpCopy(SpanProcessor):
    """Sends a run's spans from a thread of its own.

    The file is the record, so the copy gives way to the run: during an outage it keeps trying,
    holds up to `most_bytes`, and counts what does not fit as not delivered. The SDK's
    BatchSpanProcessor drops spans without counting them, and can take half a minute to close.
    """

    def __init__(self, destination: Destination, most_bytes: int = MAX_QUEUED_BYTES) -> None:
        self._sender = _Sender(destination)
        self._lock = threading.Lock()
        self._queue: deque[_Sized] = deque()
        self._free_bytes = most_bytes
        self._spans = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="runoff-otlp", daemon=True)
        self._thread.start()

    def on_end(self, span: ReadableSpan) -> None:
        """Never waits for the endpoint."""
        for shown, size in _sized(span):
            with self._lock:
                self._spans += 1
                if size > self._free_bytes:
                    self._sender.lose("the endpoint did not keep up with the run")
                else:
                    self._free_bytes -= size
                    self._queue.append((shown, size))

    def close(self, timeout_s: float = 5.0) -> Delivery:
        """Send what is queued for at most `timeout_s`, whatever the endpoint does."""
        self._closing.set()
        self._thread.join(timeout_s)
        delivery = self._sender.delivery(self._spans)
        with self._lock:
            self._queue.clear()
        self._sender.connection.close()
        return delivery

    def _work(self) -> None:
        is_last = False
        with self._sender.connection.exporting():
            while not is_last:
                is_last = self._closing.wait(_GATHER_S)
                for batch in _batches(self._queued()):
                    if not self._sender.deliver(batch, self._wait):
                        return

    def _wait(self, seconds: float) -> bool:
        """Closing cuts a pause short for one last try."""
        if self._closing.is_set():
            return False
        self._closing.wait(min(seconds, threading.TIMEOUT_MAX))
        return True

    def _queued(self) -> Iterator[_Sized]:
        for _ in range(len(self._queue)):
            with self._lock:
                if not self._queue:
                    return
                span, size = self._queue.popleft()
                self._free_bytes += size
            yield span, size
