"""A store in a directory.

An entry is staged under `tmp/`, synced, and renamed into position. Renaming onto a non-empty directory fails
on every platform, so exactly one of several concurrent writers succeeds, without locks or hard links.
"""

import errno
import hashlib
import os
import re
import shutil
import time
from collections.abc import Buffer, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import override

from evaldash.backends.base import ABANDONED_WRITE_AGE_SECONDS, StorageBackend
from evaldash.errors import StoreError
from evaldash.model.files import write_durably

# How many consecutive missing revisions to probe past, in case some were deleted by hand.
MAX_REVISION_GAP = 8

BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")
PID_NAMESPACE_PATH = Path("/proc/self/ns/pid")

_STAGING_NAME_PATTERN = re.compile(r"(?P<pid_scope>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})-[0-9a-f]{16}")
_GITIGNORE = "# Created by evaldash. To commit this store, replace * with the lines /cache/ and /tmp/.\n*\n"
# What `fsync` on a directory returns where it is unsupported, as on some SMB and FUSE mounts.
_UNSUPPORTED_SYNC_ERRORS = (errno.EINVAL, errno.ENOTSUP)


class LocalBackend(StorageBackend):
    """A directory on a file system with atomic renames.

    Keys are joined as strings and passed to `os` in the methods that run once per stored run, because
    building a `Path` takes longer than the system call.
    """

    def __init__(self, directory: Path) -> None:
        if directory.is_file():
            raise StoreError(f"{directory} is a file; a store is a directory.")
        self.local_directory = directory.absolute()
        super().__init__(str(self.local_directory))

    @override
    def initialize(self, marker_key: str, content: bytes) -> None:
        root = self.local_directory
        if (root / marker_key).exists():
            return
        self._reject_unrelated_files(_list_directory(root), marker_key)
        with create_staging_directory(root) as staging_directory:
            (root / "runs").mkdir(exist_ok=True)
            # The marker is last, so that no store exists without its `.gitignore`.
            for name, data in ((".gitignore", _GITIGNORE.encode()), (marker_key, content)):
                if not (root / name).exists():
                    write_durably(staging_directory / name, data)
                    (staging_directory / name).replace(root / name)
            _sync_directory(root)

    @override
    def list_entries(self, prefix: str) -> frozenset[str]:
        area, *segments = prefix.split("/")
        groups = segments[:1] if len(segments) > 1 else _list_directory(self.local_directory / area)
        entries = (
            f"{area}/{group}/{name}"
            for group in groups
            for name in _list_directory(self.local_directory / area / group)
        )
        return frozenset(entry for entry in entries if entry.startswith(prefix))

    @override
    def find_latest_revision(self, entry_stem: str) -> int:
        """Probe each revision, which unlike a listing takes the same time however many runs there are."""
        latest_revision = 0
        revision = 1
        while revision <= latest_revision + MAX_REVISION_GAP:
            if self._read_status(f"{entry_stem}.{revision}") is not None:
                latest_revision = revision
            revision += 1
        return latest_revision

    @override
    def read_bytes(self, key: str) -> bytes:
        with open(f"{self.location}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()

    @override
    def get_size(self, key: str) -> int | None:
        status = self._read_status(key)
        return None if status is None else status.st_size

    @override
    def get_version(self, key: str) -> int | None:
        status = self._read_status(key)
        return None if status is None else status.st_ctime_ns

    @override
    def get_local_paths(self, keys: Sequence[str]) -> list[str]:
        return [f"{self.location}/{key}" for key in keys]

    @override
    def allocate_data_prefix(self, entry: str) -> str:
        return entry

    @override
    def commit_entry(self, record_key: str, record: bytes, data_files: Mapping[str, Buffer]) -> bool:
        entry_directory = (self.local_directory / record_key).parent
        with create_staging_directory(self.local_directory) as staging_directory:
            for key, content in [*data_files.items(), (record_key, record)]:
                write_durably(staging_directory / Path(key).name, content)
            return _publish_directory(staging_directory, entry_directory)

    @override
    def delete_keys(self, keys: Iterable[str]) -> int:
        deleted_count = 0
        for key in keys:
            path = self.local_directory / key
            try:
                path.unlink()
            except FileNotFoundError:
                continue
            except OSError as error:
                raise StoreError(f"Cannot delete {path}: {error.strerror}.") from error
            deleted_count += 1
        return deleted_count

    @override
    def delete_abandoned_writes(self) -> int:
        deleted_count = 0
        for name in _list_directory(self.local_directory / "tmp"):
            staging_directory = self.local_directory / "tmp" / name
            with suppress(OSError):
                if _is_abandoned(staging_directory):
                    # Rename first, so that a writer that is still running cannot publish a partial entry.
                    claimed_directory = staging_directory.with_name(build_staging_name())
                    staging_directory.rename(claimed_directory)
                    shutil.rmtree(claimed_directory)
                    deleted_count += 1
        return deleted_count

    def _read_status(self, key: str) -> os.stat_result | None:
        try:
            return os.stat(f"{self.location}/{key}")  # noqa: PTH116
        except OSError:
            return None


@contextmanager
def create_staging_directory(root: Path) -> Iterator[Path]:
    """Yield a new directory under `root/tmp`, and delete it afterwards.

    Raises:
        StoreError: Creating the directory, or the body of the `with` statement, raised `OSError`.
    """
    staging_directory = root / "tmp" / build_staging_name()
    try:
        staging_directory.mkdir(parents=True)
        yield staging_directory
    except OSError as error:
        raise StoreError(f"Cannot write to the store {root}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def build_staging_name() -> str:
    """Return a unique name for a staging directory that identifies this process as its writer."""
    return f"{_compute_pid_scope()}-{os.getpid()}-{os.urandom(8).hex()}"


def _compute_pid_scope() -> str:
    """Return a hash that is equal for two processes only if a process id means the same to both.

    Containers can share a host name, so on Linux the hash also covers the boot id and the PID namespace.
    """
    components = [os.uname().nodename if os.name == "posix" else ""]
    with suppress(OSError):
        components.append(BOOT_ID_PATH.read_text())
    with suppress(OSError):
        components.append(str(PID_NAMESPACE_PATH.readlink()))
    return hashlib.sha256("\n".join(components).encode()).hexdigest()[:8]


def _is_abandoned(staging_directory: Path) -> bool:
    """Return whether the writer of `staging_directory` is known to be dead, or has been idle for too long."""
    name_match = _STAGING_NAME_PATTERN.fullmatch(staging_directory.name)
    if name_match is None:
        return False
    if time.time() - staging_directory.stat().st_mtime > ABANDONED_WRITE_AGE_SECONDS:
        return True
    if os.name != "posix" or name_match["pid_scope"] != _compute_pid_scope():
        return False
    try:
        os.kill(int(name_match["pid"]), 0)  # signal 0 only tests that the process exists
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _publish_directory(staging_directory: Path, entry_directory: Path) -> bool:
    """Rename `staging_directory` to `entry_directory`. Return False if that exists."""
    group_directory = entry_directory.parent
    if not group_directory.is_dir():
        group_directory.mkdir(parents=True, exist_ok=True)
        _sync_directory(group_directory.parent)
    _sync_directory(staging_directory)
    try:
        staging_directory.rename(entry_directory)
    except OSError:
        if entry_directory.exists():
            return False
        raise
    _sync_directory(group_directory)
    return True


def _sync_directory(directory: Path) -> None:
    """Flush the names in `directory` to the disk, on platforms and file systems that support it."""
    if os.name != "posix":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED_SYNC_ERRORS:
            raise
    finally:
        os.close(descriptor)


def _list_directory(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)  # noqa: PTH208 - several times faster than Path.iterdir
    except FileNotFoundError, NotADirectoryError:
        return []
    except OSError as error:
        raise StoreError(f"Cannot list {directory}: {error.strerror}.") from error
