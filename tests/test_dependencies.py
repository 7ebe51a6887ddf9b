"""Runoff declares what it imports, and can be installed beside the tools that its users have."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
# Runoff watches these if the user's program has loaded them. Dask brings the second.
NOT_OURS_TO_INSTALL = {"httpx", "distributed"}


def normalised(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_modules():
    for package in SETTINGS["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        for path in (ROOT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module


def test_every_imported_library_is_declared():
    project = SETTINGS["project"]
    extras = [project["optional-dependencies"][name] for name in ("inspect", "dask", "serve")]
    declared = {normalised(line) for lines in [project["dependencies"], *extras] for line in lines}
    owners = packages_distributions()
    foreign = {
        name.partition(".")[0] for name in imported_modules() if not name.startswith("runoff")
    }
    foreign -= {*sys.stdlib_module_names, *NOT_OURS_TO_INSTALL}
    assert "polars" in foreign
    assert {name for name in foreign if not declared & set(map(normalised, owners[name]))} == set()


def test_the_core_is_built_on_anyio_opentelemetry_and_structlog():
    project = SETTINGS["project"]
    needed = {"anyio", "opentelemetry-sdk", "opentelemetry-exporter-otlp", "structlog"}
    assert needed <= set(map(normalised, project["dependencies"]))
    assert "pytest-anyio" in map(normalised, project["optional-dependencies"]["test"])
    used = {"anyio", "opentelemetry.sdk.trace", "structlog"}
    used |= {f"opentelemetry.exporter.otlp.proto.{protocol}" for protocol in ("http", "grpc")}
    assert used <= set(imported_modules())


def resolved(*requirements):
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-annotate", "-"]
    done = subprocess.run(command, input="\n".join(requirements), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(re.findall(r"^([\w.-]+)==(\S+)", done.stdout, re.MULTILINE))


@pytest.mark.integration
@pytest.mark.parametrize(
    "peer",
    ["logfire", "google-adk", "deepeval", "crewai", "litellm[proxy]", "dspy", "lm-eval", "vllm"],
)
def test_runoff_does_not_hold_back(peer):
    latest = resolved(peer)[normalised(peer)]
    project = SETTINGS["project"]
    ours = project["dependencies"] + project["optional-dependencies"]["serve"]
    assert resolved(peer, *ours)[normalised(peer)] == latest
