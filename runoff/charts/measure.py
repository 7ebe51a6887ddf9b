"""What a row's merit is called, and its units, for the charts and the page alike."""

from dataclasses import dataclass
from typing import Self

from runoff.views import merit, text
from runoff.views.wording import points
from runoff_replay.stats.intervals import Interval
from runoff_replay.trials.curves import available_pct
from runoff_replay.trials.rows import Row
from runoff_traces.format.scale import Scale


@dataclass(frozen=True)
class Measure:
    """Accuracy, mean quality or, without labels, agreement. Rows give each as a percentage."""

    name: str
    scale: Scale | None = None

    @classmethod
    def of(cls, row: Row) -> Self:
        if row.correct is None:
            return cls("agreement")
        return cls("mean quality", row.quality_scale) if row.quality_scale else cls("accuracy")

    @property
    def has_labels(self) -> bool:
        return self.name != "agreement"

    @property
    def title(self) -> str:
        return self.name.capitalize()

    @property
    def ceiling(self) -> str:
        """The name of what no way of picking among n answers can beat."""
        return "best available" if self.scale else "pass@n"

    def ceiling_pct(self, row: Row) -> float | None:
        if not self.has_labels:
            return None
        return available_pct(row) if self.scale else row.pass_at_n_pct

    def bounds(self, row: Row) -> Interval | None:
        """Agreement has none here. The ladder bounds it more closely, and two would disagree."""
        return row.interval_pct if self.has_labels else None

    def value(self, pct: float | None) -> float | None:
        """In its own units."""
        return self.scale.quality_at(pct / 100) if self.scale and pct is not None else pct

    def shown(self, pct: float | None) -> str:
        if self.scale and pct is not None:
            return merit.on_scale(self.scale, self.scale.quality_at(pct / 100))
        return text.percent(pct)

    def interval(self, bounds: Interval | None) -> str:
        if bounds is None:
            return text.UNDEFINED
        return f"{self.shown(bounds[0]).removesuffix('%')} to {self.shown(bounds[1])}"

    def gap(self, gap_points: float) -> float:
        """A difference in its own units."""
        return gap_points * self.scale.width / 100 if self.scale else gap_points

    def shown_gap(self, gap_points: float) -> str:
        """`1 point`, or on a scale `0.04`."""
        rounded = round(gap_points, 2)
        return f"{self.gap(rounded):.3g}" if self.scale else points(rounded)
