"""What every HTTP library's tap does: note a request, and pass its reply's pieces through."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Final

from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.connection_errors import UNSENT, is_among
from runoff_harness.usage.request import Request, Sender
from runoff_harness.usage.wire.bodies import BodyReader, body_of
from runoff_harness.usage.wire.targets import Target, target_of

FindSender = Callable[[], Sender | None]  # Whom the running code makes its requests for.
# The class, the name of its method, and what makes the method's replacement.
Patch = tuple[type, str, Callable[[Any], Any]]

finders: Final[list[FindSender]] = []  # Those of the open blocks. The first to find one decides.
# One library may send through another, as LiteLLM's httpx does through aiohttp.
_sending_for: Final[ContextVar[Sender | None]] = ContextVar("runoff_sending_for", default=None)


class Sending:
    """One request to a model. Send it inside `with sending.begin():`, which ends it on an error."""

    request: Request

    def __init__(self, sender: Sender, target: Target, limits: Limits, content: object) -> None:
        self._sender, self._target, self._limits, self._content = sender, target, limits, content

    def begin(self) -> "Sending":
        self.request = self._sender.send_sync(
            self._limits, self._target.url, self._target.operation
        )
        return self

    async def begin_async(self) -> "Sending":
        self.request = await self._sender.send(
            self._limits, self._target.url, self._target.operation
        )
        return self

    def __enter__(self) -> "Sending":
        if self.request.events is not None:
            self.request.body = body_of(self._content)
        self._token = _sending_for.set(self._sender)
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        _sending_for.reset(self._token)
        if error is None:
            return
        # A client's event hook may raise for the status before we have seen the response.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(status, int):
            self.request.status = status
        self.request.end(error, unsent=_never_left(error))

    def respond(self, status: int, headers: Mapping[str, str]) -> BodyReader:
        """Take the head of a response whose body is still to come, and goes to the reader."""
        reader = BodyReader(self.request, headers.get("content-type", ""))
        self.request.respond(status, headers)
        if status >= 300:  # The client may try again without reading this body.
            self.request.end()
        return reader


def current_sender() -> Sender | None:
    return next(filter(None, (find() for find in finders.copy())), None)


def outgoing(method: object, url: object, content: object) -> Sending | None:
    """None unless this is a request to a model from inside one of our blocks. It never raises."""
    try:
        if method != "POST" or (target := target_of(str(url).partition("?")[0])) is None:
            return None
        if (sender := current_sender()) is None or sender is _sending_for.get():
            return None
        limits = target.limits(content)
        return None if limits is None else Sending(sender, target, limits, content)
    except Exception:
        return None


def _never_left(error: BaseException) -> bool:
    """The first error of the chain that is a library's own decides.

    LiteLLM reports a connection that was lost in flight as httpx's ConnectError, caused by
    aiohttp's error for what really happened.
    """
    cause = error.__cause__
    if cause is not None and type(cause).__module__.startswith("aiohttp"):
        error = cause
    return is_among(error, UNSENT)


def passing(pieces: Iterator[bytes], reader: BodyReader) -> Iterator[bytes]:
    """The same pieces, each shown to the reader first."""
    try:
        for piece in pieces:
            reader.feed(piece)
            yield piece
    except BaseException as error:
        reader.end(error)
        raise
    reader.end()


class AsyncPassing(AsyncGenerator[bytes, None]):
    """The same for an asynchronous body.

    It is no generator itself, since the event loop would then close it and the one inside it at
    the same time.
    """

    def __init__(self, pieces: AsyncIterator[bytes], reader: BodyReader) -> None:
        self._pieces, self._reader = pieces, reader

    async def __anext__(self) -> bytes:
        try:
            piece = await self._pieces.__anext__()
        except BaseException as error:
            self._reader.end(None if isinstance(error, StopAsyncIteration) else error)
            raise
        self._reader.feed(piece)
        return piece

    async def asend(self, value: None) -> bytes:
        return await self.__anext__()

    async def athrow(self, *error: Any) -> bytes:
        self._reader.end(GeneratorExit())
        return await self._pieces.athrow(*error)  # type: ignore[attr-defined, no-any-return]

    async def aclose(self) -> None:
        self._reader.end(GeneratorExit())
        if isinstance(self._pieces, AsyncGenerator):
            await self._pieces.aclose()
