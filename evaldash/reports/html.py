"""HTML renderer of report blocks: one self-contained page with no scripts or external resources."""

from collections.abc import Sequence

from markupsafe import Markup, escape

from evaldash.reports.blocks import Block, Bullets, Chart, Code, Details, Heading, Link, Paragraph, Table
from evaldash.reports.escaping import escape_for_terminal

_STYLE = """
:root { color-scheme: light dark;
  --worse: light-dark(#c2410c, #fb923c); --better: light-dark(#0369a1, #56b4e9);
  --none: light-dark(#57606a, #9da7b3); --rule: light-dark(#d8dee4, #3d444d); }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.35rem; line-height: 1.3; }
h2, summary { font-size: 1.05rem; font-weight: 600; margin: 1.5rem 0 .5rem; }
h1, p, li, td { overflow-wrap: anywhere; }
table { border-collapse: collapse; margin: .5rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid var(--rule); text-align: left; }
.r { text-align: right; white-space: nowrap; }
svg { max-width: 100%; height: auto; font-size: 13px; } svg text { fill: currentColor; }
"""
_PAGE_TEMPLATE = Markup("""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
{body}
</body>
</html>""")

# Colours and rules come from the notebook's theme. The two `ignore` classes stop MathJax from typesetting
# the text between two dollar signs.
_FRAGMENT_TEMPLATE = Markup("""<div class="evaldash-report tex2jax_ignore mathjax_ignore">
<style>
div.evaldash-report :is(h1, h2) {{ margin: 1em 0 .5em !important; line-height: 1.3; font-weight: 600; }}
div.evaldash-report h1 {{ font-size: 1.25em !important; }}
div.evaldash-report h2 {{ font-size: 1.05em !important; }}
div.evaldash-report table {{ margin-left: 0 !important; }}
div.evaldash-report table :is(th, td) {{ padding: .3em .6em; }}
div.evaldash-report table :is(th, td):not(.r) {{ text-align: left !important; }}
div.evaldash-report table .r {{ text-align: right; white-space: nowrap; }}
</style>
{body}
</div>""")


def render_html(title: str, blocks: Sequence[Block]) -> str:
    """Return `blocks` as a complete HTML document titled `title`."""
    page = _PAGE_TEMPLATE.format(title=escape_html(title), style=Markup(_STYLE), body=_render_blocks(blocks))
    return str(page)


def render_html_fragment(blocks: Sequence[Block]) -> str:
    """Return `blocks` as one HTML element for a notebook. Its styles affect nothing outside it."""
    return str(_FRAGMENT_TEMPLATE.format(body=_render_blocks(blocks)))


def escape_html(text: str) -> Markup:
    """Return `text` as one line of HTML, with its control characters made visible."""
    return escape(escape_for_terminal(text))


def _render_blocks(blocks: Sequence[Block]) -> Markup:
    return Markup("\n").join(map(_render_block, blocks))


def _render_block(block: Block) -> Markup:
    match block:
        case Heading():
            return Markup("<h{0}>{1}</h{0}>").format(block.level, escape_html(block.text))
        case Paragraph():
            return Markup("<p>{}</p>").format(escape_html(block.text))
        case Bullets():
            items = Markup().join(Markup("<li>{}</li>").format(escape_html(item)) for item in block.items)
            return Markup("<ul>{}</ul>").format(items)
        case Table():
            return _render_table(block)
        case Code():
            return Markup("<pre>{}</pre>").format(block.text)
        case Link():
            return Markup('<p><a href="{}">{}</a></p>').format(block.url, escape_html(block.text))
        case Details():
            template = Markup("<details><summary>{}</summary>\n{}\n</details>")
            return template.format(escape_html(block.summary), _render_blocks(block.blocks))
        case Chart():
            return block.svg


def _render_table(table: Table) -> Markup:
    rows = [_render_row(table, "th", table.header), *(_render_row(table, "td", row) for row in table.rows)]
    html = Markup("<table>\n{}\n</table>").format(Markup("\n").join(rows))
    if table.omitted_row_count:
        html += Markup("\n<p>{}</p>").format(table.footer)
    return html


def _render_row(table: Table, tag: str, cells: Sequence[str]) -> Markup:
    html_cells = []
    for column_index, cell in enumerate(cells):
        attributes = Markup(' class="r"') if table.is_right_aligned(column_index) else ""
        html_cells.append(Markup("<{0}{1}>{2}</{0}>").format(tag, attributes, escape_html(cell)))
    return Markup("<tr>{}</tr>").format(Markup().join(html_cells))
