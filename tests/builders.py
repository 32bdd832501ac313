"""Small runs, files and stores for tests."""

import csv
import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from evaldash.model.items import Items
from evaldash.model.metric import Metric, Status
from evaldash.model.run import create_run
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Results
from evaldash.store.store import Store
from evaldash.store.writes import add_runs

START_TIME = datetime(2026, 1, 1, tzinfo=UTC)


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def unwrapped_stdout(self):
        """The standard output, with its whitespace collapsed."""
        return " ".join(self.stdout.split())


def write_csv(path, rows, **constant_columns):
    """Write a results table, and return `path`.

    Args:
        path: The file to write.
        rows: Scores by item id, a list of scores, or a list of row dicts.
        **constant_columns: Columns with the same value in every row.
    """
    if isinstance(rows, dict):
        rows = [{"item_id": item_id, "score": score} for item_id, score in rows.items()]
    rows = [
        (row if isinstance(row, dict) else {"item_id": f"q{index:05}", "score": row}) | constant_columns
        for index, row in enumerate(rows)
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def build_run(scores, day=0, *, buckets=None, metric=None, suite="default", run_id=None, **info_fields):
    """Return a run of the items q00000, q00001, ..., `day` days after `START_TIME`. NaN is an error."""
    scores = np.asarray(scores, float)
    metric = metric or Metric("score")
    item_count = len(scores)
    ids = pa.array([f"q{index:05}" for index in range(item_count)])
    items = Items.from_columns(ids, None if buckets is None else pa.array(buckets))
    results = Results(
        item_index=np.arange(item_count),
        repeat=np.zeros(item_count, int),
        status=np.where(np.isnan(scores), Status.ERROR, Status.OK).astype(np.int8),
        score=scores,
    )
    info = RunInfo(
        suite=suite,
        run_id=run_id or f"run-{day}",
        timestamp=START_TIME + timedelta(days=day),
        metrics={metric.name: metric},
        primary=metric.name,
        **info_fields,
    )
    return create_run(info, items, {metric.name: results})


def build_store(path, matrix, **options):
    """Return a store with one run per day from a runs x items `matrix`. `options` go to `build_run`."""
    store = Store(path)
    add_runs(store, [build_run(scores, day, **options) for day, scores in enumerate(matrix)])
    return store


def build_flipped_rows(both_pass, broken, fixed, both_fail, buckets=1):
    """Return baseline and candidate rows with these flip counts, spread evenly over `buckets` buckets."""
    score_pairs = [(1, 1)] * both_pass + [(1, 0)] * broken + [(0, 1)] * fixed + [(0, 0)] * both_fail
    return [
        [
            {"item_id": f"q{index:05}", "bucket": f"b{index % buckets}", "score": pair[run_index]}
            for index, pair in enumerate(score_pairs)
        ]
        for run_index in (0, 1)
    ]


def build_bucketed_rows(**scores_by_bucket):
    """Return rows from each bucket's scores: `build_bucketed_rows(math=[1, 0], code=[1])`."""
    return [
        {"item_id": f"{bucket}-{index:03}", "bucket": bucket, "score": score}
        for bucket, scores in scores_by_bucket.items()
        for index, score in enumerate(scores)
    ]


def simulate_flaky_history(runs, items, seed=0):
    """Return `runs` x `items` scores of an unchanged system.

    The first fifth of the items are flaky, the last tenth always fail, and the rest always pass.
    """
    rng = np.random.default_rng(seed)
    pass_rates = np.ones(items)
    pass_rates[: items // 5] = rng.beta(2, 2, items // 5)
    pass_rates[-items // 10 :] = 0
    return (rng.random((runs, items)) < pass_rates).astype(float)
