"""Invariants of drift detection on random histories with steps, missing scores, edits, breaks and outages."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from evaldash.analysis.drift import detect_drift
from evaldash.analysis.history import History
from evaldash.model.items import Items
from evaldash.model.metric import Metric
from evaldash.reports.drift import build_drift_report
from tests.builders import build_run

METRICS = [Metric("score"), Metric("latency", "positive", higher_is_better=False), Metric("reward", "real")]


def simulate_values(rng, metric, run_count, buckets):
    """Return runs x items of `metric`, with random steps and missing scores."""
    item_count = len(buckets)
    logits = rng.normal(2, 3, item_count) + rng.normal(0, rng.choice([0, 0.4]), (run_count, 1))
    for _ in range(rng.integers(7)):
        onset = rng.integers(run_count)
        is_affected = (buckets == rng.choice(buckets)) | (rng.random(item_count) < rng.random())
        duration = rng.choice([1, 3, 99])
        logits[onset : onset + duration, is_affected] += rng.normal(-2, 5)
    logits += rng.logistic(size=logits.shape) * rng.choice([0, 1])
    values_by_metric = {"score": logits > 0, "latency": np.exp(-logits / 5), "reward": logits}
    values = values_by_metric[metric.name].astype(np.float32)
    values[rng.random(values.shape) < rng.choice([0, 0.1, 0.8])] = np.nan
    values[rng.random(run_count) < 0.05] = np.nan
    values[: rng.integers(run_count), buckets == 1] = np.nan
    return values


def simulate_history(rng, metric):
    run_count = rng.integers(2, 90)
    item_count = rng.choice([1, 2, 7, 30, 120])
    buckets = rng.integers(rng.choice([1, 3, 12]), size=item_count)
    values = simulate_values(rng, metric, run_count, buckets)
    grader_versions = np.cumsum(rng.random(run_count) < 0.02)
    template = build_run([1]).info
    runs = [
        replace(template, run_id=f"run-{index}", provenance={"grader": str(version)})
        for index, version in enumerate(grader_versions)
    ]
    items = Items.from_columns(
        pa.array([f"q{index:03}" for index in range(item_count)]), pa.array(buckets.astype(str))
    )
    return History(
        suite="suite",
        system="system",
        metric=metric,
        runs=runs,
        items=items,
        values=values,
        status=values * 0,
        edits=np.argwhere(rng.random(values.shape) < 0.003),
        by="bucket",
        holdout_ids=items.ids[:0],
        holdout_scores=np.zeros(run_count, int),
        holdout_counts=np.zeros(run_count, int),
        outages={run.run_id: "down" for run in runs if rng.random() < 0.02},
        corrupt_runs=[],
    )


def summarize_alarms(alarms):
    return [(alarm.run_id, alarm.bucket, alarm.onset_run_id) for alarm in alarms]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_report_is_consistent_and_later_runs_do_not_change_earlier_alarms(seed):
    rng = np.random.default_rng(seed)
    history = simulate_history(rng, METRICS[seed % 3])
    options = {
        "restarts": [run.run_id for run in history.runs if rng.random() < 0.03],
        "detrend": bool(rng.random() < 0.2),
        "shift": rng.choice([None, None, 0.01, 0.3]),
        "arl": rng.choice([20, 365]),
    }
    report = detect_drift(history, **options)
    rows = history.row_by_run_id

    json.dumps(report.to_dict(), allow_nan=False)
    assert build_drift_report(report)
    for alarm in report.alarms:
        onset = rows[alarm.onset_run_id]
        earliest, latest = (rows[run.run_id] for run in alarm.onset_interval)
        assert rows[alarm.last_good.run_id] < onset
        assert earliest <= onset <= latest <= rows[alarm.run_id]
        assert alarm.delta is None or history.metric.sign * alarm.delta < 0
        assert alarm.state != "recovered" or rows[alarm.closing_run.run_id] > onset

    prefix_lengths = {rows[alarm.run_id] + offset for alarm in report.alarms[:2] for offset in (0, 1)}
    for length in prefix_lengths | {len(rows) // 2}:
        edits = history.edits[history.edits[:, 0] < length]
        prefix = replace(history, runs=history.runs[:length], values=history.values[:length], edits=edits)
        expected = [alarm for alarm in report.alarms if rows[alarm.run_id] < length]
        assert summarize_alarms(detect_drift(prefix, **options).alarms) == summarize_alarms(expected)
