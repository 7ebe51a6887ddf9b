"""The `runoff judge` commands that run a judge."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import runoff
from runoff.commands.calling import folder_for, protect_run, to_go_on
from runoff.commands.event_loop import Backend, on_loop
from runoff.commands.results import Exit, Saving, emit
from runoff.options.calling import DirectoryOptions
from runoff.options.endpoint import ModelOptions, headers_of
from runoff.options.judge import CheckOptions
from runoff_traces.base.errors import InputError

if TYPE_CHECKING:
    from runoff_judging.judges import Judge

Cases = Annotated[
    Path, Option(metavar="F", help="A table of case_id, question, answer and context, or a run.")
]


def check(
    judge_file: Annotated[
        Path | None, Argument(metavar="[JUDGE.py]", help="Defines judge, compare or both.")
    ] = None,
    *,
    cases: Cases,
    labels: Annotated[
        Path | None, Option(metavar="F", help="case_id and human. Default: those in --cases.")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="F", help="Another judge file or rubric, to compare with.")
    ] = None,
    rubric: Annotated[Path | None, Option(metavar="F", help="An LLM judge's rubric.")] = None,
    examples: Annotated[
        Path | None, Option(metavar="F", help="Its worked examples: cases with human and note.")
    ] = None,
    asked: ModelOptions,
    keyword: Annotated[
        bool, Option("--keyword", help="Check the keyword judge, which calls no model.")
    ] = False,
    options: CheckOptions,
    backend: Backend = "asyncio",
    saving: Saving,
) -> None:
    """Run a judge on labelled cases, and test it for bias.

    Writes judge_report.md in --output-dir. Exits with 1 unless the judge is fit.

    \b
    Examples:
      runoff judge check judge.py --cases cases.jsonl --labels labels.jsonl
      runoff judge check --rubric rubric.txt --cases cases.csv \\
          --base-url http://127.0.0.1:8080/v1 --model smol
    """
    from runoff.views.judge import judge_view

    if len([one for one in (judge_file, rubric, keyword) if one]) != 1:
        raise InputError("Give one judge: a JUDGE.py, a --rubric or --keyword.")
    other_rubric = against if against and against.suffix != ".py" else None
    has_idle_endpoint = any(asked.values()) and not (rubric or other_rubric)
    if has_idle_endpoint or (examples and not rubric):
        raise InputError("--examples and the endpoint's options are for a --rubric.")
    folder = folder_for(options["output_dir"], saving, "judge", resume=options["resume"])
    protect_run(saving, folder, options, judge_file, cases, labels, against, rubric, examples)
    options["output_dir"] = folder
    judge = _from_rubric(rubric, asked, examples) if rubric else judge_file
    other = _from_rubric(other_rubric, asked) if other_rubric else against
    work = partial(
        runoff.judge.check,
        judge or runoff.judge.keyword_judge(),
        cases,
        labels,
        against=other,
        **options,
    )
    report = on_loop(work, backend, to_go_on(folder))
    emit(report, saving, judge_view(report))
    if report.verdict != "fit":
        raise typer.Exit(Exit.GATE_SAID_NO)


def demo(directory: DirectoryOptions, saving: Saving) -> None:
    """Check a keyword judge on invented cases, offline.

    \b
    Example:
      runoff judge demo --output-dir judge-demo
    """
    from runoff.views.judge import judge_view

    folder = folder_for(directory["output_dir"], saving, "judge-demo")
    protect_run(saving, folder, {})
    report = on_loop(partial(runoff.judge.demo, folder))
    emit(report, saving, judge_view(report))


def _from_rubric(path: Path, asked: ModelOptions, examples: Path | None = None) -> "Judge":
    from runoff_traces.base.files import read_text

    base_url, model = asked["base_url"], asked["model"]
    if base_url is None or model is None:
        raise InputError(f"{path}: a rubric needs --base-url and --model.")
    settings: dict[str, Any] = {}
    if asked["max_tokens"] is not None:
        settings["max_tokens"] = asked["max_tokens"]
    settings |= asked["param"] or {}
    endpoint = runoff.Endpoint(
        base_url, model, api_key_env=asked["api_key_env"], headers=headers_of(asked), **settings
    )
    return runoff.judge.from_rubric(read_text(path), endpoint, examples=examples)
