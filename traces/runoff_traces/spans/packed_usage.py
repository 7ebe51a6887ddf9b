"""The usage objects that Langfuse and MLflow pack into a single attribute."""

from collections.abc import Iterator, Mapping
from typing import Any, Final

import msgspec

from runoff_traces.format.otlp_json import Value

# For each of our counts, the paths that may hold it.
_PATHS: Final = {
    "input_tokens": ("input", "input_tokens", "prompt_tokens"),
    "output_tokens": ("output", "output_tokens", "completion_tokens"),
    "total_tokens": ("total", "total_tokens"),
    "cache_read_tokens": (
        "cache_read_input_tokens",
        "input_cached_tokens",
        "input_cache_read",
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
    ),
    "cache_write_tokens": ("cache_creation_input_tokens", "input_cache_creation"),
    "reasoning_tokens": (
        "output_reasoning",
        "output_reasoning_tokens",
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
    ),
}
PACKED_COUNTS: Final = tuple(_PATHS)


def unpack(packed: object) -> tuple[dict[str, int], list[str]]:
    """Our counts, and the paths of the other figures. What is no usage object has the path ""."""
    if isinstance(packed, Value):
        packed = packed.plain()
    elif isinstance(packed, str):
        try:
            packed = msgspec.json.decode(packed)
        except (msgspec.DecodeError, RecursionError):
            return {}, [""]
    if not isinstance(packed, dict):
        return {}, [] if packed is None else [""]
    figures = dict(_figures(packed))
    is_by_bucket = "input" in figures
    counts = {}
    for count, paths in _PATHS.items():
        found = [figures.pop(path) for path in paths if path in figures]
        if found:
            counts[count] = found[0]
    if is_by_bucket:
        _add_buckets(counts)
    return counts, [path for path, figure in figures.items() if figure]


def _add_buckets(counts: dict[str, int]) -> None:
    """In Langfuse's own form each token is under one key only, unless the total shows otherwise."""
    if counts.get("total_tokens") == counts["input_tokens"] + counts.get("output_tokens", 0):
        return
    counts["input_tokens"] += counts.get("cache_read_tokens", 0)
    counts["input_tokens"] += counts.get("cache_write_tokens", 0)
    if "output_tokens" in counts:
        counts["output_tokens"] += counts.get("reasoning_tokens", 0)


def _figures(usage: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    for name, value in usage.items():
        if type(value) is int:
            yield name, value
        elif isinstance(value, dict):
            yield from ((f"{name}.{part}", n) for part, n in value.items() if type(n) is int)
