"""The layout of a partitioned Parquet export, and publishing any export to a directory or a bucket.

A dataset's partition columns exist only in its paths, as Hive, Spark and Trino expect. Their values are
derived from the run and need no escaping. Each file is a complete export, which `ingest` reads back.
"""

import re
import tempfile
from collections.abc import Callable, Iterable
from datetime import UTC
from pathlib import Path

from evaldash.backends import is_url
from evaldash.errors import ConflictError, StoreError
from evaldash.model.files import build_slug
from evaldash.model.run_info import RunInfo
lazy from evaldash.backends.bucket import Bucket, map_concurrently

PARTITION_COLUMNS = ("suite_slug", "in_history", "run_month")
# Hadoop's marker of a complete dataset. Readers skip names that start with an underscore.
SUCCESS_FILE = "_SUCCESS"

_DATA_FILE = "part-0.parquet"
_DATASET_KEY_PATTERN = re.compile(
    "".join(f"{column}=[^/]+/" for column in PARTITION_COLUMNS) + f"{re.escape(_DATA_FILE)}|{SUCCESS_FILE}"
)

# Writes an export to a local path that does not exist yet.
type WriteFunction = Callable[[Path], None]


def build_partition_path(run: RunInfo, *, in_history: bool) -> str:
    """Return the relative path of the dataset file that holds `run`.

    Args:
        run: The run.
        in_history: Whether the run is on the mainline and not excluded.
    """
    values = (build_slug(run.suite), str(in_history).lower(), f"{run.timestamp.astimezone(UTC):%Y-%m}")
    directories = [f"{column}={value}" for column, value in zip(PARTITION_COLUMNS, values, strict=True)]
    return "/".join([*directories, _DATA_FILE])


def publish_file(destination: str, write_file: WriteFunction, *, replace: bool) -> None:
    """Create the file `destination` atomically.

    Args:
        destination: A path, or the URL of an object.
        write_file: Writes the content to a path with the same file name.
        replace: Whether to overwrite an existing file.
    """
    if not is_url(destination):
        path = Path(destination)
        _require_replace(destination, exists=path.exists(), replace=replace)
        _stage_and_publish(destination, write_file, lambda staged_path: staged_path.replace(path))
        return
    parent_url, _, key = destination.rpartition("/")
    bucket = Bucket(parent_url)
    _require_replace(destination, exists=bucket.get_size(key) is not None, replace=replace)
    _stage_and_publish(destination, write_file, lambda staged_path: bucket.put_object(key, staged_path))


def publish_dataset(destination: str, write_directory: WriteFunction, *, replace: bool) -> None:
    """Create the dataset `destination`. Nothing there changes until the new dataset is completely written.

    Args:
        destination: A directory, or the URL of a prefix. It may hold nothing but an earlier dataset.
        write_directory: Writes the dataset's files under a directory.
        replace: Whether to replace an earlier dataset.
    """
    if is_url(destination):
        _publish_dataset_to_bucket(Bucket(destination), write_directory, replace=replace)
    else:
        _publish_dataset_to_directory(Path(destination), write_directory, replace=replace)


def _publish_dataset_to_directory(directory: Path, write_directory: WriteFunction, *, replace: bool) -> None:
    if directory.is_file():
        raise ConflictError(f"{directory} is a file; a dataset is a directory.")
    _require_replaceable_dataset(str(directory), _iter_keys(directory), replace=replace)
    directory = directory.resolve()

    def swap_directories(staged_directory: Path) -> None:
        (staged_directory / SUCCESS_FILE).touch()
        previous_directory = staged_directory.with_name(f"{staged_directory.name}.previous")
        if directory.exists():
            directory.rename(previous_directory)
        try:
            staged_directory.rename(directory)
        except BaseException:
            if previous_directory.exists():
                previous_directory.rename(directory)
            raise

    _stage_and_publish(str(directory), write_directory, swap_directories)


def _publish_dataset_to_bucket(bucket: Bucket, write_directory: WriteFunction, *, replace: bool) -> None:
    previous_keys = {metadata["path"] for metadata in bucket.list_objects()}
    _require_replaceable_dataset(bucket.url, sorted(previous_keys), replace=replace)

    def upload_files(staged_directory: Path) -> None:
        # A bucket cannot swap several objects at once, so the marker is absent while they change.
        keys = list(_iter_keys(staged_directory))
        bucket.delete_objects(list(previous_keys & {SUCCESS_FILE}))
        map_concurrently(lambda key: bucket.put_object(key, staged_directory / key), keys)
        bucket.delete_objects(list(previous_keys - {SUCCESS_FILE, *keys}))
        bucket.put_object(SUCCESS_FILE, b"")

    _stage_and_publish(bucket.url, write_directory, upload_files)


def _stage_and_publish(destination: str, write: WriteFunction, publish: Callable[[Path], object]) -> None:
    """Call `write` and then `publish` with a temporary path that has the file name of `destination`."""
    # A rename is atomic only within one file system.
    parent_directory = None if is_url(destination) else Path(destination).absolute().parent
    try:
        with tempfile.TemporaryDirectory(prefix=".evaldash-", dir=parent_directory) as staging_directory:
            staged_path = Path(staging_directory, Path(destination).name)
            write(staged_path)
            publish(staged_path)
    except OSError as error:
        raise StoreError(f"Cannot write {destination}: {error.strerror or error}.") from error


def _iter_keys(directory: Path) -> Iterable[str]:
    """Yield the relative path of everything under `directory` that is not a real directory."""
    for parent, _, file_names in directory.walk():
        yield from ((parent / name).relative_to(directory).as_posix() for name in file_names)


def _require_replaceable_dataset(destination: str, existing_keys: Iterable[str], *, replace: bool) -> None:
    has_files = False
    for key in existing_keys:
        has_files = True
        if not _DATASET_KEY_PATTERN.fullmatch(key):
            raise ConflictError(
                f"{destination} holds {key}, which is not part of an exported dataset. "
                "Pass a new or empty directory."
            )
    _require_replace(destination, exists=has_files, replace=replace)


def _require_replace(destination: str, *, exists: bool, replace: bool) -> None:
    if exists and not replace:
        raise ConflictError(f"{destination} exists. Pass --replace to overwrite it.")
