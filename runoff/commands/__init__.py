"""The command line. A command's module imports its work when it runs, so that help is quick."""

import sys
from typing import Annotated

import typer

from runoff.commands import (
    account,
    compare,
    decide,
    demo,
    doctor,
    exact,
    grade,
    judge,
    record,
    replay,
    report,
    rescore,
    run,
    send,
    serve,
    show,
)
from runoff.commands.declare import as_flags, register
from runoff.commands.results import Exit
from runoff_traces.base import process
from runoff_traces.base.errors import InputError

# These run no user code.
_ANALYSES = {"account", "replay", "decide", "compare", "report", "exact", "show"}

app = typer.Typer(
    help="Record best-of-N LLM runs once, then see what every policy would answer, cost and take.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

register(
    app,
    demo.demo,
    record.record,
    run.run,
    grade.grade,
    rescore.rescore,
    account.account,
    replay.replay,
    decide.decide,
    compare.compare,
    show.show,
    report.report,
    exact.exact,
    serve.serve,
    send.send,
    doctor.doctor,
)
app.add_typer(judge.app, name="judge")


@app.callback(invoke_without_command=True)
def _version(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"runoff {metadata.version('runoff')}")
        raise typer.Exit


def main() -> None:
    process.escape_unprintable_output()
    if sys.argv[1:2] and sys.argv[1] in _ANALYSES:
        process.tune_for_analysis(uses_linear_algebra=sys.argv[1] != "account")
    try:
        app(prog_name="runoff")
    except InputError as error:
        from runoff.views.text import printable

        print(f"runoff: {printable(as_flags(str(error)), keep_lines=True)}", file=sys.stderr)
        sys.exit(Exit.BAD_INPUT)
