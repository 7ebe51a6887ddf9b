"""Why a policy picked what it did on one task. No label is read here."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec
import polars as pl

from runoff_replay.arrays import Flags, Ints
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.as_ran import stages_as_ran
from runoff_replay.engine.block import block_of
from runoff_replay.engine.cascades import Player
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN
from runoff_replay.policies.words import Evidence, Reasons, Seen, Votes
from runoff_replay.showing.candidates import one_task
from runoff_traces.base.errors import counted, listed
from runoff_traces.tables.schema import Recording


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    """What a policy did with one task. The tally and score are of the stage that answered."""

    policy: str
    picked_id: str | None  # None if it gave no answer.
    drawn_ids: list[str]
    why: str  # In whole sentences.
    tally: list[Votes]  # The winner first. Empty unless the rule takes a vote.
    score_name: str | None
    score: float | None  # That of the pick.


class _Turn(NamedTuple):
    """What one stage drew, as rows of the candidates table."""

    stage: Policy
    rows: Ints
    ended: Flags  # By the time that it picked.
    pick: int  # A row, or -1.
    expired: bool  # The deadline cut it short.


def why_picked(recording: Recording, task_id: str, policy: Policy) -> Explanation:
    """Replay a policy on one task's candidates, in their recorded order, and say how it chose.

    Raises InputError if there is no such task, or if the task cannot replay the policy.
    """
    origin = replace(recording.origin, not_replayable=None)
    alone = replace(one_task(recording, task_id), labels=None, origin=origin)
    task_set = TaskSet.of(alone)
    # What the whole recording has, one task may lack: every candidate of it may have failed.
    task_set.candidates.has_answers = recording.candidates["answer_key"].count() > 0
    task_set.candidates.score_names = recording.score_names
    policy = task_set.fit(policy)
    turns = list((_as_it_ran if task_set.was_run_by(policy) else _replayed)(task_set, policy))

    sentences: list[str] = []
    tally: tuple[Votes, ...] = ()
    picked, score_name = None, None
    for turn in turns:
        evidence = _evidence(task_set, turn, is_final=turn is turns[-1])
        reasons = _reasons(turn, evidence)
        sentences += [*_what_it_drew(turn, len(evidence.candidates)), *reasons.sentences]
        if evidence.picked or not (turn.expired and picked):
            picked, tally, score_name = evidence.picked, reasons.tally, turn.stage.score
        else:
            sentences.append("It had no pick by the deadline, so the earlier one stands.")
        if not evidence.is_final:
            sentences.append("That did not settle it, so the next policy took over.")
    if not picked:
        sentences.append("It gave no answer.")
    ids = alone.candidates["candidate_id"]
    return Explanation(
        policy=str(policy),
        picked_id=picked.candidate_id if picked else None,
        drawn_ids=[name for turn in turns for name in ids.gather(turn.rows)],
        why=" ".join(sentences),
        tally=list(tally),
        score_name=score_name,
        score=picked.score if picked else None,
    )


def _replayed(task_set: TaskSet, policy: Policy) -> Iterator[_Turn]:
    for arm, size in policy.pool_sizes.items():
        task_set.require(size, arm)
    block = block_of(task_set, policy.pool_sizes, [policy], None)
    ((_, played),) = Player(block, [policy], timed=True).play()
    for stage, (charges, (drawn,)), run in zip(
        policy.stages, played.launches, played.runs, strict=True
    ):
        assert run.start is not None
        assert run.finish is not None
        assert run.lengths is not None
        if drawn:
            rows = block.launch.take(charges.queue.cells[0, :drawn])
            is_late = run.start[0, :drawn] + run.lengths[0, :drawn] > run.finish[0]
            pick = ABSTAIN if run.pick[0] == ABSTAIN else int(rows[run.pick[0]])
            expired = played.expired is not None and bool(played.expired[0] and is_late.any())
            yield _Turn(stage, rows, ~is_late, pick, expired)


def _as_it_ran(task_set: TaskSet, policy: Policy) -> Iterator[_Turn]:
    for stage, _, rows, ended, pick, expired in stages_as_ran(task_set, policy):
        yield _Turn(stage, rows[0], ended[0], int(pick[0]), bool(expired[0]))


def _evidence(task_set: TaskSet, turn: _Turn, *, is_final: bool) -> Evidence:
    table = task_set.candidates.recording.candidates
    pool = task_set.candidates.draws(turn.stage.score).pool
    answer = pl.col("answer") if "answer" in table else pl.lit(None)
    known = table.select("candidate_id", answer, "answer_key", pl.Series(pool.score).fill_nan(None))
    rows = turn.rows[turn.ended & pool.eligible[turn.rows]]
    picked = None if turn.pick == ABSTAIN else Seen(*known.row(turn.pick))
    candidates = [Seen(*row) for row in known[rows].iter_rows()]
    return Evidence(candidates, picked, is_final, turn.stage.score, turn.stage.parameters)


def _what_it_drew(turn: _Turn, eligible: int) -> Iterator[str]:
    stage, drawn = turn.stage, len(turn.rows)
    arms = f" from {listed(dict.fromkeys(stage.arms))}" if stage.arms else ""
    limit = f" of at most {stage.draws:,}" if drawn < stage.draws else ""
    yield f"It drew {counted(drawn, 'candidate')}{limit}{arms}."
    if unfinished := int((~turn.ended).sum()):
        yield f"It chose without waiting for {unfinished:,} of them."
    if failed := drawn - unfinished - eligible:
        reasons = "failed, were cut off or had no score" if stage.needs_score else "failed"
        yield f"It could not pick those that {reasons}: {failed:,} of them."


def _reasons(turn: _Turn, evidence: Evidence) -> Reasons:
    """In the rule's own words, if it has any."""
    explain, picked = turn.stage.definition.explain, evidence.picked
    if explain and evidence.candidates and (reasons := explain(evidence)).sentences:
        return reasons
    if picked is None or not evidence.is_final:
        return Reasons([])
    if len(turn.rows) == 1:
        return Reasons([f"A single answer is kept as it is: candidate {picked.candidate_id}."])
    return Reasons([f"The rule {turn.stage.name} chose: candidate {picked.candidate_id}."])
