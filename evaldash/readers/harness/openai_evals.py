"""Reader for the `oaieval` log: a spec, a final report, and the interleaved events of all samples."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from statistics import fmean
from typing import Any

from evaldash.errors import InputError, format_name_list
from evaldash.model.graders import Grader
from evaldash.readers.harness import ids, notes, parsing
from evaldash.readers.harness.graders import hash_settings
from evaldash.readers.harness.metadata import extract_labels
from evaldash.readers.harness.parsing import ErrorContext, join_lines, parse_name
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import Source, UnrecognizedFileError

type _SampleEvents = dict[str, list[Any]]  # Event type to the payloads of one sample.

_INVALID_CHOICE = "__invalid__"  # The judge's verdict could not be parsed.
_BUILTIN_EVAL_PREFIXES = ("evals.elsuite.basic.", "evals.elsuite.modelgraded.")  # These report plain means.


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the OpenAI evals log `source`."""
    spec, report, samples = _parse_log(source)
    if not samples:
        raise UnrecognizedFileError("an OpenAI evals log with no samples")
    records = []
    for sample_id in sorted(samples, key=lambda sample_id: (len(sample_id), sample_id)):  # Numeric order.
        with ErrorContext(f"{source.name}, sample {sample_id}"):
            records.append(_build_record(sample_id, samples[sample_id]))
    ids.assign_ids(records, ids.make_unique(record.item_id for record in records))
    metric_names = sorted({name for record in records for name in record.scores})
    primary = next(
        (name for name in ("accuracy", "score", *metric_names) if name in metric_names), "accuracy"
    )
    for record in records:
        record.scores.setdefault(primary, None)

    config = spec.get("run_config") or {}
    eval_spec = config.get("eval_spec") or {}
    eval_class = str(eval_spec.get("cls") or "")
    unfinished_notes = _describe_missing_events(report, list(samples.values()), eval_class)
    score_notes = unfinished_notes or notes.describe_mean_mismatch(
        "OpenAI evals",
        report.get(primary),
        records,
        primary,
        explanation="It gives an invalid verdict the lowest score, and an eval may compute its own score.",
    )
    model, *judges = spec.get("completion_fns") or [spec.get("model_name")]
    run = HarnessRun(
        records=records,
        primary=primary,
        suite=parse_name(spec["eval_name"]),
        run_id=None if report is None else parse_name(spec["run_id"]),
        stem=f"{spec['run_id']}-unfinished" if report is None else None,
        timestamp=parsing.parse_iso_timestamp(spec.get("created_at")),
        labels=extract_labels({"model": model, "seed": config.get("seed")}),
        provenance={"grader": _describe_grader(eval_class, eval_spec, judges)} if eval_class else {},
        finished=not unfinished_notes,
        notes=score_notes + _describe_unscored_choices(records, primary),
    )
    if "modelgraded" in eval_class:
        grader = _build_judge(eval_spec, judges[-1] if judges else model, len(records))
        run.graders = dict.fromkeys([primary, *metric_names], (grader,))
    return [run]


def _parse_log(source: Source) -> tuple[Any, Any, dict[str, _SampleEvents]]:
    """Return the spec, the final report or None, and the events by sample id."""
    spec = None
    report = None
    samples: dict[str, _SampleEvents] = defaultdict(lambda: defaultdict(list))
    for location, line in parsing.iter_json_lines(source):
        with ErrorContext(location):
            if "spec" in line:
                if spec is not None:
                    raise InputError(f"{location}: a second run starts here; expected one run per file.")
                spec = line["spec"]
            elif "final_report" in line:
                report = dict(line["final_report"])
            elif line["sample_id"] is not None:
                samples[parse_name(line["sample_id"])][line["type"]].append(line["data"])
    return spec, report, samples


def _build_record(sample_id: str, events: _SampleEvents) -> Record:
    model_call, *judge_calls = events["sampling"] or [{}]
    first_match = events["match"][0] if events["match"] else {}
    prompt = model_call.get("prompt") or first_match.get("prompt")
    question = parsing.format_transcript(prompt)
    title = parsing.extract_message_text(prompt[-1]) if prompt and isinstance(prompt, list) else question
    labels: dict[str, str] = {}
    for payload in events["metrics"]:
        labels |= extract_labels({key: value for key, value in payload.items() if isinstance(value, str)})
    record = Record(
        item_id=ids.build_content_id(title, question) if question else sample_id,
        scores=_compute_scores(events),
        input=question,
        expected=join_lines(first_match.get("expected")),
        output=join_lines(model_call.get("sampled")),
        explanation=join_lines(judge_calls[-1].get("sampled")) if judge_calls else None,
        labels=labels,
    )
    if events["error"]:
        error = events["error"][-1]
        record.status = "error"
        record.error = join_lines([error.get("type"), error.get("message")])
    elif labels.get("choice") == _INVALID_CHOICE:
        record.status = "error"
        record.error = "The judge's verdict could not be read."
    return record


def _compute_scores(events: _SampleEvents) -> dict[str, float | None]:
    """Return the mean of every numeric metric over one sample's `events`."""
    metric_values: dict[str, list[float | None]] = defaultdict(list)
    for payload in events["metrics"]:
        for name, value in payload.items():
            if value is None or isinstance(value, int | float):
                metric_values[name].append(parsing.parse_number(value))
    if events["match"]:
        metric_values["accuracy"] = [parsing.parse_pass_flag(match["correct"]) for match in events["match"]]
    scores = {}
    for name, values in metric_values.items():
        numbers = [value for value in values if value is not None]
        scores[name] = fmean(numbers) if numbers else None
    return scores


def _describe_grader(eval_class: str, eval_spec: Any, judges: list[str]) -> str:
    parts = [eval_class.rpartition(":")[2], (eval_spec.get("args") or {}).get("modelgraded_spec")]
    if judges and "modelgraded" in eval_class:
        parts.append(f"judge {judges[-1]}")
    return ", ".join(filter(None, parts))


def _build_judge(eval_spec: Any, model: Any, item_count: int) -> Grader:
    """Return the grader of a model-graded eval. With one completion function, `model` grades itself."""
    arguments = eval_spec.get("args") or {}
    prompt = [arguments.get(name) for name in ("modelgraded_spec", "modelgraded_spec_args", "eval_type")]
    return Grader(model=parsing.to_text(model), prompt=hash_settings(prompt), item_count=item_count)


def _describe_unscored_choices(records: list[Record], primary: str) -> list[str]:
    """Return a note if the grader recorded choices but no scores."""
    choice_counts = Counter(record.labels["choice"] for record in records if "choice" in record.labels)
    if not choice_counts or notes.compute_mean_score(records, primary) is not None:
        return []
    choices = format_name_list(f"{choice} {count:,}" for choice, count in sorted(choice_counts.items()))
    return [f"The grader assigns no score to its choices ({choices}); set its choice_scores."]


def _describe_missing_events(report: Any, samples: list[_SampleEvents], eval_class: str) -> list[str]:
    """Return a note if the log is truncated. The report precedes the events, so its totals are checked."""
    if report is None:
        return notes.describe_unfinished("The log has no final report")

    def list_payloads(event_type: str) -> list[Any]:
        return [payload for events in samples for payload in events[event_type]]

    token_count = sum(
        (call.get("usage") or {}).get("total_tokens") or 0 for call in list_payloads("sampling")
    )
    totals: dict[str, float] = {"usage_total_tokens": token_count}
    if eval_class.startswith(_BUILTIN_EVAL_PREFIXES):
        if not all(events["match"] or events["metrics"] or events["error"] for events in samples):
            return notes.describe_unfinished("Some samples have no result")
        choice_counts = Counter(f"counts/{payload.get('choice')}" for payload in list_payloads("metrics"))
        totals |= {key: choice_counts[key] for key in report if key.startswith("counts/")}
        if matches := list_payloads("match"):
            totals["accuracy"] = fmean(match["correct"] for match in matches)
    mismatches = [
        key for key, total in totals.items() if key in report and not math.isclose(total, report[key])
    ]
    if mismatches:
        return notes.describe_unfinished(
            f"The events do not add up to the report's {format_name_list(mismatches)}"
        )
    return []
