"""Time each page in Chromium, beside a bare Streamlit page: `python -m benchmarks.dashboard DIRECTORY`.

DIRECTORY has a store in .evaldash, such as one from benchmarks/stores.py.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
from playwright.sync_api import Browser

from benchmarks.speed.timing import print_table_header, print_table_row
from tests.dashboard.browser_driver import Server, Tab, launch_chromium, start_server

IDLE_DETECTION_SECONDS = 0.35  # how long a drawn page must stay idle before `Tab` returns
MAX_VISIBLE_OPTIONS = 6

# The label of the select box that is changed on each page, if any.
PICKER_LABEL_BY_PATH = {
    "/": None,
    "/compare": "Baseline",
    "/items": "Bucket",
    "/drift": "Bucket",
    "/sign-off": "Candidate",
    "/plan": None,
    "/import": None,
}
BARE_PAGE = """
import numpy as np, pandas as pd, plotly.graph_objects as go, streamlit as st
rng = np.random.default_rng(len(st.selectbox("Baseline", ["a" * n for n in range(1, 9)])))
st.plotly_chart(go.Figure(go.Scatter(y=rng.random(1000))))
st.plotly_chart(go.Figure(go.Bar(y=rng.random(20))))
st.dataframe(pd.DataFrame(rng.random((10_000, 5))))
"""
BARE_LAUNCHER = """
import contextlib, streamlit as st
@contextlib.asynccontextmanager
async def print_url(app):
    print(f"evaldash is at http://127.0.0.1:{st.get_option('server.port')}", flush=True)
    yield
app = st.App("page.py", lifespan=print_url)
"""
BARE_OPTIONS = [
    "--server.address=127.0.0.1",
    "--server.port=0",
    "--server.headless=true",
    "--browser.gatherUsageStats=false",
]

_click_counter = itertools.count()


class PageTiming(NamedTuple):
    """The cost of one load or click."""

    wall_seconds: float  # until the browser has drawn the page
    server_cpu_seconds: float

    def format_cell(self, reference: PageTiming) -> str:
        """Return the wall time, with its ratio to `reference` and the server's CPU time in parentheses."""
        ratio = self.wall_seconds / reference.wall_seconds
        return f"{self.wall_seconds:.2f} ({ratio:.1f}×; {self.server_cpu_seconds:.2f})"


class PageTimings(NamedTuple):
    first_load: PageTiming
    reload: PageTiming
    click: PageTiming | None


def start_bare_server(directory: Path) -> Server:
    """Serve a page with two charts and a table of 10,000 rows from `directory`."""
    (directory / "page.py").write_text(BARE_PAGE)
    (directory / "launcher.py").write_text(BARE_LAUNCHER)
    return Server([sys.executable, "-m", "streamlit", "run", "launcher.py", *BARE_OPTIONS], directory)


def read_cpu_seconds(server: Server) -> float:
    cpu_times = psutil.Process(server.process.pid).cpu_times()
    return cpu_times.user + cpu_times.system


def measure_action(server: Server, action: Callable[[], object], round_count: int) -> PageTiming:
    """Call `action` `round_count` times. Return its median wall time and the server's mean CPU time."""
    wall_times = []
    initial_cpu_seconds = read_cpu_seconds(server)
    for _ in range(round_count):
        start_time = time.perf_counter()
        action()
        wall_times.append(time.perf_counter() - start_time - IDLE_DETECTION_SECONDS)
    cpu_seconds = read_cpu_seconds(server) - initial_cpu_seconds
    return PageTiming(statistics.median(wall_times), cpu_seconds / round_count)


def select_next_option(tab: Tab, label: str) -> None:
    """Change the select box `label`. Successive calls choose different options, to miss the cache."""
    select_box = tab.page.get_by_test_id("stSelectbox").filter(has=tab.page.get_by_text(label, exact=True))
    select_box.get_by_role("combobox").click()
    options = tab.page.get_by_role("option", selected=False)
    options.first.wait_for()
    options.nth(next(_click_counter) % min(options.count(), MAX_VISIBLE_OPTIONS)).click()
    tab.wait_until_idle()


def measure_pages(
    browser: Browser,
    launch_server: Callable[[], Server],
    picker_labels: Mapping[str, str | None],
    round_count: int,
) -> dict[str, PageTimings]:
    """Return the timings of each path in `picker_labels`. The first path's first load includes the launch."""
    timings = {}
    launch_time = time.perf_counter()
    with launch_server() as server:
        tab = Tab(browser, server)
        for path, label in picker_labels.items():
            load_page = partial(tab.open_page, path)
            first_load = measure_action(server, load_page, round_count=1)
            if not timings:
                wall_seconds = time.perf_counter() - launch_time - IDLE_DETECTION_SECONDS
                first_load = PageTiming(wall_seconds, read_cpu_seconds(server))
            reload = measure_action(server, load_page, round_count)
            change_selection = partial(select_next_option, tab, label)
            click = measure_action(server, change_selection, round_count) if label else None
            timings[path] = PageTimings(first_load, reload, click)
        tab.context.close()
    return timings


def print_timings(label: str, timings: PageTimings, references: PageTimings) -> None:
    cells = [
        timing.format_cell(reference) if timing else ""
        for timing, reference in zip(timings, references, strict=True)
    ]
    print_table_row(label, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with launch_chromium() as browser, tempfile.TemporaryDirectory() as bare_directory:
        launch_bare_server = partial(start_bare_server, Path(bare_directory))
        bare = measure_pages(browser, launch_bare_server, {"/": "Baseline"}, args.rounds)["/"]
        launch_dashboard = partial(start_server, args.directory)
        pages = measure_pages(browser, launch_dashboard, PICKER_LABEL_BY_PATH, args.rounds)
    print_table_header("Wall s (ratio to the bare page; server CPU s)", "First load", "Reload", "Click")
    print_timings("Bare Streamlit, from launch", bare, bare)
    print_timings("Overview, from launch", pages.pop("/"), bare)
    for path, timings in pages.items():  # the server is running, so a first load compares with a reload
        print_timings(f"`{path}`", timings, bare._replace(first_load=bare.reload))


if __name__ == "__main__":
    main()
