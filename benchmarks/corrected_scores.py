"""The coverage and width of 95% intervals that are corrected by a random sample of labels.

`--peers` adds ppi-python and truescore, which must be installed.
"""

import argparse
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product

import numpy as np
from numpy.random import Generator
lazy from ppi_py import ppi_mean_ci
lazy from truescore.correct import ppi_estimate

from evaldash.stats.intervals import Interval, estimate_mean
from evaldash.stats.paired import run_paired_test
from evaldash.stats.prediction_powered import estimate_corrected_difference, estimate_corrected_mean
from evaldash.stats.validation import FloatArray

ITEM_COUNT = 1000
LABEL_COUNTS = (30, 100)
PASS_RATES = (0.5, 0.8, 0.9, 0.95)
BOUNDS = (0.0, 1.0)
# The probabilities that a grader fails a correct output, and that it passes a wrong one.
GRADERS = {
    "perfect": (0, 0),
    "good": (0.03, 0.1),
    "slightly strict": (0.027, 0),  # so rarely wrong that a sample of 100 can miss it
    "strict": (0.1, 0),
    "lenient": (0, 0.5),
    "random": (0.5, 0.5),
}
BREAK_PROBABILITY = 0.07
FIX_PROBABILITY = 0.1

# From the grader's scores and the labels (NaN if unlabelled). Both have one row per run.
type IntervalMethod = Callable[[FloatArray, FloatArray], Interval]


def compute_evaldash_interval(scores: FloatArray, labels: FloatArray) -> Interval:
    if len(scores) == 1:
        return estimate_corrected_mean(scores[0], labels[0], bounds=BOUNDS).ci
    return estimate_corrected_difference(tuple(scores), tuple(labels), bounds=BOUNDS).ci


def compute_labels_only_interval(scores: FloatArray, labels: FloatArray) -> Interval:
    sample = labels[:, ~np.isnan(labels[0])]
    return (estimate_mean if len(scores) == 1 else run_paired_test)(*sample, bounds=BOUNDS).ci


def compute_peer_interval(peer: str, scores: FloatArray, labels: FloatArray) -> Interval:
    predictions, outcomes = (rows[0] if len(rows) == 1 else rows[1] - rows[0] for rows in (scores, labels))
    is_labelled = ~np.isnan(outcomes)
    if peer == "truescore":
        estimate = ppi_estimate(predictions, outcomes[is_labelled], np.flatnonzero(is_labelled))
        return estimate.low, estimate.high
    lower, upper = ppi_mean_ci(
        outcomes[is_labelled], predictions[is_labelled], predictions[~is_labelled], 0.05
    )
    return lower.item(), upper.item()


def draw_trial(
    rng: Generator, pass_rate: float, grader: str, label_count: int, *, is_change: bool
) -> tuple[FloatArray, FloatArray, float]:
    """Return the grader's scores, the sampled labels, and the true score or change."""
    is_correct = rng.random((1, ITEM_COUNT)) < pass_rate
    truth = pass_rate
    if is_change:
        is_flipped = rng.random(ITEM_COUNT) < np.where(is_correct, BREAK_PROBABILITY, FIX_PROBABILITY)
        is_correct = np.vstack([is_correct, is_correct ^ is_flipped])
        truth = (1 - pass_rate) * FIX_PROBABILITY - pass_rate * BREAK_PROBABILITY
    is_misgraded = rng.random(is_correct.shape) < np.where(is_correct, *GRADERS[grader])
    labels = is_correct.astype(float)
    labels[:, label_count:] = np.nan
    return (is_correct ^ is_misgraded).astype(float), labels, truth


def simulate_intervals(
    methods: Mapping[str, IntervalMethod], trial_count: int, *scenario: float | str, is_change: bool
) -> dict[str, tuple[float, FloatArray]]:
    """Return each method's coverage and interval widths. `scenario` holds the arguments of `draw_trial`."""
    rng = np.random.default_rng(0)
    intervals = np.empty((len(methods), trial_count, 2))
    for trial in range(trial_count):
        scores, labels, truth = draw_trial(rng, *scenario, is_change=is_change)
        intervals[:, trial] = [method(scores, labels) for method in methods.values()]
    return {
        name: (float(np.mean((lower <= truth) & (truth <= upper))), upper - lower)
        for name, (lower, upper) in zip(methods, intervals.transpose(0, 2, 1), strict=True)
    }


METHODS = {"labels alone": compute_labels_only_interval, "evaldash": compute_evaldash_interval}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--peers", action="store_true")
    args = parser.parse_args()
    peers = ("ppi-python", "truescore") if args.peers else ()
    methods = METHODS | {peer: partial(compute_peer_interval, peer) for peer in peers}
    warnings.simplefilter("ignore", RuntimeWarning)  # ppi-python divides by 0 on a constant sample

    print("| Estimate | Labels | Method | Lowest coverage | Width / labels alone | Zero or undefined width |")
    print("|---|---|---|---|---|---|")
    for is_change, label_count in product((False, True), LABEL_COUNTS):
        results = [
            simulate_intervals(methods, args.trials, pass_rate, grader, label_count, is_change=is_change)
            for pass_rate, grader in product(PASS_RATES, GRADERS)
        ]
        for name in methods:
            coverage = min(result[name][0] for result in results)
            ratios = [np.nanmean(result[name][1]) / result["labels alone"][1].mean() for result in results]
            degenerate_fraction = np.mean([~(result[name][1] > 0) for result in results])
            print(
                f"| {'Change' if is_change else 'Score'} | {label_count} | {name} | {coverage:.1%} "
                f"| {min(ratios):.2f} to {max(ratios):.2f} | {degenerate_fraction:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
