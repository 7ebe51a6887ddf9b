import numpy as np
import pytest
from scipy.special import betaincinv

from runoff_replay.stats.bound import lower_bound
from runoff_replay.stats.intervals import ratio_interval, share_interval
from runoff_replay.stats.ladder import Evidence, rungs, tasks_to_pass, walk


@pytest.mark.parametrize(("tasks", "lost"), [(10, 0), (10, 5), (300, 0), (300, 3), (10**5, 4000)])
def test_the_bound_on_yes_or_no_losses_is_the_exact_binomial_one(tasks, lost):
    differences = -1.0 * (np.arange(tasks) < lost)
    exact = -betaincinv(lost + 1, tasks - lost, 0.95)
    assert exact * 1.005 <= lower_bound(differences, None) <= exact * 0.9999


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_is_the_percentile_that_sampling_the_weights_gives(seed):
    random = np.random.default_rng(seed)
    differences = random.normal(0, 0.03, 40) * (random.random(40) < 0.4)
    sampled = random.dirichlet(np.ones(41), 20_000) @ np.append(differences, -0.2)
    bound = lower_bound(differences, None, worst_loss=0.2)
    assert (sampled < bound).mean() == pytest.approx(0.05, abs=0.006)


def test_a_loss_beyond_the_stated_worst_replaces_it():
    differences = np.array([0.0] * 50 + [-0.5])
    assert lower_bound(differences, None, worst_loss=0.01) == lower_bound(
        differences, None, worst_loss=0.5
    )


def test_copies_of_a_task_in_one_group_add_no_confidence():
    differences = np.array([0.0] * 18 + [-0.5, 0.25])
    grouped = lower_bound(differences.repeat(5), np.arange(20).repeat(5), tolerance=0.01)
    assert grouped == pytest.approx(lower_bound(differences, None))


def test_rungs_go_from_safest_to_cheapest_and_each_saves_something():
    expected = np.array([-0.3, -0.1, -0.2, -0.15, -0.4, -0.1])
    costs = np.array([10.0, 50, 49, 30, 20, 50])
    assert rungs(expected, costs, 100) == [1, 3, 0]


def test_no_rung_is_tested_after_one_fails():
    same, worse = np.zeros(400), np.full(400, -0.05)
    passes = [
        passed for _, passed in walk([[Evidence(d, None, 1)] for d in (same, worse, same)], 0.01)
    ]
    assert passes == [True, False]


def test_policies_that_never_differ_need_three_hundred_tasks_for_one_point():
    assert 100 + tasks_to_pass([Evidence(np.zeros(100), None, 1)], 0.01, 100) == 300
    assert tasks_to_pass([Evidence(np.zeros(100), None, 0.1)], 0.01, 100) == 0
    assert tasks_to_pass([Evidence(np.full(100, -0.02), None, 1)], 0.01, 100) is None


def test_a_ratio_of_long_tailed_costs_is_covered():
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(300):
        base = random.lognormal(0, 0.5, 60)
        low, high = ratio_interval(base * random.lognormal(0, 1.2, 60), base, None)
        covered += low <= np.exp(0.72) <= high
    assert covered >= 0.95 * 300


@pytest.mark.parametrize(("tasks", "shape"), [(30, (0.3, 6)), (200, (8, 1)), (1000, (20, 1))])
def test_the_mean_of_skewed_ratings_is_covered(tasks, shape):
    samples = np.random.default_rng(0).beta(*shape, (2000, tasks))
    low, high = np.array([share_interval(one, None, graded=True) for one in samples]).T
    truth = shape[0] / sum(shape)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.94


def test_costs_in_one_proportion_leave_no_doubt():
    base = np.arange(1.0, 30)
    assert ratio_interval(5 * base, base, None) == pytest.approx((5, 5))
