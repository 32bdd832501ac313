"""The DuckDB queries behind search, item tables, timelines and totals."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

from evaldash.errors import InputError, NotFoundError
from evaldash.model.items import NO_BUCKET
from evaldash.store.queries import (
    ItemQuery,
    SortKey,
    aggregate_by_label,
    query_item_table,
    read_item_attempts,
    read_item_timeline,
    search_item_ids,
)
from evaldash.store.store import Store
from tests.builders import build_run, write_csv
from tests.store.helpers import find_run_file, invert_one_bit

NO_IDS = pa.array([], pa.string())
SQL_TEXT = "x'); DROP TABLE items; --"


@pytest.fixture
def import_run(cli, store_path):
    """A function that imports `rows` as the next day's run, and returns the stored run."""
    run_ids = []

    def import_rows(rows, *options):
        run_id = f"day-{len(run_ids) + 1}"
        run_ids.append(run_id)
        path = write_csv(Path(f"{run_id}.csv"), rows, run_id=run_id, timestamp=f"2026-01-{len(run_ids):02}")
        result = cli("ingest", path, *options)
        assert result.exit_code == 0, result.stderr
        store = Store(store_path)
        return store.load(store.catalog().find_run(run_id))

    return import_rows


class TestSearch:
    @pytest.fixture
    def runs(self, import_run):
        first_rows = [
            {"item_id": "refund-1", "bucket": "billing", "score": 1, "output": "Été: 50% off"},
            {"item_id": "login-1", "bucket": "account", "score": 1, "output": SQL_TEXT},
            {"item_id": "marked", "bucket": "billing", "score": 1, "output": "50% off"},
        ]
        second_rows = [
            {"item_id": "login-1", "score": 0, "output": "No REFUND (a.b)", "holdout": False},
            {"item_id": "marked", "score": 0, "output": "refund", "holdout": True},
        ]
        return [import_run(first_rows), import_run(second_rows)]

    @pytest.mark.parametrize(
        ("text", "expected_ids"),
        [
            (" Refund ", ["login-1", "refund-1"]),
            ("BILLING", ["refund-1"]),
            ("éTÉ", ["refund-1"]),
            ("%", ["refund-1"]),
            ("(a.", ["login-1"]),
            (SQL_TEXT, ["login-1"]),
            (".*", []),
            ("_", []),
        ],
    )
    def test_literal_text_matches_ids_buckets_and_texts_in_any_case(self, runs, text, expected_ids):
        assert search_item_ids(runs, text, holdout_ids=NO_IDS).to_pylist() == expected_ids

    def test_the_given_holdout_ids_never_match(self, runs):
        assert search_item_ids(runs, "refund", holdout_ids=pa.array(["login-1"])).to_pylist() == ["refund-1"]

    def test_a_run_without_buckets_or_texts_is_searched_by_id(self):
        assert search_item_ids([build_run([1, 1])], "Q00001", holdout_ids=NO_IDS).to_pylist() == ["q00001"]

    def test_an_item_table_matches_the_texts_of_the_given_runs(self, runs):
        table = pa.table({"item_id": ["marked", "refund-1", "other", "login-1"]})
        page = query_item_table(table, ItemQuery(search_text="refund"), holdout_ids=NO_IDS, runs=runs)
        assert page.rows["item_id"].to_pylist() == ["refund-1", "login-1"]


class TestItemTable:
    TABLE = pa.table(
        {
            "item_id": ["e", "d", "Cc", "b", "ac", "hidden"],
            "state": ["broken", "flaky", "broken", "fixed", "broken", "broken"],
            "failures": [10, 9, None, 100, 9, 1],
            "retired": [False, False, False, True, False, False],
            SQL_TEXT: ["x", None, SQL_TEXT, "x", None, "x"],
        }
    )

    def query_page(self, **options):
        return query_item_table(self.TABLE, ItemQuery(**options), holdout_ids=pa.array(["hidden"]))

    @pytest.mark.parametrize(
        ("options", "expected_ids"),
        [
            ({}, ["e", "d", "Cc", "b", "ac"]),
            ({"search_text": "C"}, ["Cc", "ac"]),
            ({"search_text": "hidden"}, []),
            ({"filters": {"state": ["fixed", "flaky"], "retired": [False]}}, ["d"]),
            ({"filters": {"state": []}}, []),
            ({"filters": {SQL_TEXT: [None]}}, ["d", "ac"]),
            ({"filters": {SQL_TEXT: [None, SQL_TEXT]}}, ["d", "Cc", "ac"]),
            ({"sort_keys": [SortKey("failures")]}, ["d", "ac", "e", "b", "Cc"]),
            ({"sort_keys": [SortKey("failures", is_descending=True)]}, ["b", "e", "d", "ac", "Cc"]),
            ({"sort_keys": [SortKey("failures"), SortKey("item_id")], "limit": 2}, ["ac", "d"]),
            ({"offset": 9, "limit": 2}, []),
        ],
    )
    def test_rows_are_filtered_and_sorted(self, options, expected_ids):
        assert self.query_page(**options).rows["item_id"].to_pylist() == expected_ids

    def test_a_page_is_a_slice_of_all_sorted_rows(self):
        page = self.query_page(sort_keys=[SortKey("failures")], offset=2, limit=2)
        assert page.row_indices.tolist() == [1, 4, 0, 3, 2]
        assert page.rows.equals(self.TABLE.take([0, 3]))

    def test_facet_counts_apply_every_filter_but_their_own(self):
        page = self.query_page(filters={"state": ["flaky"], "retired": [False]}, facet_column="state")
        assert page.facet_counts == {"broken": 3, "flaky": 1}
        assert page.row_indices.tolist() == [1]

    @pytest.mark.parametrize(
        ("options", "error_type"),
        [({"sort_keys": [SortKey("1; SELECT 2")]}, NotFoundError), ({"offset": -1}, InputError)],
    )
    def test_an_invalid_query_is_rejected(self, options, error_type):
        with pytest.raises(error_type):
            self.query_page(**options)

    def test_concurrent_threads_receive_their_own_results(self):
        def query_first_id(item_id):
            page = query_item_table(
                pa.table({"item_id": [item_id]}), ItemQuery(), holdout_ids=pa.array(["item-0"])
            )
            return page.row_indices.tolist()

        item_ids = [f"item-{number % 2}" for number in range(40)]
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(query_first_id, item_ids)) == [[], [0]] * 20


class TestTimeline:
    @pytest.fixture(autouse=True)
    def _history(self, import_run):
        item_rows_by_day = [
            [{"score": 1, "expected": "Paris"}],
            [{"score": "", "status": "error", "expected": "PARIS"}],
            [],
            [
                {"score": score, "repeat": repeat, "expected": "Lyon"}
                for repeat, score in enumerate([1, 0, 0, 0])
            ],
        ]
        for day, item_rows in enumerate(item_rows_by_day):
            marked_row = {"item_id": "marked", "score": 1, "repeat": 0, "holdout": day == 1}
            rows = [{"item_id": SQL_TEXT, "repeat": 0, "holdout": False} | row for row in item_rows]
            import_run([marked_row, *rows])

    def read_timeline(self, store_path, item_id, holdout_ids=NO_IDS):
        store = Store(store_path)
        return read_item_timeline(
            store, store.catalog().list_runs(), "score", item_id, holdout_ids=holdout_ids
        )

    def test_each_run_with_the_item_has_a_row(self, store_path):
        timeline, corrupt_runs = self.read_timeline(store_path, SQL_TEXT)
        assert corrupt_runs == []
        assert timeline.select(["run_id", "outcome", "score", "edited"]).to_pydict() == {
            "run_id": ["day-1", "day-2", "day-4"],
            "outcome": ["pass", "error", "fail"],
            "score": [1, None, 0.25],
            "edited": [False, False, True],
        }

    @pytest.mark.parametrize(
        ("item_id", "holdout_ids"), [("marked", NO_IDS), (SQL_TEXT, pa.array([SQL_TEXT]))]
    )
    def test_a_holdout_item_has_no_rows(self, store_path, item_id, holdout_ids):
        timeline, _ = self.read_timeline(store_path, item_id, holdout_ids)
        assert len(timeline) == 0

    def test_a_corrupt_run_is_reported_and_skipped(self, store_path):
        invert_one_bit(find_run_file(store_path, "day-2"))
        timeline, corrupt_runs = self.read_timeline(store_path, SQL_TEXT)
        assert timeline["run_id"].to_pylist() == ["day-1", "day-4"]
        assert [corrupt_run.run_id for corrupt_run in corrupt_runs] == ["day-2"]


class TestAttempts:
    def test_each_repeat_has_its_texts_and_only_a_counted_score(self, import_run):
        run = import_run(
            [
                {"item_id": "a", "repeat": 2, "score": 0, "status": "error", "output": "second"},
                {"item_id": "a", "repeat": 1, "score": 1, "status": "ok", "output": "first"},
                {"item_id": "hidden", "repeat": 1, "score": 1, "status": "ok", "output": "secret"},
                {"item_id": "other", "repeat": 1, "score": 1, "status": "ok", "output": "other"},
            ]
        )
        attempts = read_item_attempts(
            run, "score", ["a", "hidden", SQL_TEXT], holdout_ids=pa.array(["hidden"])
        )
        assert attempts.select(["item_id", "status", "score", "output", "input"]).to_pydict() == {
            "item_id": ["a", "a"],
            "status": ["ok", "error"],
            "score": [1, None],
            "output": ["first", "second"],
            "input": [None, None],
        }

    def test_another_metric_supplies_the_input_but_not_the_explanation(self, import_run):
        run = import_run(
            [
                {
                    "item_id": "a",
                    "metric": "brief",
                    "score": 1,
                    "input": "why?",
                    "output": "x",
                    "explanation": "short",
                },
                {"item_id": "a", "metric": "factual", "score": 0, "output": "y"},
            ],
            "--primary",
            "factual",
        )
        (attempt,) = read_item_attempts(run, "factual", ["a"], holdout_ids=NO_IDS).to_pylist()
        assert (attempt["input"], attempt["output"], attempt["explanation"]) == ("why?", "y", None)

    @pytest.mark.parametrize(("metric", "expected_scores"), [("score", [0]), ("missing", [])])
    def test_a_run_may_lack_texts_or_the_metric(self, metric, expected_scores):
        attempts = read_item_attempts(build_run([1, 0]), metric, ["q00001"], holdout_ids=NO_IDS)
        assert attempts["score"].to_pylist() == expected_scores


class TestTotals:
    @pytest.fixture
    def run(self, import_run):
        columns = ("item_id", "language", "score", "status", "sample_weight")
        rows = [
            ("a", SQL_TEXT, 1, "ok", 3),
            ("b", SQL_TEXT, 0, "ok", 1),
            ("c", SQL_TEXT, "", "error", 1),
            ("d", "", 1, "ok", 1),
            ("hidden", "secret", 1, "ok", 1),
        ]
        return import_run([dict(zip(columns, row, strict=True)) for row in rows])

    def test_totals_are_weighted_and_omit_the_holdout(self, run):
        totals = aggregate_by_label([run], "score", "language", holdout_ids=pa.array(["hidden"]))
        assert totals.to_pydict() == {
            "run_id": ["day-1", "day-1"],
            "value": [NO_BUCKET, SQL_TEXT],
            "n_items": [1, 3],
            "n_scored": [1, 2],
            "n_errors": [0, 1],
            "n_passed": [1, 1],
            "n_failed": [0, 1],
            "mean": [1, 0.75],
        }

    def test_a_run_label_gives_each_runs_score(self):
        runs = [build_run(scores, day, labels={"model": "m"}) for day, scores in enumerate([[1, 0], [1, 1]])]
        totals = aggregate_by_label(runs, "score", "model", holdout_ids=NO_IDS)
        assert totals["mean"].to_pylist() == [0.5, 1]

    def test_an_unknown_label_is_rejected(self, run):
        with pytest.raises(NotFoundError):
            aggregate_by_label([run], "score", "langauge", holdout_ids=NO_IDS)
