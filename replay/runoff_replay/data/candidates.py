"""The candidates table as flat arrays: answers, scores, times, arms, costs and labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
import polars as pl

from runoff_accounting.prices import Tariff
from runoff_replay.arrays import Flags, Floats, Ints
from runoff_replay.data.checks import check_source
from runoff_replay.data.costs import Spending, spending_of
from runoff_replay.data.labels import COUNTS, Labels, has_labels, labels_of
from runoff_replay.policies.pool import NO_ANSWER, Pool
from runoff_traces.base.findings import Finding
from runoff_traces.format.vocabulary import Outcome, Role
from runoff_traces.tables.schema import IS_CUT_OFF, IS_OWN_FAULT, Recording, task_slices

QUESTION: Final = pl.coalesce("repeats", "task_id")  # Of tasks: equal where one repeats another.
_UNNAMED: Final = "unnamed"  # The arm of candidates that name none, where others do.
_SHORT_WAIT: Final = 0.1  # Of the call's own duration.


class Draws(NamedTuple):
    """Candidates as a policy with one score, or none, would meet them. The arrays share a shape."""

    pool: Pool
    start_ms: Floats
    settled_ms: Floats  # When the last call that the policy needs ended, well or badly.
    duration_ms: Floats  # Of those calls, without any wait between them.


class Candidates:
    """Arrays with an entry for each row of the candidates table, each made on first use.

    Where the recording has stand-ins, `as_recorded` are the candidates without them.
    """

    def __init__(
        self, recording: Recording, tariff: Tariff | None, as_recorded: "Candidates | None" = None
    ) -> None:
        self.as_recorded = as_recorded or self
        self.recording = recording
        self.tariff = tariff
        self.task = recording.candidates["task"].to_numpy()
        self.pool_size = np.bincount(self.task, minlength=recording.tasks.height)
        self.first_row = self.pool_size.cumsum() - self.pool_size
        self.score_names = recording.score_names
        self.has_answers = recording.candidates["answer_key"].count() > 0
        self.has_times = recording.candidates["end_ms"].count() > 0
        self.has_labels = has_labels(recording)
        self.arms, self.arm = _arms(recording.candidates["arm"])
        self._suspicions: dict[frozenset[str], list[Finding]] = {}
        self._draws: dict[str | None, Draws] = {}
        self._unknown: dict[str | None, Flags] = {}

    @cached_property
    def labels(self) -> Labels:
        return labels_of(self.recording)

    @property
    def quality(self) -> Floats:
        return self.labels.quality

    @property
    def correct(self) -> Flags:
        return self.labels.correct

    @cached_property
    def has_repeats(self) -> bool:
        """Where every task is alike, the ids must be what sets them apart, so none repeats."""
        tasks = self.recording.tasks.filter(COUNTS)
        return bool(tasks["repeats"].count() and tasks.select(QUESTION.n_unique()).item() > 1)

    @cached_property
    def arm_sizes(self) -> Ints:
        """[task, arm]: how many candidates there are. An unnamed only arm has a column too."""
        return self._count_by_arm(slice(None))

    @cached_property
    def arm_correct(self) -> Ints:
        """[task, arm]: how many of them are correct."""
        return self._count_by_arm(self.correct)

    @cached_property
    def load(self) -> Floats:
        """For each task, the most calls that were in flight as one of its own began, or NaN."""
        load = np.full(len(self.pool_size), np.nan)
        if (recorded := self.recording.candidates["load"]).count():
            np.fmax.at(load, self.task, recorded.cast(pl.Float64).to_numpy())
        return load

    @cached_property
    def queued(self) -> Flags:
        """For each task, whether its candidates started apart, because some waited for a slot."""
        took_ms = pl.col("end_ms") - pl.col("start_ms")
        waited = self.recording.calls.select(
            "task", "role", "queue_wait_ms", took_ms=took_ms
        ).filter(
            pl.col("role") == Role.GENERATION.value,
            pl.col("queue_wait_ms") > _SHORT_WAIT * pl.col("took_ms"),
        )
        queued = np.zeros(len(self.pool_size), bool)
        queued[waited["task"].drop_nulls().to_numpy()] = True
        return queued

    def _count_by_arm(self, counted: Flags | slice) -> Ints:
        width = len(self.arms) or 1
        cells = self.task[counted].astype(np.int64) * width + self.arm[counted]
        return np.bincount(cells, minlength=width * len(self.pool_size)).reshape(-1, width)

    def rows_of(self, tasks: Ints, arm: int, count: int) -> Ints:
        """[task, place]: the rows of an arm's first candidates. Each task must have that many."""
        first = self.first_row[tasks] + self.arm_sizes[tasks, :arm].sum(axis=1)
        places: Ints = first[:, None] + np.arange(count)
        if len(self.arms) < 2:
            return places
        return self._by_arm[places]

    @cached_property
    def _by_arm(self) -> Ints:
        return np.lexsort((self.arm, self.task))

    @cached_property
    def cut_off(self) -> Flags:
        return self.recording.candidates.select(IS_CUT_OFF).to_series().to_numpy()

    @cached_property
    def is_answer(self) -> Flags:
        """Whether picking it answers the task: it is whole and has an answer, or has merit."""
        is_answer: Flags = (self.has_answer & ~self.cut_off) | (self.quality > 0)
        return is_answer

    @property
    def has_answer(self) -> Flags:
        """Where the source records no answers, every generation that succeeded has one."""
        has_answer: Flags = self.draws(None).pool.answer != NO_ANSWER
        return has_answer

    @cached_property
    def cancelled(self) -> Flags:
        """Whether one of its calls was cancelled."""
        was_cancelled = pl.col("outcome") == Outcome.CANCELLED.value
        flags = self.recording.candidates.select(was_cancelled.fill_null(False)).to_series()
        cancelled = flags.to_numpy().copy()
        calls = self.recording.calls.filter(was_cancelled, pl.col("launch").is_not_null())
        cancelled[self._rows(calls)] = True
        return cancelled

    def unknown(self, score: str | None) -> Flags:
        """Whether a call that a policy with this score needs was lost, through no fault of its own.

        Such a candidate is not wrong: it could have been anything.
        """
        if score not in self._unknown:
            self._unknown[score] = self._lost(score)
        return self._unknown[score]

    def _lost(self, score: str | None) -> Flags:
        lost = ~self.draws(score).pool.eligible
        if not lost.any():
            return lost
        role = Role.GENERATION if score is None else Role.VERIFICATION
        calls = self.recording.calls.drop_nulls("launch").filter(role=role.value)
        if score is None:
            lost[self._rows(calls.filter(IS_OWN_FAULT))] = False
            return lost
        scores = self.recording.scores.filter(name=score).select("task", "launch", "verifier")
        calls = calls.join(scores, on=scores.columns, how="semi")
        unscored = np.zeros_like(lost)
        unscored[self._rows(calls.filter(pl.col("outcome") != Outcome.SUCCESS.value))] = True
        unscored[self._rows(calls.filter(IS_OWN_FAULT))] = False
        return self.unknown(None) | (lost & unscored)

    def tokens_waited_for(self, score: str | None) -> Floats:
        """The output tokens of the calls that a policy needs. They stand in for unknown times."""
        tokens = np.zeros(len(self.task))
        for spend in self.spending.parts(score).values():
            tokens += np.asarray(spend.get("output_tokens", 0), float)
            tokens += np.where(spend.get("unknown_output", 0), np.nan, 0)
        return tokens

    @cached_property
    def spending(self) -> Spending:
        return spending_of(self.recording, self.tariff, self.first_row)

    def suspicions(self, scores: Sequence[str] | None) -> list[Finding]:
        """What the checks on a source find, for these scores or else for all."""
        names = frozenset(self.score_names if scores is None else scores)
        if names not in self._suspicions:
            by_name = {name: self.draws(name).pool.score for name in sorted(names)}
            pool = self.draws(None).pool
            found = check_source(self.recording, pool, self.arm, self.labels, by_name)
            self._suspicions[names] = found
        return self._suspicions[names]

    def draws(self, score: str | None) -> Draws:
        if score not in self._draws:
            self._draws[score] = self._generations() if score is None else self._scored(score)
        return self._draws[score]

    def _generations(self) -> Draws:
        table = self.recording.candidates
        start_ms, end_ms = table["start_ms"].to_numpy(), table["end_ms"].to_numpy()
        generated = (table["outcome"] == Outcome.SUCCESS.value).to_numpy()
        pool = Pool(
            eligible=generated,
            answer=self._answer_codes(),
            score=np.broadcast_to(np.nan, table.height),
            end_ms=end_ms,
            output_tokens=self._output_tokens(),
            in_flight=np.broadcast_to(False, table.height),
            arm=np.broadcast_to("", table.height),
        )
        return Draws(pool.only(generated), start_ms, end_ms, end_ms - start_ms)

    def _scored(self, name: str) -> Draws:
        plain = self.draws(None)
        scores = self.recording.scores.select(pl.exclude("task_id", "candidate_id")).filter(
            pl.col("name") == name, pl.col("launch").is_not_null()
        )
        rows = self._rows(scores)
        score, settled_ms = plain.pool.score.copy(), plain.settled_ms.copy()
        score[rows] = scores["score"].to_numpy()
        # A reply that was cut off has no answer, however likely its tokens were.
        score[self.cut_off] = np.nan
        separate = scores["verifier"].is_not_null().to_numpy()
        start_ms, end_ms = (scores[edge].to_numpy()[separate] for edge in ("start_ms", "end_ms"))
        duration_ms = plain.duration_ms.copy()
        settled_ms[rows[separate]] = end_ms
        duration_ms[rows[separate]] += end_ms - start_ms
        pool = plain.pool._replace(score=score, end_ms=settled_ms).only(~np.isnan(score))
        return Draws(pool, plain.start_ms, settled_ms, duration_ms)

    def _answer_codes(self) -> Ints:
        """Each task's answers numbered from 0. Where none are recorded, all count as different."""
        table = self.recording.candidates
        if not self.has_answers:
            return table["launch"].to_numpy().astype(np.int32)
        keys = table.select("task", "answer_key")
        return np.concatenate([_numbered(some) for some in task_slices(keys)])

    def _output_tokens(self) -> Floats:
        tokens = np.full(len(self.task), np.nan)
        columns = self.recording.calls.select("task", "launch", "role", "outcome", "output_tokens")
        for some in task_slices(columns):
            calls = some.drop_nulls("launch").filter(
                role=Role.GENERATION.value, outcome=Outcome.SUCCESS.value
            )
            rows = self._rows(calls)
            tokens[rows] = 0
            np.add.at(tokens, rows, calls["output_tokens"].cast(pl.Float64).to_numpy())
        return tokens

    def _rows(self, table: pl.DataFrame) -> Ints:
        rows: Ints = self.first_row[table["task"].to_numpy()] + table["launch"].to_numpy()
        return rows


def _arms(column: pl.Series) -> tuple[tuple[str, ...], Ints]:
    """The arms' names in the order in which they first appear, and each candidate's number."""
    if not column.count():
        return (), np.broadcast_to(0, len(column))
    named = column.cast(pl.String).fill_null(_UNNAMED)
    names = named.unique(maintain_order=True).to_list()
    return tuple(names), named.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32)


def _numbered(keys: pl.DataFrame) -> Ints:
    """Each task's answers numbered from 0, in the order in which they first appear."""
    row = pl.col("index")
    earliest = (
        keys.with_row_index().select(row.min().over("task", "answer_key"))["index"].to_numpy()
    )
    number = (earliest == np.arange(keys.height)).cumsum(dtype=np.int32)
    task = keys["task"].to_numpy()
    code = number[earliest] - number[task.searchsorted(task)]
    return np.where(keys["answer_key"].is_null().to_numpy(), NO_ANSWER, code)
