"""Without a task file: the question in each prompt, and the later prompts that quote it.

A question is what is left of a prompt when the template that it shares with others is cut off.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Final, NamedTuple

from runoff_traces.traffic.prompts import Prompt, last_asked
from runoff_traces.traffic.quoting import Quote, quotes, spaced

_FEWEST_WORDS: Final = 3  # Of a question that is quoted, unless it is shorter.


class Guess(NamedTuple):
    """An earlier prompt, and where its question is quoted."""

    asker: Prompt
    quote: Quote


class _Core(NamedTuple):
    """The part of a message that tells it from others of the same template."""

    asker: Prompt
    message: str
    start: int
    text: str


def guess_questions(prompts: Sequence[Prompt]) -> Iterator[list[Guess]]:
    """For each prompt, the questions that it may quote, the longest first."""
    cores: dict[str, list[_Core]] = defaultdict(list)
    for core in _cores([prompt for prompt in prompts if not prompt.is_for_verifier]):
        cores[core.text].append(core)
    for prompt, found in zip(prompts, quotes([one.text for one in prompts], cores), strict=True):
        guesses = [
            Guess(core.asker, whole)
            for quote in found
            for core in cores[quote.text]
            if core.asker.first.start_ns < prompt.first.start_ns
            if (whole := _widened(quote, prompt.text, core))
        ]
        yield sorted(dict.fromkeys(guesses), key=lambda guess: -len(guess.quote.text))


def _cores(prompts: Sequence[Prompt]) -> Iterator[_Core]:
    """Prompts may share a template if they begin with the same word, end with it, or both."""
    texts = [spaced(last_asked(prompt.first)) for prompt in prompts]
    repeats = Counter(texts)
    for at, prompt in enumerate(prompts):
        if repeats[texts[at]] > max(2, len(repeats)):  # It is no question, but a "Go on".
            texts[at] = prompt.text
    backwards = [text[::-1] for text in texts]
    setups = [_setup(prompt) for prompt in prompts]
    openings = list(zip(setups, map(_first_word, texts), strict=True))
    endings = list(zip(setups, map(_first_word, backwards), strict=True))
    both = list(zip(openings, endings, strict=True))
    for by_start, by_end in ((openings, endings), (both, both)):
        starts, ends = _shared_starts(by_start, texts), _shared_starts(by_end, backwards)
        for prompt, text, start, end in zip(prompts, texts, starts, ends, strict=True):
            if (core := text[start : len(text) - end]).strip():
                yield _Core(prompt, text, start, core)
            else:  # What was cut off is all that it has.
                yield _Core(prompt, text, 0, text)


def _setup(prompt: Prompt) -> Hashable:
    system = (one.text[:40] for one in prompt.first.messages if one.role == "system")
    return next(system, ""), len(prompt.first.messages), prompt.first.tools


def _first_word(text: str) -> str:
    return text[: text.find(" ", 1)]


def _shared_starts(families: Sequence[Hashable], texts: Sequence[str]) -> list[int]:
    """How many characters of whole words each text shares with all the others of its family."""
    members: dict[Hashable, set[str]] = defaultdict(set)
    for family, text in zip(families, texts, strict=True):
        members[family].add(text)
    shared = {
        family: _shared_words(min(own), max(own)) if len(own) > 1 else 0
        for family, own in members.items()
    }
    return [shared[family] for family in families]


def _shared_words(one: str, other: str) -> int:
    """The length of the whole words that two spaced texts begin with."""
    lengths = range(1, min(len(one), len(other)) + 1)
    shared = bisect_left(lengths, True, key=lambda length: not one.startswith(other[:length]))
    return one.rfind(" ", 0, shared)


def _widened(quote: Quote, text: str, core: _Core) -> Quote | None:
    """The quote with the words around it that its source has too. None if that is too little."""
    before = _shared_words(text[quote.start :: -1], core.message[core.start :: -1])
    after = _shared_words(text[quote.end - 1 :], core.message[core.start + len(core.text) - 1 :])
    start, end = quote.start - before, quote.end + after
    whole = text[start:end]
    if whole.count(" ") > _FEWEST_WORDS or whole == core.message:
        return Quote(start, end, whole)
    return None
