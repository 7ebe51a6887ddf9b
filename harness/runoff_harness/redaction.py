"""What may leave the program on a span or in a log: no content by default, and never a key."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from inspect import ismodule
from typing import Any, Final

import msgspec

from runoff_exporters.genai import SETTING_NAMES
from runoff_exporters.line_file import as_text
from runoff_traces.format import vocabulary as v
from runoff_traces.format.spellings import SPELLINGS

REDACTED: Final = "[redacted]"
LONGEST_ANSWER: Final = 200  # Characters on a span. The hash that votes covers the whole.
_SHORTEST_SECRET: Final = 8  # Shorter values, such as "EMPTY" for a local server, are plain words.
_SECRET_NAME: Final = re.compile(
    r"""api.?key | secret(?![a-z]) | passw(or)?d | credential | authorization
    | (^|[-_.]) (auth|cookie|signature) $
    | (access|auth|private|subscription|master|client).?key $
    | (^|[-_.]) (?<!(bos|eos|pad|unk|sep)_) (?<!(stop|mask)_) token $""",
    re.I | re.X,
)
# Such a name is a secret's as often as a column's, so its value decides.
_KEY_NAME: Final = re.compile(r"(^|[-_.])key$", re.I)
_PLAIN_WORDS: Final = re.compile(r"[A-Za-z][a-z]{0,13}([_. ][A-Za-z][a-z]{0,13}){0,3}\d{0,2}")
_KEY_SHAPES: Final = re.compile(
    r"""\b(?:gsk|xai|pplx|hf|ghp|r8)[-_][A-Za-z0-9]{20,}
    | \bsk[-_](?=[\w.-]{0,200}?(?:\*|[A-Za-z0-9]{12}|[a-z][A-Z]\d))[\w*.-]{8,}
    | \bAIza[\w-]{20,} | \bAKIA[A-Z0-9]{16} | \beyJ[\w-]{10,}\.[\w.-]{10,}
    | (?<=[Bb]earer\ )[\w.~+/=-]{8,}
    | (?<=://)[^\s/@?#]{1,400}(?=@)""",
    re.X,
)
_LABELLED_KEY: Final = re.compile(
    r"""((?:api[-_ ]?key(?: provided| is)?|[?&](?:key|token|sig)|access[-_]token|password)"""
    r"""["']?\s?[:=]\s?["']?)[^\s"'&,}]{6,}""",
    re.I,
)
_URL_QUERY: Final = re.compile(r"(://[^\s?#]{1,2000}[?#])\S+")

# The settings whose text may be stored. Any other text could be a prompt or a key.
_WORDED_SETTINGS: Final = frozenset(
    {
        "effort",
        "modalities",
        "only",
        "order",
        "quantizations",
        "reasoning_effort",
        "samplers",
        "service_tier",
        "sort",
        "stop",
        "tool_choice",
        "type",
        "verbosity",
    }
)
_LONGEST_SETTING: Final = 40
_WITHHELD: Final = "[withheld "

# Of other libraries' attributes only these are kept, since the rest may carry prompts.
_ALLOWED: Final = frozenset(SPELLINGS).union(
    *SPELLINGS.values(),
    [v.REQUEST_MODEL, v.MAX_OUTPUT_TOKENS, v.CHOICE_COUNT, v.ERROR_TYPE, v.HTTP_STATUS],
    [v.PROVIDER, v.RESPONSE_ID, v.FINISH_REASONS, "gen_ai.system", "llm.system", "llm.provider"],
    SETTING_NAMES,
    ["gen_ai.tool.name", "logfire.span_type"],
    ["server.address", "server.port", "http.request.method"],
)
# Prices and repeats are found by these, so they are never mistaken for keys.
_IDENTIFYING: Final = frozenset(
    [v.OPERATION, v.REQUEST_MODEL, v.RESPONSE_MODEL, v.RESPONSE_ID, v.PROVIDER, v.FINISH_REASONS]
)
_TEXTS: Final = frozenset([v.INPUT_TEXT, v.OUTPUT_TEXT, v.INPUT_MESSAGES, v.OUTPUT_MESSAGES])
_ALLOWED_PREFIXES: Final = ("gen_ai.usage.", "llm.token_count.", "llm.usage.")
# On our own spans, numbers and short tags stay too, unless their name suggests content.
_TAG: Final = re.compile(r"[\w.:/@+-]{1,40}", re.A)
_CONTENT_NAME: Final = re.compile(
    r"^(gen_ai|llm|tool|retrieval|exception)\.|prompt|completion|message|content|input|output"
    r"|instruction|request|response|text|body|question|query|answer|result|reference",
    re.I,
)


def keys_among(variables: Mapping[str, Any]) -> tuple[str, ...]:
    """The keys in a module's variables, and in the clients that it holds."""
    held = (getattr(value, "__dict__", {}) for value in variables.values() if not ismodule(value))
    return tuple(
        value
        for scope in (variables, *held)
        for name, value in scope.items()
        if isinstance(value, str) and is_secret(name, value)
    )


def is_secret(name: str, value: str) -> bool:
    """Whether a variable, a header or a field of this name and value holds a key."""
    if _SECRET_NAME.search(name):
        return True
    return bool(_KEY_NAME.search(name)) and not _PLAIN_WORDS.fullmatch(value)


def storable_settings(value: Any, name: str = "") -> Any:
    """A request's settings as a run may store them: numbers, switches and a few short words.

    Other text gives way to a fingerprint, by which a resume still notices a change. Applying this
    twice gives the same as applying it once.
    """
    if isinstance(value, Mapping):
        return {key: storable_settings(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable_settings(item, name) for item in value]
    if value is None or isinstance(value, int | float) or is_withheld(value):
        return value
    text = str(value)
    if name in _WORDED_SETTINGS and len(text) <= _LONGEST_SETTING:
        return text
    if is_secret(name, text):
        return REDACTED
    return f"{_WITHHELD}{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}]"


def is_withheld(value: Any) -> bool:
    """Whether a stored setting lacks any of its text, so that it cannot be sent again."""
    if isinstance(value, Mapping):
        return any(map(is_withheld, value.values()))
    if isinstance(value, list | tuple):
        return any(map(is_withheld, value))
    return isinstance(value, str) and (value == REDACTED or value.startswith(_WITHHELD))


class Privacy:
    """Knows the keys in the environment and those that it is given."""

    def __init__(
        self,
        *,
        record_content: bool = False,
        secrets: Iterable[str] = (),
        keeps_answers: bool = True,
    ) -> None:
        self.record_content = record_content
        self.keeps_answers = keeps_answers  # Whether a short answer's text may be on its span.
        self._secrets: list[str] = []
        self.learn(secrets)
        self.learn(value for name, value in os.environ.items() if is_secret(name, value))

    def learn(self, secrets: Iterable[str]) -> None:
        long = {text.strip() for text in secrets if len(text.strip()) >= _SHORTEST_SECRET}
        self._secrets = sorted({*long, *self._secrets}, key=len, reverse=True)

    def learn_from(self, error: BaseException) -> None:
        """Take the keys that a failed request carried, which the server's message may repeat."""
        try:
            headers = error.request.headers.items()  # type: ignore[attr-defined]
            texts = [(_text(name), _text(value)) for name, value in headers]
            self.learn(text.split()[-1] for name, text in texts if is_secret(name, text))
        except (AttributeError, IndexError, RuntimeError):  # httpx raises the last without one.
            pass

    def redact(self, text: str) -> str:
        if not text.isascii():  # A reply that was cut inside an emoji is no valid UTF-8.
            text = text.encode(errors="replace").decode()
        if len(text) < _SHORTEST_SECRET:
            return text
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return _LABELLED_KEY.sub(rf"\1{REDACTED}", _KEY_SHAPES.sub(REDACTED, text))

    def redact_value(self, value: Any, name: str = "") -> Any:
        """Redact the text in a nested value, whatever has a key's name, and URLs' queries."""
        if isinstance(value, str):
            if is_secret(name, value):
                return REDACTED
            return _URL_QUERY.sub(rf"\1{REDACTED}", self.redact(value))
        if isinstance(value, Mapping):
            return {key: self.redact_value(item, str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact_value(item, name) for item in value]
        return value

    def exportable(self, attributes: Mapping[str, Any], *, ours: bool) -> dict[str, Any]:
        """What to keep of the attributes of one of our spans, or of a library's."""
        kept = {}
        for name, value in attributes.items():
            if name in _TEXTS:
                if self.record_content:
                    kept[name] = self._redact_content(name, value)
            elif name == v.ANSWER_TEXT:
                kept[name] = self.redact(value)[:LONGEST_ANSWER]
            elif name.startswith("runoff.") or (ours and name in _IDENTIFYING):
                kept[name] = value
            elif (
                self.record_content
                or name in _ALLOWED
                or name.startswith(_ALLOWED_PREFIXES)
                or (ours and _is_tag(name, value))
            ):
                kept[name] = value if type(value) is int else self.redact_value(value, name)
        return kept

    def _redact_content(self, name: str, value: Any) -> Any:
        """Messages are redacted text by text, so that they stay valid JSON."""
        if not isinstance(value, str):
            return self.redact_value(value)
        if name in (v.INPUT_MESSAGES, v.OUTPUT_MESSAGES):
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                return as_text(self.redact_value(msgspec.json.decode(value)))
        return self.redact(value)


def _text(header: object) -> str:
    return header.decode("latin-1") if isinstance(header, bytes) else str(header)


def _is_tag(name: str, value: object) -> bool:
    if isinstance(value, str):
        return bool(_TAG.fullmatch(value)) and not _CONTENT_NAME.search(name)
    return isinstance(value, int | float)
