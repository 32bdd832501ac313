"""The reports of `evaldash runs`, `remove`, `restore`, `exclude` and `include`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from evaldash.analysis.outages import RunRole
from evaldash.api.runs import Amendment, ListedRun, RunList
from evaldash.errors import format_name_list
from evaldash.model import formatting
from evaldash.model.run_info import RunInfo
from evaldash.reports.blocks import Block, Bullets, Heading, Paragraph, Table

_AMENDMENT_TEMPLATES = {
    "remove": "Removed {}. `evaldash restore` undoes this.",
    "restore": "Restored {}.",
    "exclude": "Excluded {} from history. `evaldash include` undoes this.",
    "include": "Included {} in history again.",
}


def build_runs_report(run_list: RunList) -> list[Block]:
    """Return a table of runs for each suite, and the messages about corrupt runs."""
    noun = "removed run" if run_list.removed else "run"
    blocks: list[Block] = []
    for suite, group in groupby(run_list.runs, lambda run: run.info.suite):
        runs = list(group)
        blocks += [Heading(f"{suite}: {formatting.format_count(len(runs), noun)}"), _build_run_table(runs)]
    if run_list.damaged:
        blocks += [Heading("Damaged"), Bullets(run_list.damaged)]
    if blocks:
        return blocks
    if run_list.removed:
        return [Paragraph("No run is removed.")]
    return [Paragraph("No runs yet. Add some with `evaldash ingest FILE`.")]


def build_amendment_report(amendment: Amendment) -> list[Block]:
    """Return which runs `amendment` changed, and which were already in the requested state."""
    blocks: list[Block] = []
    if amendment.changed:
        run_count = formatting.format_count(len(amendment.changed), "run")
        run_ids = format_name_list(run.run_id for run in amendment.changed)
        blocks.append(Paragraph(_AMENDMENT_TEMPLATES[amendment.action].format(f"{run_count} ({run_ids})")))
    if amendment.unchanged:
        run_ids = format_name_list(run.run_id for run in amendment.unchanged)
        blocks.append(Paragraph(f"Nothing to change for {run_ids}."))
    return blocks


def format_run_times(runs: Sequence[RunInfo]) -> dict[str, str]:
    """Return each run's UTC date by run id, with its time or id if that is needed to tell `runs` apart."""
    date_counts = Counter(run.timestamp.date() for run in runs)
    timestamp_counts = Counter(run.timestamp for run in runs)
    times = {}
    for run in runs:
        text = formatting.format_date(run.timestamp)
        if timestamp_counts[run.timestamp] > 1:
            text += f" ({formatting.truncate_middle(run.run_id, 24)})"
        elif date_counts[run.timestamp.date()] > 1:
            text = formatting.format_date_time(run.timestamp)
        times[run.run_id] = text
    return times


def describe_exclusion(exclusion: Mapping[str, str]) -> str:
    """Return who excluded a run, when and why, from its `RunInfo.excluded`."""
    return f"excluded by {exclusion['by']} on {exclusion['at'][:10]}: {exclusion['reason']}"


def _format_notes(run: ListedRun) -> str:
    """Return what distinguishes `run` from an ordinary run, or an empty string."""
    info = run.info
    notes = []
    if run.damage:
        notes.append("DAMAGED")
    if info.excluded:
        notes.append(describe_exclusion(info.excluded))
    elif run.outage:
        notes.append(f"likely outage: {run.outage}")
    if run.role is RunRole.TRIAL:
        notes.append("trial run")
    if not info.finished:
        notes.append("unfinished")
    if info.sample:
        notes.append("sample")
    if "pull_request" in info.labels:
        notes.append(f"pull request {info.labels['pull_request']}")
    return "; ".join(notes)


def _format_run_score(info: RunInfo, metric: str) -> str:
    if metric not in info.metrics:
        return ""
    return formatting.format_score(info.metrics[metric], info.summaries[metric].mean)


def _format_unscored_fraction(info: RunInfo) -> str:
    """Return the fraction of the run's items that its score omits, or an empty string if there are none."""
    unscored_count = info.n_errors + info.n_skipped + info.n_unscored
    if not unscored_count:
        return ""
    fraction = unscored_count / info.n_items
    return "<0.1%" if fraction < 0.001 else f"{fraction:.1%}"


def _build_run_table(runs: Sequence[ListedRun]) -> Table:
    """Return the table of one suite's `runs`, without the columns that are empty in every row."""
    infos = [run.info for run in runs]
    systems = [run.system or "" for run in runs]
    models = [info.labels.get("model", "") for info in infos]
    has_several_systems = len(set(systems)) > 1
    primary_metrics = dict.fromkeys(info.primary for info in infos)
    columns = [
        ("Run", "l", [info.run_id for info in infos]),
        ("Time (UTC)", "l", [formatting.format_date_time(info.timestamp) for info in infos]),
        ("System", "l", systems if has_several_systems else []),
        ("Items", "r", [f"{info.n_items:,}" for info in infos]),
        ("Errors", "r", [f"{info.n_errors:,}" if info.n_errors else "" for info in infos]),
        ("No score", "r", [_format_unscored_fraction(info) for info in infos]),
        *((metric, "r", [_format_run_score(info, metric) for info in infos]) for metric in primary_metrics),
        ("Model", "l", [] if has_several_systems and models == systems else models),
        ("Branch", "l", [formatting.truncate_middle(info.labels.get("branch", ""), 30) for info in infos]),
        ("Commit", "l", [info.labels.get("commit", "")[:10] for info in infos]),
        ("Note", "l", [_format_notes(run) for run in runs]),
    ]
    filled_columns = [(title, alignment, cells) for title, alignment, cells in columns if any(cells)]
    titles, alignments, column_cells = zip(*filled_columns, strict=True)
    return Table(titles, list(zip(*column_cells, strict=True)), "".join(alignments))
