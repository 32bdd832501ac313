"""A truncated sequential probability ratio test (SPRT; Wald 1945) for scores in [0, 1]. Higher is better.

Each score is compared with its item's expected score: the baseline's score, the mean over the reference runs,
or a stated rate. The log-likelihood ratio (LLR) is of "dropped by delta" to "unchanged", so a regression
increases it.

Against a stated rate, the LLR is Wald's. Against per-item expected scores, it departs from Wald's:

- It is linear in the differences, scaled so that both error rates hold whether a few items drop or all do.
- The scale follows the observed variance, since a new model can differ on many items without being worse.
- The alternative is a mixture with a small weight on a large drop, which stops sooner after a collapse.
- It is divided by the design effect of any noise that is common to a run's items.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from evaldash.stats import validation
from evaldash.stats.bisection import find_threshold
from evaldash.stats.history import MIN_REFERENCE_RUNS
from evaldash.stats.planning import estimate_variance_components
from evaldash.stats.reference import mask_stale_results
from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

type Decision = Literal["regression", "no_regression", "continue"]

# The sequential table of benchmarks/sensitivity.py measures the error rates and sample sizes that these give.
# Multiples of the size of a fixed-sample test with the same error rates:
_TRUNCATION_FACTOR = 2.5
_FORCED_DECISION_FACTOR = 2.0  # from here, choosing the nearer bound still holds both error rates

# The variance of one difference:
_DEFAULT_VARIANCE = 0.15  # the prior, if no reference runs have measured it
_PRIOR_SAMPLE_SIZE = 20
_DROP_VARIANCE_ALLOWANCE = 1.5  # times delta: the increase that the drop itself could cause
_MIN_VARIANCE_FACTOR = 0.2  # times delta, so that one failure cannot decide for a deterministic suite

# The large-drop component. Without it, a test for a delta of 0.03 needs 90 items to detect total failure.
_LARGE_DROP_WEIGHT = 0.03
_LARGE_DROP_SLOPE = 0.7  # its likelihood ratio for one item is `1 - slope * difference`


@dataclass(frozen=True, kw_only=True)
class ExpectedScores:
    """Each item's expected score, and the variance of a new score around it.

    Attributes:
        scores: The expected scores, with NaN for an item that has no result.
        runs: The number of reference runs behind them.
        variance: The variance of one item's difference, or None if there are too few runs to measure it.
        run_variance: The variance of a shift that is common to all items of a run.
    """

    scores: FloatArray
    runs: int
    variance: float | None = None
    run_variance: float = 0.0


def estimate_expected_scores(reference: FloatArray) -> ExpectedScores:
    """Return each item's mean over the reference runs, or the baseline's scores if there are too few runs.

    Args:
        reference: Runs x items, with the baseline last and NaN for a missing score.
    """
    current = mask_stale_results(reference)
    is_scored = ~np.isnan(current)
    run_count = int(is_scored.any(axis=1).sum())
    components = estimate_variance_components(current) if run_count >= MIN_REFERENCE_RUNS else None
    if components is None:
        return ExpectedScores(scores=reference[-1], runs=1)
    counts = is_scored.sum(axis=0)
    # The factors 1 + 1 / n add the sampling variance of the estimated means.
    return ExpectedScores(
        scores=np.nansum(current, axis=0) / np.where(counts, counts, np.nan),
        runs=run_count,
        variance=components.compute_item_mean_variance(1) * (1 + float(np.mean(1 / counts[counts > 0]))),
        run_variance=(components.runs or 0) * (1 + 1 / run_count),
    )


class SequentialTest:
    """A one-sided SPRT. Pass scores to `update` in random order until `finished` is true.

    Args:
        delta: The drop to detect.
        alpha: The probability of deciding "regression" when nothing changed.
        beta: The probability of deciding "no_regression" after a drop of `delta`.
        rate: A stated pass rate to test against. Without it, `update` needs each item's expected score.
        variance: The variance of a score around its expected score, if reference runs have measured it.
        run_variance: The variance of a shift that is common to all items of a run.

    Attributes:
        decision: The decision so far.
        path: The LLR after each score.
        upper: The LLR at or above which the decision is "regression".
        lower: The LLR at or below which the decision is "no_regression".
    """

    def __init__(
        self,
        delta: float,
        *,
        alpha: float = 0.05,
        beta: float = 0.2,
        rate: float | None = None,
        variance: float | None = None,
        run_variance: float = 0.0,
    ) -> None:
        validation.validate_probability("delta", delta)
        validation.validate_probability("alpha", alpha)
        validation.validate_probability("beta", beta)
        validation.validate_probability("alpha + beta", alpha + beta)
        validation.validate_non_negative("variance", variance or 0)
        validation.validate_non_negative("run_variance", run_variance)
        if rate is not None and not delta < rate < 1:
            raise ValueError(f"rate must lie between delta = {delta} and 1, got {rate!r}")
        self.delta = delta
        self.rate = rate
        self.upper = math.log((1 - beta) / alpha)
        self.lower = math.log(beta / (1 - alpha))
        self.decision: Decision = "continue"
        self.path: list[float] = []

        self._z_sum = -float(special.ndtri(alpha) + special.ndtri(beta))
        self._reference_variance = variance
        self._run_variance = run_variance
        self._is_closed = False
        self._sum_of_differences = 0.0
        self._sum_of_squares = 0.0
        self._large_drop_llr = 0.0
        self._null_variance = self._estimate_null_variance(sample_size=0)

    @property
    def n_used(self) -> int:
        """The number of scores used."""
        return len(self.path)

    @property
    def llr(self) -> float:
        """The current log-likelihood ratio."""
        return self.path[-1] if self.path else 0.0

    @property
    def observed_delta(self) -> float | None:
        """The mean difference so far. Stopping at a bound biases it towards that bound's hypothesis."""
        return self._sum_of_differences / self.n_used if self.path else None

    @property
    def cap(self) -> int:
        """The sample size at which the test is truncated. It changes with the observed variance."""
        return math.ceil(_TRUNCATION_FACTOR * self._fixed_sample_size)

    @property
    def finished(self) -> bool:
        """Whether the test takes no more scores. `decision` can still be "continue"."""
        return self._is_closed or self.decision != "continue" or self.n_used >= self.cap

    def update(self, score: float, expected: float | None = None) -> Decision:
        """Add one item's score and return the decision. A finished test ignores further scores.

        Args:
            score: The item's score, in [0, 1].
            expected: The item's expected score, in [0, 1]. Required unless the test has a `rate`.
        """
        if self.rate is not None:
            expected = self.rate
        if expected is None or not (0 <= score <= 1 and 0 <= expected <= 1):
            raise ValueError(f"score and expected must lie between 0 and 1, got {score!r} and {expected!r}")
        if self.finished:
            return self.decision

        difference = score - expected
        sample_size = self.n_used + 1
        self._sum_of_differences += difference
        self._sum_of_squares += difference * difference
        self._large_drop_llr += math.log1p(-_LARGE_DROP_SLOPE * difference)
        self._null_variance = self._estimate_null_variance(sample_size)
        if self.rate is None:
            self.path.append(self._compute_paired_llr(sample_size))
        else:
            self.path.append(self._compute_binomial_llr(sample_size, self.rate))

        if self.llr >= self.upper:
            self.decision = "regression"
        elif self.llr <= self.lower:
            self.decision = "no_regression"
        elif self.finished:
            self.close()
        return self.decision

    def close(self) -> Decision:
        """End the test and return its decision: the nearer bound if the sample is large enough to choose."""
        self._is_closed = True
        design_effect = self._compute_design_effect(self.n_used)
        min_sample_size = _FORCED_DECISION_FACTOR * self._fixed_sample_size * design_effect
        if self.decision == "continue" and self.n_used >= min_sample_size:
            self.decision = "regression" if self.llr > (self.upper + self.lower) / 2 else "no_regression"
        return self.decision

    @property
    def _midpoint_variance(self) -> float:
        """The variance of one difference, midway between the two hypotheses."""
        return self._null_variance + self.delta / 2

    @property
    def _fixed_sample_size(self) -> float:
        """The size of a fixed-sample z-test with the same error rates."""
        return self._midpoint_variance * (self._z_sum / self.delta) ** 2

    def _compute_design_effect(self, sample_size: int) -> float:
        """Return the factor by which run noise inflates the variance of `sample_size` summed differences."""
        return 1 + sample_size * self._run_variance / self._midpoint_variance

    def _compute_binomial_llr(self, sample_size: int, rate: float) -> float:
        passes = self._sum_of_differences + sample_size * rate
        failures = sample_size - passes
        return passes * math.log1p(-self.delta / rate) + failures * math.log1p(self.delta / (1 - rate))

    def _compute_paired_llr(self, sample_size: int) -> float:
        rounded_variance = float(f"{self._null_variance:.2g}")  # two digits, so that the cache is effective
        slope, intercept = _solve_llr_coefficients(rounded_variance, self.delta)
        linear_llr = sample_size * intercept - slope * self._sum_of_differences
        mixture_llr = np.logaddexp(
            linear_llr + math.log1p(-_LARGE_DROP_WEIGHT), self._large_drop_llr + math.log(_LARGE_DROP_WEIGHT)
        )
        return float(mixture_llr) / self._compute_design_effect(sample_size)

    def _estimate_null_variance(self, sample_size: int) -> float:
        """Return the variance of one difference under no change, shrunk towards its prior."""
        if self.rate is not None:
            return self.rate * (1 - self.rate)
        prior = _DEFAULT_VARIANCE if self._reference_variance is None else self._reference_variance
        variance = (_PRIOR_SAMPLE_SIZE * prior + self._sum_of_squares) / (_PRIOR_SAMPLE_SIZE + sample_size)
        if self._reference_variance is not None:
            # Keep the measured variance until the observed one exceeds it by more than the allowance.
            # Beyond that, move to the observed variance at twice the rate of the excess.
            adjusted_variance = 2 * (variance - _DROP_VARIANCE_ALLOWANCE * self.delta) - prior
            variance = max(prior, min(variance, adjusted_variance))
        return max(variance, _MIN_VARIANCE_FACTOR * self.delta)


@lru_cache(maxsize=4096)
def _solve_llr_coefficients(variance: float, delta: float) -> tuple[float, float]:
    """Return the slope and intercept of the LLR increment `intercept - slope * difference`.

    Wald's bounds require only that `exp(increment)` has mean 1 under no change, and `exp(-increment)` has
    mean 1 after a drop of `delta`. Both are solved for differences in {-1, 0, 1}, which is the worst case.
    """

    def compute_null_mgf(slope: float) -> float:
        """Return the moment-generating function of one difference under no change."""
        return 1 + variance * (math.cosh(slope) - 1)

    def is_too_steep(slope: float) -> bool:
        null_mgf = compute_null_mgf(slope)
        return null_mgf * (null_mgf + delta * math.expm1(-slope)) > 1

    slope = find_threshold(is_too_steep, 0, 10, iterations=30)
    return slope, -math.log(compute_null_mgf(slope))
