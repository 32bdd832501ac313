import pytest

from tests.builders import write_csv


@pytest.fixture
def sign_off(cli, tmp_path):
    """Sign off rows, or a stored run's id, through the command line."""

    def run_baseline(rows, *args, name="base", **shared):
        source = rows if isinstance(rows, str) else write_csv(tmp_path / f"{name}.csv", rows, **shared)
        return cli("baseline", source, "--by", "Release manager", "--reason", "Looks right", *args)

    return run_baseline


@pytest.fixture
def gate(cli, sign_off, tmp_path):
    """Gate candidate rows against baseline rows (or none) and a policy, with no store."""

    def run_gate(baseline, candidate, *args, policy=None, **shared):
        if baseline is not None:
            (tmp_path / "lax.toml").write_text("floor = false\nbucket_floor = false")
            signed = sign_off(baseline, "--policy", "lax.toml")
            assert signed.exit_code == 0, signed.stderr
        if policy is not None:
            (tmp_path / "evaldash.toml").write_text(policy)
        return cli("gate", write_csv(tmp_path / "new.csv", candidate, **shared), "--format", "json", *args)

    return run_gate
