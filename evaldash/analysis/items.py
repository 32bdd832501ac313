"""Each item's history: its state, when it first failed, and what changed where its failing streak began."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property, partial
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace
lazy import pandas as pd

from evaldash.analysis.history import History, mask_rows
from evaldash.analysis.item_states import BROKEN, STATES, ItemStates, classify_items, select_incident_items
from evaldash.analysis.item_texts import ItemTexts, join_item_texts
from evaldash.analysis.tables import to_frame, to_rows
from evaldash.errors import InputError, suggest_name
from evaldash.model.arrays import BoolArray, FloatArray, IntArray, group_indices_by_code
from evaldash.model.display import Displayable
from evaldash.model.metric import Status
from evaldash.model.run_info import LabelChanges, RunInfo, find_label_changes, format_timestamp


@dataclass(frozen=True)
class Commit:
    """A commit that may have caused a failure."""

    sha: str
    subject: str | None  # None unless the checkout has the commit
    url: str | None  # None unless the policy sets `repository_url`


@dataclass(frozen=True)
class FailureCause:
    """What lies between an item's last good run and its first bad one. Only `commits` blames a commit."""

    kind: Literal["commits", "provenance", "edit", "outage", "same_commit", "unknown"]
    last_good: RunInfo
    first_bad: RunInfo
    commits: tuple[str, ...] = ()  # those that were run after the last good one, up to the first bad one
    label_changes: LabelChanges | None = None  # the provenance fields, or else the model

    @property
    def commit_range(self) -> str | None:
        """The range in the syntax of `git log`, or None unless commits are the cause."""
        if self.kind != "commits":
            return None
        return f"{self.last_good.labels['commit']}..{self.first_bad.labels['commit']}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "last_good_run_id": self.last_good.run_id,
            "first_bad_run_id": self.first_bad.run_id,
            "commit_range": self.commit_range,
            "commits": list(self.commits),
            "changed": {name: list(pair) for name, pair in (self.label_changes or {}).items()},
        }


@dataclass(frozen=True, eq=False)
class Incident:
    """Items that broke in the same run and are still broken, in a number that chance does not explain."""

    run: RunInfo
    columns: IntArray
    cause: FailureCause


@dataclass(frozen=True, eq=False, kw_only=True)
class ItemDetails:
    """What is loaded for a single item, besides its column of the history."""

    timeline: Mapping[str, Any]  # table columns, with a row for each run that contains the item
    commits: Sequence[Commit]  # those that its failure is attributed to, newest first


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ItemReport(Displayable):
    """The result of `items`. Arrays have one value per column of `history`.

    Attributes:
        history: The mainline that the states come from.
        states: Each item's state and key runs.
        retired_mask: Whether each item is absent from the latest complete run and from all later runs.
        causes: What changed where each item's failing streak began. None if it is not failing, has never
            passed, or fails by chance as far as its history shows.
        incidents: The incidents, newest first.
        selected_columns: The requested items: broken ones first, and among those the newest first.
        details: Set if a single item was requested.
        item_texts: Further columns of `table`, indexed by item id.
    """

    history: History
    states: ItemStates
    retired_mask: BoolArray
    causes: Sequence[FailureCause | None]
    incidents: Sequence[Incident]
    selected_columns: IntArray
    details: ItemDetails | None = None
    item_texts: ItemTexts | None = None

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of items in each state, including retired items."""
        return dict(zip(STATES, np.bincount(self.states.state, minlength=len(STATES)).tolist(), strict=True))

    @property
    def broken_columns(self) -> IntArray:
        """The columns of the items that are broken and not retired."""
        return np.flatnonzero((self.states.state == BROKEN) & ~self.retired_mask)

    def to_columns(self, indices: IntArray) -> dict[str, Any]:
        """Return the columns of the item table for the history's columns `indices`."""
        history = self.history
        states = self.states
        times = np.array([*(format_timestamp(run.timestamp) for run in history.runs), None], object)
        run_ids = np.array([*(run.run_id for run in history.runs), None], object)
        causes = [self.causes[column] for column in indices.tolist()]
        event_rows = {
            "first_failure": states.first_failure,
            "failing_since": states.failing_since,
            "last_pass": states.last_pass,
        }
        return {
            "item_id": history.items.ids.take(indices),
            "bucket": history.items.bucket.take(indices),
            "state": np.array(STATES, object)[states.state[indices]],
            **{name: times[rows[indices]] for name, rows in event_rows.items()},
            **{f"{name}_run_id": run_ids[rows[indices]] for name, rows in event_rows.items()},
            "cause": [cause and cause.kind for cause in causes],
            "commit_range": [cause and cause.commit_range for cause in causes],
            "commits": [list(cause.commits) if cause else [] for cause in causes],
            "n_runs": states.scored_count[indices],
            "n_failures": states.failure_count[indices],
            "recent_flips": states.recent_flips[indices],
            "p_value": states.p_value[indices],
            "retired": self.retired_mask[indices],
        }

    @property
    def table(self) -> pd.DataFrame:
        frame = join_item_texts(to_frame(self.to_columns(self.selected_columns)), self.item_texts)
        return frame.astype(
            dict.fromkeys(["first_failure", "failing_since", "last_pass"], "datetime64[us, UTC]")
        )

    def to_dict(self) -> dict[str, Any]:
        history = self.history
        items = to_rows(self.to_columns(self.selected_columns))
        if self.details:
            items[0]["timeline"] = to_rows(self.details.timeline)
            items[0]["commit_log"] = [asdict(commit) for commit in self.details.commits]
        return {
            "suite": history.suite,
            "system": history.system,
            "metric": history.metric.name,
            "n_runs": len(history.runs),
            "counts": self.counts,
            "n_holdout": len(history.holdout_ids),
            "items": items,
            "incidents": [
                {
                    "run_id": incident.run.run_id,
                    "timestamp": format_timestamp(incident.run.timestamp),
                    "items": history.items.ids.take(incident.columns).to_pylist(),
                    "cause": incident.cause.to_dict(),
                }
                for incident in self.incidents
            ],
            "damaged": list(history.corrupt_runs),
        }


def build_item_report(history: History, item: str | None = None, states: Sequence[str] = ()) -> ItemReport:
    """Return the report on every item of `history`, on the one `item`, or on the items in `states`."""
    metric = history.metric
    if metric.pass_threshold is None:
        raise InputError(
            f"Metric {metric.name!r} is not on 0..1, so it has no pass threshold. "
            f"Set `threshold` under [metrics.{metric.name}] in evaldash.toml, or choose another metric."
        )
    for name in states:
        if name not in STATES:
            raise InputError(f"There is no state {name!r}. {suggest_name(name, STATES)}")
    passed, failed = metric.classify_scores(select_counted_values(history))
    item_states = classify_items(passed, failed, break_rows=history.provenance_changes)
    retired_mask = _compute_retired_mask(history)
    edited_mask = _compute_edited_mask(history, item_states)
    incident_columns = _find_incident_columns(item_states, ~retired_mask & ~edited_mask, len(history.runs))

    # An incident is evidence for each of its items, even after one failure.
    state_codes = item_states.state.copy()
    for columns in incident_columns:
        state_codes[columns] = BROKEN
    item_states = replace(item_states, state=state_codes)

    causes = _find_causes(history, item_states, edited_mask)
    return ItemReport(
        history=history,
        states=item_states,
        retired_mask=retired_mask,
        causes=causes,
        incidents=[_build_incident(columns, causes) for columns in reversed(incident_columns)],
        selected_columns=_sort_columns(item_states, states)
        if item is None
        else np.array([history.get_column_index(item)]),
    )


def select_counted_values(history: History) -> FloatArray:
    """Return `history.values` with NaN for the outages that have ended.

    An ongoing outage counts, because a change that makes every item fail quickly looks the same.
    """
    is_ongoing = np.logical_and.accumulate(history.outage_mask[::-1])[::-1]
    return mask_rows(history.values, history.outage_mask & ~is_ongoing)


def _compute_retired_mask(history: History) -> BoolArray:
    row = history.latest_complete_row
    if row is None:
        return np.zeros(len(history.items), bool)
    return np.asarray((history.status[row:] == Status.ABSENT.value).all(axis=0))


def _compute_edited_mask(history: History, states: ItemStates) -> BoolArray:
    """Return a mask of the items that were edited between their last pass and their failing streak."""
    rows, columns = history.edits.T
    is_in_gap = (states.last_pass[columns] < rows) & (rows <= states.failing_since[columns])
    mask = np.zeros(len(history.items), bool)
    mask[columns[is_in_gap]] = True
    return mask


def _find_incident_columns(states: ItemStates, is_eligible: BoolArray, run_count: int) -> list[IntArray]:
    """Return the columns of each incident among the `is_eligible` items, oldest first."""
    is_eligible = is_eligible & (states.last_pass >= 0)
    onset_rows = np.where(is_eligible, states.failing_since, -1)
    eligible_count = int(is_eligible.sum())
    incident_columns = []
    for columns in filter(len, group_indices_by_code(onset_rows, run_count)):
        is_significant = select_incident_items(states.p_value[columns], eligible_count)
        if is_significant.any():
            incident_columns.append(columns[is_significant | (states.state[columns] == BROKEN)])
    return incident_columns


def _build_incident(columns: IntArray, causes: Sequence[FailureCause | None]) -> Incident:
    """Return the incident of `columns`, with the cause of the item that passed last: the narrowest range."""
    item_causes = filter(None, (causes[column] for column in columns.tolist()))
    cause = max(item_causes, key=lambda cause: cause.last_good.sort_key)
    return Incident(cause.first_bad, columns, cause)


def _sort_columns(item_states: ItemStates, state_names: Sequence[str]) -> IntArray:
    """Return the columns of the items in `state_names`, or of all items if it is empty, worst first."""
    newest_first = np.where(item_states.state == BROKEN, -item_states.failing_since, 0)
    columns = np.lexsort([-item_states.recent_failures.astype(int), newest_first, item_states.state])
    if not state_names:
        return columns
    return np.asarray(
        columns[np.isin(item_states.state[columns], [STATES.index(name) for name in state_names])]
    )


def _find_causes(history: History, states: ItemStates, edited_mask: BoolArray) -> list[FailureCause | None]:
    """Return `ItemReport.causes`. Only a broken item's streak is attributed to a commit or a model."""
    causes: list[FailureCause | None] = [None] * len(history.items)
    find_cause = cache(partial(_find_cause, history))  # many items share one pair of runs
    columns = np.flatnonzero((states.last_pass >= 0) & (states.failing_since >= 0))
    for column, pass_row, failure_row, is_edited, state in zip(
        columns.tolist(),
        states.last_pass[columns].tolist(),
        states.failing_since[columns].tolist(),
        edited_mask[columns].tolist(),
        states.state[columns].tolist(),
        strict=True,
    ):
        cause = find_cause(pass_row, failure_row, is_edited)
        if state == BROKEN or cause.kind in ("provenance", "edit", "outage"):
            causes[column] = cause
    return causes


def _find_cause(history: History, pass_row: int, failure_row: int, is_edited: bool) -> FailureCause:
    """Return what changed between an item's last pass, in `pass_row`, and its failure in `failure_row`."""
    last_good = history.runs[pass_row]
    first_bad = history.runs[failure_row]
    rows = range(pass_row + 1, failure_row + 1)
    provenance_changes = {
        name: change for row in rows for name, change in history.provenance_changes.get(row, {}).items()
    }
    if provenance_changes:
        return FailureCause("provenance", last_good, first_bad, label_changes=provenance_changes)
    if is_edited:
        return FailureCause("edit", last_good, first_bad)
    if first_bad.run_id in history.outages:
        return FailureCause("outage", last_good, first_bad)
    label_changes = find_label_changes(last_good.labels, first_bad.labels, declared_by_both=True)
    model_change = {"model": label_changes["model"]} if "model" in label_changes else None
    if "commit" not in label_changes:
        has_commits = "commit" in last_good.labels and "commit" in first_bad.labels
        return FailureCause(
            "same_commit" if has_commits else "unknown", last_good, first_bad, label_changes=model_change
        )
    distinct_commits = dict.fromkeys(history.runs[row].labels.get("commit") for row in rows)
    commits = tuple(commit for commit in distinct_commits if commit and commit != last_good.labels["commit"])
    return FailureCause("commits", last_good, first_bad, commits, model_change)
