"""The manual's links resolve, and its reference pages match the product."""

import os
import re
import shlex
from itertools import takewhile
from pathlib import Path

import pytest

import evaldash
from evaldash.cli import build_parser
from evaldash.cli.commands import COMMANDS
from evaldash.gating.checks import CHECKS
from evaldash.gating.policy_file import parse_policies
from tests.builders import build_store, simulate_flaky_history
from tests.project.manual import DOC_PAGES, ROOT, read_code_blocks, read_page

ALL_PAGES = ["README.md", "CHANGELOG.md", *DOC_PAGES]
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)")


def read_prose(page):
    return CODE_BLOCK.sub("", read_page(page))


def list_links(page):
    """Return each relative link of `page` as the target's path from the root and its anchor, or ""."""
    return [
        (os.path.normpath(Path(page).parent / target) if target else page, anchor)
        for target, anchor in RELATIVE_LINK.findall(read_prose(page))
    ]


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", ALL_PAGES)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in list_links(page):
        assert (ROOT / target).exists(), target
        if anchor:
            assert anchor in list_anchors(target), target


def test_readme_links_to_every_page():
    linked_pages = {target for target, _ in list_links("README.md")}
    assert set(DOC_PAGES) - linked_pages == set()


def test_source_paths_in_architecture_page_exist():
    paths = re.findall(r"`((?:evaldash|tests|benchmarks)/[a-z_/.]+)`", read_page("docs/architecture.md"))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_command_and_its_options_are_documented(cli, command):
    result = cli(command, "--help")
    assert result.exit_code == 0
    assert f"`{command}" in read_page("docs/reference/commands.md")

    option_pattern = re.compile(r"--[a-z][a-z-]+")
    documented_options = {option for page in DOC_PAGES for option in option_pattern.findall(read_page(page))}
    assert set(option_pattern.findall(result.stdout)) - documented_options == set()


@pytest.mark.parametrize("name", evaldash.__all__)
def test_api_name_is_documented(name):
    assert getattr(evaldash, name).__doc__
    assert f"`{name}" in read_page("docs/reference/api.md")


@pytest.mark.parametrize("check_name", CHECKS)
def test_check_is_documented(check_name):
    assert f"`{check_name}`" in read_page("docs/reference/gate.md")


def test_documented_command_lines_parse():
    script = "".join(block for page in ALL_PAGES for block in read_code_blocks(page, "sh"))
    command_lines = [
        line for line in script.replace("\\\n", " ").splitlines() if line.startswith("evaldash ")
    ]
    assert len(command_lines) > 20
    for command_line in command_lines:
        without_variables = re.sub(r"\$[A-Z_]+", "1", command_line)
        tokens = shlex.split(without_variables, comments=True)[1:]
        arguments = list(takewhile(lambda token: not token.startswith((">", "|")), tokens))
        assert build_parser(arguments[0]).parse_args(arguments).command == arguments[0]


def test_example_policies_are_valid():
    examples = read_code_blocks("docs/reference/policy.md", "toml")
    assert examples
    assert all(parse_policies(example.encode(), Path("example.toml")).table for example in examples)


def test_result_tables_are_documented_and_have_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = build_store(Path(".evaldash"), simulate_flaky_history(8, 40), buckets=["a", "b"] * 20)
    results = [
        evaldash.runs(store),
        evaldash.compare(store, "previous", "latest"),
        evaldash.gate(store, "latest", baseline="previous"),
        evaldash.items(store),
        evaldash.backtest(store),
    ]
    tables = [(result, name) for result in results for name in dir(result) if name.endswith("table")]
    assert len(tables) == 8
    for result, name in tables:
        assert f"`.{name}`" in read_page("docs/reference/api.md")
        assert not getattr(result, name).empty
