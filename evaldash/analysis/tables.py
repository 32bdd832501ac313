"""Converting the columns that result objects hold into JSON rows and data frames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd


def to_rows(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return `columns` as one dict per row. NaN becomes None, because JSON has no NaN."""
    column_values = [_to_list(column) for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*column_values, strict=True)]


def to_frame(
    table: Mapping[str, Any] | Sequence[Mapping[str, Any]], names: Iterable[str] = ()
) -> pd.DataFrame:
    """Return a data frame from columns or from rows. With no rows, its columns are `names`."""
    if isinstance(table, Mapping):
        return pd.DataFrame({name: _to_pandas_column(column) for name, column in table.items()})
    return pd.DataFrame(list(table), columns=None if table else list(names))


def _to_pandas_column(column: Any) -> Any:
    return column.to_pandas() if hasattr(column, "to_pandas") else column


def _to_list(column: Any) -> list[Any]:
    if not isinstance(column, np.ndarray):
        return list(column.to_pylist() if hasattr(column, "to_pylist") else column)
    if column.dtype.kind == "f":
        is_nan = np.isnan(column)
        column = column.astype(object)
        column[is_nan] = None
    return list(column.tolist())
