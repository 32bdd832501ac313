"""False-alarm rate, detection delay and trend coverage: small versions of benchmarks/drift.py."""

import numpy as np
import pytest

from benchmarks.drift_histories import NULL_SCENARIOS, build_chart, detect_binomial_alarms, simulate_drop
from benchmarks.simulated import Suite, break_items, weaken_items
from evaldash.stats.trend import find_trend


@pytest.mark.parametrize(
    "scenario",
    [
        "500 items, no buckets",
        "500 items, 50 buckets",
        "All three, and errors",
        "Judge scores",
        "Cost in cents",
        "Latency, shared run noise",
    ],
)
def test_false_alarm_rate_is_bounded_by_the_arl(scenario):
    history_count = 15
    run_count = 400
    arl = 100
    rng = np.random.default_rng(1)
    simulate, bucket_count = NULL_SCENARIOS[scenario]
    charts = [build_chart(simulate(rng, run_count), bucket_count, arl=arl) for _ in range(history_count)]
    alarm_count = sum(len(chart.alarms) for chart in charts)
    assert 0 < alarm_count <= 1.25 * history_count * run_count / arl


@pytest.mark.parametrize("change", [break_items, weaken_items])
def test_two_point_drop_raises_one_alarm_with_half_the_delay_of_a_binomial_cusum(change):
    onset = 25
    run_count = 50

    def compute_delay(alarm_runs):
        return min(alarm_runs, default=run_count) - onset + 1

    rng = np.random.default_rng(2)
    histories = [
        simulate_drop(rng, Suite(runs=onset), change, drop=0.02, runs_after=run_count - onset)
        for _ in range(100)
    ]
    charts = [chart for chart in map(build_chart, histories) if compute_delay(chart.alarm_runs.values()) > 0]
    delay = np.mean([compute_delay(chart.alarm_runs.values()) for chart in charts])
    binomial_delay = np.mean([compute_delay(detect_binomial_alarms(history, onset)) for history in histories])
    assert delay <= binomial_delay / 2

    single_alarms = [chart.alarms[0] for chart in charts if len(chart.alarms) == 1]
    assert len(single_alarms) >= 0.9 * len(charts)
    assert np.mean([alarm.earliest_onset <= onset <= alarm.latest_onset for alarm in single_alarms]) >= 0.93


def test_drop_after_a_short_reference_is_detected():
    rng = np.random.default_rng(3)
    histories = [simulate_drop(rng, Suite(runs=6), break_items, drop=0.02, runs_after=25) for _ in range(30)]
    assert np.mean([len(build_chart(history).alarms) == 1 for history in histories]) >= 0.9


def test_trend_is_distinguished_from_noise_and_from_a_step():
    rng = np.random.default_rng(4)
    runs = np.arange(100)

    def detect_trends(means):
        results = [find_trend(runs, rng.normal(means, 1), np.ones(100), alpha=0.05) for _ in range(200)]
        return [trend for trend in results if trend]

    assert len(detect_trends(np.zeros(100))) <= 10
    assert len(detect_trends(np.where(runs > 40, 3.0, 0.0))) <= 10
    trends = detect_trends(-4 * runs / 99)
    assert len(trends) >= 180
    assert np.mean([trend.low <= -4 <= trend.high for trend in trends]) >= 0.93
