"""What the errors of model clients say, read by their shape so that none has to be imported.

The decisions follow each client's own retry logic: `_should_retry` in openai and anthropic,
`retries/standard.py` in botocore, and the retried statuses of google-genai.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final, cast

from runoff_harness.usage.connection_errors import BROKEN, UNREACHABLE, family, is_among
from runoff_harness.usage.headers import retry_after_s

_LONGEST_CHAIN: Final = 8
_RETRIED_STATUSES: Final = (408, 409, 429)

# The status that an error code stands for. An error inside a stream has no status of its own,
# and AWS sends some of its throttling errors as HTTP 400.
_STATUS_OF_CODE: Final = {
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "throttling": 429,
    "throttlingexception": 429,
    "throttledexception": 429,
    "requestthrottled": 429,
    "requestthrottledexception": 429,
    "toomanyrequestsexception": 429,
    "provisionedthroughputexceededexception": 429,
    "requestlimitexceeded": 429,
    "limitexceededexception": 429,
    "slowdown": 429,
    "modelnotreadyexception": 429,
    "requesttimeout": 408,
    "requesttimeoutexception": 408,
    "overloaded_error": 529,
    "server_is_overloaded": 503,
    "service_unavailable_error": 503,
    "serviceunavailableexception": 503,
    "timeout_error": 504,
    "api_error": 500,
    "server_error": 500,
    "internalserverexception": 500,
    "modelstreamerrorexception": 500,
}
_SPENT_QUOTA: Final = "insufficient_quota"


@dataclass(frozen=True, slots=True)
class ClientError:
    """An exception, as far as it tells how a request went."""

    status: int | None
    is_transient: bool  # The same request may well succeed a little later.
    is_throttled: bool  # The server asked for fewer requests.
    is_unreachable: bool  # No connection could be made.
    retry_after_s: float


def read_client_error(error: BaseException) -> ClientError:
    """Libraries wrap the errors of the clients below them, so the causes are read as well."""
    chain = list(_causes(error))
    kinds = set().union(*map(family, chain))
    headers = next(filter(None, map(_headers, chain)), {})
    details = [part for cause in chain for part in _details(cause)]
    codes = _codes(details)
    status = next(filter(None, map(_status, chain)), None)
    coded = next(filter(None, map(_STATUS_OF_CODE.get, codes)), None)
    is_aws = "ClientError" in kinds and any("Code" in part for part in details)
    meant = coded if coded and (status is None or is_aws) else status
    if meant is None:
        meant = next(filter(None, (_as_status(part.get("code")) for part in details)), None)

    if meant is None:
        is_transient = not kinds.isdisjoint(BROKEN)
    else:
        is_transient = meant in _RETRIED_STATUSES or meant >= 500
    if _SPENT_QUOTA in codes or _SPENT_QUOTA in str(error):
        is_transient = False
    elif headers.get("x-should-retry") in ("true", "false"):
        is_transient = headers["x-should-retry"] == "true"
    return ClientError(
        status=status or meant,
        is_transient=is_transient,
        is_throttled=is_transient and meant == 429,
        is_unreachable=meant is None and not kinds.isdisjoint(UNREACHABLE),
        retry_after_s=retry_after_s(headers) or _retry_delay_s(details),
    )


def _causes(error: BaseException) -> Iterator[BaseException]:
    cause: object = error
    for _ in range(_LONGEST_CHAIN):
        if not isinstance(cause, BaseException):
            return
        yield cause
        if cause.__cause__ is None and is_among(cause, BROKEN):
            cause = cause.__context__
        else:
            cause = cause.__cause__


def _status(error: BaseException) -> int | None:
    for owner in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            if status := _as_status(getattr(owner, name, None)):
                return status
    return _as_status(_aws_metadata(error).get("HTTPStatusCode"))


def _as_status(value: object) -> int | None:
    if isinstance(value, int) and 400 <= value < 600:
        return int(value)
    return None


def _aws_metadata(error: BaseException) -> Mapping[str, Any]:
    return _mapping(_mapping(getattr(error, "response", None)).get("ResponseMetadata"))


def _headers(error: BaseException) -> dict[str, str]:
    response = getattr(error, "response", None)
    for found in (
        getattr(response, "headers", None),
        getattr(error, "headers", None),
        _aws_metadata(error).get("HTTPHeaders"),
    ):
        if found and hasattr(found, "items"):
            return {_text(name).lower(): _text(value) for name, value in found.items()}
    return {}


def _details(error: BaseException) -> Iterator[Mapping[str, Any]]:
    """The parsed body of an error reply, and the objects inside it that describe the error."""
    response = getattr(error, "response", None)
    body = getattr(error, "body", None) or getattr(error, "details", None) or response
    if response is not None and body is response and getattr(response, "is_error", False):
        with suppress(Exception):  # httpx's own error leaves the body unparsed, or even unread.
            body = cast(Any, response).json()
    if isinstance(body, list) and body:  # Google sends a list of one error.
        body = body[0]
    outer = _mapping(body)
    inner = _mapping(outer.get("error") or outer.get("Error")) or outer
    yield inner
    if isinstance(more := inner.get("details"), list):
        yield from map(_mapping, more)


def _codes(details: list[Mapping[str, Any]]) -> list[str]:
    values = (part.get(name) for part in details for name in ("code", "Code", "type"))
    return [value.lower() for value in values if isinstance(value, str)]


def _retry_delay_s(details: list[Mapping[str, Any]]) -> float:
    """Google states the wait in the body, as in `"retryDelay": "34s"`."""
    for part in details:
        with suppress(ValueError):
            if (seconds := float(str(part.get("retryDelay")).removesuffix("s"))) > 0:
                return seconds
    return 0


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
