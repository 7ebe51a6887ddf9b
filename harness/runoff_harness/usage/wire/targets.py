"""Tell a request to a model from any other, by its URL and its body."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Final, NamedTuple
from urllib.parse import unquote, urlsplit

from runoff_harness.usage.bounds import Limits, limits_of
from runoff_harness.usage.wire.bodies import body_of

# The ends of paths that only models have, by the GenAI conventions' name for the operation.
_MODEL_PATHS: Final = {
    "chat": r"/chat/completions|/model/.+/(converse|invoke)[\w-]*|:(streamR|r)awPredict",
    "generate_content": r":(streamG|g)enerateContent|/audio/trans(crip|la)tions|/images/edits",
    "embeddings": r":(batchEmbedContents|embedContent)|/deployments/.+/embeddings",
}
# Other services have paths like these too, so their requests count only if they name a model.
_COMMON_PATHS: Final = {
    "chat": r"/(responses(/compact)?|messages|chat|interactions)",
    "text_completion": r"/(completions?|generate)",
    "generate_content": r"/(images/generations|audio/speech)",
    "embeddings": r"/(embeddings|embed)",
}
_MODEL_IN_PATH: Final = re.compile(r"/models/([^/]+):|/model/(.+)/|/deployments/([^/]+)/")
_MOST_REMEMBERED: Final = 1024
_recent: Final[dict[tuple[str, int, int], Limits]] = {}


class Target(NamedTuple):
    """What a URL says of the requests that are posted to it."""

    url: str  # Without credentials or a query.
    operation: str
    model: str | None
    certain: bool

    def limits(self, content: object) -> Limits | None:
        """The limits of a request with this body. None if it is not a request to a model."""
        if isinstance(content, str):
            content = content.encode(errors="replace")
        if not isinstance(content, bytes):
            return self._limits(content)
        # A task's candidates usually send the same body. Only its hash is remembered.
        key = self.url, len(content), hash(content)
        if (limits := _recent.get(key)) is None and (limits := self._limits(content)):
            if len(_recent) >= _MOST_REMEMBERED:
                _recent.clear()
            _recent[key] = limits
        return limits

    def _limits(self, content: object) -> Limits | None:
        size = len(content) if isinstance(content, bytes) else None
        if (body := body_of(content)) is None:
            return Limits(self.model) if self.certain else None
        limits = limits_of(body, size, self.model, self.url)
        if not (self.certain or limits.model):
            return None
        if self.operation == "embeddings":
            return replace(limits, max_output_tokens=0)
        if "//api.x.ai/" in self.url:  # xAI's limit leaves out reasoning, so it bounds nothing.
            return replace(limits, max_output_tokens=None)
        return limits


@lru_cache(1024)
def target_of(url: str) -> Target | None:
    """None if no model is behind this URL, which has no query."""
    parts = urlsplit(url)
    path = unquote(parts.path).rstrip("/")
    if "count-tokens" in path:
        return None
    for paths in (_MODEL_PATHS, _COMMON_PATHS):
        for operation, ending in paths.items():
            if re.search(f"({ending})$", path):
                named = _MODEL_IN_PATH.search(path)
                model = named[named.lastindex or 0] if named else None
                public = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
                return Target(public, operation, model, certain=paths is _MODEL_PATHS)
    return None
