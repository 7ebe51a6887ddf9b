"""Single tasks in full, for a person to read."""
