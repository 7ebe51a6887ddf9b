"""What a resume may add to a run, and the changes that it must notice."""

import shutil
import sys
from pathlib import Path

import pytest

import runoff
from tests.harness.runs import column, evaluation, generate, manifest, task_file, tasks

EVAL = """
ARMS = {"small": "A"}

async def generate(task, call):
    call.usage(input_tokens=100, output_tokens=20, model=call.arm)
    return f"{ARMS[call.arm]}{call.candidate}"

def grade(answer, reference):
    return answer == reference
"""


@pytest.fixture
def run(cli, tmp_path):
    task_file(tmp_path, 2, reference="A1")
    modules = set(sys.modules)

    def run(*options):
        done = cli("run", "eval.py", "--tasks=tasks.jsonl", "--output-dir=run", "--json", *options)
        for name in set(sys.modules) - modules:
            if str(tmp_path) in str(vars(sys.modules[name]).get("__file__")):
                del sys.modules[name]
        return done

    return run


@pytest.mark.anyio
async def test_a_resume_pays_only_for_more_candidates_and_more_tasks(tmp_path, prices):
    async def run(rows, n):
        functions = evaluation(generate, extract=str, grade=str.__eq__)
        return await runoff.run(
            functions, rows, n=n, output_dir=tmp_path, resume=True, prices=prices
        )

    first, second, third, fourth = tasks(4, reference="B")
    await run([first, third], 2)
    steps = [
        await run([first, third], 4),
        await run([first, third, fourth], 4),
        await run([first, second, third, fourth], 5),
    ]

    assert [summary.attempts for summary in steps] == [4, 4, 8]
    recording = runoff.load(tmp_path)
    assert recording.candidates["answer"].to_list() == list("ABCDA") * 4
    assert recording.candidates["end_ms"].null_count() == 0
    assert (recording.labels.height, runoff.account(tmp_path).complete) == (20, True)


@pytest.mark.anyio
@pytest.mark.parametrize("changed", [{"input": "another"}, {"reference": "C"}])
async def test_adding_tasks_does_not_hide_a_change_to_the_earlier_ones(tmp_path, changed):
    rows = tasks(3, reference="B")
    await runoff.run(generate, rows[:2], n=1, output_dir=tmp_path)
    rows[1] |= changed

    with pytest.raises(runoff.InputError, match="task file changed"):
        await runoff.run(generate, rows, n=1, output_dir=tmp_path, resume=True)


def test_an_arm_can_be_added_to_an_eval_file_but_not_changed(run):
    Path("eval.py").write_text(EVAL)
    run("-n", 2)
    Path("eval.py").write_text(EVAL.replace('"A"}', '"A",\n"large": "B"}\nARMS_N = {"large": 1}'))
    added = run("-n", 2, "--resume")
    Path("eval.py").write_text(EVAL.replace('"A"}', '"C", "large": "B"}'))
    changed = run("-n", 2, "--resume")

    assert (added.json["attempts"], manifest("run")["plan"]["arms"]) == (
        2,
        {"small": 2, "large": 1},
    )
    assert sorted(column("run", "candidates", "arm")) == ["large"] * 2 + ["small"] * 4
    assert (changed.code, "arm small's value changed" in changed.err) == (2, True)


def test_arms_can_be_recorded_one_after_the_other(run):
    Path("eval.py").write_text(EVAL.replace('"A"}', '"A", "large": "B"}'))
    one, unknown = run("-n", 2, "--arms", "large"), run("-n", 2, "--arms", "medium")
    both = run("-n", 3, "--resume")

    assert (one.json["attempts"], both.json["attempts"]) == (4, 8)
    assert "the eval has small, large" in unknown.err
    assert runoff.load("run").labels.filter("correct")["candidate_id"].to_list() == ["small/1"] * 2


USES = {
    "read on loading": ("TEXT = open('wording.txt').read()", "TEXT", "wording.txt"),
    "read for each call": (
        "from pathlib import Path",
        "Path('wording.txt').read_text()",
        "wording.txt",
    ),
    "a module": ("import helper", "helper.TEXT", "helper.py"),
    "a module's module": ("from outer import text", "text()", "helper.py"),
    "a module in a package": ("from kit import words", "words.TEXT", "kit/words.py"),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("form", ["async def", "def"])
def test_a_change_to_a_file_that_the_eval_uses_is_refused_by_name(run, use, form):
    top, text, file = USES[use]
    Path("kit").mkdir()
    Path("outer.py").write_text("def text():\n    import helper\n    return helper.TEXT\n")
    Path(file).write_text("TEXT = 'Be brief.'")
    Path("eval.py").write_text(f"{top}\n{form} generate(task, call):\n    return {text}\n")
    path_before = list(sys.path)
    first, same = run("-n", 1), run("-n", 2, "--resume")
    Path(file).write_text("TEXT = 'Be thorough.'")
    changed = run("-n", 3, "--resume")

    assert (first.json["failed_attempts"], same.json["attempts"]) == (0, 2)
    assert (changed.code, f"{file} changed" in changed.err) == (2, True)
    assert (len(manifest("run")["segments"]), sys.path) == (2, path_before)


def test_files_that_the_eval_writes_and_files_of_keys_may_change(run):
    Path("api_key.txt").write_text("old")
    Path("count").write_text("0")
    Path("eval.py").write_text(
        "from pathlib import Path\n"
        "async def generate(task, call):\n"
        "    Path('api_key.txt').read_text()\n"
        "    Path('count').write_text(str(int(Path('count').read_text()) + 1))\n"
        "    return 'A'\n"
    )
    run("-n", 1)
    Path("api_key.txt").write_text("new")

    assert run("-n", 2, "--resume").json["attempts"] == 2


@pytest.mark.anyio
async def test_a_change_to_a_list_of_prompts_is_refused_by_name(tmp_path):
    prompts, sent_prompts = ["Be brief.", "Be kind."], []

    async def ask(task, call):
        sent_prompts.append(prompts[call.candidate % 2])
        return await generate(task, call)

    await runoff.run(ask, tasks(), n=1, output_dir=tmp_path)
    await runoff.run(ask, tasks(), n=2, output_dir=tmp_path, resume=True)
    prompts[1] = "Be thorough."

    with pytest.raises(runoff.InputError, match="because prompts changed"):
        await runoff.run(ask, tasks(), n=3, output_dir=tmp_path, resume=True)


@pytest.mark.parametrize("bytes_lost", [1, 9, 70])
def test_a_label_that_a_crash_tore_is_made_again_without_a_call(run, cli, bytes_lost):
    Path("eval.py").write_text(EVAL)
    run("-n", 2)
    labels = Path("run/labels.jsonl")
    whole = labels.read_text()
    labels.write_text(whole[:-bytes_lost])

    assert run("-n", 2, "--resume").json["attempts"] == 0
    assert sorted(labels.read_text().splitlines()) == sorted(whole.splitlines())
    assert cli("replay", "run").code == 0


def test_a_dry_run_of_a_resume_counts_only_what_is_new(run, prices):
    Path("eval.py").write_text(
        f"import runoff\nGENERATE_LIMITS = runoff.Limits('m', 0, 1000){EVAL}"
    )
    before = run("-n", 2, "--prices", prices, "--dry-run").json
    is_written = Path("run").exists()
    run("-n", 2, "--prices", prices)
    after = run("-n", 5, "--resume", "--dry-run").json

    assert (before["calls"], before["worst_case_usd"], is_written) == (4, "0.06", False)
    assert (after["calls"], after["worst_case_usd"]) == (6, "0.09")
    assert len(manifest("run")["segments"]) == 1


def test_a_killed_run_of_format_version_1_resumes_and_can_be_extended(cli, tmp_path):
    """One call had failed on a 503, one was in flight, and one task had not begun."""
    shutil.copytree(Path(__file__).with_name("killed_v1"), tmp_path, dirs_exist_ok=True)
    command = ("run", "eval.py", "--tasks=tasks.csv", "--output-dir=run", "--meta=note=first")
    resumed = cli(*command, "-n", 2, "--resume", "--json").json
    extended = cli(*command, "-n", 3, "--resume", "--json").json

    assert (resumed["attempts"], extended["attempts"]) == (4, 3)
    assert column("run", "candidates", "outcome") == ["success"] * 9
    assert (runoff.load("run").labels.height, manifest("run")["format_version"]) == (9, 3)
    assert runoff.account("run").totals.call_count == 11
