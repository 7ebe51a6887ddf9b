"""What a client gets once the policy has run: a reply, or the error that says why there is none."""

import math
from dataclasses import dataclass, field
from typing import Any, Final

from runoff_harness.calling.candidates import Candidate
from runoff_harness.recording.failures import Failure
from runoff_harness.serving.answering import Answer, ServedTask
from runoff_harness.serving.api_errors import NO_RETRY, ApiError
from runoff_harness.serving.chat import ChatTask
from runoff_harness.serving.replies import usage_of
from runoff_replay.policies.policy import Policy
from runoff_traces.base.documents import money_text
from runoff_traces.base.errors import counted
from runoff_traces.format.vocabulary import CUT_OFF, Outcome

ABSTAINED: Final = "abstained"
_CLIENTS_FAULT: Final = (400, 413, 422)


@dataclass(frozen=True, slots=True)
class Served:
    """A response. `answer` is None if the request was turned away before the policy ran."""

    reply: dict[str, Any] | ApiError
    answer: Answer | None = None
    headers: dict[str, str] = field(default_factory=dict)
    upstream_is_down: bool = False

    @property
    def status(self) -> int:
        return self.reply.status if isinstance(self.reply, ApiError) else 200

    @property
    def error_code(self) -> str | None:
        return self.reply.code if isinstance(self.reply, ApiError) else None

    @property
    def has_failed(self) -> bool:
        """An abstention is the policy at work, and no failure."""
        return self.status != 200 and self.error_code != ABSTAINED

    @property
    def abstained(self) -> bool:
        return self.answer is not None and self.answer.abstained and not self.has_failed


def reply_to(
    request: ServedTask, task: ChatTask, policy: Policy, answer: Answer, *, fallback: bool
) -> dict[str, Any] | ApiError:
    if request.job.refusal:
        said = "This server's budget does not allow the calls for this request."
        return ApiError(429, said, "insufficient_quota", headers=NO_RETRY)
    output = answer.output
    if answer.abstained:
        outputs = [c.output for c in request.job.candidates.values() if c.output is not None]
        if outputs and (fallback or all(each.is_refusal for each in outputs)):
            output = outputs[0]
    if output is None:
        return _why_no_reply(request, task, policy)
    reply: dict[str, Any] = output.whole
    return reply | {"usage": usage_of(request.usages)}


def headers_of(request: ServedTask, answer: Answer) -> dict[str, str]:
    headers = {
        "x-runoff-trace-id": answer.trace_id,
        "x-runoff-task-id": answer.task_id,
        "x-runoff-draws": str(answer.launched),
    }
    if cost := money_text(answer.cost_usd):
        headers["x-runoff-cost-usd"] = cost
    if unknown := sum(not usage.known for usage in request.usages):
        headers["x-runoff-unknown-calls"] = str(unknown)
    if answer.abstained:
        headers["x-runoff-abstained"] = "true"
    return headers


def _why_no_reply(request: ServedTask, task: ChatTask, policy: Policy) -> ApiError:
    candidates, followed = list(request.job.candidates.values()), request.followed
    arms = policy.stages[followed.stage].arms
    deciding = [candidate for candidate in candidates if not arms or candidate.arm in arms]
    failures = [failure for candidate in deciding if (failure := _failure(candidate))]
    if failures and (followed.expired or 2 * len(failures) > len(deciding)):
        return _upstream_error(failures, len(deciding), task)
    if followed.expired:
        return ApiError(504, "No candidate was ready by the policy's deadline.", "deadline_passed")
    causes = {
        "cut off": sum(candidate.finish_reason in CUT_OFF for candidate in candidates),
        "failed": len(request.failures),
        "without an answer that the extractor could find": sum(
            candidate.key is None for candidate in candidates if candidate.is_verifiable
        ),
    }
    found = ", ".join(f"{count} {cause}" for cause, count in causes.items() if count)
    said = f"The policy abstained on {counted(len(candidates), 'candidate')}: "
    said += f"{found or 'none was good enough'}."
    return ApiError(422, said, ABSTAINED, headers=NO_RETRY)


def _failure(candidate: Candidate) -> Failure | None:
    return candidate.generation.failure or candidate.verification.failure


def _upstream_error(failures: list[Failure], drawn: int, task: ChatTask) -> ApiError:
    failure = failures[-1]
    refusal = next((r for r in reversed(task.refusals) if r.status_code == failure.status), None)
    said = f"{len(failures)} of {counted(drawn, 'candidate')} failed, the last with "
    said += str(refusal or failure.explanation)
    if refusal and refusal.status_code in _CLIENTS_FAULT:
        code = refusal.body.get("code")  # Clients act on codes such as context_length_exceeded.
        return ApiError(refusal.status_code, said, code if isinstance(code, str) else None)
    headers = {} if failure.passing else dict(NO_RETRY)
    if failure.retry_after_s:
        headers["retry-after"] = str(math.ceil(failure.retry_after_s))
    if failure.status == 429:
        return ApiError(429, said, "upstream_rate_limit", headers=headers)
    if failure.outcome is Outcome.TIMEOUT:
        return ApiError(504, said, "upstream_timeout")
    return ApiError(502, said, "upstream_failed", headers=headers)
