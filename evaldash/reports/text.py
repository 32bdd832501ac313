"""Plain-text renderer of report blocks, for terminals and CI logs."""

import textwrap
import unicodedata
from collections.abc import Sequence

from evaldash.reports.blocks import Block, Bullets, Chart, Code, Details, Heading, Link, Paragraph, Table
from evaldash.reports.escaping import escape_for_terminal, escape_line_commands

_LINE_WIDTH = 110
_INDENT = "  "
_COLUMN_GAP = "  "


def render_text(blocks: Sequence[Block]) -> str:
    """Return `blocks` as plain text. A blank line separates blocks, except after a subheading."""
    parts = []
    separator = ""
    for block in blocks:
        rendered = _render_block(block)
        if rendered:
            parts.append(separator + rendered)
            is_subheading = isinstance(block, Heading) and block.level > 1
            separator = "\n" if is_subheading else "\n\n"
    return escape_line_commands("".join(parts))


def _render_block(block: Block) -> str:
    match block:
        case Heading():
            return escape_for_terminal(block.text)
        case Paragraph():
            return _wrap_text(block.text)
        case Bullets():
            return "\n".join(_wrap_text(item, bullet="- ") for item in block.items)
        case Table():
            return _render_table(block)
        case Code():
            return "\n".join(_INDENT + escape_for_terminal(line) for line in block.text.splitlines())
        case Link():
            return escape_for_terminal(f"{block.text}: {block.url}")
        case Details():
            return render_text([Heading(block.summary), *block.blocks])
        case Chart():
            return ""


def _wrap_text(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        escape_for_terminal(text),
        _LINE_WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _render_table(table: Table) -> str:
    # Cells are escaped before they are measured, so that escapes do not shift the columns.
    rows = [
        [escape_line_commands(escape_for_terminal(cell)) for cell in row]
        for row in (table.header, *table.rows)
    ]
    widths = [max(map(_measure_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for column_index, cell in enumerate(row):
            padding = " " * (widths[column_index] - _measure_width(cell))
            cells.append(padding + cell if table.is_right_aligned(column_index) else cell + padding)
        lines.append((_INDENT + _COLUMN_GAP.join(cells)).rstrip())
    if table.omitted_row_count:
        lines.append(_INDENT + table.footer)
    return "\n".join(lines)


def _measure_width(text: str) -> int:
    """Return the terminal width of `text`. Wide East Asian characters count 2 and combining marks 0."""
    if text.isascii():
        return len(text)
    spacing_characters = (character for character in text if not unicodedata.combining(character))
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing_characters
    )
