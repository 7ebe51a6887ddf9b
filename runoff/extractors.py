"""Find the short answer in a model's reply, in an eval file or in your own code.

Each extractor takes the whole reply, passes over any thinking, and returns text or None.
`label` makes one for a set of labels.
"""

from runoff_harness.answers.extractors import boxed, choice, json, label, number

__all__ = ["boxed", "choice", "json", "label", "number"]
