"""The last step of docs/getting-started.md: the dashboard on the tutorial's store."""

from tests.project.manual import follow_tutorial


def test_recent_run_opens_failed_verdict(tmp_path, serve, tab):
    follow_tutorial(tmp_path)
    browser_tab = tab(serve(tmp_path)).open_page()
    assert "Recent runs" in browser_tab.page_text

    browser_tab.click_row("recent", 0)

    assert browser_tab.path == "/compare"
    assert browser_tab.query["candidate"] == "bad-change"
    assert "FAIL" in browser_tab.page_text
    assert "refunds" in browser_tab.page_text
