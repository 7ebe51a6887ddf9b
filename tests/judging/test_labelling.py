import re
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

import runoff
from runoff_judging.cases import Case, Subject
from runoff_judging.labelling import Session
from runoff_judging.sampling import draw, inclusion_probabilities
from tests.judging.tables import read_lines, write_lines
from tests.judging.terminal import PROMPT, Terminal

LABEL = ("judge", "label", "--cases", "cases.jsonl", "--output", "labels.jsonl")


def cases(count):
    return [
        {
            "case_id": f"secret-{i}",
            "question": f"Question {i}?",
            "answer": f"[bold]Answer {i}\x1b[2J",
            "context": f"Start. {'More of the context. ' * 400}The-very-end.",
            "judge": "fail" if i < 2 else "pass",
            "score": 0.31337,
        }
        for i in range(count)
    ]


def shown(screen):
    return "secret-" + re.search(r"Question (\d+)\?", screen)[1]


def test_labels_survive_a_kill_and_the_session_carries_on(tmp_path):
    write_lines(tmp_path / "cases.jsonl", cases(10))
    with Terminal(tmp_path, *LABEL, "-n", 4) as terminal:
        first = terminal.until(PROMPT)
        assert "Type p, f, s or q" in terminal.type("x\n")
        second = terminal.type("P\n")
        terminal.type("f\n", until="Why? ")
        skipped = terminal.type("Wrong année\n")
        terminal.type("s\n")
        terminal.process.kill()

    assert "The-very-end." in first
    assert "[bold]Answer" in first
    assert not re.search(r"secret|31337|judge|\x1b\[2J", first)
    saved = [
        (row["case_id"], row["human"], row["note"]) for row in read_lines(tmp_path / "labels.jsonl")
    ]
    assert saved == [(shown(first), "pass", ""), (shown(second), "fail", "Wrong année")]

    with Terminal(tmp_path, *LABEL) as terminal:
        resumed = terminal.until(PROMPT)
        assert (shown(resumed), "Case 3 of 4" in resumed) == (shown(skipped), True)
        terminal.type("pass\n")
        terminal.type("p\n", until="4 labels in labels.jsonl: 3 pass, 1 fail.")
        assert terminal.process.wait() == 0
    chances = {
        r["case_id"]: r["inclusion_probability"] for r in read_lines(tmp_path / "labels.jsonl")
    }
    assert (chances.pop("secret-0"), chances.pop("secret-1"), *chances.values()) == (
        1,
        1,
        0.25,
        0.25,
    )


@pytest.mark.parametrize("ending", ["q", EOFError, KeyboardInterrupt])
def test_quitting_keeps_what_was_labelled(cli, tmp_path, monkeypatch, ending):
    write_lines(tmp_path / "cases.jsonl", cases(3))
    monkeypatch.setattr("sys.stdin", Mock(isatty=lambda: True))
    monkeypatch.setattr("builtins.input", Mock(side_effect=["p", ending]))
    done = cli(*LABEL)
    assert (done.code, "2 to go" in done.out) == (0, True)
    assert len(read_lines(tmp_path / "labels.jsonl")) == 1


@pytest.mark.integration
@pytest.mark.parametrize("ending", ["\x04", ""], ids=["Ctrl-D", "Ctrl-C"])
def test_a_real_terminal_s_keys_end_the_session(tmp_path, ending):
    write_lines(tmp_path / "cases.jsonl", cases(3))
    with Terminal(tmp_path, *LABEL) as terminal:
        terminal.until(PROMPT)
        terminal.type("p\n")
        if not ending:
            terminal.interrupt()
        terminal.type(ending, until="2 to go")
        assert terminal.process.wait() == 0
    assert len(read_lines(tmp_path / "labels.jsonl")) == 1


def test_without_a_terminal_nothing_is_shown_or_written(cli, tmp_path):
    write_lines(tmp_path / "cases.jsonl", cases(3))
    done = cli(*LABEL)
    assert (done.code, done.out) == (2, "")
    assert "needs a terminal" in done.err
    assert not (tmp_path / "labels.jsonl").exists()


def subjects(count, likely=0, answer="a"):
    return [Subject(Case(f"c{i}", "q", answer), i < likely) for i in range(count)]


def label_all(session):
    for case in session.pending():
        session.save(case, True)


@given(st.lists(st.booleans(), min_size=1, max_size=60), st.integers(2, 70), st.integers(0, 9))
def test_a_sample_is_at_most_half_likely_failures_and_stands_for_every_case(flags, n, seed):
    likely = np.array(flags)
    rows = draw(likely, n, seed)
    assert len(set(rows)) == len(rows) == min(n, len(flags))
    assert likely[rows].sum() <= n // 2 or (~likely[rows]).sum() == (~likely).sum()
    assert set(rows) <= set(draw(likely, n + 5, seed))
    assert (1 / inclusion_probabilities(likely, rows)).sum() == approx(len(flags))


def test_likely_failures_come_in_no_telling_order():
    likely = np.arange(1000) < 50
    first_is_likely = [likely[draw(likely, 20, seed)[0]] for seed in range(300)]
    assert np.mean(first_is_likely) == approx(0.5, abs=0.1)


def test_a_sample_that_grows_and_is_left_early_keeps_true_chances(tmp_path):
    path = tmp_path / "labels.jsonl"
    label_all(Session(subjects(100, likely=5), path, n=10))
    grown = Session(subjects(100, likely=5)[::-1], path, n=50)
    grown.save(next(grown.pending()), True)
    assert (
        sorted(row["inclusion_probability"] for row in read_lines(path)) == [6 / 95] * 6 + [1] * 5
    )
    assert Session(subjects(100, likely=5), path).size == 50


def test_two_sessions_on_one_file_keep_each_other_s_labels(tmp_path):
    one, other = (Session(subjects(4), tmp_path / "labels.jsonl") for _ in range(2))
    first, second, *_ = one.pending()
    one.save(first, True)
    other.save(second, False)
    assert len(read_lines(tmp_path / "labels.jsonl")) == 2


@pytest.mark.parametrize(
    ("changed", "seed", "message"),
    [
        (subjects(4, answer="edited"), 0, "the answer has changed"),
        (subjects(5), 0, "drawn from other cases"),
        (subjects(4, likely=1), 0, "drawn from other cases"),
        (subjects(4), 1, "drawn from other cases"),
    ],
)
def test_labels_of_other_cases_are_not_carried_on_with(tmp_path, changed, seed, message):
    label_all(Session(subjects(4), tmp_path / "labels.jsonl"))
    with pytest.raises(runoff.InputError, match=message):
        Session(changed, tmp_path / "labels.jsonl", seed=seed)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"task_id": "q", "candidate_id": "0", "correct": true}\n', "was not made by labelling"),
        ('{"format_version": 2, "sample_id": "x"}\n', "Upgrade Runoff"),
    ],
)
def test_another_file_is_never_overwritten(cli, tmp_path, content, message):
    write_lines(tmp_path / "cases.jsonl", cases(3))
    (tmp_path / "labels.jsonl").write_text(content)
    assert message in cli(*LABEL).err
    assert (tmp_path / "labels.jsonl").read_text() == content


EVAL = """
def generate(task, call):
    call.no_model()
    return f"I make it {task.input['a'] + 1 + call.candidate}"

def extract(output):
    return output.split()[-1]

def verify(task, output, call):
    call.no_model()
    return 0.31337 + call.candidate
"""


def test_labels_of_a_run_feed_replay_agreement_and_check(cli, tmp_path):
    (tmp_path / "eval.py").write_text(EVAL)
    tasks = [{"id": f"t{a}", "input": {"a": a}, "hint": "Add one."} for a in (10, 20)]
    write_lines(tmp_path / "tasks.jsonl", tasks)
    assert cli("run", "eval.py", "--tasks", "tasks.jsonl", "-n", 2, "--output-dir", "run").code == 0

    options = ("--cases", "run", "--all", "--threshold", 1, "--output", "labels.jsonl")
    with Terminal(tmp_path, "judge", "label", *options) as terminal:
        screen = terminal.until(PROMPT)
        for ending in (PROMPT, PROMPT, PROMPT, "2 pass, 2 fail"):
            assert "hint: Add one." in screen
            assert "31337" not in screen
            screen = terminal.type("p\n" if re.search(r"it \d1", screen) else "f\nTwo.\n", ending)

    rows = cli("replay", "run", "--labels", "labels.jsonl", "-n", 2, "--json").json["rows"]
    correct = {row["policy"]: row["correct_per_task_pct"] for row in rows}
    assert (correct["first"], correct["proxy"]) == (100, 0)

    found = runoff.judge.agreement(runoff.load("run", labels="labels.jsonl"), threshold=1)
    assert (found.fn, found.fp, found.disagreements[1].note) == (2, 2, "Two.")

    (tmp_path / "judge.py").write_text("def judge(case, call):\n    return '1' in case.answer[11]")
    checked = cli(
        "judge", "check", "judge.py", "--cases", "run", "--labels", "labels.jsonl", "--json"
    )
    assert [checked.json["agreement"][key] for key in ("tp", "tn")] == [2, 2]
