"""A table past a stated limit is refused before it is parsed."""

import gzip
import subprocess
import sys

import polars as pl
import pytest

import runoff
from runoff import InputError
from runoff_traces.readers.table.limits import MAX_ROWS, MAX_TEXT_BYTES

TOO_MANY = MAX_ROWS + 1
REFUSAL = "has over 10,000,000 rows, which is the limit"


def write_csv(path, rows=TOO_MANY):
    path.write_bytes(b"task_id,candidate_id,correct\n" + b"q,0,1\n" * rows)


def write_gzip(path):
    path.write_bytes(gzip.compress(b"task_id\n" + b"q\n" * TOO_MANY, compresslevel=1))


def write_json_lines(path):
    path.write_bytes(b'{"task_id":1}\n' + b"{}\n" * MAX_ROWS)


def write_json(path):
    path.write_bytes(b'[{"task_id":1}' + b",{}" * MAX_ROWS + b"]")


def write_a_tools_results(path):
    path.write_bytes(b'{"doc_id":0,"resps":[]}\n' + b"{}\n" * MAX_ROWS)


def write_parquet(path):
    pl.select(task_id=pl.repeat(1, TOO_MANY, dtype=pl.Int8)).write_parquet(path)


def write_one_long_list(path):
    pl.select(task_id=1, correct=pl.repeat(True, TOO_MANY).implode()).write_parquet(path)


@pytest.mark.parametrize(
    "write",
    [
        write_csv,
        write_gzip,
        write_json_lines,
        write_json,
        write_a_tools_results,
        write_parquet,
        write_one_long_list,
    ],
)
def test_too_many_rows_are_refused(tmp_path, write):
    write(tmp_path / "table")
    with pytest.raises(InputError, match=f"table: {REFUSAL}"):
        runoff.load(tmp_path / "table")


def test_too_many_labels_are_refused(tmp_path):
    write_csv(tmp_path / "pool.csv", 1)
    write_csv(tmp_path / "labels.csv")
    with pytest.raises(InputError, match=f"labels.csv: {REFUSAL}"):
        runoff.load(tmp_path / "pool.csv", labels=tmp_path / "labels.csv")


def test_lines_inside_a_quoted_cell_are_not_rows(tmp_path):
    (tmp_path / "t.csv").write_bytes(b'task_id,output\nq1,"a' + b"\n" * TOO_MANY + b'"\n')
    assert runoff.load(tmp_path / "t.csv").candidates.height == 1


def test_too_many_cells_or_bytes_are_refused(tmp_path):
    header = ",".join(["task_id", *(f"c{n}" for n in range(999))])
    (tmp_path / "t.csv").write_text(header + "\nq" * 300_000)
    with pytest.raises(InputError, match="over 200,000,000 cells"):
        runoff.load(tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("task_id\n" + "q\n" * 2_000_000)
    with (tmp_path / "t.csv").open("ab") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(InputError, match="over 16 GiB"):
        runoff.load(tmp_path / "t.csv")


@pytest.mark.integration
def test_the_command_refuses_thirty_million_rows_in_four_gigabytes(tmp_path):
    write_csv(tmp_path / "t.csv", 30_000_000)
    capped = f"ulimit -v {4 << 20}; exec {sys.executable} -m runoff replay {tmp_path}/t.csv"
    ended = subprocess.run(["sh", "-c", capped], capture_output=True, text=True, check=False)
    assert ended.returncode == 2
    assert REFUSAL in " ".join(ended.stderr.split())
