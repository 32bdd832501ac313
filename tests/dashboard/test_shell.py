"""The layout that all pages share: error messages, browser history and automatic refresh."""

from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store
from tests.dashboard import browser_driver


def test_invalid_policy_is_shown_as_a_warning(app, tmp_path):
    build_store(tmp_path / ".evaldash", [[1, 0]])
    (tmp_path / "evaldash.toml").write_text("floor = ")
    assert "not valid TOML" in app(tmp_path).warning[0].value


def test_corrupt_run_is_reported_and_the_page_still_renders(app, tmp_path):
    build_store(tmp_path / ".evaldash", [[1, 0], [1, 1]])
    next(tmp_path.glob(".evaldash/runs/*/run-1*/run.json")).write_text("{")
    app_test = app(tmp_path, "items")
    assert "run-1" in app_test.warning[0].value
    assert app_test.query_params["suite"] == "default"


def test_back_undoes_one_action_and_a_new_run_appears_without_reload(tmp_path, serve, tab):
    store = build_store(tmp_path / ".evaldash", [[1, 0, 1], [1, 1, 1], [0, 1, 1]])
    browser_tab = tab(serve(tmp_path)).open_page("/compare")
    page = browser_tab.page
    initial_query = browser_tab.query
    assert page.evaluate("history.length") == 2  # about:blank and this page; defaults add no entries
    assert browser_tab.select_option("Baseline", "run-0").query["baseline"] == "run-0"
    page.go_back()
    assert browser_tab.wait_until_idle().query == initial_query

    add_runs(store, [build_run([0, 0, 0], 3)])
    combobox = page.get_by_test_id("stSelectbox").filter(has_text="Candidate").get_by_role("combobox")
    initial_selection = combobox.input_value()

    def is_new_run_listed():
        page.get_by_role("heading", level=2).click()
        combobox.click()  # reopened on every attempt, because the list closes when its options change
        page.wait_for_timeout(300)
        options = page.get_by_role("option").all_inner_texts()
        page.keyboard.press("Escape")
        return any("run-3" in option for option in options)

    browser_driver.wait_until(is_new_run_listed)
    assert browser_tab.wait_until_idle().query == initial_query
    assert combobox.input_value() == initial_selection
