"""The options of every command that reads a source."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

from runoff.options.declare import File, Flag
from runoff.options.values import as_list, milliseconds, pairs
from runoff_traces.base.errors import InputError
from runoff_traces.format.scale import as_scale
from runoff_traces.tables.mapping import Names

if TYPE_CHECKING:
    from concurrent.futures import Executor


def _cluster(address: str) -> AbstractContextManager["Executor | None"]:
    from runoff_traces.base.workers import cluster

    return cluster(address)


class ColumnOptions(TypedDict, total=False):
    map: Annotated[
        Mapping[str, str] | None,
        Flag(
            "Your own name for one of our columns or span attributes. A name with dots, such as "
            "reply.usage.tokens, is a path into nested JSON.",
            "OURS=THEIRS",
            list[str],
            parse=pairs,
        ),
    ]


class NameOptions(ColumnOptions, total=False):
    verifier_role: Annotated[
        str | Sequence[str] | None,
        Flag("The value of the mapped role that means verification.", "ROLE", list[str]),
    ]


class ScaleOptions(TypedDict, total=False):
    quality_scale: Annotated[
        str | tuple[float, float] | None,
        Flag(
            "The range of graded labels, such as 1..5. Default: the run's own, or 0..1.",
            "LOW..HIGH",
        ),
    ]


class LabelOptions(ScaleOptions, total=False):
    labels: Annotated[
        File | None, Flag("A file of labels, in place of the source's own.", "F", Path)
    ]


class LoadOptions(LabelOptions, NameOptions, total=False):
    since: Annotated[
        str | timedelta | datetime | None,
        Flag("Read only the tasks that began since then: 24h ago, or a date or time.", "WHEN"),
    ]
    executor: Annotated[
        "Executor | None",
        Flag(
            "Where to spread large work. The default is the cores of this machine.",
            "ADDRESS",
            name="--scheduler",
            typed_help="Spread large work over the Dask cluster at this address.",
            opens=_cluster,
        ),
    ]


class PriceOptions(TypedDict, total=False):
    prices: Annotated[File | None, Flag("A price file, in place of the source's own.", "F", Path)]


class ReadOptions(PriceOptions, LoadOptions):
    pass


def names_of(options: ColumnOptions) -> Names:
    return Names(
        dict(options.get("map") or {}),
        tuple(as_list(options.get("verifier_role"))),
        as_scale(options.get("quality_scale")),
    )


def since_ns(since: str | timedelta | datetime | None) -> int | None:
    """The Unix time that `since` stands for. A time without a zone is in this machine's."""
    if since is None:
        return None
    try:
        moment = _parsed_since(since) if isinstance(since, str) else since
        if isinstance(moment, timedelta):
            moment = datetime.now(UTC) - abs(moment)
        return min(max(0, round(moment.timestamp() * 10**6) * 1000), 2**63 - 1)
    except (InputError, ValueError, OverflowError, AttributeError):
        raise InputError(
            f"`since` is {since!r:.60}. It must be a duration with a unit, such as 24h or 7d, "
            "or a time such as 2027-01-31 or 2027-01-31T09:00Z."
        ) from None


def _parsed_since(text: str) -> timedelta | datetime:
    if "-" in text:
        return datetime.fromisoformat(text.strip())
    return timedelta(milliseconds=milliseconds("since", text))
