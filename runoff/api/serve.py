"""Serve a policy behind an OpenAI-compatible endpoint."""

import pickle
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import urlsplit

from opentelemetry.sdk.metrics.export import MetricReader

from runoff.api.without_code import evaluation_of
from runoff.options.calling import harness_options
from runoff.options.declare import only, with_options
from runoff.options.endpoint import EndpointOptions
from runoff.options.rotation import rotation_of
from runoff.options.serve import ServeOptions
from runoff_exporters.destination import Destination
from runoff_exporters.metrics import otlp_readers
from runoff_harness.endpoint.address import is_loopback
from runoff_harness.serving.chat import chat_evaluation
from runoff_harness.serving.with_eval_file import with_functions
from runoff_harness.spec.arms import for_policy
from runoff_harness.spec.eval_file import AnyEvaluation, load_evaluation
from runoff_harness.spec.evaluation import Evaluation
from runoff_harness.spec.options import MAX_N, whole
from runoff_replay.policies.policy import Policy, as_policy
from runoff_replay.policies.policy_file import PolicyFile
from runoff_replay.policies.rules.votes import VOTE
from runoff_traces.base.errors import InputError

if TYPE_CHECKING:
    from runoff_harness.serving.assembly import Settings
    from runoff_harness.serving.logs import ServerLog

__all__ = ["serve"]


@with_options
def serve(evaluation: AnyEvaluation | None = None, **options: Unpack[ServeOptions]) -> None:
    """Answer chat requests by a policy until SIGTERM or Ctrl-C, then finish those in flight.

    Args:
        evaluation: An eval file, or an object, with any of `extract`, `vote_key` and `verify`.

    Raises:
        InputError: An option is malformed, or the address or the folder cannot be used.
        RunError: A worker could not start.
    """
    if not all(map(find_spec, ("uvicorn", "starlette", "prometheus_client"))):
        raise InputError("The server needs an extra: `pip install '.[serve]'` in Runoff's folder.")
    from runoff_harness.serving import assembly, logs, monitor, server, workers

    settings = _settings(evaluation, options)
    log = logs.ServerLog(settings.log_format)
    with (
        server.listen(options["host"], options["port"]) as listener,
        logs.libraries_logged(settings.log_format),
        monitor.monitoring(_metric_readers(options)) as watching,
    ):
        host, port = listener.getsockname()[:2]
        for arm in settings.evaluation.prompts.values():
            _refuse_own_address(arm["base_url"], port)
        url = f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"
        ready = partial(_announce, settings, url, log)
        if settings.workers == 1:
            server.run_worker(partial(assembly.open_app, settings), listener, watching, ready)
        else:
            # A worker that died has spent an unknown part of its budget, so it gets no other.
            replaces = options["max_cost"] is None
            options["metric_readers"] = None  # They stay in this process.
            open_app = _sendable(partial(_open_app, evaluation, options))
            workers.Workers(open_app, listener, watching, log, replaces).run(
                settings.workers, ready
            )


def _metric_readers(options: ServeOptions) -> list[MetricReader]:
    readers, url = list(options["metric_readers"] or ()), options["otlp"]
    if isinstance(url, Destination):
        url = url.given
    return readers + otlp_readers(url) if url else readers


def _open_app(evaluation: AnyEvaluation | None, options: ServeOptions, monitor: Any) -> Any:
    """In a worker, which can be sent the options but not the functions that are made of them."""
    from runoff_harness.serving.assembly import open_app

    return open_app(_settings(evaluation, options), monitor)


def _sendable(open_app: partial[Any]) -> partial[Any]:
    try:
        pickle.dumps(open_app)
    except (pickle.PicklingError, TypeError, AttributeError):
        raise InputError(
            "Each of several `workers` is a new process, which cannot be sent your functions, span "
            "processors or tracer provider. Use one worker, or an eval file and `otlp`."
        ) from None
    return open_app


def _settings(source: AnyEvaluation | None, options: ServeOptions) -> "Settings":
    from runoff_harness.serving.access import client_key
    from runoff_harness.serving.assembly import Settings

    own = None if source is None else _own_functions(source, options)
    policy, baseline = _policies(options, finds_answers=bool(own and own.extract))
    if not (
        options["policy"] or options["arms_file"] or (options["base_url"] and options["model"])
    ):
        raise InputError("Give both `base_url` and `model`, the model to draw from.")
    make = partial(chat_evaluation, has_own_answers=bool(own and (own.extract or own.vote_key)))
    evaluation = evaluation_of(only(EndpointOptions, options), policy, make=make)
    if own:
        evaluation = with_functions(evaluation, own)
    if options["n"] and evaluation.arms:
        counts = {arm.n or policy.n for arm in evaluation.arms}
        if len(counts) > 1:
            raise InputError("A vote draws equally from its arms. Leave n out of `arms_file`.")
        arms = evaluation.arm_names
        policy = Policy(VOTE, counts.pop() * len(arms), arms=arms)
    if options["choices"] is not None:
        policy = policy.with_choices(options["choices"])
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
        log_format=options["log_format"],
    )


def _own_functions(source: AnyEvaluation, options: ServeOptions) -> Evaluation:
    own = load_evaluation(source, needs=None)
    if not (own.extract or own.vote_key or own.verify):
        raise InputError("The eval has no extract, vote_key or verify, which a server would use.")
    if own.extract and options["extract"]:
        raise InputError("`extract`: the eval has an extract of its own. Give one or the other.")
    if own.verify and options["verifier"]:
        raise InputError("`verifier`: the eval has a verify of its own. Give one or the other.")
    return own


def _policies(options: ServeOptions, *, finds_answers: bool) -> tuple[Policy, Policy | None]:
    """The policy to serve and, if it is to be explored, the baseline that it was held against."""
    given, n = options["policy"], options["n"]
    if (given is None) == (n is None):
        raise InputError("Give either `policy`, a policy file, or `n`, the size of a vote.")
    if given is None:
        return Policy(VOTE, whole("`n`", n, 1, MAX_N)), None
    policy = as_policy(given).stopping_at(options["score_max"])
    if isinstance(given, Policy) or not Path(given).is_file():
        return policy, None
    file = PolicyFile.read(given)
    if (
        file.evidence
        and _votes(policy)
        and not (policy.setup.extract or options["extract"] or finds_answers)
    ):
        raise InputError(
            f"{given}: was decided on answers, and does not say how to find the answer in a reply. "
            'Say how, as in `extract="number"`, or use `extract="text"` if a reply is its answer.'
        )
    if not options["explore"]:
        return policy, None
    from runoff_replay.comparing.prediction import baseline_of

    return policy, baseline_of(file)


def _votes(policy: Policy) -> bool:
    return any(stage.definition.needs_answer for stage in policy.stages)


def _refuse_own_address(base_url: str, port: int) -> None:
    upstream = urlsplit(base_url)
    if is_loopback(upstream.hostname or "") and upstream.port == port:
        raise InputError("`base_url` is this server's own address. Choose another `port`.")


def _announce(settings: "Settings", url: str, log: "ServerLog") -> None:
    lines = []
    policy, extract = settings.policy, settings.evaluation.provenance.get("extract")
    if extract == "text" and _votes(policy) and policy.most_drawn > 1:
        lines.append("Replies vote by their whole text, since no extractor was chosen.")
    if any(arm.keys() & {"system", "prompt"} for arm in settings.evaluation.prompts.values()):
        lines.append("The server adds a system message or a prompt of its own to each request.")
    if settings.folder is None:
        lines.append("Nothing is recorded, and no spans are sent.")
    elif settings.options.outputs:
        lines.append(f"Recording in {settings.folder}, with prompts and replies.")
    else:
        lines.append(f"Recording in {settings.folder}, without prompts or replies.")
    if settings.log_format == "json":
        log.info("serving", policy=str(settings.policy), url=url, notes=lines)
    else:
        print(f"Serving {settings.policy} at {url}", *lines, sep="\n", file=sys.stderr, flush=True)
