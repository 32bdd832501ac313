"""Reader for Terminal-Bench's `results.json`, with the `run_metadata.json` beside it."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from evaldash.readers.harness import notes, parsing, trials
from evaldash.readers.harness.metadata import extract_labels
from evaldash.readers.harness.parsing import ErrorContext, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import SidecarFileError, Source

_PRIMARY = "resolved"
_TRIAL_DEPTH = 2  # A trial's file is `<run>/<task>/<trial>/results.json`.
_TRIAL_NAME_SUFFIX = re.compile(r"\.\d+-of-(?P<attempt_count>\d+)\.(?P<run_id>.+)")
_NO_FAILURE_MODES = (None, "unset", "none")


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the run file `source`, or in all trial files of its run in `import_paths`."""
    if "results" in source.json:
        located_trials = list(parsing.iter_array(f"{source.name}, results", source.json["results"]))
    else:
        located_trials = _read_trial_files(source, import_paths)
    records = []
    for location, trial in located_trials:
        with ErrorContext(location):
            records.append(_build_record(trial))
    results = [trial for _, trial in located_trials]

    suffixes = [match for trial in results if (match := _TRIAL_NAME_SUFFIX.search(trial["trial_name"]))]
    attempt_count = max((int(suffix["attempt_count"]) for suffix in suffixes), default=1)
    metadata_file = parsing.open_sibling(source, "run_metadata.json")
    metadata = metadata_file.json if metadata_file else {}
    unfinished_notes = _describe_unfinished(records, attempt_count, metadata)
    start_times = [parsing.parse_iso_timestamp(trial.get("trial_started_at")) for trial in results]
    missing_count = sum(trial.get("is_resolved") is None for trial in results)
    run = HarnessRun(
        records=records,
        primary=_PRIMARY,
        stem=min((suffix["run_id"] for suffix in suffixes), default=None),
        timestamp=min(filter(None, start_times), default=None),
        labels=extract_labels({"model": metadata.get("model_name"), "agent": metadata.get("agent_name")}),
        finished=not unfinished_notes,
        notes=unfinished_notes + trials.describe_missing_results("Terminal-Bench", missing_count),
    )
    run.notes += notes.describe_mean_mismatch(
        "Terminal-Bench",
        source.json.get("accuracy"),
        records,
        _PRIMARY,
        explanation="Terminal-Bench averages over trials, and evaldash averages a task's trials first.",
    )
    if dataset_version := to_text(metadata.get("dataset_version")):
        run.provenance = {"dataset_hash": f"{metadata.get('dataset_name')}=={dataset_version}"}
    return [run]


def _read_trial_files(source: Source, import_paths: Collection[Path]) -> list[parsing.LocatedValue]:
    path = source.path
    if path and len(path.parents) > _TRIAL_DEPTH:
        run_path = path.parents[_TRIAL_DEPTH] / path.name
        if run_path in import_paths:
            raise SidecarFileError(f"summarized in {run_path}")
    files = trials.list_trial_files(source, import_paths, depth=_TRIAL_DEPTH)
    return [(file.name, file.json) for file in files]


def _build_record(trial: Any) -> Record:
    is_resolved = trial.get("is_resolved")
    latency = trials.measure_duration(trial.get("agent_started_at"), trial.get("agent_ended_at"))
    tests = trial.get("parser_results") or {}
    failure_mode = trial.get("failure_mode")
    return Record(
        item_id=parsing.parse_name(trial["task_id"]),
        scores={
            _PRIMARY: 0.0 if is_resolved is None else parsing.parse_pass_flag(is_resolved),
            **parsing.build_resource_scores(latency=latency),
        },
        input=to_text(trial.get("instruction")),
        explanation=parsing.join_lines(
            [f"{name}: {status}" for name, status in tests.items() if status != "passed"]
        ),
        error=None if failure_mode in _NO_FAILURE_MODES else to_text(failure_mode),
    )


def _describe_unfinished(records: list[Record], attempt_count: int, metadata: Any) -> list[str]:
    """Return a note if `records` lack attempts of a task, or if `metadata` shows that the run stopped."""
    task_count = metadata.get("dataset_size") or len({record.item_id for record in records})
    trial_count = task_count * metadata.get("n_attempts", attempt_count)
    if missing_notes := notes.describe_missing_rows(len(records), trial_count, "trials"):
        return missing_notes
    if "end_time" in metadata and not metadata["end_time"]:
        return notes.describe_unfinished("run_metadata.json has no end time")
    return []
