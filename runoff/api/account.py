"""Account for every call of a source."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import polars as pl

from runoff.api.load import Source, load
from runoff.options.account import AccountOptions
from runoff.options.declare import File, only, with_options
from runoff.options.load import LoadOptions
from runoff_accounting.ledger import Ledger, ledger
from runoff_accounting.steps import BY_STEP
from runoff_accounting.tariffs import tariff_of
from runoff_traces.base.files import sha256
from runoff_traces.tables.schema import Recording

__all__ = ["Ledger", "account"]


@with_options
def account(source: Source, **options: Unpack[AccountOptions]) -> Ledger:
    """The cost of every call. Check `complete` on the result before you trust a total.

    With `policies`, it also gives what each deadline would have answered.

    Args:
        source: A path, several paths, or a Recording that is loaded already.

    Raises:
        InputError: The input is missing or malformed.
    """
    recording = load(source, **only(LoadOptions, options))
    origin = recording.origin
    price_file = Path(options["prices"]) if options["prices"] else None
    policy_file = Path(options["policies"]) if options["policies"] else origin.policies
    result = ledger(recording, tariff_of(recording, price_file), options["executor"], options["by"])
    given = {"prices": price_file, "policies": policy_file}
    hashes = {**origin.input_sha256, **{name: sha256(path) for name, path in given.items() if path}}
    if policy_file is None:
        return replace(result, input_sha256=hashes)

    from runoff_replay.lab.deadlines import deadline_table, read_deadlines

    table = deadline_table(
        recording,
        read_deadlines(policy_file),
        result.tasks_cost_usd,
        score=options["score"],
        decisions=options["decisions"],
    )
    return replace(
        result,
        input_sha256=hashes,
        policies=table.rows,
        findings=(*result.findings, *table.findings),
    )


def steps_with_tools(recording: Recording, prices: File | None) -> pl.DataFrame | None:
    """The time of each model and each tool, where any tool was called."""
    calls = recording.calls
    if not (calls["tool_spans"].count() or calls["tools_called"].count()):
        return None
    steps = account(recording, prices=prices, by=BY_STEP).by_value
    return steps if "kind" in steps and steps["summed_ms"].count() else None
