"""Traffic whose structure is known, for comparing with the structure that is found."""

import itertools
import random
from dataclasses import dataclass, field

from runoff_traces.format.exchanges import Exchange, Message, ToolCall
from runoff_traces.tables.mapping import KnownTask
from runoff_traces.traffic.finding import find_tasks

QUESTIONS = {
    "sums": lambda n: f"What is {n + 2} + {2 * n + 3}?",
    "stories": lambda n: f"{['Ann', 'Bo', 'Cy'][n % 3]} has {n + 4} pears, eats {n % 5}. Left?",
    "nested": lambda n: f"What is {n // 2 + 3} squared?" + " Then add 4." * (n % 2),
    "japanese": lambda n: f"{n + 3}個のりんごがあります。いくつ残りますか",
}
REPLIES = {
    "bare": lambda chance, n: str(chance.choice([4, 7, 10, 42])),
    "letters": lambda chance, n: chance.choice("ABC"),
    "same": lambda chance, n: "42",
    "sentences": lambda chance, n: f"The answer is {chance.choice([4, 42, n])}.",
    "reasoned": lambda chance, n: f'Let me "think" about {n}.\nIt must be {chance.random()}, so 4.',
}
ASKING = ["{}", "Solve this: {}\nAnswer with A, B or C, or 4.", "Question: {}\nAnswer:"]
JUDGING = [
    "Question: {question}\nProposed: {reply}\nRate it from 0 to 10.",
    "Is this reply right?\n<reply>{reply}</reply>\n<task>{question}</task>",
    "{question}\n\n{reply}",
]


@dataclass
class Made:
    """`truth` has each candidate: its task, model, replies, failures and scores."""

    exchanges: list = field(default_factory=list)
    tasks: list = field(default_factory=list)
    task_of: dict = field(default_factory=dict)  # By request id.
    reply_of: dict = field(default_factory=dict)  # The reply that each verification quotes.
    candidates: int = 0
    description: str = ""


def user(text):
    return Message("user", text)


def said(text):
    return Message("assistant", text)


class Traffic(list):
    """Requests, one after another."""

    def send(self, asked, *replies, model="small", **fields):
        now = 10 * len(self)
        self.append(
            Exchange(
                id=f"r{len(self)}",
                start_ns=now,
                end_ns=now + 5,
                model=model,
                messages=(user(asked),) if isinstance(asked, str) else tuple(asked),
                replies=tuple(said(one) if isinstance(one, str) else one for one in replies),
                **fields,
            )
        )
        return self

    def found(self, *settings):
        self.result = find_tasks(self, *settings)
        self.codes = [finding.code for finding in self.result.structure.findings[1:]]
        self.summary = self.result.structure.findings[0].message
        return [one for task in self.result.structure.tasks for one in task.candidates]


def score_for(reply):
    return sum(map(ord, reply)) % 11


def make(seed, tasks=None):
    """An eval with random habits. Its candidates start at random times, so they interleave."""
    chance = random.Random(seed)
    habits = {
        "questions": chance.choice(list(QUESTIONS)),
        "replies": chance.choice(list(REPLIES)),
        "asking": chance.choice(ASKING),
        "judging": chance.choice([None, *JUDGING]),
        "judge": chance.choice(["judge", "small"]),
        "shots": chance.choice([None, None, "turns", "text", "own turns", "own text"]),
        "models": chance.choice([["small"], ["small"], ["small", "large"]]),
        "failing": chance.choice([0, 0.2]),
        "turns": chance.choice([0, 0, 2]),
        "call_ids": chance.choice([True, False]),
    }
    maker = _Maker(chance, habits)
    count, n = tasks or chance.randint(2, 9), chance.randint(1, 5)
    for number in range(count):
        question = QUESTIONS[habits["questions"]](number)
        maker.made.tasks.append(KnownTask(id=f"q{number}", input=question))
        for model in habits["models"] * n:
            maker.candidate(number, question, model, chance.randrange(200 * count))
    chance.shuffle(maker.made.exchanges)
    return maker.made


class _Maker:
    def __init__(self, chance, habits):
        self.chance, self.habits, self.numbers = chance, habits, itertools.count()
        self.made = Made(description=str(habits))

    def candidate(self, number, question, model, now):
        habits, self.task, self.now = self.habits, f"q{number}", now
        messages = self._prompt(question)
        for turn in range(self.chance.randint(0, habits["turns"])):
            call_id = f"call-{next(self.numbers)}" if habits["call_ids"] else None
            call = Message("assistant", tool_calls=(ToolCall("add", f'{{"a":{turn}}}', call_id),))
            self._send(model, messages, call)
            messages = (*messages, call, Message("tool", "5", call_id=call_id))
        reply = REPLIES[habits["replies"]](self.chance, number)
        self._send(model, messages, said(reply))
        self.made.candidates += 1
        if habits["judging"]:
            asked = user(habits["judging"].format(question=question, reply=reply))
            self._send(habits["judge"], (asked,), said(str(score_for(reply))), quotes=reply)

    def _prompt(self, question):
        shots, asking = self.habits["shots"] or "", self.habits["asking"]
        example = QUESTIONS[self.habits["questions"]](0 if "own" in shots else 70)
        if "turns" in shots:
            return user(asking.format(example)), said("4"), user(asking.format(question))
        before = f"{asking.format(example)} 4\n\n" if shots else ""
        return (user(before + asking.format(question)),)

    def _send(self, model, messages, reply, quotes=None):
        while True:
            fails = self.chance.random() < self.habits["failing"]
            start, self.now = self.now + 1, self.now + self.chance.randint(2, 300)
            exchange = Exchange(
                id=f"{next(self.numbers):016x}",
                start_ns=start,
                end_ns=self.now,
                model=model,
                messages=messages,
                replies=() if fails else (reply,),
            )
            self.made.exchanges.append(exchange)
            self.made.task_of[exchange.id] = self.task
            if quotes is not None:
                self.made.reply_of[exchange.id] = quotes
            if not fails:
                return
