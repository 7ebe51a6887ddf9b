"""Which prompts generate, which verify, and which candidate each verification is of."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final

from runoff_traces.tables.mapping import KnownTask
from runoff_traces.traffic.prompts import Prompt
from runoff_traces.traffic.questions import Guess, guess_questions
from runoff_traces.traffic.quoting import Quote, outermost, places, spaced
from runoff_traces.traffic.templates import LONG_REPLY, REPLY_GAP, Reading, Replies, readings
from runoff_traces.traffic.trials import Trial

_NEARLY_ALL: Final = 0.9
_SHARE_OF_A_JUDGE: Final = 0.2  # Of all requests, at the least.


@dataclass(eq=False, slots=True)
class Verifying:
    """A prompt that verifies, and the candidates that gave the reply which it quotes."""

    prompt: Prompt
    reading: Reading
    candidates: list[Trial]  # In the order in which they ended.
    pairs: list[tuple[Trial, Trial]] = field(default_factory=list)  # Each verification, and whose.


@dataclass(slots=True)
class Roles:
    """Each prompt's role. Only those that generate or verify are in any policy."""

    generating: list[Prompt] = field(default_factory=list)
    verifying: list[Verifying] = field(default_factory=list)
    comparing: list[Prompt] = field(default_factory=list)  # It quotes several replies.
    grading: list[Prompt] = field(default_factory=list)  # It quotes the reference too.
    informed: list[Prompt] = field(default_factory=list)  # It quotes something else too.
    unclear: list[Prompt] = field(default_factory=list)  # It seems to judge, but whom?
    stray: list[Prompt] = field(default_factory=list)  # It quotes no known task.
    # These have a role above, which may be wrong.
    by_chance: list[Prompt] = field(default_factory=list)  # Does it quote its short reply?
    reworded: list[Prompt] = field(default_factory=list)  # It quotes another's question.


def roles_of(prompts: Sequence[Prompt], tasks: Sequence[KnownTask]) -> Roles:
    """`prompts` are in order. If there are `tasks`, each prompt has been given its own."""
    replies = Replies(prompts)
    asking = [one for one in prompts if not one.is_for_verifier]
    if tasks:
        first = {one.task: one for one in reversed(asking) if one.task is not None}
        replies.count_only({one: one.task for one in asking if one.task is not None})
        roles = _Sorter(prompts, first, replies, tasks).roles
        replies.count_only({one: one.task for one in roles.generating})
    else:
        guesses = list(guess_questions(prompts))
        replies.count_only({one: one for one in asking})
        askers = None
        for _ in range(2):  # The first look shows whose questions the second may take.
            first = _give_questions(prompts, guesses, replies, askers)
            roles = _Sorter(prompts, first, replies, tasks).roles
            askers = set(roles.generating)
        replies.count_only({one: one for one in roles.generating})
        _set_suspects_aside(roles, replies)
        replies.count_only({one: one for one in roles.generating})
    _keep_to_candidates(roles, replies)
    _pair(roles.verifying)
    return roles


def _give_questions(
    prompts: Sequence[Prompt],
    guesses: Sequence[list[Guess]],
    replies: Replies,
    askers: set[Prompt] | None,
) -> dict[Hashable, Prompt]:
    """Give each prompt the longest question that it quotes, if possible with a reply to it."""
    first: dict[Hashable, Prompt] = {}
    for prompt, own in zip(prompts, guesses, strict=True):
        own = [one for one in own if one.asker in (first if askers is None else askers)]
        # What overlaps the longest question is only a part of it.
        own = [one for one in own if one.quote == own[0].quote or not _overlap(one, own[0])]
        answered = [one for one in own if replies.held_by(prompt, one.asker)]
        prompt.task, prompt.question = next(iter(answered + own), (None, None))
        if not prompt.is_for_verifier and (prompt in askers if askers else not answered):
            first[prompt] = prompt
    return first


def _overlap(one: Guess, other: Guess) -> bool:
    return one.quote.overlaps(other.quote)


class _Sorter:
    """Sorts prompts by how widely their templates are used. `first` has each task's first."""

    def __init__(
        self,
        prompts: Sequence[Prompt],
        first: dict[Hashable, Prompt],
        replies: Replies,
        tasks: Sequence[KnownTask],
    ) -> None:
        self.roles = Roles()
        self._replies, self._known, self._task_count = replies, tasks, len(first)
        self._said = {task: replies.to(prompt) for task, prompt in first.items()}
        self._readings = {
            one: readings(one, first.get(one.task), replies.held_by(one, one.task))
            for one in prompts
            if one.is_for_verifier or (one.task is not None and one is not first[one.task])
        }
        self._tasks: dict[str, set[Hashable]] = defaultdict(set)  # By template.
        self._fillings: dict[str, set[str]] = defaultdict(set)
        for prompt, own in self._readings.items():
            for reading in own:
                self._tasks[reading.template].add(self._task_of(prompt, reading))
                self._fillings[reading.template].add(reading.reply)
        by_model: dict[str | None, list[Prompt]] = defaultdict(list)
        for prompt in self._readings:
            by_model[prompt.first.model].append(prompt)
        self._asking_again: set[Prompt] = set()
        for own_prompts in by_model.values():
            self._sort(own_prompts)
        for prompt in prompts:
            if prompt not in self._readings or prompt in self._asking_again:
                is_stray = tasks and prompt.task is None
                (self.roles.stray if is_stray else self.roles.generating).append(prompt)
        # A question that many quote, and the only one, is an example.
        if not tasks and len({one.task for one in self._asking_again}) > 1:
            self.roles.reworded = [one for one in prompts if one in self._asking_again]

    def _sort(self, prompts: list[Prompt]) -> None:
        """These went to one model, and each quotes a question or is known to verify."""
        quoting: dict[Prompt, Reading] = {}
        comparing, others = [], []
        for prompt in prompts:
            if self._compares(prompt):
                comparing.append(prompt)
            elif reading := self._best_reading(prompt):
                quoting[prompt] = reading
            else:
                others.append(prompt)
        if len(comparing) > (1 - _NEARLY_ALL) * len(quoting):  # In the rest, the two may be equal.
            comparing += [one for one, own in quoting.items() if len(own.reply) < LONG_REPLY]
            for prompt in comparing:
                quoting.pop(prompt, None)
        self.roles.comparing += comparing
        judged = {self._task_of(prompt, reading) for prompt, reading in quoting.items()}
        enough = max(_NEARLY_ALL * len(judged), min(2, self._task_count))
        odd = {one for one, own in quoting.items() if len(self._tasks[own.template]) < enough}
        graders = self._graders(quoting, odd)
        is_rare = len(quoting) < len(prompts) / 2 or len(judged) <= self._task_count / 2
        for prompt, reading in quoting.items():
            is_short = len(reading.reply) < LONG_REPLY and not prompt.is_for_verifier
            if is_short and (is_rare or self._task_count == 1):
                self.roles.by_chance.append(prompt)
            if is_short and is_rare and prompt in odd:
                others.append(prompt)
            elif prompt in graders:
                self.roles.grading.append(prompt)
            elif prompt in odd and not prompt.is_for_verifier:
                self.roles.informed.append(prompt)
            else:
                self.roles.verifying.append(Verifying(prompt, reading, []))
        unclear = self._quoting_parts(others) | {one for one in others if one.is_for_verifier}
        self.roles.unclear += [one for one in others if one in unclear]
        self._asking_again.update(one for one in others if one not in unclear)

    def _task_of(self, prompt: Prompt, reading: Reading) -> Hashable:
        if prompt.task is not None or not reading.reply:
            return prompt.task
        return self._replies.task_of[self._replies.authors(None, reading.reply)[0]]

    def _varies(self, reading: Reading) -> bool:
        return len(self._fillings[reading.template]) > 1

    def _compares(self, prompt: Prompt) -> bool:
        """Whether two of its places hold replies, and a reference is in neither."""
        single = [one for one in self._readings[prompt] if one.template.count(REPLY_GAP) == 1]
        is_long = len({one.reply for one in single if len(one.reply) >= LONG_REPLY}) > 1
        return is_long or sum(map(self._varies, single)) > 1

    def _best_reading(self, prompt: Prompt) -> Reading | None:
        """None if it holds no reply, or only a short one that is part of its template."""
        bare, *gapped = self._readings[prompt]
        best = max(
            gapped,
            key=lambda one: (self._varies(one), len(self._tasks[one.template]), len(one.reply)),
            default=None,
        )
        if not best or prompt.is_for_verifier or self._varies(best):
            return best
        sharing = self._tasks[bare.template]
        if len(best.reply) >= LONG_REPLY or len(sharing) < max(2, _NEARLY_ALL * self._task_count):
            return best
        # Every task has this very prompt. It is a judge's only if there was nothing else to judge.
        return best if all(self._said[task] <= {best.reply} for task in sharing) else None

    def _graders(self, quoting: dict[Prompt, Reading], odd: set[Prompt]) -> set[Prompt]:
        """A judge that is shown the reference makes labels, which selection must not see."""

        def show_references(prompts: Iterable[Prompt]) -> bool:
            return nearly_all([self._has_reference(one, quoting[one]) for one in prompts])

        if not (self._known and show_references(odd)):
            return set()
        by_template = defaultdict(list)
        for prompt, reading in quoting.items():
            by_template[reading.template].append(prompt)
        return odd.union(*filter(show_references, by_template.values()))

    def _has_reference(self, prompt: Prompt, reading: Reading) -> bool:
        """A short reply may itself be the reference, where another was taken for the reply."""
        task = self._task_of(prompt, reading)
        references = self._known[task].references if isinstance(task, int) else ()
        text = reading.template
        if len(reading.reply) < LONG_REPLY:
            text = text.replace(REPLY_GAP, reading.reply)
        return any(spaced(reference) in text for reference in references)

    def _quoting_parts(self, prompts: list[Prompt]) -> set[Prompt]:
        """Those that differ from task to task only by words of its replies, such as an answer."""
        words = {
            prompt: set(template.split())
            for prompt in prompts
            if len(self._tasks[template := self._readings[prompt][0].template]) < self._task_count
        }
        counts = Counter(word for own in words.values() for word in own)
        fixed = {word for word, count in counts.items() if count == len(words)}
        said = {
            task: {word for reply in self._said.get(task, ()) for word in reply.split()}
            for task in {prompt.task for prompt in words}
        }
        fits = [set() < own - fixed <= said[prompt.task] for prompt, own in words.items()]
        return set(words) if nearly_all(fits) else set()


def nearly_all(truths: Sequence[bool]) -> bool:
    return sum(truths) >= _NEARLY_ALL * len(truths) > 0


def _set_suspects_aside(roles: Roles, replies: Replies) -> None:
    """Prompts that quote earlier replies as a judge does, though no question was found in them."""
    if not roles.generating:
        return
    for prompt in roles.generating:
        prompt.task = prompt.question = None
    held = {one: replies.held_by(one, None) for one in roles.generating}
    generators = {one.first.model for one, own in held.items() if not own}
    suspects = {one for one in roles.generating if one.first.model not in generators}
    between: dict[tuple[str, str], set[Prompt]] = defaultdict(set)
    for prompt, own in held.items():
        for place in outermost(place for reply in own for place in places(prompt.text, reply)):
            between[_neighbours(prompt.text, place)].add(prompt)
            if len(place.text) >= LONG_REPLY and place.text not in roles.generating[0].text:
                suspects.add(prompt)
    least = _SHARE_OF_A_JUDGE * sum(len(one.trials) for one in roles.generating)
    for (before, after), users in between.items():
        if len(users) > 1 and sum(len(one.trials) for one in users) >= least:
            # In a judge's prompts, nothing but a reply ever stands between those words.
            pattern = re.compile(rf"{re.escape(before) or '^'} \S+ {re.escape(after) or '$'}")
            if not any(pattern.search(one.text) for one in held if one not in users):
                suspects |= users
    roles.unclear += [prompt for prompt in roles.generating if prompt in suspects]
    roles.generating = [prompt for prompt in roles.generating if prompt not in suspects]


def _neighbours(text: str, place: Quote) -> tuple[str, str]:
    """The words on either side of a place."""
    before = text[text.rfind(" ", 0, place.start) + 1 : place.start]
    return before, text[place.end : text.find(" ", place.end)]


def _keep_to_candidates(roles: Roles, replies: Replies) -> None:
    """Without the question, a reply that several tasks had is shared out only to equal prompts."""
    unasked = [one for one in roles.verifying if one.prompt.task is None]
    wordings = Counter(one.reading.reply for one in unasked)
    fewest = min(wordings.values(), default=0)  # One for each rubric.
    kept = []
    for one in roles.verifying:
        one.candidates = replies.authors(one.prompt.task, one.reading.reply)
        is_shared = len({replies.task_of[trial] for trial in one.candidates}) > 1
        if one.candidates and not (is_shared and wordings[one.reading.reply] > fewest):
            kept.append(one)
        else:
            roles.unclear.append(one.prompt)
    roles.verifying = kept


def _pair(verifying: Sequence[Verifying]) -> None:
    """Equal replies take a model's equal requests in turn. Spacing makes no difference."""
    taken: Counter[tuple[str | None, str]] = Counter()
    asked = [(trial, one) for one in verifying for trial in one.prompt.trials]
    for trial, one in sorted(asked, key=lambda pair: pair[0].first.start_ns):
        request, count = (trial.first.model, one.prompt.text), len(one.candidates)
        waiting = one.candidates[taken[request] % count]
        if waiting.last.end_ns <= trial.first.start_ns and not trial.is_further_choice:
            taken[request] += 1
        one.pairs.append((trial, one.candidates[max(taken[request] - 1, 0) % count]))
