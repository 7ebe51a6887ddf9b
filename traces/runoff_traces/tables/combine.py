"""Several recordings as one: shards of a run, arms of one pool, or runs that are kept apart."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import msgspec
import polars as pl

from runoff_traces.base.errors import InputError, counted, listed
from runoff_traces.base.findings import Finding, blocking, distinct, gap, note
from runoff_traces.format.run_folder import Manifest, method_of
from runoff_traces.format.vocabulary import Outcome, Role
from runoff_traces.tables import schema as tables
from runoff_traces.tables.assembly import assemble, refuse
from runoff_traces.tables.mapping import Names
from runoff_traces.tables.parts import Part, grading_advice
from runoff_traces.tables.schema import Origin, Recording


def combine(name: str, runs: Mapping[str, Recording]) -> Recording:
    """`runs` are keyed by what a user would pass to read each alone."""
    recordings = _by_benchmark(list(runs.values()))
    origins = [recording.origin for recording in recordings]
    found = [finding for origin in origins for finding in origin.findings]
    if not any(recording.calls.height for recording in recordings):
        gaps = " ".join(str(finding) for finding in distinct(found) if finding.is_gap)
        raise InputError(f"{name}: holds no calls. {gaps}".strip())

    ids = pl.concat(recording.tasks["task_id"] for recording in recordings)
    repeated = ids.filter(ids.is_duplicated()).unique(maintain_order=True).to_list()
    arms = _as_arms(recordings) if repeated else None
    for shards in _shards_by_run(arms or recordings):
        found.extend(_missing_shards(name, shards))
    if len(recordings) == 1:
        return replace(recordings[0], origin=replace(origins[0], findings=distinct(found)))

    refusals = [origin.not_replayable for origin in origins if origin.not_replayable]
    if arms:
        recordings = arms
        found.extend(_about_arms(arms))
    elif repeated:
        recordings = [_renamed(r, task_suffix=f"@{n}") for n, r in enumerate(recordings, 1)]
        several = f"{len(runs)} runs of the same tasks ({listed(repeated, 3)}): {listed(runs)}"
        said = f"These are {several}. Each task has its run's number after an @."
        found.append(note("repeated_runs", said, len(runs), runs))
        refusals = [f"{name}: holds {several}. Pass one of them, or two to `runoff compare`."]
    elif not _are_shards(origins):
        found.append(note("several_sources", f"Read together: {listed(runs)}.", len(runs), runs))

    for recording in _without_answers(recordings):
        said = f"{recording.origin.name} has no answers, and the sources read with it have."
        fix = grading_advice([replace(p, sources=(p.name,)) for p in recording.origin.parts])
        found.append(blocking("some_sources_lack_answers", said, fix=fix or "Read it apart."))
        if recording.labels is None:  # Each of its candidates would count as a wrong one.
            refusals.append(f"{name}: {found[-1]}")

    origin = _joint_origin(name, [recording.origin for recording in recordings])
    origin = replace(origin, findings=distinct(found), not_replayable=next(iter(refusals), None))
    joined = concatenate(origin, recordings)
    return _with_tasks_merged(joined) if arms else joined


def concatenate(origin: Origin, recordings: Sequence[Recording]) -> Recording:
    """Join recordings of different tasks, in order."""
    offsets = list(accumulate((recording.tasks.height for recording in recordings), initial=0))

    def stacked(table: str, schema: pl.Schema) -> pl.DataFrame:
        frames: list[pl.DataFrame] = [getattr(recording, table) for recording in recordings]
        pairs = zip(frames, offsets, strict=False)
        renumbered = [frame.with_columns(pl.col("task") + offset) for frame, offset in pairs]
        return pl.concat(renumbered or [pl.DataFrame(schema=schema)], rechunk=False)

    labels = [recording.labels for recording in recordings if recording.labels is not None]
    return Recording(
        tasks=stacked("tasks", tables.TASKS),
        candidates=stacked("candidates", tables.CANDIDATES),
        scores=stacked("scores", tables.SCORES),
        calls=stacked("calls", tables.CALLS),
        labels=pl.concat(labels) if labels else None,
        origin=origin,
    )


def new_ids(part: Part) -> tuple[pl.Expr, pl.Expr]:
    """A part's task ids and candidate ids, as the whole recording has them."""
    task_id = pl.concat_str(pl.lit(part.task_prefix), "task_id", pl.lit(part.task_suffix))
    return task_id, pl.lit(part.candidate_prefix) + pl.col("candidate_id")


def _joint_origin(name: str, origins: Sequence[Origin]) -> Origin:
    thresholds = {origin.default_threshold for origin in origins}
    all_have_prices = all(origin.prices for origin in origins)
    scales = {origin.quality_scale for origin in origins if origin.quality_scale}
    if len(scales) > 1:
        raise InputError(
            f"{name}: the sources are graded on the scales {listed(map(str, sorted(scales)))}. "
            "Read them apart, or give one with `quality_scale`."
        )
    return Origin(
        name=name,
        quality_scale=next(iter(scales), None),
        kind="; ".join(dict.fromkeys(origin.kind for origin in origins)),
        prices=tuple(
            replace(prices, for_every_source=all_have_prices)
            for origin in origins
            for prices in origin.prices
        ),
        default_threshold=thresholds.pop() if len(thresholds) == 1 else None,
        manifests=tuple(manifest for origin in origins for manifest in origin.manifests),
        parts=tuple(part for origin in origins for part in origin.parts),
    )


def _are_shards(origins: Sequence[Origin]) -> bool:
    manifests = [manifest for origin in origins for manifest in origin.manifests]
    if len(manifests) < len(origins):
        return False
    return all(one.plan.shard and one.meta == manifests[0].meta for one in manifests)


def _renamed(recording: Recording, **affixes: Any) -> Recording:
    """`affixes` are the fields of Part that say what is added to ids."""
    parts = tuple(replace(part, **affixes) for part in recording.origin.parts)
    task_id, candidate_id = new_ids(Part(name="", format="", files=(), names=Names(), **affixes))

    repeats = recording.tasks.select(task_id="repeats").select(task_id).to_series()

    def renamed(table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(task_id=task_id, candidate_id=candidate_id)

    return Recording(
        tasks=recording.tasks.with_columns(task_id=task_id, repeats=repeats),
        candidates=renamed(recording.candidates),
        scores=renamed(recording.scores),
        calls=renamed(recording.calls),
        labels=None if recording.labels is None else renamed(recording.labels),
        origin=replace(recording.origin, parts=parts),
    )


def _by_benchmark(recordings: list[Recording]) -> list[Recording]:
    """Tools number each benchmark's questions from 0, so several need names in their ids."""
    names = [next((part.benchmark for part in r.origin.parts), None) for r in recordings]
    if len(set(names) - {None}) < 2:
        return recordings
    return [
        _in_benchmark(recording, name) if name else recording
        for recording, name in zip(recordings, names, strict=True)
    ]


def _in_benchmark(recording: Recording, name: str) -> Recording:
    def described(metadata: str) -> str:
        return msgspec.json.encode({"benchmark": name} | msgspec.json.decode(metadata)).decode()

    metadata = pl.Series(
        map(described, recording.tasks["metadata"].fill_null("{}")), dtype=pl.String
    )
    recording = replace(recording, tasks=recording.tasks.with_columns(metadata=metadata))
    return _renamed(recording, task_prefix=f"{name}/")


def _without_answers(recordings: Sequence[Recording]) -> list[Recording]:
    """Those that record no answers where others do. In a run, a missing answer is the model's."""
    silent = [one for one in recordings if not one.candidates["answer_key"].count()]
    if len(silent) == len(recordings):
        return []
    return [one for one in silent if not one.origin.manifests]


def _as_arms(recordings: Sequence[Recording]) -> list[Recording] | None:
    """Each recording with its model as its arm. None if one model was given a task twice.

    A live policy draws only as many candidates as it needs, so its run is no arm of a pool.
    """
    named = []
    for recording in recordings:
        if recording.tasks["policy"].count() or not (arms := _arm_names(recording)):
            return None
        if not recording.candidates["arm"].count():
            arm = pl.lit(arms[0], pl.Categorical)
            candidates = recording.candidates.with_columns(arm=arm)
            calls = recording.calls.with_columns(
                arm=pl.when(pl.col("launch").is_not_null()).then(arm)
            )
            recording = replace(recording, candidates=candidates, calls=calls)
        named.append(_renamed(recording, candidate_prefix=f"{arms[0]}/"))
    pools = pl.concat(r.candidates.select("task_id", "arm").unique() for r in named)
    return None if pools.is_duplicated().any() else named


def _about_arms(recordings: Sequence[Recording]) -> Iterator[Finding]:
    names = list(dict.fromkeys(arm for recording in recordings for arm in _arm_names(recording)))
    said = f"These sources share tasks, so each model is read as an arm: {listed(names)}."
    yield note("sources_as_arms", said, len(names), names)

    # A run's votes are by the hash of an answer's key, and any other source's are by its text.
    methods = {
        frozenset(repr(method_of(manifest)) for manifest in recording.origin.manifests)
        for recording in recordings
    }
    if len(methods) > 1:
        yield blocking(
            "arms_answered_differently",
            "These sources did not find their answers in the same way, so a vote across arms "
            "may not see that two answers are equal.",
            fix="Run `runoff grade` on each run with the same options. Read runs and tables apart.",
        )


def _arm_names(recording: Recording) -> list[str]:
    """Its own arms, or else the one model that generated its candidates."""
    if (arms := recording.candidates["arm"]).count():
        return arms.drop_nulls().unique(maintain_order=True).to_list()
    answered = recording.calls.filter(role=Role.GENERATION.value, outcome=Outcome.SUCCESS.value)
    for column in ("model", "requested_model"):
        if len(models := answered[column].drop_nulls().unique()) == 1:
            return models.to_list()
    return [part.model_in_path for part in recording.origin.parts if part.model_in_path]


def _with_tasks_merged(recording: Recording) -> Recording:
    """One task for each id, whose pool has the candidates of each source in turn."""
    tasks = recording.tasks
    for column in ("split", "group"):
        first = pl.col(column).drop_nulls().first().over("task_id")
        differs = f"task {{task_id}} is in one {column} in one source, and in another in the next"
        refuse(recording.origin.name, tasks, pl.col(column) != first, differs)
    merged = tasks.group_by("task_id", maintain_order=True).agg(
        pl.col("split", "group", "repeats", "metadata", "trace_id", "outside").drop_nulls().first(),
        pl.col("start_unix_ns").min(),
        pl.col("fan_out", "loop_lag_ms").max(),
        pl.col("whole").all(),
    )
    return assemble(
        recording.origin,
        tasks=merged,
        candidates=recording.candidates.drop("task", "launch"),
        scores=recording.scores.drop("task", "launch"),
        calls=recording.calls.drop("task", "launch"),
        labels=recording.labels,
    )


def _shards_by_run(recordings: Sequence[Recording]) -> Iterable[list[Manifest]]:
    """The shards of different arms are of different runs."""
    shards: dict[object, list[Manifest]] = {}
    for recording in recordings:
        arm = next((part.candidate_prefix for part in recording.origin.parts), "")
        shards.setdefault(arm, []).extend(recording.origin.manifests)
    return shards.values()


def _missing_shards(name: str, manifests: Sequence[Manifest]) -> Iterator[Finding]:
    plans = [manifest.plan for manifest in manifests if manifest.plan.shard]
    shards = [plan.shard for plan in plans if plan.shard]
    if not shards:
        return
    first, count = plans[0], shards[0][1]
    same = (first.n, first.policy, first.provenance)
    counts = {count for _, count in shards}
    if len(counts) > 1 or any((p.n, p.policy, p.provenance) != same for p in plans):
        raise InputError(
            f"{name}: these are shards of different runs. Their run.json plans differ."
        )
    found = Counter(index for index, _ in shards)
    if len(found) < count:
        missing = (f"{index}/{count}" for index in range(min(count, 10**6)) if index not in found)
        lacking = count - len(found)
        yield gap(
            "missing_shards", f"{counted(lacking, 'shard')} missing: {listed(missing)}.", lacking
        )
