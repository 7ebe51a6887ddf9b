"""How a run or a rescoring went."""

import shlex
from collections.abc import Iterator

from runoff.views.model import Block, Headline, NextStep, view
from runoff.views.send import copy_view
from runoff.views.text import duration, usd
from runoff_harness.running.estimate import DryRun
from runoff_harness.running.summary import RunSummary
from runoff_traces.base.errors import counted, listed


@view.register
def run_view(run: RunSummary) -> Iterator[Block]:
    tasks = counted(run.planned_tasks - run.timing_samples, "task")
    if run.timing_samples:
        tasks += f" and {counted(run.timing_samples, 'timing sample')}"
    if run.ended == "finished":
        yield Headline(
            f"{'Rescored' if run.purpose == 'rescore' else 'Recorded'} {tasks} in {run.folder}."
        )
    else:
        yield Headline(f"Stopped at {run.finished_tasks:,} of {tasks}, because {run.reason}.")
    said = [f"{counted(run.attempts, 'call')} in {duration(run.wall_ms)}"]
    if run.concurrency > 1:
        said.append(f"up to {run.concurrency:,} at a time")
    fates = {"failed": run.failed_attempts, "cancelled": run.cancelled_attempts}
    said += [f"{count:,} {fate}" for fate, count in fates.items() if count]
    if run.labels:
        said.append(counted(run.labels, "label"))
    yield f"{', '.join(said)}."
    yield _spent(run)
    if run.delivery:
        yield from copy_view(run.delivery, run.link, run.folder)
    folder = shlex.quote(str(run.folder))
    if run.ended != "finished" and run.purpose == "rescore":
        yield "To go on, repeat the command."
    elif run.ended != "finished":
        yield NextStep("To go on, raise `max_cost` and add", f"--resume --output-dir {folder}")
    yield NextStep("The full account", f"runoff account {folder}")
    yield NextStep("What each policy does", f"runoff replay {folder}")


@view.register
def dry_run_view(plan: DryRun) -> Iterator[Block]:
    calls = f"{'up to ' if plan.is_live else ''}{counted(plan.calls, 'call')}"
    cost = "cost has no known bound"
    if plan.worst_case_usd is not None:
        cost = f"cost is at most {usd(plan.worst_case_usd)}"
    yield Headline(f"This run would make {calls} for {counted(plan.tasks, 'task')}. Their {cost}.")
    if plan.verifications:
        yield f"{plan.generations:,} generate a candidate, and {plan.verifications:,} verify one."
    yield "No call was made. Retries are not counted, and most replies stay well below their limit."


def _spent(run: RunSummary) -> str:
    spent, when = run.spent, "" if run.purpose == "run" else " this time"
    tokens = f"{spent.input_tokens:,} input and {spent.output_tokens:,} output tokens"
    if not spent.unknown_calls:
        return f"Spent {usd(spent.known_usd)}{when}, on {tokens}."
    why = f"the usage or the cost of {counted(spent.unknown_calls, 'call')} is unknown"
    if spent.unpriced_models:
        why = f"there is no price for {listed(spent.unpriced_models)} (see `prices`)"
    if spent.most_usd is not None:
        return f"Spent from {usd(spent.known_usd)} to {usd(spent.most_usd)}{when}, as {why}."
    if spent.known_usd:
        return f"Spent at least {usd(spent.known_usd)}{when}, as {why}."
    if spent.unpriced_models:
        return f"Used {tokens}{when}. Their cost is unknown, as {why}."
    return f"What was spent is unknown, as {counted(spent.unknown_calls, 'call')} gave no usage."
