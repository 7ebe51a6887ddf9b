import gc
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import trustme
import typer.main
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
os.environ["RUNOFF_CACHE"] = "off"
# A shell starts background jobs with Ctrl-C ignored, and a test's children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if "PYTEST_XDIST_WORKER" in os.environ:  # Each core has a worker, so more threads only contend.
    os.environ.update(POLARS_MAX_THREADS="1", OPENBLAS_NUM_THREADS="1")
# The clients that the tests import make millions of objects, and all of them stay.
gc.set_threshold(50_000)


def is_quick(config):
    return config.option.markexpr == "not integration"


def pytest_ignore_collect(collection_path, config):
    """The quick tests need not import what only the integration tests use."""
    if collection_path.name == "integration" and is_quick(config):
        return True
    return None


def pytest_sessionfinish():
    """Or pytest would end by collecting garbage several times, through all those objects."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _one_authority(pytestconfig, tmp_path_factory):
    """Each new HTTP client loads every trusted certificate. The quick tests need none of them."""
    with pytest.MonkeyPatch.context() as patch:
        if is_quick(pytestconfig):
            path = tmp_path_factory.mktemp("trust") / "authority.pem"
            trustme.CA().cert_pem.write_to_path(path)
            patch.setenv("SSL_CERT_FILE", str(path))
        yield


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party test data, which is not part of the repository."""
    folder = os.environ.get("RUNOFF_TEST_DATA")
    if not folder:
        pytest.skip("RUNOFF_TEST_DATA does not name the folder of third-party test data")
    return Path(folder).resolve()


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


_command_built_once = cache(typer.main.get_command)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Run a command in this process, in a scratch folder: `cli("account", run, "--json").json`."""
    from runoff.commands import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(typer.main, "get_command", _command_built_once)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["runoff", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        sys.stdout.flush()
        return Finished(exit_.value.code or 0, *capfd.readouterr())

    thresholds = gc.get_threshold()
    yield run
    gc.set_threshold(*thresholds)


@pytest.fixture
def python(tmp_path):
    """Run a new interpreter in a scratch folder: `python("-m", "runoff", "demo")`."""

    def run(*arguments, env=None, timeout=300):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        return Finished(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def prices(tmp_path):
    """A price file for any model: $3 in, $0.30 cache read, $3.75 cache write and $15 out."""
    path = tmp_path / "list-prices.json"
    rates = {
        "input_per_million": "3",
        "cache_read_per_million": "0.30",
        "cache_write_per_million": "3.75",
        "output_per_million": "15",
    }
    header = {"currency": "USD", "price_date": "2027-01-01"}
    path.write_text(
        json.dumps({**header, "price_provenance": "estimated_unit_prices", "models": {"*": rates}})
    )
    return path
