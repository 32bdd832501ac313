"""Reading verdicts, counts and links from the Compare, Overview and Sign-off pages of an `AppTest`."""

import re
from urllib.parse import parse_qsl


def list_verdict_labels(page):
    """Return the label of the page's banner, or of each status card."""
    markup = "".join(element.proto.body for element in page.get("html"))
    return re.findall(r"<b class='stamp'>([^<]*)</b>", markup)


def get_banner_label(page):
    (label,) = list_verdict_labels(page)
    return label


def get_card_figures(page):
    """Return the large figure of each stat card, by title. Of cards with one title, the first counts."""
    markup = "".join(element.proto.body for element in page.get("html"))
    return dict(reversed(re.findall(r"<small>([^<]*)</small><div><strong>([^<]*)</strong>", markup)))


def get_filter_counts(page):
    """Return the count in each of the Compare page's item filters, by title."""
    (control,) = page.get("button_group")
    labels = (option.content.rpartition(" ") for option in control.proto.options)
    return {title: int(count.replace(",", "")) for title, _, count in labels}


def get_links(page):
    """Return the target page and the URL parameters of each link, by label."""
    return {
        link.proto.label: (link.proto.page or "overview", dict(parse_qsl(link.proto.query_string)))
        for link in page.get("page_link")
    }
