"""Seeded trials of the statistical tests on simulated suites, for benchmarks and tests."""

from dataclasses import dataclass

import numpy as np

from benchmarks.simulated import Change, Suite, break_items
from evaldash.stats.bisection import find_threshold
from evaldash.stats.history import run_history_test
from evaldash.stats.intervals import Interval
from evaldash.stats.multiple_testing import adjust_p_values
from evaldash.stats.paired import compute_mcnemar_p_value, run_paired_test
from evaldash.stats.planning import ComparisonDesign, VarianceComponents
from evaldash.stats.power import TARGET_POWER
from evaldash.stats.sequential import SequentialTest, estimate_expected_scores
from evaldash.stats.validation import FloatArray

ALPHA = 0.05
RATE_BOUNDS: Interval = (0.0, 1.0)


def compute_two_run_p_value(baseline: FloatArray, candidate: FloatArray) -> float:
    """Return the paired test's p-value on the items that both runs scored."""
    differences = candidate - baseline
    differences = differences[~np.isnan(differences)]
    if np.isin(differences, (-1, 0, 1)).all():
        return compute_mcnemar_p_value(int((differences < 0).sum()), int((differences > 0).sum()))
    return run_paired_test(np.zeros(differences.size), differences).p_value or 1.0


def compute_p_values(
    reference: FloatArray, candidate: FloatArray, bounds: Interval = RATE_BOUNDS
) -> tuple[float, float]:
    """Return the p-value that decides a comparison, and the two-run p-value."""
    two_run_p_value = compute_two_run_p_value(reference[-1], candidate)
    is_paired = ~np.isnan(reference[-1] + candidate)
    if not is_paired.any():
        return two_run_p_value, two_run_p_value
    result = run_history_test(reference[:, is_paired], candidate[is_paired], bounds=bounds)
    return (result.p_value if result else two_run_p_value), two_run_p_value


def simulate_p_values(
    suite: Suite, trial_count: int, change: Change | None = None, drop: float = 0.0, seed: int = 0
) -> FloatArray:
    """Return one row of `compute_p_values` for each of `trial_count` draws from `suite`."""
    rng = np.random.default_rng(seed)
    return np.array([compute_p_values(*suite.draw_runs(rng, change, drop)) for _ in range(trial_count)])


def compute_alarm_rates(p_values: FloatArray, alpha: float = ALPHA) -> FloatArray:
    """Return the fraction of `p_values` in each column that are significant at `alpha`."""
    return np.asarray((p_values <= alpha).mean(axis=0))


def find_detectable_drops(suite: Suite, trial_count: int) -> tuple[float, float]:
    """Return the minimum detectable loss to broken items, for the history test and the two-run test."""

    def is_detected_with_history(drop: float) -> bool:
        return bool(
            compute_alarm_rates(simulate_p_values(suite, trial_count, break_items, drop))[0] >= TARGET_POWER
        )

    def is_detected_with_two_runs(drop: float) -> bool:
        rng = np.random.default_rng(0)
        draws = (suite.draw_runs(rng, break_items, drop) for _ in range(trial_count))
        p_values = [compute_two_run_p_value(reference[-1], candidate) for reference, candidate in draws]
        return bool(compute_alarm_rates(np.array(p_values)) >= TARGET_POWER)

    return (
        find_threshold(is_detected_with_history, 0, 0.02, 7),
        find_threshold(is_detected_with_two_runs, 0.02, 0.06, 7),
    )


def measure_family_false_alarm_rate(suite: Suite, trial_count: int, bucket_count: int = 30) -> float:
    """Return the fraction of unchanged runs that are significant overall or, after Holm, in any bucket."""
    rng = np.random.default_rng(0)
    item_slices = [slice(None), *(slice(bucket, None, bucket_count) for bucket in range(bucket_count))]
    alarm_count = 0
    for _ in range(trial_count):
        reference, candidate = suite.draw_runs(rng)
        overall_p_value, *bucket_p_values = (
            compute_p_values(reference[:, items], candidate[items])[0] for items in item_slices
        )
        alarm_count += min(overall_p_value, adjust_p_values(bucket_p_values).min()) <= ALPHA / 2
    return alarm_count / trial_count


@dataclass(frozen=True)
class SequentialOutcomes:
    """The outcomes of repeated sequential tests."""

    regression: float  # fraction of trials
    cleared: float  # fraction of trials that found no regression
    items: float  # mean number used


def simulate_sequential_tests(
    suite: Suite, trial_count: int, change: Change | None, drop: float, delta: float = 0.03
) -> SequentialOutcomes:
    """Return the outcomes of the sequential test for `delta` when the true drop is `drop`."""
    rng = np.random.default_rng(0)
    outcomes = []
    for _ in range(trial_count):
        reference, candidate = suite.draw_runs(rng, change, drop)
        expected = estimate_expected_scores(reference)
        test = SequentialTest(delta, variance=expected.variance, run_variance=expected.run_variance)
        order = rng.permutation(np.flatnonzero(~np.isnan(candidate + expected.scores)))
        for score, expected_score in zip(
            candidate[order].tolist(), expected.scores[order].tolist(), strict=True
        ):
            test.update(score, expected_score)
            if test.finished:
                break
        decision = test.close()
        outcomes.append((decision == "regression", decision == "no_regression", test.n_used))
    return SequentialOutcomes(*np.mean(outcomes, axis=0).tolist())


def compute_fixed_sample_size(suite: Suite, change: Change, drop: float) -> int:
    """Return the number of items that a fixed-size paired test needs to detect `drop`."""
    rng = np.random.default_rng(0)
    draws = [suite.draw_runs(rng, change, drop) for _ in range(50)]
    variance = float(np.mean([np.nanvar(candidate - reference[-1]) for reference, candidate in draws]))
    return (
        ComparisonDesign(VarianceComponents(0, variance / 2, 0, None), suite.items).find_required_items(drop)
        or 0
    )
