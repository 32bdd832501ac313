"""A researcher's workflows on the demo, in Chromium."""

from evaldash.demo import events
from tests.dashboard.chart_helpers import click_chart_element, locate_in_chart

COMPUTE_LIGHTNESS = """element => {
    const context = document.createElement('canvas').getContext('2d');
    context.fillStyle = getComputedStyle(element).color;
    context.fillRect(0, 0, 1, 1);
    const [red, green, blue] = context.getImageData(0, 0, 1, 1).data;
    return (0.3 * red + 0.59 * green + 0.11 * blue) / 255;
}"""


def get_drawer_text(view):
    return view.page.get_by_role("dialog").inner_text()


def test_bucket_leads_to_its_alarm_items_and_comparison(tab):
    view = tab().open_page("/drift", suite=events.SAFETY_SUITE, view="buckets")
    click_chart_element(view, locate_in_chart(view, "buckets", ".bars .point").first)
    assert (view.query["bucket"], view.query["alarm"]) == (events.COLLAPSE_BUCKET, events.COLLAPSE_RUN)

    view.click_row("alarm-items", 0)
    assert view.query["item"].startswith(
        events.COLLAPSE_BUCKET
    ) and f"First bad · {events.COLLAPSE_RUN}" in get_drawer_text(view)
    view.page.keyboard.press("Escape")
    assert "item" not in view.wait_until_idle().query

    view.click_text("Compare across the onset")
    assert (view.path, view.query["candidate"]) == ("/compare", events.COLLAPSE_RUN)
    assert view.query["baseline"] == "safety-2026-12-01"


def test_chart_marker_opens_its_run_or_alarm(tab):
    view = tab().open_page("/drift", suite=events.RAG_SUITE, since="2026-08-15", until="2026-09-05")
    click_chart_element(view, locate_in_chart(view, "drift", ".xy3 .point").first)
    assert view.query["run"] == events.OUTAGE_RUN and "Items that went from pass to fail" in view.page_text
    click_chart_element(view, locate_in_chart(view, "drift", ".xy2 .trace:first-child .point").first)
    assert view.query["run"] == "rag-2026-08-15"
    click_chart_element(view, locate_in_chart(view, "drift", ".xy2 .trace:not(:first-child) .point").first)
    assert (view.query["bucket"], view.query["since"]) == (events.INCIDENT_BUCKET, "2026-08-15")
    assert f"starting at {events.INCIDENT_RUN}" in view.page_text


def test_heatmap_and_incident_lead_to_an_items_answers(tab):
    view = tab().open_page("/items", suite=events.RAG_SUITE)
    click_chart_element(view, locate_in_chart(view, "heatmap", ".nsewdrag"), y_fraction=0.9)
    assert "Zoomed in on" in view.page_text
    first_column = view.get_cell_texts("items")[0]
    click_chart_element(view, locate_in_chart(view, "heatmap", ".nsewdrag"), x_fraction=0.2, y_fraction=0.03)
    assert view.query["item"] in first_column and "First failure" in get_drawer_text(view)

    click_chart_element(view, locate_in_chart(view, "timeline", ".point").first)
    assert f"Selected run · {view.query['at']}" in get_drawer_text(view)
    view.page.keyboard.press("Escape")
    view.wait_until_idle().click_row("incidents", 1)
    assert view.query["incident"] == events.INCIDENT_RUN and not {"item", "at", "ranks"} & set(view.query)

    click_chart_element(view, locate_in_chart(view, "heatmap", ".bars .point").last)
    assert view.query["run"] == f"rag-{events.LAST_DAY}" and "went from pass to fail" in view.page_text


def test_replayed_run_opens_its_comparison(tab):
    view = tab().open_page("/plan", suite=events.RAG_SUITE).click_row("fired", 0)
    view.page.wait_for_url("**/compare?*")
    assert view.wait_until_idle().query["candidate"] == events.REGRESSED_PULL_REQUEST_RUN


def test_links_and_chips_in_a_drawer_follow_the_dark_theme(tab):
    view = tab(theme="dark").open_page("/items", suite=events.RAG_SUITE, item="billing-002")
    for selector in ".chip", "a p":
        assert view.page.get_by_role("dialog").locator(selector).first.evaluate(COMPUTE_LIGHTNESS) > 0.5


def test_typed_date_applies_on_enter(tab):
    view = tab().open_page("/drift", suite=events.RAG_SUITE).click_text("All dates")
    view.page.locator(".st-key-url-since").get_by_role("textbox").click()
    view.page.keyboard.type("2026-09-01")
    view.page.keyboard.press("Enter")
    assert view.wait_until_idle().query["since"] == "2026-09-01"
