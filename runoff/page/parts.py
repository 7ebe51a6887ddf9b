"""What a page is made from, and the sections that it is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import polars as pl
from markupsafe import Markup

from runoff.charts.measure import Measure
from runoff.charts.vega_lite import Spec
from runoff.views import names
from runoff.views.model import Block, Table
from runoff_accounting.ledger import Ledger
from runoff_judging.report import JudgeReport
from runoff_replay.deciding.decision import Decision
from runoff_replay.policies.policy import Policy
from runoff_replay.replaying.replay import Replay
from runoff_replay.replaying.variations import Schedule
from runoff_replay.showing.missed_tasks import Losses
from runoff_replay.trials.rows import Row
from runoff_traces.base.findings import Finding, blockers
from runoff_traces.format.vocabulary import UsageProvenance
from runoff_traces.tables.content import Content

Basis: TypeAlias = Literal["measured", "replayed"]


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The policy that the page is about, and how it fares on the tasks that the page reports."""

    policy: Policy
    row: Row
    role: str  # Why the page is about it: "chosen", "leading", "baseline" and so on.
    ran_live: bool
    schedules: Sequence[Schedule] = ()
    losses: Losses | None = None  # It takes labels.

    @property
    def name(self) -> str:
        return names.of_role(self.role)

    @property
    def measure(self) -> Measure:
        return Measure.of(self.row)


@dataclass(frozen=True)
class Tries:
    """A source that says only whether each try succeeded, as an agent's does, on all its tasks."""

    replay: Replay  # Of a single answer, with pass@n and pass^n at each n.
    by_task: pl.DataFrame  # `task_id`, `arm`, `tries`, how many were `right`, and their `ms`.


@dataclass(frozen=True, kw_only=True)
class Parts:
    """A part that the source has no data for is None, or empty."""

    ledger: Ledger = field(repr=False)
    judges: list[JudgeReport] = field(repr=False)
    decision: Decision | None = None
    no_decision: str | None = None  # Why there is none.
    replay: Replay | None = field(default=None, repr=False)
    deadlines: Replay | None = field(default=None, repr=False)
    subject: Subject | None = field(default=None, repr=False)
    tries: Tries | None = field(default=None, repr=False)
    steps: pl.DataFrame | None = field(default=None, repr=False)  # Where tools were called.
    content: Content | None = field(default=None, repr=False)  # Only where it was asked for.
    withholds_content: bool = False  # The source has texts for the missed tasks.
    is_bare: bool = False  # The source has no labels, and no answers or scores.
    paths: Sequence[str] = field(default=(), repr=False)  # Of the inputs, as they were given.

    @property
    def has_invented_answers(self) -> bool:
        return "synthetic" in self.ledger.origin.kind.lower()

    @property
    def has_invented_costs(self) -> bool:
        prices = self.ledger.prices
        return (
            self.has_invented_answers
            or UsageProvenance.SYNTHETIC in self.ledger.usage_provenance
            or (prices is not None and prices.price_provenance == "synthetic_fixture")
        )


@dataclass(frozen=True)
class Figure:
    """A chart, with its figures in a table. `draw` takes the chart's width as a keyword."""

    label: str
    draw: Callable[..., Spec]
    table: Table


@dataclass(frozen=True)
class Card:
    """A headline figure, with what it is to be held against."""

    name: str
    value: str
    details: Sequence[str]


@dataclass(frozen=True)
class Opening:
    headline: str
    standing: str  # How sure the headline is.
    cards: Sequence[Card] = ()
    blocks: Sequence[Block] = ()
    findings: Sequence[Finding] = ()

    @property
    def blockers(self) -> list[Finding]:
        return blockers(self.findings)


Piece: TypeAlias = Block | Figure | Markup


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    basis: Basis | None
    is_synthetic: bool
    pieces: Sequence[Piece]


def measured_unless(is_invented: object) -> Basis | None:
    return None if is_invented else "measured"
