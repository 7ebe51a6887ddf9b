"""Run `traced_eval.py` under a real tracing library, and keep its spans as OTLP JSON lines.

`python -m tests.traffic.traced` makes the files in `samples/` again.
"""

import base64
import gzip
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.environments import environment_with
from tests.traffic.server import Server, write_inputs

LIBRARIES = ["genai", "openinference", "openllmetry", "logfire", "langfuse", "mlflow"]
PACKAGES = [
    "openai",
    "opentelemetry-instrumentation-genai-openai",
    "openinference-instrumentation-openai",
    "opentelemetry-instrumentation-openai",
    "logfire",
    "langfuse",
    "mlflow-tracing",
]


def trace(python, library, folder):
    """Returns the span file, and the server's log."""
    write_inputs(folder)
    with Server() as server:
        variables = {
            "HOME": str(folder),
            "OPENAI_API_KEY": "none",
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{server.url}/v1/traces",
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
            "LANGFUSE_HOST": server.url,
            "LANGFUSE_BASE_URL": server.url,
            "LANGFUSE_PUBLIC_KEY": "none",
            "LANGFUSE_SECRET_KEY": "none",
            "MLFLOW_TRACKING_URI": server.url,
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "DO_NOT_TRACK": "1",
        }
        script = Path(shutil.copy(Path(__file__).with_name("traced_eval.py"), folder)).name
        subprocess.run(
            [python, script, library], cwd=folder, env=variables, check=True, timeout=200
        )
    path = folder / f"{library}.jsonl"
    path.write_text("".join(_line(*export) for export in server.traces))
    return path, server.log


def _line(encoding, content):
    content = gzip.decompress(content) if encoding == "gzip" else content
    export = MessageToDict(ExportTraceServiceRequest.FromString(content))
    for resource in export["resourceSpans"]:
        for scope in resource["scopeSpans"]:
            for span in scope["spans"]:
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = base64.b64decode(span[key]).hex()
    return json.dumps(export) + "\n"


if __name__ == "__main__":
    samples = Path(__file__).with_name("samples")
    for name in LIBRARIES:
        with tempfile.TemporaryDirectory() as scratch:
            made, log = trace(environment_with("tracers", PACKAGES)[0], name, Path(scratch))
            (samples / f"{name}.jsonl.gz").write_bytes(gzip.compress(made.read_bytes(), mtime=0))
    (samples / "log.json").write_text(json.dumps([vars(entry) for entry in log]) + "\n")
