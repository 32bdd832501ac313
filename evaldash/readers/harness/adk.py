"""Reader for the `*.evalset_result.json` files of Google's Agent Development Kit (ADK)."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from evaldash.model.graders import Grader
from evaldash.model.metric import RESOURCE_METRICS, Metric
from evaldash.readers.harness import parsing, trials
from evaldash.readers.harness.graders import GraderCollector, format_threshold, hash_settings
from evaldash.readers.harness.parsing import ErrorContext, join_lines, parse_number, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.harness.transcripts import Turn, format_tool_call, format_turns
from evaldash.readers.source import Source, parse_json

_PRIMARY = "pass"
_PASSED, _FAILED, _NOT_EVALUATED, _INFORMATIONAL = 1, 2, 3, 4  # The values of ADK's `EvalStatus`.
_CASE_SCORES = {_PASSED: 1.0, _FAILED: 0.0, _NOT_EVALUATED: None, _INFORMATIONAL: None}
# These count the calls, tokens and seconds that the agent used. They never pass or fail.
_EFFICIENCY_METRIC_PREFIXES = (
    "tool_call_count",
    "inference_call_count",
    "token_usage",
    "invocation_duration",
)


def read_runs(source: Source, _import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the eval set result `source`."""
    result = source.json
    if isinstance(result, str):  # Older releases encode the JSON document twice.
        result = parse_json(result.encode(), source.name)
    records = []
    metric_results = defaultdict(list)
    crash_count = 0
    collector = GraderCollector()
    for location, case in parsing.iter_array(
        f"{source.name}, eval_case_results", result["eval_case_results"]
    ):
        with ErrorContext(location):
            results = _get_results_by_metric(case)
            record = _build_record(case, results)
            if record.scores[_PRIMARY] == 0 and not results:
                record.error = "The agent produced no response to evaluate."
                crash_count += 1
            records.append(record)
            for name, metric_result in results.items():
                metric_results[name].append(metric_result)
                _collect_grader(collector, name, metric_result, record.item_id)
    metrics = {name: _infer_metric(name, metric_results[name]) for name in sorted(metric_results)}
    run = HarnessRun(
        records=records,
        primary=_PRIMARY,
        metrics=metrics,
        suite=to_text(result["eval_set_id"]),
        run_id=parsing.parse_name(result["eval_set_result_id"]),
        timestamp=parsing.parse_unix_timestamp(result.get("creation_timestamp") or None),
        graders=collector.build_graders(),
        notes=trials.describe_missing_results("ADK", crash_count),
    )
    if grader := _describe_grader(metrics, metric_results):
        run.provenance = {"grader": grader}
    partial_count = sum(bool(record.scores[_PRIMARY] and record.errored_metrics) for record in records)
    if partial_count:
        run.notes.append(f"Cases that ADK passed although a metric was not evaluated: {partial_count:,}.")
    return [run]


def _get_results_by_metric(case: Any) -> dict[str, Any]:
    results = {}
    for result in case["overall_eval_metric_results"]:
        name = parsing.parse_name(result["metric_name"])
        results[f"metric.{name}" if name in (_PRIMARY, *RESOURCE_METRICS) else name] = result
    return results


def _build_record(case: Any, results: dict[str, Any]) -> Record:
    status = case["final_eval_status"]
    if status not in _CASE_SCORES:
        raise ValueError(f"expected a final_eval_status from 1 to 4, found {status!r}")
    scores = {name: parse_number(result.get("score")) for name, result in results.items()}
    unevaluated_metrics = [
        name
        for name, result in results.items()
        if result["eval_status"] == _NOT_EVALUATED and not name.startswith(_EFFICIENCY_METRIC_PREFIXES)
    ]
    is_undecided = _CASE_SCORES[status] is None and unevaluated_metrics
    comparisons = case.get("eval_metric_result_per_invocation") or []
    actual_invocations = [comparison["actual_invocation"] for comparison in comparisons]
    expected_invocations = [comparison.get("expected_invocation") or {} for comparison in comparisons]
    return Record(
        item_id=parsing.parse_name(case["eval_id"]),
        scores={_PRIMARY: _CASE_SCORES[status], **scores},
        errored_metrics=(*unevaluated_metrics, _PRIMARY) if is_undecided else tuple(unevaluated_metrics),
        input=join_lines(
            [_extract_text(invocation.get("user_content")) for invocation in actual_invocations]
        ),
        expected=join_lines(
            [_extract_text(invocation.get("final_response")) for invocation in expected_invocations]
        ),
        output=format_turns(turn for invocation in actual_invocations for turn in _iter_turns(invocation)),
        explanation=join_lines(
            [
                f"{name}: scored {result.get('score')} with the threshold {_get_threshold(result)}"
                for name, result in results.items()
                if result["eval_status"] == _FAILED
            ]
        ),
        error=join_lines([f"{name}: not evaluated." for name in unevaluated_metrics]),
    )


def _list_parts(content: Any) -> list[Any]:
    """Return the parts of the message `content`, without the model's reasoning."""
    return [part for part in (content or {}).get("parts") or () if not part.get("thought")]


def _extract_text(content: Any) -> str | None:
    return join_lines([part.get("text") for part in _list_parts(content)])


def _iter_turns(invocation: Any) -> Iterator[Turn]:
    yield "user", _extract_text(invocation.get("user_content"))
    intermediate_data = invocation.get("intermediate_data") or {}
    for call in intermediate_data.get("tool_uses") or ():  # Older releases write these instead of events.
        yield "agent", format_tool_call(call["name"], call.get("args"))
    for event in intermediate_data.get("invocation_events") or ():
        for part in _list_parts(event.get("content")):
            if call := part.get("function_call"):
                yield "agent", format_tool_call(call["name"], call.get("args"))
            elif response := part.get("function_response"):
                yield "tool", to_text(response.get("response"))
            else:
                yield "agent", to_text(part.get("text"))
    yield "agent", _extract_text(invocation.get("final_response"))


def _get_threshold(result: Any) -> float | None:
    return parse_number((result.get("criterion") or {}).get("threshold", result.get("threshold")))


def _infer_metric(name: str, results: list[Any]) -> Metric:
    """Return the metric `name`. A custom metric's direction comes from which of its `results` passed."""
    if name.startswith(_EFFICIENCY_METRIC_PREFIXES):
        return Metric(name, higher_is_better=False)
    higher_is_better = True  # For every built-in grade, including `safety_v1` and `hallucinations_v1`.
    for result in results:
        score = parse_number(result.get("score"))
        threshold = _get_threshold(result)
        is_decided = result["eval_status"] in (_PASSED, _FAILED)
        if is_decided and score is not None and threshold is not None and score != threshold:
            higher_is_better = (score > threshold) == (result["eval_status"] == _PASSED)
            break
    thresholds = set(map(_get_threshold, results))
    common_threshold = thresholds.pop() if len(thresholds) == 1 else None
    return Metric(name, higher_is_better=higher_is_better, threshold=common_threshold)


def _collect_grader(collector: GraderCollector, name: str, result: Any, item_id: str) -> None:
    """Add the grader of `result` to the metric `name` and, with its threshold, to `pass`."""
    if name.startswith(_EFFICIENCY_METRIC_PREFIXES):
        return
    criterion = result.get("criterion") or {}
    grader = Grader(name=name, model=_get_judge(result) or "", prompt=hash_settings(criterion.get("rubrics")))
    collector.add_grader([name], grader, item_id)
    collector.add_grader(
        [_PRIMARY], replace(grader, options=format_threshold(_get_threshold(result))), item_id
    )


def _get_judge(result: Any) -> str | None:
    criterion = result.get("criterion") or {}
    judge_options = criterion.get("judge_model_options") or criterion.get("judgeModelOptions") or {}
    return to_text(judge_options.get("judge_model") or judge_options.get("judgeModel"))


def _describe_grader(metrics: dict[str, Metric], metric_results: dict[str, list[Any]]) -> str:
    """Return the provenance of `pass`: the metrics that decide it, their thresholds and their judges."""
    descriptions = []
    for name, metric in metrics.items():
        if name.startswith(_EFFICIENCY_METRIC_PREFIXES):
            continue
        description = name if metric.threshold is None else f"{name} at {metric.threshold:g}"
        judge = _get_judge(metric_results[name][0])
        descriptions.append(f"{description} by judge {judge}" if judge else description)
    return ", ".join(descriptions)
