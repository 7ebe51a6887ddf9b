"""The options of `run` and `rescore`."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, TypedDict

from runoff.options.calling import CallingOptions, FolderOptions, ResumeOptions
from runoff.options.declare import File, Flag, switch
from runoff.options.endpoint import EndpointOptions
from runoff.options.load import ColumnOptions
from runoff.options.replay import ScoreMaxOptions
from runoff.options.values import items, whole_numbers
from runoff_traces.base.errors import InputError

if TYPE_CHECKING:
    from runoff_replay.policies.policy import Policy


def _shard(flag: str, text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r" *(\d{1,9}) */ *(\d{1,9}) *", text)):
        raise InputError(f"{flag} {text}: must be a shard and how many there are, as in 2/8.")
    return int(found[1]), int(found[2])


class _Sampling(TypedDict, total=False):
    n: Annotated[
        int | None, Flag("How many candidates to draw for each task and arm.", "N", int, name="-n")
    ]
    policy: Annotated[
        "Policy | File | None",
        Flag("Run a policy live, in place of `n`: its file, or text such as vote:n=8.", "POLICY"),
    ]
    time_at: Annotated[
        Sequence[int],
        Flag(
            "Also time some tasks with exactly this many candidates in flight.",
            "1,2,4",
            list[str],
            default=(),
            parse=whole_numbers,
        ),
    ]
    time_tasks: Annotated[int, Flag("How many tasks `time_at` times.", "N", int, default=20)]
    shard: Annotated[
        tuple[int, int] | None,
        Flag("Do only share I of N, where I may count from 0 or from 1.", "I/N", parse=_shard),
    ]
    arms: Annotated[
        str | Iterable[str] | None,
        Flag(
            "Draw only from these arms. Default: each of them.", "NAME,...", list[str], parse=items
        ),
    ]
    dry_run: Annotated[
        bool, switch("Make no call, and give the number of calls and the most that they can cost.")
    ]


class RunOptions(
    _Sampling,
    ScoreMaxOptions,
    ResumeOptions,
    CallingOptions,
    FolderOptions,
    ColumnOptions,
    EndpointOptions,
):
    pass


class RescoreOptions(CallingOptions, ColumnOptions):
    pass
