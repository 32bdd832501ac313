"""A run with its results."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from evaldash.errors import NotFoundError, suggest_name
from evaldash.model.arrays import StringArray, find_indices, take_strings, update_digest
from evaldash.model.items import Items
from evaldash.model.metric import Status, infer_scale
from evaldash.model.run_info import MetricSummary, RunInfo, format_timestamp
from evaldash.model.scores import Results, Scores, reduce_repeats
from evaldash.model.snapshot import Snapshot

# A run's details are an Arrow table with one row per source row, ordered by item and then by repeat.
# These columns identify a row (`metric` only if the source has one row per metric). All others are text.
DETAIL_KEYS = ("item_id", "repeat", "metric")
TEXT_COLUMNS = ("input", "expected", "output", "explanation", "error")


@dataclass(frozen=True, eq=False)
class Run:
    """One execution of a suite: its metadata, its items and its results by metric."""

    info: RunInfo
    items: Items
    results: Mapping[str, Results]
    read_details: Callable[[list[str]], Any]  # reads the named detail columns, on demand, as an Arrow table
    import_notes: tuple[str, ...] = ()  # the reader's notes, if the run was just read from a file

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """One score per item, by metric."""
        return {
            name: reduce_repeats(results, len(self.items), self.info.metrics[name].reducer)
            for name, results in self.results.items()
        }

    @property
    def details(self) -> Any | None:
        """All detail columns as an Arrow table, or None if the run has none."""
        return self.read_details(list(self.info.columns)) if self.info.columns else None

    def has_column(self, column: str) -> bool:
        """Return whether `column` is an item column or a label of the run."""
        is_cluster = column == "cluster" and self.items.cluster is not None
        return is_cluster or column in ("bucket", *self.info.columns, *self.info.labels)

    def get_column(self, name: str) -> StringArray:
        """Return each item's value in the column `name`, taken from the item's first row.

        Raises:
            NotFoundError: If the run has no such column or label.
        """
        if name == "bucket":
            return self.items.bucket
        if name == "cluster" and self.items.cluster is not None:
            return self.items.cluster
        if name in self.info.columns and name != "repeat":
            table = self.read_details(list(dict.fromkeys(["item_id", name])))
            ids, values = (table[key].cast(pa.string()).combine_chunks() for key in ("item_id", name))
            return take_strings(values, find_indices(self.items.ids, ids))
        if name in self.info.labels:
            return pa.repeat(self.info.labels[name], len(self.items))
        suggestion = suggest_name(name, ["bucket", *list_item_columns(self.info)])
        raise NotFoundError(f"Run {self.info.run_id!r} has no column {name!r}. {suggestion}")

    def to_snapshot(
        self, by: str = "bucket", cluster: str | None = None, *, holdout_ids: StringArray | None = None
    ) -> Snapshot:
        """Return the run's per-item scores, with its holdout items aggregated.

        Args:
            by: The column that defines the buckets.
            cluster: The column that defines clusters of correlated items.
            holdout_ids: Items to treat as holdout, besides those that this run marks.
        """
        items = replace(self.items, bucket=self.get_column(by))
        if cluster:
            items = replace(items, cluster=self.get_column(cluster))
        holdout = items.holdout
        if holdout_ids is not None and len(holdout_ids):
            holdout = holdout | (find_indices(items.ids, holdout_ids) >= 0)
        return Snapshot(self.info, items, self.scores).aggregate_holdout(holdout)

    @property
    def holdout_ids(self) -> StringArray:
        """The ids of the holdout items."""
        return self.items.ids.filter(self.items.holdout)


def list_item_columns(info: RunInfo) -> list[str]:
    """Return the names of the run's item label columns. Any of them can define the buckets."""
    return [name for name in info.columns if name not in DETAIL_KEYS + TEXT_COLUMNS]


def create_run(
    info: RunInfo,
    items: Items,
    results: Mapping[str, Results],
    details: Any | None = None,
    *,
    has_timestamp: bool = True,
) -> Run:
    """Return a run with its metric scales, summaries, counts and content hash computed.

    Args:
        info: The run's metadata. Its derived fields are overwritten.
        items: The validated items.
        results: The validated results, by metric.
        details: The Arrow table of texts and item labels.
        has_timestamp: False if `info.timestamp` is only the import time, which the content hash must ignore.
    """
    info = replace(info, sample=info.sample or items.weight is not None)
    metrics = {}
    scores = {}
    for name, metric_results in results.items():
        scale = infer_scale(name, metric_results.score[metric_results.is_scored])
        metrics[name] = replace(info.metrics[name], scale=scale)
        scores[name] = reduce_repeats(metric_results, len(items), metrics[name].reducer)
    status_counts = np.bincount(scores[info.primary].status, minlength=len(Status))
    info = replace(
        info,
        metrics=metrics,
        summaries={name: _summarize_scores(scores[name], items) for name in results},
        content_hash=_compute_content_hash(info, items, results, details, has_timestamp=has_timestamp),
        items_hash=items.digest,
        n_items=len(items),
        n_errors=int(status_counts[Status.ERROR]),
        n_skipped=int(status_counts[Status.SKIPPED]),
        n_unscored=int(status_counts[Status.UNSCORED]),
        columns=() if details is None else tuple(details.column_names),
    )
    return Run(info, items, results, lambda names: details.select(names))  # type: ignore[union-attr]


def _summarize_scores(scores: Scores, items: Items) -> MetricSummary:
    is_scored = scores.status == Status.OK.value
    values = scores.value[is_scored]
    if not len(values):
        return MetricSummary(n=0, mean=None, median=None)
    weights = None if items.weight is None else items.weight[is_scored]
    # np.median would import numpy.ma, which adds to the gate's start-up time.
    middle_values = np.sort(values)[[(len(values) - 1) // 2, len(values) // 2]]
    return MetricSummary(
        n=len(values), mean=float(np.average(values, weights=weights)), median=float(middle_values.mean())
    )


def _compute_content_hash(
    info: RunInfo, items: Items, results: Mapping[str, Results], details: Any | None, *, has_timestamp: bool
) -> str:
    """Return a hash of the run's content. It does not depend on the file's name, format or row order."""
    metric_settings = {
        name: (metric.higher_is_better, metric.threshold, metric.reducer)
        for name, metric in info.metrics.items()
    }
    header = [
        format_timestamp(info.timestamp) if has_timestamp else None,
        info.system,
        info.labels,
        info.provenance,
        metric_settings,
        info.primary,
        items.digest,
    ]
    digest = hashlib.sha256(json.dumps([header, info.finished, info.sample], sort_keys=True).encode())
    for name in sorted(results):
        rows = results[name]
        digest.update(rows.item_index.astype("<i4").data)
        digest.update(rows.repeat.astype("<i4").data)
        digest.update(rows.status.astype("i1").data)
        # NaN has many bit patterns and zero has two, so both are normalized.
        digest.update(np.where(np.isnan(rows.score), np.inf, rows.score + 0.0).astype("<f8").data)
    if details is not None:
        for name in sorted(set(details.column_names) - set(DETAIL_KEYS)):
            digest.update(name.encode())
            update_digest(digest, details[name])
    return digest.hexdigest()[:32]
