import subprocess
import sys

import numpy as np

from tests.builders import build_store, write_csv
from tests.dashboard.browser_driver import TIMEOUT_SECONDS


def test_eight_imports_at_once_beside_an_open_dashboard(tmp_path, serve, tab):
    build_store(tmp_path / ".evaldash", np.ones((2, 5)))
    items = tab(serve(tmp_path)).open_page("/items")
    files = [write_csv(tmp_path / f"night-{n}.csv", [1, 1, 1, 1, 0]) for n in range(8)]
    imports = [subprocess.Popen([sys.executable, "-m", "evaldash", "ingest", f], cwd=tmp_path) for f in files]
    assert [process.wait(TIMEOUT_SECONDS) for process in imports] == [0] * 8
    assert "10 runs" in items.open_page("/items").page_text
