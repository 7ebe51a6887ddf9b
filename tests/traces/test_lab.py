import gzip
import json

import pytest
from polars.testing import assert_frame_equal

import runoff
from runoff_traces.readers import lab
from tests.traces.samples import SAMPLES


def saved(folder, kind, change=lambda tasks: None):
    name, content = next(iter(SAMPLES[kind].files.items()))
    document = json.loads(content)
    change(document["tasks"])
    (folder / name).write_text(json.dumps(document))
    return folder / name


def read_a_task_at_a_time(monkeypatch):
    monkeypatch.setattr(lab, "_BATCH_BYTES", 1)
    monkeypatch.setattr(lab, "_BATCHES_IN_A_SLICE", 1)


@pytest.mark.parametrize("kind", ["lab spans", "lab scores"])
def test_slices_change_no_table_and_hide_no_repeated_task(tmp_path, monkeypatch, kind):
    whole = runoff.load(saved(tmp_path, kind))
    read_a_task_at_a_time(monkeypatch)
    path = saved(tmp_path, kind)
    path.write_bytes(gzip.compress(b"\xef\xbb\xbf" + path.read_bytes()))
    sliced = runoff.load(path)
    for name in ("tasks", "candidates", "scores", "calls"):
        assert_frame_equal(getattr(sliced, name), getattr(whole, name))
    with pytest.raises(runoff.InputError, match="task q1 is repeated"):
        runoff.load(saved(tmp_path, kind, lambda tasks: tasks.append(tasks[0])))


@pytest.mark.parametrize(("stripped", "is_complete"), [(1, False), (2, True)])
def test_verifications_are_missed_if_any_task_has_one(tmp_path, monkeypatch, stripped, is_complete):
    def strip(tasks):
        for task in tasks[:stripped]:
            task["spans"] = [span for span in task["spans"] if span["role"] == "generation"]

    read_a_task_at_a_time(monkeypatch)
    assert runoff.account(saved(tmp_path, "lab spans", strip)).complete is is_complete
