"""Answer one request by a policy."""

from typing import Any, Unpack

from runoff.options.answer import RequestOptions
from runoff.options.calling import harness_options
from runoff.options.declare import File, with_options
from runoff_harness.serving import embedded
from runoff_harness.serving.answering import Answer
from runoff_harness.spec.eval_file import AnyEvaluation, load_for_requests
from runoff_replay.policies.policy import Policy, as_policy

__all__ = ["Answer", "answer", "answer_sync"]


@with_options
async def answer(
    policy: Policy | File,
    evaluation: AnyEvaluation,
    request: Any,
    **options: Unpack[RequestOptions],
) -> Answer:
    """Answer one request by a policy. Inside `runoff.record`, each request is recorded.

    All the requests of a process that give the same `concurrency`, `rate_limit` and `max_cost`
    share those limits. A bug in the evaluation, such as a misspelled name, is raised as it is.

    Args:
        policy: A Policy, a policy file, or text such as "vote:n=8".
        evaluation: An eval file, a module or object with its functions, or an Evaluation.
        request: A Task, or else its input.

    Raises:
        RunError: There is no answer, because `max_cost` allows no more calls.
        InputError: The policy or the evaluation is malformed, or an option is out of range.
    """
    functions = load_for_requests(evaluation)
    return await embedded.answer(as_policy(policy), functions, request, harness_options(options))


@with_options
def answer_sync(
    policy: Policy | File,
    evaluation: AnyEvaluation,
    request: Any,
    **options: Unpack[RequestOptions],
) -> Answer:
    """`runoff.answer` for synchronous code. Any number of threads may call it at once.

    Args:
        policy: A Policy, a policy file, or text such as "vote:n=8".
        evaluation: An eval file, a module or object with its functions, or an Evaluation.
        request: A Task, or else its input.
    """
    return embedded.wait_for(lambda: answer(policy, evaluation, request, **options))
