"""Every click sends all widget values, which are stale if the previous response has not arrived."""

from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

from evaldash.demo import events
from tests.dashboard import browser_driver


class DelayingProxy:
    """A WebSocket proxy. Between `pause_delivery` and `resume_delivery`, `page` receives only URL changes."""

    def __init__(self, page):
        self.has_cacheable_message = False
        self._page = page
        self._delayed_messages = None
        self._is_script_finished = False
        page.route_web_socket("**/_stcore/stream", self._connect_route)

    def pause_delivery(self):
        self._delayed_messages = []

    def resume_delivery(self):
        while self._delayed_messages:
            self._route.send(self._delayed_messages.pop(0))
        self._delayed_messages = None

    def wait_for_script_run(self, is_url_updated):
        """Wait until the server has finished a script run, and `is_url_updated()` is true."""
        browser_driver.wait_until(
            lambda: self._is_script_finished and is_url_updated(), lambda: self._page.wait_for_timeout(50)
        )
        self._is_script_finished = False

    def _connect_route(self, route):
        self._route = route
        route.connect_to_server().on_message(self._handle_server_message)

    def _handle_server_message(self, data):
        message = ForwardMsg.FromString(data)
        self.has_cacheable_message |= message.metadata.cacheable
        if self._delayed_messages is None or message.HasField("page_info_changed"):
            self._route.send(data)
            return
        self._delayed_messages.append(data)
        if message.HasField("script_finished"):
            self._is_script_finished |= message.script_finished == ForwardMsg.FINISHED_SUCCESSFULLY


def test_second_click_before_the_response_does_not_undo_the_first(tab):
    browser_tab = tab()
    proxy = DelayingProxy(browser_tab.page)
    browser_tab.open_page("/compare", suite=events.RAG_SUITE, candidate=events.REGRESSED_PULL_REQUEST_RUN)

    proxy.pause_delivery()
    browser_tab.page.locator(".st-key-flip-fixed button").click()
    proxy.wait_for_script_run(lambda: browser_tab.query["show"] == "fixed")
    browser_tab.page.get_by_role("tab", name="Statistics").click()
    proxy.wait_for_script_run(lambda: "tab" in browser_tab.query)
    proxy.resume_delivery()

    query = browser_tab.wait_until_idle().query
    assert (query["show"], query["tab"]) == ("fixed", "statistics")


def test_stale_table_does_not_reselect_a_deselected_row(tab):
    browser_tab = tab()
    proxy = DelayingProxy(browser_tab.page)
    browser_tab.open_page("/items", suite=events.RAG_SUITE, run=events.INCIDENT_RUN, state="broken")

    proxy.pause_delivery()
    browser_tab.page.get_by_role("button", name="went from pass to fail in").click()
    proxy.wait_for_script_run(lambda: "run" not in browser_tab.query)
    browser_tab.page.get_by_placeholder("Search ids").fill("billing")
    browser_tab.page.keyboard.press("Enter")
    proxy.wait_for_script_run(lambda: {"run", "search"} & set(browser_tab.query))
    proxy.resume_delivery()

    query = browser_tab.wait_until_idle().query
    assert query.get("search") == "billing"
    assert "run" not in query
    assert not proxy.has_cacheable_message  # a slow browser could evict it before the server refers to it
