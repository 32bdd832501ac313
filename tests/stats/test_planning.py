"""Variance components, power, stratified sampling and the sequential test."""

import math

import numpy as np
import pytest
from pytest import approx

from benchmarks.simulated import Suite, break_items, permute_item_rates, weaken_items
from benchmarks.trials import (
    compute_alarm_rates,
    compute_fixed_sample_size,
    simulate_p_values,
    simulate_sequential_tests,
)
from evaldash.stats.noise import estimate_noise
from evaldash.stats.planning import ComparisonDesign, VarianceComponents, estimate_variance_components
from evaldash.stats.sampling import (
    compute_sample_weights,
    compute_shuffle_keys,
    compute_stratified_order,
    draw_stratified_sample,
)
from evaldash.stats.sequential import SequentialTest

RATE_BOUNDS = (0, 1)


def test_sample_size_matches_the_closed_form():
    """A drop of 0.03, differences of variance 1/9, two-sided 0.05, power 0.8."""
    variances = VarianceComponents(items=0, repeats=1 / 18, item_runs=0, runs=None)
    assert ComparisonDesign(variances, items=100, alpha=0.025).find_required_items(0.03) == 969


def test_variance_components_are_recovered():
    rng = np.random.default_rng(0)
    item_effects = rng.normal(0, 3, 800)
    run_effects = rng.normal(0, 1, (300, 1))
    results = item_effects + run_effects + rng.normal(0, math.sqrt(4 / 2 + 0.5), (300, 800))
    variances = estimate_variance_components(results, repeats=2, within_variance=4)
    assert (variances.items, variances.repeats, variances.item_runs, variances.runs) == approx(
        (9, 4, 0.5, 1), rel=0.15
    )
    assert estimate_variance_components(results[:1]) is None


@pytest.mark.parametrize(
    "suite", [Suite(items=200), Suite(shock=0.3), Suite(items=6), Suite(items=50, runs=2)]
)
def test_noise_bounds_cover_unchanged_runs(suite):
    rng = np.random.default_rng(0)
    exceedances = []
    for _ in range(400):
        reference, candidate = suite.draw_runs(rng)
        noise = estimate_noise(reference, bounds=RATE_BOUNDS)
        delta = candidate.mean() - reference[-1].mean()
        exceedances.append((abs(delta) > noise.floor, candidate.mean() < noise.compute_lower_quantile()))
    floor_exceedance_rate, lower_bound_exceedance_rate = np.mean(exceedances, axis=0)
    assert 0.005 <= floor_exceedance_rate <= 0.075
    assert lower_bound_exceedance_rate <= 0.045


def test_noise_from_one_run_is_assumed_and_positive():
    noise = estimate_noise(np.ones(6), bounds=RATE_BOUNDS)
    assert not noise.is_measured
    assert noise.compute_lower_quantile() < 5 / 6
    assert 0 < estimate_noise(np.ones((30, 500)), bounds=RATE_BOUNDS).floor < 0.002
    assert estimate_noise([3.0]) is None
    assert estimate_noise([np.nan], bounds=RATE_BOUNDS) is None


def test_only_significant_run_noise_makes_a_drop_undetectable():
    def measure_detectable_fraction(suite):
        rng = np.random.default_rng(0)
        estimates = (estimate_noise(suite.draw_runs(rng)[0], bounds=RATE_BOUNDS).variances for _ in range(50))
        designs = (ComparisonDesign(variances, suite.items, score_range=1) for variances in estimates)
        return np.mean([design.find_required_items(0.02) is not None for design in designs])

    assert measure_detectable_fraction(Suite(items=50)) > 0.9
    assert measure_detectable_fraction(Suite(items=2000, shock=0.3)) < 0.1


def test_planned_power_matches_simulation():
    noise = estimate_noise(Suite().draw_runs(np.random.default_rng(0))[0], bounds=RATE_BOUNDS)
    drop = ComparisonDesign(
        noise.variances, 500, reference_runs=25, score_range=1, alpha=0.025
    ).find_min_detectable_drop()
    assert 0.76 <= compute_alarm_rates(simulate_p_values(Suite(), 200, weaken_items, drop), 0.025)[0] <= 0.94


def test_every_prefix_of_the_order_is_proportional():
    strata = np.repeat(np.arange(4), [600, 300, 90, 10])
    order = compute_stratified_order(strata, compute_shuffle_keys(map(str, range(1000)), 0))
    assert sorted(order) == list(range(1000))
    for length in 10, 50, 333:
        expected_counts = np.bincount(strata) * length / 1000
        assert np.bincount(strata[order[:length]], minlength=4) == approx(expected_counts, abs=2)


def test_weighted_samples_are_unbiased():
    strata = np.repeat(np.arange(3), [90, 8, 2])
    scores = np.repeat([1.0, 0, 1, 0], [70, 20, 4, 6])
    means = []
    for seed in range(600):
        sample = draw_stratified_sample(strata, compute_shuffle_keys(map(str, range(100)), seed), 10)
        assert set(strata[sample]) == {0, 1, 2}
        means.append(scores[sample] @ compute_sample_weights(strata, sample) / 100)
    assert np.mean(means) == approx(scores.mean(), abs=0.015)


def test_failures_increase_walds_log_likelihood_ratio():
    test = SequentialTest(0.05, rate=0.9)
    assert (test.upper, test.lower) == approx((2.773, -1.558), abs=5e-4)
    test.update(0)
    test.update(1)
    assert test.path == approx([math.log(0.15 / 0.1), math.log(0.15 / 0.1 * 0.85 / 0.9)])
    assert [test.update(0) for _ in range(7)] == ["continue"] * 5 + ["regression"] * 2
    assert test.n_used == 8


@pytest.mark.parametrize(
    ("true_rate", "min_rejection_rate", "max_rejection_rate"), [(0.9, 0, 0.065), (0.85, 0.78, 1)]
)
def test_error_rates_hold_against_a_stated_rate(true_rate, min_rejection_rate, max_rejection_rate):
    rng = np.random.default_rng(0)
    rejection_count = 0
    for _ in range(600):
        test = SequentialTest(0.05, rate=0.9)
        while not test.finished:
            test.update(float(rng.random() < true_rate))
        rejection_count += test.decision == "regression"
    assert min_rejection_rate <= rejection_count / 600 <= max_rejection_rate


def test_history_halves_the_sample_size_at_the_same_error_rates():
    suite = Suite(items=2000)
    assert simulate_sequential_tests(suite, 250, None, 0).regression <= 0.065
    for change in weaken_items, break_items:
        summary = simulate_sequential_tests(suite, 150, change, 0.03)
        assert summary.regression >= 0.78
        assert summary.items <= compute_fixed_sample_size(suite, change, 0.03) / 2


@pytest.mark.parametrize(
    ("suite", "change"), [(Suite(items=2000, runs=1), None), (Suite(2000, runs=8), permute_item_rates)]
)
def test_false_alarm_rate_holds_with_short_history_or_churn(suite, change):
    assert simulate_sequential_tests(suite, 250, change, 0).regression <= 0.065


def test_total_failure_stops_early_and_a_single_failure_is_no_regression():
    total_failure = SequentialTest(0.03)
    single_failure = SequentialTest(0.03, variance=0)
    while not total_failure.finished:
        total_failure.update(0, 1)
    while not single_failure.finished:
        single_failure.update(float(single_failure.n_used > 0), 1)
    assert (total_failure.decision, single_failure.decision) == ("regression", "no_regression")
    assert total_failure.n_used < 15
