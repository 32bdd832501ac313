"""How often reruns name one broken item among 500, and at what cost.

python -m benchmarks.reruns [--trials 1000]
"""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.gate import build_items, build_run
from benchmarks.simulated import PASSING_RATE, Suite
from evaldash.analysis.reference import ReferenceWindow
from evaldash.gating.baseline import Baseline
from evaldash.gating.confirmation import Confirmation
from evaldash.gating.evaluation import evaluate_run
from evaldash.gating.policy import Policy
from evaldash.gating.rerun_loop import settle_with_reruns
from evaldash.gating.verdict import Verdict
from evaldash.model.metric import Metric
from evaldash.model.run import Run

ITEM_COUNT = 500
METRIC = Metric("score")


class Rates(NamedTuple):
    named: float  # the fraction of trials that name the broken item
    falsely_named: float  # the fraction of trials that name any other
    extra_calls: float  # rerun results, as a fraction of one run


def run_trial(rng: np.random.Generator, run_count: int) -> Rates:
    """Break one stable item of a suite in which a fifth is flaky, and gate it with reruns."""
    rates = Suite(items=ITEM_COUNT, flaky=0.2).draw_rates(rng)
    history = (rng.random((run_count, ITEM_COUNT)) < rates).astype(np.float32)
    broken_index = rng.choice(np.flatnonzero(rates == PASSING_RATE))
    rates[broken_index] = 0
    ids = build_items(ITEM_COUNT).ids
    reference = ReferenceWindow(tuple(map(str, range(run_count))), ids, history)
    baseline = Baseline(
        build_run("baseline", history[-1].astype(float), METRIC).to_snapshot(),
        references={"score": reference},
    )

    def draw_run(requested_ids: Sequence[str] | None = None) -> Run:
        scores = (rng.random(ITEM_COUNT) < rates).astype(float)
        if requested_ids is not None:
            scores[~np.isin(ids.to_pylist(), requested_ids)] = np.nan
        return build_run("candidate", scores, METRIC)

    candidate = draw_run()

    def evaluate(reruns: Sequence[Run], confirmation: Confirmation | None) -> Verdict:
        return evaluate_run(candidate, baseline, Policy(), reruns, confirmation=confirmation)

    confirmation = settle_with_reruns(evaluate, [], draw_run).confirmation
    broken_id = ids[broken_index].as_py()
    return Rates(
        named=broken_id in confirmation.confirmed_items,
        falsely_named=bool(set(confirmation.confirmed_items) - {broken_id}),
        extra_calls=confirmation.result_count / ITEM_COUNT,
    )


def measure_confirmation(trial_count: int, run_count: int = 21) -> Rates:
    """Return the means of `trial_count` seeded trials with `run_count` reference runs."""
    rng = np.random.default_rng(0)
    return Rates(*np.mean([run_trial(rng, run_count) for _ in range(trial_count)], axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trial_count = parser.parse_args().trials
    print("| Reference runs | Named | Another item named | Extra calls |\n|---|---|---|---|")
    for run_count in 10, 21, 30:
        cells = " | ".join(f"{rate:.1%}" for rate in measure_confirmation(trial_count, run_count))
        print(f"| {run_count} | {cells} |")


if __name__ == "__main__":
    main()
