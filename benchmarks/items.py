"""False incidents in unchanged histories, and the delay until an item that breaks outright is `broken`.

python -m benchmarks.items [--histories 200]
"""

import argparse
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from benchmarks.drift import Table, print_table
from benchmarks.simulated import Suite
from evaldash.analysis.history import build_history
from evaldash.analysis.item_states import BROKEN
from evaldash.analysis.items import ItemReport, build_item_report
from evaldash.model.items import Items
from evaldash.model.metric import Metric, Status
from evaldash.model.run_info import MetricSummary, RunInfo
from evaldash.stats.validation import FloatArray

RUN_COUNT = 120
MIN_STEADY_PASS_RATE = 0.95
MIN_RUNS_BEFORE_BREAK = 10
BREAK_SIZE = 5  # items

SCENARIOS = {
    "50 items": Suite(items=50),
    "500 items": Suite(),
    "5,000 items": Suite(items=5000),
    "500 items, 40% flaky": Suite(flaky=0.4),
    "500 items, shared run noise": Suite(shock=0.3),
    "500 items, 5% errors": Suite(errors=0.05),
    "500 items, rates from 0 to 1": Suite(known_rates=tuple(np.linspace(0, 1, 101))),
}


def build_report(scores: FloatArray) -> ItemReport:
    """Return the item report of the runs x items `scores`, in which NaN is an error."""
    run_count, item_count = scores.shape
    metric = Metric("score")
    template = RunInfo(
        suite="suite",
        run_id="",
        timestamp=datetime(2026, 1, 1, tzinfo=UTC),
        metrics={metric.name: metric},
        primary=metric.name,
        n_items=item_count,
        summaries={metric.name: MetricSummary(n=item_count, mean=float(np.nanmean(scores)), median=None)},
    )
    history = build_history(
        suite="suite",
        system="system",
        metric=metric,
        runs=[replace(template, run_id=f"run-{row}") for row in range(run_count)],
        items=Items.from_columns(pa.array([f"q{column:05}" for column in range(item_count)]), None),
        values=scores.astype(np.float32),
        status=np.where(np.isnan(scores), Status.ERROR, Status.OK),
        edits=np.empty((0, 2), int),
        by="bucket",
        outages={},
        corrupt_runs=[],
    )
    return build_item_report(history)


def measure_false_reports(rng: Generator, suite: Suite, history_count: int) -> tuple[float, float]:
    """Return the mean number of incidents, and of broken items, at the end of an unchanged history."""
    reports = [build_report(replace(suite, runs=RUN_COUNT).draw_runs(rng)[0]) for _ in range(history_count)]
    return (
        float(np.mean([len(report.incidents) for report in reports])),
        float(np.mean([len(report.broken_columns) for report in reports])),
    )


def measure_detection_rate(
    rng: Generator, suite: Suite, history_count: int, *, break_size: int, delay: int
) -> float:
    """Return the fraction of steady items that are `broken` when they have failed outright for `delay` runs.

    In each history, `break_size` items whose pass rate was at least `MIN_STEADY_PASS_RATE` break at one
    random run.
    """
    is_detected = []
    for _ in range(history_count):
        onset = int(rng.integers(MIN_RUNS_BEFORE_BREAK, RUN_COUNT - delay))
        scores, _ = replace(suite, runs=onset + delay).draw_runs(rng)
        steady_columns = np.flatnonzero(np.nanmean(scores[:onset], axis=0) >= MIN_STEADY_PASS_RATE)
        columns = rng.choice(steady_columns, break_size, replace=False)
        scores[onset:, columns] *= 0  # an error stays an error
        is_detected.append(build_report(scores).states.state[columns] == BROKEN)
    return float(np.mean(is_detected))


def measure_scenarios(history_count: int) -> Table:
    yield (
        "Suite",
        "False incidents per history",
        "False broken items per history",
        "One break found in 2 runs",
        "in 3 runs",
        f"{BREAK_SIZE} breaks found in 3 runs",
    )
    for title, suite in SCENARIOS.items():
        rng = np.random.default_rng(1)
        incident_rate, broken_rate = measure_false_reports(rng, suite, history_count)
        detection_rates = [
            measure_detection_rate(rng, suite, history_count, break_size=break_size, delay=delay)
            for break_size, delay in ((1, 2), (1, 3), (BREAK_SIZE, 3))
        ]
        yield (
            title,
            f"{incident_rate:.3f}",
            f"{broken_rate:.2f}",
            *(f"{rate:.1%}" for rate in detection_rates),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--histories", type=int, default=200, help="the number of histories for each figure")
    print_table(measure_scenarios(parser.parse_args().histories))


if __name__ == "__main__":
    main()
