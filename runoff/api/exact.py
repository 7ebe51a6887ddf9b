"""Best-of-N, worked out exactly."""

from collections.abc import Iterable

from runoff.options.declare import File
from runoff.options.values import as_list
from runoff_replay.lab import exact as lab
from runoff_replay.lab.exact import Exact
from runoff_traces.base.files import as_path

__all__ = ["Exact", "exact"]


def exact(fixture: File | None = None, *, n: int | Iterable[int] | None = None) -> Exact:
    """Best-of-N in rational arithmetic, for independent draws from weighted types of answer.

    Args:
        fixture: A file of answer types with their weights and scores. Default: an example.
        n: How many candidates to draw. Default: 1, 2, 4, 8 and 16.

    Raises:
        InputError: The fixture is malformed.
    """
    return lab.exact(as_path(fixture) if fixture else None, as_list(n) or lab.BUDGETS)
