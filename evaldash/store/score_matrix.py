"""The runs x items score matrix of one metric, read from Parquet or from the cache.

The cache holds blocks of consecutive runs. A block stays compressed until its position in the matrix is
known, so that the matrix is in memory only once.
"""

from collections.abc import Sequence
from typing import Any, Self
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from msgspec import Struct

from evaldash.model.arrays import FloatArray, IntArray, merge_sorted_ids, take_strings
from evaldash.model.corruption import CorruptRun, CorruptRunError
from evaldash.model.items import Items, is_edited
from evaldash.model.metric import Status
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import reduce_repeats
from evaldash.store.cache import ArrayCache, is_block_boundary, pack_arrays, split_into_blocks, unpack_arrays
from evaldash.store.parquet import SCORES_FILE
from evaldash.store.store import Store

# The mean size of a block. Larger blocks load faster, but a change to one run invalidates more of the cache.
TARGET_RESULTS_PER_BLOCK = 200_000
MAX_MEAN_RUNS_PER_BLOCK = 16

# Parquet decoding and LZ4 release the GIL.
_READER_THREAD_COUNT = 2

# The indices of a block's packed arrays. If its runs have equal items, it has only the cell arrays, and the
# item arrays are cached once for all such blocks.
_CELL_ARRAYS = range(2)
_ITEM_INDEX_ARRAYS = range(2, 9)
_SHARED_ITEM_ARRAYS = range(4)


class ScoreMatrix(Struct, frozen=True, eq=False, kw_only=True):
    """One metric's scores, with a row per run and a column per item.

    Attributes:
        items: Each item as of the last run that has it. An item is holdout if any run marks it.
        values: The scores as float32; NaN unless the status is OK.
        status: The `Status` code of each cell.
        edits: Sorted (row, column) pairs at which an item's expected answer differs from its previous one.
    """

    items: Items
    values: FloatArray
    status: IntArray
    edits: IntArray


class _ItemIndex(Struct, frozen=True, eq=False, kw_only=True):
    """The union of the items of consecutive runs.

    Attributes:
        run_count: The number of runs, which is the number of matrix rows.
        items: As in `ScoreMatrix`.
        edits: As in `ScoreMatrix`.
        first_fingerprints: Each item's first nonzero fingerprint, to detect an edit between two indexes.
        first_fingerprint_rows: The row of that fingerprint.
    """

    run_count: int
    items: Items
    edits: IntArray
    first_fingerprints: IntArray
    first_fingerprint_rows: IntArray

    @classmethod
    def from_items(cls, items: Items, run_count: int) -> Self:
        """Return the index of `run_count` runs that all have exactly `items`."""
        return cls(
            run_count=run_count,
            items=items,
            edits=np.empty((0, 2), int),
            first_fingerprints=items.fingerprint,
            first_fingerprint_rows=np.zeros(len(items), np.int32),
        )


class _Block(Struct, frozen=True, eq=False):
    """Consecutive rows of the matrix, still compressed, and the runs that were left out of them."""

    item_index: _ItemIndex
    packed_arrays: bytes
    corrupt_runs: Sequence[CorruptRun] = ()


def read_score_matrix(
    store: Store, runs: Sequence[RunInfo], metric: str
) -> tuple[list[RunInfo], ScoreMatrix, list[CorruptRun]]:
    """Return the readable runs, their score matrix, and the corrupt runs.

    Args:
        store: The store that lists `runs`.
        runs: Runs of one suite that all have `metric`, in the order of the matrix rows.
        metric: The metric's name.
    """
    store.prefetch_files(runs, [SCORES_FILE])
    intact_runs, corrupt_runs = store.partition_runs(runs)
    run_groups = list(split_into_blocks(intact_runs, _ends_block))
    reader = _BlockReader(store, metric)

    def read_group(group: list[RunInfo]) -> _Block:
        # The first group may start mid-block and the last may still grow, so neither would be read again.
        starts_at_boundary = group is not run_groups[0] or _compute_mean_block_length(group[0]) == 1
        if starts_at_boundary and _ends_block(group[-1]):
            return reader.read_through_cache(group)
        return reader.read_from_parquet(group)

    with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
        # The first group is read alone, so that the others can reuse its items.
        blocks = [*map(read_group, run_groups[:1]), *pool.map(read_group, run_groups[1:])]
        item_index, block_columns = _merge_item_indexes([block.item_index for block in blocks])
        values, status = _allocate_cells(item_index)
        row_offsets = np.cumsum([block.item_index.run_count for block in blocks], dtype=int)[:-1]
        value_slices = np.split(values, row_offsets)
        status_slices = np.split(status, row_offsets)
        list(pool.map(_unpack_block, blocks, block_columns, value_slices, status_slices))
    corrupt_runs += [corrupt_run for block in blocks for corrupt_run in block.corrupt_runs]
    corrupt_ids = {corrupt_run.run_id for corrupt_run in corrupt_runs}
    readable_runs = [run for run in runs if run.run_id not in corrupt_ids]
    matrix = ScoreMatrix(items=item_index.items, values=values, status=status, edits=item_index.edits)
    return readable_runs, matrix, corrupt_runs


def _ends_block(run: RunInfo) -> bool:
    return is_block_boundary(run, _compute_mean_block_length(run))


def _compute_mean_block_length(run: RunInfo) -> int:
    """Return the mean number of runs in a block of runs of the size of `run`."""
    return min(max(TARGET_RESULTS_PER_BLOCK // run.n_items, 1), MAX_MEAN_RUNS_PER_BLOCK)


class _BlockReader:
    """Reads the blocks of one metric. Blocks whose runs have equal items get the same `Items` object."""

    def __init__(self, store: Store, metric: str) -> None:
        self._store = store
        self._metric = metric
        self._cache = ArrayCache(store.path)
        self._items_by_key: dict[str, Items] = {}

    def read_through_cache(self, runs: Sequence[RunInfo]) -> _Block:
        """Return the block of `runs` from the cache, or read it from Parquet and cache it."""
        items_keys = [self._store.get_items_key(run) for run in runs]
        items_key = items_keys[0]
        block_key = [self._metric, *(run.content_hash for run in runs), *items_keys]
        if packed_arrays := self._cache.load(block_key):
            if not self._has_equal_items(runs):
                return _Block(_unpack_item_index(packed_arrays, len(runs)), packed_arrays)
            items = self._load_shared_items(items_key)
            if items is not None:
                return _Block(_ItemIndex.from_items(items, len(runs)), packed_arrays)
        block = self.read_from_parquet(runs)
        if block.corrupt_runs:
            return block
        self._cache.save(block_key, block.packed_arrays)
        if self._has_equal_items(runs) and items_key not in self._items_by_key:
            items = self._items_by_key.setdefault(items_key, block.item_index.items)
            self._cache.save([items_key], pack_arrays(_get_item_arrays(items)))
        return block

    def read_from_parquet(self, runs: Sequence[RunInfo]) -> _Block:
        """Return the block of those `runs` whose scores match their checksum."""
        run_indexes = []
        value_rows = []
        status_rows = []
        corrupt_runs = []
        for run in runs:
            try:
                scores_file = self._store.open_scores_file(run)
            except CorruptRunError as error:
                corrupt_runs.append(error.corrupt_run)
                continue
            run_indexes.append(_ItemIndex.from_items(self._store.read_items(run, scores_file), 1))
            results = scores_file.read_results(self._metric)
            scores = reduce_repeats(results, run.n_items, run.metrics[self._metric].reducer)
            value_rows.append(scores.value.astype(np.float32))
            status_rows.append(scores.status)

        if run_indexes and self._has_equal_items(runs):
            item_index = _ItemIndex.from_items(run_indexes[0].items, len(run_indexes))
            arrays = _encode_cells(np.concatenate(value_rows), np.concatenate(status_rows))
        else:
            item_index, run_columns = _merge_item_indexes(run_indexes)
            values, status = _allocate_cells(item_index)
            for row, columns in enumerate(run_columns):
                _fill_row(values[row], columns, value_rows[row], default=np.nan)
                _fill_row(status[row], columns, status_rows[row], default=Status.ABSENT.value)
            arrays = [*_encode_cells(values.ravel(), status.ravel()), *_get_item_index_arrays(item_index)]
        return _Block(item_index, pack_arrays(arrays), corrupt_runs)

    def _has_equal_items(self, runs: Sequence[RunInfo]) -> bool:
        return len(set(map(self._store.get_items_key, runs))) == 1

    def _load_shared_items(self, items_key: str) -> Items | None:
        if items_key not in self._items_by_key and (packed_arrays := self._cache.load([items_key])):
            items = _build_items(*unpack_arrays(packed_arrays, _SHARED_ITEM_ARRAYS))
            self._items_by_key.setdefault(items_key, items)
        return self._items_by_key.get(items_key)


def _merge_item_indexes(parts: Sequence[_ItemIndex]) -> tuple[_ItemIndex, list[IntArray]]:
    """Return the index of the consecutive `parts`, and the column that each part's items have in it."""
    ids, part_columns = merge_sorted_ids([part.items.ids for part in parts])
    first_fingerprints = np.zeros(len(ids), np.int64)
    first_fingerprint_rows = np.zeros(len(ids), np.int32)
    last_fingerprints = np.zeros(len(ids), np.int64)
    is_holdout = np.zeros(len(ids), bool)
    bucket_arrays = [pa.array([], pa.string())]
    bucket_indices = np.full(len(ids), -1)  # into the concatenation of `bucket_arrays`
    bucket_offset = 0
    edit_arrays = [np.empty((0, 2), int)]
    row_offset = 0
    previous_items = None
    for part, columns in zip(parts, part_columns, strict=True):
        if part.items is not previous_items:
            has_fingerprint = part.first_fingerprints != 0
            if has_fingerprint.any():
                rows = row_offset + part.first_fingerprint_rows
                is_first = has_fingerprint & (last_fingerprints[columns] == 0)
                is_edit = is_edited(last_fingerprints[columns], part.first_fingerprints)
                edit_arrays.append(np.column_stack([rows[is_edit], columns[is_edit]]))
                edit_arrays.append(
                    np.column_stack([row_offset + part.edits[:, 0], columns[part.edits[:, 1]]])
                )
                first_fingerprints[columns[is_first]] = part.first_fingerprints[is_first]
                first_fingerprint_rows[columns[is_first]] = rows[is_first]
                last_fingerprints[columns[has_fingerprint]] = part.items.fingerprint[has_fingerprint]
            is_holdout[columns[part.items.holdout]] = True
            bucketed_indices = np.flatnonzero(part.items.bucket.is_valid())
            bucket_indices[columns[bucketed_indices]] = bucket_offset + bucketed_indices
            bucket_arrays.append(part.items.bucket)
            bucket_offset += len(part.items)
        row_offset += part.run_count
        previous_items = part.items

    edits = np.concatenate(edit_arrays)
    buckets = take_strings(pa.concat_arrays(bucket_arrays), bucket_indices)
    merged_index = _ItemIndex(
        run_count=row_offset,
        items=Items(ids, buckets, last_fingerprints, is_holdout),
        edits=edits[np.lexsort([edits[:, 1], edits[:, 0]])],
        first_fingerprints=first_fingerprints,
        first_fingerprint_rows=first_fingerprint_rows,
    )
    return merged_index, part_columns


def _allocate_cells(item_index: _ItemIndex) -> tuple[FloatArray, IntArray]:
    shape = (item_index.run_count, len(item_index.items))
    return np.empty(shape, np.float32), np.empty(shape, np.int8)


def _unpack_block(block: _Block, columns: IntArray, values: FloatArray, status: IntArray) -> None:
    """Decompress `block` into `columns` of `values` and `status`, which are its rows of the matrix."""
    shape = (block.item_index.run_count, len(columns))
    block_values, block_status = (
        np.asarray(array).reshape(shape) for array in unpack_arrays(block.packed_arrays, _CELL_ARRAYS)
    )
    if shape == values.shape:
        values[:] = block_values
        status[:] = block_status
    else:
        for row in range(len(values)):  # several times faster than one two-dimensional assignment
            _fill_row(values[row], columns, block_values[row], default=np.nan)
            _fill_row(status[row], columns, block_status[row], default=Status.ABSENT.value)
    if block_values.dtype == np.uint8 and status.any():
        np.copyto(values, np.nan, where=status != Status.OK.value)


def _fill_row(
    row: FloatArray | IntArray, columns: IntArray, cells: FloatArray | IntArray, *, default: float
) -> None:
    row[:] = default
    row[columns] = cells


def _encode_cells(values: FloatArray, status: IntArray) -> list[Any]:
    """Return the two cell arrays. Binary scores take one byte each, and their NaNs follow from `status`."""
    is_one = values == 1
    is_binary = (is_one | (values == 0) | (status != Status.OK.value)).all()
    return [is_one.view(np.uint8) if is_binary else values, status]


def _get_item_arrays(items: Items) -> list[Any]:
    return [items.ids, items.bucket, items.fingerprint, items.holdout]


def _build_items(ids: Any, buckets: Any, fingerprints: Any, is_holdout: Any) -> Items:
    return Items(ids, buckets, np.asarray(fingerprints), np.asarray(is_holdout))


def _get_item_index_arrays(item_index: _ItemIndex) -> list[Any]:
    return [
        *_get_item_arrays(item_index.items),
        item_index.edits.ravel(),
        item_index.first_fingerprints,
        item_index.first_fingerprint_rows,
    ]


def _unpack_item_index(packed_arrays: bytes, run_count: int) -> _ItemIndex:
    *item_arrays, edits, first_fingerprints, rows = unpack_arrays(packed_arrays, _ITEM_INDEX_ARRAYS)
    return _ItemIndex(
        run_count=run_count,
        items=_build_items(*item_arrays),
        edits=np.asarray(edits).reshape(-1, 2),
        first_fingerprints=np.asarray(first_fingerprints),
        first_fingerprint_rows=np.asarray(rows),
    )
