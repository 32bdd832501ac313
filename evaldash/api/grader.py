"""`evaldash.audit_grader`, and the audits that apply to a pair of stored runs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.grader_audit import GraderAudit, NothingToAuditError, audit_runs
from evaldash.analysis.human_labels import match_labels
from evaldash.api.inputs import RunSource, load_runs
from evaldash.api.labels import LabelSource, load_labels, save_new_labels, separate_run_labels
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.errors import InputError, StoreError
from evaldash.model.metric import merge_metrics
from evaldash.model.provenance import find_provenance_changes


def audit_grader(
    store: Workspace | None,
    run: RunSource,
    other_run: RunSource | None = None,
    *,
    labels: LabelSource | None = None,
    save_labels: bool = True,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
    by: str | None = None,
    cluster: str | None = None,
    run_labels: Mapping[str, str] | None = None,
    **read_arguments: Any,
) -> GraderAudit:
    """Measure how far a run's grader agrees with human labels, or with another grader on the same outputs.

    Args:
        store: The result of `open_store`, or None if the runs are paths or data frames.
        run: A run id, "latest", "previous", a path or a data frame.
        other_run: The same outputs scored by another grader, for which `run` is then the reference.
        labels: A path or a data frame with `run_id`, `item_id` and `score`. Defaults to the stored labels.
        save_labels: Whether to keep `labels` in the store, if their run is stored.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The metric that the grader scored. Defaults to the primary metric.
        by: The item column that defines the buckets.
        cluster: An item column; items that share a value are treated as correlated.
        run_labels: The last run's own labels and provenance fields, which `ReadArguments` calls `labels`.
        **read_arguments: How to read a run's file or data frame; see `ReadArguments`.
    """
    workspace = resolve_workspace(store)
    labels, arguments = separate_run_labels(labels, run_labels, read_arguments)
    sources = [run] if other_run is None else [run, other_run]
    runs = load_runs(workspace, sources, arguments, suite=suite, system=system)
    metric_name = metric or runs[0].info.primary
    definitions = [loaded_run.info.get_metric(metric_name) for loaded_run in runs]
    if len({(definition.is_rate, definition.higher_is_better) for definition in definitions}) > 1:
        raise InputError(f"The runs score {metric_name!r} on different scales or in different directions.")
    audited_metric = merge_metrics(definitions)
    suite_name = runs[-1].info.suite
    holdout_ids = pa.concat_arrays(workspace.list_holdout_ids(loaded_run.info for loaded_run in runs))
    settings = workspace.policies.get_settings(suite_name)

    loaded = load_labels(workspace, labels, runs, audited_metric)
    audit = audit_runs(
        runs,
        [match_labels(loaded_run, metric_name, loaded.labels, holdout_ids) for loaded_run in runs],
        audited_metric,
        by=by or settings.by,
        cluster=cluster or settings.cluster,
        holdout_ids=holdout_ids,
    )
    import_notes = [f"{item.info.source}: {note}" for item in runs for note in item.import_notes]
    warnings = [*import_notes, *loaded.warnings, *audit.warnings]
    saved_label_count = 0
    if labels is not None and save_labels:
        try:
            saved_label_count = save_new_labels(workspace, suite_name, loaded.labels)
        except StoreError as error:  # a read-only store does not invalidate the audit
            warnings.append(f"The labels were not saved. {error}")
    return replace(audit, warnings=warnings, saved_label_count=saved_label_count)


def list_grader_audits(
    workspace: Workspace, comparison: Comparison, by: str | None = None
) -> list[GraderAudit]:
    """Return each run's audit against its stored labels, and that of one run's grader against the other's.

    The two graders are compared only if both runs have outputs, which show that they scored the same text.
    That audit comes first if the graders differ. An audit with no label or no identical output is omitted.

    Args:
        workspace: The workspace. A run that it does not store has no audit.
        comparison: Gives the two runs and the metric. The runs need not be comparable.
        by: The item column that defines the buckets, if the runs have it.
    """
    metric = comparison.metric.name
    stored_runs = map(workspace.find_run, (comparison.candidate, comparison.baseline))
    runs = list({run.info.run_id: run for run in stored_runs if run and metric in run.info.metrics}.values())
    run_groups = [[run] for run in runs]
    if len(runs) == 2 and all("output" in run.info.columns for run in runs):
        run_groups.insert(0 if has_grader_change(comparison) else len(run_groups), runs[::-1])
    audits = []
    for group in run_groups:
        column = by if by and all(run.has_column(by) for run in group) else None
        with suppress(NothingToAuditError):
            run_ids = [run.info.run_id for run in group]
            audits.append(
                audit_grader(workspace, *run_ids, suite=group[0].info.suite, metric=metric, by=column)
            )
    return audits


def has_grader_change(comparison: Comparison) -> bool:
    """Return whether the runs of `comparison` declare different graders for its metric."""
    return "grader" in find_provenance_changes(
        comparison.baseline, comparison.candidate, comparison.metric.name
    )
