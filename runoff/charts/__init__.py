"""The report's charts, as Altair charts. Each shows itself in a notebook, and has `.save(path)`.

A chart raises InputError if its result has no data for it.

The modules of this package write plain Vega-Lite, which the report draws as it is. Importing Altair
and building its objects would add a second to every report.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeAlias

from runoff.charts import accuracy, deciding, recorded
from runoff.charts.vega_lite import Spec

if TYPE_CHECKING:
    import altair

__all__ = [
    "accuracy_by_cost",
    "accuracy_by_deadline",
    "accuracy_by_n",
    "accuracy_overlay",
    "arms",
    "cost_against_p95",
    "ladder",
    "pass_rates",
    "scores",
    "spending",
    "timeline",
]

Chart: TypeAlias = "altair.LayerChart | altair.FacetChart"
Parameters = ParamSpec("Parameters")


def _for_altair(write: Callable[Parameters, Spec]) -> Callable[Parameters, Chart]:
    @functools.wraps(write, assigned=("__name__", "__qualname__", "__doc__"))
    def chart(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Chart:
        import altair

        spec = write(*arguments, **keywords)
        if "facet" in spec:
            return altair.FacetChart.from_dict(spec)
        return altair.LayerChart.from_dict(spec)

    return chart


accuracy_by_cost = _for_altair(accuracy.accuracy_by_cost)
accuracy_by_deadline = _for_altair(accuracy.accuracy_by_deadline)
accuracy_by_n = _for_altair(accuracy.accuracy_by_n)
accuracy_overlay = _for_altair(accuracy.accuracy_overlay)
arms = _for_altair(deciding.arms)
cost_against_p95 = _for_altair(deciding.cost_against_p95)
ladder = _for_altair(deciding.ladder)
pass_rates = _for_altair(accuracy.pass_rates)
scores = _for_altair(recorded.scores)
spending = _for_altair(recorded.spending)
timeline = _for_altair(recorded.timeline)
