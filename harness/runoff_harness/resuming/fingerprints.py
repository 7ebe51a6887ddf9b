"""`sources.json`: hashes of what an eval used, so that a resume notices any change to it."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

import msgspec

from runoff_harness.recording.extension import refusal
from runoff_harness.spec.file_reads import was_written, watching_reads
from runoff_harness.spec.origin import Origin
from runoff_traces.base.documents import decode
from runoff_traces.base.errors import InputError, listed
from runoff_traces.base.files import read_bytes, sha256, write_atomically
from runoff_traces.format import run_folder
from runoff_traces.format.run_folder import Sources

MOST_FILES: Final = 500
_LARGEST_HASHED: Final = 64 << 20  # Bytes. A larger file, such as a model's, is known by its size.
# A key may be replaced between a run and its resume, and a cache may grow.
_NOT_COMPARED: Final = re.compile(
    r"(^|/)\.[^./]|(\b|_)(keys?|apikey|token|secrets?|credentials?|cache)(\b|_)[^/]*$"
    r"|\.(pem|crt|env)$",
    re.I,
)


class Fingerprints:
    """Those of the run in a folder. Raises InputError if the eval differs from them."""

    def __init__(self, folder: Path, origin: Origin, task_file: Path | None) -> None:
        self._folder, self._origin, self._path = folder, origin, folder / run_folder.SOURCES
        self._skipped = {origin.file, task_file and task_file.absolute()}
        self._lock = threading.RLock()
        earlier = Sources()
        if self._path.exists() and (folder / run_folder.MANIFEST).exists():
            earlier = decode(read_bytes(self._path), Sources, self._path)
        values = origin.values()
        changed = [name for name, old in earlier.values.items() if values.get(name, old) != old]
        for name, old in earlier.files.items():
            if _fingerprint(origin.folder / name) not in (old, None):
                changed.append(name)
        if changed:
            raise refusal(folder, [f"{listed(changed)} changed"])
        self._files = dict(earlier.files)
        # A list that was empty when the run began is one that the eval fills, and no prompt.
        self._values = earlier.values if (folder / run_folder.MANIFEST).exists() else values
        for path in origin.files():
            self._add(path)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Save them, and add each file that the eval reads inside this block."""
        self._save()
        with watching_reads(self._note):
            yield

    def _note(self, path: Path) -> None:
        with self._lock:
            if self._add(path):
                with suppress(InputError):  # The eval's own open() must not fail for it.
                    self._save()

    def _add(self, path: Path) -> bool:
        """Whether that changed anything."""
        name = Path(os.path.relpath(path, self._origin.folder)).as_posix()
        if was_written(path):
            return self._files.pop(name, None) is not None
        if name in self._files or len(self._files) >= MOST_FILES or _NOT_COMPARED.search(name):
            return False
        if path in self._skipped or path.parent == self._folder.absolute():
            return False
        if (fingerprint := _fingerprint(path)) is None:
            return False
        self._files[name] = fingerprint
        return True

    def _save(self) -> None:
        if self._files or self._values or self._path.exists():
            content = msgspec.json.encode(Sources(files=self._files, values=self._values))
            write_atomically(self._path, msgspec.json.format(content) + b"\n")


def _fingerprint(path: Path) -> str | None:
    """None for a file that is gone, as a temporary one is. The eval fails if it needs it."""
    if not path.is_file():
        return None
    size = path.stat().st_size
    return sha256(path) if size <= _LARGEST_HASHED else f"{size} bytes"
