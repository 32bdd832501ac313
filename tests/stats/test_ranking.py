"""Simultaneous paired comparisons of systems."""

import numpy as np
import pytest
from scipy.stats import binomtest

from benchmarks.ranking import draw_scores, find_evaldash_ties, simulate_ties
from evaldash.stats.ranking import compute_max_shortfall, compute_rank_confidence_set, find_pareto_frontier


def build_pair(both_pass, broken, fixed, both_fail):
    pairs = [(1, 1)] * both_pass + [(1, 0)] * broken + [(0, 1)] * fixed + [(0, 0)] * both_fail
    return np.array(pairs, float).T


@pytest.mark.parametrize(("broken", "fixed"), [(25, 10), (16, 8), (5, 0), (7, 0), (12, 2), (40, 30)])
def test_two_systems_are_separated_when_the_exact_mcnemar_test_is_significant(broken, fixed):
    is_significant = binomtest(fixed, broken + fixed).pvalue <= 0.05
    result = compute_rank_confidence_set(build_pair(100, broken, fixed, 30))
    assert result.tied_with_best.tolist() == [True, not is_significant]
    assert result.rank_intervals == ([(1, 1), (2, 2)] if is_significant else [(1, 2), (1, 2)])


def test_a_duplicated_system_changes_no_other_tie():
    scores = draw_scores(np.random.default_rng(1), np.linspace(0, 1.5, 6), 200)
    expected = compute_rank_confidence_set(scores).tied_with_best
    assert 0 < expected.sum() < 6
    rows = [*range(6), 0, 0, 5]
    assert compute_rank_confidence_set(scores[rows]).tied_with_best.tolist() == expected[rows].tolist()


def test_identical_systems_are_all_tied_despite_rounding():
    scores = np.array([[0.3] * 50, [0.1 + 0.2] * 50, [0.3] * 50])
    assert compute_rank_confidence_set(scores).rank_intervals == [(1, 3)] * 3


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_result_does_not_depend_on_the_unit(scale):
    scores = np.random.default_rng(2).normal(np.linspace(0, 1, 5)[:, None], size=(5, 80))
    expected = compute_rank_confidence_set(scores).rank_intervals
    assert len(set(expected)) > 1
    assert compute_rank_confidence_set(scores * scale).rank_intervals == expected


def test_copies_of_an_item_in_one_cluster_add_no_evidence():
    scores = np.repeat(build_pair(5, 4, 1, 2), 10, axis=1)
    assert not compute_rank_confidence_set(scores).tied_with_best.all()
    assert compute_rank_confidence_set(scores, clusters=np.repeat(range(12), 10)).tied_with_best.all()


def test_weights_decide_the_order():
    scores = build_pair(0, 60, 30, 0)
    weights = np.where(scores[1], 10, 1)
    assert compute_rank_confidence_set(scores, weights=weights).rank_intervals == [(2, 2), (1, 1)]


@pytest.mark.parametrize("scenario", ["10 equal, 20 items", "5 equal and 3 duplicates, 300 items"])
def test_the_best_systems_stay_in_the_tied_set(scenario):
    trial_count = 300
    rates = simulate_ties(find_evaldash_ties, scenario, trial_count)
    assert rates["raised"] == 0
    assert rates["one_best_kept"] >= 0.95
    miss_count = round((1 - rates["all_best_kept"]) * trial_count)
    assert binomtest(miss_count, trial_count, 0.05, alternative="greater").pvalue > 0.05


def test_the_shortfall_of_two_systems_is_the_limit_of_tangos_interval():
    # R contingencytables gives (0.0054, 0.1240) for this table.
    scores = build_pair(59, 6, 16, 80)
    assert compute_max_shortfall(scores, 0, bounds=(0, 1)) == pytest.approx(0.1240, abs=1e-4)
    assert compute_max_shortfall(scores, 1, bounds=(0, 1)) == 0


def test_the_frontier_keeps_equal_systems_and_omits_unknown_costs():
    scores = np.array([0.9, 0.9, 0.8, 0.8, 0.7, 1.0])
    costs = np.array([5, 6, 1, 1, 2, np.nan])
    assert find_pareto_frontier(scores, costs).tolist() == [True, False, True, True, False, False]


@pytest.mark.parametrize("scores", [[[1, 0]], [1, 0], [[1, np.nan], [0, 1]]])
def test_invalid_scores_are_rejected(scores):
    with pytest.raises(ValueError, match="scores"):
        compute_rank_confidence_set(scores)
