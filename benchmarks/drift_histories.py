"""Simulated score histories for the drift benchmark and its tests: runs x items, and higher is better."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.simulated import BUCKET_COUNT, Change, Suite, draw_latency_runs, shift_log_odds
from evaldash.model.arrays import IntArray
from evaldash.stats.cusum.config import CusumConfig
from evaldash.stats.cusum.monitor import compute_chart
from evaldash.stats.cusum.reference import BucketLayout
from evaldash.stats.cusum.run_length import solve_control_limit
from evaldash.stats.cusum.signals import ControlChart, HistoryEvents
from evaldash.stats.validation import FloatArray

DEFAULT_ARL = 365
CONTINUOUS_ITEM_COUNT = 200
TIMEOUT_SECONDS = 60


class Scenario(NamedTuple):
    """A history in which nothing changes. `simulate` takes a generator and the number of runs."""

    simulate: Callable[[Generator, int], FloatArray]
    bucket_count: int = BUCKET_COUNT


def build_chart(
    matrix: FloatArray,
    buckets: int | IntArray = BUCKET_COUNT,
    *,
    shift: float | None = None,
    arl: float = DEFAULT_ARL,
    breaks: Collection[int] = (),
    accepted: Collection[int] = (),
) -> ControlChart:
    """Chart `matrix` as `evaldash drift` does. Scores that never exceed 0 are negated costs or latencies.

    `buckets` is the number of equal buckets, or each item's bucket code.
    """
    config = CusumConfig(kind="resource" if np.nanmax(matrix) <= 0 else "rate", arl=arl, shift=shift)
    bucket_codes = np.arange(matrix.shape[1]) % buckets if isinstance(buckets, int) else buckets
    events = HistoryEvents(breaks=breaks, accepted=accepted)
    return compute_chart(matrix.astype(np.float32), BucketLayout(bucket_codes), config, events)


def detect_binomial_alarms(
    matrix: FloatArray, reference_runs: int, shift: float = 0.02, arl: float = DEFAULT_ARL
) -> list[int]:
    """Return the alarm runs of a standard CUSUM, with a fixed target `p` and noise `sqrt(p (1 - p) / n)`."""
    means = np.nanmean(matrix, axis=1)
    target = means[:reference_runs].mean()
    standard_error = np.sqrt(target * (1 - target) / np.isfinite(matrix).sum(axis=1).mean())
    allowance = shift / 2 / standard_error
    cusum = 0.0
    alarm_runs = []
    for run in range(reference_runs, len(means)):
        cusum = max(0.0, cusum + (target - means[run]) / standard_error - allowance)
        if cusum >= solve_control_limit(allowance, arl):
            alarm_runs.append(run)
            cusum = 0.0
    return alarm_runs


def simulate_drop(
    rng: Generator, suite: Suite, change: Change, *, drop: float, runs_after: int
) -> FloatArray:
    """Return the reference runs of `suite`, then `runs_after` runs that `change` has lowered by `drop`."""
    initial_rates = suite.draw_rates(rng)
    rates = np.repeat([initial_rates, change(rng, initial_rates, drop)], [suite.runs, runs_after], axis=0)
    rates = shift_log_odds(rates, rng.normal(0, suite.shock, (len(rates), 1)))
    scores = (rng.random(rates.shape) < rates).astype(float)
    scores[rng.random(rates.shape) > suite.sampled] = np.nan
    return scores


def simulate_judge_scores(rng: Generator, run_count: int) -> FloatArray:
    """Return logit-normal scores, concentrated near 1."""
    item_logits = rng.normal(2, 1, CONTINUOUS_ITEM_COUNT)
    logits = item_logits + rng.normal(0, 0.7, (run_count, CONTINUOUS_ITEM_COUNT))
    return 1 / (1 + np.exp(-logits))


def simulate_latencies(
    rng: Generator, run_count: int, run_sd: float = 0.0, timeout_rate: float = 0.0
) -> FloatArray:
    """Return negated latencies, with run noise of `run_sd` on the log scale."""
    values = draw_latency_runs(rng, CONTINUOUS_ITEM_COUNT, run_count, shock=run_sd)[0]
    return np.where(rng.random(values.shape) < timeout_rate, -TIMEOUT_SECONDS, values)


def simulate_costs(rng: Generator, run_count: int) -> FloatArray:
    """Return negated costs, rounded to cents, so that many are 0."""
    return draw_latency_runs(rng, CONTINUOUS_ITEM_COUNT, run_count)[0].round() / 100


def build_scenario(suite: Suite, bucket_count: int = BUCKET_COUNT) -> Scenario:
    """Return the scenario of pass/fail results from an unchanged `suite`."""
    return Scenario(lambda rng, run_count: replace(suite, runs=run_count).draw_runs(rng)[0], bucket_count)


NULL_SCENARIOS = {
    "500 items, no buckets": build_scenario(Suite(), bucket_count=1),
    "500 items": build_scenario(Suite()),
    "500 items, 50 buckets": build_scenario(Suite(), bucket_count=50),
    "500 items, 40% flaky": build_scenario(Suite(flaky=0.4)),
    "500 items, none flaky": build_scenario(Suite(flaky=0)),
    "3,000 items": build_scenario(Suite(items=3000)),
    "50 items": build_scenario(Suite(items=50)),
    "13 items, no buckets": build_scenario(Suite(items=13), bucket_count=1),
    "20% sample a run": build_scenario(Suite(sampled=0.2)),
    "Items added and retired": build_scenario(Suite(turnover=0.5)),
    "Shared run noise": build_scenario(Suite(shock=0.3)),
    "Shared run noise, no buckets": build_scenario(Suite(shock=0.3), bucket_count=1),
    "All three, and errors": build_scenario(Suite(shock=0.3, sampled=0.2, turnover=0.5, errors=0.05)),
    "Judge scores": Scenario(simulate_judge_scores),
    "Cost in cents": Scenario(simulate_costs),
    "Latency": Scenario(simulate_latencies),
    "Latency, shared run noise": Scenario(partial(simulate_latencies, run_sd=0.15)),
    "Latency, shared run noise, no buckets": Scenario(
        partial(simulate_latencies, run_sd=0.15), bucket_count=1
    ),
    "Latency, 1% time out": Scenario(partial(simulate_latencies, timeout_rate=0.01)),
}
