"""What was found in the traffic, and what could not be told, in words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from runoff_traces.base.errors import counted, listed
from runoff_traces.base.findings import Finding, blocking, note, warning
from runoff_traces.format.structure import FoundTask
from runoff_traces.traffic.prompts import Prompt, last_asked
from runoff_traces.traffic.roles import Roles
from runoff_traces.traffic.trials import Trial

_GIVE_TASKS: Final = "Give the task file to `runoff grade` with `tasks`."
_NAME_VERIFIER: Final = "name it to `runoff grade` with `verifier_model`."


def summary(requests: int, tasks: Sequence[FoundTask]) -> Finding:
    """As in "960 requests: 60 tasks x 8 candidates, each with one verification."."""
    said = f"{counted(requests, 'request')}: "
    candidates = [candidate for task in tasks for candidate in task.candidates]
    if not candidates:
        return note("found_tasks", f"{said}no task was found among them.", 0)
    pools = [len(task.candidates) for task in tasks]
    said += f"{counted(len(tasks), 'task')} x {_from_to(pools, 'candidate')}"
    turns = [sum(turn.attempt == 1 for turn in one.turns) for one in candidates]
    if max(turns) > 1:
        said += f" of {_from_to(turns, 'turn')}"
    if arms := list(dict.fromkeys(one.arm for one in candidates if one.arm)):
        said += f" in {counted(len(arms), 'arm')} ({listed(arms)})"
    verifications = [len(one.verifications) for one in candidates]
    if set(verifications) == {1}:
        said += ", each with one verification"
    elif min(verifications):
        said += f", each with {_from_to(verifications, 'verification')}"
    elif verified := sum(map(bool, verifications)):
        said += f", {verified:,} of them verified"
    steps = [one.turns for one in candidates]
    steps += [step.turns for one in candidates for step in one.verifications]
    placed = {turn.request: turn.attempt for step in steps for turn in step}
    if retries := sum(attempt > 1 for attempt in placed.values()):
        said += f", with {counted(retries, 'retry', 'retries')}"
    if others := requests - len(placed):
        said += f", and {counted(others, 'request')} in no task"
    return note("found_tasks", f"{said}.", len(tasks))


def _from_to(counts: Sequence[int], noun: str) -> str:
    most = counted(max(counts), noun)
    return most if min(counts) == max(counts) else f"{min(counts):,} to {most}"


def about_turns(candidates: Sequence[Trial], examples: Sequence[str]) -> Iterator[Finding]:
    if examples:
        yield blocking(
            "ambiguous_turns",
            f"{counted(len(examples), 'request')} began with another request and its reply, and "
            "may be further turns of it or few-shot prompts.",
            len(examples),
            fix=_GIVE_TASKS,
        )
    if count := sum(trial.branches for trial in candidates):
        yield warning(
            "branching_conversations",
            f"In {counted(count, 'candidate')}, one reply was continued in several ways. Each "
            "pays for all of its branches, and answers with the last.",
            count,
            fix=f"If the branches went to a judge, {_NAME_VERIFIER}",
        )
    if changed := [trial for trial in candidates if trial.first.model != trial.last.model]:
        models = sorted({str(trial.last.model) for trial in changed})
        yield warning(
            "turns_change_model",
            f"In {counted(len(changed), 'candidate')}, the last turn went to another model "
            f"({listed(models)}), whose reply is taken as the output.",
            len(changed),
            models,
            fix=f"If that model is a judge, {_NAME_VERIFIER}",
        )


def about_roles(roles: Roles, *, knows_tasks: bool) -> Iterator[Finding]:
    if count := _requests(roles.comparing):
        yield warning(
            "ambiguous_verifications",
            f"{counted(count, 'request')} quoted several replies to one question, as when a judge "
            "compares them. They are in the ledger, and in no policy.",
            count,
            fix=None if knows_tasks else f"If the others are references: {_GIVE_TASKS}",
        )
    named = [prompt for prompt in roles.unclear if prompt.is_for_verifier]
    if count := _requests(named):
        yield warning(
            "verifications_without_candidate",
            f"{counted(count, 'request')} to the verifier quoted no reply that shows which "
            "candidate was meant. They are in the ledger, and in no policy.",
            count,
            fix=None if knows_tasks else _GIVE_TASKS,
        )
    unnamed = [prompt for prompt in roles.unclear if not prompt.is_for_verifier]
    if count := _requests(unnamed):
        yield warning(
            "possible_verifications",
            f"{counted(count, 'request')} to {_models(unnamed)} quoted an earlier reply but not "
            "its question. They are in the ledger, and in no policy.",
            count,
            fix=f"If that model is a judge, {_NAME_VERIFIER}",
        )
    by_chance = [one.prompt for one in roles.verifying if one.may_be_chance]
    if count := _requests(by_chance):
        yield warning(
            "doubtful_verifications",
            f"{counted(count, 'request')} to {_models(by_chance)} counted as verifications, but "
            "few tasks have any, so they may quote a short reply only by chance.",
            count,
            fix=f"If that model is a judge, {_NAME_VERIFIER}" if knows_tasks else _GIVE_TASKS,
        )
    if count := _requests(roles.stray):
        yield warning(
            "requests_without_task",
            f"{counted(count, 'request')} to {_models(roles.stray)} quoted no task's input, or "
            "one that tasks with different references share. They are in the ledger, and in no "
            "policy.",
            count,
            fix=f"Check that `tasks` has the inputs as they were sent. If a model is a judge, "
            f"{_NAME_VERIFIER}",
        )


def about_graders(graders: Sequence[Prompt]) -> Iterator[Finding]:
    if count := _requests(graders):
        yield note(
            "judge_sees_reference",
            f"{counted(count, 'request')} to {_models(graders)} quoted the task's reference, which "
            "no policy may see. They are in the ledger, and in no policy.",
            count,
        )


def about_known_tasks(pools: dict[str, list[Prompt]], planned: int) -> Iterator[Finding]:
    if reworded := [name for name, pool in pools.items() if len(pool) > 1]:
        yield warning(
            "several_wordings",
            f"{counted(len(reworded), 'task')} had requests in several wordings, which all count "
            f"as candidates: {listed(reworded)}.",
            len(reworded),
            reworded,
            fix=f"If some went to a judge, {_NAME_VERIFIER}",
        )
    if unsure := [name for name, pool in pools.items() if any(p.quotes_several for p in pool)]:
        yield warning(
            "several_inputs_quoted",
            f"The requests of {counted(len(unsure), 'task')} quoted other tasks' inputs too, and "
            f"were given to the one that they quote last: {listed(unsure)}.",
            len(unsure),
            unsure,
            fix="If that is wrong, make each input in `tasks` the whole of what was asked.",
        )
    if missing := planned - len(pools):
        said = f"No request was found for {missing:,} of the {counted(planned, 'task')} given."
        yield note("tasks_not_asked", said, missing)


def about_guessed_tasks(
    generating: Sequence[Prompt], tasks: Sequence[FoundTask]
) -> Iterator[Finding]:
    bare = [task.id for task in tasks if not any(one.verifications for one in task.candidates)]
    if 0 < len(bare) < len(tasks):
        yield warning(
            "tasks_without_verification",
            f"{counted(len(bare), 'task')} had no verification, unlike the others, and may be a "
            f"judge's prompts that were not recognised: {listed(bare, 3)}.",
            len(bare),
            bare,
            fix=_GIVE_TASKS,
        )
    asked = Counter(last_asked(prompt.first) for prompt in generating)
    if len(asked) > 1 and (count := len(generating) - len(asked)):
        yield warning(
            "reworded_tasks",
            f"{counted(count, 'task')} asked an earlier task's question with other instructions or "
            "tools, and may be the same task.",
            count,
            fix=_GIVE_TASKS,
        )


def _requests(prompts: Iterable[Prompt]) -> int:
    trials = (trial for prompt in prompts for trial in prompt.trials)
    return len({turn.request for trial in trials for turn in trial.turns})


def _models(prompts: Iterable[Prompt]) -> str:
    return listed(sorted({prompt.first.model or "a model" for prompt in prompts}), 3)
