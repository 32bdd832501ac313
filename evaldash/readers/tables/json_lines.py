"""Read JSON Lines with one result per line, streaming it in blocks."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from evaldash.errors import InputError
from evaldash.model.read_options import ReadOptions
from evaldash.readers import limits, names
from evaldash.readers.source import UTF8_BOM, Source, parse_json
from evaldash.readers.tables.objects import build_batch
from evaldash.readers.tables.table import Batch, RawTable

_BLOCK_BYTES = 4 * limits.MB
_IGNORED_LINE = re.compile(rb"\s*(```\w*\s*|//.*)?")  # a blank line, a Markdown code fence or a comment
# Numbers in these fields are compared as text, so 1.10 must not become 1.1.
_VERBATIM_FIELDS = (
    "item_id",
    "run_id",
    "suite",
    "system",
    "bucket",
    "cluster",
    "model",
    "commit",
    "expected",
)


class DuplicateKeyDetector:
    """Records the keys that occur twice in one JSON object with different values."""

    def __init__(self) -> None:
        self.duplicate_keys: list[str] = []

    def build_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """Return `pairs` as a dict. This is an `object_pairs_hook` for `json.loads`."""
        node = dict(pairs)
        if len(node) < len(pairs):
            self.duplicate_keys += [
                key for key, value in pairs if node[key] is not value and node[key] != value
            ]
        return node

    def raise_for_duplicates(self, location: str) -> None:
        """Raise `InputError`, with the prefix `location`, if a duplicate key was recorded."""
        if self.duplicate_keys:
            raise InputError(
                f"{location}: an object has the key {self.duplicate_keys[0]!r} twice; expected it once."
            )


def read_json_lines(source: Source, options: ReadOptions) -> RawTable:
    """Open JSON Lines as a table with one row per line.

    Args:
        source: The UTF-8 file.
        options: The import options, which determine the keys whose numbers are read verbatim.
    """

    def read_batches() -> Iterator[Batch]:
        for first_line, lines in _read_blocks(source):
            records = _parse_lines(lines, source.name, first_line)
            batch = build_batch(records, source.name)  # enforces the limits before the recursion below
            _check_duplicate_keys(lines, records, source.name, first_line)
            if has_float_identifiers(records, options):
                records = _parse_lines(lines, source.name, first_line, parse_float=str)
                batch = build_batch(records, source.name)
            yield batch

    def locate_row(row: int) -> str:
        line_numbers = (
            line_number
            for first_line, lines in _read_blocks(source)
            for line_number, _ in _enumerate_data_lines(lines, first_line)
        )
        return f"line {next(islice(line_numbers, row, None))}"

    return RawTable(name=source.name, format="JSON Lines", read_batches=read_batches, locate_row=locate_row)


def parse_json_lines(source: Source, **decoder_options: Any) -> list[dict[str, Any]]:
    """Return all objects in `source`, passing `decoder_options` to `json.loads`."""
    lines = source.data.removeprefix(UTF8_BOM).splitlines()
    return _parse_lines(lines, source.name, first_line=1, **decoder_options)


def has_float_identifiers(records: Sequence[dict[str, Any]], options: ReadOptions) -> bool:
    """Return whether a value in `records` that must be read verbatim, such as the id 1.10, is a float."""
    mapped_keys = {
        names.to_key(component)
        for field in _VERBATIM_FIELDS
        for component in re.split("[+.]", options.map.get(field, ""))
    }
    for key in set(chain.from_iterable(records)):
        is_verbatim = names.is_field(key, *_VERBATIM_FIELDS) or names.to_key(key) in mapped_keys
        if not is_verbatim and not names.is_container(key):
            continue
        values = [record.get(key) for record in records]
        if is_verbatim and float in set(map(type, values)):
            return True
        if has_float_identifiers([value for value in values if type(value) is dict], options):
            return True
    return False


def _check_duplicate_keys(
    lines: list[bytes], records: Sequence[dict[str, Any]], source_name: str, first_line: int
) -> None:
    """Raise `InputError` if one of `lines`, which were parsed as `records`, repeats a key."""
    block = b"".join(lines)
    # Each key ends in a quote and a colon. If these are no more than the parsed keys, none was lost.
    if block.count(b'":') + block.count(b'" :') == sum(map(len, records)):
        return
    detector = DuplicateKeyDetector()
    _parse_lines(lines, source_name, first_line, object_pairs_hook=detector.build_object)
    if not detector.duplicate_keys:
        return
    for line_number, line in _enumerate_data_lines(lines, first_line):
        detector = DuplicateKeyDetector()
        parse_json(line, source_name, object_pairs_hook=detector.build_object)
        detector.raise_for_duplicates(f"{source_name}, line {line_number}")


def _read_blocks(source: Source) -> Iterator[tuple[int, list[bytes]]]:
    """Yield blocks of complete lines, each with the number of its first line."""
    first_line = 1
    with source.open_stream() as file:
        while block := file.read(_BLOCK_BYTES):
            rest_of_line = file.readline(limits.MAX_LINE_BYTES)
            lines = (block + rest_of_line).removeprefix(UTF8_BOM).splitlines()
            if len(rest_of_line) == limits.MAX_LINE_BYTES:
                raise limits.build_line_size_error(f"{source.name}, line {first_line + len(lines) - 1}")
            yield first_line, lines
            first_line += len(lines)


def _enumerate_data_lines(lines: list[bytes], first_line: int) -> Iterator[tuple[int, bytes]]:
    for line_number, line in enumerate(lines, first_line):
        if not _IGNORED_LINE.fullmatch(line):
            yield line_number, line


def _parse_lines(
    lines: list[bytes], source_name: str, first_line: int, **decoder_options: Any
) -> list[dict[str, Any]]:
    # Parsing the lines as one array takes a third of the time.
    try:
        records: list[Any] = parse_json(b"[" + b",\n".join(lines) + b"]", source_name, **decoder_options)
        if len(records) == len(lines) and set(map(type, records)) == {dict}:
            return records
    except InputError:
        pass  # the loop below skips ignored lines, and reports the number of an invalid one

    records = []
    for line_number, line in _enumerate_data_lines(lines, first_line):
        record = parse_json(line, source_name, line_number, **decoder_options)
        if not isinstance(record, dict):
            raise InputError(
                f"{source_name}, line {line_number}: expected a JSON object, as on the other lines."
            )
        records.append(record)
    return records
