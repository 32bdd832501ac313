"""A date range. It limits which runs are displayed, and never affects a statistic."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from evaldash.model.run_info import RunInfo


@dataclass(frozen=True)
class DateRange:
    """A range of UTC dates that includes both ends. By default it is unbounded."""

    since: date = date.min
    until: date = date.max

    def select_rows(self, runs: Sequence[RunInfo]) -> slice:
        """Return the slice of `runs`, which are sorted oldest first, that lies in the range."""
        start = bisect_left(runs, self.since, key=_get_date)
        return slice(start, bisect_right(runs, self.until, start, key=_get_date))

    def has_overlap(self, first: RunInfo, last: RunInfo | None) -> bool:
        """Return whether the range overlaps the time from `first` to `last`. None means still ongoing."""
        return _get_date(first) <= self.until and (last is None or _get_date(last) >= self.since)


def _get_date(run: RunInfo) -> date:
    return run.timestamp.date()
