"""A policy on a real clock, for `run`, `answer` and `serve`."""
