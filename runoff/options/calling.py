"""The options of every command that makes calls, or records them."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from runoff.options.declare import File, Flag, only, switch
from runoff.options.load import ScaleOptions
from runoff.options.values import pairs, seconds
from runoff_traces.format.scale import as_scale

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import SpanProcessor
    from opentelemetry.trace import TracerProvider

    from runoff_exporters.destination import Destination
    from runoff_harness.spec.options import Options


def _destination(flag: str = "", url: str | None = None) -> "Destination | None":
    from runoff_exporters.destination import find_destination

    return find_destination(url)


class CopyOptions(TypedDict, total=False):
    # In Python the standard variables do not count, as they may be meant for the program's spans.
    otlp: Annotated[
        "str | Destination | None",
        Flag(
            "Also send the spans to the Collector at this address.",
            "URL",
            parse=_destination,
            absent=_destination,
        ),
    ]


class FrozenPriceOptions(TypedDict, total=False):
    prices: Annotated[
        File | None, Flag("A price file to freeze in the run. Default: list prices.", "F", Path)
    ]


class ContentOptions(TypedDict, total=False):
    record_content: Annotated[bool, switch("Put the prompts and the full outputs on the spans.")]


class SpanOptions(ContentOptions, CopyOptions, FrozenPriceOptions, total=False):
    span_processors: Annotated[
        "Sequence[SpanProcessor] | None",
        Flag("OpenTelemetry span processors, which get each span redacted.", kind=None),
    ]
    tracer_provider: Annotated[
        "TracerProvider | None",
        Flag("Also show the spans in this provider's traces, under the current span.", kind=None),
    ]


class MetaOptions(TypedDict, total=False):
    meta: Annotated[
        Mapping[str, object] | None,
        Flag("Notes of your own to keep in run.json.", "KEY=VALUE", list[str], parse=pairs),
    ]


class FolderOptions(MetaOptions, ScaleOptions, total=False):
    outputs: Annotated[
        bool,
        switch(
            "Keep the full outputs, which resuming, grading and rescoring need.",
            default=True,
            typed_help="Keep no outputs. The run cannot then be resumed, graded or rescored.",
        ),
    ]


class DirectoryOptions(TypedDict, total=False):
    output_dir: Annotated[
        File | None, Flag("The run's folder. Default: a new one in runs/.", "D", Path)
    ]


class ResumeOptions(DirectoryOptions, total=False):
    resume: Annotated[
        bool,
        switch("Continue the run in `output_dir`, or extend it to more candidates, tasks or arms."),
    ]


class AttemptOptions(TypedDict, total=False):
    timeout: Annotated[
        float | None,
        Flag(
            "Give up on a call after this many seconds. Default: after 30 minutes without "
            "progress.",
            "T",
            typed_help="Give up on a call after this long, such as 30s or 500ms. Default: "
            "after 30 minutes without progress.",
            parse=seconds,
        ),
    ]
    retries: Annotated[
        int,
        Flag("How often to try again after a failure that may pass.", "N", int, default=2),
    ]


class LimitOptions(TypedDict, total=False):
    concurrency: Annotated[
        int | None,
        Flag(
            "The most calls in flight. Default: in a run, calls over HTTP find their own level, "
            "up to 256, and other work gets 16, or n if that is more.",
            "N",
            int,
        ),
    ]
    rate_limit: Annotated[float | None, Flag("The most calls to start in a minute.", "N", float)]
    max_cost: Annotated[
        Decimal | str | float | None,
        Flag("Start no call that could take the cost past this many dollars.", "USD"),
    ]
    allow_overshoot: Annotated[
        bool, switch("Accept `max_cost` although some calls have no bound on their cost.")
    ]


class CallingOptions(LimitOptions, AttemptOptions, SpanOptions, total=False):
    max_pause: Annotated[
        float | None,
        Flag(
            "How many seconds to wait for an outage to end. Default: 900.",
            "T",
            typed_help="How long to wait for an outage to end. Default: 15m.",
            parse=seconds,
        ),
    ]
    verbose: Annotated[bool, switch("Log every call to stderr.")]


class _HarnessOptions(CallingOptions, FolderOptions, ResumeOptions):
    pass


def harness_options(options: Mapping[str, Any]) -> "Options":
    """Those of the options that the harness takes, checked. Raises InputError for a bad value."""
    from runoff_harness.spec.options import Listeners, Options

    given: dict[str, Any] = dict(only(_HarnessOptions, options))
    given.pop("output_dir", None)
    given["quality_scale"] = as_scale(given.get("quality_scale"))
    processors, provider = given.pop("span_processors", None), given.pop("tracer_provider", None)
    given["listeners"] = Listeners(processors or (), provider)
    otlp = given.pop("otlp", None)
    destination = _destination(url=otlp) if isinstance(otlp, str) else otlp
    return Options(destination=destination, **{k: v for k, v in given.items() if v is not None})
