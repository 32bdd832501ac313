"""Removal of failed attempts that a later row of the same file retried successfully."""

from typing import Any

import numpy as np
from msgspec import structs

from evaldash.model.arrays import BoolArray, IntArray
from evaldash.model.metric import Status
from evaldash.model.scores import select_surplus_rows
from evaldash.readers.columns import combine_keys, mark_group_starts
from evaldash.readers.validation import MetricColumn, UnvalidatedRun


def drop_retried_rows(run: UnvalidatedRun) -> tuple[UnvalidatedRun, int]:
    """Return `run` without the error and skipped rows that were retried, and the number of those rows.

    A row is retried if a later row has a score for the same item, metric and explicit repeat number.
    Without repeat numbers a later row may also be the item's next repeat, so an item keeps as many rows
    as the run's median item has scores.
    """
    is_failed, is_scored = _classify_rows(run)
    if not (is_failed.any() and is_scored.any()):
        return run, 0
    retried_rows = _find_retried_rows(run, is_failed, is_scored)
    if not len(retried_rows):
        return run, 0
    if run.holdout is not None:  # The flag applies to the item, and only a dropped row may carry it.
        item_codes = run.keys["item_id"].codes
        run = structs.replace(run, holdout=np.isin(item_codes, item_codes[run.holdout]))
    kept_rows = np.delete(np.arange(len(is_failed)), retried_rows)
    return _take_rows(run, kept_rows), len(retried_rows)


def _classify_rows(run: UnvalidatedRun) -> tuple[BoolArray, BoolArray]:
    """Return masks of the failed and of the scored rows, by the primary metric or by the row's own metric."""
    primary = run.scores[run.info.primary]
    status, values = primary.status, primary.values
    if "metric" in run.keys:
        for metric in run.scores.values():
            if metric.present is not None:
                status = np.where(metric.present, metric.status, status)
                values = np.where(metric.present, metric.values, values)
    is_failed = status != Status.OK.value
    return is_failed, ~is_failed & ~np.isnan(values)


def _find_retried_rows(run: UnvalidatedRun, is_failed: BoolArray, is_scored: BoolArray) -> IntArray:
    key_parts = [run.keys[name].codes for name in ("item_id", "metric") if name in run.keys]
    if run.repeat is not None:
        key_parts.append(run.repeat)
    key = combine_keys(key_parts)

    # From here on, rows are grouped by key and are in file order within a group.
    order = np.argsort(key, kind="stable")
    is_group_start = mark_group_starts(key[order])
    if is_group_start.all():
        return order[:0]
    group_starts = np.flatnonzero(is_group_start)
    group = is_group_start.cumsum() - 1
    positions = np.arange(len(order))
    is_failed, is_scored = is_failed[order], is_scored[order]

    last_scored_position = np.maximum.reduceat(np.where(is_scored, positions, -1), group_starts)
    is_superseded = is_failed & (positions < last_scored_position[group])

    return order[select_surplus_rows(group, is_scored, is_superseded)]


def _take_rows(run: UnvalidatedRun, rows: IntArray) -> UnvalidatedRun:
    def take(values: Any) -> Any:
        return None if values is None else values[rows]

    return structs.replace(
        run,
        describe_row=lambda row: run.describe_row(int(rows[row])),
        keys={name: column.take(rows) for name, column in run.keys.items()},
        details={name: column.take(rows) for name, column in run.details.items()},
        scores={
            name: MetricColumn(metric.values[rows], metric.status[rows], take(metric.present))
            for name, metric in run.scores.items()
        },
        repeat=take(run.repeat),
        holdout=take(run.holdout),
        weight=take(run.weight),
    )
