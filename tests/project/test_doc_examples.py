"""The tutorial and the guides' examples print what the manual shows.

Each `$ COMMAND` in a `console` block runs in a shell. A `...` line matches any number of output lines. After
an intended change of output, run `UPDATE_SNAPSHOTS=1 pytest tests/project/test_doc_examples.py` and review
the diff.
"""

import shutil

import pytest

import evaldash
from tests.project.manual import ROOT, assert_examples_match, follow_tutorial, read_code_blocks

GUIDES_ON_TUTORIAL_PROJECT = ["import-results", "fix-a-failing-gate", "size-a-suite", "run-fewer-items"]


@pytest.fixture(scope="module")
def tutorial_directory(tmp_path_factory):
    """An empty directory in which the tutorial has been followed, and its output verified."""
    directory = tmp_path_factory.mktemp("tutorial")
    follow_tutorial(directory)
    return directory


@pytest.fixture
def tutorial_project(tutorial_directory, tmp_path, monkeypatch):
    """A writable copy of the tutorial's files, as the working directory."""
    shutil.copytree(tutorial_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_tutorial_gate_needs_only_policy_and_baseline_file(tutorial_project):
    shutil.rmtree(tutorial_project / ".evaldash")

    verdict = evaldash.gate(None, "bad-change.csv").to_dict()

    assert verdict["verdict"] == "fail"
    assert verdict["comparison"]["history"]["runs"] == 7
    assert evaldash.gate(None, "good-change.csv").verdict == "pass"


@pytest.mark.parametrize("guide_name", GUIDES_ON_TUTORIAL_PROJECT)
def test_guide_examples(tutorial_project, guide_name):
    assert_examples_match(f"docs/guides/{guide_name}.md", tutorial_project)


def test_sequential_monitor_example_stops_on_regression(tutorial_project):
    (script,) = read_code_blocks("docs/guides/run-fewer-items.md", "python")
    namespace = {"evaldash": evaldash, "store": evaldash.open_store(), "evaluate": lambda item_id: 0}

    exec(script, namespace)

    assert namespace["monitor"].decision == "regression"
    assert namespace["monitor"].result.n_used < 200


def test_readme_example(tmp_path):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    assert_examples_match("README.md", tmp_path)


def test_drift_guide_examples(demo_directory, tmp_path):
    shutil.copytree(demo_directory, tmp_path, dirs_exist_ok=True)
    assert_examples_match("docs/guides/find-when-it-started.md", tmp_path)


def test_api_example(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    namespace = {}

    exec(read_code_blocks("docs/reference/api.md", "python")[0], namespace)

    assert namespace["verdict"].verdict == "fail"
