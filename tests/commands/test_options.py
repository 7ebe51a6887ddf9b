"""An option is declared once, and is the same option in Python and on the command line."""

import ast
import inspect
import re
from pathlib import Path

import anyio
import pytest
import typer

import runoff
from runoff.commands import app
from runoff.commands.declare import as_flags

ROOT = Path(__file__).parents[2]
FLAG = re.compile(r"(?<![\w-])--[a-z]{2}")
COMMANDS = typer.main.get_command(app).commands
PUBLIC = {name: getattr(runoff, name) for name in runoff.__all__}
PUBLIC |= {f"judge.{name}": getattr(runoff.judge, name) for name in runoff.judge.__all__}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}


@pytest.mark.parametrize(
    ("message", "typed"),
    [
        ("`retries` must be 0 or more.", "--retries must be 0 or more."),
        ('Use `extract="number"` and `n=4`.', "Use --extract number and -n 4."),
        ("Add `resume=True`, not `outputs=False`.", "Add --resume, not --no-outputs."),
        ("Raise `max_p95_ms`, or `time_at=[1, 2]`.", "Raise --max-p95, or --time-at 1,2."),
        ('Add `map={"role": "step"}`.', "Add --map role=step."),
        ("Run `runoff grade RUN`, on `no_option`.", "Run `runoff grade RUN`, on `no_option`."),
    ],
)
def test_the_command_line_turns_keywords_into_its_flags(message, typed):
    assert as_flags(message) == typed


@pytest.mark.parametrize(
    ("keyword", "value"), [("retries", -1), ("rate_limit", 0), ("max_cost", "x"), ("time_tasks", 0)]
)
def test_an_error_names_the_keyword_in_python_and_the_flag_in_a_terminal(cli, keyword, value):
    Path("eval.py").write_text("def generate(task, call): return 'a'")
    Path("tasks.csv").write_text("id,input\nq,1")
    flag = "--" + keyword.replace("_", "-")
    with pytest.raises(runoff.InputError, match=f"`{keyword}`") as raised:
        anyio.run(lambda: runoff.run("eval.py", "tasks.csv", n=1, **{keyword: value}))
    assert "--" not in str(raised.value)
    said = cli("run", "eval.py", "--tasks", "tasks.csv", "-n", 1, f"{flag}={value}").err
    assert said.startswith(f"runoff: {flag} ")


def test_no_message_below_the_command_line_names_a_flag():
    """A whole command, which the reader is to type in a shell, may have its flags."""
    named = []
    for package in ("harness", "replay", "accounting", "exporters", "traces", "judging"):
        for path in (ROOT / package).rglob("*.py"):
            if not FLAG.search(source := path.read_text()):
                continue
            tree = ast.parse(source)
            statements = (node.value for node in ast.walk(tree) if isinstance(node, ast.Expr))
            skipped = {id(node) for node in statements if isinstance(node, ast.Constant)}
            for node in ast.walk(tree):
                if id(node) in skipped or not isinstance(node, ast.Constant | ast.JoinedStr):
                    continue
                skipped.update(map(id, ast.walk(node)))
                text = ast.unparse(node)
                if FLAG.search(text) and "runoff " not in text:
                    named.append(f"{path.relative_to(ROOT)} line {node.lineno}")
    assert named == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_describes_each_parameter(name):
    function = FUNCTIONS[name]
    described = re.findall(r"^ +\**(\w+):", inspect.getdoc(function), re.MULTILINE)
    assert [p for p in inspect.signature(function).parameters if p not in described] == []


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"demo", "judge"}))
def test_each_flag_has_its_keyword(name):
    own = {"as_json", "output", "backend", "directory", "traces", "allow_unknown"}
    flags = {p.name for p in COMMANDS[name].params if p.param_type_name == "option"}
    function = runoff.record_program if name == "record" else PUBLIC[name]
    assert flags - own - set(inspect.signature(function).parameters) == set()


def test_a_misspelled_keyword_is_refused_before_any_work():
    with pytest.raises(TypeError, match=r"decide.* unexpected keyword argument 'tolerence'"):
        runoff.decide("no such file", tolerence=2)


def test_errors_tell_bad_input_from_a_failed_write_and_a_failed_run(tmp_path):
    def generate(task, call):
        raise ValueError

    tasks = [{"id": f"q{number}", "input": ""} for number in range(200)]
    with pytest.raises(runoff.RunError) as failed:
        anyio.run(lambda: runoff.run(generate, tasks, n=4, output_dir=tmp_path / "run"))
    with pytest.raises(runoff.WriteError) as unwritten:
        runoff.report(tmp_path / "run", tmp_path / "run/run.json/page.html")
    with pytest.raises(runoff.InputError) as bad:
        runoff.account(tmp_path / "missing.csv")
    assert type(bad.value) is runoff.InputError
    assert isinstance(failed.value, runoff.InputError)
    assert isinstance(unwritten.value, runoff.InputError)
