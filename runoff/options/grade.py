"""The options of `grade`."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from runoff.options.declare import Flag
from runoff.options.endpoint import AnswerOptions
from runoff.options.load import NameOptions, ScaleOptions


class TrafficOptions(TypedDict, total=False):
    verifier_model: Annotated[
        str | Sequence[str] | None,
        Flag("Where tasks are found from requests: a model that only judges.", "M", list[str]),
    ]


class GradeOptions(AnswerOptions, TrafficOptions, NameOptions, ScaleOptions):
    pass
