"""The formats of span files. Each is parsed into the same OTLP values."""
