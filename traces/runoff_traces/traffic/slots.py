"""The replies that each prompt really quotes.

A short reply such as "4" or "B" is in many prompts by chance. So each quote of a reply is known by
its *slot*, the words just before it. A judge's template has one slot, which holds different
replies in different prompts.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Final, NamedTuple

from runoff_traces.traffic.prompts import Prompt
from runoff_traces.traffic.questions import guess_questions
from runoff_traces.traffic.quoting import Quote, outermost, quotes, spaced
from runoff_traces.traffic.replies import output_of, without_thinking
from runoff_traces.traffic.trials import Trial

LONG_REPLY: Final = 40  # No prompt has so many characters of a reply by chance.
_SLOT_WORDS: Final = 3
_AS_OFTEN: Final = 0.8  # A second slot that is filled this often holds a second reply.


class Quoted(NamedTuple):
    """A reply, where a prompt quotes it."""

    quote: Quote
    slot: Hashable


class Slots:
    """Ask `quoted_by` of the prompts in order, and tell it which of them `generates`."""

    def __init__(self, prompts: Sequence[Prompt], *, knows_tasks: bool) -> None:
        self._knows_tasks = knows_tasks
        # By task and reply. The task None has the replies of them all.
        self._authors: dict[tuple[Hashable, str], list[Trial]] = defaultdict(list)
        self._replies: dict[Prompt, set[str]] = defaultdict(set)
        self._index(prompts)
        every_reply = (text for task, text in self._authors if task is None)
        found = quotes([prompt.text for prompt in prompts], every_reply)
        self._quotes = dict(zip(prompts, found, strict=True))
        self._guesses = (
            {} if knows_tasks else dict(zip(prompts, guess_questions(prompts), strict=True))
        )
        self._generating: set[Prompt] = set()
        self._generated: set[tuple[Hashable, str]] = set()

        # A first look, which takes every quote at face value, shows how each slot is used.
        first_look: dict[Prompt, list[Quoted]] = {}
        for prompt in prompts:
            first_look[prompt] = self._look(prompt, lambda asker: not first_look.get(asker))
        plain = [prompt for prompt in prompts if not first_look[prompt]]
        self._templates = {prompt.with_gaps(prompt.question) for prompt in plain}
        replies: dict[Hashable, set[str]] = defaultdict(set)
        for prompt in plain:
            replies[self._task_of(prompt)] |= self._replies[prompt]
        self._task_count = len(replies.keys() - {None})
        self._filled: Counter[Hashable] = Counter()
        self._texts: dict[Hashable, set[str]] = defaultdict(set)
        self._tasks: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._could_vary: set[Hashable] = set()
        for prompt, own in first_look.items():
            self._filled.update({slot for _, slot in own})
            for quote, slot in own:
                self._texts[slot].add(quote.text)
                self._tasks[slot].add(prompt.task)
                if len(replies[prompt.task]) > 1:
                    self._could_vary.add(slot)

    def quoted_by(self, prompt: Prompt) -> list[Quoted]:
        """The different replies of its task that a prompt quotes."""
        found = self._look(prompt, self._generating.__contains__)
        found = [one for one in found if (prompt.task, one.quote.text) in self._generated]
        if found and not prompt.is_for_verifier:
            if prompt.with_gaps(prompt.question) in self._templates:
                return []
            found = [one for one in found if not self._is_in_template(one)]
        found = [one for one in found if len(self._texts[one.slot]) > 1] or found
        most = max((self._filled[one.slot] for one in found), default=0)
        usual = [one for one in found if self._filled[one.slot] >= _AS_OFTEN * most]
        return list({one.quote.text: one for one in usual}.values())

    def generates(self, prompt: Prompt) -> None:
        if not self._knows_tasks:
            prompt.task = prompt.question = None
        self._generating.add(prompt)
        for task in (self._task_of(prompt), None):
            self._generated.update((task, text) for text in self._replies[prompt])

    def authors(self, prompt: Prompt, quoted: Quoted) -> list[Trial]:
        """The trials that gave a reply, in the order in which they ended."""
        return self._authors[prompt.task, quoted.quote.text]

    def may_be_chance(self, prompt: Prompt, quoted: Quoted) -> bool:
        """Whether the reply is short, and few tasks have a prompt with that slot."""
        if prompt.is_for_verifier or len(quoted.quote.text) >= LONG_REPLY:
            return False
        tasks = len(self._tasks[quoted.slot])
        return tasks <= self._task_count / 2 or len(self._texts[quoted.slot]) == 1 == tasks

    def earlier_replies(self, prompt: Prompt, task: Hashable = None) -> list[Quote]:
        """Where a prompt has a reply that was there to be quoted: of one task, or of any."""
        return outermost(
            quote
            for quote in self._quotes[prompt]
            if (authors := self._authors.get((task, quote.text)))
            if authors[0].last.end_ns <= prompt.first.start_ns
            if not (prompt.question and quote.lies_within(prompt.question))
        )

    def _task_of(self, asker: Prompt) -> Hashable:
        return asker.task if self._knows_tasks else asker

    def _index(self, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            if prompt.is_for_verifier or (task := self._task_of(prompt)) is None:
                continue
            for trial in prompt.trials:
                if trial.reply:
                    text = spaced(without_thinking(output_of(trial.reply)))
                    self._authors[task, text].append(trial)
                    self._authors[None, text].append(trial)
                    self._replies[prompt].add(text)
        for trials in self._authors.values():
            trials.sort(key=lambda trial: trial.last.end_ns)

    def _look(self, prompt: Prompt, asks: Callable[[Prompt], bool]) -> list[Quoted]:
        """Without known tasks, this gives the prompt the longest question that it quotes."""
        if not self._knows_tasks:
            guesses = [guess for guess in self._guesses[prompt] if asks(guess.asker)]
            for asker, quote in guesses:
                prompt.task, prompt.question = asker, quote
                if quote.overlaps(guesses[0].quote) and quote != guesses[0].quote:
                    continue  # It is only part of a longer question.
                if found := self._slotted(prompt):
                    return found
            prompt.task = prompt.question = None
        return self._slotted(prompt) if prompt.task is not None or prompt.is_for_verifier else []

    def _slotted(self, prompt: Prompt) -> list[Quoted]:
        return [
            Quoted(one, _slot(prompt, one)) for one in self.earlier_replies(prompt, prompt.task)
        ]

    def _is_in_template(self, quoted: Quoted) -> bool:
        """Whether its slot always holds this short text, although there were other replies."""
        is_fixed = len(self._texts[quoted.slot]) == 1 and quoted.slot in self._could_vary
        return is_fixed and len(quoted.quote.text) < LONG_REPLY


def _slot(prompt: Prompt, quote: Quote) -> Hashable:
    question = prompt.question
    since = question.end - 1 if question and question.end - 1 <= quote.start else 0
    before = prompt.text[max(since, quote.start - 100) : quote.start]
    return prompt.first.model, *before.split()[-_SLOT_WORDS:]
