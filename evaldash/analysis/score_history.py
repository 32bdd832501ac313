"""A run's scores with those of earlier runs: the input of planning, sampling and the sequential test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from evaldash.analysis.comparison import compare_snapshots
from evaldash.analysis.history import History
from evaldash.analysis.reference import select_reference_window
from evaldash.errors import InputError
from evaldash.model.arrays import StringArray, find_indices, take_values
from evaldash.model.metric import Metric, merge_metrics
from evaldash.model.run import Run
from evaldash.model.snapshot import Snapshot
from evaldash.stats.validation import FloatArray


@dataclass(frozen=True, eq=False)
class ScoreHistory:
    snapshot: Snapshot  # of the run; holdout items are left out
    metric: Metric
    values: FloatArray  # runs x the snapshot's items, higher is better; the last row is the run itself


def load_score_history(
    run: Run, history: History | None, *, metric: Metric, by: str, holdout_ids: Sequence[StringArray]
) -> ScoreHistory:
    """Return the scores of `run` and of its reference runs in `history`, without `holdout_ids`."""
    snapshot = run.to_snapshot(by, holdout_ids=pa.concat_arrays([run.holdout_ids, *holdout_ids]))
    if not len(snapshot.items):
        raise InputError(f"Every item of run {run.info.run_id!r} is in the locked holdout.")
    values = snapshot.scores[metric.name].value[None]
    if history and (reference := select_reference_window(history, run.info)):
        metric = merge_metrics([history.metric, metric])
        # A trial or incomplete run says little about the suite's noise.
        rows = [
            row
            for row, run_id in enumerate(reference.run_ids[:-1])
            if history.roles[run_id].is_representative
        ]
        # The history is float32, and an unchanged score must compare equal to it.
        values = np.concatenate([reference.align_scores(snapshot.items.ids)[rows], values], dtype=np.float32)
    return ScoreHistory(snapshot, metric, metric.sign * values.astype(np.float64))


def replace_history_with_reruns(history: ScoreHistory, reruns: Sequence[Run]) -> ScoreHistory:
    """Return `history` with `reruns`, which are runs of one unchanged system, in place of its earlier runs.

    Raises:
        InputError: If a rerun is not comparable with the last run of `history`.
    """
    latest = history.snapshot
    metric_name = history.metric.name
    rows = []
    for run in reruns:
        snapshot = run.to_snapshot()
        if reason := compare_snapshots(snapshot, latest, metric_name).incomparability_reason:
            raise InputError(
                f"Runs {run.info.run_id!r} and {latest.info.run_id!r} cannot be compared: {reason}."
            )
        indices = find_indices(latest.items.ids, snapshot.items.ids)
        rows.append(take_values(snapshot.scores[metric_name].value, indices, np.nan))
    rows.append(latest.scores[metric_name].value)
    metric = merge_metrics([*(run.info.metrics[metric_name] for run in reruns), history.metric])
    return ScoreHistory(latest, metric, metric.sign * np.array(rows))
