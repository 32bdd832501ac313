"""An item's repeats in one run, with their inputs, outputs and other texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaldash.model.arrays import find_indices
from evaldash.model.metric import Metric, Status
from evaldash.model.run import DETAIL_KEYS, TEXT_COLUMNS, Run


@dataclass(frozen=True)
class Attempt:
    repeat: int
    status: str  # ok, error or skipped
    score: float | None  # None unless the status is ok
    input: str | None = None
    expected: str | None = None
    output: str | None = None
    explanation: str | None = None
    error: str | None = None

    def is_passing(self, metric: Metric) -> bool | None:
        """Return whether the score passes, or None if there is no score or `metric` has no threshold."""
        passed, failed = metric.classify_scores(np.array([self.score], float))
        return bool(passed[0]) if passed[0] or failed[0] else None


def select_representative_attempt(
    metric: Metric, repeats: Sequence[Attempt], *, worst: bool
) -> Attempt | None:
    """Return the scored repeat with the worst score (or the best), or the first if none is scored."""
    sign = metric.sign if worst else -metric.sign
    return min(
        repeats, key=lambda attempt: (attempt.score is None, sign * (attempt.score or 0)), default=None
    )


def read_attempts(run: Run, metric: str, item_ids: Sequence[str]) -> dict[str, list[Attempt]]:
    """Return the repeats of each of `item_ids` on `metric`. An absent or holdout item has none."""
    attempts_by_item: dict[str, list[Attempt]] = {item_id: [] for item_id in item_ids}
    if metric not in run.results:
        return attempts_by_item
    requested_ids = pa.array(list(attempts_by_item), pa.string())
    results = run.results[metric]
    is_visible = (find_indices(run.items.ids, requested_ids) >= 0) & ~run.items.holdout
    rows = np.flatnonzero(is_visible[results.item_index])
    texts = _read_texts(run, metric, requested_ids)
    for item_id, repeat, status, score in zip(
        run.items.ids.take(results.item_index[rows]).to_pylist(),
        results.repeat[rows].tolist(),
        results.status[rows].tolist(),
        results.score[rows].tolist(),
        strict=True,
    ):
        is_scored = status == Status.OK and not np.isnan(score)
        attempt = Attempt(
            repeat=repeat,
            status=Status(status).name.lower(),
            score=score if is_scored else None,
            **texts.get((item_id, repeat), {}),
        )
        attempts_by_item[item_id].append(attempt)
    return attempts_by_item


def _read_texts(run: Run, metric: str, item_ids: Any) -> dict[tuple[str, int], dict[str, str]]:
    """Return the texts by item id and repeat. Another metric's row supplies any but the explanation."""
    text_columns = [name for name in TEXT_COLUMNS if name in run.info.columns]
    if not text_columns:
        return {}
    key_columns = [name for name in DETAIL_KEYS if name in run.info.columns]
    table = run.read_details([*key_columns, *text_columns])
    texts_by_attempt: dict[tuple[str, int], dict[str, str]] = {}
    for row in table.filter(pc.is_in(table["item_id"].cast(pa.string()), item_ids)).to_pylist():
        texts = texts_by_attempt.setdefault((row["item_id"], row.get("repeat") or 0), {})
        is_requested_metric = row.get("metric") in (None, metric)
        for name in text_columns:
            is_fallback = name not in texts and name != "explanation"
            if row[name] is not None and (is_requested_metric or is_fallback):
                texts[name] = row[name]
    return texts_by_attempt
