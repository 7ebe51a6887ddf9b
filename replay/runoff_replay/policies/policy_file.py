"""The policy file: a policy's settings, the setup for a live run, and the evidence for it."""

import os
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec

from runoff_replay.policies.rules import RULES
from runoff_traces.base.documents import check_version, decode
from runoff_traces.base.files import read_bytes

FORMAT_VERSION: Final = 3  # Version 3 adds `choices` and `stop_at`, so version 2 is read as it is.


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """What a live run needs beside the policy, to behave as the recording did. It has no secret.

    Attributes:
        arms: Each arm's model, URL, prompt and settings. An only arm without a name is under "".
        extract: The name of the extractor.
        grade: The name of the grader, which says which answers count as equal.
        label_set: The labels that the extractor `label` chooses among.
        json_field: The field that the extractor `json` takes.
    """

    arms: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict, name="arm_settings")
    extract: str | None = None
    grade: str | None = None
    label_set: list[str] | None = None
    json_field: str | None = None

    def document(self) -> dict[str, Any]:
        """Its keys in a policy file. Whatever is not known is left out."""
        return {key: value for key, value in msgspec.to_builtins(self).items() if value}


class _Envelope(Setup, frozen=True, kw_only=True):
    """Whatever a policy file holds beside the policy's own settings."""

    format_version: int = FORMAT_VERSION
    input_sha256: dict[str, str] = {}
    evidence: dict[str, Any] = {}


class PolicyFile(NamedTuple):
    """A policy file, in today's version. `Policy.from_file` checks its settings."""

    place: str  # What messages call it.
    fields: dict[str, Any]
    setup: Setup
    evidence: dict[str, Any]  # How the policy was chosen, and what it did on test tasks.

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "PolicyFile":
        """Raises InputError if the file cannot be read, or is not of a known version."""
        return PolicyFile.parse(read_bytes(Path(path)), str(path))

    @staticmethod
    def parse(content: bytes, place: str) -> "PolicyFile":
        fields = decode(content, dict[str, Any], place)
        if "format_version" in fields:
            check_version(content, FORMAT_VERSION, place)
        envelope = decode(content, _Envelope, place)
        for key in _Envelope.__struct_encode_fields__:
            fields.pop(key, None)
        if envelope.format_version == 1:
            _keep_schedule(fields)
        setup = Setup(**{name: getattr(envelope, name) for name in Setup.__struct_fields__})
        return PolicyFile(place, fields, setup, envelope.evidence)


def _keep_schedule(fields: dict[str, Any]) -> None:
    """Version 1 drew a stopping vote one at a time, and its frozen evidence was taken so."""
    rule = RULES.get(str(fields.get("rule")))
    if rule is not None and rule.lacks is not None:
        fields.setdefault("max_in_flight", 1)
