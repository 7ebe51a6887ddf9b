import json
import math
import signal
import tempfile
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runoff
from runoff_harness.answers.errors import AbortedReply, UnusableReply
from runoff_harness.endpoint.completion import Completion, Token, completion_of
from runoff_harness.endpoint.verifiers import scoring
from tests.harness.model_stub import Reply, in_turn
from tests.harness.runs import column, manifest, task_file, tasks

QUARTERS = [rf"\boxed{{{answer}}}" for answer in ("3", "0.25", r"\frac{1}{4}", r"\dfrac14", "3")]


def labels():
    return runoff.load("run").labels.sort("task_id", "candidate_id")["correct"].to_list()


def accuracy(cli, n, source="run"):
    rows = cli("replay", source, "-n", n, "--pools", "prefix", "--json").json["rows"]
    return next(row["correct_per_task_pct"] for row in rows if row["policy"] == "vote")


def codes(done):
    return {finding["code"]: finding["severity"] for finding in done.json["findings"]}


@pytest.mark.parametrize(
    ("replies", "reference", "extract"),
    [
        (["6 times 7 is 42.", "I make it 41."], 42, "number"),
        (["Paris is French, so the answer is (C).", "The answer is B."], "C", "choice"),
        ([r"It is \boxed{\sqrt8}.", r"\boxed{3}"], r"2\sqrt{2}", "boxed"),
        (["Paris\n", "Rome"], "Paris", "text"),
    ],
)
def test_a_run_finds_answers_of_the_references_kind_and_says_so(run, replies, reference, extract):
    done = run(replies, [reference])
    assert labels() == [True, False]
    assert f"--extract {extract}" in " ".join((done.out + done.err).split())
    assert manifest("run")["plan"]["provenance"]["extract"] == extract


def test_equal_answers_win_a_vote_together_in_replay(cli, run):
    run(QUARTERS, [r"\frac{1}{4}"], "--extract", "boxed")
    assert accuracy(cli, 5) == 100


def test_a_live_vote_picks_what_replay_picks(run):
    Path("policy.json").write_text('{"format_version": 1, "rule": "vote", "n": 5}')
    replies = [rf"\boxed{{{answer}}}" for answer in ("3", r"\sqrt8", r"2\sqrt2", "8^{1/2}", "3")]
    run(replies, [r"\sqrt{8}"], "--policy", "policy.json")
    assert column("run", "tasks", "pick") == ["1"]


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_a_cut_off_reply_is_paid_for_and_named_and_has_no_vote(cli, run, reason):
    cut = Reply("First take 6 times 7", finish_reason=reason)
    done = run([cut, cut, "42", "42", "41"], [42], "--json")
    assert column("run", "candidates", "answer") == [None, None, "42", "42", "41"]
    assert column("run", "calls", "output_tokens") == [5] * 5
    assert "cut_off" in codes(done)
    assert "cut_off" in codes(cli("replay", "run", "--json"))


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply("", finish_reason="length"), "--max-tokens"),
        ("<think>Let me see", "--max-tokens"),
        ("I would rather not say.", "No answer was found"),
        ("It is 5.", "Every label is wrong"),
    ],
)
def test_a_hopeless_run_stops_early_with_the_cause(run, stub, reply, words):
    done = run([reply] * 4, [4] * 200, "--concurrency", 4)
    assert done.code == 2
    assert words in done.err
    assert len(stub.requests) < 80


def test_a_short_run_in_which_every_reply_is_cut_off_fails_and_replay_says_why(cli, run):
    done = run([Reply("", finish_reason="length")] * 2, [4])
    replayed = cli("replay", "run")
    assert (done.code, replayed.code) == (2, 2)
    assert "--max-tokens" in replayed.err


def test_a_reference_that_is_no_number_is_refused_before_any_call(run, stub):
    done = run(["4"], [4, "four"], "--grade", "numeric")
    assert (done.code, stub.requests) == (2, [])
    assert "'four'" in done.err


@pytest.mark.parametrize(
    "choices",
    [
        [],
        [{"error": {"code": 502, "message": "upstream"}, "message": {"content": "4"}}],
        [{"finish_reason": "error", "message": {"content": "4"}}],
        [{"message": {"content": "4"}, "finish_reason": "abort"}],
        [{"finish_reason": "insufficient_system_resource"}],
    ],
)
def test_a_reply_that_the_server_gave_up_on_is_no_completion(choices):
    with pytest.raises(AbortedReply):
        completion_of({"choices": choices})


def test_an_aborted_reply_is_paid_for_and_asked_for_again(cli, stub):
    stub.script = in_turn(Reply("4", finish_reason="abort"), Reply("42"))
    where = "--base-url", stub.base_url, "--model", "m", "--output-dir", "run"
    cli("run", *where, "--tasks", task_file(".", reference=42), "-n", 1)
    assert column("run", "calls", "output_tokens") == [5, 5]
    assert (column("run", "candidates", "answer"), labels()) == (["42"], [True])


@pytest.mark.parametrize(
    "text",
    [
        '<think>Is it {"score": 1}?</think>\n{"reason": "Sound.", "score": 7}',
        'No opening tag.</think>```json\n{"reason": "Sound.", "score": 7}\n```',
        'Here it is:\n```\n{"reason": "Sound.", "score": 7}\n```',
    ],
)
def test_a_verifier_may_think_first_and_its_reason_stays_private(run, stub, text):
    Path("check.txt").write_text("Is {answer} right?")
    stub.script = lambda body: Reply(text)
    run(["4"], [4], "--verifier", "check.txt")
    assert column("run", "scores", "score") == [7]
    assert "Sound." in Path("run/outputs.jsonl").read_text()
    assert "Is 4 right?" in Path("run/outputs.jsonl").read_text()
    assert "Sound." not in Path("run/spans.jsonl").read_text()


def test_a_reason_may_quote_the_marks_of_thinking():
    reply = Completion('{"reason": "It left <think> open, and ``` too", "score": 2}')
    assert scoring("0..10").score(reply).value == 2


def verdict(yes, no, word="Yes"):
    return Token(word, 0, (Token(" yes", math.log(yes)), Token("No", math.log(no))))


THINKING = (Token("<think>"), verdict(0.9, 0.1), Token("</think>"), Token("\n\n"))


@pytest.mark.parametrize("text", ["<think>Yes</think>\n\n**No**", "**No**"])
def test_the_probability_of_yes_is_taken_after_the_thinking(text):
    tokens = (*THINKING, Token("**"), verdict(0.2, 0.6, "No"), Token("**"), Token("<|end|>"))
    reply = Completion(text, "stop", tokens=tokens)
    assert scoring("yes").score(reply).value == pytest.approx(0.25)


@pytest.mark.parametrize(
    "reply",
    [
        Completion("The", "length", tokens=(verdict(1e-9, 1e-15, "The"),)),
        Completion("<think>", "length", tokens=(verdict(0.5, 0.5, "<think>"),)),
        Completion("", "length", tokens=THINKING[:2]),
    ],
)
def test_a_verifier_that_has_not_said_yes_or_no_gives_no_score(reply):
    with pytest.raises(UnusableReply, match="max_tokens"):
        scoring("yes").score(reply)


def saying(*outputs):
    async def generate(task, call):
        call.no_model()
        return outputs[call.candidate]

    return generate


@pytest.mark.anyio
@pytest.mark.parametrize("reference", [4.0, "4.0", 4])
async def test_a_grader_that_rejects_the_reference_itself_is_a_blocking_finding(
    tmp_path, reference
):
    evaluation = runoff.Evaluation(generate=saying("4", "5"), grade=lambda a, r: a == r)
    summary = await runoff.run(evaluation, tasks(2, reference=reference), n=2, output_dir=tmp_path)
    found = {finding.code: finding.severity for finding in summary.findings}
    assert found["mistyped_references"] == "blocking"
    assert runoff.load(tmp_path).labels["candidate_id"].to_list() == ["1", "1"]


@pytest.mark.anyio
@pytest.mark.parametrize("body", ["    return x + 1\n", "\n\ty = 1\n\treturn x + y"])
async def test_code_reaches_verify_and_grade_exactly_in_a_run_and_afterwards(tmp_path, body):
    seen = []

    def verify(task, output, call):
        call.no_model()
        seen.append(output)
        return 1

    def grade(answer, reference):
        seen.append(answer)
        exec(f"def f(x):\n{answer}", scope := {})
        return scope["f"](1) == reference

    evaluation = runoff.Evaluation(generate=saying(body), verify=verify, grade=grade)
    await runoff.run(evaluation, tasks(reference=2), n=1, output_dir=tmp_path)
    graded = await runoff.grade(tmp_path, grade, tasks(reference=2))
    assert (seen, graded.correct, graded.changed) == ([body] * 3, 1, 0)


@pytest.mark.parametrize("lost_bytes", [1, 9, 70])
def test_a_label_that_a_kill_tore_is_made_again_on_resume(cli, run, lost_bytes):
    run(["42", "41"], [42, 41])
    path, whole = Path("run/labels.jsonl"), labels()
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    run(["42", "41"], [42, 41], "--resume")
    assert labels() == whole
    assert cli("replay", "run").code == 0


def alarmed(answer, reference):
    signal.signal(signal.SIGALRM, signal.signal(signal.SIGALRM, signal.SIG_IGN))
    return answer == reference


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_grader_that_needs_signals_works_or_is_told_why_not(tmp_path, in_thread):
    evaluation = runoff.Evaluation(generate=saying("4", "5"), grade=alarmed)

    async def record():
        return await runoff.run(evaluation, tasks(2, reference="4"), n=2, output_dir=tmp_path)

    if in_thread:
        summary = anyio.run(anyio.to_thread.run_sync, anyio.run, record)
        assert "only on the main thread" in " ".join(summary.caveats)
    else:
        anyio.run(record)
        assert runoff.load(tmp_path).labels["correct"].sum() == 2


SPELLINGS = [
    "0.5",
    r"\frac12",
    r"\sqrt{1/4}",
    "3",
    r"\sqrt9",
    "x+1",
    "1+x",
    r"50\%",
    "(1,2)",
    "1,2",
]


@settings(max_examples=5)
@given(
    st.lists(st.sampled_from(SPELLINGS), min_size=5, max_size=5),
    st.lists(st.sampled_from(SPELLINGS), min_size=2, max_size=2, unique=True),
    st.lists(st.booleans(), min_size=5, max_size=5),
)
def test_references_and_labels_change_no_key_and_no_pick(answers, references, invented):
    evaluation = runoff.Evaluation(
        generate=saying(*(rf"\boxed{{{answer}}}" for answer in answers)),
        extract=runoff.extractors.boxed,
        grade=runoff.graders.math,
    )

    def keys_and_picks(folder, **options):
        recording = runoff.load(folder, **options)
        replayed = runoff.replay(recording, n=[3, 5], pools="prefix")
        picks = [replayed.diagnostics(row)["selected_id"] for row in range(len(replayed.rows))]
        return recording.candidates["answer_key"].to_list(), [pick.to_list() for pick in picks]

    async def seen(folder):
        for place, reference in enumerate(references):
            known = tasks(1, reference=reference)
            await runoff.run(evaluation, known, n=5, output_dir=folder / str(place))
        found = [keys_and_picks(folder / "0"), keys_and_picks(folder / "1")]
        await runoff.grade(folder / "0", tasks=known, extract="boxed")
        rows = [{"task_id": "q0", "candidate_id": i, "correct": c} for i, c in enumerate(invented)]
        (folder / "other.json").write_text(json.dumps(rows))
        return [*found, keys_and_picks(folder / "0", labels=folder / "other.json")]

    with tempfile.TemporaryDirectory() as folder:
        first, second, third = anyio.run(seen, Path(folder))
    assert first == second == third
