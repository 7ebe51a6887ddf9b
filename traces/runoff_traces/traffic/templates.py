"""The ways to read a prompt as a template with an earlier reply put into it.

A short reply such as "4" or "B" is in many prompts by chance. But a judge's prompts are all the
same once the reply is taken out, and with it whatever the candidates were shown too.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Final, NamedTuple

from runoff_traces.traffic.prompts import Prompt
from runoff_traces.traffic.quoting import Quote, outermost, places, quotes, spaced
from runoff_traces.traffic.replies import output_of, without_thinking
from runoff_traces.traffic.trials import Trial

LONG_REPLY: Final = 40  # No prompt has so many characters of a reply by chance.
REPLY_GAP: Final = " \1 "
_QUESTION_GAP: Final = " \0 "
_SHARED_RUN: Final = 4  # So many words in a row are the same text, and no accident.
_MOST_READINGS: Final = 30


class Reading(NamedTuple):
    template: str
    reply: str = ""  # What fills its gap. Empty if it has none.


class Replies:
    """Who gave each reply, and which prompts hold it."""

    def __init__(self, prompts: Sequence[Prompt]) -> None:
        self._authors: dict[tuple[Hashable, str], list[Trial]] = defaultdict(list)
        self.task_of: dict[Trial, Hashable] = {}
        answered = [(trial, one) for one in prompts for trial in one.trials if trial.reply]
        self._texts = {trial: _said(trial) for trial, _ in answered}
        self._in_order = sorted(answered, key=lambda pair: pair[0].last.end_ns)
        found = quotes([one.text for one in prompts], self._texts.values())
        self._held = {one: {q.text for q in own} for one, own in zip(prompts, found, strict=True)}

    def count_only(self, task_of: dict[Prompt, Hashable]) -> None:
        """From now on only the replies to these prompts count, each under its task."""
        self._authors.clear()
        self.task_of.clear()
        for trial, prompt in self._in_order:
            if prompt in task_of:
                self.task_of[trial] = task = task_of[prompt]
                self._authors[task, self._texts[trial]].append(trial)
                self._authors[None, self._texts[trial]].append(trial)

    def to(self, prompt: Prompt) -> set[str]:
        return {self._texts[trial] for trial in prompt.trials if trial.reply}

    def authors(self, task: Hashable, reply: str) -> list[Trial]:
        """The trials that gave a reply, in the order in which they ended. None is any task."""
        return self._authors.get((task, reply), [])

    def held_by(self, prompt: Prompt, task: Hashable) -> list[str]:
        """The replies in a prompt that were there to be quoted."""
        return sorted(
            reply
            for reply in self._held[prompt]
            if (authors := self.authors(task, reply))
            if authors[0].last.end_ns <= prompt.first.start_ns
        )


def readings(prompt: Prompt, first: Prompt | None, replies: Iterable[str]) -> list[Reading]:
    """The reading without a reply, and then one for each place that holds one of `replies`.

    `first` is the first prompt of the task whose question it quotes.
    """

    def without_question(text: str) -> str:
        return text.replace(prompt.question.text, _QUESTION_GAP) if prompt.question else text

    text = without_question(prompt.text)
    shown = Counter(_runs(without_question(first.text).split()) if first else ())
    is_new = _is_new(text.split(), shown)
    wholes = {without_question(reply): reply for reply in replies}
    found = [
        place
        for place in outermost(place for whole in wholes for place in places(text, whole))
        if any(is_new[text.count(" ", 0, place.start) : text.count(" ", 0, place.end - 1)])
    ]
    choices = [[place] for place in sorted(found, key=lambda place: -len(place.text))]
    del choices[_MOST_READINGS:]
    for whole, times in Counter(place.text for place in found).items():
        if times > 1:
            choices.append([place for place in found if place.text == whole])
    return [
        Reading(_new_words(text, shown)),
        *(Reading(_new_words(_gapped(text, own), shown), wholes[own[0].text]) for own in choices),
    ]


def _gapped(text: str, in_order: list[Quote]) -> str:
    for place in reversed(in_order):
        text = text[: place.start] + REPLY_GAP + text[place.end :]
    return text


def _said(trial: Trial) -> str:
    return spaced(without_thinking(output_of(trial.reply))) if trial.reply else ""


def _runs(words: list[str]) -> Iterable[tuple[str, ...]]:
    return zip(*(words[at:] for at in range(_SHARED_RUN)), strict=False)


def _is_new(words: list[str], shown: Counter[tuple[str, ...]]) -> list[bool]:
    """Whether each word is more than the candidates were shown. So is a run that is repeated."""
    is_new = [word != _QUESTION_GAP.strip() for word in words]
    used: Counter[tuple[str, ...]] = Counter()
    for at, run in enumerate(_runs(words) if shown else ()):
        if run in shown and used[run] < shown[run]:
            used[run] += 1
            is_new[at : at + _SHARED_RUN] = [False] * _SHARED_RUN
    return is_new


def _new_words(text: str, shown: Counter[tuple[str, ...]]) -> str:
    words = text.split()
    kept = (word for word, is_new in zip(words, _is_new(words, shown), strict=True) if is_new)
    return " ".join(["", *kept, ""])
