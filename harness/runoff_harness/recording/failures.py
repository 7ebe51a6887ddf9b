"""What an exception means for a call, and what may be said of it in each place."""

import random
import re
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from runoff_harness.answers.errors import AbortedReply
from runoff_harness.recording.client_errors import read_client_error
from runoff_harness.redaction import REDACTED, Privacy
from runoff_harness.usage.connection_errors import family
from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import Outcome

MAX_RETRY_AFTER_S: Final = 600  # A longer wait means a spent quota, and the call stays failed.
# The account was refused, or has no credit left. That can be mended without changing the run.
ACCOUNT_STATUSES: Final = (401, 402, 429)
_FIRST_BACKOFF_S: Final = 0.5
_LONGEST_BACKOFF_S: Final = 30
_LONGEST_MESSAGE: Final = 2000
_LONG_WORD: Final = re.compile(r"(?<![\w./*-])(?=[\w*-]*\d)[\w*-]{12,}")
_JITTER: Final = random.SystemRandom()  # The program's own generator must not advance.

# The messages of these errors are about the code or the connection, and quote no prompt or
# output. The built-in client has removed any such quotation from an EndpointError.
_PLAIN_ERRORS: Final = frozenset(
    {
        "NameError",
        "ImportError",
        "AttributeError",
        "ZeroDivisionError",
        "ConnectionError",
        "APIConnectionError",
        "InputError",
        "UnusableReply",
        "EndpointError",
    }
)
# Another client's message for these may echo the request, so this stands in its place.
_MEANINGS: Final = {
    401: "the API key was refused",
    402: "the account has no credit left",
    403: "the API key may not make this request",
    404: "the model or the URL was not found",
}
_TYPOS: Final = (NameError, AttributeError, TypeError, ModuleNotFoundError)
_BUGS: Final = (
    *_TYPOS,
    ImportError,
    LookupError,
    ArithmeticError,
    AssertionError,
    NotImplementedError,
    InputError,
)
# Python's own words for a call with the wrong arguments, or an object that is used as another kind.
_MISUSE: Final = re.compile(
    r"[\w.<>]+\(\) (got an unexpected keyword|got multiple values|missing \d|takes )"
    r"|'\w+' object (is not|can't be) \w+$|object \w+ can't be used in 'await'"
)


@dataclass(frozen=True, slots=True)
class Failure:
    """Why an attempt did not succeed, and whether another one might."""

    outcome: Outcome
    error_type: str | None = None
    summary: str = ""  # For a span or a log: the type and the place, without the message.
    explanation: str = ""  # For the person who ran it: the message too, if it is a plain one.
    message: str = ""  # May quote content, so it is for the private outputs file. Holds no key.
    status: int | None = None
    retryable: bool = False
    retry_after_s: float = 0
    cut_short: bool = False  # A request may have been under way, whose usage went unreported.
    passing: bool = False  # Its cause is not the request, so a resume makes the call again.
    throttled: bool = False  # The server asked for fewer requests.
    unreachable: bool = False  # No connection could be made.
    is_typo: bool = False  # It is the kind of error that a slip in the user's code raises.
    # The exception itself, where it is a mistake in the user's code and no request's fault.
    bug: Exception | None = field(default=None, compare=False, repr=False)

    def backoff_s(self, retry: int) -> float:
        """How long to wait before a retry, counted from 0."""
        backoff = min(_FIRST_BACKOFF_S * 2.0 ** min(retry, 16), _LONGEST_BACKOFF_S)
        return self.retry_after_s or backoff * _JITTER.uniform(0.75, 1)


CANCELLED: Final = Failure(Outcome.CANCELLED, cut_short=True)
NOT_SENT: Final = Failure(Outcome.CANCELLED)  # The budget did not let a request through.
_NO_SCORE: Final = "the verifier gave no finite score"
NO_SCORE: Final = Failure(Outcome.FAILED, "NoScore", _NO_SCORE, _NO_SCORE, _NO_SCORE)


def timed_out(seconds: float) -> Failure:
    said = f"no reply within {seconds:g} s"
    return Failure(Outcome.TIMEOUT, "Timeout", said, said, said, cut_short=True)


def stalled(seconds: float) -> Failure:
    said = f"no progress for {seconds / 60:g} minutes"
    return Failure(Outcome.TIMEOUT, "Stalled", said, said, said, cut_short=True, passing=True)


def diagnose(error: BaseException, privacy: Privacy) -> Failure:
    """Anything but an Exception, such as a cancellation or Ctrl-C, is a deliberate end."""
    if not isinstance(error, Exception):
        return CANCELLED
    error = first_leaf(error)
    privacy.learn_from(error)
    name, kinds, read = type(error).__name__, family(error), read_client_error(error)
    status = read.status
    message = privacy.redact(str(error))[:_LONGEST_MESSAGE]
    if status in (401, 403):  # It may repeat a key that we do not know, and of no known shape.
        message = _LONG_WORD.sub(REDACTED, message)

    summary = f"{name} (HTTP {status})" if status else f"{name}{_place(error)}"
    detailed = f"{summary}: {message}" if message else summary
    is_misuse = isinstance(error, TypeError) and _MISUSE.match(message)
    explanation = summary
    if kinds & _PLAIN_ERRORS or is_misuse or privacy.record_content:
        explanation = detailed
    elif status in _MEANINGS:
        explanation = f"{summary}: {_MEANINGS[status]}"
    elif status == 429 and not read.is_transient:
        explanation = f"{summary}: the account's quota is spent"

    is_transient = read.is_transient or isinstance(error, AbortedReply)
    was_sending = read.is_transient or status or "TimeoutError" in kinds or "request" in dir(error)
    return Failure(
        Outcome.TIMEOUT if any("Timeout" in kind for kind in kinds) else Outcome.FAILED,
        name,
        detailed if privacy.record_content else summary,
        explanation,
        detailed,
        status,
        retryable=is_transient and read.retry_after_s <= MAX_RETRY_AFTER_S,
        retry_after_s=read.retry_after_s,
        cut_short=bool(was_sending),
        passing=is_transient or status in ACCOUNT_STATUSES,
        throttled=read.is_throttled,
        unreachable=read.is_unreachable,
        is_typo=isinstance(error, _TYPOS),
        bug=error if isinstance(error, _BUGS) and not was_sending else None,
    )


def first_leaf(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _place(error: BaseException) -> str:
    """The innermost line that is neither a library's nor ours."""
    libraries = (str(Path(traceback.__file__).parent), str(Path(__file__).parents[1]), "<")
    lines = [
        f" at {Path(file).name} line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not (file := frame.f_code.co_filename).startswith(libraries)
        if "site-packages" not in file
    ]
    return lines[-1] if lines else ""
