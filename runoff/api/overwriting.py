"""Keep a result from being written over what it was made from."""

import os
from contextlib import suppress
from pathlib import Path

from runoff_traces.base.errors import InputError


def protect(output: str | os.PathLike[str] | None, *inputs: object) -> None:
    """Refuse, before any work, an output path that would replace an input or a run's own file.

    Inputs that are no paths, such as None, are passed over.
    """
    if output is None:
        return
    output = Path(output)
    taken = _is_recorded(output.resolve())
    if output.is_file() and not taken:
        from runoff_traces.sources import files_of

        named = [Path(name) for name in inputs if isinstance(name, str | os.PathLike)]
        for name in named:
            # It may be no source, such as a policy's text. If it is, reading it says what is wrong.
            with suppress(InputError, OSError):
                taken |= name.exists() and output.samefile(name)
                taken |= any(map(output.samefile, files_of(str(name))))
    if taken:
        raise InputError(f"{output}: is an input or part of a run. Choose another `output`.")


def _is_recorded(path: Path) -> bool:
    from runoff_traces.format import run_folder, service_folder

    if path.name == service_folder.MANIFEST:
        return path.exists()
    if path.name == service_folder.LOST:
        return service_folder.is_service(path.parent.parent)
    return run_folder.belongs_to_run(path)
