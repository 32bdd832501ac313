"""Reader for the CSV of the LangSmith SDK's `to_pandas()` or `get_test_results()`."""

from collections.abc import Collection
from pathlib import Path
from statistics import fmean

from evaldash.readers import names
from evaldash.readers.harness import notes, score_table
from evaldash.readers.harness.metadata import extract_labels, is_sensitive_key
from evaldash.readers.harness.parsing import join_lines
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import Source, UnrecognizedFileError
from evaldash.readers.tables.cleaning import drop_filler_rows

_FEEDBACK_PREFIX = "feedback."


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the LangSmith table `source`. Non-numeric feedback becomes labels."""
    cells = score_table.read_cells(source)
    feedback = {
        names.to_metric_name(column): column
        for column in cells.columns
        if column.startswith(_FEEDBACK_PREFIX)
    }
    score_columns = score_table.filter_score_columns(cells, feedback.values())
    metric_columns = {name: column for name, column in feedback.items() if column in score_columns}
    label_columns = {name: column for name, column in feedback.items() if column not in score_columns}
    if not metric_columns:
        raise UnrecognizedFileError("a LangSmith table with no numeric feedback")
    primary = _select_primary(list(metric_columns))
    if "execution_time" in cells.columns:
        metric_columns = {"latency": "execution_time"} | metric_columns

    cells = drop_filler_rows(cells, "example_id", metric_columns[primary])
    rows = zip(
        score_table.to_text_rows(cells), score_table.parse_score_rows(cells, metric_columns), strict=True
    )
    records = [
        Record(
            item_id=row["example_id"],  # The column `id` identifies the execution.
            scores=scores,
            status="error" if row.get("error") else "ok",
            input=_join_columns(row, "inputs.", "input."),
            expected=_join_columns(row, "reference."),
            output=_join_columns(row, "outputs."),
            error=row.get("error") or None,
            labels=extract_labels({name: row[column] for name, column in label_columns.items()}),
        )
        for row, scores in rows
    ]
    return [HarnessRun(records=records, primary=primary, notes=_describe_scored_errors(records, primary))]


def _select_primary(metric_names: list[str]) -> str:
    """Return the first metric whose name is a synonym of "score", or else the first metric."""
    score_names = (
        name for name in metric_names if names.is_field(name.removeprefix(_FEEDBACK_PREFIX), "score")
    )
    return next(score_names, metric_names[0])


def _join_columns(row: dict[str, str], *prefixes: str) -> str | None:
    """Return the non-empty values of `row` under `prefixes`. Several values are prefixed with their names."""
    values = {column.partition(".")[2]: row[column] for column in sorted(row) if column.startswith(prefixes)}
    values = {name: value for name, value in values.items() if value and not is_sensitive_key(name)}
    return join_lines([value if len(values) == 1 else f"{name}: {value}" for name, value in values.items()])


def _describe_scored_errors(records: list[Record], primary: str) -> list[str]:
    """Return a note if errored rows have scores, which LangSmith includes in its mean."""
    if not any(record.status == "error" and record.scores[primary] is not None for record in records):
        return []
    scores = [record.scores[primary] for record in records]
    langsmith_mean = fmean(score for score in scores if score is not None)
    return notes.describe_mean_mismatch(
        "LangSmith", langsmith_mean, records, primary, explanation="It also counts feedback on errored rows."
    )
