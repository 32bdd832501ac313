"""Reading a page's charts, and clicking on them."""

import base64
import json

import numpy as np
import plotly.graph_objects as go


def get_figures(app_test):
    """Return the page's figures, with arrays as lists. Plotly validates them, which the pages skip."""
    specs = [
        json.loads(chart.proto.spec, object_hook=_decode_array) for chart in app_test.get("plotly_chart")
    ]
    return [go.Figure(spec["data"], spec["layout"] | {"template": None}) for spec in specs]


def find_trace(figure, name):
    return next(trace for trace in figure.data if trace.name == name)


def click_chart_element(tab, target, x_fraction=0.5, y_fraction=0.5):
    """Hover over a point within the locator `target`, as Plotly requires, and click it."""
    box = target.bounding_box()
    x = box["x"] + x_fraction * box["width"]
    y = box["y"] + y_fraction * box["height"]
    tab.page.mouse.move(x - 1, y)
    tab.page.wait_for_timeout(100)  # Plotly throttles hover detection to once per 50 ms
    tab.page.mouse.click(x, y, delay=50)
    return tab.wait_until_idle()


def locate_in_chart(tab, name, selector):
    return tab.page.locator(f".st-key-chart-{name} {selector}")


def _decode_array(json_object):
    """Return Plotly's base64 array encoding as a list, and any other object unchanged."""
    if "bdata" not in json_object:
        return json_object
    array = np.frombuffer(base64.b64decode(json_object["bdata"]), json_object["dtype"])
    return array.reshape([int(size) for size in json_object.get("shape", "-1").split(",")]).tolist()
