"""A pathological file is rejected by name and in bounded memory. These tests use the real limits."""

import gzip
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evaldash.readers import limits
from evaldash.readers.limits import MB
from evaldash.readers.reading import read_results

MAX_PEAK_MEMORY_BYTES = 600 * MB
TIMEOUT_SECONDS = 300
# Reads every file in its arguments, and prints the error message and the peak memory after it.
READER_SCRIPT = f"""
import json, re, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
from evaldash.errors import InputError
from {read_results.__module__} import {read_results.__name__} as read
for path in sys.argv[1:]:
    try:
        read(path)
        message = "accepted"
    except InputError as error:
        message = str(error)
    peak_bytes = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
    print(json.dumps([message, peak_bytes]))
"""


def build_gzip_bomb(prefix, filler):
    """Return a gzip file that decompresses to `prefix` followed by 4 GB of `filler`."""
    return gzip.compress(prefix) + gzip.compress(filler * (16 * MB // len(filler))) * 256


def write_workbook_with_last_cell(path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["item_id", "score"])
    workbook.active["XFD1048576"] = 1
    workbook.save(path)


def write_workbook_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", b" " * (80 * MB))


def write_oversized_json(path):
    with path.open("wb") as file:
        file.write(b'[\n{"item_id": "a", "score": 1},\n' * 3000)
        file.truncate(limits.MAX_IN_MEMORY_BYTES + 1)


def write_repeated_text(path):
    """Write a small Parquet file in which every row refers to the same 1 MB dictionary value."""
    output = pa.DictionaryArray.from_arrays(pa.repeat(0, 20_000), ["x" * MB])
    table = pa.table({"item_id": range(20_000), "score": [1] * 20_000, "output": output})
    pq.write_table(table, path, dictionary_pagesize_limit=4 * MB, store_schema=False, write_statistics=False)


def write_unique_keys(path):
    rows = (json.dumps({"item_id": index, "score": 1, f"k{index}": 1}) for index in range(15_000))
    path.write_text("\n".join(rows))


# File name to its writer and a part of the expected error message.
PATHOLOGICAL_FILES = {
    "rows.csv.gz": (
        lambda path: path.write_bytes(build_gzip_bomb(b"item_id,score\n", b"a,1\n")),
        "500 times its size",
    ),
    "line.jsonl.gz": (
        lambda path: path.write_bytes(build_gzip_bomb(b'{"id": 1, "score": 1}\n{"id": "', b"a")),
        "limit",
    ),
    "cell.csv": (
        lambda path: path.write_bytes(b"item_id,score,output\na,1," + b"x" * 17 * MB),
        "longer than 16 MB",
    ),
    "cell.jsonl": (
        lambda path: path.write_text(json.dumps({"id": 1, "score": 1, "output": "x" * 17 * MB})),
        "16 MB",
    ),
    "deep.json": (lambda path: path.write_text("[" * 100_000), "nested more than 200"),
    "deep.jsonl": (
        lambda path: path.write_text('{"id": 1, "score": 1, "a": ' + '{"a": ' * 300 + "1" + "}" * 301),
        "nested",
    ),
    "wide.csv": (lambda path: path.write_text("item_id,score" + ",x" * 30_000), "20,000 columns"),
    "keys.jsonl": (write_unique_keys, "mostly empty"),
    "last_cell.xlsx": (write_workbook_with_last_cell, "20,000,000 cells"),
    "bomb.xlsx": (write_workbook_bomb, "500 times its size"),
    "large.json": (write_oversized_json, "more than 2,000 MB"),
    "repeated.parquet": (write_repeated_text, "repeats its texts"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_pathological_files_are_rejected_in_bounded_memory(tmp_path):
    for name, (write_file, _) in PATHOLOGICAL_FILES.items():
        write_file(tmp_path / name)
    command = [sys.executable, "-c", READER_SCRIPT, *PATHOLOGICAL_FILES]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    for name, line in zip(PATHOLOGICAL_FILES, process.stdout.splitlines(), strict=True):
        message, peak_bytes = json.loads(line)
        _, expected_reason = PATHOLOGICAL_FILES[name]
        assert message.startswith(name) and expected_reason in message, message
        assert peak_bytes < MAX_PEAK_MEMORY_BYTES, name


def test_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs/reference/importing.md").read_text(encoding="utf-8")
    sizes = (
        limits.MAX_STREAMED_BYTES,
        limits.MAX_IN_MEMORY_BYTES,
        limits.COMPRESSION_CHECK_THRESHOLD_BYTES,
        limits.MAX_CELL_BYTES,
        limits.MAX_LINE_BYTES,
    )
    for size in sizes:
        assert f"{size // MB:,} MB" in manual
    for count in (
        limits.MAX_COMPRESSION_RATIO,
        limits.MAX_NESTING_DEPTH,
        limits.MAX_COLUMNS,
        limits.MAX_TABLE_CELLS,
    ):
        assert f"{count:,}" in manual
