"""A program that follows the docs of a released version keeps working."""

import re
import subprocess

import pytest

import runoff
from tests.test_docs import EXAMPLE, ROOT, run_example

pytestmark = pytest.mark.integration

RELEASES = {"0.1": "d1676ce", "0.2": "88faaa7"}
PAGES = {
    "0.1": "accounting deciding judges recording replay report sources wrapping",
    "0.2": "accounting answers comparing deciding judges policies recording replay report running "
    "serving sources wrapping",
}
EVERY_PAGE = [
    (release, page)
    for release, names in PAGES.items()
    for page in ["README.md", *(f"docs/{name}.md" for name in names.split())]
]


def released(release, path):
    command = ["git", "show", f"{RELEASES[release]}:{path}"]
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("release", RELEASES)
def test_every_public_name_is_still_there(release):
    names = re.findall(r" as (\w+)$", released(release, "runoff/__init__.pyi"), re.MULTILINE)
    assert len(names) > 40
    assert [name for name in names if not hasattr(runoff, name)] == []


@pytest.mark.parametrize(("release", "page"), [*EVERY_PAGE, ("0.2", "examples/README.md")])
def test_every_example_still_runs(release, page, tmp_path):
    examples = EXAMPLE.findall(released(release, page))
    assert examples
    for language, code, _ in examples:
        done = run_example(language, code, tmp_path)
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
