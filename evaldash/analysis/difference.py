"""The difference between two runs on one group of items, with its interval and tests."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from evaldash.errors import InputError
from evaldash.model.arrays import FloatArray, IntArray
from evaldash.model.metric import TOLERANCE, Metric
from evaldash.stats.history import MIN_REFERENCE_RUNS, HistoryResult, run_history_test
from evaldash.stats.intervals import Estimate, Interval, estimate_mean
from evaldash.stats.multiple_testing import CORRECTIONS, adjust_p_values
from evaldash.stats.paired import METHODS, TestResult, run_paired_test
from evaldash.stats.power import Sensitivity, estimate_paired_sensitivity
from evaldash.stats.reference import find_varying_items, mask_outlier_runs
from evaldash.stats.unpaired import run_unpaired_test

DEFAULT_POWER_DROP = 0.03  # power is reported for 3 points, or for 3% of the baseline on other scales
MAX_MIN_P_EXPONENT = 100  # keeps the history test's smallest possible p-value from underflowing
REAL_GAIN_SDS = 2  # a gain on varying items beyond this many SDs is not noise

type Change = Literal["worse", "better", "none"]


class TestConfig(Struct, frozen=True):
    """The settings of a comparison's significance tests."""

    alpha: float = 0.05  # for the whole comparison
    correction: str = "holm"
    method: str = "mid-p"  # the variant of McNemar's test
    unpaired: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1:
            raise InputError(f"alpha must lie between 0 and 1, got {self.alpha!r}.")
        if self.correction not in CORRECTIONS:
            raise InputError(f"correction must be one of {', '.join(CORRECTIONS)}, got {self.correction!r}.")
        if self.method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}, got {self.method!r}.")

    @property
    def family_alpha(self) -> float:
        """The alpha of each of the two families of tests: the overall score, and the buckets."""
        return self.alpha / 2


class Flips(Struct, frozen=True):
    """The 2 x 2 table of paired pass/fail outcomes."""

    broken: int
    fixed: int
    both_pass: int
    both_fail: int


@dataclass(frozen=True)
class Difference:
    """Candidate minus baseline, in the metric's units. All p-values are one-sided."""

    metric: Metric
    n_paired: int = 0
    baseline: Estimate | None = None
    candidate: Estimate | None = None
    delta: float | None = None
    ci: Interval | None = None
    p_value: float | None = None  # of the two-run test, for "worse"
    p_better: float | None = None  # of the two-run test, for "better"
    method: str | None = None
    flips: Flips | None = None
    history: HistoryResult | None = None  # its delta is oriented: negative is worse than the reference
    stable_item_loss: float = 0.0  # the part of the loss on items that are constant in the reference runs
    # Of the two-run test. Computed on demand, because few buckets display it.
    sensitivity: Callable[[], Sensitivity] = field(default=partial(Sensitivity, None, None), compare=False)
    power_drop: float | None = None  # the loss that `power` refers to
    min_p: float = 1.0  # the smallest p-value that this many items can give
    is_holdout: bool = False
    bucket: str | None = None

    # Set by `apply_multiple_testing_correction`.
    p_adjusted: float | None = None  # `deciding_p` after the correction
    p_better_adjusted: float | None = None  # `p_better` after the correction
    change: Change = "none"
    too_small: bool = False  # no result on these items could be significant

    @property
    def deciding_p(self) -> float | None:
        """The p-value for "worse": the history test's if there is one, otherwise the two-run test's."""
        return self.history.p_value if self.history else self.p_value

    @property
    def detectable_drop(self) -> float | None:
        """The minimum detectable drop of the deciding test, at 80% power."""
        return (self.history or self.sensitivity()).detectable_drop

    @property
    def power(self) -> float | None:
        """The two-run test's power to detect `power_drop`."""
        return self.sensitivity().power

    @property
    def loss(self) -> float:
        """How much worse the candidate is than the baseline. Negative for a gain."""
        return -self.metric.sign * (self.delta or 0.0)

    @property
    def drop(self) -> float:
        """The largest of the losses against the baseline, against the reference mean and on stable items.

        Flaky items can lower a single baseline run, which would understate the loss. The drop is 0 if the
        candidate lost nothing relative to the baseline, either overall or on stable items.
        """
        tolerance = TOLERANCE * abs(self.baseline.mean if self.baseline else 1)
        reference_loss = -self.history.delta if self.history else 0.0
        if self.loss > tolerance or min(self.stable_item_loss, reference_loss) > tolerance:
            return max(self.loss, reference_loss, self.stable_item_loss)
        return 0.0

    def to_dict(self) -> dict[str, Any]:
        history = self.history and {
            "runs": self.history.run_count,
            "p_value": self.history.p_value,
            "delta": _orient_value(self.history.delta, self.metric),
        }
        return {
            "n_paired": self.n_paired,
            "baseline": _serialize_estimate(self.baseline),
            "candidate": _serialize_estimate(self.candidate),
            "delta": self.delta,
            "ci": self.ci and list(self.ci),
            "p_value": self.p_value,
            "method": self.method,
            "flips": self.flips and structs.asdict(self.flips),
            "history": history,
            "change": self.change if self.delta is not None else None,
            "detectable_drop": self.detectable_drop,
            "power": self.power,
            "power_drop": self.power_drop,
            "too_small": self.too_small,
        }


@dataclass(frozen=True, eq=False)
class ScorePairs:
    """Two runs' scores on the same items. NaN is unscored."""

    baseline: FloatArray
    candidate: FloatArray
    reference: FloatArray | None = None  # runs x items, oriented so that higher is better
    clusters: IntArray | None = None
    weights: FloatArray | None = None

    def select_items(self, indices: IntArray) -> ScorePairs:
        """Return the items at `indices`, with the reference runs that are outliers overall masked.

        A small bucket has too few items to identify those runs.
        """
        reference = self._inlier_reference
        return ScorePairs(
            baseline=self.baseline[indices],
            candidate=self.candidate[indices],
            reference=None if reference is None else reference.take(indices, axis=1),
            clusters=None if self.clusters is None else self.clusters[indices],
            weights=None if self.weights is None else self.weights[indices],
        )

    def compute_digest(self) -> bytes:
        """Return a hash of every array's type, shape and values."""
        digest = hashlib.sha256()
        for array in (self.baseline, self.candidate, self.reference, self.clusters, self.weights):
            if array is None:
                digest.update(b"None")
            else:
                digest.update(f"{array.dtype.str}{array.shape}".encode())
                digest.update(np.ascontiguousarray(array))
        return digest.digest()

    def estimate_means(self, metric: Metric) -> tuple[Estimate | None, Estimate | None]:
        """Return the baseline's and the candidate's mean, each over the items that it scored."""
        return self._estimate_mean(self.baseline, metric), self._estimate_mean(self.candidate, metric)

    def _estimate_mean(self, scores: FloatArray, metric: Metric) -> Estimate | None:
        is_scored = ~np.isnan(scores)
        if not is_scored.any():
            return None
        return estimate_mean(
            scores[is_scored],
            bounds=metric.bounds,
            clusters=None if self.clusters is None else self.clusters[is_scored],
            weights=None if self.weights is None else self.weights[is_scored],
        )

    @cached_property
    def _inlier_reference(self) -> FloatArray | None:
        return None if self.reference is None else mask_outlier_runs(np.asarray(self.reference))


def compute_unpaired_difference(pairs: ScorePairs, metric: Metric) -> Difference:
    """Return the difference between the runs' means on `metric`, treating their items as unrelated.

    Raises:
        InputError: If `pairs` has clusters or weights.
    """
    baseline, candidate = pairs.estimate_means(metric)
    if not (baseline and candidate):
        return Difference(metric, baseline=baseline, candidate=candidate)
    if pairs.clusters is not None or pairs.weights is not None:
        raise InputError(
            "The unpaired test needs independent, unweighted items: not clusters or a weighted sample."
        )
    test = run_unpaired_test(
        metric.sign * pairs.baseline[~np.isnan(pairs.baseline)],
        metric.sign * pairs.candidate[~np.isnan(pairs.candidate)],
        bounds=metric.oriented_bounds,
    )
    return replace(build_difference(test, metric, baseline, candidate), method=f"unpaired {test.method}")


def compute_paired_difference(pairs: ScorePairs, metric: Metric, test_config: TestConfig) -> Difference:
    """Return the paired difference, with the history test if `pairs` has enough reference runs.

    Args:
        pairs: Only items that both runs scored.
        metric: The metric of the scores.
        test_config: The test method, and the alpha at which sensitivity is reported.
    """
    baseline, candidate = pairs.estimate_means(metric)
    if not (baseline and candidate):
        return Difference(metric)
    baseline_scores = metric.sign * pairs.baseline
    candidate_scores = metric.sign * pairs.candidate
    design: dict[str, Any] = {
        "bounds": metric.oriented_bounds,
        "clusters": pairs.clusters,
        "weights": pairs.weights,
    }
    test = run_paired_test(baseline_scores, candidate_scores, method=test_config.method, **design)
    power_drop = DEFAULT_POWER_DROP * (1 if metric.is_rate else abs(baseline.mean))
    estimate_sensitivity = partial(
        estimate_paired_sensitivity,
        baseline_scores,
        candidate_scores,
        alpha=test_config.family_alpha,
        drop=power_drop,
        **design,
    )
    difference = replace(
        build_difference(test, metric, baseline, candidate),
        n_paired=len(baseline_scores),
        flips=_count_flips(pairs, metric),
        sensitivity=cache(estimate_sensitivity),
        power_drop=power_drop,
    )
    if pairs.reference is None:
        return difference

    # The reference is float32, and an unchanged score must compare equal to it.
    history = run_history_test(
        pairs.reference, candidate_scores.astype(np.float32), alpha=test_config.family_alpha, **design
    )
    if history is None:
        return difference
    # The mid-p probability that the candidate is the lowest run on every item.
    history_min_p = (history.run_count + 1.0) ** -min(difference.n_paired, MAX_MIN_P_EXPONENT) / 2
    return replace(
        difference,
        history=history,
        stable_item_loss=_compute_stable_item_loss(pairs, metric, history),
        min_p=min(test.min_p, history_min_p),
    )


def build_difference(test: TestResult, metric: Metric, baseline: Estimate, candidate: Estimate) -> Difference:
    """Return `test`, which was run on oriented scores, as a difference in the units of `metric`."""
    ci = test.ci
    if ci is not None and not metric.higher_is_better:
        ci = (-ci[1], -ci[0])
    return Difference(
        metric,
        baseline=baseline,
        candidate=candidate,
        delta=_orient_value(test.delta, metric),
        ci=ci,
        p_value=test.p_value,
        p_better=test.p_better,
        method=test.method,
        min_p=test.min_p,
    )


def apply_multiple_testing_correction(
    differences: list[Difference], test_config: TestConfig
) -> list[Difference]:
    """Return `differences` with adjusted p-values, `change` and `too_small` set.

    Args:
        differences: One family of tests. Members with no p-value do not count toward its size.
        test_config: The correction, and the family's alpha.
    """
    tested = {index: member for index, member in enumerate(differences) if member.p_value is not None}
    worse_p_values = adjust_p_values(
        [member.deciding_p or 0.0 for member in tested.values()], test_config.correction
    )
    better_p_values = adjust_p_values(
        [member.p_better or 1.0 for member in tested.values()], test_config.correction
    )
    family_size = 1 if test_config.correction == "none" else len(tested)

    corrected = [replace(member, too_small=member.delta is not None) for member in differences]
    for index, p_worse, p_better in zip(
        tested, worse_p_values.tolist(), better_p_values.tolist(), strict=True
    ):
        member = tested[index]
        change: Change = "none"
        if member.metric.has_direction and p_worse <= test_config.family_alpha and member.drop > 0:
            change = "worse"
        elif member.metric.has_direction and p_better <= test_config.family_alpha and member.loss < 0:
            change = "better"
        corrected[index] = replace(
            member,
            p_adjusted=p_worse,
            p_better_adjusted=p_better,
            change=change,
            too_small=member.min_p * family_size > test_config.family_alpha and change != "worse",
        )
    return corrected


def _compute_stable_item_loss(pairs: ScorePairs, metric: Metric, history: HistoryResult) -> float:
    """Return the loss on the items that are constant in the reference runs.

    Returns 0 if the other items gained more than noise explains: only the net result of a trade-off counts.
    """
    reference = np.asarray(pairs.reference)
    weights = np.ones(reference.shape[1]) if pairs.weights is None else pairs.weights
    weights = weights / weights.sum()
    is_varying = find_varying_items(reference)
    is_stable = ~is_varying & (np.count_nonzero(~np.isnan(reference), axis=0) >= MIN_REFERENCE_RUNS)
    stable_loss = float(metric.sign * (pairs.baseline - pairs.candidate) @ (is_stable * weights))
    if stable_loss <= 0:
        return 0.0
    noise_sd = math.sqrt(np.nanvar(reference[:, is_varying], axis=0, ddof=1) @ weights[is_varying] ** 2)
    other_gain = stable_loss + history.delta
    return stable_loss if other_gain <= REAL_GAIN_SDS * noise_sd + TOLERANCE else 0.0


def _count_flips(pairs: ScorePairs, metric: Metric) -> Flips | None:
    """Return the flip table, or None if `metric` has no pass threshold."""
    if metric.pass_threshold is None:
        return None
    baseline_passes, _ = metric.classify_scores(pairs.baseline)
    candidate_passes, _ = metric.classify_scores(pairs.candidate)
    return Flips(
        broken=int(np.count_nonzero(baseline_passes & ~candidate_passes)),
        fixed=int(np.count_nonzero(~baseline_passes & candidate_passes)),
        both_pass=int(np.count_nonzero(baseline_passes & candidate_passes)),
        both_fail=int(np.count_nonzero(~baseline_passes & ~candidate_passes)),
    )


def _orient_value(value: float, metric: Metric) -> float:
    """Convert between the metric's units and the higher-is-better orientation. Never returns -0.0."""
    return metric.sign * value + 0.0


def _serialize_estimate(estimate: Estimate | None) -> dict[str, Any]:
    if estimate is None:
        return {"score": None, "ci": None, "se": None, "n": 0}
    return {
        "score": estimate.mean,
        "ci": estimate.ci and list(estimate.ci),
        "se": estimate.se,
        "n": estimate.n,
    }
