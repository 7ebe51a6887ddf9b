"""What was found in the traffic, and what could not be told, in words."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from runoff_traces.base.errors import counted, listed
from runoff_traces.base.findings import Finding, blocking, note, warning
from runoff_traces.format.exchanges import Message
from runoff_traces.format.structure import FoundTask
from runoff_traces.traffic.prompts import Prompt, last_asked
from runoff_traces.traffic.quoting import spaced
from runoff_traces.traffic.replies import score_of
from runoff_traces.traffic.roles import Roles, Verifying, nearly_all
from runoff_traces.traffic.trials import Trial

_GIVE_TASKS: Final = "Give the task file to `runoff grade` with `tasks`."
_LEFT_OUT: Final = "Such a request is in the ledger, and in no policy."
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


def about_follow_ups(candidates: Sequence[Trial]) -> Iterator[Finding]:
    """A last turn that asks for the answer alone gets a number that the reply before it had."""
    rated = [
        one
        for one in candidates
        if len(one.last.messages) > len(one.first.messages) and one.last.messages[-1].role == "user"
        if score_of(one.reply) is not None
        if not _repeats(one.reply, spaced(one.last.messages[-2].text))
    ]
    if len(rated) > len(candidates) / 2:
        yield warning(
            "last_turn_may_rate",
            f"In {counted(len(rated), 'candidate')}, a follow-up got a new number, which is taken "
            "as the output. If it rates the reply before it, the answers are wrong.",
            len(rated),
        )


def about_roles(roles: Roles, *, knows_tasks: bool) -> Iterator[Finding]:
    if count := _requests(roles.comparing):
        yield warning(
            "ambiguous_verifications",
            f"{counted(count, 'request')} quoted several replies to one question, or a reply and "
            f"its reference. {_LEFT_OUT}",
            count,
        )
    if count := _requests(roles.grading):
        yield note(
            "judge_sees_reference",
            f"{counted(count, 'request')} to {_models(roles.grading)} quoted the task's reference, "
            f"which no policy may see. {_LEFT_OUT}",
            count,
        )
    if count := _requests(roles.informed):
        yield warning(
            "judge_sees_more",
            f"{counted(count, 'request')} to {_models(roles.informed)} quoted a reply beside text "
            f"that differs by task, which may be a reference or another reply. {_LEFT_OUT}",
            count,
            fix=f"If that model is a judge that could run in production, {_NAME_VERIFIER}",
        )
    named = [prompt for prompt in roles.unclear if prompt.is_for_verifier]
    if count := _requests(named):
        yield warning(
            "verifications_without_candidate",
            f"{counted(count, 'request')} to the verifier quoted no whole reply that shows which "
            f"candidate was meant. {_LEFT_OUT}",
            count,
            fix=None if knows_tasks else _GIVE_TASKS,
        )
    unnamed = [prompt for prompt in roles.unclear if not prompt.is_for_verifier]
    if count := _requests(unnamed):
        yield warning(
            "possible_verifications",
            f"{counted(count, 'request')} to {_models(unnamed)} quoted an earlier reply without "
            f"its question, or only a part of one. {_LEFT_OUT}",
            count,
            fix=f"If that model is a judge, {_NAME_VERIFIER}",
        )
    if count := _requests(roles.by_chance):
        yield warning(
            "doubtful_verifications",
            f"{counted(count, 'request')} to {_models(roles.by_chance)} held a short earlier "
            "reply, and too few did to tell whether they verify it or hold it by chance.",
            count,
            fix=f"If that model is a judge, {_NAME_VERIFIER}" if knows_tasks else _GIVE_TASKS,
        )
    if count := _requests(roles.stray):
        yield warning(
            "requests_without_task",
            f"{counted(count, 'request')} to {_models(roles.stray)} quoted no task's input, or "
            f"one that tasks with different references share. {_LEFT_OUT}",
            count,
            fix=f"Check that `tasks` has the inputs as they were sent. If a model is a judge, "
            f"{_NAME_VERIFIER}",
        )


def about_scores(verifying: Sequence[Verifying], candidates: Sequence[Trial]) -> Iterator[Finding]:
    pairs = [pair for one in verifying for pair in one.pairs]
    if unscored := [one for one, _ in pairs if one.reply and score_of(one.reply) is None]:
        yield warning(
            "verifications_without_score",
            f"{counted(len(unscored), 'request')} quoted a candidate's reply and gave no score. If "
            "they revise it, the first reply still counts as the candidate's output.",
            len(unscored),
            fix='A score is a reply that is a number, ends like "Score: 8", or is JSON with one.',
        )
    verified = {candidate for _, candidate in pairs}
    if verified and (count := sum(bool(one.reply) and one not in verified for one in candidates)):
        yield warning(
            "candidates_not_verified",
            f"{counted(count, 'candidate')} had no verification, unlike the others, as when equal "
            "replies are judged once. A policy that picks by score is replayed without theirs.",
            count,
        )
    echoes = [
        _repeats(trial.reply, one.reading.reply) for one in verifying for trial in one.prompt.trials
    ]
    if len({one.reading.reply for one in verifying}) > 1 and nearly_all(echoes):
        yield warning(
            "scores_repeat_answers",
            f"{counted(sum(echoes), 'score')} repeated a number of the reply that they are for, so "
            "those requests may extract its answer. If so, trust no policy that picks by score.",
            sum(echoes),
        )


def _repeats(reply: Message | None, earlier: str) -> bool:
    """Whether a reply is a number that an earlier, spaced text has too."""
    return bool(reply and score_of(reply) is not None and spaced(reply.text) in earlier)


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


def about_guessed_tasks(roles: Roles) -> Iterator[Finding]:
    asked = {last_asked(prompt.first) for prompt in roles.generating}
    repeats = len(roles.generating) - len(asked) if len(asked) > 1 else 0
    if count := max(repeats, len(roles.reworded)):
        yield warning(
            "reworded_tasks",
            f"{counted(count, 'task')} had an earlier task's question among other words or tools, "
            "and may be the same task, or a judge's prompt.",
            count,
            fix=_GIVE_TASKS,
        )
    elif len(asked) > 1 and nearly_all([len(one.trials) == 1 for one in roles.generating]):
        yield warning(
            "requests_not_repeated",
            "Hardly any request was sent twice. If a task's prompts differ, as by a counter or by "
            "their examples, each has been taken for a task.",
            len(asked),
            fix=_GIVE_TASKS,
        )


def _requests(prompts: Iterable[Prompt]) -> int:
    trials = (trial for prompt in prompts for trial in prompt.trials)
    return len({turn.request for trial in trials for turn in trial.turns})


def _models(prompts: Iterable[Prompt]) -> str:
    return listed(sorted({prompt.first.model or "a model" for prompt in prompts}), 3)
