from dataclasses import replace

import pytest

import runoff
from tests.harness.model_stub import ModelStub, Reply, in_turn


def honest(body):
    if "response_format" in body:
        return Reply('{"colour": "red"}')
    made = body["max_tokens"] * body.get("n", 1)
    return Reply("Once", "length", cached_tokens=8, output_tokens=made)


def failing(script):
    with ModelStub(script) as stub:
        checks = runoff.doctor(stub.base_url, "gpt-4o").checks
    return {name: finding.ok for name, finding in checks.items() if not finding.ok}


def test_an_honest_endpoint_passes_and_the_tokens_are_its_bill(cli):
    with ModelStub(honest) as stub:
        found = cli("doctor", "--base-url", stub.base_url, "--model", "gpt-4o", "--json").json
    assert all(check["ok"] for check in found["checks"].values())
    assert (found["input_tokens"], found["output_tokens"]) == stub.bill
    assert found["requests"] == len(stub.requests)


@pytest.mark.parametrize(
    ("when", "fault", "expected"),
    [
        ("model", {"cached_tokens": None}, {"cached_tokens": False}),
        ("model", {"output_tokens": 500}, {"max_tokens": False}),
        ("stream", {"reports_usage": False}, {"stream_usage": False}),
        ("logprobs", {"logprobs": None}, {"logprobs": False}),
        ("logprobs", {"status": 400}, {"logprobs": False}),
        ("logprobs", {"status": 429}, {"logprobs": None}),
        ("n", {"input_tokens": 30}, {"several_choices": False}),
        ("n", {"status": 400}, {"several_choices": False}),
        ("n", {"output_tokens": 16}, {"several_choices": False}),
        ("n", {"output_tokens": 6, "finish_reason": "stop"}, {"several_choices": None}),
        ("response_format", {"content": "Red!"}, {"structured_output": False}),
    ],
)
def test_each_fault_is_found_and_no_other(when, fault, expected):
    assert (
        failing(lambda body: replace(honest(body), **(fault if when in body else {}))) == expected
    )


@pytest.mark.parametrize(
    ("status", "said"), [(200, "It can do --choices"), (400, "Do not use --choices")]
)
def test_it_says_whether_to_use_choices(cli, status, said):
    with ModelStub(lambda b: replace(honest(b), status=status if "n" in b else 200)) as stub:
        assert said in cli("doctor", "--base-url", stub.base_url, "--model", "m").out


def test_the_first_line_says_whether_calls_can_be_costed(cli):
    with ModelStub(in_turn(Reply(reports_usage=False))) as stub:
        shown = cli("doctor", "--base-url", stub.base_url, "--model", "m").out
    assert shown.startswith("m does not report its usage")
    assert "0 of 6 requests reported usage" in shown


@pytest.mark.parametrize(
    ("reply", "timeout", "message"),
    [
        (Reply("bad key", status=401), 60, "answered 401: bad key."),
        (Reply(delay_s=60), 0.05, "no reply in 0.05 s"),
        (Reply(), "nan", "seconds above 0, not nan"),
    ],
)
def test_an_endpoint_that_cannot_be_examined_is_bad_input(cli, reply, timeout, message):
    with ModelStub(in_turn(reply)) as stub:
        done = cli("doctor", "--base-url", stub.base_url, "--model", "m", "--timeout", timeout)
    assert (done.code, done.out) == (2, "")
    assert message in done.err
