"""The "Likely causes" of a red gate: in its reports, its JSON and its recorded verdict."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import evaldash
from evaldash.api import explain
from evaldash.api.verdict_records import find_recorded_verdict, load_recorded_verdict
from tests.builders import write_csv

ITEM_COUNT = 200
BROKEN_INDICES = range(0, 150, 5)
BROKEN_IDS = [f"q{index:03}" for index in BROKEN_INDICES]
OUTPUT_PHRASE = "zanzibar quokka"
REPORT_FORMATS = ("json", "markdown", "junit", "html")


def build_rows(**broken_values):
    """Return a passing run, with `broken_values` in the rows at `BROKEN_INDICES`."""
    return [
        dict.fromkeys(broken_values, "")
        | {
            "item_id": f"q{index:03}",
            "score": 1,
            "input": f"Question {index}",
            "output": f"A sufficiently long answer to question {index} is",
        }
        | (broken_values if index in BROKEN_INDICES else {})
        for index in range(ITEM_COUNT)
    ]


def write_runs(**broken_values):
    write_csv(Path("main.csv"), build_rows())
    write_csv(Path("pr.csv"), build_rows(**broken_values))


def write_phrase_regression():
    write_runs(score=0, output=f"A sufficiently long answer to question {OUTPUT_PHRASE} is")


def run_gate(cli, *args):
    """Return the exit code, and the text of each report format."""
    options = [argument for name in REPORT_FORMATS for argument in (f"--{name}", f"report.{name}")]
    result = cli("gate", "pr.csv", *args, *options)
    return result.exit_code, {"text": result.stdout} | {
        name: Path(f"report.{name}").read_text() for name in REPORT_FORMATS
    }


def sign_off_main(cli):
    assert cli("baseline", "main.csv", "--by", "Reviewer", "--reason", "First baseline").exit_code == 0


def load_verdict(workspace, verdict):
    recorded = find_recorded_verdict(workspace, verdict.candidate.suite, verdict.record_id)
    return load_recorded_verdict(workspace, recorded)


def test_every_report_describes_the_finding_without_quoting_the_output(cli):
    write_phrase_regression()
    exit_code, reports = run_gate(cli, "--baseline", "main.csv")
    result = json.loads(reports.pop("json"))
    finding = result["findings"][0]
    assert exit_code == 1
    assert (finding["kind"], finding["item_ids"], finding["pattern"], finding["example"]) == (
        "output",
        BROKEN_IDS,
        None,
        None,
    )
    assert result["unexplained_items"] == []
    assert "quokka" not in json.dumps(result)
    for text in reports.values():
        assert "Likely causes" in text
        assert "30 of 30 broken items" in text
        assert "quokka" not in text
    assert "Likely causes" in ElementTree.fromstring(reports["junit"]).findtext("testsuite/system-out")


def test_policy_allows_quoting_in_reports_but_not_in_the_record(cli):
    write_phrase_regression()
    Path("evaldash.toml").write_text("quote_outputs = true\n")
    cli("ingest", "main.csv")
    _, reports = run_gate(cli, "--baseline", "main.csv")
    assert all("quokka" in text for text in reports.values())
    workspace = evaldash.open_store()
    verdict = evaldash.gate(workspace, "pr.csv", baseline="main.csv")
    assert load_verdict(workspace, verdict).explanation.to_dict() == verdict.explanation.redact().to_dict()
    assert not any("quokka" in path.read_text() for path in Path(".evaldash/verdicts").rglob("*.json"))


@pytest.mark.parametrize(("is_imported", "expected_kinds"), [(False, {"input"}), (True, {"input", "output"})])
def test_baseline_file_gives_output_findings_only_if_its_run_is_stored(cli, is_imported, expected_kinds):
    write_csv(Path("main.csv"), build_rows(input="Reset my 2FA"))
    write_csv(Path("pr.csv"), build_rows(input="Reset my 2FA", score=0, output="```json\n{}\n```"))
    if is_imported:
        cli("ingest", "main.csv")
    sign_off_main(cli)
    (finding,) = cli("gate", "pr.csv", "--format", "json").json["findings"]
    assert {member["kind"] for member in (finding, *finding["related"])} == expected_kinds
    assert "2FA" in finding["description"]


def test_outage_is_named_by_its_exception_only(cli):
    write_runs(score="", error=f"TimeoutError: {OUTPUT_PHRASE}")
    result = cli("gate", "pr.csv", "--baseline", "main.csv", "--format", "json").json
    (finding,) = result["findings"]
    assert (finding["kind"], finding["item_ids"]) == ("error", BROKEN_IDS)
    assert "TimeoutError" in finding["description"]
    assert "quokka" not in json.dumps(result)


def test_errors_that_a_rerun_replaced_are_not_a_cause(cli):
    write_runs(score="", error="TimeoutError: provider 503")
    rerun_rows = [row for row in build_rows(score=0) if row["item_id"] in BROKEN_IDS]
    write_csv(Path("rerun.csv"), rerun_rows)
    verdict = evaldash.gate(None, "pr.csv", baseline="main.csv", rerun="rerun.csv")
    assert (verdict.verdict, verdict.explanation) == ("fail", None)


def test_regression_without_a_pattern_is_reported_as_unexplained(cli):
    write_runs(score=0)
    _, reports = run_gate(cli, "--baseline", "main.csv")
    result = json.loads(reports["json"])
    assert (result["findings"], result["unexplained_items"]) == ([], BROKEN_IDS)
    assert "beyond chance" in reports["markdown"]


def test_findings_are_on_the_metric_that_failed(cli):
    Path("evaldash.toml").write_text("[metrics.latency]\nrelative_allowance = 0.2\n")
    write_csv(Path("main.csv"), [row | {"latency": 1} for row in build_rows()])
    rows = build_rows(output="word " * 200)
    write_csv(Path("pr.csv"), [row | {"latency": 9 if row["item_id"] in BROKEN_IDS else 1} for row in rows])
    explanation = evaldash.gate(None, "pr.csv", baseline="main.csv").explanation
    assert (explanation.metric.name, list(explanation.findings[0].item_ids)) == ("latency", BROKEN_IDS)


def test_failed_search_changes_only_the_notes(cli, monkeypatch):
    write_phrase_regression()
    expected = cli("gate", "pr.csv", "--baseline", "main.csv", "--format", "json").json

    def raise_error(*args, **options):
        raise MemoryError(OUTPUT_PHRASE)

    monkeypatch.setattr(explain, "find_explanation", raise_error)
    result = cli("gate", "pr.csv", "--baseline", "main.csv", "--format", "json").json
    assert [result[key] for key in ("verdict", "exit_code", "checks")] == [
        expected[key] for key in ("verdict", "exit_code", "checks")
    ]
    assert result["findings"] == []
    assert "MemoryError" in result["notes"][-1]
    assert "quokka" not in json.dumps(result)


def test_items_that_another_run_marks_as_holdout_are_not_searched_and_leave_the_record(cli):
    write_phrase_regression()
    cli("ingest", "main.csv")
    workspace = evaldash.open_store()
    earlier_verdict = evaldash.gate(workspace, "pr.csv", baseline="main.csv")
    assert load_verdict(workspace, earlier_verdict).explanation.regressed_item_ids == BROKEN_IDS

    write_csv(
        Path("marked.csv"), [row | {"holdout": row["item_id"] in BROKEN_IDS[:10]} for row in build_rows()]
    )
    cli("ingest", "marked.csv")
    assert load_verdict(workspace, earlier_verdict).explanation is None
    explanation = evaldash.gate(workspace, "pr.csv", baseline="main.csv").explanation
    assert list(explanation.findings[0].item_ids) == explanation.regressed_item_ids == BROKEN_IDS[10:]


@pytest.mark.parametrize(("candidate", "expected_exit_code"), [("main.csv", 0), ("scores.csv", 1)])
def test_green_gate_and_gate_without_texts_do_not_import_the_search(cli, candidate, expected_exit_code):
    write_csv(Path("main.csv"), build_rows())
    write_csv(Path("scores.csv"), {row["item_id"]: row["score"] for row in build_rows(score=0)})
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "evaldash",
        "gate",
        candidate,
        "--baseline",
        "main.csv",
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == expected_exit_code
    assert "evaldash.gating.evaluation" in process.stderr
    assert "explanation" not in process.stderr
    assert "Likely causes" not in process.stdout
