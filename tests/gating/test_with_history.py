"""What each item's past adds to the gate."""

import shutil

import numpy as np
import pytest

from evaldash.analysis.reference import ReferenceWindow
from evaldash.gating.baseline import Baseline
from evaldash.gating.evaluation import evaluate_run
from evaldash.gating.policy import Policy
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store, simulate_flaky_history


def test_the_file_alone_sees_a_drop_that_mcnemar_misses(gate, sign_off, tmp_path):
    *history, candidate = simulate_flaky_history(26, 500, seed=3)
    candidate[200:208] = 0
    build_store(tmp_path / ".evaldash", history)
    sign_off("latest")
    with_store = gate(None, candidate.tolist()).json
    shutil.rmtree(tmp_path / ".evaldash")
    result = gate(None, candidate.tolist())
    comparison = result.json["comparison"]
    assert result.exit_code == 1
    assert comparison["p_value"] > 0.05 > 0.001 > comparison["history"]["p_value"]
    assert result.json["checks"] == with_store["checks"]
    assert set(with_store["comparison"]["broken_items"][:12]) >= {f"q{n:05}" for n in range(200, 208)}


def test_each_flip_says_how_the_item_behaves_on_the_mainline(gate, sign_off, tmp_path):
    history = np.ones((16, 100))
    history[1::2, 1], history[7:, 2] = 0, 0
    build_store(tmp_path / ".evaldash", history)
    sign_off("run-6")
    flips = gate(None, [0] * 3 + [1] * 97).json["comparison"]["flipped"]
    assert (flips[0]["item_id"], flips[0]["past"]) == ("q00000", "steady")
    assert {flip["item_id"]: flip["past"] for flip in flips[1:]} == {
        "q00001": "flaky",
        "q00002": "already_failing",
    }


@pytest.mark.parametrize("runs_ago", [1, 2, 3])
@pytest.mark.parametrize(("fixed", "flaky"), [(8, 0), (25, 100)])
def test_losing_a_gain_that_the_baseline_had_only_just_made_fails(
    gate, sign_off, tmp_path, fixed, flaky, runs_ago
):
    history = simulate_flaky_history(26, 500)
    history[:, flaky:100] = 1
    history[-runs_ago:, -fixed:] = 1
    build_store(tmp_path / ".evaldash", history)
    sign_off("latest")
    candidate = history[-1].copy()
    candidate[-fixed:] = 0
    assert gate(None, candidate.tolist()).exit_code == 1


def test_trading_steady_items_for_real_gains_on_flaky_ones_is_not_a_drop(gate, sign_off, tmp_path):
    history = simulate_flaky_history(25, 500)
    build_store(tmp_path / ".evaldash", history)
    sign_off("latest")
    candidate = history[-1].copy()
    candidate[:100] = 1
    candidate[200 : 200 + int(candidate.sum() - min(history[-1].sum(), history.sum(axis=1).mean() - 1))] = 0
    result = gate(None, candidate.tolist()).json
    assert result["comparison"]["history"]["p_value"] < 0.001
    assert result["verdict"] == "pass"


def test_an_accepted_loss_is_not_charged_again(gate, sign_off, tmp_path):
    runs = simulate_flaky_history(36, 500)
    runs[25:, 200:212] = 0
    build_store(tmp_path / ".evaldash", runs[:26])
    sign_off("previous")
    assert sign_off("latest").exit_code == 1
    assert sign_off("latest", "--accept", "significant_drop").exit_code == 0
    assert sum(gate(None, run.tolist()).exit_code for run in runs[26:]) <= 1


def test_a_file_signed_off_without_being_imported_still_carries_history(gate, sign_off, tmp_path):
    *history, baseline, candidate = simulate_flaky_history(22, 300)
    build_store(tmp_path / ".evaldash", history)
    sign_off(baseline.tolist())
    assert gate(None, candidate.tolist()).json["comparison"]["history"]["runs"] == 21


@pytest.mark.parametrize(
    ("later", "expected_note"),
    [(53, "4.0 points better, and that gain is unguarded"), (45, "4.0 points worse")],
)
def test_a_stale_baseline_is_reported(gate, sign_off, tmp_path, later, expected_note):
    (tmp_path / "evaldash.toml").write_text("floor = 0.4")
    build_store(tmp_path / ".evaldash", [np.arange(100) < passes for passes in [49, *[later] * 4]])
    sign_off("run-0")
    notes = " ".join(gate(None, [1] * 49 + [0] * 51).json["notes"])
    assert f"The baseline is stale: recent mainline runs are {expected_note}" in notes


def test_runs_before_the_baseline_do_not_make_it_stale(gate, sign_off, tmp_path):
    (tmp_path / "evaldash.toml").write_text("floor = 0.4")
    build_store(tmp_path / ".evaldash", [np.arange(100) < passes for passes in [45, 45, 45, 45, 60]])
    sign_off("latest")
    assert "stale" not in " ".join(gate(None, [1] * 60 + [0] * 40).json["notes"])


def test_a_pull_request_leaves_no_trace_in_the_baselines_history(cli, sign_off, tmp_path):
    store = build_store(tmp_path / ".evaldash", np.ones((8, 20)))
    add_runs(store, [build_run([0] * 20, 6.5, run_id="bad-pr", labels={"branch": "try"})])
    sign_off("latest")
    assert "bad-pr" not in (tmp_path / "baselines" / "default.json").read_text()


@pytest.mark.parametrize("runs", [1, 21])
def test_the_whole_gate_holds_its_level_with_30_buckets(runs):
    buckets, alarms, trials = [f"b{n % 30}" for n in range(300)], 0, 100
    for seed in range(trials):
        *history, candidate = simulate_flaky_history(runs + 1, 300, seed)
        last = build_run(history[-1], buckets=buckets)
        reference = ReferenceWindow(
            tuple(map(str, range(runs))), last.items.ids, np.array(history, np.float32)
        )
        baseline = Baseline(last.to_snapshot(), references={"score": reference})
        verdict = evaluate_run(build_run(candidate, buckets=buckets), baseline, Policy())
        alarms += any(check.name == "significant_drop" for check in verdict.failed_checks)
    assert alarms / trials <= 0.07


class TestBacktest:
    def test_it_names_the_runs_that_fire_and_a_lasting_drop_fires_once(self, cli, tmp_path):
        runs = np.ones((20, 100))
        runs[10:, :9] = 0
        store = build_store(tmp_path / ".evaldash", runs)
        add_runs(store, [build_run([0] * 100, 15.5, run_id="bad-pr", labels={"branch": "try"})])
        report = cli("backtest", "--format", "json").json
        assert [run["run_id"] for run in report["runs"] if run["fired"]] == ["run-10", "bad-pr"]
        assert "fired on 2 of the last 21 runs" in cli("backtest").stdout
        assert cli("backtest", "--last", 3, "--format", "json").json["runs"][0]["baseline_run_id"] == "run-16"

    def test_drills_show_which_check_goes_red_or_that_none_does(self, cli, tmp_path):
        buckets = ["tiny"] * 2 + ["rest"] * 398
        build_store(tmp_path / ".evaldash", np.ones((2, 400)), buckets=buckets)

        def run_drills():
            return {
                drill["name"]: drill["failed"] or drill["verdict"]
                for drill in cli("backtest", "--format", "json").json["drills"]
            }

        assert run_drills() == {
            "overall_drop": ["regression", "significant_drop"],
            "dead_bucket": ["bucket_floor"],
            "slow_decay": ["floor"],
            "changed_hash": "pass",
            "outage": "incomplete",
        }
        (tmp_path / "evaldash.toml").write_text("floor = false\nbucket_floor = false")
        assert run_drills()["slow_decay"] == run_drills()["dead_bucket"] == "pass"
        assert "NOT CAUGHT" in cli("backtest").stdout
