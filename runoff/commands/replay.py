"""`runoff replay`."""

from typing import Annotated, Unpack

from typer import Option

import runoff
from runoff.commands.declare import Sources
from runoff.commands.results import Saving, emit, protect_inputs
from runoff.options.replay import ReplayOptions
from runoff.options.values import as_list


def replay(
    sources: Sources = None,
    *,
    traces: Annotated[
        str | None, Option(metavar="F", help="A source, as the lab's script names it.")
    ] = None,
    saving: Saving,
    **options: Unpack[ReplayOptions],
) -> None:
    """Show what each policy would have answered, cost and taken.

    Without --policy, every built-in rule that fits the data gets rows. Each arm, such as a model,
    has rows of its own.

    \b
    Examples:
      runoff replay runs/a -n 1,2,4 --policy proxy,vote --deadline none,2s
      runoff replay runs/a --policy adaptive_vote --spare 0,2
      runoff replay runs/a --policy "lead_vote:n=2,margin=2,arms=a+b then first:n=1,arms=c"
    """
    from runoff.views.replay import replay_view

    paths = list(sources or ())
    if traces:
        paths.append(traces)
    protect_inputs(saving, options, *paths, *as_list(options["policy"]))
    result = runoff.replay(paths, **options)
    emit(result, saving, replay_view(result))
