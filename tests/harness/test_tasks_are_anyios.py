"""Generation and verification run as anyio tasks, and the harness starts no other kind."""

import ast
from pathlib import Path

import anyio
import pytest

import runoff
import runoff_harness
from tests.harness.runs import tasks

STARTERS = {
    *("create_task", "ensure_future", "run_coroutine_threadsafe", "gather", "wait_for", "shield"),
    *("as_completed", "Task", "TaskGroup", "open_nursery", "spawn_system_task"),
}
# trio has no timers, and wrapped code has no task group of ours in which the lag could be sampled.
ALLOWED = {("lag.py", "spawn_system_task")}


def starters_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(("asyncio", "trio")):
            yield from STARTERS.intersection(alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and node.attr in STARTERS:
            is_of_a_backend = ast.unparse(node).startswith(("asyncio.", "trio."))
            if is_of_a_backend or node.attr == "create_task":
                yield node.attr


def test_the_harness_starts_no_task_outside_anyio():
    files = Path(runoff_harness.__file__).parent.rglob("*.py")
    found = {(file.name, name) for file in files for name in starters_in(file.read_text())}

    assert found <= ALLOWED


@pytest.mark.parametrize(
    "source",
    ["loop.create_task(f())", "class Bare(asyncio.TaskGroup): ...", "from asyncio import gather"],
)
def test_such_a_task_would_be_noticed(source):
    assert list(starters_in(source))


@pytest.mark.anyio
@pytest.mark.parametrize("way", ["run", "answer"])
async def test_a_candidate_that_is_cancelled_may_shield_its_cleanup(tmp_path, way):
    cleaned = []

    async def generate(task, call):
        call.no_model()
        try:
            await anyio.sleep(60 * call.candidate)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
                cleaned.append(call.candidate)
        return "A"

    if way == "run":
        await runoff.run(generate, tasks(), policy="fastest:n=3", output_dir=tmp_path)
    else:
        await runoff.answer("fastest:n=3", generate, "?")

    assert sorted(cleaned) == [0, 1, 2]
