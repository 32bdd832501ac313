"""Charts a suite and its buckets run by run, and detects where and when their level changed.

Each run is evaluated against earlier runs only, so batch and incremental use raise the same alarms.
"""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from evaldash.stats.change_points import OnsetEstimate, estimate_onset
from evaldash.stats.cusum.config import CusumConfig
from evaldash.stats.cusum.excursions import Excursion
from evaldash.stats.cusum.history import ScoreMatrix
from evaldash.stats.cusum.reference import UNWEIGHTED, WEIGHTED, BoolArray, BucketLayout
from evaldash.stats.cusum.scoring import RunScorer
from evaldash.stats.cusum.signals import (
    ControlChart,
    HistoryEvents,
    LevelChange,
    attribute_signal,
    link_change,
)

# Indices on the direction axis, and the sign of each.
_DROP, _RISE = 0, 1
_DIRECTION_SIGNS = np.array([1.0, -1.0])[:, None, None]
_Z = 0  # index of the normal score in `CusumState.run_statistics`

# Signals and alarms (benchmarks: false, delay, shuffled).
_RISE_LIMIT_FACTOR = 1.3  # a false rise would discard the reference, so a rise needs a higher limit
_RECENT_RUNS = 10  # a drop stays reversible this long, and a second signal within it suggests more noise
_RISE_CONFIRMATION_RUNS = 4  # after this many runs, a rise is the new reference level
_MAX_CONFIRMATION_RUNS = 3
_SUSPECTED_DROP_FRACTION = 0.5  # of the limit: runs do not count as noise while the suite's CUSUM is higher

# Onset estimation (benchmark: delay, column "Onset in interval").
_MAX_ONSET_SEARCH_RUNS = 200
_EVENT_PRIOR_ODDS = 30.0  # for an onset at a model switch

# The retrospective search, while the reference is short (benchmarks: false, delay).
_SEARCH_AGES = (5, 9, 15, 25, 35, 45, 60)  # in runs since the suite restarted
_MAX_UNCONDITIONAL_SEARCH_AGE = 15
_MIN_SEARCH_Z = 2  # at a greater age, search only if the latest runs are low by this much
_SEARCH_ATTRIBUTION_RUNS = 4  # later runs were scored against a reference that had absorbed the step


def compute_chart(
    matrix: NDArray[np.floating], layout: BucketLayout, config: CusumConfig, events: HistoryEvents
) -> ControlChart:
    """Return the control chart of a score history, with the changes that it detects.

    Args:
        matrix: Runs x items, oldest first, with NaN for a missing score. Higher is better.
        layout: The items' buckets.
        config: The shift to detect and the false-alarm rate.
        events: Provenance changes, sign-offs, edits and model switches.
    """
    state = CusumState(matrix, layout, config, events)
    # A batch ends before a run that needs preparation, and after a run that needs follow-up.
    boundaries = sorted({len(matrix), *events.breaks, *events.edits} | {run + 1 for run in events.accepted})
    run = 0
    while run < len(matrix):
        if run in events.breaks:
            state.reset_history(run)
        if run in events.edits:
            state.reset_items(layout.sorted_indices[events.edits[run]], run)
        last_run = state.process_batch(run, stop=boundaries[bisect_right(boundaries, run)])
        if last_run in events.accepted:
            state.accept_run(last_run)
        run = last_run + 1
    chart = state.chart
    for values in (chart.score, chart.expected, chart.standard_error):
        values *= state.matrix.unit
    return chart


class CusumState:
    """The state that the monitor carries from one run to the next."""

    scorer: RunScorer
    cusums: NDArray[np.float64]  # directions x weightings x series, as fractions of the control limit
    excursions: list[Excursion]
    restart_runs: NDArray[np.intp]  # for each series, the last run that cannot be an onset
    first_estimated_run: int  # where the noise estimate starts
    first_linkable_run: int  # a change signalled before this run cannot be a parent

    def __init__(
        self, matrix: NDArray[np.floating], layout: BucketLayout, config: CusumConfig, events: HistoryEvents
    ) -> None:
        self.matrix = ScoreMatrix(matrix, layout)
        self.layout = layout
        self.config = config
        self.events = events
        size, score, expected, noise, cusum = np.full((5, len(matrix), layout.series_count), np.nan)
        self.chart = ControlChart(
            scored_count=size, score=score, expected=expected, standard_error=noise, cusum=cusum
        )
        # Runs x (normal score, summed drop, its variance) x weightings x series.
        self.run_statistics = np.zeros((len(matrix), 3, 2, layout.series_count))
        self.reset_history(0)

    @property
    def bucket_count(self) -> int:
        """The number of buckets past their warm-up, which divide the false-alarm rate among them."""
        return int(np.count_nonzero(self.scorer.noise.is_ready[1:]))

    def reset_history(self, run: int) -> None:
        """Discard everything before `run`."""
        self.first_linkable_run = run
        self.matrix.first_valid_runs[:] = run
        self._reset_estimates(run)

    def reset_items(self, items: NDArray[np.intp], run: int) -> None:
        """Discard the scores before `run` of `items`, which are indices in sorted order."""
        self.scorer.reference.moments[:, items] = 0
        self.matrix.first_valid_runs[items] = run
        for excursion in self.excursions:
            start, stop = excursion.items.start, excursion.items.stop
            excursion.previous_reference.moments[:, items[(items >= start) & (items < stop)] - start] = 0

    def accept_run(self, run: int) -> None:
        """Make `run` the reference of every series, keeping the noise estimate."""
        self.excursions = []
        self.first_linkable_run = run + 1
        self._restart_series(0, first_run=run, last_run=run)

    def process_batch(self, start: int, stop: int) -> int:
        """Process runs from `start`, ending before `stop` or at a signal, and return the last one."""
        if self.excursions:
            self._update_excursions(start)
        batch_size = 1 if self.excursions else self.scorer.batch_size
        search_runs = [int(self.restart_runs[0]) + age for age in _SEARCH_AGES]
        stop = min(stop, start + batch_size, *(run + 1 for run in search_runs if run >= start))
        run = self._extend_chart(range(start, stop))

        while self.cusums[_DROP].max() >= 1:
            self._handle_signal(run, is_drop=True)
        while self.cusums[_RISE].max() >= _RISE_LIMIT_FACTOR:
            self._handle_signal(run, is_drop=False)
        for excursion in self.excursions:
            required_runs = self._compute_confirmation_run_count(excursion.change)
            is_confirmed = excursion.is_persisting and excursion.run_count >= required_runs
            if is_confirmed or run == excursion.last_run:
                self._emit_alarm(excursion.change, run)
        if run - self.restart_runs[0] in _SEARCH_AGES:
            self._search_for_missed_step(run)
        return run

    def _extend_chart(self, runs: range) -> int:
        """Chart `runs` up to and including the first signal, and return the last run charted."""
        batch = self.scorer.score_batch(runs)
        increments = (_DIRECTION_SIGNS * batch.z[:, None] - batch.allowances) * batch.is_charted[
            :, None, None
        ]
        limits = self.config.compute_control_limits(batch.allowances, self.bucket_count)
        totals = np.cumsum(increments / limits, axis=0)
        # The closed form of the recursion S = max(0, S + increment).
        cusums = totals - np.minimum(np.minimum.accumulate(totals), -self.cusums)

        has_signal = (cusums.max(axis=(2, 3)) >= (1, _RISE_LIMIT_FACTOR)).any(axis=1)
        run_count = int(has_signal.argmax()) + 1 if has_signal.any() else len(runs)
        self.cusums = cusums[run_count - 1]
        may_be_changing = self.cusums[_DROP, UNWEIGHTED, 0] >= _SUSPECTED_DROP_FRACTION or self.excursions
        self.scorer.commit_batch(batch, run_count, defer_noise_update=bool(may_be_changing))

        rows = slice(runs[0], runs[0] + run_count)
        self.run_statistics[rows] = np.stack([batch.z, batch.drop, batch.variance], axis=1)[:run_count]
        self.chart.scored_count[rows] = batch.scored_count[:run_count]
        self.chart.score[rows] = batch.mean[:run_count]
        self.chart.expected[rows] = batch.expected[:run_count]
        self.chart.standard_error[rows] = batch.standard_error[:run_count]
        self.chart.cusum[rows] = np.where(batch.is_charted, cusums[:, _DROP].max(axis=1), np.nan)[:run_count]
        return runs[run_count - 1]

    def _handle_signal(self, run: int, *, is_drop: bool) -> None:
        """Record the change that a CUSUM signalled at `run`, and restart its series."""
        sign = 1 if is_drop else -1
        cusums = self.cusums[_DROP] if is_drop else self.cusums[_RISE] / _RISE_LIMIT_FACTOR
        signalling_series = 0 if cusums[:, 0].max() >= 1 else int(cusums.max(axis=0).argmax())
        runs = np.arange(self._estimate_onset(signalling_series, run, sign).mode, run + 1)
        series, buckets = self._attribute_signal(
            runs, self.chart.standard_error[runs] > 0, sign, signalling_series
        )
        onset, earliest, latest = self._estimate_onset(series, run, sign)
        unweighted_cusum = cusums[UNWEIGHTED, [series, signalling_series]].max()
        change = self._record_change(
            LevelChange(
                series=series,
                is_drop=is_drop,
                run=run,
                onset=onset,
                earliest_onset=earliest,
                latest_onset=latest,
                is_weighted_only=bool(unweighted_cusum < 1 <= cusums[WEIGHTED, signalling_series]),
                buckets=buckets,
            )
        )

        if is_drop:
            last_reversible_run = min(run, onset + _RECENT_RUNS) + _RECENT_RUNS
        else:
            last_reversible_run = onset + _RISE_CONFIRMATION_RUNS
        if last_reversible_run > run and change.series == series:
            excursion = Excursion(
                change,
                last_run=last_reversible_run,
                reference=self.scorer.reference,
                matrix=self.matrix,
                variance=self.chart.standard_error[onset, series] ** 2
                * self.chart.scored_count[onset, series],
            )
            self.excursions.append(excursion)
        else:
            self._emit_alarm(change, run)

        # Start at the end of the onset interval: a run from before the change would signal it again.
        self._restart_series(change.series, first_run=latest, last_run=run)
        # A bucket's change also moved the suite, where it must not count towards the next signal or onset.
        self.cusums[..., 0] = 0
        self.run_statistics[onset : run + 1, _Z, :, 0] = 0

    def _compute_confirmation_run_count(self, change: LevelChange) -> int:
        """Return the number of runs that `change` must last to raise an alarm.

        A resource needs two, since one slow run is not drift. Each recent short-lived alarm adds one.
        """
        short_alarm_count = sum(
            alarm.series in (0, change.series)
            and alarm.run > change.run - self.config.arl
            and self.chart.transient_changes.get(alarm, np.inf) - alarm.onset <= _MAX_CONFIRMATION_RUNS
            for alarm in self.chart.alarm_runs
        )
        min_run_count = 2 if self.config.kind == "resource" else 1
        return min(min_run_count + short_alarm_count, _MAX_CONFIRMATION_RUNS)

    def _emit_alarm(self, change: LevelChange, run: int) -> None:
        """Raise an alarm at `run`, unless `change` is a rise, has a parent or already has an alarm."""
        if change.is_drop and not change.parent:
            self.chart.alarm_runs.setdefault(change, run)

    def _search_for_missed_step(self, run: int) -> None:
        """Search the runs since the suite restarted for a step that the short reference absorbed."""
        restart_run = int(self.restart_runs[0])
        age = run - restart_run
        if self.config.detrend and age > _SEARCH_AGES[0]:
            return
        runs = restart_run + np.flatnonzero(self.chart.select_in_control_runs(0)[restart_run : run + 1])
        trailing_sums = np.cumsum(self.run_statistics[runs[::-1], _Z, :, 0], axis=0).T
        trailing_z = trailing_sums / np.sqrt(np.arange(1, len(runs) + 1))
        if age > _MAX_UNCONDITIONAL_SEARCH_AGE and trailing_z.max(initial=0) < _MIN_SEARCH_Z:
            return
        step = self.matrix.find_step(runs.tolist(), self.config)
        if step is None:
            return

        onset = earliest = latest = step.onset
        sign = 1 if step.is_drop else -1
        if self.chart.standard_error[onset, 0] > 0:
            _, earliest, latest = self._estimate_onset(0, min(onset + _RECENT_RUNS, run), sign)
        runs = runs[runs >= onset][:_SEARCH_ATTRIBUTION_RUNS]
        series, buckets = self._attribute_signal(
            runs, self.chart.scored_count[runs] > 0, sign, signalling_series=0
        )
        change = LevelChange(
            series=series,
            is_drop=step.is_drop,
            run=run,
            onset=onset,
            earliest_onset=min(earliest, onset),
            latest_onset=max(latest, onset),
            is_retrospective=True,
            buckets=buckets,
        )
        self._emit_alarm(self._record_change(change), run)

        if restart_run == self.first_estimated_run:  # the step dominates the noise estimate, so rebuild it
            self._reset_estimates(onset)
            for replayed_run in range(onset, run + 1):
                batch = self.scorer.score_batch(range(replayed_run, replayed_run + 1))
                self.scorer.commit_batch(batch, run_count=1)
        self._restart_series(0, first_run=onset, last_run=run)

    def _attribute_signal(
        self, runs: NDArray[np.intp], mask: BoolArray, sign: int, signalling_series: int
    ) -> tuple[int, tuple[int, ...]]:
        """Call `attribute_signal` on `runs`, without those from before each series' restart."""
        statistics = self.run_statistics[runs] * np.array([sign, sign, 1])[:, None, None]
        is_after_restart = runs[:, None] > self.restart_runs
        return attribute_signal(statistics, mask & is_after_restart, signalling_series, self.bucket_count)

    def _estimate_onset(self, series: int, last_run: int, sign: int) -> OnsetEstimate:
        """Return the onset, in run indices, of a change in `series` that lasts until `last_run`."""
        first_run = max(int(self.restart_runs[series]) + 1, last_run - _MAX_ONSET_SEARCH_RUNS)
        first_run = min(first_run, last_run)
        runs = first_run + np.flatnonzero(self.chart.standard_error[first_run : last_run + 1, series] > 0)
        has_event = np.isin(runs, list(self.events.switches))
        estimate = estimate_onset(
            sign * self.run_statistics[runs, _Z, :, series].T, np.where(has_event, _EVENT_PRIOR_ODDS, 1.0)
        )
        return OnsetEstimate(*runs[list(estimate)].tolist())

    def _record_change(self, change: LevelChange) -> LevelChange:
        """Link `change` to its parent, add it to the chart and return the linked copy."""
        earlier_changes = [
            earlier for earlier in self.chart.changes if earlier.run >= self.first_linkable_run
        ]
        if any(
            earlier.series == change.series and earlier.run >= change.run - _RECENT_RUNS
            for earlier in earlier_changes
        ):
            self.scorer.noise.discount_history(change.series)
        change = link_change(change, earlier_changes, self.chart)
        self.chart.changes.append(change)
        self.scorer.exclude_runs(change.series, change.onset)
        return change

    def _update_excursions(self, run: int) -> None:
        """Add `run` to each excursion, and restore the reference of any series that has returned."""
        scores, mask = self.matrix.read_run(run)
        self.excursions = [excursion for excursion in self.excursions if run <= excursion.last_run]
        for index, excursion in enumerate(self.excursions):
            excursion.add_run(run, scores[excursion.items], mask[excursion.items])
            if not excursion.has_returned:
                continue
            series = excursion.change.series
            self.chart.transient_changes[excursion.change] = excursion.return_run
            self.scorer.exclude_runs(series, excursion.return_run)
            self._restart_series(series, first_run=run, last_run=run - 1)
            self.scorer.reference.moments[:, excursion.items] = excursion.previous_reference.moments
            # Later excursions on the same items started from the level that was just undone.
            self.excursions[index:] = [
                later
                for later in self.excursions[index + 1 :]
                if series and later.change.series not in (0, series)
            ]
            self._update_excursions(run)
            return

    def _restart_series(self, series: int, *, first_run: int, last_run: int) -> None:
        """Rebuild the reference of `series` from `first_run` to `last_run`, and zero its CUSUMs."""
        items = self.layout.get_item_slice(series)
        affected_series = series or slice(None)
        self.matrix.first_valid_runs[items] = np.maximum(self.matrix.first_valid_runs[items], first_run)
        self.scorer.reference.moments[:, items] = self.matrix.build_reference(
            items, first_run, last_run
        ).moments
        self.cusums[..., affected_series] = 0
        self.restart_runs[affected_series] = np.maximum(
            self.restart_runs[affected_series], min(first_run, last_run)
        )

    def _reset_estimates(self, run: int) -> None:
        """Discard the reference, the noise estimate and the CUSUMs, starting again at `run`."""
        self.first_estimated_run = run
        self.scorer = RunScorer(self.matrix, self.config)
        self.restart_runs = np.full(self.layout.series_count, run)
        self.cusums = np.zeros((2, 2, self.layout.series_count))
        self.excursions = []
