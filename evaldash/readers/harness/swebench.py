"""Reader for SWE-bench's run report and its per-instance `report.json` files."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec import structs

from evaldash.errors import InputError
from evaldash.readers.harness import notes, parsing
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import SidecarFileError, Source, UnrecognizedFileError

_PRIMARY = "resolved"
_NAME_SEPARATOR = re.compile(r"(?<!\d)\.|\.(?!\d)")  # A dot that is not inside a version number.
# The run report's lists of instance ids, and the record that an id in a list becomes.
_OUTCOME_TEMPLATES = {
    "resolved_ids": Record(scores={_PRIMARY: 1.0}),
    "unresolved_ids": Record(scores={_PRIMARY: 0.0}),
    "empty_patch_ids": Record(scores={_PRIMARY: 0.0}, explanation="The patch is empty."),
    "error_ids": Record(
        scores={_PRIMARY: None}, status="error", error="The patch did not apply, or the harness broke."
    ),
    "incomplete_ids": Record(scores={_PRIMARY: None}, status="skipped", error="Not submitted."),
}


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in a run report, or in all instance reports of the same run in `import_paths`."""
    if "resolved_ids" in source.json:
        return [_read_run_report(source)]
    return [_read_instance_reports(source, import_paths)]


def _read_run_report(source: Source) -> HarnessRun:
    report = source.json
    failure_reasons = report.get("failure_reasons") or {}
    infrastructure_failures = set(report.get("infra_failure_ids") or ())
    records_by_id: dict[str, Record] = {}
    for key, template in _OUTCOME_TEMPLATES.items():
        for location, instance_id in parsing.iter_array(f"{source.name}, {key}", report.get(key, [])):
            if instance_id in records_by_id:
                raise InputError(f"{location}: {instance_id} has two outcomes. The file may be corrupt.")
            record = structs.replace(template, item_id=instance_id, bucket=_parse_repository(instance_id))
            if instance_id in infrastructure_failures:
                _mark_infrastructure_failure(record, failure_reasons.get(instance_id))
            records_by_id[instance_id] = record
    records = list(records_by_id.values())
    if not records:
        raise UnrecognizedFileError("a SWE-bench report with no instances")
    unfinished_notes = notes.describe_missing_rows(len(records), report["total_instances"], "instances")
    error_notes = notes.describe_errors_as_failures(
        "SWE-bench", records, _PRIMARY, "errors and unsubmitted instances"
    )
    model = _parse_model(source.stem)
    return HarnessRun(
        records=records,
        primary=_PRIMARY,
        labels={"model": model} if model else {},
        finished=not unfinished_notes,
        notes=unfinished_notes + error_notes,
    )


def _parse_model(stem: str) -> str | None:
    """Return the model in the file `stem` `<model>.<run id>`, or None if other dots make it ambiguous."""
    parts = stem.split(".") if stem.count(".") == 1 else _NAME_SEPARATOR.split(stem)
    return parts[0].replace("__", "/") if len(parts) == 2 else None


def _parse_repository(instance_id: Any) -> str | None:
    """Return `owner/name` for the `instance_id` `owner__name-123`."""
    return parsing.parse_name(instance_id).rpartition("-")[0].replace("__", "/") or None


def _read_instance_reports(source: Source, import_paths: Collection[Path]) -> HarnessRun:
    """Return the run for `<run id>/<model>/<instance>/report.json` and its siblings in `import_paths`."""
    run = HarnessRun(
        primary=_PRIMARY,
        notes=["Instances that errored have no report.json and are missing here; the run report has them."],
    )
    files = [source]
    path = source.path
    if path and path.name == "report.json" and path.parent.name in source.json:
        model_directory = path.parent.parent.absolute()
        run.stem = f"{model_directory.name}.{model_directory.parent.name}"
        run.labels = {"model": model_directory.name.replace("__", "/")}
        if path in import_paths:
            files = list(map(Source.open, _list_instance_reports(path, import_paths, f"{run.stem}.json")))
    for file in files:
        with parsing.ErrorContext(file.name):
            run.records += [_build_record(instance_id, report) for instance_id, report in file.json.items()]
    return run


def _list_instance_reports(path: Path, import_paths: Collection[Path], run_report_name: str) -> list[Path]:
    """Return the instance reports in `import_paths` that belong to the same run as `path`.

    Raises:
        SidecarFileError: If the run report is imported too, or if `path` is not the first instance report.
    """
    if any(directory / run_report_name in import_paths for directory in path.parents):
        raise SidecarFileError(f"summarized in {run_report_name}")
    model_directory = path.parent.parent
    instance_names = sorted(entry.name for entry in model_directory.iterdir())
    candidates = (model_directory / name / path.name for name in instance_names)
    reports = (candidate for candidate in candidates if candidate in import_paths)
    first_report = next(reports)
    if first_report != path:
        raise SidecarFileError(f"read with {first_report}")
    return [first_report, *reports]


def _build_record(instance_id: str, report: Any) -> Record:
    test_results = report.get("tests_status") or {}
    failed_tests = [
        test
        for category in ("FAIL_TO_PASS", "PASS_TO_PASS")
        for test in test_results.get(category, {}).get("failure", ())
    ]
    record = Record(
        item_id=instance_id,
        scores={_PRIMARY: parsing.parse_pass_flag(report["resolved"])},
        bucket=_parse_repository(instance_id),
        explanation=parsing.join_lines(failed_tests),
    )
    if report.get("infra_failure"):
        _mark_infrastructure_failure(record, report.get("infra_failure_reason"))
    return record


def _mark_infrastructure_failure(record: Record, reason: Any) -> None:
    record.status = "error"
    record.error = parsing.to_text(reason) or "Infrastructure"
