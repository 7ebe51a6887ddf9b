"""What reached an OTLP endpoint."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from runoff.views.model import Block, Headline, NextStep, view
from runoff_exporters.delivery import Delivery
from runoff_traces.base.findings import warning


@view.register
def delivery_view(delivery: Delivery) -> Iterator[Block]:
    yield Headline(delivery.summary())
    if not delivery.complete:
        yield "Sending again is safe: a span that arrives twice is counted once."
    yield from _link(delivery, delivery.link)


def copy_view(delivery: Delivery, link: str | None, folder: Path) -> Iterator[Block]:
    """The closing lines of a run that sent a copy of its spans."""
    if delivery.complete:
        yield delivery.summary()
    else:
        yield warning("copy_incomplete", delivery.summary(), delivery.spans - delivery.delivered)
        command = shlex.join(["runoff", "send", str(folder), "--otlp", delivery.endpoint])
        yield NextStep("The run folder has every span. To make up", command)
    yield from _link(delivery, link)


def _link(delivery: Delivery, link: str | None) -> Iterator[Block]:
    if link and delivery.delivered:
        yield NextStep("In Jaeger", link)
