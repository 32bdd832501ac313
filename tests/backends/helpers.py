"""Writing to a backend, and changing its files without it."""

import os
import shutil
from pathlib import Path

from evaldash.backends import is_url
from evaldash.backends.bucket import Bucket


def commit_with_data(backend, entry, content):
    """Commit `entry` with a data file that holds `content`, and with that file's key as the record."""
    data_key = f"{backend.allocate_data_prefix(entry)}/scores.parquet"
    return backend.commit_entry(f"{entry}/run.json", data_key.encode(), {data_key: content})


def list_keys(location, prefix=""):
    if is_url(location):
        return [metadata["path"] for metadata in Bucket(location).list_objects(prefix)]
    keys = (path.relative_to(location).as_posix() for path in Path(location).rglob("*") if path.is_file())
    return sorted(key for key in keys if key.startswith(prefix))


def read_key(location, key):
    return Bucket(location).get_object(key).content if is_url(location) else Path(location, key).read_bytes()


def write_key(location, key, content):
    if is_url(location):
        Bucket(location).put_object(key, content)
    else:
        Path(location, key).parent.mkdir(parents=True, exist_ok=True)
        Path(location, key).write_bytes(content)


def delete_bucket_cache():
    """Make this machine one that has never read any bucket."""
    if cache_directory := os.environ.get("EVALDASH_CACHE_DIR"):
        shutil.rmtree(cache_directory, ignore_errors=True)
