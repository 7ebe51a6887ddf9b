"""A service's folder is read as one recording, whatever state its parts are in."""

import json
import os
import shutil
from decimal import Decimal

import filelock
import pytest

import runoff
from runoff_traces.format import vocabulary as v
from runoff_traces.spans.folders import Folder
from tests.traces.build import EPOCH_NS, attempt, attribute_list, export, task, usage

MARKER = {
    "trace_id": "f" * 32,
    "span_id": "e" * 16,
    "start_ns": EPOCH_NS,
    "task_id": "in-flight",
    "candidate_index": 0,
    "role": "generation",
}


def part(folder, number, task_ids, *, closed=True, markers=(), lost=None, model="m"):
    (home := folder / f"part-{number}").mkdir()
    (folder / "service.json").write_text('{"format_version": 2, "run_id": "svc"}')
    spans = []
    for task_id in task_ids:
        root = task(task_id, attempts=1, start=number)
        spans += [attempt(root, 0, "generation", number, 9, usage(1000, 0, model=model)), root]
    document = export(spans)
    resource = attribute_list({v.FORMAT: 2, v.RUN_ID: "svc", v.SEGMENT: number})
    document["resourceSpans"][0]["resource"]["attributes"] = resource
    (home / f"spans-{number}.jsonl").write_text(json.dumps(document) + "\n" if spans else "")
    (home / f"started-{number}.jsonl").write_text("".join(json.dumps(m) + "\n" for m in markers))
    closing = {"ended": "finished", "spans": len(spans), "attempts": 0, "tasks": 0}
    segment = {"number": number, "purpose": "run", "started_at": ""}
    segment["closing"] = closing if closed else None
    manifest = {"format_version": 2, "run_id": "svc", "plan": {}, "segments": [segment]}
    (home / "run.json").write_text(json.dumps(manifest))
    (home / "lost.json").write_text(json.dumps(lost or {}))
    return home


def homes(folder, since_ns=None):
    return [home.path for home in Folder.open(folder, since_ns).members]


def codes(ledger):
    return {finding.code for finding in ledger.findings}


def test_parts_add_up_and_an_id_that_recurs_is_another_task(tmp_path_factory, prices):
    folder = tmp_path_factory.mktemp("service")
    first, second = part(folder, 2, ["a", "b"]), part(folder, 3, ["a"])
    part(folder, 4, [], closed=False)
    for home, correct in ((first, False), (second, True)):
        label = {"task_id": "a", "candidate_id": "0", "correct": correct}
        (home / "labels.jsonl").write_text(json.dumps(label) + "\n")
    ledger = runoff.account(folder, prices=prices)
    assert (ledger.complete, ledger.totals.estimated_cost_usd) == (True, Decimal("0.009"))
    labels = runoff.load(folder).labels
    assert labels.select("task_id", "correct").rows() == [("a", False), ("a@3", True)]


def test_each_part_s_newer_answers_go_to_its_own_tasks(tmp_path):
    for number, key in ((2, "old"), (3, None), (4, "new")):
        home = part(tmp_path, number, ["a", f"only-{number}"])
        saved = {"task_id": "a", "candidate_id": "0", "answer": key, "answer_key": key}
        lines = [{"format_version": 2, "extract": "number"}, saved]
        if key:
            (home / "answers.jsonl").write_text("\n".join(map(json.dumps, lines)))
    recording = runoff.load(tmp_path)
    answered = recording.candidates.drop_nulls("answer").select("task_id", "answer_key")
    assert answered.rows() == [("a", "old"), ("a@4", "new")]
    stale = [f.examples for f in recording.origin.findings if f.code == "answers_out_of_date"]
    assert stale == [("only-2",), ("only-4",)]


def test_calls_in_flight_are_unknown_only_once_their_worker_is_dead(tmp_path):
    markers = [MARKER, MARKER | {"request": 2}]
    home = part(tmp_path, 2, ["a"], closed=False, markers=markers, model="gpt-4o")
    with filelock.FileLock(home / ".lock"):
        live = runoff.account(tmp_path)
    assert (live.complete, codes(live)) == (True, {"still_open"})
    assert live.totals.estimated_cost_usd == Decimal("0.0025")
    dead = runoff.account(tmp_path)
    assert (dead.complete, dead.totals.call_count, dead.totals.unknown_usage_calls) == (False, 3, 2)


def test_lines_that_could_not_be_written_are_counted_as_a_gap(tmp_path):
    part(tmp_path, 2, ["a"], markers=[MARKER], lost={"lines": 7, "calls": 3})
    ledger = runoff.account(tmp_path)
    counts = {finding.code: finding.count for finding in ledger.findings if finding.is_gap}
    assert counts == {"lost_lines": 7, "lost_calls": 3, "unknown_usage": 1}


def test_parts_that_ended_before_since_are_not_read(tmp_path):
    old, new = part(tmp_path, 2, ["a"]), part(tmp_path, 3, ["b"])
    for file in old.iterdir():
        os.utime(file, (1000, 1000))
    assert homes(tmp_path, since_ns=2000 * 10**9) == [new]
    with pytest.raises(runoff.InputError, match="no requests in the time"):
        Folder.open(tmp_path, since_ns=2**63)


def test_a_part_that_is_deleted_after_it_was_listed_is_left_out(tmp_path, monkeypatch):
    old, new = part(tmp_path, 2, ["a"]), part(tmp_path, 3, ["b"])
    opened = Folder.open(tmp_path)
    assert not opened.has_shrunk()
    shutil.rmtree(old)
    monkeypatch.setattr("runoff_traces.format.service_folder.parts", lambda _: [old, new])
    assert opened.has_shrunk()
    assert homes(tmp_path) == homes(tmp_path, since_ns=0) == [new]
