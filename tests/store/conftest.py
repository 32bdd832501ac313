"""Fixtures for the store's tests."""

import pytest

from tests.backends.fixtures import bucket_url, minio_port, set_endpoint, store_location  # noqa: F401


@pytest.fixture
def store_path(cli, tmp_path):
    """The directory of the store that `cli` uses by default."""
    return tmp_path / ".evaldash"
