import html
import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runoff
from runoff import charts
from runoff.page import markup
from runoff_replay.trials.curves import frontier
from tests.report.sources import MARKUP, Page, rated, table, write


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return runoff.load(table(tmp_path_factory.mktemp("charts") / "pool.csv"))


@pytest.fixture(scope="module")
def replay(recording):
    return runoff.replay(recording, pools="all", deadline_ms=[None, 500, 1500])


def points(chart):
    """The chart's data, once it has passed Vega-Lite's schema."""
    (values,) = chart.to_dict()["datasets"].values()
    return pl.DataFrame(values, infer_schema_length=None)


def styles(chart, channel):
    """The colour or the shape of each name in the legend."""
    layers = [layer["encoding"] for layer in chart.to_dict()["layer"]]
    scale = next(layer[channel]["scale"] for layer in layers if channel in layer)
    return dict(zip(scale["domain"], scale["range"], strict=True))


def svg(chart):
    return markup.svg(chart.to_dict(validate=False))


def test_the_curves_are_the_replays_rows(replay):
    rows = replay.rows.filter(policy="vote")
    by_n = points(charts.accuracy_by_n(replay)).filter(rule="vote")
    plain = rows.filter(pl.col("deadline_ms").is_null())
    assert by_n["correct"].to_list() == plain["correct_per_task_pct"].to_list()
    assert by_n["low", "high"].rows() == plain["interval_low_pct", "interval_high_pct"].rows()
    assert by_n["available"].to_list() == pytest.approx(plain["available_correct_tasks"] / 0.4)
    by_deadline = points(charts.accuracy_by_deadline(replay)).filter(rule="vote")
    cut = rows.filter(n=4).drop_nulls("deadline_ms")
    assert (
        by_deadline["deadline_ms", "correct"].rows()
        == cut["deadline_ms", "correct_per_task_pct"].rows()
    )


def test_the_overlay_has_each_rule_and_pass_at_n_with_their_bands(replay):
    drawn = points(charts.accuracy_overlay(replay))
    votes = replay.rows.filter(pl.col("deadline_ms").is_null(), policy="vote")
    assert drawn.filter(series="majority vote")["n", "correct", "low"].rows() == (
        votes["n", "correct_per_task_pct", "interval_low_pct"].rows()
    )
    assert drawn.filter(series="pass@n")["n", "correct", "high"].rows() == (
        votes["n", "pass_at_n_pct", "pass_at_n_interval_high_pct"].rows()
    )


def test_the_cost_chart_rings_the_choice_among_the_policies_tried(recording):
    decision = runoff.decide(recording)
    drawn = points(charts.accuracy_by_cost(decision))
    assert drawn["cost"].to_list() == decision.rows["mean_tokens"].to_list()
    (chosen,) = drawn.filter("chosen").to_dicts()
    assert chosen["policy"] == str(decision.policy)


@given(data=st.data())
def test_the_frontier_is_what_nothing_else_beats(replay, data):
    rows = data.draw(st.lists(st.sampled_from(replay.records)))
    places = {(row.mean_tokens, row.correct) for row in rows}
    unbeaten = [
        (cost, correct)
        for cost, correct in sorted(places)
        if not any(c <= cost and k >= correct for c, k in places - {(cost, correct)})
    ]
    assert [(row.mean_tokens, row.correct) for row in frontier(rows, "tokens")] == unbeaten


def test_scores_spending_and_timelines_cover_their_sources(recording, replay):
    counts = points(charts.scores(replay)).group_by("answers").agg(pl.sum("count"))
    right = recording.labels["correct"].sum()
    assert dict(counts.rows()) == {"Right answers": right, "Wrong answers": 160 - right}
    totals = (ledger := runoff.account(recording)).totals
    tokens = totals.input_tokens + totals.output_tokens
    assert points(charts.spending(ledger))["amount"].sum() == tokens
    timeline = charts.timeline(recording, "q1")
    assert points(timeline)["end_ms"].equals(recording.calls.filter(task_id="q1")["end_ms"])
    assert "candidate c3" in svg(timeline)


def test_a_rule_has_one_colour_whatever_else_is_drawn(recording, replay):
    alone = charts.accuracy_overlay(runoff.replay(recording, policy="vote"))
    among = styles(charts.accuracy_overlay(replay), "color")
    assert styles(alone, "color")["majority vote"] == among["majority vote"]
    assert (
        styles(charts.accuracy_by_cost(replay), "color")["majority vote"] == among["majority vote"]
    )
    assert len(set(among.values())) == len(among)


def test_no_two_families_or_arms_share_a_mark(tmp_path):
    pool = table(tmp_path / "pool.csv", size=8, arms=2)
    cascade = "lead_vote:n=2,margin=2,arms=m0 then first:n=1,arms=m1"
    rules = ["first", "vote", "proxy", "weighted_vote", "lead_vote", "adaptive_vote", cascade]
    chart = charts.accuracy_by_cost(runoff.replay(pool, policy=rules))
    shapes, colours = styles(chart, "shape"), styles(chart, "color")
    assert len(set(shapes.values())) == len(rules)
    assert "cascade" in shapes
    assert colours.keys() == {"m0", "m1", "several arms"}
    assert len(set(colours.values())) == 3


def test_every_rung_of_a_ladder_is_drawn(tmp_path):
    rows = [
        {"task_id": task, "answer": answer, "correct": answer == "a", "output_tokens": 9}
        for task in range(100)
        for answer in "aaaaaaaabcdefghi"
    ]
    decision = runoff.decide(write(tmp_path / "pool.csv", rows))
    assert any(rung.passed is None and rung.points < -20 for rung in decision.ladder)
    assert points(charts.ladder(decision))["points"].to_list() == [
        r.points for r in decision.ladder
    ]


def test_ratings_are_drawn_on_their_own_scale(tmp_path):
    replay = runoff.replay(rated(tmp_path / "pool.csv"), quality_scale="1..5", pools="all")
    chart, rows = charts.accuracy_overlay(replay), replay.rows.filter(policy="proxy")
    for series, column in [("best-of-n by judge", "mean"), ("best available", "best_available")]:
        drawn = points(chart).filter(series=series)["correct"]
        assert drawn.to_list() == pytest.approx(rows[f"{column}_quality"].to_list(), abs=0.001)
    assert "Mean quality" in svg(chart)
    assert not re.search(r"Accuracy|\d%<", svg(chart))


def test_the_pass_rates_are_the_replays(replay):
    drawn, rows = points(charts.pass_rates(replay)), replay.rows.unique("n").sort("n")
    for series, column in [("pass@n", "pass_at_n_pct"), ("pass^n", "pass_all_n_pct")]:
        assert drawn.filter(series=series)["n", "correct"].rows() == rows["n", column].rows()


def test_any_name_can_be_drawn(tmp_path):
    names = ["a\uffff\x01", "\U0001f600" * 79, "{{ 7 * 7 }}"]
    rows = [
        {"task_id": "q", "model": name, "input_tokens": 1, "output_tokens": 1} for name in names
    ]
    drawn = svg(charts.spending(runoff.account(write(tmp_path / "pool.csv", rows)), width=720))
    assert all(text in drawn for text in (r"a\uffff\x01", r"\U0001f600", "{{ 7 * 7 }}"))


def test_a_chart_without_data_is_refused(recording, tmp_path):
    with pytest.raises(runoff.InputError, match="no rows"):
        charts.accuracy_by_deadline(runoff.replay(recording))
    with pytest.raises(runoff.InputError, match="no task q99"):
        charts.timeline(recording, "q99")
    unscored = write(tmp_path / "pool.csv", [{"task_id": "q", "answer": "a", "correct": 1}])
    with pytest.raises(runoff.InputError, match="holds no scores"):
        charts.scores(runoff.replay(unscored))


def test_a_notebook_shows_what_the_command_prints_as_tables(tmp_path, capsys):
    pool = table(tmp_path / "pool.csv", tasks=4, text=MARKUP)
    ledger = runoff.account(pool)
    results = [ledger, runoff.replay(pool), runoff.decide(pool), runoff.exact()]
    results.append(runoff.compare("first:n=1", "vote:n=4", on=pool))
    for result in results:
        tags = Page(result._repr_html_()).tags
        assert "table" in tags
        assert not tags & {"script", "img"}
    assert f"q0{MARKUP}" in html.unescape(ledger._repr_html_())
    assert capsys.readouterr().out == ""


def test_a_notebook_shows_a_report_in_a_frame_of_its_own(tmp_path):
    report = runoff.report(table(tmp_path / "pool.csv", without=["correct", "model"]))
    frame = report._repr_html_()
    assert Page(frame).tags == {"iframe"}
    assert report.to_html() in html.unescape(frame)


@pytest.mark.parametrize("ends", [(-1.7e308, 1.7e308), (0, 1e308), (1.7e308, 1.7e308)])
def test_scores_near_the_largest_float_are_drawn(tmp_path, ends):
    rows = [{"task_id": "q", "score": score, "correct": i} for i, score in enumerate(ends)]
    assert "NaN" not in svg(charts.scores(runoff.replay(write(tmp_path / "pool.csv", rows))))
