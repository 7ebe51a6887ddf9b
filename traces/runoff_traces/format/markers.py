"""The lines of `started.jsonl`, which show what was in flight when a run was killed."""

import msgspec

from runoff_traces.format.vocabulary import Role


class Marker(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Written just before a call is made. The span with the same ids supersedes it."""

    trace_id: str
    span_id: str
    start_ns: int
    task_id: str
    candidate_index: int
    role: Role
    candidate_id: str | None = None
    arm: str | None = None
    attempt: int = 1
    request: int = 1  # Each further request of an attempt has a marker of its own.
    verifier: str | None = None
    rescored: bool = False
    requested_model: str | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None


class RequestMarker(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The marker of a request that `runoff record` saw, whose task is not known yet."""

    trace_id: str
    span_id: str
    start_ns: int
    operation: str
    request: int = 1
    requested_model: str | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
