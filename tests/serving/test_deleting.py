"""Runoff deletes and replaces only what it can prove to be its own."""

import os
import shutil

import pytest

import runoff
from runoff_traces.format import service_folder
from tests.serving.servers import eventually


def record(folder, prices, **options):
    recording = runoff.record(folder, prices=prices, **options)
    with recording, runoff.task("a"), runoff.generation(0) as call:
        call.usage(input_tokens=1000, output_tokens=100, model="m")


def age(folder):
    for path in folder.rglob("*"):
        os.utime(path, (0, 0))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def sweep(folder, prices):
    """Run the service until it has deleted a part that sorts after all the others."""
    record(folder, prices, service=True)
    newest = max(path for path in service_folder.parts(folder) if path.name[0].isdigit())
    last = newest.rename(folder / "99990101T000000.000000Z-1")
    age(last)
    with runoff.record(folder, service=True, prices=prices, keep="14d", rotate="40ms"):
        eventually(lambda: not last.exists())


def test_old_parts_are_deleted_and_open_or_recent_ones_are_kept(tmp_path, prices):
    folder = tmp_path / "live"
    for _ in range(2):
        record(folder, prices, service=True)
    with runoff.record(folder, service=True, prices=prices):
        old, recent, still_open = service_folder.parts(folder)
        age(old)
        age(still_open)
        sweep(folder, prices)
        assert [part.exists() for part in (old, recent, still_open)] == [False, True, True]
        assert (still_open / "run.json").exists()


def test_keep_deletes_nothing_that_is_not_the_services_own(tmp_path, prices):
    runs, like_a_part = tmp_path / "runs", "20200101T000000.000000Z-"
    record(runs / "0-ordinary", prices)
    record(runs / f"{like_a_part}1", prices)
    record(tmp_path / "other", prices, service=True)
    shutil.copytree(service_folder.parts(tmp_path / "other")[0], runs / f"{like_a_part}2")
    record(runs, prices, service=True)
    [own] = service_folder.parts(runs)
    shutil.copytree(own, runs / "0-incident")
    (runs / f"{like_a_part}3").symlink_to(shutil.copytree(own, tmp_path / "archive"))
    (shutil.copytree(own, runs / f"{like_a_part}4") / "run.json").write_text("{")
    written = set(own.iterdir())
    (own / "notes.jsonl").write_text("mine")
    (own / "spans-copy.jsonl").write_text("mine")
    age(tmp_path)
    before = contents(tmp_path)

    sweep(runs, prices)

    after = contents(tmp_path)
    assert {path for path in before if after.get(path) != before[path]} == written


def test_a_run_in_a_services_folder_is_not_in_its_ledger(tmp_path, prices):
    record(tmp_path / "runs" / "a", prices)
    record(tmp_path / "runs", prices, service=True)
    assert runoff.account(tmp_path / "runs").document()["totals"]["call_count"] == 1


@pytest.mark.parametrize("name", ["prompts.json", "sources.json", "answers.jsonl", "prices.json"])
def test_a_new_run_replaces_no_file_of_the_users(tmp_path, prices, name):
    (folder := tmp_path / "project").mkdir()
    (folder / name).write_text('{"mine": 1}')
    with pytest.raises(runoff.InputError, match=f"already holds {name}"):
        record(folder, prices)
    assert (folder / name).read_text() == '{"mine": 1}'


def test_the_demo_replaces_no_policies(cli, tmp_path):
    (tmp_path / "policies.json").write_text("mine")
    assert cli("demo", "--output-dir", tmp_path).code == 2
    assert (tmp_path / "policies.json").read_text() == "mine"


def test_a_result_replaces_no_file_of_a_recording(cli, tmp_path, prices):
    record(tmp_path / "live", prices, service=True)
    record(tmp_path / "run", prices)
    [part] = service_folder.parts(tmp_path / "live")
    (tmp_path / "link.json").symlink_to(part / "run.json")
    before = contents(tmp_path)
    for output in (tmp_path / "live/service.json", part / "lost.json", tmp_path / "link.json"):
        assert cli("account", tmp_path / "run", "--output", output).code == 2
    assert contents(tmp_path) == before
