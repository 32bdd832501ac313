"""Convert rows of JSON or Python objects to columns, flattening nested objects."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from evaldash.model.arrays import StringArray
from evaldash.readers import limits, names
from evaldash.readers.columns import build_text_array
from evaldash.readers.tables.header import BATCH_ROWS
from evaldash.readers.tables.table import Batch, RawTable

# Objects under these keys often contain credentials, so only allow-listed settings are read from them.
CONFIG_KEYS = ("config", "configuration", "env", "environ", "settings")

# An object in one of these fields is serialized as one text, and is not flattened.
_TEXT_FIELDS = ("input", "expected", "output", "explanation", "error")


def build_table(
    source_name: str, format_name: str, rows: Sequence[tuple[str, Mapping[Any, Any]]]
) -> RawTable:
    """Return a table of in-memory objects.

    Args:
        source_name: The source's name, for messages.
        format_name: The file format's display name.
        rows: Each row's location, such as "record 3", and its object.
    """

    def read_batches() -> Iterator[Batch]:
        for start in range(0, len(rows), BATCH_ROWS):
            yield build_batch([record for _, record in rows[start : start + BATCH_ROWS]], source_name)

    return RawTable(
        name=source_name, format=format_name, read_batches=read_batches, locate_row=lambda row: rows[row][0]
    )


def build_batch(records: Sequence[Mapping[Any, Any]], source_name: str, prefix: str = "") -> Batch:
    """Return a batch with a column for each key. The keys of nested objects become `outer.inner`.

    Args:
        records: One object per row.
        source_name: The source's name, for messages.
        prefix: The dotted path of `records` within their parent objects.
    """
    if prefix.count(".") > limits.MAX_NESTING_DEPTH:
        raise limits.build_nesting_error(source_name)
    keys = dict.fromkeys(chain.from_iterable(records))
    limits.check_column_count(source_name, len(keys))
    limits.check_sparsity(source_name, len(keys) * len(records), sum(map(len, records)))

    batch: Batch = {}
    for key in keys:
        values = [record.get(key) for record in records]
        for name, array in flatten_column(f"{prefix}{key}", values, source_name).items():
            while name in batch:  # as in `header.build_column_names`
                name += " "
            batch[name] = array
    if not batch and not prefix:  # a batch needs a column to have a row count
        return {"": pa.nulls(len(records), pa.string())}
    return batch


def flatten_column(name: str, values: Sequence[Any], source_name: str) -> Batch:
    """Return `values` as the column `name`, or as one `name.key` column per key if they are objects."""
    name = name.encode(errors="replace").decode()
    value_types = set(map(type, values)) - {NoneType}
    if dict not in value_types or names.is_field(name, *_TEXT_FIELDS):
        return {name: _build_array(values, value_types, source_name)}
    if names.to_key(name.rpartition(".")[2]) in CONFIG_KEYS:
        return build_batch([_select_safe_settings(value) for value in values], source_name, f"{name}.")

    objects = [value if type(value) is dict else {} for value in values]
    nested_columns = build_batch(objects, source_name, f"{name}.")
    if value_types == {dict}:
        return nested_columns
    other_values = [None if type(value) is dict else value for value in values]
    return flatten_column(name, other_values, source_name) | nested_columns


def _select_safe_settings(config: Any) -> dict[str, Any]:
    """Return the model and the numeric settings in `config`, which distinguish runs and are not secret."""
    if not isinstance(config, dict):
        return {}
    return {
        key: value
        for key, value in config.items()
        if (isinstance(value, str) and names.is_field(str(key), "model"))
        or (isinstance(value, int | float) and names.is_setting(str(key)))
    }


def _build_array(values: Sequence[Any], value_types: set[type], source_name: str) -> StringArray:
    """Return `values` as float64 if they are numbers that include a float, and otherwise as strings."""
    if value_types <= {str}:
        return build_text_array(values)
    try:
        if value_types in ({float}, {int, float}):
            return pa.array(values, pa.float64())
        if value_types == {int}:
            return pa.array(values, pa.int64()).cast(pa.string())
        if value_types == {bool}:
            return pa.array(values, pa.bool_()).cast(pa.string())
    except OverflowError, pa.ArrowInvalid:
        pass  # an integer is too large for Arrow
    return build_text_array([format_cell(value, source_name) for value in values])


def format_cell(value: Any, source_name: str) -> str:
    """Return `value` as the text of a CSV cell. A collection becomes JSON, without its credentials."""
    match value:
        case str():
            return value
        case bool() | np.bool_():
            return "true" if value else "false"
        case float() | np.floating():
            return "" if math.isnan(value) else str(value).removesuffix(".0")
        case _ if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas' null values
            return ""
        case date():
            return value.isoformat()
        case timedelta():
            return f"{value.total_seconds()} s"
        case bytes():
            return value.decode(errors="replace")
        case dict() | list() | tuple() | np.ndarray():
            if len(value) == 0:
                return ""
            return json.dumps(_remove_secrets(value, source_name, depth=0), ensure_ascii=False, default=str)
    return str(value)


def _remove_secrets(value: Any, source_name: str, depth: int) -> Any:
    """Return a deep copy of `value` without the keys that denote credentials."""
    if depth > limits.MAX_NESTING_DEPTH:
        raise limits.build_nesting_error(source_name)
    if isinstance(value, dict):
        return {
            str(key): _remove_secrets(child, source_name, depth + 1)
            for key, child in value.items()
            if not names.is_secret(str(key))
        }
    if isinstance(value, list | tuple | np.ndarray):
        return [_remove_secrets(child, source_name, depth + 1) for child in value]
    return value
