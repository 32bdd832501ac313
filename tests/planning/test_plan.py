"""The `plan` command and API."""

import numpy as np
import pytest
from pytest import approx

import evaldash
from benchmarks.simulated import Suite
from evaldash.model.metric import Metric
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store, write_csv


@pytest.fixture(scope="module")
def scores():
    return Suite().draw_runs(np.random.default_rng(0))[0]


@pytest.fixture(scope="module")
def store(scores, tmp_path_factory):
    return build_store(tmp_path_factory.mktemp("plan"), scores, buckets=["tiny"] + ["a", "b"] * 249 + ["b"])


def test_noise_is_measured_between_runs_and_is_below_the_binomial_value(cli, store, scores):
    plan = cli("plan", "--store", store.path, "--format", "json").json
    assert (plan["basis"], plan["runs"], plan["n_items"]) == ("runs", 25, 500)
    assert plan["run_sd"] == approx(scores.mean(axis=1).std(ddof=1), rel=0.25)
    assert plan["run_sd"] < 0.65 * np.sqrt(0.8 * 0.2 / 500)
    assert plan["noise_floor"] == approx(1.96 * np.sqrt(2) * plan["run_sd"], rel=0.02)
    assert plan["history"]["detectable_drop"] < plan["paired"]["detectable_drop"]
    assert sum(row["share"] for row in plan["variance"]) == approx(1)
    assert (plan["buckets"][0]["bucket"], plan["buckets"][0]["detectable_drop"]) == ("tiny", None)


def test_power_curve_agrees_with_the_sample_sizes(store):
    plan = evaldash.plan(store, drop=0.02)
    curve = plan.curve_table
    assert curve.history.is_monotonic_increasing
    assert np.interp(plan.history.detectable_drop, curve["drop"], curve.history) == approx(0.8, abs=0.01)
    assert plan.history.items_needed > 500
    assert plan.history.repeats_needed > 1
    assert evaldash.plan(store, drop=plan.history.detectable_drop).history.items_needed == approx(500, abs=1)


def test_plan_for_an_earlier_run_ignores_later_runs(store):
    plan = evaldash.plan(store, "run-2")
    assert (plan.noise.run_count, plan.history) == (3, None)


def test_noise_is_assumed_from_one_file_and_measured_from_two(cli, tmp_path, scores):
    paths = [write_csv(tmp_path / f"{index}.csv", scores[index].tolist()) for index in range(2)]
    assert "These figures are a guess" in cli("plan", paths[0]).unwrapped_stdout
    assert "Noise is measured on 2 runs" in cli("plan", *paths).unwrapped_stdout


def test_runs_with_different_graders_are_rejected(cli, tmp_path):
    paths = [write_csv(tmp_path / f"{name}.csv", [1, 0, 1], grader=name) for name in "ab"]
    result = cli("plan", *paths)
    assert result.exit_code == 2
    assert "grader changed" in result.stderr


def test_repeat_variance_matches_tau_bench(shared):
    plan = evaldash.plan(None, shared / "histories/tau-bench-airline/results.csv.gz")
    assert (plan.noise_source, plan.repeats, plan.score) == ("repeats", 4, approx(0.42))
    assert plan.noise.variances.repeats == approx(0.420 - 0.273, abs=0.002)  # pass^1 - pass^2


def test_latency_is_planned_as_an_increase_in_its_own_units(cli, tmp_path):
    latencies = np.random.default_rng(0).lognormal(1, 0.2, (8, 40))
    store = build_store(tmp_path / "store", latencies, metric=Metric("latency", higher_is_better=False))
    assert evaldash.plan(store).drop == approx(0.03 * latencies.mean())
    assert "Minimum detectable rise: 0." in cli("plan", "--store", store.path).unwrapped_stdout


@pytest.mark.parametrize(
    "matrix", [np.ones((1, 1)), np.ones((10, 3)), np.zeros((10, 30)), np.ones((10, 500))]
)
def test_tiny_and_deterministic_suites_have_a_positive_noise_floor(cli, tmp_path, matrix):
    path = build_store(tmp_path / "store", matrix).path
    plan = cli("plan", "--store", path, "--format", "json").json
    assert plan["noise_floor"] > 0
    assert plan["detectable_drop"] is None or plan["detectable_drop"] >= 1 / matrix.shape[1]
    assert cli("plan", "--store", path).exit_code == 0


@pytest.mark.parametrize("option", [("--drop", 3), ("--drop", 0), ("--alpha", 5), ("--power", "nan")])
def test_out_of_range_option_is_a_usage_error(cli, store, option):
    result = cli("plan", "--store", store.path, *option)
    assert result.exit_code == 2
    assert "between 0 and 1" in result.stderr


def test_alpha_defaults_to_the_policy_level(cli, tmp_path, store):
    def run_plan(*args):
        return cli("plan", "--store", store.path, "--format", "json", *args).json

    default_plan = run_plan()
    explicit_plan = run_plan("--alpha", 0.01)
    (tmp_path / "evaldash.toml").write_text('level = "safety"')
    assert run_plan() == explicit_plan
    assert explicit_plan["detectable_drop"] > default_plan["detectable_drop"]
    assert run_plan("--alpha", 0.05) == default_plan


@pytest.mark.parametrize(("baseline", "test"), [("run-0", "paired"), ("run-9", "history")])
def test_plan_describes_the_test_that_the_gate_runs(cli, tmp_path, scores, baseline, test):
    build_store(tmp_path / ".evaldash", scores[:12])
    assert cli("plan", "--format", "json").json["gate"]["status"] == "no_baseline"
    cli("baseline", baseline, "--by", "reviewer", "--reason", "initial")
    plan = cli("plan", "--format", "json").json
    gate_history = cli("gate", "latest", "--format", "json").json["comparison"]["history"]
    assert (plan["gate"]["status"], plan["gate"]["test"]) == ("tested", test)
    assert plan["detectable_drop"] == plan[test]["detectable_drop"]
    if test == "history":
        assert plan["gate"]["reference_runs"] == gate_history["runs"]
    else:
        assert gate_history is None


def test_secondary_metric_is_tested_only_with_a_min_drop_and_shares_alpha_with_the_buckets(cli, tmp_path):
    latencies = np.random.default_rng(0).lognormal(1, 0.2, (2, 30))
    for index, run_latencies in enumerate(latencies):
        rows = [
            {"item_id": item, "bucket": item % 3, "score": 1, "latency": latency}
            for item, latency in enumerate(run_latencies)
        ]
        cli("ingest", write_csv(tmp_path / f"run-{index}.csv", rows), "--timestamp", f"2026-01-0{index + 1}")
    assert cli("plan", "--metric", "latency", "--format", "json").json["gate"]["status"] == "not_tested"
    assert "does not test latency" in cli("plan", "--metric", "latency").unwrapped_stdout

    (tmp_path / "evaldash.toml").write_text("[metrics.latency]\nmin_drop = 0.5")
    cli("baseline", "run-0", "--by", "reviewer", "--reason", "initial")
    gate = cli("plan", "--metric", "latency", "--format", "json").json["gate"]
    family = evaldash.gate(evaldash.open_store(), "run-1").comparison.test_family
    assert (gate["status"], gate["min_drop"]) == ("tested", 0.5)
    assert gate["test_alpha"] == approx(0.025 / len(family))


def test_trial_runs_do_not_affect_the_plan(tmp_path, scores):
    store = build_store(tmp_path / "store", scores[:8])
    expected = evaldash.plan(store).to_dict()
    add_runs(store, [build_run([0], day=3.5), build_run([0], day=20)])
    assert evaldash.plan(store).to_dict() == expected


def test_real_change_in_a_short_history_is_not_counted_as_noise(tmp_path, scores):
    changed_scores = np.where(np.arange(500) < 150, 0, scores[1])
    store = build_store(tmp_path / "store", [scores[0], changed_scores])
    plan = evaldash.plan(store)
    comparison = evaldash.compare(store, "run-0", "run-1").overall
    assert plan.noise.variances.runs is None
    assert plan.paired.detectable_drop == approx(comparison.detectable_drop, rel=0.35)
    # Named runs are declared to be of one system, so their whole difference is noise.
    assert evaldash.plan(store, "run-0", "run-1").noise.floor > comparison.loss
