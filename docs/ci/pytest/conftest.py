"""Run only the tests that `evaldash gate --rerun-command` asks for."""

import json
import os
from pathlib import Path


def pytest_collection_modifyitems(items):
    if "EVALDASH_ITEMS" in os.environ:
        requested_ids = set(json.loads(Path(os.environ["EVALDASH_ITEMS"]).read_text()))
        items[:] = [item for item in items if build_item_id(item.nodeid) in requested_ids]


def build_item_id(node_id):
    """Return evaldash's id for a test: its JUnit class name and its name."""
    path, _, name = node_id.partition("::")
    return f"{path.removesuffix('.py').replace('/', '.')}::{name}"
