"""The checks that a run makes as its tasks end, so that it stops before the money is spent."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

import numpy as np

from runoff_exporters.line_file import as_text
from runoff_harness.answers.reasoning import conclusion
from runoff_harness.calling.candidates import Candidate
from runoff_replay.data.symptom_counts import (
    Answers,
    Ended,
    count_labels,
    count_losses,
    count_pools,
    is_label,
)
from runoff_replay.data.symptoms import Counts, symptoms
from runoff_replay.policies.pool import NO_ANSWER
from runoff_traces.base.findings import MOST_EXAMPLES, Finding, blockers
from runoff_traces.format.scale import UNIT_SCALE, Scale
from runoff_traces.format.vocabulary import CUT_OFF

# How many tasks and candidates have to show a symptom before it stops a run. The first tasks to
# end are the quickest, and on a hard benchmark several in a row may well have no right answer.
_PROOF: Final = {
    "cut_off": (3, 8),
    "no_answer_found": (3, 8),
    "nothing_right": (10, 40),
    "answers_never_agree": (10, 40),
    "identical_samples": (10, 40),
}
_FIRST_TASKS: Final = 50  # A run that was sound for this long is not stopped any more.
_LONG_OUTPUT: Final = 100  # Characters. Shorter outputs are often the same by chance.
_ROWS_AT_ONCE: Final = 64
_MOST_PAIRS: Final = 256  # Of a score and a label, to tell whether the one is the other.


class _Row(NamedTuple):
    succeeded: bool
    finish_reason: str
    pool: int
    code: int
    quality: float
    output: float
    is_long: bool


class EarlyChecks:
    """Hands a run's tasks to the checks that replay makes. `scale` is that of its ratings."""

    def __init__(
        self,
        provenance: Mapping[str, object],
        scale: Scale | None = None,
        grading_advice: str | None = None,
    ) -> None:
        self._counts = Counts(grading_advice=grading_advice, is_open_ended=scale is not None)
        self._scale = scale or UNIT_SCALE
        self._tasks = 0
        # An eval file may mean to vote on nothing, as for code, and to be scored afterwards.
        self._votes = "extract" in provenance
        self._rows: list[_Row] = []  # Those that are still to be counted.
        self._pool_tasks: list[str] = []  # The task of each of their pools.
        self._scored: dict[str, set[tuple[float, float]]] = defaultdict(set)

    def add(
        self, task_id: str, candidates: Iterable[Candidate], labels: Mapping[str, float] | None
    ) -> Finding | None:
        """Note a task that has ended. Returns the reason to stop the run, if there is one."""
        pools: dict[str | None, int] = {}
        codes: dict[str, int] = {}
        for candidate in candidates:
            if candidate.generation.succeeded is not None:
                pool = len(self._pool_tasks) + pools.setdefault(candidate.arm, len(pools))
                code = codes.setdefault(candidate.key, len(codes)) if candidate.key else NO_ANSWER
                self._note(candidate, pool, code, (labels or {}).get(candidate.id))
        self._pool_tasks += [task_id] * len(pools)
        self._counts.has_arms |= len(pools) > 1
        self._tasks += 1
        if self._tasks <= _FIRST_TASKS:
            self._count()
            return next(filter(self._is_proven, blockers(symptoms(self._counts))), None)
        if len(self._rows) >= _ROWS_AT_ONCE:
            self._count()
        return None

    def findings(self) -> list[Finding]:
        self._count()
        self._counts.label_copies = [
            name for name, pairs in self._scored.items() if is_label(*np.array(list(pairs)).T)
        ]
        return symptoms(self._counts)

    @property
    def has_no_answers(self) -> bool:
        """Whether replies came and not one gave an answer, so that the run is of no use."""
        self._count()
        counts = self._counts
        return not counts.answered and bool(counts.cut_off or counts.unanswered)

    def _is_proven(self, finding: Finding) -> bool:
        if finding.code not in _PROOF:
            return False
        tasks, candidates = _PROOF[finding.code]
        if self._tasks < tasks or self._counts.candidates < candidates:
            return False
        if finding.code == "cut_off":
            return self._counts.answered < 0.1 * self._counts.candidates
        if finding.code == "nothing_right":
            return self._counts.labelled >= candidates
        if finding.code == "answers_never_agree":  # Without references, these may be essays.
            return self._votes and self._counts.labelled > 0
        return True

    def _note(self, candidate: Candidate, pool: int, code: int, label: float | None) -> None:
        counts, quality = self._counts, self._quality(label)
        text = "" if candidate.output is None else as_text(candidate.output)
        if candidate.is_verifiable and not candidate.key and candidate.output is not None:
            counts.unanswered += 1
            counts.empty += not conclusion(text).strip()
        counts.is_open_ended |= bool(candidate.scores)
        if candidate.verification.succeeded:
            counts.verified.update(candidate.scores)
        for name, score in candidate.scores.items():
            if score is not None and label is not None and len(self._scored[name]) < _MOST_PAIRS:
                self._scored[name].add((score, quality))
        output = math.nan if candidate.output is None else hash(text)
        succeeded, is_long = bool(candidate.generation.succeeded), len(text) >= _LONG_OUTPUT
        self._rows.append(
            _Row(succeeded, candidate.finish_reason or "", pool, code, quality, output, is_long)
        )

    def _quality(self, label: float | None) -> float:
        if label is None:
            return math.nan
        if isinstance(label, bool):
            return float(label)
        return (label - self._scale.low) / self._scale.width

    def _count(self) -> None:
        if not self._rows:
            return
        counts = self._counts
        succeeded, reason, pool, code, quality, output, is_long = map(
            np.array, zip(*self._rows, strict=True)
        )
        cut_off = {cut: reason == cut.value for cut in CUT_OFF}
        count_losses(counts, Ended(np.ones_like(succeeded), succeeded, cut_off))
        count_labels(counts, quality)
        columns = pool, code, quality, output.astype(float), is_long
        conflicting = count_pools(
            counts, Answers._make(each[code != NO_ANSWER] for each in columns)
        )
        examples = counts.conflicting_examples + [self._pool_tasks[pool] for pool in conflicting]
        counts.conflicting_examples = list(dict.fromkeys(examples))[:MOST_EXAMPLES]
        self._rows, self._pool_tasks = [], []
