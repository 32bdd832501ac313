"""Fixtures for stores in a bucket. They always set dummy credentials and a loopback endpoint."""

import os
import shutil
import uuid

import pytest

from tests.backends.servers import BUCKET_NAME, Proxy, build_environment, is_provider_variable, run_minio


@pytest.fixture(scope="session")
def minio_port(tmp_path_factory):
    if shutil.which("minio") is None:
        pytest.skip("needs the MinIO server (`minio`) on PATH")
    with run_minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture
def set_endpoint(monkeypatch, tmp_path_factory):
    """A function that directs new S3 clients to a loopback port. The test also gets an empty cache."""
    for name in filter(is_provider_variable, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("EVALDASH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))

    def set_port(port):
        for name, value in build_environment(port).items():
            monkeypatch.setenv(name, value)

    return set_port


@pytest.fixture
def bucket_url(minio_port, set_endpoint):
    """The URL of an unused prefix on MinIO."""
    set_endpoint(minio_port)
    return f"s3://{BUCKET_NAME}/{uuid.uuid4().hex}"


@pytest.fixture
def proxy(bucket_url, minio_port, set_endpoint):
    """A `Proxy` through which new clients reach `bucket_url`."""
    with Proxy(minio_port) as proxy:
        set_endpoint(proxy.port)
        yield proxy


@pytest.fixture(params=["local", "bucket"])
def store_location(request, cli, tmp_path, monkeypatch):
    """A location with no store yet, on each backend in turn. `cli` uses it by default."""
    location = request.getfixturevalue("bucket_url") if request.param == "bucket" else str(tmp_path / "store")
    monkeypatch.setenv("EVALDASH_STORE", location)
    return location
