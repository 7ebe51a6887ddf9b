"""Which prompts generate, which verify, and which candidate each verification is of."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final

from runoff_traces.tables.mapping import KnownTask
from runoff_traces.traffic.prompts import Prompt
from runoff_traces.traffic.quoting import Quote, spaced
from runoff_traces.traffic.slots import LONG_REPLY, Quoted, Slots
from runoff_traces.traffic.trials import Trial

_NEARLY_ALL: Final = 0.9
_SHARE_OF_A_JUDGE: Final = 0.2  # Of all prompts. A judge has at least one for each task.


@dataclass(eq=False, slots=True)
class Verifying:
    """A prompt that verifies, and the candidates that gave the reply which it quotes."""

    prompt: Prompt
    quoted: Quoted
    candidates: list[Trial]  # In the order in which they ended.
    may_be_chance: bool

    @property
    def template(self) -> str:
        return self.prompt.with_gaps(self.prompt.question, self.quoted.quote)

    def pairs(self) -> Iterator[tuple[Trial, Trial]]:
        """Each verification with a candidate. Equal replies take the equal requests in turn."""
        taken = 0
        for trial in self.prompt.trials:
            waiting = self.candidates[taken % len(self.candidates)]
            if waiting.last.end_ns <= trial.first.start_ns and not trial.is_further_choice:
                taken += 1
            yield trial, self.candidates[max(taken - 1, 0) % len(self.candidates)]


@dataclass(slots=True)
class Roles:
    """Every prompt is in one of these. Only the first two are in any policy."""

    generating: list[Prompt] = field(default_factory=list)
    verifying: list[Verifying] = field(default_factory=list)
    comparing: list[Prompt] = field(default_factory=list)  # It quotes several replies.
    grading: list[Prompt] = field(default_factory=list)  # It quotes the reference too.
    unclear: list[Prompt] = field(default_factory=list)  # It seems to judge, but whom?
    stray: list[Prompt] = field(default_factory=list)  # It quotes no known task.


def roles_of(prompts: Sequence[Prompt], tasks: Sequence[KnownTask]) -> Roles:
    """`prompts` are in order. If there are `tasks`, each prompt has been given its own."""
    slots, roles = Slots(prompts, knows_tasks=bool(tasks)), Roles()
    for prompt in prompts:
        found = slots.quoted_by(prompt)
        if len(found) > 1:
            roles.comparing.append(prompt)
        elif found:
            authors, is_doubtful = (
                slots.authors(prompt, *found),
                slots.may_be_chance(prompt, *found),
            )
            roles.verifying.append(Verifying(prompt, found[0], authors, is_doubtful))
        elif prompt.is_for_verifier:
            roles.unclear.append(prompt)
        elif tasks and prompt.task is None:
            roles.stray.append(prompt)
        else:
            roles.generating.append(prompt)
            slots.generates(prompt)
    if tasks:
        _set_graders_aside(roles, tasks)
    else:
        _set_suspects_aside(roles, slots)
    _keep_to_candidates(roles)
    return roles


def _set_graders_aside(roles: Roles, tasks: Sequence[KnownTask]) -> None:
    """A judge that is shown the reference makes labels, which selection must not see."""
    by_slot = defaultdict(list)
    for one in roles.verifying:
        if isinstance(one.prompt.task, int) and (known := tasks[one.prompt.task].references):
            by_slot[one.quoted.slot].append((one.template, tuple(map(spaced, known))))
    grading = {slot for slot, own in by_slot.items() if _shows_references(own)}
    roles.grading = [one.prompt for one in roles.verifying if one.quoted.slot in grading]
    roles.verifying = [one for one in roles.verifying if one.quoted.slot not in grading]


def _shows_references(templates: Sequence[tuple[str, tuple[str, ...]]]) -> bool:
    """A rubric may list every answer, so each must be in its own prompts more than in others."""
    shown = sum(any(text in template for text in known) for template, known in templates)
    samples = list({known: template for template, known in templates}.items())
    told_apart = sum(
        any(template.count(text) > other.count(text) for text in known)
        for (known, template), (_, other) in zip(samples, [*samples[1:], samples[0]], strict=True)
    )
    return shown >= _NEARLY_ALL * len(templates) and told_apart > len(samples) / 2


def _set_suspects_aside(roles: Roles, slots: Slots) -> None:
    """Prompts that quote earlier replies as a judge does, though no question was found in them."""
    if not roles.generating:
        return
    first = roles.generating[0].text  # It was sent before any reply, so it shows the template.
    suspects: set[Prompt] = set()
    between: dict[tuple[str, str], set[Prompt]] = defaultdict(set)
    generators: set[str | None] = set()
    for prompt in roles.generating:
        found = slots.earlier_replies(prompt)
        quoted = [(one, _neighbours(prompt.text, one)) for one in found]
        quoted = [(one, words) for one, words in quoted if one.text.join(words) not in first]
        if not quoted:
            generators.update(trial.first.model for trial in prompt.trials)
        for one, words in quoted:
            between[words].add(prompt)
            if len(one.text) >= LONG_REPLY:
                suspects.add(prompt)
    for (before, after), own in between.items():
        if len(own) < max(2, _SHARE_OF_A_JUDGE * len(roles.generating)):
            continue
        if not re.search(rf"{re.escape(before) or '^'} \S+ {re.escape(after) or '$'}", first):
            suspects |= own
    suspects.update(one for one in roles.generating if one.first.model not in generators)
    roles.unclear += [prompt for prompt in roles.generating if prompt in suspects]
    roles.generating = [prompt for prompt in roles.generating if prompt not in suspects]


def _neighbours(text: str, quote: Quote) -> tuple[str, str]:
    """The words on either side of a quote."""
    before = text[text.rfind(" ", 0, quote.start) + 1 : quote.start]
    return before, text[quote.end : text.find(" ", quote.end)]


def _keep_to_candidates(roles: Roles) -> None:
    """Without the question, a reply that several tasks had is shared out only to equal prompts."""
    task_of = {
        trial: prompt if prompt.task is None else prompt.task
        for prompt in roles.generating
        for trial in prompt.trials
    }
    unasked = Counter(
        (one.quoted.quote.text, one.quoted.slot)
        for one in roles.verifying
        if one.prompt.task is None
    )
    kept = []
    for one in roles.verifying:
        one.candidates = [trial for trial in one.candidates if trial in task_of]
        differs = one.prompt.task is None and unasked[one.quoted.quote.text, one.quoted.slot] > 1
        if one.candidates and not (differs and len(set(map(task_of.get, one.candidates))) > 1):
            kept.append(one)
        else:
            roles.unclear.append(one.prompt)
    roles.verifying = kept
