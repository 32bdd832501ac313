"""The toolbar of the Compare page: the verdict to show, its metric and its buckets."""

from collections.abc import Sequence
from dataclasses import dataclass

import streamlit as st

from evaldash.analysis.comparison import Comparison
from evaldash.api.comparison_views import switch_bucket_column, switch_metric
from evaldash.api.review import compute_review, find_baseline_candidates, load_recorded_review
from evaldash.api.verdict_records import (
    RecordedVerdict,
    find_recorded_verdict,
    list_recorded_verdicts,
    list_unimported_verdicts,
)
from evaldash.api.workspace import Workspace
from evaldash.dashboard.components import pickers, run_pickers, url
from evaldash.dashboard.components.cache import call_cached, get_result_cache
from evaldash.dashboard.components.text import escape_markdown
from evaldash.gating.review import Review
from evaldash.model import formatting
from evaldash.reports.comparison_text import describe_run
from evaldash.reports.review import format_baseline_label
from evaldash.reports.verdict import VERDICT_LABELS

# The value of the URL parameter `verdict` that asks for a new evaluation in place of a recorded verdict.
COMPUTED_VERDICT = "computed"


@dataclass(frozen=True, eq=False, kw_only=True)
class CompareContext:
    """What the Compare page shows.

    Attributes:
        review: The verdict, which does not depend on the selected metric or bucket column.
        primary_comparison: The comparison on the primary metric, with the selected bucket column.
        comparison: The same comparison on the selected metric.
    """

    review: Review
    primary_comparison: Comparison
    comparison: Comparison


def build_compare_parameters(review: Review) -> dict[str, str | None]:
    """Return the URL parameters with which the Compare page shows `review`."""
    return {
        "suite": review.candidate.suite,
        "candidate": review.candidate.run_id,
        "baseline": review.comparison.baseline.run_id if review.comparison else None,
        "verdict": review.verdict.record_id if review.verdict else None,
    }


def pick_review() -> Review:
    """Return the review that the URL selects. A recorded verdict takes precedence over a computed one."""
    linked_verdict = _find_linked_verdict()
    if linked_verdict and linked_verdict.stored_candidate is None:
        return _show_unimported_candidate(linked_verdict)
    if linked_verdict:
        url.set_parameters(candidate=linked_verdict.candidate.run_id)

    suite, system = pickers.pick_suite_and_system()
    candidate = run_pickers.pick_candidate(
        suite, system, resets=["baseline", "verdict", "metric", "bucket", "item", "show"]
    )
    recorded_verdicts = call_cached(_list_run_verdicts, suite.name, candidate.run_id)
    recorded = _select_recorded_verdict(
        recorded_verdicts, run_pickers.get_requested_baseline_id(suite, system)
    )
    lane = url.get_parameter("lane") or "pr"
    candidates = call_cached(find_baseline_candidates, suite.name, candidate.run_id, lane)
    baseline_id = run_pickers.pick_baseline(
        candidates,
        recorded.record.baseline_run_id if recorded else candidates.default_run_id,
        list(filter(None, (verdict.record.baseline_run_id for verdict in recorded_verdicts))),
    )
    _show_verdict_picker(recorded_verdicts, recorded)
    if recorded:
        return call_cached(load_recorded_review, recorded)
    return call_cached(compute_review, candidates, baseline_id, lane)


def pick_metric_and_buckets(review: Review) -> CompareContext | None:
    """Return the review's comparison as the URL selects it, or None if the runs were not compared."""
    comparison = review.comparison
    if comparison is None or not review.has_difference:
        return None
    metric_names = [difference.metric.name for difference in comparison.metrics]
    requested_metric = url.get_parameter("metric")
    is_known_metric = requested_metric in (*comparison.baseline.metrics, *comparison.candidate.metrics)
    if is_known_metric and requested_metric not in metric_names:
        st.toast(escape_markdown(f"These two runs cannot be compared on {requested_metric}."))
        url.set_parameters(metric=None)
    metric = pickers.pick_option(
        "metric", "Metric", metric_names, review.deciding_metric_name, hide_single=True, width=140
    )
    if review.is_imported:
        suite = get_result_cache().catalog.get_suite(review.candidate.suite)
        by = pickers.pick_bucket_column(suite, [review.candidate], resets=["bucket"])
        evaluated_settings = review.verdict.policy.settings if review.verdict else suite.settings
        if by != evaluated_settings.by:
            comparison = call_cached(switch_bucket_column, comparison, by)
    return CompareContext(
        review=review,
        primary_comparison=comparison,
        comparison=call_cached(switch_metric, comparison, metric),
    )


def _find_linked_verdict() -> RecordedVerdict | None:
    """Return the recorded verdict that the URL names: by its id, or by a candidate that is not stored."""
    suite_name = url.get_parameter("suite")
    candidate_id = url.get_parameter("candidate")
    record_id = url.get_parameter("verdict")
    if suite_name is None or candidate_id is None:
        url.set_parameters(verdict=None)
        return None
    if record_id not in (None, COMPUTED_VERDICT):
        recorded = call_cached(find_recorded_verdict, suite_name, str(record_id))
        if recorded and candidate_id in (recorded.record.candidate.run_id, recorded.candidate.run_id):
            return recorded
        if recorded is None:
            st.toast("The verdict in this link is not recorded in this store.", duration="infinite")
            url.set_parameters(verdict=None)
    suite = get_result_cache().catalog.suites.get(suite_name)
    if suite and candidate_id in suite.runs_by_id:
        return None
    matches = (
        recorded
        for recorded in call_cached(list_unimported_verdicts)
        if (recorded.candidate.suite, recorded.candidate.run_id) == (suite_name, candidate_id)
    )
    return next(matches, None)


def _select_recorded_verdict(
    recorded_verdicts: Sequence[RecordedVerdict], baseline_id: str | None
) -> RecordedVerdict | None:
    """Return the newest of `recorded_verdicts` that matches `baseline_id` and the URL's id and lane."""
    record_id = url.get_parameter("verdict")
    lane = url.get_parameter("lane")
    matches = (
        recorded
        for recorded in recorded_verdicts
        if record_id in (None, recorded.entry.record_id)
        and baseline_id in (None, recorded.record.baseline_run_id)
        and lane in (None, recorded.record.policy.lane)
    )
    return next(matches, None)


def _show_verdict_picker(
    recorded_verdicts: Sequence[RecordedVerdict], selected: RecordedVerdict | None
) -> None:
    """Offer each of a run's `recorded_verdicts` and a new evaluation. Shows nothing if there are none."""
    if not recorded_verdicts:
        url.set_parameters(verdict=None)
        return
    labels: dict[str, str] = {}
    for recorded in recorded_verdicts:
        facts = [
            VERDICT_LABELS[recorded.record.verdict],
            recorded.record.policy.lane,
            formatting.format_date_time(recorded.entry.recorded_at),
        ]
        labels.setdefault(recorded.entry.record_id, " · ".join(facts))
    labels[COMPUTED_VERDICT] = "Computed now"
    url.set_parameters(verdict=selected.entry.record_id if selected else COMPUTED_VERDICT)
    pickers.pick_option(
        "verdict",
        "Verdict",
        list(labels),
        describe=labels.__getitem__,
        resets=["baseline", "lane", "metric", "item"],
        width=230,
    )


def _show_unimported_candidate(recorded: RecordedVerdict) -> Review:
    """Describe a candidate that the run pickers cannot offer, and return its review."""
    review = call_cached(load_recorded_review, recorded)
    url.set_parameters(**build_compare_parameters(review))
    st.caption(
        escape_markdown(
            f"Run {describe_run(review.candidate)} of suite {review.candidate.suite}, against "
            f"{format_baseline_label(review)}. The run is not in the store: import it to read its outputs."
        )
    )
    url.show_link("compare", "Compare stored runs", icon=":material/compare_arrows:")
    return review


def _list_run_verdicts(workspace: Workspace, suite: str, run_id: str) -> list[RecordedVerdict]:
    return list_recorded_verdicts(workspace, workspace.catalog().get_suite(suite).runs_by_id[run_id])
