"""The `sprt` command and API, and the incremental monitor."""

from types import SimpleNamespace

import numpy as np
import pytest

import evaldash
from benchmarks.simulated import Suite, break_items
from evaldash.errors import InputError
from evaldash.model.metric import Metric
from tests.builders import build_run, build_store, write_csv

ITEM_COUNT = 1000
ITEM_IDS = [f"q{index:05}" for index in range(ITEM_COUNT)]
BUCKETS = [f"b{index // 250}" for index in range(ITEM_COUNT)]


@pytest.fixture(scope="module")
def simulation():
    """The scores of 12 reference runs, and of a candidate that is 6 points lower."""
    reference, candidate = Suite(items=ITEM_COUNT, runs=12).draw_runs(
        np.random.default_rng(0), break_items, 0.06
    )
    return SimpleNamespace(reference=reference, candidate=candidate)


@pytest.fixture(scope="module")
def store(simulation, tmp_path_factory):
    return build_store(tmp_path_factory.mktemp("sprt"), simulation.reference, buckets=BUCKETS)


@pytest.fixture
def run_sprt(cli, store, tmp_path):
    def run_command(scores, *options):
        path = write_csv(tmp_path / "partial.csv", scores)
        return cli("sprt", "latest", path, "--delta", 0.03, "--store", store.path, *options)

    return run_command


def test_monitor_and_partial_file_stop_at_the_same_item(store, simulation, run_sprt):
    scores = dict(zip(ITEM_IDS, simulation.candidate, strict=True))
    monitor = evaldash.sprt_monitor(store, delta=0.03, seed=7)
    completed = {}
    assert monitor.order == evaldash.sample(store, seed=7).ids
    for item_id in monitor.order:
        completed[item_id] = scores[item_id]
        monitor.update(item_id, scores[item_id])
        if monitor.finished:
            break
    assert (monitor.decision, monitor.result.against) == ("regression", "history")
    assert len(completed) < ITEM_COUNT / 3

    for rows in completed, scores:
        result = run_sprt(rows, "--seed", 7, "--format", "json").json
        assert (result["decision"], result["n_used"], result["in_order"]) == (
            "regression",
            len(completed),
            True,
        )
    completed.popitem()
    result = run_sprt(completed, "--seed", 7, "--format", "json").json
    assert (result["decision"], result["n_used"], result["finished"]) == ("continue", len(completed), False)


def test_unchanged_run_stops_early_with_no_regression(store):
    result = evaldash.sprt(store, "previous", "latest", delta=0.03)
    assert (result.decision, result.reference_runs) == ("no_regression", 11)
    assert result.path_table.llr.iloc[-1] <= result.lower
    assert result.n_used < ITEM_COUNT / 2


def test_candidate_is_excluded_from_its_reference(store):
    assert evaldash.sprt(store, "latest", "run-8", delta=0.03).against == "baseline"


def test_partial_file_sorted_by_bucket_gives_no_decision(run_sprt, simulation):
    unchanged_half = dict(zip(ITEM_IDS[:500], simulation.reference[-1], strict=False))
    result = run_sprt(unchanged_half, "--format", "json").json
    assert (result["decision"], result["n_results"]) == ("continue", 500)
    assert result["waiting_for"] in ("b2", "b3")
    assert "is needed next" in run_sprt(unchanged_half).unwrapped_stdout


def test_missing_bucket_does_not_block_a_nearly_complete_run():
    buckets = ["kept"] * 470 + ["retired"] * 30
    baseline = build_run(np.ones(500), buckets=buckets)
    assert (
        evaldash.sprt(None, baseline, build_run(np.arange(470) % 2, 1), delta=0.03).decision == "regression"
    )
    assert evaldash.sprt(None, baseline, build_run(np.ones(470), 1), delta=0.03).decision == "continue"


def test_no_regression_is_withheld_if_errors_could_reverse_it(store, simulation):
    scores = simulation.reference[-1].copy()
    scores[::5] = np.nan
    result = evaldash.sprt(store, "latest", build_run(scores, 20), delta=0.03)
    assert (result.decision, result.held_by_errors) == ("continue", True)
    assert set(result.errors) <= set(ITEM_IDS[::5])


def test_different_grader_is_incomparable(cli, tmp_path):
    old = write_csv(tmp_path / "old.csv", [1] * 100, grader="v1")
    new = write_csv(tmp_path / "new.csv", [0] * 100, grader="v2")
    result = cli("sprt", old, new, "--delta", 0.03, "--format", "json").json
    assert (result["decision"], result["n_used"], result["observed_delta"]) == ("continue", 0, None)
    assert "grader" in cli("sprt", old, new, "--delta", 0.03).stdout


def test_edited_items_are_excluded(tmp_path):
    def write_results(name, answer, score):
        rows = [{"score": 1, "expected": "a"}] * 300 + [{"score": score, "expected": answer}] * 100
        return write_csv(
            tmp_path / name, [row | {"item_id": ITEM_IDS[index]} for index, row in enumerate(rows)]
        )

    result = evaldash.sprt(
        None, write_results("old.csv", "a", 1), write_results("new.csv", "b", 0), delta=0.05
    )
    assert (result.decision, result.n_items) == ("no_regression", 300)


def test_suite_that_is_too_small_gives_no_decision(cli, tmp_path):
    path = write_csv(tmp_path / "same.csv", [1] * 10)
    assert "No decision after 10 items" in cli("sprt", path, path, "--delta", 0.03).unwrapped_stdout


@pytest.mark.parametrize(("pass_count", "decision"), [(190, "no_regression"), (140, "regression")])
def test_stated_rate_needs_no_baseline(cli, tmp_path, pass_count, decision):
    path = write_csv(tmp_path / "run.csv", [1] * pass_count + [0] * (200 - pass_count))
    result = cli("sprt", path, "--rate", 0.9, "--delta", 0.1, "--format", "json").json
    assert result["decision"] == decision


@pytest.mark.parametrize("rate", [None, 0.05])
def test_increase_in_a_lower_is_better_metric_is_a_regression(rate):
    harm = Metric("harm", higher_is_better=False)
    harmless = build_run(np.zeros(400), metric=harm)
    harmful = build_run(np.arange(400) % 3 == 0, 1, metric=harm)
    result = evaldash.sprt(None, harmless, harmful, delta=0.05, rate=rate)
    assert result.decision == "regression"
    assert result.observed_delta > 0
    assert evaldash.sprt(None, harmful, harmless, delta=0.05, rate=rate).decision == "no_regression"


def test_invalid_input_raises_input_error(store):
    monitor = evaldash.sprt_monitor(store, delta=0.03)
    monitor.update(ITEM_IDS[0], 1)
    for item_id, score, message in (
        (ITEM_IDS[0], 1, "given twice"),
        ("nope", 1, "not one of"),
        (ITEM_IDS[1], 7, "0 to 1"),
    ):
        with pytest.raises(InputError, match=message):
            monitor.update(item_id, score)
    with pytest.raises(InputError, match="delta must lie between 0 and 1"):
        evaldash.sprt(store, "previous", "latest", delta=3)
    with pytest.raises(InputError, match="a baseline and a candidate"):
        evaldash.sprt(store, "latest", delta=0.03)
    with pytest.raises(InputError, match="needs scores between 0 and 1"):
        evaldash.sprt(None, build_run([1, 0]), build_run([2.5, 4], 1), delta=0.03)
