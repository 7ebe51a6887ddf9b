"""The resource of a run's spans: which service and run they come from."""

import os

from runoff_exporters.settings import pairs
from runoff_traces.format import vocabulary as v


def run_resource(run_id: str, segment: int = 1) -> dict[str, str | int]:
    """Runoff's own attributes, after those of `OTEL_RESOURCE_ATTRIBUTES` and `OTEL_SERVICE_NAME`.

    The variables are read here because importing the SDK for them would slow every start.
    """
    resource: dict[str, str | int] = {"service.name": "runoff"}
    for key, value in pairs(os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")).items():
        # Readers take these from the resource too, so one here would be read as every span's.
        if not key.startswith(("runoff.", "gen_ai.")):
            resource[key] = value
    if service := os.environ.get("OTEL_SERVICE_NAME"):
        resource["service.name"] = service
    resource[v.FORMAT] = v.FORMAT_VERSION
    resource[v.RUN_ID] = run_id
    if segment > 1:
        resource[v.SEGMENT] = segment
    return resource
