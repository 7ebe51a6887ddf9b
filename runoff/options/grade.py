"""The options of `grade`."""

from runoff.options.endpoint import AnswerOptions
from runoff.options.load import NameOptions, ScaleOptions


class GradeOptions(AnswerOptions, NameOptions, ScaleOptions):
    pass
