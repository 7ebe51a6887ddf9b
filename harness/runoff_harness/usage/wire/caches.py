"""The taps on client libraries' own caches.

A reply from one of these sends no request. Without a tap it would look like a call over a library
that is not watched, whose cost is unknown.
"""

import inspect
from functools import wraps
from types import ModuleType
from typing import Any

from runoff_harness.usage.wire.watch import Patch, current_sender
from runoff_traces.usage.fields import field, list_field


def of_dspy(cache: ModuleType) -> list[Patch]:
    return [(cache.Cache, "get", _looking_up)]


def of_litellm(caching: ModuleType) -> list[Patch]:
    return [(caching.Cache, name, _looking_up) for name in ("get_cache", "async_get_cache")]


def of_langchain(caches: ModuleType) -> list[Patch]:
    """Each kind of cache has a `lookup` of its own, which its `alookup` calls by default."""
    kinds = [kind for kind in caches.BaseCache.__subclasses__() if "lookup" in vars(kind)]
    return [(kind, "lookup", _looking_up) for kind in kinds]


def _looking_up(look_up: Any) -> Any:
    def noted(found: Any) -> Any:
        if found is not None and (sender := current_sender()) is not None:
            sender.answered_by_cache(_reply_in(found))
        return found

    @wraps(look_up)
    def watched(*args: Any, **options: Any) -> Any:
        return noted(look_up(*args, **options))

    @wraps(look_up)
    async def watched_async(*args: Any, **options: Any) -> Any:
        return noted(await look_up(*args, **options))

    return watched_async if inspect.iscoroutinefunction(look_up) else watched


def _reply_in(found: object) -> object:
    """LiteLLM stores the reply, LangChain a list of generations, and DSPy a list of responses."""
    if isinstance(found, list):
        return field(found[0], "message") if found else None
    return next(iter(list_field(found, "responses")), found)
