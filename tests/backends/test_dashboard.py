"""The dashboard on a store in a bucket."""

import numpy as np
import pytest
from streamlit.testing.v1 import AppTest

from evaldash.backends import bucket
from evaldash.dashboard.components.cache import StoreWatcher
from evaldash.dashboard.server.config import AccessConfig, ServerConfig
from evaldash.dashboard.server.sessions import SessionManager
from evaldash.dashboard.shell import render_app
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store
from tests.dashboard.browser_driver import TIMEOUT_SECONDS
from tests.dashboard.page_helpers import get_page_text


@pytest.fixture
def watcher(bucket_url, proxy, tmp_path):
    build_store(bucket_url, np.ones((3, 5)), suite="support")
    return StoreWatcher(ServerConfig(bucket_url, directory=tmp_path))


def render_overview(watcher):
    def run_script(render, watcher, session_manager):  # AppTest runs its source without this module's names
        render(watcher, session_manager)

    script_args = (render_app, watcher, SessionManager(AccessConfig()))
    app_test = AppTest.from_function(run_script, args=script_args, default_timeout=TIMEOUT_SECONDS).run()
    assert not app_test.exception
    return get_page_text(app_test)


def test_the_overview_reports_an_outage_and_recovers(bucket_url, proxy, watcher, monkeypatch):
    monkeypatch.setattr(bucket, "INITIAL_BACKOFF_SECONDS", 0.001)
    assert "support" in render_overview(watcher)
    proxy.select_fault = lambda request: 503
    assert "503" in render_overview(watcher)
    proxy.select_fault = lambda request: None
    assert "support" in render_overview(watcher)


def test_another_machines_run_or_signoff_changes_the_version(cli, bucket_url, watcher):
    versions = [watcher.compute_version()]
    assert watcher.compute_version() == versions[0]
    add_runs(Store(bucket_url), [build_run([1, 1, 1, 1, 1], 3, suite="support")])
    versions.append(watcher.compute_version())
    signoff_options = ["--by", "A", "--reason", "first", "--out", "elsewhere/baseline.json"]
    assert cli("baseline", "latest", *signoff_options, "--store", bucket_url).exit_code == 0
    versions.append(watcher.compute_version())
    assert len(set(versions)) == 3
