"""The functions, parameters and result attributes that docs/reference/api.md shows."""

import inspect
from pathlib import Path

import pytest

import evaldash

DATA_DIRECTORY = Path(__file__).parents[2] / "data"

PARAMETER_NAMES = {
    "open_store": "path policy",
    "ingest": "store",
    "runs": "store",
    "compare": "store baseline candidate",
    "items": "store item",
    "drift": "store shift arl",
    "gate": "store candidate baseline policy lane",
    "propose_baseline": "store candidate",
    "baseline": "store candidate by reason accept",
    "init": "store run out",
    "backtest": "store last",
    "plan": "store",
    "sample": "store",
    "sprt": "store baseline candidate delta",
    "sprt_monitor": "store baseline delta",
} | dict.fromkeys(["remove", "restore", "exclude", "include", "export", "sql", "check"], "store")

RESULT_ATTRIBUTES = {
    "runs": "table to_dict",
    "compare": "overall buckets comparable bucket_table metric_table item_table to_dict",
    "compare.overall": "delta ci",
    "items": "table counts incidents to_dict",
    "drift": "alarms open_alarms trends table to_dict",
    "propose_baseline": "verdict blockers to_accept",
    "baseline": "path diff signoffs to_dict",
    "gate": "verdict exit_code checks check_table comparison notes to_dict",
    "init": "text to_dict",
    "backtest": "fired table drill_table to_dict",
}


@pytest.mark.parametrize("function_name", PARAMETER_NAMES)
def test_function_has_documented_parameters(function_name):
    parameters = inspect.signature(getattr(evaldash, function_name)).parameters
    assert set(PARAMETER_NAMES[function_name].split()) <= set(parameters)


def test_results_have_documented_attributes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = evaldash.open_store()
    evaldash.ingest(store, DATA_DIRECTORY / "baseline.csv", timestamp="2026-03-01")
    evaldash.ingest(store, DATA_DIRECTORY / "candidate.csv", timestamp="2026-03-02")
    comparison = evaldash.compare(store, "previous", "latest")
    results = {
        "runs": evaldash.runs(store),
        "compare": comparison,
        "compare.overall": comparison.overall,
        "items": evaldash.items(store),
        "drift": evaldash.drift(store),
        "propose_baseline": evaldash.propose_baseline(store, "previous"),
        "baseline": evaldash.baseline(store, "previous", by="reviewer", reason="initial"),
        "gate": evaldash.gate(store, "latest"),
        "init": evaldash.init(store, out=None),
        "backtest": evaldash.backtest(store),
    }

    missing_attributes = [
        f"{function_name}.{attribute_name}"
        for function_name, attribute_names in RESULT_ATTRIBUTES.items()
        for attribute_name in attribute_names.split()
        if not hasattr(results[function_name], attribute_name)
    ]
    assert missing_attributes == []


def test_bad_input_raises_evaldash_error(tmp_path):
    with pytest.raises(evaldash.EvaldashError):
        evaldash.compare(None, tmp_path / "missing.csv", DATA_DIRECTORY / "candidate.csv")
