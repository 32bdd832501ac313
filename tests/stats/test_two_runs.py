"""Paired and unpaired tests against published values, SciPy and statsmodels."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar as statsmodels_mcnemar
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportions_ztest

from evaldash.stats.agreement import compute_cohen_kappa
from evaldash.stats.multiple_testing import adjust_p_values
from evaldash.stats.paired import METHODS, compute_mcnemar_p_value, run_paired_test
from evaldash.stats.permutation import compute_sign_flip_p_value
from evaldash.stats.power import estimate_paired_sensitivity
from evaldash.stats.unpaired import run_unpaired_test

RATE_BOUNDS = (0, 1)


def build_paired_runs(*table):
    """Return baseline and candidate scores for the counts (both pass, broken, fixed, both fail)."""
    return np.repeat([1.0, 1, 0, 0], table), np.repeat([1.0, 0, 1, 0], table)


def build_scores(pass_count, item_count):
    return np.arange(item_count) < pass_count


def test_paired_test_matches_reference_values():
    result = run_paired_test(*build_paired_runs(385, 25, 10, 80), bounds=RATE_BOUNDS)
    assert (result.delta, result.method) == (approx(-0.03), "McNemar mid-p")
    assert result.p_value == approx(0.005665, abs=5e-7)
    assert result.ci == approx((-0.0552, -0.0072), abs=5e-5)
    assert compute_mcnemar_p_value(25, 10, "exact") == approx(0.008337, abs=5e-7)
    assert stats.chi2.isf(compute_mcnemar_p_value(25, 10, "chi-squared", "two-sided"), 1) == approx(
        6.4286, abs=5e-5
    )


def test_the_same_data_unpaired_is_not_significant():
    result = run_unpaired_test(build_scores(410, 500), build_scores(395, 500), bounds=RATE_BOUNDS)
    assert result.method == "two-proportion z"
    assert result.se == approx(0.02504, abs=5e-6)
    assert -result.delta / result.se == approx(1.198, abs=5e-4)
    assert result.p_value == approx(proportions_ztest([395, 410], [500, 500], alternative="smaller")[1])
    assert result.ci == approx(confint_proportions_2indep(395, 500, 410, 500, method="newcomb"))
    exact = run_unpaired_test(build_scores(410, 500), build_scores(395, 500), bounds=RATE_BOUNDS, exact=True)
    assert (exact.method, exact.p_value) == ("Fisher exact", approx(0.13189, abs=5e-6))


@pytest.mark.parametrize(
    ("method", "expected"), [("chi-squared", 0.033006), ("exact", 0.052479), ("mid-p", 0.034690)]
)
def test_two_sided_values_of_r_contingencytables(method, expected):
    assert compute_mcnemar_p_value(6, 16, method, "two-sided") == approx(expected, abs=5e-7)


@pytest.mark.parametrize(
    ("table", "ci", "tolerance"),
    [
        ((59, 6, 16, 80), (0.0054, 0.1240), 5e-5),  # R contingencytables
        ((0, 3, 0, 0), (-1.0, 0.1230), 5e-5),  # R contingencytables
        ((1, 1, 7, 12), (0.026, 0.517), 5e-4),  # R ratesci
        ((46, 0, 0, 4), (-0.071, 0.071), 5e-4),  # no flips is not certainty
    ],
)
def test_tango_intervals(table, ci, tolerance):
    assert run_paired_test(*build_paired_runs(*table), bounds=RATE_BOUNDS).ci == approx(ci, abs=tolerance)


def test_mcnemar_matches_statsmodels():
    for broken, fixed in itertools.product((1, 2, 9, 40, 1200), (0, 3, 40, 1100)):
        for method, exact in ("exact", True), ("chi-squared", False):
            expected = statsmodels_mcnemar([[0, broken], [fixed, 0]], exact=exact, correction=False).pvalue
            assert compute_mcnemar_p_value(broken, fixed, method, "two-sided") == approx(
                expected, rel=1e-8, abs=1e-250
            )


@pytest.mark.parametrize("method", METHODS)
def test_no_flips_and_huge_counts(method):
    assert compute_mcnemar_p_value(0, 0, method) == 1
    assert 0 < compute_mcnemar_p_value(1100, 0, method) < 1e-200
    assert compute_mcnemar_p_value(1200, 1100, method) == approx(0.019, abs=0.001)


def test_errors_name_the_invalid_argument():
    with pytest.raises(ValueError, match="method must be one of"):
        compute_mcnemar_p_value(1, 2, "midp")
    with pytest.raises(ValueError, match="candidate must be a list of 2"):
        run_paired_test([1, 0], [1])
    with pytest.raises(ValueError, match="must be finite"):
        run_paired_test([1, np.nan], [1, 0])


@pytest.mark.parametrize(("item_count", "tolerance"), [(9, 1e-9), (15, 0.05)])
def test_sign_flips_match_scipys_permutation_test(item_count, tolerance):
    differences = 0.6 - np.random.default_rng(item_count).lognormal(size=item_count)
    expected = stats.permutation_test(
        [differences], np.sum, permutation_type="samples", alternative="less", n_resamples=np.inf
    )
    assert compute_sign_flip_p_value(differences, mid_p=item_count > 12) == approx(
        expected.pvalue, rel=tolerance
    )


def test_sign_flips_agree_with_mcnemar_on_pass_fail_items():
    baseline, candidate = build_paired_runs(385, 25, 10, 80)
    assert run_paired_test(baseline, candidate).p_value == approx(compute_mcnemar_p_value(25, 10), rel=0.1)


def test_copies_of_an_item_in_one_cluster_add_no_evidence():
    baseline, candidate = build_paired_runs(30, 8, 2, 5)
    clustered_result = run_paired_test(
        np.tile(baseline, 5), np.tile(candidate, 5), bounds=RATE_BOUNDS, clusters=np.tile(np.arange(45), 5)
    )
    assert clustered_result.p_value == approx(compute_mcnemar_p_value(8, 2))


def test_single_item_or_cluster_has_no_interval_or_p_value():
    for result in (
        run_paired_test([0.4], [0.1]),
        run_paired_test([1, 1], [0, 0], bounds=RATE_BOUNDS, clusters=["a", "a"]),
    ):
        assert (result.ci, result.p_value) == (None, None)
    assert run_unpaired_test([2.0], [1.0, 3.0]).p_value is None


def test_rounding_error_is_not_a_difference():
    assert run_paired_test([0.1 + 0.2] * 30, [0.3] * 30, bounds=RATE_BOUNDS).p_value == 1


def test_small_counts_get_fishers_tail_sum():
    for baseline, candidate in ((6, 8), (3, 8)), ((6, 6), (0, 6)), ((5, 5), (5, 5)), ((0, 4), (2, 30)):
        result = run_unpaired_test(build_scores(*baseline), build_scores(*candidate), bounds=RATE_BOUNDS)
        table = [[pass_count, item_count - pass_count] for pass_count, item_count in (candidate, baseline)]
        assert result.method == "Fisher exact"
        assert result.p_value == approx(stats.fisher_exact(table, alternative="less").pvalue)


def test_welch_matches_scipy():
    rng = np.random.default_rng(0)
    baseline, candidate = rng.normal(1, 1, 12), rng.normal(0.5, 3, 31)
    result = run_unpaired_test(baseline, candidate)
    assert result.p_value == approx(
        stats.ttest_ind(candidate, baseline, equal_var=False, alternative="less").pvalue
    )
    assert result.ci == approx(
        tuple(stats.ttest_ind(candidate, baseline, equal_var=False).confidence_interval())
    )


@pytest.mark.parametrize(
    ("method", "statsmodels_method"), [("holm", "holm"), ("bonferroni", "bonferroni"), ("bh", "fdr_bh")]
)
def test_corrections_match_statsmodels(method, statsmodels_method):
    p_values = np.append(np.random.default_rng(0).random(20) ** 3, [0.01, 0.01, 1.0])
    assert adjust_p_values(p_values, method) == approx(multipletests(p_values, method=statsmodels_method)[1])
    assert adjust_p_values([], method).size == 0


def test_kappa_matches_statsmodels():
    assert compute_cohen_kappa(*build_paired_runs(20, 5, 10, 15)) == approx(
        cohens_kappa([[20, 5], [10, 15]]).kappa
    )
    assert compute_cohen_kappa([1, 1], [1, 1]) is None


def test_detectable_drop_has_80_percent_power():
    drop = estimate_paired_sensitivity(
        *build_paired_runs(380, 20, 20, 80), bounds=RATE_BOUNDS, drop=0.03
    ).detectable_drop
    tables = np.random.default_rng(0).multinomial(500, [0.04 + drop, 0.04, 0], 2000)
    assert np.mean([compute_mcnemar_p_value(broken, fixed) <= 0.05 for broken, fixed, _ in tables]) == approx(
        0.8, abs=0.03
    )


def test_suite_without_flips_has_a_positive_detectable_drop():
    assert (
        estimate_paired_sensitivity(
            *build_paired_runs(50, 0, 0, 0), bounds=RATE_BOUNDS, drop=0.03
        ).detectable_drop
        > 0.06
    )
    assert (
        estimate_paired_sensitivity(
            *build_paired_runs(3, 0, 0, 0), bounds=RATE_BOUNDS, drop=0.03
        ).detectable_drop
        is None
    )


@pytest.mark.parametrize("cluster_size", [1, 3])
def test_sign_flip_interval_is_on_the_side_of_zero_that_the_p_values_indicate(cluster_size):
    rng = np.random.default_rng(0)
    clusters = np.arange(30) // cluster_size
    for _ in range(100):
        differences = rng.standard_t(1.5, 30) + rng.uniform(-1.5, 1.5)
        result = run_paired_test(np.zeros(30), differences, clusters=clusters)
        assert (result.ci[1] <= 0) == (result.p_value <= 0.025)
        assert (result.ci[0] >= 0) == (result.p_better <= 0.025)
