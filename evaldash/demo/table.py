"""Simulation helpers for both demo suites, and conversion to the long-format table that `ingest` reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from evaldash.demo.schedule import Schedule
from evaldash.model.arrays import BoolArray, FloatArray, IntArray, take_strings

_ERROR_MESSAGES = ("429 Too Many Requests: rate limit reached", "Timed out after 30 s waiting for the model")
_ERROR_RATE = 0.0002
_LABEL_NAMES = ("model", "commit", "branch", "pull_request", "note")
_NEW_MODEL_RESOURCE_FACTOR = 0.55  # of the old model's cost and latency


@dataclass(frozen=True, kw_only=True)
class SimulatedSuite:
    """One suite's results. Arrays are runs x items x repeats unless noted."""

    schedule: Schedule
    provenance: dict[str, list[str]]  # a value for each run
    item_columns: dict[str, list[Any]]
    is_present: BoolArray  # runs x items
    outputs: list[list[str]]  # each item's possible outputs
    output_indices: IntArray
    scores: dict[str, FloatArray]  # by metric
    explanations: dict[str, list[str]]  # each metric's possible grader explanations
    explanation_indices: IntArray
    cost: FloatArray
    latency: FloatArray


class ItemAllocator:
    """Assigns random, disjoint sets of items to the injected events."""

    def __init__(self, buckets: list[str], rng: np.random.Generator) -> None:
        self._buckets = np.array(buckets)
        self._rng = rng
        self._is_available = np.ones(len(buckets), bool)

    def take_items(self, count: int, *buckets: str) -> BoolArray:
        """Return a mask of `count` items from `buckets` that no earlier call returned."""
        candidates = np.flatnonzero(self._is_available & np.isin(self._buckets, buckets))
        mask = np.zeros_like(self._is_available)
        mask[self._rng.choice(candidates, count, replace=False)] = True
        self._is_available &= ~mask
        return mask


def simulate_resources(
    schedule: Schedule, shape: tuple[int, ...], rng: np.random.Generator, *, cost: float, latency: float
) -> tuple[FloatArray, FloatArray]:
    """Return log-normal costs and latencies of `shape`, with old-model medians `cost` and `latency`."""
    run_count, item_count, _ = shape
    model_factor = np.where(schedule.uses_new_model, _NEW_MODEL_RESOURCE_FACTOR, 1)[:, :, None]
    size_factor = rng.lognormal(0, 0.3, (1, item_count, 1)) * model_factor
    load_factor = rng.lognormal(0, 0.05, (run_count, 1, 1))
    costs = cost * size_factor * rng.lognormal(0, 0.08, shape)
    latencies = latency * size_factor * load_factor * rng.lognormal(0, 0.2, shape)
    return costs, latencies


def build_results_table(name: str, suite: SimulatedSuite, rng: np.random.Generator) -> pa.Table:
    """Return a row for each run, item, repeat and metric of `suite`, with a few attempts as errors."""
    indices = np.nonzero(np.broadcast_to(suite.is_present[:, :, None], suite.output_indices.shape))
    run_indices, item_indices, repeat_indices = indices
    attempt_count = len(run_indices)
    is_error = rng.random(attempt_count) < _ERROR_RATE

    def take_texts(texts: Any, text_indices: IntArray) -> pa.Array:
        """Return `texts` at `text_indices`, with null for an attempt that errored."""
        return take_strings(pa.array(texts), np.where(is_error, -1, text_indices))

    schedule = suite.schedule
    run_columns = {
        "run_id": schedule.run_ids,
        "timestamp": schedule.timestamps,
        **{label: [labels.get(label) for labels in schedule.labels] for label in _LABEL_NAMES},
        **suite.provenance,
    }
    error_indices = np.where(is_error, item_indices % len(_ERROR_MESSAGES), -1)
    flat_output_indices = item_indices * len(suite.outputs[0]) + suite.output_indices[indices]
    attempt_columns = {
        "suite": pa.repeat(name, attempt_count),
        **{column: pa.array(values).take(run_indices) for column, values in run_columns.items()},
        **{column: pa.array(values).take(item_indices) for column, values in suite.item_columns.items()},
        **({"repeat": repeat_indices} if repeat_indices.any() else {}),
        "status": pa.array(["ok", "error"]).take(is_error.astype(int)),
        "error": take_strings(pa.array(_ERROR_MESSAGES), error_indices),
        "output": take_texts(np.ravel(suite.outputs), flat_output_indices),
        "cost": pa.array(suite.cost[indices].round(6), mask=is_error),
        "latency": pa.array(suite.latency[indices].round(3), mask=is_error),
    }
    return pa.concat_tables(
        pa.table(
            {
                **attempt_columns,
                "metric": pa.repeat(metric, attempt_count),
                "score": pa.array(scores[indices].astype(float), mask=is_error),
                "explanation": take_texts(suite.explanations[metric], suite.explanation_indices[indices]),
            }
        )
        for metric, scores in suite.scores.items()
    )
