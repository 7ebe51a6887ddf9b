"""Put one worker's application together from the server's settings."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final, get_args

from runoff_harness.answers.keys import prepare
from runoff_harness.calling.caller import Caller
from runoff_harness.calling.outage import ServiceHealth
from runoff_harness.calling.steps import Steps
from runoff_harness.calling.throttle import Throttle
from runoff_harness.recording.instrumentation import listening
from runoff_harness.recording.open_recordings import Leasing
from runoff_harness.recording.opening import Opening
from runoff_harness.recording.recorder import Recorder
from runoff_harness.recording.service import Rotation, service_recording
from runoff_harness.recording.writer import Writer
from runoff_harness.running.concurrency import MOST_CONCURRENCY
from runoff_harness.serving.answering import pricing_for, shared_budget
from runoff_harness.serving.app import App
from runoff_harness.serving.chat import shortest_task
from runoff_harness.serving.events import Reporting
from runoff_harness.serving.gateway import Gateway
from runoff_harness.serving.logs import LogFormat, ServerLog, libraries_logged
from runoff_harness.spec.evaluation import Evaluation
from runoff_harness.spec.options import Options, whole
from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.pricing import Pricing
from runoff_replay.policies.policy import Policy
from runoff_traces.base.errors import InputError, counted
from runoff_traces.base.log import Log
from runoff_traces.base.process import open_file_limit
from runoff_traces.format.run_folder import Plan

_MOST_WORKERS: Final = 256


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a server does. The limits in `options` are for all its workers together.

    Raises InputError for values that are out of range or at odds.
    """

    policy: Policy
    draws_pools: bool  # The policy is the vote that `n` asks for.
    evaluation: Evaluation
    options: Options
    folder: Path | None
    rotation: Rotation
    client_key: str | None
    workers: int
    max_queue: int
    fallback: bool
    explore: float
    baseline: Policy | None
    log_format: LogFormat

    def __post_init__(self) -> None:
        whole("`workers`", self.workers, 1, _MOST_WORKERS)
        if self.log_format not in get_args(LogFormat):
            raise InputError(f"`log_format` must be text or json, not {self.log_format!r}.")
        whole("`max_queue`", self.max_queue, 0, 1_000_000)
        if self.concurrency < self.policy.fan_out:
            raise InputError(
                f"`concurrency` is too low: each request draws {self.policy.fan_out} at once, and "
                f"each of {counted(self.workers, 'worker')} would have {self.concurrency}."
            )
        self._check_recording()
        self._check_scores()
        self._check_budget()

    @property
    def concurrency(self) -> int:
        """The most calls that one worker has in flight."""
        if self.options.concurrency:
            return self.options.concurrency // self.workers
        most = min(MOST_CONCURRENCY, (open_file_limit() or 1 << 20) // 4)
        return max(most // self.workers, self.policy.fan_out)

    @property
    def models(self) -> list[str]:
        """Those that generate the policy's candidates."""
        return list(dict.fromkeys(limits.model or "" for limits in self._limits()))

    def _limits(self) -> list[Limits]:
        arms = self.policy.all_arms or [None]
        return [self.evaluation.limits_for(shortest_task(), arm) or Limits() for arm in arms]

    def _check_recording(self) -> None:
        if not 0 <= self.explore <= 1:
            raise InputError(f"`explore` must be a share from 0 to 1, not {self.explore}.")
        if self.explore and not self.baseline:
            raise InputError(
                "`explore` needs a baseline. Serve a policy file that `runoff decide` wrote."
            )
        options = self.options
        wanted = {
            "explore": self.explore,
            "keep_outputs": options.outputs,
            "record_content": options.record_content,
            "keep": self.rotation.keep_s,
        }
        for keyword, value in wanted.items():
            if value and self.folder is None:
                raise InputError(f"`{keyword}` needs `record`, the folder to record in.")

    def _check_scores(self) -> None:
        evaluation = self.evaluation
        if evaluation.verify and "verifier" not in evaluation.provenance:
            return  # An eval file's verifier names its scores as it runs.
        described = [arm.provenance for arm in evaluation.arms] or [evaluation.provenance]
        given = {evaluation.verifier}
        if any(each["settings"].get("logprobs") for each in described):
            given.add("logprob")
        given.discard(None)
        for stage in self.policy.stages:
            if stage.needs_score and not (stage.score in given if stage.score else given):
                raise InputError(
                    f"The policy needs the score {stage.score or 'of each candidate'}. The server "
                    "has a score logprob with `logprob`, a score verifier with `verifier`, and "
                    "the scores of an eval file's verify."
                )

    def _check_budget(self) -> None:
        if self.options.max_cost is None:
            return
        pricing = pricing_for(self.options, self.evaluation)
        budget = shared_budget(self.options, pricing)
        limits = self._limits()
        if self.evaluation.verification_limits:
            limits.append(self.evaluation.verification_limits(shortest_task(), ""))
        for each in limits:
            if budget and (objection := budget.bounds.objection(each)):
                raise InputError(f"{objection}.")


@contextmanager
def open_app(settings: Settings, monitor: Reporting) -> Iterator[App]:
    """One worker's application, with its recording open. Raises InputError if that cannot be."""
    policy, evaluation, options = settings.policy, settings.evaluation, settings.options
    privacy = options.privacy([*evaluation.secrets, settings.client_key or ""])
    privacy.keeps_answers = options.outputs
    provenance = dict(evaluation.provenance)
    if evaluation.arms:
        provenance["arms"] = {arm.name: dict(arm.provenance) for arm in evaluation.arms}
    plan = Plan(
        n=policy.most_drawn,
        policy=None if settings.draws_pools else policy.document(),
        provenance=privacy.redact_value(provenance),
    )
    opening = Opening.of(
        options,
        privacy,
        plan=plan,
        concurrency=settings.concurrency,
        fan_out=policy.fan_out,
        base_urls=evaluation.base_urls,
    )
    log = ServerLog(settings.log_format, verbose=options.verbose)
    with ExitStack() as stack:
        stack.enter_context(libraries_logged(settings.log_format))
        stack.enter_context(evaluation.importable())
        stack.enter_context(listening(options.listeners.tracer_provider))
        recording: Leasing
        if settings.folder is None:
            pricing = pricing_for(options, evaluation)
            recording = Recorder(Writer(pricing, options.listeners), privacy, log)
            stack.callback(recording.tracing.close)
        else:
            service = service_recording(settings.folder, opening, privacy, settings.rotation, log)
            recording = stack.enter_context(service)
            pricing = recording.pricing
        prepare(evaluation.vote_key)
        throttle = _throttle(settings, pricing, log)
        caller = Caller(options, throttle, lambda: ServiceHealth(log))
        gateway = Gateway(
            policy=policy,
            draws_pools=settings.draws_pools,
            steps=Steps(evaluation, caller),
            throttle=throttle,
            recording=recording,
            monitor=monitor,
            models=settings.models,
            most_waiting=math.ceil(settings.max_queue / settings.workers),
            fallback=settings.fallback,
            baseline=settings.baseline,
            explore=settings.explore,
        )
        yield App(gateway, settings.client_key, monitor, log)


def _throttle(settings: Settings, pricing: Pricing, log: Log) -> Throttle:
    """One worker's equal share of each limit."""
    options, rate_limit = settings.options, None
    budget = shared_budget(options, pricing, settings.workers, log)
    if options.rate_limit:
        rate_limit = options.rate_limit / settings.workers
    return Throttle(settings.concurrency, rate_limit, settings.policy.fan_out, budget)
