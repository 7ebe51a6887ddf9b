"""Look through a source."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from runoff.api.account import steps_with_tools
from runoff.api.load import Source, load
from runoff.options.declare import only, with_options
from runoff.options.load import LoadOptions, names_of
from runoff.options.show import ShowOptions
from runoff.options.values import as_list
from runoff_accounting.tariffs import tariff_of
from runoff_replay.policies.policy import Policy, rule_or_policy
from runoff_replay.showing import show as analysis
from runoff_replay.showing.candidates import one_task
from runoff_replay.showing.show import RunList, TaskList, WholeTask
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import as_path
from runoff_traces.sources import read_apart, read_content
from runoff_traces.tables.schema import Recording

__all__ = ["RunList", "TaskList", "WholeTask", "show"]


@with_options
def show(
    source: Source, task: str | int | None = None, **options: Unpack[ShowOptions]
) -> RunList | TaskList | WholeTask:
    """The runs in a folder, the tasks of a run, or one task with what a policy picked and why.

    Args:
        source: A path, several paths, or a Recording that is loaded already.
        task: The id of the task to show whole, with its input and its candidates' outputs.

    Raises:
        InputError: The input is malformed, or has no such task.
    """
    prices = as_path(options["prices"]) if options["prices"] else None
    if task is None and options["policy"]:
        raise InputError("`policy` explains the pick on one task. Name the task after the source.")
    if task is None and not isinstance(source, Recording) and not _narrows(options):
        paths = [str(path) for path in as_list(source)]
        runs = read_apart(paths, names_of(options), options["executor"])
        if len(runs) > 1:
            priced = {name: (run, tariff_of(run, prices)) for name, run in runs.items()}
            return analysis.run_list(", ".join(paths), priced)
        (source,) = runs.values()

    recording = load(source, **only(LoadOptions, options))
    tariff = tariff_of(recording, prices)
    if task is None:
        return analysis.task_list(recording, tariff)
    task_id = str(task)
    policies = list(_policies(recording, task_id, as_list(options["policy"])))
    content = read_content(recording, [task_id])
    whole = analysis.whole_task(recording, task_id, content, tariff, policies)
    return replace(whole, steps=steps_with_tools(one_task(recording, task_id), prices))


def _narrows(options: ShowOptions) -> bool:
    """Labels and a time are about tasks, so with either the runs are read as one."""
    return bool(options["labels"]) or options["since"] is not None


def _policies(
    recording: Recording, task_id: str, given: list[str | Policy | Path]
) -> Iterator[Policy]:
    for policy in map(rule_or_policy, given):
        if isinstance(policy, Policy):
            yield policy
        else:
            yield from analysis.on_whole_pool(recording, task_id, policy)
