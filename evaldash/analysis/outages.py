"""Which mainline runs count: the role of each run, from complete run to trial run and likely outage.

Every page and command uses these roles. `Suite.get_mainline_runs` has already left out pull requests, other
branches and excluded runs, and `History.provenance_changes` says which of the rest are comparable.
"""

from collections import deque
from collections.abc import Collection, Sequence
from enum import StrEnum
from statistics import median

from evaldash.model.run_info import RunInfo

# A trial run has less than this fraction of the median size of the runs around it.
MAX_TRIAL_SIZE_RATIO = 0.5
NEIGHBOUR_RUN_COUNT = 4  # on each side, so that a lasting change of size is no trial
# A run with fewer than MIN_ITEMS items is also a trial run below this fraction of the largest run's size.
MAX_TINY_SIZE_RATIO = 0.25

TYPICAL_RUN_COUNT = 10  # the latest runs without an outage, whose medians are the typical score and latency
MIN_ITEMS = 5  # a smaller run is never classified as an outage
MIN_ERROR_FRACTION = 0.9
MAX_SCORE_RATIO = 0.1  # to the typical score
MAX_LATENCY_RATIO = 0.2  # to the typical latency


class RunRole(StrEnum):
    """What a run's results are used for. The item results of every role but `OUTAGE` count in history."""

    COMPLETE = "complete"  # stands for the suite: its score, and its list of items
    SAMPLE = "sample"  # its weighted score stands for the suite, but its list of items does not
    TRIAL = "trial"  # far fewer items than the runs around it
    INCOMPLETE = "incomplete"  # stopped early, or at least half of its items errored
    OUTAGE = "outage"

    @property
    def is_representative(self) -> bool:
        """Whether the run's score is an estimate of the suite's score."""
        return self in (RunRole.COMPLETE, RunRole.SAMPLE)


def classify_runs(runs: Sequence[RunInfo], outage_ids: Collection[str] | None = None) -> dict[str, RunRole]:
    """Return the role of each run, by run id.

    Args:
        runs: One system's mainline runs, oldest first.
        outage_ids: The ids from `detect_outages`, if they are already known.
    """
    if outage_ids is None:
        outage_ids = detect_outages(runs)
    trial_ids = _detect_trial_runs(runs)
    roles = {}
    for run in runs:
        if run.run_id in outage_ids:
            role = RunRole.OUTAGE
        elif not run.finished or run.score is None or 2 * run.n_errors >= run.n_items:
            role = RunRole.INCOMPLETE
        elif run.sample:
            role = RunRole.SAMPLE
        elif run.run_id in trial_ids:
            role = RunRole.TRIAL
        else:
            role = RunRole.COMPLETE
        roles[run.run_id] = role
    return roles


def filter_complete_runs(runs: Sequence[RunInfo]) -> list[RunInfo]:
    """Return those of one system's mainline `runs` whose role is `RunRole.COMPLETE`."""
    roles = classify_runs(runs)
    return [run for run in runs if roles[run.run_id] is RunRole.COMPLETE]


def detect_outages(runs: Sequence[RunInfo]) -> dict[str, str]:
    """Return the reason for each likely outage, by run id. `runs` are one system's, oldest first.

    Failing every item is not sufficient, since a bad change can cause that too. The run must also be much
    faster than is typical, or consist of errors.
    """
    reasons = {}
    recent_scores: deque[float] = deque(maxlen=TYPICAL_RUN_COUNT)
    recent_latencies: deque[float] = deque(maxlen=TYPICAL_RUN_COUNT)
    for run in runs:
        has_enough_items = run.n_items >= MIN_ITEMS
        attempted_count = run.n_items - run.n_skipped
        if has_enough_items and run.n_errors >= MIN_ERROR_FRACTION * attempted_count > 0:
            reasons[run.run_id] = f"{run.n_errors:,} of {run.n_items:,} items ended in an error"
            continue
        latency = run.summaries["latency"].median if "latency" in run.summaries else None
        score = None if latency is None else _get_bounded_score(run)
        if latency is None or score is None:
            continue
        if (
            has_enough_items
            and recent_scores
            and score < MAX_SCORE_RATIO * median(recent_scores)
            and latency < MAX_LATENCY_RATIO * median(recent_latencies)
        ):
            subject = "every item" if score == 0 else "nearly every item"
            reasons[run.run_id] = (
                f"{subject} failed, in {latency:.3g} s against the usual {median(recent_latencies):.3g} s"
            )
        else:
            recent_scores.append(score)
            recent_latencies.append(latency)
    return reasons


def _detect_trial_runs(runs: Sequence[RunInfo]) -> set[str]:
    """Return the ids of the runs that attempted far fewer items than the suite had at the time."""
    sizes_by_id = {run.run_id: run.n_items - run.n_skipped for run in runs if run.finished and not run.sample}
    sizes = list(sizes_by_id.values())
    min_size = min(MIN_ITEMS, MAX_TINY_SIZE_RATIO * max(sizes, default=0))
    trial_ids = set()
    for index, (run_id, size) in enumerate(sizes_by_id.items()):
        nearby_sizes = sizes[max(index - NEIGHBOUR_RUN_COUNT, 0) : index + NEIGHBOUR_RUN_COUNT + 1]
        if size < min_size or size < MAX_TRIAL_SIZE_RATIO * median(nearby_sizes):
            trial_ids.add(run_id)
    return trial_ids


def _get_bounded_score(run: RunInfo) -> float | None:
    """Return the run's primary score if the metric is bounded and higher is better, or else None."""
    metric = run.metrics[run.primary]
    return run.score if metric.higher_is_better and metric.bounds else None
