"""Metrics to an OTLP endpoint, by OpenTelemetry's own exporters."""

from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricReader,
    PeriodicExportingMetricReader,
)

from runoff_exporters.destination import Destination, find_destination, is_exported


def otlp_readers(url: str | None) -> list[MetricReader]:
    """One that sends to `url`, or to where the standard variables say. None if nothing asks for it.

    A backend may take only spans, so OTEL_METRICS_EXPORTER=none holds even with a `url`.
    """
    destination = find_destination(url, "metrics")
    if destination is None or not is_exported("metrics"):
        return []
    return [PeriodicExportingMetricReader(_exporter(destination))]


def _exporter(destination: Destination) -> MetricExporter:
    endpoint = destination.url.geturl()
    if destination.protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as by_grpc

        return by_grpc.OTLPMetricExporter(endpoint, insecure=destination.url.scheme == "http")
    from opentelemetry.exporter.otlp.proto.http import metric_exporter as by_http

    return by_http.OTLPMetricExporter(endpoint)
