"""The patches to Streamlit, and the start-up check for the internals that they depend on."""

import pkgutil
import shutil
import sys
from pathlib import Path

import pytest
from streamlit import file_util

from evaldash.dashboard.server import streamlit_internals
from tests.dashboard import browser_driver, large_downloads_app


@pytest.fixture
def get_start_up_error(cli, monkeypatch):
    """Runs `evaldash serve`, asserts that it exits with code 2, and returns its standard error."""
    monkeypatch.setattr("uvicorn.Server.run", lambda *args: pytest.fail("The server started"))

    def run_serve():
        result = cli("serve", "--port", 0, "--no-browser")
        assert result.exit_code == 2
        return result.stderr

    return run_serve


@pytest.mark.parametrize("qualified_name", streamlit_internals.REQUIRED_ATTRIBUTES)
def test_missing_attribute_prevents_start_up(get_start_up_error, monkeypatch, qualified_name):
    owner_name, _, attribute_name = qualified_name.replace(":", ".").rpartition(".")
    monkeypatch.delattr(pkgutil.resolve_name(owner_name), attribute_name)
    assert qualified_name in get_start_up_error()


def test_unknown_option_prevents_start_up(get_start_up_error, monkeypatch, tmp_path):
    options_file = shutil.copy(streamlit_internals.OPTIONS_FILE, tmp_path / "options.toml")
    options_file.write_text(options_file.read_text().replace("gatherUsageStats", "removedOption"))
    monkeypatch.setattr(streamlit_internals, "OPTIONS_FILE", options_file)
    assert "browser.removedOption" in get_start_up_error()


def test_changed_frontend_prevents_start_up(get_start_up_error, monkeypatch, tmp_path):
    (tmp_path / "index.html").write_text("<html></html>")
    (tmp_path / "index.js").write_text("render();")
    monkeypatch.setattr(file_util, "get_static_dir", lambda: str(tmp_path))
    message = get_start_up_error()
    for name in streamlit_internals.REQUIRED_HTML_TAGS | streamlit_internals.REQUIRED_FRONTEND_STRINGS:
        assert name in message


def test_large_downloads_that_differ_in_one_cell_are_served_correctly(tmp_path, tab):
    command = [sys.executable, large_downloads_app.__file__, "serve", "--port", 0, "--no-browser"]
    with browser_driver.Server(command, tmp_path) as server:
        page = tab(server).open_page().page
        for kind in ("Immediate", "Deferred"):
            for score in (0, 1):
                with page.expect_download() as download:
                    page.get_by_role("button", name=f"{kind} {score}").click()
                is_correct = Path(download.value.path()).read_text() == large_downloads_app.build_csv(score)
                assert is_correct, f"{kind} {score}"  # pytest's diff of two such files takes minutes
