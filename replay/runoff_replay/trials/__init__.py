"""A policy replayed on some tasks, and the row of figures that comes of it."""
