"""Cached Parquet files that each hold the scores of many small runs, for SQL over a long history.

DuckDB takes longer to open a small run's file than to scan it. A compacted file is only a copy: the runs' own
files are still verified before every query, and a block that loses or gains a run gets a new cache key.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from evaldash.model.run_info import RunInfo
from evaldash.store.cache import ArrayCache, is_block_boundary, split_into_blocks
from evaldash.store.parquet import SCORES_FILE, concatenate_files
from evaldash.store.store import Store

MEAN_RUNS_PER_FILE = 128
# Only runs within both limits are compacted. They bound the memory that compacting one block takes.
MAX_SCORES_PER_RUN = 2_000
MAX_BYTES_PER_RUN = 16_000


@contextmanager
def open_query_paths(store: Store, runs: Sequence[RunInfo], file_name: str) -> Iterator[list[str]]:
    """Yield the local paths of Parquet files that together have exactly the rows of `runs`, in order.

    Args:
        store: The store that lists `runs`.
        runs: Runs whose file `file_name` has just been verified.
        file_name: `SCORES_FILE` or `DETAILS_FILE`.
    """
    with store.open_local_paths(runs, file_name) as run_paths:
        if file_name != SCORES_FILE:
            yield run_paths
            return
        # DuckDB reads temporary copies, so that the cache can be deleted during a query.
        with tempfile.TemporaryDirectory(prefix="evaldash-") as directory:
            paths = []
            start = 0
            for block in split_into_blocks(runs, _ends_block):
                if _should_compact(store, block):
                    path = Path(directory, f"{start}.parquet")
                    path.write_bytes(_read_compacted_file(store, block))
                    paths.append(str(path))
                else:
                    paths += run_paths[start : start + len(block)]
                start += len(block)
            yield paths


def _ends_block(run: RunInfo) -> bool:
    return is_block_boundary(run, MEAN_RUNS_PER_FILE)


def _should_compact(store: Store, block: Sequence[RunInfo]) -> bool:
    """Return whether `block` cannot grow, and has several runs, all small and none in need of redaction."""
    if len(block) < 2 or not _ends_block(block[-1]):
        return False
    return all(
        manifest.legacy_info is None
        and manifest.info.n_items * len(manifest.info.metrics) <= MAX_SCORES_PER_RUN
        and manifest.files[SCORES_FILE][0] <= MAX_BYTES_PER_RUN
        for manifest in map(store.get_manifest, block)
    )


def _read_compacted_file(store: Store, block: Sequence[RunInfo]) -> bytes:
    """Return one Parquet file with the scores of `block`, from the cache if it is there."""
    cache = ArrayCache(store.path)
    key = [SCORES_FILE]
    for manifest in map(store.get_manifest, block):
        key.append(f"{manifest.data} {manifest.info.content_hash} {manifest.files[SCORES_FILE]}")
    data = cache.load(key)
    if data is None:
        data = concatenate_files(store.read_file(run, SCORES_FILE) for run in block)
        cache.save(key, data)
    return data
