"""Build an `UnvalidatedRun` for each run in a mapped table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby

import numpy as np
from msgspec import structs

from evaldash.errors import InputError, format_name_list
from evaldash.model.arrays import FloatArray, IntArray
from evaldash.model.metric import RESOURCE_METRICS
from evaldash.model.read_options import ReadOptions
from evaldash.model.run import TEXT_COLUMNS
from evaldash.model.run_info import DEFAULT_NAME, PROVENANCE_FIELDS, RunInfo
from evaldash.model.settings import SuiteSettings
from evaldash.questions import AmbiguousInputError, Choice
from evaldash.readers import names
from evaldash.readers.columns import Column, build_text_array
from evaldash.readers.dates import NO_TIME, TimestampParseError, parse_timestamps, to_datetime
from evaldash.readers.numbers import parse_flag
from evaldash.readers.tables.cleaning import clean_table
from evaldash.readers.tables.column_mapping import ColumnMapping
from evaldash.readers.tables.fields import ParsedFields, parse_fields
from evaldash.readers.tables.grouping import RunGroup, group_runs
from evaldash.readers.tables.metrics import (
    TableMetric,
    build_metrics,
    find_metric,
    map_metrics_to_columns,
    parse_declared_value,
    select_long_format_primary,
)
from evaldash.readers.validation import UnvalidatedRun

type SettingsLookup = Callable[[str | None], SuiteSettings]  # takes None for a file that names no suite

_KEY_FIELDS = ("item_id", "metric", "bucket", "cluster")
_MAX_LISTED_RUNS = 4
_MAX_SAMPLE_WEIGHT = 1e15
_MAX_PROVENANCE_VALUES = 8  # a column with more values in one run describes items, not provenance
_MIN_SETTING_RECURRENCES = 2  # a setting that returns to an earlier value once may be a revert


@dataclass(frozen=True, kw_only=True)
class TableContext:
    """What a table's runs depend on, besides the table.

    Attributes:
        options: The import options, with the policy's defaults.
        settings: The policy's settings for the table's suite.
        get_settings: Returns the policy's settings for one run's suite.
        file_stem: The run id to use if the table has none.
        now: The timestamp to use if the table has none.
    """

    options: ReadOptions
    settings: SuiteSettings
    get_settings: SettingsLookup
    file_stem: str
    now: datetime


def build_table_runs(mapping: ColumnMapping, context: TableContext, notes: list[str]) -> list[UnvalidatedRun]:
    """Return the runs in a table, or raise the first error of its mapping.

    Args:
        mapping: The table and its column mapping.
        context: The options and the defaults.
        notes: Receives notes about how the table was interpreted.
    """
    if mapping.errors:
        raise mapping.errors[0]
    options = context.options
    table = clean_table(mapping, options, notes)
    if not len(table):
        raise InputError(f"{table.name} has a header and no results.")
    fields = parse_fields(table, mapping, options, notes)
    groups = list(group_runs(fields, options))
    replaced_row_count = len(table) - sum(group.row_count for group in groups)
    if replaced_row_count:
        notes.append(f"Rows replaced by a later row of the same item: {replaced_row_count:,}.")
    if mapping.layout == "runs":
        notes.append("Each column of scores is a run.")
        return [run for group in groups for run in _build_column_runs(fields, group, context)]
    if any(group.discriminators for group in groups):
        labels = dict.fromkeys("/".join(group.discriminators) for group in groups)
        notes.append(f"Separated runs by {format_name_list(labels, _MAX_LISTED_RUNS)}.")

    columns_by_metric = map_metrics_to_columns(mapping, fields, options, context.settings)
    runs = []
    for group in groups:
        metrics = build_metrics(fields, group, columns_by_metric, are_columns_runs=False)
        runs.append(_build_run(fields, group, metrics, context, is_only_run=len(groups) == 1))
    if not (options.system or "system" in options.map or "system" in fields.texts or mapping.is_export):
        _check_for_several_systems(fields, runs)
    return runs


def _build_column_runs(
    fields: ParsedFields, group: RunGroup, context: TableContext
) -> Iterator[UnvalidatedRun]:
    """Yield one run per score column of `group`, for the `runs` layout."""
    times = _parse_column_dates(fields, context.options)
    for column in fields.scores:
        column_group = structs.replace(group, discriminators=(*group.discriminators, column))
        metric_name = names.extract_metric_terms(column) or "score"
        metrics = build_metrics(fields, group, {metric_name: column}, are_columns_runs=True)
        run = _build_run(fields, column_group, metrics, context, is_only_run=True)
        info = run.info
        if column in times:
            info = replace(info, timestamp=to_datetime(times[column]))
        elif names.is_model(column):
            info = replace(info, labels={"model": column, **info.labels})
        yield structs.replace(run, info=info, has_timestamp=run.has_timestamp or column in times)


def _parse_column_dates(fields: ParsedFields, options: ReadOptions) -> dict[str, int]:
    """Return the timestamp of each score column whose name is a date."""
    dates = [column for column in fields.scores if names.is_date(column)]
    try:
        return dict(zip(dates, parse_timestamps(build_text_array(dates), options.date_order), strict=True))
    except TimestampParseError as error:
        raise error.to_input_error(f"{fields.table.name}: a column is named {dates[error.index]!r}") from None


def _build_run(
    fields: ParsedFields,
    group: RunGroup,
    metrics: Mapping[str, TableMetric],
    context: TableContext,
    *,
    is_only_run: bool,
) -> UnvalidatedRun:
    """Return the run for the rows of `group`."""
    texts = {field: column.take(group.rows) for field, column in fields.texts.items()}
    label_values = {field: texts[field].get_distinct_values() for field in names.RUN_LABELS if field in texts}
    primary = _select_primary_metric(fields, texts, metrics, context)
    # In a wide table of several runs, an empty column is a metric that only the other runs have.
    keeps_empty_metrics = is_only_run or "metric" in texts
    definitions = {
        name: metric.definition
        for name, metric in metrics.items()
        if name == primary
        or (keeps_empty_metrics and name not in RESOURCE_METRICS)
        or not np.isnan(metric.scores.values).all()
    }

    timestamp = NO_TIME if fields.times is None else fields.times[texts["timestamp"].codes].min()
    declared_id = _get_first_value(texts, "run_id")
    run_id = "/".join(filter(None, [declared_id, *group.discriminators])) or context.file_stem
    info = RunInfo(
        suite=_get_first_value(texts, "suite") or DEFAULT_NAME,
        run_id=run_id,
        timestamp=context.now if timestamp == NO_TIME else to_datetime(int(timestamp)),
        metrics=definitions,
        primary=primary,
        system=_get_first_value(texts, "system"),
        labels=_select_run_labels(label_values),
        provenance=_select_provenance(label_values),
        finished=parse_declared_value(fields, group, "finished", parse_flag) is not False,
        sample=bool(parse_declared_value(fields, group, "sample", parse_flag)),
        stem=None if declared_id else run_id,
    )

    varying_labels = [field for field, values in label_values.items() if len(values) > 1]
    details = {name: column.take(group.rows) for name, column in fields.labels.items()}
    details |= {field: texts[field] for field in (*TEXT_COLUMNS, *varying_labels) if field in texts}
    return UnvalidatedRun(
        info=info,
        has_timestamp=timestamp != NO_TIME,
        source=fields.table.name,
        describe_row=lambda row: fields.table.locate_row(group.get_table_row(row)),
        keys={field: texts[field] for field in _KEY_FIELDS if field in texts},
        scores={name: metric.scores for name, metric in metrics.items()},
        details=details,
        repeat=_select_repeats(fields, group),
        holdout=None if fields.holdout is None else fields.holdout[group.rows],
        weight=_select_weights(fields, group),
    )


def _get_first_value(texts: Mapping[str, Column], field: str) -> str | None:
    return (texts[field][0] or None) if field in texts else None


def _select_run_labels(label_values: Mapping[str, list[str]]) -> dict[str, str]:
    return {
        field: values[0]
        for field, values in label_values.items()
        if len(values) == 1 and field not in PROVENANCE_FIELDS
    }


def _select_provenance(label_values: Mapping[str, list[str]]) -> dict[str, str]:
    return {
        field: ", ".join(label_values[field])
        for field in PROVENANCE_FIELDS
        if 0 < len(label_values.get(field, ())) <= _MAX_PROVENANCE_VALUES
    }


def _select_primary_metric(
    fields: ParsedFields,
    texts: Mapping[str, Column],
    metrics: Mapping[str, TableMetric],
    context: TableContext,
) -> str:
    """Return the metric that the `primary_metric` column declares, or else the layout's default."""
    declared_names = texts["primary_metric"].get_distinct_values() if "primary_metric" in texts else []
    for declared_name in declared_names:
        if name := find_metric(metrics, declared_name):
            return name
    if "metric" not in texts:
        return next(iter(metrics))
    settings = context.get_settings(_get_first_value(texts, "suite"))
    return select_long_format_primary(metrics, fields.table.name, context.options, settings)


def _check_for_several_systems(fields: ParsedFields, runs: Sequence[UnvalidatedRun]) -> None:
    """Raise a question if the runs of one model differ in their environment, or alternate in a setting."""
    if len(runs) < 2:
        return
    for name, column in fields.label_columns.items():
        if not (names.is_environment(name) or names.is_setting(name)):
            continue
        if not all(run.details[name].is_constant for run in runs):
            continue
        values_by_history: dict[tuple[str, str | None], list[str]] = {}
        for run in sorted(runs, key=lambda run: run.info.timestamp):
            if value := run.details[name][0]:
                values_by_history.setdefault((run.info.suite, run.info.labels.get("model")), []).append(value)
        for values in values_by_history.values():
            distinct_values = list(dict.fromkeys(values))
            recurrence_count = len(list(groupby(values))) - len(distinct_values)
            is_alternating = recurrence_count >= _MIN_SETTING_RECURRENCES
            if is_alternating or (names.is_environment(name) and len(distinct_values) > 1):
                raise AmbiguousInputError(
                    "system",
                    f"{fields.table.name}: its runs differ in {column!r}. Is each value a separate system?",
                    [
                        Choice(
                            label="Each value has its own history",
                            examples=distinct_values,
                            arguments={"map": {"system": column}},
                        ),
                        Choice(label="All runs form one history", arguments={"map": {"system": ""}}),
                    ],
                )


def _select_repeats(fields: ParsedFields, group: RunGroup) -> IntArray | None:
    if fields.repeat is None:
        return None
    is_missing = fields.repeat[group.rows] < 0
    if is_missing.all():
        return None
    if is_missing.any():
        row = group.get_table_row(int(is_missing.argmax()))
        raise fields.table.build_cell_error(
            row, fields.columns["repeat"], "a number, as on the run's other rows", text=""
        )
    return fields.repeat[group.rows]


def _select_weights(fields: ParsedFields, group: RunGroup) -> FloatArray | None:
    if fields.weight is None:
        return None
    weights = fields.weight[group.rows]
    if np.isnan(weights).all():
        return None
    is_valid = (weights > 0) & (weights < _MAX_SAMPLE_WEIGHT)
    if not is_valid.all():
        row = group.get_table_row(int(is_valid.argmin()))
        raise fields.table.build_cell_error(row, fields.columns["sample_weight"], "a number above 0")
    return weights
