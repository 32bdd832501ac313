"""Retrospective change-point detection."""

import numpy as np
import pytest

from evaldash.stats.change_points import find_last_change_point

STABLE_PASS_RATE = 0.998


def simulate_history(rng, run_count, item_count, run_sd=0.0, sample_fraction=1.0):
    """Return runs x items with no change in level, and the indices of the items that are not flaky."""
    rates = np.where(rng.random(item_count) < 0.2, rng.beta(2, 2, item_count), STABLE_PASS_RATE)
    logits = np.log(rates / (1 - rates)) + rng.normal(0, run_sd, (run_count, 1))
    scores = (rng.random((run_count, item_count)) < 1 / (1 + np.exp(-logits))).astype(np.float32)
    scores[rng.random(scores.shape) > sample_fraction] = np.nan
    return scores, np.flatnonzero(rates == STABLE_PASS_RATE)


@pytest.mark.parametrize("run_count", [5, 20, 60])
@pytest.mark.parametrize(
    ("item_count", "run_sd", "sample_fraction"),
    [(13, 0, 1), (50, 0, 1), (500, 0, 1), (500, 0.3, 1), (500, 0, 0.2)],
)
def test_false_positive_rate_is_bounded(run_count, item_count, run_sd, sample_fraction):
    rng = np.random.default_rng(1)
    histories = (simulate_history(rng, run_count, item_count, run_sd, sample_fraction)[0] for _ in range(100))
    assert np.mean([find_last_change_point(scores) > 0 for scores in histories]) <= 0.05


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("onset", "switch_count"), [(10, 4), (20, 4), (28, 6), (29, 15)])
def test_group_of_stable_items_switching_is_a_change_point(onset, switch_count, sign):
    rng = np.random.default_rng(2)
    change_points = []
    for _ in range(30):
        scores, stable_items = simulate_history(rng, 30, 500)
        scores[onset:, stable_items[:switch_count]] = 0
        change_points.append(find_last_change_point(sign * scores))
    assert np.mean(np.array(change_points) == onset) >= 0.8


def test_last_of_several_steps_is_returned():
    scores = np.random.default_rng(3).normal(5, 1, (60, 200))
    scores[20:] -= 3
    scores[45:] += 0.5
    assert find_last_change_point(scores) == 45


def test_recovery_is_the_last_change_point():
    scores, stable_items = simulate_history(np.random.default_rng(4), 60, 500)
    scores[30:34, stable_items[:50]] = 0
    assert find_last_change_point(scores) == 34


def test_added_failing_items_are_not_a_change_point():
    scores, _ = simulate_history(np.random.default_rng(5), 40, 500)
    scores[:, :100] = 0
    scores[:25, :100] = np.nan
    scores[7] = np.nan
    assert find_last_change_point(scores) == 0


def test_deterministic_and_empty_histories():
    scores = np.full((20, 50), 0.7)
    assert find_last_change_point(scores) == 0
    scores[12:, :2] = 0
    assert find_last_change_point(scores) == 12
    assert find_last_change_point(np.full((5, 3), np.nan)) == 0
    assert find_last_change_point(np.empty((5, 0))) == 0
    assert find_last_change_point(np.ones((1, 3))) == 0
