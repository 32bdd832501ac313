"""Every page, on a store whose names and texts are Markdown, HTML and formulas."""

import csv
import io
import socket

import pytest

import evaldash
from evaldash.dashboard.components.url import PAGES
from tests.builders import write_csv

# Lists the elements that would exist if a page rendered the test's texts as markup.
FIND_RENDERED_MARKUP_SCRIPT = """origin => [...document.querySelectorAll('*')].filter(element =>
    ['href', 'src', 'xlink:href'].some(name => (element.getAttribute(name) ?? '').startsWith(origin))
    || element.matches('.planted, .katex')
    || (element.matches('strong, del, tspan[style*=bold]') && element.textContent === 'planted')
).map(element => element.outerHTML)"""


@pytest.fixture
def listener():
    """The origin of the URLs in the test's texts. The test fails if anything connects to it."""
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        server_socket.setblocking(False)
        yield f"http://127.0.0.1:{server_socket.getsockname()[1]}"
        with pytest.raises(BlockingIOError):
            server_socket.accept()


def test_no_page_renders_user_text_as_markup(tmp_path, listener, serve, tab):
    def build_markup(name):
        return (
            f'=<b>planted</b>{name} ![x]({listener}/a) <img class="planted" src="{listener}/b"> **planted** '
            f'<a href="{listener}/c">x</a> {listener}/d ~~planted~~ $x^2$ `\n\n![x]({listener}/e) {name}'
        ).replace("\n", "\n" if name == "text" else " ")

    suite = build_markup("suite")
    metric = build_markup("accuracy")  # a known direction, so that the import asks no question
    item = build_markup("item-0")
    rows = [
        {
            "item_id": build_markup(f"item-{index}"),
            "run_id": build_markup(f"run-{day}"),
            "timestamp": f"2026-01-{day + 1:02}",
            "bucket": build_markup(f"bucket-{index % 2}"),
            "score": int(day < 12 or index % 2 == 1),
            "output": build_markup("text") + str(day),
            **{name: build_markup(f"{name}-{day // 12}") for name in ("model", "commit")},
            **dict.fromkeys(
                ("input", "expected", "explanation", build_markup("column")), build_markup("text")
            ),
        }
        for day in range(16)
        for index in range(40)
    ]
    file = write_csv(
        tmp_path / "results.csv", rows, suite=suite, metric=metric, system=build_markup("system")
    )
    store = evaldash.open_store(tmp_path / ".evaldash")
    evaldash.ingest(store, file)
    server = serve(tmp_path)
    browser_tab = tab(server, height=1400, bypass_csp=True)  # escaping must not depend on the CSP
    requested_urls = []
    page = browser_tab.page
    page.on("request", lambda request: requested_urls.append(request.url))

    def assert_no_markup():
        assert "planted" in page.content(), page.url
        assert page.evaluate(FIND_RENDERED_MARKUP_SCRIPT, listener) == [], page.url

    browser_tab.open_page()
    for title, _ in PAGES.values():
        page.get_by_test_id("stTopNavLink").filter(has_text=title).click()
        browser_tab.wait_until_idle()
        if title == "Import":
            page.locator("input[type=file]").set_input_files(file)
            page.get_by_text("already stored").wait_for()
            browser_tab.wait_until_idle()
        assert_no_markup()
    pair = {"baseline": build_markup("run-11"), "candidate": build_markup("run-12")}
    for path, query in [
        ("/items", {"item": item}),
        ("/compare", {"candidate": build_markup("gone")}),
        ("/compare", {**pair, "item": item}),
    ]:
        browser_tab.open_page(path, suite=suite, **query)
        assert_no_markup()
        assert "**planted**" in page.locator("body").inner_text()
    assert {url for url in requested_urls if not url.removeprefix("blob:").startswith(server.url)} == set()

    page.keyboard.press("Escape")
    browser_tab.wait_until_idle()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").first.click()
    cells = [
        cell for row in csv.reader(io.StringIO(download.value.path().read_text("utf-8-sig"))) for cell in row
    ]
    assert any(cell.startswith("'=") for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)
    page.get_by_test_id("stDataFrame").first.hover()
    assert page.get_by_role("button", name="Search").first.is_visible()
    assert not page.get_by_role("button", name="Download as CSV").count()  # Streamlit's, with no escaping
