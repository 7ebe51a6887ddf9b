"""What the headers of a reply say of its request."""

import email.utils
import math
import time
from collections.abc import Mapping
from typing import Any, Final

from runoff_traces.usage.counts import as_dollars

# Cloudflare's AI Gateway, Helicone and Portkey say in these whether their cache answered.
_CACHE_HEADERS: Final = ("cf-aig-cache-status", "helicone-cache", "x-portkey-cache-status")
_COST_HEADER: Final = "x-litellm-response-cost"
_CACHE_KEY_HEADER: Final = "x-litellm-cache-key"  # LiteLLM's proxy sends it only with a hit.


def header_terms(headers: Mapping[str, str]) -> dict[str, Any]:
    """What a gateway says of a reply's price, as the fields of a Usage. Names are in lower case."""
    for name in _CACHE_HEADERS:
        if name in headers and headers[name].upper().endswith("HIT"):
            return {"cached": True}
    # LiteLLM's proxy states 0 for a stream, and for a model whose price it does not know.
    if _COST_HEADER in headers and (cost_usd := as_dollars(headers[_COST_HEADER])):
        return {"cost_usd": cost_usd}
    return {"cached": True} if headers.get(_CACHE_KEY_HEADER) else {}


def retry_after_s(headers: Mapping[str, str]) -> float:
    """How long the server asks us to wait, or 0. Names are in lower case."""
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        text = headers.get(name, "")
        try:
            seconds = float(text) * unit_s
        except ValueError:
            date = email.utils.parsedate_tz(text)
            seconds = email.utils.mktime_tz(date) - time.time() if date else math.nan
        if seconds > 0:
            return seconds
    return 0
