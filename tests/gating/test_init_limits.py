"""`init` says when a suite's noise leaves only a very wide allowance."""

import tomllib

import numpy as np
import pytest

from tests.builders import build_store, write_csv


@pytest.mark.parametrize(("item_count", "is_too_small"), [(40, True), (1000, False)])
def test_init_says_when_a_suite_is_too_small_to_gate(cli, tmp_path, item_count, is_too_small):
    path = write_csv(tmp_path / "run.csv", [1, 1, 1, 0] * (item_count // 4))

    result = cli("init", path)

    policy_text = (tmp_path / "evaldash.toml").read_text()
    assert result.exit_code == 0
    assert ("too small to gate" in result.unwrapped_stdout) == is_too_small
    assert ("too small to gate" in policy_text) == is_too_small
    assert (tomllib.loads(policy_text)["suites"]["default"]["allowance"] > 0.15) == is_too_small


def test_init_does_not_attribute_shared_noise_to_the_item_count(cli, tmp_path):
    rng = np.random.default_rng(0)
    build_store(tmp_path / ".evaldash", rng.random((20, 1000)) < rng.normal(0.6, 0.1, (20, 1)))

    output = cli("init").unwrapped_stdout

    assert "too noisy to gate" in output
    assert "too small" not in output
