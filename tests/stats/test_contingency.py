"""Inference on tables of counts, against SciPy and statsmodels."""

import numpy as np
import pytest
from scipy.stats import fisher_exact, spearmanr
from statsmodels.stats.inter_rater import cohens_kappa

from evaldash.stats.contingency import compute_hypergeometric_tails, compute_kappa_interval, run_trend_test


def test_kappas_interval_matches_the_asymptotic_one_on_a_large_table():
    table = [[1200, 150], [250, 400]]
    expected = cohens_kappa(table)
    assert compute_kappa_interval(table) == pytest.approx((expected.kappa_low, expected.kappa_upp), abs=0.002)


def test_kappas_interval_is_wide_at_perfect_agreement():
    lower, upper = compute_kappa_interval([[25, 0], [0, 5]])
    assert lower < 0.7
    assert upper == 1


@pytest.mark.parametrize("cells", [(0.45, 0.05, 0.1, 0.4), (0.85, 0.03, 0.04, 0.08)])
def test_kappas_interval_covers_with_40_items(cells):
    kappa = cohens_kappa(np.reshape(cells, (2, 2))).kappa
    tables = np.random.default_rng(0).multinomial(40, cells, 200).reshape(-1, 2, 2)
    intervals = [compute_kappa_interval(table) for table in tables]
    assert np.mean([lower <= kappa <= upper for lower, upper in intervals]) >= 0.92


@pytest.mark.parametrize("counts", [(8, 2, 1, 5), (0, 10, 30, 60), (5, 0, 0, 0), (120, 880, 30, 970)])
def test_hypergeometric_tails_match_fishers_exact_test(counts):
    expected = [fisher_exact(np.reshape(counts, (2, 2)), side).pvalue for side in ("less", "greater")]
    tails = compute_hypergeometric_tails(np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 1, 0], counts))
    assert tails == pytest.approx(expected, rel=1e-6)


def test_the_trend_of_binary_values_matches_spearmans_test():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 30, 500)
    values = rng.random(500) < 0.3 + lengths / 200
    expected = spearmanr(lengths, values)
    correlation, p_value = run_trend_test(lengths, values)
    assert correlation == pytest.approx(expected.statistic)
    assert p_value == pytest.approx(expected.pvalue, abs=0.001)
    assert run_trend_test(lengths, np.zeros(500)) is None
