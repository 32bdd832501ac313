"""Start `COMMAND demo` in an empty directory, and check in Chromium that a comparison is drawn."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.dashboard.browser_driver import Server, Tab, launch_chromium

with (
    tempfile.TemporaryDirectory() as directory,
    Server([sys.argv[1], "demo", "--port", 0, "--no-browser"], directory) as server,
    launch_chromium() as browser,
):
    tab = Tab(browser, server).open_page("/compare", suite="demo-support-rag", candidate="rag-pr-587")
    assert "refunds" in tab.page_text, tab.page_text
    assert not any(Path(directory).iterdir()), "the demo wrote to the working directory"
print(f"{sys.argv[1]} opens the demo")
