"""Tests that every file format gives the same run, and that a corrupt file raises only `InputError`."""

import csv
import gzip
import io
import json
import random
import sys
import unicodedata
from datetime import date

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from evaldash.errors import InputError
from evaldash.readers.reading import read_results
from evaldash.readers.source import Source
from evaldash.readers.tables import delimited
from tests.readers.reading_helpers import (
    get_choice_arguments,
    get_read_error,
    get_scores,
    read_content,
    read_single_run,
)

ROWS = [
    {"item_id": item, "date": "2026-03-17", "bucket": bucket, "input": text, "score": score}
    for item, bucket, text, score in [
        ("001", "café", 'Où est "la" gare, s’il vous plaît ?', 1),
        ("q2", "café", "Zwei Zeilen:\nschöne Grüße", 0.5),
        ("q3", "math", "2; 3", 0),
    ]
]


def to_csv_text(rows, **dialect):
    buffer = io.StringIO(newline="")
    writer = csv.DictWriter(buffer, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue()


def build_workbook(**sheets):
    book = openpyxl.Workbook()
    buffer = io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def to_sheet_rows(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def to_parquet_bytes(rows):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


WRITERS = {
    "r.csv": lambda rows: to_csv_text(rows).encode(),
    "r.tsv": lambda rows: to_csv_text(rows, delimiter="\t", quoting=csv.QUOTE_ALL).encode(),
    "r.csv.gz": lambda rows: gzip.compress(to_csv_text(rows).encode(), mtime=0),
    "r.jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows).encode(),
    "r.json": lambda rows: json.dumps({"results": rows}, indent=1).encode(),
    "r.parquet": to_parquet_bytes,
}
FILES = {name: write(ROWS) for name, write in WRITERS.items()} | {
    "r.xlsx": build_workbook(results=to_sheet_rows(ROWS))
}
CSV_TEXT = to_csv_text(ROWS)
VARIANTS = {
    "bom": CSV_TEXT.encode("utf-8-sig"),
    "utf-16": to_csv_text(ROWS, delimiter="\t").encode("utf-16"),
    "cp1252 and decimal commas": to_csv_text(ROWS, delimiter=";").replace("0.5", "0,5").encode("cp1252"),
    "titles": f"Nightly results\nModel:,small\n\n{CSV_TEXT},,,,\n\n".encode(),
    "sep line": f"sep=;\n{to_csv_text(ROWS, delimiter=';')}".encode(),
    "worded header": CSV_TEXT.replace(
        "item_id,date,bucket,input", "Item ID, Date,CATEGORY,Question"
    ).encode(),
    "index": pd.DataFrame(ROWS).to_csv().encode(),
    "fenced": b"```jsonl\n// tonight\n" + FILES["r.jsonl"] + b"```\n",
    "later sheet": build_workbook(
        notes=[["About"]], r=[["Title"], [], *to_sheet_rows([r | {"date": date(2026, 3, 17)} for r in ROWS])]
    ),
    "pandas": pd.DataFrame(ROWS)
    .astype({"bucket": "category", "date": "datetime64[ns]"})
    .set_index("item_id"),
    "arrow": pa.Table.from_pylist(ROWS),
    "dicts": ROWS,
    "upload": io.BytesIO(FILES["r.csv"]),
}


@pytest.mark.parametrize("name", [*FILES, *VARIANTS])
def test_format_is_detected_from_content(name):
    run = read_single_run((FILES | VARIANTS)[name], "unnamed")
    assert get_scores(run) == {"001": 1, "q2": 0.5, "q3": 0}
    assert run.get_column("input").to_pylist() == [row["input"] for row in ROWS]
    assert run.info.content_hash == read_single_run(FILES["r.csv"]).info.content_hash


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(FILES["r.csv.gz"]))))
    assert [(run.info.run_id, run.info.score) for run in read_results("-").runs] == [("stdin", 0.5)]


def test_pandas_series_and_pivot_are_read():
    assert get_scores(read_single_run(pd.Series({"a": 1, "b": 0}))) == {"a": 1, "b": 0}
    long_frame = pd.DataFrame({"run": [1, 2], "item_id": ["a", "a"], "score": [1, 0]})
    assert [
        run.info.score for run in read_content(long_frame.pivot(index="item_id", columns="run")).runs
    ] == [
        1,
        0,
    ]


def test_multiple_result_sheets_require_sheet_option():
    book = build_workbook(monday=to_sheet_rows(ROWS), tuesday=to_sheet_rows(ROWS[:1]))
    assert get_choice_arguments(book, "r.xlsx") == [{"sheet": "monday"}, {"sheet": "tuesday"}]
    assert read_single_run(book, "r.xlsx", sheet="tuesday").info.n_items == 1


def test_formula_error_is_unscored_and_noted():
    actual = read_content(
        build_workbook(r=[["id", "score"], ["a", 1], ["b", "#DIV/0!"], ["c", "=1+0"]]), "r.xlsx"
    )
    assert get_scores(actual.runs[0]) == {"a": 1, "b": "unscored", "c": "unscored"}
    assert actual.notes[0].endswith("count as empty: 2.")


@pytest.mark.parametrize("block_bytes", [64, 2**22])
def test_stray_quotes_never_merge_rows_at_any_block_size(monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    rows = [f'q{index},"line\n{index}",1' for index in range(40)]
    assert (
        read_single_run("\n".join(["id,output,score", *rows, 'x,5" nail,0', 'y,6" nail,0'])).info.n_items
        == 42
    )
    assert "line 82" in get_read_error("\n".join(["id,output,score", *rows, 'x,"open,0', 'y,"shut",0']))
    assert "line 82: 2 cells; expected 3" in get_read_error("\n".join(["id,output,score", *rows, "x,cut"]))


TEXTS = st.text(st.characters(codec="utf-8"), max_size=12) | st.sampled_from(
    [
        "NA",
        "null",
        "1.10",
        "1e5",
        "=1+1",
        "'",
        '"',
        "a,b",
        "a;b\tc",
        "\r",
        "\\",
        "{",
        "sum",
        "score",
        "```",
        "-",
    ]
)


def is_normalized_id(text):
    """Return whether `text` is unchanged by the trimming and NFC normalization that ids undergo."""
    return text and text == text.strip().strip("\0\u200b\ufeff") and unicodedata.is_normalized("NFC", text)


# A final row with one of these ids is a total by design. Hypothesis draws them from constants in the source.
TOTAL_IDS = ("total", "totals", "average", "avg")
ITEM_IDS = TEXTS.filter(lambda text: is_normalized_id(text) and text.lower() not in TOTAL_IDS)


@settings(derandomize=True, phases=[Phase.generate], max_examples=40, deadline=None, database=None)
@given(st.dictionaries(ITEM_IDS, st.tuples(TEXTS, st.floats(-1e9, 1e9)), min_size=1, max_size=6))
@pytest.mark.parametrize("name", WRITERS)
def test_unusual_ids_texts_and_scores_round_trip(name, items):
    rows = [{"item_id": item, "output": text, "score": score} for item, (text, score) in items.items()]
    run = read_single_run(WRITERS[name](rows), name)
    outputs = run.get_column("output").to_pylist() if run.has_column("output") else [None] * len(items)
    actual = zip(run.items.ids.to_pylist(), outputs, run.scores["score"].value, strict=True)
    assert {item: (text or "", score) for item, text, score in actual} == items


def try_read_scores(content, name):
    """Return the scores of each run, or None if reading raises an `InputError` that names the file."""
    try:
        return [get_scores(run) for run in read_content(content, name).runs]
    except InputError as error:
        assert name in str(error)
        return None


@pytest.mark.parametrize("name", FILES)
def test_truncated_file_is_rejected_unless_it_ends_at_row_boundary(name):
    content = FILES[name]
    expected = try_read_scores(content, name)
    for end in range(0, len(content), len(content) // 150 + 1):
        actual = try_read_scores(content[:end], name)
        if actual not in (None, expected):
            # Line-based formats have no end marker, and neither has an unquoted last cell.
            last_line = content[:end].splitlines()[-1]
            assert name in ("r.csv", "r.tsv", "r.jsonl")
            assert last_line in content.splitlines() or name != "r.jsonl"
            assert list(actual[0].items())[:-1] == list(expected[0].items())[: len(actual[0]) - 1]


@pytest.mark.parametrize("name", FILES)
def test_corrupt_file_is_read_or_rejected_with_its_name(name):
    rng = random.Random(1)
    rejected_count = 0
    for _ in range(120):
        content = bytearray(FILES[name])
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(content))
            content[offset : offset + rng.randint(0, 3)] = rng.choice(
                [b"", b'"', b",", b"\n", b"{", b"]", rng.randbytes(2)]
            )
        rejected_count += try_read_scores(bytes(content), name) is None
    assert rejected_count > 30


UNUSUAL_TEXTS = [
    "é",
    "’",
    "Ã©²",
    "\x1b[31mFAIL\x1b[0m",
    "\x1b$B",
    "\x01\x02" * 40,
    '<meta charset="cp1252">é',
]


@pytest.mark.parametrize("text", UNUSUAL_TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_cell_text_does_not_affect_encoding_detection(text, encoding):
    content = to_csv_text([{"item_id": "a", "output": text, "score": 1}]).encode(encoding)
    assert read_single_run(content).get_column("output").to_pylist() == [text]


@settings(derandomize=True, phases=[Phase.generate], max_examples=300, deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8")))
def test_valid_utf8_is_never_recoded(text):
    assert Source.from_bytes("r.csv", text.encode()).as_utf8(None).recoded_from is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_character_spanning_end_of_encoding_sample_is_decoded(monkeypatch, encoding):
    for size in range(60, 100, 4):
        monkeypatch.setattr("evaldash.readers.source.LONG_HEAD_BYTES", size)
        content = f"item_id,score,output\na,1,{'😀' * 40}\n".encode(encoding)
        assert read_single_run(content).get_column("output").to_pylist() == ["😀" * 40]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_bom_suggests_encoding_option(encoding):
    assert f"--encoding {encoding}" in get_read_error(CSV_TEXT.encode(encoding))
    assert read_single_run(CSV_TEXT.encode(encoding), encoding=encoding).info.n_items == 3
