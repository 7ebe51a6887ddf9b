"""The options of `send`."""

from typing import Annotated, TypedDict

from runoff.options.calling import ContentOptions
from runoff.options.declare import Flag
from runoff.options.load import NameOptions, PriceOptions


class _Target(TypedDict, total=False):
    otlp: Annotated[
        str | None,
        Flag("http://HOST:4318, or grpc://HOST:4317. Default: OTEL_EXPORTER_OTLP_ENDPOINT.", "URL"),
    ]


class SendOptions(_Target, ContentOptions, PriceOptions, NameOptions):
    pass
