"""Print each direct dependency pinned at its lower bound, for `make lowest` to install."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["serve"]:
    print(requirement.replace(">=", "=="))
# The OTLP exporters' own dependency. Its later releases need a later protobuf than our bound.
print("googleapis-common-protos==1.63.2")
