"""The options of `replay`, and those that it shares with the other commands that replay."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

from runoff.options.declare import Flag, switch
from runoff.options.load import ReadOptions
from runoff.options.values import deadlines, items, whole_numbers
from runoff_traces.format.policy_text import is_text

if TYPE_CHECKING:
    from runoff_replay.policies.policy import Policy
    from runoff_replay.policies.settings import AnyRule

PoolKind = Literal["prefix", "all"]
POOLS_HELP = "Use each task's first n candidates (prefix), or the mean over every set of n (all)."
_SETTING = re.compile(r"\w+ *=")


def _rules_or_files(flag: str, values: Iterable[str]) -> list[str]:
    """Commas part rules and files, but also the settings of a policy such as vote:n=8,spare=2."""
    names: list[str] = []
    for item in items(flag, values):
        if names and _SETTING.match(item) and is_text(names[-1]):
            names[-1] += f",{item}"
        else:
            names.append(item)
    return names


class TaskOptions(TypedDict, total=False):
    arms: Annotated[
        str | Iterable[str] | None,
        Flag("Use only these arms. Default: each of them.", "NAME,...", list[str], parse=items),
    ]
    labelled_only: Annotated[
        bool, switch("Use the tasks whose answers all have labels, however few they are.")
    ]


class TaskSetOptions(TaskOptions, ReadOptions):
    pass


class ByOptions(TypedDict, total=False):
    by: Annotated[
        str | None,
        Flag("Give figures for each value of this column or metadata of the tasks.", "COLUMN"),
    ]


class SeedOptions(TypedDict, total=False):
    seed: Annotated[int, Flag("Decides the sampled orders and splits.", "N", int, default=0)]


class ScoreOptions(TypedDict, total=False):
    score: Annotated[
        str | Iterable[str] | None,
        Flag("Use only these scores. Default: each of them.", "NAME,...", list[str], parse=items),
    ]


class ThresholdOptions(TypedDict, total=False):
    threshold: Annotated[
        float | None,
        Flag("The lowest score that a rule with a threshold accepts.", "X", float),
    ]


class ChoicesOptions(TypedDict, total=False):
    choices: Annotated[
        int | None,
        Flag(
            "Ask for the candidates that start together in requests of up to K choices, so that "
            "the prompt is paid for once. Default: 1.",
            "K",
            int,
        ),
    ]


class ScoreMaxOptions(TypedDict, total=False):
    score_max: Annotated[
        float | None,
        Flag("The highest score that the verifier can give. Best-of-n stops there.", "X", float),
    ]


class _Rows(TypedDict, total=False):
    n: Annotated[
        int | Iterable[int] | None,
        Flag(
            "How many candidates a policy may draw. Default: 1, 2, 4 and so on.",
            "N,...",
            list[str],
            name="-n",
            parse=whole_numbers,
        ),
    ]
    policy: Annotated[
        "AnyRule | Policy | Path | Iterable[AnyRule | Policy | Path] | None",
        Flag(
            "Rules by name, your own rules, or whole policies. Default: each rule that fits.",
            "RULE,...",
            list[str],
            typed_help="Rules by name, policy files, or policies such as vote:n=8. "
            "Default: each rule that fits the data.",
            parse=_rules_or_files,
        ),
    ]
    deadline_ms: Annotated[
        float | Iterable[float | None] | None,
        Flag(
            "Deadlines in milliseconds, where None is no deadline.",
            "T,...",
            list[str],
            name="--deadline",
            typed_help="Deadlines, such as none,50ms,2s.",
            parse=deadlines,
        ),
    ]
    confidence: Annotated[
        float | None, Flag("How sure an adaptive vote must be to stop. Default: 0.95.", "P", float)
    ]
    window: Annotated[
        int | None,
        Flag("How many answers must agree to stop a vote in batches. Default: 4.", "N", int),
    ]
    finishers: Annotated[
        int | None, Flag("How many of the fastest answers get a vote. Default: 1.", "N", int)
    ]
    margin: Annotated[
        int | None, Flag("The lead in votes that stops a vote to a lead. Default: 3.", "N", int)
    ]
    score_temperature: Annotated[
        float | None,
        Flag("Lower values make a softmax vote trust the top score more. Default: 1.", "X", float),
    ]
    stop_at: Annotated[
        float | None, Flag("Best-of-n stops drawing once a score reaches this.", "X", float)
    ]
    spare: Annotated[
        int | Iterable[int] | None,
        Flag(
            "Candidates that a stopping rule keeps in flight beyond those that it is sure to "
            "need. They make it faster, and are paid for in full. Default: 0.",
            "N,...",
            list[str],
            parse=whole_numbers,
        ),
    ]
    max_in_flight: Annotated[
        int | None, Flag("The most candidates in flight together. 1 is one at a time.", "N", int)
    ]
    pools: Annotated[PoolKind, Flag(POOLS_HELP, kind=PoolKind, default="prefix")]
    decisions: Annotated[bool, switch("Keep each task's pick, even with more than 10,000 tasks.")]


class ReplayOptions(
    _Rows,
    ChoicesOptions,
    ScoreMaxOptions,
    ScoreOptions,
    ThresholdOptions,
    SeedOptions,
    ByOptions,
    TaskSetOptions,
):
    pass
