"""Snapshots of the public contract: JSON output, options, stored formats, URL parameters and API names.

A new key or name passes; a missing or changed one fails. After an intended change, rewrite the snapshots with
`UPDATE_SNAPSHOTS=1 pytest tests/contract` and review their diff.
"""

import json
import os
from pathlib import Path

import pytest

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"
FLOAT_TOLERANCE = 1e-6
MAX_LINE_LENGTH = 600


@pytest.fixture
def assert_matches_snapshot():
    """Return a function that compares a JSON object with `snapshots/<snapshot_name>.json`."""

    def assert_matches(snapshot_name, actual):
        path = SNAPSHOT_DIRECTORY / f"{snapshot_name}.json"
        if os.environ.get("UPDATE_SNAPSHOTS") == "1":
            path.write_text(format_snapshot(actual) + "\n", encoding="utf-8")
        expected = json.loads(path.read_text(encoding="utf-8"))
        differences = list(find_differences(expected, actual, snapshot_name))
        if differences:
            pytest.fail("\n".join([f"The result differs from {path.name}:", *differences]), pytrace=False)

    return assert_matches


def find_differences(expected, actual, json_path):
    """Yield one line for each value of `expected` that is missing from `actual` or differs from it."""
    match expected, actual:
        case dict(), dict():
            for key, expected_value in expected.items():
                if key in actual:
                    yield from find_differences(expected_value, actual[key], f"{json_path}.{key}")
                else:
                    yield f"{json_path}.{key}: missing"
        case list(), set():
            yield from (f"{json_path}: {name!r} is missing" for name in expected if name not in actual)
        case list(), list() if len(expected) == len(actual):
            for index, expected_value in enumerate(expected):
                yield from find_differences(expected_value, actual[index], f"{json_path}[{index}]")
        case float(), float() if actual == pytest.approx(expected, rel=FLOAT_TOLERANCE, abs=FLOAT_TOLERANCE):
            pass
        case _ if expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
            yield f"{json_path}: expected {expected!r}, got {actual!r}"


def format_snapshot(value, indent=""):
    """Return `value` as JSON, split over lines only where it exceeds MAX_LINE_LENGTH. Sets are sorted."""
    compact_json = json.dumps(value, default=sorted)
    if not isinstance(value, dict | list) or (indent and len(compact_json) <= MAX_LINE_LENGTH):
        return compact_json
    child_indent = indent + " "
    if isinstance(value, dict):
        brackets = "{}"
        entries = [f"{json.dumps(key)}: {format_snapshot(value[key], child_indent)}" for key in value]
    else:
        brackets = "[]"
        entries = [format_snapshot(element, child_indent) for element in value]
    body = ",\n".join(child_indent + entry for entry in entries)
    return f"{brackets[0]}\n{body}\n{indent}{brackets[1]}"
