"""Name and define the metrics of a table's runs, and select the primary one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import Struct

from evaldash.errors import InputError, format_name_list
from evaldash.model.arrays import BoolArray, FloatArray
from evaldash.model.metric import Metric
from evaldash.model.read_options import ReadOptions
from evaldash.model.settings import SuiteSettings
from evaldash.questions import MAX_EXAMPLE_COUNT, AmbiguousInputError, Choice
from evaldash.readers import names
from evaldash.readers.numbers import NumericColumn, parse_flag
from evaldash.readers.tables.column_mapping import MAX_CANDIDATE_COUNT, ColumnMapping
from evaldash.readers.tables.fields import ParsedFields
from evaldash.readers.tables.grouping import RunGroup
from evaldash.readers.validation import MetricColumn, UnvalidatedRun

_EXAMPLE_SCAN_ROWS = 1000


class TableMetric(Struct, frozen=True):
    """One metric of one run."""

    definition: Metric
    scores: MetricColumn


def map_metrics_to_columns(
    mapping: ColumnMapping, fields: ParsedFields, options: ReadOptions, settings: SuiteSettings
) -> dict[str, str]:
    """Return the score columns by metric name.

    The only score column becomes `score` if its name is generic, which keeps files comparable.
    """
    primary_column, *other_columns = mapping.score_columns
    requested_names = (
        options.primary or "",
        *options.lower_is_better,
        *options.higher_is_better,
        *settings.metric_names,
    )
    is_requested = names.to_key(primary_column) in map(names.to_key, requested_names)
    has_generic_name = names.is_generic_score(primary_column) or not names.is_metric(primary_column)
    is_renamed = has_generic_name and not is_requested and other_columns == mapping.flag_columns
    primary_name = "score" if is_renamed or mapping.compared_columns else names.to_metric_name(primary_column)

    columns_by_metric = {primary_name: primary_column}
    for column in other_columns:
        first_column = columns_by_metric.setdefault(names.to_metric_name(column), column)
        if first_column == column or fields.table.are_identical([first_column, column]):
            continue
        problem = f"{fields.table.name}: the columns {first_column!r} and {column!r} name one metric."
        if options.scores:
            raise InputError(f"{problem} Omit one from --scores.")
        choices = [
            Choice(
                label=selected,
                examples=fields.table.sample_values(selected),
                arguments={"scores": _select_one_column_per_metric(mapping.score_columns, selected)},
            )
            for selected in (first_column, column)
        ]
        raise AmbiguousInputError("column", f"{problem} Which should be read?", choices)
    return columns_by_metric


def build_metrics(
    fields: ParsedFields, group: RunGroup, columns_by_metric: Mapping[str, str], *, are_columns_runs: bool
) -> dict[str, TableMetric]:
    """Return the metrics of the run `group` by name, with cost and latency last.

    Args:
        fields: The parsed table.
        group: The run's rows.
        columns_by_metric: The score columns. In the long format there is one, and rows name their metrics.
        are_columns_runs: Whether a score column's name identifies a run, and so implies no direction.
    """
    metrics = {}
    if "metric" in fields.texts:
        metric_names = fields.texts["metric"].take(group.rows)
        numbers = fields.scores[next(iter(columns_by_metric.values()))]
        for code in sorted(metric_names.used_codes, key=metric_names.find_first_row):
            name = metric_names.get_value(code)
            metric = _build_metric(fields, group, name, numbers, present=metric_names.codes == code)
            metrics[name] = _apply_declared_settings(fields, group, metric)
    else:
        for name, column in columns_by_metric.items():
            numbers = fields.scores[column]
            # A column that was selected as `score` passes at 1 if it is binary. Otherwise its name decides.
            is_renamed = name == "score" and not (are_columns_runs or _are_binary(numbers.values))
            metric = _build_metric(
                fields, group, name, numbers, direction_name=column if is_renamed else name
            )
            metrics[name] = metric if metrics else _apply_declared_settings(fields, group, metric)
    for name, numbers in fields.resources.items():
        metrics.setdefault(name, _build_metric(fields, group, name, numbers))
    return metrics


def select_long_format_primary(
    metrics: Mapping[str, TableMetric], source_name: str, options: ReadOptions, settings: SuiteSettings
) -> str:
    """Return the primary metric of a run whose rows name their metrics, or raise a question."""
    if requested_name := find_metric(metrics, options.primary):
        return requested_name
    candidates = [name for name in metrics if not names.is_resource(name)] or list(metrics)
    score_names = [name for name in candidates if names.is_field(name, "score")]
    if "score" in candidates:
        return "score"
    if len(score_names or candidates) == 1:
        return (score_names or candidates)[0]
    if policy_name := find_metric(metrics, settings.primary):
        return policy_name
    if options.primary:
        raise InputError(
            f"{source_name}: a run has no metric {options.primary!r}, but {format_name_list(candidates)}. "
            "If its runs differ, set each suite's `primary` in the policy, or add a column `primary_metric`."
        )
    choices = []
    for name in sorted(candidates, key=lambda name: name not in score_names)[:MAX_CANDIDATE_COUNT]:
        metric = metrics[name]
        if metric.definition.has_direction:
            choices.append(
                Choice(label=name, examples=_list_examples(metric.scores), arguments={"primary": name})
            )
        else:
            choices += _build_direction_choices(name, metric.scores, {"primary": name})
    raise AmbiguousInputError("primary", f"{source_name}: which metric is the primary one?", choices)


def find_metric(metrics: Mapping[str, Any], name: str | None) -> str | None:
    """Return the key of `metrics` that the metric or column `name` denotes, if there is one."""
    candidates = (name, names.to_metric_name(name)) if name else ()
    return next((candidate for candidate in candidates if candidate in metrics), None)


def resolve_directions(run: UnvalidatedRun, settings: SuiteSettings) -> dict[str, Metric]:
    """Return the metrics of `run`, with the policy's direction for those that have none.

    Raises:
        AmbiguousInputError: If the primary metric or a gated one still has no direction.
    """
    metrics = dict(run.info.metrics)
    for name, metric in metrics.items():
        if metric.has_direction:
            continue
        metrics[name] = metric.replace_direction(settings.get_direction(metric))
        is_judged = name in (run.info.primary, settings.primary, *settings.gated_metrics)
        if is_judged and not metrics[name].has_direction:
            question = f"{run.source}: is a higher or a lower {name!r} better?"
            raise AmbiguousInputError(
                "direction", question, _build_direction_choices(name, run.scores[name], {})
            )
    return metrics


def parse_declared_value[T](
    fields: ParsedFields,
    group: RunGroup,
    field: str,
    parse: Callable[[str], T],
    metric_rows: BoolArray | slice = slice(None),
) -> T | None:
    """Return the value of `field`, which must be the same in all `metric_rows` of `group`."""
    if field not in fields.texts:
        return None
    column = fields.texts[field].take(group.rows)
    values: list[T] = []
    for code in column.take(metric_rows).used_codes:
        try:
            values.append(parse(column.get_value(code)))
            if values[-1] != values[0]:
                raise ValueError(f"one value for the run (--map {field}= keeps the column as a label)")
        except ValueError as error:
            row = group.get_table_row(column.find_first_row(code))
            raise fields.table.build_cell_error(
                row, fields.columns[field], str(error), text=column.get_value(code)
            ) from None
    return values[0] if values else None


def _select_one_column_per_metric(columns: list[str], preferred_column: str) -> list[str]:
    columns_by_metric: dict[str, str] = {}
    for column in columns:
        columns_by_metric.setdefault(names.to_metric_name(column), column)
    columns_by_metric[names.to_metric_name(preferred_column)] = preferred_column
    return list(columns_by_metric.values())


def _build_metric(
    fields: ParsedFields,
    group: RunGroup,
    name: str,
    numbers: NumericColumn,
    *,
    present: BoolArray | None = None,
    direction_name: str | None = None,
) -> TableMetric:
    """Return the metric `name`, whose direction follows from its verdicts, or else from `direction_name`."""
    status = fields.status[group.rows]
    if numbers.status is not None:
        status = np.where(status, status, numbers.status[group.rows])
    metric_rows = slice(None) if present is None else present
    has_verdicts = numbers.is_verdict is not None and bool(numbers.is_verdict[group.rows][metric_rows].any())
    direction = True if has_verdicts else names.infer_direction(direction_name or name)
    return TableMetric(
        definition=Metric(name, has_direction=False).replace_direction(direction),
        scores=MetricColumn(numbers.values[group.rows], status, present),
    )


def _apply_declared_settings(fields: ParsedFields, group: RunGroup, metric: TableMetric) -> TableMetric:
    """Return `metric` with the direction, threshold and reducer that the table's columns declare."""
    metric_rows = slice(None) if metric.scores.present is None else metric.scores.present
    direction = parse_declared_value(fields, group, "higher_is_better", parse_flag, metric_rows)
    threshold = parse_declared_value(fields, group, "threshold", _parse_threshold, metric_rows)
    reducer = parse_declared_value(fields, group, "reducer", str, metric_rows)
    # With binary scores, a threshold such as 3 was already applied, and would fail every item.
    if threshold is not None and not 0 < threshold < 1 and _are_binary(metric.scores.values[metric_rows]):
        threshold = None
    definition = replace(metric.definition, threshold=threshold, reducer=reducer or metric.definition.reducer)
    return TableMetric(definition.replace_direction(direction), metric.scores)


def _are_binary(scores: FloatArray) -> bool:
    return bool(((scores == 0) | (scores == 1) | np.isnan(scores)).all())


def _parse_threshold(text: str) -> float:
    if not re.fullmatch(r"-?\d{0,15}[.,]?\d{1,20}", text):
        raise ValueError("a number")
    return float(text.replace(",", "."))


def _build_direction_choices(name: str, scores: MetricColumn, arguments: Mapping[str, Any]) -> list[Choice]:
    return [
        Choice(
            label=f"{name}, where {direction} is better",
            examples=_list_examples(scores),
            arguments={**arguments, f"{direction}_is_better": [name]},
        )
        for direction in ("higher", "lower")
    ]


def _list_examples(scores: MetricColumn) -> list[str]:
    values = scores.values if scores.present is None else scores.values[scores.present]
    values = values[~np.isnan(values)][:_EXAMPLE_SCAN_ROWS]
    return list(dict.fromkeys(f"{value:g}" for value in values))[:MAX_EXAMPLE_COUNT]
