"""A block of lines, all compared at once with templates: fixed pieces with values between them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

LONGEST_VALUE: Final = 600
_USUAL_VALUE: Final = 48  # Bytes that hold any id or number. The search for an end starts here.

Positions = NDArray[np.intp]
Template = tuple[bytes, ...]  # A value ends where the first byte of the next piece first appears.


class LineBlock:
    """The lines are known by their numbers, from 0. Each is either taken or still left."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._bytes = np.frombuffer(content, np.uint8)
        # Every control character ends a line here, so that no value holds one.
        ends = np.flatnonzero(self._bytes < ord(" ")) + 1
        self._starts = np.concatenate([[0], ends, [len(content)]])
        self._is_left = np.ones(len(ends) + 1, bool)
        # A search for a value's end must stay inside the content, so the last lines are not taken.
        self.takeable = int(ends.searchsorted(len(content) - LONGEST_VALUE))

    def line(self, number: int) -> bytes:
        return self._content[self._starts[number] : self._starts[number + 1]]

    def is_left(self, number: int) -> bool:
        return bool(self._is_left[number])

    def rest(self) -> bytes:
        """The lines that are left, in their order."""
        changes = np.flatnonzero(np.diff(self._is_left, prepend=False, append=False))
        stretches = self._starts[changes].reshape(-1, 2).tolist()
        return b"".join([self._content[start:stop] for start, stop in stretches])

    def take(self, templates: Sequence[Template]) -> Iterator[tuple[Template, Positions]]:
        """Take the lines that fit the templates. Those that begin alike are followed together.

        Each template that some lines fit comes with an array that has a column for each of those
        lines, and a row for each piece, which says where the piece starts.
        """
        places = np.empty((max(map(len, templates)), self.takeable), np.intp)
        left = np.flatnonzero(self._is_left[: self.takeable])
        branches = [(templates, 0, left, self._starts[left])]
        while branches:
            alike, depth, lines, at = branches.pop()
            places[depth, lines] = at
            for piece, followers in _by_piece(alike, depth):
                fits = np.strings.startswith(self._windows(at, len(piece)), piece)
                own, after = lines[fits], at[fits] + len(piece)
                lines, at = lines[~fits], at[~fits]
                if not len(own):
                    continue
                if depth + 1 < len(followers[0]):
                    ends = self._find(followers[0][depth + 1][:1], after)
                    branches.append((followers, depth + 1, own, ends))
                elif len(own := own[after == self._starts[own + 1]]):
                    self._is_left[own] = False
                    yield followers[0], places[: depth + 1, own]

    def table(self, starts: Positions, ends: Positions, separator: str) -> bytes:
        """Values as delimited text. The arguments have a row for each of the table's columns."""
        columns = []
        for at, sizes in zip(starts, ends - starts, strict=True):
            width = int(sizes.max()) + 1  # With a byte for the separator.
            cells = self._windows(at, width).view(np.uint8).reshape(-1, width)
            if sizes.min() < sizes.max():  # What follows a shorter value becomes zeros.
                cells *= np.tri(width, k=-1, dtype=np.uint8).take(sizes, axis=0)
            cells[:, -1] = ord(separator)
            columns.append(cells)
        columns[-1][:, -1] = ord("\n")
        text = np.hstack(columns).ravel()
        return bytes(text[text != 0])

    def _find(self, byte: bytes, at: Positions) -> Positions:
        """Where the byte next appears. Past the longest value, a position where it does not."""
        offsets = np.strings.find(self._windows(at, _USUAL_VALUE), byte)
        if (is_longer := offsets < 0).any():
            windows = self._windows(at[is_longer], LONGEST_VALUE)
            offsets[is_longer] = np.strings.find(windows, byte).clip(0)
        return at + offsets

    def _windows(self, at: Positions, size: int) -> NDArray[np.bytes_]:
        """The bytes at each position. Only a line that has overrun its end can reach the last."""
        count = len(self._content) - size + 1
        every: NDArray[np.bytes_] = np.ndarray(count, f"S{size}", self._content, strides=(1,))
        return every[np.minimum(at, count - 1)]


def _by_piece(templates: Sequence[Template], depth: int) -> list[tuple[bytes, list[Template]]]:
    """The templates by their piece at this depth. A piece precedes any that it begins with."""
    found = defaultdict(list)
    for template in templates:
        found[template[depth]].append(template)
    return sorted(found.items(), reverse=True)
