"""False alarms, power, early stopping and interval coverage on simulated suites, as Markdown tables.

    python -m benchmarks.sensitivity [--trials 2000] [--history RESULTS_FILE ...] [SECTION ...]

Results are seeded. Each history adds a suite with its items' pass rates, and is replayed run by run.
"""

import argparse
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks.interval_coverage import INTERVAL_KINDS, SAMPLE_SIZES, measure_coverage
from benchmarks.replay import estimate_item_rates, iter_replays, load_score_matrices
from benchmarks.simulated import (
    Suite,
    break_items,
    permute_item_rates,
    weaken_flaky_items,
    weaken_items,
    weaken_one_bucket,
)
from benchmarks.trials import (
    compute_alarm_rates,
    compute_fixed_sample_size,
    find_detectable_drops,
    measure_family_false_alarm_rate,
    simulate_p_values,
    simulate_sequential_tests,
)
from evaldash.stats.validation import FloatArray

type Rows = Iterator[Sequence[str]]  # the header, then the rows of a table

STRICT_ALPHA = 0.005
SEQUENTIAL_DELTA = 0.03
SHUFFLE_COUNT = 4

SUITES = {
    "500 items, 20% flaky, 25 runs": Suite(),
    "10% flaky": Suite(flaky=0.1),
    "40% flaky": Suite(flaky=0.4),
    "Deterministic": Suite(deterministic=True),
    "10 items": Suite(items=10),
    "50 items": Suite(items=50),
    "5,000 items": Suite(items=5000),
    "3 runs": Suite(runs=3),
    "5 runs": Suite(runs=5),
    "10 runs": Suite(runs=10),
    "60 runs": Suite(runs=60),
    "3 repeats": Suite(repeats=3),
    "20% sample a run": Suite(sampled=0.2),
    "10% added, 10% retired": Suite(turnover=0.1),
    "10% fixed along the way": Suite(fixed=0.1),
    "5% broke and were accepted": Suite(accepted=0.05),
    "5% errors": Suite(errors=0.05),
    "2 outages": Suite(outages=2),
    "Slid down 2 points": Suite(ramp=-0.5),
    "Slid up 2 points": Suite(ramp=0.5),
    "Stepped down 2 points": Suite(step=-0.5),
    "Shared noise, 20 runs": Suite(shock=0.3, runs=20),
    "Shared noise, 20 runs, 40% flaky": Suite(shock=0.3, runs=20, flaky=0.4),
    "Shared noise, 20 runs, 5,000 items": Suite(shock=0.3, runs=20, items=5000),
    "Shared noise, 5 runs": Suite(shock=0.3, runs=5),
}


def format_percentages(fractions: Iterable[float], digits: int = 0) -> str:
    return " / ".join(f"{100 * fraction:.{digits}f}" for fraction in fractions)


def format_alarm_rates(p_values: FloatArray) -> tuple[str, str]:
    """Return the percentages of `p_values` that are significant at 0.05 and at `STRICT_ALPHA`."""
    return format_percentages(compute_alarm_rates(p_values), 1), format_percentages(
        compute_alarm_rates(p_values, STRICT_ALPHA), 1
    )


def iter_error_rate_rows(trial_count: int, suites: dict[str, Suite]) -> Rows:
    """Percent of runs flagged: history test / two-run test. Drops are 2.5 points at 500 items."""
    yield "Suite", "No change", "At level 0.005", "All weaken", "Flaky weaken", "One bucket", "Items break"
    for name, suite in suites.items():
        null_trial_count = trial_count // 3 if suite.items > 1000 else trial_count
        drop = 0.025 * math.sqrt(500 / suite.items)
        drops = {
            weaken_items: drop,
            weaken_flaky_items: drop,
            weaken_one_bucket: min(drop, 0.07),
            break_items: drop,
        }
        powers = [
            format_percentages(
                compute_alarm_rates(simulate_p_values(suite, null_trial_count // 10, change, change_drop))
            )
            for change, change_drop in drops.items()
        ]
        yield name, *format_alarm_rates(simulate_p_values(suite, null_trial_count)), *powers


def iter_detectable_drop_rows(trial_count: int) -> Rows:
    """The minimum detectable loss to broken items at 80% power, in points."""
    yield "Reference runs", "History test", "Mid-p McNemar", "Ratio"
    for run_count in 20, 30:
        history_drop, two_run_drop = find_detectable_drops(Suite(runs=run_count), trial_count // 4)
        ratio = history_drop / two_run_drop
        yield str(run_count), f"{100 * history_drop:.2f}", f"{100 * two_run_drop:.2f}", f"{ratio:.2f}"


def iter_family_rows(trial_count: int) -> Rows:
    """Percent of unchanged runs in which the suite or any of 30 buckets is flagged, at level 0.05."""
    suites = {
        "6 items a bucket": Suite(items=180),
        "6 items a bucket, 40% flaky, 6 runs": Suite(items=180, flaky=0.4, runs=6),
        "17 items a bucket, shared noise": Suite(items=510, shock=0.3),
    }
    yield "Suite", "False alarms"
    for name, suite in suites.items():
        yield name, format_percentages([measure_family_false_alarm_rate(suite, trial_count // 4)], 1)


def iter_sequential_rows(trial_count: int) -> Rows:
    """The sequential test for 3 points on 2,000 items, at alpha 0.05 and beta 0.2. Outcomes in percent."""
    common_cases = {
        "No change": (None, 0.0),
        "All weaken": (weaken_items, SEQUENTIAL_DELTA),
        "Items break": (break_items, SEQUENTIAL_DELTA),
    }
    extra_cases = {"Other model, as good": (permute_item_rates, 0.0), "30 points lost": (break_items, 0.3)}
    yield "Against", "Truth", "Regression / cleared / undecided", "Items used", "Fixed paired test"
    for suite_name, suite, cases in (
        ("25 runs", Suite(items=2000), common_cases | extra_cases),
        ("One run", Suite(items=2000, runs=1), common_cases),
        ("25 runs, shared noise", Suite(items=2000, shock=0.3), common_cases),
    ):
        for case_name, (change, drop) in cases.items():
            outcomes = simulate_sequential_tests(suite, trial_count // 2, change, drop, SEQUENTIAL_DELTA)
            undecided = abs(1 - outcomes.regression - outcomes.cleared)
            percentages = format_percentages([outcomes.regression, outcomes.cleared, undecided], 1)
            fixed_size = (
                str(compute_fixed_sample_size(suite, change, drop))
                if change and drop == SEQUENTIAL_DELTA
                else ""
            )
            yield suite_name, case_name, percentages, f"{outcomes.items:.0f}", fixed_size


def iter_coverage_rows(trial_count: int) -> Rows:
    """Percent of 95% intervals that contain the true value."""
    yield "Interval", *(f"{size} items" for size in SAMPLE_SIZES), "Average"
    for kind in INTERVAL_KINDS:
        coverage = measure_coverage(kind, trial_count // 4)
        yield kind, *(format_percentages([mean], 1) for mean in (*coverage.mean(axis=1), coverage.mean()))


def iter_replay_rows(histories: dict[str, list[FloatArray]]) -> Rows:
    """Percent of real runs flagged: history test / two-run test."""
    yield "History", "Order", "Comparisons", "At level 0.05", "At 0.005"
    for name, matrices in histories.items():
        for order, p_values in iter_replays(matrices, SHUFFLE_COUNT):
            yield name, order, f"{len(p_values):,}", *format_alarm_rates(p_values)


SECTIONS = {
    "errors": iter_error_rate_rows,
    "smallest": iter_detectable_drop_rows,
    "family": iter_family_rows,
    "sequential": iter_sequential_rows,
    "intervals": iter_coverage_rows,
}


def print_table(title: str | None, rows: Rows) -> None:
    """Print `rows` as a Markdown table, each row as soon as it is computed."""
    header = next(rows)
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS), help="default: all")
    parser.add_argument("--trials", type=int, default=2000, help="trials per false-alarm rate")
    parser.add_argument("--history", action="append", type=Path, default=[], metavar="RESULTS_FILE")
    args = parser.parse_args()

    histories = {path.resolve().parent.name: load_score_matrices(path) for path in args.history}
    suites = SUITES | {
        f"Rates of {name}": Suite(known_rates=estimate_item_rates(matrices))
        for name, matrices in histories.items()
    }
    for name in args.sections or SECTIONS:
        rows = iter_error_rate_rows(args.trials, suites) if name == "errors" else SECTIONS[name](args.trials)
        print_table(SECTIONS[name].__doc__, rows)
    if histories:
        print_table(iter_replay_rows.__doc__, iter_replay_rows(histories))
    print(f"\n{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
