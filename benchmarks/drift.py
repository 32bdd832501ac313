"""False-alarm rate and detection delay of `evaldash drift`, compared with a binomial CUSUM and Apache Otava.

python -m benchmarks.drift [--otava PYTHON] [--history RESULTS_FILE ...] [--scale 0.2]
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import evaldash
from benchmarks.drift_histories import (
    DEFAULT_ARL,
    NULL_SCENARIOS,
    build_chart,
    detect_binomial_alarms,
    simulate_drop,
)
from benchmarks.simulated import Suite, break_items, weaken_flaky_items, weaken_items, weaken_one_bucket
from evaldash.analysis.drift import DriftReport
from evaldash.stats.trend import find_trend
from evaldash.stats.validation import FloatArray

type Table = Iterator[Sequence[object]]  # the header, then the rows

REFERENCE_RUNS = 25
RUNS_AFTER_DROP = 40

# Row title -> a null scenario, and options for `build_chart`.
OPTION_SCENARIOS: dict[str, tuple[str, dict[str, Any]]] = {
    "500 items, `--shift 0.01`": ("500 items", {"shift": 0.01}),
    "500 items, `--shift 0.05`": ("500 items", {"shift": 0.05}),
    "500 items, `--arl 50`": ("500 items", {"arl": 50}),
    "Shared run noise, a sign-off every 14 runs": ("Shared run noise", {"accepted": range(14, 999, 14)}),
    "Latency, shared run noise, new provenance every 30 runs": (
        "Latency, shared run noise",
        {"breaks": range(30, 999, 30)},
    ),
}
DROP_SCENARIOS = {
    "Items break": (break_items, Suite()),
    "All items weaken": (weaken_items, Suite()),
    "Flaky items weaken": (weaken_flaky_items, Suite()),
    "One bucket weakens": (weaken_one_bucket, Suite()),
    "Items break, shared run noise": (break_items, Suite(shock=0.3)),
    "All items weaken, shared run noise": (weaken_items, Suite(shock=0.3)),
}


def measure_false_alarms(scale: float) -> Table:
    yield "Nothing changes", "False alarms", "Of the stated rate"
    history_count = round(40 * scale)
    scenarios = {name: (name, {}) for name in NULL_SCENARIOS} | OPTION_SCENARIOS
    for title, (name, options) in scenarios.items():
        rng = np.random.default_rng(1)
        simulate, bucket_count = NULL_SCENARIOS[name]
        alarm_count = sum(
            len(build_chart(simulate(rng, DEFAULT_ARL), bucket_count, **options).alarms)
            for _ in range(history_count)
        )
        expected_count = history_count * DEFAULT_ARL / options.get("arl", DEFAULT_ARL)
        yield title, alarm_count, f"{alarm_count / expected_count:.2f}"


def compare_false_alarms(scale: float, otava_python: str | None) -> Table:
    yield "False alarms in 365 runs", "evaldash", "Binomial CUSUM", "Otava"
    for name in ("500 items", "Shared run noise", "Items added and retired"):
        rng = np.random.default_rng(2)
        simulate = NULL_SCENARIOS[name].simulate
        histories = [simulate(rng, REFERENCE_RUNS + DEFAULT_ARL) for _ in range(round(20 * scale))]
        evaldash_alarms = [
            [alarm.run for alarm in build_chart(history).alarms if alarm.run >= REFERENCE_RUNS]
            for history in histories
        ]
        binomial_alarms = [detect_binomial_alarms(history, REFERENCE_RUNS) for history in histories]
        otava_alarms = detect_otava_alarms(
            otava_python, histories[: round(5 * scale)], stop_at_first_alarm=False
        )
        yield name, *map(format_mean_count, (evaldash_alarms, binomial_alarms, otava_alarms))


def compare_delays(scale: float, otava_python: str | None) -> Table:
    yield "2-point drop", "evaldash", "Binomial CUSUM", "Otava", "Onset in interval", "Second alarm"
    for name, (change, suite) in DROP_SCENARIOS.items():
        rng = np.random.default_rng(3)
        histories = [
            simulate_drop(rng, suite, change, drop=0.02, runs_after=RUNS_AFTER_DROP)
            for _ in range(round(250 * scale))
        ]
        # By convention, the delay is conditional on no false alarm before the drop.
        charts = [
            chart
            for chart in map(build_chart, histories)
            if all(run >= REFERENCE_RUNS for run in chart.alarm_runs.values())
        ]
        evaldash_alarms = [list(chart.alarm_runs.values()) for chart in charts]
        binomial_alarms = [detect_binomial_alarms(history, REFERENCE_RUNS) for history in histories]
        otava_alarms = detect_otava_alarms(
            otava_python, histories[: round(50 * scale)], stop_at_first_alarm=True
        )
        delays = map(format_mean_delay, (evaldash_alarms, binomial_alarms, otava_alarms))

        first_alarms = [chart.alarms[0] for chart in charts if chart.alarms]
        coverage = np.mean(
            [alarm.earliest_onset <= REFERENCE_RUNS <= alarm.latest_onset for alarm in first_alarms]
        )
        duplicate_rate = np.mean([len(chart.alarms) > 1 for chart in charts])
        yield name, *delays, f"{coverage:.0%}", f"{duplicate_rate:.0%}"


def format_mean_count(alarms_by_history: list[list[int]]) -> str:
    if not alarms_by_history:
        return ""
    return f"{np.mean([len(alarm_runs) for alarm_runs in alarms_by_history]):.2f}"


def format_mean_delay(alarms_by_history: list[list[int]]) -> str:
    """Format the mean delay in runs, counting the onset. A missed drop counts as `RUNS_AFTER_DROP`."""
    if not alarms_by_history:
        return ""
    delay = np.mean([runs[0] - REFERENCE_RUNS + 1 if runs else RUNS_AFTER_DROP for runs in alarms_by_history])
    miss_rate = np.mean([not runs for runs in alarms_by_history])
    return f"{delay:.1f} ({miss_rate:.0%} missed)" if miss_rate >= 0.005 else f"{delay:.1f}"


def detect_otava_alarms(
    python: str | None, histories: list[FloatArray], *, stop_at_first_alarm: bool
) -> list[list[int]]:
    """Return each history's alarm runs from drift_otava.py, or an empty list if `python` is None."""
    if python is None:
        return []
    jobs = [
        {
            "means": np.nanmean(history, axis=1).tolist(),
            "first_run": REFERENCE_RUNS,
            "stop_at_first_alarm": stop_at_first_alarm,
        }
        for history in histories
    ]
    command = [python, "-W", "ignore", str(Path(__file__).with_name("drift_otava.py"))]
    return list(json.loads(subprocess.check_output(command, input=json.dumps(jobs), text=True)))


def measure_trends(scale: float) -> Table:
    yield "Over 120 runs, in standard deviations", "Trend reported", "Size in interval"
    rng = np.random.default_rng(4)
    runs = np.arange(120)
    mean_curves = {
        "Nothing": np.zeros(len(runs)),
        "A step of 3": np.where(runs >= 50, 3.0, 0.0),
        "A slope of 2 in all": 2 * runs / 119,
        "A slope of 4 from run 65": 4 * (runs - 65).clip(0) / 54,
    }
    for name, means in mean_curves.items():
        histories = rng.normal(means, 1, (round(1000 * scale), len(runs)))
        results = (find_trend(runs, values, np.ones(len(runs)), alpha=0.05) for values in histories)
        trends = [trend for trend in results if trend]
        coverage = ""
        if "slope" in name:
            coverage = f"{np.mean([trend.low <= means[-1] <= trend.high for trend in trends]):.0%}"
        yield name, f"{len(trends) / len(histories):.0%}", coverage


def measure_shuffled_histories(scale: float, paths: Sequence[str]) -> Table:
    """Measure false alarms on real histories. Shuffling the runs keeps their noise and removes any drift."""
    yield "Runs in random order", "Metric", "Of the stated rate", "Without runs under an alarm"
    for path in paths:
        with tempfile.TemporaryDirectory() as directory:
            store = evaldash.open_store(directory)
            evaldash.ingest(store, path)
            suite = store.catalog().get_suite()
            systems = [system for system, runs in suite.systems.items() if len(runs) >= 10]
            for metric in ("score", "cost", "latency"):
                reports = [evaldash.drift(store, system=system, metric=metric) for system in systems]
                all_runs_ratio = measure_alarm_ratio(scale, reports, exclude_alarms=False)
                in_control_ratio = measure_alarm_ratio(scale, reports, exclude_alarms=True)
                yield suite.name, metric, f"{all_runs_ratio:.2f}", f"{in_control_ratio:.2f}"


def measure_alarm_ratio(scale: float, reports: list[DriftReport], *, exclude_alarms: bool) -> float:
    """Return the ratio of observed to expected alarms on shuffled histories, without likely outages.

    `exclude_alarms` also removes the runs from each alarm's onset until it closed.
    """
    rng = np.random.default_rng(5)
    alarm_count = 0
    run_count = 0
    while run_count < 25 * DEFAULT_ARL * scale:
        for report in reports:
            history = report.history
            is_included = np.array([run.run_id not in history.outages for run in history.runs])
            if exclude_alarms:
                for alarm in report.alarms:
                    stop = history.row_by_run_id[alarm.closing_run.run_id] if alarm.closing_run else None
                    is_included[history.row_by_run_id[alarm.onset_run_id] : stop] = False
            values = history.metric.sign * rng.permutation(history.values[is_included])
            alarm_count += len(build_chart(values, history.buckets[0].clip(0)).alarms)
            run_count += len(values)
    return alarm_count / (run_count / DEFAULT_ARL)


def print_table(table: Table) -> None:
    """Print `table` as Markdown, one row as soon as it is computed."""
    header = next(table)
    print("\n|", " | ".join(map(str, header)), "|")
    print("|" + "---|" * len(header))
    for row in table:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--otava", metavar="PYTHON", help="an interpreter that has apache-otava")
    parser.add_argument("--history", nargs="*", default=[], help="results with score, cost and latency")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of trials")
    parser.add_argument("--only", choices=("false", "peers", "delay", "trend", "shuffled"), nargs="*")
    args = parser.parse_args()
    tables = {
        "false": measure_false_alarms(args.scale),
        "peers": compare_false_alarms(args.scale, args.otava),
        "delay": compare_delays(args.scale, args.otava),
        "trend": measure_trends(args.scale),
        "shuffled": measure_shuffled_histories(args.scale, args.history),
    }
    for name in args.only or tables:
        print_table(tables[name])


if __name__ == "__main__":
    main()
