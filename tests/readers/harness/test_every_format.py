"""Properties that hold for the logs of every harness."""

import codecs
import gzip
import json
import random
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from evaldash.errors import InputError
from evaldash.readers.harness import detection
from evaldash.readers.reading import read_results
from evaldash.readers.source import Source
from tests.builders import write_csv
from tests.readers.harness import benchmark_logs, logs
from tests.readers.harness.helpers import get_item_scores, list_stored_runs, read_single_run

CSV_WRITERS = (logs.write_promptfoo_csv, logs.write_ragas, logs.write_langsmith)
# These formats have no totals, so a file that is truncated between two rows is a valid, shorter file.
WRITERS_WITHOUT_TOTALS = (logs.write_promptfoo_jsonl, *CSV_WRITERS)
NON_JSON_WRITERS = (logs.write_inspect_eval, logs.write_junit, *CSV_WRITERS)
INVALID_VALUES = [None, [], {}, "", "x", -1, 1e308, 10**30, True, [[1]], {"a": None}, float("nan"), "\ud83d"]


def parametrize_writers(excluded=()):
    writers = [writer for writer in logs.WRITERS if writer not in excluded]
    return pytest.mark.parametrize("write_log", writers, ids=lambda writer: writer.__name__)


@pytest.fixture
def log_directory(tmp_path):
    directory = tmp_path / "logs"
    directory.mkdir()
    return directory


def read_runs_if_valid(path):
    """Return the runs in `path`, or no runs if it is rejected with an `InputError`."""
    try:
        return read_results(path).runs
    except InputError:
        return []


def iter_json_entries(value):
    """Yield a (container, key) pair for every element of the JSON `value`, at any depth."""
    if not isinstance(value, dict | list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        yield from iter_json_entries(value[key])


def test_every_format_has_a_writer(tmp_path):
    formats = {value for value in vars(detection).values() if isinstance(value, detection.HarnessFormat)}
    writers = [*logs.WRITERS, *benchmark_logs.WRITERS]
    assert {detection.detect_format(Source.open(writer(tmp_path))) for writer in writers} == formats


@pytest.mark.parametrize(
    ("write_log", "suite"),
    [
        (logs.write_promptfoo_jsonl, "promptfoo"),
        (logs.write_promptfoo_csv, "promptfoo"),
        (logs.write_junit, "junit"),
        (logs.write_deepeval, "deepeval"),
        (logs.write_swebench, "swe-bench"),
        (logs.write_ragas, "default"),
        (logs.write_langsmith, "default"),
    ],
)
def test_default_suite_name(write_log, suite, tmp_path):
    assert read_single_run(write_log(tmp_path)).info.suite == suite


@parametrize_writers()
def test_error_is_neither_a_pass_nor_a_failure(write_log, tmp_path):
    info = read_single_run(write_log(tmp_path)).info
    assert (info.score, info.summaries[info.primary].n, info.finished) == (0.75, 4, True)
    expected_counts = {logs.write_lm_eval: (0, 0), logs.write_ragas: (0, 1)}.get(write_log, (1, 0))
    assert (info.n_errors, info.n_unscored) == expected_counts


@parametrize_writers()
def test_inserting_a_row_keeps_the_other_item_ids(write_log, tmp_path):
    inserted_case = logs.Case("Where is Etna?", "Sicily", False)
    before = get_item_scores(read_single_run(write_log(tmp_path)))
    after = get_item_scores(read_single_run(write_log(tmp_path, [inserted_case, *logs.QUIZ])))
    assert before.items() < after.items()
    assert len(after) == len(before) + 1


@parametrize_writers()
def test_no_credential_or_configuration_reaches_the_store(write_log, tmp_path, log_directory, cli):
    write_log(log_directory)
    result = cli("ingest", "logs", "--store", "store")
    assert result.exit_code == 0, result.stderr
    contents = [
        pq.read_table(path).to_pydict() if path.suffix == ".parquet" else path.read_bytes()
        for path in (tmp_path / "store").rglob("*.*")
        if path.is_file()
    ]
    text = f"{result.stdout} {contents}".lower()
    assert "item_id" in text
    for secret in (logs.PASSWORD, "fake0", "private-endpoint"):
        assert secret not in text


@parametrize_writers()
def test_api_key_in_a_question_is_redacted(write_log, tmp_path):
    run = read_single_run(write_log(tmp_path, [logs.Case(f"Use {logs.API_KEY}", "Done", True), *logs.QUIZ]))
    assert "fake0" not in str([run.items.ids.to_pylist(), run.details and run.details.to_pydict()]).lower()


@parametrize_writers()
def test_directory_imports_as_one_run_idempotently(write_log, log_directory, cli):
    write_log(log_directory)
    logs.write_json(log_directory / "logs.json", {"quiz.eval": {"task": "quiz", "status": "success"}})
    for _ in range(2):
        assert cli("ingest", "logs").exit_code == 0
        assert len(list_stored_runs(cli)) == 1


@parametrize_writers()
def test_gzip_byte_order_mark_and_crlf_keep_the_content_hash(write_log, tmp_path):
    path = write_log(tmp_path)
    expected_hash = read_single_run(path).info.content_hash
    gzip_path = path.with_name(path.name + ".gz")
    gzip_path.write_bytes(gzip.compress(path.read_bytes()))
    assert read_single_run(gzip_path).info.content_hash == expected_hash
    if write_log is not logs.write_inspect_eval:
        for file in set(tmp_path.iterdir()) - {gzip_path}:
            file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
        assert read_single_run(path).info.content_hash == expected_hash


@parametrize_writers()
def test_truncated_file_is_never_a_finished_run(write_log, tmp_path):
    path = write_log(tmp_path)
    all_scores = get_item_scores(read_single_run(path))
    for file in list(tmp_path.iterdir()):
        data = file.read_bytes()
        line_ends = [offset + 1 for offset, byte in enumerate(data) if byte == ord("\n")]
        for length in {*line_ends[:: 1 + len(line_ends) // 30], *range(0, len(data), len(data) // 40 + 1)}:
            file.write_bytes(data[:length])
            is_row_boundary = b"\n" in data[length - 1 : length + 1]
            for run in read_runs_if_valid(path):
                if write_log in WRITERS_WITHOUT_TOTALS and is_row_boundary:
                    assert get_item_scores(run).items() <= all_scores.items(), length
                else:
                    assert not run.info.finished or get_item_scores(run) == all_scores, length
        file.write_bytes(data)


@parametrize_writers(excluded=WRITERS_WITHOUT_TOTALS)
def test_truncated_file_in_a_directory_is_reported(write_log, log_directory, cli):
    path = write_log(log_directory)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    write_csv(log_directory / "valid.csv", [1, 0])
    result = cli("ingest", "logs")
    assert result.exit_code == 2
    assert path.name in result.stderr


@parametrize_writers()
def test_corrupt_bytes_give_a_run_or_an_input_error(write_log, tmp_path):
    path = write_log(tmp_path)
    rng = random.Random(1)
    rejection_count = 0
    for file in sorted(tmp_path.iterdir()):
        data = file.read_bytes()
        for _ in range(60):
            offset = rng.randrange(len(data))
            replacement = rng.randbytes(rng.randrange(3))
            file.write_bytes(data[:offset] + replacement + data[offset + rng.randrange(1, 9) :])
            rejection_count += not read_runs_if_valid(path)
        file.write_bytes(data)
    assert rejection_count > 0


@parametrize_writers(excluded=NON_JSON_WRITERS)
def test_values_of_the_wrong_type_give_a_run_or_an_input_error(write_log, tmp_path):
    path = write_log(tmp_path)
    rng = random.Random(2)
    rejection_count = 0
    for file in sorted(tmp_path.iterdir()):
        text = file.read_text()
        is_document = file.suffix == ".json"
        write_value = logs.write_json if is_document else logs.write_json_lines
        for _ in range(100):
            value = json.loads(text) if is_document else [json.loads(line) for line in text.splitlines()]
            container, key = rng.choice(list(iter_json_entries(value)))
            container[key] = rng.choice(INVALID_VALUES)
            write_value(file, value)
            rejection_count += not read_runs_if_valid(path)
        file.write_text(text)
    assert rejection_count > 0


def test_plain_table_imports_no_harness_reader(tmp_path):
    script = (
        f"import sys; from {read_results.__module__} import "
        f"{read_results.__name__} as read; read(sys.argv[1]);"
        "print([name for name in sys.modules if 'harness.' in name or name == 'defusedxml'])"
    )
    path = write_csv(tmp_path / "plain.csv", [1, 0])
    process = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert process.stdout.strip() == "['evaldash.readers.harness.detection']"
