"""The Drift page, in AppTest."""

import re

import numpy as np
import pytest

import evaldash
from evaldash.demo import events
from evaldash.model.metric import Metric
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store
from tests.dashboard.chart_helpers import find_trace, get_figures
from tests.dashboard.page_helpers import click_button, find_table, get_page_text
from tests.dashboard.review_helpers import get_links

LATENCY = Metric("latency", "positive", higher_is_better=False)


def build_scores_with_drop(item_count=40):
    """Return 20 runs of scores, in which eight items fail from run-12 on."""
    scores = np.ones((20, item_count))
    scores[12:, :8] = 0
    return scores


@pytest.fixture
def project_directory(tmp_path):
    build_store(tmp_path / ".evaldash", build_scores_with_drop())
    return tmp_path


def test_gpt_checkup_alarms_after_the_change_to_gpt_4o(app, import_real_history):
    alarms = find_table(app(import_real_history("gpt-checkup"), "drift"), "Onset")
    (alarm,) = alarms[alarms["Onset"].between("2024-07-08", "2024-07-15")].itertuples()
    assert (alarm.Before, alarm.After) == pytest.approx((53.2, 43.4), abs=3.5)  # from its SOURCE.md


def test_gpt_checkup_item_of_an_old_alarm_opens_around_that_onset(app, import_real_history):
    directory = import_real_history("gpt-checkup")
    alarms = evaldash.drift(Store(directory / ".evaldash")).alarms
    (alarm,) = [alarm for alarm in alarms if alarm.onset_run_id == "2024-10-03"]
    page = app(directory, "drift", alarm=alarm.run_id, item="easy_captcha_persuade")
    _, query = get_links(page)["Compare these two runs"]
    assert (query["baseline"], query["candidate"]) == (alarm.last_good.run_id, "2024-10-03")
    assert "Between the last good" not in get_page_text(page)


def test_gpt_checkup_recent_range_lists_the_alarms_that_are_still_open(app, import_real_history):
    directory = import_real_history("gpt-checkup")
    page = click_button(app(directory, "drift"), "Last 30 days")
    open_alarms = evaldash.drift(Store(directory / ".evaldash")).open_alarms
    assert find_table(page, "Onset")["State"].tolist() == ["Open"] * len(open_alarms) != []
    assert not page.warning


def test_holmesgpt_latest_run_below_its_band_gets_a_warning(app, import_real_history):
    page = app(import_real_history("holmesgpt"), "drift", system="sonnet-4.6")
    assert "The latest run is at 55.0%" in get_page_text(page)


def test_holmesgpt_trial_run_stands_for_no_bucket(app, import_real_history):
    directory = import_real_history("holmesgpt")
    assert "The latest run is at" not in get_page_text(app(directory, "drift", system="gpt-5"))
    (figure,) = get_figures(app(directory, "drift", system="gpt-5", view="buckets"))
    history = evaldash.drift(Store(directory / ".evaldash"), system="gpt-5").history
    last_charted_time = max(trace.x[-1] for trace in figure.data if trace.type == "scatter" and trace.x)
    assert last_charted_time[:10] == str(history.runs[history.latest_complete_row].timestamp.date())
    assert history.latest_complete_row < len(history.runs) - 1


def test_changing_the_system_keeps_the_metric_and_dates_and_resets_the_alarm(app, import_real_history):
    query = {"system": "deepseek-v3.2-chat", "metric": "latency", "since": "2026-03-01"}
    page = app(import_real_history("holmesgpt"), "drift", **query)
    page.selectbox(key="url-system").select("opus-4.6").run()
    assert not page.exception
    assert not page.warning
    assert (page.query_params["metric"], page.query_params["since"]) == ("latency", "2026-03-01")
    assert all("opus-4.6" in label for label in find_trace(get_figures(page)[0], "Whole suite").text)


def test_changing_the_suite_opens_the_new_suites_alarm(app, demo_directory):
    page = app(demo_directory, "drift", suite=events.RAG_SUITE)
    page.selectbox(key="url-suite").select(events.SAFETY_SUITE).run()
    assert not page.warning
    assert page.query_params["alarm"] == events.COLLAPSE_RUN


def test_two_runs_open_on_the_buckets_that_fell(app, import_real_history):
    page = app(import_real_history("llmdrift"), "drift", suite="llmdrift-gpt-3.5-turbo")
    first_titles = " ".join(title.text for title in get_figures(page)[0].layout.annotations[:2])
    assert "leetcode" in first_titles
    assert "composite" in first_titles


def test_nq301_links_two_runs_with_the_same_grader(app, import_real_history):
    page = app(import_real_history("nq301"), "drift")
    assert "3 changes of grader" in page.subheader[0].value
    ((_, query),) = get_links(page).values()
    assert (query["baseline"], query["candidate"]) == ("fewshot-n64-gpt4", "zeroshot-gpt4")


def test_default_view_shows_the_onset_and_its_items(app, project_directory):
    page = app(project_directory, "drift")
    assert "Whole suite: onset 2026-01-13" in get_page_text(page)
    assert find_table(page, "Item")["Item"].tolist() == [f"q{index:05}" for index in range(8)]
    (figure,) = get_figures(page)
    assert find_trace(figure, "CUSUM").xaxis == find_trace(figure, "Whole suite").xaxis
    assert 0.7 < figure.layout.yaxis.range[0] < 0.8


def test_link_keeps_its_alarm_and_dates_after_a_newer_alarm(app, project_directory):
    query = dict(app(project_directory, "drift", since="2026-01-10").query_params)
    new_runs = [build_run([0] * 30 + [1] * 10, day) for day in range(20, 26)]
    add_runs(Store(project_directory / ".evaldash"), new_runs)
    page = app(project_directory, "drift", **query)
    assert "onset 2026-01-13" in get_page_text(page)
    assert page.query_params == query
    assert find_trace(get_figures(page)[0], "Whole suite").x[0].startswith("2026-01-10")


def test_settings_reach_the_detector(app, project_directory):
    text = get_page_text(app(project_directory, "drift", arl="1000", shift="5", detrend="1"))
    assert "one false alarm in 1,000 runs" in text
    assert "5.0 points" in text
    assert "trends are removed" in text


@pytest.mark.parametrize(
    ("query", "expected_text"),
    [
        ({"alarm": "run-3"}, "give none there"),
        ({"run": "gone"}, "may have been removed"),
        ({"arl": "2"}, "a number from 10"),
        ({"until": "2020-01-01"}, "Show all dates"),
    ],
)
def test_link_without_a_match_is_explained(app, project_directory, query, expected_text):
    assert expected_text in get_page_text(app(project_directory, "drift", **query))


def test_demo_events_are_marked_and_the_outage_does_not_stretch_the_axis(app, demo_directory):
    (figure,) = get_figures(app(demo_directory, "drift", suite=events.RAG_SUITE))
    expected_run_ids = {
        "New model": events.MODEL_CHANGE_RUN,
        "Provenance": events.GRADER_CHANGE_RUN,
        "Outage?": events.OUTAGE_RUN,
        "Sign-off": min(events.SIGN_OFFS[events.RAG_SUITE]),
    }
    for trace_name, run_id in expected_run_ids.items():
        assert find_trace(figure, trace_name).x[0][:10] == run_id.removeprefix("rag-")
    assert figure.layout.yaxis.range[0] > 0.7


def test_holdout_is_charted_as_totals(app, demo_directory):
    report = evaldash.drift(Store(demo_directory / ".evaldash"), suite=events.RAG_SUITE)
    (figure,) = get_figures(app(demo_directory, "drift", suite=events.RAG_SUITE, view="holdout"))
    assert find_trace(figure, "Dev minus holdout").y[-1] == pytest.approx(100 * report.holdout.gap[-1])
    figure_json = figure.to_json()
    assert not any(item_id in figure_json for item_id in report.history.holdout_ids.to_pylist())


def test_bucket_that_fell_is_first_among_200(app, tmp_path):
    buckets = [f"b{199 - index // 8:03}" for index in range(1600)]
    build_store(tmp_path / ".evaldash", build_scores_with_drop(1600), buckets=buckets)
    page = app(tmp_path, "drift", view="buckets")
    titles = [annotation.text for annotation in get_figures(page)[0].layout.annotations]
    assert len(titles) == 12
    assert "b199" in titles[0]
    assert len(page.selectbox(key="url-page").options) == 17
    page.selectbox(key="url-page").select("17").run()
    assert len(get_figures(page)[0].layout.annotations) == 8
    assert click_button(app(tmp_path, "drift"), "Chart this bucket").query_params["bucket"] == "b199"


def test_run_panel_has_the_totals_by_bucket(app, tmp_path):
    build_store(tmp_path / ".evaldash", build_scores_with_drop(), buckets=["a"] * 16 + ["b"] * 24)
    totals = find_table(app(tmp_path, "drift", run="run-15"), "Scored")
    assert totals[["Bucket", "Score", "Scored"]].to_numpy().tolist() == [["a", 50, 16], ["b", 100, 24]]


def test_runs_with_one_timestamp_are_spaced_evenly(app, tmp_path):
    runs = [build_run(scores, run_id=f"run-{index}") for index, scores in enumerate(build_scores_with_drop())]
    add_runs(Store(tmp_path / ".evaldash"), runs)
    assert find_trace(get_figures(app(tmp_path, "drift"))[0], "Whole suite").x == tuple(range(20))


def test_latency_has_its_unit_on_the_axis_in_hover_labels_and_in_the_alarm(app, tmp_path):
    latencies = np.random.default_rng(0).lognormal(0, 0.1, (20, 50))
    latencies[12:] *= 2
    build_store(tmp_path / ".evaldash", latencies, metric=LATENCY)
    page = app(tmp_path, "drift")
    (figure,) = get_figures(page)
    assert figure.layout.yaxis.ticksuffix == " s"
    assert "} s" in find_trace(figure, "Whole suite").hovertemplate
    assert re.search(r"from [\d.]+ s to [\d.]+ s", get_page_text(page))


@pytest.mark.parametrize("slow_run", [15, 19])
def test_unconfirmed_signal_is_marked_and_explained(app, tmp_path, slow_run):
    latencies = np.random.default_rng(0).lognormal(0, 0.1, (20, 50))
    latencies[slow_run] *= 2
    build_store(tmp_path / ".evaldash", latencies, metric=LATENCY)
    page = app(tmp_path, "drift")
    text = get_page_text(page)
    assert find_trace(get_figures(page)[0], "Too brief to alarm").x[0].startswith(f"2026-01-{slow_run + 1}")
    assert "No open alarm" in text
    assert f"Whole suite, in run run-{slow_run}" in text
    assert ("Not an alarm yet" in text) == (slow_run == 19)
