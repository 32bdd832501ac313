"""Escaping of user-supplied text for terminals, CI logs and Markdown."""

import re

# Control characters, line and paragraph separators, and bidirectional overrides.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# GitHub Actions (`##[`), Azure Pipelines (`##vso[`) and TeamCity (`##teamcity[`) match anywhere in a line.
_INLINE_CI_COMMAND = re.compile(r"(##(?:vso|teamcity)?)\[", re.IGNORECASE)
# GitHub Actions trims a line before it looks for `::`. Buildkite's log groups start in the first column.
_LINE_CI_COMMAND = re.compile(r"^(?:[^\S\n]*(?=::)|(?=(?:---|\+\+\+|~~~|\^\^\^) ))", re.MULTILINE)

# Syntax that GitHub, GitLab or Streamlit renders as markup, a link, a mention, a reference or an emoji.
_INLINE_MARKUP = re.compile(
    r"[\\`*_\[\]|~$@#{}^]|<\S|\S>|>=|&\S|!\d|(?<!\d)%\S|:[a-z+/-]|:\w+:|--|www\.|gh-\d", re.IGNORECASE
)
# A first word that starts a quote, a list, a heading underline or a GitLab quick action.
_BLOCK_MARKUP = re.compile(r"[>/=:]|[-+]+$|\d+[.)]$")
_PUNCTUATED_WORD = re.compile(r"""(?P<opening>[("']*)(?P<word>.*?)(?P<closing>[)"',.;:?]*)""", re.DOTALL)


def escape_for_terminal(text: str) -> str:
    """Return `text` as one line, with control characters and inline CI commands backslash-escaped."""
    text = _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _INLINE_CI_COMMAND.sub(r"\1\\[", text)


def escape_line_commands(text: str) -> str:
    """Return `text` with a backslash before every line prefix that a CI runner would execute."""
    return _LINE_CI_COMMAND.sub(r"\g<0>\\", text)


def escape_markdown(text: str) -> str:
    """Return one line of Markdown that renders as the literal `text`.

    Words that contain markup become code spans, because a backslash does not disable autolinks or mentions.
    """
    tokens = escape_for_terminal(" ".join(text.split())).split(" ")
    escaped = [_wrap_in_code_span(token) if _INLINE_MARKUP.search(token) else token for token in tokens]
    if _BLOCK_MARKUP.match(escaped[0]):
        escaped[0] = format_code_span(tokens[0])
    return " ".join(escaped)


def format_code_span(text: str) -> str:
    """Return `text` as a Markdown code span, whatever backticks it contains."""
    delimiter = "`" * (measure_longest_backtick_run(text) + 1)
    padding = " " if "`" in text else ""
    return f"{delimiter}{padding}{text}{padding}{delimiter}"


def measure_longest_backtick_run(text: str) -> int:
    """Return the length of the longest sequence of backticks in `text`."""
    return max(map(len, re.findall("`+", text)), default=0)


def _wrap_in_code_span(token: str) -> str:
    """Return `token` as a code span, with its surrounding punctuation outside the span."""
    match = _PUNCTUATED_WORD.fullmatch(token)
    if not (match and match["word"]):
        return format_code_span(token)
    return match["opening"] + format_code_span(match["word"]) + match["closing"]
