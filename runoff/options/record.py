"""The options of `record` and of `record_program`."""

from typing import Annotated, TypedDict

from runoff.options.calling import DirectoryOptions, FolderOptions, FrozenPriceOptions, SpanOptions
from runoff.options.declare import Flag
from runoff.options.endpoint import AnswerOptions
from runoff.options.grade import TrafficOptions
from runoff.options.load import ColumnOptions
from runoff.options.rotation import RotationOptions


class RecordOptions(FolderOptions, SpanOptions, RotationOptions):
    pass


class _SendingOptions(TypedDict, total=False):
    # The standard variables do not count here, as they are meant for the program's own spans.
    otlp: Annotated[
        str | None, Flag("Afterwards, send the spans to the Collector at this address.", "URL")
    ]


class ProgramOptions(
    _SendingOptions,
    FolderOptions,
    FrozenPriceOptions,
    ColumnOptions,
    TrafficOptions,
    AnswerOptions,
    DirectoryOptions,
):
    pass
