"""Flatten a JSON document into rows: lists of results, objects that wrap them, or maps from item to score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from evaldash.errors import InputError, format_name_list
from evaldash.model.read_options import ReadOptions
from evaldash.questions import AmbiguousInputError
from evaldash.readers import limits, names
from evaldash.readers.numbers import is_score_text
from evaldash.readers.source import Source, UnrecognizedFileError, parse_json
from evaldash.readers.tables import json_shapes as shapes
from evaldash.readers.tables.json_lines import DuplicateKeyDetector, has_float_identifiers, parse_json_lines
from evaldash.readers.tables.json_shapes import JsonObject, is_collection
from evaldash.readers.tables.objects import CONFIG_KEYS, build_table, format_cell
from evaldash.readers.tables.table import RawTable

type LocatedRow = tuple[str, JsonObject]  # a row's location in the document, and its cells

_RUN_FIELDS = ("suite", "run_id", "timestamp", "system", "finished", *names.RUN_LABELS)
_RUN_METADATA_KEYS = ("metadata", "meta", "run")
_STATUS_BY_LIST_KEY = {"errors": "error", "errored": "error", "skipped": "skipped"}
_MAX_INSPECTED_RECORDS = 100
_FIELD_BY_KEY_KIND = {"runs": "run_id", "metrics": "metric", "buckets": "bucket"}


def read_json_document(source: Source, options: ReadOptions, *, is_json_lines: bool = False) -> RawTable:
    """Open a JSON document as a table.

    Args:
        source: The UTF-8 file.
        options: The import options.
        is_json_lines: Whether the document is a list with one element per line.
    """
    parse = (
        partial(parse_json_lines, source) if is_json_lines else partial(parse_json, source.data, source.name)
    )
    document = _DocumentFlattener(source.name, options)
    detector = DuplicateKeyDetector()
    root = parse(object_pairs_hook=detector.build_object)
    try:
        rows = list(document.iterate_rows(root))
    except AmbiguousInputError as error:
        error.choices = [
            choice
            for choice in error.choices
            if _can_flatten(root, source.name, replace(options, **choice.arguments))
        ]
        if not error.choices:
            raise UnrecognizedFileError("its results are not in a supported layout") from None
        raise
    detector.raise_for_duplicates(source.name)
    if has_float_identifiers([row for _, row in rows], options):
        rows = list(document.iterate_rows(parse(parse_float=str)))
    return build_table(source.name, "JSON Lines" if is_json_lines else "JSON", rows)


def read_objects(objects: Any, name: str, options: ReadOptions) -> RawTable:
    """Open Python lists and dicts in a supported JSON shape as a table called `name`."""
    return build_table(name, name, list(_DocumentFlattener(name, options).iterate_rows(objects)))


@dataclass(frozen=True)
class _DocumentFlattener:
    name: str
    options: ReadOptions

    def iterate_rows(self, node: Any, path: str = "", is_nested: bool = False) -> Iterator[LocatedRow]:
        """Yield the rows in `node`.

        Args:
            node: A parsed JSON value.
            path: The location of `node` in the document, such as `/runs/2`.
            is_nested: Whether `node` is under the key of a run, a metric or a bucket.
        """
        if path.count("/") > limits.MAX_NESTING_DEPTH:
            raise limits.build_nesting_error(self.name)
        if isinstance(node, list) and node and isinstance(node[0], dict):
            yield from self._iterate_records(node, path, is_nested)
        elif _is_grid(node):
            yield from self.iterate_rows(self._zip_rows(node[0], node[1:]), path, is_nested)
        elif not (isinstance(node, dict) and node):
            raise UnrecognizedFileError(shapes.NO_RESULTS_REASON)
        elif {"columns", "data"} <= node.keys() <= {"columns", "index", "data"}:  # pandas' orient="split"
            yield from self.iterate_rows(
                self._zip_rows(node["columns"], node["data"], node.get("index")), path, is_nested
            )
        elif (results_key := shapes.find_results_key(node, self.name, self.options)) is not None:
            yield from self._iterate_wrapped_results(node, results_key, path, is_nested)
        elif shapes.has_item_columns(node, self.options) or (
            not self.options.keys and shapes.is_column_oriented(node)
        ):
            yield from self.iterate_rows(self._transpose_columns(node) or [node], path, is_nested)
        else:
            yield from self._iterate_map(node, path, is_nested)

    def _iterate_records(self, records: list[Any], path: str, is_nested: bool) -> Iterator[LocatedRow]:
        # A record with an empty list does not show whether that list holds attempts.
        complete_records = (
            record
            for record in records[:_MAX_INSPECTED_RECORDS]
            if isinstance(record, dict) and [] not in record.values()
        )
        first = next(complete_records, None) or records[0]
        attempts_list_key = shapes.find_attempts_key(first)
        has_nested_results = shapes.has_nested_rows(first, self.name, self.options)
        for number, record in enumerate(records, 1):
            location = _format_location(f"record {number}", path)
            if not isinstance(record, dict):
                raise InputError(f"{self.name}, {location}: expected an object, as in the other records.")
            if attempts_list_key:
                yield from ((location, row) for row in _expand_attempts(record, attempts_list_key))
            elif has_nested_results:
                metadata = _extract_group_metadata(record)
                yield from _add_metadata(metadata, self.iterate_rows(record, f"{path}/{number}", is_nested))
            else:
                yield location, record

    def _iterate_wrapped_results(
        self, node: JsonObject, results_key: str, path: str, is_nested: bool
    ) -> Iterator[LocatedRow]:
        """Return the rows under `results_key`, with the run metadata from the other keys of `node`."""
        rows = list(self.iterate_rows(node[results_key], f"{path}/{results_key}", is_nested))
        metadata = _extract_run_metadata(node)
        for key in _RUN_METADATA_KEYS:
            if isinstance(node.get(key), dict):
                metadata |= _extract_run_metadata(node[key])
        metrics = [key for key in rows[0][1] if names.is_metric(key)] if rows else []
        if isinstance(node.get("metric"), str) and len(metrics) == 1 and names.is_generic_score(metrics[0]):
            metadata["metric"] = node["metric"]
        return _add_metadata(metadata, iter([*rows, *self._iterate_unscored_items(node, rows, path)]))

    def _iterate_unscored_items(
        self, node: JsonObject, rows: list[LocatedRow], path: str
    ) -> Iterator[LocatedRow]:
        """Yield the items that are listed under a key such as `errors` and are absent from `rows`."""
        list_keys = [
            key for key in (*_STATUS_BY_LIST_KEY, "failures", "failed") if isinstance(node.get(key), list)
        ]
        id_key = next((key for _, row in rows[:1] for key in row if names.is_field(key, "item_id")), "")
        result_ids = {str(row.get(id_key)) for _, row in rows} if list_keys else set()
        for key in list_keys:
            for number, row in enumerate(node[key], 1):
                if isinstance(row, dict) and id_key in row and str(row[id_key]) not in result_ids:
                    location = f"record {number} of {path}/{key}"
                    if key not in _STATUS_BY_LIST_KEY:
                        raise InputError(
                            f"{self.name}, {location}: this item is not among the results, "
                            "and may be a wrong answer or an error. Move it to the results, "
                            "with its score or a status."
                        )
                    yield location, row | {f"is_{_STATUS_BY_LIST_KEY[key]}": True}

    def _zip_rows(self, columns: Any, data: Any, index: Any = None) -> list[JsonObject]:
        try:
            rows = [dict(zip(map(str, columns), row, strict=True)) for row in data]
            labels = range(len(rows)) if index is None else index
            return [{"Unnamed: 0": label} | row for label, row in zip(labels, rows, strict=True)]
        except TypeError, ValueError:
            raise InputError(f"{self.name}: expected each row to have a value for each column.") from None

    def _transpose_columns(self, node: JsonObject) -> list[JsonObject]:
        """Return the rows of a column-oriented table, or no rows if `node` is not one."""
        if not all(map(is_collection, node.values())):
            return []
        if len({len(cells) for cells in node.values() if isinstance(cells, list)}) > 1:
            raise InputError(
                f"{self.name}: the lists under {format_name_list(node)} "
                "differ in length; expected one value per item."
            )
        rows: dict[Any, JsonObject] = {}
        for column, cells in node.items():
            for index, value in enumerate(cells) if isinstance(cells, list) else cells.items():
                rows.setdefault(index, {"Unnamed: 0": index})[column] = value
        return list(rows.values())

    def _iterate_map(self, node: JsonObject, path: str, is_nested: bool) -> Iterator[LocatedRow]:
        """Yield the rows of an object whose keys are items, runs, metrics or buckets."""
        metadata = {} if self.options.keys else _extract_run_metadata(node)
        if (
            metadata
            and len(metadata) < len(node)
            and all(names.has_digit(key) for key in node if key not in metadata)
        ):
            item_entries = {key: value for key, value in node.items() if key not in metadata}
            yield from _add_metadata(metadata, self._iterate_map(item_entries, path, is_nested))
            return
        keys = shapes.classify_keys(node, self.name, self.options, is_nested)
        field = "model" if keys == "runs" and all(map(names.is_model, node)) else _FIELD_BY_KEY_KIND.get(keys)
        for key, value in node.items():
            location = _format_location(f"key {key!r}", path)
            if field:
                if not (is_collection(value) and value):
                    raise InputError(f"{self.name}, {location}: expected its items and their scores.")
                yield from _add_metadata(
                    {field: key}, self.iterate_rows(value, f"{path}/{key}", is_nested=True)
                )
            elif isinstance(value, dict):
                has_id = shapes.has_item_columns(value, self.options)
                yield location, (value if has_id else {"item_id": key} | value)
            else:
                for row in _expand_attempts({"item_id": key, "score": value}, "score"):
                    yield location, row


def _can_flatten(root: Any, source_name: str, options: ReadOptions) -> bool:
    """Return whether `options` turn the document `root` into rows with valid scores."""
    try:
        rows = list(_DocumentFlattener(source_name, options).iterate_rows(root))
    except InputError:
        return False
    return all(is_score_text(format_cell(row.get("score"), source_name)) for _, row in rows)


def _format_location(element: str, path: str) -> str:
    return f"{element} of {path}" if path else element


def _is_grid(node: Any) -> bool:
    """Return whether `node` is a list of lists, of which the first is a header."""
    if not (isinstance(node, list) and len(node) > 1 and isinstance(node[0], list)):
        return False
    return any(isinstance(value, str) and names.is_field(value, "item_id") for value in node[0])


def _add_metadata(metadata: JsonObject, rows: Iterator[LocatedRow]) -> Iterator[LocatedRow]:
    return ((location, metadata | row) for location, row in rows)


def _expand_attempts(item: JsonObject, key: str) -> Iterator[JsonObject]:
    """Yield a row for each score or object that `item` lists under `key`."""
    item_fields = {name: value for name, value in item.items() if name != key}
    attempts = item.get(key)
    if not isinstance(attempts, list):
        attempts = [attempts]
    for attempt in attempts or [{}]:
        if isinstance(attempt, dict):
            name_key = shapes.find_metric_name_key(attempt)
            yield item_fields | {
                "metric" if name == name_key else name: value for name, value in attempt.items()
            }
        elif attempt is None and key != "score":
            yield item_fields
        else:
            yield item_fields | {"score": attempt}


def _extract_run_metadata(node: JsonObject) -> JsonObject:
    return {
        key: value
        for key, value in node.items()
        if names.is_field(key, *_RUN_FIELDS) and not is_collection(value)
    }


def _extract_group_metadata(node: JsonObject) -> JsonObject:
    """Return the fields that distinguish `node` from other groups of results. Its id is a run id."""
    metadata = {key: value for key, value in node.items() if not is_collection(value) or key in CONFIG_KEYS}
    id_keys = [key for key in metadata if names.is_field(key, "item_id")]
    has_run = any(names.is_field(key, "run_id") for key in metadata)
    run_id = {"run_id": metadata[id_keys[0]]} if id_keys and not has_run else {}
    return run_id | {
        key: value
        for key, value in metadata.items()
        if names.is_field(key, "bucket", "metric", "repeat")
        or names.is_setting(key)
        or key in CONFIG_KEYS
        or (isinstance(value, str) and not (names.match_field(key) or names.is_metric(key)))
    }
