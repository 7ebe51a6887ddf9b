"""Interpreters that have heavy third-party libraries, kept in the user's cache folder."""

import hashlib
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import platformdirs
from filelock import FileLock

ROOT = Path(__file__).parents[1]


def environment_with(name, libraries):
    """An interpreter that has the libraries, and the variables that show it this checkout."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = libraries + project["project"]["dependencies"]
    digest = hashlib.sha256(repr((sys.version, packages)).encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("runoff", ensure_exists=True) / f"{name}-{digest}"
    python = folder / "bin/python"
    with FileLock(f"{folder}.lock"):
        if not (folder / ".done").exists():
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
            install = [*uv, "pip", "install", "--python", python, *packages]
            subprocess.run(install, check=True)
            (folder / ".done").touch()
    sources = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    path = os.pathsep.join(str((ROOT / source).parent) for source in sources)
    return python, {"PYTHONPATH": path, "PATH": os.environ["PATH"]}
