"""A server's error, put into a message that gives its reason and repeats nothing of the request."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

import httpx2

from runoff_harness.redaction import REDACTED

_LONGEST_REASON: Final = 400
_ECHO_LETTERS: Final = 16  # A run this long that the request also holds was copied from it.
_SHORTEST_ECHO: Final = 3
_PROTOCOL_FIELDS: Final = ("model", "role", "type", "tool_choice", "required")
_NOT_A_LETTER: Final = re.compile(r"[\W_]+")
_KEY_ADVICE: Final = (
    "Name the variable that holds the API key with `api_key_env`. "
    "If the server wants the key in another header, such as api-key, use `header_env`."
)
_NOT_FOUND_ADVICE: Final = "Check the model's name, and the base URL, which usually ends in /v1."
_SETTING_ADVICE: Final = {
    "response_format": "If the server has no structured output, use a model that has, or a "
    "verifier that answers yes or no.",
    "logprobs": "If the server gives no log probabilities, leave out `logprob`.",
    "stream_options": "If the server cannot report a stream's usage, leave out `stream`.",
}


class EndpointError(Exception):
    """The endpoint answered with an error.

    `status_code` is its HTTP status, and `headers` its headers. `body` is the error object that it
    sent, which may repeat the request. The message repeats none of it.
    """

    def __init__(
        self, message: str, status_code: int, headers: Mapping[str, str], body: Mapping[str, Any]
    ) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = httpx2.Headers(
            [(name.encode(), value.encode(errors="replace")) for name, value in headers.items()]
        )
        self.body = body

    @property
    def response(self) -> httpx2.Response:
        """The status and the headers, as other clients' errors give them."""
        return httpx2.Response(self.status_code, headers=self.headers)


def explanation(
    status: int, error: Mapping[str, Any], request: Mapping[str, Any], secrets: Iterable[str]
) -> str:
    """The server's reason and, where it is known, the fix."""
    said = str(error.get("message") or error.get("detail") or error)
    said = " ".join(without_secrets(said, secrets).split())[:_LONGEST_REASON]
    said = _without_echoes(said, list(_texts(request))).rstrip(".")
    return f"{said}. {_advice(status, said, request)}".rstrip()


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = re.sub(_as_a_whole(secret), REDACTED, text)
    return text


def _as_a_whole(text: str) -> str:
    """A pattern for a text. A short one does not match inside a word."""
    if len(text) < _ECHO_LETTERS:
        return rf"(?<![A-Za-z0-9]){re.escape(text)}(?![A-Za-z0-9])"
    return re.escape(text)


def _advice(status: int, said: str, request: Mapping[str, Any]) -> str:
    if status == 401:
        return _KEY_ADVICE
    if status == 404:
        return _NOT_FOUND_ADVICE
    if status in (400, 422, 501):
        blamed = said.replace("json_schema", "response_format")
        for setting, advice in _SETTING_ADVICE.items():
            if setting in request and setting in blamed:
                return advice
    return ""


def _texts(value: Any) -> Iterator[str]:
    """All the text in a request, but for the words of the protocol itself."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            if name not in _PROTOCOL_FIELDS:
                yield from _texts(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)


def _without_echoes(said: str, texts: list[str]) -> str:
    """Servers quote, escape and shorten what they echo, so only letters and digits count."""
    texts = texts + [json.dumps(text)[1:-1] for text in texts] + [repr(t)[1:-1] for t in texts]
    sent = " ".join({_NOT_A_LETTER.sub("", text) for text in texts})
    places = [place for place, character in enumerate(said) if character.isalnum()]
    letters = "".join(said[place] for place in places)
    characters = list(said)
    for first in range(len(letters) - _ECHO_LETTERS + 1):
        if letters[first : first + _ECHO_LETTERS] in sent:
            start, end = places[first], places[first + _ECHO_LETTERS - 1] + 1
            characters[start:end] = "\0" * (end - start)
    said = re.sub("\0+", REDACTED, "".join(characters))
    short = [text.strip() for text in texts if len(text) <= _LONGEST_REASON]
    return without_secrets(said, {text for text in short if len(text) >= _SHORTEST_ECHO})
