"""Reader for Inspect logs, as `.eval` archives or as JSON."""

import io
import math
import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple, TypedDict

import msgspec
import pyarrow as pa

from evaldash.errors import InputError, format_name_list
from evaldash.model.metric import RESOURCE_METRICS, Metric
from evaldash.model.scores import get_reducer
from evaldash.readers import limits
from evaldash.readers.harness import ids, notes, parsing
from evaldash.readers.harness.inspect_scorers import Event, Scorers
from evaldash.readers.harness.metadata import drop_sensitive_keys, extract_labels, find_bucket
from evaldash.readers.harness.parsing import ErrorContext, LocatedValue, join_lines, parse_name, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import Source, UnrecognizedFileError

_LETTER_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # Correct, partial, incorrect and no answer.
_BOOLEAN_GRADES = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_MISSING_GRADE_PREFIX = "Grade not found in model output"  # Older releases score this as incorrect.
_CHUNKED_SAMPLE = re.compile(r"samples/.+_epoch_\d+/sample\.json")

_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError, ValueError)
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of the name and of the extra field.
_ZSTD_CODEC = pa.Codec("zstd")


class _Sample(TypedDict, total=False):
    """The fields that are decoded from a sample. The content of events and messages is skipped."""

    id: Any
    epoch: Any
    input: Any
    choices: Any
    target: Any
    files: Any
    setup: Any
    metadata: Any
    output: Any
    score: Any
    scores: Any
    error: Any
    invalidation: Any
    events: list[Event] | None
    model_usage: Any
    role_usage: Any
    working_time: Any
    total_time: Any
    attachments: Any
    transcript: Any


class _ContentId(NamedTuple):
    item_id: str
    detail: Any  # Distinguishes samples that ask the same question.


class _ScoreSource(NamedTuple):
    scorer: str
    key: str | None  # The key within a score that is a dictionary.


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the Inspect log `source`."""
    if source.head.startswith(b"PK"):
        with source.open_stream() as stream:
            return [_read_archive(source, stream if stream.seekable() else io.BytesIO(source.data))]
    log = source.json
    return [_build_run(log, parsing.iter_array(f"{source.name}, samples", log.get("samples") or []))]


def _read_archive(source: Source, file: IO[bytes]) -> HarnessRun:
    """Return the run in an `.eval` archive, decoding one sample at a time."""
    try:
        archive = zipfile.ZipFile(file)
    except _ARCHIVE_ERRORS as error:
        raise InputError(f"{source.name} is a corrupt or truncated Inspect log ({error}).") from None

    def decode_member(member: zipfile.ZipInfo, decoder: msgspec.json.Decoder[Any]) -> LocatedValue:
        location = f"{source.name}, {member.filename}"
        compressed_size = min(member.compress_size, source.size)
        limits.check_decompressed_size(location, compressed_size, member.file_size)
        try:
            data = _extract_member(archive, file, member, compressed_size)
        except _ARCHIVE_ERRORS as error:
            raise InputError(f"{location} is corrupt ({error}).") from None
        return location, parsing.decode_json(data, location, decoder=decoder)

    members = {member.filename: member for member in archive.infolist()}  # The last copy of a name wins.
    sample_members = [
        member for name, member in members.items() if name.startswith("samples/") and name.endswith(".json")
    ]
    if any(map(_CHUNKED_SAMPLE.fullmatch, members)):
        raise InputError(f"{source.name} has chunked samples. Import the log that it was converted from.")
    total_size = sum(member.file_size for member in sample_members)
    limits.check_decompressed_size(source.name, source.size, total_size, limits.MAX_STREAMED_BYTES)
    header_member = members.get("header.json") or members.get("_journal/start.json")
    if header_member is None:
        if any(name.startswith("_journal/") or "_epoch_" in name for name in members):
            raise InputError(f"{source.name} is a corrupt Inspect log: it has no header.json.")
        raise UnrecognizedFileError("a zip file, but not an Inspect log")
    _, header = decode_member(header_member, parsing.UNTYPED_DECODER)
    sample_decoder = msgspec.json.Decoder(_Sample)
    return _build_run(header, (decode_member(member, sample_decoder) for member in sample_members))


def _extract_member(
    archive: zipfile.ZipFile, file: IO[bytes], member: zipfile.ZipInfo, compressed_size: int
) -> bytes:
    """Return the decompressed content of `member`, reading no more than its declared size."""
    if member.compress_type != zipfile.ZIP_ZSTANDARD:
        with archive.open(member) as content:
            return content.read(member.file_size + 1)
    # Inspect writes a large member as several Zstandard frames, and `zipfile` stops after the first.
    file.seek(member.header_offset)
    name_length, extra_length = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
    file.read(name_length + extra_length)
    data: bytes = _ZSTD_CODEC.decompress(file.read(compressed_size), member.file_size, asbytes=True)
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile("CRC-32 mismatch")
    return data


def _build_run(log: Any, samples: Iterable[LocatedValue]) -> HarnessRun:
    spec = log["eval"]
    status = log.get("status", "started")
    scorers = Scorers(spec)
    collector = _ScoreCollector(log, scorers.names)
    records = _build_records(spec, samples, collector, scorers)
    if not records:
        raise UnrecognizedFileError(f"an Inspect log with no samples (status: {status})")
    metrics, primary = collector.resolve_metrics(records)

    if status == "success":
        completed_count = (log.get("results") or {}).get("completed_samples")
        unfinished_notes = notes.describe_missing_rows(len(records), completed_count, "samples")
    else:
        unfinished_notes = notes.describe_unfinished(f"The Inspect log has the status {status!r}")
    run_id = parse_name(spec.get("eval_id") or f"{spec['run_id']}-{spec['task_id']}")
    is_running = status == "started"  # The id is then left free for the finished log.
    first_reducer = next(iter(metrics.values())).reducer
    item_count = len({record.item_id for record in records})
    return HarnessRun(
        records=records,
        primary=primary,
        metrics=metrics,
        suite=parse_name(spec["task"]),
        run_id=None if is_running else run_id,
        stem=f"{run_id}-unfinished" if is_running else None,
        timestamp=parsing.parse_iso_timestamp(spec["created"]),
        labels=_extract_run_labels(spec),
        provenance={"grader": scorers.summarize_grader(collector.scorer_by_metric[primary], first_reducer)},
        graders={
            metric: (scorers.build_grader(score_name, item_count),)
            for metric, score_name in collector.scorer_by_metric.items()
        },
        finished=not unfinished_notes,
        notes=unfinished_notes + collector.notes,
    )


def _build_records(
    spec: Any, samples: Iterable[LocatedValue], collector: _ScoreCollector, scorers: Scorers
) -> list[Record]:
    """Return a record per sample and epoch. Ids that are row numbers are replaced by content ids."""
    records: dict[tuple[Any, int | None], Record] = {}  # The last copy of a sample wins.
    content_ids: dict[int, _ContentId] = {}
    for location, sample in samples:
        with ErrorContext(location):
            record = _build_record(sample, collector)
            record.scores["cost"] = _compute_cost(sample, spec["model"], scorers)
            scorers.collect_model_calls(sample.get("events") or ())
            record.scores["latency"] = parsing.parse_number(
                sample.get("working_time", sample.get("total_time"))
            )
            sample_id = sample["id"]
            records[sample_id, record.repeat] = record
            if type(sample_id) is int and (record.repeat == 0 or sample_id not in content_ids):
                content_ids[sample_id] = _build_content_id(sample, record)

    dataset = spec.get("dataset") or {}
    sample_ids = {sample_id for sample_id, _ in records}.union(dataset.get("sample_ids") or ())
    if ids.are_row_numbers(sample_ids, dataset.get("samples") or len(sample_ids)):
        row_numbers = sorted(content_ids)
        item_ids = ids.disambiguate_ids(
            [content_ids[row_number].item_id for row_number in row_numbers],
            [content_ids[row_number].detail for row_number in row_numbers],
        )
        item_id_by_row = dict(zip(row_numbers, ids.make_unique(item_ids), strict=True))
        for (sample_id, _), record in records.items():
            record.item_id = item_id_by_row[sample_id]
    return list(records.values())


def _build_record(sample: Any, collector: _ScoreCollector) -> Record:
    output = sample.get("output") or {}
    completion = output.get("completion")
    if not completion:
        output_choices = output.get("choices")
        completion = parsing.extract_message_text(output_choices[0]["message"]) if output_choices else None

    options = {chr(ord("A") + index): option for index, option in enumerate(sample.get("choices") or ())}
    target = sample.get("target")
    if options:  # Use the correct option's text, because its letter changes when choices are shuffled.
        letters = target if isinstance(target, list) else [target]
        target = sorted(options.get(letter, letter) for letter in letters if letter)
    prompt = parsing.format_transcript(_extract_messages(sample))

    labels = extract_labels(sample.get("metadata"))
    scores, errored_metrics, explanation = collector.collect_scores(sample)
    record = Record(
        item_id=parse_name(sample["id"]),
        scores=scores,
        errored_metrics=errored_metrics,
        error="The judge gave no grade." if errored_metrics else None,
        repeat=int(sample.get("epoch", 1)) - 1,
        bucket=labels.get(collector.group_key) or find_bucket(labels),
        input=join_lines([prompt, *(f"{letter}) {option}" for letter, option in options.items())]),
        expected=join_lines(target),
        output=_resolve_attachment(sample, to_text(completion)),
        explanation=explanation,
        labels=labels,
    )
    if error := sample.get("error"):
        record.error = to_text(error if isinstance(error, str) else error["message"]) or "Error"
        record.status = "skipped" if record.error.startswith("CancelledError") else "error"
    if invalidation := sample.get("invalidation"):
        record.status = "skipped"
        record.error = join_lines(["The sample was invalidated.", invalidation.get("reason")])
    return record


def _resolve_attachment(sample: Any, text: str | None) -> str | None:
    """Return `text`, or the content of the attachment of `sample` that it refers to."""
    if not (text and text.startswith(("attachment://", "tc://"))):
        return text
    attachments = sample.get("attachments") or (sample.get("transcript") or {}).get("content") or {}
    return to_text(attachments.get(text.partition("://")[2], text))


def _extract_messages(sample: Any) -> list[dict[str, Any]]:
    """Return the input of `sample` as chat messages with plain-text content."""
    messages = sample["input"]
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    return [
        {
            "role": message.get("role"),
            "content": _resolve_attachment(sample, parsing.extract_message_text(message)),
        }
        for message in messages
    ]


def _build_content_id(sample: Any, record: Record) -> _ContentId:
    """Return an id for `sample` that survives an edited system prompt and shuffled choices."""
    messages = _extract_messages(sample)
    prompts = [message["content"] for message in messages if message["role"] != "system"]
    prompts = prompts or [message["content"] for message in messages]
    choices = sorted(sample.get("choices") or ())
    item_id = ids.build_content_id(prompts[-1] if prompts else None, prompts, choices, record.expected)

    raw_input = sample["input"]
    content_with_media = None if isinstance(raw_input, str) else [message["content"] for message in raw_input]
    metadata = drop_sensitive_keys(sample.get("metadata"))
    return _ContentId(item_id, [content_with_media, metadata, sample.get("files"), sample.get("setup")])


def _compute_cost(sample: Any, tested_model: str, scorers: Scorers) -> float | None:
    """Return the cost of `sample` without the cost of grading it, or None if none is recorded."""
    judges = scorers.declared_judges
    costs = [
        usage.get("total_cost")
        for model, usage in (sample.get("model_usage") or {}).items()
        if model == tested_model or model not in judges
    ]
    if all(cost is None for cost in costs):
        return None
    total_cost = sum(cost or 0 for cost in costs)
    if tested_model in judges or not judges:
        role_usage = sample.get("role_usage") or {}
        total_cost -= sum((role_usage.get(role) or {}).get("total_cost") or 0 for role in scorers.judge_roles)
    return parsing.parse_number(max(0, total_cost))


def _extract_run_labels(spec: Any) -> dict[str, str]:
    revision = spec.get("revision") or {}
    standard_labels = {
        "model": spec["model"],
        "commit": revision.get("commit"),
        "dirty": revision.get("dirty") or None,
        "seed": (spec.get("model_generate_config") or {}).get("seed"),
        "task_version": spec.get("task_version") or None,
        "tags": ", ".join(spec.get("tags") or ()),
    }
    return extract_labels(spec.get("metadata")) | extract_labels(standard_labels)


class _ScoreCollector:
    """Collects the scores of a log and maps them to metrics.

    Scores are collected under the qualified name `scorer/key`. `resolve_metrics` shortens these names once
    all samples are read, when it is known which keys occur in several scorers.
    """

    def __init__(self, log: Any, scorer_names: list[str]) -> None:
        spec = log["eval"]
        results = log.get("results") or {}
        scorers = spec.get("scorers") or ()
        self.notes: list[str] = []
        self.scorer_by_metric: dict[str, str] = {}  # Filled by `resolve_metrics`.
        self.group_key = _find_group_key(scorers)
        self._reported_scores = results.get("scores") or []
        self._headline = results.get("headline") or spec.get("headline_metric") or {}
        self._reducers = (spec.get("config") or {}).get("epochs_reducer") or ["mean"]
        self._scorer_names = scorer_names
        # The following are keyed by qualified name.
        self._sources: dict[str, _ScoreSource] = {}
        self._non_numeric_counts: Counter[str] = Counter()
        self._metric_names: dict[str, str] = {}

    def collect_scores(self, sample: Any) -> tuple[dict[str, float | None], tuple[str, ...], str | None]:
        """Return the scores of `sample` by qualified name, those whose judge failed, and the explanations."""
        scorer_results = sample.get("scores") or {}
        if not scorer_results and sample.get("score"):  # Early logs have one unnamed score.
            scorer_results = {"score": sample["score"]}
        scores = {}
        errored_names = []
        explanations = []
        for scorer, result in scorer_results.items():
            value = result["value"]
            values_by_key = value if isinstance(value, dict) else {None: value}
            for key, key_value in values_by_key.items():
                qualified_name = f"{scorer}/{key or ''}"
                self._sources[qualified_name] = _ScoreSource(scorer, key)
                scores[qualified_name] = self._parse_score(qualified_name, key_value)
                if _has_judge_failed(result):
                    errored_names.append(qualified_name)
            if explanation := to_text(result.get("explanation")):
                explanations.append(f"{scorer}: {explanation}" if len(scorer_results) > 1 else explanation)
        return scores, tuple(errored_names), join_lines(explanations)

    def resolve_metrics(self, records: list[Record]) -> tuple[dict[str, Metric], str]:
        """Rename the scores of `records` in place, and return the metrics and the primary metric's name.

        Every reducer after the first adds a copy of every metric, such as `match/max`.
        """
        self._assign_metric_names(records)
        first_reducer, *other_reducers = map(self._convert_reducer, self._reducers)
        reducer_by_suffix = {"": first_reducer}
        reducer_by_suffix |= {
            f"/{reducer}": reducer for reducer in other_reducers if reducer != first_reducer
        }
        metrics = {
            name + suffix: Metric(name + suffix, reducer=reducer)
            for name in self._metric_names.values()
            for suffix, reducer in reducer_by_suffix.items()
        }
        new_names = {
            qualified_name: [name + suffix for suffix in reducer_by_suffix]
            for qualified_name, name in self._metric_names.items()
        }
        self.scorer_by_metric = {
            metric: self._sources[qualified_name].scorer
            for qualified_name, metric_names in new_names.items()
            for metric in metric_names
        }
        new_names |= {name: [name] for name in RESOURCE_METRICS}

        qualified_primary = self._select_primary()
        primary = self._metric_names[qualified_primary]
        if (headline_reducer := self._headline.get("reducer")) in self._reducers[1:]:
            suffix = f"/{other_reducers[self._reducers[1:].index(headline_reducer)]}"
            primary += suffix if suffix in reducer_by_suffix else ""
        for record in records:
            record.scores = {
                new_name: score
                for name, score in record.scores.items()
                for new_name in new_names.get(name, ())
            }
            record.errored_metrics = tuple(
                new_name for name in record.errored_metrics for new_name in new_names.get(name, ())
            )
            record.scores.setdefault(primary, None)
        if metrics[primary].reducer == "mean":
            self.notes += notes.describe_mean_mismatch(
                "Inspect",
                self._get_reported_mean(qualified_primary),
                records,
                primary,
                explanation="It also counts errored samples with a score, and may map values differently.",
            )
        return metrics, primary

    def _parse_score(self, qualified_name: str, value: Any) -> float | None:
        if value is None or isinstance(value, int | float):
            return parsing.parse_number(value)
        score = _parse_text_score(value) if isinstance(value, str) else None
        if score is None:
            self._non_numeric_counts[qualified_name] += 1
        return score

    def _assign_metric_names(self, records: list[Record]) -> None:
        """Name every numeric score, in the order of the task's scorers."""
        if not self._sources and any(record.status != "ok" for record in records):
            first_scorer = self._scorer_names[0] if self._scorer_names else "score"
            self._sources[f"{first_scorer}/"] = _ScoreSource(first_scorer, None)
        sources = self._filter_numeric_sources(records)
        if not sources:
            raise UnrecognizedFileError("an Inspect log with no numeric scores")

        short_names = {name: source.key or source.scorer for name, source in sources.items()}
        name_counts = Counter([*short_names.values(), *RESOURCE_METRICS])
        scorer_ranks = {scorer: rank for rank, scorer in enumerate(self._scorer_names)}
        for name in sorted(
            sources, key=lambda name: scorer_ranks.get(sources[name].scorer, len(scorer_ranks))
        ):
            scorer, key = sources[name]
            is_unique = name_counts[short_names[name]] == 1
            self._metric_names[name] = short_names[name] if is_unique else f"{scorer}/{key or 'value'}"
        if self._non_numeric_counts:
            counts = [f"{name.rstrip('/')} ({count:,})" for name, count in self._non_numeric_counts.items()]
            self.notes.append(
                f"Scores that are lists or free text are left unscored: {format_name_list(counts)}."
            )

    def _filter_numeric_sources(self, records: list[Record]) -> dict[str, _ScoreSource]:
        """Return the sources, except those that hold only text or only a dictionary scorer's nulls."""
        scored_names = {
            name for record in records for name, score in record.scores.items() if score is not None
        }
        dictionary_scorers = {source.scorer for source in self._sources.values() if source.key is not None}
        sources = {}
        for name, source in self._sources.items():
            is_null_dictionary = source.key is None and source.scorer in dictionary_scorers
            if name in scored_names or not (name in self._non_numeric_counts or is_null_dictionary):
                sources[name] = source
        return sources

    def _select_primary(self) -> str:
        """Return the qualified name of the log's headline score, or else of its first score."""

        def match_headline(qualified_name: str) -> tuple[bool, bool]:
            scorer, key = self._sources[qualified_name]
            return scorer == self._headline.get("scorer"), (key or scorer) == self._headline.get("score")

        return max(self._metric_names, key=match_headline)

    def _convert_reducer(self, inspect_reducer: str) -> str:
        """Return evaldash's name for `inspect_reducer`. An unsupported one is replaced, with a note."""
        reducer = re.sub(r"^pass_k_", "pass_all_", inspect_reducer)
        try:
            get_reducer(reducer)
        except InputError:
            reducer = "mode" if inspect_reducer == "majority" else "mean"
            self.notes.append(
                f"Inspect's epoch reducer {inspect_reducer!r} is not supported; {reducer!r} is used instead."
            )
        return reducer

    def _get_reported_mean(self, qualified_name: str) -> Any:
        scorer, key = self._sources[qualified_name]
        for score in self._reported_scores:
            is_mean = score.get("reducer") in (None, "mean") or len(self._reducers) == 1
            if (score.get("scorer"), score.get("name")) == (scorer, key or scorer) and is_mean:
                metrics = score.get("metrics") or {}
                return (metrics.get("accuracy") or metrics.get("mean") or {}).get("value")
        return None


def _has_judge_failed(result: Any) -> bool:
    explanation = to_text(result.get("explanation")) or ""
    return result.get("reason") == "grader_failed" or explanation.startswith(_MISSING_GRADE_PREFIX)


def _find_group_key(scorers: Iterable[Any]) -> str:
    """Return the metadata key by which the task groups its scores, or an empty string."""
    for scorer in scorers:
        for metric in scorer.get("metrics") or ():
            group_key = (metric.get("options") or {}).get("group_key") if isinstance(metric, dict) else None
            if isinstance(group_key, str):
                return group_key
    return ""


def _parse_text_score(text: str) -> float | None:
    """Return the score for a letter grade, a boolean word or a finite number, or None for other `text`."""
    grade = _LETTER_GRADES.get(text, _BOOLEAN_GRADES.get(text.lower()))
    if grade is not None:
        return grade
    try:
        score = float(text)
    except ValueError:
        return None
    return score if math.isfinite(score) else None
