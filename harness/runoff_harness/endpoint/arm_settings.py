"""The settings of an arm without code: from options, from an arms file, or from a policy."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Final

import msgspec

from runoff_harness.endpoint.client import Endpoint
from runoff_harness.endpoint.prompts import Template
from runoff_harness.redaction import is_withheld
from runoff_harness.spec.arms import check_name
from runoff_harness.spec.options import MAX_N
from runoff_traces.base.documents import decode
from runoff_traces.base.errors import InputError
from runoff_traces.base.files import read_text

MOST_ARMS: Final = 1000
_NEEDS: Final = ("input",)
_SPELLINGS: Final = {"url": "base_url", "param": "settings", "params": "settings"}
_NOT_SETTINGS: Final = ("self", "base_url", "model", "api_key", "api_key_env", "headers", "stream")


@dataclass(frozen=True, slots=True, kw_only=True)
class ArmSettings:
    """None stands for whatever has not been said."""

    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    system: str | None = None
    prompt: Template | None = None
    stream: bool | None = None
    n: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def over(self, defaults: "ArmSettings") -> "ArmSettings":
        """These settings, with `defaults` for the rest. A key goes only to its own URL."""
        if defaults.base_url is not None and self.base_url not in (None, defaults.base_url):
            defaults = replace(defaults, api_key_env=None, headers=None)
        given = {f.name: getattr(self, f.name) for f in fields(self)}
        said = {name: value for name, value in given.items() if value is not None}
        said["settings"] = {**defaults.settings, **self.settings}
        return replace(defaults, **said)

    def endpoint(self, name: str = "") -> Endpoint:
        """Raises InputError if a setting is missing or malformed."""
        arm = f"The arm {name}" if name else "The model to call"
        if self.base_url is None or self.model is None:
            raise InputError(f"{arm} needs both `base_url` and `model`.")
        for setting, value in self.settings.items():
            if setting in _NOT_SETTINGS:
                raise InputError(f"{setting} is not a setting of a request. It has its own option.")
            if is_withheld(value):
                raise InputError(
                    f"{arm} was recorded with the setting {setting}, whose text is never stored. "
                    "Give it again with `param`."
                )
        return Endpoint(
            self.base_url,
            self.model,
            api_key_env=self.api_key_env,
            headers=self.headers,
            stream=bool(self.stream),
            **self.settings,
        )


def header_values(
    header: Mapping[str, str] | None, header_env: Mapping[str, str] | None
) -> dict[str, str] | None:
    """The headers, with those that are named by a variable. Raises InputError if one is not set."""
    headers = dict(header or {})
    for name, variable in (header_env or {}).items():
        if not os.environ.get(variable):  # People paste the key in place of the variable's name.
            raise InputError(f"The environment variable named for the header {name} is not set.")
        headers[name] = os.environ[variable]
    return headers or None


def read_template(path: str | os.PathLike[str]) -> Template:
    return Template.read(Path(path), needs=_NEEDS)


class _Written(msgspec.Struct, forbid_unknown_fields=True):
    """An arm in an arms file."""

    name: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    header: dict[str, str] | None = None
    header_env: dict[str, str] | None = None
    system: str | None = None
    prompt: str | None = None
    stream: bool | None = None
    n: Annotated[int, msgspec.Meta(ge=1, le=MAX_N)] | None = None
    settings: dict[str, Any] = {}
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: str | list[str] | None = None
    seed: int | None = None
    logprob: bool | None = None


def sampling_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The request's settings, from the options that have names of their own."""
    settings = {
        name: given[name] for name in ("temperature", "top_p", "max_tokens", "stop", "seed")
    }
    settings["logprobs"] = given["logprob"]
    return {name: value for name, value in settings.items() if value is not None}


def read_arms_file(path: Path) -> dict[str, ArmSettings]:
    """The arms of a JSON or TOML file, by name. Raises InputError if it is malformed."""
    document = _parsed(path)
    if isinstance(document, dict) and list(document) == ["arms"]:
        document = document["arms"]
    named: list[tuple[str | None, Any]] = []
    if isinstance(document, dict):
        named = list(document.items())
    elif isinstance(document, list):
        named = [(None, entry) for entry in document]
    if not 0 < len(named) <= MOST_ARMS:
        raise InputError(
            f'{path}: must hold from 1 to {MOST_ARMS:,} arms, as in {{"small": {{"model": "m"}}}}.'
        )
    arms: dict[str, ArmSettings] = {}
    for position, (key, entry) in enumerate(named, 1):
        written = _converted(entry, f"{path}: arm {key or position}")
        name = key or written.name or written.model or ""
        check_name(path, name)
        if name in arms:
            raise InputError(f"{path}: has two arms named {name}.")
        arms[name] = ArmSettings(
            model=written.model,
            base_url=written.base_url,
            api_key_env=written.api_key_env,
            headers=header_values(written.header, written.header_env),
            system=written.system,
            prompt=_template(written.prompt, path, name),
            stream=written.stream,
            n=written.n,
            settings=sampling_settings(msgspec.structs.asdict(written)) | written.settings,
        )
    return arms


def _parsed(path: Path) -> Any:
    text = read_text(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        raise InputError(f"{path}: an arms file is JSON, or TOML if its name ends in .toml.")
    if path.suffix.lower() != ".toml":
        return decode(text.encode(), Any, path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}.") from None


def _converted(entry: Any, place: str) -> _Written:
    if isinstance(entry, str):
        return _Written(model=entry)
    if isinstance(entry, dict):
        entry = {_SPELLINGS.get(key, key): value for key, value in entry.items()}
    try:
        return msgspec.convert(entry, _Written)
    except msgspec.ValidationError as error:
        known = ", ".join(_Written.__struct_fields__)
        raise InputError(f"{place}: {error}. An arm may have {known}.") from None


def _template(prompt: str | None, arms_file: Path, name: str) -> Template | None:
    """A prompt is its text if that has a place to fill in, and otherwise the path of its file."""
    if prompt is None:
        return None
    if "{" in prompt:
        return Template.parse(prompt, f"{arms_file}: the prompt of {name}", needs=_NEEDS)
    return read_template(arms_file.parent / prompt)


class _Recorded(msgspec.Struct):
    """An arm in a policy file. It names no variable, since whoever wrote it may not be the user."""

    model: str | None = None
    base_url: str | None = None
    system: str | None = None
    prompt: str | None = None
    system_sha256: str | None = None
    prompt_sha256: str | None = None
    settings: dict[str, Any] = {}


def with_recorded(given: ArmSettings, recorded: Mapping[str, Any], name: str) -> ArmSettings:
    """What the user gave, and for the rest what a policy's arm had when it was recorded."""
    place = f"The policy's arm {name}" if name else "The policy"
    try:
        arm = msgspec.convert(recorded, _Recorded)
    except msgspec.ValidationError as error:
        raise InputError(f"{place} has malformed settings: {error}.") from None
    prompt = None if arm.prompt is None else Template.parse(arm.prompt, place, needs=_NEEDS)
    defaults = ArmSettings(
        model=arm.model,
        base_url=arm.base_url,
        system=arm.system,
        prompt=prompt,
        settings=arm.settings,
    )
    merged = given.over(defaults)
    if arm.system_sha256 and merged.system is None:
        raise InputError(f"{place} was recorded with a system message. Give it with `system`.")
    if arm.prompt_sha256 and merged.prompt is None:
        raise InputError(f"{place} was recorded with a prompt file. Give it with `prompt`.")
    return merged
