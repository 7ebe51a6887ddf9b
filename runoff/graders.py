"""Tell whether an answer is right, in an eval file or in your own code.

As an eval file's `grade`, each of these also decides which answers vote together.
"""

from runoff_harness.answers.graders import choice, exact, json, label, math, numeric

__all__ = ["choice", "exact", "json", "label", "math", "numeric"]
