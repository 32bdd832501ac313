"""The output formats of a verdict, and the escaping of user-supplied text in them."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evaldash.reports.blocks import Bullets, Heading, Paragraph, Table
from evaldash.reports.markdown import render_markdown
from tests.builders import build_flipped_rows, write_csv

SPECIAL_TEXTS = [
    "![x](http://127.0.0.1/a.png)", "<img src=x onerror=alert(1)>", "</svg><script>1</script>",
    "@team", "#12", "www.example.com", "a|b", "a\\|b", "`tick", "**bold**", "\x1b[31mred",
    "line\nbreak", "/merge", "<!--", "\ufffe",
]  # fmt: skip
STRUCTURAL_TOKEN_TYPES = {
    "paragraph",
    "heading",
    "bullet_list",
    "list_item",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
    "inline",
}


def extract_plain_texts(markdown):
    """Return the texts outside code spans, and fail if `markdown` has any unexpected markup."""
    parts = []
    for token in MarkdownIt("gfm-like").parse(markdown):
        if token.type == "html_block":
            assert re.fullmatch(
                r"(<!-- evaldash:[\w:-]+ -->|<details><summary>[\w ()]+</summary>|</details>)\s*",
                token.content,
            )
            continue
        assert token.type.removesuffix("_open").removesuffix("_close") in STRUCTURAL_TOKEN_TYPES
        assert {child.type for child in token.children or ()} <= {"text", "code_inline"}
        parts += [child.content for child in token.children or () if child.type == "text"]
    return parts


@pytest.fixture
def render_gate_report(cli, tmp_path):
    """Return a function that runs a failing gate on `SPECIAL_TEXTS`, in the given format."""

    def build_rows(score):
        return [
            {"item_id": f"{text}{index}", "bucket": text, "score": score, "model": SPECIAL_TEXTS[score]}
            for text in SPECIAL_TEXTS
            for index in range(2)
        ]

    cli(
        "baseline",
        write_csv(tmp_path / "old.csv", build_rows(1)),
        "--by",
        SPECIAL_TEXTS[3],
        "--reason",
        SPECIAL_TEXTS[0],
    )
    new = write_csv(tmp_path / "new.csv", build_rows(0))
    return lambda format_name: cli("gate", new, "--format", format_name).stdout


def test_comment_has_no_live_image_link_mention_or_reference(render_gate_report):
    text = render_gate_report("markdown")
    assert "@team" in text
    assert not re.search(r"@|#\d|www\.", "".join(extract_plain_texts(text)))
    assert not re.search(r"^/", text, re.M)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from([*"`*_[]()<>!&#|\\~-+=:/.@ \n1a", "http://", "www.", "amp;"]), min_size=1, max_size=12
    ).map("".join)
)
def test_any_text_stays_text_in_markdown(text):
    markdown = render_markdown(
        [Heading(f"h {text}"), Paragraph(text), Bullets([text]), Table(["a", "b"], [[text, "last"]])]
    )
    assert extract_plain_texts(markdown)[-1] == "last"


def test_terminal_output_has_no_escape_codes(render_gate_report):
    text = render_gate_report("text")
    assert "\\x1b[31mred" in text
    assert "\x1b" not in text


def test_html_report_has_charts_but_no_scripts_or_external_resources(render_gate_report):
    tags = []

    class TagCollector(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.append(tag)
            assert not any(name in ("src", "href") or name.startswith("on") for name, _ in attrs)

    TagCollector().feed(render_gate_report("html"))
    assert tags.count("circle") == len(SPECIAL_TEXTS) + 1
    assert not {"script", "img", "link", "iframe"} & set(tags)


def test_junit_has_one_case_per_check_and_is_well_formed(render_gate_report):
    suite = ElementTree.fromstring(render_gate_report("junit").encode()).find("testsuite")
    assert [case.get("name") for case in suite if case.find("failure") is not None] == [
        "floor", "bucket_floor", "regression", "significant_drop",
    ]  # fmt: skip
    assert suite.get("failures") == suite.get("tests") == "4"


@pytest.mark.parametrize(("rows", "tag"), [([1] * 5, "skipped"), ([1, "", "", "", ""], "error")])
def test_junit_shows_neither_floors_only_nor_incomplete_as_passed(cli, tmp_path, rows, tag):
    xml = cli("gate", write_csv(tmp_path / "r.csv", rows), "--format", "junit").stdout
    assert ElementTree.fromstring(xml.encode()).find(f".//{tag}") is not None


def test_failing_gate_writes_its_reports_and_then_exits_1(cli, tmp_path):
    result = cli(
        "gate", write_csv(tmp_path / "r.csv", [0] * 5), "--html", "out/r.html", "--markdown", "out/r.md"
    )
    assert result.exit_code == 1
    assert all("FAIL" in (tmp_path / "out" / name).read_text() for name in ("r.html", "r.md"))


def test_report_never_overwrites_the_results(cli, tmp_path):
    results = write_csv(tmp_path / "r.csv", [1] * 5)
    before = results.read_bytes()
    assert cli("gate", results, "--json", "r.csv").exit_code == 2
    assert results.read_bytes() == before


def test_comment_fits_the_size_limit_and_keeps_its_marker_and_link(cli, tmp_path):
    (tmp_path / "evaldash.toml").write_text('dashboard_url = "https://evals.example.com/"')
    old, new = (
        [
            row | {"item_id": "é`" * 200 + row["item_id"], "bucket": "\x01" * 300 + row["bucket"]}
            for row in rows
        ]
        for rows in build_flipped_rows(0, 5000, 500, 0, buckets=300)
    )
    cli("baseline", write_csv(tmp_path / "old.csv", old), "--by", "A", "--reason", "B" * 70_000)
    failing_comment = cli(
        "gate", write_csv(tmp_path / "new.csv", new), "--run-id", "pr 7&x", "--format", "markdown"
    ).stdout
    passing_comment = cli("gate", "old.csv", "--format", "markdown").stdout
    assert len(failing_comment.encode()) < 65_536
    assert "Broken items (5,000)" in failing_comment
    assert failing_comment.splitlines()[0] == passing_comment.splitlines()[0]
    assert (
        "(https://evals.example.com/compare?suite=default&candidate=pr+7%26x&baseline=old)" in failing_comment
    )
