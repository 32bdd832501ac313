"""Starting and stopping the server with `evaldash serve`, `evaldash demo` and `streamlit run app.py`."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from evaldash.dashboard.server import launch
from evaldash.store.store import Store
from tests.builders import build_store, write_csv
from tests.dashboard import browser_driver

APP_PATH = Path(__file__).parents[2] / "app.py"
STREAMLIT_RUN_COMMAND = [sys.executable, "-m", "streamlit", "run", str(APP_PATH), "--server.port", "0"]
EVALDASH_SERVE_COMMAND = [sys.executable, "-m", "evaldash", "serve", "--port", "0", "--no-browser"]


@pytest.fixture
def server_call(monkeypatch):
    """Replaces `run_server` with a function that records its configuration and the store's run ids."""
    call = {}

    def record_call(server_config, listener, open_browser):
        suites = Store(server_config.store or Path(".evaldash")).catalog().suites.values()
        call["config"] = server_config
        call["run_ids"] = [run.run_id for suite in suites for run in suite.runs]

    monkeypatch.setattr("evaldash.cli.serve.run_server", record_call)
    return call


def run_offline(command, cwd=None):
    """Run `command` with outbound connections blocked, and return the completed process."""
    env = os.environ | browser_driver.OFFLINE_ENV
    return subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, timeout=browser_driver.TIMEOUT_SECONDS
    )


def test_offline_hook_reports_an_outbound_connection():
    script = "import sys; sys.audit('socket.getaddrinfo', 'other.invalid', 80, 0, 0, 0)"
    process = run_offline([sys.executable, "-c", script])
    assert process.returncode == 1
    assert "OUTBOUND" in process.stderr


@pytest.mark.parametrize(
    ("command", "expected_exit_codes"),
    [
        pytest.param(EVALDASH_SERVE_COMMAND, {0}, id="evaldash serve"),
        pytest.param(STREAMLIT_RUN_COMMAND, {0, 1}, id="streamlit run"),  # either, if a tab is open
    ],
)
def test_both_commands_apply_the_middleware_and_options(command, expected_exit_codes, tmp_path, tab):
    build_store(tmp_path / ".evaldash", [[1, 0], [1, 1]])
    (tmp_path / ".streamlit").mkdir()
    (tmp_path / ".streamlit/config.toml").write_text("[browser]\ngatherUsageStats = true\n")
    home_directory = tmp_path / "home"
    with browser_driver.Server(command, tmp_path, {"HOME": str(home_directory)}) as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert server.get_status() == 200
        assert server.get_status(headers={"Host": "other.example"}) == 403
        for headers, expected_status in [
            ({"Origin": server.url}, 101),
            ({"Origin": "http://other.example"}, 403),
            ({"Host": "other.example"}, 403),
        ]:
            assert (
                server.get_status("/_stcore/stream", browser_driver.WEBSOCKET_HEADERS | headers)
                == expected_status
            )

        browser_tab = tab(server, bypass_csp=True)
        requested_urls = []
        browser_tab.page.on("request", lambda request: requested_urls.append(request.url))
        page_text = browser_tab.open_page("/import").page_text
        assert "Runs are kept in" in page_text
        assert "No runs yet" not in page_text
        assert "Deploy" not in page_text
        assert [url for url in requested_urls if not url.removeprefix("blob:").startswith(server.url)] == []
        assert server.stop() in expected_exit_codes
        assert "Traceback" not in server.log
    assert not home_directory.exists()


def test_streamlit_run_refuses_a_wildcard_address(tmp_path):
    process = run_offline([*STREAMLIT_RUN_COMMAND, "--server.address", "0.0.0.0"], tmp_path)
    assert process.returncode == 2
    assert "--anyone-may-read" in process.stderr
    assert "OUTBOUND" not in process.stderr


@pytest.mark.parametrize("args", [["--address", "0.0.0.0"], ["--url", "https://evals.example.com"]])
@pytest.mark.parametrize("command", ["serve", "demo"])
def test_non_loopback_server_requires_an_access_option(cli, server_call, command, args):
    result = cli(command, *args)
    assert result.exit_code == 2
    assert "--login" in result.stderr
    assert not server_call


def test_shared_dashboard_without_login_is_read_only(tmp_path, serve, tab):
    build_store(tmp_path / ".evaldash", [[1, 0]])
    browser_tab = tab(serve(tmp_path, "--anyone-may-read")).open_page("/import")
    assert "This dashboard is read-only" in browser_tab.page_text
    assert not browser_tab.page.locator("input[type=file]").count()


def test_port_in_use_is_reported_or_skipped(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other_listener:
        port = other_listener.getsockname()[1]
        result = cli("serve", "--port", port)
        assert result.exit_code == 2
        assert f"Port {port} is in use" in result.stderr

        monkeypatch.setattr(launch, "DEFAULT_PORTS", [port, 0])
        with launch.open_listener("127.0.0.1", None) as listener:
            assert listener.getsockname()[1] != port


def test_port_out_of_range_is_an_error(cli):
    assert cli("serve", "--port", 70000).exit_code == 2


def test_files_are_served_from_a_temporary_store(cli, server_call, tmp_path):
    (tmp_path / "results").mkdir()
    write_csv(tmp_path / "results/a.csv", [1, 0])
    write_csv(tmp_path / "results/b.csv", [1, "seven"])
    result = cli("serve", "results", "--port", 0)
    assert result.exit_code == 0
    assert server_call["run_ids"] == ["a"]
    assert "b.csv" in result.stdout
    assert "b.csv" in server_call["config"].import_errors[0]
    assert not server_call["config"].store.exists()
    assert not (tmp_path / ".evaldash").exists()


def test_store_path_is_served_without_a_copy(cli, server_call, tmp_path):
    build_store(tmp_path / "history", [[1, 0]])
    assert cli("serve", "history", "--port", 0).exit_code == 0
    assert server_call["config"].store == tmp_path / "history"
    assert server_call["run_ids"] == ["run-0"]


@pytest.mark.parametrize("args", [["missing.csv"], ["missing.csv", "--store", "x"], ["--map", "score=x"]])
def test_invalid_input_arguments_are_an_error(cli, server_call, args):
    assert cli("serve", "--port", 0, *args).exit_code == 2
    assert not server_call


def test_demo_is_labelled_and_leaves_no_files(tmp_path, tab):
    project_directory = tmp_path / "project"
    build_store(project_directory / ".evaldash", [[1, 0]], suite="project-suite")
    (project_directory / "evaldash.toml").write_text("invalid TOML")
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    initial_paths = sorted(project_directory.rglob("*"))

    env = {"TMPDIR": str(temporary_directory), "EVALDASH_STORE": str(project_directory / ".evaldash")}
    with browser_driver.start_server(project_directory, command="demo", env=env) as server:
        page_text = tab(server).open_page().page_text
        assert "made up" in page_text
        assert "project-suite" not in page_text
        assert "TOML" not in page_text
        assert server.stop(signal.SIGTERM) == 0
    assert sorted(project_directory.rglob("*")) == initial_paths
    assert not list(temporary_directory.iterdir())
