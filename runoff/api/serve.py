"""Serve a policy behind an OpenAI-compatible endpoint."""

import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Unpack
from urllib.parse import urlsplit

from runoff.api.without_code import evaluation_of
from runoff.options.calling import harness_options
from runoff.options.declare import only, with_options
from runoff.options.endpoint import EndpointOptions
from runoff.options.rotation import rotation_of
from runoff.options.serve import ServeOptions
from runoff_harness.endpoint.address import is_loopback
from runoff_harness.serving.assembly import Settings, open_app
from runoff_harness.serving.chat import chat_evaluation
from runoff_harness.serving.door import client_key
from runoff_harness.spec.arms import for_policy
from runoff_harness.spec.options import MAX_N, whole
from runoff_replay.policies.policy import Policy, as_policy
from runoff_replay.policies.policy_file import PolicyFile
from runoff_traces.base.errors import InputError

__all__ = ["serve"]


@with_options
def serve(**options: Unpack[ServeOptions]) -> None:
    """Answer chat requests by a policy until SIGTERM or Ctrl-C, then finish those in flight.

    Raises:
        InputError: An option is malformed, or the address or the folder cannot be used.
        RunError: A worker could not start.
    """
    if find_spec("uvicorn") is None:
        raise InputError("The server needs an extra: `pip install '.[serve]'` in Runoff's folder.")
    from runoff_harness.serving import server

    settings = _settings(options)
    with server.listen(options["host"], options["port"]) as listener:
        host, port = listener.getsockname()[:2]
        for arm in settings.evaluation.prompts.values():
            _refuse_own_address(arm["base_url"], port)
        ready = partial(_announce, settings, f"[{host}]" if ":" in host else host, port)
        if settings.workers == 1:
            server.run_worker(partial(open_app, settings), listener, ready)
        else:
            # A worker that died has spent an unknown part of its budget, so it gets no other.
            replaces = options["max_cost"] is None
            worker = partial(_open_app, options)
            server.run_workers(worker, listener, ready, count=settings.workers, replaces=replaces)


def _open_app(options: ServeOptions) -> Any:
    """In a worker, which can be sent the options but not the functions that are made of them."""
    return open_app(_settings(options))


def _settings(options: ServeOptions) -> Settings:
    policy, baseline = _policies(options)
    if not (
        options["policy"] or options["arms_file"] or (options["base_url"] and options["model"])
    ):
        raise InputError("Give both `base_url` and `model`, the model to draw from.")
    evaluation = evaluation_of(only(EndpointOptions, options), policy, make=chat_evaluation)
    if options["n"] and evaluation.arms:
        counts = {arm.n or policy.n for arm in evaluation.arms}
        if len(counts) > 1:
            raise InputError("A vote draws equally from its arms. Leave n out of `arms_file`.")
        arms = evaluation.arm_names
        policy = Policy("vote", counts.pop() * len(arms), arms=arms)
    if baseline:
        for_policy(evaluation, baseline)  # It refuses a baseline whose arms are not there.
    for_policy(evaluation, policy)
    return Settings(
        client_key=client_key(options["host"], options["client_key_env"]),
        policy=policy,
        draws_pools=options["n"] is not None,
        evaluation=evaluation,
        options=harness_options({**options, "outputs": options["keep_outputs"]}),
        folder=None if options["record"] is None else Path(options["record"]),
        rotation=rotation_of(options),
        workers=options["workers"],
        max_queue=options["max_queue"],
        fallback=options["fallback"],
        explore=options["explore"],
        baseline=baseline,
    )


def _policies(options: ServeOptions) -> tuple[Policy, Policy | None]:
    """The policy to serve and, if it is to be explored, the baseline that it was held against."""
    given, n = options["policy"], options["n"]
    if (given is None) == (n is None):
        raise InputError("Give either `policy`, a policy file, or `n`, the size of a vote.")
    if given is None:
        return Policy("vote", whole("`n`", n, 1, MAX_N)), None
    policy = as_policy(given)
    if isinstance(given, Policy) or not Path(given).is_file():
        return policy, None
    file = PolicyFile.read(given)
    votes = any(stage.definition.needs_answer for stage in policy.stages)
    if file.evidence and votes and not (policy.setup.extract or options["extract"]):
        raise InputError(
            f"{given}: was decided on answers, and does not say how to find the answer in a reply. "
            'Say how, as in `extract="number"`, or use `extract="text"` if a reply is its answer.'
        )
    if not options["explore"]:
        return policy, None
    from runoff_replay.comparing.prediction import baseline_of

    return policy, baseline_of(file)


def _refuse_own_address(base_url: str, port: int) -> None:
    upstream = urlsplit(base_url)
    if is_loopback(upstream.hostname or "") and upstream.port == port:
        raise InputError("`base_url` is this server's own address. Choose another `port`.")


def _announce(settings: Settings, host: str, port: int) -> None:
    lines = [f"Serving {settings.policy} at http://{host}:{port}/v1"]
    if settings.evaluation.provenance.get("extract") == "text" and settings.policy.most_drawn > 1:
        lines.append("Replies vote by their whole text, since no extractor was chosen.")
    if any(arm.keys() & {"system", "prompt"} for arm in settings.evaluation.prompts.values()):
        lines.append("The server adds a system message or a prompt of its own to each request.")
    if settings.folder is None:
        lines.append("Nothing is recorded, and no spans are sent.")
    elif settings.options.outputs:
        lines.append(f"Recording in {settings.folder}, with prompts and replies.")
    else:
        lines.append(f"Recording in {settings.folder}, without prompts or replies.")
    print("\n".join(lines), file=sys.stderr, flush=True)
