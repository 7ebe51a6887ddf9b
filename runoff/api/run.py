"""Record a run, with Runoff making the calls."""

from pathlib import Path
from typing import Any, Unpack

from runoff.options.calling import harness_options
from runoff.options.declare import with_options
from runoff.options.endpoint import options_used
from runoff.options.load import names_of
from runoff.options.run import RunOptions
from runoff.options.values import as_list
from runoff.render.progress import progress_bar
from runoff_harness.recording.opening import new_folder
from runoff_harness.running import runner
from runoff_harness.running.estimate import DryRun
from runoff_harness.running.jobs import Sampling
from runoff_harness.running.summary import RunSummary
from runoff_harness.spec.arms import only_arms
from runoff_harness.spec.eval_file import AnyEvaluation, load_evaluation
from runoff_harness.spec.evaluation import Arm, Evaluation, Task
from runoff_harness.spec.tasks import AnyTasks, Tasks
from runoff_traces.base.errors import InputError
from runoff_traces.format.run_folder import MANIFEST, read_manifest

__all__ = ["Arm", "DryRun", "Evaluation", "RunSummary", "Task", "run"]


@with_options
async def run(
    evaluation: AnyEvaluation | None = None,
    tasks: AnyTasks | None = None,
    **options: Unpack[RunOptions],
) -> Any:
    """Record `n` candidates for each task, or run a policy live, on asyncio or on trio.

    Args:
        evaluation: An eval file, a module or object with its functions, or an Evaluation.
            Without one, `base_url` and `model` say what to ask.
        tasks: A task file, or dicts with its columns.

    Returns:
        A RunSummary, whose `ended` is "stopped" if the run reached `max_cost`. With
        `dry_run=True`, a DryRun.

    Raises:
        RunError: The run stopped early, as when every call fails.
        WriteError: The run's files could not be written.
        InputError: The input is malformed, or an option is out of range.
    """
    if tasks is None:
        raise InputError("A run needs `tasks`: a task file, or dicts with an id and an input.")
    if evaluation is not None and (used := options_used(options)):
        raise InputError(f"`{used[0]}`: is for a run without an eval file. Give one or the other.")
    checked, policy = harness_options(options), options["policy"]
    if policy is not None:
        from runoff_replay.policies.policy import as_policy

        policy = as_policy(policy).stopping_at(options["score_max"])
    sampling = Sampling(
        n=options["n"],
        policy=policy,
        time_at=options["time_at"],
        time_tasks=options["time_tasks"],
        shard=options["shard"],
    )
    loaded = Tasks(tasks, names_of(options))
    folder = Path(options["output_dir"] or new_folder(resume=options["resume"]))
    if evaluation is None:
        from runoff.api.without_code import evaluation_of  # An eval file may need no client.

        references = loaded.distinct_references()
        frozen = _frozen(folder) if options["resume"] else None
        functions = evaluation_of(options, sampling.policy, references, frozen)
    else:
        functions = load_evaluation(evaluation)
    if options["arms"]:
        functions = only_arms(functions, as_list(options["arms"]))
    if options["dry_run"]:
        return runner.dry_run(functions, loaded, folder, sampling, checked)
    with progress_bar() as on_progress:
        return await runner.run(functions, loaded, folder, sampling, checked, on_progress)


def _frozen(folder: Path) -> dict[str, Any] | None:
    """A resumed run keeps its extractor and its grader, whatever the defaults are today."""
    return read_manifest(folder).plan.provenance if (folder / MANIFEST).exists() else None
