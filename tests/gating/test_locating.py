"""The gate finds the baseline and the limits that a person meant, or says that it cannot."""

import os
import time

import pytest

from tests.builders import write_csv

GOOD, BAD = [1] * 90 + [0] * 10, [1] * 78 + [0] * 22


def test_a_file_that_names_no_suite_meets_the_only_baseline(gate, sign_off):
    sign_off(GOOD, suite="Support bot")
    result = gate(None, BAD)
    assert (result.exit_code, result.json["suite"]) == (1, "Support bot")


def test_among_several_baselines_the_suite_must_be_named(gate, sign_off):
    for suite in "ab":
        sign_off(GOOD, suite=suite)
    assert "Choose with --suite" in gate(None, BAD).stderr
    assert gate(None, BAD, "--suite", "a").exit_code == 1


def test_a_new_model_is_not_waved_through_beside_other_systems_baselines(gate, sign_off):
    sign_off(GOOD, system="gpt-a")
    assert "--system" in gate(None, BAD, model="gpt-a2").stderr
    assert gate(None, BAD, "--system", "gpt-a", model="gpt-a2").exit_code == 1


def test_a_sign_off_replaces_the_file_and_obeys_the_limits_that_the_gate_reads(sign_off, tmp_path):
    sign_off(GOOD, system="gpt-a")
    assert sign_off(BAD, model="gpt-a").exit_code == 1
    (tmp_path / "evaldash.toml").write_text("[suites.default.systems.gpt-a]\nfloor = 0.95")
    assert "cannot be accepted" in " ".join(sign_off(GOOD, model="gpt-a").stderr.split())


def test_a_misspelt_system_does_not_lose_its_limits(gate):
    result = gate(None, GOOD, policy="[suites.default.systems.gpt_a]\nfloor = 0.95", model="gpt-a")
    assert "Did you mean 'gpt_a'?" in result.stderr


def test_compare_reads_an_unnamed_file_as_the_policys_only_suite(cli, tmp_path):
    (tmp_path / "evaldash.toml").write_text("[suites.harm.metrics.score]\nhigher_is_better = false")
    files = write_csv(tmp_path / "a.csv", BAD), write_csv(tmp_path / "b.csv", GOOD)
    assert cli("compare", *files).stdout.startswith("Worse")


def test_a_run_of_another_suite_is_no_baseline(gate, tmp_path):
    other = write_csv(tmp_path / "other.csv", GOOD, suite="one")
    assert "is of suite 'one'" in gate(None, GOOD, "--baseline", other, suite="two").stderr


def test_in_a_pull_request_latest_is_not_mistaken_for_its_run(cli, tmp_path, monkeypatch):
    cli("ingest", write_csv(tmp_path / "main.csv", GOOD))
    monkeypatch.setenv("GITLAB_CI", "true")
    monkeypatch.setenv("CI_MERGE_REQUEST_IID", "7")
    cli("ingest", write_csv(tmp_path / "pr.csv", BAD))
    assert "not this pull request's run 'pr'" in cli("gate", "latest").stderr


def test_a_night_that_repeats_an_older_ones_results_is_still_the_latest(cli, sign_off, tmp_path):
    night = tmp_path / "results.csv"
    for rows in BAD, GOOD:
        cli("ingest", write_csv(night, rows))
    sign_off("latest")
    os.utime(write_csv(night, BAD), (0, 0))  # an old copy is no new night
    cli("ingest", night)
    assert cli("gate", "latest").exit_code == 0
    os.utime(night, (time.time(), time.time()))
    for _ in range(2):
        cli("ingest", night)
    assert cli("gate", "latest").exit_code == 1
    assert len(cli("runs", "--format", "json").json["runs"]) == 3


@pytest.mark.parametrize("args", [["--sample"], []])
def test_part_of_the_suite_becomes_the_baseline_only_if_that_is_accepted(cli, sign_off, tmp_path, args):
    cli("ingest", write_csv(tmp_path / "whole.csv", GOOD))
    assert "--accept partial" in " ".join(sign_off([1] * 10, *args).stderr.split())
    assert sign_off([1] * 10, *args, "--accept", "partial").exit_code == 0
    result = cli("gate", write_csv(tmp_path / "new.csv", BAD))
    assert ("on the 10 paired items" if args else "90 unpaired items") in result.stdout
