"""What a page that is made for sharing leaves out: the folders of its author's machine.

Only paths that are known to be the inputs' or the models' are shortened. Nothing is searched for by
its look, so an answer or an id that looks like a path stays as it is.
"""

from collections.abc import Mapping
from pathlib import PurePath

from runoff.page.parts import Parts
from runoff.views.names import short_names
from runoff_traces.base.files import as_path


class Private:
    def __init__(self, parts: Parts) -> None:
        ledger, origin = parts.ledger, parts.ledger.origin
        models = [*ledger.by_model["model"].drop_nulls(), *ledger.by_arm["arm"].drop_nulls()]
        self._models = {name: end for name, end in short_names(models).items() if name != end}
        given = [*parts.paths, *(check.folder for check in parts.judges)]
        for part in origin.parts:
            given += [*part.sources, *map(str, part.files)]
        paths = {*given, *(str(as_path(path)) for path in given), *map(str, origin.label_files)}
        self._files = {path: PurePath(path).name or path for path in paths}

    def with_short_models(self, said: str) -> str:
        """For any sentence of Runoff's, since each may name a model."""
        return _replaced(said, self._models)

    def without_folders(self, said: str) -> str:
        """For a source's name, or a message about it."""
        return _replaced(said, self._files | self._models)


def _replaced(said: str, ends: Mapping[str, str]) -> str:
    for path in sorted(ends, key=len, reverse=True):
        said = said.replace(path, ends[path])
    return said
