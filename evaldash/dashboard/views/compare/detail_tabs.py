"""The tabs at the bottom of the Compare page. A new tab is one entry in `DETAIL_TABS`."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.difference import Difference
from evaldash.api.comparison_views import list_rerun_items
from evaldash.api.workspace import Workspace
from evaldash.charts import style
from evaldash.dashboard.components import tables
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.tabs import Tab
from evaldash.dashboard.components.text import show_blocks
from evaldash.dashboard.views.compare.selection import CompareContext
from evaldash.dashboard.views.grader.agreement import show_grader_agreement
from evaldash.gating.review import Review
from evaldash.model import formatting
from evaldash.reports import comparison_text
from evaldash.reports.blocks import Bullets
from evaldash.reports.comparison import describe_scores, describe_unpaired_items

_NUMBER_COLUMN_HELP = {
    "Items": "The number of items that both runs scored.",
    "Baseline": "The baseline's mean over those items.",
    "Candidate": "The candidate's mean over those items.",
    "Change": "Candidate minus baseline.",
    "95% interval": "The confidence interval of the change.",
    "Adjusted p": "One-sided, and adjusted for multiple tests. Tests for a loss unless the result is better.",
}
_RESULT_COLOURS = {"worse": style.WORSE_COLOUR, "better": style.BETTER_COLOUR}
_RERUN_REASON_LABELS = {"error": "errored", "unconfirmed": "awaiting confirmation"}


def show_metric_table(differences: Sequence[Difference], family_alpha: float) -> None:
    """Show a row for the difference on each metric. `family_alpha` is the significance threshold."""
    rows = [
        {
            "Metric": difference.metric.name,
            **_format_difference(difference),
            "Better is": difference.metric.direction,
        }
        for difference in differences
    ]
    _show_difference_table(tables.build_frame(rows), "metrics", family_alpha)


def show_bucket_table(comparison: Comparison) -> None:
    """Show a row for the difference in each bucket of `comparison`."""
    rows = [
        {"Bucket": difference.bucket, **_format_difference(difference)} for difference in comparison.buckets
    ]
    _show_difference_table(tables.build_frame(rows), "buckets", comparison.test_config.family_alpha)


def show_label_changes(comparison: Comparison) -> None:
    """Show the labels and provenance fields that differ between the two runs."""
    rows = [(name, *values) for name, values in comparison.label_changes.items()]
    if rows:
        tables.show_table(pd.DataFrame(rows, columns=["Label", "Baseline", "Candidate"]), "labels")
    else:
        st.caption("The two runs have the same labels and provenance.")


def show_rerun_summary(review: Review, comparison: Comparison, name: str) -> None:
    """Show how many items to rerun, and a download. `name` is its file name, and unique on the page."""
    frame = _get_rerun_frame(review, comparison)
    if frame.empty:
        st.caption("No item is broken or lacks a result, so there is nothing to rerun.")
        return
    counts = ", ".join(
        f"{count:,} {_RERUN_REASON_LABELS.get(str(reason), reason)}"
        for reason, count in frame["reason"].value_counts().items()
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        tables.show_csv_download(frame, name, "Download the rerun list")
        st.caption(
            f"{counts}. `evaldash gate --rerun FILE` fills in missing results; it never replaces a score."
        )


def _show_metrics_tab(context: CompareContext) -> None:
    selected = context.comparison
    # Only the selected metric's own comparison has that metric's history.
    differences = [
        selected.overall if difference.metric.name == selected.metric.name else difference
        for difference in context.primary_comparison.metrics
    ]
    show_metric_table(differences, selected.test_config.family_alpha)


def _show_statistics_tab(context: CompareContext) -> None:
    comparison = context.comparison
    sentences = [
        *describe_scores(comparison),
        comparison_text.describe_two_run_test(comparison.overall),
        comparison_text.describe_history_test(comparison.overall),
        comparison_text.describe_detectable_drop(comparison.overall),
        comparison_text.describe_significance_level(comparison),
        comparison_text.describe_holdout(comparison),
        *describe_unpaired_items(comparison),
    ]
    show_blocks([Bullets([sentence for sentence in sentences if sentence])])


def _show_rerun_tab(context: CompareContext) -> None:
    frame = _get_rerun_frame(context.review, context.comparison)
    if not frame.empty:
        tables.show_table(frame, "rerun-items", download=False, compact=True)
    show_rerun_summary(context.review, context.comparison, "rerun-list")


DETAIL_TABS: tuple[Tab[CompareContext], ...] = (
    Tab(name="metrics", title="Metrics", render=_show_metrics_tab),
    Tab(
        name="buckets",
        title="Buckets",
        render=lambda context: show_bucket_table(context.comparison),
        is_available=lambda context: len(context.comparison.buckets) > 1,
    ),
    Tab(
        name="differences",
        title="What differs",
        render=lambda context: show_label_changes(context.comparison),
    ),
    Tab(name="statistics", title="Statistics", render=_show_statistics_tab),
    Tab(
        name="agreement",
        title="Grader agreement",
        render=lambda context: show_grader_agreement(context.comparison),
        is_available=lambda context: context.review.is_imported,
    ),
    Tab(name="rerun", title="Rerun list", render=_show_rerun_tab),
)


def _format_difference(difference: Difference) -> dict[str, object]:
    metric = difference.metric
    baseline = difference.baseline
    candidate = difference.candidate
    return {
        "Items": formatting.format_integer(difference.n_paired or (candidate.n if candidate else 0)),
        "Baseline": formatting.format_score(metric, baseline.mean if baseline else None),
        "Candidate": formatting.format_score(metric, candidate.mean if candidate else None),
        "Change": formatting.format_delta(metric, difference.delta),
        "95% interval": formatting.format_delta_interval(metric, difference.ci),
        "Adjusted p": comparison_text.format_adjusted_p_value(difference),
        "Result": [comparison_text.format_change_label(difference)],
    }


def _show_difference_table(frame: pd.DataFrame, name: str, family_alpha: float) -> None:
    columns = {
        title: st.column_config.Column(help=help_text, alignment="right")
        for title, help_text in _NUMBER_COLUMN_HELP.items()
    }
    columns["Result"] = tables.build_label_column("Result", _RESULT_COLOURS)
    with st.container(gap="xxsmall"):
        tables.show_table(frame, name, columns=columns, compact=True)
        st.caption(f"A change is significant at an adjusted p of {family_alpha:g} or less.")


def _get_rerun_frame(review: Review, comparison: Comparison) -> pd.DataFrame:
    requested_ids = tuple(review.verdict.rerun_ids) if review.verdict else ()
    return call_cached(_build_rerun_frame, comparison, requested_ids)


def _build_rerun_frame(
    workspace: Workspace, comparison: Comparison, requested_ids: Sequence[str]
) -> pd.DataFrame:
    return pd.DataFrame(list_rerun_items(workspace, comparison, requested_ids).to_pydict())
