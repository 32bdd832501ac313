"""The status of systems on the Overview: a card for each of the worst, and a table of all."""

from collections.abc import Sequence

import streamlit as st
from markupsafe import Markup

from evaldash.analysis.drift import DEFAULT_ARL, DriftReport
from evaldash.api.drift import drift
from evaldash.api.review import get_run_review, get_system_status
from evaldash.api.workspace import Workspace
from evaldash.dashboard.components import sparklines, tables, url
from evaldash.dashboard.components.banner import VERDICT_COLOURS, get_verdict_tone, render_notes
from evaldash.dashboard.components.cache import ResultCache, call_cached
from evaldash.dashboard.components.markup import render_muted_text, render_stat_card
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.compare.layout import format_signoff_link_label
from evaldash.dashboard.views.compare.selection import build_compare_parameters
from evaldash.dashboard.views.overview.run_table import format_review_score
from evaldash.gating.overview import SystemStatus, TrendSummary
from evaldash.gating.review import Review
from evaldash.model import formatting
from evaldash.model.run_info import DEFAULT_NAME
from evaldash.reports import review as review_text
from evaldash.reports.signoff import describe_total_change

_MAX_LINKS = 3  # in one column of a card
_MAX_ITEM_ID_LENGTH = 30
_MAX_RUN_ID_LENGTH = 40


def get_default_drift_report(result_cache: ResultCache, suite: str, system: str) -> DriftReport:
    """Return the report that the Drift page opens with, from the same cache entry."""
    stored_suite = result_cache.catalog.suites[suite]
    return result_cache.call_cached(
        drift,
        suite=suite,
        system=system,
        metric=stored_suite.get_mainline_or_all_runs(system)[-1].primary,
        by=stored_suite.settings.by,
        shift=None,
        arl=DEFAULT_ARL,
        detrend=False,
    )


def get_cached_status(result_cache: ResultCache, suite: str, system: str) -> SystemStatus:
    """Return `get_system_status` for `suite` and `system`, cached together with its drift report."""

    def get_drift_report(workspace: Workspace, *, suite: str, system: str) -> DriftReport:
        return get_default_drift_report(result_cache, suite, system)

    return result_cache.get_or_compute(
        (SystemStatus, suite, system),
        lambda: get_system_status(result_cache.store, suite, system, get_drift_report),
    )


def show_status_card(status: SystemStatus) -> None:
    """Show the system's verdict above its trend, alarms, broken items and baseline."""
    # The summary names the cause of a failure, for which the review needs the mainline's history.
    review = call_cached(get_run_review, status.suite, status.latest_run.run_id)
    with st.container(border=True, gap="xsmall"):
        _show_verdict(status, review)
        with st.grid(4, min_column_width=200):
            for show_column in _show_trend, _show_alarms, _show_broken_items, _show_baseline:
                with st.container(gap=None):
                    show_column(status)
        for message in status.read_errors[:_MAX_LINKS]:
            st.warning(escape_markdown(message), icon=":material/broken_image:")


def show_status_table(statuses: Sequence[SystemStatus]) -> None:
    """Show a row for each of `statuses`. A click filters the page to that row's system."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.subheader(f"All {len(statuses):,} systems, worst first", anchor=False, width="content")
        st.caption("Click a system for its alarms, items and runs.")
    frame = tables.build_frame([_build_status_row(status) for status in statuses])
    frame = frame.drop(columns=[name for name in ("Suite", "System") if frame[name].nunique() == 1])
    columns = {
        "Verdict": tables.build_label_column("Verdict", VERDICT_COLOURS),
        "Trend": st.column_config.ImageColumn(width=150),
    }

    def filter_page(row_index: int | None) -> None:
        if row_index is not None:
            url.set_parameters(suite=statuses[row_index].suite, system=statuses[row_index].system, page=None)

    tables.show_table(frame, "systems", columns=columns, on_select=filter_page, rows=10)


def _build_status_row(status: SystemStatus) -> dict[str, object]:
    trend = status.trend
    last_run = formatting.format_date(status.latest_run.timestamp)
    is_monitored = trend is not None and trend.is_monitored
    broken_ids = status.broken_item_ids
    return {
        "Suite": status.suite,
        "System": status.system,
        "Verdict": [review_text.format_outcome_label(status.review)],
        "Score": format_review_score(status.review),
        "Trend": str(_render_sparkline(trend)) if trend else None,
        "Open alarms": formatting.format_integer(len(status.open_alarms) if is_monitored else None),
        "Broken items": formatting.format_integer(None if broken_ids is None else len(broken_ids)),
        "Last run": f"{last_run}, no longer run" if status.is_inactive else last_run,
        "Reason": review_text.format_reason_label(status.review),
        "Source": "Gate" if status.review.recorded_at else "Computed",
    }


def _show_verdict(status: SystemStatus, review: Review) -> None:
    name = status.suite if status.system == DEFAULT_NAME else f"{status.suite} / {status.system}"
    inputs = formatting.truncate_middle(review.candidate.run_id, _MAX_RUN_ID_LENGTH)
    if review.comparison:
        inputs += f" against {review_text.format_baseline_label(review)}"
    if review.verdict:
        inputs += " · recorded by the gate" if review.recorded_at else " · computed now"
    notes = [review.no_verdict_reason]
    if review.is_accepted:
        notes.append(review_text.describe_candidate_signoff(review))
    if review.comparison:
        notes += review.comparison.warnings[:1]
    if status.skipped_trial_count:
        trial_runs = formatting.format_count(
            status.skipped_trial_count, "later trial run is", "later trial runs are"
        )
        notes.append(f"{trial_runs} too small to represent the suite.")
    template = Markup(
        "<div class='standing {tone}'><div class='line'><h3><b class='stamp'>{label}</b> {name}</h3>"
        "{inputs}</div>{summary}{notes}</div>"
    )
    with st.container(horizontal=True, wrap=False):
        st.html(
            template.format(
                tone=get_verdict_tone(review),
                label=review_text.format_outcome_label(review),
                name=name,
                inputs=render_muted_text(inputs),
                summary=review_text.summarize_review(review),
                notes=render_notes(notes),
            )
        )
        url.show_link(
            "compare",
            "Open the comparison",
            icon=":material/arrow_forward:",
            **build_compare_parameters(review),
        )


def _show_trend(status: SystemStatus) -> None:
    trend = status.trend
    title = f"Latest {status.latest_run.primary}"
    score = format_review_score(status.review)
    if trend is None or trend.score_range is None:
        st.html(render_stat_card(title, score, "neutral", "A trend needs two scored mainline runs."))
        return
    image = Markup('<img class="spark" src="{}" alt="The score over time">').format(_render_sparkline(trend))
    st.html(render_stat_card(title, score, "neutral", detail_html=image))
    score_range = formatting.format_score_interval(trend.metric, trend.score_range)
    _show_link(
        status, "drift", f"Ranged from {score_range} in {formatting.format_count(len(trend.runs), 'run')}"
    )


def _show_alarms(status: SystemStatus) -> None:
    trend = status.trend
    title = "Open drift alarms"
    if trend is None or not trend.is_monitored:
        _show_count(title, None, "There are too few comparable runs.")
        return
    if trend.open_alarms:
        _show_count(title, len(trend.open_alarms))
    else:
        _show_count(title, 0, "The last alarm is closed:" if trend.closed_alarms else "")
    for alarm in trend.open_alarms[:_MAX_LINKS] or trend.closed_alarms[:1]:
        label = review_text.format_alarm_label(trend.metric, alarm)
        if alarm.outage_reason:  # the score range beside this label omits outages
            label = f"Likely outage: {label}"
        _show_link(status, "drift", label, alarm=alarm.run_id, bucket=alarm.bucket)


def _show_broken_items(status: SystemStatus) -> None:
    item_ids = status.broken_item_ids
    title = "Broken items"
    if item_ids is None:
        _show_count(title, None, "This needs two scored runs and a pass threshold.")
        return
    _show_count(title, len(item_ids), "Stopped passing on the mainline:" if item_ids else "")
    has_overflow = len(item_ids) > _MAX_LINKS
    for item_id in item_ids[: _MAX_LINKS - 1] if has_overflow else item_ids:
        _show_link(status, "items", formatting.truncate_middle(item_id, _MAX_ITEM_ID_LENGTH), item=item_id)
    if has_overflow:
        _show_link(status, "items", f"All {len(item_ids):,} broken items", state="broken", current=1)


def _show_baseline(status: SystemStatus) -> None:
    run = status.latest_run
    if status.signoffs:
        signoff = status.signoffs[-1]
        metric = run.metrics.get(signoff.metric, run.metrics[run.primary])
        total_change = describe_total_change(metric, status.signoffs)
        notes = [f"Signed off on {signoff.at[:10]}."]
        if total_change:
            notes.append(f"Since the first baseline: {total_change}.")
        st.html(
            render_stat_card("Baseline", formatting.format_score(metric, signoff.score), "neutral", *notes)
        )
    else:
        _show_count("Baseline", None, "No run has been signed off.")
    _show_link(
        status, "sign-off", format_signoff_link_label(status.review, "the latest run"), candidate=run.run_id
    )


def _show_count(title: str, count: int | None, note: str = "") -> None:
    """Show a count of problems, highlighted if it is above zero. None means that it is unknown."""
    st.html(render_stat_card(title, formatting.format_integer(count), "worse" if count else "neutral", note))


def _show_link(status: SystemStatus, page: str, label: str, **parameters: url.ParameterValue) -> None:
    url.show_link(page, label, icon=None, suite=status.suite, system=status.system, **parameters)


def _render_sparkline(trend: TrendSummary) -> str:
    return sparklines.render_sparkline(trend.scores, trend.provenance_change_rows, trend.onset_rows)
