"""Where texts quote other texts, whatever their spacing and escaping."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

import polars as pl

_ESCAPE: Final = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt]|)")
_WORD: Final = re.compile(r"[0-9A-Za-z]+(?:\.[0-9]+)*|[^\s\ud800-\udfff\U00010000-\U0010ffff]")
_ANCHOR_LENGTH: Final = 48


class Quote(NamedTuple):
    """A place in a text. It begins and ends with the spaces around the quoted words."""

    start: int
    end: int
    text: str

    def lies_within(self, other: "Quote") -> bool:
        return other.start <= self.start and self.end <= other.end

    def overlaps(self, other: "Quote") -> bool:
        return self.start < other.end - 1 and other.start < self.end - 1


def spaced(text: str) -> str:
    """The text with one space around each word and mark, so that 4 is not found in 42 or in 4.5.

    Backslashes are undone, since a prompt may quote a reply as JSON.
    """
    if "\\" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    return " ".join(["", *_WORD.findall(text), ""])


def quotes(texts: Sequence[str], sought: Iterable[str]) -> Iterator[list[Quote]]:
    """For each text, every place where one of those `sought` occurs. All must be `spaced`.

    One search finds a short anchor of each, so the time does not grow with their number.
    """
    by_anchor = _by_anchor({text for text in sought if text.strip()})
    if not by_anchor:
        yield from ([] for _ in texts)
        return
    found = pl.Series(texts, dtype=pl.String).str.extract_many(list(by_anchor), overlapping=True)
    for text, anchors in zip(texts, found.to_list(), strict=True):
        wholes = (whole for anchor in set(anchors) for whole in by_anchor[anchor])
        yield sorted(quote for whole in wholes for quote in places(text, whole))


def outermost(found: Iterable[Quote]) -> list[Quote]:
    """The quotes that are not part of a longer one, in order."""
    kept: list[Quote] = []
    for quote in sorted(found, key=lambda quote: (quote.start, -quote.end)):
        if not (kept and quote.lies_within(kept[-1])):
            kept.append(quote)
    return kept


def _by_anchor(sought: set[str]) -> dict[str, list[str]]:
    """Each text under its start, its middle or its end, whichever the fewest others share."""
    windows = {}
    for text in sought:
        last = max(len(text) - _ANCHOR_LENGTH, 0)
        windows[text] = [text[at : at + _ANCHOR_LENGTH] for at in {0, last // 2, last}]
    shared = Counter(window for own in windows.values() for window in own)
    by_anchor = defaultdict(list)
    for text, own in windows.items():
        by_anchor[min(own, key=shared.__getitem__)].append(text)
    return by_anchor


def places(text: str, whole: str) -> Iterator[Quote]:
    at = text.find(whole)
    while at >= 0:
        yield Quote(at, at + len(whole), whole)
        at = text.find(whole, at + 1)
