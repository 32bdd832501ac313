"""The items x runs matrix, aggregated into a grid of bounded size."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from evaldash.analysis.item_states import STATES
from evaldash.analysis.items import ItemReport
from evaldash.model.arrays import FloatArray, IntArray
from evaldash.model.metric import Status

MAX_ROWS = 72
MAX_COLUMNS = 200


@dataclass(frozen=True)
class StateBand:
    """The rows of the grid that hold the items in one state."""

    state: str
    n_items: int
    rows: range


@dataclass(frozen=True, eq=False)
class Heatmap:
    """Row `r` aggregates the items from `item_edges[r]` to the next edge, and each column likewise runs."""

    failure_fraction: FloatArray  # the fraction of a cell's scored results that failed; NaN where it has none
    error_fraction: (
        FloatArray  # where errors outnumber a cell's scored results, their fraction of both; else NaN
    )
    item_edges: IntArray  # indices into the selected items
    run_edges: IntArray  # rows of the history
    bands: list[StateBand]


def build_heatmap(report: ItemReport, columns: IntArray, rows: slice) -> Heatmap:
    """Return the heatmap of part of a history.

    Args:
        report: The history and its items' states.
        columns: The history's columns to show, in the report's order. Must not be empty.
        rows: The history's rows to show. Must not be empty.
    """
    history = report.history
    bands = _allocate_bands(np.bincount(report.states.state[columns], minlength=len(STATES)))
    row_sizes = [size for band in bands for size in np.diff(_split_evenly(band.n_items, len(band.rows)))]
    item_edges = np.cumsum([0, *row_sizes])
    run_count = rows.stop - rows.start
    run_edges = rows.start + _split_evenly(run_count, min(run_count, MAX_COLUMNS))

    counts = np.zeros((3, len(row_sizes), len(run_edges) - 1), np.float32)  # passes, failures and errors
    for grid_column, (start, stop) in enumerate(pairwise(run_edges)):
        passed, failed = history.metric.classify_scores(history.values[start:stop])
        errored = history.status[start:stop] == Status.ERROR.value
        for grid, mask in zip(counts, (passed, failed, errored), strict=True):
            item_counts = mask.sum(axis=0, dtype=np.uint16)[columns]
            grid[:, grid_column] = np.add.reduceat(item_counts, item_edges[:-1], dtype=np.uint32)
    pass_counts, failure_counts, error_counts = counts
    scored_counts = pass_counts + failure_counts
    return Heatmap(
        failure_fraction=failure_counts / np.where(scored_counts, scored_counts, np.nan),
        error_fraction=error_counts
        / np.where(error_counts > scored_counts, error_counts + scored_counts, np.nan),
        item_edges=item_edges,
        run_edges=run_edges,
        bands=bands,
    )


def _allocate_bands(item_counts: IntArray) -> list[StateBand]:
    """Divide the grid's rows equally among the states, so that a few broken items remain visible.

    A state with fewer items than its allocation leaves the surplus rows to the larger states.
    """
    heights = np.zeros_like(item_counts)
    remaining_rows = MAX_ROWS
    for rank, state in enumerate(np.argsort(item_counts)):
        heights[state] = min(item_counts[state], remaining_rows // (len(item_counts) - rank))
        remaining_rows -= heights[state]
    ends = heights.cumsum().tolist()
    return [
        StateBand(state, count, range(end - height, end))
        for state, count, height, end in zip(
            STATES, item_counts.tolist(), heights.tolist(), ends, strict=True
        )
        if count
    ]


def _split_evenly(total: int, part_count: int) -> IntArray:
    """Return the edges that split `range(total)` into `part_count` parts of nearly equal size."""
    return np.arange(part_count + 1) * total // part_count
