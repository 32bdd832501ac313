"""Fixtures for the API's tests."""

from tests.backends.fixtures import bucket_url, minio_port, set_endpoint, store_location  # noqa: F401
