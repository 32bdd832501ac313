"""Text from a results file never becomes a command of the CI runner that reads the log."""

import re

import pytest

from evaldash.reports.blocks import Bullets, Code, Heading, Paragraph, Table
from evaldash.reports.text import render_text
from tests.builders import write_csv

COMMANDS = [
    "::error::forged",
    "\u3000::stop-commands::token",
    "x ##[error]forged",
    "x ##vso[task.complete result=Succeeded]",
    "x ##teamcity[buildStatus status='SUCCESS']",
    "x\n::error::forged",
]


def find_commands(log):
    """Return the lines that GitHub Actions, Azure Pipelines or TeamCity would parse as commands."""
    lines = log.splitlines()
    return [line for line in lines if line.lstrip().startswith("::") or re.search(r"##\w*\[", line)]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_block_emits_a_command_at_any_wrap_position(command):
    for word_count in range(25):
        text = "word " * word_count + command
        table = Table([text, "n"], [[text, "1"], ["", text]])
        output = render_text([Heading(text), Paragraph(text), Bullets([text]), Code(text), table])
        assert find_commands(output) == []


@pytest.mark.parametrize("output_format", ["text", "markdown"])
def test_reports_show_such_ids_as_text(cli, tmp_path, output_format):
    baseline, candidate = (
        write_csv(tmp_path / f"{score}.csv", [{"item_id": c, "bucket": c, "score": score} for c in COMMANDS])
        for score in (1, 0)
    )
    for arguments in (["compare", baseline, candidate], ["gate", candidate, "--baseline", baseline]):
        result = cli(*arguments, "--format", output_format)
        assert "forged" in result.stdout
        assert find_commands(result.stdout + result.stderr) == []


@pytest.mark.parametrize("command", COMMANDS)
def test_error_message_shows_such_an_id_as_text(cli, tmp_path, command):
    rows = [{"item_id": command, "repeat": 0, "score": score} for score in (0, 1)]
    result = cli("ingest", write_csv(tmp_path / "duplicates.csv", rows))
    assert result.exit_code == 2
    assert find_commands(result.stdout + result.stderr) == []


def test_pytest_node_id_is_unchanged():
    assert render_text([Paragraph("tests/test_a.py::test_b[1]")]) == "tests/test_a.py::test_b[1]"
