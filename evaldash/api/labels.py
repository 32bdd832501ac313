"""Human labels: sampling items to label, keeping the labels, and correcting a comparison with them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from msgspec import structs

from evaldash.analysis.attempts import read_attempts
from evaldash.analysis.comparison import Comparison
from evaldash.analysis.corrected_scores import CorrectedChange, correct_change
from evaldash.analysis.human_labels import (
    RunLabels,
    create_labels,
    find_labellable_items,
    find_sampling_bias,
    list_labellable_ids,
    match_labels,
    select_current_labels,
    shuffle_item_ids,
)
from evaldash.api.inputs import ReadArguments, RunSource, load_runs
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.errors import InputError, StoreError, format_name_list
from evaldash.model.arrays import find_indices
from evaldash.model.human_label import HumanLabel
from evaldash.model.metric import Metric
from evaldash.model.redaction import redact_text
from evaldash.model.run import Run
from evaldash.store.labels import append_labels, count_label_records, read_labels
lazy from evaldash.readers.labels import LabelRow, read_label_rows

type LabelSource = Any  # a path or a data frame


class LoadedLabels(NamedTuple):
    """Labels, and sentences on the rows of their file that were left out."""

    labels: list[HumanLabel]
    warnings: list[str]


def draw_label_sample(
    store: Workspace | None,
    run: RunSource,
    size: int = 60,
    *,
    seed: int = 0,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
) -> list[str]:
    """Return the ids of a simple random sample of a run's scored items, in the order in which to label them.

    Every prefix is a random sample too, and runs with the same items get the same sample. Holdout items are
    never drawn.

    Args:
        store: The result of `open_store`, or None if `run` is a path or a data frame.
        run: A run id, "latest", "previous", a path or a data frame.
        size: The number of items.
        seed: The seed of the order.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The metric to label. Defaults to the primary metric.
    """
    if size < 1:
        raise InputError(f"size must be at least 1, got {size!r}.")
    workspace = resolve_workspace(store)
    loaded_run, run_metric = _load_run(workspace, run, suite, system, metric)
    holdout_ids = workspace.get_holdout_ids(loaded_run.info.suite)
    return shuffle_item_ids(list_labellable_ids(loaded_run, run_metric.name, holdout_ids), seed)[:size]


def add_labels(
    store: Workspace,
    run: RunSource,
    scores: Mapping[str, float | None],
    *,
    is_random: bool,
    labelled_by: str | None = None,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
) -> list[HumanLabel]:
    """Store human labels, each bound to the item's output in `run`, and return them.

    Args:
        store: The result of `open_store`.
        run: The run whose outputs were read: a run id, "latest", "previous", a path or a data frame.
        scores: The person's score by item id. It replaces an earlier label, and None withdraws one.
        is_random: Whether the items were sampled at random, as by `draw_label_sample` with none skipped.
            Other labels correct nothing.
        labelled_by: The person's name.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The metric that the scores are on. Defaults to the primary metric.
    """
    workspace = resolve_workspace(store)
    loaded_run, run_metric = _load_run(workspace, run, suite, system, metric)
    labels = create_labels(
        loaded_run,
        run_metric,
        scores,
        random_ids=scores if is_random else (),
        holdout_ids=workspace.get_holdout_ids(loaded_run.info.suite),
        labelled_by=redact_text(labelled_by) if labelled_by else None,
        labelled_at=datetime.now(UTC),
    )
    if labels:
        append_labels(workspace.store, loaded_run.info.suite, labels)
    return labels


def list_labels(
    store: Workspace,
    run: RunSource,
    *,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
) -> list[HumanLabel]:
    """Return the latest stored label of each of a run's outputs, in whichever run it was read.

    `is_random` says whether the label belongs to a random sample of this run. Holdout items are left out.

    Args:
        store: The result of `open_store`.
        run: A run id, "latest", "previous", a path or a data frame.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The labelled metric. Defaults to the primary metric.
    """
    workspace = resolve_workspace(store)
    loaded_run, run_metric = _load_run(workspace, run, suite, system, metric)
    log = read_labels(workspace.store, loaded_run.info.suite)
    labels = match_labels(loaded_run, run_metric.name, log, workspace.get_holdout_ids(loaded_run.info.suite))
    return [
        structs.replace(label, is_random=item_id in labels.random_ids)
        for item_id, label in labels.by_item.items()
    ]


def get_label_version(workspace: Workspace, suite: str) -> int:
    """Return a number that grows whenever labels of `suite` are stored. It is 0 if there are none."""
    return count_label_records(workspace.store, suite)


def correct_comparison(
    workspace: Workspace,
    comparison: Comparison,
    source: LabelSource | None = None,
    runs: tuple[Run | None, Run | None] | None = None,
) -> CorrectedChange | None:
    """Return the corrected scores of `comparison`. None if it is not comparable or no stored label applies.

    Args:
        workspace: The workspace.
        comparison: The comparison.
        source: A file or data frame of labels. Defaults to the stored labels.
        runs: The baseline and the candidate. Defaults to the stored runs, where the store has them.
    """
    if source is None and not (
        workspace.has_store and read_labels(workspace.store, comparison.candidate.suite)
    ):
        return None
    if not comparison.comparable:
        return None
    runs = runs or (workspace.find_run(comparison.baseline), workspace.find_run(comparison.candidate))
    available_runs = [run for run in runs if run is not None]
    if not available_runs:
        return None
    loaded = load_labels(workspace, source, available_runs, comparison.metric)
    baseline_labels, candidate_labels = (
        match_labels(run, comparison.metric.name, loaded.labels, workspace.get_holdout_ids(run.info.suite))
        if run
        else RunLabels()
        for run in runs
    )
    if source is None and not (baseline_labels.by_item or candidate_labels.by_item):
        return None
    corrected = correct_change(
        comparison.pairing,
        comparison.metric,
        runs,
        (baseline_labels, candidate_labels),
        confidence=1 - comparison.test_config.alpha,
        is_unpaired_design=comparison.test_config.unpaired,
    )
    return corrected and replace(corrected, warnings=[*loaded.warnings, *corrected.warnings])


def attach_corrected_scores(
    workspace: Workspace,
    comparison: Comparison,
    source: LabelSource | None = None,
    runs: tuple[Run | None, Run | None] | None = None,
) -> Comparison:
    """Return `comparison` with `corrected` set, or with a warning if the stored labels are corrupt."""
    try:
        corrected = correct_comparison(workspace, comparison, source, runs)
    except StoreError as error:
        if source is not None:
            raise
        return replace(comparison, warnings=[*comparison.warnings, str(error)])
    return replace(comparison, corrected=corrected) if corrected else comparison


def separate_run_labels(
    labels: LabelSource | None, run_labels: Mapping[str, str] | None, read_arguments: Mapping[str, Any]
) -> tuple[LabelSource | None, ReadArguments]:
    """Return the source of human labels, and `read_arguments` with the run's own labels.

    Other functions take a run's labels as `labels={"grader": "v2"}`, so that form keeps its meaning.
    """
    if isinstance(labels, Mapping) and all(np.ndim(value) == 0 for value in labels.values()):
        run_labels = {**labels, **(run_labels or {})}
        labels = None
    return labels, cast(ReadArguments, {**read_arguments, "labels": run_labels})


def load_labels(
    workspace: Workspace, source: LabelSource | None, runs: Sequence[Run], metric: Metric
) -> LoadedLabels:
    """Return the labels in `source`, bound to their outputs, or the suite's stored labels if it is None.

    A row's `run_id` names one of `runs` or a stored run of their suite.
    """
    suite_name = runs[-1].info.suite
    if source is None:
        return LoadedLabels(read_labels(workspace.store, suite_name) if workspace.has_store else [], [])
    rows_by_run = defaultdict(list)
    for row in read_label_rows(source):
        rows_by_run[row.run_id].append(row)
    run_ids = format_name_list(repr(run.info.run_id) for run in runs)
    if None in rows_by_run and len(runs) > 1:
        raise InputError(f"The labels have no `run_id` column; expected one with the values {run_ids}.")

    loaded = LoadedLabels([], [])
    unknown_ids = []
    for run_id, rows in rows_by_run.items():
        run = _find_labelled_run(workspace, run_id, runs)
        if run is None or metric.name not in run.scores:
            unknown_ids.append(repr(run_id))
        else:
            _bind_rows(workspace, run, metric, rows, loaded)
    if unknown_ids:
        loaded.warnings.append(f"Labels of unknown runs are left out: {format_name_list(unknown_ids)}.")
    if not loaded.labels:
        raise InputError(" ".join([f"No label matches a scored item of {run_ids}.", *loaded.warnings]))
    return loaded


def save_new_labels(workspace: Workspace, suite: str, labels: Sequence[HumanLabel]) -> int:
    """Store those of `labels` that belong to a stored run and change something, and return their number."""
    stored_suite = workspace.find_suite(suite)
    if stored_suite is None:
        return 0

    def get_key(label: HumanLabel) -> tuple[str, ...]:
        return label.item_id, label.metric, label.output_hash, label.run_hash

    current = {get_key(label): label for label in select_current_labels(read_labels(workspace.store, suite))}
    new_labels = []
    for info in stored_suite.runs:
        run_labels = [
            label for label in labels if (label.run_id, label.run_hash) == (info.run_id, info.content_hash)
        ]
        if run_labels and _has_sampling_bias(workspace, workspace.load(info), run_labels):
            run_labels = [structs.replace(label, is_random=False) for label in run_labels]
        for label in run_labels:
            existing = current.get(get_key(label))
            if existing is None or (existing.score, existing.is_random) != (label.score, label.is_random):
                new_labels.append(label)
    if new_labels:
        append_labels(workspace.store, suite, new_labels)
    return len(new_labels)


def _load_run(
    workspace: Workspace, source: RunSource, suite: str | None, system: str | None, metric: str | None
) -> tuple[Run, Metric]:
    (run,) = load_runs(workspace, [source], {}, suite=suite, system=system)
    return run, run.info.get_metric(metric or run.info.primary)


def _find_labelled_run(workspace: Workspace, run_id: str | None, runs: Sequence[Run]) -> Run | None:
    matches = [run for run in runs if run_id in (None, run.info.run_id)]
    if len({run.info.content_hash for run in matches}) > 1:
        raise InputError(f"Both runs have the id {run_id!r}, so their labels are ambiguous. Pass --run-id.")
    if matches:
        return matches[0]
    suite = workspace.find_suite(runs[-1].info.suite)
    return workspace.load(suite.runs_by_id[run_id]) if suite and run_id in suite.runs_by_id else None


def _bind_rows(
    workspace: Workspace, run: Run, metric: Metric, rows: Sequence[LabelRow], loaded: LoadedLabels
) -> None:
    """Append the labels of `rows` to `loaded`, with a warning for each kind of row that is left out."""
    holdout_ids = workspace.get_holdout_ids(run.info.suite)
    labellable_ids = set(list_labellable_ids(run, metric.name, holdout_ids))
    known_rows = [row for row in rows if row.item_id in labellable_ids]
    checked_ids = [row.item_id for row in known_rows if row.output and "output" in run.info.columns]
    outputs = {
        item_id: {(attempt.output or "").strip() for attempt in attempts}
        for item_id, attempts in read_attempts(run, metric.name, checked_ids).items()
    }
    current_rows = [
        row
        for row in known_rows
        if row.item_id not in outputs or (row.output or "").strip() in outputs[row.item_id]
    ]
    run_id = run.info.run_id
    if omitted_count := len(rows) - len(known_rows):
        loaded.warnings.append(
            f"Labels of {run_id} for absent, unscored or holdout items: {omitted_count:,}."
        )
    if stale_count := len(known_rows) - len(current_rows):
        loaded.warnings.append(
            f"Labels of {run_id} for another output than the run's: {stale_count:,}. "
            "The rest are not a random sample."
        )
    loaded.labels.extend(
        create_labels(
            run,
            metric,
            {row.item_id: row.score for row in current_rows},
            random_ids=[row.item_id for row in current_rows if row.is_random and not stale_count],
            holdout_ids=holdout_ids,
            labelled_by=None,
            labelled_at=datetime.now(UTC),
        )
    )


def _has_sampling_bias(workspace: Workspace, run: Run, labels: Sequence[HumanLabel]) -> bool:
    metric = labels[0].metric
    mask = find_labellable_items(run, metric, workspace.get_holdout_ids(run.info.suite))
    random_ids = pa.array([label.item_id for label in labels if label.is_random], pa.string())
    is_labelled = np.asarray(find_indices(run.items.ids, random_ids) >= 0)
    return bool(
        find_sampling_bias(is_labelled[mask], run.scores[metric].value[mask], run.items.bucket.filter(mask))
    )
