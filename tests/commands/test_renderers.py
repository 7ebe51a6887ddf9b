"""Every renderer shows the same blocks, and in each of them a user's text stays text."""

import csv
import io
import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runoff.render import terminal
from runoff.render.html import html
from runoff.render.latex import latex
from runoff.render.markdown import markdown
from runoff.render.spreadsheet import csv as as_csv
from runoff.views.model import Headline, NextStep, Quotation, Table, blocks_of
from runoff_traces.base.documents import Result
from runoff_traces.base.findings import blocking, note
from tests.report.sources import table

FORMULAS = [
    "=1+1",
    "+cmd|' /C calc'!A0",
    "-2+3",
    "@SUM(A1)",
    "\t=1",
    "  =1",
    "\N{FULLWIDTH EQUALS SIGN}1",
]


class Found(Result):
    findings = (
        note("repaired", "A line was repaired."),
        blocking("wrong", "All wrong.", fix="Fix it."),
    )

    def contents(self):
        return {"figure": 1}


def read_back(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_a_blocking_finding_follows_the_headline_in_every_renderer(capsys):
    blocks = blocks_of(Found(), [Headline("Done."), "Body.", NextStep("Next", "runoff show")])
    terminal.show(blocks)
    for shown in (capsys.readouterr().out, markdown(blocks), html(blocks).striptags()):
        words = " ".join(re.sub(r"[#>*`]", "", shown).split())
        assert words == (
            "Done. Blocking: All wrong. Fix it. Body. Note: A line was repaired. Next: runoff show"
        )
    assert Found().to_dict()["findings"][1] == {
        "code": "wrong",
        "severity": "blocking",
        "count": 1,
        "message": "All wrong. Fix it.",
        "examples": [],
        "fix": "Fix it.",
    }


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_spreadsheet_runs_no_cell_and_no_header(formula):
    frame = pl.DataFrame({formula: [formula], "kind": pl.Series([formula], dtype=pl.Categorical)})
    assert read_back(as_csv(Table([], [], data=frame))) == [
        ["'" + formula, "kind"],
        ["'" + formula] * 2,
    ]
    assert read_back(as_csv(Table(["a"], [[formula]]))) == [["a"], ["'" + formula]]


def test_a_spreadsheet_gets_numbers_as_numbers_and_nothing_nested():
    frame = pl.DataFrame({"x": [-1.5], "said": ["-3"], "ends": [[1, 2]], "time": [{"p95": 7}]})
    assert read_back(as_csv(Table([], [], data=frame))) == [
        ["x", "said", "ends", "time_p95"],
        ["-1.5", "-3", "1 2", "7"],
    ]


@given(st.text())
def test_any_text_stays_in_its_cell(text):
    cell = Table(["name", "n"], [[text, "1"]])
    row = latex(cell).split("\\midrule\n")[1].split("\n")[0]
    bare = re.sub(r"\\text\w+\{\}|\\[#$%&_{}]|\{[\[*]\}", "", row.removesuffix(r" & 1 \\"))
    assert not set(bare) & set("\\#$%&_{}~^")
    assert re.sub(r"\\.", "", markdown([cell]).split("\n")[2]).count("|") == 3
    assert len(re.findall("<[a-z]", html([cell]))) == len(
        re.findall("<[a-z]", html([Table(["name", "n"], [["", "1"]])]))
    )


def test_a_quotation_cannot_close_its_own_fence():
    assert markdown([Quotation("a\n```\n# b")]) == "````\na\n```\n# b\n````\n"


@pytest.mark.parametrize("command", ["account", "replay"])
def test_the_output_file_s_name_chooses_its_format(cli, tmp_path, command):
    pool = table(tmp_path / "pool.csv", without=["model"])
    for name in ("t.CSV", "t.md", "t.tex", "t.txt"):
        assert cli(command, pool, "--output", name).code == 0
    header, *rows = read_back((tmp_path / "t.CSV").read_text())
    assert rows
    assert {len(row) for row in rows} == {len(header)}
    assert re.match(r"\| .* \|\n\|---\|", (tmp_path / "t.md").read_text())
    assert "\\begin{tabular}" in (tmp_path / "t.tex").read_text()
    assert (tmp_path / "t.txt").read_text() == cli(command, pool, "--json").out
