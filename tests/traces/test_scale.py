import json
import os
import time

import fsspec
import pytest
from polars.testing import assert_frame_equal

import runoff
from runoff_traces import sources
from runoff_traces.tables import cache
from tests.traces.build import best_of_two, lines, write


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A span file that counts as large, and is old enough to be cached."""
    monkeypatch.setenv("RUNOFF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SMALLEST_BYTES", 0)
    later = time.time_ns() + 10**10
    monkeypatch.setattr(cache.time, "time_ns", lambda: later)
    return write(tmp_path, best_of_two("q1") + best_of_two("q2"))


def test_a_second_read_comes_from_the_cache_and_is_equal(source, monkeypatch):
    first = runoff.load(source)
    monkeypatch.setattr(sources, "read_runs", None)
    second = runoff.load(source)
    for name in ("tasks", "candidates", "scores", "calls"):
        assert_frame_equal(getattr(second, name), getattr(first, name))
    assert (second.labels, second.origin) == (None, first.origin)


def test_a_long_result_is_written_whole(tmp_path):
    ids = [f"q{number}" for number in range(12_000)]
    (tmp_path / "t.csv").write_text("task_id\n" + "\n".join(ids))
    tasks = json.loads(runoff.account(tmp_path / "t.csv").to_json())["tasks"]
    assert [task["task_id"] for task in tasks] == ids


def test_a_change_that_keeps_the_size_and_the_modification_time_is_seen(source):
    before, stat = runoff.account(source).totals.input_tokens, source.stat()
    while source.stat().st_ctime_ns == stat.st_ctime_ns:
        source.write_text(source.read_text().replace('"100"', '"101"'))
        os.utime(source, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert runoff.account(source).totals.input_tokens == before + 4


def test_a_file_that_was_just_written_is_not_cached(source, tmp_path, monkeypatch):
    monkeypatch.setattr(cache.time, "time_ns", lambda: source.stat().st_ctime_ns)
    runoff.load(source)
    assert not (tmp_path / "cache").exists()


def test_a_damaged_or_unwritable_cache_costs_only_time(source, tmp_path, monkeypatch):
    expected = runoff.account(source).to_dict()
    [calls] = tmp_path.glob("cache/*/calls")
    calls.write_bytes(calls.read_bytes()[:100])
    assert runoff.account(source).to_dict() == expected
    monkeypatch.setenv("RUNOFF_CACHE", str(source / "under-a-file"))
    assert runoff.account(source).to_dict() == expected


def test_the_cache_drops_its_oldest_entries_past_its_limit(source, tmp_path, monkeypatch):
    runoff.load(source)
    [first] = (tmp_path / "cache").iterdir()
    os.utime(first, (0, 0))
    monkeypatch.setattr(cache, "MOST_BYTES", 1.5 * sum(f.stat().st_size for f in first.iterdir()))
    runoff.load(write(tmp_path, best_of_two(), "other.jsonl"))
    [kept] = (tmp_path / "cache").iterdir()
    assert kept != first


@pytest.mark.integration  # Starting the processes takes seconds.
def test_reading_on_every_core_gives_the_same_ledger(tmp_path):
    path = write(tmp_path, [span for number in range(6) for span in best_of_two(f"q{number}")])
    alone = runoff.account(path).to_dict()["tasks"]
    path.write_text(path.read_text().replace("\n", " " * (2 << 20) + "\n"))  # 60 MB.
    assert runoff.account(path).to_dict()["tasks"] == alone


def test_a_url_is_read_through_fsspec(tmp_path):
    spans = best_of_two()
    fsspec.filesystem("memory").pipe("/bucket/run/spans.jsonl", lines(spans).encode())
    remote, local = runoff.account("memory://bucket/run"), runoff.account(write(tmp_path, spans))
    assert json.loads(remote.to_json()) == local.to_dict()
