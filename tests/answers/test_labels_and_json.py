"""Classification and structured output."""

import json
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runoff
from runoff import extractors, graders
from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.vocabulary import CUT_OFF
from tests.harness.model_stub import Reply

CLASSES = ["billing", "shipping", "card_arrival", "spam", "not spam"]


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("The answer is yes", "yes"),
        ("Yes.", "yes"),
        ("**NO**", "no"),
        ("Yes, there is no doubt.", "yes"),
        ("Ann says yes. Bob lies, so no. So the answer is no.", "no"),
        ("<think>yes?</think>No, it is not.", "no"),
        ("There is no way to tell.", None),
        ("The answer is yes or no.", None),
        ("Yes/No", None),
        ("Nobody knows, yesterday least of all.", None),
    ],
)
def test_yes_and_no(output, answer):
    assert extractors.label(["yes", "no"])(output) == answer


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("This ticket is about **billing**.", "billing"),
        ("It mentions shipping, but is mainly **Billing**.", "billing"),
        ("It is about billing, not shipping.", "billing"),
        ("Shipping comes up too.\nCategory: billing", "billing"),
        ("Kategorie: Card Arrival", "card_arrival"),
        ('{"label": "card_arrival"}', "card_arrival"),
        ("这是billing问题", "billing"),
        ("This is not spam.", "not spam"),
        (r"\boxed{\text{spam}}", "spam"),
        ("It is about billing and shipping.", None),
        ("This isn't about billing.", None),
        ("Could it be billing?", None),
        ("Refunds", None),
    ],
)
def test_a_class_is_chosen_only_where_the_reply_is_clear(output, answer):
    assert extractors.label(CLASSES)(output) == answer


@pytest.mark.parametrize("labels", [["yes"], ["Yes", "yes"], "yes,no", ["a", "b" * 200], ["a", ""]])
def test_a_set_that_is_no_choice_is_refused(labels):
    with pytest.raises(runoff.InputError, match="label_set"):
        extractors.label(labels)


OSLO = '{"city":"Oslo","n":2}'


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ('{"n":2,"city":"Oslo"}', OSLO),
        ('```json\n{"city": "Oslo", "n": 2.0}\n```', OSLO),
        ('As [1] says: {"n": 2, "city": "\\u004fslo"}. Done.', OSLO),
        ('<think>{"n": 1}</think>{"n": 2e0, "city": "Oslo"}', OSLO),
        ('Use {city}: {"n": 2, "city": "Oslo"}', OSLO),
        ('{"a": "</think> }"}', '{"a":"</think> }"}'),
        ('The list: [{"b": true}]', '[{"b":true}]'),
        ('{"n": 1} or {"n": 2}', None),
        ('{"outer": {"n": 2}, "more": ', None),
        ("{'outer': {\"n\": 2}}", None),
        ('{"n": NaN}', None),
        ("[" * 100_000, None),
        ("[" * 5000 + "]" * 5000, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_json_is_found_whole_or_not_at_all(output, answer):
    assert extractors.json(output) == answer


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)


@given(st.dictionaries(st.text(max_size=3), VALUES, max_size=4))
def test_equal_values_have_one_spelling(value):
    backwards = json.dumps(dict(reversed(value.items())), indent=2)
    answer = extractors.json(f"Here it is:\n```json\n{backwards}\n```")
    assert answer == extractors.json(json.dumps(value, ensure_ascii=False))
    assert graders.json(answer, value)
    assert not graders.json(answer, {"more": value})


def test_values_of_other_types_differ():
    assert not graders.json('{"a":true}', {"a": 1})
    assert not graders.json('{"a":"1"}', {"a": 1})
    assert not graders.json('{"a":1}', [{"a": 1}, {"a": 2}])


def graded(source="run"):
    recording = runoff.load(source)
    rows = recording.candidates.join(recording.labels, on=["task_id", "candidate_id"], how="left")
    return rows.filter(task_id="q0").sort("launch")


def test_a_run_takes_its_classes_from_the_references_and_a_policy_keeps_them(cli, run):
    replies = ["This ticket is about **billing**.", "Billing.", "Shipping", "No idea"]
    run(replies, ["billing", "shipping"] * 15)
    assert graded()["correct"].to_list() == [True, True, False, None]
    assert graded()["answer"].to_list() == ["billing", "billing", "shipping", None]
    cli("decide", "run", "--output", "policy.json", "--unproven")
    setup = runoff.Policy.load("policy.json").setup
    assert (setup.extract, setup.label_set) == ("label", ["billing", "shipping"])


def test_repeats_of_a_question_do_not_make_its_answer_a_class(cli, stub):
    rows = [f"q{i},Q{i % 3},{['Oslo', 'Rome', 'Bern'][i % 3]}\n" for i in range(12)]
    Path("tasks.csv").write_text("id,input,reference\n" + "".join(rows))
    where = ["--base-url", stub.base_url, "--model", "m", "--output-dir", "run"]
    cli("run", *where, "--tasks", "tasks.csv", "-n", 1)
    assert runoff.load("run").origin.manifests[0].plan.provenance["extract"] == "text"


def test_a_reference_outside_the_given_labels_is_refused_before_any_call(run, stub):
    done = run(["a"], ["spam", "eggs"], "--label-set", "spam,ham")
    assert (done.code, stub.requests) == (2, [])
    assert "'eggs'" in done.err


REPLIES = ['{"n":2,"city":"Oslo"}', '```json\n{"city": "Oslo", "n": 2}\n```', '{"city":"Oslo"}']


def test_equal_json_votes_together_and_stays_off_the_spans(run):
    run(REPLIES, [{"city": "Oslo", "n": 2}])
    assert graded()["correct"].to_list() == [True, True, False]
    assert graded()["answer_key"].n_unique() == 2
    assert "Oslo" not in Path("run/spans.jsonl").read_text()


@pytest.mark.parametrize("reference", ["Oslo", {"city": "Oslo", "n": 3}, '{"city": "Oslo"}'])
def test_a_vote_may_be_on_one_field(run, reference):
    run([*REPLIES, '{"town": "Oslo"}'], [reference], "--json-field", "city")
    assert graded()["correct"].to_list() == [True, True, True, None]
    assert graded()["answer"].to_list() == ["Oslo", "Oslo", "Oslo", None]


def test_grading_again_keeps_the_field_that_it_was_last_given(cli, run):
    run(REPLIES, [{"city": "Oslo", "n": 2}])
    assert cli("grade", "run", "--json-field", "city", "--json").json["correct"] == 3
    assert cli("grade", "run", "--json").json["correct"] == 3
    assert cli("grade", "run", "--extract", "json", "--json").json["correct"] == 2
    assert "Oslo" not in Path("run/answers.jsonl").read_text()


def test_a_verifier_may_say_something_before_its_json(run, stub):
    Path("verifier.txt").write_text("Rate {output}")
    stub.script = lambda _: Reply('Here is my rating:\n{"reason":"fine","score":8}')
    run(["4"], [4], "--verifier", "verifier.txt")
    assert runoff.load("run").scores["score"].to_list() == [8]


def test_a_reply_votes_only_if_its_provider_says_that_it_is_whole():
    from anthropic.types.beta import BetaStopReason
    from google.genai.types import FinishReason
    from openai.types.responses.response import IncompleteDetails

    incomplete = get_args(get_args(IncompleteDetails.model_fields["reason"].annotation)[0])
    words = [*get_args(BetaStopReason), *(one.value for one in FinishReason), *incomplete]
    words += ["incomplete", "some_new_error"]
    assert {word for word in words if finish_reason(word) not in CUT_OFF} == {
        *("end_turn", "stop_sequence", "tool_use", "pause_turn"),
        *("STOP", "FINISH_REASON_UNSPECIFIED"),
    }
