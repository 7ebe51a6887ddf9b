"""Recordings made to order, and a plain loop that replays them: the oracle for the array code."""

import random
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from math import comb, exp

import polars as pl

from runoff import Policy
from runoff_traces.tables.assembly import assemble
from runoff_traces.tables.schema import Origin


@dataclass(frozen=True)
class Candidate:
    answer: str | None = "a"
    correct: bool | None = False
    score: float | None = 0.5
    generated: bool = True
    generation_ms: float | None = 10.0
    verification_ms: float = 5.0
    tokens: int | None = 20
    model: str = "writer"
    max_tokens: int | None = None
    arm: str | None = None
    cached: bool = False


def recording(pools, origin=None, **task_columns):
    """`pools` maps task ids to candidates. A generation reads 100 tokens; a verifier uses 60/5."""
    candidates, scores, calls = [], [], []
    for task_id, pool in pools.items():
        for launch, c in enumerate(pool):
            ids = {"task_id": task_id, "candidate_id": str(launch)}
            timed = c.generation_ms is not None
            step = {
                **ids,
                "outcome": "success" if c.generated else "failed",
                "start_ms": 0.0 if timed else None,
                "end_ms": c.generation_ms,
            }
            key = c.answer if c.generated else None
            candidates.append({**step, "answer_key": key, "correct": c.correct, "arm": c.arm})
            usage = {"input_tokens": 100, "output_tokens": c.tokens, "model": c.model}
            usage["cached"] = c.cached
            calls.append({**step, **usage, "role": "generation", "max_output_tokens": c.max_tokens})
            if c.generated:
                end_ms = c.generation_ms + c.verification_ms if timed else None
                step = {**ids, "verifier": "score", "start_ms": c.generation_ms, "end_ms": end_ms}
                scores.append({**step, "name": "score", "score": c.score})
                usage = {"input_tokens": 60, "output_tokens": 5, "model": "checker"}
                calls.append({**step, **usage, "role": "verification", "outcome": "success"})
    candidates, scores, calls = (
        pl.DataFrame(rows, infer_schema_length=None) for rows in (candidates, scores, calls)
    )
    return assemble(
        origin or Origin(name="made", kind="made up"),
        tasks=pl.DataFrame({"task_id": list(pools)}).with_columns(
            **{name: pl.Series(values) for name, values in task_columns.items()}
        ),
        candidates=candidates,
        scores=scores,
        calls=calls,
        labels=candidates.drop_nulls("correct"),
    )


def random_pools(seed, tasks, size):
    """Full of ties, failures, empty answers and noisy labels."""
    rng = random.Random(seed)

    def candidate():
        answer = rng.choice(["a", "a", "a", "b", "c", None])
        return Candidate(
            answer=answer,
            correct=answer is not None and rng.random() < (0.9 if answer == "a" else 0.1),
            score=rng.choice([0.0, 0.25, 0.5, 0.5, 1.0, None]),
            generated=rng.random() < 0.85,
            generation_ms=rng.choice([10.0, 20.0, 30.0, 40.0]),
            verification_ms=rng.choice([0.0, 10.0]),
            tokens=rng.randrange(50),
        )

    sizes = size if isinstance(size, list) else [size] * tasks
    return {f"q{task}": [candidate() for _ in range(sizes[task])] for task in range(tasks)}


def every_policy(budgets, deadlines):
    settings = {
        "first": {},
        "proxy": {"score": "score"},
        "proxy_threshold": {"score": "score", "threshold": 0.5},
        "vote": {},
        "weighted_vote": {"score": "score"},
        "first_passing": {"score": "score", "threshold": 0.5},
        "softmax_vote": {"score": "score", "score_temperature": 0.3},
        "adaptive_vote": {"confidence": 0.8, "max_in_flight": 1},
        "lead_vote": {"margin": 2, "max_in_flight": 1},
        "window_vote": {"window": 2},
        "fastest": {"finishers": 2},
    }
    return [
        Policy(rule, n, deadline_ms=deadline, **own)
        for rule, own in settings.items()
        for n in budgets
        for deadline in deadlines
    ]


def by_hand(policy, pool):
    """The pick, how many were drawn, and when each ended, straight from the rules' definitions."""
    rule, pool = policy.name, pool[: policy.n]
    in_turn = rule in ("first", "first_passing", "adaptive_vote", "lead_vote")
    batch, ends = 1 if in_turn else policy.window or 999, []
    while len(ends) < len(pool):
        clock = max(ends, default=0)
        if ends and policy.deadline_ms is not None and clock >= policy.deadline_ms:
            break
        for c in pool[len(ends) : len(ends) + batch]:
            verified = policy.needs_score and c.generated
            ends.append(clock + c.generation_ms + (c.verification_ms if verified else 0))
        if _look(policy, pool, ends, None)[0]:
            break
    return _look(policy, pool, ends, policy.deadline_ms)[1], len(ends), ends


def _look(policy, pool, ends, deadline):
    rule = policy.name
    ready = [
        i
        for i, end in enumerate(ends)
        if pool[i].generated
        and (pool[i].score is not None or not policy.needs_score)
        and (deadline is None or end <= deadline)
    ]
    if rule == "first":
        return True, 0 if ready else None
    if policy.threshold is not None:
        ready = [i for i in ready if pool[i].score >= policy.threshold]
    if rule == "first_passing":
        return bool(ready), min(ready, default=None)
    if rule.startswith("proxy"):
        return False, max(ready, key=lambda i: pool[i].score, default=None)
    if rule == "fastest":
        ready = sorted(sorted(ready, key=ends.__getitem__)[: policy.finishers])

    voters = [i for i in ready if pool[i].answer]
    votes = Counter()
    for i in voters:
        weight = pool[i].score if rule == "weighted_vote" else 1
        if rule == "softmax_vote":
            weight = exp(pool[i].score / policy.score_temperature)
        votes[pool[i].answer] += weight
    pick = max(voters, key=lambda i: round(votes[pool[i].answer], 9), default=None)
    b, a = sorted([0, 0, *votes.values()])[-2:]
    if rule == "lead_vote":
        return a - b >= policy.margin or a - b > policy.n - len(ends), pick
    if rule == "adaptive_vote":
        safety = Fraction(sum(comb(a + b + 1, j) for j in range(a + 1)), 2 ** (a + b + 1))
        return safety > Fraction(str(policy.confidence)), pick
    if rule == "window_vote" and len(ends) % policy.window == 0:
        window = {
            pool[i].answer if i in voters else None for i in range(len(ends))[-policy.window :]
        }
        if len(window) == 1 and None not in window:
            return True, next(i for i in voters if pool[i].answer in window)
    return False, pick


def output_tokens(policy, drawn):
    return sum(c.tokens + 5 * (policy.needs_score and c.generated) for c in drawn)


def picks(result, row):
    return [id_ and int(id_) for id_ in result.diagnostics(row)["selected_id"]]
