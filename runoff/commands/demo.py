"""`runoff demo`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Unpack

from typer import Option

import runoff
from runoff.commands.calling import folder_for, protect_run
from runoff.commands.event_loop import Backend, on_loop
from runoff.commands.results import Saving, emit, show
from runoff.options.calling import CopyOptions, DirectoryOptions, harness_options
from runoff_traces.base.process import printing_to


def demo(
    *,
    directory: DirectoryOptions,
    fixture: Annotated[
        Path | None, Option(metavar="F", help="Another workload, in the lab's format.")
    ] = None,
    backend: Backend = "asyncio",
    saving: Saving,
    **options: Unpack[CopyOptions],
) -> None:
    """Run a small workload of sleeps, then account and replay it from the exported spans.

    \b
    Example:
      runoff demo --output-dir runs/demo
    """
    from runoff.views.account import ledger_view
    from runoff.views.send import copy_view
    from runoff_harness.running.demo import demo as record_demo

    folder = folder_for(directory["output_dir"], saving, "demo")
    protect_run(saving, folder, options, fixture)
    summary = on_loop(partial(record_demo, folder, harness_options(options), fixture), backend)
    ledger = runoff.account(folder)
    emit(ledger, saving, ledger_view(ledger))
    with printing_to(sys.stderr if saving["as_json"] else sys.stdout):
        show([f"The sleeps were real. The run is in {folder}."])
        if summary.delivery:
            show(copy_view(summary.delivery, summary.link, folder))
