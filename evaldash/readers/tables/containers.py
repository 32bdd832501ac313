"""Detect a table's file format from its content, and open it with that format's reader."""

import re
from typing import Any

from evaldash.errors import InputError
from evaldash.model.read_options import ReadOptions
from evaldash.readers import limits, names
from evaldash.readers.source import DATA_SUFFIXES, LONG_HEAD_BYTES, Source, UnrecognizedFileError, parse_json
from evaldash.readers.tables.table import RawTable
lazy from evaldash.readers.tables.delimited import read_delimited
lazy from evaldash.readers.tables.frames import read_parquet
lazy from evaldash.readers.tables.json_document import read_json_document
lazy from evaldash.readers.tables.json_lines import read_json_lines
lazy from evaldash.readers.tables.json_shapes import has_nested_rows
lazy from evaldash.readers.tables.workbook import read_workbook

_ZIP_MAGIC = b"PK\x03\x04"
_PARQUET_MAGIC = b"PAR1"
_LEGACY_OFFICE_MAGIC = b"\xd0\xcf\x11\xe0"
_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
_UTF16_WITHOUT_BOM = re.compile(rb"\0?(?:[\t -~]\0){4}")
_BINARY_CONTENT = re.compile(rb"[\x00-\x08].*\x00\x00", re.DOTALL)
_BINARY_SCAN_BYTES = 1000

# The start of an object or an array, after an optional byte order mark, code fence and comments.
_JSON_START = re.compile(
    rb'(\xef\xbb\xbf)?\s*(```\w*\s+|//.*\s+)*(?P<json>\{\s*("|\}|//|/\*|$)|\[\s*([\[{\]]|$))'
)
_JSON_KEY = re.compile(rb'"([^"\n]{1,40})"\s*:')
_JSON_COMMENT = re.compile(rb"(?m)(^|\s)(//|/\*)")


def is_text_file(source: Source) -> bool:
    """Return whether `source` is text whose encoding must be detected. XML declares its encoding."""
    if source.head.startswith((_ZIP_MAGIC, _PARQUET_MAGIC, _LEGACY_OFFICE_MAGIC, b"<")):
        return False
    return source.head.startswith(_UTF16_BOMS) or not _BINARY_CONTENT.search(source.head[:_BINARY_SCAN_BYTES])


def open_table(source: Source, options: ReadOptions) -> RawTable:
    """Open a file as a table.

    Args:
        source: The file. If it is text, it must be UTF-8.
        options: The import options.

    Raises:
        InputError: The file is empty, corrupt or in an unsupported format.
    """
    head = source.head
    if head.startswith(_PARQUET_MAGIC):
        return read_parquet(source)
    if _is_workbook(source):
        return read_workbook(source, options)
    if head.startswith(_LEGACY_OFFICE_MAGIC):
        raise UnrecognizedFileError("it is an old or password-protected Office file; save it as .xlsx or CSV")
    if not head.strip():
        raise source.build_read_error("is empty")
    if _UTF16_WITHOUT_BOM.match(head):
        encoding = "utf-16-le" if head[0] else "utf-16-be"
        raise source.build_read_error(
            f"looks like UTF-16 with no byte order mark; if so, pass --encoding {encoding}"
        )
    if not is_text_file(source) or (source.suffix in (".parquet", ".xlsx") and b"\0" in head):
        raise source.build_read_error("is corrupt, or is not in a supported format")
    if match := _JSON_START.match(head):
        return _open_json(source, match.start("json"), options)
    return read_delimited(source, options)


def _is_workbook(source: Source) -> bool:
    if not source.head.startswith(_ZIP_MAGIC):
        return False
    return source.suffix == ".xlsx" or b"xl/" in source.head or b"[Content_Types]" in source.head


def _open_json(source: Source, json_offset: int, options: ReadOptions) -> RawTable:
    first_record = _parse_first_json_line(source, json_offset)
    if first_record is not None:
        if has_nested_rows(first_record, source.name, options):
            return read_json_document(source, options, is_json_lines=True)
        return read_json_lines(source, options)
    try:
        return read_json_document(source, options)
    except InputError:
        if _is_config_file(source) and not _is_valid_json(source):
            raise UnrecognizedFileError("it is not valid JSON, and has no score key") from None
        raise


def _is_valid_json(source: Source) -> bool:
    try:
        parse_json(source.data, source.name)
    except InputError:
        return False
    return True


def _is_config_file(source: Source) -> bool:
    """Return whether a JSON-like file has comments or a non-data suffix, and has no score key."""
    if source.suffix in ("", *DATA_SUFFIXES) and not _JSON_COMMENT.search(source.head):
        return False
    keys = (key.decode(errors="replace") for key in _JSON_KEY.findall(source.head))
    return not any(names.is_field(key, "score") for key in keys)


def _parse_first_json_line(source: Source, json_offset: int) -> Any:
    """Return the first object of a JSON Lines file, or None if `source` is a single JSON document.

    If the suffix is that of JSON Lines and the first line is invalid, the result is an empty object.
    """
    if not source.head.startswith(b"{", json_offset):
        return None
    lines = source.head[json_offset:].splitlines()
    if len(lines) <= 2:  # the lines may be longer than `head`
        with source.open_stream() as file:
            start = file.readline(json_offset + limits.MAX_LINE_BYTES) + file.read(LONG_HEAD_BYTES)
        lines = start[json_offset:].splitlines()
    first_line, *other_lines = lines
    if not any(line.strip() for line in other_lines):
        return None
    try:
        return parse_json(first_line, source.name)
    except InputError:
        is_json_lines = source.suffix in (".jsonl", ".ndjson") and first_line.strip() != b"{"
        return {} if is_json_lines else None
