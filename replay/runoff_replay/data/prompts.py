"""What a prompt costs, apart from what is written in reply to it.

With a provider's cache, or with several choices in one reply, a task's first call pays for the
prompt and the others pay little. That cost belongs to a place in the launch order, and not to the
candidate that happened to be there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from runoff_replay.arrays import Flags, Ints
from runoff_traces.tables.schema import EXTRA_COLUMNS, IS_FREE, MONEY

Amounts: TypeAlias = NDArray[Any]  # Whole units of cost.

_OF_THE_REPLY: Final = [
    "output_tokens",
    *(name for name in EXTRA_COLUMNS if not name.startswith(("input_", "cache_"))),
]
_SAME_PROMPT: Final = 1.1  # Inputs that differ by more than this factor are not one prompt.
_IS_CHOICE: Final = pl.col("usage_shared").fill_null(False)
_READ: Final = pl.col("cache_read_tokens").fill_null(0)


class Placed(NamedTuple):
    """A cost that is taken off the candidates, and charged to their places in the launch order."""

    of_candidate: Amounts
    of_place: Amounts

    def take(self, rows: Ints) -> "Placed":
        return Placed(self.of_candidate.take(rows), self.of_place.take(rows))


@dataclass(frozen=True)
class Prompts:
    """The prompts of the generations, or of one verifier. Results go by candidate.

    Attributes:
        calls: Those calls, each with the `row` of its candidate.
        pool: For each candidate, a number for its task and arm. The numbers rise with the task.
        known: What each candidate is known to have paid for the calls.
        cost_of: What is known of the cost of each of some calls.
    """

    calls: pl.LazyFrame
    pool: Ints
    known: Amounts
    cost_of: Callable[[pl.DataFrame], Amounts]

    @cached_property
    def premiums(self) -> Placed | None:
        """What calls paid for being the first to send a prompt. None if that saved no later one."""
        if not self.calls.select(((_READ > 0) | _IS_CHOICE).any()).collect().item():
            return None
        first = _with_prefix(self._first_calls)
        has_choices = first.select(_IS_CHOICE.any().over("pool")).to_series().to_numpy()
        is_cold = first.select(prefix=pl.col("prefix") > _READ)["prefix"].to_numpy()
        is_cold = np.where(has_choices, ~first.select(_IS_CHOICE).to_series().to_numpy(), is_cold)
        cold, rows = first.filter(is_cold), first["row"].to_numpy()
        if cold.is_empty():
            return None
        prompt = self._prompt_cost(cold)
        warm = np.where(has_choices[is_cold], 0, self._prompt_cost(_read_from_cache(cold)))
        paid = self.known[rows]
        # Without rates, a stated cost does not say how much of it was for the prompt.
        excess = paid - _mean_of_some(paid, self.pool[rows], ~is_cold)
        premium = np.zeros_like(paid)
        premium[is_cold] = np.where(prompt > 0, prompt - warm, excess[is_cold])
        premium = np.clip(premium, 0, paid)
        return self._placed(premium, premium, fill=False) if premium.any() else None

    @cached_property
    def requests(self) -> Placed:
        """Each candidate's whole prompt, and what a request that is sent at each place pays for it.

        It is nothing where a pool's candidates do not answer one prompt, each in a single call.
        """
        first, size = self._first_calls, pl.col("input_tokens").filter(~_IS_CHOICE)
        alike = (size.max() <= _SAME_PROMPT * size.min()) & (pl.col("requests").max() == 1)
        shares = first.select(alike.over("pool").fill_null(False)).to_series().to_numpy()
        prompt = np.minimum(self._prompt_cost(first), self.known[first["row"].to_numpy()]) * shares
        sender = first.with_row_index().select(
            pl.when(~_IS_CHOICE)
            .then("index")
            .forward_fill()
            .over("pool")
            .fill_null(pl.col("index"))
        )
        return self._placed(prompt, prompt[sender.to_series().to_numpy()], fill=True)

    @cached_property
    def _first_calls(self) -> pl.DataFrame:
        """The first call of each candidate that is known to have read its prompt, pool by pool."""
        calls = self.calls.filter(pl.col("usage_known"), ~IS_FREE).collect()
        return (
            calls.with_columns(
                pool=self.pool[calls["row"].to_numpy()],
                requests=pl.col("summed_requests").fill_null(1).clip(1).sum().over("row"),
            )
            .sort("pool", "row", "start_ms", maintain_order=True)
            .unique("row", keep="first", maintain_order=True)
        )

    def _prompt_cost(self, calls: pl.DataFrame) -> Amounts:
        input_only = calls.with_columns(
            pl.col(_OF_THE_REPLY) * 0, stated_cost_usd=pl.lit(None, MONEY)
        )
        return self.cost_of(input_only).astype(self.known.dtype)

    def _placed(self, paid: Amounts, charged: Amounts, *, fill: bool) -> Placed:
        """Both go by first call. A call that failed holds no place, so those after it move up.

        With `fill`, the places that are left over are charged as the last call was.
        """
        rows = self._first_calls["row"].to_numpy()
        placed = Placed(np.zeros_like(self.known), np.zeros_like(self.known))
        placed.of_candidate[rows] = paid
        places = self.pool.argsort(kind="stable")
        pools, of_call = self.pool[places], self.pool[rows]
        start, end = of_call.searchsorted(pools), of_call.searchsorted(pools, "right")
        call = start + np.arange(len(pools)) - pools.searchsorted(pools)
        is_charged = (start if fill else call) < end
        placed.of_place[places[is_charged]] = charged[np.minimum(call, end - 1)[is_charged]]
        return placed


def _with_prefix(calls: pl.DataFrame) -> pl.DataFrame:
    """Add the `prefix`: the tokens that a pool's calls read from the cache once it is filled.

    An agent's totals never repeat, and what it reads beyond the least is its own conversation.
    """
    counts = ("cache_read_tokens", "input_tokens")
    repeats = pl.any_horizontal(pl.len().over("pool", count) > 1 for count in counts)
    shared, least = _READ.filter(pl.col("repeats")).max(), _READ.filter(_READ > 0).min()
    return calls.with_columns(repeats=repeats).with_columns(
        prefix=pl.max_horizontal(shared.over("pool"), least.over("pool")).fill_null(0)
    )


def _read_from_cache(calls: pl.DataFrame) -> pl.DataFrame:
    """The calls as they would have been with their pool's `prefix` in the cache."""
    read = pl.min_horizontal("prefix", "input_tokens")
    written = (pl.col("cache_write_tokens") - (read - _READ)).clip(0)
    return calls.with_columns(
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=pl.col("cache_write_1h_tokens").clip(0, written),
    )


def _mean_of_some(paid: Amounts, pool: Ints, counted: Flags) -> Amounts:
    """For each call, the mean that the counted calls of its pool paid."""
    total = np.zeros(pool.max() + 1, paid.dtype)
    np.add.at(total, pool[counted], paid[counted])
    count = np.bincount(pool[counted], minlength=len(total))
    return np.asarray((total // np.maximum(count, 1))[pool])
