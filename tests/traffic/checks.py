"""What a recording must say, worked out from the server's own log."""

from collections import Counter, defaultdict
from decimal import Decimal
from statistics import multimode

import runoff
from tests.traffic.server import TASKS, score_for

RIGHT = dict(TASKS.values())


def assert_is_the_bill(source, log, turned_away=0, **options):
    ledger = runoff.account(source, **options)
    totals = ledger.totals
    assert (totals.call_count, totals.rejected_calls) == (len(log) + turned_away, turned_away)
    assert totals.input_tokens == sum(entry.input_tokens for entry in log)
    assert totals.output_tokens == sum(entry.output_tokens for entry in log)
    assert totals.estimated_cost_usd == sum(entry.usd for entry in log)
    assert ledger.complete


def pools_in(log):
    pools = defaultdict(list)
    for entry in log:
        if entry.answers:
            pools[entry.question] += entry.answers
    return pools


def assert_replays_as_the_log(source, log, *, judged, **options):
    """Each figure is of a whole pool, so the order in which the server saw it does not matter."""
    pools = pools_in(log)
    [n] = {len(pool) for pool in pools.values()}
    found = runoff.load(source).candidates.group_by("task_id").agg("answer").iter_rows()
    assert {TASKS[name][0]: Counter(map(int, answers)) for name, answers in found} == {
        question: Counter(pool) for question, pool in pools.items()
    }

    def row_of(policy):
        [row] = runoff.replay(source, policy=policy, **options).to_dict()["rows"]
        return row

    vote = row_of(f"vote:n={n}")
    votes = [(RIGHT[question], multimode(pool)) for question, pool in pools.items()]
    assert sum(won == [right] for right, won in votes) <= vote["correct"]
    assert vote["correct"] <= sum(right in won for right, won in votes)  # A tie goes by order.
    assert vote["available_correct_tasks"] == sum(RIGHT[q] in pool for q, pool in pools.items())
    generating = sum(entry.usd for entry in log if "judge" not in entry.model)
    assert Decimal(vote["policy_cost_usd"]) == generating
    if judged:
        best = row_of(f"proxy:n={n},score=score")
        picks = {question: max(pool, key=score_for) for question, pool in pools.items()}
        assert best["correct"] == sum(pick == RIGHT[question] for question, pick in picks.items())
        assert Decimal(best["policy_cost_usd"]) == sum(entry.usd for entry in log)
