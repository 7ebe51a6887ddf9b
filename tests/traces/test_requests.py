"""Requests as spans report them: in Runoff's own words, in other libraries', and twice over."""

import json

import pytest

import runoff
from runoff_traces.format import vocabulary as v
from tests.traces.build import attempt, attribute_list, export, span, task, usage, write
from tests.traces.test_usage_layers import CHAT, counts, step

LANGFUSE, MLFLOW = "langfuse.observation.usage_details", "mlflow.chat.tokenUsage"


def in_scopes(folder, **scopes):
    lines = (json.dumps(export(spans, scope=scope)) for scope, spans in scopes.items())
    (folder / "spans.jsonl").write_text("\n".join(lines))
    return runoff.load(folder / "spans.jsonl").calls


def of_version(folder, version, spans):
    document = export(spans)
    document["resourceSpans"][0]["resource"]["attributes"] = attribute_list({v.FORMAT: version})
    (folder / "spans.jsonl").write_text(json.dumps(document))
    return runoff.load(folder / "spans.jsonl")


@pytest.mark.parametrize("is_nested", [False, True])
def test_two_spans_of_one_reply_are_one_call(tmp_path, is_nested):
    root, ours = step()
    reply = {v.RESPONSE_ID: "msg_1"}
    outer = span(ours, 1, 9, usage(1000, 7, cached=900) | reply)
    inner = span(outer if is_nested else ours, 2, 8, usage(100, 7) | reply)
    calls = in_scopes(tmp_path, runoff=[root, ours], library=[outer], anthropic=[inner])
    assert calls.select("input_tokens", "cache_read_tokens", "response_id").rows() == [
        (1000, 900, "msg_1")
    ]


def test_a_server_that_repeats_its_ids_is_paid_for_each_reply(tmp_path):
    root, reply = task("q", attempts=2), usage(10, 1) | {v.RESPONSE_ID: "chatcmpl-1"}
    first, second = (attempt(root, index, "generation", 0, 10) for index in range(2))
    calls = [span(first, 0, 4, reply), span(first, 5, 9, reply), span(second, 0, 4, reply)]
    assert len(counts(tmp_path, [root, first, second, *calls])) == 3


def test_an_agent_s_span_with_its_last_reply_s_id_adds_nothing(tmp_path):
    agent = span(None, 0, 9, usage(30, 3) | {v.RESPONSE_ID: "b"})
    first = span(agent, 1, 2, usage(10, 1) | {v.RESPONSE_ID: "a"})
    second = span(agent, 3, 4, usage(20, 2) | {v.RESPONSE_ID: "b"})
    assert [given for given, *_ in counts(tmp_path, [agent, first, second])] == [10, 20]


def watched(outcome="success"):
    root, ours = step({v.REQUESTS: 2}, outcome)
    refused = span(ours, 0, 1, CHAT | {v.REQUEST_OUTCOME: "failed", v.REJECTED: True})
    answered = span(ours, 2, 9, usage(100, 7) | {v.REQUEST_OUTCOME: "success"})
    wrapper = span(ours, 0, 9, usage(100, 7))
    repeated = span(wrapper, 0, 9, usage(100, 7) | {v.USAGE_REPEATED: True})
    return [root, ours, wrapper, repeated, answered, refused]


@pytest.mark.parametrize("outcome", ["success", "cancelled"])
def test_an_attempt_s_watched_requests_are_all_of_its_calls(tmp_path, outcome):
    calls = runoff.load(write(tmp_path, watched(outcome))).calls
    assert calls.select("outcome", "rejected", "input_tokens", "end_ms").rows() == [
        ("failed", True, 0, 1),
        (outcome, None, 100, 9),
    ]


def test_a_request_whose_span_is_lost_makes_the_ledger_incomplete(tmp_path):
    ledger = runoff.account(write(tmp_path, watched()[:-1]))
    assert ledger.problems == ("1 request of some attempts left no span.",)


@pytest.mark.parametrize(
    ("error", "rejected"),
    [
        ({v.HTTP_STATUS: 429}, 1),
        ({v.ERROR_TYPE: "openai.RateLimitError"}, 1),
        ({v.ERROR_TYPE: "529"}, 1),
        ({v.HTTP_STATUS: 500}, 0),
        ({v.ERROR_TYPE: "APITimeoutError"}, 0),
    ],
)
def test_another_library_s_failed_request_is_free_only_if_turned_away(tmp_path, error, rejected):
    ledger = runoff.account(write(tmp_path, [span(attributes=CHAT | error, failed=True)]))
    assert (ledger.totals.rejected_calls, ledger.complete) == (rejected, bool(rejected))


def test_no_tokens_beside_a_real_reply_is_unknown_usage(tmp_path):
    replied = usage(0, 0) | {v.RESPONSE_MODEL: "m"}
    assert counts(tmp_path, [span(attributes=replied)]) == [(None, None, None, False)]
    assert not of_version(tmp_path, 1, list(step(replied))).calls["usage_known"].item()
    assert of_version(tmp_path, 1, list(step(usage(0, 0)))).calls["usage_known"].item()


@pytest.mark.parametrize(
    "spelled",
    [
        usage(1000, 50) | {"ai.usage.cachedInputTokens": 900},
        {
            "ai.usage.inputTokens": 1000,
            "ai.usage.outputTokens": 50,
            "ai.usage.inputTokenDetails.cacheReadTokens": 900,
            "ai.usage.inputTokenDetails.noCacheTokens": 100,
        },
        usage(1000, 50) | {"gen_ai.usage.cache_read_tokens": 900},
        usage(1000, 50) | {"gen_ai.usage.details.cache_read_tokens": 900},
        usage(1000, 50)
        | {
            "gen_ai.usage.details.cache_read_input_tokens": 900,
            "gen_ai.usage.details.input_tokens": 100,
        },
        {LANGFUSE: '{"input": 100, "input_cached_tokens": 900, "output": 50}'},
        {LANGFUSE: '{"input": 1000, "input_cache_read": 900, "output": 50, "total": 1050}'},
        {LANGFUSE: '{"input": 100, "input_cache_read": 900, "output": 8, "output_reasoning": 42}'},
        {
            LANGFUSE: '{"prompt_tokens": 1000, "completion_tokens": 50, '
            '"prompt_tokens_details": {"cached_tokens": 900, "audio_tokens": 0}}'
        },
        {MLFLOW: '{"input_tokens": 1000, "output_tokens": 50, "cache_read_input_tokens": 900}'},
    ],
)
def test_each_library_s_spelling_gives_the_same_usage(tmp_path, spelled):
    assert counts(tmp_path, [span(attributes=spelled)]) == [(1000, 900, 50, True)]
    assert runoff.account(tmp_path / "spans.jsonl").complete


def test_mlflow_s_usage_may_be_a_map_and_its_model_is_quoted(tmp_path):
    made = span(attributes={"mlflow.llm.model": '"m"'})
    pairs = attribute_list({"input_tokens": 3, "output_tokens": 1})
    made["attributes"].append({"key": MLFLOW, "value": {"kvlistValue": {"values": pairs}}})
    calls = runoff.load(write(tmp_path, [made])).calls
    assert calls.select("model", "input_tokens", "output_tokens").rows() == [("m", 3, 1)]


@pytest.mark.parametrize(
    ("more", "is_complete"),
    [
        ({"acme.usage.warm_tokens": 900}, False),
        ({"gen_ai.usage.details.web_search_requests": 2}, False),
        ({LANGFUSE: '{"input": 1000, "output": 50, "input_audio": 9}'}, False),
        ({LANGFUSE: "{broken"}, False),
        ({"acme.usage.warm_tokens": 0}, True),
        ({"gen_ai.usage.cost": 0.1, "process.memory.usage": 5}, True),
    ],
)
def test_usage_that_is_not_read_is_a_finding(tmp_path, more, is_complete):
    ledger = runoff.account(write(tmp_path, [span(attributes=usage(1000, 50) | more)]))
    assert [finding.code for finding in ledger.findings] == (
        [] if is_complete else ["unread_usage"]
    )
    assert ledger.complete == is_complete


@pytest.mark.parametrize("empty", [None, {}, {"stringValue": None}, {"arrayValue": None}])
def test_an_attribute_without_a_value_is_ignored(tmp_path, empty):
    made = span(attributes=usage(5, 1))
    made["attributes"] += [{"key": v.RESPONSE_MODEL, "value": empty}, {"key": "x", "value": empty}]
    assert counts(tmp_path, [made, span() | {"attributes": None}]) == [(5, None, 1, True)]


@pytest.mark.parametrize(
    "reasons",
    [{"stringValue": '["max_tokens"]'}, {"arrayValue": {"values": [{"stringValue": "length"}]}}],
)
def test_another_tool_s_candidate_that_was_cut_off_has_no_answer(tmp_path, reasons):
    sample = span(span(attributes={"q": "a"}), attributes={"n": 0, "said": "7"})
    root = span(attributes={"q": "a"}, trace=sample["traceId"]) | {"spanId": sample["parentSpanId"]}
    call = span(sample, attributes=usage(5, 1))
    call["attributes"].append({"key": v.FINISH_REASONS, "value": reasons})
    names = {"task_id": "q", "candidate_id": "n", "answer": "said"}
    candidates = runoff.load(write(tmp_path, [root, sample, call]), map=names).candidates
    assert candidates.select("finish_reason", "answer_key").rows() == [("length", None)]


@pytest.mark.parametrize(
    ("version", "policy", "ends"),
    [(2, {}, (20, 25)), (1, {}, (55, 70)), (2, {v.POLICY: "{}"}, (55, 70))],
)
def test_waits_for_a_slot_are_kept_out_of_a_recorded_candidate_s_times(
    tmp_path, version, policy, ends
):
    def waited(ms):
        return usage(1, 1) | {v.QUEUE_WAIT_NS: ms * 10**6, v.LOAD: 9}

    root = task("q", attempts=3, more=policy)
    failed = attempt(root, 0, "generation", 30, 40, waited(30), "failed")
    retried = attempt(root, 0, "generation", 45, 55, waited(5))
    scored = attempt(root, 0, "verification", 65, 70, waited(10) | {"runoff.score.s": 1})
    recording = of_version(tmp_path, version, [root, failed, retried, scored])
    assert (recording.candidates["end_ms"].item(), recording.scores["end_ms"].item()) == ends
    assert recording.calls.select("end_ms", "load").rows() == [(40, 9), (55, 9), (70, 9)]


def test_a_resumed_task_keeps_the_times_of_candidates_that_one_segment_made(tmp_path):
    def segment(number, start, *steps):
        root = task("q", attempts=len(steps), start=start, end=start + 99, more={v.SEGMENT: number})
        more = usage(1, 1) | {v.SEGMENT: number}
        made = (
            attempt(root, n, "generation", start, start + ms, more, end) for n, ms, end in steps
        )
        return [root, *made]

    first = segment(1, 0, (0, 10, "success"), (1, 5, "failed"))
    second = segment(2, 9000, (1, 20, "success"), (2, 30, "success"))
    recording = of_version(tmp_path, 2, first + second)
    assert recording.tasks.select("whole", "wall_ms").rows() == [(True, None)]
    assert recording.candidates["end_ms"].to_list() == [10, None, 30]
    assert of_version(tmp_path, 1, first + second).candidates["end_ms"].count() == 0


@pytest.mark.parametrize(
    ("known", "column", "value"),
    [
        (usage(100, 7) | {v.SERVICE_TIER: "flex"}, "service_tier", "flex"),
        (usage(100, 7) | {v.USAGE_UNIT_PREFIX + "web_searches": 2}, "web_searches", 2),
        (usage(150, 7) | {v.REPORTED_COST_USD: "3"}, "stated_cost_usd", 3),
        (usage(0, 0) | {v.CACHED: True}, "cached", True),
    ],
)
def test_terms_that_only_the_attempt_knows_reach_the_library_s_call(tmp_path, known, column, value):
    root, ours = step(known)
    calls = runoff.load(write(tmp_path, [root, ours, span(ours, attributes=usage(100, 7))])).calls
    assert calls[column].drop_nulls().to_list() == [value]


def test_tool_uses_that_cannot_be_shared_out_make_a_range(tmp_path, prices):
    root, ours = step(usage(200, 14) | {v.USAGE_UNIT_PREFIX + "web_searches": 2})
    below = [span(ours, start, start + 1, usage(100, 7)) for start in (0, 2)]
    assert not runoff.account(write(tmp_path, [root, ours, *below]), prices=prices).complete
