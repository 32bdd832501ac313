"""Joining the files of one run: shards, which hold different items, and repeats, which hold the same ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaldash.errors import InputError
from evaldash.model.arrays import (
    IntArray,
    StringArray,
    find_indices,
    merge_sorted_ids,
    take_strings,
    take_values,
)
from evaldash.model.items import Items, is_edited
from evaldash.model.metric import Status
from evaldash.model.provenance import describe_shard_conflict, get_metric_graders, merge_graders
from evaldash.model.run import DETAIL_KEYS, Run, create_run
from evaldash.model.run_info import RunInfo, format_timestamp
from evaldash.model.scores import Results, select_surplus_rows

# The labels that identify what was evaluated. Parts must agree on them, and on provenance.
_IDENTITY_LABELS = ("commit", "model", "branch", "pull_request", "default_branch")
# Parts that share items and are further apart than this are different runs, not repeats.
_MAX_REPEAT_INTERVAL = timedelta(hours=24)


def join_runs(parts: Sequence[tuple[str, Run]], *, run_id: str, source: str) -> Run:
    """Return one run with the results of all `parts`. An item in several parts gets their results as repeats.

    Args:
        parts: Each part's name, for error messages, and its run.
        run_id: The id of the joined run.
        source: The name of what it was read from.

    Raises:
        InputError: Two parts disagree on what was evaluated, or use one id for different items.
    """
    _validate_metadata(parts)
    runs = [run for _, run in parts]
    ids, item_indices = merge_sorted_ids([run.items.ids for run in runs])
    _validate_shared_items(parts, ids)
    repeat_offsets = _compute_repeat_offsets(runs, item_indices, len(ids))
    labels = _find_common_labels(runs)
    metrics = {name: metric for run in runs for name, metric in run.info.metrics.items()}
    largest = max(runs, key=lambda run: run.info.summaries[run.info.primary].n)
    provenance = {name: value for run in (*runs, largest) for name, value in run.info.provenance.items()}
    info = replace(
        largest.info,
        run_id=run_id,
        stem=None,
        source=source,
        timestamp=min(run.info.timestamp for run in runs),
        metrics=metrics,
        labels=labels,
        provenance=provenance,
        graders=merge_graders(
            [run.info for run in runs], summary=provenance.get("grader"), item_count=len(ids)
        ),
        finished=all(run.info.finished for run in runs),
        sample=any(run.info.sample for run in runs),
    )
    results = {name: _join_results(runs, name, item_indices, repeat_offsets) for name in metrics}
    tables = [_build_details(run, labels, offsets) for run, offsets in zip(runs, repeat_offsets, strict=True)]
    details = pa.concat_tables(tables, promote_options="permissive")
    details = details.sort_by([("item_id", "ascending"), ("repeat", "ascending")])
    keys = [name for name in DETAIL_KEYS if name in details.column_names]
    details = details.select([*keys, *sorted(set(details.column_names) - set(keys))])
    has_details = details.num_columns > len(keys)
    # The time is left out of the content hash, since an undated part has only the time of its reading.
    joined = create_run(
        info, _join_items(runs, ids), results, details if has_details else None, has_timestamp=False
    )
    notes = dict.fromkeys(note for run in runs for note in run.import_notes)
    return _drop_retried_rows(replace(joined, import_notes=tuple(notes)))


def drop_rows(run: Run, column: str, value: str) -> Run | None:
    """Return `run` without the results whose detail `column` equals `value`. None if no result remains."""
    details = _read_details(run)
    details = details.filter(pc.not_equal(details[column], value))
    return _select_rows(run, details) if details.num_rows else None


def _drop_retried_rows(run: Run) -> Run:
    """Return the joined `run` without the errors of one part that another part retried successfully."""
    rows = run.results[run.info.primary]
    is_scored = rows.status == Status.OK.value
    if is_scored.all() or not is_scored.any():
        return run
    is_superseded = ~is_scored & np.isin(rows.item_index, rows.item_index[is_scored])
    is_retried = select_surplus_rows(rows.item_index, is_scored, is_superseded)
    if not is_retried.any():
        return run
    details = _read_details(run)
    detail_keys = _encode_row_keys(_find_row_items(run, details), details["repeat"].to_numpy())
    retried_keys = _encode_row_keys(rows.item_index[is_retried], rows.repeat[is_retried])
    remaining = _select_rows(run, details.filter(~np.isin(detail_keys, retried_keys)))
    note = f"Results with no score that a retry in another file replaced: {is_retried.sum():,}."
    return replace(remaining, import_notes=(*run.import_notes, note))


def _find_row_items(run: Run, details: Any) -> IntArray:
    """Return the index in `run.items` of each row of `details`."""
    return find_indices(details["item_id"].cast(pa.string()).combine_chunks(), run.items.ids)


def _select_rows(run: Run, details: Any) -> Run:
    """Return `run` with only the results that have a row in `details`."""
    row_items = _find_row_items(run, details)
    kept_keys = _encode_row_keys(row_items, details["repeat"].to_numpy())
    kept_items = np.unique(row_items)
    results = {}
    for name, rows in run.results.items():
        kept = np.isin(_encode_row_keys(rows.item_index, rows.repeat), kept_keys)
        item_indices = np.searchsorted(kept_items, rows.item_index[kept])
        results[name] = Results(item_indices, rows.repeat[kept], rows.status[kept], rows.score[kept])
    return create_run(run.info, run.items.take(kept_items), results, details, has_timestamp=False)


def append_constant_column(run: Run, column: str, value: str) -> Run:
    """Return `run` with a detail `column` that holds `value` in every row."""
    details = _read_details(run)
    details = details.append_column(column, pa.repeat(pa.scalar(value, pa.large_string()), details.num_rows))
    return replace(
        run, info=replace(run.info, columns=tuple(details.column_names)), read_details=details.select
    )


def _validate_metadata(parts: Sequence[tuple[str, Run]]) -> None:
    first_declarations: dict[str, tuple[str, str]] = {}
    has_metric_graders = all(get_metric_graders(run.info) for _, run in parts)
    for (first_name, first), (name, run) in combinations(parts, 2):
        if conflict := describe_shard_conflict(first.info, run.info):
            raise InputError(f"{first_name} and {name} are not parts of one run: {conflict}.")
    for name, run in parts:
        for field, value in _list_identity_fields(run.info).items():
            if field == "grader" and has_metric_graders:
                continue
            first_name, first_value = first_declarations.setdefault(field, (name, value))
            if value != first_value:
                raise InputError(
                    f"{first_name} and {name} are not parts of one run: "
                    f"their {field} differs ({first_value!r} and {value!r})."
                )


def _list_identity_fields(info: RunInfo) -> dict[str, str]:
    fields = {name: info.labels[name] for name in _IDENTITY_LABELS if name in info.labels} | dict(
        info.provenance
    )
    for name, metric in info.metrics.items():
        fields[f"direction of {name}"] = "higher is better" if metric.higher_is_better else "lower is better"
        fields[f"reducer of {name}"] = metric.reducer
    return fields


def _validate_shared_items(parts: Sequence[tuple[str, Run]], ids: StringArray) -> None:
    """Raise `InputError` unless shared ids are the same items, evaluated at about the same time."""
    if sum(len(run.items) for _, run in parts) == len(ids):
        return
    first_owners = np.full(len(ids), -1)
    for part_index, (name, run) in enumerate(parts):
        indices = find_indices(run.items.ids, ids)
        for owner in np.unique(first_owners[indices]).tolist():
            if owner >= 0:
                _validate_repeat(parts[owner], (name, run))
        first_owners[indices[first_owners[indices] < 0]] = part_index


def _validate_repeat(first_part: tuple[str, Run], second_part: tuple[str, Run]) -> None:
    (first_name, first), (second_name, second) = first_part, second_part
    prefix = f"{first_name} and {second_name} are not parts of one run"
    if abs(first.info.timestamp - second.info.timestamp) > _MAX_REPEAT_INTERVAL:
        times = " and ".join(format_timestamp(run.info.timestamp) for run in (first, second))
        raise InputError(f"{prefix}: they hold the same items, and ran more than a day apart ({times}).")
    indices = find_indices(second.items.ids, first.items.ids)
    differs = is_edited(take_values(first.items.fingerprint, indices, 0), second.items.fingerprint)
    if "input" in first.info.columns and "input" in second.info.columns:
        first_inputs = take_strings(first.get_column("input"), indices)
        differs |= np.asarray(pc.not_equal(first_inputs, second.get_column("input")).fill_null(False))
    # A few inputs may hold a nonce or a date. Ids that are row numbers differ nearly everywhere.
    if 2 * differs.sum() > (indices >= 0).sum():
        item_id = second.items.ids[int(differs.argmax())].as_py()
        raise InputError(
            f"{prefix}: they use the same ids, such as {item_id!r}, for different items. "
            "Give each item an id that is unique across the shards."
        )


def _compute_repeat_offsets(
    runs: Sequence[Run], item_indices: Sequence[IntArray], item_count: int
) -> list[IntArray]:
    """Return, for each item of each run, the number of repeats that the runs before it have used."""
    next_repeats = np.zeros(item_count, np.int32)
    offsets: list[IntArray] = []
    for run, indices in zip(runs, item_indices, strict=True):
        offsets.append(next_repeats[indices])
        for rows in run.results.values():
            np.maximum.at(
                next_repeats, indices[rows.item_index], offsets[-1][rows.item_index] + rows.repeat + 1
            )
    return offsets


def _find_common_labels(runs: Sequence[Run]) -> dict[str, str]:
    """Return the labels of the joined run. Any other label of a part becomes a column of its rows."""
    labels = {name: value for run in runs for name, value in run.info.labels.items()}
    return {
        name: value
        for name, value in labels.items()
        if name in _IDENTITY_LABELS or all(run.info.labels.get(name) == value for run in runs)
    }


def _join_results(
    runs: Sequence[Run],
    metric_name: str,
    item_indices: Sequence[IntArray],
    repeat_offsets: Sequence[IntArray],
) -> Results:
    parts = [
        (indices[rows.item_index], offsets[rows.item_index] + rows.repeat, rows.status, rows.score)
        for run, indices, offsets in zip(runs, item_indices, repeat_offsets, strict=True)
        if (rows := run.results.get(metric_name))
    ]
    items, repeats, statuses, scores = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.lexsort([repeats, items])
    return Results(items[order], repeats[order], statuses[order], scores[order])


def _join_items(runs: Sequence[Run], ids: StringArray) -> Items:
    """Return the items `ids`, with each attribute from the first run that has it."""
    sources = [(run.items, find_indices(ids, run.items.ids)) for run in runs]

    def coalesce(get_column: Callable[[Items], StringArray | None]) -> StringArray | None:
        columns = [
            take_strings(get_column(items), rows) for items, rows in sources if get_column(items) is not None
        ]
        return pc.coalesce(*columns) if columns else None

    fingerprint, holdout, weight = np.zeros(len(ids), np.int64), np.zeros(len(ids), bool), np.ones(len(ids))
    for items, rows in reversed(sources):
        part_fingerprint = take_values(items.fingerprint, rows, 0)
        fingerprint = np.where(part_fingerprint != 0, part_fingerprint, fingerprint)
        holdout |= take_values(items.holdout, rows, False)
        if items.weight is not None:
            weight[rows >= 0] = items.weight
    return Items(
        ids=ids,
        bucket=coalesce(lambda items: items.bucket),
        fingerprint=fingerprint,
        holdout=holdout,
        weight=weight if any(run.items.weight is not None for run in runs) else None,
        cluster=coalesce(lambda items: items.cluster),
    )


def _build_details(run: Run, common_labels: Mapping[str, str], repeat_offsets: IntArray) -> Any:
    """Return the details of one part, with its repeats renumbered and its own labels as columns."""
    for name, value in run.info.labels.items():
        if name not in common_labels and name not in run.info.columns:
            run = append_constant_column(run, name, value)
    details = _read_details(run)
    columns = {
        name: details[name].cast(pa.large_string()) for name in details.column_names if name != "repeat"
    }
    repeats = details["repeat"].to_numpy() + repeat_offsets[_find_row_items(run, details)]
    return pa.table({**columns, "repeat": repeats.astype(np.int32)})


def _read_details(run: Run) -> Any:
    """Return the details of `run`, or if it has none, a table of only its item ids and repeats."""
    if run.details is not None:
        return run.details
    keys = np.unique(
        np.concatenate([_encode_row_keys(rows.item_index, rows.repeat) for rows in run.results.values()])
    )
    item_indices, repeats = np.divmod(keys, 1 << 32)
    return pa.table({"item_id": run.items.ids.take(item_indices), "repeat": repeats.astype(np.int32)})


def _encode_row_keys(item_indices: IntArray, repeats: IntArray) -> IntArray:
    return np.asarray((item_indices.astype(np.int64) << 32) + repeats)
