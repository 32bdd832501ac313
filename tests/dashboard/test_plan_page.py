"""The Plan page, without a browser."""

import numpy as np
import pytest

import evaldash
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store, write_csv
from tests.dashboard.chart_helpers import find_trace, get_figures
from tests.dashboard.page_helpers import find_table, get_page_text


@pytest.fixture
def store(working_directory):
    """A fifth of the items are flaky, and the last run breaks another fifth."""
    scores = np.ones((9, 200))
    scores[:, :40] = np.random.default_rng(0).random((9, 40)) < 0.5
    scores[-1, 160:] = 0
    return build_store(working_directory / ".evaldash", scores, buckets=list("ab") * 100)


def add_runs_with_grader_change(directory):
    runs = [build_run([1] * 9 + [day % 2], day, provenance={"grader": f"v{day // 2}"}) for day in range(3)]
    add_runs(Store(directory / ".evaldash"), runs)


def count_backtest_markers(page):
    return {trace.name: len(trace.x) for trace in get_figures(page)[-1].data}


def test_page_shows_the_results_of_the_api(app, store):
    page = app(store.path.parent, "plan", drop="5", power="90")
    plan = evaldash.plan(store, drop=0.05, power=0.9)
    sprt_result = evaldash.sprt(store, "run-7", "run-8", delta=0.05)
    power_figure, sprt_figure, backtest_figure = get_figures(page)
    assert f"Noise floor {plan.noise.floor * 100:.1f} points" in get_page_text(page)
    assert find_trace(power_figure, "History test").y == pytest.approx(plan.curve_table["history"].tolist())
    assert sprt_figure.data[0].y[1:] == pytest.approx(sprt_result.path)
    assert "Regression: stop" in get_page_text(page)
    assert [shape.y0 for shape in sprt_figure.layout.shapes] == [sprt_result.upper, sprt_result.lower]
    assert find_trace(backtest_figure, "Fired: failed").x[-1].startswith("2026-01-09")
    assert find_table(page, "Cause")["Run"][0] == "run-8"
    assert "Faults injected" in get_page_text(page)


def test_every_chart_has_a_download(app, store):
    keys = {button.key for button in app(store.path.parent, "plan").get("download_button")}
    assert {"csv-power-chart", "csv-sprt-chart", "csv-backtest-chart"} <= keys


@pytest.mark.parametrize(
    ("detail", "column"), [("sizes", "Items"), ("noise", "Source"), ("buckets", "Bucket")]
)
def test_each_detail_has_its_table(app, store, detail, column):
    assert len(find_table(app(store.path.parent, "plan", detail=detail), column)) >= 2


def test_sample_can_be_downloaded(app, store):
    page = app(store.path.parent, "plan", detail="sample", size="50")
    assert "Download 50 items" in [button.proto.label for button in page.get("download_button")]


def test_page_uses_the_policy_level_and_the_committed_baseline(app, store, working_directory):
    (working_directory / "evaldash.toml").write_text('level = "safety"')
    evaldash.baseline(store, "run-5", by="reviewer", reason="initial")
    page = app(working_directory, "plan")
    assert "alpha = 0.01" in get_page_text(page)
    assert page.query_params["baseline"] == "run-5"
    assert not page.info
    assert not page.warning


def test_backtest_names_the_default_limits(app, store):
    assert "The default limits would have fired" in get_page_text(app(store.path.parent, "plan"))


def test_incomparable_runs_have_no_sprt_chart_but_the_page_renders(app, working_directory):
    add_runs_with_grader_change(working_directory)
    page = app(working_directory, "plan")
    assert "cannot be compared" in get_page_text(page)
    assert len(get_figures(page)) == 2


def test_backtest_never_draws_an_uncompared_run_as_passed(app, working_directory):
    add_runs_with_grader_change(working_directory)
    expected_counts = {"Not compared": 1, "Passed": 1, "Fired: not comparable": 1}
    assert count_backtest_markers(app(working_directory, "plan")) == expected_counts
    (working_directory / "evaldash.toml").write_text("require_comparison = false")
    assert count_backtest_markers(app(working_directory, "plan")) == {"Not compared": 2, "Passed": 1}


def test_trial_run_is_not_the_default_candidate(app, store):
    add_runs(store, [build_run([0], day=20)])
    assert app(store.path.parent, "plan").query_params["candidate"] == "run-8"


def test_changing_the_system_first_shows_its_own_runs(app, working_directory):
    rows = [
        {
            "item_id": item,
            "score": item % 2,
            "system": system,
            "run_id": f"{system}{day}",
            "timestamp": f"2026-01-0{day}",
        }
        for system in "xy"
        for day in (1, 2)
        for item in range(10)
    ]
    evaldash.ingest(evaldash.open_store(), write_csv(working_directory / "results.csv", rows))
    page = app(working_directory, "plan", power="90").selectbox(key="url-system").select("y").run()
    assert [page.query_params[name] for name in ("baseline", "candidate", "power")] == ["y1", "y2", "90"]


def test_large_suite_is_replayed_only_on_request(app, working_directory):
    build_store(working_directory / ".evaldash", np.ones((2, 2001)))
    assert "Choose how many runs to replay" in get_page_text(app(working_directory, "plan"))
    assert "would not have fired" in get_page_text(app(working_directory, "plan", last="30"))
