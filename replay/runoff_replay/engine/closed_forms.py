"""Exact expectations over all pools of n from m candidates."""

from collections.abc import Sequence

import numpy as np

from runoff_replay.arrays import Floats, Ints


def within(m: int, n: int) -> Floats:
    """At index a, the chance that all n come from some given a of the m: C(a, n) / C(m, n)."""
    sizes = np.arange(m, 0, -1)
    return np.append(np.cumprod(np.maximum(sizes - n, 0) / sizes)[::-1], 1.0)


def expected_best(pools: Sequence[Floats], draws: Sequence[int]) -> Floats:
    """The expected highest value, from 0 up, of so many drawn from each pool of [task, place]."""
    values, sizes = np.hstack(pools), [pool.shape[1] for pool in pools]
    if sizes == list(draws):
        return np.asarray(values.max(axis=1))
    order = values.argsort(axis=1)
    owner = np.repeat(np.arange(len(pools)), sizes)[order]
    all_below = np.ones(values.shape)  # That every draw comes from the places before this one.
    for index, (m, n) in enumerate(zip(sizes, draws, strict=True)):
        own = owner == index
        all_below *= within(m, n)[own.cumsum(axis=1) - own]
    rises = np.diff(np.take_along_axis(values, order, axis=1), axis=1, prepend=0)
    return np.asarray(np.einsum("tl,tl->t", rises, 1 - all_below))


def standings(merit: Floats) -> tuple[Ints, Ints]:
    """For each of [task, launch], how many of its task are below it, and how many not above."""
    m = merit.shape[1]
    order = merit.argsort(axis=1)
    ranked = np.take_along_axis(merit, order, axis=1)
    edge = np.pad(ranked[:, 1:] != ranked[:, :-1], [(0, 0), (1, 1)], constant_values=True)
    position = np.arange(m + 1)
    starts = np.maximum.accumulate(np.where(edge, position, 0), axis=1)[:, :-1]
    ends = np.minimum.accumulate(np.where(edge, position, m)[:, ::-1], axis=1)[:, -2::-1]
    below, not_above = np.empty_like(order), np.empty_like(order)
    np.put_along_axis(below, order, starts, axis=1)
    np.put_along_axis(not_above, order, ends, axis=1)
    return below, not_above


def chance_of_winning(below: Ints, not_above: Ints, n: int) -> Floats:
    """Each candidate's chance of being the best of n. Those that tie share theirs equally."""
    chance = within(below.shape[1], n)
    share: Floats = (chance[not_above] - chance[below]) / (not_above - below)
    return share
