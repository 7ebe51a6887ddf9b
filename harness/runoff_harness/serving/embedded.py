"""Answer requests inside the user's own application, from an event loop or from threads."""

import asyncio
import os
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Final, TypeVar

from anyio import create_task_group
from anyio.from_thread import BlockingPortal, start_blocking_portal

from runoff_harness.calling.caller import Caller
from runoff_harness.calling.pacing import RateLimit
from runoff_harness.calling.steps import Steps
from runoff_harness.calling.throttle import Throttle
from runoff_harness.recording.failures import first_leaf
from runoff_harness.recording.instrumentation import listening
from runoff_harness.recording.lag import running_loop
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.wrapping import new_task
from runoff_harness.recording.writer import Writer
from runoff_harness.serving.answering import Answer, ServedTask, pricing_for, shared_budget, turn
from runoff_harness.spec.arms import for_policy
from runoff_harness.spec.evaluation import Evaluation, Task
from runoff_harness.spec.options import Options
from runoff_harness.usage.pricing import Pricing
from runoff_replay.policies.policy import Policy
from runoff_traces.base.errors import InputError, RunError
from runoff_traces.base.log import Log
from runoff_traces.base.process import at_exit

T = TypeVar("T")

_lock: Final = threading.Lock()


async def answer(policy: Policy, evaluation: Evaluation, asked: Any, options: Options) -> Answer:
    """Answer one request. Inside `runoff.record` it is recorded as a task.

    Raises the exception of a bug in the evaluation, and RunError if the budget allows no answer.
    """
    if options.concurrency and options.concurrency < policy.fan_out:
        raise InputError(f"`concurrency` is too low: the policy draws {policy.fan_out} at once.")
    evaluation = for_policy(evaluation, policy)
    given = asked if isinstance(asked, Task) else Task(secrets.token_hex(8), asked)
    with new_task(given) as recorded, listening(), evaluation.importable():
        recorder, task = recorded or (_unrecorded(evaluation, options), given)
        recorder.privacy.learn(evaluation.secrets)
        pricing = recorder.writer.pricing
        with _shared_throttle(options, policy.fan_out, pricing) as throttle:
            steps = Steps(evaluation, Caller(options, throttle))
            async with turn(steps, policy, task) as job:
                request = ServedTask(recorder, job, None)
                answered = await _answer_with_progress(request, policy, steps)
    _raise_if_at_fault(request, answered)
    return answered


async def _answer_with_progress(request: ServedTask, policy: Policy, steps: Steps) -> Answer:
    try:
        async with create_task_group() as group:
            group.start_soon(steps.caller.in_flight.follow_progress)
            answered = await request.answer(policy, steps)
            group.cancel_scope.cancel()
    except* InputError as errors:
        raise first_leaf(errors) from None
    return answered


def _raise_if_at_fault(request: ServedTask, answered: Answer) -> None:
    """A KeyError in one candidate may come from an odd reply, but a NameError never does."""
    for failure in request.failures:
        if failure.bug and (answered.abstained or isinstance(failure.bug, NameError | ImportError)):
            raise failure.bug
    if answered.abstained and request.job.refusal:
        raise RunError(f"No answer, because {request.job.refusal}.")


def _unrecorded(evaluation: Evaluation, options: Options) -> Recorder:
    pricing = pricing_for(options, evaluation)
    return Recorder(Writer(pricing), options.privacy(), Log())


@dataclass
class _Shared:
    """The limits of all the requests that name the same ones."""

    throttle: Throttle
    loop: object
    requests: int = 0


_shared: Final[dict[object, _Shared]] = {}


@contextmanager
def _shared_throttle(options: Options, fan_out: int, pricing: Pricing) -> Iterator[Throttle]:
    limits = options.concurrency, options.rate_limit, options.max_cost_usd
    if not any(limits):
        yield Throttle()
        return
    key, loop = (os.getpid(), limits, options.allow_overshoot), running_loop()
    with _lock:
        shared = _shared.get(key)
        if shared and shared.loop is not loop and shared.requests:
            raise InputError(
                "Two event loops are answering under the same limits at once, and cannot share "
                "them. Call runoff.answer_sync() from your threads instead."
            )
        if shared is None:
            budget = shared_budget(options, pricing)
            throttle = Throttle(options.concurrency, options.rate_limit, fan_out, budget)
            shared = _shared[key] = _Shared(throttle, loop)
        both_asyncio = all(isinstance(x, asyncio.AbstractEventLoop) for x in (loop, shared.loop))
        if options.rate_limit and shared.loop is not loop and not both_asyncio:
            shared.throttle.rate = RateLimit(options.rate_limit, fan_out)  # Its clock is new.
        shared.loop = loop
        shared.requests += 1
    try:
        yield shared.throttle
    finally:
        with _lock:
            shared.requests -= 1


def wait_for(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` on the one event loop that all synchronous callers share, in their context."""
    with _lock:
        portal = _portal(os.getpid())
    future = portal.start_task_soon(work)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, nobody is waiting for its calls.


@cache
def _portal(pid: int) -> BlockingPortal:
    """A forked process has no copy of its parent's thread, so each process starts its own."""
    held = ExitStack()
    portal = held.enter_context(start_blocking_portal())

    def close() -> None:
        if os.getpid() == pid:
            with suppress(RuntimeError):  # It has stopped already.
                portal.call(portal.stop, True)
            held.close()

    _until_exit.enter_context(at_exit(close))
    return portal


_until_exit: Final = ExitStack()
