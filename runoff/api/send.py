"""Send saved traces to a Collector or Jaeger."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import polars as pl

from runoff.options.declare import File, with_options
from runoff.options.load import names_of
from runoff.options.send import SendOptions
from runoff_accounting.costs import priced
from runoff_accounting.tariffs import tariff_of
from runoff_exporters.delivery import Delivery, DeliveryError
from runoff_exporters.destination import find_destination
from runoff_exporters.saved import send_sources
from runoff_traces.base.documents import money_text
from runoff_traces.base.errors import InputError
from runoff_traces.tables.schema import Recording

__all__ = ["Delivery", "DeliveryError", "send"]


@with_options
def send(source: File | Sequence[File], **options: Unpack[SendOptions]) -> Delivery:
    """Send any source that has times to a Collector or to Jaeger.

    Spans go as they were saved. Other sources are restated as spans, with their cost as a tag.
    Labels are never sent, and a span that is sent twice is counted once.

    Args:
        source: A path, or several.

    Raises:
        DeliveryError: The endpoint did not acknowledge every span.
        InputError: The input is missing or malformed.
    """
    otlp, prices = options["otlp"], options["prices"]
    if (destination := find_destination(otlp)) is None:
        raise InputError('No endpoint is given. Pass one, as in `otlp="http://localhost:4318"`.')
    if isinstance(source, Recording):
        raise InputError("Pass the source's path: a loaded Recording no longer has its spans' ids.")
    paths = [source] if isinstance(source, str | os.PathLike) else source
    delivery = send_sources(
        [str(path) for path in paths],
        destination,
        names_of(options),
        lambda recording: _costs_usd(recording, Path(prices) if prices else None),
        with_content=options["record_content"],
    )
    if not delivery.complete:
        raise DeliveryError(delivery)
    return delivery


def _costs_usd(recording: Recording, prices: Path | None) -> pl.Series:
    tariff = tariff_of(recording, prices)
    units = priced(recording.calls, tariff).select(pl.when("cost_known").then("known_units"))
    amounts = [tariff.usd(u) if tariff and u is not None else None for u in units.to_series()]
    return pl.Series(list(map(money_text, amounts)), dtype=pl.String)
