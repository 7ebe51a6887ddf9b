import gzip
import json

import pytest
from polars.testing import assert_frame_equal

import runoff
from tests.traces.samples import SAMPLES


def saved(folder, kind, change=lambda tasks: None):
    name, content = next(iter(SAMPLES[kind].files.items()))
    document = json.loads(content)
    change(document["tasks"])
    (folder / name).write_text(json.dumps(document))
    return folder / name


@pytest.mark.parametrize("kind", ["lab spans", "lab scores"])
def test_a_long_file_keeps_each_tasks_own_items_and_hides_no_repeated_task(tmp_path, kind):
    def lengthen(tasks):
        tasks += [tasks[number % 2] | {"id": number} for number in range(1200)]

    short = runoff.load(saved(tmp_path, kind)).scores
    path = saved(tmp_path, kind, lengthen)
    path.write_bytes(gzip.compress(b"\xef\xbb\xbf" + path.read_bytes()))
    last = runoff.load(path).scores.filter(task_id="1199")
    assert_frame_equal(
        last.select("launch", "score"), short.filter(task=1).select("launch", "score")
    )
    with pytest.raises(runoff.InputError, match="task q1 is repeated"):
        runoff.load(saved(tmp_path, kind, lambda tasks: tasks.append(tasks[0])))


@pytest.mark.parametrize(("stripped", "is_complete"), [(1, False), (2, True)])
def test_verifications_are_missed_if_any_task_has_one(tmp_path, stripped, is_complete):
    def strip(tasks):
        for task in tasks[:stripped]:
            task["spans"] = [span for span in task["spans"] if span["role"] == "generation"]

    assert runoff.account(saved(tmp_path, "lab spans", strip)).complete is is_complete
