"""The further calls that Anthropic makes within one request, and lists as its iterations."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from runoff_traces.usage.counts import Usage
from runoff_traces.usage.fields import field, text_field
from runoff_traces.usage.figures import OTHER, Figures, figures_of
from runoff_traces.usage.shapes import usage_of


class Iterations(NamedTuple):
    """What the iterations add to the counts that the reply gives for itself."""

    figures: Figures  # Of the model that replied.
    side_calls: tuple[Usage, ...]  # Of other models. One without a name is the model requested.
    fallback_model: str | None  # The model that replied, if the one requested did not.


def read_iterations(iterations: Sequence[Any], figures: Figures) -> Iterations:
    """`figures` are the reply's own, which leave out compaction, advisors and declined attempts."""
    fallbacks = (each for each in iterations if field(each, "type") == "fallback_message")
    fallback_model = text_field(next(fallbacks, None), "model")
    whole, side_calls, sizes = Counter(figures), [], []
    for iteration in iterations:
        kind, model = text_field(iteration, "type"), text_field(iteration, "model")
        own = figures_of(iteration)
        usage = usage_of(own, model)
        if kind == "advisor_message":
            side_calls.append(usage)
        elif kind == "message" and fallback_model and model != fallback_model:
            side_calls.append(_declined(usage))
        elif kind in ("message", "fallback_message", "compaction"):
            sizes.append(usage.tokens[0])
            whole.update(own if kind == "compaction" else {})
        elif any(usage.tokens):
            whole[f"{OTHER}iterations.{kind!s:.40}"] += sum(usage.tokens)
    figures = dict(whole)
    if len(sizes) > 1:
        figures |= {"requests": len(sizes), "longest": max(sizes)}
    return Iterations(figures, tuple(side_calls), fallback_model)


def _declined(usage: Usage) -> Usage:
    """A refusal before any output is billed only for some reasons, which the reply leaves out."""
    if usage.output_tokens:
        return usage
    return Usage(output_tokens=0, model=usage.model, most_input_tokens=usage.input_tokens)
