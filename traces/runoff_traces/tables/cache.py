"""Large recordings kept as tables in the user's cache folder, so that the next read is quick.

The key holds each file's change time and inode, which no ordinary program can set, so a changed
file is never served stale. `RUNOFF_CACHE` names another folder, or is `off`.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec
import platformdirs
import polars as pl

from runoff_traces.base.workers import map_frames, on_threads
from runoff_traces.tables.assembly import conform
from runoff_traces.tables.schema import CALLS, CANDIDATES, LABELS, SCORES, TASKS, Origin, Recording

SMALLEST_BYTES: Final = 16 << 20
MOST_BYTES: Final = 4 << 30
_OF_TASKS: Final = {"calls": CALLS, "candidates": CANDIDATES, "scores": SCORES}
_TABLES: Final = {**_OF_TASKS, "tasks": TASKS, "labels": LABELS}


def cached(files: Sequence[Path], request: object, read: Callable[[], Recording]) -> Recording:
    """What `read` gives for these files. `request` is whatever else its result depends on."""
    home = os.environ.get("RUNOFF_CACHE") or platformdirs.user_cache_path("runoff") / "recordings"
    key = None if home == "off" else _key(files, request)
    if key is None:
        return read()
    entry = Path(home, key)
    with suppress(OSError, pl.exceptions.PolarsError, msgspec.DecodeError):
        return _load(entry)
    recording = read()
    if _key(files, request) == key:
        with suppress(OSError, pl.exceptions.PolarsError):  # A full disk costs only the speed.
            _store(entry, recording)
    return recording


def _key(files: Sequence[Path], request: object) -> str | None:
    """None for files that are small, remote, or so fresh that a second change might not show."""
    if not all(isinstance(path, Path) for path in files):
        return None
    try:
        stats = [path.stat() for path in files]
    except OSError:  # Reading the file will say what is wrong.
        return None
    newest = max(stat.st_ctime_ns for stat in stats)
    tick_ns = 10**8 if newest % 10**9 else 2 * 10**9  # Some file systems count whole seconds.
    if sum(stat.st_size for stat in stats) < SMALLEST_BYTES or time.time_ns() - newest < tick_ns:
        return None
    stats += [path.stat() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    stamps = [(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    return hashlib.sha256(repr((request, files, stamps, pl.__version__)).encode()).hexdigest()


def _load(entry: Path) -> Recording:
    origin = msgspec.json.decode(
        (entry / "origin.json").read_bytes(), type=Origin, dec_hook=lambda _, text: Path(text)
    )
    stored = dict(zip(_TABLES, on_threads(pl.read_ipc, map(entry.joinpath, _TABLES)), strict=True))
    for name in _OF_TASKS:
        # A column that is chunked as the others are spares Polars from copying them all.
        chunks = map(stored["tasks"]["task_id"].gather, stored[name]["task"].get_chunks())
        stored[name] = stored[name].with_columns(pl.concat(chunks, rechunk=False))
    calls, candidates, scores, tasks, labels = (
        conform(stored[name], schema) for name, schema in _TABLES.items()
    )
    entry.touch()
    return Recording(
        tasks=tasks,
        candidates=candidates,
        scores=scores,
        calls=calls,
        labels=labels if stored["labels"].width else None,
        origin=origin,
    )


def _trimmed(recording: Recording, name: str) -> pl.DataFrame:
    """A table without what `_load` can put back. Its first column tells an empty one from none."""
    table: pl.DataFrame | None = getattr(recording, name)
    if table is None:
        return pl.DataFrame()
    first, *others = table.drop("task_id") if name in _OF_TASKS else table
    return pl.DataFrame([first, *(column for column in others if column.count())])


def _store(entry: Path, recording: Recording) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir(mode=0o700)  # Answers are in it.
        map_frames(lambda name: _trimmed(recording, name).write_ipc(draft / name), _TABLES, None)
        (draft / "origin.json").write_bytes(msgspec.json.encode(recording.origin, enc_hook=str))
        shutil.rmtree(entry, ignore_errors=True)
        draft.rename(entry)

    kept = 0
    entries = (path.parent for path in entry.parent.glob("[0-9a-f]" * 64 + "/origin.json"))
    for other in sorted(entries, key=lambda path: path.stat().st_mtime, reverse=True):
        kept += sum(path.stat().st_size for path in other.iterdir())
        if kept > MOST_BYTES:
            shutil.rmtree(other)
