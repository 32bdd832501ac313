"""Reader for the CSV of Ragas's `to_pandas().to_csv()`."""

import ast
from collections.abc import Collection
from pathlib import Path
from typing import Any

from evaldash.model.metric import RESOURCE_METRICS
from evaldash.readers import names
from evaldash.readers.harness import ids, score_table
from evaldash.readers.harness.metadata import extract_labels, find_bucket
from evaldash.readers.harness.parsing import join_lines, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.harness.transcripts import format_tool_call, format_turns
from evaldash.readers.source import Source, UnrecognizedFileError
from evaldash.readers.tables.cleaning import drop_filler_rows
from evaldash.readers.tables.totals import drop_total_rows

_DATASET_COLUMNS = {
    "user_input",
    "response",
    "multi_responses",
    "reference",
    "rubrics",
    "retrieved_contexts",
    "reference_contexts",
    "retrieved_context_ids",
    "reference_context_ids",
    "reference_tool_calls",
    "reference_topics",
}
# Built-in metrics whose names read like a setting or an id in other tables.
_BUILTIN_METRIC_PREFIXES = ("agent_goal_accuracy", "id_based_context_")
_ROLES = {"human": "user", "ai": "agent"}


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the Ragas table `source`. Its first score column is the primary metric."""
    cells = score_table.read_cells(source)
    extra_columns = [
        name for name in cells.columns if not names.is_unnamed(name) and name not in _DATASET_COLUMNS
    ]
    score_columns = score_table.filter_score_columns(cells, filter(_may_be_metric, extra_columns))
    label_columns = [name for name in extra_columns if name not in score_columns]
    metric_columns = {names.to_metric_name(column): column for column in score_columns}
    primary = next((name for name in metric_columns if name not in RESOURCE_METRICS), None)
    if primary is None:
        raise UnrecognizedFileError("a Ragas dataset with no scores")

    notes: list[str] = []
    cells = drop_filler_rows(cells, "user_input", metric_columns[primary])
    cells = drop_total_rows(cells, "user_input", metric_columns[primary], notes)
    rows = zip(
        score_table.to_text_rows(cells), score_table.parse_score_rows(cells, metric_columns), strict=True
    )
    records = [_build_record(row, scores, label_columns) for row, scores in rows]
    # One question with two references is two items, not two repeats.
    details = [(record.expected, record.bucket) for record in records]
    ids.assign_ids(records, ids.disambiguate_ids([record.item_id for record in records], details))
    return [HarnessRun(records=records, primary=primary, notes=notes)]


def _build_record(row: dict[str, str], scores: dict[str, float | None], label_columns: list[str]) -> Record:
    question = row["user_input"]
    output = row.get("response")
    if messages := output is None and _parse_conversation(question):
        # The agent's messages change between runs, and so may a simulated user's replies.
        user_texts = [to_text(message["content"]) for message in messages if message.get("type") == "human"]
        question = join_lines(user_texts[:1]) or ""
        output = _format_conversation(messages)
    labels = extract_labels({name: row[name] for name in label_columns})
    return Record(
        item_id=ids.build_content_id(question, " ".join(question.split())),
        scores=scores,
        bucket=find_bucket(labels),
        input=question or None,
        expected=row.get("reference") or None,
        output=output or None,
        labels=labels,
    )


def _parse_conversation(cell: str) -> list[dict[str, Any]]:
    """Return the messages in a multi-turn `user_input`, a Python literal. Empty for any other `cell`."""
    if not cell.startswith("[{'content': "):
        return []
    try:
        messages = ast.literal_eval(cell)
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
        raise ValueError("expected a list of messages in user_input") from None
    return [dict(message) for message in messages]


def _format_conversation(messages: list[dict[str, Any]]) -> str | None:
    turns = []
    for message in messages:
        role = _ROLES.get(message["type"], "tool")
        turns.append((role, to_text(message["content"])))
        for call in message.get("tool_calls") or ():
            turns.append((role, format_tool_call(call["name"], call.get("args"))))
    return format_turns(turns)


def _may_be_metric(column: str) -> bool:
    """Return whether `column` can be a metric. A custom metric has any name but a field's or a setting's."""
    if names.is_metric(column) or column in RESOURCE_METRICS or column.startswith(_BUILTIN_METRIC_PREFIXES):
        return True
    return not (names.match_field(column) or names.is_never_metric(column))
