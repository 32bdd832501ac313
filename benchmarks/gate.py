"""Exit codes of the complete gate on simulated suites, under the policy that `evaldash init` fits.

    python -m benchmarks.gate [--trials 200] [SECTION ...]

Every trial draws a new suite, fits a policy to its reference runs and gates one candidate, from a seed.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from benchmarks.sensitivity import Rows, print_table
from benchmarks.simulated import FAILING_RATE, PASSING_RATE, Suite, break_items, shift_log_odds
from evaldash.analysis.reference import ReferenceWindow
from evaldash.gating.baseline import Baseline
from evaldash.gating.evaluation import evaluate_run
from evaldash.gating.fitting import PREAMBLE, format_suite_tables
from evaldash.gating.policy_file import parse_policies
from evaldash.model.items import Items
from evaldash.model.metric import Metric, Status
from evaldash.model.run import Run, create_run
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Results
from evaldash.stats.validation import FloatArray

SUITE_NAME = "benchmark"
ITEM_COUNTS = (50, 500, 5000)
SMALL_BUCKET_SIZE = 6
MAX_SMALL_BUCKETS = 20
LARGE_BUCKET_COUNT = 4
SHARED_NOISE_SD = 0.3


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A simulated suite, its reference runs and the candidate's change. Drops are fractions of the scale."""

    item_count: int = 500
    run_count: int = 10  # reference runs, including the baseline
    is_rating: bool = False  # scores on 1..5 instead of pass/fail
    flaky_fraction: float = 0.2  # 0 makes the suite deterministic
    shared_noise_sd: float = 0.0  # of a log-odds shift that all items of a run share
    error_rate: float = 0.0  # in every run
    drop: float = 0.0  # the candidate breaks items worth this much
    crash_fraction: float = 0.0  # additional errors in the candidate
    reverted_gain: float = 0.0  # items worth this much are fixed in the baseline and fail in the candidate
    runs_since_fix: int = 1  # reference runs that contain that fix
    degrade_run: Callable[[Generator, FloatArray], FloatArray] | None = (
        None  # applied to half the reference runs
    )


def break_random_items(rng: Generator, rates: FloatArray) -> FloatArray:
    """Return `rates` with items worth 5 to 30 points broken."""
    return break_items(rng, rates, rng.uniform(0.05, 0.3))


def weaken_all_items(rng: Generator, rates: FloatArray) -> FloatArray:
    """Return `rates` with all log-odds lowered by 2 to 4, which costs about 8 to 18 points."""
    return shift_log_odds(rates, -rng.uniform(2, 4))


def draw_scores(scenario: Scenario, rng: Generator) -> FloatArray:
    """Return runs x items scores: the reference runs, then the candidate. NaN is an error."""
    is_deterministic = not scenario.flaky_fraction
    suite = Suite(items=scenario.item_count, flaky=scenario.flaky_fraction, deterministic=is_deterministic)
    rates = np.tile(suite.draw_rates(rng), (scenario.run_count + 1, 1))
    if scenario.reverted_gain:
        fixed_items = rng.permutation(scenario.item_count)[
            : round(scenario.reverted_gain * scenario.item_count)
        ]
        rates[:, fixed_items] = 0 if is_deterministic else FAILING_RATE
        rates[-1 - scenario.runs_since_fix : -1, fixed_items] = 1 if is_deterministic else PASSING_RATE
    if scenario.drop:
        rates[-1] = break_items(rng, rates[-1], scenario.drop)
    if scenario.degrade_run:
        for run in rng.choice(scenario.run_count - 1, scenario.run_count // 2, replace=False):
            rates[run] = scenario.degrade_run(rng, rates[run])
    rates = shift_log_odds(rates, rng.normal(0, scenario.shared_noise_sd, (len(rates), 1)))
    scores = 1.0 + rng.binomial(4, rates) if scenario.is_rating else (rng.random(rates.shape) < rates) * 1.0
    scores[rng.random(rates.shape) < scenario.error_rate] = np.nan
    scores[-1, rng.random(scenario.item_count) < scenario.crash_fraction] = np.nan
    return scores


@cache
def build_items(item_count: int) -> Items:
    """Return items of which up to half are in buckets of six, and the others in four large buckets."""
    small_item_count = SMALL_BUCKET_SIZE * min(item_count // 2 // SMALL_BUCKET_SIZE, MAX_SMALL_BUCKETS)
    buckets = [f"small-{index // SMALL_BUCKET_SIZE}" for index in range(small_item_count)]
    buckets += [f"large-{index % LARGE_BUCKET_COUNT}" for index in range(item_count - small_item_count)]
    return Items.from_columns(pa.array([f"q{index:05}" for index in range(item_count)]), pa.array(buckets))


def build_run(run_id: str, scores: FloatArray, metric: Metric) -> Run:
    """Return a run with one result per item, in which a NaN score is an error."""
    info = RunInfo(SUITE_NAME, run_id, datetime(2026, 1, 1, tzinfo=UTC), {metric.name: metric}, metric.name)
    status = np.where(np.isnan(scores), Status.ERROR, Status.OK).astype(np.int8)
    results = Results(np.arange(scores.size), np.zeros(scores.size, int), status, scores)
    return create_run(info, build_items(scores.size), {metric.name: results})


def run_gate(scores: FloatArray, *, is_rating: bool, use_history: bool = True) -> int:
    """Return the gate's exit code for the last row of `scores`, with the row before it as the baseline.

    Without `use_history`, the baseline has no reference runs and `init` sees only the baseline.
    """
    metric = Metric("score", "positive" if is_rating else "binary")
    baseline_run = build_run("baseline", scores[-2], metric)
    references = {}
    if use_history:
        run_ids = (*(f"run-{index}" for index in range(len(scores) - 2)), "baseline")
        references[metric.name] = ReferenceWindow(
            run_ids, baseline_run.items.ids, scores[:-1].astype(np.float32)
        )
    baseline = Baseline(baseline_run.to_snapshot(), references=references)
    policy_text = PREAMBLE + format_suite_tables(SUITE_NAME, {"": baseline})
    policy = parse_policies(policy_text.encode(), Path("evaldash.toml")).get_policy(SUITE_NAME)
    return evaluate_run(build_run("candidate", scores[-1], metric), baseline, policy).exit_code


def measure_red_rate(scenario: Scenario, trial_count: int, *, use_history: bool = True) -> float:
    """Return the fraction of `trial_count` seeded trials in which the gate exits non-zero."""
    rng = np.random.default_rng(0)
    exit_codes = [
        run_gate(draw_scores(scenario, rng), is_rating=scenario.is_rating, use_history=use_history)
        for _ in range(trial_count)
    ]
    return np.count_nonzero(exit_codes) / trial_count


def iter_table_rows(scenarios: dict[str, Scenario], trial_count: int, *, with_control: bool = False) -> Rows:
    """Yield a row per scenario, with a column per scale and size. 5,000 items get half the trials."""
    columns = list(product((False, True), ITEM_COUNTS))
    yield "Scenario", *(f"{'1..5' if is_rating else '0/1'}, {size:,}" for is_rating, size in columns)
    for name, scenario in scenarios.items():
        cells = []
        for is_rating, item_count in columns:
            variant = replace(scenario, is_rating=is_rating, item_count=item_count)
            count = trial_count // 2 if item_count == max(ITEM_COUNTS) else trial_count
            cell = f"{100 * measure_red_rate(variant, count):.1f}"
            if with_control:
                cell += f" / {100 * measure_red_rate(variant, count, use_history=False):.1f}"
            cells.append(cell)
        yield name, *cells


def iter_unchanged_rows(trial_count: int) -> Rows:
    """Percent of unchanged runs that exit non-zero, by scale and number of items."""
    scenarios = {
        "10 runs": Scenario(),
        "10 runs, shared noise, 3% errors": Scenario(shared_noise_sd=SHARED_NOISE_SD, error_rate=0.03),
        "1 run, 3% errors": Scenario(run_count=1, error_rate=0.03),
    }
    return iter_table_rows(scenarios, trial_count)


def iter_regression_rows(trial_count: int) -> Rows:
    """Percent of regressed runs that exit non-zero, with 10 reference runs and 1% errors."""
    scenarios = {
        "Items worth 2 points break": Scenario(error_rate=0.01, drop=0.02),
        "A further 4% of items crash": Scenario(error_rate=0.01, crash_fraction=0.04),
    }
    return iter_table_rows(scenarios, trial_count // 2)


def iter_history_rows(trial_count: int) -> Rows:
    """Percent of 2-point drops that exit non-zero: with 10 reference runs / with no history."""
    scenarios = {
        "Signed fix reverted": Scenario(reverted_gain=0.02),
        "Signed fix reverted, deterministic": Scenario(reverted_gain=0.02, flaky_fraction=0),
        "Half the runs broke items": Scenario(drop=0.02, degrade_run=break_random_items),
        "Half the runs broke items, deterministic": Scenario(
            drop=0.02, degrade_run=break_random_items, flaky_fraction=0
        ),
        "Half the runs were weaker": Scenario(drop=0.02, degrade_run=weaken_all_items),
    }
    return iter_table_rows(scenarios, trial_count // 8, with_control=True)


SECTIONS = {
    "unchanged": iter_unchanged_rows,
    "regressions": iter_regression_rows,
    "history": iter_history_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS), help="default: all")
    parser.add_argument("--trials", type=int, default=200, help="trials per false-alarm rate")
    args = parser.parse_args()
    for name in args.sections or SECTIONS:
        print_table(SECTIONS[name].__doc__, SECTIONS[name](args.trials))


if __name__ == "__main__":
    main()
