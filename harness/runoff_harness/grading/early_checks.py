"""The checks that a run makes as its tasks end, so that it stops before the money is spent."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from runoff_harness.answers.reasoning import conclusion
from runoff_harness.calling.candidates import Candidate
from runoff_harness.recording.task_span import as_text
from runoff_replay.data.symptoms import Tally, symptoms
from runoff_traces.base.findings import MOST_EXAMPLES, Finding, blockers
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


class EarlyChecks:
    """Counts each task of a run as replay would, and judges the counts by the same rules."""

    def __init__(self, provenance: Mapping[str, object], grading_advice: str | None = None) -> None:
        self._tally = Tally(grading_advice=grading_advice)
        self._tasks = 0
        # An eval file may mean to vote on nothing, as for code, and to be scored afterwards.
        self._votes = "extract" in provenance
        self._score_values: dict[str, dict[bool, set[float]]] = {}

    def add(
        self, task_id: str, candidates: Iterable[Candidate], labels: Mapping[str, float] | None
    ) -> Finding | None:
        """Count a task that has ended. Returns the reason to stop the run, if there is one."""
        pools: dict[str | None, list[Candidate]] = defaultdict(list)
        labels = labels or {}
        for candidate in candidates:
            if self._count(candidate, labels.get(candidate.id)):
                pools[candidate.arm].append(candidate)
        self._tally.has_arms |= len(pools) > 1
        for pool in pools.values():
            self._count_pool(task_id, pool, labels)
        self._tasks += 1
        if self._tasks > _FIRST_TASKS:
            return None
        return next(filter(self._is_proven, blockers(self.findings())), None)

    def findings(self) -> list[Finding]:
        self._tally.label_copies = [
            name for name, values in self._score_values.items() if _is_label(values)
        ]
        return symptoms(self._tally)

    @property
    def has_no_answers(self) -> bool:
        """Whether replies came and not one gave an answer, so that the run is of no use."""
        tally = self._tally
        return not tally.answered and bool(tally.cut_off or tally.unanswered)

    def _is_proven(self, finding: Finding) -> bool:
        if finding.code not in _PROOF:
            return False
        tasks, candidates = _PROOF[finding.code]
        if self._tasks < tasks or self._tally.candidates < candidates:
            return False
        if finding.code == "cut_off":
            return self._tally.answered < 0.1 * self._tally.candidates
        if finding.code == "nothing_right":
            return self._tally.labelled >= candidates
        if finding.code == "answers_never_agree":  # Without references, these may be essays.
            return self._votes and self._tally.labelled > 0
        return True

    def _count(self, candidate: Candidate, label: float | None) -> bool:
        """Whether the candidate has an answer."""
        tally = self._tally
        if candidate.generation.succeeded is None:
            return False
        tally.candidates += 1
        if not candidate.generation.succeeded:
            tally.failed += 1
        elif candidate.finish_reason in CUT_OFF:
            tally.cut_off[candidate.finish_reason] += 1
        elif not candidate.key and candidate.output is not None:
            tally.unanswered += 1
            tally.empty += not conclusion(as_text(candidate.output)).strip()
        tally.has_scores |= bool(candidate.scores)
        if candidate.verification.succeeded:
            tally.verified.update(candidate.scores)
        if label is not None:
            tally.labelled += 1
            tally.correct += bool(label)
            if isinstance(label, bool):
                self._count_scores(candidate.scores, label)
        return bool(candidate.key)

    def _count_scores(self, scores: Mapping[str, float | None], label: bool) -> None:
        for name, score in scores.items():
            values = self._score_values.setdefault(name, {True: set(), False: set()})[label]
            if score is not None and len(values) < 2:
                values.add(score)

    def _count_pool(
        self, task_id: str, pool: Sequence[Candidate], labels: Mapping[str, float]
    ) -> None:
        if len(pool) < 2:
            return
        tally = self._tally
        tally.pools += 1
        keys = {candidate.key for candidate in pool}
        right = [candidate.key for candidate in pool if labels.get(candidate.id)]
        wrong = {candidate.key for candidate in pool if labels.get(candidate.id) is False}
        if len(keys) == len(pool):
            tally.scattered_pools += 1
            tally.twice_right_pools += len(right) > 1
        if len(keys) == 1:
            tally.unanimous_pools += 1
            outputs = {as_text(c.output) for c in pool if c.output is not None}
            tally.varied_pools += len(outputs) > 1
            tally.copied_pools += len(outputs) == 1 and len(min(outputs)) >= _LONG_OUTPUT
        if wrong.intersection(right):
            tally.two_faced_pools += 1
            if len(tally.two_faced_examples) < MOST_EXAMPLES:
                tally.two_faced_examples.append(task_id)


def _is_label(values: Mapping[bool, set[float]]) -> bool:
    right, wrong = values[True], values[False]
    return len(right) == len(wrong) == 1 and min(right) > min(wrong)
