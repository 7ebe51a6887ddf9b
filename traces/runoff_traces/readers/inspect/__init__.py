"""Inspect AI's logs: their samples, model calls and scorers."""
