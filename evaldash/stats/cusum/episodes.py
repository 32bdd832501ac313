"""Describes an alarm from the complete history: the size of the drop, its items, and any recovery."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evaldash.stats.cusum.reference import BoolArray
from evaldash.stats.cusum.signals import ControlChart, HistoryEvents, LevelChange
from evaldash.stats.trend import fit_step
from evaldash.stats.validation import FloatArray

type IndexArray = NDArray[np.intp]

# These thresholds affect only the description of an alarm. tests/drift/test_alarms.py covers them.
_WINDOW_RUNS = 30  # compared on each side of the onset
_RECENT_RUNS = 5  # averaged for the recent level, and for confirming a recovery
_RECENT_SHIFT_FRACTION = 1 / 3  # of the drop: a smaller shift of the recent level is not reported
_RECENT_SHIFT_Z = 4
_MAX_REMAINING_FRACTION = 0.2  # of the drop, after a recovery
_MAX_REMAINING_Z = 2  # a remaining drop within this many standard errors is not significant
_MIN_RECOVERY_Z = 3
_MIN_SPLIT_F_STATISTIC = 12  # for splitting a segment at a step
_MIN_EXPLAINED_FRACTION = 0.8  # of the drop, by the listed items
_MIN_ITEM_SQUARED_Z = 6
_MIN_BUCKET_Z = 2  # confirms a bucket that the monitor has named, so it needs no correction
_MIN_OUTAGE_Z = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class DropEstimate:
    """A comparison of two windows of runs, over the items scored in both."""

    before: float  # NaN, like `after`, if the means show no drop
    after: float
    n_paired: int
    items: IndexArray  # the columns that account for the drop, largest drop first
    items_before: FloatArray
    items_after: FloatArray
    is_significant: BoolArray  # for each of `items`
    regressed_buckets: IndexArray  # the codes of the buckets whose mean fell significantly


@dataclass(frozen=True, eq=False, kw_only=True)
class Episode:
    """An alarm together with the later changes that continue it. Runs are row indices."""

    alarm_run: int  # the run that raised the alarm
    drop: DropEstimate
    suite_drop: DropEstimate | None  # set if a bucket's drop later extended to the suite
    run_before_onset: int  # the last scored run before the most probable onset
    run_before_onset_interval: int  # the last scored run before the onset's interval
    continuations: list[LevelChange]  # the changes whose parent is the alarm
    recent_level: (
        float  # the level of the last comparable runs if it has since shifted significantly, else NaN
    )
    recovery_run: int | None  # the first run back at the previous level


class _Phase(NamedTuple):
    """One change of an episode, measured in its own series."""

    runs_before: IndexArray
    drop: DropEstimate
    recovery_run: int | None


@dataclass(frozen=True, eq=False)
class EpisodeAnalyzer:
    """A complete history, from which alarms are described.

    Attributes:
        matrix: The runs x items scores that were charted.
        buckets: The bucket code of each column.
        events: The events that were passed to the monitor.
        chart: The monitor's result.
        level: The runs x series index from `trend.compute_levels`.
        paired_count: The number of items behind each `level`.
    """

    matrix: NDArray[np.floating]
    buckets: NDArray[np.integer]
    events: HistoryEvents
    chart: ControlChart
    level: FloatArray
    paired_count: FloatArray

    def describe_episode(self, alarm: LevelChange) -> Episode:
        """Return the episode that starts with `alarm`, one of `chart.alarms`."""
        continuations = [change for change in self.chart.changes if change.parent is alarm]
        suite_change = next((change for change in continuations if alarm.series and not change.series), None)

        first_phase = self._measure_phase(alarm)
        suite_phase = self._measure_phase(suite_change) if suite_change else None
        phases = [
            first_phase,
            *(self._measure_phase(change) for change in continuations if change.is_residual),
        ]
        if suite_phase:
            phases.append(suite_phase)
        recovery_runs = [phase.recovery_run for phase in phases if phase.recovery_run is not None]

        stop = self._find_comparable_runs(alarm).stop
        scored_runs = np.flatnonzero(self.chart.scored_count[:stop, alarm.series] > 0)
        recent_runs = scored_runs[scored_runs >= alarm.onset][-_RECENT_RUNS:]
        return Episode(
            alarm_run=self.chart.alarm_runs[alarm],
            drop=first_phase.drop,
            suite_drop=suite_phase.drop if suite_phase else None,
            run_before_onset=int(scored_runs[scored_runs < alarm.onset].max(initial=0)),
            run_before_onset_interval=int(scored_runs[scored_runs < alarm.earliest_onset].max(initial=0)),
            continuations=continuations,
            recent_level=self._estimate_recent_level(alarm.series, first_phase, recent_runs),
            recovery_run=max(recovery_runs) if len(recovery_runs) == len(phases) else None,
        )

    def describe_outage(self, change: LevelChange, stop: int) -> Episode | None:
        """Return the episode of an outage, or None if its first run was not significantly worse.

        The outage's runs must have their scores in `matrix`, although `chart` was computed without them.

        Args:
            change: A change of the suite whose onset is the outage's first scored run.
            stop: The first run after the outage.
        """
        start = self._find_comparable_runs(change).start
        scored_runs = np.flatnonzero(self.chart.scored_count[:, 0] > 0)
        earlier_runs = scored_runs[(scored_runs >= start) & (scored_runs < change.onset)]
        if not len(earlier_runs):
            return None
        previous_run = int(earlier_runs[-1])
        initial_drop = self._compare_windows(0, earlier_runs[-_RECENT_RUNS:], np.array([change.onset]))
        size_ratio = self.chart.scored_count[previous_run, 0] / max(initial_drop.n_paired, 1)
        standard_error = self._get_run_noise(0, previous_run) * math.sqrt(size_ratio)
        if not initial_drop.before - initial_drop.after > _MIN_OUTAGE_Z * standard_error:
            return None
        later_runs = scored_runs[scored_runs >= stop]
        return Episode(
            alarm_run=change.onset,
            drop=initial_drop,
            suite_drop=None,
            run_before_onset=previous_run,
            run_before_onset_interval=previous_run,
            continuations=[],
            recent_level=math.nan,
            recovery_run=int(later_runs[0]) if len(later_runs) else None,
        )

    def _estimate_recent_level(self, series: int, phase: _Phase, recent_runs: IndexArray) -> float:
        """Return the level in `recent_runs`, or NaN if it is close to the level just after the drop."""
        drop = phase.drop
        recent_level = (
            drop.before
            + self._compute_mean_level(series, recent_runs)
            - self._compute_mean_level(series, phase.runs_before)
        )
        standard_error = self._get_run_noise(series, recent_runs[-1]) / math.sqrt(len(recent_runs))
        min_shift = max(_RECENT_SHIFT_FRACTION * (drop.before - drop.after), _RECENT_SHIFT_Z * standard_error)
        return math.nan if abs(recent_level - drop.after) < min_shift else recent_level

    def _find_comparable_runs(self, change: LevelChange) -> range:
        """Return the runs between the breaks on either side of the onset of `change`."""
        start = max((run for run in self.events.breaks if run <= change.onset), default=0)
        stop = min((run for run in self.events.breaks if run > change.onset), default=len(self.matrix))
        return range(start, stop)

    def _measure_phase(self, change: LevelChange) -> _Phase:
        series = change.series
        transients = self.chart.transient_changes
        comparable_runs = self._find_comparable_runs(change)
        comparable_changes = [other for other in self.chart.changes if other.run in comparable_runs]
        unrelated_changes = [other for other in comparable_changes if other.root is not change.root]
        overlapping_changes = [other for other in unrelated_changes if other.series in (0, series)]

        # A drop can deepen over several signals. The last one before any recovery gives the new level.
        recovery_run = transients.get(change)
        last_change = [
            other
            for other in comparable_changes
            if other.series == series
            and other.root is change.root
            and other.run >= change.run
            and (recovery_run is None or other is change or other.run < recovery_run)
        ][-1]

        earlier_onsets = [
            other.onset
            for other in overlapping_changes
            if other.onset < change.onset and other not in transients
        ]
        runs_before = self._select_runs_before(
            change, start=max(earlier_onsets, default=comparable_runs.start)
        )

        if not series:  # a bucket's lasting change also moves the suite
            overlapping_changes += [other for other in unrelated_changes if other not in transients]
        boundaries = {other.onset for other in overlapping_changes}
        boundaries |= {transients[other] for other in overlapping_changes if other in transients}
        boundaries = {run for run in boundaries if run > last_change.onset}

        stop = comparable_runs.stop
        if recovery_run is None and change.is_weighted_only:
            recovery_run = self._find_item_recovery(last_change, runs_before, stop)
        elif recovery_run is None:
            recovery_run = self._find_level_recovery(last_change, runs_before, boundaries, stop)

        window_stop = min([*boundaries, recovery_run or stop, last_change.run + _WINDOW_RUNS, stop])
        drop = self._compare_windows(series, runs_before, np.arange(last_change.onset, window_stop))
        if not drop.after < drop.before:  # later runs offset the drop, so report the runs that signalled
            drop = self._compare_windows(series, runs_before, np.arange(change.onset, change.run + 1))
        if not drop.after < drop.before:  # other items rose by as much, so the mean shows no drop
            drop = replace(drop, before=math.nan, after=math.nan)
        return _Phase(runs_before, drop, recovery_run)

    def _select_runs_before(self, change: LevelChange, start: int) -> IndexArray:
        """Return the last scored runs from `start` to the onset, preferring those outside transients."""
        runs = start + np.flatnonzero(self.chart.scored_count[start : change.onset, change.series] > 0)
        is_in_control = self.chart.select_in_control_runs(change.series)[runs]
        if is_in_control.any():
            runs = runs[is_in_control]
        return runs[-_WINDOW_RUNS:] if len(runs) else np.array([change.onset - 1])

    def _find_item_recovery(self, change: LevelChange, runs_before: IndexArray, stop: int) -> int | None:
        """Return the first run from which the dropped items are back and the level is not low.

        A drop in a few low-variance items barely moves the level, so the items are tested directly.
        """
        series = change.series
        drop = self._compare_windows(series, runs_before, np.arange(change.onset, change.run + 1))
        is_tested = drop.is_significant if drop.is_significant.any() else np.ones(len(drop.items), bool)
        later_runs = np.arange(change.run + 1, stop)
        later_scores = self.matrix[change.run + 1 : stop, drop.items[is_tested]]
        is_scored = ~np.isnan(later_scores)
        remaining_drops = np.sum(drop.items_before[is_tested] - later_scores, axis=1, where=is_scored)
        initial_drops = is_scored @ (drop.items_before - drop.items_after)[is_tested]

        previous_level = self._compute_mean_level(series, runs_before)
        run_noise = self._get_run_noise(series, change.onset)
        for index in np.flatnonzero(remaining_drops < initial_drops * _MAX_REMAINING_FRACTION).tolist():
            window = slice(index, index + _RECENT_RUNS)
            runs = later_runs[window]
            level_drop = previous_level - self._compute_mean_level(series, runs)
            standard_error = run_noise * math.sqrt(1 / len(runs) + 1 / len(runs_before))
            if (
                len(runs) > 1
                and remaining_drops[window].sum() < initial_drops[window].sum() * _MAX_REMAINING_FRACTION
                and level_drop <= _MAX_REMAINING_Z * standard_error
            ):
                return int(runs[0])
        return None

    def _find_level_recovery(
        self, change: LevelChange, runs_before: IndexArray, boundaries: set[int], stop: int
    ) -> int | None:
        """Return the first run of the first later segment that is back near the previous level."""
        series = change.series
        levels = self.level[:, series]
        sizes = self.paired_count[:, series]
        previous_level = self._compute_mean_level(series, runs_before)
        initial_drop = previous_level - self._compute_mean_level(
            series, np.arange(change.onset, change.run + 1)
        )
        min_variance = self._get_run_noise(series, change.onset) ** 2 * sizes[change.onset]

        # The runs up to the signal are low by selection, so they are not used as evidence.
        edges = sorted({change.run + 1, stop} | {run for run in boundaries if run > change.run})
        segments = [start + np.flatnonzero(sizes[start:end]) for start, end in pairwise(edges)]
        for segment in filter(len, segments):
            split, explained_squares = fit_step(levels[segment], sizes[segment])
            total_squares = len(segment) * sizes[segment].mean() * levels[segment].var()
            variance = max(min_variance, (total_squares - explained_squares) / max(len(segment) - 2, 1))
            has_step = split and explained_squares > _MIN_SPLIT_F_STATISTIC * variance
            for runs in np.split(segment, [split]) if has_step else [segment]:
                remaining_drop = previous_level - self._compute_mean_level(series, runs)
                inverse_size = 1 / sizes[runs].sum() + 1 / max(sizes[runs_before].sum(), 1)
                standard_error = math.sqrt(variance * inverse_size)
                tolerance = max(
                    initial_drop * _MAX_REMAINING_FRACTION,
                    min(initial_drop / 2, _MAX_REMAINING_Z * standard_error),
                )
                has_risen = initial_drop - remaining_drop > _MIN_RECOVERY_Z * standard_error
                if has_risen and remaining_drop < tolerance:
                    return int(runs[0])
        return None

    def _compare_windows(self, series: int, runs_before: IndexArray, runs_after: IndexArray) -> DropEstimate:
        """Compare each item of `series` between two windows, with a two-sample z-score."""
        items = np.flatnonzero(self.buckets == series - 1) if series else np.arange(len(self.buckets))
        runs = np.append(runs_before, runs_after)
        scores = self.matrix[runs].take(items, axis=1) if series else self.matrix[runs]
        for edit_run, edited_items in self.events.edits.items():
            if runs[0] < edit_run <= runs[-1]:  # keep only the item's version at the onset
                is_other_version = runs < edit_run if edit_run <= runs_after[0] else runs >= edit_run
                scores[np.ix_(is_other_version, np.isin(items, edited_items))] = np.nan

        is_scored = ~np.isnan(scores)
        scores = np.where(is_scored, scores, 0)
        windows = (slice(len(runs_before)), slice(len(runs_before), None))
        counts = np.array([is_scored[window].sum(axis=0) for window in windows])
        is_paired = counts.all(axis=0)
        items = items[is_paired]
        counts = counts[:, is_paired]
        sums = np.array([scores[window].sum(axis=0, dtype=float) for window in windows])[:, is_paired]
        squares = np.einsum("ij,ij->j", scores, scores, dtype=float)[is_paired]

        means = sums / counts
        drops = means[0] - means[1]
        total_counts = counts.sum(axis=0)
        variances = np.maximum(squares - sums.sum(axis=0) ** 2 / total_counts, 0) / (total_counts - 1)
        variances += 1e-12 * squares / total_counts  # float32 rounding
        drop_variances = variances * (1 / counts).sum(axis=0) + 1e-150
        z = drops / np.sqrt(drop_variances)
        bucket_drops = np.bincount(self.buckets[items], drops)
        bucket_errors = np.sqrt(np.bincount(self.buckets[items], drop_variances))
        is_significant = z**2 > max(2 * math.log(len(items) + 1), _MIN_ITEM_SQUARED_Z)

        listed = _select_contributing_items(drops, z, is_significant)
        mean_before, mean_after = means.mean(axis=1).tolist() if len(items) else (math.nan, math.nan)
        return DropEstimate(
            before=mean_before,
            after=mean_after,
            n_paired=len(items),
            items=items[listed],
            items_before=means[0, listed],
            items_after=means[1, listed],
            is_significant=is_significant[listed],
            regressed_buckets=np.flatnonzero(bucket_drops > _MIN_BUCKET_Z * bucket_errors),
        )

    def _compute_mean_level(self, series: int, runs: IndexArray) -> float:
        return float(np.average(self.level[runs, series], weights=self.paired_count[runs, series] + 1e-9))

    def _get_run_noise(self, series: int, run: int) -> float:
        """Return the standard error of `series` at `run`, or 0 if that run is not charted."""
        return float(np.nan_to_num(self.chart.standard_error[run, series]))


def _select_contributing_items(drops: FloatArray, z: FloatArray, is_significant: BoolArray) -> IndexArray:
    """Return the indices of the items that account for the total drop, largest drop first.

    Items are taken in descending `z` until they explain enough of it. Every significant drop is included.
    """
    ranked = np.argsort(-z, kind="stable")[: np.count_nonzero(z > 0)]
    is_required = np.cumsum(drops[ranked]) - drops[ranked] < _MIN_EXPLAINED_FRACTION * drops.sum()
    selected = ranked[is_required | is_significant[ranked]]
    return selected[np.argsort(-drops[selected], kind="stable")]
