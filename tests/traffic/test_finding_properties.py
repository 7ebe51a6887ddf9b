"""Shuffled traffic of known structure is found rightly, or a finding says why not."""

import itertools
from collections import Counter

import pytest

from runoff_traces.base.findings import Severity
from runoff_traces.traffic.finding import find_tasks
from tests.traffic.made import make, score_for

SEEDS = range(400)


def fault_in(found, made, *, has_ids):
    """How the structure differs from the truth. Equal requests may stand in for each other."""
    exchanges = {one.id: one for one in made.exchanges}
    tasks, placed = found.structure.tasks, Counter()
    if len(tasks) != len(made.tasks):
        return f"{len(tasks)} tasks of {len(made.tasks)}"
    if sum(len(task.candidates) for task in tasks) != made.candidates:
        return "another number of candidates"
    for task in tasks:
        for candidate in task.candidates:
            turns = [exchanges[turn.request] for turn in candidate.turns]
            judging = [turn.request for step in candidate.verifications for turn in step.turns]
            own = [one.id for one in turns] + judging
            placed.update(own)
            true_id = task.id if has_ids else made.task_of[task.candidates[0].turns[0].request]
            if {made.task_of[request] for request in own} != {true_id}:
                return "a request of another task"
            if any(one.id in made.reply_of for one in turns):
                return "a verification as a candidate"
            if len({one.model for one in turns}) > 1 or candidate.arm not in (None, turns[0].model):
                return "another arm"
            if any(a.end_ns > b.start_ns for a, b in itertools.pairwise(turns)):
                return "turns that overlap"
            if not turns[-1].replies or turns[-1].replies[0].tool_calls:
                return "a candidate that is not whole"
            reply = turns[-1].replies[0].text
            if any(made.reply_of.get(request) != reply for request in judging):
                return "a verification of another reply"
            scores = [step.score for step in candidate.verifications]
            if scores != ([score_for(reply)] if made.reply_of else []):
                return "other scores"
    return None if placed == Counter(list(exchanges)) else "a request left out or counted twice"


@pytest.mark.parametrize(("has_tasks", "least_right"), [(True, 1), (False, 0.9)])
def test_the_structure_is_never_found_wrongly_in_silence(has_tasks, least_right):
    right = doubted = 0
    for seed in SEEDS:
        made = make(seed)
        found = find_tasks(made.exchanges, made.tasks if has_tasks else ())
        fault = fault_in(found, made, has_ids=has_tasks)
        doubts = [one for one in found.structure.findings if one.severity is not Severity.NOTE]
        assert not fault or doubts, f"seed {seed}: {fault}, with {made.description}"
        right += not fault
        doubted += bool(doubts)
    assert right >= least_right * len(SEEDS)
    assert doubted <= (0.05 if has_tasks else 0.3) * len(SEEDS)


def test_the_order_of_the_requests_changes_nothing():
    for seed in range(30):
        made = make(seed)
        assert find_tasks(made.exchanges) == find_tasks(made.exchanges[::-1])
