"""Labelling a run's answers, and grading saved outputs again."""
