"""The history test. The simulations are quick versions of benchmarks/sensitivity.py."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pytest import approx
from scipy import stats

from benchmarks.replay import iter_replays, load_score_matrices
from benchmarks.simulated import Suite, break_items, draw_latency_runs, weaken_flaky_items, weaken_items
from benchmarks.trials import (
    RATE_BOUNDS,
    compute_alarm_rates,
    compute_p_values,
    measure_family_false_alarm_rate,
    simulate_p_values,
)
from evaldash.stats.history import (
    compute_joint_tail_probability,
    compute_tail_probabilities,
    run_history_test,
)
from evaldash.stats.noise import estimate_noise
from evaldash.stats.permutation import compute_tail_z_score
from evaldash.stats.reference import mask_outlier_runs, mask_stale_results
from evaldash.stats.sequential import estimate_expected_scores

MAX_FALSE_ALARM_RATE = 0.065  # alpha 0.05, plus simulation error


def build_passing_runs(run_count=25, item_count=50):
    return np.ones((run_count, item_count))


def build_scores(failure_count, item_count=50):
    """Return one run in which the first `failure_count` items fail."""
    return (np.arange(item_count) >= failure_count).astype(float)


@pytest.mark.parametrize(
    "suite",
    [
        Suite(items=200),
        Suite(items=50, runs=5),
        Suite(runs=20, shock=0.3),
        Suite(items=200, sampled=0.2),
        Suite(items=200, turnover=0.1, fixed=0.1, accepted=0.05, errors=0.05, outages=1),
    ],
)
def test_false_alarm_rate(suite):
    p_values = simulate_p_values(suite, 400)
    assert compute_alarm_rates(p_values)[0] <= MAX_FALSE_ALARM_RATE
    assert compute_alarm_rates(p_values, 0.005)[0] <= 0.0125


def test_family_false_alarm_rate_with_thirty_small_buckets():
    assert measure_family_false_alarm_rate(Suite(items=180), 100) <= MAX_FALSE_ALARM_RATE


def test_detectable_loss_to_broken_items_is_a_third_of_mcnemars():
    assert compute_alarm_rates(simulate_p_values(Suite(), 200, break_items, 0.0105))[0] >= 0.8
    assert compute_alarm_rates(simulate_p_values(Suite(), 200, break_items, 3 * 0.0105))[1] <= 0.8


@pytest.mark.parametrize(
    ("suite", "change"),
    [(Suite(), weaken_items), (Suite(runs=5), weaken_flaky_items), (Suite(fixed=0.1), weaken_items)],
)
def test_power_is_at_least_mcnemars(suite, change):
    history_power, mcnemar_power = compute_alarm_rates(simulate_p_values(suite, 150, change, 0.025))
    assert history_power >= mcnemar_power


def test_latency_with_shared_run_noise():
    rng = np.random.default_rng(0)

    def measure_alarm_rates(trial_count, slowdown):
        draws = (draw_latency_runs(rng, 100, 25, shock=0.1, slower=slowdown) for _ in range(trial_count))
        return compute_alarm_rates(np.array([compute_p_values(*draw, (-np.inf, 0)) for draw in draws]))

    history_rate, two_run_rate = measure_alarm_rates(300, 0)
    assert history_rate <= MAX_FALSE_ALARM_RATE < two_run_rate
    assert measure_alarm_rates(50, 0.5)[0] > 0.8


def test_copies_of_an_item_in_one_cluster_count_once():
    rng = np.random.default_rng(0)
    clusters = np.arange(100) % 20
    draws = (Suite(items=20, flaky=0.5, runs=8).draw_runs(rng) for _ in range(300))
    results = [
        run_history_test(reference[:, clusters], candidate[clusters], bounds=RATE_BOUNDS, clusters=clusters)
        for reference, candidate in draws
    ]
    assert np.mean([result.p_value <= 0.05 for result in results if result]) <= MAX_FALSE_ALARM_RATE


def test_saddlepoint_tail_matches_random_permutations():
    rng = np.random.default_rng(0)
    values = rng.beta(3, 0.3, (21, 30))
    values -= values.mean(axis=0)
    sums = values[rng.integers(21, size=(100_000, 30)), np.arange(30)].sum(axis=1)
    for probability in 0.2, 0.02, 0.003:
        z_score = compute_tail_z_score(values, np.full(values.shape, 1 / 21), np.quantile(sums, probability))
        assert stats.norm.cdf(z_score) == approx(probability, rel=0.15)


def test_joint_tail_probability_matches_scipy():
    expected = stats.multivariate_normal(cov=[[1, 0.6], [0.6, 1]]).cdf(stats.norm.ppf([0.05, 0.02]))
    assert compute_joint_tail_probability(0.05, 0.02, 0.6) == approx(expected, rel=0.01)


@pytest.mark.parametrize("run_count", [5, 10, 30])
def test_broken_bucket_of_six_stable_items_is_significant_among_thirty(run_count):
    result = run_history_test(build_passing_runs(run_count, 6), np.zeros(6), bounds=RATE_BOUNDS)
    assert result.p_value < 0.025 / 30
    assert (result.run_count, result.delta) == (run_count, approx(-1))


def test_p_value_decreases_with_failures_in_a_deterministic_suite():
    p_values = [
        run_history_test(build_passing_runs(), build_scores(failure_count), bounds=RATE_BOUNDS).p_value
        for failure_count in (0, 1, 2, 3, 10)
    ]
    assert p_values[0] == 1
    assert p_values[1] > 0.5 / 26 - 1e-9  # the mid-p probability that one of 26 runs is the lowest
    assert p_values[2] < 0.005
    assert p_values == sorted(p_values, reverse=True)


def test_clearly_better_candidate_is_not_worse():
    reference = np.tile(build_scores(20), (25, 1))
    assert run_history_test(reference, build_scores(3)[::-1], bounds=RATE_BOUNDS).p_value > 0.99


def test_insufficient_history_returns_none():
    assert run_history_test(build_passing_runs(4), build_scores(10), bounds=RATE_BOUNDS) is None
    assert run_history_test(build_passing_runs(), np.full(50, np.nan), bounds=RATE_BOUNDS) is None


@pytest.mark.parametrize("runs_since_loss", [1, 3, 10])
def test_loss_accepted_before_the_baseline_is_not_attributed_to_the_candidate(runs_since_loss):
    reference = build_passing_runs()
    reference[-runs_since_loss:] = build_scores(8)
    result = run_history_test(reference, build_scores(8), bounds=RATE_BOUNDS)
    assert result is None or result.p_value > 0.5


def test_item_fixed_during_the_reference_runs_counts_as_stable():
    reference = build_passing_runs()
    reference[:12, :3] = 0
    assert run_history_test(reference, build_scores(3), bounds=RATE_BOUNDS).p_value < 0.005


def test_outage_does_not_hide_a_drop():
    reference = build_passing_runs()
    reference[7] = 0
    assert np.isnan(mask_stale_results(reference)[7]).all()
    assert run_history_test(reference, build_scores(3), bounds=RATE_BOUNDS).p_value < 0.001


@pytest.mark.parametrize("slowdown", [0.5, 2.0])
def test_outlier_runs_are_masked_on_a_continuous_scale(slowdown):
    reference, _ = draw_latency_runs(np.random.default_rng(0), 1000, 12)
    reference[1:-1:2] *= slowdown
    is_masked = np.isnan(mask_outlier_runs(reference)).all(axis=1)
    assert np.flatnonzero(is_masked).tolist() == [1, 3, 5, 7, 9]


def test_result_is_invariant_to_orientation_and_units():
    reference, candidate = Suite(items=100).draw_runs(np.random.default_rng(0), weaken_items, 0.05)
    bounded_p_value = run_history_test(reference, candidate, bounds=RATE_BOUNDS).p_value
    assert run_history_test(reference - 1, candidate - 1, bounds=(-1, 0)).p_value == approx(bounded_p_value)
    unbounded_p_value = run_history_test(reference, candidate).p_value
    assert run_history_test(reference * 1e-6, candidate * 1e-6).p_value == approx(unbounded_p_value)


def test_tail_probability_is_lowest_for_a_long_stable_history():
    reference = build_passing_runs(30, 5)
    reference[:25, 1] = np.nan
    reference[::2, 2] = 0
    reference[:, 4] = np.nan
    long_history, short_history, flaky, passing, unscored = compute_tail_probabilities(
        reference, [0, 0, 0, 1, 0]
    )
    assert long_history < short_history < flaky < passing == 1
    assert np.isnan(unscored)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=12),
        elements=st.sampled_from([0, 1, 1, 0.5, 1 / 3, np.nan]),
    ),
    st.sampled_from([RATE_BOUNDS, None]),
)
@pytest.mark.filterwarnings("error")
def test_any_small_history_returns_finite_numbers_or_none(scores, bounds):
    if result := run_history_test(scores[:-1], scores[-1], bounds=bounds):
        assert 0 < result.p_value <= 1
        assert abs(result.delta) <= 1 + 1e-9
    if noise := estimate_noise(scores, bounds=bounds):
        assert 0 <= noise.floor < np.inf
        assert noise.compute_lower_quantile() <= noise.mean_score
    assert 0 <= (estimate_expected_scores(scores).variance or 0) < np.inf


def test_false_alarm_rate_on_a_real_history(shared):
    matrices = load_score_matrices(shared / "histories/gpt-checkup/results.csv.gz")
    for order, p_values in iter_replays(matrices, 1):
        assert len(p_values) > 350
        assert compute_alarm_rates(p_values)[0] <= MAX_FALSE_ALARM_RATE, order
