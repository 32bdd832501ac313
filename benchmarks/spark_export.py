"""PySpark computes evaldash's totals from an exported dataset: `python -m benchmarks.spark_export PYTHON`.

PYTHON is an interpreter that has `pyspark`, which needs Java. The demo store is exported after one run has
been removed and another excluded, and Spark's totals are compared with those of `evaldash sql`.
"""

import argparse
import json
import math
import os
import subprocess
import tempfile
from pathlib import Path

import evaldash
from evaldash.demo.workspace import build_demo

# Valid in both Spark and DuckDB.
TOTALS_QUERY = """
SELECT suite, run_id, metric, in_history, count(*) AS result_count, count(score) AS scored_count,
       count(DISTINCT item_id) AS item_count, coalesce(sum(score), 0) AS score_sum
FROM {results} GROUP BY suite, run_id, metric, in_history
"""
STORE_RESULTS = """(
SELECT results.*, (mainline AND NOT excluded)::VARCHAR AS in_history
FROM results JOIN runs USING (suite, run_id)
)"""
SPARK_PROGRAM = """
import json, sys
from pyspark.sql import SparkSession

spark = (
    SparkSession.builder.master("local[1]")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.ui.enabled", "false")
    .config("spark.sql.shuffle.partitions", "1")
    .getOrCreate()
)
spark.read.parquet("dataset").createOrReplaceTempView("results")
rows = [row.asDict() for row in spark.sql(sys.argv[1]).collect()]
with open("totals.json", "w") as file:
    json.dump({"version": spark.version, "rows": rows}, file)
spark.stop()
"""


def index_totals(rows: list[dict]) -> dict[tuple, dict]:
    return {(row["suite"], row["run_id"], row["metric"]): row for row in rows}


def are_totals_equal(expected: dict, actual: dict) -> bool:
    """Return whether two rows are equal, apart from the rounding that the order of a sum causes."""
    has_equal_sum = math.isclose(expected["score_sum"], actual["score_sum"], rel_tol=1e-12)
    return has_equal_sum and expected | {"score_sum": None} == actual | {"score_sum": None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="an interpreter that has pyspark")
    spark_python = parser.parse_args().python.absolute()
    with tempfile.TemporaryDirectory() as directory:
        store = build_demo(Path(directory))
        removed_run, excluded_run, *_ = store.catalog().list_runs()
        evaldash.remove(store, removed_run.run_id, suite=removed_run.suite)
        evaldash.exclude(
            store, excluded_run.run_id, suite=excluded_run.suite, reason="outage", by="benchmark"
        )
        report = evaldash.export(store, f"{directory}/dataset/", holdout="include")
        store_query = TOTALS_QUERY.format(results=STORE_RESULTS)
        expected_totals = index_totals(evaldash.sql(store, store_query, holdout="include").to_rows())
        subprocess.run(
            [spark_python, "-c", SPARK_PROGRAM, TOTALS_QUERY.format(results="results")],
            cwd=directory,
            env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": str(spark_python)},
            check=True,
        )
        spark_output = json.loads(Path(directory, "totals.json").read_text())
        file_count = len(list(Path(directory, "dataset").rglob("*.parquet")))
    spark_totals = index_totals(spark_output["rows"])
    if spark_totals.keys() != expected_totals.keys():
        raise SystemExit(f"Only one side has {sorted(spark_totals.keys() ^ expected_totals.keys())}.")
    for key, expected in expected_totals.items():
        if not are_totals_equal(expected, spark_totals[key]):
            raise SystemExit(f"evaldash has {expected}, but Spark has {spark_totals[key]}.")
    print(
        f"Spark {spark_output['version']} read {report.n_results:,} results of {len(report.runs):,} runs "
        f"from {file_count} files. All {len(spark_totals):,} totals by run and metric equal evaldash's."
    )


if __name__ == "__main__":
    main()
