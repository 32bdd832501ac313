"""CSV encoding that prevents formula injection by prefixing formula-like cells with an apostrophe."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from evaldash.model.arrays import StringArray

# A cell that already looks escaped is escaped again, so that `unescape_formulas` is an exact inverse.
_FORMULA_PATTERN = r"^'*([\t\r\n]|[\s\p{Z}]*[=+\-@＝＋－＠])"
_SIGNED_NUMBER_PATTERN = r"^[+-][0-9]*\.?[0-9]+%?$"
_NON_TEXT_TYPE_PREDICATES = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_boolean,
    pa.types.is_null,
)


def escape_formulas(texts: StringArray) -> StringArray:
    """Return `texts` with an apostrophe before each value that a spreadsheet would evaluate."""
    return _replace_prefix(texts, _is_formula(texts), prefix_length=0, replacement="'")


def unescape_formulas(texts: StringArray) -> StringArray:
    """Return `texts` without the apostrophes that `escape_formulas` added."""
    has_apostrophe = pc.starts_with(texts, "'")
    if not pc.any(has_apostrophe).as_py():
        return texts
    is_escaped = pc.and_(has_apostrophe, _is_formula(pc.utf8_slice_codeunits(texts, 1)))
    return _replace_prefix(texts, is_escaped, prefix_length=1, replacement="")


def encode_csv(table: Any, *, header: bool = True) -> bytes:
    """Return `table`, an Arrow table or a data frame, as UTF-8 CSV with formulas escaped in all cells."""
    if not isinstance(table, pa.Table):
        object_columns = {name: "string" for name, dtype in table.dtypes.items() if dtype == "object"}
        table = pa.Table.from_pandas(table.astype(object_columns), preserve_index=False)
    names = escape_formulas(pa.array(table.column_names, pa.string())).to_pylist()
    escaped_table = pa.table([_escape_column(column) for column in table.columns], names)
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(escaped_table, sink, pyarrow.csv.WriteOptions(include_header=header))
    return bytes(sink.getvalue())


def _escape_column(column: Any) -> Any:
    data_type = column.type
    if any(predicate(data_type) for predicate in _NON_TEXT_TYPE_PREDICATES):
        return column
    if pa.types.is_nested(data_type) or pa.types.is_interval(data_type) or pa.types.is_binary(data_type):
        texts = [None if value is None else str(value) for value in column.to_pylist()]
        column = pa.chunked_array([texts], pa.string())
    encoded = pc.dictionary_encode(column.combine_chunks())  # each distinct value is escaped once
    return escape_formulas(encoded.dictionary.cast(pa.large_string())).take(encoded.indices)


def _is_formula(texts: StringArray) -> Any:
    has_formula_prefix = pc.match_substring_regex(texts, _FORMULA_PATTERN)
    if not pc.any(has_formula_prefix).as_py():
        return has_formula_prefix
    return pc.and_not(has_formula_prefix, pc.match_substring_regex(texts, _SIGNED_NUMBER_PATTERN))


def _replace_prefix(texts: StringArray, mask: Any, *, prefix_length: int, replacement: str) -> StringArray:
    if not pc.any(mask).as_py():
        return texts
    return pc.if_else(mask, pc.utf8_replace_slice(texts, 0, prefix_length, replacement), texts)
