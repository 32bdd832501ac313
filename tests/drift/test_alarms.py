"""Alarms on histories with known changes."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import evaldash
from evaldash.analysis.drift import detect_drift
from evaldash.api.history import load_history
from evaldash.model.metric import Metric
from evaldash.reports.drift import build_drift_report, describe_alarm, format_headline
from evaldash.reports.text import render_text
from evaldash.store.signoffs import append_signoff

BUCKETS = [name for name in "abcde" for _ in range(40)]
LATENCY = Metric("latency", "positive", higher_is_better=False)


def summarize_alarms(report):
    return [(alarm.bucket, alarm.onset_run_id, alarm.state) for alarm in report.alarms]


def simulate_latencies(rng, run_count=60):
    item_latencies = rng.lognormal(rng.normal(0, 0.5, 50), 0.2, (run_count, 50))
    return item_latencies * rng.lognormal(0, 0.03, (run_count, 1))


def test_alarm_reports_its_bucket_onset_levels_labels_and_items(scores, build_store):
    scores[30:, :12] = 0

    def get_metadata(day):
        return {"labels": {"commit": f"c{day}", "model": "new" if day >= 30 else "old", "build": str(day)}}

    report = evaldash.drift(build_store(scores, get_metadata, buckets=BUCKETS))
    (alarm,) = report.alarms
    assert (alarm.bucket, alarm.run_id, alarm.onset_run_id) == ("a", "run-30", "run-30")
    assert (alarm.last_good.run_id, alarm.before, alarm.after) == ("run-29", 1, pytest.approx(0.7))
    assert alarm.label_changes == {"model": ("old", "new"), "commit": ("c29", "c30")}
    assert alarm.items.ids.to_pylist() == [f"q{index:05}" for index in range(12)]
    sentence = describe_alarm(report.history.metric, alarm)
    assert re.search(r"\ba\b.*100\.0%.*70\.0%.*run-30.*2026-01-31.*model.*new", sentence)
    assert [marker.kind for marker in report.markers] == ["model"]
    chart = report.chart("a")
    assert chart.cusum[30] >= 1 > chart.cusum[29]
    assert chart.target[[30, 59]].tolist() == pytest.approx([1, 0.7])


def test_drop_across_buckets_raises_one_suite_alarm(scores, build_store):
    scores[30:, ::8] = 0
    assert summarize_alarms(evaldash.drift(build_store(scores, buckets=BUCKETS))) == [
        (None, "run-30", "open")
    ]


def test_two_drops_raise_two_alarms_and_a_rise_raises_none(scores, build_store):
    scores[:12, 30:40] = 0
    scores[28:, :10] = 0
    scores[45:, 10:20] = 0
    assert [alarm.onset_run_id for alarm in evaldash.drift(build_store(scores)).alarms] == [
        "run-28",
        "run-45",
    ]


@pytest.mark.parametrize("recovery_run", [31, 36, 48])
@pytest.mark.parametrize("broken_count", [8, 40])
def test_alarm_closes_when_the_level_recovers(scores, build_store, recovery_run, broken_count):
    scores[30:recovery_run, :broken_count] = 0
    (alarm,) = evaldash.drift(build_store(scores)).alarms
    assert (alarm.state, alarm.closing_run.run_id) == ("recovered", f"run-{recovery_run}")


def test_partial_recovery_leaves_one_open_alarm(scores, build_store):
    scores[30:36, :20] = 0
    scores[36:, :6] = 0
    report = evaldash.drift(build_store(scores, buckets=BUCKETS))
    assert summarize_alarms(report) == [("a", "run-30", "open")]
    assert (report.alarms[0].after, report.alarms[0].recent_mean) == pytest.approx((0.5, 0.85))


def test_sign_off_closes_the_alarm_and_restarts_monitoring(scores, build_store):
    scores[20:, :12] = 0
    scores[45:, 12:30] = 0
    store = build_store(scores, lambda day: {"labels": {"branch": "release" if day == 25 else "main"}})
    append_signoff(store, "default", {"system": "another", "run_id": "run-50"}, after=0)
    append_signoff(store, "default", {"system": "default", "run_id": "run-25"}, after=1)
    report = evaldash.drift(store)
    assert summarize_alarms(report) == [(None, "run-20", "signed_off"), (None, "run-45", "open")]
    assert [(marker.kind, marker.run.run_id) for marker in report.markers] == [("sign_off", "run-26")]


def test_provenance_change_adds_a_marker_and_no_alarm(scores, build_store):
    scores[30:, :30] = 0
    report = evaldash.drift(build_store(scores, lambda day: {"provenance": {"grader": f"v{day // 30}"}}))
    assert not report.alarms
    assert not report.trends
    assert [marker.label_changes for marker in report.markers] == [{"grader": ("v0", "v1")}]


def test_added_and_removed_items_move_the_target_without_an_alarm(scores, build_store):
    scores[:, 170:] = 0
    scores[:20, 170:] = np.nan
    scores[40:, :30] = np.nan
    report = evaldash.drift(build_store(scores))
    assert (report.alarms, report.trends) == ([], [])
    assert report.overall.target[50] < report.overall.target[15] - 0.1


def test_edit_resets_the_item_reference(scores, build_store):
    scores[30:, :20] = 0
    edits = np.array([(30, column) for column in range(20)])
    history = load_history(evaldash.open_store(build_store(scores).path))
    assert not detect_drift(replace(history, edits=edits)).alarms


def test_gradual_decline_is_a_trend_and_detrending_leaves_only_the_step(build_store):
    rng = np.random.default_rng(1)
    scores = rng.normal(0.7 - 0.001 * np.arange(90)[:, None], 0.05, (90, 100))
    scores[60:] -= 0.05
    store = build_store(scores.clip(0, 1), metric=Metric("score", "unit"))
    report = evaldash.drift(store, detrend=True)
    assert summarize_alarms(report) == [(None, "run-60", "open")]
    (trend,) = report.trends
    assert trend.is_worse
    assert trend.ci[0] < -0.089 < trend.ci[1]
    assert evaldash.drift(store).alarms[0].run.sort_key < report.alarms[0].run.sort_key


def test_latency_alarms_on_a_sustained_increase_but_not_on_a_spike_or_a_decrease(build_store):
    latencies = simulate_latencies(np.random.default_rng(2))
    latencies[15] *= 3
    latencies[25:] *= 0.6
    latencies[45:] *= 1.4
    report = evaldash.drift(build_store(latencies, metric=LATENCY))
    (alarm,) = report.alarms
    assert (alarm.onset_run_id, alarm.run_id) == ("run-45", "run-46")
    assert alarm.after / alarm.before == pytest.approx(1.4, rel=0.05)
    assert [run.run_id for _, run in report.spikes] == ["run-15"]


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_alarms_are_scale_invariant(build_store, unit):
    latencies = simulate_latencies(np.random.default_rng(3), 40)
    latencies[25:] *= 1.3
    assert summarize_alarms(evaldash.drift(build_store(latencies * unit, metric=LATENCY))) == [
        (None, "run-25", "open")
    ]


def test_large_drop_in_a_short_history_of_few_items_raises_an_alarm(build_store):
    scores = np.random.default_rng(4).random((12, 17)) < np.repeat([0.85, 0.1, 0.85], 4)[:, None]
    assert summarize_alarms(evaldash.drift(build_store(scores))) == [(None, "run-4", "recovered")]


def test_deterministic_suite_alarms_on_one_failing_item(build_store):
    scores = np.tile(np.arange(50) < 45, (40, 1))
    assert not evaldash.drift(build_store(scores)).alarms
    scores[25:, 0] = False
    assert summarize_alarms(evaldash.drift(build_store(scores))) == [(None, "run-25", "open")]


def test_drop_below_the_minimum_shift_raises_no_alarm(build_store):
    scores = np.ones((40, 3000))
    scores[30:, 0] = 0
    assert not evaldash.drift(build_store(scores)).alarms


@pytest.mark.parametrize(
    ("scores", "expected_text"),
    [
        (np.ones((1, 5)), "Too little history"),
        (np.full((8, 5), np.nan), "Nothing to monitor"),
        (np.zeros((9, 1)), "No open alarm"),
    ],
)
def test_degenerate_history_gives_an_empty_report(build_store, scores, expected_text):
    report = evaldash.drift(build_store(scores))
    assert expected_text in format_headline(report)
    assert len(json.loads(json.dumps(report.to_dict(), allow_nan=False))["runs"]) == len(scores)
    assert report.table.empty


def test_pull_request_runs_are_excluded(build_store):
    report = evaldash.drift(build_store(np.ones((5, 5)), lambda day: {"labels": {"pull_request": str(day)}}))
    assert "no mainline run" in render_text(build_drift_report(report))
    assert report.to_dict()["runs"] == []


def test_outage_is_attributed_to_the_suite(scores, build_store):
    scores[:, 40:] = 0
    scores[30] = 0
    workspace = evaldash.open_store(build_store(scores, buckets=BUCKETS).path)
    history = replace(load_history(workspace), outages={"run-30": "down"})
    assert summarize_alarms(detect_drift(history)) == [(None, "run-30", "recovered")]


def test_outage_neither_widens_the_band_nor_hides_the_drop_behind_it(scores, build_store):
    scores[30] = 0
    scores[31:, :24] = 0
    history = load_history(evaldash.open_store(build_store(scores).path))
    report = detect_drift(replace(history, outages={"run-30": "down"}))
    assert summarize_alarms(report) == [(None, "run-30", "recovered"), (None, "run-31", "open")]
    assert report.alarms[1].last_good.run_id == "run-29"
    assert report.overall.score[30] == 0

    without_outage = evaldash.drift(build_store(np.delete(scores, 30, axis=0))).overall
    band_widths = report.overall.high - report.overall.low
    assert band_widths[31:34] == pytest.approx((without_outage.high - without_outage.low)[30:33], rel=0.05)


def test_ongoing_outage_is_one_open_alarm(scores, build_store):
    scores[57:] = 0
    history = load_history(evaldash.open_store(build_store(scores).path))
    report = detect_drift(replace(history, outages={f"run-{day}": "down" for day in (57, 58, 59)}))
    assert summarize_alarms(report) == [(None, "run-57", "open")]


def test_bucket_whose_mean_is_unchanged_is_not_named(build_store):
    scores = np.ones((60, 200))
    scores[30:, 40:120:4] = 0
    scores[30:, :8] = 0  # eight steady items of bucket a fail, while 32 of its flaky items improve as much
    rng = np.random.default_rng(0)
    scores[:, 8:40] = rng.random((60, 32)) < np.where(np.arange(60) < 30, 0.5, 0.75)[:, None]
    (alarm,) = evaldash.drift(build_store(scores, buckets=BUCKETS)).alarms
    assert sorted(alarm.buckets) == ["b", "c"]


@pytest.mark.parametrize("system", ["deepseek-v3.2-chat", "deepseek-r1-reasoner"])
def test_holmesgpt_drop_after_an_outage_alarms_whether_or_not_it_is_excluded(shared, tmp_path, system):
    store = evaldash.open_store(tmp_path / "store")
    evaldash.ingest(store, shared / "histories/holmesgpt/results.csv.gz")
    reports = [evaldash.drift(store, system=system)]
    evaldash.exclude(store, f"20260329_033817/{system}", reason="outage", by="Tester")
    reports.append(evaldash.drift(store, system=system))
    for report in reports:
        (alarm,) = [alarm for alarm in report.alarms if not alarm.outage_reason]
        assert (str(alarm.onset.timestamp.date()), alarm.state) == ("2026-04-05", "recovered")
        assert np.nanmax(report.overall.high - report.overall.low) < 0.7


@pytest.mark.parametrize("errored_run", range(28, 36))
def test_run_without_scores_does_not_delay_the_next_alarm(scores, build_store, errored_run):
    scores[errored_run] = np.nan
    scores[errored_run + 1 :, :24] = 0
    (alarm,) = evaldash.drift(build_store(scores[:40])).alarms
    assert alarm.run_id == f"run-{errored_run + 1}"
