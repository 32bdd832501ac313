"""No argument is silently ignored."""

import argparse
from dataclasses import fields

import pytest

import evaldash
from evaldash.api.inputs import LABEL_ARGUMENTS, ReadArguments
from evaldash.cli.read_options import add_read_options
from evaldash.model.read_options import ReadOptions
from tests.builders import write_csv


@pytest.fixture(autouse=True)
def _stored_runs(cli, tmp_path):
    """Write first.csv and second.csv, and store them as the runs `first` and `second`."""
    for day, name in enumerate(["first", "second"], start=1):
        path = write_csv(tmp_path / f"{name}.csv", [1] * 18 + [0] * day)
        assert cli("ingest", path, "--timestamp", f"2026-01-0{day}").exit_code == 0


@pytest.mark.parametrize(
    ("function", "args", "required"),
    [
        ("gate", ["second"], {}),
        ("gate", ["second.csv"], {}),
        ("compare", ["first", "second"], {}),
        ("propose_baseline", ["second"], {}),
        ("baseline", ["second"], {"by": "Approver", "reason": "First"}),
        ("ingest", ["second.csv"], {}),
        ("init", [], {}),
        ("plan", [], {}),
        ("sample", [], {}),
        ("sprt", ["first", "second"], {"delta": 0.1}),
        ("sprt_monitor", [], {"delta": 0.1}),
    ],
)
def test_an_unknown_keyword_argument_is_an_error(function, args, required):
    with pytest.raises(TypeError, match="alfa") as raised:
        getattr(evaldash, function)(evaldash.open_store(), *args, **required, alfa=None)
    assert isinstance(raised.value, evaldash.EvaldashError)


@pytest.mark.parametrize("option", ["--primary nonsense", "--lower-is-better score", "--commit abc"])
@pytest.mark.parametrize(
    "command",
    [
        "gate second",
        "compare first second",
        "baseline second --by A --reason B",
        "init",
        "plan",
        "sample first",
    ],
)
def test_a_read_option_on_stored_runs_is_an_error(cli, command, option):
    result = cli(*command.split(), *option.split())
    assert result.exit_code == 2
    assert option.split()[0] in result.stderr


def test_a_label_cannot_apply_to_a_stored_candidate(cli):
    assert cli("compare", "first.csv", "second", "--separator", ",").exit_code == 0
    assert cli("compare", "first.csv", "second", "--run-id", "other").exit_code == 2


@pytest.mark.parametrize("command", ["compare first.csv second.csv", "gate second.csv --baseline first.csv"])
def test_run_metadata_labels_only_the_candidate(cli, command):
    options = ["--store", "empty", "--run-id", "new", "--commit", "abc", "--format", "json"]
    result = cli(*command.split(), *options).json
    comparison = result.get("comparison", result)
    assert comparison["baseline_run"]["run_id"] == "first"
    assert comparison["candidate_run"]["run_id"] == "new"
    assert comparison["label_changes"]["commit"] == [None, "abc"]


def test_ingest_takes_the_label_options_as_keyword_arguments():
    workspace = evaldash.open_store("other")
    report = evaldash.ingest(
        workspace, "first.csv", model="m1", commit="abc", branch="dev", labels={"seed": "1"}
    )
    assert report.runs[0].labels == {"model": "m1", "commit": "abc", "branch": "dev", "seed": "1"}


def test_the_api_and_the_command_line_have_every_read_option():
    expected = {field.name for field in fields(ReadOptions)} - {"suite", "system"} | set(LABEL_ARGUMENTS)
    parser = argparse.ArgumentParser()
    add_read_options(parser)
    assert ReadArguments.__optional_keys__ == expected
    assert set(vars(parser.parse_args([]))) == expected - {"labels"} | {"label"}


def test_compare_reports_the_import_notes_of_its_files(cli, tmp_path):
    (tmp_path / "legacy.csv").write_bytes("item_id,score,output\nq00000,1,café au lait\n".encode("cp1252"))
    notes = cli("ingest", "legacy.csv", "--dry-run", "--format", "json").json["files"][0]["notes"]
    warnings = cli("compare", "first", "legacy.csv", "--format", "json").json["warnings"]
    assert notes
    assert all(any(note in warning for warning in warnings) for note in notes)


def test_compare_counts_errors_as_failures_by_option_or_policy(cli, tmp_path):
    rows = [{"item_id": f"q{index:05}", "score": 1, "error": ""} for index in range(18)]
    rows[:9] = [row | {"score": "", "error": "timeout"} for row in rows[:9]]
    write_csv(tmp_path / "errors.csv", rows)

    def count_broken_items(*options):
        return len(cli("compare", "first", "errors.csv", "--format", "json", *options).json["broken_items"])

    assert count_broken_items() == 0
    assert count_broken_items("--errors", "fail") == 9
    (tmp_path / "evaldash.toml").write_text('errors = "fail"')
    assert count_broken_items() == 9
    assert count_broken_items("--errors", "exclude") == 0
