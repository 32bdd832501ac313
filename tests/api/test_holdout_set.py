"""Items that a later run marks as holdout are hidden in the output of every command."""

import shlex
from pathlib import Path

import pytest

from tests.builders import write_csv

HOLDOUT_PREFIX = "hidden"


def build_rows(*, is_broken, marks_holdout=False):
    rows = [{"item_id": f"open-{index:02}", "score": int(index > 1 or not is_broken)} for index in range(60)]
    rows += [{"item_id": f"{HOLDOUT_PREFIX}-{index}", "score": int(not is_broken)} for index in range(8)]
    if marks_holdout:
        rows = [row | {"holdout": row["item_id"].startswith(HOLDOUT_PREFIX)} for row in rows]
    return rows


@pytest.fixture
def ingest_holdout_run(cli, tmp_path):
    """Store the runs `good` and `bad`, and return a function that stores a run that marks the holdout."""

    def ingest_run(name, day, rows, *options):
        path = write_csv(tmp_path / f"{name}.csv", rows, timestamp=f"2026-01-0{day}")
        assert cli("ingest", path, *options).exit_code == 0

    ingest_run("good", 1, build_rows(is_broken=False))
    ingest_run("bad", 2, build_rows(is_broken=True))
    # It is off the mainline, so no history that a command loads contains it.
    return lambda: ingest_run(
        "marking", 3, build_rows(is_broken=False, marks_holdout=True), "--branch", "next"
    )


@pytest.mark.parametrize(
    "command",
    [
        "compare good bad --format json",
        "compare good.csv bad.csv --rows all",
        "items --format json",
        "sample good --format json",
        "sample good.csv --format csv",
        "sql 'FROM results' --format json",
        "export - --holdout omit",
    ],
)
def test_holdout_ids_are_hidden_on_earlier_runs(cli, ingest_holdout_run, command):
    args = shlex.split(command)
    assert HOLDOUT_PREFIX in cli(*args).stdout
    ingest_holdout_run()
    result = cli(*args)
    assert result.exit_code == 0, result.stderr
    assert "open-0" in result.stdout
    assert HOLDOUT_PREFIX not in result.stdout + result.stderr


@pytest.mark.parametrize("command", ["drift", "plan good", "sprt good bad --delta 0.05"])
def test_statistics_leave_out_holdout_items(cli, ingest_holdout_run, command):
    before = cli(*command.split(), "--format", "json").json
    ingest_holdout_run()
    after = cli(*command.split(), "--format", "json")
    assert after.json != before
    assert HOLDOUT_PREFIX not in after.stdout


def test_a_holdout_item_has_no_timeline(cli, ingest_holdout_run):
    ingest_holdout_run()
    assert cli("items", f"{HOLDOUT_PREFIX}-0").exit_code == 2


def test_the_baseline_file_of_an_earlier_run_names_no_holdout_item(cli, ingest_holdout_run):
    ingest_holdout_run()
    result = cli("baseline", "good", "--by", "Approver", "--reason", "First", "--format", "json")
    text = Path(result.json["path"]).read_text()
    assert "open-00" in text
    assert HOLDOUT_PREFIX not in text


@pytest.mark.parametrize("output_format", ["text", "json", "markdown", "junit", "html"])
def test_the_gate_hides_holdout_ids_on_earlier_runs(cli, ingest_holdout_run, output_format):
    assert cli("baseline", "good", "--by", "Approver", "--reason", "First").exit_code == 0
    ingest_holdout_run()
    result = cli("gate", "bad", "--format", output_format)
    assert result.exit_code == 1
    assert f"{HOLDOUT_PREFIX}-" not in result.stdout


def test_a_refused_signoff_hides_holdout_ids(cli, ingest_holdout_run):
    assert cli("baseline", "good", "--by", "Approver", "--reason", "First").exit_code == 0
    ingest_holdout_run()
    result = cli("baseline", "bad", "--by", "Approver", "--reason", "Second")
    assert result.exit_code == 1
    assert f"{HOLDOUT_PREFIX}-" not in result.stdout + result.stderr


def test_the_stores_holdout_set_does_not_change_a_verdict(cli, ingest_holdout_run):
    assert cli("baseline", "good", "--by", "Approver", "--reason", "First").exit_code == 0
    before = cli("gate", "bad", "--format", "json").json
    ingest_holdout_run()
    after = cli("gate", "bad", "--format", "json").json
    assert before["verdict"] == "fail"
    assert [after[key] for key in ("verdict", "score", "checks")] == [
        before[key] for key in ("verdict", "score", "checks")
    ]
