"""A run whose span file is gone must not be taken for one that has made no calls."""

import pytest

import runoff
from tests.harness.runs import evaluation, generate, manifest, tasks, verify


@pytest.mark.anyio
@pytest.mark.parametrize("action", ["resume", "rescore", "grade"])
async def test_a_run_without_its_spans_is_refused_and_left_as_it_was(tmp_path, action):
    functions = evaluation(generate, verify=verify, grade=runoff.graders.exact)
    await runoff.run(functions, tasks(), n=4, output_dir=tmp_path)
    (tmp_path / "spans.jsonl").rename(tmp_path / "spans.jsonl.gz")
    before = manifest(tmp_path)
    actions = {
        "resume": lambda: runoff.run(functions, tasks(), n=4, output_dir=tmp_path, resume=True),
        "rescore": lambda: runoff.rescore(tmp_path, functions, score="again"),
        "grade": lambda: runoff.grade(tmp_path, functions, tasks=tasks()),
    }

    with pytest.raises(runoff.InputError, match=r"spans\.jsonl: no such file"):
        await actions[action]()
    assert manifest(tmp_path) == before
