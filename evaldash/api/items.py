"""`evaldash.items`, and the queries on items behind the dashboard."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd

from evaldash.analysis.attempts import Attempt
from evaldash.analysis.history import History
from evaldash.analysis.item_search import ItemFilter, ItemMatches, build_filter_table
from evaldash.analysis.item_states import STATES
from evaldash.analysis.item_texts import TEXT_NAMES, read_item_texts
from evaldash.analysis.items import Commit, FailureCause, ItemDetails, ItemReport, build_item_report
from evaldash.api.commits import read_commits
from evaldash.api.history import load_history
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.model.metric import Status
from evaldash.model.run import Run
from evaldash.model.run_info import format_timestamp
lazy from evaldash.store.queries import (
    ItemPage,
    ItemQuery,
    Scalar,
    aggregate_by_label,
    query_item_table,
    read_item_attempts,
    read_item_timeline,
)


def items(
    store: Workspace,
    item: str | None = None,
    *,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
    by: str | None = None,
    states: Sequence[str] = (),
    include_texts: bool = False,
) -> ItemReport:
    """Return each item's state and first failure on the mainline.

    Args:
        store: The result of `open_store`.
        item: An item id, to get only that item and its timeline.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The metric that decides pass or fail. Defaults to the primary metric.
        by: The item column that defines the buckets.
        states: List only the items in these states.
        include_texts: Add to `table` each item's input, expected answer and output in its latest run.
    """
    workspace = resolve_workspace(store)
    history = load_history(workspace, suite, system, metric, by)
    report = build_item_report(history, item, [states] if isinstance(states, str) else states)
    if include_texts:
        report = replace(report, item_texts=_load_latest_texts(workspace, report))
    return report if item is None else replace(report, details=load_item_details(workspace, report, item))


def search_items(workspace: Workspace, report: ItemReport, item_filter: ItemFilter) -> ItemMatches:
    """Return the items of `report` that match `item_filter`, in the report's order."""
    history = report.history
    filters: dict[str, Sequence[Scalar]] = {"is_in_run": [True]}
    if item_filter.bucket is not None:
        filters["bucket"] = [item_filter.bucket]
    if item_filter.state is not None:
        filters["state"] = [STATES.index(item_filter.state)]
    if item_filter.hide_retired:
        filters["retired"] = [False]
    searched_runs = []
    if item_filter.text.strip() and history.runs:
        row = history.latest_complete_row
        searched_runs.append(workspace.load(history.runs[-1 if row is None else row]))

    table = build_filter_table(report, item_filter)

    def run_query(facet_column: str) -> ItemPage:
        query = ItemQuery(filters=filters, search_text=item_filter.text, facet_column=facet_column, limit=0)
        return query_item_table(table, query, holdout_ids=history.holdout_ids, runs=searched_runs)

    page = run_query("state")
    first_rank, last_rank = item_filter.ranks or (1, None)
    return ItemMatches(
        columns=report.selected_columns[page.row_indices[first_rank - 1 : last_rank]],
        first_rank=first_rank,
        state_counts={state: page.facet_counts.get(code, 0) for code, state in enumerate(STATES)},
        retired_count=run_query("retired").facet_counts.get(True, 0) if report.retired_mask.any() else 0,
    )


def load_item_details(workspace: Workspace, report: ItemReport, item_id: str) -> ItemDetails:
    """Return the timeline of the item `item_id` of `report`, and the commits that it broke in."""
    history = report.history
    cause = report.causes[history.get_column_index(item_id)]
    return ItemDetails(
        timeline=_load_timeline(workspace, history, item_id),
        commits=load_cause_commits(workspace, history.suite, cause) if cause else [],
    )


def load_cause_commits(workspace: Workspace, suite: str, cause: FailureCause) -> list[Commit]:
    """Return the commits that `cause` blames, newest first. Only the kind `commits` blames any."""
    if cause.kind != "commits":
        return []
    return read_commits(workspace, suite, cause.last_good.labels["commit"], cause.commits)


def load_attempts(workspace: Workspace, run: Run, metric: str, item_id: str) -> list[Attempt]:
    """Return the repeats of one item in `run`, with their texts. A holdout item has none."""
    table = read_item_attempts(run, metric, [item_id], holdout_ids=workspace.get_holdout_ids(run.info.suite))
    return [Attempt(**row) for row in table.drop_columns("item_id").to_pylist()]


def load_label_totals(workspace: Workspace, run: Run, metric: str, label: str) -> Any:
    """Return the totals of `metric` in `run` for each value of `label`, without the holdout.

    `store.queries.aggregate_by_label` describes the columns of the Arrow table.
    """
    holdout_ids = workspace.get_holdout_ids(run.info.suite)
    return aggregate_by_label([run], metric, label, holdout_ids=holdout_ids)


def _load_timeline(workspace: Workspace, history: History, item_id: str) -> dict[str, Any]:
    table, _ = read_item_timeline(
        workspace.store, history.runs, history.metric.name, item_id, holdout_ids=history.holdout_ids
    )
    timeline = table.to_pydict()
    scores = np.array(timeline["score"], float)
    # Each run may declare its own threshold. The history's applies here, as it does to the item's state.
    passed, failed = history.metric.classify_scores(scores)
    return {
        **timeline,
        "timestamp": [format_timestamp(timestamp) for timestamp in timeline["timestamp"]],
        "outcome": np.select([passed, failed], ["pass", "fail"], np.array(timeline["outcome"], str)),
        "score": scores,
        "role": [history.roles[run_id].value for run_id in timeline["run_id"]],
    }


def _load_latest_texts(workspace: Workspace, report: ItemReport) -> pd.DataFrame:
    """Return the texts of each selected item in the latest run that has it, with that run's id."""
    history = report.history
    columns = report.selected_columns
    if not len(columns):
        return pd.DataFrame(columns=[*TEXT_NAMES, "output_run_id"], index=pd.Index([], dtype="str"))
    is_present = history.status[:, columns] != Status.ABSENT
    latest_rows = len(history.runs) - 1 - is_present[::-1].argmax(axis=0)
    frames = []
    for row in np.unique(latest_rows).tolist():
        run = workspace.load(history.runs[row])
        item_ids = history.items.ids.take(columns[latest_rows == row]).to_pylist()
        texts = read_item_texts(run, history.metric, item_ids, worst=True)
        frames.append(texts.assign(output_run_id=run.info.run_id))
    return pd.concat(frames)
