"""From requests to tasks, candidates and verifications. It reads and writes no file."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from runoff_traces.base.errors import InputError, listed
from runoff_traces.format.exchanges import Exchange
from runoff_traces.format.finish_reasons import finish_reason
from runoff_traces.format.messages import digest
from runoff_traces.format.outputs import Output, Question
from runoff_traces.format.structure import FoundCandidate, FoundTask, FoundVerification, Structure
from runoff_traces.format.vocabulary import Role
from runoff_traces.tables.mapping import KnownTask
from runoff_traces.traffic import doubts
from runoff_traces.traffic.naming import arm_names, verifier_names
from runoff_traces.traffic.prompts import Prompt, TaskIndex, last_asked, prompts_of
from runoff_traces.traffic.replies import output_of, score_of
from runoff_traces.traffic.roles import Roles, roles_of
from runoff_traces.traffic.trials import Trial, trials_of

_Judged = dict[Trial, dict[str, list[Trial]]]  # Each candidate's verifications, by verifier.


@dataclass(frozen=True, slots=True)
class Found:
    structure: Structure
    outputs: list[Output]  # The texts, as the lines of a run's private file.


def find_tasks(
    exchanges: Iterable[Exchange],
    tasks: Sequence[KnownTask] = (),
    verifier_models: Sequence[str] = (),
) -> Found:
    """The structure of some requests, given in any order. docs/traffic.md has the rules.

    Raises InputError if no request, or every request, goes to one of `verifier_models`.
    """
    every = sorted(exchanges, key=lambda one: (one.start_ns, one.id))
    asking = [one for one in every if one.messages]
    verifying = _named_models(asking, verifier_models)
    index = TaskIndex(tasks)
    topics = index.topics(asking) if tasks else {}
    trials, examples = [], []
    for is_for_verifier in (False, True):  # A judge that goes on with a conversation is no turn.
        own = [one for one in asking if (one.model in verifying) is is_for_verifier]
        joined, unsure = trials_of(own, topics, knows_tasks=bool(tasks))
        trials += joined
        examples += unsure
    prompts = prompts_of(sorted(trials, key=lambda trial: trial.first.start_ns), verifying)
    if tasks:
        index.match(prompts)
    roles = roles_of(prompts, tasks)

    pools: dict[str, list[Prompt]] = defaultdict(list)
    for prompt in roles.generating:
        pools[tasks[prompt.task].id if isinstance(prompt.task, int) else _id(prompt)].append(prompt)
    writer = _Writer(roles, arm_names(pools.values()), trials)
    known = {task.id: task for task in tasks}
    found = tuple(writer.task(name, pool, known.get(name)) for name, pool in pools.items())
    candidates = [trial for prompt in roles.generating for trial in prompt.trials]
    findings = [
        doubts.summary(len(every), found),
        *doubts.about_turns(candidates, examples),
        *doubts.about_roles(roles, knows_tasks=bool(tasks)),
        *doubts.about_follow_ups(candidates),
        *doubts.about_scores(roles.verifying, candidates),
    ]
    if tasks:
        findings += doubts.about_known_tasks(pools, len(tasks))
    else:
        findings += doubts.about_guessed_tasks(roles)
    structure = Structure(
        tasks=found, findings=tuple(findings), verifier_models=tuple(verifier_models)
    )
    return Found(structure, writer.outputs)


def models_meant(name: str, models: set[str]) -> set[str]:
    """Either the user's name or a model's own may have a provider in front."""
    if name in models:
        return {name}
    bare = {name.partition("/")[2], name.partition(":")[2]}
    return {model for model in models if model in bare or model.rpartition("/")[2] == name}


def _named_models(exchanges: Sequence[Exchange], names: Sequence[str]) -> set[str | None]:
    models = {one.model for one in exchanges if one.model}
    named: set[str | None] = set()
    for name in names:
        if not (own := models_meant(name, models)):
            raise InputError(
                f"No request went to {name}, which `verifier_model` names. "
                f"They went to {listed(sorted(models), 10) or 'no named model'}."
            )
        named |= own
    if names and named == models:
        raise InputError(
            "Every request went to `verifier_model`, which leaves no candidates. Leave it out: a "
            "model that judges its own replies is known by what it quotes."
        )
    return named


def _id(prompt: Prompt) -> str:
    """The same for the same request in any run, so that two runs can be compared."""
    first = prompt.first
    messages = [(one.role, one.text, one.tool_calls) for one in first.messages]
    return digest([messages, first.tools, first.previous_id])


class _Writer:
    """Writes trials down as tasks, and collects their texts."""

    def __init__(self, roles: Roles, arms: dict[Trial, str], trials: Iterable[Trial]) -> None:
        self.outputs: list[Output] = []
        self._arms = arms
        # A trial that ends by calling one of these stopped before it had an answer.
        self._working_tools = {name for one in trials for name in one.tools_run}
        self._judged: _Judged = defaultdict(lambda: defaultdict(list))
        names = verifier_names(roles.verifying)
        for one in roles.verifying:
            for verification, candidate in one.pairs:
                self._judged[candidate][names[one, verification.first.model]].append(verification)

    def task(self, task_id: str, pool: Sequence[Prompt], known: KnownTask | None) -> FoundTask:
        trials = [trial for prompt in pool for trial in prompt.trials]
        trials.sort(key=lambda trial: trial.first.start_ns)
        question: Question | None = Question(last_asked(pool[0].first))
        if known:
            question = Question(known.input, known.metadata)
        numbers: Counter[Hashable] = Counter()
        candidates = []
        for trial in trials:
            arm = self._arms.get(trial)
            candidate = FoundCandidate(
                id=f"{arm}/{numbers[arm]}" if arm else str(numbers[arm]),
                turns=tuple(trial.turns),
                arm=arm,
                is_further_choice=trial.is_further_choice,
                finish_reason=finish_reason(trial.reply and trial.reply.finish_reason),
                verifications=tuple(_verifications(self._judged.get(trial, {}))),
            )
            candidates.append(candidate)
            self.outputs += self._texts(task_id, candidate, trial, question)
            numbers[arm] += 1
            question = None
        if known is None:
            return FoundTask(task_id, tuple(candidates))
        return FoundTask(task_id, tuple(candidates), known.split, known.group)

    def _texts(
        self, task_id: str, candidate: FoundCandidate, trial: Trial, question: Question | None
    ) -> Iterator[Output]:
        reply, messages = trial.reply, trial.last.messages
        if reply and any(call.name in self._working_tools for call in reply.tool_calls):
            messages = (*messages, reply)
            reply = None
        yield Output(
            task_id,
            candidate.id,
            trial.last.id[-16:],
            output=reply and output_of(reply),
            error=None if trial.reply else "The request failed.",
            question=question,
            arm=candidate.arm,
            finish_reason=candidate.finish_reason,
            prompt=[message.as_chat() for message in messages],
        )
        for verifier, (*_, last) in self._judged.get(trial, {}).items():
            if last.reply:
                yield Output(
                    task_id,
                    candidate.id,
                    last.last.id[-16:],
                    role=Role.VERIFICATION,
                    verifier=verifier,
                    reason=output_of(last.reply),
                )


def _verifications(judged: dict[str, list[Trial]]) -> Iterator[FoundVerification]:
    """A verifier that was asked several times gives the mean of its scores."""
    for verifier, trials in judged.items():
        scores = [score for trial in trials if (score := score_of(trial.reply)) is not None]
        turns = {turn.request: turn for trial in trials for turn in trial.turns}
        yield FoundVerification(verifier, tuple(turns.values()), fmean(scores) if scores else None)
