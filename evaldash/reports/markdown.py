"""Markdown renderer of report blocks, for GitHub and GitLab comments."""

from collections.abc import Iterable, Sequence
from urllib.parse import quote

lazy from markupsafe import escape

from evaldash.reports.blocks import Block, Bullets, Chart, Code, Details, Heading, Link, Paragraph, Table
from evaldash.reports.escaping import escape_for_terminal, escape_markdown, measure_longest_backtick_run


def render_markdown(blocks: Sequence[Block]) -> str:
    """Return `blocks` as GitHub Flavored Markdown. Charts are omitted."""
    return "\n\n".join(filter(None, map(_render_block, blocks)))


def _render_block(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * (block.level + 1)} {escape_markdown(block.text)}"
        case Paragraph():
            return escape_markdown(block.text)
        case Bullets():
            return "\n".join(f"- {escape_markdown(item)}" for item in block.items)
        case Table():
            return _render_table(block)
        case Code():
            fence = "`" * max(3, measure_longest_backtick_run(block.text) + 1)
            return "\n".join([fence, *map(escape_for_terminal, block.text.splitlines()), fence])
        case Link():
            return f"[{escape_markdown(block.text)}]({quote(block.url, safe=':/?&=%#+')})"
        case Details():
            summary = escape(escape_for_terminal(block.summary))
            return f"<details><summary>{summary}</summary>\n\n{render_markdown(block.blocks)}\n\n</details>"
        case Chart():
            return ""


def _render_table(table: Table) -> str:
    delimiters = ["--:" if table.is_right_aligned(index) else "---" for index in range(len(table.header))]
    lines = [_render_row(table.header), f"| {' | '.join(delimiters)} |", *map(_render_row, table.rows)]
    if table.omitted_row_count:
        lines += ["", table.footer]
    return "\n".join(lines)


def _render_row(cells: Iterable[str]) -> str:
    # A pipe ends a cell even inside a code span, and parsers disagree about a pipe after a backslash.
    escaped_cells = (escape_markdown(cell.replace("\\|", "\\ |")).replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped_cells)} |"
