"""The reviewer's and the release manager's tasks, in Chromium on the demo."""

import re
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

import evaldash
from evaldash.demo import events
from evaldash.reports.verdict import build_dashboard_url
from tests.builders import write_csv

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect


def open_workspace(directory):
    return evaldash.open_store(directory / ".evaldash", policy=directory / "evaldash.toml")


def click_first_bucket(browser_tab):
    row = browser_tab.page.get_by_test_id("stPlotlyChart").locator(".barlayer .point").first.bounding_box()
    browser_tab.page.mouse.click(row["x"] + row["width"] / 2, row["y"] + row["height"] / 2, delay=50)


def test_comment_link_shows_the_verdict_and_one_click_shows_an_output_diff(tab, serve, demo_copy):
    policy_path = demo_copy / "evaldash.toml"
    policy_path.write_text(f'dashboard_url = "https://evals.example.com"\n{policy_path.read_text()}')
    verdict = evaldash.gate(open_workspace(demo_copy), events.REGRESSED_PULL_REQUEST_RUN)
    link = urlsplit(build_dashboard_url(verdict))
    browser_tab = tab(serve(demo_copy)).open_page(f"{link.path}?{link.query}")
    page = browser_tab.page

    failure_messages = [check.message for check in verdict.failed_checks]
    for text in "FAIL", "Recorded by the gate", *failure_messages, "95% interval -":
        expect(page.get_by_text(text).first).to_be_in_viewport(ratio=1)
    expect(page.locator(".figure strong")).to_have_text(
        f"{100 * verdict.comparison.overall.delta:.1f} points"
    )
    plot = page.get_by_test_id("stPlotlyChart")
    expect(plot).to_be_in_viewport(ratio=1)
    expect(plot.locator(".ytick").first).to_have_text(events.REGRESSED_PULL_REQUEST_BUCKET)

    first_id, second_id = (
        row["item_id"] for row in verdict.comparison.list_flipped_items("broken", max_rows=2)
    )
    browser_tab.click_row("items", 0)
    drawer = page.get_by_role("dialog")
    expect(drawer.locator("h3")).to_have_text(first_id)
    expect(drawer.locator("del").first).to_be_in_viewport()
    expect(drawer.locator("ins").first).to_be_in_viewport()
    browser_tab.click_text("Next")
    expect(drawer.locator("h3")).to_have_text(second_id)
    assert browser_tab.query["item"] == second_id

    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("item="))
    click_first_bucket(browser_tab.wait_until_idle())
    expect(page).to_have_url(re.compile(f"&bucket={events.REGRESSED_PULL_REQUEST_BUCKET}"))
    click_first_bucket(browser_tab.wait_until_idle())
    expect(page).not_to_have_url(re.compile("&bucket="))


def test_overview_leads_to_a_flipped_item_and_its_first_failure(tab, demo_directory):
    browser_tab = tab().open_page("/").click_row("recent", 1)
    expect(browser_tab.page).to_have_url(re.compile(f"/compare.*suite={events.SAFETY_SUITE}"))
    browser_tab.wait_until_idle().click_row("items", 0)
    item_id = browser_tab.page.get_by_role("dialog").locator("h3").inner_text()
    browser_tab.click_text("History and first failure")

    report = evaldash.items(open_workspace(demo_directory), item_id, suite=events.SAFETY_SUITE)
    (item,) = report.to_dict()["items"]
    first_failure = browser_tab.page.get_by_test_id("stMetric").filter(has_text="First failure")
    expect(first_failure).to_contain_text(item["first_failure"][:10])


def test_overview_leads_to_an_alarms_onset_and_items(tab):
    browser_tab = tab().open_page("/").click_text(f"{events.COLLAPSE_BUCKET} fell")

    assert browser_tab.path == "/drift"
    assert events.COLLAPSE_RUN in browser_tab.page_text
    first_row = browser_tab.get_cell_texts("alarm-items")[0]
    assert any(cell.startswith(f"{events.COLLAPSE_BUCKET}-") for cell in first_row)


def test_signoff_keeps_its_draft_refuses_a_stale_page_and_writes_a_passing_baseline(tab, serve, demo_copy):
    browser_tab = tab(serve(demo_copy)).open_page("/")
    page = browser_tab.page
    page.get_by_role("link", name="Sign off the latest run").last.click()
    browser_tab.wait_until_idle()
    page.get_by_label("Your name").fill("Release manager")
    page.get_by_label("Reason").fill("Ready to ship.")
    run_id = browser_tab.query["candidate"]

    browser_tab.click_text("Open the full comparison")
    page.get_by_test_id("stTopNavLink").filter(has_text="Sign-off").click()
    expect(page.get_by_label("Reason")).to_have_value("Ready to ship.")
    browser_tab.wait_until_idle()

    workspace = open_workspace(demo_copy)
    evaldash.baseline(workspace, "rag-2026-12-14", by="Someone else", reason="Sooner.")
    browser_tab.click_text("Sign off as the baseline")
    assert "Not signed off" in browser_tab.page_text
    assert "Against rag-2026-12-14" in browser_tab.page_text
    assert workspace.read_signoffs(events.RAG_SUITE)[-1].by == "Someone else"

    browser_tab.click_text("I have read the refreshed page").click_text("Sign off as the baseline")
    expect(page.get_by_text("Commit this file")).to_be_visible()
    expect(page.get_by_test_id("stCode").last).to_contain_text(f'+ "run_id": "{run_id}"')
    with page.expect_download() as download:
        browser_tab.click_text("Download the baseline file")
    baseline_path = demo_copy / "baselines" / f"{events.RAG_SUITE}.json"
    assert download.value.path().read_bytes() == baseline_path.read_bytes()

    command = [
        sys.executable,
        "-m",
        "evaldash",
        "gate",
        run_id,
        "--baseline",
        baseline_path,
        "--lane",
        "release",
    ]
    gate = subprocess.run(command, cwd=demo_copy, capture_output=True, text=True)
    assert gate.returncode == 0
    assert "Release manager" in gate.stdout


def test_copied_url_opens_the_same_view_after_a_new_run(tab, serve, demo_copy, tmp_path):
    browser_tab = tab(serve(demo_copy)).open_page("/compare", suite=events.SAFETY_SUITE)
    inserted_words = browser_tab.page.get_by_role("dialog").locator("ins").first
    browser_tab.select_option("Bucket", events.COLLAPSE_BUCKET).click_text("broken").click_row("items", 1)
    expect(inserted_words).to_be_visible()
    copied_url = browser_tab.wait_until_idle().page.url
    query = browser_tab.query
    text = browser_tab.page_text
    assert query["candidate"] == f"safety-{events.LAST_DAY}"
    assert query["item"]

    workspace = open_workspace(demo_copy)
    item_count = workspace.catalog().find_run("latest", events.SAFETY_SUITE).n_items
    new_path = write_csv(
        tmp_path / "new.csv", [1] * item_count, suite=events.SAFETY_SUITE, timestamp="2026-12-16"
    )
    evaldash.ingest(workspace, new_path)
    browser_tab.page.goto(copied_url)
    expect(inserted_words).to_be_visible()
    assert browser_tab.wait_until_idle().query == query
    assert browser_tab.page_text == text
    assert browser_tab.open_page("/compare", suite=events.SAFETY_SUITE).query["candidate"] == "new"
