"""The `runoff.record` blocks that are open, and which of them the running code is in."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.request_spans import Strays
from runoff_harness.recording.scope import Scope
from runoff_traces.base.errors import InputError


class Leasing(Protocol):
    """A run's one recorder, or a service's succession of them."""

    def lease(self) -> AbstractContextManager[Recorder]:
        """The recorder for one task, which stays open until the block ends."""


@dataclass(eq=False)
class Book:
    """One open `runoff.record` block. A service has no `strays`, as it has other work too."""

    source: Leasing
    strays: Strays | None = None
    tasks: set[Scope] = field(default_factory=set)  # Those that a thread may take for its own.


# Thread pools do not carry context variables, so with only one open there is no need for one.
_open: list[Book] = []
_current: ContextVar[Book | None] = ContextVar("runoff_book", default=None)


@contextmanager
def opened(book: Book) -> Iterator[None]:
    """Record the tasks of the code inside the block in this book."""
    outer = _current.get()
    _open.append(book)
    _current.set(book)
    try:
        yield
    finally:
        _current.set(outer)  # Not by token: a notebook opens and closes in different cells.
        _open.remove(book)


def current_book() -> Book | None:
    """Raises InputError in a thread that cannot tell which of several it is in."""
    if (book := _found()) or not _open:
        return book
    raise InputError(
        "Several runoff.record() blocks are open, and this thread is in none. "
        "Start it with contextvars.copy_context().run."
    )


def outside_tasks() -> Strays | None:
    """Where a request goes that is made in no task."""
    book = _found()
    return book.strays if book else None


def _found() -> Book | None:
    books = _open.copy()
    if (book := _current.get()) in books:
        return book
    return books[0] if len(books) == 1 else None
