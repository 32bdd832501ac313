"""Confidence intervals, checked against statsmodels, SciPy and simulated coverage."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from benchmarks.interval_coverage import INTERVAL_KINDS, measure_coverage
from evaldash.model.scores import get_reducer
from evaldash.stats.intervals import compute_wilson_interval, estimate_mean

RATE_BOUNDS = (0, 1)


def test_wilson_matches_statsmodels():
    assert compute_wilson_interval(45, 50) == approx((0.78640, 0.95652), abs=5e-6)
    assert compute_wilson_interval(0, 6) == (0, approx(0.39033, abs=5e-6))
    for pass_count, item_count in (0, 1), (1, 1), (6, 6), (1, 10_000), (410, 500):
        assert compute_wilson_interval(pass_count, item_count, 0.9) == approx(
            proportion_confint(pass_count, item_count, 0.1, "wilson")
        )
    with pytest.raises(ValueError, match=r"between 0 and .* = 5, got 6"):
        compute_wilson_interval(6, 5)


def test_the_item_is_the_unit_on_tau_bench(shared):
    trials = pd.read_csv(shared / "histories/tau-bench-airline/results.csv.gz").groupby("item_id").score
    estimate = estimate_mean(trials.mean(), bounds=RATE_BOUNDS)
    assert (estimate.mean, estimate.se) == approx((0.42, 0.052), abs=5e-4)
    assert estimate.ci == approx((0.42 - 2.01 * 0.052, 0.42 + 2.01 * 0.052), abs=0.015)
    reducers = [get_reducer(f"pass_all_{attempts}") for attempts in (1, 2, 3, 4)]
    pass_all_rates = [np.mean([reducer(scores.to_numpy()) for _, scores in trials]) for reducer in reducers]
    assert pass_all_rates == approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)


def test_clustered_standard_error_matches_statsmodels():
    rng = np.random.default_rng(0)
    clusters = np.arange(120) % 20
    values = rng.normal(size=20)[clusters] + rng.normal(size=120)
    expected = sm.OLS(values, np.ones(120)).fit(cov_type="cluster", cov_kwds={"groups": clusters})
    assert estimate_mean(values, clusters=clusters).se == approx(expected.bse[0])


def test_symmetric_values_get_students_interval():
    values = np.linspace(-3, 5, 12)
    assert estimate_mean(values).ci == approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


@pytest.mark.parametrize("values", [[1], [0], [0.5], [1] * 20, [0] * 20, [0.75] * 20])
def test_no_interval_has_zero_width(values):
    estimate = estimate_mean(values, bounds=RATE_BOUNDS)
    assert estimate.se is None
    assert estimate.ci is None or estimate.ci[1] - estimate.ci[0] > 0.1


def test_one_cluster_or_a_constant_cost_has_no_interval():
    assert estimate_mean([1, 0, 1], bounds=RATE_BOUNDS, clusters=["a"] * 3).ci is None
    assert estimate_mean([2.5] * 10, bounds=(0, np.inf)).ci is None


@pytest.mark.parametrize("kind", INTERVAL_KINDS)
def test_coverage_from_ten_items_up(kind):
    assert measure_coverage(kind, 80).mean() >= 0.93
