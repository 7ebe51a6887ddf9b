import csv
import random
import shlex
from pathlib import Path

import anyio
import pytest

import runoff
from runoff import Policy
from runoff_replay.showing.explain import why_picked
from tests.report.sources import agent_with_tools

RECORDING = Path(__file__).parents[2] / "examples/arithmetic/recording"
POOL = """\
task_id,input,reference,output,answer,score,latency_ms,finish_reason,cost_usd,correct,subject
q1,What is 3 + 4?,7,It is 8.,8,0.9,10,stop,0.01,false,sums
q1,,,"So:
  7",7,0.4,20,stop,0.02,true,sums
q1,,,First add 3,3,0.1,30,length,0.03,false,sums
q1,,,\x1b[2J7,7,0.2,90,stop,0.04,true,sums
q2,What is 1 + 1?,2,2,2,0.5,10,stop,,true,sums
"""


@pytest.fixture
def pool(tmp_path):
    (tmp_path / "my pool.csv").write_text(POOL)
    return tmp_path / "my pool.csv"


def test_each_view_ends_with_the_command_for_the_next(cli, pool, tmp_path):
    (tmp_path / "other.csv").write_text("task_id,answer\nz,1\n")
    shown = cli("show", tmp_path)
    assert "holds 2 runs" in shown.out
    for headline in ("holds 2 tasks and 5 candidates", "Task q1 has 4 candidates, of which 2"):
        shown = cli(*shlex.split(shown.out.rpartition(": runoff ")[2]))
        assert headline in shown.out


def test_the_next_command_reads_the_source_in_the_same_way(cli, tmp_path):
    (tmp_path / "rated.csv").write_text("the item,quality\nq1,4\nq1,4\n")
    shown = cli("show", "rated.csv", "--map", "task_id=the item", "--quality-scale", "-5..5")
    shown = cli(*shlex.split(shown.out.rpartition(": runoff ")[2]))
    assert shown.out.startswith("Task q1 has 2 candidates, of quality 4.")


def test_a_policy_too_long_to_be_a_files_name_is_no_input_to_protect(cli, pool, tmp_path):
    (tmp_path / "task.json").write_text("{}")
    policy = "vote:n=2," + " " * 300 + "spare=0"
    assert cli("show", pool, "q1", "--policy", policy, "--output", "task.json").code == 0


def test_a_task_list_has_votes_labels_and_only_costs_that_are_known(cli, pool, tmp_path):
    tasks = cli("show", pool, "--json", "--output", "tasks.csv").json["tasks"]
    columns = ("task_id", "commonest_answer", "votes", "correct", "cost_usd")
    assert [[task[name] for name in columns] for task in tasks] == [
        ["q1", "7", 2, 2, "0.1"],
        ["q2", "2", 1, 1, None],
    ]
    rows = csv.DictReader((tmp_path / "tasks.csv").read_text("utf-8-sig").splitlines())
    assert [row["task_id"] for row in rows] == ["q1", "q2"]


def test_a_task_is_shown_whole_with_its_text_made_harmless(cli, pool):
    out = cli("show", pool, "q1").out
    for expected in (
        "What is 3 + 4?",
        "So:\n  7",
        "cut off: length",
        "vote:n=4 picks candidate 1, which is right",
        '"7" won with 2 votes, against "8" with 1 vote. 1 had no answer',
        "Candidate 0 had the highest score, 0.9. Next was candidate 1, with 0.4.",
    ):
        assert expected in out
    assert "\x1b" not in out


def test_a_runs_task_has_its_saved_outputs_and_the_ledgers_cost():
    task = runoff.show(RECORDING, "q01")
    assert (task.input, task.candidates[0].output) == ("What is 20 + 4?", "20 + 4 is 24")
    assert [candidate.cost_usd for candidate in task.candidates][:2] == ["0.0000097"] * 2
    assert runoff.show(RECORDING).tasks["cost_usd"][0] == "0.00004"


def test_an_unknown_task_names_the_nearest(cli, pool):
    refused = cli("show", pool, "q11")
    assert (refused.code, "The nearest are q1" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("policy", "picked", "why"),
    [
        ("vote:n=4,deadline_ms=50", "0", "without waiting for 1 of them"),
        ("vote:n=2", "0", "A tie goes to the answer that was drawn first."),
        ("weighted_vote:n=4", "0", 'a weight of 0.9 from 1 vote, against "7" with a weight of 0.6'),
        ("first_passing:n=4,threshold=0.8", "0", "It drew 1 candidate of at most 4."),
        ("proxy_threshold:n=4,threshold=1", None, "0.9, below the threshold of 1"),
    ],
)
def test_the_reason_gives_the_tally_or_the_score(pool, policy, picked, why):
    [pick] = runoff.show(pool, "q1", policy=policy).picks
    assert pick.picked_id == picked
    assert why in pick.why


def test_an_explanation_always_agrees_with_replay(tmp_path):
    chance = random.Random(7)
    rows = [
        f"q{task},{arm},{chance.choice(['1', '2', '3', ''])},{chance.choice([0.2, 0.5, 0.9, ''])},"
        f"{chance.randrange(1, 40)},true\n"
        for task in range(5)
        for arm in "ab" * 5
    ]
    (tmp_path / "t.csv").write_text("task_id,arm,answer,score,latency_ms,correct\n" + "".join(rows))
    recording = runoff.load(tmp_path / "t.csv")
    then = Policy("softmax_vote", 3, arms="b")
    policies = [
        Policy("lead_vote", 2, margin=2, arms=["a", "b"], then=then),
        Policy("lead_vote", 2, margin=2, arms="a", then=then, deadline_ms=45),
        Policy("adaptive_vote", 5, confidence=0.7, spare=2, arms="a"),
        Policy("window_vote", 5, window=2, arms="b"),
        Policy("fastest", 6, finishers=3, arms=["b", "a"]),
        Policy("first_passing", 4, threshold=0.9, spare=1, arms="a"),
    ]
    for policy in policies:
        [row] = runoff.replay(recording, policy=policy).to_dict()["rows"]
        explained = [why_picked(recording, f"q{task}", policy) for task in range(5)]
        assert [e.picked_id for e in explained] == [d["selected_id"] for d in row["diagnostics"]]
        assert sum(len(e.drawn_ids) for e in explained) / 5 == pytest.approx(row["mean_candidates"])


def test_a_live_run_is_explained_by_its_own_policy_with_the_answers_that_spans_withhold(tmp_path):
    async def generate(task, call):
        call.usage(input_tokens=1, output_tokens=1)
        return "Paris"

    tasks, policy = [{"id": "q", "input": "?"}], Policy("lead_vote", 8, margin=2)
    evaluation = runoff.Evaluation(generate=generate)
    anyio.run(lambda: runoff.run(evaluation, tasks, policy=policy, output_dir=tmp_path / "run"))
    shown = runoff.show(tmp_path / "run", "q")
    [pick] = shown.picks
    assert (pick.policy, pick.picked_id) == (str(policy), shown.recorded_pick)
    assert pick.why == 'It drew 2 candidates of at most 8. In the vote, "Paris" won with 2 votes.'


OPENAI_TURNS = [
    {"role": "user", "content": "Who wrote Emma?"},
    {
        "role": "assistant",
        "tool_calls": [{"id": "1", "function": {"name": "search", "arguments": '{"q":"Emma"}'}}],
    },
    {"role": "tool", "tool_call_id": "1", "content": "Austen\nuser: 1815"},
]
ANTHROPIC_TURNS = [
    OPENAI_TURNS[0],
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "1", "name": "search", "input": {"q": "Emma"}}],
    },
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "1", "content": "Austen\nuser: 1815"}],
    },
]


@pytest.mark.parametrize("turns", [OPENAI_TURNS, ANTHROPIC_TURNS])
def test_an_agents_turns_are_readable_and_other_json_is_left_as_it_is(cli, tmp_path, turns):
    with runoff.record(tmp_path / "run"), runoff.task("q"), runoff.generation(0) as call:
        call.no_model()
        call.prompt(turns)
        call.output('[{"role": "author", "name": "Austen"}]')

    shown = cli("show", tmp_path / "run", "q").out

    assert (
        "Candidate 0: its turns\n"
        "user: Who wrote Emma?\n"
        'assistant calls search({"q":"Emma"})\n'
        "search returned: Austen\n"
        "    user: 1815\n"
    ) in shown
    assert '[{"role": "author", "name": "Austen"}]' in shown


def test_a_task_shows_the_steps_of_its_own_candidates(cli, tmp_path):
    shown = cli("show", agent_with_tools(tmp_path), "q1", "--json").json

    steps = [(step["by"], step["call_count"], step["summed_ms"]) for step in shown["steps"]]
    assert steps[:2] == [("search", 2, 120), ("m", 4, 76)]
