"""`runoff serve EVAL.py`: the user's own functions find, compare and verify the answers."""

import pytest

import runoff
from tests.harness.model_stub import ModelStub, Reply
from tests.serving.servers import serving

VOTES = """
def extract(output):
    return output.rpartition("=> ")[2]

def vote_key(answer):
    return "".join(sorted(answer))
"""
TESTS = """
from neighbour import passes

SCORE_NAME = "tests"

{} verify(task, output, call):
    assert task.input == task.metadata["messages"][-1]["content"] == "What is 6 times 7?"
    return passes(output, task.metadata["expected"])
"""
REWARD = """
import httpx2

async def verify(task, output, call):
    body = {{"model": "reward", "messages": [{{"role": "user", "content": output}}], "seed": 0}}
    async with httpx2.AsyncClient(trust_env=False) as client:
        await client.post("{}/chat/completions", json=body)
    return len(output)
"""


@pytest.fixture
def upstream():
    texts = ["so => cd", "so => ab", "thus => ba"]
    with ModelStub(lambda body: Reply(texts[body["seed"]])) as stub:
        yield stub


def content(response):
    return response.json()["choices"][0]["message"]["content"]


def test_replies_vote_by_the_files_extract_and_key(upstream, tmp_path):
    (path := tmp_path / "eval.py").write_text(VOTES)
    with serving(upstream, evaluation=path, n=3, seed=0) as served:
        assert content(served.chat()) == "so => ab"


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_tests_are_the_verifier(upstream, tmp_path, kind):
    (tmp_path / "neighbour.py").write_text("passes = lambda text, end: float(text.endswith(end))")
    (path := tmp_path / "eval.py").write_text(TESTS.format(kind))
    options = {"policy": "proxy:n=3,score=tests", "seed": 0, "record": tmp_path / "live"}
    with serving(upstream, evaluation=path, **options) as served:
        picks = [content(served.chat(metadata={"expected": end})) for end in ("ba", "cd")]

    assert picks == ["thus => ba", "so => cd"]
    assert runoff.account(tmp_path / "live").document()["totals"]["output_tokens"] == 30


def test_a_reward_model_is_paid_for_even_without_a_recording(upstream, tmp_path):
    (path := tmp_path / "eval.py").write_text(REWARD.format(upstream.base_url))
    with serving(upstream, evaluation=path, policy="proxy:n=3", seed=0) as served:
        response = served.chat()

    assert content(response) == "thus => ba"
    assert response.json()["usage"]["completion_tokens"] == upstream.bill[1] == 30


def test_a_slip_in_the_verifier_is_an_error_that_is_not_retried(upstream, tmp_path):
    (path := tmp_path / "eval.py").write_text("def verify(task, output, call): return scoer")
    with serving(upstream, evaluation=path, policy="proxy:n=2", seed=0) as served:
        response = served.chat()

    assert (response.status_code, response.headers["x-should-retry"]) == (502, "false")
    assert "NameError at eval.py line 1" in response.text


@pytest.mark.parametrize(
    ("code", "arguments", "message"),
    [
        (VOTES, "-n 2 --extract number", "has an extract of its own"),
        (VOTES, "--policy proxy:n=2", "needs the score"),
        ("def generate(task, call): ...", "-n 2", "has no extract, vote_key or verify"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(cli, upstream, tmp_path, code, arguments, message):
    (tmp_path / "eval.py").write_text(code)
    taken = ["--port", upstream.server_port]  # So that it cannot start.
    where = ["--base-url", upstream.base_url, "--model", "m", *taken]
    done = cli("serve", "eval.py", *where, *arguments.split())
    assert (done.code, message in done.err) == (2, True), done.err


def test_functions_cannot_be_sent_to_several_workers(upstream):
    functions = runoff.Evaluation(extract=lambda output: output)
    with pytest.raises(runoff.InputError, match="Use one worker, or an eval file"):
        runoff.serve(functions, n=2, workers=2, base_url=upstream.base_url, model="m", port=0)
