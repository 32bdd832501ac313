"""Small HTML elements that style.css styles. A tone is `worse`, `better`, `caution` or `neutral`."""

import re

from markupsafe import Markup, escape

_COMMAND_SPAN = re.compile("`(evaldash [^`]+)`")


def render_chip(text: str, tone: str) -> Markup:
    """Return `text` as a small coloured label."""
    return Markup("<b class='chip {}'>{}</b>").format(tone, text)


def render_inline_text(text: str) -> Markup:
    """Return `text` escaped, with each evaldash command between backticks as a code element."""
    return Markup(_COMMAND_SPAN.sub(r"<code>\1</code>", str(escape(text))))


def render_muted_text(text: str) -> Markup:
    """Return `text` as a secondary paragraph."""
    return Markup("<p class='quiet'>{}</p>").format(render_inline_text(text))


def render_stat_card(
    title: str, figure: str, tone: str, *lines: str, detail_html: Markup | str = ""
) -> Markup:
    """Return a card with `title`, a large `figure`, `detail_html` beside it and `lines` below."""
    notes = Markup().join(render_muted_text(line) for line in lines if line)
    template = Markup("<div class='figure {}'><small>{}</small><div><strong>{}</strong>{}</div>{}</div>")
    return template.format(tone, title, figure, detail_html, notes)
