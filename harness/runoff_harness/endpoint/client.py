"""A client for OpenAI-compatible chat endpoints that tells its `AttemptHandle` of every request."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from typing import Any, Final, Self, TypeVar

import anyio
import msgspec

from runoff_harness.answers.errors import UnusableReply
from runoff_harness.endpoint.address import Address
from runoff_harness.endpoint.completion import Completion, completion_of, response_format
from runoff_harness.endpoint.refusals import EndpointError, explanation, without_secrets
from runoff_harness.endpoint.streams import whole_reply
from runoff_harness.endpoint.transport import Response, Transport
from runoff_harness.recording.scope import trace_headers
from runoff_harness.redaction import storable_settings
from runoff_harness.spec.evaluation import HasProvenance
from runoff_harness.usage.bounds import Limits, limits_of
from runoff_harness.usage.handle import AttemptHandle
from runoff_harness.usage.request import Request
from runoff_harness.usage.wire.bodies import parsed
from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import MAX_TOKENS

T = TypeVar("T")
Prompt = str | Sequence[Mapping[str, Any]]

_RESERVED: Final = ("messages", "model", "n", "stream")
_AFTER_DONE_S: Final = 0.1  # A stream that ends by then leaves its connection fit to use again.
_OPENAI_HOSTS: Final = (".openai.com", ".openai.azure.com")
_FOUNDRY_HOSTS: Final = (".ai.azure.com", ".cognitiveservices.azure.com")
_OPENAI_MODEL: Final = re.compile(r"gpt-?\d|\bo\d", re.I)
_RANGES: Final[dict[str, tuple[Any, int, int]]] = {
    "temperature": (float, 0, 100),
    "top_p": (float, 0, 1),
    "max_tokens": (int, 1, MAX_TOKENS),
    "max_completion_tokens": (int, 1, MAX_TOKENS),
    "seed": (int, -(2**63), 2**63 - 1),
}


class Endpoint(HasProvenance):
    """A model behind an OpenAI-compatible API, such as vLLM, llama.cpp, Ollama or a gateway.

    One call is one request. Retries and timeouts belong to the runner, which records each attempt.

    Args:
        base_url: Where the API is, such as `http://127.0.0.1:8080/v1`.
        model: The model to ask for.
        api_key: The key. Without it and `api_key_env`, OPENAI_API_KEY is used, but it is sent only
            to OpenAI, to OPENAI_BASE_URL and to this machine.
        api_key_env: The name of the environment variable that holds the key.
        headers: More headers for every request. Their values are never stored.
        stream: Whether to ask for each reply as a stream.
        **settings: Fields for every request, such as `temperature`, `max_tokens` or `logprobs`.
            A `seed` is raised by the candidate's index, so that candidates differ.

    Raises:
        InputError: The URL, a header or a setting is malformed, or the proxy or the certificates
            that the environment names cannot be used.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        api_key: str | None = None,
        api_key_env: str | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
        **settings: Any,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise InputError("The model's name is empty.")
        self.address = Address.parse(base_url, api_key, api_key_env, headers)
        self.model = model.strip()
        self.stream = stream
        self.settings = checked_settings(settings)
        self._renames_limit = _takes_max_completion_tokens(self.address.url.host, self.model)
        self._url = f"{self.address.public}/chat/completions"
        self._transport = Transport(self.address)

    def __repr__(self) -> str:
        return f"Endpoint({self.address.public!r}, {self.model!r})"

    @property
    def provenance(self) -> dict[str, Any]:
        """What decides this endpoint's answers. It holds no key, prompt or local port."""
        where = "local" if self.address.is_local else self.address.public
        return {
            "endpoint": where,
            "model": self.model,
            "settings": storable_settings(self.settings),
        }

    def limits(self, prompt: Prompt, **settings: Any) -> Limits:
        """The most tokens that `chat` can use with these arguments."""
        return limits_of(self.request(prompt, **settings))

    def request(self, prompt: Prompt, candidate: int = 0, **settings: Any) -> dict[str, Any]:
        """The body that `chat` sends. A setting of None removes the endpoint's own."""
        body = {
            k: v for k, v in (self.settings | checked_settings(settings)).items() if v is not None
        }
        if "seed" in body:
            body["seed"] += candidate
        if self._renames_limit:
            body = _with_renamed_limit(body)
        if self.stream:
            body = {"stream": True, "stream_options": {"include_usage": True}} | body
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return {"model": self.model, "messages": messages, **body}

    async def chat(self, call: AttemptHandle, prompt: Prompt, **settings: Any) -> Completion:
        """Ask once, with text or with messages, and report the usage to `call`.

        Raises EndpointError for an error reply, ConnectionError if the reply is lost or cut, and
        UnusableReply if it is not a chat completion.
        """
        body = self.request(prompt, call.candidate, **settings)
        call.prompt(body["messages"])
        return completion_of(await self.exchange(call, body))

    async def structured(
        self, call: AttemptHandle, prompt: Prompt, shape: type[T], **settings: Any
    ) -> T:
        """Ask for JSON shaped like a dataclass, a TypedDict or a msgspec Struct, and parse it.

        Raises as `chat` does, and UnusableReply for a refusal or a cut or malformed reply.
        """
        reply = await self.chat(call, prompt, response_format=response_format(shape), **settings)
        return reply.parse(shape)

    async def exchange(
        self, call: AttemptHandle, body: Mapping[str, Any], limits: Limits | None = None
    ) -> dict[str, Any]:
        """Send a request, and return its whole reply, even if that came as a stream.

        `limits` are the body's, where the caller has worked them out already.
        """
        if sharing := call.sharing:
            call.sharing = None
            return await sharing.exchange(call, self._url, body, limits, self.exchange)
        try:
            return await self._send(call, body, limits)
        except EndpointError as error:
            # A deployment or a gateway can hide one of OpenAI's models behind any name.
            if "max_tokens" not in body or "Use 'max_completion_tokens'" not in str(error.body):
                raise
        self._renames_limit = True
        return await self._send(call, _with_renamed_limit(body), limits)

    async def aclose(self) -> None:
        """Close this event loop's idle connections. The endpoint can still be used."""
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _send(
        self, call: AttemptHandle, body: Mapping[str, Any], limits: Limits | None
    ) -> dict[str, Any]:
        content = msgspec.json.encode(body)
        request = await call.send(limits or limits_of(body, len(content)), self._url)
        request.body = body
        try:
            streamed = bool(body.get("stream"))
            async with self._transport.post(
                content, trace_headers(), streamed=streamed
            ) as response:
                request.respond(response.status, response.headers)
                if response.is_stream:
                    reply = await self._read_stream(request, body, response)
                else:
                    reply = self._read(request, body, response, await response.read())
        except ConnectionError as error:
            request.end(error, unsent=isinstance(error, ConnectionRefusedError))
            reason = without_secrets(str(error), self.address.secrets)
            lost = type(error)(f"{self.address.public}: {reason}")
        except Exception as error:  # The attempt ends a cancelled one, as it knows the cause.
            request.end(error)
            raise
        else:
            request.end()
            return reply
        raise lost  # Without its causes: aiohttp gives a reply that it cannot parse the status 400.

    async def _read_stream(
        self, request: Request, body: Mapping[str, Any], response: Response
    ) -> dict[str, Any]:
        chunks: list[dict[str, Any]] = []
        done = False
        with anyio.CancelScope() as reading:
            async with aclosing(response.events()) as events:
                async for data in events:
                    if data.strip() == "[DONE]":
                        done, reading.deadline = True, anyio.current_time() + _AFTER_DONE_S
                    elif data:
                        chunks.append(self._read(request, body, response, data.encode()))
        reply = whole_reply(chunks)
        # An answer that was finished is kept, even if the usage that follows it never came.
        finished = [choice["finish_reason"] for choice in reply["choices"]]
        if not (done or (finished and all(finished))):
            raise ConnectionError("the stream ended early")
        return reply

    def _read(
        self, request: Request, body: Mapping[str, Any], response: Response, content: bytes
    ) -> dict[str, Any]:
        value, succeeded = parsed(content), response.status < 300
        if not succeeded and isinstance(value, list) and value:  # Gemini sends a list of one error.
            value = value[0]
        if isinstance(value, dict):
            reply: dict[str, Any] = value
        elif succeeded:
            raise UnusableReply(
                f"{self.address.public} did not answer with a JSON object. Check the base URL."
            )
        else:
            reply = {"error": content.decode(errors="replace")}
        failed = not succeeded or reply.get("error")
        if not failed or reply.get("usage"):
            request.add(reply)
        if failed:
            raise self._error(reply.get("error") or reply, body, response)
        return reply

    def _error(self, error: Any, body: Mapping[str, Any], response: Response) -> EndpointError:
        if not isinstance(error, dict):
            error = {"message": error}
        status = response.status
        if status < 300:  # The failure came after the headers had been sent.
            status = int(error["code"]) if error.get("code") in range(400, 600) else 500
        said = explanation(status, error, body, self.address.secrets)
        message = f"{self.address.public} answered {status}: {said}"
        return EndpointError(message, status, response.headers, error)


def _takes_max_completion_tokens(host: str, model: str) -> bool:
    """OpenAI's reasoning models refuse `max_tokens`. Others ignore or refuse the newer name."""
    if host.endswith(_OPENAI_HOSTS):
        return "stral" not in model.lower()  # Azure serves Mistral's models there too.
    return host.endswith(_FOUNDRY_HOSTS) and bool(_OPENAI_MODEL.search(model))


def _with_renamed_limit(body: Mapping[str, Any]) -> dict[str, Any]:
    renamed = dict(body)
    if "max_tokens" in renamed:
        renamed["max_completion_tokens"] = renamed.pop("max_tokens")
    return renamed


def checked_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Raises InputError for a setting that Runoff makes itself, or that is out of range."""
    for name, value in settings.items():
        if name in _RESERVED:
            raise InputError(f"{name} cannot be a sampling setting: Runoff sets it.")
        if name in _RANGES and value is not None:
            kind, least, most = _RANGES[name]
            if (
                isinstance(value, bool)
                or not isinstance(value, int | kind)
                or not least <= value <= most
            ):
                number = "a whole number" if kind is int else "a number"
                raise InputError(
                    f"{name} is {reprlib.repr(value)}, and must be {number} "
                    f"from {least:,} to {most:,}."
                )
    return settings
