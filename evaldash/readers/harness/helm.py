"""Reader for a HELM run directory: `per_instance_stats.json` and the files beside it."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from evaldash.model.metric import RESOURCE_METRICS
from evaldash.readers.harness import notes, parsing
from evaldash.readers.harness.parsing import ErrorContext, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import Source, UnrecognizedFileError

_LATENCY_STATISTIC = "inference_runtime"
_BOOKKEEPING_STATISTIC = re.compile(
    r"(num|finish_reason|training|inference)_.*|batch_size|prompt_truncated|max_prob|logprob"
)
_MODEL_ARGUMENT = re.compile(r"model(_deployment)?=.*")
# A scenario that computes one of these metrics has it as its main metric.
_SCENARIO_SPECIFIC_METRICS = (
    "chain_of_thought_correctness",
    "ifeval_strict_accuracy",
    "wildbench_score_rescaled",
    "omni_math_accuracy",
    "math_equiv_chain_of_thought",
    "math_equiv",
    "final_number_exact_match",
    "exact_match_indicator",
    "f1_set_match",
    "safety_score",
    "test_avg",
    "pass",
)
# The scenarios of HELM Classic and HELM Lite whose main metric is a generic one other than `exact_match`.
_SCENARIOS_BY_METRIC = {
    "f1_score": "narrative_qa|natural_qa|quac",
    "bleu_4": "wmt_14",
    "rouge_2": ".*summarization.*",
    "quasi_exact_match": "babi_qa|bbq|boolq|civil_comments|entity_.*|imdb|legal_support|legalbench|lsat_qa"
    "|med_qa|raft|synthetic_reasoning|wikifact",
}

type _RecordKey = tuple[str, int]  # An instance id and a train trial index.


def read_runs(source: Source, _import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run whose per-instance statistics are in `source`."""
    if "instance_id" not in source.json[0]:
        raise UnrecognizedFileError("it has only HELM's totals; import per_instance_stats.json")
    records_by_key = _read_statistics(source)
    records = list(records_by_key.values())
    _add_texts(records_by_key, source)
    run = HarnessRun(records=records, primary="")
    run_spec = {}
    if spec_file := parsing.open_sibling(source, "run_spec.json"):
        with ErrorContext(spec_file.name):
            run_spec = spec_file.json
            model = parsing.parse_name(run_spec["adapter_spec"]["model"])
            run.suite = _remove_model_arguments(run_spec["name"])
            run.stem = model.replace("/", "_")
            run.labels = {"model": model}

    metric_names = list(dict.fromkeys(name for record in records for name in record.scores))
    metric_names = [name for name in metric_names if name not in RESOURCE_METRICS]
    if not metric_names:
        raise UnrecognizedFileError("a HELM run with no per-instance score")
    schema_metric = _find_schema_metric(source, run_spec.get("groups") or ())
    if schema_metric in metric_names:
        run.primary = schema_metric
    else:
        run.primary = _select_primary(metric_names, scenario=(run.suite or "").partition(":")[0])
        run.notes.append(f"The primary metric is {run.primary!r}; --primary selects another.")
    run.notes += notes.describe_mean_mismatch(
        "For the test split, HELM",
        notes.compute_mean_score((record for record in records if record.bucket == "test"), run.primary),
        records,
        run.primary,
        explanation="It covers all splits, which are the buckets.",
    )
    if any(entry.get("perturbation") for entry in source.json):
        run.notes.append("Perturbed instances are omitted, as in HELM's main metrics.")
    return [run]


def _read_statistics(source: Source) -> dict[_RecordKey, Record]:
    """Return a record per unperturbed instance and trial. Every metric class writes a separate entry."""
    records: dict[_RecordKey, Record] = {}
    for location, entry in parsing.iter_array(source.name, source.json):
        with ErrorContext(location):
            if entry.get("perturbation"):
                continue
            instance_id, trial = key = _get_record_key(entry)
            record = records.setdefault(key, Record(item_id=instance_id, repeat=trial))
            for statistic in entry["stats"]:
                _add_statistic(record, statistic)
    return records


def _get_record_key(entry: Any) -> _RecordKey:
    return parsing.parse_name(entry["instance_id"]), entry["train_trial_index"]


def _add_statistic(record: Record, statistic: Any) -> None:
    descriptor = statistic["name"]
    name = parsing.parse_name(descriptor["name"])
    mean = parsing.parse_number(statistic.get("mean"))
    record.bucket = record.bucket or to_text(descriptor.get("split"))
    if mean is None or descriptor.get("perturbation"):
        return
    if name == _LATENCY_STATISTIC:
        record.scores["latency"] = mean
    elif not _BOOKKEEPING_STATISTIC.fullmatch(name):
        record.scores[name] = mean


def _add_texts(records: dict[_RecordKey, Record], source: Source) -> None:
    """Set the texts of `records` from the files of `helm-summarize`, or else from `scenario_state.json`."""
    instances = []
    outputs: dict[_RecordKey, Any] = {}
    if predictions_file := parsing.open_sibling(source, "display_predictions.json"):
        with ErrorContext(predictions_file.name):
            for prediction in predictions_file.json:
                if not prediction.get("perturbation"):
                    output = prediction.get("mapped_output") or prediction["predicted_text"]
                    outputs[_get_record_key(prediction)] = output
        if instances_file := parsing.open_sibling(source, "instances.json"):
            instances = instances_file.json
    elif state_file := parsing.open_sibling(source, "scenario_state.json"):
        with ErrorContext(state_file.name):
            for state in state_file.json["request_states"]:
                instance = state["instance"]
                instances.append(instance)
                # With `reference_index`, the request scores one answer option and generates nothing.
                if not instance.get("perturbation") and state.get("reference_index") is None:
                    completions = (state.get("result") or {}).get("completions") or [{}]
                    outputs[instance["id"], state["train_trial_index"]] = completions[0].get("text")

    instances_by_id = {instance["id"]: instance for instance in instances if not instance.get("perturbation")}
    for key, record in records.items():
        record.output = to_text(outputs.get(key))
        if instance := instances_by_id.get(record.item_id):
            references = [reference for reference in instance["references"] if "correct" in reference["tags"]]
            record.input = to_text(instance["input"].get("text"))
            record.expected = parsing.join_lines(
                [reference["output"].get("text") for reference in references]
            )


def _remove_model_arguments(run_name: str) -> str:
    """Return `mmlu:subject=law` for the `run_name` `mmlu:subject=law,model=acme_small`."""
    scenario, _, argument_text = run_name.partition(":")
    arguments = [argument for argument in argument_text.split(",") if not _MODEL_ARGUMENT.fullmatch(argument)]
    return f"{scenario}:{','.join(arguments)}".removesuffix(":")


def _find_schema_metric(source: Source, group_names: Collection[str]) -> str | None:
    """Return the main metric of `group_names` in the `schema.json` that `helm-summarize` writes, if any."""
    if source.path is None or not group_names:
        return None
    schema_path = source.path.resolve().parent.parent / "schema.json"
    if not schema_path.is_file():
        return None
    with ErrorContext(str(schema_path)):
        for group in Source.open(schema_path).json.get("run_groups") or ():
            if group["name"] in group_names and (name := (group.get("environment") or {}).get("main_name")):
                return parsing.parse_name(name)
    return None


def _select_primary(metric_names: list[str], scenario: str) -> str:
    scenario_metrics = [
        metric for metric, pattern in _SCENARIOS_BY_METRIC.items() if re.fullmatch(pattern, scenario)
    ]
    candidates = (*scenario_metrics, *_SCENARIO_SPECIFIC_METRICS, "exact_match")
    return next((name for name in candidates if name in metric_names), metric_names[0])
