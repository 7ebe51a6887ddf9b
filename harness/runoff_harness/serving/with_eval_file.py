"""An eval file's `extract`, `vote_key` and `verify`, in a server whose endpoint generates."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from runoff_harness.serving.questions import question_of
from runoff_harness.spec.evaluation import Evaluation, Task
from runoff_harness.usage.handle import AttemptHandle


def with_functions(served: Evaluation, own: Evaluation) -> Evaluation:
    """`served`, with each of those functions that the user's `own` evaluation has."""
    provenance = dict(served.provenance) | {"eval": dict(own.provenance)}
    served = replace(served, origin=own.origin, secrets=served.secrets + own.secrets)
    if own.extract:
        served = replace(served, extract=own.extract, vote_key=own.vote_key, findings=())
        provenance |= {"extract": None, "grade": None}
    elif own.vote_key:
        served = replace(served, vote_key=own.vote_key)
    if own.verify:
        served = replace(
            served,
            verify=_given_the_question(own.verify),
            verifier=own.verifier,
            verification_limits=own.verification_limits,
        )
    return replace(served, provenance=provenance)


def _given_the_question(verify: Callable[..., Any]) -> Callable[..., Any]:
    """`verify` sees a task as it does in a run: the question's text, and then any other columns."""

    def in_thread(task: Any, output: str, call: AttemptHandle) -> Any:
        given = task.settings.get("metadata")
        metadata = (given if isinstance(given, dict) else {}) | {"messages": task.input}
        return verify(Task(task.id, question_of(task.input), metadata), str(output), call)

    async def on_loop(task: Any, output: str, call: AttemptHandle) -> Any:
        return await in_thread(task, output, call)

    return on_loop if inspect.iscoroutinefunction(verify) else in_thread
