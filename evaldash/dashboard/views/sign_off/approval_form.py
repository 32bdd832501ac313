"""The approval form, and the baseline file that an approval writes."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import streamlit as st

from evaldash.api.baseline import approve_proposal
from evaldash.dashboard.components import access
from evaldash.dashboard.components.cache import get_result_cache, get_server_config
from evaldash.dashboard.components.text import escape_markdown, escape_multiline_text
from evaldash.dashboard.views.sign_off import grader_sample
from evaldash.errors import ConflictError, EvaldashError
from evaldash.gating.signoff import Proposal, RefusedError
from evaldash.model import formatting
from evaldash.reports.review import format_finding_title

_MAX_DIFF_LINES = 400
_MAX_DIFF_LINE_LENGTH = 300
_STALE_MESSAGE = "The baseline, the policy or the run changed while this page was open, so it was refreshed."

# Keys in `st.session_state`.
_SUBMIT_KEY = "submit-approval"
_REASON_KEY = "reason"
_ERROR_KEY = "approval-error"
_FIRST_TOKEN_KEY = "first-proposal-token"
_SAVED_APPROVAL_KEY = "saved-approval"


@dataclass(frozen=True, kw_only=True)
class _SavedApproval:
    """The part of this session's last approval that the page shows afterwards."""

    path: Path
    content_hash: str
    diff: str


def show_form(proposal: Proposal) -> None:
    """Show the approval form, and sign off when it is submitted.

    It is not an `st.form`, whose values reach the server only on submission and so are lost on navigation.
    """
    is_stale = _is_proposal_stale(proposal)
    error_message = st.session_state.pop(_ERROR_KEY, _STALE_MESSAGE if is_stale else None)
    # The container exists on every run, so that a message does not move the fields and drop their focus.
    with st.container():
        if error_message:
            st.error(escape_multiline_text(error_message), icon=":material/block:")
        if read_only_reason := access.get_read_only_reason():
            st.info(read_only_reason, icon=":material/lock:")
    is_disabled = bool(proposal.blockers or read_only_reason)

    accepted_keys = [
        key
        for key in proposal.to_accept
        if st.checkbox(
            _format_acceptance_label(proposal, key),
            key=f"accept-{key}-{proposal.token}",
            disabled=is_disabled,
            persist_state="session",
        )
    ]
    is_up_to_date = not is_stale or st.checkbox(
        "I have read the refreshed page.", key=f"read-{proposal.token}"
    )
    login_name = access.get_user_name()
    typed_name = st.text_input(
        "Your name",
        login_name or "",
        key="approver",
        disabled=is_disabled or bool(login_name),
        persist_state="session",
    )
    reason = st.text_area(
        "Reason",
        key=_REASON_KEY,
        height=68,
        disabled=is_disabled,
        placeholder="Saved with the sign-off",
        persist_state="session",
    )
    is_submitted = st.button(
        "Sign off as the baseline", key=_SUBMIT_KEY, type="primary", disabled=is_disabled
    )
    path = escape_markdown(_format_project_path(proposal.path))
    st.caption(f"This writes {path}, which you then commit. {grader_sample.describe_review(proposal)}")
    if not is_submitted:
        return
    try:
        if not is_up_to_date:
            raise ConflictError(_STALE_MESSAGE)
        _approve(proposal, login_name or typed_name, reason, accepted_keys)
    except ConflictError:
        st.session_state[_ERROR_KEY] = f"Not signed off. {_STALE_MESSAGE}"
    except (EvaldashError, OSError) as error:
        st.session_state[_ERROR_KEY] = f"Not signed off. {error}"
    st.rerun()


def show_baseline_file(proposal: Proposal) -> None:
    """Show the path and a download of the baseline file, which already holds the proposal's run."""
    if _get_saved_approval(proposal):
        st.info("Signed off. Commit this file to put it into effect.", icon=":material/check:")
    else:
        st.markdown("The gate reads this file. To replace it, select another run above.")
    if get_server_config().kind == "demo":
        st.caption("In the demo, the file is in a temporary directory.")
    st.code(_format_project_path(proposal.path), language=None, wrap_lines=True)
    st.download_button(
        "Download the baseline file",
        proposal.file_content or b"",
        proposal.path.name,
        "application/json",
        on_click="ignore",
        icon=":material/download:",
    )


def show_diff(proposal: Proposal) -> None:
    """Show the change to the baseline file, if this session has signed off the proposal's run."""
    approval = _get_saved_approval(proposal)
    if approval is None:
        return
    lines = approval.diff.splitlines()
    shown_lines = [
        formatting.truncate_middle(line, _MAX_DIFF_LINE_LENGTH) for line in lines[:_MAX_DIFF_LINES]
    ]
    st.subheader("The diff to commit", anchor=False)
    st.code("\n".join(shown_lines), "diff", height=320)
    if len(lines) > _MAX_DIFF_LINES:
        st.caption(f"The first {_MAX_DIFF_LINES} of {len(lines):,} lines.")
    st.download_button(
        "Download the diff", approval.diff, "baseline.diff", on_click="ignore", icon=":material/download:"
    )


def _format_acceptance_label(proposal: Proposal, key: str) -> str:
    """Return the Markdown label of the checkbox that accepts the finding `key`."""
    verdict = proposal.verdict
    title = format_finding_title(key, verdict.evaluated_comparison.metric)
    message = proposal.to_accept[key]
    if key == "incomplete" and verdict.verdict == "incomplete":
        message = f"{verdict.reason}."
    return f"**Accept: {escape_markdown(title)}**  \n{escape_markdown(message)}"


def _approve(proposal: Proposal, name: str, reason: str, accepted_keys: Collection[str]) -> None:
    """Write the sign-off. Raises `EvaldashError` if the user may not, or has not accepted every finding."""
    if read_only_reason := access.get_read_only_reason():
        raise RefusedError(read_only_reason)
    if unaccepted_count := len(proposal.to_accept) - len(accepted_keys):
        raise RefusedError(
            f"{formatting.format_count(unaccepted_count, 'finding is', 'findings are')} not accepted."
        )
    approval = approve_proposal(
        get_result_cache().store,
        proposal,
        name,
        reason,
        accepted_keys,
        review=grader_sample.build_review(proposal),
    )
    st.session_state[_SAVED_APPROVAL_KEY] = _SavedApproval(
        path=approval.path, content_hash=proposal.run.info.content_hash, diff=approval.diff
    )
    del st.session_state[_FIRST_TOKEN_KEY]
    del st.session_state[_REASON_KEY]


def _is_proposal_stale(proposal: Proposal) -> bool:
    """Return whether the proposal has changed since the form was opened for its run."""
    run_key = (proposal.run.info.suite, proposal.run.info.run_id)
    first_run_key, first_token = st.session_state.get(_FIRST_TOKEN_KEY, (None, None))
    was_form_shown = _SUBMIT_KEY in st.session_state
    if first_run_key == run_key and was_form_shown:
        return bool(first_token != proposal.token)
    st.session_state[_FIRST_TOKEN_KEY] = (run_key, proposal.token)
    return False


def _get_saved_approval(proposal: Proposal) -> _SavedApproval | None:
    """Return this session's approval of the proposal's run, if it made one."""
    approval: _SavedApproval | None = st.session_state.get(_SAVED_APPROVAL_KEY)
    if approval and (approval.path, approval.content_hash) == (proposal.path, proposal.run.info.content_hash):
        return approval
    return None


def _format_project_path(path: Path) -> str:
    """Return `path` relative to the project's directory, if it is inside it."""
    directory = get_result_cache().project_directory
    return str(path.relative_to(directory) if path.is_relative_to(directory) else path)
