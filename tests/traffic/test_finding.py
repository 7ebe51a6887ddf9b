"""The rules by which requests become tasks, candidates, turns and verifications."""

import itertools
import json

import pytest

from runoff import InputError
from runoff_traces.format.exchanges import Message, ToolCall
from runoff_traces.tables.mapping import KnownTask
from tests.traffic import made
from tests.traffic.made import said, user

QUESTIONS = ["What is 12 times 3?", "Who wrote Emma?", "Name the largest moon of Saturn."]
REFERENCES = ["36", "Austen", "Titan"]
TASKS = [
    KnownTask(id=f"q{n}", input=question, references=(reference,))
    for n, (question, reference) in enumerate(zip(QUESTIONS, REFERENCES, strict=True))
]


class Traffic(made.Traffic):
    def sample_all(self, *replies):
        for question, reply in itertools.product(QUESTIONS, replies):
            self.send(question, reply)
        return self

    def judge_all(self, template, reply="7", **fields):
        for one in [one for one in self if one.model == "small" and one.replies]:
            question = one.messages[0].text
            asked = template.format(q=question, a=one.replies[0].text)
            self.send(asked, reply, **{"model": "judge"} | fields)
        return self


def calling(name, call_id=None, arguments="{}"):
    return Message("assistant", tool_calls=(ToolCall(name, arguments, call_id),))


def requests_of(candidates):
    return [[turn.request for turn in one.turns] for one in candidates]


def test_models_and_the_settings_that_differ_are_arms_and_seeds_are_not():
    traffic = Traffic()
    for model, heat, seed in [("a", "0", "1"), ("a", "0", "2"), ("a", "1", "1"), ("b", "1", "1")]:
        settings = {"temperature": heat, "top_p": "1"}
        traffic.send("Hi", "Ho", model=model, settings=settings, seed=seed)

    assert [one.id for one in traffic.found()] == [
        "a@temperature-0/0",
        "a@temperature-0/1",
        "a@temperature-1/0",
        "b@temperature-1/0",
    ]


def test_a_setting_that_only_differs_between_tasks_makes_no_arm():
    traffic = Traffic()
    for question in QUESTIONS * 2:
        traffic.send(question, "Ho", settings={"max_tokens": str(4000 - len(question))})

    assert {one.arm for one in traffic.found()} == {None}


def test_other_tools_make_another_task_and_a_finding():
    traffic = Traffic().sample_all("Ho").send(QUESTIONS[0], "Ho", tools="abc")
    traffic.found()

    assert (traffic.summary, traffic.codes) == (
        "4 requests: 4 tasks x 1 candidate.",
        ["reworded_tasks"],
    )


def test_two_templates_of_known_tasks_are_arms():
    traffic = Traffic()
    for template, question in itertools.product(["{}", "Think hard. {}"], QUESTIONS):
        traffic.send(template.format(question), "Ho")

    assert {one.arm for one in traffic.found(TASKS)} == {"small@prompt-1", "small@prompt-2"}
    assert traffic.codes == ["several_wordings"]


def test_a_repeat_of_a_failed_request_is_a_further_attempt_and_each_choice_a_candidate():
    first, second = Traffic().send("Hi").send("Hi").send("Hi", "a", "b").found()

    assert [turn.attempt for turn in first.turns] == [1, 2, 3]
    assert (requests_of([second]), second.is_further_choice) == ([["r2"]], True)


def test_a_turn_is_known_though_the_client_rewrites_the_reply():
    traffic = Traffic().send("Hi", calling("add", "x", '{"a": 1, "b": 2}'))
    history = [user("Hi"), calling("add", "y", '{"b":2,"a":1}'), Message("tool", "3")]
    traffic.send(history, "<think>Hm.</think> Three. ")
    traffic.send([*history, said("Three."), user("Sure?")], "Yes")

    assert requests_of(traffic.found()) == [["r0", "r1", "r2"]]
    assert traffic.result.outputs[0].output == "Yes"


def test_a_turn_is_known_by_its_ids_where_the_history_is_shortened_or_on_the_server():
    traffic = Traffic().send("Hi", calling("add", "x"))
    traffic.send([user("A summary"), calling("add", "x"), Message("tool", "3")], "3", reply_id="p")
    traffic.send("Sure?", "Yes", previous_id="p")

    assert requests_of(traffic.found()) == [["r0", "r1", "r2"]]


def test_an_agent_that_stops_at_a_working_tool_has_no_output():
    traffic = Traffic().send("Hi", calling("search", "x")).send("Hi", calling("search", "y"))
    result = [user("Hi"), calling("search", "x"), Message("tool", "3")]
    traffic.send(result, calling("submit", "z", '{"answer": 3}')).found()

    assert [line.output for line in traffic.result.outputs] == ['{"answer": 3}', None]


def test_an_example_that_equals_a_real_exchange_blocks_until_tasks_are_given():
    traffic = Traffic().send(QUESTIONS[0], "36")
    for question in QUESTIONS[1:]:
        traffic.send([user(QUESTIONS[0]), said("36"), user(question)], "Ho")

    traffic.found()
    assert traffic.codes[0] == "ambiguous_turns"
    assert (len(traffic.found(TASKS)), traffic.codes) == (3, [])


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("7", 7),
        (" **-0.5**.", -0.5),
        ('<think>{"score": 1}</think>```json\n{"why": {"a": 1}, "score": "8"}\n```', 8),
        ('{"score": true}', 1),
        (calling("final_result", arguments='{"score": 0.25}'), 0.25),
        ('{"score": NaN}', None),
        ('{"score": [1]}', None),
        ("Step 2 is fine.\n**Score:** 8/10", 8),
        ("Rating: [[6]]", 6),
        ("Score: 3 for style, and more for the rest", None),
        ("7 or 8", None),
    ],
)
def test_a_number_or_json_gives_the_score(reply, score):
    candidates = Traffic().sample_all("Ho").judge_all("Rate {a} for {q}", reply).found()

    assert [[step.score for step in one.verifications] for one in candidates] == [[score]] * 3


def test_a_reply_is_found_where_it_is_quoted_as_json():
    reply = 'It is\n"\\boxed{é}" 🙂'
    traffic = Traffic().send(QUESTIONS[0], reply)
    traffic.send(json.dumps({"q": QUESTIONS[0], "a": reply}), "7", model="judge")

    assert len(traffic.found()[0].verifications) == 1


def test_each_judge_and_each_rubric_is_a_verifier():
    traffic = Traffic().sample_all("Ho", "Ha").judge_all("{q} {a} Is it true?")
    traffic.judge_all("{q} {a} Is it kind?")

    names = {tuple(step.verifier for step in one.verifications) for one in traffic.found(TASKS)}
    assert names == {("judge@prompt-1", "judge@prompt-2")}


@pytest.mark.parametrize("tasks", [(), TASKS])
def test_a_judge_without_the_question_is_left_out_until_it_is_named(tasks):
    traffic = Traffic().sample_all("Ho", "Ha").judge_all("Rate this: {a}")

    assert not any(one.verifications for one in traffic.found(tasks))
    assert "verifier_model" in traffic.result.structure.findings[1].fix
    assert traffic.summary == "12 requests: 3 tasks x 2 candidates, and 6 requests in no task."
    assert [len(one.verifications) for one in traffic.found(tasks, ["judge"])] == [1] * 6


def test_a_rubric_that_lists_every_answer_shows_no_reference():
    traffic = Traffic().sample_all("Ho").judge_all("{q} Said: {a}. Options: 36, Austen, Titan")

    assert all(one.verifications for one in traffic.found(TASKS))


def test_tasks_with_one_input_are_told_apart_by_their_other_columns_or_not_at_all():
    tasks = [
        KnownTask(id=name, input="Which is true?", references=(name,), metadata={"options": text})
        for name, text in [("a", ["cats", "dogs"]), ("b", ["red", "blue"])]
    ]
    traffic = Traffic().send("Which is true? red, blue", "A").send("Which is true?", "A")
    traffic.found(tasks)

    assert [task.id for task in traffic.result.structure.tasks] == ["b"]
    assert "requests_without_task" in traffic.codes


def test_an_only_model_cannot_be_the_verifier():
    with pytest.raises(InputError, match="leaves no candidates"):
        Traffic().sample_all("Ho").found((), ["small"])


def test_replies_that_differ_only_in_spacing_each_keep_a_verification():
    traffic = Traffic().sample_all("It is 4", "It is 4\n", "It is  4", "It is 5")
    traffic.judge_all("Question: {q}\nReply: {a}\nRate it.").found(TASKS)

    assert traffic.summary.endswith("3 tasks x 4 candidates, each with one verification.")
    assert traffic.codes == []


def test_two_judges_with_one_prompt_each_verify_every_equal_reply():
    traffic = Traffic().sample_all("It is 4", "It is 4", "It is 5")
    for one, judge in itertools.product(list(traffic), ("strict", "kind")):
        asked = f"Question: {one.messages[0].text}\nReply: {one.replies[0].text}\nRate it."
        traffic.send(asked, "7", model=judge)

    for candidate in traffic.found(TASKS):
        judged = {step.verifier: len(step.turns) for step in candidate.verifications}
        assert judged == {"strict": 1, "kind": 1}
