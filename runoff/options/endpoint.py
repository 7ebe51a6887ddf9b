"""The options that stand in for an eval file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from runoff.options.declare import File, Flag, flags_of
from runoff.options.values import as_list, items, pairs
from runoff_traces.base.errors import InputError

if TYPE_CHECKING:
    from runoff_harness.answers.method import Wanted


def _request_settings(option: str, values: list[str]) -> dict[str, Any]:
    settings = {}
    for name, text in pairs(option, values).items():
        try:
            settings[name] = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            if text.lstrip().startswith(("{", "[")):
                raise InputError(f"{option} {name}: the value is not valid JSON.") from None
            settings[name] = text  # A word needs no quotes, as in reasoning_effort=low.
    return settings


def _stops(flag: str, texts: list[str]) -> list[str]:
    return [text.replace(r"\n", "\n") for text in texts]


def _settings(help: str) -> Flag:
    return Flag(help, "KEY=JSON", list[str], parse=_request_settings)


def _headers(flag: str, texts: list[str]) -> dict[str, str]:
    if any("=" not in text for text in texts):  # It is not repeated, as it may hold a key.
        raise InputError(f"{flag}: needs a name and a value with = between them.")
    return pairs(flag, texts)


class KeyOptions(TypedDict, total=False):
    api_key_env: Annotated[
        str | None, Flag("The environment variable that holds the endpoint's API key.", "NAME")
    ]


class HeaderOptions(TypedDict, total=False):
    header: Annotated[
        Mapping[str, str] | None,
        Flag(
            "A header for every request. Its value is never stored.",
            "NAME=VALUE",
            list[str],
            parse=_headers,
        ),
    ]
    header_env: Annotated[
        Mapping[str, str] | None,
        Flag(
            "A header whose value is in an environment variable, as a key should be.",
            "NAME=VARIABLE",
            list[str],
            parse=_headers,
        ),
    ]


class _Url(TypedDict, total=False):
    base_url: Annotated[
        str | None, Flag("An OpenAI-compatible endpoint, such as http://127.0.0.1:8080/v1.", "URL")
    ]


class _Request(KeyOptions, HeaderOptions, total=False):
    max_tokens: Annotated[
        int | None, Flag("The most tokens in a reply, which also bounds its cost.", "N", int)
    ]
    param: Annotated[dict[str, Any] | None, _settings("Any other setting of the request.")]


class _OneModel(_Url, total=False):
    model: Annotated[str | None, Flag("The model to ask there.", "M")]


class ModelOptions(_OneModel, _Request):
    pass


class _Models(_Url, total=False):
    model: Annotated[
        str | Sequence[str] | None,
        Flag("The model to ask there. Each of several models is an arm.", "M", list[str]),
    ]
    arms_file: Annotated[
        File | None,
        Flag("A JSON or TOML file with each arm's model, URL, prompt, settings and n.", "F", Path),
    ]


class AnswerOptions(TypedDict, total=False):
    extract: Annotated[
        str | None,
        Flag(
            "How to find the answer in a reply: number, choice, label, json, boxed, last-line, "
            "text or a (regex). Default: auto, which goes by the references.",
            "HOW",
        ),
    ]
    grade: Annotated[
        str | None,
        Flag(
            "How to compare an answer with its reference: exact, numeric, math, choice, label, "
            "json or none. Default: what suits `extract`.",
            "HOW",
        ),
    ]
    label_set: Annotated[
        Sequence[str] | None,
        Flag(
            "The classes that a reply chooses among. Default: those of the references.",
            "A,B,C",
            list[str],
            parse=items,
        ),
    ]
    json_field: Annotated[str | None, Flag("Vote on this field of a reply's JSON.", "A.B")]


def method_wanted(options: AnswerOptions) -> "Wanted":
    from runoff_harness.answers.method import Wanted

    return Wanted(
        extract=options["extract"],
        grade=options["grade"],
        label_set=as_list(options["label_set"]),
        json_field=options["json_field"],
    )


class _Generating(_Models, _Request, total=False):
    system: Annotated[str | None, Flag("A system message.", "TEXT")]
    prompt: Annotated[File | None, Flag("A prompt file, with {input} in it.", "F", Path)]
    temperature: Annotated[
        float | None, Flag("The sampling temperature. Default: the server's.", "X", float)
    ]
    top_p: Annotated[float | None, Flag("Nucleus sampling. Default: the server's.", "X", float)]
    stop: Annotated[
        list[str] | None,
        Flag(r"Text that ends a reply. \n is a new line.", "TEXT", list[str], parse=_stops),
    ]
    seed: Annotated[int | None, Flag("Candidate i is sampled with the seed N + i.", "N", int)]
    stream: Annotated[bool | None, Flag("Stream the replies.", kind=bool)]
    logprob: Annotated[bool | None, Flag("Score replies by their mean log probability.", kind=bool)]


class EndpointOptions(_Generating, AnswerOptions, total=False):
    verifier: Annotated[
        File | None, Flag("A prompt file with {input} and {output}, for a verifier.", "F", Path)
    ]
    verifier_score: Annotated[
        str | None, Flag("A scale (default 0..10), or yes for the probability of yes.", "HOW")
    ]
    verifier_model: Annotated[str | None, Flag("The verifier's model. Default: `model`.", "M")]
    verifier_base_url: Annotated[
        str | None, Flag("The verifier's endpoint. Default: `base_url`.", "URL")
    ]
    verifier_api_key_env: Annotated[
        str | None, Flag("The environment variable that holds the verifier's key.", "NAME")
    ]
    verifier_param: Annotated[
        dict[str, Any] | None, _settings("A setting of the verifier's requests.")
    ]


def options_used(options: Mapping[str, Any]) -> list[str]:
    """The keywords of the endpoint's options that were used."""
    return [name for name in flags_of(EndpointOptions) if options.get(name) not in (None, [], ())]


def headers_of(options: HeaderOptions) -> dict[str, str] | None:
    from runoff_harness.endpoint.arm_settings import header_values

    return header_values(options["header"], options["header_env"])
