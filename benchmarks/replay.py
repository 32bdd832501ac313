"""The history test on a real history: each run against its predecessors, in true and in shuffled order."""

import tempfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

import evaldash
from benchmarks.trials import compute_p_values
from evaldash.analysis.reference import MAX_REFERENCE_RUNS
from evaldash.api.history import load_history
from evaldash.stats.history import MIN_REFERENCE_RUNS
from evaldash.stats.validation import FloatArray

MIN_ITEMS_PER_RUN = 5


def load_score_matrices(path: Path) -> list[FloatArray]:
    """Return runs x items primary scores for each sequence of runs of one model, without likely outages."""
    matrices = []
    with tempfile.TemporaryDirectory() as store_directory:
        store = evaldash.open_store(store_directory)
        evaldash.ingest(store, path)
        suite = store.catalog().get_suite()
        for system in suite.systems:
            history = load_history(store, suite.name, system)
            item_counts = np.count_nonzero(~np.isnan(history.values), axis=1)
            rows = [
                row
                for row, run in enumerate(history.runs)
                if item_counts[row] >= MIN_ITEMS_PER_RUN and run.run_id not in history.outages
            ]
            models = [run.labels.get("model") for run in history.runs]
            for _, model_rows in groupby(rows, key=models.__getitem__):
                matrices.append(history.values[list(model_rows)].astype(float))
    return [matrix for matrix in matrices if len(matrix) > MIN_REFERENCE_RUNS]


def estimate_item_rates(matrices: list[FloatArray]) -> tuple[float, ...]:
    """Return the pass rate of every item that has at least `MIN_REFERENCE_RUNS` scores."""
    rates = []
    for matrix in matrices:
        has_enough_scores = np.count_nonzero(~np.isnan(matrix), axis=0) >= MIN_REFERENCE_RUNS
        rates += np.nanmean(matrix[:, has_enough_scores], axis=0).tolist()
    return tuple(rates)


def replay_runs(matrices: list[FloatArray]) -> FloatArray:
    """Return one row of `compute_p_values` for every run that has enough predecessors."""
    return np.array(
        [
            compute_p_values(matrix[max(row - MAX_REFERENCE_RUNS, 0) : row], matrix[row])
            for matrix in matrices
            for row in range(MIN_REFERENCE_RUNS, len(matrix))
        ]
    )


def iter_replays(matrices: list[FloatArray], shuffle_count: int) -> Iterator[tuple[str, FloatArray]]:
    """Yield the name and p-values of each ordering of the runs.

    Shuffling runs preserves the runs that were really worse. Shuffling within items leaves only noise.
    """
    rng = np.random.default_rng(0)
    copies = matrices * shuffle_count
    yield "as run", replay_runs(matrices)
    yield "runs shuffled", replay_runs([rng.permutation(matrix) for matrix in copies])
    yield "each item shuffled", replay_runs([rng.permuted(matrix, axis=0) for matrix in copies])
