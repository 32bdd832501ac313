"""Array types, and the Arrow string operations that several layers share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
type StringArray = Any  # a pyarrow string array; pyarrow ships no types


def find_indices(values: StringArray, value_set: StringArray) -> IntArray:
    """Return the index in `value_set` of each of `values`, or -1 where it is absent."""
    if values.equals(value_set):
        return np.arange(len(values))
    return np.asarray(pc.index_in(values, value_set=value_set).fill_null(-1))


def take_values(values: NDArray[Any], indices: IntArray, fill: float) -> NDArray[Any]:
    """Return `values[..., indices]`, with `fill` where the index is -1."""
    if values.shape[-1] == 0:
        return np.full((*values.shape[:-1], len(indices)), fill, values.dtype)
    selected: NDArray[Any] = values.take(indices, axis=-1)
    selected[..., indices < 0] = fill
    return selected


def take_strings(values: StringArray, indices: IntArray) -> StringArray:
    """Return `values[indices]`, with null where the index is -1."""
    return values.take(pa.array(indices, mask=indices < 0))


def dictionary_encode(values: StringArray) -> tuple[IntArray, StringArray]:
    """Return the code of each of `values` (-1 for null), and the sorted dictionary that the codes index."""
    encoded = pc.dictionary_encode(values)
    order = np.asarray(pc.sort_indices(encoded.dictionary))
    sorted_codes = np.full(len(order) + 1, -1, np.int32)  # the extra element maps -1 to -1
    sorted_codes[order] = np.arange(len(order))
    return sorted_codes[np.asarray(encoded.indices.fill_null(-1))], encoded.dictionary.take(order)


def merge_sorted_ids(id_arrays: Sequence[StringArray]) -> tuple[StringArray, list[IntArray]]:
    """Return the sorted union of the sorted `id_arrays`, and each array's indices into the union."""
    # Consecutive runs usually have the same ids, so consecutive duplicates are encoded once.
    distinct_arrays: list[StringArray] = []
    distinct_indices = []
    for ids in id_arrays:
        is_duplicate = distinct_arrays and (ids is distinct_arrays[-1] or ids.equals(distinct_arrays[-1]))
        if not is_duplicate:
            distinct_arrays.append(ids)
        distinct_indices.append(len(distinct_arrays) - 1)
    if len(distinct_arrays) == 1:
        return distinct_arrays[0], [np.arange(len(distinct_arrays[0]))] * len(id_arrays)

    codes, union = dictionary_encode(pa.concat_arrays(distinct_arrays or [pa.array([], pa.string())]))
    codes_by_array = np.split(codes, np.cumsum([len(ids) for ids in distinct_arrays])[:-1])
    return union, [codes_by_array[index] for index in distinct_indices]


def group_indices_by_code(codes: IntArray, code_count: int) -> list[IntArray]:
    """Return, for each code from 0 to `code_count - 1`, the indices at which `codes` has it."""
    order = np.argsort(codes, kind="stable")
    boundaries = np.searchsorted(codes[order], np.arange(code_count + 1))
    return [order[boundaries[code] : boundaries[code + 1]] for code in range(code_count)]


def update_digest(digest: Any, values: StringArray) -> None:
    """Add `values` to the hashlib object `digest`, independently of their Arrow memory layout."""
    if values.null_count == len(values):
        return
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    texts = []
    for chunk in filter(len, chunks):  # combining the chunks would copy every text
        strings = chunk.cast(pa.large_string())
        if strings.null_count:
            strings = strings.fill_null("")
        _, offset_buffer, data_buffer = strings.buffers()
        offsets = np.frombuffer(offset_buffer, "<i8")[strings.offset : strings.offset + len(strings) + 1]
        digest.update(np.diff(offsets).astype("<i4"))
        texts.append(memoryview(data_buffer or b"")[offsets[0] : offsets[-1]])
    for text in texts:
        digest.update(text)
