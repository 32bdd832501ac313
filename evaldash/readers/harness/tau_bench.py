"""Reader for the results of the original tau-bench: a JSON array with an element per task and trial."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from evaldash.readers.harness import notes, parsing, trials
from evaldash.readers.harness.parsing import ErrorContext, join_lines, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.harness.transcripts import format_chat_messages, format_tool_call
from evaldash.readers.source import Source

_PRIMARY = "reward"
# Every domain numbers its tasks from 0, and only the title of the system prompt names the domain.
_POLICY_TITLE = re.compile(r"# (\w+) agent policy", re.IGNORECASE)
_FILE_STEM = re.compile(
    r"(?P<agent>tool-calling|act|react|few-shot)-(?P<model>.+)-[\d.]+_range_\d+--?\d+"
    r"_user-(?P<user_model>.+)-[a-z]+_\d+"
)


def read_runs(source: Source, _import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the tau-bench file `source`."""
    records = []
    for location, result in parsing.iter_array(source.name, source.json):
        with ErrorContext(location):
            records.append(_build_record(result))
    task_count = len({record.item_id for record in records})
    trial_count = len({result["trial"] for result in source.json})
    unfinished_notes = notes.describe_missing_rows(len(records), task_count * trial_count, "trials")
    domain = _find_domain(source.json)
    stem_match = _FILE_STEM.fullmatch(source.stem)
    run = HarnessRun(
        records=records,
        primary=_PRIMARY,
        suite=f"tau-bench-{domain}" if domain else None,
        labels=stem_match.groupdict() if stem_match else {},
        finished=not unfinished_notes,
        notes=unfinished_notes,
    )
    run.notes += trials.describe_missing_results("tau-bench", trials.count_error_messages(records))
    return [run]


def _build_record(result: Any) -> Record:
    details = result["info"] or {}
    task = details.get("task") or {}
    actions = [
        format_tool_call(action["name"], action.get("kwargs", action.get("arguments")))
        for action in task.get("actions") or ()
    ]
    return Record(
        item_id=parsing.parse_name(result["task_id"]),
        scores={_PRIMARY: parsing.parse_number(result["reward"])},
        input=to_text(task.get("instruction")),
        expected=join_lines([*actions, *(task.get("outputs") or ())]),
        output=format_chat_messages(result["traj"] or ()),
        error=to_text(details.get("error")),
    )


def _find_domain(results: Any) -> str | None:
    for result in results:
        if result["traj"] and (
            match := _POLICY_TITLE.search(parsing.extract_message_text(result["traj"][0]))
        ):
            return match[1].lower()
    return None
