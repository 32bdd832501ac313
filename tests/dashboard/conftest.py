"""Fixtures that run a dashboard page, either in Streamlit's AppTest or in Chromium."""

import shutil
from contextlib import ExitStack

import pytest
from streamlit.testing.v1 import AppTest

import evaldash
from evaldash.dashboard.components.cache import StoreWatcher
from evaldash.dashboard.components.url import get_script_path
from evaldash.dashboard.server.config import AccessConfig, ServerConfig
from evaldash.dashboard.server.sessions import SessionManager
from evaldash.dashboard.shell import render_app
from tests.dashboard import browser_driver
from tests.dashboard.chart_helpers import get_figures


@pytest.fixture
def demo_copy(demo_directory, tmp_path):
    """A private copy of the demo directory, for a test that writes to it."""
    return shutil.copytree(demo_directory, tmp_path / "demo")


@pytest.fixture(scope="session")
def import_real_history(shared, tmp_path_factory):
    """`import_real_history(name)` returns a project directory with that history. Never write to it."""
    directories = {}

    def import_history(name):
        if name not in directories:
            directories[name] = tmp_path_factory.mktemp(name)
            store = evaldash.open_store(directories[name] / ".evaldash")
            evaldash.ingest(store, shared / "histories" / name / "results.csv.gz")
        return directories[name]

    return import_history


@pytest.fixture
def app():
    """`app(directory, "compare", suite="rag")` runs that page once, and returns the `AppTest`."""

    def run_script(render, watcher, session_manager):  # AppTest runs its source without this module's names
        render(watcher, session_manager)

    def run_page(directory, page="overview", **query):
        watcher = StoreWatcher(ServerConfig(directory / ".evaldash", directory=directory))
        script_args = (render_app, watcher, SessionManager(AccessConfig()))
        app_test = AppTest.from_function(
            run_script, args=script_args, default_timeout=browser_driver.TIMEOUT_SECONDS
        )
        if get_script_path(page).stem != page:  # AppTest needs one run to register a custom URL path
            app_test.run()
        app_test.switch_page(str(get_script_path(page)))
        app_test.query_params.update(query)
        app_test.run()
        exceptions = app_test.exception
        assert not exceptions, "\n".join([exceptions[0].message, *exceptions[0].stack_trace])
        get_figures(app_test)  # raises if Plotly rejects a figure
        return app_test

    return run_page


@pytest.fixture(scope="session")
def browser():
    if not browser_driver.CHROMIUM_PATH:
        pytest.skip("needs chromium on PATH")
    with browser_driver.launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def demo_server(demo_directory):
    """A server for the demo. All tests use the same one, so they must not write through it."""
    with browser_driver.start_server(demo_directory) as server:
        yield server


@pytest.fixture
def serve():
    """`serve(directory, *args)` starts a server that stops when the test ends."""
    with ExitStack() as exit_stack:
        yield lambda *args, **options: exit_stack.enter_context(browser_driver.start_server(*args, **options))


@pytest.fixture
def tab(browser, request):
    """`tab()` opens a tab on the demo server, and `tab(server, theme="dark")` on another server."""
    with ExitStack() as exit_stack:

        def open_tab(server=None, **options):
            new_tab = browser_driver.Tab(browser, server or request.getfixturevalue("demo_server"), **options)
            exit_stack.callback(new_tab.context.close)
            return new_tab

        yield open_tab


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Makes `tmp_path` the working directory, which holds the baselines if there is no policy file."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
