"""The report of `evaldash items`, and the sentences that the Items page shares with it."""

from collections.abc import Mapping

from evaldash.analysis.items import Commit, FailureCause, ItemDetails, ItemReport
from evaldash.analysis.tables import to_rows
from evaldash.errors import format_name_list
from evaldash.model import formatting
from evaldash.model.formatting import MISSING_VALUE, format_commit, format_count, truncate_middle
from evaldash.reports.blocks import Block, Bullets, Heading, Table
from evaldash.reports.runs import format_run_times

DEFAULT_MAX_ROWS = 30
MAX_INCIDENT_ROWS = 5
STATE_DESCRIPTIONS = {
    "broken": "used to pass, and is failing now",
    "failing": "is failing now, but it often failed before or has not yet failed enough to rule out chance",
    "flaky": "keeps flipping between pass and fail",
    "never_passed": "has failed in every run",
    "fixed": "was failing, and passes again",
    "passing": "passes, with at most isolated recent failures",
    "unscored": "has never had a score",
}
# By the name of the item table's column.
MILESTONE_TITLES = {
    "first_failure": "First failure",
    "failing_since": "Failing since",
    "last_pass": "Last pass",
}


def build_items_report(report: ItemReport, max_rows: int = DEFAULT_MAX_ROWS) -> list[Block]:
    """Return the table of items, or one item's timeline, with up to `max_rows` rows."""
    history = report.history
    run_times = format_run_times(history.runs)
    if report.details:
        blocks = _build_single_item_blocks(report, report.details, run_times, max_rows)
    else:
        blocks = _build_item_table_blocks(report, run_times, max_rows) + _build_incident_blocks(
            report, run_times
        )

    notes = list(history.corrupt_runs)
    outage_ids = [run.run_id for run in reversed(history.runs) if run.run_id in history.outages]
    if outage_ids:
        notes.append(
            f"{format_count(len(outage_ids), 'likely outage')}: {format_name_list(outage_ids)}. "
            "Failures in an outage count only while it lasts."
        )
    if len(history.holdout_ids):
        notes.append(
            f"{format_count(len(history.holdout_ids), 'holdout item is', 'holdout items are')} not shown."
        )
    return [*blocks, Bullets(notes)]


def format_headline(report: ItemReport) -> str:
    """Return the number of items in each state."""
    history = report.history
    if not history.runs:
        return f"Suite {history.suite} has no mainline run yet, so its items have no history."
    state_counts = ", ".join(
        f"{count:,} {format_state(state)}" for state, count in report.counts.items() if count
    )
    item_count = format_count(len(history.items), "item")
    headline = f"{item_count} over {format_count(len(history.runs), 'run')}: {state_counts}."
    if retired_count := int(report.retired_mask.sum()):
        return f"{headline} Of these, {format_count(retired_count, 'is', 'are')} retired."
    return headline


def describe_history_caveat(report: ItemReport) -> str | None:
    """Return why the history is too thin for meaningful states, or None if it is not."""
    if not report.states.scored_count.any():
        return "No item outside the holdout has a score. Rerun the suite and import it."
    if len(report.history.runs) == 1:
        return "One run shows only which items pass. Import more runs to see which are broken or flaky."
    change_count = len(report.history.provenance_changes)
    if 2 * change_count >= len(report.history.runs) > 0:
        return (
            f"The grader or the data changed in {change_count:,} of these runs, so the states may reflect "
            "those changes instead of the system. A flip across one does not count as flakiness."
        )
    return None


def format_state(state: str) -> str:
    return state.replace("_", " ")


def describe_failure_cause(cause: FailureCause | None) -> str | None:
    """Return what changed where a failing streak began, or None if nothing is known."""
    if cause is None:
        return None
    parts = []
    match cause.kind:
        case "commits":
            good_commit = format_commit(cause.last_good.labels["commit"])
            bad_commit = format_commit(cause.first_bad.labels["commit"])
            parts.append(f"commits {good_commit}..{bad_commit}")
        case "edit":
            parts.append("the item was edited")
        case "outage":
            parts.append("likely outage")
        case "same_commit":
            parts.append("no new commit")
    parts += [f"{name} {before} → {after}" for name, (before, after) in (cause.label_changes or {}).items()]
    return ", ".join(parts) or None


def format_cause_label(cause: FailureCause) -> str | None:
    """Return a short form of `describe_failure_cause`, which prefers a new model or grader to commits."""
    if cause.label_changes:
        return f"new {', '.join(name.removesuffix('_hash') for name in cause.label_changes)}"
    return describe_failure_cause(cause)


def _build_item_table_blocks(report: ItemReport, run_times: Mapping[str, str], max_rows: int) -> list[Block]:
    blocks: list[Block] = [Heading(format_headline(report), 1)]
    columns = report.selected_columns[:max_rows]
    rows = []
    for column, item in zip(columns.tolist(), to_rows(report.to_columns(columns)), strict=True):
        state = format_state(item["state"])
        rows.append(
            [
                truncate_middle(item["item_id"], 50),
                f"{state} (retired)" if item["retired"] else state,
                *(run_times.get(item[f"{name}_run_id"], MISSING_VALUE) for name in MILESTONE_TITLES),
                f"{item['n_failures']}/{item['n_runs']}",
                _format_cause_cell(report.causes[column]),
            ]
        )
    if rows:
        header = ["Item", "State", *MILESTONE_TITLES.values(), "Failures", "What changed"]
        blocks.append(
            Table(header, rows, "lllllr", omitted_row_count=len(report.selected_columns) - len(rows))
        )
    return blocks


def _build_incident_blocks(report: ItemReport, run_times: Mapping[str, str]) -> list[Block]:
    rows = [
        [
            run_times[incident.run.run_id],
            truncate_middle(incident.run.run_id),
            f"{len(incident.columns):,}",
            _format_cause_cell(incident.cause),
        ]
        for incident in report.incidents[:MAX_INCIDENT_ROWS]
    ]
    if not rows:
        return []
    return [
        Heading("Incidents: items that broke in the same run and are still broken"),
        Table(["Date", "Run", "Items", "What changed"], rows, "llr", len(report.incidents) - len(rows)),
    ]


def _build_single_item_blocks(
    report: ItemReport, details: ItemDetails, run_times: Mapping[str, str], max_rows: int
) -> list[Block]:
    (item,) = to_rows(report.to_columns(report.selected_columns))
    facts = []
    for name, title in MILESTONE_TITLES.items():
        if run_id := item[f"{name}_run_id"]:
            facts.append(f"{title}: {run_times[run_id]}, in run {run_id}")
    if cause := describe_failure_cause(report.causes[int(report.selected_columns[0])]):
        facts.append(f"Between the last good and the first bad run: {cause}")
    facts.append(f"Failed in {item['n_failures']} of {format_count(item['n_runs'], 'scored run')}")
    state = item["state"]
    blocks: list[Block] = [
        Heading(f"{item['item_id']} is {format_state(state)}: it {STATE_DESCRIPTIONS[state]}.", 1),
        Bullets(facts),
    ]
    if any(commit.subject for commit in details.commits):
        commit_rows = [_format_commit_row(commit) for commit in details.commits[:max_rows]]
        blocks.append(
            Table(["Commit", "Subject"], commit_rows, "ll", len(details.commits) - len(commit_rows))
        )

    timeline = to_rows(details.timeline)[::-1]
    rows = [
        [
            run_times[result["run_id"]],
            truncate_middle(result["run_id"]),
            f"{result['outcome']} (likely outage)"
            if result["run_id"] in report.history.outages
            else result["outcome"],
            formatting.format_score(report.history.metric, result["score"]),
            format_commit(result["commit"] or ""),
        ]
        for result in timeline[:max_rows]
    ]
    return [
        *blocks,
        Table(["Date", "Run", "Outcome", "Score", "Commit"], rows, "lllr", len(timeline) - len(rows)),
    ]


def _format_commit_row(commit: Commit) -> list[str]:
    return [format_commit(commit.sha), truncate_middle(commit.subject or MISSING_VALUE, 80)]


def _format_cause_cell(cause: FailureCause | None) -> str:
    return truncate_middle(describe_failure_cause(cause) or MISSING_VALUE, 70)
