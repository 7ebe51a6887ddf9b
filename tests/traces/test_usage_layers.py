import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runoff
from tests.traces.build import attempt, lines, span, task, usage, write

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}


def counts(folder, spans, **options):
    calls = runoff.load(write(folder, spans, **options)).calls
    columns = calls.select("input_tokens", "cache_read_tokens", "output_tokens", "usage_known")
    return sorted(columns.rows(), key=str)


def step(more=None, outcome="success"):
    root = task("q", attempts=1)
    return root, attempt(root, 0, "generation", 0, 10, more, outcome)


def test_a_parent_that_repeats_its_children_adds_nothing(tmp_path):
    parent = span(attributes=usage(100, 11))
    children = [span(parent, attributes=usage(40, 4)), span(parent, attributes=usage(60, 7))]
    assert counts(tmp_path, [parent, *children]) == [(40, None, 4, True), (60, None, 7, True)]


def test_a_parent_that_claims_more_holds_the_rest(tmp_path):
    parent = span(attributes=usage(100, 11))
    found = counts(tmp_path, [parent, span(parent, attributes=usage(40, 4))])
    assert [(i, o, known) for i, _, o, known in found] == [(40, 4, True), (60, 7, True)]


def test_our_usage_fills_in_for_a_client_span_without_any(tmp_path):
    root, ours = step(usage(100, 11))
    assert counts(tmp_path, [root, ours, span(ours, attributes=CHAT)]) == [(100, None, 11, True)]


def test_cached_tokens_that_only_the_parent_knows_are_kept(tmp_path):
    root, ours = step(usage(100, 11, cached=70))
    children = [span(ours, 1, 2, usage(40, 4)), span(ours, 3, 4, usage(60, 7))]
    assert counts(tmp_path, [root, ours, *children]) == [(40, 40, 4, True), (60, 30, 7, True)]


def test_a_failed_request_inside_a_step_stays_unknown(tmp_path):
    root, ours = step(usage(100, 11))
    children = [span(ours, 1, 2, CHAT, failed=True), span(ours, 3, 4, usage(100, 11))]
    assert counts(tmp_path, [root, ours, *children]) == [
        (100, None, 11, True),
        (None, None, None, False),
    ]


@pytest.mark.parametrize("outcome", ["cancelled", "timeout"])
def test_a_step_cut_short_may_hide_a_call_after_its_finished_ones(tmp_path, outcome):
    root, ours = step(outcome=outcome)
    found = counts(tmp_path, [root, ours, span(ours, attributes=usage(40, 4))])
    assert [known for *_, known in found].count(False) == 1
    assert (40, None, 4, True) in found


def test_spellings_of_one_count_are_never_added(tmp_path):
    both = usage(10, 2) | {"gen_ai.usage.prompt_tokens": 10, "llm.token_count.completion": 2}
    assert counts(tmp_path, [span(attributes=both)]) == [(10, None, 2, True)]


@pytest.mark.parametrize(
    ("total", "reasoning", "expected"),
    [
        (110, 4, (100, 30, 10, True)),
        (114, 4, (100, 30, 14, True)),
        (140, 4, (130, 30, 10, True)),
        (None, 50, (100, 30, 60, False)),
    ],
)
def test_counts_that_a_span_shows_it_left_out_are_added(tmp_path, total, reasoning, expected):
    more = {"gen_ai.usage.reasoning_tokens": reasoning} | (
        {"llm.usage.total_tokens": total} if total else {}
    )
    assert counts(tmp_path, [span(attributes=usage(100, 10, cached=30) | more)]) == [expected]


def test_spellings_that_disagree_are_refused(tmp_path):
    with pytest.raises(runoff.InputError, match="two different counts of input_tokens"):
        counts(tmp_path, [span(attributes=usage(10, 2) | {"gen_ai.usage.prompt_tokens": 900})])


def test_openinference_usage_is_read(tmp_path):
    spelled = {
        "openinference.span.kind": "LLM",
        "llm.token_count.prompt": 10,
        "llm.token_count.prompt_details.cache_read": 6,
        "llm.token_count.completion": 2,
    }
    assert counts(tmp_path, [span(attributes=spelled)]) == [(10, 6, 2, True)]


def test_a_missing_count_is_zero_only_where_the_library_omits_zeros(tmp_path):
    spans = [span(attributes=CHAT | {"gen_ai.usage.input_tokens": 9})]
    assert counts(tmp_path, spans) == [(9, None, None, False)]
    assert counts(tmp_path, spans, scope="pydantic-ai") == [(9, None, 0, True)]


def test_logfire_placeholders_are_not_calls(tmp_path):
    real = span(attributes=usage(5, 1))
    pending = span(real, attributes=CHAT | {"logfire.span_type": "pending_span"})
    assert counts(tmp_path, [pending, real]) == [(5, None, 1, True)]


leaves = st.tuples(st.integers(1, 99), st.integers(1, 99))
trees = st.recursive(
    leaves, lambda below: st.tuples(st.booleans(), st.lists(below, min_size=1, max_size=3))
)


@settings(max_examples=15)
@given(trees)
def test_any_nesting_of_repeated_usage_counts_each_leaf_once(tmp_path_factory, tree):
    spans = []

    def used(node):
        return (
            [node] if type(node[0]) is int else [leaf for child in node[1] for leaf in used(child)]
        )

    def add(node, parent):
        total = usage(*map(sum, zip(*used(node), strict=True)))
        spans.append(own := span(parent, attributes=total if node[0] else None))
        for child in node[1] if type(node[0]) is bool else ():
            add(child, own)

    add(tree, None)
    found = counts(tmp_path_factory.mktemp("tree"), spans)
    assert sorted((i, o) for i, _, o, _ in found) == sorted(used(tree))


def test_our_claim_is_not_netted_against_a_call_to_another_model(tmp_path):
    root, ours = step(usage(900, 10, model="big"))
    small = span(ours, attributes=usage(900, 20, model="small"))
    calls = runoff.load(write(tmp_path, [root, ours, small])).calls
    assert sorted(calls.select("model", "output_tokens").rows()) == [("big", 10), ("small", 20)]


def test_a_child_keeps_its_own_model_and_an_alias_is_not_counted_twice(tmp_path):
    root, ours = step(usage(900, 10) | {"gen_ai.response.model": "alias"})
    calls = runoff.load(
        write(tmp_path, [root, ours, span(ours, attributes=usage(900, 10, model="real"))])
    ).calls
    assert calls.select("model", "input_tokens").rows() == [("real", 900)]


@pytest.mark.parametrize(("seen", "known"), [(1, False), (20, True)])
def test_a_cut_stream_stays_a_lower_bound_unless_the_library_saw_more(tmp_path, seen, known):
    root, ours = step(usage(100, 1) | {"runoff.usage.partial": True})
    assert counts(tmp_path, [root, ours, span(ours, attributes=usage(100, seen))]) == [
        (100, None, seen, known)
    ]


def test_a_library_that_leaves_cached_tokens_out_of_input_does_so_on_every_span(tmp_path):
    spans = [span(attributes=usage(10, 1, cached=500)), span(attributes=usage(900, 1, cached=500))]
    assert counts(tmp_path, spans) == [(1400, 500, 1, True), (510, 500, 1, True)]


def test_a_negative_limit_is_no_limit(tmp_path):
    spans = [span(attributes=usage(10, 1) | {"gen_ai.request.max_tokens": -1})]
    assert runoff.load(write(tmp_path, spans)).calls["max_output_tokens"].to_list() == [None]


def by_libraries(folder, **libraries):
    path = folder / "spans.jsonl"
    path.write_text("".join(lines(spans, scope=name) for name, spans in libraries.items()))
    return runoff.load(path).calls


def test_two_libraries_that_report_each_request_side_by_side_count_it_once(tmp_path):
    root = span(None, 0, 99)
    outer = [span(root, start, start + 20, usage(100, 10)) for start in (0, 1, 2, 50)]
    inner = [span(root, start, start + 18, usage(100, 10, cached=60)) for start in (3, 4, 5, 51)]
    calls = by_libraries(tmp_path, langchain=[root, *outer], openai=inner)
    assert calls.select("input_tokens", "cache_read_tokens").rows() == [(100, 60)] * 4


@pytest.mark.parametrize(
    ("start", "other"),
    [
        (20, usage(100, 10)),
        (1, usage(100, 11)),
        (1, usage(100, 10, model="another")),
        (1, usage(100, 10) | {"gen_ai.response.id": "b"}),
    ],
)
def test_two_libraries_requests_that_differ_in_anything_are_two(tmp_path, start, other):
    root = span(None, 0, 99)
    first = span(root, 0, 20, usage(100, 10) | {"gen_ai.response.id": "a"})
    assert len(by_libraries(tmp_path, a=[root, first], b=[span(root, start, 30, other)])) == 2


def test_logfires_span_and_log_of_a_stream_are_one_call(tmp_path):
    raw = {"gen_ai.usage.raw": '{"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}'}
    opened = [span(None, start, start + 5, CHAT) for start in (0, 100, 102)]  # The first is unread.
    logs = [span(None, end, end, usage(9, 2) | raw | {"duration": 0.03}) for end in (136, 138)]
    calls = by_libraries(tmp_path, **{"logfire.openai": opened + logs})
    assert calls.select("input_tokens", calls["end_ms"] - calls["start_ms"]).rows() == [
        (None, 5),
        (9, 36),
        (9, 36),
    ]
