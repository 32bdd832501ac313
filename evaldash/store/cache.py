"""Arrays cached under `cache/`. A file that is missing, corrupt or unwritable costs only time."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from evaldash.backends.local import create_staging_directory
from evaldash.errors import StoreError
from evaldash.model.run_info import RunInfo

_SUFFIX = ".arrays"
# Increment when the layout or the meaning of the cached arrays changes.
_LAYOUT_VERSION = 2
_CHECKSUM_BYTES = 4


class ArrayCache:
    """The cache of the store whose local directory is `root`. A key is a sequence of strings."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._directory = root / "cache"

    def load(self, key: Iterable[str]) -> bytes | None:
        """Return the data saved under `key`, or None if it is missing or corrupt."""
        try:
            content = self._build_path(key).read_bytes()
        except OSError:
            return None
        data = content[:-_CHECKSUM_BYTES]
        return data if data and content.endswith(_compute_checksum(data)) else None

    def save(self, key: Iterable[str], data: bytes) -> None:
        """Save `data` under `key` atomically, or do nothing if the cache is not writable."""
        path = self._build_path(key)
        with suppress(StoreError), create_staging_directory(self._root) as staging_directory:
            staged_path = staging_directory / path.name
            staged_path.write_bytes(data + _compute_checksum(data))
            self._directory.mkdir(exist_ok=True)
            staged_path.replace(path)

    def clear(self) -> None:
        """Delete the cached arrays of every layout version."""
        with suppress(OSError):
            for path in self._directory.glob(f"*{_SUFFIX}*"):
                path.unlink(missing_ok=True)

    def _build_path(self, key: Iterable[str]) -> Path:
        digest = hashlib.sha256("\n".join(key).encode()).hexdigest()[:32]
        return self._directory / f"{digest}{_SUFFIX}{_LAYOUT_VERSION}"


def is_block_boundary(run: RunInfo, mean_block_length: int) -> bool:
    """Return whether a block of runs ends at `run`, as it does at one run in `mean_block_length`.

    This depends on no other run, so adding, removing or excluding a run leaves the other blocks valid.
    """
    return zlib.crc32((run.run_id + run.content_hash).encode()) % mean_block_length == 0


def split_into_blocks(
    runs: Iterable[RunInfo], ends_block: Callable[[RunInfo], bool]
) -> Iterator[list[RunInfo]]:
    """Yield consecutive `runs` in lists. Each but the last ends at a run that satisfies `ends_block`."""
    block = []
    for run in runs:
        block.append(run)
        if ends_block(run):
            yield block
            block = []
    if block:
        yield block


def pack_arrays(arrays: Sequence[Any]) -> bytes:
    """Return the flat NumPy or Arrow `arrays`, which may differ in length, as one compressed Arrow record."""
    columns = [pa.LargeListArray.from_arrays([0, len(array)], array) for array in arrays]
    record = pa.record_batch(columns, [str(index) for index in range(len(columns))])
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, record.schema, options=options) as writer:
        writer.write_batch(record)
    return bytes(sink.getvalue())


def unpack_arrays(data: bytes, indices: range) -> list[Any]:
    """Return the Arrow arrays at `indices` in `data` from `pack_arrays`, without decompressing the rest."""
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=list(indices))
    record = pa.ipc.open_stream(data, options=options).read_next_batch()
    return [column.values for column in record.columns]


def _compute_checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)
