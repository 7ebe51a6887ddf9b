"""Invented cases for the offline demo. Each label follows from how its answer was made."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Final

import msgspec

from runoff_traces.base.errors import InputError
from runoff_traces.base.files import write_atomically
from runoff_traces.format import run_folder

KIND: Final = "a keyword judge on synthetic cases"

_SERVICES: Final = (
    "billing",
    "search",
    "mailer",
    "gateway",
    "archive",
    "scheduler",
    "catalog",
    "invoicing",
    "thumbnail",
    "checkout",
    "inventory",
    "geocoding",
    "translation",
    "reporting",
    "identity",
    "shipping",
    "ratings",
    "telemetry",
    "backup",
    "payroll",
)
_SETTINGS: Final = (
    ("request timeout", "seconds"),
    ("log retention", "days"),
    ("upload limit", "megabytes"),
    ("queue depth", "messages"),
    ("session lifetime", "minutes"),
)


def write_cases(folder: Path) -> Path:
    """Raises InputError sooner than replace a file."""
    path = folder / "cases.jsonl"
    if path.exists() or (folder / run_folder.MANIFEST).exists():
        raise InputError(f"{folder}: already holds cases or a run. Choose another folder.")
    write_atomically(path, msgspec.json.Encoder().encode_lines(_cases()))
    return path


def _cases() -> Iterator[dict[str, str]]:
    """Questions on a service's settings. Of each pair, one answer has the right number."""
    for number, (service, (setting, unit)) in enumerate(product(_SERVICES, _SETTINGS)):
        values = {name: 10 + 7 * len(service) + 13 * i for i, (name, _) in enumerate(_SETTINGS)}
        value = values[setting]
        right = _sentence(service, setting, value, unit)
        wrong, note = _sentence(service, setting, value + 1, unit), f"It is {value}."
        if number % 47 == 5:  # Right, in words that the context does not use.
            right = f"Exactly {value}, according to what those pages currently state."
        if number == 7:  # Wrong, with a number that the context does have.
            wrong, note = _sentence(service, setting, value + 13, unit), "Another setting's value."
        passed = number % 3 != 1
        yield {
            "case_id": f"{service}-{setting.split()[1]}",
            "question": f"What is the {setting} of the {service} service?",
            "context": " ".join(_sentence(service, n, values[n], u) for n, u in _SETTINGS),
            "answer": right if passed else wrong,
            "other_answer": wrong if passed else right,
            "human": "pass" if passed else "fail",
            "winner": "A" if passed else "B",
            "note": "" if passed else note,
        }


def _sentence(service: str, setting: str, value: int, unit: str) -> str:
    return f"The {setting} of the {service} service is {value} {unit}."
