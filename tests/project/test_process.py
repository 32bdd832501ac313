"""The command as a real process."""

import subprocess
import sys

import pytest

from tests.builders import build_store, simulate_flaky_history

SLOW_IMPORTS = ("pandas.", "scipy.stats.", "duckdb.", "streamlit.", "plotly.")


@pytest.mark.parametrize(
    "command", ["compare previous latest", "gate latest --baseline previous", "items", "drift"]
)
def test_common_commands_import_no_slow_library(tmp_path, command):
    build_store(tmp_path / ".evaldash", simulate_flaky_history(8, 400))
    args = [sys.executable, "-X", "importtime", "-m", "evaldash", *command.split()]
    result = subprocess.run(args, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0
    modules = [line.rpartition("| ")[2].strip() for line in result.stderr.splitlines()]
    assert any(module.startswith("numpy.") for module in modules)
    assert [module for module in modules if module.startswith(SLOW_IMPORTS)] == []


def test_a_crash_exits_2_and_not_like_a_failed_gate():
    code = "import evaldash.cli as cli; cli.main = lambda argv: 1 / 0; cli.run()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "ZeroDivisionError" in result.stderr
