"""The items that a search compares: which regressed, improved or stayed the same, and their texts.

Each choice here treats the two runs alike. If nothing changed, a changed item is therefore as likely to have
improved as to have regressed, which is the null hypothesis of every sign test.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.history import encode_buckets
from evaldash.errors import NotFoundError, suggest_name
from evaldash.model.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    StringArray,
    find_indices,
    take_strings,
    take_values,
)
from evaldash.model.metric import TOLERANCE, Metric, Status
from evaldash.model.run import DETAIL_KEYS, Run, list_item_columns
from evaldash.model.scores import Scores
from evaldash.stats.patterns import find_two_class_threshold

_METRIC_SPECIFIC_COLUMNS = ("explanation", "error")  # never borrowed from the row of another metric


class RunTexts:
    """One run's text and label columns, with one repeat of each item of `item_ids`.

    Args:
        run: The run. None, for a baseline whose texts are unavailable, has no columns.
        metric: The compared metric.
        item_ids: The items. No other item's text is returned.
        preference: For each item, 1 selects its best repeat, -1 its worst and 0 its first.
        prefers_error: The items for which an errored repeat is selected before any other.
    """

    def __init__(
        self,
        run: Run | None,
        metric: Metric,
        item_ids: StringArray,
        preference: IntArray,
        prefers_error: BoolArray,
    ) -> None:
        self.is_available = run is not None
        self.label_columns = list_item_columns(run.info) if run else []
        self._run = run
        self._metric = metric
        self._item_ids = item_ids
        self._preference = preference
        self._prefers_error = prefers_error

    def has_column(self, column: str) -> bool:
        """Return whether the run has `column`. Import turns a column with one value into a run label."""
        return self._run is not None and column in (*self._run.info.columns, *self._run.info.labels)

    def read_column(self, column: str, indices: IntArray | None = None) -> StringArray:
        """Return the values of `column` for the items at `indices`, or for all; null where there is none."""
        if indices is None:
            indices = np.arange(len(self._item_ids))
        if self._run is None or column not in self._run.info.columns:
            label = self._run.info.labels.get(column) if self._run else None
            return pa.repeat(pa.scalar(label, pa.large_string()), len(indices))
        values = self._details[column]
        rows, item_indices, is_compared_metric = self._selected_rows
        is_usable = np.asarray(values.is_valid())[rows]
        if column in _METRIC_SPECIFIC_COLUMNS:
            is_usable &= is_compared_metric
        row_by_item = np.full(len(self._item_ids), -1)
        for mask in is_usable, is_usable & is_compared_metric:
            row_by_item[item_indices[mask]] = rows[mask]
        return take_strings(values.cast(pa.large_string()), row_by_item[indices]).combine_chunks()

    @cached_property
    def _details(self) -> pa.Table:
        assert self._run is not None
        return self._run.details

    @cached_property
    def _selected_rows(self) -> tuple[IntArray, IntArray, BoolArray]:
        """The detail rows of the selected repeats, their items, and whether each is the compared metric's."""
        keys = {
            name: self._details[name].combine_chunks()
            for name in DETAIL_KEYS
            if name in self._details.column_names
        }
        item_indices = find_indices(keys["item_id"].cast(pa.string()), self._item_ids)
        is_selected = item_indices >= 0
        if "repeat" in keys:
            repeats = np.asarray(keys["repeat"].fill_null(0))
            is_selected &= repeats == take_values(self._select_repeats(), item_indices, -1)
        is_compared_metric = np.ones(len(item_indices), bool)
        if "metric" in keys:
            is_equal = pc.equal(keys["metric"].cast(pa.string()), self._metric.name)
            is_compared_metric = np.asarray(is_equal.fill_null(True))
        rows = np.flatnonzero(is_selected)
        return rows, item_indices[rows], is_compared_metric[rows]

    def _select_repeats(self) -> IntArray:
        """Return each item's selected repeat. By default, scored repeats come first and skipped ones last."""
        assert self._run is not None
        results = self._run.results[self._metric.name]
        item_indices = find_indices(self._run.items.ids, self._item_ids)[results.item_index]
        merit = take_values(self._preference, item_indices, 0) * self._metric.sign * results.score
        is_preferred = take_values(self._prefers_error, item_indices, 0) & (results.status == Status.ERROR)
        order = np.lexsort([-merit, results.status, ~is_preferred, item_indices])
        order = order[item_indices[order] >= 0]
        selected_items, first_positions = np.unique(item_indices[order], return_index=True)
        repeats = np.full(len(self._item_ids), -1)
        repeats[selected_items] = results.repeat[order[first_positions]]
        return repeats


@dataclass(frozen=True, eq=False, kw_only=True)
class Population:
    """The non-holdout items that both runs have. Each array has one value per item."""

    ids: StringArray
    buckets: StringArray
    baseline: RunTexts
    candidate: RunTexts
    is_regressed: BoolArray  # broke, worsened markedly, or newly errored
    is_improved: BoolArray  # the same with the runs swapped
    is_stable: BoolArray  # could have regressed, and did not change
    has_error: BoolArray  # in either run; only error findings cover these items
    failed_in_baseline: BoolArray
    is_independent: BoolArray  # one item per cluster: the tests count only these
    is_pass_fail: bool  # every regressed item without an error went from passing to failing

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_changed(self) -> BoolArray:
        return self.is_regressed | self.is_improved

    @property
    def regressed_noun(self) -> str:
        """What descriptions call the regressed items that have no error."""
        adjective = "broken" if self.is_pass_fail else "regressed"
        has_errors = (self.is_regressed & self.has_error).any()
        return f"{adjective} items without an error" if has_errors else f"{adjective} items"

    @property
    def stable_noun(self) -> str:
        """What descriptions call the stable items."""
        return "still-passing items" if self.is_pass_fail else "stable items"

    def read_oriented_column(self, column: str, indices: IntArray) -> tuple[StringArray, StringArray]:
        """Return `column` for the items at `indices`, from each item's better run and from its worse run.

        For an item that did not improve, these are the baseline and the candidate.
        """
        baseline = self.baseline.read_column(column, indices)
        candidate = self.candidate.read_column(column, indices)
        is_improved = self.is_improved[indices]
        return pc.if_else(is_improved, candidate, baseline), pc.if_else(is_improved, baseline, candidate)


def build_population(
    comparison: Comparison,
    baseline: Run | None,
    candidate: Run,
    *,
    holdout_ids: StringArray,
    bucket: str | None,
    item_ids: Collection[str] | None,
) -> Population:
    """Return the population of `comparison`. `search.find_explanation` describes the arguments."""
    pairing = comparison.pairing
    metric = comparison.metric
    is_included = pairing.shared & ~pairing.edited & ~pairing.hidden
    is_included &= find_indices(pairing.ids, holdout_ids) < 0
    for run in filter(None, [baseline, candidate]):  # a comparison can impute the score of an absent item
        is_included &= find_indices(pairing.ids, run.items.ids) >= 0
    if bucket is not None:
        codes, names = encode_buckets(pairing.bucket)
        if bucket not in names:
            known_names = [name for name in names if name is not None]
            raise NotFoundError(f"There is no bucket {bucket!r}. {suggest_name(bucket, known_names)}")
        is_included &= codes == names.index(bucket)
    indices = np.flatnonzero(is_included)
    ids = pairing.ids.take(indices)
    before = comparison.scores.baseline.take(indices)
    after = comparison.scores.candidate.take(indices)

    passed_before, failed_before = metric.classify_scores(before.value)
    passes_now, fails_now = metric.classify_scores(after.value)
    is_flipped = (passed_before & fails_now) | (failed_before & passes_now)
    is_changed = is_flipped | _mark_large_changes(metric, before.value, after.value)
    direction = np.where(is_changed, np.sign(metric.sign * (after.value - before.value)), 0).astype(int)
    direction[(before.status == Status.OK) & (after.status == Status.ERROR)] = -1
    direction[(before.status == Status.ERROR) & (after.status == Status.OK)] = 1

    errored_before = (direction > 0) & _mark_counted_errors(baseline, metric, ids, before)
    errored_now = (direction < 0) & _mark_counted_errors(candidate, metric, ids, after)
    baseline_texts = RunTexts(baseline, metric, ids, -direction, errored_before)
    candidate_texts = RunTexts(candidate, metric, ids, direction, errored_now)
    has_error = errored_before | errored_now
    has_error |= (direction < 0) & _mark_non_blank(candidate_texts.read_column("error"))
    has_error |= (direction > 0) & _mark_non_blank(baseline_texts.read_column("error"))

    is_regressed = direction < 0
    if item_ids is not None:
        is_regressed &= find_indices(ids, pa.array(list(item_ids), pa.string())) >= 0
    is_stable = (before.status == Status.OK) & (after.status == Status.OK) & ~is_changed
    is_pass_fail = metric.pass_threshold is not None and not (is_changed & ~is_flipped).any()
    if is_pass_fail:
        is_stable &= passes_now
    clusters = np.arange(len(ids)) if pairing.clusters is None else pairing.clusters[indices]
    return Population(
        ids=ids,
        buckets=pairing.bucket.take(indices),
        baseline=baseline_texts,
        candidate=candidate_texts,
        is_regressed=is_regressed,
        is_improved=direction > 0,
        is_stable=is_stable,
        has_error=has_error,
        failed_in_baseline=failed_before,
        is_independent=_select_cluster_representatives(clusters, direction != 0, is_stable),
        is_pass_fail=is_pass_fail,
    )


def _mark_large_changes(metric: Metric, before: FloatArray, after: FloatArray) -> BoolArray:
    """Return the mask of the items whose absolute change is in the upper of two classes."""
    sizes = np.abs(after - before)
    magnitudes = np.abs(before) + np.abs(after)
    has_moved = sizes > TOLERANCE * magnitudes
    if metric.scale == "positive":  # cost and latency are skewed, so their changes are relative
        sizes = sizes / np.where(has_moved, magnitudes, 1)
    threshold = find_two_class_threshold(sizes[~np.isnan(sizes)])
    return has_moved & (sizes >= threshold * (1 - TOLERANCE))


def _mark_counted_errors(run: Run | None, metric: Metric, ids: StringArray, compared: Scores) -> BoolArray:
    """Return the mask of the items whose `compared` score is an error, or counts an error as a failure."""
    is_error: BoolArray = compared.status == Status.ERROR
    if run is None:
        return is_error
    results = run.results[metric.name]
    indices = find_indices(ids, run.items.ids)
    has_errored_repeat = np.isin(indices, results.item_index[results.status == Status.ERROR])
    is_imputed = ~np.isclose(run.scores[metric.name].take(indices).value, compared.value)
    return is_error | (has_errored_repeat & is_imputed)


def _mark_non_blank(texts: StringArray) -> BoolArray:
    return np.asarray(pc.match_substring_regex(texts, r"\S").fill_null(False))


def _select_cluster_representatives(
    clusters: IntArray, is_changed: BoolArray, is_stable: BoolArray
) -> BoolArray:
    """Return the mask of each cluster's first changed item, or else of its first stable one."""
    order = np.lexsort([~is_stable, ~is_changed])
    mask = np.zeros(len(clusters), bool)
    mask[order[np.unique(clusters[order], return_index=True)[1]]] = True
    return mask
