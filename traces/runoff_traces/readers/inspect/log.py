"""Inspect AI logs, through Inspect's own reader: samples are tasks, and epochs are candidates."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import msgspec
import polars as pl

from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.files import MAX_DOCUMENT_BYTES, read_bytes
from runoff_traces.base.findings import Finding, blocking, gap, note, warning
from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.vocabulary import DEFAULT_SCORE, Outcome, Role
from runoff_traces.readers.candidates import LONGEST_METADATA, MAX_SCORE_NAMES, score_name
from runoff_traces.readers.inspect import calls as inspect_calls
from runoff_traces.readers.inspect.scorers import grades
from runoff_traces.readers.reader import FileHead, Reader
from runoff_traces.tables.assembly import assemble
from runoff_traces.tables.content import Content
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.parts import Part, grading_advice
from runoff_traces.tables.schema import CALLS, CANDIDATES, SCORES, TASKS, Origin, Recording
from runoff_traces.usage.rows import Row

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample

NAME: Final = "Inspect AI log"
_DATED_YEARS: Final = range(1970, 2262)  # Those that fit in 64 bits of nanoseconds.


def _claims(file: FileHead) -> bool:
    if file.start.startswith(b"PK\x03\x04"):
        return file.path.suffix.lower() not in (".xlsx", ".ods", ".docx", ".numbers", ".zip")
    return file.opens_with("eval") or file.is_document_with("eval")


def _read(paths: Sequence[Path], names: Names) -> Iterator[Recording]:
    """A retry's log holds all that the earlier log of its task held, so only the newest is read."""
    attempts: dict[object, list[tuple[str, Recording]]] = {}
    for path in paths:
        log = _open(path)
        found = (log.eval.created, _recording(path, log, names))
        attempts.setdefault(log.eval.task_id or path, []).append(found)
    for logs in attempts.values():
        *earlier, newest = (recording for _, recording in sorted(logs, key=lambda log: log[0]))
        if earlier:
            files = [recording.origin.name for recording in earlier]
            said = (
                f"{newest.origin.name} takes the place of {listed(files, 3)}, from earlier tries "
                "at the same task. Calls that only those hold are not counted."
            )
            findings = (*newest.origin.findings, gap("earlier_logs", said, len(files), files))
            newest = replace(newest, origin=replace(newest.origin, findings=findings))
        yield newest


def _recording(path: Path, log: EvalLog, names: Names) -> Recording:
    """Scores are the numbers in the samples' metadata that differ between epochs, or are mapped.

    Epochs do not run together, so each candidate's times count from its own start.
    """
    every = sorted(log.samples or (), key=lambda sample: sample.epoch)
    samples = [sample for sample in every if not _is_invalidated(sample)]
    graded = grades(path, log, samples, names)
    score_keys = _score_keys(path, samples, names)

    candidates, scores, calls, labels = [], [], [], []
    for sample, answer, label in zip(samples, graded.answers, graded.labels, strict=True):
        ids = _ids(sample)
        own = [ids | call for call in inspect_calls.calls(path, sample, names)]
        candidates.append(ids | _candidate(sample, answer, own))
        scores += [ids | _score(sample, name, key, own) for name, key in score_keys.items()]
        calls += own
        if label is not None:
            labels.append(ids | {"quality": label})
    for sample in filter(_is_invalidated, every):  # They were paid for, but are no candidates.
        unused = {"task_id": str(sample.id), "role": None, "verifier": None}
        calls += [call | unused for call in inspect_calls.calls(path, sample, names)]

    part = Part(
        name=str(path),
        format=NAME,
        files=(path,),
        names=names,
        sources=(str(path),),
        benchmark=_benchmark(log),
        has_outputs=True,
        has_references=any(sample.target for sample in samples),
    )
    findings = [*_gaps(log, calls), *graded.findings]
    if invalidated := len(every) - len(samples):
        said = (
            f"Left out because they are marked invalid in Inspect: {counted(invalidated, 'epoch')}."
        )
        findings.append(note("invalidated_samples", said, invalidated))
    if graded.leaking_scorer:
        findings.append(_no_votes(graded.leaking_scorer, part, has_scores=bool(score_keys)))
    return assemble(
        Origin(name=str(path), kind=NAME, findings=tuple(findings), parts=(part,)),
        tasks=pl.DataFrame(list(_tasks(log)), schema=TASKS).drop("task", "whole"),
        candidates=pl.DataFrame(candidates, schema=CANDIDATES).drop("task"),
        scores=pl.DataFrame(scores, schema=SCORES).drop("task"),
        calls=pl.DataFrame(inspect_calls.with_unlogged_terms(calls), schema=CALLS).drop("task"),
        labels=pl.DataFrame(labels) if labels else None,
    )


def _content(part: Part) -> Content:
    log = _open(part.files[0])
    tasks, candidates, reasons = {}, [], []
    for sample in log.samples or ():
        if _is_invalidated(sample):
            continue
        ids, output = _ids(sample), sample.output.completion
        targets = [sample.target] if isinstance(sample.target, str) else sample.target
        reference = targets[0] if len(targets) == 1 else targets
        tasks[sample.id] = ids | {"input": _input(sample), "reference": reference or None}
        candidates.append(ids | {"output": output, "error": sample.error and sample.error.message})
        for name, score in (sample.scores or {}).items():
            if score.explanation and score.explanation != output:
                reasons.append(ids | {"name": name, "reason": score.explanation})
    return Content.of(list(tasks.values()), candidates, reasons)


def _ids(sample: EvalSample) -> Row:
    return {"task_id": str(sample.id), "candidate_id": str(sample.epoch)}


def _is_invalidated(sample: EvalSample) -> bool:
    return getattr(sample, "invalidation", None) is not None


def _input(sample: EvalSample) -> object:
    if isinstance(sample.input, str):
        return sample.input
    return [{"role": message.role, "content": message.text} for message in sample.input]


def _benchmark(log: EvalLog) -> str:
    """One task may be run with several arguments, and then has other samples under the same ids."""
    passed = getattr(log.eval, "task_args_passed", None) or {}
    arguments = ",".join(f"{name}={value}" for name, value in sorted(passed.items()))
    return f"{log.eval.task}({arguments})" if arguments else log.eval.task


def _tasks(log: EvalLog) -> Iterator[Row]:
    """A task's metadata is what its epochs have in common, and it began when the first did."""
    epochs: dict[object, list[EvalSample]] = {}
    for sample in log.samples or ():
        epochs.setdefault(sample.id, []).append(sample)
    for task_id, samples in epochs.items():
        shared = {
            key: value
            for key, value in samples[0].metadata.items()
            if isinstance(value, str | int | float) and len(str(value)) <= LONGEST_METADATA
            if all(sample.metadata.get(key) == value for sample in samples)
        }
        starts = [sample.events[0].timestamp for sample in samples if sample.events]
        seconds = [start.timestamp() for start in starts if start.year in _DATED_YEARS]
        yield {
            "task_id": str(task_id),
            "metadata": msgspec.json.encode(shared).decode() if shared else None,
            "start_unix_ns": round(min(seconds) * 10**6) * 1000 if seconds else None,
        }


def _no_votes(scorer: str, part: Part, has_scores: bool) -> Finding:
    """With no scores either, nothing is left to choose by, and any verdict would be empty."""
    said = (
        f"The scorer {scorer} chooses its answer by looking for the target in the output, so a "
        "vote on its answers would be reading the labels. No epoch has an answer to vote with."
    )
    found = warning if has_scores else blocking
    return found("answers_from_target", said, fix=grading_advice([part]))


def _open(path: Path) -> EvalLog:
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise InputError(
            f"{path}: reading an Inspect log needs an extra. In Runoff's folder, run: "
            "pip install '.[inspect]'"
        ) from None

    content = io.BytesIO(read_bytes(path))
    try:
        if is_archive := zipfile.is_zipfile(content):
            size = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
            if size > 4 * MAX_DOCUMENT_BYTES:
                raise ValueError(f"it expands past the limit of {4 * MAX_DOCUMENT_BYTES >> 30} GiB")
        content.seek(0)
        return read_eval_log(content, format="eval" if is_archive else "json")
    except Exception as error:  # Inspect lets through whatever its parsers raise.
        raise InputError(f"{path}: is not a readable Inspect log: {str(error)[:300]}") from None


def _score_keys(path: Path, samples: list[EvalSample], names: Names) -> dict[str, str]:
    """The metadata key of each score. What every epoch shares is the task's, not a score."""
    mapped = {name: key for ours, key in names.theirs.items() if (name := score_name(ours))}
    values: dict[str, set[tuple[object, float]]] = {}
    for sample in samples:
        for key, value in sample.metadata.items():
            if type(value) in (int, float) or (type(value) is bool and key in mapped.values()):
                values.setdefault(key, set()).add((sample.id, value))
    if unknown := [key for key in mapped.values() if key not in values]:
        raise InputError(
            f"{path}: no sample has the number {unknown[0]} in its metadata. "
            f"Likely keys: {listed(values, 12) or 'none'}."
        )
    varies = (key for key, seen in values.items() if len(seen) > len({task for task, _ in seen}))
    keys = mapped or {key: key for key in varies}
    if len(keys) > MAX_SCORE_NAMES:
        raise InputError(
            f"{path}: has over {MAX_SCORE_NAMES} scores, which is the limit. "
            'Name those that you need, as in `map={"score": "KEY"}`.'
        )
    return keys


def _candidate(sample: EvalSample, answer: str | None, calls: list[Row]) -> Row:
    ended = finish_reason(sample.output.stop_reason) if sample.output.choices else None
    answer = None if sample.error else (answer or "").strip() or None
    return {
        "finish_reason": ended,
        "outcome": Outcome.FAILED if sample.error else Outcome.SUCCESS,
        "answer": answer,
        "answer_key": answer,
        **_times([call for call in calls if call["role"] is Role.GENERATION]),
    }


def _score(sample: EvalSample, name: str, key: str, calls: list[Row]) -> Row:
    """The log does not say which call gave a score, so each is charged for all verification."""
    value: Any = sample.metadata.get(key)
    verifications = [call for call in calls if call["role"] is Role.VERIFICATION]
    return {
        "name": name,
        "score": float(value) if isinstance(value, int | float) and math.isfinite(value) else None,
        "verifier": DEFAULT_SCORE if verifications else None,
        **_times(verifications or [call for call in calls if call["role"]]),
    }


def _times(calls: list[Row]) -> Row:
    if not calls or any(call["end_ms"] is None for call in calls):
        return {}
    return {"start_ms": calls[0]["start_ms"], "end_ms": max(call["end_ms"] for call in calls)}


def _gaps(log: EvalLog, calls: list[Row]) -> Iterator[Finding]:
    if log.status != "success":
        said = f"The eval's status is {log.status}, so calls may be missing from its log."
        yield gap("run_not_finished", said)
    reported = sum(usage.output_tokens for usage in log.stats.model_usage.values())
    found = sum(call.get("output_tokens") or 0 for call in calls)
    if found < reported:
        said = f"Inspect counted {reported:,} output tokens, but the log's calls hold {found:,}."
        yield gap("missing_calls", said)


READER: Final = Reader(
    name=NAME,
    claims=_claims,
    read=_read,
    content=_content,
    companions=lambda name: r"(eval-set|listing|logs)\.json",
)
