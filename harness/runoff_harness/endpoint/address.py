"""Where an endpoint is, how to reach it, and which key and headers may be sent there."""

import base64
import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Final

import httpx2
from httpx2._utils import URLPattern, get_environment_proxies  # Its reading of NO_PROXY.

from runoff_traces.base.errors import InputError

_PATH: Final = "/chat/completions"
_HEADER_NAME: Final = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OWN_HEADERS: Final = ("content-length", "content-type", "transfer-encoding")


@dataclass(frozen=True, slots=True)
class Address:
    url: httpx2.URL = field(repr=False)  # Of chat completions. It may hold credentials.
    api_key: str | None = field(repr=False)
    extra_headers: Mapping[str, str] = field(repr=False)  # With lower-case names.

    @classmethod
    def parse(
        cls,
        base_url: str,
        api_key: str | None,
        api_key_env: str | None,
        headers: Mapping[str, str] | None = None,
    ) -> "Address":
        """Raises InputError for a malformed URL, a missing key, or text that cannot be sent."""
        url = _parse_url(base_url)
        if api_key is None and api_key_env is not None:
            api_key = os.environ.get(api_key_env)
            if not api_key:  # The name is not repeated, since people paste the key in its place.
                raise InputError("The environment variable named for the API key is not set.")
        elif api_key is None and _may_have_openai_key(url):
            api_key = os.environ.get("OPENAI_API_KEY")
        api_key = _header_value(api_key or "", "The API key")
        return cls(url, api_key or None, _checked_headers(headers or {}))

    @property
    def public(self) -> str:
        """The base URL, without the parts that can hold credentials."""
        return f"{self.url.scheme}://{self.url.netloc.decode()}{self.url.path.removesuffix(_PATH)}"

    @property
    def is_local(self) -> bool:
        return is_loopback(self.url.host)

    @property
    def headers(self) -> dict[str, str]:
        """All that go with a request. The user's own come last, so they can replace the key."""
        headers = {"content-type": "application/json", "accept": "*/*", "user-agent": "runoff"}
        if self.url.userinfo:
            credentials = f"{self.url.username}:{self.url.password}".encode()
            headers["authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        elif self.api_key:
            headers["authorization"] = f"Bearer {self.api_key}"
        return headers | dict(self.extra_headers)

    @property
    def proxy(self) -> str | None:
        """The proxy that the environment names. None can reach this machine's own servers."""
        if self.is_local:
            return None
        proxies = {URLPattern(hosts): proxy for hosts, proxy in get_environment_proxies().items()}
        return next((proxies[hosts] for hosts in sorted(proxies) if hosts.matches(self.url)), None)

    @property
    def secrets(self) -> tuple[str, ...]:
        found = [self.api_key, self.url.password or self.url.username]
        for name, value in [*self.url.params.multi_items(), *self.extra_headers.items()]:
            if "version" not in name.lower():
                found.append(value.removeprefix("Bearer "))
        return tuple(secret for secret in found if secret)


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    checked = {}
    for given, value in headers.items():
        name = str(given).strip().lower()
        if not _HEADER_NAME.fullmatch(name):  # It is not repeated, since it may hold the value.
            raise InputError("A header's name is malformed. Write one like api-key.")
        if name in _OWN_HEADERS:
            raise InputError(f"The header {name} cannot be given: Runoff sets it.")
        checked[name] = _header_value(str(value), f"The header {name}")
    return checked


def _header_value(text: str, what: str) -> str:
    text = text.strip()
    if not (text.isascii() and text.isprintable()):
        raise InputError(f"{what} holds a line break or a character that is not ASCII.")
    return text


def _parse_url(base_url: str) -> httpx2.URL:
    try:
        url = httpx2.URL(base_url.strip())
    except (httpx2.InvalidURL, AttributeError):
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 1 << 16:
        raise InputError("The base URL is malformed. Write it like http://127.0.0.1:8080/v1.")
    return url.copy_with(path=url.path.rstrip("/").removesuffix(_PATH) + _PATH)


def _may_have_openai_key(url: httpx2.URL) -> bool:
    """OPENAI_API_KEY is set for other programs too, so it must not follow a URL to a stranger."""
    return (
        is_loopback(url.host)
        or (url.scheme == "https" and f".{url.host}".endswith(".api.openai.com"))
        or f"{os.environ.get('OPENAI_BASE_URL', '').rstrip('/')}{_PATH}" == url
    )


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
