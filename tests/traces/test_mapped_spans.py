"""Other programs' spans, whose names or encoded attributes say what they are."""

import json

import pytest

import runoff
from runoff import InputError
from tests.traces.build import span, usage, write


def named(name, parent, start, end, attributes=None):
    return span(parent, start, end, attributes) | {"name": name}


def traced(task):
    """Two samples, each of which builds a prompt, calls a model, and is then judged."""
    spans = [root := named(task, None, 0, 100, {"q": task})]
    for number in range(2):
        sample = named(f"sample-{number}", root, 0, 90, {"n": number})
        solve, judge = named("solve", sample, 5, 40), named("judge", sample, 40, 80)
        spans += [sample, named("build prompt", sample, 0, 5), solve, judge]
        spans.append(named("chat", solve, 6, 39, usage(100, 20)))
        spans.append(named("chat", judge, 41, 79, usage(60, 5) | {"passed": number == 1}))
    return spans


@pytest.mark.parametrize("task_id", ["q", "@name"])
@pytest.mark.parametrize("candidate_id", ["n", "@name"])
def test_names_give_tasks_candidates_and_roles(tmp_path, task_id, candidate_id):
    names = {"task_id": task_id, "candidate_id": candidate_id, "role": "@name", "score": "passed"}
    path = write(tmp_path, traced("a") + traced("b"))
    recording = runoff.load(path, map=names, verifier_role="judge")
    ids = ["0", "1"] if candidate_id == "n" else ["sample-0", "sample-1"]
    rows = recording.candidates.select("task_id", "candidate_id", "start_ms", "end_ms").rows()
    assert rows == [(task, one, 5, 40) for task in "ab" for one in ids]
    assert recording.scores.select("score", "end_ms").rows() == [(0, 80), (1, 80)] * 2
    calls = recording.calls.group_by("role", "input_tokens").len().sort("role").rows()
    assert calls == [("generation", 100, 4), ("verification", 60, 4)]


def test_a_trace_for_each_candidate_is_named_by_its_own_span(tmp_path):
    roots = [named(agent, None, 0, 10, {"q": "a"}) for agent in ("careful", "quick")]
    path = write(tmp_path, roots + [named("chat", root, 1, 9, usage(1, 1)) for root in roots])
    recording = runoff.load(path, map={"task_id": "q", "candidate_id": "@name", "arm": "@name"})
    rows = recording.candidates.select("candidate_id", "arm").rows()
    assert rows == [("careful", "careful"), ("quick", "quick")]


def test_a_verifier_that_is_no_spans_name_is_refused_with_the_names(tmp_path):
    names = {"task_id": "q", "candidate_id": "n", "role": "@name"}
    with pytest.raises(InputError, match=r"its steps are .*judge"):
        runoff.load(write(tmp_path, traced("a")), map=names, verifier_role="grader")


def test_mlflows_attributes_lose_their_json_quotes_and_others_keep_theirs(tmp_path):
    def of_mlflow(parent, **values):
        encoded = {key: json.dumps(value) for key, value in values.items()}
        return span(parent, 0, 10, encoded | {"mlflow.spanType": '"UNKNOWN"'})

    root = of_mlflow(None, q="q0")
    solve = of_mlflow(root, n=0, step="solve", answer='say "é"')
    judge = of_mlflow(root, n=0, step="judge", score=0.5, answer=None)
    other = span(root, 0, 10, {"n": 1, "step": "solve", "answer": '"quoted"'})
    calls = [span(parent, 1, 9, usage(1, 1)) for parent in (solve, judge, other)]
    names = {"task_id": "q", "candidate_id": "n", "role": "step", "answer": "answer"}
    path = write(tmp_path, [root, solve, judge, other, *calls])
    recording = runoff.load(path, map=names | {"score": "score"}, verifier_role="judge")
    rows = recording.candidates.select("task_id", "answer").rows()
    assert rows == [("q0", 'say "é"'), ("q0", '"quoted"')]
    assert recording.scores["score"].to_list() == [0.5]
