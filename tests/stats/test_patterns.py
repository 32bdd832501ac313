"""The tests and corrections of the pattern search, against SciPy and by enumeration."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from evaldash.stats.patterns import (
    FeatureMatrix,
    compute_fisher_log_p_value,
    compute_sign_p_values,
    correct_sign_tests,
    find_slices,
    find_two_class_threshold,
)


@pytest.mark.parametrize(("successes", "failures"), [(6, 0), (25, 10), (3, 9), (0, 4)])
def test_sign_test_matches_scipy(successes, failures):
    expected = stats.binomtest(successes, successes + failures, alternative="greater").pvalue
    assert compute_sign_p_values(np.array([successes]), np.array([failures])) == pytest.approx([expected])


@pytest.mark.parametrize("table", [(9, 7, 30, 720), (0, 5, 10, 10), (10, 0, 10, 50), (400, 300, 900, 1000)])
def test_fisher_test_matches_scipy(table):
    case_hits, control_hits, case_count, control_count = table
    cells = [[case_hits, case_count - case_hits], [control_hits, control_count - control_hits]]
    expected = stats.fisher_exact(cells, alternative="greater").pvalue
    assert math.exp(compute_fisher_log_p_value(*table)) == pytest.approx(expected)


def test_mid_p_value_matches_the_reference_value():
    p_values = compute_sign_p_values(np.array([25]), np.array([10]), mid_p=True)
    assert p_values == pytest.approx([stats.binom.sf(25, 35, 0.5) + stats.binom.pmf(25, 35, 0.5) / 2])


def test_correction_ignores_small_and_duplicate_tests():
    successes, failures = np.array([8, 8, 3, 0]), np.zeros(4, int)
    assert correct_sign_tests(successes, failures)[0] == pytest.approx(2 / 256)
    assert correct_sign_tests(successes, failures, np.array([1.0, 1.0, 2.0, 3.0]))[0] == pytest.approx(
        1 / 256
    )


def test_correction_bounds_the_family_wise_error_rate():
    trial_counts = np.array([5, 7, 9])
    error_rate = 0
    for successes in map(np.array, itertools.product(*(range(count + 1) for count in trial_counts))):
        if correct_sign_tests(successes, trial_counts - successes).min() <= 0.06:
            error_rate += stats.binom.pmf(successes, trial_counts, 0.5).prod()
    assert 0.02 < error_rate <= 0.06


def test_matrix_counts_a_repeated_key_once_and_drops_rare_keys():
    item_indices = np.array([0, 0, 1, 2, 3, 4, 5, 5, 5, 5, 5])
    matrix, keys = FeatureMatrix.from_keys(item_indices, np.array([7] * 6 + [2] * 5), item_count=6)
    assert keys.tolist() == [7]
    assert matrix.get_mask(0).tolist() == [True] * 5 + [False]


def test_search_finds_a_pair_and_a_single_feature():
    rng = np.random.default_rng(0)
    masks = rng.random((60, 2000)) < 0.2
    masks[40] &= rng.random(2000) < 0.1
    is_case = (masks[3] & masks[17]) | masks[40] | (rng.random(2000) < 0.02)
    slices = find_slices(FeatureMatrix.from_masks(list(masks), 2000), is_case, ~is_case, alpha=0.05)
    assert [sorted(slice_.features) for slice_ in slices] == [[3, 17], [40]]


def test_search_rarely_finds_a_slice_in_noise():
    rng = np.random.default_rng(0)
    matrix = FeatureMatrix.from_masks(list(rng.random((40, 400)) < 0.2), 400)
    false_positive_count = sum(
        bool(find_slices(matrix, is_case, ~is_case, alpha=0.05)) for is_case in rng.random((200, 400)) < 0.1
    )
    assert false_positive_count <= 10


@pytest.mark.parametrize(
    ("values", "expected"), [([0, 0.1, 0.05, 0.9, 0.8], 0.8), ([1, 1, 1], 1), ([0.3], 0.3), ([], 0)]
)
def test_two_class_threshold(values, expected):
    assert find_two_class_threshold(np.array(values, float)) == expected
