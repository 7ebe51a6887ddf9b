"""Whether a process may begin or continue the run in a folder, and the `run.json` it writes."""

import datetime
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runoff_accounting.prices import Prices, read_prices
from runoff_exporters.destination import Destination
from runoff_harness.recording.extension import extended
from runoff_harness.redaction import Privacy
from runoff_harness.spec.options import Listeners, Options
from runoff_traces.base.errors import InputError, listed
from runoff_traces.format import run_folder
from runoff_traces.format.outputs import require_outputs
from runoff_traces.format.run_folder import Manifest, Plan, Segment
from runoff_traces.format.scale import Scale
from runoff_traces.format.vocabulary import FORMAT_VERSION


@dataclass(frozen=True, slots=True, kw_only=True)
class Opening:
    """How a process wants to write to a folder."""

    plan: Plan = field(default_factory=Plan)
    meta: Mapping[str, str] = field(default_factory=dict)
    quality_scale: Scale | None = None
    kind: str | None = None
    resume: bool = False
    rescoring: dict[str, Any] | None = None
    concurrency: int | None = None
    fan_out: int | None = None
    prices: Prices | None = None
    base_urls: Mapping[str, str] = field(default_factory=dict)
    destination: Destination | None = None
    listeners: Listeners = field(default_factory=Listeners)
    outputs: bool = True
    task_file: str | None = None
    task_columns: Mapping[str, str] = field(default_factory=dict)
    grown_from: str | None = None  # The hash of the run's earlier tasks, if these include them all.

    @classmethod
    def of(cls, options: Options, privacy: Privacy, **details: Any) -> "Opening":
        prices = options.prices
        if not isinstance(prices, Prices | None):
            prices = read_prices(Path(prices))
        meta = {str(key): str(text) for key, text in options.meta.items()}
        return cls(
            meta=privacy.redact_value(meta),
            quality_scale=options.quality_scale,
            resume=options.resume,
            prices=prices,
            destination=options.destination,
            listeners=options.listeners,
            outputs=options.outputs,
            **details,
        )


def new_folder(name: str = "run", *, resume: bool = False) -> Path:
    """A path under `runs/` that no other run has."""
    if resume:
        raise InputError("`resume=True` needs `output_dir`, the folder of the run to continue.")
    return Path("runs", f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


def next_manifest(folder: Path, opening: Opening) -> Manifest:
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    segment = Segment(
        number=1,
        purpose="run",
        started_at=now,
        concurrency=opening.concurrency,
        fan_out=opening.fan_out,
        task_file=opening.task_file,
        task_columns=dict(opening.task_columns),
    )
    wanted = Manifest(
        run_id=secrets.token_hex(8),
        plan=opening.plan,
        meta=dict(opening.meta),
        quality_scale=opening.quality_scale,
        segments=(segment,),
    )
    if not (opening.rescoring or (folder / run_folder.MANIFEST).exists()):
        _refuse_other_files(folder, opening.prices)
        return replace(wanted, kind=opening.kind or wanted.kind)
    if not (opening.resume or opening.rescoring):
        raise InputError(
            f"{folder}: already holds a run, which is never overwritten. "
            "Choose another folder, or continue it with `resume=True`."
        )
    earlier = run_folder.read_manifest(folder)
    require_outputs(folder)
    require_spans(folder, earlier.segments)
    if opening.resume:
        earlier = extended(folder, earlier, wanted, opening.grown_from)
    segment = replace(
        segment,
        number=earlier.segments[-1].number + 1,
        purpose="rescore" if opening.rescoring else "resume",
        rescoring=opening.rescoring,
    )
    return replace(earlier, format_version=FORMAT_VERSION, segments=(*earlier.segments, segment))


def require_spans(folder: Path, segments: Iterable[Segment]) -> None:
    """Without them, the calls that were paid for would seem never to have been made."""
    for segment in segments:
        if not (path := run_folder.span_file(folder, segment.number)).exists():
            raise InputError(f"{path}: no such file. If it was compressed or moved, put it back.")


def _refuse_other_files(folder: Path, prices: Prices | None) -> None:
    """A new run replaces no file. Empty ones are left by a process that was killed as it began."""
    names = [run_folder.LABELS, run_folder.OUTPUTS, run_folder.ANSWERS, run_folder.SOURCES]
    names += [run_folder.PROMPTS, "spans*.jsonl", "started*.jsonl", "traces.json"]
    if not _holds_prices(folder / run_folder.PRICES, prices):
        names.append(run_folder.PRICES)
    if taken := [path.name for name in names for path in folder.glob(name) if path.stat().st_size]:
        raise InputError(f"{folder}: already holds {listed(taken)}. Choose another folder.")


def _holds_prices(path: Path, prices: Prices | None) -> bool:
    try:
        return read_prices(path) == prices
    except InputError:
        return False
