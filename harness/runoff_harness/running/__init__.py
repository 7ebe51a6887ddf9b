"""A whole run: its scheduling, progress and estimates."""
