"""Why a policy picked what it did on one task. No label is read here."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final, NamedTuple

import msgspec
import numpy as np
import polars as pl

from runoff_replay.arrays import Flags, Ints
from runoff_replay.data.task_set import TaskSet
from runoff_replay.engine.block import block_of
from runoff_replay.engine.queues import Dealer
from runoff_replay.engine.simulator import cut_short, simulate
from runoff_replay.policies.policy import Policy
from runoff_replay.policies.pool import ABSTAIN
from runoff_replay.policies.rules import softmax_weights
from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.tables.assembly import only_tasks
from runoff_traces.tables.schema import Recording

_LONGEST_ANSWER: Final = 40
_MOST_RIVALS: Final = 4


class Votes(msgspec.Struct, frozen=True, kw_only=True):
    """One answer in a vote."""

    answer: str | None  # None where the source did not keep its text.
    votes: int
    weight: float | None  # Where the rule weighs votes by a score.
    candidate_ids: list[str]


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    """What a policy did with one task. In a cascade, the tally and score are the last stage's."""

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


def why_picked(recording: Recording, task_id: str, policy: Policy) -> Explanation:
    """Replay a policy on one task's candidates, in their recorded order, and say how it chose.

    Raises InputError if there is no such task, or if the task cannot replay the policy.
    """
    if not (is_wanted := recording.tasks["task_id"] == task_id).any():
        raise InputError(f"{recording.origin.name}: has no task {task_id}.")
    origin = replace(recording.origin, not_replayable=None)
    alone = replace(only_tasks(recording, is_wanted), labels=None, origin=origin)
    task_set = TaskSet.of(alone, needs_labels=False)
    # What the whole recording has, one task may lack: every candidate of it may have failed.
    task_set.candidates.has_answers = recording.candidates["answer_key"].count() > 0
    task_set.candidates.score_names = recording.score_names
    policy = task_set.fit(policy)
    turns_of = _as_it_ran if task_set.was_run_by(policy) else _replayed
    turns = list(turns_of(task_set, policy))

    table = alone.candidates.with_row_index("row")
    sentences: list[str] = []
    tally: list[Votes] = []
    picked = None
    for turn in turns:
        scores = task_set.candidates.draws(turn.stage.score).pool
        known = table.with_columns(score=pl.Series(scores.score).fill_nan(None))
        seen = known[turn.rows[turn.ended & scores.eligible[turn.rows]]]
        if turn.pick != ABSTAIN or turn.ended.all():  # Past a deadline, an earlier pick stands.
            picked = None if turn.pick == ABSTAIN else known.row(turn.pick, named=True)
            tally = _tally(turn.stage, seen, picked)
        sentences += _sentences(turn, seen, picked, tally, is_last=turn is turns[-1])
    return Explanation(
        policy=str(policy),
        picked_id=picked["candidate_id"] if picked else None,
        drawn_ids=[name for turn in turns for name in table["candidate_id"].gather(turn.rows)],
        why=" ".join(sentences),
        tally=tally,
        score_name=turns[-1].stage.score,
        score=picked["score"] if picked else None,
    )


def _replayed(task_set: TaskSet, policy: Policy) -> Iterator[_Turn]:
    for arm, size in policy.pool_sizes.items():
        task_set.require(size, arm)
    block = block_of(task_set, policy.pool_sizes, [policy], None)
    dealer, used, time_left = Dealer(block, policy.pool_sizes), Counter[Any](), policy.deadline_ms
    for stage in policy.stages:
        queue = dealer.queue(stage, used)
        run = simulate(stage, queue)
        if time_left is not None:
            run = cut_short(stage, queue, run, np.array([float(time_left)]))
        assert run.start is not None
        assert run.finish is not None
        rows, drawn = block.launch.take(queue.cells[0]), run.drawn[0]
        is_late = run.start[0, :drawn] + queue.lengths(stage)[0, :drawn] > run.finish[0]
        pick = ABSTAIN if run.pick[0] == ABSTAIN else int(rows[run.pick[0]])
        yield _Turn(stage, rows[:drawn], ~is_late, pick)
        if not run.hands_over[0]:
            return
        used.update(stage.shares(stage.draws))
        if time_left is not None:
            time_left -= run.finish[0]


def _as_it_ran(task_set: TaskSet, policy: Policy) -> Iterator[_Turn]:
    task = task_set.tasks.row(0, named=True)
    ids = task_set.candidates.recording.candidates["candidate_id"].to_list()
    pick = ids.index(task["pick"]) if task["pick"] in ids else ABSTAIN
    launched = np.arange(task["served_candidates"] or len(ids))
    for stage in policy.stages:
        rows, launched = launched[: stage.draws], launched[stage.draws :]
        if len(rows):
            ended = ~task_set.candidates.cancelled[rows]
            yield _Turn(stage, rows, ended, pick if pick in rows else ABSTAIN)


def _tally(stage: Policy, seen: pl.DataFrame, picked: dict[str, Any] | None) -> list[Votes]:
    if not stage.is_built_in or not (stage.definition.needs_answer or stage.name == "fastest"):
        return []
    voters = seen.drop_nulls("answer_key")
    weights = voters["score"]
    if stage.name == "softmax_vote" and voters.height:
        scores = weights.to_numpy()
        shares = softmax_weights(scores, scores.max(), stage.score_temperature)
        weights = pl.Series(shares / shares.sum())
    shown = pl.col("answer") if "answer" in voters else pl.lit(None)
    answers = (
        voters.with_columns(weight=weights, answer=shown)
        .group_by("answer_key", maintain_order=True)
        .agg(
            pl.col("answer").first(),
            votes=pl.len(),
            weight=pl.col("weight").sum() if stage.needs_score else pl.lit(None, pl.Float64),
            candidate_ids="candidate_id",
        )
    )
    has_won = pl.col("answer_key").eq_missing(picked["answer_key"] if picked else None)
    ranked = answers.sort(has_won, "weight", "votes", descending=True, maintain_order=True)
    return msgspec.convert(ranked.to_dicts(), list[Votes])


def _sentences(
    turn: _Turn,
    seen: pl.DataFrame,
    picked: dict[str, Any] | None,
    tally: list[Votes],
    *,
    is_last: bool,
) -> Iterator[str]:
    stage, drawn = turn.stage, len(turn.rows)
    arms = f" from {listed(dict.fromkeys(stage.arms))}" if stage.arms else ""
    limit = f" of at most {stage.draws:,}" if drawn < stage.draws else ""
    yield f"It drew {counted(drawn, 'candidate')}{limit}{arms}."
    if unfinished := int((~turn.ended).sum()):
        yield f"It chose without waiting for {unfinished:,} of them."
    if failed := drawn - unfinished - seen.height:
        reasons = "failed, were cut off or had no score" if stage.needs_score else "failed"
        yield f"It could not pick those that {reasons}: {failed:,} of them."

    if tally:
        yield from _about_the_vote(stage, tally, seen.height, has_winner=is_last and bool(picked))
    elif stage.is_built_in and stage.needs_score and seen.height:
        yield from _about_the_scores(stage, seen, picked if turn.pick != ABSTAIN else None)
    elif picked and turn.pick != ABSTAIN and is_last:
        how = "A single answer is kept as it is" if drawn == 1 else f"The rule {stage.name} chose"
        yield f"{how}: candidate {picked['candidate_id']}."
    if not is_last:
        yield "That did not settle it, so the next policy took over."
    elif not picked:
        yield "It gave no answer."


def _about_the_vote(
    stage: Policy, tally: list[Votes], seen: int, *, has_winner: bool
) -> Iterator[str]:
    def support(votes: Votes) -> str:
        if votes.weight is None:
            return counted(votes.votes, "vote")
        return f"a weight of {votes.weight:.4g} from {counted(votes.votes, 'vote')}"

    def named(votes: Votes) -> str:
        if votes.answer is None:
            return f"candidate {votes.candidate_ids[0]}'s answer"
        text = " ".join(votes.answer.split())
        return f'"{text[:_LONGEST_ANSWER]}…"' if len(text) > _LONGEST_ANSWER else f'"{text}"'

    leader, *rivals = tally
    others = listed((f"{named(rival)} with {support(rival)}" for rival in rivals), _MOST_RIVALS)
    against = f", against {others}" if rivals else ""
    is_tied = bool(rivals) and support(rivals[0]) == support(leader)
    if has_winner:
        yield f"In the vote, {named(leader)} won with {support(leader)}{against}."
    elif is_tied:
        yield f"The vote was tied: {named(leader)} with {support(leader)}{against}."
    else:
        yield f"In the vote, {named(leader)} led with {support(leader)}{against}."
    if has_winner and is_tied:
        yield "A tie goes to the answer that was drawn first."
    elif has_winner and rivals and stage.name == "window_vote" and rivals[0].votes > leader.votes:
        yield f"A whole batch of {stage.window} agreed on it, which ends the vote."
    if silent := seen - sum(votes.votes for votes in tally):
        yield f"{silent:,} had no answer to vote with."


def _about_the_scores(
    stage: Policy, seen: pl.DataFrame, picked: dict[str, Any] | None
) -> Iterator[str]:
    ranked = seen.sort("score", descending=True, maintain_order=True)
    if picked is None:
        best = f"The highest {stage.score} was {ranked['score'][0]:.4g}"
        if stage.threshold is not None:
            best += f", below the threshold of {stage.threshold}"
        yield f"{best}."
        return
    winner = f"Candidate {picked['candidate_id']}"
    if stage.name == "first_passing":
        reached = f"reached the threshold of {stage.threshold}, at {picked['score']:.4g}"
        yield f"{winner} was the first whose {stage.score} {reached}."
        return
    yield f"{winner} had the highest {stage.score}, {picked['score']:.4g}."
    for rival in ranked.filter(pl.col("row") != picked["row"]).head(1).iter_rows(named=True):
        if rival["score"] == picked["score"]:
            yield f"Candidate {rival['candidate_id']} had the same, and a tie goes to the earlier."
        else:
            yield f"Next was candidate {rival['candidate_id']}, with {rival['score']:.4g}."
