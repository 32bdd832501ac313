"""Reader for DeepEval test runs, with or without the `testRunData` wrapper."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from evaldash.model.graders import Grader
from evaldash.model.metric import RESOURCE_METRICS, Metric
from evaldash.readers import names
from evaldash.readers.harness import ids, notes, parsing
from evaldash.readers.harness.graders import GraderCollector, format_threshold, hash_settings
from evaldash.readers.harness.metadata import extract_labels, find_bucket
from evaldash.readers.harness.parsing import ErrorContext, join_lines, parse_number, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import SidecarFileError, Source, UnrecognizedFileError

_PRIMARY = "pass"
_LATEST_RUN_FILE = ".latest_test_run.json"
_DUPLICATE_RUN_FILE = ".latest_run_full.json"
# A test name that DeepEval, pytest or a loop generated, which does not identify the test's content.
_GENERATED_NAME = re.compile(
    r"^(conversational_)?test(?![a-z])|\d\]$"
    r"|^(?i:(test|case|test.case|tc|item|sample|example|row|question|q|golden|eval)?[ _#-]*\d+)$"
)
_SPAN_KEYS = ("baseSpans", "agentSpans", "llmSpans", "retrieverSpans", "toolSpans")
_CRITERIA = re.compile(r"Criteria:\n(.*?)\s*\nEvaluation Steps:", re.DOTALL)  # in G-Eval's verbose log


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the DeepEval file `source`, unless `import_paths` has another copy of it."""
    path = source.path
    if path and path.name == _DUPLICATE_RUN_FILE and path.with_name(_LATEST_RUN_FILE) in import_paths:
        raise SidecarFileError(f"the same run as {_LATEST_RUN_FILE}")
    test_run = source.json.get("testRunData") or source.json
    records, metric_results, graders = _read_cases(test_run, source.name)
    metrics = {name: _infer_metric(name, metric_results[name]) for name in sorted(metric_results)}

    if "testPassed" in test_run or "testFailed" in test_run:
        case_count = test_run.get("testPassed", 0) + test_run.get("testFailed", 0)
        unfinished_notes = notes.describe_missing_rows(len(records), case_count, "cases")
    else:
        unfinished_notes = notes.describe_unfinished("DeepEval has not written its totals")
    error_notes = notes.describe_errors_as_failures("DeepEval", records, _PRIMARY, "a metric's errors")
    hyperparameters = {name.lower(): value for name, value in (test_run.get("hyperparameters") or {}).items()}
    run = HarnessRun(
        records=records,
        primary=_PRIMARY,
        metrics=metrics,
        suite=to_text(test_run.get("datasetAlias")),
        stem=source.stem.lstrip(".") or None,
        timestamp=_parse_file_timestamp(source.stem),
        labels=extract_labels(
            {"model": hyperparameters.get("model"), "identifier": test_run.get("identifier")}
        ),
        provenance={"grader": _describe_grader(metrics, metric_results)} if metrics else {},
        graders=graders,
        finished=not unfinished_notes,
        notes=unfinished_notes + error_notes,
    )
    return [run]


def _read_cases(
    test_run: Any, file_name: str
) -> tuple[list[Record], dict[str, list[Any]], dict[str, tuple[Grader, ...]]]:
    """Return a record per test case and, by metric name, the `metricsData` entries and the graders."""
    cases = [
        located_case
        for key in ("testCases", "conversationalTestCases")
        for located_case in parsing.iter_array(f"{file_name}, {key}", test_run.get(key, []))
    ]
    if not cases:
        raise UnrecognizedFileError("a DeepEval run with no test cases")
    name_counts = Counter(case.get("name") for _, case in cases)
    records = []
    metric_results = defaultdict(list)
    for location, case in cases:
        with ErrorContext(location):
            results = _get_results_by_metric(case)
            records.append(_build_record(case, results, has_unique_name=name_counts[case.get("name")] == 1))
            for name, result in results.items():
                metric_results[name].append(result)
    item_ids = [record.item_id for record in records]
    ids.assign_ids(records, ids.disambiguate_ids(item_ids, [record.bucket for record in records]))
    collector = GraderCollector()
    for (location, case), record in zip(cases, records, strict=True):
        with ErrorContext(location):
            _collect_graders(collector, case, record.item_id)
    return records, metric_results, collector.build_graders()


def _list_other_results(case: Any) -> list[tuple[str, Any]]:
    """Return the names and results of the expectations, classifiers and span metrics that decide `case`."""
    trace = case.get("trace") or {}
    spans = [span for key in _SPAN_KEYS for span in trace.get(key) or ()]
    named_results = [result for span in spans for result in span.get("metricsData") or ()]
    if not case.get("metricsData"):  # Otherwise these repeat the case's own results.
        named_results += trace.get("metricsData") or ()
    named_results += [
        result
        for result in case.get("classifications") or ()
        if result.get("expectedLabel") or result.get("success") is not None
    ]
    results = [(parsing.parse_name(result["name"]), result) for result in named_results]
    if expectations := case.get("expectationsData"):
        results.append(("Expectations", expectations))
    return results


def _collect_graders(collector: GraderCollector, case: Any, item_id: str) -> None:
    """Add the grader of each result of `case` to its metric and, with its threshold, to `pass`."""
    graders = []
    for name, result in _get_results_by_metric(case).items():
        grader = _build_grader(name, result)
        collector.add_grader([name], grader, item_id)
        graders.append((grader, result, item_id))
    # Which spans exist depends on the application, so their absence is not a change of grader.
    other_graders = [
        (_build_grader(name, result), result, None) for name, result in _list_other_results(case)
    ]
    for grader, result, graded_id in (*graders, *other_graders):
        if not result.get("flaky"):
            threshold = format_threshold(parse_number(result.get("threshold")))
            options = ", ".join(filter(None, [grader.options, threshold]))
            collector.add_grader([_PRIMARY], replace(grader, options=options), graded_id)


def _build_grader(name: str, result: Any) -> Grader:
    criteria = _CRITERIA.match(result.get("verboseLogs") or "")
    return Grader(
        name=name,
        model=to_text(result.get("evaluationModel")),
        prompt=hash_settings(criteria[1]) if criteria else None,
        options="strict mode" if result.get("strictMode") else "",
    )


def _get_results_by_metric(case: Any) -> dict[str, Any]:
    results = case.get("metricsData") or []
    metric_names = []
    for result in results:
        name = parsing.parse_name(result["name"])
        metric_names.append(f"metric.{name}" if name in (_PRIMARY, *RESOURCE_METRICS) else name)
    return dict(zip(ids.make_unique(metric_names), results, strict=True))


def _build_record(case: Any, results: dict[str, Any], *, has_unique_name: bool) -> Record:
    all_results = [*results.items(), *_list_other_results(case)]
    errors = [f"{name}: {result['error']}" for name, result in all_results if result.get("error")]
    errored_metrics = tuple(name for name, result in results.items() if result.get("error"))
    required = [result for _, result in all_results if not result.get("flaky")]
    has_failure = any(result.get("success") is False and not result.get("error") for result in required)
    # An error leaves the case undecided unless another metric has already failed it.
    is_undecided = not has_failure and any(result.get("error") for result in required)
    success = None if is_undecided else case.get("success")
    scores = {_PRIMARY: None if success is None else parsing.parse_pass_flag(success)}
    scores |= {name: parse_number(result.get("score")) for name, result in results.items()}
    # `evaluationCost` and `runDuration` measure the grading, not the system under test.
    scores |= parsing.build_resource_scores(
        cost=parse_number(case.get("tokenCost")), latency=parse_number(case.get("completionTime"))
    )

    conversation = case.get("turns") or []
    user_messages = [message for message in conversation if message.get("role") == "user"]
    question = to_text(case.get("input") or case.get("scenario")) or parsing.format_transcript(user_messages)
    expected = to_text(case.get("expectedOutput") or case.get("expectedOutcome"))
    item_id = to_text(case.get("name"))
    if not item_id or not has_unique_name or _GENERATED_NAME.search(item_id):
        item_id = ids.build_content_id(question, question, expected, case.get("context"))
    labels = extract_labels(case.get("metadata") or case.get("additionalMetadata"))
    reasons = [f"{name}: {result['reason']}" for name, result in all_results if result.get("reason")]
    return Record(
        item_id=item_id,
        scores=scores,
        errored_metrics=(*errored_metrics, _PRIMARY) if is_undecided else errored_metrics,
        bucket=find_bucket(labels) or ", ".join(sorted(case.get("tags") or ())) or None,
        input=question,
        expected=expected,
        output=to_text(case.get("actualOutput")) or parsing.format_transcript(conversation),
        explanation=join_lines(reasons),
        error=join_lines(errors),
        labels=labels,
    )


def _infer_metric(name: str, results: list[Any]) -> Metric:
    """Return the metric `name`, with its direction inferred from which of its `results` passed.

    The name is not enough, because Bias and other metrics changed direction between DeepEval releases.
    """
    thresholds = {parse_number(result.get("threshold")) for result in results}
    common_threshold = thresholds.pop() if len(thresholds) == 1 else None
    higher_is_better = common_threshold == 1 or not names.is_lower_better(name)
    for result in results:
        score = parse_number(result.get("score"))
        threshold = parse_number(result.get("threshold"))
        if score is None or threshold is None or score == threshold:
            continue
        if result.get("success") is not None and not result.get("error"):
            higher_is_better = (score > threshold) == result["success"]
            break
    return Metric(name, scale="unit", higher_is_better=higher_is_better, threshold=common_threshold)


def _describe_grader(metrics: dict[str, Metric], metric_results: dict[str, list[Any]]) -> str:
    """Return the run's `grader` field: the metrics, their thresholds and their judges."""
    judges = {result.get("evaluationModel") for results in metric_results.values() for result in results}
    criteria = [
        metric.name if metric.threshold is None else f"{metric.name} at {metric.threshold:g}"
        for metric in metrics.values()
    ]
    return ", ".join([*criteria, *(f"judge {judge}" for judge in sorted(judges - {None}))])


def _parse_file_timestamp(stem: str) -> datetime | None:
    match = re.fullmatch(r"test_run_(\d{8})_(\d{6})", stem)
    return parsing.parse_iso_timestamp(f"{match[1]}T{match[2]}") if match else None
