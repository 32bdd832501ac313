"""Simulated suites with known item pass rates, and the regressions and noise that are applied to them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evaldash.stats.bisection import find_threshold
from evaldash.stats.validation import FloatArray

PASSING_RATE = 0.998
FAILING_RATE = 0.002
FAILING_FRACTION = 0.1  # of the items
BUCKET_COUNT = 10  # item i is in bucket i % BUCKETS

# Takes a generator, item pass rates and a drop. Returns rates whose mean is lower by that drop.
type Change = Callable[[Generator, FloatArray, float], FloatArray]


def shift_log_odds(rates: FloatArray, log_odds: float | FloatArray) -> FloatArray:
    """Return `rates` with `log_odds` added on the logit scale."""
    scaled_rates = rates * np.exp(log_odds)
    return np.asarray(scaled_rates / (scaled_rates + 1 - rates))


def break_items(rng: Generator, rates: FloatArray, drop: float) -> FloatArray:
    """Return `rates` with random items set to 0, so that the mean is lower by `drop` on average."""
    order = rng.permutation(rates.size)
    total_loss = drop * rates.size + rng.random() - 1e-9  # the random term makes the rounding unbiased
    new_rates = rates.copy()
    new_rates[order[rates[order].cumsum() <= total_loss]] = 0
    return new_rates


def weaken_items(rng: Generator, rates: FloatArray, drop: float) -> FloatArray:
    """Return `rates` with all log-odds lowered equally, so that the mean is lower by `drop`."""
    clipped_rates = np.minimum(rates, 1 - 1e-6)  # a rate of 1 has infinite log-odds

    def is_large_enough(shift: float) -> bool:
        return bool(shift_log_odds(clipped_rates, -shift).mean() <= rates.mean() - drop)

    return shift_log_odds(clipped_rates, -find_threshold(is_large_enough, 0, 20, 16))


def weaken_one_bucket(rng: Generator, rates: FloatArray, drop: float) -> FloatArray:
    """Return `rates` with the first bucket weakened, so that the overall mean is lower by `drop`."""
    new_rates = rates.copy()
    new_rates[::BUCKET_COUNT] = weaken_items(rng, rates[::BUCKET_COUNT], drop * BUCKET_COUNT)
    return new_rates


def weaken_flaky_items(rng: Generator, rates: FloatArray, drop: float) -> FloatArray:
    """Return `rates` with only flaky items weakened, the change for which history helps least."""
    is_flaky = (rates > FAILING_RATE) & (rates < PASSING_RATE)
    new_rates = rates.copy()
    if is_flaky.any():
        new_rates[is_flaky] = weaken_items(rng, rates[is_flaky], drop / is_flaky.mean())
    return new_rates


def permute_item_rates(rng: Generator, rates: FloatArray, drop: float) -> FloatArray:
    """Return the rates of another model: half the items' rates are permuted, then all weaken by `drop`."""
    permuted_indices = np.flatnonzero(rng.random(rates.size) < 0.5)
    new_rates = rates.copy()
    new_rates[permuted_indices] = rng.permutation(rates[permuted_indices])
    return weaken_items(rng, new_rates, drop) if drop else new_rates


@dataclass(frozen=True)
class Suite:
    """A suite in which a tenth of the items almost always fail, some are flaky, and the rest pass."""

    items: int = 500
    flaky: float = 0.2  # fraction of items with a Beta(2, 2) pass rate
    runs: int = 25  # reference runs, including the baseline
    deterministic: bool = False
    known_rates: tuple[float, ...] = ()  # if given, item rates are sampled from these
    repeats: int = 1
    shock: float = 0.0  # SD of a log-odds shift that all items of a run share
    sampled: float = 1.0  # fraction of items that each run scores
    errors: float = 0.0  # fraction of results that are errors
    turnover: float = 0.0  # fraction of items added, and fraction retired, during the reference runs
    fixed: float = 0.0  # fraction of items that fail until a random reference run
    accepted: float = 0.0  # fraction of items that fail from a random reference run on
    ramp: float = 0.0  # log-odds gained linearly from the first reference run to the baseline
    step: float = 0.0  # log-odds gained at one random reference run
    outages: int = 0  # reference runs in which every item fails

    def draw_rates(self, rng: Generator) -> FloatArray:
        """Return a random pass rate for each item."""
        if self.known_rates:
            return rng.choice(np.array(self.known_rates), self.items)
        quantiles = rng.random(self.items)
        is_failing = quantiles < FAILING_FRACTION
        if self.deterministic:
            return (~is_failing).astype(float)
        is_flaky = quantiles < FAILING_FRACTION + self.flaky
        return np.select([is_failing, is_flaky], [FAILING_RATE, rng.beta(2, 2, self.items)], PASSING_RATE)

    def draw_runs(
        self, rng: Generator, change: Change | None = None, drop: float = 0.0
    ) -> tuple[FloatArray, FloatArray]:
        """Return the reference scores (runs x items), and a candidate that `change` made worse by `drop`."""
        run_indices = np.arange(self.runs + 1)[:, None]
        rates = np.tile(self.draw_rates(rng), (self.runs + 1, 1))

        def draw_event_runs(fraction: float) -> FloatArray:
            """Return a random run index for `fraction` of the items, and 0 for the others."""
            return np.asarray((rng.random(self.items) < fraction) * rng.integers(1, self.runs, self.items))

        if self.fixed:
            rates[run_indices < draw_event_runs(self.fixed)] = FAILING_RATE
        if self.accepted:
            break_runs = draw_event_runs(self.accepted)
            rates[(break_runs > 0) & (run_indices >= break_runs)] = FAILING_RATE
        if change:
            rates[-1] = change(rng, rates[-1], drop)
        if self.shock or self.ramp or self.step:
            trend = self.ramp * np.minimum(run_indices / (self.runs - 1) - 1, 0)
            trend -= self.step * (run_indices < rng.integers(1, self.runs))
            rates = shift_log_odds(rates, trend + rng.normal(0, self.shock, run_indices.shape))

        scores = sum(rng.random(rates.shape) < rates for _ in range(self.repeats)) / np.float64(self.repeats)
        scores[rng.choice(self.runs - 1, self.outages, replace=False)] = 0
        if self.turnover:
            retirement_runs = draw_event_runs(self.turnover)
            scores[(retirement_runs > 0) & (run_indices >= retirement_runs)] = np.nan
            scores[run_indices < draw_event_runs(self.turnover)] = np.nan
        if self.sampled < 1 or self.errors:
            scores[rng.random(rates.shape) > self.sampled * (1 - self.errors)] = np.nan
        return scores[:-1], scores[-1]


def draw_latency_runs(
    rng: Generator, items: int, runs: int, *, shock: float = 0.0, slower: float = 0.0
) -> tuple[FloatArray, FloatArray]:
    """Return log-normal reference and candidate latencies, negated so that higher is better.

    Args:
        rng: The random generator.
        items: The number of items.
        runs: The number of reference runs.
        shock: The SD of a shift in log latency that all items of a run share.
        slower: The fraction by which the candidate is slower.
    """
    item_effects = rng.normal(0, 1, items)
    item_noise = rng.normal(0, 0.4, (runs + 1, items))
    run_effects = rng.normal(0, shock, (runs + 1, 1))
    scores = -np.exp(item_effects + item_noise + run_effects)
    return scores[:-1], scores[-1] * (1 + slower)
