"""Links into Jaeger's pages."""

import json
import os
from collections.abc import Mapping
from typing import Final
from urllib.parse import quote, urlencode

from runoff_exporters.destination import Destination
from runoff_traces.format.vocabulary import RUN_ID

_LOOPBACK: Final = ("localhost", "127.0.0.1", "::1")
_MARGIN_US: Final = 60_000_000  # Jaeger's search form works in whole minutes.
_TRACES_SHOWN: Final = 200


def search_link(
    destination: Destination, *, service: str, run_id: str | None, start_ns: int, end_ns: int
) -> str | None:
    """The search page that lists a run's traces, or None if no Jaeger is known.

    `RUNOFF_JAEGER_URL` names the Jaeger to link to. Without it, only an endpoint on this machine
    is taken to have one, on Jaeger's usual port.
    """
    local = "http://localhost:16686" if destination.url.hostname in _LOOPBACK else None
    jaeger = os.environ.get("RUNOFF_JAEGER_URL") or local
    if jaeger is None:
        return None
    query: Mapping[str, object] = {
        "service": service,
        **({"tags": json.dumps({RUN_ID: run_id}, separators=(",", ":"))} if run_id else {}),
        "lookback": "custom",
        "start": max(start_ns // 1000 - _MARGIN_US, 0),
        "end": end_ns // 1000 + _MARGIN_US,
        "limit": _TRACES_SHOWN,
    }
    return f"{jaeger.rstrip('/')}/search?{urlencode(query, quote_via=quote)}"
