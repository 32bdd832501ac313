"""The options of every command, and its exit code and JSON output on the demo."""

import json
import re
import shlex
import shutil
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

DATA_DIRECTORY = Path(__file__).parents[2] / "data"
MIN_SENTENCE_WORD_COUNT = 3
MAX_LIST_LENGTH = 3

# These commands do not write, so they share one demo directory.
READ_COMMANDS = {
    "runs": "runs",
    "compare": "compare rag-2026-09-01 rag-2026-09-02",
    "compare_repeats": "compare safety-2026-12-01 safety-2026-12-02 --cluster framing",
    "compare_unpaired": "compare rag-2026-10-05 rag-2026-10-06 --unpaired --metric latency",
    "items": "items --suite demo-safety",
    "items_timeline": "items prompt-injection-001 --suite demo-safety",
    "drift": "drift --suite demo-support-rag",
    "gate_fail": "gate rag-pr-587",
    "gate_release": "gate rag-2026-12-11 --lane release",
    "init": "init --suite demo-safety --out -",
    "backtest": "backtest --suite demo-safety --last 15",
    "plan": "plan --suite demo-support-rag",
    "sample": "sample --suite demo-support-rag --size 30 --seed 1",
    "sprt": "sprt rag-2026-09-01 rag-2026-09-02 --delta 0.03",
}

# These run in order, in an empty directory that holds copies of data/*.csv.
WRITE_COMMANDS = {
    "ingest": "ingest baseline.csv --timestamp 2026-03-01",
    "ingest_second": "ingest candidate.csv --timestamp 2026-03-02",
    "baseline": "baseline previous --by reviewer --reason initial",
    "exclude": "exclude candidate --by reviewer --reason outage",
    "include": "include candidate --by reviewer",
    "remove": "remove candidate",
    "restore": "restore candidate",
    "export": "export results.csv",
    "sql": "sql 'SELECT run_id, n_items FROM runs ORDER BY run_id'",
    "check": "check",
}


def summarize_json(value):
    """Return `value` with sentences masked and each long list reduced to its length, head and sums."""
    match value:
        case str() if len(value.split()) >= MIN_SENTENCE_WORD_COUNT:
            return "<sentence>"
        case float():
            return float(f"{value:.9g}")
        case [{"name": _, "passed": _}, *_]:  # The outcome of every check is part of the contract.
            return [summarize_json(check) for check in value]
        case dict():
            return {key: summarize_json(element) for key, element in value.items()}
        case list() if len(value) > MAX_LIST_LENGTH:
            return summarize_json({"length": len(value), "head": value[0], "sums": sum_numbers(value)})
        case list():
            return [summarize_json(element) for element in value]
    return value


def sum_numbers(value, key_path=""):
    """Return the sum of the numbers under each key path of `value`, over all list elements."""
    sums = Counter()
    match value:
        case int() | float():
            sums[key_path] = value
        case dict():
            for key, element in value.items():
                sums.update(sum_numbers(element, f"{key_path}/{key}"))
        case list():
            for element in value:
                sums.update(sum_numbers(element, key_path))
    return sums


def run_json_command(cli, command_line):
    """Return the exit code and summarized JSON of a command, with the working directory and time masked."""
    result = cli(*shlex.split(command_line), "--format", "json")
    assert result.stdout, result.stderr
    output = result.stdout.replace(str(Path.cwd()), "<cwd>")
    output = re.sub(rf"{datetime.now(UTC):%Y-%m-%d}T[\d:.]+Z", "<now>", output)
    return {"exit_code": result.exit_code, "output": summarize_json(json.loads(output))}


@pytest.mark.parametrize("snapshot_name", READ_COMMANDS)
def test_read_command_json(
    cli, demo_directory, tmp_path, monkeypatch, assert_matches_snapshot, snapshot_name
):
    if snapshot_name.startswith("gate"):  # it records its verdict in the store
        demo_directory = shutil.copytree(demo_directory, tmp_path / "demo")
    monkeypatch.chdir(demo_directory)
    assert_matches_snapshot(snapshot_name, run_json_command(cli, READ_COMMANDS[snapshot_name]))


def test_write_command_json(cli, tmp_path, assert_matches_snapshot):
    shutil.copytree(DATA_DIRECTORY, tmp_path, dirs_exist_ok=True)
    results = {name: run_json_command(cli, command_line) for name, command_line in WRITE_COMMANDS.items()}
    assert_matches_snapshot("write_commands", results)


def test_command_options(cli, monkeypatch, assert_matches_snapshot):
    monkeypatch.setenv("NO_COLOR", "1")
    command_names = re.findall(r"^ {4}([a-z]+)\s", cli("--help").stdout, re.MULTILINE)
    options = {}
    for command_name in command_names:
        option_lines = re.findall(r"^ {2}(-\S+(?: \S+)*)", cli(command_name, "--help").stdout, re.MULTILINE)
        options[command_name] = set(re.findall(r"(?<!\S)--?[a-z][a-z-]*", " ".join(option_lines)))
    assert_matches_snapshot("options", options)
