"""The complete gate's false-alarm rate and power. These are quick versions of benchmarks/gate.py."""

import pytest
from scipy import stats

from benchmarks.gate import SHARED_NOISE_SD, Scenario, break_random_items, measure_red_rate


@pytest.mark.parametrize(
    ("scenario", "max_rate"),
    [
        (Scenario(item_count=50, error_rate=0.03, shared_noise_sd=SHARED_NOISE_SD), 0.05),
        (Scenario(item_count=500, error_rate=0.03, is_rating=True), 0.05),
        (Scenario(item_count=500, error_rate=0.01, run_count=1), 0.065),
    ],
)
def test_unchanged_system_rarely_fails(scenario, max_rate):
    trial_count = 20
    # So few trials cannot estimate the rate, so this is a binomial test of `max_rate` at alpha 0.05.
    max_red_count = stats.binom.ppf(0.95, trial_count, max_rate)
    assert round(measure_red_rate(scenario, trial_count) * trial_count) <= max_red_count


@pytest.mark.parametrize(
    "scenario", [Scenario(error_rate=0.01, drop=0.02), Scenario(error_rate=0.01, crash_fraction=0.04)]
)
def test_broken_or_crashing_items_fail(scenario):
    assert measure_red_rate(scenario, 10) >= 0.9


@pytest.mark.parametrize(
    "scenario", [Scenario(reverted_gain=0.02), Scenario(drop=0.02, degrade_run=break_random_items)]
)
def test_history_detects_at_least_as_many_drops_as_no_history(scenario):
    assert measure_red_rate(scenario, 8) >= measure_red_rate(scenario, 8, use_history=False) > 0
