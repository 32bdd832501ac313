"""Fixtures and options for all tests."""

import os
import sys
from pathlib import Path

import pytest

from tests.builders import CliResult
lazy from evaldash.cli import main
lazy from evaldash.demo.workspace import build_demo

CI_VARIABLE_PREFIXES = (
    "CI_",
    "GITHUB_",
    "GITLAB_",
    "CIRCLE",
    "BUILDKITE",
    "TF_BUILD",
    "JENKINS_",
    "EVALDASH_",
)
SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The directory of real, third-party eval files beside the checkout. They are never copied into it."""
    if not (SHARED_DIRECTORY / "histories").is_dir():
        pytest.skip("needs the real eval files in ../shared")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session", autouse=True)
def _clear_ci_environment():
    """Hide the environment variables of the CI system and of the developer's own store."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name == "CI" or name.startswith(CI_VARIABLE_PREFIXES):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def _restore_main_module(monkeypatch):
    """Streamlit leaves its script as `__main__`, which a later test's child processes would run."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in-process, in an empty directory: `cli("runs", "--format", "json").json`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*args):
        capsys.readouterr()
        try:
            exit_code = main([str(arg) for arg in args])
        except SystemExit as exit_request:
            exit_code = exit_request.code
        return CliResult(exit_code, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    """The demo's store, policy and baselines, shared by all tests: copy it before writing to it."""
    directory = tmp_path_factory.mktemp("demo")
    build_demo(directory)
    return directory


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips does not allow a skip: {report.longrepr[-1]}"
    return report
