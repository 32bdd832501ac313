"""Real benchmark results give the published scores through the command line, with no options."""

import json

import pytest
from pytest import approx

from tests.conftest import SHARED_DIRECTORY
from tests.readers.harness.helpers import list_stored_runs, read_single_run

DIRECTORY = SHARED_DIRECTORY / "samples"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text()) if DIRECTORY.is_dir() else {}
SAMPLE_NAMES = [name for name in EXPECTED if not name.startswith("tables/")]


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_sample_directory_gives_the_published_score(name, cli):
    expected = EXPECTED[name]
    result = cli("ingest", DIRECTORY / name)
    assert result.exit_code == 0, result.stderr
    runs = list_stored_runs(cli)
    assert len(runs) == expected["runs"]
    assert runs[0]["metrics"][runs[0]["primary"]] == approx(expected["mean"], rel=5e-4)
    assert runs[0]["finished"]

    # MT-Bench's score is a mean over turns, so a turn is an item and a question is a cluster.
    items = read_single_run(DIRECTORY / name).items
    questions = items.ids if items.cluster is None else items.cluster
    assert len(set(questions.to_pylist())) == expected["items"]


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_gate_and_compare_accept_the_sample_directory(name, cli):
    path = DIRECTORY / name
    assert cli("compare", path, path, "--format", "json").json["delta"] == 0
    assert cli("ingest", path).exit_code == 0
    assert cli("init").exit_code == 0
    verdict = cli("gate", path, "--format", "json").json["verdict"]
    assert verdict == ("incomplete" if name == "mt_bench" else "floors_only")  # 120 of 160 judgments failed.
