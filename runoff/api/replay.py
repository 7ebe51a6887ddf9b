"""Replay policies on a recording."""

from typing import Unpack

from runoff.api.load import Source, load
from runoff.options.declare import File, only, with_options
from runoff.options.load import LoadOptions, ReadOptions
from runoff.options.replay import ReplayOptions, TaskOptions
from runoff.options.values import as_list
from runoff_accounting.tariffs import tariff_of
from runoff_replay.data.task_set import TaskSet, for_replay
from runoff_replay.engine.sweep import Sweep
from runoff_replay.policies.policy import Policy, rule_or_policy
from runoff_replay.policies.pool import Choice, Pool
from runoff_replay.policies.rule import Rule
from runoff_replay.policies.rules import PARAMETERS
from runoff_replay.replaying import replay as analysis
from runoff_replay.replaying.replay import Replay
from runoff_replay.trials.lineup import Grid
from runoff_traces.base.files import as_path, sha256

__all__ = ["Choice", "Policy", "Pool", "Replay", "Rule", "replay"]


@with_options
def replay(source: Source, **options: Unpack[ReplayOptions]) -> Replay:
    """What each policy would have answered, cost and taken, in a row for each.

    Args:
        source: A path, several paths, or a Recording that is loaded already.

    Raises:
        InputError: The input is malformed, or cannot replay a policy that was asked for.
    """
    grid = Grid(
        rules=[rule_or_policy(given) for given in as_list(options["policy"])],
        n=as_list(options["n"]),
        deadlines_ms=as_list(options["deadline_ms"]),
        scores=as_list(options["score"]),
        spare=as_list(options["spare"]),
        max_in_flight=options["max_in_flight"],
        score_max=options["score_max"],
        choices=options["choices"],
        parameters={name: options.get(name) for name in PARAMETERS},
    )
    sweep = Sweep(options["pools"], options["seed"], options["executor"])
    task_set = read_task_set(source, options)
    hashes = input_hashes(task_set, options["prices"])
    return analysis.replay(
        task_set,
        grid,
        sweep,
        input_sha256=hashes,
        decisions=options["decisions"],
        by=options["by"],
    )


def read_task_set(
    source: Source, options: ReadOptions, *, keeps_unlabelled: bool = False
) -> TaskSet:
    """The source's tasks, within `arms` and `labelled_only` where the command has those."""
    tasks = only(TaskOptions, options)
    recording = for_replay(load(source, **only(LoadOptions, options)))
    prices = as_path(options["prices"]) if options["prices"] else None
    return TaskSet.of(
        recording,
        tariff_of(recording, prices),
        arms=as_list(tasks.get("arms")),
        labelled_only=tasks.get("labelled_only", False),
        keeps_unlabelled=keeps_unlabelled,
    )


def input_hashes(task_set: TaskSet, prices: File | None) -> dict[str, str]:
    hashes = dict(task_set.origin.input_sha256)
    if prices:
        hashes["prices"] = sha256(as_path(prices))
    return hashes
