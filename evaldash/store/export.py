"""Writing runs to one CSV, Parquet or DuckDB file or to a Parquet dataset, a batch of them at a time."""

import gzip
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
lazy import pyarrow.parquet as pq

from evaldash.backends import is_url
from evaldash.errors import InputError, format_name_list
from evaldash.model.arrays import StringArray
from evaldash.model.corruption import CorruptRun, CorruptRunError
from evaldash.model.display import Displayable
from evaldash.model.run_info import RunInfo
from evaldash.model.spreadsheet import encode_csv
from evaldash.store.dataset import PARTITION_COLUMNS, build_partition_path, publish_dataset, publish_file
from evaldash.store.export_rows import ExportLayout
from evaldash.store.holdout import HoldoutOption, collect_omitted_ids, drop_items
from evaldash.store.parquet import DATA_FILES
from evaldash.store.store import Store
lazy from evaldash.store.database import create_export_database

_EXTENSIONS = (".csv", ".csv.gz", ".parquet", ".duckdb")
_MIN_BATCH_BYTES = 32 * 2**20
_GZIP_LEVEL = 3


@dataclass(kw_only=True, repr=False)
class ExportReport(Displayable):
    """The result of `export`.

    Attributes:
        path: The file or dataset that was written, or `-` for a stream.
        runs: The exported runs.
        n_results: The number of exported rows.
        n_locked: The number of holdout items that were omitted.
        damaged: The corrupt runs that were skipped.
    """

    path: str
    runs: list[RunInfo] = field(default_factory=list)
    n_results: int = 0
    n_locked: int = 0
    damaged: list[CorruptRun] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as `--format json` prints it."""
        return {
            "path": self.path,
            "n_runs": len(self.runs),
            "n_results": self.n_results,
            "n_locked": self.n_locked,
            "damaged": [str(corrupt_run) for corrupt_run in self.damaged],
        }


class RunExporter:
    """One export, which can be written once.

    Args:
        store: The store that lists `runs`.
        runs: The runs to export, in order.
        holdout: Whether to omit or include holdout items. None is an error if there are any.
        holdout_ids: Ids to treat as holdout, by suite, in addition to those that stored runs mark.
    """

    def __init__(
        self,
        store: Store,
        runs: Sequence[RunInfo],
        holdout: HoldoutOption | None,
        holdout_ids: Mapping[str, StringArray] | None = None,
    ) -> None:
        self._store = store.pin_listing()
        self._catalog = self._store.catalog()
        self._runs = runs
        self._omitted_ids = collect_omitted_ids(
            self._store, {run.suite for run in runs}, holdout, holdout_ids
        )
        # Neither default is safe: one leaks the holdout, and the other makes an incomplete copy.
        if self._omitted_ids and holdout is None:
            raise InputError(
                f"Suite {format_name_list(map(repr, self._omitted_ids))} "
                "has a locked holdout. Pass --holdout omit to "
                "leave its items out, or --holdout include for a full copy."
            )
        self._layout = ExportLayout(runs)
        self._report = ExportReport(path="-", n_locked=sum(map(len, self._omitted_ids.values())))

    def write_stream(self, stream: IO[bytes] | gzip.GzipFile) -> ExportReport:
        """Write the runs to `stream` as CSV."""
        stream.write(encode_csv(self._layout.schema.empty_table()))
        for batch in self._prefetch_batches(self._runs):
            stream.write(encode_csv(batch, header=False))
        return self._report

    def write_file(self, path: str | os.PathLike[str], *, replace: bool) -> ExportReport:
        """Write the runs to a file atomically.

        Args:
            path: The file's path or URL, whose extension selects the format.
            replace: Whether to overwrite an existing file.
        """
        path = os.fspath(path)
        if not path.lower().endswith(_EXTENSIONS):
            raise InputError(
                f"Cannot infer a format from {path}; use one of {format_name_list(_EXTENSIONS)}, "
                "or end it with / for a Parquet dataset."
            )
        publish_file(path, self._write_file, replace=replace)
        self._report.path = path
        return self._report

    def write_dataset(self, path: str | os.PathLike[str], *, replace: bool) -> ExportReport:
        """Write the runs to a partitioned Parquet dataset.

        Args:
            path: The dataset's directory or URL.
            replace: Whether to replace an earlier dataset.
        """
        self._layout = ExportLayout(self._runs, reserved_names=PARTITION_COLUMNS)
        publish_dataset(os.fspath(path), self._write_partitions, replace=replace)
        self._report.path = os.fspath(path)
        return self._report

    def _write_partitions(self, directory: Path) -> None:
        runs_by_partition: dict[str, list[RunInfo]] = {}
        for run in self._runs:
            in_history = self._catalog.suites[run.suite].settings.is_mainline(run) and not run.excluded
            runs_by_partition.setdefault(build_partition_path(run, in_history=in_history), []).append(run)
        directory.mkdir()
        for partition_path, runs in runs_by_partition.items():
            path = directory / partition_path
            path.parent.mkdir(parents=True, exist_ok=True)
            previous_row_count = self._report.n_results
            self._write_parquet(path, runs)
            if self._report.n_results == previous_row_count:
                path.unlink()  # its runs are all corrupt or omitted, and `ingest` rejects an empty file

    def _write_parquet(self, path: Path, runs: Sequence[RunInfo]) -> None:
        with pq.ParquetWriter(path, self._layout.schema, compression="zstd") as writer:
            for batch in self._prefetch_batches(runs):
                writer.write_table(batch)

    def _write_file(self, path: Path) -> None:
        file_name = path.name.lower()
        schema = self._layout.schema
        if file_name.endswith(".duckdb"):
            with create_export_database(path, schema, self._catalog, self._report.runs) as append_results:
                for batch in self._prefetch_batches(self._runs):
                    append_results(batch)
        elif file_name.endswith(".parquet"):
            self._write_parquet(path, self._runs)
        elif file_name.endswith(".gz"):
            with gzip.GzipFile(path, "wb", compresslevel=_GZIP_LEVEL) as compressed_file:
                self.write_stream(compressed_file)
        else:
            with path.open("wb") as file:
                self.write_stream(file)

    def _prefetch_batches(self, runs: Sequence[RunInfo]) -> Iterator[Any]:
        """Yield each batch while a thread reads the next one."""
        batches = self._iter_batches(runs)
        with ThreadPoolExecutor(1) as pool:
            next_batch = pool.submit(next, batches, None)
            while (batch := next_batch.result()) is not None:
                next_batch = pool.submit(next, batches, None)
                yield batch

    def _iter_batches(self, runs: Sequence[RunInfo]) -> Iterator[Any]:
        """Yield Arrow tables of one or more complete runs."""
        tables = []
        byte_count = 0
        for table in self._iter_run_tables(runs):
            tables.append(table)
            byte_count += table.nbytes
            if byte_count > _MIN_BATCH_BYTES:
                yield pa.concat_tables(tables)
                tables = []
                byte_count = 0
        if tables:
            yield pa.concat_tables(tables)

    def _iter_run_tables(self, runs: Sequence[RunInfo]) -> Iterator[Any]:
        """Yield the rows of each run, and record it in the report as exported or as corrupt."""
        self._store.prefetch_files(runs, DATA_FILES)
        for info in runs:
            try:
                table = self._build_run_table(info)
            except CorruptRunError as error:
                self._report.damaged.append(error.corrupt_run)
                continue
            if table is not None:
                self._report.runs.append(info)
                self._report.n_results += len(table)
                yield table

    def _build_run_table(self, info: RunInfo) -> Any | None:
        """Return the rows of the run `info`, or None if all of its items are omitted."""
        run = self._store.load(self._store.get_manifest(info).info)  # without the policy's settings
        omitted_ids = self._omitted_ids.get(info.suite)
        exported_run = run if omitted_ids is None else drop_items(run, omitted_ids)
        if exported_run is None:
            return None
        return self._layout.build_table(exported_run, self._catalog.suites[info.suite].get_system_name(info))


def is_dataset_path(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` ends with a separator, or has no format's extension and is a directory or URL."""
    path = os.fspath(path)
    if path.endswith(("/", os.sep)):
        return True
    return not path.lower().endswith(_EXTENSIONS) and (is_url(path) or Path(path).is_dir())
