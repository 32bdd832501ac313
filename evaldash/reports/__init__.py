"""Results in words: each becomes blocks, which render as text, Markdown or HTML."""
