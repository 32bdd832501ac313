"""A store in an S3, Google Cloud Storage or Azure bucket.

An object store has no directory rename. A commit uploads its data files under a unique prefix in `data/`,
then creates the entry's record with a conditional put, which exactly one of several writers wins.

Every command lists the records it needs. Their content comes from a local cache or from the bucket's record
index, and is used only if its ETag equals the listed one, so neither of them can be stale.
"""

import errno
import os
import random
import re
import shutil
import threading
import time
import zlib
from collections.abc import Buffer, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, override
from urllib.parse import urlsplit

import msgspec
import obstore.store
from obstore.exceptions import AlreadyExistsError, BaseError, PermissionDeniedError, UnauthenticatedError
lazy import botocore.exceptions
lazy import botocore.session
lazy import platformdirs
lazy from obstore import ObjectMeta, PutResult

from evaldash.backends.base import ABANDONED_WRITE_AGE_SECONDS, StorageBackend, StoreUnavailableError
from evaldash.backends.local import create_staging_directory
from evaldash.errors import InputError, StoreError
from evaldash.model.files import build_slug

MAX_CONCURRENT_REQUESTS = 32
# A failed request is retried with exponential backoff, until either limit is reached.
MAX_ATTEMPTS = 5
RETRY_TIMEOUT_SECONDS = 10.0
INITIAL_BACKOFF_SECONDS = 0.25
CONNECT_TIMEOUT_SECONDS = 3.0
# How long a server may send nothing. The time that an upload takes counts too, so its limit is longer.
READ_TIMEOUT_SECONDS = 10.0
UPLOAD_TIMEOUT_SECONDS = 120.0
# A writer updates the record index once it lacks this many records, which one batch of requests can fetch.
MAX_UNINDEXED_RECORDS = MAX_CONCURRENT_REQUESTS
# Above this many unknown sizes, listing `data/` takes fewer round trips than a request per file.
MAX_SIZE_REQUESTS = 4 * MAX_CONCURRENT_REQUESTS

DATA_PREFIX = "data/"
INDEX_KEY = "cache/records.index"
PROBE_KEY = ".conditional-put-probe"

_RUNS_PREFIX = "runs/"
_RECORD_SUFFIX = ".json"
# The object metadata that identifies the call that created an object.
_WRITER_ATTRIBUTE = "writer"
_DATA_PREFIX_PATTERN = re.compile(r"data/(?P<entry>[^/\"]+/[^/\"]+/[^/\"]+)/[0-9a-f]{32}")
# botocore refreshes temporary credentials at least 10 minutes before they expire.
_AWS_CREDENTIALS_LIFETIME = timedelta(minutes=9)


class StoredObject(NamedTuple):
    """An object's content and metadata. `writer_id` is None unless `Bucket.create_object` wrote it."""

    content: bytes
    etag: str
    writer_id: str | None


class Bucket:
    """The objects under a URL's prefix. A request that fails raises `StoreUnavailableError`.

    Args:
        url: `SCHEME://BUCKET/PREFIX`. No credentials are looked up until the first request.
    """

    def __init__(self, url: str) -> None:
        self.url = _normalize_url(url)

    def list_objects(self, prefix: str = "") -> list[ObjectMeta]:
        """Return the metadata of every object whose key starts with `prefix`."""
        directory, _, name_prefix = prefix.rpartition("/")

        def list_matching_objects() -> list[ObjectMeta]:
            # obstore matches only whole path segments, so a partial name is passed as the offset.
            pages = self._client.list(directory, offset=prefix if name_prefix else None)
            objects = (metadata for page in pages for metadata in page)
            return list(takewhile(lambda metadata: metadata["path"].startswith(prefix), objects))

        return self._send_request("list", list_matching_objects)

    def list_root_names(self) -> list[str]:
        """Return the first path segment of every key."""
        listing = self._send_request("list", self._client.list_with_delimiter)
        return [*listing["common_prefixes"], *(metadata["path"] for metadata in listing["objects"])]

    def get_object(self, key: str) -> StoredObject | None:
        """Return the object `key`, or None if it does not exist."""

        def download_object() -> StoredObject | None:
            try:
                response = self._client.get(key)
            except FileNotFoundError:
                return None
            etag = _get_etag(response.meta)
            writer_id = response.attributes.get(_WRITER_ATTRIBUTE)
            return StoredObject(bytes(response.bytes()), etag, writer_id)

        return self._send_request("read", download_object)

    def get_size(self, key: str) -> int | None:
        """Return the size of the object `key` in bytes, or None if it does not exist."""

        def request_size() -> int | None:
            try:
                return self._client.head(key)["size"]
            except FileNotFoundError:
                return None

        return self._send_request("read", request_size)

    def put_object(self, key: str, content: Buffer | Path) -> None:
        """Create or overwrite the object `key` with `content`, which may be the path of a local file."""
        payload = content if isinstance(content, Path) else memoryview(content).cast("B")  # Arrow's is signed
        self._send_request("write to", lambda: self._upload_client.put(key, payload))

    def create_object(self, key: str, content: bytes) -> str | None:
        """Create the object `key` with `content` and return its ETag, or None if another created it."""
        writer_id = os.urandom(16).hex()

        def put_if_absent() -> str | None:
            try:
                result = self._client.put(
                    key, content, mode="create", attributes={_WRITER_ATTRIBUTE: writer_id}
                )
            except AlreadyExistsError:
                # An earlier attempt of this call may have succeeded, and only its response been lost.
                existing = self.get_object(key)
                if existing is None:
                    raise  # S3 also reports a conflict with a put that is still in progress, and may fail
                is_created = existing.content == content and existing.writer_id in (writer_id, None)
                return existing.etag if is_created else None
            return _get_etag(result)

        return self._send_request("write to", put_if_absent)

    def require_conditional_puts(self) -> None:
        """Raise `StoreError` if the server lets a conditional put overwrite an object."""

        def is_put_rejected() -> bool:
            try:
                self._client.put(PROBE_KEY, b"", mode="create")
            except AlreadyExistsError:
                return True
            return False

        # The first put succeeds on any server if the probe object does not exist yet.
        if not any(self._send_request("write to", is_put_rejected) for _ in range(2)):
            raise StoreError(
                f"Cannot write to {self.url}: its server ignores conditional puts (If-None-Match), so "
                "concurrent writers would overwrite each other's runs. Upgrade the server or use another."
            )

    def delete_objects(self, keys: Sequence[str]) -> None:
        """Delete those of `keys` that exist."""

        def delete_object(key: str) -> None:
            with suppress(FileNotFoundError):
                self._client.delete(key)

        map_concurrently(lambda key: self._send_request("delete from", partial(delete_object, key)), keys)

    @cached_property
    def _client(self) -> obstore.store.ObjectStore:
        return self._create_client(READ_TIMEOUT_SECONDS)

    @cached_property
    def _upload_client(self) -> obstore.store.ObjectStore:
        return self._create_client(UPLOAD_TIMEOUT_SECONDS)

    @cached_property
    def _provider_options(self) -> dict[str, Any]:
        return load_aws_options(self.url) if self.url.startswith("s3:") else {}

    def _create_client(self, read_timeout_seconds: float) -> obstore.store.ObjectStore:
        client_options: Any = {
            "allow_http": True,  # takes effect only if the user configures an `http://` endpoint
            "connect_timeout": timedelta(seconds=CONNECT_TIMEOUT_SECONDS),
            "read_timeout": timedelta(seconds=read_timeout_seconds),
            "timeout": timedelta(hours=1),
        }
        try:
            if self.url.startswith("s3:") and (ca_bundle := os.environ.get("AWS_CA_BUNDLE")):
                client_options["root_certificate"] = Path(ca_bundle).read_bytes()
            client: obstore.store.ObjectStore = obstore.store.from_url(
                self.url,
                client_options=client_options,
                retry_config={"max_retries": 0},  # obstore would not retry a conditional put or a listing
                **self._provider_options,
            )
        except (BaseError, OSError, ValueError) as error:
            raise StoreUnavailableError(f"Cannot open {self.url}: {_summarize_error(error)}.") from error
        return client

    def _send_request[T](self, action: str, request: Callable[[], T]) -> T:
        """Return `request()`, with retries. `action` is the verb for the error message."""
        deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
        attempt_count = 0
        while True:
            try:
                return request()
            except (BaseError, OSError) as error:
                attempt_count += 1
                is_permanent = isinstance(error, PermissionDeniedError | UnauthenticatedError | OSError)
                if is_permanent or attempt_count == MAX_ATTEMPTS or time.monotonic() > deadline:
                    message = f"Cannot {action} {self.url}: {_summarize_error(error)}."
                    raise StoreUnavailableError(message) from error
            if attempt_count > 1:  # the first failure is usually an idle connection that the server closed
                time.sleep(INITIAL_BACKOFF_SECONDS * 2 ** (attempt_count - 2) * random.uniform(0.5, 1))


class _Metadata(msgspec.Struct):
    """The serialized form of both the local metadata cache and the bucket's record index.

    Attributes:
        records: The ETag and the content of each record, by key.
        sizes: The size in bytes of each data file, by key.
        indexed_count: The number of records in the bucket's index when it was last read or written.
    """

    records: dict[str, tuple[str, bytes]] = {}
    sizes: dict[str, int] = {}
    indexed_count: int = 0


class BucketBackend(StorageBackend):
    """A prefix in a bucket whose server supports conditional puts, read through a local cache."""

    schemes = ("s3", "gs", "az")
    is_remote = True

    def __init__(self, url: str) -> None:
        self._bucket = Bucket(url)
        super().__init__(self._bucket.url)
        cache_root = os.environ.get("EVALDASH_CACHE_DIR") or platformdirs.user_cache_dir("evaldash")
        self.local_directory = Path(cache_root).expanduser().absolute() / build_slug(self.location)
        self._metadata_path = self.local_directory / "metadata"
        self._objects_directory = self.local_directory / "objects"
        self._metadata = _Metadata()
        with suppress(OSError):
            self._metadata = _decode_metadata(self._metadata_path.read_bytes())
        # The ETag that the server last reported for each record.
        self._current_etags: dict[str, str] = {}
        self._may_read_index = True
        self._has_listed_runs = False
        self._has_probed = False
        self._probe_lock = threading.Lock()
        self._index_lock = threading.Lock()

    @override
    def initialize(self, marker_key: str, content: bytes) -> None:
        if marker_key in self._current_etags or self.get_version(marker_key) is not None:
            return
        self._reject_unrelated_files(self._bucket.list_root_names(), marker_key)
        self._require_conditional_puts()
        self._bucket.create_object(marker_key, content)

    @override
    def list_entries(self, prefix: str) -> frozenset[str]:
        objects = [metadata for metadata in self._bucket.list_objects(prefix) if _is_in_entry(metadata)]
        etags = {
            metadata["path"]: _get_etag(metadata) for metadata in objects if _is_record(metadata["path"])
        }
        self._current_etags.update(etags)
        for key in self._current_etags.copy().keys() - etags.keys():
            if key.startswith(prefix):
                self._current_etags.pop(key, None)
        self._has_listed_runs |= prefix == _RUNS_PREFIX
        return frozenset(metadata["path"].rpartition("/")[0] for metadata in objects)

    @override
    def read_bytes(self, key: str) -> bytes:
        if _is_record(key):
            content = self._get_cached_record(key)
        else:
            try:
                content = self._build_cache_path(key).read_bytes()
            except OSError:
                content = None
        if content is not None:
            return content
        stored_object = self._download_into_cache(key)
        if stored_object is None:
            raise FileNotFoundError(errno.ENOENT, "No such object", f"{self.location}/{key}")
        return stored_object.content

    @override
    def get_size(self, key: str) -> int | None:
        if (record := self._get_cached_record(key)) is not None:
            return len(record)
        size = self._metadata.sizes.get(key)
        if size is None:
            size = self._bucket.get_size(key)
            if size is not None and not _is_record(key):
                self._metadata.sizes[key] = size
        return size

    @override
    def get_version(self, key: str) -> tuple[str, str | None] | None:
        stored_object = self._download_into_cache(key)
        # An ETag alone is a hash of the content, which is equal for every store's marker.
        return None if stored_object is None else (stored_object.etag, stored_object.writer_id)

    @override
    def get_local_paths(self, keys: Sequence[str]) -> list[str]:
        self.prefetch_keys(keys)
        return [str(self._build_cache_path(key)) for key in keys]

    @override
    def allocate_data_prefix(self, entry: str) -> str:
        return f"{DATA_PREFIX}{entry}/{os.urandom(16).hex()}"

    @override
    def commit_entry(self, record_key: str, record: bytes, data_files: Mapping[str, Buffer]) -> bool:
        start_time = time.time()
        uploads: list[Callable[[], None]] = [
            partial(self._bucket.put_object, key, content) for key, content in data_files.items()
        ]
        map_concurrently(lambda request: request(), [self._require_conditional_puts, *uploads])
        if time.time() - start_time > ABANDONED_WRITE_AGE_SECONDS / 2:
            raise StoreError(
                f"Cannot write to {self.location}: the upload took so long that `check` may delete its files."
            )
        # If this raises, the record may exist or may yet be created, so the data files have to stay.
        etag = self._bucket.create_object(record_key, record)
        if etag is None:
            with suppress(StoreUnavailableError):  # a writer needs no permission to delete
                self._bucket.delete_objects(list(data_files))
            return False
        self._cache_record(record_key, etag, record)
        # Only a writer updates the index, so that reading a store never changes it.
        if self._has_listed_runs:
            with suppress(StoreUnavailableError):  # without an index, reading is only slower
                self._update_index()
        return True

    @override
    def delete_keys(self, keys: Iterable[str]) -> int:
        keys = list(keys)
        sizes = map_concurrently(self._bucket.get_size, keys)
        existing_keys = [key for key, size in zip(keys, sizes, strict=True) if size is not None]
        self._bucket.delete_objects(existing_keys)
        self.evict_keys(keys)
        self._save_metadata()
        return len(existing_keys)

    @override
    def delete_abandoned_writes(self) -> int:
        # Data is listed before records, so that the record of a write that finishes meanwhile is seen.
        objects_by_prefix: dict[str, list[ObjectMeta]] = {}
        for metadata in self._bucket.list_objects(DATA_PREFIX):
            objects_by_prefix.setdefault(metadata["path"].rpartition("/")[0], []).append(metadata)
        areas = {data_prefix.split("/")[1] for data_prefix in objects_by_prefix if "/" in data_prefix}
        prefixes_by_entry = self._read_data_references(areas)
        referenced_prefixes = set().union(*prefixes_by_entry.values())
        cutoff_time = datetime.now(UTC) - timedelta(seconds=ABANDONED_WRITE_AGE_SECONDS)
        deleted_count = 0
        for data_prefix, objects in objects_by_prefix.items():
            prefix_match = _DATA_PREFIX_PATTERN.fullmatch(data_prefix)
            if prefix_match is None or data_prefix in referenced_prefixes:
                continue
            if prefix_match["entry"] in prefixes_by_entry:
                # Another write has won the entry, unless the record is corrupt and names no existing data.
                is_abandoned = any(
                    prefix in objects_by_prefix for prefix in prefixes_by_entry[prefix_match["entry"]]
                )
            else:
                is_abandoned = all(metadata["last_modified"] < cutoff_time for metadata in objects)
            if is_abandoned:
                with suppress(StoreUnavailableError):  # `check` also works with read-only credentials
                    self._bucket.delete_objects([metadata["path"] for metadata in objects])
                    deleted_count += 1
        return deleted_count

    @override
    def prefetch_keys(self, keys: Iterable[str]) -> None:
        missing_keys = [key for key in keys if not self._is_cached(key)]
        if not missing_keys:
            return
        if self._may_read_index and sum(map(_is_record, missing_keys)) > MAX_UNINDEXED_RECORDS:
            self._read_index()
        map_concurrently(self._download_into_cache, [key for key in missing_keys if not self._is_cached(key)])
        self._save_metadata()

    @override
    def prefetch_sizes(self, keys: Iterable[str]) -> None:
        sizes = self._metadata.sizes
        missing_keys = [key for key in keys if key not in sizes]
        if not missing_keys:
            return
        if len(missing_keys) > MAX_SIZE_REQUESTS:
            objects = self._bucket.list_objects(DATA_PREFIX)
            sizes.update({metadata["path"]: metadata["size"] for metadata in objects})
        map_concurrently(self.get_size, [key for key in missing_keys if key not in sizes])
        self._save_metadata()

    @override
    def evict_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._metadata.records.pop(key, None)
            self._metadata.sizes.pop(key, None)
            with suppress(OSError):
                self._build_cache_path(key).unlink()

    @override
    def clear_cache(self) -> None:
        self._metadata = _Metadata()
        self._may_read_index = False
        shutil.rmtree(self.local_directory, ignore_errors=True)

    def _require_conditional_puts(self) -> None:
        with self._probe_lock:
            if not self._has_probed:
                self._bucket.require_conditional_puts()
                self._has_probed = True

    def _read_data_references(self, areas: set[str]) -> dict[str, set[str]]:
        """Return the data prefixes that the record of each entry in `areas` names, by entry."""
        prefixes_by_entry: dict[str, set[str]] = {
            entry: set() for area in areas for entry in self.list_entries(f"{area}/")
        }
        record_keys = [
            key for key in self._current_etags.copy() if key.rpartition("/")[0] in prefixes_by_entry
        ]
        self.prefetch_keys(record_keys)
        for key in record_keys:
            prefix_matches = _DATA_PREFIX_PATTERN.finditer(self.read_bytes(key).decode(errors="replace"))
            prefixes_by_entry[key.rpartition("/")[0]] |= {prefix_match[0] for prefix_match in prefix_matches}
        return prefixes_by_entry

    def _read_index(self) -> None:
        index_object = self._bucket.get_object(INDEX_KEY)
        index = _decode_metadata(index_object.content if index_object else b"")
        self._metadata.indexed_count = len(index.records)
        for key, (etag, content) in index.records.items():
            if etag == self._current_etags.get(key):
                self._metadata.records[key] = (etag, content)

    def _update_index(self) -> None:
        """Write the known run records to the bucket's index, if it lacks too many of them."""
        with self._index_lock:
            record_keys = [key for key in self._current_etags.copy() if key.startswith(_RUNS_PREFIX)]
            if abs(len(record_keys) - self._metadata.indexed_count) < MAX_UNINDEXED_RECORDS:
                return
            self.prefetch_keys(record_keys)
            cached_records = self._metadata.records.copy()
            records = {key: cached_records[key] for key in record_keys if key in cached_records}
            self._bucket.put_object(INDEX_KEY, _encode_metadata(_Metadata(records=records)))
            self._metadata.indexed_count = len(records)
            self._save_metadata()

    def _cache_record(self, key: str, etag: str, content: bytes) -> None:
        self._metadata.records[key] = (etag, content)
        self._current_etags[key] = etag

    def _is_cached(self, key: str) -> bool:
        if _is_record(key):
            return self._get_cached_record(key) is not None
        return os.path.exists(self._build_cache_path(key))  # noqa: PTH110 - false if the cache is unreadable

    def _get_cached_record(self, key: str) -> bytes | None:
        etag, content = self._metadata.records.get(key, ("", None))
        return content if etag and etag == self._current_etags.get(key) else None

    def _download_into_cache(self, key: str) -> StoredObject | None:
        stored_object = self._bucket.get_object(key)
        if stored_object is None:
            self._current_etags.pop(key, None)
        elif _is_record(key):
            self._cache_record(key, stored_object.etag, stored_object.content)
        else:
            self._metadata.sizes[key] = len(stored_object.content)
            self._write_cache_file(self._build_cache_path(key), stored_object.content)
        return stored_object

    def _build_cache_path(self, key: str) -> Path:
        return self._objects_directory / f"{build_slug(key)}.parquet"

    def _save_metadata(self) -> None:
        self._write_cache_file(self._metadata_path, _encode_metadata(self._metadata))

    def _write_cache_file(self, path: Path, content: bytes) -> None:
        """Write `content` to `path` atomically, or do nothing if the cache is not writable."""
        with suppress(OSError, StoreError):
            # Other users of this machine may lack the bucket's credentials.
            self.local_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            with create_staging_directory(self.local_directory) as staging_directory:
                staged_path = staging_directory / path.name
                staged_path.write_bytes(content)
                staged_path.replace(path)


def map_concurrently[T, R](request: Callable[[T], R], arguments: Sequence[T]) -> list[R]:
    """Return `request(argument)` for each of `arguments`. An error cancels the calls that are pending."""
    if len(arguments) < 2:
        return list(map(request, arguments))
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        return list(pool.map(request, arguments))


def load_aws_options(url: str) -> dict[str, Any]:
    """Return obstore's options for the credentials, region and endpoint that the AWS CLI would use.

    obstore reads the environment but no profile. botocore reads both, but is slow to import.

    Args:
        url: The bucket's URL, for error messages.
    """
    environment = {name for name, value in os.environ.items() if value}
    has_endpoint = not environment.isdisjoint({"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT"})
    has_region = not environment.isdisjoint({"AWS_REGION", "AWS_DEFAULT_REGION"})
    has_keys = "AWS_ACCESS_KEY_ID" in environment
    if "AWS_PROFILE" not in environment and has_keys and (has_endpoint or has_region):
        return {}
    try:
        session = botocore.session.Session()
        profile = session.get_scoped_config()
        credentials = session.get_credentials()
        if credentials is None:
            raise botocore.exceptions.NoCredentialsError
        credentials.get_frozen_credentials()  # reports an expired login here, with its own message
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
        raise StoreUnavailableError(
            f"Cannot open {url}: {str(error).rstrip('.')}. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY."
        ) from error

    def get_credentials() -> dict[str, Any]:
        frozen_credentials = credentials.get_frozen_credentials()
        return {
            "access_key_id": frozen_credentials.access_key,
            "secret_access_key": frozen_credentials.secret_key,
            "token": frozen_credentials.token,
            "expires_at": datetime.now(UTC) + _AWS_CREDENTIALS_LIFETIME,
        }

    options: dict[str, Any] = {"credential_provider": get_credentials}
    if not has_region and "region" in profile:
        options["region"] = profile["region"]
    if not has_endpoint and "endpoint_url" in profile:
        options["endpoint"] = profile["endpoint_url"]
    return options


def _normalize_url(url: str) -> str:
    """Return `url` with a lowercase scheme and no trailing slash, or raise `InputError` if it is invalid."""
    scheme, _, path = url.partition("://")
    scheme = scheme.lower()
    if scheme not in BucketBackend.schemes:
        raise InputError(f"{scheme}:// URLs are not supported. Use s3://, gs:// or az://.")
    bucket_name, *segments = path.rstrip("/").split("/")
    is_valid_prefix = "?" not in path and "#" not in path and not {"", ".", ".."}.intersection(segments)
    if not re.fullmatch(r"[\w.-]+", bucket_name, re.ASCII) or not is_valid_prefix:
        # The URL is not quoted, because it may contain a password or a signature.
        raise InputError(
            f"Invalid {scheme}:// URL: expected {scheme}://BUCKET/PREFIX, without credentials, a port, a "
            "query, or an empty or relative path segment. Credentials come from the environment."
        )
    return "/".join([f"{scheme}://{bucket_name}", *segments])


def _summarize_error(error: Exception) -> str:
    """Return obstore's multi-line `error` as one line, without query strings, which can hold signatures."""
    description, _, debug_output = str(error).partition("\n\nDebug source:")
    first_line = re.sub(r"\?\S*", "", description.partition("\n")[0])
    url_match = re.search(r"https?://\S+", first_line)
    if url_match is None:
        return first_line.rstrip(".")
    host = urlsplit(url_match[0]).netloc.rpartition("@")[2]
    if status_match := re.search(r"status code: (\d+[^:]*)", first_line):
        code_match = re.search(r"<Code>(\w+)</Code>", description)
        return f"{host} returned {status_match[1]}" + (f" ({code_match[1]})" if code_match else "")
    # The innermost cause, such as "Connection refused", is only in the debug output.
    causes = re.findall(r'message: "([^"]+)"|(TimedOut|InvalidCertificate)', debug_output)
    cause = "".join(causes[-1]) if causes else first_line.rpartition(" - ")[2]
    return f"the request to {host} failed ({cause})"


def _get_etag(metadata: ObjectMeta | PutResult) -> str:
    """Return the object's ETag, which Azure quotes in a header but not in a listing."""
    return (metadata["e_tag"] or "").strip('"')


def _is_record(key: str) -> bool:
    return key.endswith(_RECORD_SUFFIX)


def _is_in_entry(metadata: ObjectMeta) -> bool:
    """Return whether the object's key is `AREA/GROUP/NAME/FILE`."""
    return metadata["path"].count("/") == 3


def _encode_metadata(metadata: _Metadata) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(metadata), level=1)


def _decode_metadata(content: bytes) -> _Metadata:
    """Return the metadata in `content`, or empty metadata if it fails zlib's checksum."""
    try:
        return msgspec.msgpack.decode(zlib.decompress(content), type=_Metadata)
    except zlib.error, msgspec.DecodeError:
        return _Metadata()
