"""Reader for promptfoo's JSON (versions 2 and 3), JSON Lines and CSV output.

The output is a matrix with a row per test and a column per provider and prompt. Every column becomes a run.
Tests have no ids, so an item's id is derived from the test's description and variables.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from evaldash.model.graders import Grader
from evaldash.model.metric import RESOURCE_METRICS
from evaldash.model.redaction import REDACTED, redact_text
from evaldash.model.run import TEXT_COLUMNS
from evaldash.readers.harness import detection, ids, notes, parsing, promptfoo_assertions, score_table
from evaldash.readers.harness.graders import GraderCollector
from evaldash.readers.harness.metadata import (
    extract_labels,
    find_bucket,
    is_sensitive_key,
)
from evaldash.readers.harness.parsing import (
    ErrorContext,
    LocatedValue,
    join_lines,
    parse_name,
    parse_number,
    to_text,
)
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import Source, UnrecognizedFileError

_PRIMARY = "pass"
_FAILURE_REASON_ERROR = 2  # A failed assertion is 1.
_MIN_SECRET_CHARS = 6  # A shorter value, such as "on", would be removed from ordinary words.
_PROMPT_LABEL = re.compile(r"[\w .:/-]{1,48}")

_CSV_COLUMN_HEADER = re.compile(r"\[(?P<provider>.+?)\] (?P<prompt>.*)", re.DOTALL)
_CSV_COMPACT_CELL = re.compile(
    r"\[(?P<status>PASS|FAIL|ERROR)\](?: \((?P<scores>[^\n]*)\))?\s*(?P<body>.*)", re.DOTALL
)
_CSV_REASON_SEPARATOR = re.compile(r"\n\n(?:Pass |Fail )?Reason: ")
_CSV_FORMULA_ESCAPE = re.compile(r"^'(?=[=+\-@\t\r])")
_PANDAS_INDEX_COLUMNS = ("", "Unnamed: 0")


class _MatrixCell(Struct, frozen=True, kw_only=True):
    """The result of one test in one column."""

    column_index: int
    provider: str
    prompt: str
    description: str | None
    variables: Mapping[str, Any]
    assertions: str | None = None
    graders: Sequence[tuple[Grader, list[str], bool]] = ()  # As `iter_graders` yields them.
    record: Record  # Its `item_id` is assigned by `_split_into_runs`.


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return a run for every provider and prompt in the promptfoo output `source`."""
    if detection.detect_format(source) is detection.PROMPTFOO_CSV:
        return _read_csv(source)
    if parsing.is_json_lines(source, "promptIdx"):
        return _read_json_lines(source)
    return _read_json_document(source)


def _read_json_lines(source: Source) -> list[HarnessRun]:
    # Some versions append to the file, so a repeated matrix position starts another evaluation.
    evaluations: list[dict[tuple[int, int], LocatedValue]] = [{}]
    for location, row in parsing.iter_json_lines(source):
        with ErrorContext(location):
            position = int(row["testIdx"]), int(row["promptIdx"])
        if position in evaluations[-1]:
            evaluations.append({})
        evaluations[-1][position] = location, row
    runs = []
    for number, rows in enumerate(evaluations, 1):
        stem = source.stem if number == 1 else f"{source.stem}-{number}"
        runs += _read_json_rows(rows.values(), HarnessRun(primary=_PRIMARY, stem=stem))
    return runs


def _read_json_document(source: Source) -> list[HarnessRun]:
    document = source.json
    results = document["results"]
    config = document.get("config") or {}
    rows = list(parsing.iter_array(f"{source.name}, results.results", results["results"]))
    if not rows:
        raise UnrecognizedFileError("a promptfoo evaluation with no results")
    result_count = sum(results["stats"].get(outcome) or 0 for outcome in ("successes", "failures", "errors"))
    unfinished_notes = notes.describe_missing_rows(len(rows), result_count, "results")
    unfinished_notes = unfinished_notes or _describe_missing_tests(document, rows)
    template = HarnessRun(
        primary=_PRIMARY,
        suite=to_text(config.get("description")),
        run_id=to_text(document.get("evalId")),
        stem=None if document.get("evalId") else source.stem,
        timestamp=parsing.parse_iso_timestamp(results.get("timestamp")),
        labels=extract_labels(config.get("tags")),
        finished=not unfinished_notes,
        notes=unfinished_notes,
    )
    return _read_json_rows(rows, template)


def _read_json_rows(rows: Iterable[LocatedValue], template: HarnessRun) -> list[HarnessRun]:
    """Return the runs of one evaluation's `rows`. `template` holds the fields that the runs share."""
    indexed_cells = []
    tests = []
    column_indices: dict[tuple[str, str], int] = {}  # Version 2 has no `promptIdx`.
    has_column_filters = False  # Whether a test is restricted to some providers or prompts.
    for location, row in rows:
        with ErrorContext(location):
            test = row.get("testCase") or {}
            provider = parse_name(row["provider"].get("label") or row["provider"]["id"])
            prompt = to_text(row["prompt"].get("label") or row["prompt"].get("display")) or "prompt"
            default_index = column_indices.setdefault((provider, prompt), len(column_indices))
            assertions = promptfoo_assertions.list_assertions(row)
            tests.append((assertions, test))
            has_column_filters |= bool(test.get("providers") or test.get("prompts"))
            expected = promptfoo_assertions.format_assertions(assertions)
            cell = _MatrixCell(
                column_index=int(row.get("promptIdx", default_index)),
                provider=provider,
                prompt=prompt,
                description=to_text(test.get("description")),
                variables=dict((test or row).get("vars") or {}),
                assertions=expected if test else None,
                graders=list(promptfoo_assertions.iter_graders(assertions, test)),
                record=_build_json_record(row, test, expected),
            )
            indexed_cells.append((int(row.get("testIdx", 0)), cell))
    cells = [cell for _, cell in sorted(indexed_cells, key=lambda pair: pair[0])]

    if template.finished and not has_column_filters:
        column_sizes = Counter(cell.column_index for cell in cells).values()
        template.notes = notes.describe_missing_rows(
            len(cells), max(column_sizes) * len(column_sizes), "results"
        )
        template.finished = not template.notes
    if grader := promptfoo_assertions.summarize_grader(tests):
        template.provenance = {"grader": grader}
    return _split_into_runs(cells, template)


def _build_json_record(row: Any, test: Any, expected: str | None) -> Record:
    response = row.get("response") or {}
    grading = row.get("gradingResult") or {}
    passed = parsing.parse_pass_flag(row["success"])
    # The `error` field cannot decide this, because a failed assertion also sets it.
    is_error = (
        row["failureReason"] == _FAILURE_REASON_ERROR if "failureReason" in row else not (passed or grading)
    )
    scores: dict[str, float | None] = {_PRIMARY: None}
    if not is_error:
        scores = _build_scores(passed, row.get("score"), row.get("namedScores") or {})
    latency_ms = None if response.get("cached") else row.get("latencyMs")
    scores |= parsing.build_resource_scores(
        cost=parse_number(row.get("cost")), latency=parse_number(latency_ms, parsing.MILLISECONDS_PER_SECOND)
    )
    labels = extract_labels(test.get("metadata"))
    record = Record(
        scores=scores,
        status="error" if is_error else "ok",
        bucket=find_bucket(labels),
        input=to_text(row["prompt"].get("raw")),
        expected=expected,
        output=to_text(response.get("output")),
        explanation=to_text(grading.get("reason")),
        error=to_text(row.get("error") or response.get("error")) if is_error else None,
        labels=labels,
    )
    if not is_error:
        _mark_grader_errors(record, grading, test)
    return record


def _mark_grader_errors(record: Record, grading: Any, test: Any) -> None:
    """Mark as errors the scores of `record` that depend on a judge that gave no verdict."""
    errors = promptfoo_assertions.list_grader_errors(grading)
    if not errors:
        return
    valid_metrics = {
        *RESOURCE_METRICS,
        *map(_to_metric_name, promptfoo_assertions.list_valid_score_names(grading)),
    }
    # With a threshold, the test fails on its total score and not on any one assertion.
    has_failed = test.get("threshold") is None and promptfoo_assertions.has_failed_assertion(grading)
    if record.scores[_PRIMARY] or has_failed:
        valid_metrics.add(_PRIMARY)
    record.errored_metrics = tuple(name for name in record.scores if name not in valid_metrics)
    record.scores |= dict.fromkeys(record.errored_metrics)
    record.error = join_lines(errors)


def _describe_missing_tests(document: Any, rows: list[LocatedValue]) -> list[str]:
    """Return a note if `rows` cover only the first of the configured tests, as after an interruption.

    The configuration also lists the tests that a filter excluded, so other subsets are taken as filtered.
    """
    tests = (document.get("config") or {}).get("tests")
    options = document.get("runtimeOptions") or {}
    test_cases = {row.get("testIdx"): row.get("testCase") for _, row in rows}
    if not isinstance(tests, list) or options.get("filterRange") or not all(test_cases.values()):
        return []
    repeat_count = options.get("repeat") or 1
    if len(test_cases) >= len(tests) * repeat_count or not all(isinstance(test, dict) for test in tests):
        return []
    for index, test_case in test_cases.items():
        position = index // repeat_count
        if position >= len(tests) or not _is_same_test(tests[position], test_case):
            return []
    return notes.describe_missing_rows(len(test_cases), len(tests) * repeat_count, "configured tests")


def _is_same_test(configured_test: Any, test_case: Any) -> bool:
    """Return whether `test_case` could be `configured_test` with the defaults applied."""
    variables = test_case.get("vars") or {}
    configured_variables = configured_test.get("vars")
    return configured_test.get("description") == test_case.get("description") and (
        not isinstance(configured_variables, dict)
        or all(variables.get(name) == value for name, value in configured_variables.items())
    )


def _read_csv(source: Source) -> list[HarnessRun]:
    """Return the runs of a CSV file: variable columns, then one or several CSV columns per matrix column."""
    table = score_table.read_cells(source)
    header = [name.rstrip() for name in table.columns]  # The table reader pads duplicate names with spaces.
    matrix_columns = {
        index: column for index, name in enumerate(header) if (column := _parse_csv_header(name))
    }
    starts = list(matrix_columns)
    cells = []
    for row_number, escaped_row in enumerate(score_table.to_text_rows(table), 2):
        with ErrorContext(f"{source.name}, row {row_number}"):
            row = [_CSV_FORMULA_ESCAPE.sub("", value) for value in escaped_row.values()]
            variables = {
                name: value
                for name, value in zip(header[: starts[0]], row, strict=False)
                if name not in _PANDAS_INDEX_COLUMNS
            }
            description = variables.pop("Description", None) or None
            question = join_lines(
                [f"{name}: {value}" for name, value in _format_variables(variables).items()]
            )
            for start, end in zip(starts, [*starts[1:], len(header)], strict=True):
                fields = dict(zip(header[start + 1 : end], row[start + 1 : end], strict=True))
                record = (
                    _parse_csv_fields(row[start], fields)
                    if "Status" in fields
                    else _parse_compact_cell(row[start])
                )
                if record is None:  # The test was not run in this column.
                    continue
                record.input = question
                provider, prompt = matrix_columns[start]
                cell = _MatrixCell(
                    column_index=start,
                    provider=provider,
                    prompt=prompt,
                    description=description,
                    variables=variables,
                    record=record,
                )
                cells.append(cell)
    return _split_into_runs(cells, HarnessRun(primary=_PRIMARY, stem=source.stem))


def _parse_csv_header(name: str) -> tuple[str, str] | None:
    """Return the provider and prompt if the header cell `name` starts a matrix column."""
    if name.startswith('{"raw"'):
        column = json.loads(name)
        return parse_name(column["provider"]), parse_name(column.get("label") or column["display"])
    match = _CSV_COLUMN_HEADER.fullmatch(name)
    return (match["provider"], match["prompt"]) if match else None


def _parse_csv_fields(output: str, fields: dict[str, str]) -> Record | None:
    """Return the record for an `output` cell that is followed by `Status`, `Score` and other `fields`."""
    if not fields["Status"]:
        return None
    return _build_csv_record(
        status=fields["Status"],
        score=fields["Score"],
        named_scores=json.loads(fields.get("Named Scores") or "{}"),
        output=output,
        reason=fields.get("Grader Reason", ""),
    )


def _parse_compact_cell(text: str) -> Record | None:
    """Return the record for a cell such as `[FAIL] (0.50, accuracy: 0.00) output ... Reason: ...`."""
    if not text:
        return None
    match = _CSV_COMPACT_CELL.fullmatch(text)
    if not match:
        raise ValueError("expected a cell that starts with [PASS], [FAIL] or [ERROR]")
    score, *named_scores = (match["scores"] or "").split(", ")
    output, *reason = _CSV_REASON_SEPARATOR.split(match["body"], maxsplit=1)
    if match["status"] != "PASS":
        output = output.split("\n---\n", 1)[-1]  # A failure repeats its reason before the output.
    return _build_csv_record(
        status=match["status"],
        score=score,
        named_scores=dict(entry.rsplit(": ", 1) for entry in named_scores),
        output=output,
        reason="".join(reason),
    )


def _build_csv_record(
    *, status: str, score: str, named_scores: dict[str, str], output: str, reason: str
) -> Record:
    if status == "ERROR":
        return Record(scores={_PRIMARY: None}, status="error", error=output or reason or None)
    if status not in ("PASS", "FAIL"):
        raise ValueError(f"expected the status PASS, FAIL or ERROR, found {status!r}")
    scores = _build_scores(float(status == "PASS"), score, named_scores)
    return Record(scores=scores, output=output or None, explanation=reason or None)


def _build_scores(passed: float, score: Any, named_scores: Mapping[str, Any]) -> dict[str, float | None]:
    scores = {_PRIMARY: passed, "score": parse_number(score)}
    for name, value in named_scores.items():
        scores[_to_metric_name(name)] = parse_number(value)
    return scores


def _to_metric_name(score_name: str) -> str:
    return f"assert.{score_name}" if score_name in (_PRIMARY, "score", *RESOURCE_METRICS) else score_name


def _collect_graders(cells: list[_MatrixCell]) -> dict[str, tuple[Grader, ...]]:
    collector = GraderCollector()
    for cell in cells:
        for grader, score_names, has_weight in cell.graders:
            metrics = [*map(_to_metric_name, score_names), *((_PRIMARY, "score") if has_weight else ())]
            collector.add_grader(metrics, grader, cell.record.item_id)
    return collector.build_graders()


def _split_into_runs(cells: list[_MatrixCell], template: HarnessRun) -> list[HarnessRun]:
    """Return a copy of `template` for every matrix column, with that column's records."""
    item_ids = [_build_item_id(cell) for cell in cells]
    item_ids = ids.disambiguate_ids(item_ids, [cell.assertions for cell in cells])
    details = [(_drop_runtime_variables(cell.variables), cell.record.bucket) for cell in cells]
    ids.assign_ids([cell.record for cell in cells], ids.disambiguate_ids(item_ids, details))

    cells_by_column = defaultdict(list)
    for cell in cells:
        _redact_secret_variables(cell)
        cells_by_column[cell.column_index].append(cell)
    columns = [cells_by_column[index] for index in sorted(cells_by_column)]
    headers = [(redact_text(column[0].provider), _build_prompt_name(column[0].prompt)) for column in columns]

    runs: list[HarnessRun] = []
    for column, (provider, prompt), system in zip(
        columns, headers, _build_system_names(headers), strict=True
    ):
        _split_tests_without_variables(column)
        records = [cell.record for cell in column]
        subject = f"For {system}, promptfoo" if system else "promptfoo"
        suffix = f"@{system}" if system else ""
        run = structs.replace(
            template,
            records=records,
            run_id=template.run_id and template.run_id + suffix,
            stem=template.stem and template.stem + suffix,
            system=system,
            graders=_collect_graders(column),
            labels={**template.labels, "model": provider, "prompt": prompt},
            notes=template.notes + notes.describe_errors_as_failures(subject, records, _PRIMARY),
        )
        runs.append(run)
    return runs


def _split_tests_without_variables(column: list[_MatrixCell]) -> None:
    """Give separate ids to the tests in `column` that have no variables and differ only in their prompt."""
    records_by_id = defaultdict(list)
    for cell in column:
        if not _drop_runtime_variables(cell.variables):
            records_by_id[cell.record.item_id].append(cell.record)
    for item_id, records in records_by_id.items():
        prompts = [record.input for record in records]
        if len(set(prompts)) > 1:
            ids.assign_ids(records, (ids.build_content_id(prompt, item_id, prompt) for prompt in prompts))


def _build_item_id(cell: _MatrixCell) -> str:
    variables = _format_variables(cell.variables)
    title = cell.description or " ".join(variables[name] for name in sorted(variables))
    return ids.build_content_id(title, cell.description, variables)


def _format_variables(variables: Mapping[str, Any]) -> dict[str, str]:
    """Return the non-empty test `variables` as text. Credentials are removed, so ids survive key rotation."""
    texts = {
        name: redact_text(to_text(value) or "")
        for name, value in _drop_runtime_variables(variables).items()
        if not is_sensitive_key(name)
    }
    return {name: text for name, text in texts.items() if text}


def _drop_runtime_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return `variables` without those that promptfoo adds while it runs."""
    return {
        name: value for name, value in variables.items() if name != "sessionId" and not name.startswith("_")
    }


def _build_system_names(headers: list[tuple[str, str]]) -> list[str | None]:
    """Return a system name for every (provider, prompt) pair, or None if there is only one.

    A name contains only what differs between columns, so editing a shared prompt starts no new system.
    """
    if len(headers) == 1:
        return [None]
    varying_parts = [part for part in (0, 1) if len({header[part] for header in headers}) > 1] or [0]
    return list(ids.make_unique("/".join(header[part] for part in varying_parts) for header in headers))


def _build_prompt_name(label: str) -> str:
    """Return a short name for a prompt. The `label` of an unlabelled prompt is its entire template."""
    label = redact_text(label)
    return label if _PROMPT_LABEL.fullmatch(label) else ids.build_content_id(label, label)


def _redact_secret_variables(cell: _MatrixCell) -> None:
    """Redact the values of secret variables in the cell's texts, into which a template may render them.

    The shared redaction cannot do this, because the variables are not part of the record.
    """
    values = (to_text(value) or "" for name, value in cell.variables.items() if is_sensitive_key(name))
    for secret in values:
        if len(secret) < _MIN_SECRET_CHARS:
            continue
        for field in TEXT_COLUMNS:
            if text := getattr(cell.record, field):
                setattr(cell.record, field, text.replace(secret, REDACTED))
