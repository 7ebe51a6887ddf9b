"""The options of `serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

from runoff.options.calling import CallingOptions, MetaOptions
from runoff.options.declare import File, Flag, switch
from runoff.options.endpoint import EndpointOptions
from runoff.options.replay import ChoicesOptions, ScoreMaxOptions
from runoff.options.rotation import RotationOptions

if TYPE_CHECKING:
    from collections.abc import Sequence

    from opentelemetry.sdk.metrics.export import MetricReader

    from runoff_replay.policies.policy import Policy


class _Policy(TypedDict, total=False):
    policy: Annotated[
        "Policy | File | None",
        Flag("The policy to answer by: a file, or text such as vote:n=8.", "F"),
    ]
    n: Annotated[
        int | None,
        Flag("Draw this many candidates, and answer by their vote.", "N", int, name="-n"),
    ]
    fallback: Annotated[
        bool, switch("When the policy abstains, answer with the first reply and not with an error.")
    ]


class _Listening(TypedDict, total=False):
    host: Annotated[str, Flag("The address to listen on.", "H", default="127.0.0.1")]
    port: Annotated[int, Flag("The port to listen on. 0 is any free one.", "P", int, default=8100)]
    client_key_env: Annotated[
        str | None,
        Flag(
            "The environment variable with the key that clients must send. "
            "It is required unless `host` is a loopback address.",
            "NAME",
        ),
    ]
    workers: Annotated[int, Flag("How many processes answer requests.", "N", int, default=1)]
    max_queue: Annotated[
        int, Flag("How many requests may wait. Any more get HTTP 429.", "N", int, default=128)
    ]


class _Watching(TypedDict, total=False):
    metric_readers: Annotated[
        "Sequence[MetricReader] | None",
        Flag("OpenTelemetry metric readers that also get the server's metrics.", kind=None),
    ]
    log_format: Annotated[
        Literal["text", "json"],
        Flag("How each event is written to stderr.", None, Literal["text", "json"], default="text"),
    ]


class _Recording(TypedDict, total=False):
    record: Annotated[File | None, Flag("Record every request in this folder.", "DIR", Path)]
    keep_outputs: Annotated[bool, switch("Also store prompts and replies, which grading needs.")]
    explore: Annotated[
        float,
        Flag(
            "On this share of requests, draw the baseline's whole pool after answering.",
            "SHARE",
            float,
            default=0,
        ),
    ]


class ServeOptions(
    _Policy,
    ChoicesOptions,
    ScoreMaxOptions,
    _Listening,
    _Watching,
    _Recording,
    RotationOptions,
    EndpointOptions,
    CallingOptions,
    MetaOptions,
):
    pass
