"""The format-independent blocks of a report. Their strings are plain text, which the renderers escape."""

from collections.abc import Sequence

from msgspec import Struct
lazy from markupsafe import Markup


class Heading(Struct, frozen=True):
    text: str
    level: int = 2


class Paragraph(Struct, frozen=True):
    text: str


class Bullets(Struct, frozen=True):
    items: Sequence[str]


class Table(Struct, frozen=True):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = ""  # `l` or `r` for each column; left by default
    omitted_row_count: int = 0

    def is_right_aligned(self, column_index: int) -> bool:
        return self.align[column_index : column_index + 1] == "r"

    @property
    def footer(self) -> str:
        return f"... and {self.omitted_row_count:,} more" if self.omitted_row_count else ""


class Code(Struct, frozen=True):
    text: str


class Link(Struct, frozen=True):
    """`url` comes from evaldash or from the policy, never from a results file."""

    text: str
    url: str


class Details(Struct, frozen=True):
    """A collapsible section. `summary` must not contain user-supplied text."""

    summary: str
    blocks: Sequence[Block]


class Chart(Struct, frozen=True):
    """An inline SVG image, which only the HTML renderer shows."""

    svg: Markup


Block = Heading | Paragraph | Bullets | Table | Code | Link | Details | Chart
