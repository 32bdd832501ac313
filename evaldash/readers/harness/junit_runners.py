"""Corrections for test runners whose JUnit reports misstate the outcomes of their tests."""

import re
from collections import defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from msgspec import structs

from evaldash.model.formatting import format_count
from evaldash.readers.harness import notes
from evaldash.readers.harness.records import HarnessRun, Record

PASS_METRIC = "pass"

_GO_TEST_NAME = re.compile(r"(Test|Fuzz|Example|Benchmark)\w*/")
_SUBTEST_SUMMARY = re.compile(r"contains (\d+) failed subtests?")
_MAX_SUBTESTS = 100_000  # Bounds the rows that a suite's `tests` attribute can create.
_SUBMILLISECOND_TIME = re.compile(r"\d+\.\d{4}")


def correct_suite(root: Element, suite: Element, records: list[Record], run: HarnessRun) -> list[Record]:
    """Return the corrected `records`, one per named test case of `suite`, and add any notes to `run`."""
    cases = [case for case in suite.findall("testcase") if case.get("name")]
    if suite.get("name") == "pytest" or root.get("name") == "pytest tests":
        _mark_rerun_attempts(records)
        run.notes += _describe_possible_early_exit(records)
        return _expand_subtests(suite, cases, records, run)
    if root.get("name") == "jest tests":
        run.notes += _mark_jest_todos(suite, records)
    return _drop_go_parents(cases, records)


def mark_vitest_bail(root: Element, run: HarnessRun) -> None:
    """Mark as skipped the tests that Vitest cancelled after a failure, which it writes as 0 s passes."""
    if root.get("name") != "vitest tests" or root.find(".//failure") is None:
        return
    # Older releases measure whole milliseconds, so a test that ran can take 0 s too.
    if not any(_SUBMILLISECOND_TIME.match(case.get("time", "")) for case in root.iter("testcase")):
        return
    cancelled_records = _list_zero_time_passes(run.records)
    for record in cancelled_records:
        _mark_skipped(record, "The test never ran.")
    if cancelled_records:
        run.finished = False
        test_count = format_count(len(cancelled_records), "test")
        run.notes += notes.describe_unfinished(f"Vitest stopped before it ran {test_count}")


def _mark_skipped(record: Record, reason: str) -> None:
    record.status = "skipped"
    record.error = reason
    record.scores[PASS_METRIC] = None


def _list_zero_time_passes(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record.scores[PASS_METRIC] and record.scores.get("latency") == 0]


def _get_declared_count(suite: Element) -> int | None:
    text = suite.get("tests", "")
    return int(text) if text.isdecimal() else None


def _mark_rerun_attempts(records: list[Record]) -> None:
    """Mark as skipped the failed attempts that pytest-rerunfailures writes as empty, passing cases."""
    last_records = {record.item_id: record for record in records}
    for record in records:
        if record is not last_records[record.item_id] and record.scores[PASS_METRIC] == 1:
            _mark_skipped(record, "This try failed, and the test was run again.")


def _describe_possible_early_exit(records: list[Record]) -> list[str]:
    """Return a note if the only failure is the last test. A report does not record `pytest -x`."""
    failed_indices = [index for index, record in enumerate(records) if _has_failed(record)]
    if len(records) < 2 or failed_indices != [len(records) - 1]:
        return []
    return [
        "The report ends at its first failure. If pytest ran with -x or --maxfail, the remaining tests are "
        "missing, which only a comparison with a baseline can detect."
    ]


def _expand_subtests(
    suite: Element, cases: list[Element], records: list[Record], run: HarnessRun
) -> list[Record]:
    """Return `records`, with a repeat per subtest if the suite has one test.

    pytest names no subtest, and counts those that passed only in the suite's total.
    """
    failed_count = sum(
        int(match[1])
        for failure in suite.iterfind("testcase/failure")
        if (match := _SUBTEST_SUMMARY.fullmatch(failure.get("message", "")))
    )
    if not failed_count:
        return records
    subtest_count = (_get_declared_count(suite) or 0) - 1 - len(suite.findall("testcase/skipped"))
    if len(cases) > 1 or records[0].status != "ok" or not failed_count <= subtest_count <= _MAX_SUBTESTS:
        run.notes.append(
            f"{format_count(failed_count, 'subtest')} failed. The report does not say which tests own the "
            "passed subtests, so a test with a failed subtest scores 0. "
            "Use `parametrize` for one item per case."
        )
        return records
    run.notes.append(
        f"{subtest_count - failed_count:,} of {subtest_count:,} subtests passed. The report does not name "
        "them, so they are repeats of their test. Use `parametrize` for one item per case."
    )
    (failed_record,) = records
    passed_record = structs.replace(
        failed_record, scores={**failed_record.scores, PASS_METRIC: 1.0}, explanation=None
    )
    return [failed_record] * failed_count + [passed_record] * (subtest_count - failed_count)


def _mark_jest_todos(suite: Element, records: list[Record]) -> list[str]:
    """Mark as skipped the `test.todo` cases: 0 s passes that jest-junit leaves out of the suite's total."""
    declared_count = _get_declared_count(suite)
    if declared_count is None or declared_count >= len(records):
        return []
    todo_count = len(records) - declared_count
    candidates = _list_zero_time_passes(records)
    for record in candidates:
        _mark_skipped(record, "The test is a todo.")
    if len(candidates) <= todo_count:
        return []
    return [
        f"In {suite.get('name')!r}, {len(candidates):,} tests took 0 s, and the report does not say which "
        f"{todo_count:,} of them are todo. All of them are skipped."
    ]


def _drop_go_parents(cases: list[Element], records: list[Record]) -> list[Record]:
    """Return `records` without the Go tests whose outcome only repeats that of their subtests."""
    subtests: dict[str, list[Record]] = defaultdict(list)  # by the item id of each ancestor
    for case, record in zip(cases, records, strict=True):
        name = case.get("name", "")
        if _GO_TEST_NAME.match(name):
            for separator in re.finditer("/", name):
                subtests[record.item_id.removesuffix(name[separator.start() :])].append(record)

    def is_redundant(record: Record) -> bool:
        children = subtests.get(record.item_id)
        return bool(children and (not _has_failed(record) or any(map(_has_failed, children))))

    return [record for record in records if not is_redundant(record)]


def _has_failed(record: Record) -> bool:
    return record.scores[PASS_METRIC] == 0 or record.status == "error"
