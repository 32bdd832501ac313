"""Scores corrected by a sample of labels."""

import numpy as np
import pytest

from benchmarks.corrected_scores import METHODS, draw_trial, simulate_intervals
from evaldash.stats.intervals import compute_wilson_interval
from evaldash.stats.prediction_powered import (
    MARGIN_INFLATION,
    estimate_additional_labels,
    estimate_corrected_difference,
    estimate_corrected_mean,
)

BOUNDS = (0.0, 1.0)


def build_sample(cell_counts, unlabelled_passes, unlabelled_failures):
    """Return scores and labels from the counts of (grader, label) = (1, 1), (1, 0), (0, 1), (0, 0)."""
    counts = [*cell_counts, unlabelled_passes, unlabelled_failures]
    return np.repeat([1, 1, 0, 0, 1, 0], counts), np.repeat([1, 0, 1, 0, np.nan, np.nan], counts)


def test_a_binary_grader_gives_the_post_stratified_mean():
    scores, labels = build_sample((110, 10, 20, 60), 580, 220)
    estimate = estimate_corrected_mean(scores, labels, bounds=BOUNDS)
    assert estimate.mean == pytest.approx(0.7 * 110 / 120 + 0.3 * 20 / 80)


def test_a_large_sample_matches_ppi_python():
    # ppi_py.ppi_mean_ci 0.2.3 with alpha=0.05.
    expected_lower, expected_upper = 0.63348, 0.66652
    scores, labels = build_sample((1100, 100, 200, 600), 4800, 3200)
    lower, upper = estimate_corrected_mean(scores, labels, bounds=BOUNDS).ci
    assert (lower + upper) / 2 == pytest.approx((expected_lower + expected_upper) / 2, abs=5e-4)
    assert (upper - lower) / MARGIN_INFLATION == pytest.approx(expected_upper - expected_lower, rel=0.01)


@pytest.mark.parametrize("cell_counts", [(30, 0, 0, 0), (15, 0, 0, 15), (0, 0, 0, 30), (0, 15, 15, 0)])
def test_perfect_agreement_or_disagreement_leaves_a_wide_interval(cell_counts):
    scores, labels = build_sample(cell_counts, 500, 500)
    lower, upper = estimate_corrected_mean(scores, labels, bounds=BOUNDS).ci
    wilson_lower, wilson_upper = compute_wilson_interval(np.nansum(labels), 30)
    assert 0.1 < upper - lower <= 1.05 * (wilson_upper - wilson_lower)


@pytest.mark.parametrize(
    ("pass_rate", "grader", "label_count", "is_change"),
    [
        (0.95, "good", 30, False),
        (0.95, "strict", 50, False),
        (0.95, "slightly strict", 100, False),
        (0.8, "lenient", 30, False),
        (0.5, "random", 30, False),
        (0.95, "good", 30, True),
        (0.5, "strict", 60, True),
    ],
)
def test_intervals_cover_and_are_no_wider_than_the_labels_alone(pass_rate, grader, label_count, is_change):
    results = simulate_intervals(METHODS, 400, pass_rate, grader, label_count, is_change=is_change)
    coverage, widths = results["evaldash"]
    assert coverage >= 0.93
    assert (widths > 0).all()
    assert (widths <= 1.05 * results["labels alone"][1]).all()


def test_a_good_grader_narrows_the_interval():
    results = simulate_intervals(METHODS, 50, 0.5, "good", 100, is_change=False)
    assert results["evaldash"][1].mean() < 0.7 * results["labels alone"][1].mean()


def test_intervals_of_graded_scores_cover():
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(400):
        labels = rng.beta(4, 1, 500)
        scores = np.clip(labels - 0.2 + rng.normal(0, 0.1, 500), 0, 1)
        labels[40:] = np.nan
        lower, upper = estimate_corrected_mean(scores, labels, bounds=BOUNDS).ci
        covered_count += lower <= 0.8 <= upper
    assert covered_count >= 0.93 * 400


def test_the_predicted_number_of_labels_settles_about_half_of_the_changes():
    rng = np.random.default_rng(0)
    is_settled = []
    for _ in range(150):
        scores, labels, _ = draw_trial(rng, 0.9, "good", 1000, is_change=True)

        def estimate_change(label_count, scores=scores, labels=labels):
            sample = np.where(np.arange(1000) < label_count, labels, np.nan)
            return estimate_corrected_difference(tuple(scores), tuple(sample), bounds=BOUNDS)

        first = estimate_change(60)
        if additional_count := estimate_additional_labels(first.mean, first.ci, [first]):
            is_settled.append(estimate_change(60 + additional_count).ci[1] < 0)
    assert len(is_settled) > 50
    assert 0.35 < np.mean(is_settled) < 0.8


def test_no_number_of_labels_settles_a_change_of_zero():
    scores = np.tile([1.0, 0.0], 100)
    labels = np.where(np.arange(200) < 40, scores, np.nan)
    estimate = estimate_corrected_difference((scores, scores), (labels, labels), bounds=BOUNDS)
    assert estimate.ci[0] < 0 < estimate.ci[1]
    assert estimate_additional_labels(estimate.mean, estimate.ci, [estimate]) is None


def test_too_few_labels_are_rejected():
    with pytest.raises(ValueError, match="labels"):
        estimate_corrected_mean(*build_sample((4, 1, 1, 3), 50, 50))
