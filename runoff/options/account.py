"""The options of `account`."""

from pathlib import Path
from typing import Annotated, TypedDict

from runoff.options.declare import File, Flag, switch
from runoff.options.load import ReadOptions


class _Deadlines(TypedDict, total=False):
    policies: Annotated[
        File | None,
        Flag("Deadlines to replay, as in policies.json. Default: the source's own.", "F", Path),
    ]
    score: Annotated[str | None, Flag("The score by which those deadlines pick.", "NAME")]
    decisions: Annotated[bool, switch("Keep each task's pick, even with more than ten deadlines.")]


class AccountOptions(_Deadlines, ReadOptions, total=False):
    by: Annotated[
        str | None,
        Flag(
            "Give figures for each value of this column or metadata of the tasks, or with "
            '"step" for each model and tool.',
            "COLUMN",
        ),
    ]
