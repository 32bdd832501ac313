"""Determine which rows of a table are errors or skipped, as opposed to scored results."""

import re

import numpy as np

from evaldash.model.arrays import BoolArray, FloatArray, IntArray
from evaldash.model.formatting import format_count
from evaldash.model.metric import Status
from evaldash.model.read_options import ReadOptions
from evaldash.questions import AmbiguousInputError, Choice
from evaldash.readers import names
from evaldash.readers.numbers import (
    MISSING_VALUES,
    STATUS_KEYWORDS,
    VERDICT_SCORES,
    normalize_keyword,
    parse_flag,
)
from evaldash.readers.tables.column_mapping import MAX_CANDIDATE_COUNT
from evaldash.readers.tables.derived_scores import match_values
from evaldash.readers.tables.table import LoadedTable

_COMPLETED_KEYWORDS = (
    *MISSING_VALUES,
    "completed",
    "complete",
    "done",
    "finished",
    "succeeded",
    "successful",
    "scored",
    "unscored",
    "graded",
    "evaluated",
    "answered",
    "abstained",
    "refused",
)
_AMBIGUOUS_FAILURE_KEYWORDS = ("fail", "failed", "failure")  # either a wrong answer or an error
_NO_ERROR_KEYWORDS = (*MISSING_VALUES, "false", "no", "0", "0.0", "ok", "{}", "[]")
_INFRASTRUCTURE_ERROR = r"(?i)time.?out|timed out|limit|\b[45]\d\d\b|connect|error|exception|^(true|yes|1)$"
_AMBIGUOUS_FAILURE = -1  # a placeholder code until the scores decide
_UNKNOWN_STATUS = -2
_OUTAGE = r"(?i)rate.?limit|quota|\b(429|5\d\d)\b|connect"  # never the fault of the system under test
_SENTINEL_SCORES = (-1, -9, -99, -100, -999, -1000, -9999)
_MESSAGE_PREFIX_LENGTH = 50

_SKIP_FLAG_NAMES = ("skipped", "isskipped")


def parse_statuses(
    table: LoadedTable,
    columns_by_field: dict[str, str],
    scores: FloatArray,
    options: ReadOptions,
    notes: list[str],
) -> IntArray:
    """Return each row's `Status` code, from the status, error and flag columns and from `error_values`.

    Args:
        table: The table to read.
        columns_by_field: The mapped column names.
        scores: The primary scores, which help to tell a wrong answer from an error.
        options: The import options, whose `error_values` and `valid_values` apply.
        notes: Receives notes about which rows count as errors.
    """
    column = columns_by_field.get("status") or columns_by_field.get("error")
    if column is None or table.is_empty(column) or column == columns_by_field.get("score"):
        status: IntArray = np.zeros(len(table), np.int8)
    elif "status" not in columns_by_field:
        status = _to_status(_mark_errors_by_message(table, column, scores, notes))
    elif names.is_field(column, "error"):
        status = _to_status(_mark_messages(table, column))
    else:
        status = _parse_status_column(table, column, scores, options, notes)

    for column in table.columns:
        if column in columns_by_field.values():
            continue
        if names.to_key(names.strip_container(column)) in _SKIP_FLAG_NAMES:
            if table.has_format(column, "(?i)true|false|yes|no|[01]"):
                status[table.parse_column(column, parse_flag, bool)] = Status.SKIPPED
        elif (
            names.is_error_flag(column)
            and not options.get_valid_values(column)
            and _has_flags_or_messages(table, column)
        ):
            is_error = _mark_messages(table, column)
            status[is_error] = Status.ERROR
            if is_error.any():
                notes.append(f"Rows that {column!r} marks count as errors: {is_error.sum():,}.")
    for column in table.columns:
        if error_values := options.get_error_values(column):
            status[match_values(table, column, error_values)] = Status.ERROR
    for entry in options.error_values:
        if "=" in entry and not any(entry.startswith(f"{column}=") for column in table.columns):
            notes.append(f"The error value {entry!r} names no column of this file.")
    return status


def check_sentinel_values(
    table: LoadedTable, column: str, scores: FloatArray, status: IntArray, options: ReadOptions
) -> None:
    """Raise a question if the only negative score in `column` is one that scripts write for a failure."""
    rows = np.flatnonzero(scores < 0)
    rows = rows[status[rows] == Status.OK.value]
    if not rows.size or scores[rows[0]] not in _SENTINEL_SCORES or np.ptp(scores[rows]):
        return
    if match_values(table, column, options.get_valid_values(column, is_score_column=True))[rows[0]]:
        return
    first_row = int(rows[0])
    text = table.get_text(column)[first_row].strip()
    choices = [
        Choice(
            label="An error, such as a failed judgement", examples=[text], arguments={"error_values": [text]}
        ),
        Choice(label="A score", examples=table.sample_values(column), arguments={"valid_values": [text]}),
    ]
    question = f"It is the only negative value, in {format_count(len(rows), 'row')}. What does it mean?"
    raise table.build_cell_question("error_values", first_row, column, question, choices)


def _to_status(is_error: BoolArray) -> IntArray:
    return np.asarray(np.where(is_error, Status.ERROR.value, Status.OK.value), np.int8)


def _has_flags_or_messages(table: LoadedTable, column: str) -> bool:
    """Return whether `column` is not a measurement or a setting, such as a timeout in seconds."""
    return table.has_format(column, r"(?s)[01](\.0)?|.*[^\d.,e-].*")


def _mark_messages(table: LoadedTable, column: str) -> BoolArray:
    return table.parse_column(
        column, lambda text: normalize_keyword(text[:_MESSAGE_PREFIX_LENGTH]) not in _NO_ERROR_KEYWORDS, bool
    )


def _mark_errors_by_message(
    table: LoadedTable, column: str, scores: FloatArray, notes: list[str]
) -> BoolArray:
    """Return a mask of the errors in a table that has an error column and no status column."""
    has_score = ~np.isnan(scores)
    is_assertion = table.parse_column(
        column, lambda text: "assert" in text[:_MESSAGE_PREFIX_LENGTH].lower(), bool
    )
    is_error = _mark_messages(table, column) & ~(
        is_assertion & has_score
    )  # a failed assertion is a wrong answer
    error_scores = scores[is_error & has_score]
    if not error_scores.size:
        return is_error

    # A placeholder is one constant. Scores that vary came from the grader.
    if np.ptp(error_scores):
        is_outage = table.parse_column(column, lambda text: bool(re.search(_OUTAGE, text)), bool)
        is_graded = is_error & has_score & ~(is_outage & (scores == np.nanmin(scores)))
        if is_graded.any():
            notes.append(f"Rows that were graded despite a message in {column!r} count: {is_graded.sum():,}.")
        return np.asarray(is_error & ~is_graded)

    messages = table.get_text(column).take(is_error & has_score).get_distinct_values()
    explains_all_failures = np.array_equal(is_error, scores == 0)
    has_unscored_errors = len(error_scores) < is_error.sum()
    if (explains_all_failures or has_unscored_errors) and not all(
        re.search(_INFRASTRUCTURE_ERROR, text) for text in messages
    ):
        raise AmbiguousInputError(
            "error_values",
            f"{table.name}: rows that score {error_scores[0]:g} have a message in {column!r}. What are they?",
            [
                Choice(label="Errors", examples=messages, arguments={"map": {"status": column}}),
                Choice(label="Graded results", examples=messages, arguments={"map": {"explanation": column}}),
            ],
        )
    return is_error


def _parse_status_column(
    table: LoadedTable, column: str, scores: FloatArray, options: ReadOptions, notes: list[str]
) -> IntArray:
    """Return each row's `Status` code from the status `column`."""
    status = table.parse_column(column, _parse_status, np.int8)
    for values, code in (
        (options.get_valid_values(column), Status.OK),
        (options.get_error_values(column), Status.ERROR),
    ):
        if values:
            status[match_values(table, column, values)] = code
    if (status == _UNKNOWN_STATUS).any():
        raise _build_status_question(table, column, status == _UNKNOWN_STATUS)

    is_failed = status == _AMBIGUOUS_FAILURE
    if is_failed.any():
        # "Failed" means an error if a row that did not fail scores as low as the lowest failed row.
        keywords = map(normalize_keyword, table.get_text(column).get_distinct_values())
        ok_scores = scores[status == Status.OK.value]
        is_verdict_column = (
            not {"pass", "passed"}.isdisjoint(keywords)
            or not (ok_scores <= np.fmin.reduce(scores[is_failed])).any()
        )
        is_error = is_failed & np.isnan(scores) if is_verdict_column else is_failed
        status[is_failed] = Status.OK
        status[is_error] = Status.ERROR
        if is_error.any():
            notes.append(f"Rows that {column!r} calls failed count as errors: {is_error.sum():,}.")
    return status


def _parse_status(text: str) -> int:
    """Return the `Status` code for `text`, `_AMBIGUOUS_FAILURE` or `_UNKNOWN_STATUS`."""
    keyword = normalize_keyword(text)
    if keyword in _AMBIGUOUS_FAILURE_KEYWORDS:
        return _AMBIGUOUS_FAILURE
    if keyword in _COMPLETED_KEYWORDS or keyword in VERDICT_SCORES or re.fullmatch(r"2\d\d", keyword):
        return Status.OK
    if keyword in STATUS_KEYWORDS or re.fullmatch(r"[45]\d\d|.*error|error\W.*", keyword):
        return STATUS_KEYWORDS.get(keyword, Status.ERROR)
    return _UNKNOWN_STATUS


def _build_status_question(table: LoadedTable, column: str, is_unknown: BoolArray) -> AmbiguousInputError:
    values = table.get_text(column).normalized.take(is_unknown).get_distinct_values()
    entries = [f"{column}={value}" for value in values]
    if len(values) > MAX_CANDIDATE_COUNT:
        choices = [
            Choice(label="None: the column is a label", examples=values, arguments={"map": {"status": ""}})
        ]
    else:
        choices = [
            Choice(label="None: these rows are scored", examples=values, arguments={"valid_values": entries})
        ]
        for value, entry in zip(values, entries, strict=True):
            other_entries = [other for other in entries if other != entry]
            choices.append(
                Choice(label=value, arguments={"error_values": [entry], "valid_values": other_entries})
            )
        if len(values) > 1:
            choices.append(Choice(label="All of them", examples=values, arguments={"error_values": entries}))
    question = "Which of the column's unknown statuses mean an error?"
    return table.build_cell_question("error_values", int(is_unknown.argmax()), column, question, choices)
