"""The `sample` command and API."""

import csv
import io

import pytest
from pytest import approx

import evaldash
from tests.builders import write_csv

BUCKET_SIZES = {"big": 160, "medium": 38, "tiny": 2}
ROWS = [
    {"item_id": f"{bucket}-{index}", "bucket": bucket, "score": int(bucket != "tiny")}
    for bucket, size in BUCKET_SIZES.items()
    for index in range(size)
]


@pytest.fixture
def suite_path(tmp_path):
    return write_csv(tmp_path / "suite.csv", ROWS)


def test_every_bucket_is_sampled_and_its_weights_sum_to_its_size(suite_path):
    table = evaldash.sample(None, suite_path, fraction=0.1).item_table
    assert len(table) == table.item_id.nunique() == 20
    assert table.groupby("bucket").sample_weight.sum().to_dict() == approx(BUCKET_SIZES)


def test_sample_depends_on_the_seed_and_not_on_row_order(suite_path, tmp_path):
    reversed_path = write_csv(tmp_path / "reversed.csv", ROWS[::-1])
    ids = evaldash.sample(None, suite_path, size=30, seed=4).ids
    assert ids == evaldash.sample(None, reversed_path, size=30, seed=4).ids
    assert ids != evaldash.sample(None, suite_path, size=30, seed=5).ids


@pytest.mark.parametrize("columns", [("item_id", "bucket", "sample_weight"), ("item_id",)])
def test_sampled_results_are_reweighted_with_or_without_the_weight_column(cli, suite_path, tmp_path, columns):
    sampled_rows = csv.DictReader(
        io.StringIO(cli("sample", suite_path, "--size", 10, "--format", "csv").stdout)
    )
    rows = [
        {name: row[name] for name in columns} | {"score": int(row["bucket"] == "big")} for row in sampled_rows
    ]
    options = [] if "sample_weight" in columns else ["--sample"]
    result = cli(
        "compare", suite_path, write_csv(tmp_path / "pr.csv", rows), *options, "--format", "json"
    ).json
    assert (result["candidate"]["score"], result["delta"]) == approx((160 / 200, -38 / 200))
    assert result["missing_items"] == []


def test_holdout_is_hidden_even_in_a_run_that_predates_it(cli, tmp_path):
    holdout_rows = [row | {"holdout": row["bucket"] == "medium"} for row in ROWS]
    for day, rows in (1, ROWS), (2, holdout_rows):
        cli("ingest", write_csv(tmp_path / "r.csv", rows, run_id=f"r{day}", timestamp=f"2026-01-0{day}"))
    for run in "r1", "r2":
        output = cli("sample", run).stdout
        assert "big-0" in output
        assert "medium" not in output + cli("plan", run).stdout


def test_default_run_is_the_latest_complete_run(cli, tmp_path):
    cli("ingest", write_csv(tmp_path / "all.csv", ROWS, timestamp="2026-01-01"))
    cli("ingest", write_csv(tmp_path / "part.csv", ROWS[:9], timestamp="2026-01-02"), "--sample")
    assert cli("sample", "--format", "json").json["n_sampled"] == 200


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--size", 2], "at least 3 items"),
        (["--size", 0], "1 or more"),
        (["--fraction", 20], "between 0 and 1"),
        (["--size", 5, "--fraction", 0.5], "not both"),
    ],
)
def test_invalid_size_is_a_usage_error(cli, suite_path, options, expected_message):
    result = cli("sample", suite_path, *options)
    assert result.exit_code == 2
    assert expected_message in result.stderr
