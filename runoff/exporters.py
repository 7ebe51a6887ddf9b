"""Span exporters for your own OpenTelemetry tracer provider."""

from runoff_exporters.span_file import FileSpanExporter

__all__ = ["FileSpanExporter"]
