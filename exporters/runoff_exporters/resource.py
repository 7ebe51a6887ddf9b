"""The resource of a run's spans: which service and run they come from."""

from typing import Any

from opentelemetry.sdk.resources import OTELResourceDetector

from runoff_traces.format import vocabulary as v


def run_resource(run_id: str, segment: int = 1) -> dict[str, Any]:
    """Our own attributes, after those of `OTEL_RESOURCE_ATTRIBUTES` and `OTEL_SERVICE_NAME`."""
    resource: dict[str, Any] = {"service.name": "runoff"}
    for key, value in OTELResourceDetector().detect().attributes.items():
        # Readers take these from the resource too, so one here would be read as every span's.
        if not key.startswith(("runoff.", "gen_ai.")):
            resource[key] = value
    resource[v.FORMAT] = v.FORMAT_VERSION
    resource[v.RUN_ID] = run_id
    if segment > 1:
        resource[v.SEGMENT] = segment
    return resource
