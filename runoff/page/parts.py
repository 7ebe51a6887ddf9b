"""What a page is made from, and the sections that it is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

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
    schedules: Sequence[Schedule]
    losses: Losses

    @property
    def name(self) -> str:
        return names.of_role(self.role)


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
    content: Content | None = field(default=None, repr=False)  # Only where it was asked for.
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
class Section:
    id: str
    title: str
    basis: Basis | None
    is_synthetic: bool
    pieces: Sequence[Block | Figure]


def measured_unless(is_invented: object) -> Basis | None:
    return None if is_invented else "measured"
