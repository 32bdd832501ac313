"""Reading the Items page of an `AppTest`."""

from tests.dashboard.page_helpers import find_table


def list_item_ids(page):
    """Return the ids in the Items page's table, or an empty list if no item matches."""
    has_table = any("Failures" in table.value for table in page.dataframe)
    return find_table(page, "Failures")["Item"].tolist() if has_table else []


def get_state_counts(page):
    """Return the count on each of the Items page's state buttons, by state."""
    (control,) = page.get("button_group")
    labels = (option.content.rpartition(" ") for option in control.proto.options)
    return {title.lower().replace(" ", "_"): int(count.replace(",", "")) for title, _, count in labels}
