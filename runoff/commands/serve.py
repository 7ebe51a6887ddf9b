"""`runoff serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import runoff
from runoff.options.serve import ServeOptions


def serve(
    eval_file: Annotated[
        Path | None,
        Argument(metavar="[EVAL.py]", help="Defines any of extract, vote_key and verify."),
    ] = None,
    *,
    options: ServeOptions,
) -> None:
    """Answer chat requests by a policy, behind an OpenAI-compatible base URL.

    Each request's own settings take the place of --temperature and the like, but --max-tokens is
    also the most that a request may ask for. By default 256 calls may be in flight.

    \b
    Examples:
      runoff serve --policy policy.json --base-url http://127.0.0.1:8080/v1 \\
          --model smol --record runs/live
      runoff serve eval.py --policy proxy:n=4 --base-url URL --model smol
      runoff serve -n 8 --extract number --base-url http://127.0.0.1:8080/v1 \\
          --model smol --record runs/eval --keep-outputs
    """
    from runoff_exporters.metrics import otlp_readers
    from runoff_traces.base.process import tuned_for_calls

    if not getattr(options["otlp"], "given", None):  # Only a command reads the standard variables.
        options["metric_readers"] = otlp_readers(None)
    with tuned_for_calls():
        runoff.serve(eval_file, **options)
