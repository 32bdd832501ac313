"""Read the manual's pages and run their examples. A page is named by its path from the repository root."""

import difflib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DOC_PAGES = sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md"))
TUTORIAL_PAGE = "docs/getting-started.md"
ELLIPSIS = "..."
PRINT_EXIT_CODE = "echo $?"
COMMAND_WITH_OUTPUT = re.compile(r"^\$ (?P<command>.*)\n(?P<output>(?:(?!\$ |```).*\n)*)", re.MULTILINE)


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def read_code_blocks(page, language):
    """Return the contents of the fenced code blocks of `page` that are marked as `language`."""
    return re.findall(rf"^```{language}\n(.*?)^```", read_page(page), re.MULTILINE | re.DOTALL)


def run_shell_command(command, directory):
    """Run `command` with this interpreter's `evaldash` and `python` first on PATH."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment.pop("COLUMNS", None)
    return subprocess.run(
        ["bash", "-c", command], cwd=directory, env=environment, capture_output=True, text=True, check=False
    )


def matches_excerpt(excerpt, output):
    """Return whether `output` equals `excerpt`, in which each `...` line stands for any lines."""
    line_patterns = [
        r"(?:.*\n)*?" if line == ELLIPSIS else re.escape(line) + r" *\n" for line in excerpt.splitlines()
    ]
    return re.fullmatch("".join(line_patterns), output) is not None


def update_excerpt(excerpt, output):
    """Return `excerpt` with each passage replaced by the most similar passage of `output`."""
    output_lines = [line.rstrip() for line in output.splitlines()]
    passages = [passage for passage in re.split(r"(?m)^\.\.\.\n", excerpt) if passage]
    selected_indices = set()
    for passage in passages:
        line_count = passage.count("\n")
        windows = ["\n".join(output_lines[start : start + line_count]) for start in range(len(output_lines))]
        closest_window = difflib.get_close_matches(passage, windows, n=1, cutoff=0)[0]
        start = 0 if excerpt.startswith(passage) else windows.index(closest_window)
        selected_indices.update(range(start, start + line_count))
    updated_lines = []
    for index, line in enumerate(output_lines):
        if index in selected_indices:
            updated_lines.append(line)
        elif updated_lines[-1:] != [ELLIPSIS]:
            updated_lines.append(ELLIPSIS)
    return "".join(f"{line}\n" for line in updated_lines)


def assert_examples_match(page, directory):
    """Run the commands of `page` in `directory`. A nonzero exit code must be shown with `echo $?`."""
    path = ROOT / page
    page_text = path.read_text(encoding="utf-8")
    examples = list(COMMAND_WITH_OUTPUT.finditer(page_text))
    assert examples
    exit_code = 0
    for example in examples:
        command, excerpt = example["command"], example["output"]
        if command == PRINT_EXIT_CODE:
            assert excerpt == f"{exit_code}\n"
            exit_code = 0
            continue
        assert exit_code == 0, f"The command before {command!r} exited with {exit_code}"
        result = run_shell_command(command, directory)
        exit_code = result.returncode
        assert result.stderr == "", command
        if matches_excerpt(excerpt, result.stdout):
            continue
        if os.environ.get("UPDATE_SNAPSHOTS") != "1":
            pytest.fail(f"{page} shows:\n{example[0]}\nThe output is:\n{result.stdout}", pytrace=False)
        page_text = page_text.replace(example[0], f"$ {command}\n{update_excerpt(excerpt, result.stdout)}")
        path.write_text(page_text, encoding="utf-8")
    assert exit_code == 0


def follow_tutorial(directory):
    """Run the tutorial's steps in the empty `directory`, up to the dashboard, and verify their output."""
    (script,) = read_code_blocks(TUTORIAL_PAGE, "python")
    (directory / "make_results.py").write_text(script, encoding="utf-8")
    assert_examples_match(TUTORIAL_PAGE, directory)
