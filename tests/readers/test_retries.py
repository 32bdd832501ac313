"""A failed attempt that was retried successfully counts as the retry."""

import pytest

from evaldash.model.metric import Status
from evaldash.readers.reading import read_results
from tests.builders import write_csv


def build_row(item_id, outcome, **columns):
    """Return a table row whose `outcome` is a score, "error" or "skipped"."""
    if isinstance(outcome, str):
        return {"item_id": item_id, "score": "", "status": outcome, **columns}
    return {"item_id": item_id, "score": outcome, "status": "ok", **columns}


@pytest.fixture
def read_rows(tmp_path):
    return lambda rows: read_results(write_csv(tmp_path / "results.csv", rows)).runs[0]


def get_statuses(run, item_id, metric="score"):
    results = run.results[metric]
    item_index = run.items.ids.to_pylist().index(item_id)
    return [Status(status).name.lower() for status in results.status[results.item_index == item_index]]


@pytest.mark.parametrize("status", ["error", "skipped"])
def test_gate_passes_a_resumed_run(cli, tmp_path, status):
    item_ids = [f"q{index}" for index in range(20)]
    baseline = write_csv(tmp_path / "baseline.csv", dict.fromkeys(item_ids, 1))
    failed_rows = [build_row(item_id, status) for item_id in item_ids[:10]]
    candidate = write_csv(tmp_path / "resumed.csv", failed_rows + [build_row(id_, 1) for id_ in item_ids])
    result = cli("gate", candidate, "--baseline", baseline, "--format", "json")
    assert (result.exit_code, result.json["verdict"]) == (0, "pass")
    assert any("retry: 10" in note for note in read_results(candidate).runs[0].import_notes)


@pytest.mark.parametrize(
    ("directory", "baseline", "candidate"),
    [("resumed-run-appends", "base.csv", "resumed.jsonl"), ("retry-logged-as-skip", "base.xml", "cand.xml")],
)
def test_gate_passes_real_retries(cli, shared, directory, baseline, candidate):
    path = shared / "faults/tables" / directory
    result = cli("gate", path / candidate, "--baseline", path / baseline, "--format", "json")
    assert (result.exit_code, result.json["verdict"]) == (0, "pass")


@pytest.mark.parametrize(
    ("repeat_count", "outcomes", "expected_statuses"),
    [
        (1, ["error", "skipped", 0], ["ok"]),
        (1, [1, "error"], ["ok", "error"]),
        (1, ["error", "error"], ["error", "error"]),
        (2, ["error", 1], ["error", "ok"]),
        (2, [1, "error", 1], ["ok", "ok"]),
        (2, ["error", "error", 1], ["error", "ok"]),
    ],
)
def test_only_surplus_failed_rows_are_retries(read_rows, repeat_count, outcomes, expected_statuses):
    other_rows = [build_row(item_id, 1) for item_id in "bcd" * repeat_count]
    run = read_rows([build_row("a", outcome) for outcome in outcomes] + other_rows)
    assert get_statuses(run, "a") == expected_statuses


def test_errored_repeat_number_is_only_replaced_by_the_same_number(read_rows):
    rows = [build_row(item_id, "error", repeat=0) for item_id in "ab"]
    run = read_rows([*rows, build_row("a", 1, repeat=1), build_row("b", 1, repeat=0)])
    assert get_statuses(run, "a") == ["error", "ok"]
    assert get_statuses(run, "b") == ["ok"]


def test_retry_replaces_only_its_own_metric(read_rows):
    rows = [build_row("a", "error", metric=metric) for metric in ("accuracy", "f1")]
    run = read_rows([*rows, build_row("a", 1, metric="f1")])
    assert get_statuses(run, "a", "accuracy") == ["error"]
    assert get_statuses(run, "a", "f1") == ["ok"]


def test_retry_keeps_the_holdout_flag_of_the_failed_row(read_rows):
    run = read_rows([build_row("a", "error", holdout="true"), build_row("a", 1), build_row("b", 1)])
    assert run.items.holdout.tolist() == [True, False]
