"""How often the best systems stay in the tied set, and how often worse ones leave it.

`--arch` adds arch's model confidence set, and `--evalstats` times evalstats, which needs over 4 GB of
memory. Each must be installed.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
lazy import evalstats
lazy import pandas as pd
lazy from arch.bootstrap import MCS

import evaldash
from evaldash.stats.ranking import compute_rank_confidence_set
from evaldash.stats.validation import FloatArray

# For each scenario: every system's true deficit in log-odds, the item count, and the number of duplicates.
SCENARIOS = {
    "10 equal, 20 items": ([0] * 10, 20, 0),
    "10 equal, 300 items": ([0] * 10, 300, 0),
    "5 equal and 3 duplicates, 300 items": ([0] * 5, 300, 3),
    "10 spread out, 20 items": (np.linspace(0, 4, 10), 20, 0),
    "10 spread out, 300 items": (np.linspace(0, 1.2, 10), 300, 0),
}
ITEM_DIFFICULTY_SD = 1.5
TIMED_SYSTEM_COUNT = 20
TIMED_ITEM_COUNT = 10_000

type TiedSetMethod = Callable[[FloatArray], NDArray[np.bool_]]


def draw_scores(rng: Generator, deficits: FloatArray, item_count: int) -> FloatArray:
    """Return pass/fail scores, systems x items, on items of varied difficulty."""
    log_odds = rng.normal(1, ITEM_DIFFICULTY_SD, item_count) - deficits[:, None]
    return (rng.logistic(size=log_odds.shape) < log_odds).astype(float)


def find_evaldash_ties(scores: FloatArray) -> NDArray[np.bool_]:
    return compute_rank_confidence_set(scores).tied_with_best


def find_arch_ties(scores: FloatArray) -> NDArray[np.bool_]:
    confidence_set = MCS(1 - scores.T, size=0.05, block_size=1, seed=0)
    confidence_set.compute()
    return np.isin(np.arange(len(scores)), confidence_set.included)


def simulate_ties(method: TiedSetMethod, scenario: str, trial_count: int) -> dict[str, float]:
    """Return the rates of `one_best_kept`, `all_best_kept`, `worse_excluded` and `raised`."""
    deficits, item_count, duplicate_count = SCENARIOS[scenario]
    deficits = np.asarray(deficits, float)
    rows = np.r_[: len(deficits), :duplicate_count]
    rng = np.random.default_rng(0)
    tied_sets = []
    for _ in range(trial_count):
        scores = draw_scores(rng, deficits, item_count)[rows]
        try:
            tied_sets.append(method(scores))
        except RuntimeError:  # arch, when two systems have equal scores on every item
            continue
    rates = {"raised": 1 - len(tied_sets) / trial_count}
    if tied_sets:
        is_tied = np.array(tied_sets)
        is_best = deficits[rows] == 0
        rates["one_best_kept"] = is_tied[:, 0].mean()
        rates["all_best_kept"] = is_tied[:, is_best].all(axis=1).mean()
        if not is_best.all():
            rates["worse_excluded"] = 1 - is_tied[:, ~is_best].mean()
    return rates


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the CPU time of the second call, so that imports are left out."""
    function()
    start = time.process_time()
    function()
    return time.process_time() - start


def print_timings(*, include_arch: bool, include_evalstats: bool) -> None:
    """Time each library from the same data frame to a serialized ranking."""
    scores = draw_scores(np.random.default_rng(0), np.linspace(0, 0.5, TIMED_SYSTEM_COUNT), TIMED_ITEM_COUNT)
    frame = pd.DataFrame(
        {
            "model": np.repeat([f"m{index}" for index in range(TIMED_SYSTEM_COUNT)], TIMED_ITEM_COUNT),
            "item": np.tile([f"q{index}" for index in range(TIMED_ITEM_COUNT)], TIMED_SYSTEM_COUNT),
            "score": scores.ravel(),
        }
    )
    calls = {"evaldash": lambda: evaldash.rank_systems(None, [frame]).to_dict()}
    if include_evalstats:
        calls["evalstats"] = lambda: evalstats.compare(evalstats.load_from(frame), factors="model").to_dict()
    if include_arch:
        calls["arch (tied set only)"] = partial(find_arch_ties, scores)
    for name, call in calls.items():
        print(f"{name}: {measure_cpu_seconds(call):.2f} s of CPU", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="0 measures only the time")
    parser.add_argument("--arch", action="store_true")
    parser.add_argument("--evalstats", action="store_true")
    args = parser.parse_args()
    methods = {"evaldash": find_evaldash_ties} | ({"arch": find_arch_ties} if args.arch else {})
    for scenario in SCENARIOS if args.trials else ():
        for name, method in methods.items():
            rates = simulate_ties(method, scenario, args.trials)
            summary = ", ".join(f"{key} {rate:.1%}" for key, rate in rates.items())
            print(f"{scenario}, {name}: {summary}", flush=True)
    print_timings(include_arch=args.arch, include_evalstats=args.evalstats)


if __name__ == "__main__":
    main()
