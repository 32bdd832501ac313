"""Sign-off: what a new baseline would accept, and the form that approves it."""

import streamlit as st

from evaldash.dashboard.components import pickers, run_pickers
from evaldash.dashboard.components.tabs import show_tabs
from evaldash.dashboard.views.grader.corrected_scores import show_corrected_scores
from evaldash.dashboard.views.sign_off import approval_form, proposal_summary
from evaldash.dashboard.views.sign_off.evidence_tabs import EVIDENCE_TABS

with pickers.create_toolbar():
    suite, system = pickers.pick_suite_and_system()
    candidate = run_pickers.pick_candidate(suite, system, resets=["bucket", "item", "reviewed"])
proposal = proposal_summary.get_cached_proposal(candidate)

proposal_summary.show_proposal_banner(proposal)
left, right = st.columns([7, 5], border=True)
with left:
    proposal_summary.show_changes(proposal)
with right:
    if proposal.is_current:
        approval_form.show_baseline_file(proposal)
    else:
        approval_form.show_form(proposal)
show_corrected_scores(proposal.verdict.evaluated_comparison)
approval_form.show_diff(proposal)
show_tabs(EVIDENCE_TABS, proposal)
