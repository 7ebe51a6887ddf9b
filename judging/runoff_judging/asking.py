"""Put questions to a judge through the harness, and read replies and cost from the record."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

from runoff_accounting.ledger import Totals, ledger
from runoff_accounting.tariffs import tariff_of
from runoff_harness.answers.errors import AbortedReply, UnusableReply
from runoff_harness.running.jobs import Sampling
from runoff_harness.running.runner import run
from runoff_harness.running.summary import OnProgress
from runoff_harness.spec.evaluation import Evaluation, Task
from runoff_harness.spec.functions import awaitable
from runoff_harness.spec.options import Options
from runoff_harness.spec.tasks import Tasks
from runoff_harness.usage.handle import AttemptHandle
from runoff_judging.cases import FORMAT_VERSION, Case, Verdict
from runoff_judging.judges import Judge, UnreadableVerdict, binary_verdict, pairwise_verdict
from runoff_judging.probes import Question, Replies, Reply
from runoff_traces.base.errors import InputError
from runoff_traces.format.outputs import Output, read_outputs
from runoff_traces.sources import read_sources
from runoff_traces.tables.mapping import Names

_SPELLED: Final[dict[object, object]] = {True: "pass", False: "fail"}


class Asked(NamedTuple):
    replies: Replies
    totals: Totals
    notes: tuple[str, ...]


async def ask(
    judge: Judge,
    questions: Sequence[Question],
    folder: Path,
    options: Options,
    on_progress: OnProgress | None = None,
) -> Asked:
    """Each question is a task of the run in `folder`.

    Raises InputError if the run stops short, or every call raised: neither shows how it judges.
    """
    tasks = Tasks([Task(question.id, question.case) for question in questions])
    with judge.importable():
        summary = await run(_evaluation(judge), tasks, folder, Sampling(n=1), options, on_progress)
    if summary.finished_tasks < summary.planned_tasks:
        raise InputError(
            f"{folder}: stopped after {summary.finished_tasks:,} of {summary.planned_tasks:,} "
            f"questions, so there is no verdict: {summary.reason}. Carry on with `resume=True`."
        )
    outputs = {task_id: output for (task_id, _), output in read_outputs(folder).items()}
    raised = [o.error for o in outputs.values() if o.error]
    if len(raised) == len(questions):
        raise InputError(f"{judge.name}: every call failed, the first with {raised[0]}")
    recording = read_sources([str(folder)], Names(), labels=None)
    notes = [str(gap) for gap in recording.origin.gaps]
    if summary.delivery:
        notes.append(summary.delivery.summary())
    return Asked(
        {question.id: _reply(outputs.get(question.id)) for question in questions},
        ledger(recording, tariff_of(recording, None)).totals,
        tuple(notes),
    )


def _evaluation(judge: Judge) -> Evaluation:
    binary = awaitable(judge.judge) if judge.judge else None
    pairwise = awaitable(judge.compare) if judge.compare else None
    limits = judge.limits

    async def verdict_on(case: Case, call: AttemptHandle) -> Verdict:
        if case.other_answer is None:
            assert binary
            return binary_verdict(await binary(case, call))
        assert pairwise
        return pairwise_verdict(await pairwise(case, case.answer, case.other_answer, call))

    async def generate(task: Task, call: AttemptHandle) -> dict[str, Any]:
        try:
            verdict = await verdict_on(task.input, call)
        except AbortedReply:
            raise  # Asking again may work.
        except (UnreadableVerdict, UnusableReply) as error:  # The judge replied, with no verdict.
            call.answer(None)
            return {"verdict": None, "reason": str(error)}
        call.answer(_SPELLED.get(verdict.value, verdict.value))
        return {"verdict": verdict.value, "reason": verdict.reason}

    return Evaluation(
        generate=generate,
        provenance={"judge_check_version": FORMAT_VERSION, **judge.provenance},
        generation_limits=limits and (lambda task: limits(task.input)),
        secrets=judge.secrets,
        expects_failures=True,
        synthetic=judge.synthetic,
    )


def _reply(line: Output | None) -> Reply:
    if line and line.error:
        return Reply(None, line.error)
    if line is None or not isinstance(line.output, dict):
        return Reply(None, None)
    return Reply(line.output.get("verdict"), line.output.get("reason"))
