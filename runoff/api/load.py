"""Read a source."""

import os
from collections.abc import Sequence
from typing import TypeAlias, Unpack

from runoff.options.declare import File, with_options
from runoff.options.load import LoadOptions, names_of, since_ns
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import as_path
from runoff_traces.sources import begun_since, read_sources, with_labels
from runoff_traces.tables.schema import Recording

__all__ = ["Recording", "Source", "load"]

Source: TypeAlias = Recording | File | Sequence[File]


@with_options
def load(source: Source, **options: Unpack[LoadOptions]) -> Recording:
    """Read run folders, traces, candidate tables or other tools' results, in any format.

    Args:
        source: A path, several paths, or a Recording that is loaded already.

    Raises:
        InputError: The input is missing or malformed.
    """
    names = names_of(options)
    labels = as_path(options["labels"]) if options["labels"] else None
    since = since_ns(options["since"])
    if isinstance(source, Recording):
        if not labels and names.quality_scale not in (None, source.origin.quality_scale):
            raise InputError("The recording is loaded already. Pass `quality_scale` to `load`.")
        recording = with_labels(source, labels, names) if labels else source
        return recording if since is None else begun_since(recording, since)
    paths = [source] if isinstance(source, str | os.PathLike) else source
    return read_sources([str(path) for path in paths], names, labels, options["executor"], since)
