"""Carrying a sign-off from a shared store into a checkout."""

import shutil

import pytest

import evaldash
from tests.builders import build_store, simulate_flaky_history, write_csv


@pytest.fixture
def enter(cli, tmp_path, monkeypatch):
    """Return a function that changes to a named checkout. All checkouts share one store."""
    build_store(tmp_path / "store", simulate_flaky_history(8, 100))
    monkeypatch.setenv("EVALDASH_STORE", str(tmp_path / "store"))

    def change_checkout(name):
        (tmp_path / name / ".git").mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        return tmp_path / name / "baselines" / "default.json"

    return change_checkout


def pull(cli):
    return [entry["outcome"] for entry in cli("baseline", "--pull", "--format", "json").json["baselines"]]


def test_each_new_sign_off_arrives_byte_for_byte(cli, enter, sign_off):
    for run_id in "run-6", "run-7":
        signed_path = enter("dashboard")
        assert sign_off(run_id).exit_code == 0
        pulled_path = enter("checkout")
        assert (pull(cli), pull(cli)) == (["written"], ["unchanged"])
        assert pulled_path.read_bytes() == signed_path.read_bytes()


def test_a_sign_off_with_no_stored_copy_is_rebuilt(cli, enter, sign_off, tmp_path):
    signed_path = enter("dashboard")
    sign_off("latest")
    shutil.rmtree(tmp_path / "store" / "baselines")
    pulled_path = enter("checkout")
    assert evaldash.pull_baseline(evaldash.open_store()).written_paths[0].resolve() == pulled_path
    assert pulled_path.read_bytes() == signed_path.read_bytes()


def test_a_sign_off_that_only_the_checkout_has_is_never_overwritten(cli, enter, sign_off, tmp_path):
    enter("dashboard")
    sign_off("run-5")
    path = enter("checkout")
    pull(cli)
    evaldash.baseline(None, write_csv(tmp_path / "local.csv", [1] * 100), by="A", reason="Offline")
    content = path.read_bytes()
    assert pull(cli) == ["ahead"]
    enter("dashboard")
    sign_off("run-7")
    enter("checkout")
    assert cli("baseline", "--pull").exit_code == 2
    assert path.read_bytes() == content


def test_bad_usage_exits_2(cli, enter):
    enter("checkout")
    assert pull(cli) == []
    for args in ["--pull", "latest"], ["--pull", "--suite", "other"], ["latest"], []:
        assert cli("baseline", *args).exit_code == 2
