import pytest

from tests.report.sources import Page


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of a page's time, so tests of its words leave it out."""
    monkeypatch.setattr("vl_convert.vegalite_to_svg", lambda *_, **__: "<svg></svg>")


@pytest.fixture
def page(cli, tmp_path):
    def make(*arguments):
        done = cli("report", *arguments, "--output", "page.html")
        assert done.code == 0, done.err
        return Page((tmp_path / "page.html").read_text(encoding="utf-8"))

    return make
