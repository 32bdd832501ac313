"""The Query page."""

import csv
import io
from dataclasses import asdict
from types import SimpleNamespace

import pytest

import evaldash
from evaldash.dashboard.server.sessions import SessionManager
from evaldash.dashboard.views.query.examples import EXAMPLES
from tests.builders import build_store
from tests.dashboard.chart_helpers import get_figures
from tests.dashboard.page_helpers import find_table, get_page_text


@pytest.fixture
def directory(tmp_path):
    build_store(tmp_path / ".evaldash", [[1, 0], [1, 1], [0, 1]], buckets=["001", "1"])
    return tmp_path


@pytest.mark.parametrize("title", EXAMPLES)
def test_example_shows_the_rows_of_the_api_and_a_chart(app, demo_directory, title):
    example = EXAMPLES[title]
    parameters = {name: value for name, value in asdict(example).items() if value}
    page = app(demo_directory, "query", **parameters)
    expected = evaldash.sql(evaldash.open_store(demo_directory / ".evaldash"), example.sql).table
    assert len(expected) > 0
    assert find_table(page, example.y)[example.y].tolist() == pytest.approx(expected[example.y].tolist())
    (figure,) = get_figures(page)
    assert sum(len(trace.y) for trace in figure.data) == len(expected)


def test_new_query_goes_to_the_url_and_resets_chart_columns_that_it_lacks(app, directory):
    page = app(directory, "query")
    assert "run_id" in find_table(page, "Type")["Column"].tolist()
    query = "SELECT bucket, count(*) AS results FROM results GROUP BY ALL ORDER BY ALL"
    page.text_area[0].set_value(query).run()
    assert not page.warning
    assert [page.query_params.get(name) for name in ("sql", "x", "y", "series")] == [
        query,
        "bucket",
        "results",
        None,
    ]
    assert get_figures(page)[0].layout.xaxis.ticktext == ("001", "1")


def test_error_is_shown_as_text_and_the_query_is_kept(app, directory):
    query = 'SELECT "**unknown**" FROM runs'
    page = app(directory, "query", sql=query)
    assert "**unknown**" in page.code[-1].value
    assert page.text_area[0].value == query


@pytest.mark.parametrize(
    "query",
    [
        "FROM runs",
        "FROM runs WHERE false",
        "SELECT 'text'",
        "SUMMARIZE results",
        "SELECT current_date, 1.5, NULL, [1], {a: 1}, INTERVAL 1 DAY, 'a'::BLOB",
        "SELECT uuid(), TIME '10:00', 'nan'::DOUBLE, '2026-01-01'::TIMESTAMP_NS;",
        "SELECT NULL::TIMESTAMP AS a, NULL::INT AS a, sum(1), 'x'::ENUM('x') AS b",
    ],
)
def test_any_result_type_can_be_shown(app, directory, query):
    page = app(directory, "query", sql=query)
    assert not page.error
    assert not page.warning
    assert " row" in get_page_text(page)


def test_example_menu_typed_query_and_download_work_in_a_browser(directory, serve, tab):
    browser_tab = tab(serve(directory)).open_page("/query").click_text("Examples")
    page = browser_tab.page
    page.get_by_role("menuitem", name="Mean score by bucket").click()
    page.get_by_text("2 rows.").wait_for()
    assert browser_tab.wait_until_idle().query["sql"] == EXAMPLES["Mean score by bucket"].sql

    query = "SELECT '=1+1' AS text,\n  count(*) AS \"a & b\" FROM runs"
    page.get_by_label("SQL (DuckDB dialect)").fill(query)
    browser_tab.click_text("Run")
    page.get_by_text("1 row.").wait_for()
    page.reload()
    assert browser_tab.wait_until_idle().query["sql"] == query
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert list(csv.reader(io.StringIO(download.value.path().read_text()))) == [
        ["text", "a & b"],
        ["'=1+1", "3"],
    ]


def test_user_without_read_access_runs_no_query(app, directory, monkeypatch):
    user = SimpleNamespace(may_read=False)
    monkeypatch.setattr(SessionManager, "get_user", lambda self, cookies: user)
    monkeypatch.setattr("evaldash.api.query.execute_limited_query", lambda *args: pytest.fail("a query ran"))
    page = app(directory, "query", sql="FROM results")
    assert not page.dataframe
    assert not page.text_area
