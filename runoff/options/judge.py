"""The options of the `judge` commands."""

from typing import Annotated, TypedDict

from runoff.options.calling import CallingOptions, ResumeOptions
from runoff.options.compare import GateKind
from runoff.options.declare import Flag, switch
from runoff.options.load import ColumnOptions, LabelOptions, NameOptions
from runoff_traces.base.errors import InputError


def _scale(flag: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(".."))
    except ValueError:
        raise InputError(f"{flag} {text}: write it as LOW..HIGH, such as 0..1.") from None
    return low, high


class _Bar(TypedDict, total=False):
    gate: Annotated[
        GateKind | None,
        Flag(
            "Hold each rate's 95% interval to the bar (bounds, the default), or its estimate.",
            kind=GateKind,
        ),
    ]
    bar: Annotated[float, Flag("What each rate must reach.", "X", float, default=0.8)]


class GateOptions(_Bar, total=False):
    min_fails: Annotated[
        int, Flag('How many labelled fails `gate="point"` asks for.', "N", int, default=8)
    ]


class _RunScores(TypedDict, total=False):
    threshold: Annotated[float | None, Flag("The lowest score of a run that passes.", "X", float)]
    score: Annotated[str | None, Flag("Which of a run's scores to use.", "NAME")]


class AgreementOptions(_RunScores, GateOptions, LabelOptions, NameOptions, total=False):
    scale: Annotated[
        tuple[float, float] | None,
        Flag("The range of the scores. One outside it is an error.", "LOW..HIGH", parse=_scale),
    ]


class SwapOptions(_Bar, ColumnOptions):
    pass


class LabellingOptions(_RunScores, ColumnOptions, total=False):
    seed: Annotated[int, Flag("Decides the sample and its order.", "N", int, default=0)]


class CheckOptions(GateOptions, ResumeOptions, CallingOptions, ColumnOptions, total=False):
    padding: Annotated[
        bool,
        switch(
            "Test whether padding an answer changes its verdict.",
            default=True,
            typed_help="Do not test whether padding an answer changes its verdict.",
        ),
    ]
