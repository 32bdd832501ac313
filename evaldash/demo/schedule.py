"""The demo's run schedule: a nightly mainline run, and a run for some pull requests."""

import hashlib
from calendar import FRIDAY
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import numpy as np

from evaldash.demo.events import FIRST_DAY, LAST_DAY, MODEL_CHANGE_DAY, NEW_MODEL, OLD_MODEL
from evaldash.model.arrays import BoolArray


class PullRequest(NamedTuple):
    number: int
    day: str
    branch: str


PULL_REQUESTS = (
    PullRequest(412, "2026-06-24", "cache-embeddings"),
    PullRequest(427, "2026-07-08", "retry-on-timeout"),
    PullRequest(441, "2026-07-29", "trim-system-prompt"),
    PullRequest(455, "2026-08-13", "upgrade-http-client"),
    PullRequest(468, "2026-08-26", "stream-answers"),
    PullRequest(489, "2026-09-16", "log-retrieval-scores"),
    PullRequest(502, "2026-09-23", "rename-config-keys"),
    PullRequest(523, "2026-10-14", "parallel-retrieval"),
    PullRequest(548, "2026-11-04", "cite-article-titles"),
    PullRequest(556, "2026-11-10", "drop-legacy-index"),
    PullRequest(581, "2026-12-10", "tidy-prompt-templates"),
    PullRequest(584, "2026-12-11", "batch-embedding-calls"),
    PullRequest(587, "2026-12-14", "smaller-chunks"),
    PullRequest(588, "2026-12-15", "fix-footer-link"),
)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A suite's runs in time order. Masks have shape (runs, 1), so they broadcast over items."""

    run_ids: list[str]
    timestamps: list[datetime]
    labels: list[dict[str, str]]

    def __len__(self) -> int:
        return len(self.run_ids)

    @property
    def uses_new_model(self) -> BoolArray:
        """A mask of the runs after the model change."""
        return np.array([[labels["model"] == NEW_MODEL] for labels in self.labels])

    def select_runs_from(self, run_id: str) -> BoolArray:
        """Return a mask of `run_id` and every later run."""
        return np.arange(len(self))[:, None] >= self.run_ids.index(run_id)

    def select_run(self, run_id: str) -> BoolArray:
        """Return a mask of `run_id` alone."""
        return np.isin(self.run_ids, run_id)[:, None]


def build_schedule(prefix: str, pull_requests: Iterable[PullRequest]) -> Schedule:
    """Return the nightly runs and the runs of `pull_requests`, with run ids that start with `prefix`."""
    start = _parse_day(FIRST_DAY)
    runs = []
    for day_offset in range((_parse_day(LAST_DAY) - start).days + 1):
        timestamp = start + timedelta(days=day_offset, hours=2)
        # Nothing is merged at weekends, so those nights test the same commit.
        commit = compute_short_hash(str(_get_previous_weekday(timestamp.date())))
        runs.append((timestamp, f"{prefix}-{timestamp.date()}", {"branch": "main", "commit": commit}))
    for number, day, branch in pull_requests:
        timestamp = _parse_day(day).replace(hour=10 + number % 7, minute=number % 60)
        labels = {"branch": branch, "commit": compute_short_hash(branch), "pull_request": str(number)}
        runs.append((timestamp, f"{prefix}-pr-{number}", labels))
    runs.sort(key=lambda run: run[0])
    for timestamp, _, labels in runs:
        labels["model"] = NEW_MODEL if timestamp >= _parse_day(MODEL_CHANGE_DAY) else OLD_MODEL
        labels["note"] = "made-up data"
    return Schedule(
        run_ids=[run_id for _, run_id, _ in runs],
        timestamps=[timestamp for timestamp, _, _ in runs],
        labels=[labels for _, _, labels in runs],
    )


def compute_short_hash(text: str) -> str:
    """Return 8 hexadecimal digits that stand in for a commit or content hash."""
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _parse_day(day: str) -> datetime:
    return datetime.fromisoformat(day).replace(tzinfo=UTC)


def _get_previous_weekday(day: date) -> date:
    previous_day = day - timedelta(days=1)
    return previous_day - timedelta(days=max(0, previous_day.weekday() - FRIDAY))
