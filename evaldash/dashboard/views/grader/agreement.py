"""How far a grader agrees with another grader or with human labels, and the disagreements to read."""

from collections.abc import Sequence

import streamlit as st

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.grader_audit import HUMAN_LABELS, GraderAgreement, GraderAudit
from evaldash.api.grader import list_grader_audits
from evaldash.api.labels import get_label_version
from evaldash.charts import grader as grader_charts
from evaldash.dashboard.components import charts, pickers, tables, url
from evaldash.dashboard.components.attempts import show_answers
from evaldash.dashboard.components.cache import get_result_cache
from evaldash.dashboard.components.text import escape_markdown, show_blocks
from evaldash.errors import EvaldashError
from evaldash.model import formatting
from evaldash.reports import grader as grader_text
from evaldash.reports.blocks import Bullets
from evaldash.reports.comparison_text import format_item_score

_TEXT_COLUMNS = ("input", "expected", "output")


def get_cached_audits(comparison: Comparison) -> list[GraderAudit]:
    """Return `list_grader_audits` for the bucket column in the URL, cached until the labels change."""
    result_cache = get_result_cache()
    workspace = result_cache.store
    by = url.get_parameter("by")
    key = list_grader_audits, comparison, by, get_label_version(workspace, comparison.candidate.suite)
    return result_cache.get_or_compute(key, lambda: list_grader_audits(workspace, comparison, by))


def show_grader_agreement(comparison: Comparison) -> None:
    """Show the audit that the URL selects, among those that apply to the runs of `comparison`."""
    try:
        audits = get_cached_audits(comparison)
    except EvaldashError as error:
        st.info(escape_markdown(str(error)))
        return
    if not audits:
        st.info(
            "There is nothing to check the grader against. Grade a sample under Review the grader on the "
            "Sign-off page, import labels with `evaldash grader RUN --labels FILE`, or score the same "
            "outputs with a second grader and compare the two runs. Both need an `output` column."
        )
        return
    audit = _pick_audit(audits)
    agreement = audit.primary
    st.markdown(f"**{escape_markdown(grader_text.format_agreement_headline(agreement))}**")
    show_blocks([Bullets([*grader_text.describe_agreement(agreement), *audit.warnings])])
    tables.show_report_table(grader_text.build_confusion_table(agreement), "confusion")
    if agreement.reference == HUMAN_LABELS:
        st.markdown("**The run's score, corrected by these labels**")
        show_blocks(grader_text.build_corrected_score_blocks(audit))
    if agreement.disagreements:
        _show_breakdowns(agreement)
        _show_disagreements(agreement)


def _pick_audit(audits: Sequence[GraderAudit]) -> GraderAudit:
    audits_by_name = {}
    titles = {}
    for audit in audits:
        run_id = audit.primary.run.run_id
        uses_labels = audit.primary.reference == HUMAN_LABELS
        name = f"labels:{run_id}" if uses_labels else "graders"
        audits_by_name[name] = audit
        titles[name] = (
            f"Human labels of {formatting.truncate_middle(run_id, 30)}"
            if uses_labels
            else "Outputs scored in both runs"
        )
    if url.get_parameter("audit") not in titles:  # other runs have other audits
        url.set_parameters(audit=None)
    return audits_by_name[pickers.pick_segment("audit", "Audit", titles, resets=["read"], hide_single=True)]


def _show_breakdowns(agreement: GraderAgreement) -> None:
    """Show the disagreement rate by bucket and by output length."""
    grader = formatting.truncate_middle(agreement.grader)
    st.caption(
        escape_markdown(
            f"Stricter: {grader} fails an output that the other side passes. More lenient is the reverse."
        )
    )
    if buckets := agreement.bucket_agreements:
        st.markdown("**Buckets, most disagreement first**")
        chart_area, table_area = st.columns(2)
        with chart_area:
            figure = grader_charts.build_bucket_figure(agreement)
            charts.show_figure(
                figure, "grader-buckets", alt="The disagreement rate by bucket", download=False
            )
        with table_area:
            tables.show_report_table(
                grader_text.build_bucket_table(agreement, len(buckets)), "grader-buckets"
            )
    if bias := agreement.length_bias:
        p_value = formatting.format_p_value_clause(bias.p_value)
        result = "significant" if bias.is_significant else "not significant"
        st.markdown(f"**Output length.** The trend in leniency is {result} ({escape_markdown(p_value)}).")
        chart_area, table_area = st.columns(2)
        with chart_area:
            figure = grader_charts.build_length_figure(bias)
            charts.show_figure(figure, "grader-length", alt="The disagreement rate by length", download=False)
        with table_area:
            tables.show_report_table(grader_text.build_length_table(bias), "grader-length")


def _show_disagreements(agreement: GraderAgreement) -> None:
    """Show a row for each disagreement, and the texts of the selected one."""
    disagreements = agreement.disagreements
    item_ids = [row["item_id"] for row in disagreements]
    columns = {
        "Item": item_ids,
        "Bucket": [row["bucket"] for row in disagreements],
        "Passed only by": [
            agreement.reference if row["direction"] == "stricter" else agreement.grader
            for row in disagreements
        ],
    }
    columns |= {
        name.capitalize(): [row[name] for row in disagreements]
        for name in _TEXT_COLUMNS
        if any(row[name] for row in disagreements)
    }
    if not agreement.bucket_agreements:
        del columns["Bucket"]
    requested_id = url.get_parameter("read")
    index = item_ids.index(requested_id) if requested_id in item_ids else 0
    st.markdown(f"**{formatting.format_count(len(item_ids), 'disagreement')}.** Click a row to read it.")
    tables.show_table(
        tables.build_frame(columns),
        "disagreements",
        columns={name.capitalize(): st.column_config.Column(width="medium") for name in _TEXT_COLUMNS},
        on_select=lambda row_index: url.set_parameters(read=item_ids[row_index or 0]),
        selected_row=index,
        keep_scroll_position=True,
        rows=8,
    )
    item_id = item_ids[index]
    reference_score = format_item_score(agreement.metric, disagreements[index]["reference_score"])
    st.markdown(escape_markdown(f"Item {item_id}. Result by {agreement.reference}: {reference_score}."))
    show_answers(agreement.metric, {f"Result by {agreement.grader}": agreement.attempts[item_id]})
