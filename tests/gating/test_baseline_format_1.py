"""A made-up baseline file and sign-off of format 1, which later releases must open. Never write them anew."""

import shutil
from pathlib import Path

import evaldash
from tests.builders import write_csv

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


def test_the_gate_reads_its_scores_holdout_and_approval(cli, tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "old")
    result = cli(
        "gate", "night-4", "--store", "old/store", "--baseline", "old/baseline.json", "--format", "json"
    )
    comparison = result.json["comparison"]
    assert (result.exit_code, result.json["approval"]["by"]) == (1, "Fixture approver")
    assert (comparison["broken_items"], comparison["rerun_items"]) == (["001"], ["reset"])
    assert comparison["holdout"]["baseline"]["score"] == 1


def test_a_new_sign_off_continues_its_chain(cli, tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "old")
    new = write_csv(
        tmp_path / "new.csv", dict.fromkeys(["001", "café", "refund", "reset"], 1), suite="support"
    )
    store = evaldash.open_store("old/store")
    for out in "old/baseline.json", None:  # from the file, and from the store's record
        assert evaldash.propose_baseline(store, new, out=out).build_signoff().replaces == "night-1"
