"""The orders in which a task's candidates are replayed. Each arm is shuffled on its own."""

from collections.abc import Sequence
from itertools import permutations
from math import ceil, factorial, prod
from typing import Final

import numpy as np

from runoff_replay.arrays import Ints

ROWS_WANTED: Final = 16_384  # Tasks x orders. It keeps a mean's sampling error under 0.4 points.
_FEWEST: Final = 8
_MOST: Final = 512
_LARGEST_ENUMERATED: Final = 6


def order_count(tasks: int, sizes: Sequence[int], rows_wanted: int = ROWS_WANTED) -> int:
    """How many orders each task is replayed in. Small pools get every order there is."""
    count = min(max(ceil(rows_wanted / tasks), _FEWEST), _MOST)
    every, m = _every_order(sizes), max(sizes)
    if every is not None and every <= 2 * count:
        return every
    if m > count:
        return count
    return ceil(count / m) * m  # Whole Latin squares.


def orders(
    random: np.random.Generator, tasks: int, sizes: Sequence[int], arm: int, count: int, n: int
) -> Ints:
    """[task, order, position]: the first n of an arm's candidates in each order.

    Orders are the rows of random Latin squares. Each is uniformly random, and a whole square has
    each candidate once in each position, which leaves less sampling error than independent rows.
    """
    m = sizes[arm]
    if count == _every_order(sizes):
        own = np.array(list(permutations(range(m))))[:, :n]
        repeats = prod(map(factorial, sizes[:arm]))  # So that it meets each order of the others.
        return np.broadcast_to(own[np.arange(count) // repeats % len(own)], (tasks, count, n))
    squares = ceil(count / m)
    identity = np.broadcast_to(np.arange(m), (tasks, squares, m))
    symbols, columns = random.permuted(identity, axis=2), random.permuted(identity, axis=2)
    # Row i of a square reads its symbols i places further on. Writing them twice saves a modulo.
    twice = np.concatenate([symbols, symbols], axis=2)
    first_cell = np.arange(0, twice.size, 2 * m).reshape(tasks, squares, 1, 1)
    cells = (first_cell + columns[:, :, None, :n]) + np.arange(min(count, m))[:, None]
    order: Ints = twice.take(cells).reshape(tasks, -1, n)
    return order[:, :count]


def _every_order(sizes: Sequence[int]) -> int | None:
    return prod(map(factorial, sizes)) if max(sizes) <= _LARGEST_ENUMERATED else None
