"""The evaluation that an endpoint's options describe, where there is no eval file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runoff.options.endpoint import EndpointOptions, headers_of, method_wanted, options_used
from runoff.options.values import as_list
from runoff_harness.answers.method import choose_method
from runoff_harness.endpoint import arm_settings
from runoff_harness.endpoint.arm_settings import ArmSettings
from runoff_harness.endpoint.no_code import endpoint_evaluation, with_verifier
from runoff_harness.spec.arms import check_name, combined
from runoff_harness.spec.evaluation import Evaluation
from runoff_traces.base.errors import InputError

if TYPE_CHECKING:
    from runoff_replay.policies.policy import Policy


def evaluation_of(
    options: EndpointOptions,
    policy: "Policy | None" = None,
    references: Iterable[object] = (),
    frozen: Mapping[str, Any] | None = None,
    make: Callable[..., Evaluation] | None = None,
) -> Evaluation:
    """What the options describe. A policy's own settings stand in for those that are left out.

    `frozen` is the provenance of a run that is being resumed. `make` takes the place of
    `endpoint_evaluation`, and is called once for each arm.
    """
    arms = _arms(options, policy)
    if policy and not frozen:
        frozen = policy.setup.document()
    method = choose_method(method_wanted(options), references, frozen)
    evaluations, prompts = {}, {}
    for name, arm in arms.items():
        endpoint = arm.endpoint(name)
        evaluations[name] = (make or endpoint_evaluation)(
            endpoint, system=arm.system, prompt=arm.prompt, method=method
        )
        wording = {"system": arm.system, "prompt": arm.prompt and arm.prompt.text}
        prompts[name] = {"base_url": endpoint.address.public}
        prompts[name] |= {key: text for key, text in wording.items() if text}
    if "" in arms:
        evaluation = evaluations[""]
    else:
        evaluation = combined(evaluations, {name: arm.n for name, arm in arms.items()})
    evaluation = replace(evaluation, prompts=prompts, findings=method.findings)
    return _with_verifier(evaluation, options, list(arms.values()))


def _arms(options: EndpointOptions, policy: "Policy | None") -> dict[str, ArmSettings]:
    """By name. The only arm of a run without arms is named ""."""
    models, wanted = as_list(options["model"]), policy.all_arms if policy else ()
    recorded = policy.setup.arms if policy else {}
    shared = ArmSettings(
        model=models[0] if len(models) == 1 else None,
        base_url=options["base_url"],
        api_key_env=options["api_key_env"],
        headers=headers_of(options),
        system=options["system"],
        prompt=arm_settings.read_template(options["prompt"]) if options["prompt"] else None,
        stream=options["stream"],
        settings=arm_settings.sampling_settings(options) | (options["param"] or {}),
    )
    if options["arms_file"] and len(models) > 1:
        raise InputError("Give the arms either in `arms_file` or as several of `model`.")
    if len(set(models)) < len(models):
        raise InputError("`model` names one model twice. For two arms of it, use `arms_file`.")
    if options["arms_file"]:
        own = arm_settings.read_arms_file(Path(options["arms_file"]))
    elif len(models) > 1:
        own = {model: ArmSettings(model=model) for model in models}
    elif len(wanted) > 1 and models:
        raise InputError(
            f"The policy has {len(wanted)} arms, so one `model` cannot stand for them. Leave it "
            "out to use the policy's own models, or give each arm in `arms_file`."
        )
    else:
        own = {name: ArmSettings() for name in wanted or [""]}
    if own.keys() == {""} and not recorded and not (shared.base_url and shared.model):
        raise InputError("Give an eval file, or both `base_url` and `model`.")

    arms = {}
    for name, arm in own.items():
        arm = arm_settings.with_recorded(arm.over(shared), recorded.get(name, {}), name)
        if name:
            check_name("`model`", name)
        arms[name] = replace(arm, model=arm.model or name or None)
    has_key = shared.api_key_env or shared.headers
    if has_key and not shared.base_url and len({arm.base_url for arm in arms.values()}) > 1:
        raise InputError(
            "The arms are at several URLs, and a key is sent to only one. Say which with "
            "`base_url`, or give each arm its own api_key_env in `arms_file`."
        )
    return arms


def _with_verifier(
    evaluation: Evaluation, options: EndpointOptions, arms: list[ArmSettings]
) -> Evaluation:
    if options["verifier"] is None:
        if idle := [name for name in options_used(options) if name.startswith("verifier_")]:
            raise InputError(f"`{idle[0]}`: needs `verifier`, the verifier's prompt file.")
        return evaluation
    models, urls = {arm.model for arm in arms}, {arm.base_url for arm in arms}
    if len(models) > 1 and not options["verifier_model"]:
        raise InputError("The arms have several models, so name the verifier's: `verifier_model`.")
    url = options["verifier_base_url"] or options["base_url"]
    if len(urls) > 1 and not url:
        raise InputError("The arms have several URLs, so give the verifier's: `verifier_base_url`.")
    host = next((arm for arm in arms if url in (None, arm.base_url)), None)
    defaults = ArmSettings(model=arms[0].model, base_url=url)
    if host:
        defaults = replace(
            defaults, base_url=host.base_url, api_key_env=host.api_key_env, headers=host.headers
        )
    verifier = ArmSettings(
        model=options["verifier_model"],
        api_key_env=options["verifier_api_key_env"],
        settings=options["verifier_param"] or {},
    )
    prompt, how = Path(options["verifier"]), options["verifier_score"] or "0..10"
    return with_verifier(evaluation, verifier.over(defaults).endpoint(), prompt, how)
