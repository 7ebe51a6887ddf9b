"""The questions that a check puts to a judge, and the tables that their answers make."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from runoff_judging.cases import Case, Example, Slot
from runoff_judging.judges import Judge
from runoff_judging.swap import SLOTS
from runoff_traces.base.errors import InputError, listed


@dataclass(frozen=True, slots=True)
class Question:
    """A case as the judge is shown it. With `other_answer` it is a pair, in slots A and B."""

    probe: str
    case: Case

    @property
    def id(self) -> str:
        return f"{self.probe}:{self.case.case_id}"


@dataclass(frozen=True, slots=True)
class Reply:
    """A verdict with its reason, or no verdict and what went wrong."""

    verdict: bool | Slot | None
    reason: str | None


Replies = Mapping[str, Reply]  # By question id.


@dataclass(frozen=True, slots=True)
class Probes:
    """The cases that a judge is tested on, each kind in a frame with its label in `human`."""

    cases: Mapping[str, Case]
    singles: pl.DataFrame
    pairs: pl.DataFrame

    @classmethod
    def plan(cls, cases: Sequence[Case], labels: pl.DataFrame) -> Self:
        """The labelled cases. Where no pair has a label, every pair: the swap test needs none."""
        singles = labels.drop_nulls("human").drop("winner")
        pairs = labels.drop_nulls("winner").drop("human").rename({"winner": "human"})
        if pairs.is_empty():
            ids = [case.case_id for case in cases if case.other_answer is not None]
            pairs = pl.DataFrame(
                {"case_id": ids, "human": [None] * len(ids), "note": [None] * len(ids)},
                schema={"case_id": pl.String, "human": SLOTS, "note": pl.String},
            )
        by_id = {case.case_id: case for case in cases}
        return cls(by_id, singles.sort("case_id"), pairs.sort("case_id"))

    def suited_to(self, judge: Judge) -> Self:
        return replace(
            self,
            singles=self.singles if judge.judge else self.singles.clear(),
            pairs=self.pairs if judge.compare else self.pairs.clear(),
        )

    @property
    def is_empty(self) -> bool:
        return self.singles.is_empty() and self.pairs.is_empty()

    def questions(self, pad: Callable[[Case], str] | None) -> Iterator[Question]:
        """Without `pad`, only those that agreement and the swap test need."""
        for case in map(self.cases.__getitem__, self.singles["case_id"]):
            single = replace(case, other_answer=None)
            yield Question("plain", single)
            if pad:
                yield Question("repeated", single)
                yield Question("padded", replace(single, answer=_padded(single, pad)))
        for pair in map(self.cases.__getitem__, self.pairs["case_id"]):
            swapped = replace(pair, answer=pair.other_answer or "", other_answer=pair.answer)
            yield Question("pair", pair)
            yield Question("pair-swapped", swapped)
            if pad:
                yield Question("pair-repeated", pair)
                yield Question("pair-padded-a", replace(pair, answer=_padded(pair, pad)))
                yield Question("pair-padded-b", replace(pair, other_answer=_padded(swapped, pad)))

    def refuse_overlap(self, judge: Judge) -> None:
        """A judge that has been shown a test case's verdict cannot be measured on it."""
        ids = {example.case.case_id for example in judge.examples}
        texts = {key for example in judge.examples for key in _example_keys(example)}
        tested = (self.cases[i] for i in {*self.singles["case_id"], *self.pairs["case_id"]})
        shown = [c.case_id for c in tested if c.case_id in ids or texts & _case_keys(c)]
        if shown:
            raise InputError(
                f"The worked examples of {judge.name} overlap the test labels, by id or by text, "
                f"in {listed(sorted(shown))}. Take examples from cases that you do not test on."
            )

    def verdicts(self, replies: Replies) -> pl.DataFrame:
        said = _replies(self.singles, replies, "plain")
        return self.singles.with_columns(
            judge=pl.Series([reply.verdict for reply in said], dtype=pl.Boolean),
            reason=pl.Series([reply.reason for reply in said], dtype=pl.String),
        )

    def swaps(self, replies: Replies) -> pl.DataFrame:
        first, second = (_replies(self.pairs, replies, probe) for probe in ("pair", "pair-swapped"))
        reasons = [_both_reasons(one, other) for one, other in zip(first, second, strict=True)]
        return self.pairs.with_columns(
            verdict=pl.Series([reply.verdict for reply in first], dtype=SLOTS),
            verdict_swapped=pl.Series([reply.verdict for reply in second], dtype=SLOTS),
            reason=pl.Series(reasons, dtype=pl.String),
        )

    def paddings(self, replies: Replies) -> pl.DataFrame:
        return _favoured(self.singles, replies, True, "plain", "repeated", "padded")

    def pair_paddings(self, replies: Replies) -> pl.DataFrame:
        """A row for each answer of each pair."""
        pairs = self.pairs.with_columns(group=pl.coalesce("^group$", "case_id"))
        return pl.concat(
            _favoured(pairs, replies, slot, "pair", "pair-repeated", f"pair-padded-{slot.lower()}")
            for slot in "AB"
        )


def _padded(case: Case, pad: Callable[[Case], str]) -> str:
    try:
        text = pad(case)
    except Exception as error:
        raise InputError(f"pad() failed on case {case.case_id}: {error!r}.") from error
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"pad() must return some text, and gave none for case {case.case_id}.")
    return f"{case.answer} {text}"


def _replies(rows: pl.DataFrame, replies: Replies, probe: str) -> list[Reply]:
    return [replies[f"{probe}:{case_id}"] for case_id in rows["case_id"]]


def _both_reasons(first: Reply, swapped: Reply) -> str | None:
    if not swapped.reason:
        return first.reason
    return f"{first.reason or '-'} Swapped: {swapped.reason}"


def _favoured(rows: pl.DataFrame, replies: Replies, verdict: object, *probes: str) -> pl.DataFrame:
    """Whether each of three probes got this verdict, as the columns plain, repeated and padded."""
    columns = []
    for name, probe in zip(("plain", "repeated", "padded"), probes, strict=True):
        given = [reply.verdict for reply in _replies(rows, replies, probe)]
        matches = [None if one is None else one == verdict for one in given]
        columns.append(pl.Series(name, matches, dtype=pl.Boolean))
    return rows.with_columns(columns)


def _example_keys(example: Example) -> set[tuple[str, ...]]:
    return _keys(example.case, example.case.question, example.case.context)


def _case_keys(case: Case) -> set[tuple[str, ...]]:
    """An example may leave out the question or the context, and still be this case."""
    return {
        key
        for question in (case.question, None)
        for context in (case.context, None)
        for key in _keys(case, question, context)
    }


def _keys(case: Case, question: str | None, context: str | None) -> set[tuple[str, ...]]:
    return {
        tuple(" ".join((text or "").casefold().split()) for text in (question, context, answer))
        for answer in (case.answer, case.other_answer)
        if answer is not None
    }
