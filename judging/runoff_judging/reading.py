"""The tables that judging reads: verdicts, cases, labels and worked examples."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Final, TypeGuard

import polars as pl

from runoff_judging.cases import (
    DECORATION,
    FORMAT_VERSION,
    PASS_OR_FAIL,
    SLOT_NAMES,
    Case,
    Example,
    Subject,
)
from runoff_judging.swap import SLOTS
from runoff_traces.base.errors import InputError, listed
from runoff_traces.readers.table.cells import Table
from runoff_traces.readers.table.tabular import column_name, read_table
from runoff_traces.tables.mapping import Names

# A file, or what Polars makes a frame of: a frame, a list of rows, or columns by name.
Tabular = str | PathLike[str] | pl.DataFrame | Sequence[Mapping[str, Any]] | Mapping[str, Any]

ROW: Final = "row "  # With its number, the id of a case in a table that has no ids.
MAX_WEIGHT: Final = 1e12
_STRAY_NUMBERS: Final = 0.2  # Of a judge's replies. With more, it gives scores.
_NUMBER: Final = r"^-?[\d.,]*\d$"
_ANY_LABEL: Final = {**SLOT_NAMES, **{word: str(passed) for word, passed in PASS_OR_FAIL.items()}}


def read_verdicts(source: Tabular, names: Names) -> pl.DataFrame:
    """A binary judge's verdicts beside the labels. `human` is null where a case has no label."""
    table = _table(source, ["human", "judge"], names)
    human = table.choices("human", PASS_OR_FAIL).cast(pl.Boolean)
    if not human.count():
        raise InputError(f"{table.path}: no row has a label in the column human.")
    judge = _passes(table)
    return _rows(table, human, judge, _reasons(table, judge), used=human.is_not_null())


def read_ratings(source: Tabular, names: Names) -> pl.DataFrame | None:
    """A judge's ratings beside labels that are ratings. None if the labels are not numbers."""
    table = _table(source, ["human", "judge"], names)
    if not _holds_scores(table, "human"):
        return None
    rows = _rows(table, table.numbers("human").alias("quality"))
    readable = table.text("judge").str.contains(_NUMBER).fill_null(False)
    ratings = table.with_values("judge", table.text("judge").set(~readable, None).to_list())
    task = "group" if "group" in rows else "case_id"
    return rows.select("quality", task=task, score=ratings.numbers("judge"))


def read_judged(source: Tabular, names: Names) -> pl.DataFrame:
    """A binary judge's verdicts on items that need no label."""
    table = _table(source, ["judge"], names)
    return _rows(table, _passes(table))


def read_swaps(source: Tabular, names: Names) -> pl.DataFrame:
    """The slots that a pairwise judge named. `verdict_swapped` is absent if it has none."""
    return _pairs(_table(source, ["verdict"], names), "verdict")


def read_preferences(source: Tabular, names: Names) -> pl.DataFrame | None:
    """As `read_swaps`, if the table's labels name the better of two answers. Otherwise None."""
    table = _table(source, ["human"], names)
    labels = _verdicts(table, "human", SLOT_NAMES, SLOTS)
    column = "judge" if "judge" in table else "verdict"
    if column not in table or labels.count() <= table.text("human").count() / 2:
        return None
    return _pairs(table, column)


def _pairs(table: Table, column: str) -> pl.DataFrame:
    slots = [_verdicts(table, column, SLOT_NAMES, SLOTS)]
    if table.text("verdict_swapped").count():
        slots.append(_verdicts(table, "verdict_swapped", SLOT_NAMES, SLOTS))
    human = table.choices("human", SLOT_NAMES).cast(SLOTS)
    if len(slots) == 1 and not human.count():
        raise InputError(
            f"{table.path}: has neither labels in the column human nor verdicts in the column "
            "verdict_swapped, so there is nothing to hold the verdicts against."
        )
    return _rows(table, human, *slots, _reasons(table, *slots)).rename({column: "verdict"})


def read_cases(source: Tabular, names: Names) -> list[Subject]:
    """Likely failures are told by a column `likely_fail`, or else by the verdicts in `judge`."""
    table = _table(source, ["question", "answer"], names)
    if "likely_fail" in table:
        likely = table.booleans("likely_fail")
    else:
        likely = ~_verdicts(table, "judge", PASS_OR_FAIL, pl.Boolean())
    return list(map(Subject, _cases(table), likely.cast(pl.Boolean).fill_null(False)))


def read_references(source: Tabular, names: Names, cases: Sequence[Case]) -> pl.DataFrame:
    """Labels for cases: `human` is pass or fail, and `winner` the better answer of a pair.

    Raises InputError for a label of an unknown case, or of another text than the case has now.
    """
    table = _label_table(source, names)
    said = table.choices("human", _ANY_LABEL).cast(pl.String)
    labels = _rows(
        table,
        said.replace_strict({"True": True, "False": False}, default=None, return_dtype=pl.Boolean),
        table.choices("winner", SLOT_NAMES).cast(SLOTS).fill_null(said.cast(SLOTS, strict=False)),
        used=said.is_not_null() | table.text("winner").is_not_null(),
    )
    ids, by_id = labels["case_id"], {case.case_id: case for case in cases}
    table.refuse(~ids.is_in(list(by_id)), lambda row: f"{ids[row]} is not among the cases.")
    table.refuse(
        table.text("answer_sha256") != pl.Series([by_id[i].answer_sha256 for i in ids]),
        lambda row: (
            f"the answer of {ids[row]} has changed since it was labelled. "
            "Delete this label, and label the case again."
        ),
    )
    table.refuse(
        labels["winner"].is_not_null() & pl.Series([by_id[i].other_answer is None for i in ids]),
        lambda row: f"{ids[row]} is labelled as a pair, and its case has no other_answer.",
    )
    return labels


def read_examples(source: Tabular) -> list[Example]:
    """Cases with their right verdict in `human`, and the reason for it in `note`."""
    table = _label_table(source, Names(), "answer")
    said = table.choices("human", _ANY_LABEL)
    table.refuse(said.is_null(), lambda _: "an example needs its verdict in the column human.")
    cases = _cases(table, unnamed="example ")
    table.refuse(
        said.is_in(SLOTS.categories.to_list()) & table.text("other_answer").is_null(),
        lambda _: "an example whose verdict is A, B or tie needs an other_answer.",
    )
    verdicts = ({"True": True, "False": False}.get(word, word) for word in said)
    notes = table.text("note").fill_null(table.text("reason")).fill_null(table.text("why"))
    return list(map(Example, cases, verdicts, notes))


def weights(table: Table, used: pl.Series | bool = True) -> list[pl.Series]:
    """A `weight` column, if the table has weights or inclusion probabilities for the used rows."""
    if "weight" in table and table.numbers("weight").count():
        return [_positive(table, "weight", MAX_WEIGHT, used)]
    if "inclusion_probability" in table and table.numbers("inclusion_probability").count():
        return [(1 / _positive(table, "inclusion_probability", 1, used)).alias("weight")]
    return []


def _positive(table: Table, column: str, most: float, used: pl.Series | bool) -> pl.Series:
    values = table.numbers(column)
    faults = ~values.is_between(1 / MAX_WEIGHT, most).fill_null(False)
    problem = f"{column} must be above 0 and at most {most:g}, in every row or in none."
    table.refuse(faults & used, lambda _: problem)
    return values.alias(column)


def is_folder(source: object) -> TypeGuard[str | PathLike[str]]:
    return isinstance(source, str | PathLike) and Path(source).is_dir()


def name_of(source: Tabular) -> str:
    return str(source) if isinstance(source, str | PathLike) else "a table in memory"


def _table(source: Tabular, required: Sequence[str], names: Names) -> Table:
    if isinstance(source, str | PathLike):
        table = read_table(Path(source), required, names)
    else:
        table = _in_memory(source, required, names)
    if not len(table):
        raise InputError(f"{table.path}: has no rows.")
    if "format_version" in table:
        later = table.integers("format_version") > FORMAT_VERSION
        table.refuse(later, lambda _: "this row is from a later release. Upgrade Runoff.")
    return table


def _in_memory(data: Any, required: Sequence[str], names: Names) -> Table:
    try:
        frame = pl.DataFrame(data, strict=False, infer_schema_length=None)
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise InputError(f"The table cannot be read: {error}") from None
    ours = {theirs: name for name, theirs in names.theirs.items()}
    table = Table.of(Path("table"), frame, lambda row: f"table row {row + 1}").renamed(
        lambda header: ours.get(header, column_name(header)), ours.__contains__
    )
    if missing := [name for name in required if name not in table]:
        raise InputError(f"The table has no column {listed(missing)}.")
    return table


def _label_table(source: Tabular, names: Names, *required: str) -> Table:
    """Other tools, and a run's own labels, have other names for `human`."""
    errors = []
    for alias in ({}, {"human": "passed"}, {"human": "correct"}, {"human": "winner"}):
        try:
            return _table(source, ["human", *required], Names({**alias, **names.theirs}))
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _ids(table: Table, unnamed: str = ROW) -> pl.Series:
    if "case_id" in table:
        ids = table.ids("case_id")
    elif "task_id" in table and "candidate_id" in table:
        ids = table.ids("task_id") + "/" + table.ids("candidate_id")
    elif "id" in table:
        ids = table.ids("id")
    else:
        return (unnamed + pl.int_range(1, len(table) + 1, eager=True).cast(str)).alias("case_id")
    table.refuse(~ids.is_first_distinct(), lambda row: f"case {ids[row]} is repeated.")
    return ids.alias("case_id")


def _rows(table: Table, *columns: pl.Series, used: pl.Series | bool = True) -> pl.DataFrame:
    """The given columns, with those that any table of cases may have."""
    ids = _ids(table)
    frame = pl.DataFrame([ids, *columns, table.text("note"), *weights(table, used)])
    group = table.text("group").fill_null(table.text("task_id"))
    if group.count():
        return frame.with_columns(group=("group " + group).fill_null("case " + ids))
    return frame


def _cases(table: Table, unnamed: str = ROW) -> list[Case]:
    question, answer = (table.text(name).fill_null("") for name in ("question", "answer"))
    optional = table.text("context"), table.text("other_answer")
    return list(map(Case, _ids(table, unnamed), question, answer, *optional))


def _passes(table: Table) -> pl.Series:
    """Raises InputError for scores, whose 1 would be read as a pass. A stray number is an error."""
    if example := _holds_scores(table, "judge"):
        raise InputError(
            f"{table.path}: the column judge looks like scores, such as {example}. "
            "Turn them into pass and fail at your threshold."
        )
    return _verdicts(table, "judge", PASS_OR_FAIL, pl.Boolean())


def _holds_scores(table: Table, column: str) -> str | None:
    """One of its numbers, if a column has more than a few besides 0 and 1."""
    verdicts, said = _verdicts(table, column, PASS_OR_FAIL, pl.Boolean()), table.text(column)
    numbers = said.filter(verdicts.is_null() & said.str.contains(r"^-?[\d.,]*\d(/\d+|%)?$"))
    return numbers[0] if len(numbers) > max(1, _STRAY_NUMBERS * said.count()) else None


def _verdicts(table: Table, name: str, meanings: Mapping[str, Any], kind: pl.DataType) -> pl.Series:
    """Unlike a label, a verdict that cannot be read is no fault of the file. It is null."""
    words = table.text(name).str.to_lowercase().str.replace_all(DECORATION, "")
    return words.replace_strict(dict(meanings), default=None, return_dtype=kind)


def _reasons(table: Table, *verdicts: pl.Series) -> pl.Series:
    """The judge's reasons, or in their place the text that stood for a verdict."""
    reasons = table.text("reason")
    for verdict in verdicts:
        unread = "Unreadable verdict: " + table.text(verdict.name).set(verdict.is_not_null(), None)
        reasons = unread.fill_null(reasons)
    return reasons.alias("reason")
