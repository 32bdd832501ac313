"""Reader for Every Eval Ever: totals in `<uuid>.json`, and rows in `<uuid>_samples.jsonl`."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from msgspec import Struct

from evaldash.errors import InputError
from evaldash.model.graders import Grader
from evaldash.model.metric import RESOURCE_METRICS, Metric
from evaldash.readers.harness import ids, notes, parsing
from evaldash.readers.harness.graders import GraderCollector, hash_settings
from evaldash.readers.harness.metadata import extract_labels, find_bucket
from evaldash.readers.harness.parsing import ErrorContext, join_lines, parse_name, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import SidecarFileError, Source, UnrecognizedFileError

# Metadata keys that the format's converters add for their own use.
_INTERNAL_KEYS = ("epoch", "filter", "lm_eval_metrics", "doc_hash", "prompt_hash", "target_hash")
_DEFAULT_METRIC = "score"  # For rows that do not name their metric.


class _SampleKey(NamedTuple):
    evaluation: str
    sample_id: str


class _SamplesFile(Struct, kw_only=True):
    """The content of a samples file, which has a row per sample, epoch and metric."""

    records: dict[tuple[_SampleKey, int], Record] = {}  # By sample and repeat.
    content_hashes: dict[_SampleKey, str] = {}
    first_row: Any = None
    row_count: int = 0


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run for a totals or samples file. If `import_paths` has both, only the totals are read."""
    if parsing.is_json_lines(source, "sample_id"):
        totals_file = parsing.open_sibling(source, source.stem.removesuffix("_samples") + ".json")
        if totals_file is None or totals_file.path == source.path:
            return [_build_run(source, totals={})]
        if totals_file.path in import_paths:
            raise SidecarFileError(f"read with {Path(totals_file.name).name}")
        return [_build_run(source, totals_file.json)]

    details = source.json.get("detailed_evaluation_results") or {}
    for file_name in (f"{source.stem}_samples.jsonl", PurePosixPath(details.get("file_path") or "").name):
        if samples_file := parsing.open_sibling(source, file_name):
            return [_build_run(samples_file, source.json)]
    raise UnrecognizedFileError("Every Eval Ever totals with no _samples.jsonl beside them")


def _build_run(source: Source, totals: Any) -> HarnessRun:
    samples = _read_samples(source, totals.get("evaluation_id"))
    records = list(samples.records.values())
    evaluations = list(dict.fromkeys(sample.evaluation for sample in samples.content_hashes))
    metric_names = list(dict.fromkeys(name for record in records for name in record.scores))
    metric_names.sort(key=lambda name: name in RESOURCE_METRICS)

    total_row_count = (totals.get("detailed_evaluation_results") or {}).get("total_rows")
    unfinished_notes = notes.describe_missing_rows(samples.row_count, total_row_count, "rows")
    mismatch_notes = []
    metrics = {}
    dataset_size = len(records)
    visited = set()
    collector = GraderCollector()
    for result in totals.get("evaluation_results") or []:
        evaluation = result["evaluation_name"]
        result_id = result.get("evaluation_result_id")
        metric = result_id if result_id in metric_names else _DEFAULT_METRIC
        score_details = result.get("score_details") or {}
        scored_count = (score_details.get("uncertainty") or {}).get("num_samples")
        source_count = (result.get("source_data") or {}).get("samples_number")
        dataset_size = max(dataset_size, scored_count or 0, source_count or 0)
        result_records = [
            record
            for (sample, _), record in samples.records.items()
            if sample.evaluation == evaluation and metric in record.scores
        ]
        if not result_records or (evaluation, metric) in visited:
            continue
        visited.add((evaluation, metric))
        config = result.get("metric_config") or {}
        lower_is_better = config.get("lower_is_better")
        if scoring := config.get("llm_scoring"):
            collector.add_grader([metric], _build_judge(parse_name(evaluation), scoring), None)
        metrics[metric] = Metric(metric, higher_is_better=not lower_is_better)
        if not unfinished_notes:
            noun = f"samples of {evaluation}"
            unfinished_notes = notes.describe_missing_rows(len(result_records), scored_count, noun)
        mismatch_notes += notes.describe_mean_mismatch(
            "Every Eval Ever",
            score_details.get("score"),
            result_records,
            metric,
            explanation="Its score may count errored samples, or may not be a mean.",
        )

    has_several_evaluations = len(evaluations) > 1
    item_ids = _build_item_ids(samples.content_hashes, dataset_size, has_several_evaluations)
    for (sample, _), record in samples.records.items():
        record.item_id = item_ids[sample]
        if has_several_evaluations:
            record.bucket = sample.evaluation
    evaluation_id = parse_name(samples.first_row["evaluation_id"])
    return HarnessRun(
        records=records,
        primary=next(iter(metrics), metric_names[0]),
        metrics=metrics,
        graders=collector.build_graders(),
        suite=evaluation_id.split("/")[0] if has_several_evaluations else evaluations[0],
        stem=evaluation_id,
        timestamp=parsing.parse_unix_timestamp(totals.get("evaluation_timestamp")),
        labels=extract_labels({"model": samples.first_row.get("model_id")}),
        finished=not unfinished_notes,
        notes=unfinished_notes or mismatch_notes,
    )


def _build_judge(evaluation: str, scoring: Any) -> Grader:
    """Return the grader of `evaluation` from its `llm_scoring` configuration, `scoring`."""
    judges = {parse_name(judge["model_info"]["id"]): judge.get("temperature") for judge in scoring["judges"]}
    return Grader(
        name=evaluation,
        model=", ".join(sorted(judges)),
        prompt=hash_settings(scoring.get("input_prompt")),
        options=hash_settings([judges[name] for name in sorted(judges) if judges[name] is not None]),
    )


def _read_samples(source: Source, evaluation_id: Any) -> _SamplesFile:
    """Return the rows of `source`, all of which must have `evaluation_id`, or else the first row's."""
    samples = _SamplesFile()
    occurrences: Counter[tuple[_SampleKey, str]] = Counter()
    for location, row in parsing.iter_json_lines(source):
        with ErrorContext(location):
            samples.first_row = samples.first_row or row
            samples.row_count += 1
            if row["evaluation_id"] != (evaluation_id or samples.first_row["evaluation_id"]):
                raise InputError(
                    f"{location}: this row belongs to another evaluation, {row['evaluation_id']!r}."
                )
            sample = _SampleKey(parse_name(row["evaluation_name"]), parse_name(row["sample_id"]))
            metric = parse_name(row.get("evaluation_result_id") or _DEFAULT_METRIC)
            metadata = row.get("metadata") or {}
            occurrences[sample, metric] += 1
            repeat = int(metadata.get("epoch") or occurrences[sample, metric]) - 1

            record = samples.records.get((sample, repeat))
            if record is None:
                record = _build_record(row, repeat)
                samples.records[sample, repeat] = record
                content = (record.input, record.expected, row["input"].get("choices"))
                samples.content_hashes[sample] = str(metadata.get("doc_hash") or ids.hash_content(*content))
            if metric in record.scores:
                raise InputError(f"{location}: sample {sample.sample_id!r} already has a score for {metric}.")
            record.scores[metric] = parsing.parse_number(row["evaluation"]["score"])
            if row.get("error"):  # The schema requires a score even on an errored row.
                record.errored_metrics += (metric,)
                record.error = to_text(row["error"])
    if not samples.row_count:
        raise InputError(f"{source.name} is empty, but its totals file says that it has rows.")
    return samples


def _build_record(row: Any, repeat: int) -> Record:
    performance = row.get("performance") or {}
    # In files converted from Inspect, `latency_ms` is only the time spent waiting.
    latency_ms = performance.get("generation_time_ms") or performance.get("latency_ms")
    metadata = row.get("metadata") or {}
    labels = extract_labels({key: value for key, value in metadata.items() if key not in _INTERNAL_KEYS})
    messages = row.get("messages") or row.get("interactions")
    latency = parsing.parse_number(latency_ms, parsing.MILLISECONDS_PER_SECOND)
    return Record(
        scores=parsing.build_resource_scores(latency=latency),
        repeat=repeat,
        bucket=find_bucket(labels),
        input=to_text(row["input"].get("raw")),
        expected=join_lines(row["input"].get("reference")),
        output=join_lines((row.get("output") or {}).get("raw")) or parsing.format_transcript(messages),
        labels=labels,
    )


def _build_item_ids(
    content_hashes: dict[_SampleKey, str], dataset_size: int, has_several_evaluations: bool
) -> dict[_SampleKey, str]:
    """Return the item id of every sample: its content hash if ids are row numbers, or else its own id."""
    sample_ids = (int(sample_id) if sample_id.isdecimal() else sample_id for _, sample_id in content_hashes)
    if ids.are_row_numbers(sample_ids, dataset_size):
        samples = sorted(content_hashes, key=lambda sample: (sample.evaluation, int(sample.sample_id)))
        item_ids = (ids.build_hash_id(sample.evaluation, content_hashes[sample]) for sample in samples)
        return dict(zip(samples, ids.make_unique(item_ids), strict=True))
    return {
        sample: "/".join(sample) if has_several_evaluations else sample.sample_id for sample in content_hashes
    }
