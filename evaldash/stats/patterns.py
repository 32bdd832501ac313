"""Searching many binary features for those that go with a change, with family-wise error control.

Every p-value has a closed form and every correction is a union bound, so no result depends on a random seed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

lazy from evaldash.stats import special

type BoolArray = NDArray[np.bool_]
type IntArray = NDArray[np.integer[Any]]
type FloatArray = NDArray[np.floating[Any]]

MIN_SUPPORT = 5  # a sign test on fewer items cannot reach 0.05
MIN_P_VALUE = 1e-300  # replaces a p-value that underflows
MAX_SLICES = 8
MAX_PAIRED_FEATURES = 384  # pairs are formed from this many of the most enriched features
MAX_DENSE_CELLS = 20_000_000  # bounds the items x features matrix that counts the pairs (80 MB)


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureMatrix:
    """A sparse boolean matrix of items by features, as distinct coordinates sorted by feature."""

    item_indices: IntArray
    feature_indices: IntArray
    item_count: int
    feature_count: int

    @classmethod
    def from_keys(cls, item_indices: IntArray, keys: IntArray, item_count: int) -> tuple[Self, IntArray]:
        """Return the matrix of the keys that at least `MIN_SUPPORT` items have, and each feature's key.

        Args:
            item_indices: The item of each occurrence. An item may have a key several times.
            keys: The non-negative key of each occurrence.
            item_count: The number of items.
        """
        item_bits = item_count.bit_length()
        cells = np.sort(keys.astype(np.int64) << item_bits | item_indices)
        cells = cells[_mark_run_starts(cells)]
        cell_keys = cells >> item_bits
        starts = np.flatnonzero(_mark_run_starts(cell_keys))
        supports = np.diff(starts, append=len(cells))
        is_frequent = supports >= MIN_SUPPORT
        feature_count = int(is_frequent.sum())
        matrix = cls(
            item_indices=cells[np.repeat(is_frequent, supports)] & ((1 << item_bits) - 1),
            feature_indices=np.repeat(np.arange(feature_count), supports[is_frequent]),
            item_count=item_count,
            feature_count=feature_count,
        )
        return matrix, cell_keys[starts[is_frequent]]

    @classmethod
    def from_masks(cls, masks: Sequence[BoolArray], item_count: int) -> Self:
        """Return the matrix with one feature for each of `masks`."""
        feature_indices, item_indices = np.nonzero(np.reshape(masks, (len(masks), item_count)))
        return cls(
            item_indices=item_indices,
            feature_indices=feature_indices,
            item_count=item_count,
            feature_count=len(masks),
        )

    @classmethod
    def concatenate(cls, matrices: Sequence[Self]) -> Self:
        """Return the features of all `matrices`, in order. They must describe the same items."""
        offsets = np.cumsum([0, *(matrix.feature_count for matrix in matrices)])
        return cls(
            item_indices=np.concatenate([matrix.item_indices for matrix in matrices]),
            feature_indices=np.concatenate(
                [matrix.feature_indices + offsets[index] for index, matrix in enumerate(matrices)]
            ),
            item_count=matrices[0].item_count,
            feature_count=int(offsets[-1]),
        )

    def count_items(self, mask: BoolArray) -> IntArray:
        """Return, for each feature, how many of the items in `mask` have it."""
        return np.bincount(self.feature_indices[mask[self.item_indices]], minlength=self.feature_count)

    def get_mask(self, feature: int) -> BoolArray:
        """Return the mask of the items that have `feature`."""
        start, end = np.searchsorted(self.feature_indices, [feature, feature + 1])
        mask = np.zeros(self.item_count, bool)
        mask[self.item_indices[start:end]] = True
        return mask

    def hash_features(self) -> FloatArray:
        """Return a number for each feature that is equal for features with the same items."""
        item_hashes = np.random.default_rng(0).random(self.item_count)
        return np.bincount(self.feature_indices, item_hashes[self.item_indices], self.feature_count)


@dataclass(frozen=True, eq=False, kw_only=True)
class Slice:
    """The items that have one feature, or both features of a pair."""

    features: tuple[int, ...]
    mask: BoolArray
    p_value: float  # of the enrichment, corrected for `hypothesis_count`
    hypothesis_count: int  # the Bonferroni factor


def compute_sign_p_values(successes: IntArray, failures: IntArray, *, mid_p: bool = False) -> FloatArray:
    """Return the one-sided exact or mid p-values of `successes` against `failures` under a fair coin."""
    trial_counts = successes + failures
    p_values: FloatArray = special.bdtr(failures, trial_counts, 0.5)
    if mid_p:
        p_values -= np.exp(_log_binomial(trial_counts, failures) - trial_counts * math.log(2)) / 2
    return np.maximum(p_values, MIN_P_VALUE)


def correct_sign_tests(
    successes: IntArray, failures: IntArray, hashes: FloatArray | None = None, *, mid_p: bool = False
) -> FloatArray:
    """Return the p-values of a family of sign tests, corrected with the discrete Bonferroni bound.

    A p-value p becomes the sum, over all tests, of the probability that the test gives p or less under its
    null hypothesis (Westfall and Wolfinger 1997). A test with too few trials to reach p adds nothing.

    Args:
        successes: Each test's count in the direction of the alternative.
        failures: Each test's count in the opposite direction.
        hashes: Tests with an equal hash are the same test, and count once.
        mid_p: Use mid p-values, which are less conservative but do not guarantee the bound.
    """
    trial_counts = successes + failures
    if hashes is not None:
        trial_counts = trial_counts[np.unique(hashes, return_index=True)[1]]
    p_values, inverse = np.unique(
        compute_sign_p_values(successes, failures, mid_p=mid_p), return_inverse=True
    )
    bounds = np.zeros(len(p_values))
    for trial_count, test_count in zip(*np.unique(trial_counts, return_counts=True), strict=True):
        possible_failures = np.arange(trial_count + 1)
        levels = compute_sign_p_values(trial_count - possible_failures, possible_failures, mid_p=mid_p)
        attainable = np.append(0, np.maximum.accumulate(levels))
        bounds += test_count * attainable[np.searchsorted(attainable, p_values * (1 + 1e-9), "right") - 1]
    return np.minimum(bounds, 1)[inverse]


def compute_fisher_log_p_value(
    case_hits: int, control_hits: int, case_count: int, control_count: int
) -> float:
    """Return the log of Fisher's one-sided exact p-value that a feature is more frequent among the cases."""
    hit_count = case_hits + control_hits
    tail = np.arange(case_hits, min(hit_count, case_count) + 1)
    log_terms = _log_binomial(case_count, tail) + _log_binomial(control_count, hit_count - tail)
    return float(np.logaddexp.reduce(log_terms) - _log_binomial(case_count + control_count, hit_count))


def find_slices(
    matrix: FeatureMatrix, is_case: BoolArray, is_control: BoolArray, alpha: float
) -> list[Slice]:
    """Return the features and pairs of features that are enriched among the cases, most significant first.

    After each slice, its items are removed and the search repeats, so no slice restates an earlier one.
    Single features and pairs each get half of `alpha`. The correction counts every possible pair, although
    only the promising ones are evaluated.

    Args:
        matrix: The features.
        is_case: The items to characterize.
        is_control: The items to contrast them with.
        alpha: The family-wise error rate.
    """
    slices: list[Slice] = []
    while len(slices) < MAX_SLICES and is_case.sum() >= MIN_SUPPORT and is_control.any():
        best = _find_best_slice(matrix, is_case, is_control)
        if best is None or best.p_value > alpha:
            break
        slices.append(best)
        is_case = is_case & ~best.mask
        is_control = is_control & ~best.mask
    return slices


def find_two_class_threshold(values: FloatArray) -> float:
    """Return the least value of the upper class in the split with most between-class variance (Otsu 1979)."""
    ordered = np.sort(values)
    if len(ordered) < 2:
        return float(ordered.sum())
    lower_counts = np.arange(1, len(ordered))
    lower_deviations = np.cumsum(ordered - ordered.mean())[:-1]
    variances = lower_deviations**2 / (lower_counts * (len(ordered) - lower_counts))
    return float(ordered[np.argmax(variances) + 1])


def _find_best_slice(matrix: FeatureMatrix, is_case: BoolArray, is_control: BoolArray) -> Slice | None:
    """Return the best feature or the best pair, whichever has the lower corrected p-value."""
    totals = int(is_case.sum()), int(is_control.sum())
    case_hits = matrix.count_items(is_case)
    control_hits = matrix.count_items(is_control)
    ratios = _compute_log_likelihood_ratios(case_hits, control_hits, *totals)
    if not ratios.any():
        return None
    feature_count = int((case_hits + control_hits >= MIN_SUPPORT).sum())
    enriched_count = int(np.count_nonzero(ratios))
    paired_count = min(MAX_PAIRED_FEATURES, MAX_DENSE_CELLS // matrix.item_count, enriched_count)
    ranking = np.argsort(-ratios, kind="stable")
    contenders: list[tuple[tuple[int, ...], int]] = [((int(ranking[0]),), 2 * feature_count)]
    if paired_count > 1:
        pair = _find_best_pair(matrix, ranking[:paired_count], is_case, is_control)
        contenders.append((pair, 2 * math.comb(feature_count, 2)))

    scored = []
    for features, hypothesis_count in contenders:
        mask = np.logical_and.reduce([matrix.get_mask(feature) for feature in features])
        hits = int((mask & is_case).sum()), int((mask & is_control).sum())
        log_p_value = compute_fisher_log_p_value(*hits, *totals) + math.log(hypothesis_count)
        p_value = max(math.exp(min(log_p_value, 0)), MIN_P_VALUE)
        contender = Slice(features=features, mask=mask, p_value=p_value, hypothesis_count=hypothesis_count)
        scored.append((log_p_value, contender))
    return min(scored, key=lambda entry: entry[0])[1]


def _find_best_pair(
    matrix: FeatureMatrix, features: IntArray, is_case: BoolArray, is_control: BoolArray
) -> tuple[int, int]:
    """Return the two of `features` whose conjunction has the highest likelihood ratio."""
    dense = np.array([matrix.get_mask(feature) for feature in features])
    first, second = np.triu_indices(len(features), 1)

    def count_pairs(mask: BoolArray) -> IntArray:
        selected = dense.compress(mask, axis=1).astype(np.float32)
        return np.asarray((selected @ selected.T)[first, second], np.int64)

    ratios = _compute_log_likelihood_ratios(
        count_pairs(is_case), count_pairs(is_control), int(is_case.sum()), int(is_control.sum())
    )
    best = np.argmax(ratios)
    return int(features[first[best]]), int(features[second[best]])


def _compute_log_likelihood_ratios(
    case_hits: IntArray, control_hits: IntArray, case_count: int, control_count: int
) -> FloatArray:
    """Return half the G statistic of each feature's 2x2 table; 0 if it is rare or not enriched in cases."""
    total = case_count + control_count
    counts = np.arange(total + 1)
    x_log_x = counts * np.log(np.maximum(counts, 1))
    hits = case_hits + control_hits
    cells = x_log_x[case_hits] + x_log_x[case_count - case_hits]
    cells += x_log_x[control_hits] + x_log_x[control_count - control_hits]
    margins = x_log_x[hits] + x_log_x[total - hits] + x_log_x[case_count] + x_log_x[control_count]
    is_enriched = (case_hits >= MIN_SUPPORT) & (case_hits * control_count > control_hits * case_count)
    ratios: FloatArray = np.where(is_enriched, cells - margins + x_log_x[total], 0)
    return ratios


def _log_binomial(total: Any, chosen: Any) -> Any:
    return special.gammaln(total + 1) - special.gammaln(chosen + 1) - special.gammaln(total - chosen + 1)


def _mark_run_starts(sorted_values: IntArray) -> BoolArray:
    is_start = np.ones(len(sorted_values), bool)
    is_start[1:] = sorted_values[1:] != sorted_values[:-1]
    return is_start
