"""Large synthetic stores for timing: `python -m benchmarks.stores DIRECTORY --items 10000 --runs 1000`.

The suite `bench` has one run per day, numbered from `run-0`. A fifth of the items are flaky, a few
change state permanently on a random day, and one bucket regresses three quarters of the way through.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from itertools import batched
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaldash.model.items import Items
from evaldash.model.metric import Metric, Status
from evaldash.model.run import Run, create_run
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Results
from evaldash.store.store import Store
from evaldash.store.writes import add_runs

FIRST_RUN_TIME = datetime(2024, 1, 1, tzinfo=UTC)
METRICS = [Metric("score"), Metric("latency", higher_is_better=False), Metric("faithfulness")]
OUTPUT_BY_OUTCOME = ["I could not find that in the manual.", "The manual covers it in its second part."]

FLAKY_FRACTION = 0.2
STABLE_PASS_FRACTION = 0.86  # of the items that are not flaky
STATE_CHANGE_FRACTION = 0.01
REGRESSED_FRACTION = 0.1  # of the first bucket
ERROR_RATE = 0.0005
RUNS_PER_WRITE = 12


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The dimensions of a synthetic store. Each field is also a command-line option."""

    items: int = 10_000
    runs: int = 1_000
    buckets: int = 20
    repeats: int = 1
    metrics: int = 1  # a prefix of METRICS
    churn: float = 0.0  # the fraction of its items that each run replaces with new ones
    texts: int = 0  # 1 adds an input and an output to every result
    seed: int = 0


def generate_runs(shape: Shape) -> Iterator[Run]:
    """Yield the runs of a store with the dimensions `shape`, oldest first."""
    rng = np.random.default_rng(shape.seed)
    new_items_per_run = round(shape.items * shape.churn)
    pool_size = shape.items + new_items_per_run * shape.runs
    bucket_codes = rng.integers(shape.buckets, size=pool_size)
    bucket_names = pa.array([f"bucket-{code:02}" for code in range(shape.buckets)])
    item_ids = pa.array([f"item-{index:07}" for index in range(pool_size)])
    item_pool = Items.from_columns(item_ids, bucket_names.take(bucket_codes))

    initial_pass_rates = np.where(
        rng.random(pool_size) < FLAKY_FRACTION,
        rng.uniform(0.3, 0.95, pool_size),
        rng.random(pool_size) < STABLE_PASS_FRACTION,
    )
    changes_state = rng.random(pool_size) < STATE_CHANGE_FRACTION
    change_days = np.where(changes_state, rng.integers(shape.runs, size=pool_size), shape.runs)
    change_days[(bucket_codes == 0) & (rng.random(pool_size) < REGRESSED_FRACTION)] = shape.runs * 3 // 4

    item_indices = np.repeat(np.arange(shape.items), shape.repeats)
    repeats = np.tile(np.arange(shape.repeats), shape.items)
    result_count = len(item_indices)
    metrics = {metric.name: metric for metric in METRICS[: shape.metrics]}
    items = item_pool.take(np.arange(shape.items))
    for day in range(shape.runs):
        pool_indices = np.arange(shape.items) + day * new_items_per_run
        if new_items_per_run:
            items = item_pool.take(pool_indices)
        pass_rates = initial_pass_rates[pool_indices]
        pass_rates = np.where(day < change_days[pool_indices], pass_rates, 1 - pass_rates)
        is_passing = rng.random(result_count) < pass_rates[item_indices]
        is_errored = rng.random(result_count) < ERROR_RATE
        statuses = np.where(is_errored, Status.ERROR, Status.OK).astype(np.int8)
        results = {
            name: Results(
                item_index=item_indices,
                repeat=repeats,
                status=statuses,
                score=np.where(is_errored, np.nan, _generate_scores(name, is_passing, rng)),
            )
            for name in metrics
        }
        labels = {"model": "model-a", "commit": rng.bytes(20).hex(), "branch": "main"}
        timestamp = FIRST_RUN_TIME + timedelta(days=day)
        info = RunInfo("bench", f"run-{day}", timestamp, metrics, "score", labels=labels)
        details = _build_details(items.ids.take(item_indices), repeats, is_passing) if shape.texts else None
        yield create_run(info, items, results, details)


def _generate_scores(metric_name: str, is_passing: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if metric_name == "latency":
        return rng.lognormal(0, 0.4, len(is_passing)).round(3)
    if metric_name == "faithfulness":
        return (0.4 * is_passing + 0.6 * rng.random(len(is_passing))).round(2)
    return is_passing.astype(float)


def _build_details(item_ids: pa.Array, repeats: np.ndarray, is_passing: np.ndarray) -> pa.Table:
    return pa.table(
        {
            "item_id": item_ids,
            "repeat": repeats.astype(np.int32),
            "input": pc.binary_join_element_wise("What does the manual say of", item_ids, "today?", " "),
            "output": pa.array(OUTPUT_BY_OUTCOME).take(is_passing.astype(np.int8)),
        }
    )


def build_store(directory: Path, shape: Shape) -> Store:
    """Create a store with the dimensions `shape` in `directory`, and return it."""
    store = Store(directory)
    for runs in batched(generate_runs(shape), RUNS_PER_WRITE, strict=False):
        add_runs(store, runs)
    return store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    for field in fields(Shape):
        parser.add_argument(f"--{field.name}", type=type(field.default), default=field.default)
    options = vars(parser.parse_args())
    build_store(options.pop("directory"), Shape(**options))


if __name__ == "__main__":
    main()
