"""The commits between a good run and a bad run."""

from collections.abc import Sequence

import streamlit as st
from markupsafe import Markup

from evaldash.analysis.items import Commit
from evaldash.api.commits import MAX_COMMITS
from evaldash.model.formatting import format_commit, format_count, truncate_middle

MAX_EXPANDED_COMMITS = 5


def show_commits(commits: Sequence[Commit]) -> None:
    """Show a line per commit, unless none has a subject or a link to add to the commit range."""
    if not any(commit.subject or commit.url for commit in commits):
        return
    html = Markup("<br>").join(map(_render_commit, commits))
    if len(commits) <= MAX_EXPANDED_COMMITS:
        st.html(html)
        return
    title = format_count(len(commits), "commit")
    st.expander(f"The latest {title}" if len(commits) == MAX_COMMITS else title).html(html)


def _render_commit(commit: Commit) -> Markup:
    sha = Markup("<code>{}</code>").format(format_commit(commit.sha))
    if commit.url:
        sha = Markup("<a href='{}' target='_blank' rel='noopener noreferrer'>{}</a>").format(commit.url, sha)
    return Markup("{} {}").format(sha, truncate_middle(commit.subject or "", 120))
