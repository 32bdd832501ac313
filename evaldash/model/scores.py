"""One metric's results in a run, and their reduction to one score per item."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from evaldash.errors import InputError
from evaldash.model.arrays import BoolArray, FloatArray, IntArray, take_values
from evaldash.model.metric import Status

type Reducer = Callable[[FloatArray], float]

_SIMPLE_REDUCERS: dict[str, Reducer] = {
    "mean": lambda scores: float(scores.mean()),
    "max": lambda scores: float(scores.max()),
    "min": lambda scores: float(scores.min()),
    "median": lambda scores: float(np.median(scores)),
    "mode": lambda scores: float(max(scores, key=scores.tolist().count)),
}


@dataclass(frozen=True, eq=False)
class Results:
    """Parallel arrays with one element per result, ordered by item and then by repeat."""

    item_index: IntArray  # into the run's items
    repeat: IntArray
    status: IntArray  # OK, ERROR or SKIPPED
    score: FloatArray  # NaN if absent; a score whose status is not OK is stored but never counted

    @property
    def is_scored(self) -> BoolArray:
        """The mask of the results whose score counts."""
        return np.asarray((self.status == Status.OK.value) & ~np.isnan(self.score))


@dataclass(frozen=True, eq=False)
class Scores:
    """Parallel arrays with one element per item."""

    value: FloatArray  # NaN unless the status is OK
    status: IntArray
    scored_count: IntArray  # the number of repeats that have a score
    repeat_count: IntArray

    def take(self, indices: IntArray) -> Scores:
        """Return the scores at `indices`. An index of -1 gives an absent item."""
        return Scores(
            take_values(self.value, indices, np.nan),
            take_values(self.status, indices, Status.ABSENT),
            take_values(self.scored_count, indices, 0),
            take_values(self.repeat_count, indices, 0),
        )


def reduce_repeats(results: Results, item_count: int, reducer: str = "mean") -> Scores:
    """Return one score per item, by applying the named `reducer` to its scored repeats in `results`.

    An item with a reduced score is OK. Otherwise an error takes precedence over a skip.
    """
    is_scored = results.is_scored
    item_indices = results.item_index[is_scored]
    scores = results.score[is_scored]
    repeat_counts = np.bincount(results.item_index, minlength=item_count)
    scored_counts = repeat_counts if is_scored.all() else np.bincount(item_indices, minlength=item_count)
    if reducer == "mean":
        with np.errstate(invalid="ignore"):
            values = np.bincount(item_indices, scores, item_count) / scored_counts
    else:
        reduce_scores = get_reducer(reducer)
        scores_by_item = np.split(scores, scored_counts.cumsum()[:-1])
        values = np.array([reduce_scores(repeats) if len(repeats) else np.nan for repeats in scores_by_item])

    statuses = np.zeros(item_count, np.int8)
    is_unscored = np.isnan(values)
    if is_unscored.any():
        statuses[:] = np.where(repeat_counts > 0, Status.UNSCORED.value, Status.ABSENT.value)
        for status in (Status.SKIPPED, Status.ERROR):
            statuses[results.item_index[results.status == status.value]] = status
        statuses[~is_unscored] = Status.OK
    return Scores(values, statuses, scored_counts, repeat_counts)


def get_reducer(name: str) -> Reducer:
    """Return the function that reduces one item's scored repeats to a score.

    Raises:
        InputError: If `name` is not a known reducer.
    """
    if name in _SIMPLE_REDUCERS:
        return _SIMPLE_REDUCERS[name]
    match = re.fullmatch(r"(at_least|pass_at|pass_all)_([1-9]\d*)", name)
    if not match:
        raise InputError(
            f"Unknown reducer {name!r}; expected {', '.join(_SIMPLE_REDUCERS)}, at_least_K, pass_at_K "
            "or pass_all_K."
        )
    return partial(_reduce_pass_count, kind=match[1], k=int(match[2]))


def _reduce_pass_count(scores: FloatArray, *, kind: str, k: int) -> float:
    """Return whether at least `k` repeats pass, or the unbiased estimate of pass@k or of pass^k."""
    repeat_count = len(scores)
    pass_count = int((scores >= 1).sum())
    if kind == "at_least":
        return float(pass_count >= k)
    if repeat_count < k:
        return math.nan
    if kind == "pass_all":
        return math.comb(pass_count, k) / math.comb(repeat_count, k)
    return 1 - math.comb(repeat_count - pass_count, k) / math.comb(repeat_count, k)


def select_surplus_rows(item_indices: IntArray, is_scored: BoolArray, is_superseded: BoolArray) -> BoolArray:
    """Return the superseded rows by which each item exceeds the median item's number of scores.

    Args:
        item_indices: Each row's item, in ascending order.
        is_scored: The rows that have a score. At least one must.
        is_superseded: The failed rows that a retry may have replaced. The earliest are selected first.
    """
    score_counts = np.bincount(item_indices[is_scored])
    surplus_row_counts = np.bincount(item_indices) - int(np.median(score_counts[score_counts > 0]))
    superseded_before = is_superseded.cumsum() - is_superseded
    rank_in_item = superseded_before - superseded_before[np.searchsorted(item_indices, item_indices)]
    return np.asarray(is_superseded & (rank_in_item < surplus_row_counts[item_indices]))
