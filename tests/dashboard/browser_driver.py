"""Helpers that start a dashboard server in a subprocess, and control it through Chromium."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

lazy from playwright.sync_api import expect, sync_playwright

TIMEOUT_SECONDS = 60  # seconds; long enough for a loaded CI machine
CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_ARGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",  # loopback only
]
# The sitecustomize module in offline/ blocks and logs connections to other hosts.
OFFLINE_ENV = {
    "PYTHONPATH": os.pathsep.join(
        [str(Path(__file__).parent / "offline"), *filter(None, [os.environ.get("PYTHONPATH")])]
    )
}
WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
    "Sec-WebSocket-Version": "13",
}
# The geometry of a table, in pixels.
GRID_HEADER_HEIGHT = 33
GRID_ROW_HEIGHT = 30
GRID_CLICK_X = 70

# True once the app has been connected, not running and fully rendered for 350 ms.
IS_IDLE_SCRIPT = """() => {
    const app = document.querySelector('[data-testid=stApp]');
    const charts = [...document.querySelectorAll('[data-testid=stPlotlyChart]')];
    const idle = app?.dataset.testConnectionState === 'CONNECTED'
        && app.dataset.testScriptState === 'notRunning'
        && !document.querySelector('[data-stale=true], [data-testid=stSkeleton], [data-testid=stAppSkeleton]')
        && charts.every(chart => chart.querySelector('.main-svg'));
    window.idleSince = idle ? window.idleSince ?? performance.now() : undefined;
    return idle && performance.now() - window.idleSince > 350;
}"""


class Server:
    """A subprocess that serves the dashboard at `url` until `stop`. It cannot connect to other hosts."""

    def __init__(self, command, cwd, env=None):
        self._log_file = tempfile.TemporaryFile("a+")  # noqa: SIM115 - stays open while the server runs
        self.process = subprocess.Popen(
            [str(argument) for argument in command],
            cwd=cwd,
            env=os.environ | OFFLINE_ENV | (env or {}),
            stdout=subprocess.PIPE,
            stderr=self._log_file,
            text=True,
        )
        output = ""
        for line in self.process.stdout:
            output += line
            if match := re.search(r"evaldash is at (http\S+)", line):
                self.url = match[1].rstrip("/")
                return
        raise RuntimeError(f"The server exited with code {self.process.wait()}: {output}{self.log}")

    @property
    def log(self):
        """The server's standard error so far."""
        self._log_file.seek(0)
        return self._log_file.read()

    def get_status(self, path="/", headers=None):
        """Return the status code of a GET request for `path` with `headers`."""
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("GET", path, headers=headers or {})
            return connection.getresponse().status

    def stop(self, stop_signal=signal.SIGINT):
        """Send `stop_signal`, and return the exit code."""
        self.process.send_signal(stop_signal)
        try:
            return self.process.wait(TIMEOUT_SECONDS)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.stop()
        assert "OUTBOUND" not in self.log


def start_server(directory, *args, command="serve", env=None):
    """Start `evaldash serve` in `directory` on a free port, and return the `Server`."""
    argv = [sys.executable, "-m", "evaldash", command, "--port", 0, "--no-browser", *args]
    return Server(argv, directory, env)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, wait=lambda: time.sleep(0.05)):
    """Call `wait` repeatedly until `condition()` is true, and fail after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {TIMEOUT_SECONDS} seconds"
        wait()


@contextmanager
def launch_chromium():
    """Launch Chromium, and yield Playwright's browser object."""
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000 / 3)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_ARGS)
        yield browser
        browser.close()


class Tab:
    """A browser tab with its own cookies. `page` and `context` are Playwright's objects."""

    def __init__(self, browser, server, *, width=1440, height=900, theme="light", **context_options):
        self.server = server
        viewport = {"width": width, "height": height}
        self.context = browser.new_context(viewport=viewport, color_scheme=theme, **context_options)
        self.context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        self.page = self.context.new_page()

    def open_page(self, path="/", **query):
        """Navigate to `path` with the `query` parameters, and wait for the page to render."""
        query_string = f"?{urlencode(query)}" if query else ""
        self.page.goto(self.server.url + path + query_string)
        return self.wait_until_idle()

    def wait_until_idle(self):
        """Wait until the page has rendered, and fail if it shows an exception."""
        self.page.evaluate("window.idleSince = undefined")
        self.page.wait_for_function(IS_IDLE_SCRIPT, polling=40)
        assert not self.page.get_by_test_id("stException").count(), self.server.log
        return self

    def click_text(self, text):
        """Click the first button, link or option that contains `text`."""
        self.page.locator("button, a, summary, label").filter(has_text=text, visible=True).first.click()
        return self.wait_until_idle()

    def select_option(self, label, option):
        """Select `option` in the select box that has `label`."""
        label_locator = self.page.get_by_text(label, exact=True)
        combobox = self.page.get_by_test_id("stSelectbox").filter(has=label_locator).get_by_role("combobox")
        combobox.click()
        combobox.fill(option)
        self.page.get_by_role("option").filter(has_text=option).first.click()
        return self.wait_until_idle()

    def click_row(self, table_name, row_index):
        """Click the visible row at `row_index` in the table `table_name`."""
        grid = self.page.locator(f".st-key-grid-{table_name} .dvn-scroller")
        position = {"x": GRID_CLICK_X, "y": GRID_HEADER_HEIGHT + GRID_ROW_HEIGHT * (row_index + 0.5)}
        grid.hover(position=position)  # the grid can ignore a click that immediately follows a pointer move
        self.page.wait_for_timeout(300)
        grid.click(position=position, delay=50)
        return self.wait_until_idle()

    def get_cell_texts(self, table_name):
        """Return the cell texts of the visible rows of `table_name`. `page_text` omits canvas content."""
        rows = self.page.locator(f".st-key-grid-{table_name} tbody tr")
        rows.first.wait_for(state="attached")
        return [row.locator("td").all_text_contents() for row in rows.all()]

    @property
    def page_text(self):
        return self.page.get_by_test_id("stApp").inner_text()

    @property
    def path(self):
        return urlsplit(self.page.url).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.page.url).query))
