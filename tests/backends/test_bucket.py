"""The bucket backend: URLs, credentials, the cache, and requests that fail."""

import base64
import os
import re
import stat
from pathlib import Path
from urllib.parse import unquote

import pytest

from evaldash.backends import bucket, open_backend
from evaldash.backends.base import StoreUnavailableError
from evaldash.backends.bucket import Bucket
from evaldash.errors import InputError, StoreError
from tests.backends.helpers import commit_with_data, delete_bucket_cache, list_keys
from tests.backends.servers import ACCESS_KEY, SECRET_KEY, find_free_port

ENTRY = "runs/a/x.1"
RECORD_KEY = f"{ENTRY}/run.json"


@pytest.fixture(autouse=True)
def _shorten_backoff(monkeypatch):
    monkeypatch.setattr(bucket, "INITIAL_BACKOFF_SECONDS", 0.001)


def commit_run(backend, content=b"content"):
    return commit_with_data(backend, ENTRY, content)


def read_data(url):
    backend = open_backend(url)
    return backend.read_bytes(backend.read_bytes(RECORD_KEY).decode())


def read_records(url):
    backend = open_backend(url)
    keys = sorted(f"{entry}/run.json" for entry in backend.list_entries("runs/"))
    backend.prefetch_keys(keys)
    return [backend.read_bytes(key) for key in keys]


def fail_first_attempts(proxy, fault, pattern=""):
    """Inject `fault` into the first of each set of identical requests whose head matches `pattern`."""
    seen_requests = set()

    def select_fault(request):
        identity = (request.method, request.target)
        if identity in seen_requests or not re.search(pattern, request.head.decode()):
            return None
        seen_requests.add(identity)
        return fault

    proxy.select_fault = select_fault


class TestUrls:
    @pytest.fixture(autouse=True)
    def _use_closed_port(self, set_endpoint):
        set_endpoint(find_free_port())

    def test_equivalent_urls_share_a_cache(self):
        backends = [open_backend(url) for url in ("s3://evals/a b/c", "S3://evals/a b/c/")]
        assert {backend.location for backend in backends} == {"s3://evals/a b/c"}
        assert backends[0].local_directory == backends[1].local_directory
        assert backends[0].local_directory != open_backend("s3://evals/a b").local_directory

    @pytest.mark.parametrize(
        "path",
        ["", "/a", "user:hunter2@evals/a", "evals/a?sig=hunter2", "evals/a#b", "evals//a", "evals/../a"],
    )
    def test_an_invalid_url_is_rejected_without_being_printed(self, path):
        with pytest.raises(InputError) as raised:
            open_backend(f"s3://{path}")
        assert "hunter2" not in str(raised.value)


class TestCredentials:
    @pytest.fixture
    def profile(self, bucket_url, tmp_path, monkeypatch):
        """The profile `team`, which has the keys that the environment no longer has."""
        config_path = tmp_path / "aws-config"
        config_path.write_text(
            f"[profile team]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
            f"region = eu-west-1\nendpoint_url = {os.environ['AWS_ENDPOINT_URL']}/from-profile\n"
        )
        monkeypatch.setenv("AWS_CONFIG_FILE", str(config_path))
        monkeypatch.setenv("AWS_PROFILE", "team")
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def test_a_profile_provides_the_keys(self, bucket_url, profile):
        assert commit_run(open_backend(bucket_url))
        assert read_data(bucket_url) == b"content"

    def test_a_profile_provides_the_region_and_endpoint_that_the_environment_lacks(
        self, bucket_url, profile, monkeypatch
    ):
        assert bucket.load_aws_options(bucket_url).keys() == {"credential_provider"}
        monkeypatch.delenv("AWS_REGION")
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        options = bucket.load_aws_options(bucket_url)
        assert options["region"] == "eu-west-1"
        assert options["endpoint"].endswith("/from-profile")

    @pytest.mark.parametrize(
        ("scheme", "expected_headers"),
        [
            ("gs", [b"authorization: Bearer dummy", b"x-goog-if-generation-match: 0"]),
            ("az", [b"authorization: SharedKey dummy:", b"if-none-match: *"]),
        ],
    )
    def test_other_providers_send_their_credentials_and_a_conditional_put(
        self, proxy, tmp_path, monkeypatch, scheme, expected_headers
    ):
        endpoint = f"http://127.0.0.1:{proxy.port}"
        monkeypatch.setenv("HOME", str(tmp_path))  # hides a gcloud login
        monkeypatch.setenv("GOOGLE_BASE_URL", endpoint)
        monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "dummy")
        monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", endpoint)
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "dummy")
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", base64.b64encode(b"dummy").decode())
        proxy.select_fault = lambda request: 403
        with pytest.raises(StoreUnavailableError, match="403"):
            open_backend(f"{scheme}://evals/team").commit_entry(RECORD_KEY, b"{}", {})
        (request,) = proxy.requests
        assert unquote(request.target) == f"/evals/team/{bucket.PROBE_KEY}"
        assert [header for header in expected_headers if header not in request.head] == []

    def test_an_unknown_profile_is_named(self, bucket_url, monkeypatch):
        monkeypatch.setenv("AWS_PROFILE", "misspelled")
        with pytest.raises(StoreUnavailableError, match="misspelled"):
            open_backend(bucket_url).list_entries("runs/")

    def test_a_wrong_key_is_an_error_and_not_a_missing_object(self, bucket_url, monkeypatch):
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-but-wrong")
        with pytest.raises(StoreUnavailableError, match=r"403.*SignatureDoesNotMatch"):
            open_backend(bucket_url).read_bytes(RECORD_KEY)

    def test_a_missing_bucket_is_an_error_and_not_an_empty_store(self, bucket_url):
        backend = open_backend("s3://missing-bucket/evals")
        with pytest.raises(StoreUnavailableError, match="NoSuchBucket"):
            backend.list_entries("runs/")
        with pytest.raises(StoreUnavailableError, match="NoSuchBucket"):
            commit_run(backend)


class TestFaults:
    @pytest.mark.parametrize("fault", ["drop_request", "drop_response", "truncate_response", 503])
    def test_every_request_is_retried(self, bucket_url, proxy, fault):
        fail_first_attempts(proxy, fault)
        backend = open_backend(bucket_url)
        backend.initialize("store.json", b"{}")
        assert commit_run(backend, b"first")
        fail_first_attempts(proxy, fault)
        assert not commit_run(open_backend(bucket_url), b"second")
        fail_first_attempts(proxy, fault)
        assert backend.list_entries("runs/") == {ENTRY}
        assert read_data(bucket_url) == b"first"
        assert len(list_keys(bucket_url, "data/")) == 1

    def test_a_conflict_with_a_put_that_then_fails_is_retried(self, bucket_url, proxy):
        fail_first_attempts(proxy, 409, pattern=r"PUT .*run\.json")
        assert commit_run(open_backend(bucket_url))
        assert read_data(bucket_url) == b"content"

    def test_a_commit_whose_outcome_is_unknown_keeps_its_data(self, bucket_url, proxy):
        proxy.select_fault = lambda request: "drop_response" if "run.json" in request.target else None
        with pytest.raises(StoreUnavailableError):
            commit_run(open_backend(bucket_url))
        proxy.select_fault = lambda request: None
        assert read_data(bucket_url) == b"content"

    def test_a_failed_upload_commits_nothing(self, bucket_url, proxy):
        proxy.select_fault = lambda request: 500 if "scores.parquet" in request.target else None
        with pytest.raises(StoreUnavailableError, match="500"):
            commit_run(open_backend(bucket_url))
        assert sum("scores.parquet" in request.target for request in proxy.requests) == bucket.MAX_ATTEMPTS
        assert list_keys(bucket_url, "runs/") == []

    def test_a_server_that_never_responds_times_out(self, bucket_url, proxy, monkeypatch):
        monkeypatch.setattr(bucket, "READ_TIMEOUT_SECONDS", 0.2)
        monkeypatch.setattr(bucket, "RETRY_TIMEOUT_SECONDS", 0.1)
        proxy.select_fault = lambda request: "hang"
        with pytest.raises(StoreUnavailableError, match="TimedOut"):
            open_backend(bucket_url).list_entries("runs/")
        assert len(proxy.requests) <= 1

    def test_a_server_that_is_down_is_named_in_one_line(self, set_endpoint):
        port = find_free_port()
        set_endpoint(port)
        with pytest.raises(StoreUnavailableError, match=rf"^.*s3://evals/a.*127.0.0.1:{port}.*refused.*$"):
            open_backend("s3://evals/a").list_entries("runs/")

    def test_a_server_that_ignores_conditional_puts_gets_no_record(self, bucket_url, proxy):
        proxy.select_fault = lambda request: "ignore_condition"
        with pytest.raises(StoreError, match="conditional puts"):
            open_backend(bucket_url).initialize("store.json", b"{}")
        with pytest.raises(StoreError, match="conditional puts"):
            open_backend(bucket_url).commit_entry(RECORD_KEY, b"{}", {})
        assert list_keys(bucket_url) == [bucket.PROBE_KEY]


class TestAbandonedWrites:
    def upload_without_record(self, url):
        Bucket(url).put_object(f"{open_backend(url).allocate_data_prefix(ENTRY)}/scores.parquet", b"orphan")

    def test_uncommitted_data_is_deleted_only_when_it_is_old(self, bucket_url, monkeypatch):
        self.upload_without_record(bucket_url)
        Bucket(bucket_url).put_object("data/notes.txt", b"not written by a commit")
        assert open_backend(bucket_url).delete_abandoned_writes() == 0
        monkeypatch.setattr(bucket, "ABANDONED_WRITE_AGE_SECONDS", -60)
        assert open_backend(bucket_url).delete_abandoned_writes() == 1
        assert list_keys(bucket_url, "data/") == ["data/notes.txt"]

    def test_data_that_lost_its_entry_is_deleted_immediately(self, bucket_url):
        self.upload_without_record(bucket_url)
        commit_run(open_backend(bucket_url))
        assert open_backend(bucket_url).delete_abandoned_writes() == 1
        assert read_data(bucket_url) == b"content"

    @pytest.mark.parametrize("area", ["runs", "other"])
    def test_committed_data_is_kept_however_old(self, bucket_url, monkeypatch, area):
        commit_with_data(open_backend(bucket_url), f"{area}/a/x.1", b"content")
        monkeypatch.setattr(bucket, "ABANDONED_WRITE_AGE_SECONDS", -60)
        assert open_backend(bucket_url).delete_abandoned_writes() == 0

    def test_the_data_of_a_corrupt_record_is_kept(self, bucket_url, monkeypatch):
        commit_run(open_backend(bucket_url))
        Bucket(bucket_url).put_object(RECORD_KEY, f"data/{ENTRY}/{'0' * 32}".encode())
        monkeypatch.setattr(bucket, "ABANDONED_WRITE_AGE_SECONDS", -60)
        assert open_backend(bucket_url).delete_abandoned_writes() == 0

    def test_a_writer_does_not_commit_data_that_may_have_been_deleted(self, bucket_url, monkeypatch):
        monkeypatch.setattr(bucket, "ABANDONED_WRITE_AGE_SECONDS", 0)
        with pytest.raises(StoreError):
            commit_run(open_backend(bucket_url))
        assert list_keys(bucket_url, "runs/") == []


class TestRecordCache:
    @pytest.fixture
    def records(self, bucket_url, proxy, monkeypatch):
        """The content of six records, of which the bucket's index holds the first five."""
        monkeypatch.setattr(bucket, "MAX_UNINDEXED_RECORDS", 3)
        backend = open_backend(bucket_url)
        records = [f"record {number}".encode() for number in range(6)]
        for number, record in enumerate(records):
            if number == 4:
                backend.list_entries("runs/")
            backend.commit_entry(f"runs/a/x{number}.1/run.json", record, {})
        delete_bucket_cache()
        proxy.requests.clear()
        return records

    def test_a_cold_reader_uses_the_index_and_a_warm_one_only_lists(self, bucket_url, proxy, records):
        assert read_records(bucket_url) == records
        assert [request.method for request in proxy.requests] == ["GET"] * 3
        assert read_records(bucket_url) == records
        assert len(proxy.requests) == 4

    def test_neither_the_cache_nor_the_index_hides_a_changed_record(self, bucket_url, records):
        read_records(bucket_url)
        Bucket(bucket_url).put_object("runs/a/x0.1/run.json", b"changed")
        assert read_records(bucket_url) == [b"changed", *records[1:]]
        delete_bucket_cache()
        assert read_records(bucket_url) == [b"changed", *records[1:]]

    def test_a_corrupt_cache_and_index_are_ignored(self, bucket_url, records):
        read_records(bucket_url)
        (open_backend(bucket_url).local_directory / "metadata").write_bytes(b"corrupt")
        Bucket(bucket_url).put_object(bucket.INDEX_KEY, b"corrupt")
        assert read_records(bucket_url) == records

    def test_only_its_owner_can_read_the_cache(self, bucket_url, records):
        read_records(bucket_url)
        cache_directory = Path(open_backend(bucket_url).local_directory)
        assert stat.S_IMODE(cache_directory.stat().st_mode) == 0o700


def test_a_prefix_with_other_objects_does_not_become_a_store(bucket_url):
    Bucket(bucket_url).put_object("photos/cat.jpg", b"")
    with pytest.raises(StoreError, match="photos"):
        open_backend(bucket_url).initialize("store.json", b"{}")
    assert list_keys(bucket_url) == ["photos/cat.jpg"]
