"""Reading and operating a page through Streamlit's AppTest."""

import html
import re

TEXT_ELEMENT_TYPES = ("markdown", "caption", "subheader", "info", "warning", "error", "success", "code")


def get_page_text(app_test):
    """Return all text outside tables and charts, with its whitespace collapsed."""
    texts = [html.unescape(re.sub(r"<[^>]*>", " ", element.proto.body)) for element in app_test.get("html")]
    for element_type in TEXT_ELEMENT_TYPES:
        texts += [element.value for element in app_test.get(element_type)]
    for element_type in "button", "page_link":
        texts += [element.proto.label for element in app_test.get(element_type)]
    return " ".join(" ".join(texts).split())


def find_table(app_test, column):
    """Return the first table that has `column`, as a data frame."""
    return next(table.value for table in app_test.dataframe if column in table.value)


def click_button(app_test, label):
    """Click the first button whose label contains `label`, and fail if the page then raises."""
    next(button for button in app_test.button if label in button.label).click().run()
    assert not app_test.exception, app_test.exception[0].message
    return app_test
