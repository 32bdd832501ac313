"""Reader for lm-evaluation-harness: `results_<time>.json`, and a `samples_<task>_<time>.jsonl` per task."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec import Struct

from evaldash.errors import InputError, format_name_list
from evaldash.model.metric import Metric
from evaldash.readers import names
from evaldash.readers.harness import ids, notes, parsing
from evaldash.readers.harness.metadata import extract_labels
from evaldash.readers.harness.parsing import ErrorContext, join_lines, parse_number
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import SidecarFileError, Source, UnrecognizedFileError

_FILE_TIMESTAMP = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?"
_SAMPLES_FILE_NAME = re.compile(rf"samples_(.+)_({_FILE_TIMESTAMP})\.jsonl(?:\.gz)?")
_MAX_SUITE_CHARS = 60
_SUITE_HASH_CHARS = 6
_NO_FILTER = "none"
_COMBINED_PRIMARY = "task_score"
_PER_DOCUMENT_SUFFIX = "_per_doc"  # Marks a metric that the harness pools over all documents.
# The perplexity of one document can overflow a float, so its logarithm is stored.
_LOG_PERPLEXITY_NAMES = {
    "word_perplexity": "bits_per_word",
    "byte_perplexity": "bits_per_byte",
    "bits_per_byte": "bits_per_byte",
}
_NON_METRIC_KEYS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}
_DOCUMENT_LABELS = ("category", "subject", "topic", "domain", "type", "level", "difficulty", "language")


class _Task(Struct):
    """The content of one task's samples file."""

    name: str
    records: list[Record] = []  # One per document.
    metrics: dict[str, Metric] = {}  # In the task's order.
    result_keys: dict[str, str] = {}  # Metric name to its `name,filter` key in the results file.
    unfinished_notes: list[str] = []
    notes: list[str] = []


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run of all tasks for a results file, or of one task for a samples file.

    A samples file is not read separately if `import_paths` contains its results file.
    """
    if not parsing.is_json_lines(source, "doc_id"):
        return [_read_results_file(source)]
    match = _SAMPLES_FILE_NAME.fullmatch(Path(source.name).name)
    if not match:
        return [_build_run({}, [_read_task(source, "", {})], suite=None, stem=source.stem)]
    task_name, timestamp = match.groups()
    results_file = _find_results_file(source, timestamp)
    if results_file and results_file.path in import_paths:
        raise SidecarFileError(f"read with {Path(results_file.name).name}")
    summary = results_file.json if results_file else {}
    return [_build_run(summary, [_read_task(source, task_name, summary)], suite=task_name, stem=timestamp)]


def _find_results_file(samples_file: Source, timestamp: str) -> Source | None:
    results_file = parsing.open_sibling(samples_file, f"results_{timestamp}.json")
    if results_file or samples_file.path is None:
        return results_file
    # An `--output_path` that ends in `.json` replaces the prefix `results`.
    paths = sorted(samples_file.path.parent.glob(f"*_{timestamp}.json"))
    return Source.open(paths[0]) if paths else None


def _read_results_file(source: Source) -> HarnessRun:
    summary = source.json
    timestamps = re.findall(_FILE_TIMESTAMP, Path(source.name).name)
    tasks = []
    missing_tasks = []
    for task_name in sorted(summary["configs"]):
        if timestamps and (
            file := parsing.open_sibling(source, f"samples_{task_name}_{timestamps[-1]}.jsonl")
        ):
            tasks.append(_read_task(file, task_name, summary))
        else:
            missing_tasks.append(task_name)
    if not tasks:
        raise UnrecognizedFileError(
            "lm-evaluation-harness totals with no samples_*.jsonl beside them (--log_samples writes those)"
        )
    suite = _build_suite_name(summary)
    return _build_run(summary, tasks, suite=suite, stem=timestamps[-1], missing_tasks=missing_tasks)


def _build_suite_name(summary: Any) -> str:
    """Return the names of the top-level tasks and groups in `summary`, joined by `+`."""
    groups = summary.get("group_subtasks") or {}
    subtasks = {subtask for members in groups.values() for subtask in members}
    roots = sorted({*groups, *summary["configs"]} - subtasks)
    name = "+".join(roots)
    if len(name) <= _MAX_SUITE_CHARS:
        return name
    return f"{roots[0]}+{len(roots) - 1}-more-{ids.hash_content(roots)[:_SUITE_HASH_CHARS]}"


def _build_run(
    summary: Any, tasks: list[_Task], *, suite: str | None, stem: str, missing_tasks: Collection[str] = ()
) -> HarnessRun:
    unfinished_notes = []
    if missing_tasks:
        unfinished_notes = notes.describe_unfinished(
            f"There is no samples file for {format_name_list(missing_tasks)}"
        )
    unfinished_notes += [note for task in tasks for note in task.unfinished_notes]
    scored_tasks = [task for task in tasks if task.metrics]
    if not scored_tasks and unfinished_notes:
        raise InputError(f"The samples files of lm-evaluation-harness run {stem} are empty.")
    if not scored_tasks:
        raise UnrecognizedFileError("lm-evaluation-harness samples with no score per document, as with BLEU")

    metrics = {name: metric for task in scored_tasks for name, metric in task.metrics.items()}
    primary, primary_notes = _select_primary(scored_tasks, metrics)
    shot_counts = {(summary.get("n-shot") or {}).get(task.name) for task in scored_tasks} - {None}
    labels = {
        "model": parsing.to_text(summary.get("model_name")),
        "commit": summary.get("git_hash"),
        "seed": (summary.get("config") or {}).get("random_seed"),
        "shots": ", ".join(sorted(map(str, shot_counts))),
    }
    task_notes = [note for task in tasks for note in task.notes]
    return HarnessRun(
        records=[record for task in scored_tasks for record in task.records],
        primary=primary,
        metrics=metrics,
        suite=suite,
        stem=stem,
        timestamp=parsing.parse_unix_timestamp(summary.get("date")),
        labels=extract_labels(labels),
        finished=not unfinished_notes,
        notes=unfinished_notes
        + task_notes
        + primary_notes
        + _describe_group_mismatches(summary, scored_tasks),
    )


def _select_primary(tasks: list[_Task], metrics: dict[str, Metric]) -> tuple[str, list[str]]:
    """Return the name of the primary metric, which is the first metric of `tasks`, and notes on it.

    If the tasks' first metrics differ, `task_score` is added to `metrics` and to the records. It holds
    every task's first metric that is a rate, so that the gate covers all those tasks.
    """
    first_metrics = {task.name: next(iter(task.metrics)) for task in tasks}
    rate_tasks = [task for task in tasks if _is_rate(task, first_metrics[task.name])]
    candidates = list(dict.fromkeys(first_metrics[task.name] for task in rate_tasks or tasks[:1]))
    primary = candidates[0]
    primary_notes = []
    if len(candidates) > 1:
        primary = _COMBINED_PRIMARY
        metrics[primary] = Metric(primary)
        for task in rate_tasks:
            for record in task.records:
                record.scores[primary] = record.scores.get(first_metrics[task.name])
        primary_notes.append(f"{primary} holds each task's first metric: {format_name_list(candidates)}.")
    uncovered_tasks = [task.name for task in tasks if primary not in task.records[0].scores]
    if uncovered_tasks:
        primary_notes.append(
            f"The primary metric, {primary}, does not cover {format_name_list(uncovered_tasks)}."
        )
    return primary, primary_notes


def _is_rate(task: _Task, metric: str) -> bool:
    scores = (record.scores.get(metric) or 0 for record in task.records)
    return task.metrics[metric].higher_is_better and all(0 <= score <= 1 for score in scores)


def _describe_group_mismatches(summary: Any, tasks: list[_Task]) -> list[str]:
    """Return notes for the groups whose reported score is not the mean over their items."""
    subtasks = summary.get("group_subtasks") or {}
    tasks_by_name = {task.name: task for task in tasks}

    def list_leaf_tasks(name: str) -> list[str]:
        return [leaf for member in subtasks.get(name) or () for leaf in list_leaf_tasks(member)] or [name]

    group_notes = []
    for group, reported_scores in (summary.get("groups") or {}).items():
        leaf_names = list_leaf_tasks(group)
        if not set(leaf_names) <= tasks_by_name.keys():
            continue
        records = [record for name in leaf_names for record in tasks_by_name[name].records]
        for metric, result_key in tasks_by_name[leaf_names[0]].result_keys.items():
            if not metric.endswith(_PER_DOCUMENT_SUFFIX):
                group_notes += notes.describe_mean_mismatch(
                    f"For {group}, lm-evaluation-harness",
                    reported_scores.get(result_key),
                    records,
                    metric,
                    explanation="It weights the tasks differently.",
                )
    return group_notes


def _read_task(source: Source, name: str, summary: Any) -> _Task:
    """Return the task `name` from its samples file, which has a row per document and filter."""
    task = _Task(name)
    config = (summary.get("configs") or {}).get(name) or {}
    filter_names = [entry["name"] for entry in config.get("filter_list") or ()] or [_NO_FILTER]
    directions = (summary.get("higher_is_better") or {}).get(name) or {}
    records: dict[int, Record] = {}
    document_filters: dict[int, list[str]] = {}
    corpus_metrics: set[str] = set()
    for location, row in parsing.iter_json_lines(source):
        with ErrorContext(location):
            doc_id = int(row["doc_id"])
            if doc_id not in records:
                records[doc_id] = _build_record(row, name)
                document_filters[doc_id] = []
            filter_name = row.get("filter") or _infer_filter_name(filter_names, len(document_filters[doc_id]))
            if filter_name in document_filters[doc_id]:
                raise InputError(f"{location}: document {doc_id} occurs twice. Were two files concatenated?")
            document_filters[doc_id].append(filter_name)
            for key in _list_metric_keys(row):
                parsed = _parse_score(key, row[key])
                if parsed is None:
                    corpus_metrics.add(key)
                    continue
                base_name, score = parsed
                metric = base_name if filter_name == _NO_FILTER else f"{base_name},{filter_name}"
                records[doc_id].scores[metric] = score
                if metric not in task.metrics:
                    task.metrics[metric] = Metric(metric, higher_is_better=_is_higher_better(key, directions))
                task.result_keys[metric] = f"{key},{filter_name}"

    task.records = [records[doc_id] for doc_id in sorted(records)]
    ids.assign_ids(task.records, ids.make_unique(record.item_id for record in task.records))
    reported_scores = (summary.get("results") or {}).get(name) or {}
    row_counts = [len(filters) for filters in document_filters.values()]
    task.unfinished_notes = _describe_missing_samples(name, row_counts, summary, reported_scores)
    if not task.unfinished_notes:
        task.notes += _describe_task_mismatches(task, reported_scores)
    if corpus_metrics:
        task.notes.append(
            f"{name}: left out {format_name_list(sorted(corpus_metrics))}, with no score per document."
        )
    return task


def _infer_filter_name(filter_names: list[str], row_index: int) -> str:
    """Return the filter of a document's row in an older file, which has an unnamed block per filter."""
    return filter_names[row_index] if row_index < len(filter_names) else f"filter{row_index + 1}"


def _list_metric_keys(row: Any) -> list[str]:
    return row.get("metrics") or [
        key for key in row if key not in _NON_METRIC_KEYS and not key.endswith("_hash")
    ]


def _describe_missing_samples(
    task_name: str, row_counts: list[int], summary: Any, reported_scores: Any
) -> list[str]:
    """Return a note if documents or rows are missing. `row_counts` has the row count of every document."""
    document_count = len(row_counts)
    expected_document_count = ((summary.get("n-samples") or {}).get(task_name) or {}).get("effective")
    missing = notes.describe_missing_rows(document_count, expected_document_count, f"samples of {task_name}")
    reported_filters = {key.partition(",")[2] for key in reported_scores if "," in key}
    expected_row_count = document_count * max([len(reported_filters), *row_counts])
    return missing or notes.describe_missing_rows(sum(row_counts), expected_row_count, f"rows of {task_name}")


def _describe_task_mismatches(task: _Task, reported_scores: Any) -> list[str]:
    """Return notes for the metrics of `task` whose reported score is not the mean over its documents."""
    subject = f"For {task.name}, lm-evaluation-harness"
    task_notes = []
    for metric, result_key in task.result_keys.items():
        reported_name = result_key.partition(",")[0]
        reported_score = reported_scores.get(result_key)
        if metric.partition(",")[0] == reported_name:
            task_notes += notes.describe_mean_mismatch(
                subject, reported_score, task.records, metric, explanation="Its score is not a plain mean."
            )
            continue
        mean = notes.compute_mean_score(task.records, metric)
        if mean is not None and isinstance(reported_score, int | float):
            task_notes.append(
                f"{subject} pools all documents into {reported_name} {reported_score:.4g}. "
                f"Here each document has its own {metric}, with the mean {mean:.4g}."
            )
    return task_notes


def _parse_score(key: str, value: Any) -> tuple[str, float | None] | None:
    """Return the metric name and score for a row's `key` and `value`, or None for a corpus-level metric."""
    if not isinstance(value, list | dict):
        return ("log_likelihood" if key == "perplexity" else key), parse_number(value)
    if key in _LOG_PERPLEXITY_NAMES:
        log_likelihood, length = value
        bits = -float(log_likelihood) / length / math.log(2) if length else None
        return _LOG_PERPLEXITY_NAMES[key] + _PER_DOCUMENT_SUFFIX, parse_number(bits)
    if value and all(isinstance(part, bool) for part in value):  # IFEval has a flag per instruction.
        return key + _PER_DOCUMENT_SUFFIX, fmean(value)
    return None


def _is_higher_better(key: str, declared_directions: Any) -> bool:
    if key == "perplexity":  # The row holds the log-likelihood.
        return True
    if key in _LOG_PERPLEXITY_NAMES:
        return False
    declared = declared_directions.get(key)
    return declared if isinstance(declared, bool) else not names.is_lower_better(key)


def _build_record(row: Any, task_name: str) -> Record:
    document = row["doc"]
    requests = row.get("arguments") or {}
    if isinstance(requests, dict):  # Older files have a list of argument lists.
        requests = [list(arguments.values()) for arguments in requests.values()]
    options = [request[1].strip() for request in requests if len(request) > 1 and isinstance(request[1], str)]
    output = None
    if len(options) > 1:  # In multiple choice, the answer is the most likely option.
        log_likelihoods = [float(response[0][0]) for response in row["resps"]]
        best_index = log_likelihoods.index(max(log_likelihoods))
        output = f"{best_index}: {options[best_index]}"  # The target is also an option's index.
    elif requests and isinstance(requests[0][-1], dict):  # The last argument holds generation settings.
        output = join_lines(row["resps"][0])
    return Record(
        item_id=ids.build_hash_id(task_name or "doc", row.get("doc_hash") or ids.hash_content(document)),
        bucket=task_name or None,
        input=join_lines(requests[0][0]) if requests else None,
        expected=join_lines(row.get("target")),
        output=output,
        explanation=join_lines([f"{index}: {option}" for index, option in enumerate(options)]),
        labels=extract_labels({key: document[key] for key in _DOCUMENT_LABELS if key in document}),
    )
