"""The application's DuckDB queries: text search, item tables, an item's history, and totals by label.

Users' text is always a bound parameter, and a column is referred to by its position, never by its name. Every
query takes the suite's holdout ids, and leaves those items out, as well as any that its runs mark as holdout.
"""

import glob
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from evaldash.errors import InputError, NotFoundError, suggest_name
from evaldash.model.arrays import StringArray
from evaldash.model.corruption import CorruptRun
from evaldash.model.items import NO_BUCKET, is_edited
from evaldash.model.metric import Status
from evaldash.model.run import DETAIL_KEYS, TEXT_COLUMNS, Run
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Results, reduce_repeats
from evaldash.store.database import READ_PARQUET_OPTIONS, create_connection
from evaldash.store.parquet import SCORES_FILE, STATUS_NAMES
from evaldash.store.store import Store

type Scalar = str | int | float | bool | None

# The options `i` and `l` make the pattern case-insensitive and literal.
_CONTAINS_TEXT = "regexp_matches({}, $text, 'il')"

_TIMELINE_SCHEMA = pa.schema(
    {
        "run_id": pa.string(),
        "timestamp": pa.timestamp("us", "UTC"),
        "outcome": pa.string(),
        "score": pa.float64(),
        "commit": pa.string(),
        "model": pa.string(),
        "edited": pa.bool_(),
    }
)


@dataclass(frozen=True)
class SortKey:
    """A column to sort by. Nulls come last in either direction."""

    column: str
    is_descending: bool = False


@dataclass(frozen=True, kw_only=True)
class ItemQuery:
    """The filters, the order and the page of an item table.

    Attributes:
        filters: The allowed values, by column. None allows nulls.
        search_text: Text that the item's id must contain, in any letter case.
        facet_column: A column whose values are counted, ignoring the filter on that column.
        sort_keys: The order of the rows. Ties keep the order of the input table.
        offset: How many matching rows to skip.
        limit: The maximum number of rows to return; None returns all.
    """

    filters: Mapping[str, Sequence[Scalar]] = field(default_factory=dict)
    search_text: str = ""
    facet_column: str | None = None
    sort_keys: Sequence[SortKey] = ()
    offset: int = 0
    limit: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ItemPage:
    """One page of an item table.

    Attributes:
        rows: The page, as an Arrow table with the input's columns.
        row_indices: The input's index of every matching row, on all pages, in sorted order.
        facet_counts: The number of rows with each value of `facet_column` that match the other filters.
    """

    rows: Any
    row_indices: Any
    facet_counts: dict[Scalar, int]


def search_item_ids(runs: Iterable[Run], text: str, *, holdout_ids: StringArray) -> StringArray:
    """Return the sorted ids of the items whose id, bucket or texts contain `text`, in any letter case.

    Args:
        runs: The runs to search, stored or read from files. A match in any of them counts.
        text: The literal text to find. Surrounding whitespace is ignored.
        holdout_ids: The suite's holdout ids.
    """
    runs = list(runs)
    tables = {"holdout": _build_holdout_table(holdout_ids, runs)}
    selects = [
        "SELECT '' AS item_id WHERE $text IS NULL"
    ]  # has no rows, and keeps the query valid without runs
    for run_index, run in enumerate(runs):
        run_tables = {f"items_{run_index}": pa.table({"item_id": run.items.ids, "bucket": run.items.bucket})}
        if text_columns := _get_text_columns(run.info):
            run_tables[f"details_{run_index}"] = run.read_details(["item_id", *text_columns])
        for name, table in run_tables.items():
            condition = " OR ".join(
                _CONTAINS_TEXT.format(f"{column}::VARCHAR") for column in table.column_names
            )
            selects.append(f"SELECT item_id FROM {name} WHERE {condition}")
        tables |= run_tables
    query = f"""
        SELECT DISTINCT item_id FROM ({" UNION ALL ".join(selects)})
        ANTI JOIN holdout USING (item_id) ORDER BY item_id
    """
    return _execute_query(query, tables, {"text": text.strip()})["item_id"].combine_chunks()


def query_item_table(
    table: Any, query: ItemQuery, *, holdout_ids: StringArray, runs: Sequence[Run] = ()
) -> ItemPage:
    """Filter, sort and paginate a table of items.

    Args:
        table: An Arrow table with one row per item and a column `item_id`, in its default order.
        query: The filters, the order and the page.
        holdout_ids: The suite's holdout ids.
        runs: Runs in whose buckets and texts `query.search_text` may also match.
    """
    if query.offset < 0 or (query.limit or 0) < 0:
        raise InputError(f"offset ({query.offset}) and limit ({query.limit}) must not be negative.")
    aliases = {name: f"column_{index}" for index, name in enumerate(table.column_names)}

    def get_alias(column: str) -> str:
        if column not in aliases:
            raise NotFoundError(f"The item table has no column {column!r}. {suggest_name(column, aliases)}")
        return aliases[column]

    items = table.rename_columns(list(aliases.values())).append_column("row_index", pa.arange(0, len(table)))
    tables = {"items": items, "holdout": _build_holdout_table(holdout_ids, runs)}
    item_id = get_alias("item_id")
    parameters: dict[str, Any] = {}
    conditions = [f"{item_id} NOT IN (FROM holdout)"]
    if search_text := query.search_text.strip():
        tables["matches"] = pa.table({"item_id": search_item_ids(runs, search_text, holdout_ids=holdout_ids)})
        parameters["text"] = search_text
        conditions.append(f"({_CONTAINS_TEXT.format(item_id)} OR {item_id} IN (FROM matches))")
    facet_condition = "true"
    for column, allowed_values in query.filters.items():
        alias = get_alias(column)
        parameters[alias] = list(allowed_values)
        condition = f"list_position(${alias}, {alias}) IS NOT NULL"  # unlike IN, this also matches nulls
        if column == query.facet_column:
            facet_condition = condition
        else:
            conditions.append(condition)
    sort_terms = [
        f"{get_alias(key.column)} {'DESC' if key.is_descending else 'ASC'} NULLS LAST"
        for key in query.sort_keys
    ]
    facet = "NULL" if query.facet_column is None else get_alias(query.facet_column)
    facet_groups = _execute_query(
        f"""
        WITH ranked AS (
            SELECT row_index, {facet} AS facet, {facet_condition} AS is_selected,
                   row_number() OVER (ORDER BY {", ".join([*sort_terms, "row_index"])}) AS rank
            FROM items WHERE {" AND ".join(conditions)}
        )
        SELECT (SELECT list(row_index ORDER BY rank) FROM ranked WHERE is_selected) AS row_indices,
               (SELECT list(counts) FROM (SELECT facet, count(*) AS n FROM ranked GROUP BY facet) AS counts)
                   AS counts
        """,
        tables,
        parameters,
    )
    row_indices = facet_groups["row_indices"].combine_chunks().flatten()
    counts = facet_groups["counts"].combine_chunks().flatten().to_pylist() if query.facet_column else []
    return ItemPage(
        rows=table.take(row_indices.slice(min(query.offset, len(row_indices)), query.limit)),
        row_indices=row_indices.to_numpy(),
        facet_counts={count["facet"]: count["n"] for count in counts},
    )


def read_item_timeline(
    store: Store, runs: Sequence[RunInfo], metric: str, item_id: str, *, holdout_ids: StringArray
) -> tuple[Any, list[CorruptRun]]:
    """Return one item's result in each run that has it, and the corrupt runs that were skipped.

    The Arrow table has the columns `run_id`, `timestamp`, `outcome` (`pass`, `fail`, or the item's status),
    `score`, `commit`, `model` and `edited` (the expected answer differs from the previous one). It is empty
    for a holdout item.

    Args:
        store: The store that lists `runs`.
        runs: Runs of one suite, in the order of the result.
        metric: The metric's name. Repeats are combined with each run's reducer.
        item_id: The item.
        holdout_ids: The suite's holdout ids.
    """
    runs_with_metric = [run for run in runs if metric in run.metrics]
    intact_runs, corrupt_runs = store.partition_runs(runs_with_metric, checksums=[SCORES_FILE])
    if not intact_runs:
        return _TIMELINE_SCHEMA.empty_table(), corrupt_runs
    with store.open_local_paths(intact_runs, SCORES_FILE) as paths:
        run_results = _execute_query(
            f"""
            WITH results AS (
                FROM (SELECT 0::BIGINT AS fingerprint, false AS holdout LIMIT 0)
                UNION ALL BY NAME FROM read_parquet($paths, {READ_PARQUET_OPTIONS})
            ), item_results AS (
                FROM results WHERE item_id = $item_id AND $item_id NOT IN (FROM holdout)
            )
            SELECT run_id, coalesce(max(fingerprint), 0) AS fingerprint,
                   list(status ORDER BY "repeat") FILTER (metric = $metric) AS statuses,
                   list(score ORDER BY "repeat") FILTER (metric = $metric) AS scores
            FROM item_results WHERE NOT EXISTS (FROM item_results WHERE holdout) GROUP BY run_id
            """,
            {"holdout": _build_holdout_table(holdout_ids, [])},
            {"paths": [glob.escape(path) for path in paths], "item_id": item_id, "metric": metric},
        )
    results_by_run_id = {row["run_id"]: row for row in run_results.to_pylist()}

    timeline_rows = []
    previous_fingerprint = 0
    for run in intact_runs:
        result = results_by_run_id.get(run.run_id)
        if result is None:
            continue
        has_edit = is_edited(np.array([previous_fingerprint]), np.array([result["fingerprint"]]))[0]
        previous_fingerprint = result["fingerprint"] or previous_fingerprint
        if result["statuses"]:
            timeline_row = _build_timeline_row(run, metric, result["statuses"], result["scores"])
            timeline_rows.append(timeline_row | {"edited": bool(has_edit)})
    return pa.Table.from_pylist(timeline_rows, _TIMELINE_SCHEMA), corrupt_runs


def read_item_attempts(run: Run, metric: str, item_ids: Sequence[str], *, holdout_ids: StringArray) -> Any:
    """Return each repeat of some items with its texts, sorted by item and repeat.

    The Arrow table has the columns `item_id`, `repeat`, `status`, `score` (null unless it counts), `input`,
    `expected`, `output`, `explanation` and `error`. Where texts are per metric, one that `metric` lacks
    is taken from another metric, except for the explanation.

    Args:
        run: A run, stored or read from a file. The result is empty if it lacks `metric`.
        metric: The metric's name.
        item_ids: The items. Those that the run lacks have no rows.
        holdout_ids: The suite's holdout ids.
    """
    text_selects = []
    for column in TEXT_COLUMNS:
        is_usable = "is_for_metric" if column == "explanation" else "true"
        text_selects.append(
            f"first({column} ORDER BY is_for_metric DESC, row_index) "
            f"FILTER ({column} IS NOT NULL AND {is_usable}) AS {column}"
        )
    query = f"""
        WITH texts AS (
            SELECT item_id, coalesce("repeat", 0) AS "repeat", {", ".join(text_selects)}
            FROM (SELECT *, coalesce(metric = $metric, true) AS is_for_metric FROM details)
            SEMI JOIN requested USING (item_id) GROUP BY ALL
        )
        SELECT item_id, "repeat", status,
               CASE WHEN status = 'ok' AND NOT isnan(score) THEN score END AS score, {", ".join(TEXT_COLUMNS)}
        FROM results SEMI JOIN requested USING (item_id) ANTI JOIN holdout USING (item_id)
        LEFT JOIN texts USING (item_id, "repeat") ORDER BY item_id, "repeat"
    """
    tables = {
        "results": _build_results_table(run, metric),
        "details": _build_details_table(run),
        "requested": pa.table({"item_id": pa.array(item_ids, pa.string())}),
        "holdout": _build_holdout_table(holdout_ids, [run]),
    }
    return _execute_query(query, tables, {"metric": metric})


def aggregate_by_label(runs: Sequence[Run], metric: str, label: str, *, holdout_ids: StringArray) -> Any:
    """Return the totals of each run for each value of a label, sorted by run and value.

    The Arrow table has `run_id`, `value`, `n_items`, `n_scored`, `n_errors`, `n_passed`, `n_failed`
    and `mean`, which applies the metric's reducer and a sample's weights. Items without a value for `label`
    are grouped under `NO_BUCKET`, as in a comparison.

    Args:
        runs: One or more runs that have `metric` and `label`, stored or read from files.
        metric: The metric's name.
        label: `bucket`, `cluster`, an item label or a run label.
        holdout_ids: The suite's holdout ids.
    """
    item_tables = []
    for run_index, run in enumerate(runs):
        metric_settings = run.info.get_metric(metric)
        scores = run.scores[metric]
        is_passed, is_failed = metric_settings.classify_scores(scores.value)
        item_count = len(run.items)
        columns = {
            "run_index": pa.repeat(run_index, item_count),
            "run_id": pa.repeat(run.info.run_id, item_count),
            "item_id": run.items.ids,
            "value": run.get_column(label).cast(pa.string()),
            "status": scores.status,
            "score": pa.array(scores.value, mask=np.isnan(scores.value)),
            "weight": np.ones(item_count) if run.items.weight is None else run.items.weight,
            "is_passed": is_passed,
            "is_failed": is_failed,
        }
        item_tables.append(pa.table(columns))
    query = """
        SELECT run_id, coalesce(value, $no_value) AS value, count(*) AS n_items, count(score) AS n_scored,
               count(*) FILTER (status = $error) AS n_errors,
               count(*) FILTER (is_passed) AS n_passed, count(*) FILTER (is_failed) AS n_failed,
               weighted_avg(score, weight) AS mean
        FROM items ANTI JOIN holdout USING (item_id) WHERE status != $absent
        GROUP BY run_index, 1, 2 ORDER BY run_index, 2
    """
    tables = {"items": pa.concat_tables(item_tables), "holdout": _build_holdout_table(holdout_ids, runs)}
    parameters = {"no_value": NO_BUCKET, "error": Status.ERROR.value, "absent": Status.ABSENT.value}
    return _execute_query(query, tables, parameters)


@cache
def _get_database() -> duckdb.DuckDBPyConnection:
    """Return the process's database. It has no tables, and is shared only because opening one is slow."""
    return create_connection(spill_directory="")


def _execute_query(query: str, tables: Mapping[str, Any], parameters: Mapping[str, Any]) -> Any:
    """Run `query` over the Arrow `tables` with the bound `parameters`, and return an Arrow table.

    Each call has a private cursor: threads that share a connection receive each other's results.
    """
    with _get_database().cursor() as cursor:
        for name, table in tables.items():
            cursor.register(name, table)
        return cursor.sql(query, params=parameters).to_arrow_table()


def _build_holdout_table(holdout_ids: StringArray, runs: Iterable[Run]) -> Any:
    id_arrays = [holdout_ids, *(run.items.ids.filter(run.items.holdout) for run in runs)]
    return pa.table({"item_id": pa.concat_arrays([ids.cast(pa.string()) for ids in id_arrays])})


def _get_text_columns(info: RunInfo) -> list[str]:
    return [column for column in TEXT_COLUMNS if column in info.columns]


def _build_results_table(run: Run, metric: str) -> Any:
    no_rows = np.empty(0, np.int32)
    results = run.results.get(metric) or Results(no_rows, no_rows, no_rows, np.empty(0))
    return pa.table(
        {
            "item_id": run.items.ids.take(results.item_index),
            "repeat": results.repeat,
            "status": pa.array(STATUS_NAMES).take(results.status),
            "score": results.score,
        }
    )


def _build_details_table(run: Run) -> Any:
    """Return the keys and texts of the details of `run`, with nulls in the columns that it lacks."""
    column_names = (*DETAIL_KEYS, *TEXT_COLUMNS)
    schema = pa.schema({name: pa.int64() if name == "repeat" else pa.large_string() for name in column_names})
    details = schema.empty_table()
    if _get_text_columns(run.info):
        stored_details = run.read_details([name for name in column_names if name in run.info.columns])
        details = pa.concat_tables([details, stored_details], promote_options="permissive")
    return details.append_column("row_index", pa.arange(0, len(details)))


def _build_timeline_row(
    run: RunInfo, metric_name: str, statuses: list[str], scores: list[float | None]
) -> dict[str, Any]:
    """Return the timeline's row for `run`, from the `statuses` and `scores` of the item's repeats."""
    metric = run.metrics[metric_name]
    results = Results(
        item_index=np.zeros(len(scores), int),
        repeat=np.arange(len(scores)),
        status=np.array([STATUS_NAMES.index(status) for status in statuses]),
        score=np.array(scores, float),
    )
    item_score = reduce_repeats(results, 1, metric.reducer)
    is_passed, is_failed = metric.classify_scores(item_score.value)
    status = Status(item_score.status[0])
    outcome = status.name.lower()
    if is_passed[0] or is_failed[0]:
        outcome = "pass" if is_passed[0] else "fail"
    return {
        "run_id": run.run_id,
        "timestamp": run.timestamp,
        "outcome": outcome,
        "score": item_score.value[0] if status is Status.OK else None,
        "commit": run.labels.get("commit"),
        "model": run.labels.get("model"),
    }
