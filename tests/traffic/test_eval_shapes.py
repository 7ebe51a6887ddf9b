"""Evals as people write them, on several kinds of question. Thirty tasks have four samples each."""

import random
from dataclasses import dataclass

import pytest

from runoff_traces.tables.mapping import KnownTask
from tests.traffic.made import Traffic, said, user

NAMES, THINGS = ["Ann", "Bo", "Cy", "Dee"], ["pears", "pens", "cats", "coins"]
KINDS = ["reasoned", "number", "letter", "yes"]


@dataclass
class Item:
    input: str
    asked: str
    reference: str
    answers: list
    replies: list


def item_of(kind, number, chance):
    name, things, count = chance.choice(NAMES), chance.choice(THINGS), chance.randint(2, 40)
    question = f"{name} has {count} {things} in box {number}, and buys 3. How many are there?"
    asked, possible = question, [str(count + 3 + off) for off in range(3)]
    if kind == "letter":
        asked += "".join(f"\n{letter}. {count + at}" for at, letter in enumerate("ABCD"))
        possible = chance.sample("ABCD", 4)
    elif kind == "yes":
        asked += " Is that many, yes or no?"
        possible = chance.sample(["yes", "no"], 2)
    answers = replies = [chance.choice([possible[0], *possible]) for _ in range(4)]
    if kind == "reasoned":
        openings = chance.sample(["First", "Well", "Now", "So"], 4)
        replies = [
            f"{opening}, {name} has {count} {things} in box {number}.\nThe answer is {answer}."
            for opening, answer in zip(openings, answers, strict=True)
        ]
    return Item(question, asked, possible[0], answers, replies)


@pytest.fixture(params=KINDS)
def items(request):
    chance = random.Random(request.param)
    return [item_of(request.param, number, chance) for number in range(30)]


@pytest.fixture(params=["with tasks", "without"])
def tasks(request, items):
    return known(items) if request.param == "with tasks" else []


def known(items):
    return [
        KnownTask(id=f"q{n}", input=one.input, references=(one.reference,))
        for n, one in enumerate(items)
    ]


def judged(items, template, verdict="{score}", model="small"):
    """One request for four choices, and then one for each by the template."""
    traffic = Traffic()
    for item in items:
        traffic.send(item.asked, *item.replies)
        for at, (reply, answer) in enumerate(zip(item.replies, item.answers, strict=True)):
            fields = {"q": item.asked, "a": reply, "answer": answer, "score": len(traffic) % 11}
            fields |= {"gold": item.reference, "other": item.replies[at - 1]}
            fields["notes"] = f"hint{items.index(item)}"
            traffic.send(template.format(**fields), verdict.format(**fields), model=model)
    return traffic


def scores_of(candidates):
    return [step.score for one in candidates for step in one.verifications]


@pytest.mark.parametrize(
    "template", ["Q: {q}\nA: {a}\nRate it from 0 to 10.", "Is {a} right? {q} Think about {a}."]
)
def test_a_model_that_judges_itself(items, tasks, template):
    traffic = judged(items, template, "Fine.\nScore: {score}")

    scores = scores_of(traffic.found(tasks))

    assert traffic.summary == "150 requests: 30 tasks x 4 candidates, each with one verification."
    assert scores == [at % 11 for at in range(150) if at % 5]
    assert traffic.codes == []


@pytest.mark.parametrize(
    "template",
    [
        "Q: {q}\nGold: {gold}\nA: {a}\nRate it.",
        "Q: {q}\nA: {a}\nGold: {gold}\nRate it.",
        "Q: {q}\nA: {a}\nNotes: {notes}\nRate it.",
        "{q}\nFirst: {a}\nSecond: {other}\nWhich is better?",
    ],
)
def test_a_judge_that_sees_more_than_one_candidate_did_gives_no_score(items, tasks, template):
    traffic = judged(items, template)

    assert scores_of(traffic.found(tasks)) == []
    assert traffic.summary == "150 requests: 30 tasks x 4 candidates, and 120 requests in no task."
    assert traffic.codes


@pytest.mark.parametrize("template", ["Q: {q}\nGold: {gold}\nA: {a}", "Said: {a}\nGold: {gold}"])
def test_naming_a_judge_does_not_let_the_reference_in(items, template):
    traffic = judged(items, template, model="judge")

    assert scores_of(traffic.found(known(items), ["judge"])) == []


def test_a_named_judge_may_have_notes_of_its_own(items):
    traffic = judged(items, "Q: {q}\nA: {a}\nNotes: {notes}", model="judge")

    assert len(scores_of(traffic.found(known(items), ["judge"]))) == 120


@pytest.mark.parametrize("items", ["reasoned"], indirect=True)
@pytest.mark.parametrize(
    ("template", "verdict", "code"),
    [
        ("Q: {q}\nProposed: {answer}\nRate it.", "{score}", "possible_verifications"),
        ("{q}\n{a}\nTherefore the answer is", "{answer}", "scores_repeat_answers"),
        ("{q}\nDraft: {a}\nImprove it.", "Better: {a}", "verifications_without_score"),
    ],
)
def test_a_second_step_that_is_no_plain_judge_is_reported(items, tasks, template, verdict, code):
    traffic = judged(items, template, verdict)

    assert (len(traffic.found(tasks)), traffic.codes[0]) == (120, code)


def test_a_judge_that_skips_equal_replies_is_reported():
    chance, traffic = random.Random(0), Traffic()
    for item in [item_of("number", number, chance) for number in range(30)]:
        traffic.send(item.asked, *item.replies)
        for reply in sorted(set(item.replies)):
            traffic.send(f"Q: {item.asked}\nA: {reply}", "7", model="judge")

    assert (len(traffic.found()), traffic.codes) == (120, ["candidates_not_verified"])


def test_a_follow_up_that_rates_is_reported_and_one_that_asks_for_the_answer_is_not():
    for last, codes in [("9", ["last_turn_may_rate"]), ("4", [])]:
        traffic = Traffic().send("2 + 2?", "It is 4.")
        traffic.send([user("2 + 2?"), said("It is 4."), user("And now?")], last).found()

        assert traffic.codes == codes


def test_two_prompts_are_arms_and_not_judges(items, tasks):
    traffic = Traffic()
    for item in items:
        traffic.send(item.asked, *item.replies).send(f"Think hard. {item.asked}", *item.replies)

    candidates = traffic.found(tasks)

    assert len(candidates) == 240
    assert len({one.arm for one in candidates}) == (2 if tasks else 1)
    assert traffic.codes == ["several_wordings" if tasks else "reworded_tasks"]


def test_prompts_that_never_repeat_need_tasks(items, tasks):
    traffic = Traffic()
    for item in items:
        for reply in item.replies:
            traffic.send(f"[run-{len(traffic)}x] {item.asked}", reply)

    assert len(traffic.found(tasks)) == 120
    assert len(traffic.result.structure.tasks) == (30 if tasks else 120)
    assert traffic.codes


def test_examples_that_are_drawn_from_the_tasks(items):
    chance, traffic = random.Random(0), Traffic()
    for item in items:
        examples = [(user(one.asked), said(one.reference)) for one in chance.sample(items, 2)]
        traffic.send([*examples[0], *examples[1], user(item.asked)], *item.replies)
    traffic.found(known(items))

    assert (traffic.summary, traffic.codes) == ("30 requests: 30 tasks x 4 candidates.", [])
