"""Mutated samples of every format: no traceback, no hang and no silent misread.

`RUNOFF_FUZZ_ROUNDS=200 pytest tests/traces/test_fuzz.py` searches for longer. A failure names
its seed, and leaves its input in the test's folder.
"""

import gzip
import json
import os
import random
import re
import signal
from contextlib import suppress
from dataclasses import dataclass

import pytest

import runoff
from runoff_traces.sources import read_content
from tests.traces import samples
from tests.traces.samples import (
    MARKED_SCORE,
    MARKED_TOKENS,
    PRICES,
    document,
    lines,
)
from tests.traces.tool_runs import FIXTURES
from tests.traces.tool_samples import TOOL_SAMPLES

SAMPLES = samples.SAMPLES | TOOL_SAMPLES

ROUNDS = int(os.environ.get("RUNOFF_FUZZ_ROUNDS", "1"))
HANG_S = 120
JUNK = [
    *(None, True, "", "abc", "{task_id}", "\x00", "\ud800", "1" * 5000, [], [[]], {}, {"a": 1}),
    *(0, -1, 1.5, 2**32, 2**63 - 1, 2**63, 2**64, 10**40, 1e308, float("nan")),
    *("0", "-1", str(2**63 - 1), str(2**64), "NaN", "verification", "cancelled"),
]
SCRAPS = [
    *(b"\n", b"\r", b"\x00", b'"', b",", b"\xff", b"\xef\xbb\xbf", b"\\", b"-", b"{", b"]"),
    *(b"e999", b"9" * 30, b"[" * 5000, b"null"),
]


def each_sample(wanted=lambda name: True, later=()):
    """Importing Inspect takes seconds, so its log waits for the integration tests, with `later`."""
    slow = {name: [pytest.mark.integration] for name in ["Inspect log", *later]}
    names = [pytest.param(name, marks=slow.get(name, [])) for name in SAMPLES if wanted(name)]
    return pytest.mark.parametrize("name", names)


@dataclass(frozen=True)
class Reading:
    complete: bool
    cost: str | None
    candidates: list
    scores: list


@pytest.fixture
def read(tmp_path):
    """Read a sample with some files changed. None if it is refused as bad input."""
    (tmp_path / "rates.json").write_bytes(document(PRICES))
    (folder := tmp_path / "source").mkdir()

    def hang(*_):
        pytest.fail("reading hangs")

    def read_sample(sample, changed=None, replay=False):
        for name, content in (sample.files | (changed or {})).items():
            (folder / name).write_bytes(content)
        source = folder if sample.is_folder else folder / next(iter(sample.files))
        prices = (
            None
            if "prices.json" in sample.files or "traces.json" in sample.files
            else tmp_path / "rates.json"
        )
        signal.alarm(HANG_S)
        try:
            recording = runoff.load(source, **sample.options)
            ledger = runoff.account(recording, prices=prices).to_dict()
            if replay:
                read_content(recording)
                with suppress(runoff.InputError):
                    runoff.replay(recording, deadline_ms=[None, 50], prices=prices).to_dict()
        except runoff.InputError as error:
            message = str(error)
        else:
            ids = ("task_id", "candidate_id")
            return Reading(
                ledger["complete"],
                ledger["totals"]["known_cost_usd"],
                recording.candidates.select(*ids, "outcome", "answer_key", "end_ms").rows(),
                recording.scores.drop_nulls("score").select(*ids, "score").sort(ids).rows(),
            )
        finally:
            signal.alarm(0)
        assert str(tmp_path) in message, f"the message names no file: {message}"
        return None

    earlier = signal.signal(signal.SIGALRM, hang)
    yield read_sample
    signal.signal(signal.SIGALRM, earlier)


def cases(name, a_round):
    for number in range(a_round * ROUNDS):
        print(f"seed: {name} {number}")
        yield random.Random(f"{name} {number}")


def edit_json(name, content, edit):
    """Apply `edit` to a list of the file's JSON documents."""
    if name.endswith(".jsonl"):
        return lines(edit([json.loads(line) for line in content.splitlines()]))
    return b"\n".join(document(value, 1) for value in edit([json.loads(content)]))


def places(value):
    """Every (container, key) inside a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damage_structure(documents, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        if not (every := list(places(documents))):
            break
        leaves = [(at, key) for at, key in every if not isinstance(at[key], dict | list)]
        at, key = rng.choice(rng.choice([every, leaves or every]))
        others = [json.dumps(other[k]) for other, k in every if k == key or rng.random() < 0.02]
        match rng.randrange(4):
            case 0:
                del at[key]
            case 1:  # Another record's value: crossed ids, cycles and repeats.
                at[key] = json.loads(rng.choice(others))
            case 2:  # The same damage to every record.
                junk = rng.choice(JUNK)
                for other in (other for other, k in every if k == key):
                    other[key] = json.loads(json.dumps(junk))
            case _:
                at[key] = json.loads(json.dumps(rng.choice(JUNK)))
    return documents


def damage_bytes(content, rng):
    if rng.random() < 0.1:
        content = gzip.compress(content, mtime=0)
    for _ in range(rng.choice([1, 1, 3])):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 1, 1, 20, len(content)])
        scrap = rng.choice([b"", rng.randbytes(1), rng.choice(SCRAPS), content[start:end] * 2])
        content = content[:start] + scrap + content[end:]
    return content


def is_json(name):
    return name.endswith((".json", ".jsonl"))


@each_sample()
def test_damage_is_read_or_refused_with_a_message(read, name):
    sample = SAMPLES[name]
    for rng in cases(name, 2):
        file, content = rng.choice(list(sample.files.items()))
        if is_json(file) and rng.random() < 0.75:
            damaged = edit_json(file, content, lambda found, rng=rng: damage_structure(found, rng))
        else:
            damaged = damage_bytes(content, rng)
        reading = read(sample, {file: damaged}, replay=True)
        assert reading is None or not (reading.cost or "").startswith("-")


def respell(value, rng):
    """The same JSON with its keys in another order."""
    if isinstance(value, dict):
        keys = list(value) if "q1" in value else rng.sample(list(value), len(value))  # Task order.
        return {key: respell(value[key], rng) for key in keys}
    return [respell(item, rng) for item in value] if isinstance(value, list) else value


@each_sample(lambda name: "parquet" not in name, later=TOOL_SAMPLES)
def test_another_spelling_of_the_same_run_reads_the_same(read, name):
    sample = SAMPLES[name]
    expected = read(sample)
    file, original = next(iter(sample.files.items()))
    has_score = str(MARKED_SCORE).encode() in original
    assert has_score <= (MARKED_SCORE in [score for *_, score in expected.scores])
    assert len(expected.candidates) >= 4
    for rng in cases(name, 1):
        content = original
        if is_json(file) and rng.random() < 0.5:
            content = edit_json(file, content, lambda found, rng=rng: respell(found, rng))
        if file.endswith(".jsonl") and b"resourceSpans" in content:
            spans = content.splitlines(keepends=True)
            spans += rng.choices(spans, k=rng.randrange(3))
            content = b"".join(rng.sample(spans, len(spans)))
        for change in rng.sample(RESPELLINGS, 3):
            content = change(content)
        content = rng.choice([b"", b"\xef\xbb\xbf"]) + content
        content = gzip.compress(content, mtime=0) if rng.random() < 0.3 else content
        assert read(sample, {file: content}) == expected


RESPELLINGS = [
    lambda content: re.sub(rb"\r?\n", b"\r\n", content),
    lambda content: content.rstrip(),
    lambda content: b"\n" + content + b"\n\n",
    lambda content: re.sub(rb'"[0-9a-f]{16,32}"', lambda id_: id_[0].upper(), content),
    lambda content: re.sub(rb'((?:intValue|UnixNano)": )"(\d+)"', rb"\1\2", content),
    lambda content: content.replace(b'"spanId":', b'"later": {"a": [1]}, "spanId":'),
    lambda content: re.sub(rb"\n +", b"", content),
]


@each_sample(lambda name: SAMPLES[name].counts_itself)
def test_a_lost_record_never_leaves_a_complete_total_that_is_too_low(read, name):
    sample = SAMPLES[name]
    expected = read(sample)
    assert expected.complete
    file, content = next(iter(sample.files.items()))

    def lose(documents, rng):
        lists = ("spans", "tasks", "data", "resourceSpans", "scopeSpans")
        records = [at[key] for at, key in places(documents) if key in lists]
        among = rng.choice([documents, *records])
        del among[rng.randrange(len(among))]
        return documents

    for rng in cases(name, 2):
        if rng.random() < 0.3:
            shorter = content[: rng.randrange(len(content))]
        else:
            shorter = edit_json(file, content, lambda found, rng=rng: lose(found, rng))
        reading = read(sample, {file: shorter})
        assert reading is None or not reading.complete or reading == expected


@each_sample(lambda name: "parquet" not in name, later=TOOL_SAMPLES)
def test_a_count_or_score_that_is_not_a_number_never_becomes_one(read, name):
    sample = SAMPLES[name]
    expected = read(sample)
    file, content = next(iter(sample.files.items()))
    no_numbers = ["true", "null", '""', '"many"', '"NaN"', "[1]", "{}", "1e999", '"0x10"', '"1 2"']
    no_counts = [*no_numbers, "-5", "1.5", '"1.5"', "1e30", str(2**64 + 5), "1e-9"]
    for rng in cases(name, 1):
        marked, junk = rng.choice([(MARKED_TOKENS, no_counts), (MARKED_SCORE, no_numbers)])
        pattern = f'"?{re.escape(str(marked))}"?'.encode()
        changed, found = re.subn(pattern, rng.choice(junk).encode(), content)
        if found and (reading := read(sample, {file: changed})):
            assert set(reading.scores) <= set(expected.scores)
            assert marked == MARKED_SCORE or not reading.complete


@pytest.mark.parametrize(
    "pattern",
    ["harbor/fix*/result.json", *(f"phoenix/{name}" for name in ("rest*", "frame.jsonl", "*.csv"))],
)
def test_damage_to_the_kept_files_of_other_tools_is_read_or_refused(tmp_path, pattern):
    for rng in cases(pattern, 6):
        file = rng.choice(sorted(FIXTURES.glob(pattern)))
        name, content = file.name, file.read_bytes()
        if is_json(name):
            damaged = edit_json(name, content, lambda found, rng=rng: damage_structure(found, rng))
        else:
            damaged = damage_bytes(content, rng)
        (tmp_path / name).write_bytes(damaged)
        try:
            message = f"{tmp_path} has {runoff.account(tmp_path / name).totals}"
        except runoff.InputError as error:
            message = str(error)
        assert str(tmp_path) in message
