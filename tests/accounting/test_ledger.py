import json
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runoff
from runoff import InputError
from tests.traces.build import attempt, best_of_two, span, task, usage, write

RATES = {"input_per_million": "3", "output_per_million": "15"}


def price_file(folder, models, **changes):
    header = {
        "currency": "USD",
        "price_date": "2027-01-01",
        "price_provenance": "estimated_unit_prices",
    }
    (folder / "p.json").write_text(json.dumps({**header, "models": models, **changes}))
    return folder / "p.json"


def totals(folder, prices, *calls):
    spans = [span(attributes=call) for call in calls]
    return runoff.account(write(folder, spans), prices=prices).to_dict()["totals"]


@pytest.mark.parametrize(
    ("call", "cost"),
    [
        (
            usage(102_010, 0, 100_000) | {"gen_ai.usage.cache_creation.input_tokens": 2000},
            "0.03753",
        ),
        (usage(20_000, 0, 19_000), "0.0087"),
        (usage(0, 2000) | {"gen_ai.usage.reasoning.output_tokens": 1500}, "0.03"),
        (usage(0, 0), "0"),
    ],
)
def test_cached_and_reasoning_tokens_are_charged_once(tmp_path, prices, call, cost):
    assert totals(tmp_path, prices, call)["estimated_cost_usd"] == cost


def test_a_tier_applies_to_a_whole_call_and_never_to_a_sum(tmp_path):
    tier = {"above_input_tokens": 1000, "input_per_million": "6", "output_per_million": "30"}
    prices = price_file(tmp_path, {"m": RATES | {"tiers": [tier]}})
    assert totals(tmp_path, prices, usage(1000, 0), usage(1000, 0))["known_cost_usd"] == "0.006"
    assert totals(tmp_path, prices, usage(1001, 100))["known_cost_usd"] == "0.009006"


@pytest.mark.parametrize(("asked", "replied"), [("m", "m-0613"), ("other", "m-2027-01-01")])
def test_a_snapshot_takes_the_price_of_its_plain_name(tmp_path, asked, replied):
    call = usage(1000, 0, model=asked) | {"gen_ai.response.model": replied}
    assert (
        totals(tmp_path, price_file(tmp_path, {"m": RATES}), call)["estimated_cost_usd"] == "0.003"
    )


def test_a_model_without_a_price_is_named_and_a_free_one_is_priced(tmp_path):
    path = write(tmp_path, [span(attributes=usage(1000, 0, model=name)) for name in ("m", "new")])
    ledger = runoff.account(path, prices=price_file(tmp_path, {"m": RATES}))
    assert (ledger.totals.known_cost_usd, ledger.totals.estimated_cost_usd) == (
        Decimal("0.003"),
        None,
    )
    assert ledger.totals.upper_bound_usd is None
    assert "no price for new" in ledger.problems[0]

    free = {"m": RATES, "new": dict.fromkeys(RATES, "0")}
    assert runoff.account(path, prices=price_file(tmp_path, free)).complete


@pytest.mark.parametrize(
    ("limits", "bound", "assumed"),
    [
        (
            {"runoff.usage.max_input_tokens": 200, "gen_ai.request.max_tokens": 100},
            "0.00285",
            False,
        ),
        ({"gen_ai.request.max_tokens": 100}, "0.002475", True),
        ({}, "0.001275", True),
    ],
)
def test_unknown_usage_makes_the_total_a_range(tmp_path, prices, limits, bound, assumed):
    silent = {"gen_ai.request.model": "m"} | limits
    found = totals(tmp_path, prices, usage(100, 20), silent)
    assert (found["known_cost_usd"], found["estimated_cost_usd"]) == ("0.0006", None)
    assert (found["upper_bound_usd"], found["upper_bound_assumed"]) == (bound, assumed)
    assert found["unknown_usage_calls"] == 1


def test_a_call_that_named_no_model_is_bounded_by_the_dearest_of_its_role(tmp_path):
    root = task("q", attempts=2)
    good = attempt(root, 0, "generation", 0, 1, usage(100, 20))
    spans = [root, good, attempt(root, 1, "generation", 0, 9, outcome="timeout")]
    found = runoff.account(write(tmp_path, spans), prices=price_file(tmp_path, {"m": RATES})).totals
    assert (found.upper_bound_usd, found.upper_bound_assumed) == (Decimal("0.0012"), True)
    assert (found.failed_call_cost_usd, found.verification_cost_usd) == (None, 0)


def test_a_source_that_is_priced_in_slices_adds_up(tmp_path, prices):
    spans = write(tmp_path, [*best_of_two("q"), span(attributes={"gen_ai.request.model": "m"})])
    table = tmp_path / "many.csv"
    rows = "".join(f"t{call // 7},100,20\n" for call in range(140_000))
    table.write_text(f"task_id,input_tokens,output_tokens\n{rows}")
    few = runoff.account(spans, prices=prices).totals
    ledger = runoff.account([table, spans], prices=prices)
    assert ledger.totals.call_count == few.call_count + 140_000
    assert ledger.totals.known_cost_usd == few.known_cost_usd + 84
    assert (ledger.tasks.height, ledger.totals.calls_outside_tasks) == (20_001, 1)


def test_a_surcharge_leaves_only_a_lower_bound(tmp_path, prices):
    found = totals(tmp_path, prices, usage(100, 20) | {"runoff.usage.surcharged": True})
    assert found["known_cost_usd"] == "0.0006"
    assert (found["estimated_cost_usd"], found["upper_bound_usd"]) == (None, None)


def test_without_roles_the_cost_of_verification_is_unknown(tmp_path, prices):
    ledger = runoff.account(write(tmp_path, [span(attributes=usage(1, 1))]), prices=prices)
    assert (ledger.totals.verification_cost_usd, ledger.tasks["verification_cost_usd"][0]) == (
        None,
        None,
    )


def test_a_cut_stream_counts_towards_the_lower_bound_only(tmp_path, prices):
    found = totals(tmp_path, prices, usage(100, 20) | {"runoff.usage.partial": True})
    assert (found["known_cost_usd"], found["estimated_cost_usd"]) == ("0.0006", None)


def test_a_reply_that_could_not_be_used_is_a_failed_call_and_is_paid_for(tmp_path, prices):
    root = task("q", attempts=2)
    failed = attempt(root, 0, "generation", 0, 1, outcome="failed")
    good = attempt(root, 0, "generation", 2, 3, usage(100, 20))
    spans = [root, failed, span(failed, attributes=usage(100, 50)), good]
    found = runoff.account(write(tmp_path, spans), prices=prices).to_dict()["totals"]
    assert (found["estimated_cost_usd"], found["failed_call_cost_usd"]) == ("0.00165", "0.00105")


def test_without_prices_the_cost_is_tokens_and_money_is_null(tmp_path):
    ledger = runoff.account(write(tmp_path, best_of_two())).to_dict()
    assert ledger["complete"]
    assert (ledger["totals"]["input_tokens"], ledger["totals"]["output_tokens"]) == (320, 60)
    for row in (ledger["totals"], *ledger["tasks"], *ledger["by_role"]):
        assert {value for key, value in row.items() if key.endswith("_usd")} == {None}


rates = st.decimals(0, 1000, places=18).map("{:f}".format)


@settings(max_examples=12)
@given(
    rates,
    rates,
    st.lists(st.tuples(st.integers(0, 10**8), st.integers(0, 10**8)), min_size=1, max_size=5),
)
def test_costs_are_exact_at_any_precision(tmp_path_factory, rate_in, rate_out, calls):
    folder = tmp_path_factory.mktemp("exact")
    prices = price_file(
        folder, {"*": {"input_per_million": rate_in, "output_per_million": rate_out}}
    )
    path = write(folder, [span(None, n, n, usage(*call)) for n, call in enumerate(calls)])
    ledger = runoff.account(path, prices=prices).to_dict()
    each = [(i * Fraction(rate_in) + o * Fraction(rate_out)) / 10**6 for i, o in calls]
    assert [Fraction(row["estimated_cost_usd"]) for row in ledger["tasks"]] == each
    assert Fraction(ledger["totals"]["estimated_cost_usd"]) == sum(each)
    assert "e" not in ledger["totals"]["estimated_cost_usd"].lower()


@pytest.mark.parametrize(
    ("models", "changes", "message"),
    [
        ({"*": RATES | {"input_per_million": 0.1}}, {}, "rate is text"),
        ({"*": RATES | {"input_per_million": "-1"}}, {}, "between 0"),
        ({"*": RATES | {"input_per_million": "NaN"}}, {}, "between 0"),
        ({"*": RATES | {"cached_per_million": "1"}}, {}, "unknown field"),
        ({"*": RATES}, {"currency": "EUR"}, "currency"),
        ({"*": RATES}, {"price_date": "soon"}, "price_date"),
        ({"*": RATES}, {"price_date": "March 2027"}, "YYYY-MM-DD"),
        ({"*": RATES}, {"price_date": "01/02/2027"}, "only one reading"),
        ({"*": RATES}, {"price_provenance": "guess"}, "price_provenance"),
    ],
)
def test_a_bad_price_file_is_refused(tmp_path, models, changes, message):
    with pytest.raises(InputError, match=f"p.json.*{message}"):
        totals(tmp_path, price_file(tmp_path, models, **changes), usage(1, 1))


@pytest.mark.parametrize("date", ["2027-02-03", "2027/02/03", "3 Feb 2027", "February 3, 2027"])
def test_a_price_file_may_be_typed_as_people_type(tmp_path, date):
    prices = price_file(tmp_path, {"*": RATES}, currency="usd", price_date=date)
    ledger = runoff.account(write(tmp_path, best_of_two()), prices=prices).to_dict()
    assert (ledger["currency"], ledger["price_date"]) == ("USD", "2027-02-03")


def test_the_deadline_table_picks_no_cut_off_reply_and_counts_only_answers(tmp_path):
    (tmp_path / "pool.csv").write_text(
        "task_id,candidate_id,answer,score,finish_reason,latency_ms,correct\n"
        "q1,a,7,0.9,length,5,false\nq1,b,8,0.5,stop,5,true\nq2,a,,0.9,stop,5,false\n"
    )
    deadlines = [{"name": str(limit), "deadline_ms": limit} for limit in (None, 9)]
    (tmp_path / "policies.json").write_text(json.dumps(deadlines))
    ledger = runoff.account(tmp_path / "pool.csv", policies=tmp_path / "policies.json")
    assert [(row.answered, row.correct) for row in ledger.policies] == [(1, 1), (1, 1)]
