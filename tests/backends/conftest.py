"""Fixtures for the backends' tests."""

from tests.backends.fixtures import bucket_url, minio_port, proxy, set_endpoint, store_location  # noqa: F401
from tests.store.conftest import store_path  # noqa: F401
