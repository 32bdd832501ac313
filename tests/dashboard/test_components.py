"""The result cache, change detection, pickers, tables and charts, apart from any page."""

import csv
import io
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import streamlit
from streamlit.testing.v1 import AppTest

import evaldash
from evaldash.charts import style
from evaldash.charts.units import append_unit
from evaldash.dashboard.components import cache, charts, url
from evaldash.dashboard.components.memory_size import estimate_size_bytes
from evaldash.dashboard.server.config import ServerConfig
from evaldash.model import formatting
from evaldash.model.metric import Metric
from evaldash.store.signoffs import append_signoff
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store, write_csv
from tests.dashboard import browser_driver

MEBIBYTE = 2**20


def create_watcher(directory):
    return cache.StoreWatcher(ServerConfig(directory / ".evaldash", directory=directory))


@pytest.fixture
def watcher(tmp_path):
    """Watches a store with the suites `a` and `b`, each of three runs."""
    for suite in "ab":
        build_store(tmp_path / ".evaldash", [[1, 0], [1, 1], [0, 1]], suite=suite)
    return create_watcher(tmp_path)


def add_new_run(watcher):
    add_runs(watcher.get_current_cache().store.store, [build_run([1, 1], 9, suite="a")])


def run_script(script, *args, **query):
    app_test = AppTest.from_function(script, args=args, default_timeout=browser_driver.TIMEOUT_SECONDS)
    app_test.query_params.update(query)
    app_test.run()
    assert not app_test.exception, app_test.exception[0].message
    return app_test


def test_concurrent_requests_share_one_computation(watcher):
    thread_count = 10
    barrier = threading.Barrier(thread_count)
    computed_results = []

    def compute():
        time.sleep(0.05)
        computed_results.append(object())
        return computed_results[-1]

    def request_result(_):
        barrier.wait()
        return watcher.get_current_cache().get_or_compute("key", compute)

    with ThreadPoolExecutor(thread_count) as executor:
        results = set(executor.map(request_result, range(thread_count)))
    assert len(computed_results) == 1
    assert results == set(computed_results)


def test_exception_is_not_cached(watcher):
    with pytest.raises(ZeroDivisionError):
        watcher.get_current_cache().get_or_compute("key", lambda: 1 / 0)
    assert watcher.get_current_cache().get_or_compute("key", lambda: 2) == 2


def test_results_are_evicted_over_the_size_limit_and_when_a_run_arrives(watcher, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_BYTES", 4 * MEBIBYTE)
    references = [
        weakref.ref(watcher.get_current_cache().get_or_compute(key, lambda: np.zeros(MEBIBYTE, np.uint8)))
        for key in range(10)
    ]
    assert [reference() is not None for reference in references] == [False] * 7 + [True] * 3
    add_new_run(watcher)
    watcher.get_current_cache()
    assert all(reference() is None for reference in references)


def test_size_estimate_counts_nested_objects_once():
    @dataclass
    class Result:
        __module__ = "evaldash.example"
        rows: list
        frame: pd.DataFrame

    rows = [np.zeros(MEBIBYTE // 100, np.uint8) for _ in range(100)]
    result = Result(rows, pd.DataFrame({"x": np.zeros(MEBIBYTE // 8)}))
    assert estimate_size_bytes((result, result)) == pytest.approx(2 * MEBIBYTE, rel=0.05)


def test_every_kind_of_change_gives_a_new_version(watcher, tmp_path):
    (tmp_path / "baselines").mkdir()
    policy_path = tmp_path / "evaldash.toml"
    changes = [
        lambda: add_new_run(watcher),
        lambda: append_signoff(watcher.get_current_cache().store.store, "a", {}, after=0),
        lambda: (tmp_path / "baselines/a.json").write_text("{}"),
        lambda: policy_path.write_text("main_branch = "),
        lambda: policy_path.write_text('main_branch = "trunk"\n[suites.a]\nbaseline = "elsewhere.json"'),
        lambda: (tmp_path / "elsewhere.json").write_text("{}"),
    ]
    assert watcher.get_current_cache() is watcher.get_current_cache()
    versions = [watcher.compute_version()]
    for apply_change in changes:
        apply_change()
        versions.append(watcher.compute_version())
    assert len(set(versions)) == len(versions)
    assert watcher.get_current_cache().catalog.get_suite("a").settings.main_branch == "trunk"


def show_pickers(watcher):
    import streamlit as st

    from evaldash.dashboard.components import cache, pickers
    from evaldash.dashboard.shell import show_error
    from evaldash.errors import EvaldashError

    st.session_state[cache.WATCHER_KEY] = watcher
    st.session_state[cache.RESULT_CACHE_KEY] = watcher.get_current_cache
    try:
        suite, system = pickers.pick_suite_and_system()
        run = pickers.pick_run("run", "Run", suite, selectable_runs=suite.systems[system])
        st.text(run.run_id)
        pickers.pick_metric([run], resets=["shift"])
        pickers.pick_number("shift", "Shift", 0.05, 0.01, 0.5)
    except EvaldashError as error:
        show_error(error)


def select_option(app_test, label, option):
    next(selectbox for selectbox in app_test.selectbox if selectbox.label == label).select(option).run()
    assert not app_test.exception
    return app_test


def test_url_holds_run_ids_so_a_new_run_changes_no_selection(watcher):
    app_test = run_script(show_pickers, watcher)
    expected_query = {"suite": "a", "system": "default", "run": "run-2", "metric": "score", "shift": "0.05"}
    assert app_test.query_params == expected_query
    add_new_run(watcher)
    assert app_test.run().text[0].value == "run-2"
    assert app_test.selectbox(key="url-run").options[0].startswith("run-9")
    assert run_script(show_pickers, watcher, run="previous").query_params["run"] == "run-2"


@pytest.mark.parametrize("name", ["suite", "system", "run", "metric", "shift"])
def test_invalid_link_parameter_is_reported_and_kept(watcher, name):
    app_test = run_script(show_pickers, watcher, **{name: "unknown"})
    assert "'unknown'" in app_test.warning[0].value
    assert app_test.query_params[name] == "unknown"


def test_invalid_run_can_be_replaced(watcher):
    app_test = run_script(show_pickers, watcher, run="unknown")
    assert not app_test.text
    assert select_option(app_test, "Run", "run-1").text[0].value == "run-1"


def test_removal_of_the_selected_run_is_reported(watcher, cli):
    app_test = run_script(show_pickers, watcher, run="run-0")
    app_test.number_input[0].set_value(0.1).run()
    assert cli("remove", "run-0", "--suite", "a").exit_code == 0
    assert "'run-0'" in app_test.run().warning[0].value


@pytest.fixture
def mixed_watcher(tmp_path):
    """Watches a store whose suites, systems and runs have different metrics. The first is the primary."""
    workspace = evaldash.open_store(tmp_path / ".evaldash")
    runs = [
        ("a", "x", "x-1", ["accuracy"]),
        ("a", "x", "x-2", ["accuracy", "recall", "latency"]),
        ("a", "y", "y-1", ["accuracy", "latency"]),
        ("b", "z", "z-1", ["recall", "accuracy", "latency"]),
    ]
    for day, (suite, system, run_id, metrics) in enumerate(runs, 1):
        rows = [{"item_id": "q", "metric": metric, "score": 1} for metric in metrics]
        path = write_csv(tmp_path / "run.csv", rows, suite=suite, system=system, timestamp=f"2026-01-0{day}")
        evaldash.ingest(workspace, path, run_id=run_id, primary=metrics[0])
    return create_watcher(tmp_path)


@pytest.mark.parametrize(
    ("link", "label", "option", "expected"),
    [
        # The first action on a page resets the defaults that the page wrote.
        ({}, "System", "y", {"run": "y-1", "metric": "accuracy"}),
        ({}, "Suite", "b", {"system": "z", "run": "z-1", "metric": "recall"}),
        # A chosen value is kept where it applies.
        ({"metric": "latency", "shift": "0.2"}, "System", "y", {"metric": "latency", "shift": "0.2"}),
        (
            {"metric": "latency", "since": "2026-01-01"},
            "Suite",
            "b",
            {"metric": "latency", "since": "2026-01-01"},
        ),
        # Otherwise it is reset, with the values that depend on it.
        ({"metric": "recall", "shift": "0.2"}, "System", "y", {"metric": "accuracy", "shift": "0.05"}),
        ({"metric": "latency"}, "Run", "x-1", {"metric": "accuracy"}),
        (
            {"system": "x", "run": "x-1", "item": "q"},
            "Suite",
            "b",
            {"system": "z", "run": "z-1", "item": None},
        ),
    ],
)
def test_selection_change_keeps_what_applies_and_resets_the_rest(
    mixed_watcher, link, label, option, expected
):
    app_test = select_option(run_script(show_pickers, mixed_watcher, **link), label, option)
    assert not app_test.warning
    assert {name: app_test.query_params.get(name) for name in expected} == expected


def show_sample_table():
    from evaldash.dashboard.components import tables
    from evaldash.model.formatting import format_delta, format_p_value
    from evaldash.model.metric import Metric

    columns = {
        "Item": ["b", "C", "a", "d"],
        "Change": [format_delta(Metric("score"), delta) for delta in (0.09, -0.2, None, 0.1)],
        "p": [format_p_value(p_value) for p_value in (0.5, 1e-9, 0.01, 1e-6)],
        "Count": [10, 9, 100, 10],
        "Labels": [["y"], ["x", "z"], ["x"], ["z"]],
    }
    tables.show_item_table(tables.build_frame(columns), "sample")


@pytest.mark.parametrize(
    ("sort", "expected_items"),
    [
        ("asc:Item", "abCd"),
        ("asc:Change", "Cbda"),
        ("desc:Change", "dbCa"),
        ("asc:p", "Cdab"),
        ("desc:Count", "abdC"),
        ("asc:Labels", "aCbd"),
        ("asc:Unknown", "bCad"),
        ("invalid", "bCad"),
    ],
)
def test_table_sorts_by_value_with_missing_values_last(sort, expected_items):
    app_test = run_script(show_sample_table, **{"sort-sample": sort})
    assert "".join(app_test.dataframe[0].value["Item"]) == expected_items


def test_sort_order_applies_to_keyboard_selection_next_button_and_download(tmp_path, serve, tab):
    # The items fail 2, 12, 1 and 0 times, so that text order and numeric order differ.
    build_store(tmp_path / ".evaldash", (np.arange(14)[::-1, None] >= [2, 12, 1, 0]).astype(int))
    browser_tab = tab(serve(tmp_path), height=1400).open_page("/items")
    page = browser_tab.page
    browser_tab.get_cell_texts("items")  # waits for the grid
    titles = page.locator(".st-key-grid-items thead th").all_text_contents()

    def wait_for_parameter(name, value):
        browser_driver.wait_until(
            lambda: browser_tab.query.get(name) == value, lambda: page.wait_for_timeout(50)
        )
        browser_tab.wait_until_idle()

    def press_keys(*keys):
        for key in keys:
            page.keyboard.press(key, delay=50)
            page.wait_for_timeout(200)
        browser_tab.wait_until_idle()

    page.locator(".st-key-grid-items [data-testid=data-grid-canvas]").focus()
    press_keys(*["ArrowRight"] * (titles.index("Failures") - titles.index("Item")), "ArrowDown")
    assert "item" not in browser_tab.query
    press_keys("Control+Space")
    wait_for_parameter("sort-items", "asc:Failures")
    expected_ids = ["q00003", "q00002", "q00000", "q00001"]

    with page.expect_download() as download:
        page.locator(".st-key-csv-items button").first.click()
    rows = csv.DictReader(io.StringIO(download.value.path().read_text()))
    assert [row["Item"] for row in rows] == expected_ids

    browser_tab.click_row("items", 1)
    wait_for_parameter("item", expected_ids[1])
    browser_tab.click_text("Next")
    wait_for_parameter("item", expected_ids[2])
    press_keys("Escape")
    wait_for_parameter("item", None)
    page.locator(".st-key-grid-items [data-testid=data-grid-canvas]").focus()
    press_keys("ArrowUp", "ArrowUp", "Enter")
    wait_for_parameter("item", expected_ids[0])


@pytest.mark.parametrize("page", [page for page in url.PAGES if page != "import"])
def test_every_download_of_a_page_is_a_csv_with_rows(app, demo_directory, monkeypatch, page):
    encoders = {}

    def record_download(label, data, file_name, *args, **options):
        encoders[file_name] = data

    monkeypatch.setattr(streamlit, "download_button", record_download)
    app(demo_directory, page, suite="demo-support-rag")
    csv_encoders = {name: encode for name, encode in encoders.items() if name.endswith(".csv")}
    assert csv_encoders
    for name, encode in csv_encoders.items():
        header, *rows = csv.reader(io.StringIO(encode().decode()))
        assert rows, name
        assert all(len(row) == len(header) for row in rows), name
        assert "data:image" not in str(rows), name


def test_chart_labels_are_escaped():
    assert style.escape_label("<a href='x'>%{y}</a>") == "&lt;a href='x'&gt;%&#123;y}&lt;/a&gt;"
    assert style.build_category_axis(["001", "1"])["ticktext"] == ["001", "1"]


def test_chart_data_has_one_row_per_point_with_unescaped_labels():
    trace = {
        "name": style.escape_label("a<b"),
        "x": [1, 2],
        "y": [3, 4],
        "hovertext": ["<b>p</b><br>q", "r"],
    }
    assert charts.tabulate_figure(style.build_figure([trace])).to_dict("list") == {
        "series": ["a<b", "a<b"],
        "x": [1, 2],
        "y": [3, 4],
        "description": ["p; q", "r"],
    }


@pytest.mark.parametrize(
    ("metric", "score", "delta", "title"),
    [
        (Metric("score"), "25.0%", "-25.0 points", "Change (points)"),
        (Metric("cost", "positive"), "$0.250", "-$0.250", "Change ($)"),
        (Metric("latency", "positive"), "0.250 s", "-0.250 s", "Change (s)"),
        (Metric("rating", "positive"), "0.250", "-0.250", "Change"),
    ],
)
def test_quantities_have_their_unit(metric, score, delta, title):
    assert formatting.format_score(metric, 0.25) == score
    assert formatting.format_delta(metric, -0.25) == delta
    assert append_unit("Change", metric, is_change=True) == title
