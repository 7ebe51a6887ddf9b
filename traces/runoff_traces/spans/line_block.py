"""A block of lines, all compared at once with templates: fixed pieces with values between them."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

_USUAL_VALUE: Final = 48  # Bytes that hold any id or number.

Positions = NDArray[np.intp]
Windows = NDArray[np.bytes_]
Template = tuple[bytes, ...]  # A value ends where the first byte of the next piece first appears.


class LineBlock:
    """The lines are known by their numbers, from 0. Each is either taken or still left."""

    def __init__(self, content: bytes, longest_value: int) -> None:
        """A line with a value of over `longest_value` bytes fits no template."""
        self._content, self._wide = content, longest_value + 1
        ends = np.fromiter(map(len, io.BytesIO(content)), np.intp).cumsum()
        self._starts = np.concatenate([[0], ends])
        self._is_left = np.ones(len(ends), bool)

    def __len__(self) -> int:
        return len(self._is_left)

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
        # Lines too near the end of the content for every window to fit are left.
        reach = self._wide + max(len(piece) for template in templates for piece in template)
        left = np.flatnonzero(self._is_left & (self._starts[1:] + reach <= len(self._content)))
        places = np.empty((max(map(len, templates)), len(self)), np.intp)
        branches = [(templates, 0, left, self._starts[left])] if len(left) else []
        while branches:  # Depth first, so a line's earlier places are those of this branch.
            alike, depth, lines, at = branches.pop()
            followers = _by_piece(alike, depth)
            fitting, at = self._next_pieces(at, list(followers), after_value=depth > 0)
            places[depth, lines] = at
            for (piece, group), fits in zip(followers.items(), fitting, strict=True):
                own, after = lines[fits], at[fits] + len(piece)
                if depth + 1 < len(group[0]):
                    if len(own):
                        branches.append((group, depth + 1, own, after))
                elif len(own := own[(after == self._starts[own + 1]) & self._is_left[own]]):
                    self._is_left[own] = False
                    yield group[0], places[: depth + 1, own]

    def table(
        self, template: Template, places: Positions, pieces: Iterable[int], separator: str
    ) -> bytes | None:
        """Delimited text with a row for each line, and the value that follows each of `pieces`.

        None if a value holds a control character.
        """
        columns, total = [], 0
        for piece in pieces:
            at = places[piece] + len(template[piece])
            sizes = places[piece + 1] - at
            width = int(sizes.max()) + 1  # With a byte for the separator.
            cells = self._windows(at, width).view(np.uint8).reshape(-1, width)
            if (filled := int(sizes.sum()) + len(at)) < cells.size:
                # What follows a shorter value becomes zeros, which are then left out.
                cells *= np.tri(width, k=-1, dtype=np.uint8).take(sizes, axis=0)
            cells[:, -1] = ord(separator)
            columns.append(cells)
            total += filled
        columns[-1][:, -1] = ord("\n")
        padded = np.hstack(columns).ravel()
        text = padded[padded != 0]
        if np.count_nonzero(text >= ord(" ")) != total - places.shape[1]:
            return None
        return bytes(text)

    def _next_pieces(
        self, at: Positions, pieces: Sequence[bytes], *, after_value: bool
    ) -> tuple[list[NDArray[np.bool_]], Positions]:
        """Which lines go on with each piece, and where that is."""
        # Fetching from each line is the costly step, so one window has both value and piece.
        size = _USUAL_VALUE + max(map(len, pieces))
        windows, offsets = self._windows(at, size), np.zeros_like(at)
        if after_value:
            offsets = np.strings.find(windows, pieces[0][:1], 0, _USUAL_VALUE)
            if offsets.min() < 0:
                long = np.flatnonzero(offsets < 0)
                wide = self._windows(at[long], self._wide)
                at[long] += np.strings.find(wide, pieces[0][:1]).clip(0)
                windows[long], offsets[long] = self._windows(at[long], size), 0
        fitting = [np.strings.startswith(windows, piece, offsets) for piece in pieces]
        return fitting, at + offsets

    def _windows(self, at: Positions, size: int) -> Windows:
        """The bytes at each position. Only a line that has overrun its end can reach the last."""
        count = len(self._content) - size + 1
        every: Windows = np.ndarray(count, f"S{size}", self._content, strides=(1,))
        return every[np.minimum(at, count - 1)]


def _by_piece(templates: Sequence[Template], depth: int) -> dict[bytes, list[Template]]:
    """The templates by their piece at this depth."""
    found = defaultdict(list)
    for template in templates:
        found[template[depth]].append(template)
    return found
