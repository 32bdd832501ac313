"""Example queries. Each works on any store, whatever its suites, systems and metrics."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Example:
    """A query and the settings of its chart. The field names are URL parameters."""

    sql: str
    chart: str
    x: str
    y: str
    series: str | None = None


EXAMPLES = {
    "Score over time": Example(
        sql="""\
SELECT timestamp, suite || ' / ' || system AS system, run_id, primary_metric, score, n_items
FROM runs
WHERE mainline AND NOT excluded
ORDER BY timestamp""",
        chart="line",
        x="timestamp",
        y="score",
        series="system",
    ),
    "Mean score by bucket": Example(
        sql="""\
SELECT suite, coalesce(bucket, '(no bucket)') AS bucket, avg(mean) AS score, count(DISTINCT item_id) AS items
FROM item_scores JOIN runs USING (suite, run_id)
WHERE mainline AND NOT excluded AND metric = primary_metric
GROUP BY ALL
ORDER BY score""",
        chart="bar",
        x="bucket",
        y="score",
        series="suite",
    ),
    "Items that vary most between runs": Example(
        sql="""\
SELECT suite, runs.system, item_id, count(mean) AS runs, avg(mean) AS score, stddev(mean) AS sd
FROM item_scores JOIN runs USING (suite, run_id)
WHERE mainline AND NOT excluded AND metric = primary_metric
GROUP BY ALL
HAVING sd > 0
ORDER BY sd DESC, runs DESC, item_id
LIMIT 100""",
        chart="scatter",
        x="runs",
        y="sd",
    ),
    "Most frequent errors": Example(
        sql="""\
SELECT left(error, 120) AS error, count(*) AS results, count(DISTINCT (suite, run_id)) AS runs
FROM details
WHERE error IS NOT NULL
GROUP BY ALL
ORDER BY results DESC
LIMIT 20""",
        chart="bar",
        x="error",
        y="results",
    ),
}
