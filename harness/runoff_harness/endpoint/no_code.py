"""An evaluation made of options alone: what `runoff run --base-url URL --model M` runs."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from runoff_harness.answers.method import Method
from runoff_harness.endpoint.client import Endpoint, Prompt
from runoff_harness.endpoint.prompts import Template, prompt_text
from runoff_harness.endpoint.verifiers import scoring
from runoff_harness.spec.evaluation import Evaluation, Task
from runoff_harness.usage.handle import AttemptHandle


def endpoint_evaluation(
    endpoint: Endpoint,
    *,
    system: str | None = None,
    prompt: Path | Template | None = None,
    method: Method,
) -> Evaluation:
    """Ask `endpoint` each task. If its settings ask for logprobs, their mean is a score.

    Raises InputError for a bad prompt file.
    """
    template = Template.read(prompt, needs=("input",)) if isinstance(prompt, Path) else prompt

    def messages(task: Task) -> Prompt:
        opening = [{"role": "system", "content": system}] if system else []
        if template is None and _is_conversation(task.input):
            return opening + list(task.input)
        question = template.fill(task) if template else prompt_text(task.input)
        return [*opening, {"role": "user", "content": question}]

    async def generate(task: Task, call: AttemptHandle) -> str:
        reply = await endpoint.chat(call, messages(task))
        if endpoint.settings.get("logprobs"):
            call.score(reply.mean_logprob, name="logprob")
        return reply.text

    return Evaluation(
        generate=generate,
        extract=method.extract,
        vote_key=method.vote_key,
        grade=method.grade,
        provenance={
            **endpoint.provenance,
            "system_sha256": system and hashlib.sha256(system.encode(errors="replace")).hexdigest(),
            "prompt_sha256": template and template.sha256,
            **method.frozen,
        },
        generation_limits=lambda task: endpoint.limits(messages(task)),
        secrets=endpoint.address.secrets,
        is_built_in=True,
    )


def with_verifier(
    evaluation: Evaluation, endpoint: Endpoint, prompt: Path | Template, how: str
) -> Evaluation:
    """Add a score named `verifier`, from a prompt file. `how` is `yes`, or a scale like `0..10`."""
    template = _verifier_template(prompt)
    method = scoring(how)
    settings = method.settings | endpoint.settings

    def question(task: Task, output: str) -> str:
        answer = evaluation.extract and evaluation.extract(output)
        return template.fill(task, output=output, answer=answer) + method.instruction

    async def verify(task: Task, output: str, call: AttemptHandle) -> float:
        score = method.score(await endpoint.chat(call, question(task, output), **settings))
        call.reason(score.reason)
        return score.value

    described = {**endpoint.provenance, "prompt_sha256": template.sha256, "score": how}
    return replace(
        evaluation,
        verify=verify,
        verifier="verifier",
        provenance={**evaluation.provenance, "verifier": described},
        verification_limits=lambda task, out: endpoint.limits(question(task, out), **settings),
        secrets=evaluation.secrets + endpoint.address.secrets,
    )


def _verifier_template(prompt: Path | Template) -> Template:
    if isinstance(prompt, Template):
        return prompt
    return Template.read(prompt, needs=("output", "answer"), allows=("input",))


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(m, dict) and "role" in m for m in value)
