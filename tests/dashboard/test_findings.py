"""The "Likely causes" section on the Compare, Sign-off, Drift and Items pages."""

import html
import re
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import evaldash
from evaldash.api import stored_findings
from evaldash.dashboard.components.highlights import render_highlights
from evaldash.demo import events
from tests.dashboard.page_helpers import click_button, find_table, get_page_text
from tests.dashboard.review_helpers import get_filter_counts

DEMO_QUERY = {"suite": events.RAG_SUITE, "candidate": events.REGRESSED_PULL_REQUEST_RUN}
ITEM_COUNT = 200
BROKEN_INDICES = range(0, 100, 5)
MARKUP_ERROR = "ValueError: <img src=x> **bold** [link](page)"


def build_frame(day, broken_indices=(), **broken_values):
    """Return the run of `day`, in which the items at `broken_indices` fail and have `broken_values`."""
    frame = pd.DataFrame(
        {
            "run_id": f"run-{day}",
            "timestamp": pd.Timestamp("2026-01-01") + pd.Timedelta(days=day),
            "item_id": [f"q{index:03}" for index in range(ITEM_COUNT)],
            "score": 1.0,
            "output": [f"The answer to this question is {index}" for index in range(ITEM_COUNT)],
        }
    )
    for name, value in {"score": 0.0, **broken_values}.items():
        frame.loc[list(broken_indices), name] = value
    return frame


def build_fenced_frame(day, broken_indices=BROKEN_INDICES):
    return build_frame(day, broken_indices, output="```text\nThe answer to this question is unknown\n```")


def import_frames(directory, frames):
    workspace = evaldash.open_store(directory / ".evaldash")
    evaldash.ingest(workspace, pd.concat(frames, ignore_index=True))
    return workspace


def get_markup(page):
    return "".join(element.proto.body for element in page.get("html"))


def list_highlights(page):
    """Return the highlighted parts of the items' texts."""
    texts = "".join(re.findall(r"<div class='text' dir='auto'>(.*?)</div>", get_markup(page), re.DOTALL))
    return [html.unescape(text) for text in re.findall(r"<mark>(.*?)</mark>", texts, re.DOTALL)]


def list_item_ids(page):
    return list(find_table(page, "Candidate")["Item"])


@pytest.mark.parametrize(
    ("spans", "offset", "expected"),
    [
        ([], 0, "a&lt;b&gt;c"),
        ([(1, 4)], 0, "a<mark>&lt;b&gt;</mark>c"),
        ([(0, 3), (8, 11), (14, 20)], 10, "<mark>a</mark>&lt;b&gt;<mark>c</mark>"),
    ],
)
def test_highlights_are_clipped_to_the_text_and_escaped(spans, offset, expected):
    assert render_highlights("a<b>c", spans, offset) == expected


@pytest.mark.parametrize("page_name", ["compare", "sign-off"])
def test_finding_filters_the_items_and_its_link_highlights_the_diff(app, demo_directory, page_name):
    page = app(demo_directory, page_name, **DEMO_QUERY)
    all_ids = list_item_ids(page)
    finding_ids = list_item_ids(click_button(page, "12 items"))
    assert {item_id.split("-")[0] for item_id in finding_ids} == {events.REGRESSED_PULL_REQUEST_BUCKET}
    assert len(finding_ids) == 12

    linked_page = app(demo_directory, page_name, **page.query_params, item=finding_ids[0])
    assert list_item_ids(linked_page) == finding_ids
    assert "I'm sorry" in list_highlights(linked_page)

    unexplained_ids = list_item_ids(click_button(page, "5 unexplained"))
    assert len(set(unexplained_ids) - set(finding_ids)) == len(unexplained_ids) == 5
    assert list_item_ids(click_button(page, "5 unexplained")) == all_ids
    assert "finding" not in page.query_params


def test_flip_count_clears_the_finding_so_that_its_count_matches_the_list(app, demo_directory):
    page = click_button(app(demo_directory, "compare", **DEMO_QUERY), "12 items")
    assert get_filter_counts(page)["Broken"] == 12
    assert len(list_item_ids(click_button(page, "**17** broken"))) == 17


def test_unknown_finding_in_a_link_is_reported_and_dropped(app, demo_directory):
    page = app(demo_directory, "compare", **DEMO_QUERY, finding="0000")
    assert len(page.toast) == 1
    assert "finding" not in page.query_params
    assert get_filter_counts(page)["Broken"] == 17


def test_regression_without_a_pattern_offers_no_filter(app, working_directory):
    import_frames(working_directory, [build_frame(0), build_frame(1, BROKEN_INDICES)])
    page = app(working_directory, "compare")
    assert "beyond chance" in get_page_text(page)
    assert not [button for button in page.button if button.key.startswith("finding-")]


def test_run_that_was_gated_but_not_imported_shows_its_recorded_findings(app, working_directory):
    workspace = import_frames(working_directory, [build_frame(0)])
    verdict = evaldash.gate(workspace, build_fenced_frame(1), baseline="run-0")
    page = app(working_directory, "compare", suite="default", candidate="run-1", verdict=verdict.record_id)
    assert verdict.explanation.findings[0].sentences[0] in get_page_text(page)
    assert len(list_item_ids(click_button(page, "20 items"))) == 20


def test_markup_in_a_finding_stays_text(app, working_directory):
    frames = [
        build_frame(day, BROKEN_INDICES if day >= 30 else (), explanation=MARKUP_ERROR) for day in range(36)
    ]
    import_frames(working_directory, frames)
    compare_page = click_button(
        app(working_directory, "compare", baseline="run-29", candidate="run-30"), "20 items"
    )
    pages = [
        app(working_directory, "compare", **compare_page.query_params, item="q000"),
        app(working_directory, "drift"),
        app(working_directory, "items", incident="run-30"),
    ]
    for page in pages:
        assert list_highlights(page) == [MARKUP_ERROR]
        assert "<img src=x" not in get_markup(page)
        assert not any("bold" in element.value for element in (*page.markdown, *page.caption))


def test_incident_is_explained_once_and_only_when_opened(app, working_directory, monkeypatch):
    import_frames(working_directory, [*map(build_frame, range(30)), *map(build_fenced_frame, range(30, 36))])
    explain_runs = Mock(wraps=stored_findings.explain_runs)
    monkeypatch.setattr(stored_findings, "explain_runs", explain_runs)
    page = app(working_directory, "items")
    assert explain_runs.call_count == 0
    page.query_params["incident"] = "run-30"
    page.run().run()
    assert explain_runs.call_count == 1
    assert list_highlights(page) == ["```text", "```"]


@pytest.mark.parametrize("items_per_run", [20, 2])
def test_alarm_is_explained_whether_its_drop_is_sudden_or_gradual(working_directory, items_per_run):
    broken_counts = np.clip((np.arange(50) - 29) * items_per_run, 0, len(BROKEN_INDICES))
    frames = [build_fenced_frame(day, BROKEN_INDICES[:count]) for day, count in enumerate(broken_counts)]
    workspace = import_frames(working_directory, frames)
    report = evaldash.drift(workspace)
    alarm = report.alarms[0]
    explanation = stored_findings.explain_alarm(workspace, report.history, alarm)
    finding = explanation.findings[0]
    assert finding.pattern == "code_fence"
    assert set(finding.item_ids) <= set(alarm.items.ids.to_pylist())
    assert len(finding.item_ids) >= 0.8 * len(alarm.items)
    if items_per_run == len(BROKEN_INDICES):
        assert (explanation.baseline.run_id, explanation.candidate.run_id) == ("run-29", "run-30")


def test_reviewer_walks_from_a_finding_to_a_highlighted_diff_in_chromium(tab):
    expect = pytest.importorskip("playwright.sync_api").expect
    browser_tab = tab().open_page("/compare", **DEMO_QUERY)
    page = browser_tab.page
    expect(page.get_by_text("gained a refusal or an apology")).to_be_in_viewport(ratio=1)

    browser_tab.click_text("12 items")
    assert all(events.REGRESSED_PULL_REQUEST_BUCKET in row for row in browser_tab.get_cell_texts("items"))
    browser_tab.click_row("items", 0)
    drawer = page.get_by_role("dialog")
    expect(drawer.locator("ins mark")).to_have_text("I'm sorry")
    expect(drawer.locator("ins mark")).to_be_in_viewport()

    browser_tab.click_text("Next")
    page.reload()
    browser_tab.wait_until_idle()
    expect(drawer.get_by_text("2 of 12")).to_be_visible()
    expect(drawer.locator("ins mark")).to_have_text("I'm sorry")
