"""Files, JSON, errors, findings and workers: what every other room needs."""
