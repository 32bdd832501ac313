"""The coverage of each kind of 95% interval, from 10 items up.

Each `draw_*_interval` function draws one sample, and returns its interval and the true value.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from numpy.random import Generator

from benchmarks.trials import RATE_BOUNDS
from evaldash.stats.intervals import Interval, estimate_mean
from evaldash.stats.paired import run_paired_test
from evaldash.stats.unpaired import run_unpaired_test
from evaldash.stats.validation import FloatArray

SAMPLE_SIZES = (10, 20, 50, 200)
LATENCY_BOUNDS: Interval = (0.0, np.inf)
PASS_RATES = (0.5, 0.8, 0.95)
LOG_SDS = (0.3, 0.6, 1.0)
DROP = 0.05
SLOWDOWN = 0.2

type IntervalTrial = tuple[Interval | None, float]
type IntervalSampler = Callable[[Generator, int, float], IntervalTrial]


def draw_item_rates(rng: Generator, size: int, mean: float) -> FloatArray:
    return rng.beta(2 * mean, 2 * (1 - mean), size)


def draw_latencies(rng: Generator, size: int, log_sd: float) -> FloatArray:
    """Return log-normal values with mean 1."""
    return rng.lognormal(-log_sd * log_sd / 2, log_sd, size)


def draw_rate_interval(rng: Generator, size: int, mean: float, repeats: int = 1) -> IntervalTrial:
    scores = rng.binomial(repeats, draw_item_rates(rng, size, mean)) / repeats
    return estimate_mean(scores, bounds=RATE_BOUNDS).ci, mean


def draw_graded_interval(rng: Generator, size: int, mean: float) -> IntervalTrial:
    return estimate_mean(draw_item_rates(rng, size, mean), bounds=RATE_BOUNDS).ci, mean


def draw_clustered_interval(rng: Generator, size: int, mean: float) -> IntervalTrial:
    clusters = np.arange(size) % max(size // 5, 5)
    scores = rng.random(size) < draw_item_rates(rng, size, mean)[clusters]
    return estimate_mean(scores, bounds=RATE_BOUNDS, clusters=clusters).ci, mean


def draw_weighted_interval(rng: Generator, size: int, mean: float) -> IntervalTrial:
    is_heavy = np.arange(size) % 2 == 1
    scores = rng.random(size) < np.where(is_heavy, mean, 0.5)
    estimate = estimate_mean(scores, bounds=RATE_BOUNDS, weights=np.where(is_heavy, 3, 1))
    return estimate.ci, (3 * mean + 0.5) / 4


def draw_latency_interval(rng: Generator, size: int, log_sd: float) -> IntervalTrial:
    return estimate_mean(draw_latencies(rng, size, log_sd), bounds=LATENCY_BOUNDS).ci, 1.0


def draw_paired_interval(
    rng: Generator, size: int, mean: float, repeats: int = 1, cluster_size: int = 1
) -> IntervalTrial:
    clusters = np.arange(size) % max(size // cluster_size, 5)
    rates = draw_item_rates(rng, size, mean)
    is_broken = (rng.random(size) < DROP)[clusters]
    baseline = rng.binomial(repeats, rates) / repeats
    candidate = rng.binomial(repeats, rates * ~is_broken) / repeats
    return run_paired_test(baseline, candidate, bounds=RATE_BOUNDS, clusters=clusters).ci, -DROP * mean


def draw_paired_latency_interval(rng: Generator, size: int, log_sd: float) -> IntervalTrial:
    item_means = draw_latencies(rng, size, log_sd)
    baseline = item_means * draw_latencies(rng, size, 0.4)
    candidate = (1 + SLOWDOWN) * item_means * draw_latencies(rng, size, 0.4)
    return run_paired_test(baseline, candidate, bounds=LATENCY_BOUNDS).ci, SLOWDOWN


def draw_unpaired_interval(rng: Generator, size: int, mean: float) -> IntervalTrial:
    baseline = rng.random(size) < mean
    candidate = rng.random(size) < mean - DROP
    return run_unpaired_test(baseline, candidate, bounds=RATE_BOUNDS).ci, -DROP


def draw_unpaired_latency_interval(rng: Generator, size: int, log_sd: float) -> IntervalTrial:
    baseline = draw_latencies(rng, size, log_sd)
    candidate = (1 + SLOWDOWN) * draw_latencies(rng, size, log_sd)
    return run_unpaired_test(baseline, candidate, bounds=LATENCY_BOUNDS).ci, SLOWDOWN


# Each kind's sampler, and the values of the sampler's third parameter.
INTERVAL_KINDS: dict[str, tuple[IntervalSampler, tuple[float, ...]]] = {
    "Pass rate (Wilson)": (draw_rate_interval, PASS_RATES),
    "Pass rate, clustered": (draw_clustered_interval, PASS_RATES),
    "Pass rate, weighted": (draw_weighted_interval, PASS_RATES),
    "Mean of 4 repeats": (partial(draw_rate_interval, repeats=4), PASS_RATES),
    "Mean of graded scores": (draw_graded_interval, PASS_RATES),
    "Mean latency": (draw_latency_interval, LOG_SDS),
    "Paired pass rates (Tango)": (draw_paired_interval, PASS_RATES),
    "Paired, clustered": (partial(draw_paired_interval, cluster_size=5), PASS_RATES),
    "Paired, 4 repeats": (partial(draw_paired_interval, repeats=4), PASS_RATES),
    "Paired latency": (draw_paired_latency_interval, LOG_SDS),
    "Unpaired pass rates (Newcombe)": (draw_unpaired_interval, PASS_RATES),
    "Unpaired latency (Welch)": (draw_unpaired_latency_interval, LOG_SDS),
}


def measure_coverage(kind: str, trial_count: int) -> FloatArray:
    """Return coverage as sample sizes x parameter values. A missing interval counts as not covering."""
    draw_interval, parameters = INTERVAL_KINDS[kind]
    rng = np.random.default_rng(0)
    is_covered = []
    for size, parameter, _ in product(SAMPLE_SIZES, parameters, range(trial_count)):
        ci, true_value = draw_interval(rng, size, parameter)
        is_covered.append(ci is not None and ci[0] <= true_value <= ci[1])
    return np.asarray(np.reshape(is_covered, (len(SAMPLE_SIZES), len(parameters), trial_count)).mean(axis=2))
