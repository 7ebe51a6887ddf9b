"""Names for the arms and the verifiers that were found."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import Final

from runoff_traces.format.vocabulary import DEFAULT_SCORE
from runoff_traces.traffic.prompts import Prompt
from runoff_traces.traffic.roles import Verifying
from runoff_traces.traffic.trials import Trial

_MOST_TEMPLATES: Final = 8  # With more, the prompts differ by something that is no template.
_MODEL: Final = ""
_PROMPT: Final = "prompt"


def arm_names(pools: Iterable[Sequence[Prompt]]) -> dict[Trial, str]:
    """Each trial's arm, by what differs within some task. Empty if nothing does."""
    pools = list(pools)
    wordings = {prompt: own for pool in pools for prompt, own in _wordings(pool)}
    templates = _numbered(wordings.values())
    traits: dict[Trial, dict[str, str]] = {}
    differing: set[str] = set()
    for pool in pools:
        kinds = set()
        for prompt in pool:
            template = {_PROMPT: str(templates[wordings[prompt]])} if templates else {}
            for trial in prompt.trials:
                traits[trial] = {
                    _MODEL: trial.first.model or "",
                    **trial.first.settings,
                    **template,
                }
                kinds.add(frozenset(traits[trial].items()))
        differing.update(
            name for name, _ in frozenset.union(*kinds) - frozenset.intersection(*kinds)
        )
    if not differing:
        return {}
    settings = sorted(differing - {_MODEL})
    return {trial: _arm_name(own, settings) for trial, own in traits.items()}


def _arm_name(traits: Mapping[str, str], settings: Sequence[str]) -> str:
    """As in gpt-4o@temperature-0.7, which a policy's text form can hold as it is."""
    given = [f"{name}-{traits[name]}" for name in settings if name in traits]
    return "@".join([traits[_MODEL] or "model", *given])


def _wordings(pool: Sequence[Prompt]) -> Iterator[tuple[Prompt, Hashable]]:
    """What sets each prompt of a task apart from the others: its own words, and its tools."""
    counts = [Counter(prompt.text.split() if len(pool) > 1 else ()) for prompt in pool]
    shared = reduce(and_, counts)
    for prompt, own in zip(pool, counts, strict=True):
        yield prompt, (frozenset((own - shared).items()), prompt.first.tools)


def verifier_names(verifying: Sequence[Verifying]) -> dict[tuple[Verifying, str | None], str]:
    """A name for each prompt and model: `score` for an only verifier, or else the model's.

    Where one model judges a reply by several templates, each of those is a verifier.
    """
    templates = {one: one.reading.template for one in verifying}
    used: dict[Hashable, set[str]] = defaultdict(set)
    asked = [(one, trial.first.model) for one in verifying for trial in one.prompt.trials]
    for one, model in asked:
        used[one.prompt.task, one.reading.reply, model].add(templates[one])
    numbers = _numbered(templates.values()) if any(len(own) > 1 for own in used.values()) else {}
    names = {}
    for one, model in asked:
        number = f"@prompt-{numbers[templates[one]]}" if numbers else ""
        names[one, model] = f"{model or DEFAULT_SCORE}{number}"
    return names if len(set(names.values())) > 1 else dict.fromkeys(names, DEFAULT_SCORE)


def _numbered(templates: Iterable[Hashable]) -> dict[Hashable, int]:
    """Each template's number from 1. Empty if they are too many to be templates."""
    numbers = {template: n for n, template in enumerate(dict.fromkeys(templates), 1)}
    return numbers if len(numbers) <= _MOST_TEMPLATES else {}
