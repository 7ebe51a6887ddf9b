"""A client's chat request as a task, and the evaluation that passes it on to the model."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final, NamedTuple

import msgspec

from runoff_harness.answers import extractors
from runoff_harness.answers.method import Method
from runoff_harness.endpoint.client import Endpoint, checked_settings
from runoff_harness.endpoint.completion import completion_of
from runoff_harness.endpoint.no_code import endpoint_evaluation
from runoff_harness.endpoint.prompts import Template
from runoff_harness.endpoint.refusals import EndpointError
from runoff_harness.serving.api_errors import ApiError
from runoff_harness.serving.questions import in_template
from runoff_harness.serving.tool_calls import tool_calls_of
from runoff_harness.spec.evaluation import Evaluation, Task
from runoff_harness.usage.bounds import Limits, limits_of
from runoff_harness.usage.handle import AttemptHandle
from runoff_traces.base.errors import InputError

DEEPEST_JSON: Final = 100
_decode_object: Final = msgspec.json.Decoder(dict[str, Any]).decode
_TOKEN_LIMITS: Final = ("max_tokens", "max_completion_tokens")
_SERVERS_OWN: Final = ("messages", "model", "n", "stream", "stream_options")
# Gateways read such fields as another model, address or key, and some servers as more choices.
_REFUSED_FIELD: Final = re.compile(
    r"url|model|provider|fallback|route|endpoint|host|header|deployment|config|credential"
    r"|^(api|aws|azure|vertex|litellm|extra)_|^(best_of|n_cmpl|n_predict|self|prompt|candidate)$",
    re.I,
)


class _Prepared(NamedTuple):
    """What is sent to one endpoint. A request's candidates differ only in their seeds."""

    body: dict[str, Any]
    limits: Limits


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatTask(Task):
    """One request. Its `input` is the messages, and its `settings` are the other fields."""

    settings: Mapping[str, Any]
    stream: bool
    streams_usage: bool
    prepared: dict[Endpoint, _Prepared] = field(default_factory=dict)
    refusals: list[EndpointError] = field(default_factory=list)  # What the upstream answered.


class ReplyText(str):
    """A candidate's output, which also carries the whole reply that it came in."""

    whole: dict[str, Any]

    @property
    def is_refusal(self) -> bool:
        return completion_of(self.whole).is_refusal


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Message(msgspec.Struct):
    role: str
    content: str | list[dict[str, Any]] | None = None


class _Request(msgspec.Struct):
    messages: list[_Message]
    n: int | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


def chat_task(content: bytes) -> ChatTask:
    """Raises ApiError for a request that is malformed, or that may not be passed on."""
    try:
        body = _decode_object(content)
        if content.count(b"[") + content.count(b"{") > DEEPEST_JSON and _is_too_deep(body):
            raise RecursionError
        request = msgspec.convert(body, _Request)
        settings = checked_settings(_passed_on(body))
    except RecursionError:
        raise ApiError(400, f"The body is nested more than {DEEPEST_JSON} deep.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, InputError) as error:
        raise ApiError(400, f"The request is malformed: {str(error).rstrip('.')}.") from None
    if not request.messages:
        raise ApiError(400, "The request has no messages.", param="messages")
    if request.n not in (None, 1):
        raise ApiError(400, "n must be 1, since the policy picks one reply.", param="n")
    return ChatTask(
        os.urandom(8).hex(),
        body["messages"],
        settings=settings,
        stream=bool(request.stream),
        streams_usage=bool(request.stream_options and request.stream_options.include_usage),
    )


def shortest_task() -> ChatTask:
    return chat_task(b'{"messages": [{"role": "user", "content": ""}]}')


def _passed_on(body: Mapping[str, Any]) -> dict[str, Any]:
    settings = {}
    for name, value in body.items():
        if name in _SERVERS_OWN or value is None:
            continue
        if _REFUSED_FIELD.search(name):
            said = f"{name:.80} is not passed on, since it could change what this server calls."
            raise ApiError(400, said, param=name[:80])
        if not (name == "seed" and value == -1):  # llama.cpp's clients send that for no seed.
            settings[name] = value
    return settings


def _is_too_deep(body: object) -> bool:
    level = [body]
    for _ in range(DEEPEST_JSON):
        values = [value.values() if isinstance(value, dict) else value for value in level]
        level = [item for value in values for item in value if isinstance(item, dict | list)]  # type: ignore[attr-defined]
    return bool(level)


def chat_evaluation(
    endpoint: Endpoint,
    *,
    system: str | None = None,
    prompt: Template | None = None,
    method: Method,
    has_own_answers: bool = False,
) -> Evaluation:
    """Pass each ChatTask on to `endpoint`, whose settings fill in what the client left out.

    `system` goes before the client's messages, and `prompt` around its last question. Unless the
    user's code `has_own_answers`, whole replies in a JSON format vote by their values.
    """
    most_tokens = next(filter(None, map(endpoint.settings.get, _TOKEN_LIMITS)), None)
    votes_whole_text = method.extract is extractors.whole_text and not has_own_answers

    def prepare(task: Any) -> _Prepared:
        messages = in_template(task, prompt) if prompt else task.input
        if system:
            messages = [{"role": "system", "content": system}, *messages]
        settings = task.settings
        if most_tokens:
            settings = _capped(settings, most_tokens, endpoint.settings)
        body = endpoint.request(messages, **settings)
        task.prepared[endpoint] = ready = _Prepared(body, limits_of(body))
        return ready

    def limits_for(task: Any) -> Limits:
        return (task.prepared.get(endpoint) or prepare(task)).limits

    async def generate(task: Any, call: AttemptHandle) -> ReplyText:
        body, limits = task.prepared.get(endpoint) or prepare(task)
        if "seed" in body:
            body = body | {"seed": body["seed"] + call.candidate}
        call.asked = body["messages"]
        try:
            reply = await endpoint.exchange(call, body, limits)
        except EndpointError as error:
            task.refusals.append(error)
            raise
        completion = completion_of(reply)
        if endpoint.settings.get("logprobs"):
            call.score(completion.mean_logprob, name="logprob")
        if tool_calls := tool_calls_of(reply):
            call.answer(tool_calls, key=tool_calls, private=True)
        elif votes_whole_text and _asks_for_json(body):
            value = extractors.json(completion.text)
            call.answer(value or completion.text, key=value, private=True)
        output = ReplyText(tool_calls or completion.text)
        output.whole = reply
        return output

    return replace(
        endpoint_evaluation(endpoint, system=system, prompt=prompt, method=method),
        generate=generate,
        grade=None,
        generation_limits=limits_for,
    )


def _asks_for_json(body: Mapping[str, Any]) -> bool:
    asked = body.get("response_format")
    return isinstance(asked, dict) and asked.get("type") in ("json_object", "json_schema")


def _capped(settings: Mapping[str, Any], most: int, own: Mapping[str, Any]) -> dict[str, Any]:
    """A client can lower the server's token limit and not raise it. It keeps the server's name."""
    limit = min(most, *(settings.get(name, most) for name in _TOKEN_LIMITS))
    own_name = next(name for name in _TOKEN_LIMITS if own.get(name))
    return dict(settings) | dict.fromkeys(_TOKEN_LIMITS) | {own_name: limit}
