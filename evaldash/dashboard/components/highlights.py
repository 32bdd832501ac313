"""User-supplied text as HTML, with some of its spans highlighted."""

from collections.abc import Callable, Sequence

from markupsafe import Markup

from evaldash.analysis.explanation.tokens import Span

type SpanFinder = Callable[[str, str], Sequence[Span]]  # takes a text and the name of its column


def render_highlights(text: str, spans: Sequence[Span], offset: int = 0) -> Markup:
    """Return `text` escaped, with the parts that `spans` cover in `mark` elements.

    Args:
        text: A text, or a part of one.
        spans: Sorted, disjoint offsets in the complete text.
        offset: The offset at which `text` starts in the complete text.
    """
    parts: list[str] = []
    position = 0
    for span_start, span_end in spans:
        start = max(span_start - offset, 0)
        end = min(span_end - offset, len(text))
        if start < end:
            parts += [text[position:start], Markup("<mark>{}</mark>").format(text[start:end])]
            position = end
    return Markup().join([*parts, text[position:]])
