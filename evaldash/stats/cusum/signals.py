"""The monitor's inputs and results, and the rules that report one level change only once."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from evaldash.stats.cusum.reference import UNWEIGHTED, BoolArray
from evaldash.stats.validation import FloatArray

# Linking changes (benchmark: delay, column "Second alarm").
_ONSET_TOLERANCE_RUNS = 2  # onsets this close count as simultaneous
_MAX_RESIDUAL_LAG_RUNS = 6  # from a partial recovery to the onset of the drop that remains

# Attributing a signal to a bucket. "The rest" is the suite without that bucket.
_SIGNIFICANT_BUCKET_MARGIN = 4  # in squared z, beyond the penalty for selecting a bucket
_UNCHANGED_REST_Z = 1
_CHANGED_REST_Z = 3
_NEGLIGIBLE_REST_FRACTION = 0.25  # of the bucket's drop


@dataclass(frozen=True)
class HistoryEvents:
    """What is known of a history besides its scores, by run index.

    Attributes:
        breaks: Runs that are not comparable with earlier runs.
        accepted: Runs that are charted, and then become the new reference.
        edits: For each run, the columns whose earlier scores are no longer comparable.
        switches: Runs that are more probable onsets, such as a new model. They do not lower the limit.
    """

    breaks: Collection[int] = ()
    accepted: Collection[int] = ()
    edits: Mapping[int, NDArray[np.integer]] = field(default_factory=dict)
    switches: Collection[int] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelChange:
    """A change in the level of a series. Instances compare and hash by identity."""

    series: int
    is_drop: bool
    run: int  # where it was signalled
    onset: int  # the most probable first run at the new level
    earliest_onset: int  # the ends of the onset's 95% interval
    latest_onset: int
    is_weighted_only: bool = False  # only the weighted chart signalled
    is_retrospective: bool = False  # detected by the retrospective search, not by a CUSUM
    buckets: tuple[int, ...] = ()  # for the suite: the series of the buckets that changed significantly
    parent: LevelChange | None = None  # the earlier change that this one continues
    is_residual: bool = False  # this is what remains of `parent` after a partial recovery

    @property
    def root(self) -> LevelChange:
        """The first change of the episode."""
        return self.parent or self

    @property
    def sign(self) -> int:
        """1 for a drop and -1 for a rise."""
        return 1 if self.is_drop else -1


@dataclass(frozen=True, eq=False, kw_only=True)
class ControlChart:
    """The control chart and its changes. Arrays are runs x series, with NaN where a run is not charted."""

    scored_count: FloatArray  # the number of scored items
    score: FloatArray
    expected: FloatArray
    standard_error: FloatArray  # the standard error of `score - expected`
    cusum: FloatArray  # the larger of the two weightings' statistics, as a fraction of its control limit
    changes: list[LevelChange] = field(default_factory=list)
    transient_changes: dict[LevelChange, int] = field(
        default_factory=dict
    )  # to the first run after the return
    alarm_runs: dict[LevelChange, int] = field(default_factory=dict)  # to the run that confirmed the alarm

    @property
    def alarms(self) -> list[LevelChange]:
        return list(self.alarm_runs)

    @property
    def spikes(self) -> list[LevelChange]:
        """The drops that have not lasted long enough to raise an alarm."""
        return [
            change
            for change in self.changes
            if change.is_drop and not change.parent and change not in self.alarm_runs
        ]

    def select_in_control_runs(self, series: int) -> BoolArray:
        """Return a mask of the runs that scored `series` and lie outside its transient changes."""
        mask = self.scored_count[:, series] > 0
        for change, return_run in self.transient_changes.items():
            if change.series in (0, series):
                mask[change.onset : return_run] = False
        return mask


def attribute_signal(
    statistics: FloatArray, mask: BoolArray, signalling_series: int, bucket_count: int
) -> tuple[int, tuple[int, ...]]:
    """Return the series that a signal is reported under, and its `LevelChange.buckets`.

    The series is a bucket if that bucket explains the signal, and otherwise the suite.

    Args:
        statistics: Runs x (normal score, summed shift, its variance) x weightings x series.
        mask: The runs x series to include.
        signalling_series: The series whose CUSUM crossed its limit.
        bucket_count: The number of charted buckets.
    """
    if bucket_count < 2:
        return 0, ()
    score_sums, shifts, variances = statistics.sum(axis=0, where=mask[:, None, None])
    z = (score_sums / np.sqrt(np.maximum(mask.sum(axis=0), 1))).max(axis=0)
    bucket = signalling_series or 1 + int(z[1:].argmax())

    rest_variance = np.maximum(variances[:, 0], variances[:, 1:].sum(axis=1)) - variances[:, bucket]
    rest_shift = shifts[:, 1:].sum(axis=1) - shifts[:, bucket]
    rest_z = (rest_shift / np.sqrt(rest_variance + 1e-150)).max()
    selection_penalty = 2 * math.log(bucket_count)  # in squared z, for taking the maximum over buckets
    is_significant = z >= math.sqrt(selection_penalty + _SIGNIFICANT_BUCKET_MARGIN)
    bucket_explains_signal = (
        rest_z < _UNCHANGED_REST_Z
        or (rest_z < _CHANGED_REST_Z and z[bucket] ** 2 - selection_penalty > z[0] ** 2)
        or bool((rest_shift < _NEGLIGIBLE_REST_FRACTION * shifts[:, bucket]).all())
    )
    if bucket_explains_signal and (signalling_series or is_significant[bucket]):
        return bucket, ()
    changed_buckets = np.flatnonzero(is_significant[1:]) + 1
    largest_first = np.argsort(-shifts[UNWEIGHTED, changed_buckets], kind="stable")
    return 0, tuple(changed_buckets[largest_first].tolist())


def link_change(
    change: LevelChange, earlier_changes: Sequence[LevelChange], chart: ControlChart
) -> LevelChange:
    """Return `change`, with `parent` set if it deepens, widens or remains from one of `earlier_changes`."""
    for earlier in reversed(earlier_changes):
        if earlier in chart.transient_changes:
            if _is_residual_change(change, earlier, chart):
                return replace(change, parent=earlier.root, is_residual=True)
            continue
        if earlier.root in chart.transient_changes and not earlier.is_residual:
            continue
        has_same_direction = earlier.is_drop == change.is_drop
        if earlier.series in (0, change.series):
            # `earlier` restarted this series, so no older change can be the parent.
            is_continuation = has_same_direction and change.onset <= earlier.run + _ONSET_TOLERANCE_RUNS
            return replace(change, parent=earlier.root) if is_continuation else change
        # Two buckets that change in the same run are one event, which belongs to the suite.
        tolerance = 0 if change.series else _ONSET_TOLERANCE_RUNS
        if has_same_direction and abs(change.onset - earlier.onset) <= tolerance:
            buckets = (change.series,) if change.series else change.buckets
            return replace(change, series=0, buckets=buckets, parent=earlier.root)
    return change


def _is_residual_change(change: LevelChange, transient: LevelChange, chart: ControlChart) -> bool:
    """Return whether `change` shows that the recovery from the alarm on `transient` was only partial."""
    return_run = chart.transient_changes[transient]
    return (
        transient.is_drop == change.is_drop
        and transient.series == change.series
        and transient.root in chart.alarm_runs
        and change.earliest_onset <= return_run + _ONSET_TOLERANCE_RUNS
        and change.onset <= return_run + _MAX_RESIDUAL_LAG_RUNS
    )
