"""The options of `compare`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

from runoff.options.declare import File, Flag
from runoff.options.replay import POOLS_HELP, ByOptions, PoolKind, SeedOptions, TaskSetOptions

if TYPE_CHECKING:
    from runoff_replay.policies.policy import Policy
    from runoff_replay.policies.settings import AnyRule
    from runoff_traces.tables.schema import Recording

GateKind = Literal["bounds", "point"]


class _Sides(TypedDict, total=False):
    on: Annotated[
        "Recording | File | Sequence[File] | None",
        Flag("The recording on which to replay policies.", "SOURCE", list[str]),
    ]
    policy: Annotated[
        "Policy | File | None",
        Flag("Replay this policy on each recording, in place of what it really did.", "POLICY"),
    ]
    max_drop: Annotated[
        float | None, Flag("A gate: the points of accuracy that B may lose.", "POINTS", float)
    ]
    max_cost_increase: Annotated[
        float | None, Flag("A gate: how many percent more B may cost.", "PCT", float)
    ]
    max_latency_increase: Annotated[
        float | None, Flag("A gate: how many percent longer B may take.", "PCT", float)
    ]
    gate: Annotated[
        GateKind,
        Flag(
            "Hold the whole 95% interval to the gates (bounds), or only the estimate (point).",
            kind=GateKind,
            default="bounds",
        ),
    ]
    pools: Annotated[PoolKind, Flag(POOLS_HELP, kind=PoolKind, default="all")]
    rules: Annotated[
        "Iterable[AnyRule]",
        Flag("Your own rules, where a file or a run names one.", kind=None, default=()),
    ]


class CompareOptions(_Sides, SeedOptions, ByOptions, TaskSetOptions):
    pass
