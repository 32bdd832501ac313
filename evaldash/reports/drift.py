"""The report of `evaldash drift`, and the sentences that the Drift page shares with it."""

from evaldash.analysis.alarms import Alarm
from evaldash.analysis.drift import DriftReport, Trend
from evaldash.analysis.drift_chart import EventMarker
from evaldash.errors import format_name_list
from evaldash.model import formatting
from evaldash.model.formatting import format_count, format_date, format_score, truncate_middle
from evaldash.model.metric import Metric
from evaldash.model.run_info import DEFAULT_NAME, LabelChanges, RunInfo
from evaldash.reports.blocks import Block, Bullets, Heading, Paragraph, Table
from evaldash.stats.cusum.noise import WARM_UP_RUNS

MAX_ALARM_ITEMS = 5
MAX_SECTION_LINES = 10


def build_drift_report(report: DriftReport) -> list[Block]:
    """Return the headline, the open alarms with their items, and then the rest of `report`."""
    history = report.history
    metric = history.metric
    system = "" if history.system == DEFAULT_NAME else f" / {history.system}"
    blocks: list[Block] = [
        Heading(f"Drift: {history.suite}{system}, {metric.name}", 1),
        Paragraph(format_headline(report)),
    ]
    for alarm in reversed(report.open_alarms):
        blocks += _build_alarm_blocks(metric, alarm)

    closed_alarms = [alarm for alarm in reversed(report.alarms) if not alarm.is_open]
    trends = sorted(report.trends, key=lambda trend: not trend.is_worse)
    sections = {
        "Closed alarms": [describe_alarm(metric, alarm) for alarm in closed_alarms],
        "Trends": [describe_trend(metric, trend) for trend in trends],
        "Events": [
            f"{_format_run(marker.run)}: {describe_marker(marker)}" for marker in reversed(report.markers)
        ],
        "Unreadable runs": list(history.corrupt_runs),
    }
    for title, lines in sections.items():
        omitted_count = len(lines) - MAX_SECTION_LINES
        if omitted_count > 0:
            lines[MAX_SECTION_LINES:] = [f"... and {omitted_count:,} more, which --format json lists"]
        if lines:
            blocks += [Heading(title), Bullets(lines)]

    notes = [_describe_spikes(report), describe_holdout_gap(report), describe_method(report)]
    return blocks + [Paragraph(note) for note in notes if note]


def format_headline(report: DriftReport) -> str:
    """Return the number of open alarms, or the reason why `report` cannot have any."""
    runs = report.runs
    if not runs:
        return "There is no mainline run to monitor. Pull-request, branch and excluded runs do not count."
    run_count = format_count(len(runs), "mainline run")
    if not report.overall.n_items.any():
        return f"Nothing to monitor: no item outside the holdout was scored in {run_count}."
    if not report.overall.monitored_run_count:
        if change_count := len(report.history.provenance_changes):
            run_count += f", with {format_count(change_count, 'change')} of grader or data"
        return (
            f"Too little history: {run_count}. Drift detection needs {WARM_UP_RUNS + 2} comparable runs "
            "that score the same items."
        )

    open_count = len(report.open_alarms)
    closed_count = len(report.alarms) - open_count
    worsening_count = sum(trend.is_worse for trend in report.trends)
    open_alarms = format_count(open_count, "open alarm") if open_count else "No open alarm"
    dates = f"{format_date(runs[0].timestamp)} to {format_date(runs[-1].timestamp)}"
    sentences = [f"{open_alarms} in {run_count}, {dates}."]
    if closed_count:
        sentences.append(f"{format_count(closed_count, 'closed alarm')}.")
    if worsening_count:
        sentences.append(f"{format_count(worsening_count, 'worsening trend')}.")
    return " ".join(sentences)


def describe_alarm(metric: Metric, alarm: Alarm) -> str:
    """Return what regressed, by how much, since which run, and whether it has ended."""
    subject = _format_series(alarm.bucket)
    if alarm.before is None or alarm.after is None:
        text = f"{subject} kept its mean, but some of its items regressed"
    else:
        verb = "fell" if metric.higher_is_better else "rose"
        text = f"{subject} {verb} {_format_transition(metric, alarm.before, alarm.after)}"
    if alarm.suite_means:
        text += f", and the whole suite went {_format_transition(metric, *alarm.suite_means)}"
    text += f", starting at {_format_run(alarm.onset)}"
    if alarm.outage_reason:
        text += ", a likely outage"
    elif "model" in alarm.label_changes:
        text += f", when the model changed to {alarm.label_changes['model'][1]}"
    text += "."

    if alarm.closing_run and alarm.outage_reason and alarm.state == "recovered":
        return f"{text} The outage was over at {_format_run(alarm.closing_run)}."
    if alarm.closing_run:
        outcome = "It recovered" if alarm.state == "recovered" else "It was signed off"
        return f"{text} {outcome} at {_format_run(alarm.closing_run)}."
    if alarm.recent_mean is not None:
        return f"{text} The latest comparable runs score about {format_score(metric, alarm.recent_mean)}."
    return text


def list_alarm_details(alarm: Alarm) -> list[str]:
    """Return short sentences on the timing and the probable cause of `alarm`."""
    earliest_onset, latest_onset = alarm.onset_interval
    lines = [f"Detected at {_format_run(alarm.run)}. Last good run: {_format_run(alarm.last_good)}."]
    if alarm.label_changes:
        lines.append(f"Changed at the onset: {_format_label_changes(alarm.label_changes)}.")
    if earliest_onset is not latest_onset:
        lines.append(
            f"95% interval of the onset: {_format_run(earliest_onset)} to {_format_run(latest_onset)}."
        )
    other_changes = {
        name: change
        for name, change in alarm.interval_label_changes.items()
        if change != alarm.label_changes.get(name)
    }
    if other_changes:
        lines.append(f"Changed within that interval: {_format_label_changes(other_changes)}.")
    if alarm.is_retrospective:
        lines.append("Detected by a change-point search, because the CUSUM had too few reference runs.")
    if alarm.buckets:
        subject = "Other buckets" if alarm.bucket else "Buckets"
        lines.append(f"{subject} that regressed significantly: {format_name_list(alarm.buckets)}.")
    if alarm.worsening_runs:
        run_names = format_name_list(map(_format_run, alarm.worsening_runs), 4)
        lines.append(f"The regression deepened or spread at {run_names}.")
    if alarm.outage_reason:
        lines.append(f"Likely outage: {alarm.outage_reason}.")
    return lines


def describe_trend(metric: Metric, trend: Trend) -> str:
    """Return the direction, size, interval and dates of `trend`."""
    return (
        f"{_format_series(trend.bucket)} gradually {'worsened' if trend.is_worse else 'improved'}: "
        f"{formatting.format_delta(metric, trend.delta)} "
        f"(95% interval {formatting.format_delta_interval(metric, trend.ci)}) "
        f"over {format_count(trend.n_runs, 'run')}, "
        f"{format_date(trend.first_run.timestamp)} to {format_date(trend.last_run.timestamp)}."
    )


def describe_marker(marker: EventMarker) -> str:
    """Return what happened at the run of `marker`, and its effect on monitoring."""
    changes = _format_label_changes(marker.label_changes)
    match marker.kind:
        case "model":
            return f"Changed {changes}."
        case "provenance":
            return f"Changed {changes}. Earlier scores are not comparable, so monitoring restarts."
        case "sign_off":
            return "Signed off as the baseline. Monitoring restarts at this level."
        case "outage":
            return f"Likely outage: {marker.reason}."


def describe_holdout_gap(report: DriftReport) -> str | None:
    """Return the gap in the last run that scored both dev and holdout items, or None if there is none."""
    gap = report.holdout
    if gap is None:
        return None
    rows = [row for row, count in enumerate(gap.n_holdout) if count and report.overall.n_items[row]]
    if not rows:
        return None
    row = rows[-1]
    metric = report.history.metric
    return (
        f"At {_format_run(report.runs[row])} the dev items score {format_score(metric, float(gap.dev[row]))} "
        f"and the holdout scores {format_score(metric, float(gap.holdout[row]))}. "
        f"Dev minus holdout: {formatting.format_delta(metric, float(gap.gap[row]))}. "
        "Alarms cover the dev items only."
    )


def describe_method(report: DriftReport) -> str | None:
    """Return the detector's settings, or None if it has monitored no run."""
    if not report.overall.monitored_run_count:
        return None
    scope = f"the suite and its {len(report.buckets):,} buckets together" if report.buckets else "the suite"
    text = f"CUSUM calibrated to one false alarm in {report.arl:,g} runs, for {scope}."
    if report.shift:
        text += f" Shift to detect: {formatting.format_magnitude(report.history.metric, report.shift)}."
    if report.detrend:
        text += " Linear trends are removed first."
    return text


def _describe_spikes(report: DriftReport) -> str | None:
    if not report.spikes:
        return None
    spikes = [
        f"{_format_run(run)} in {bucket}" if bucket else _format_run(run)
        for bucket, run in reversed(report.spikes)
    ]
    return f"Over the control limit, but too briefly for an alarm: {format_name_list(spikes, 5)}."


def _build_alarm_blocks(metric: Metric, alarm: Alarm) -> list[Block]:
    blocks: list[Block] = [Heading(describe_alarm(metric, alarm), 3), Bullets(list_alarm_details(alarm))]
    items = alarm.items
    item_ids = items.ids[:MAX_ALARM_ITEMS].to_pylist()
    rows = [
        [truncate_middle(item_id), format_score(metric, before), format_score(metric, after)]
        for item_id, before, after in zip(item_ids, items.before, items.after, strict=False)
    ]
    if rows:
        blocks.append(
            Table(["Item", "Before", "After"], rows, "lrr", omitted_row_count=len(items) - len(rows))
        )
    return blocks


def _format_transition(metric: Metric, before: float, after: float) -> str:
    """Return `from A to B`, with one more digit if the two scores would otherwise look equal."""
    extra_digits = 1 if format_score(metric, before) == format_score(metric, after) else 0
    return f"from {format_score(metric, before, extra_digits)} to {format_score(metric, after, extra_digits)}"


def _format_series(bucket: str | None) -> str:
    return "The whole suite" if bucket is None else f"Bucket {truncate_middle(bucket)}"


def _format_run(run: RunInfo) -> str:
    """Return the id of `run`, with its date unless the id contains it."""
    run_id = truncate_middle(run.run_id)
    date = format_date(run.timestamp)
    return run_id if date in run_id else f"{run_id} ({date})"


def _format_label_changes(changes: LabelChanges) -> str:
    return "; ".join(
        f"{name} from {_format_label_value(name, before)} to {_format_label_value(name, after)}"
        for name, (before, after) in changes.items()
    )


def _format_label_value(name: str, value: str | None) -> str:
    return formatting.format_commit(value or "") if name == "commit" else truncate_middle(value or "", 40)
