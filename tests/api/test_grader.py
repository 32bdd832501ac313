"""`audit_grader`, the `grader` command, stored labels, and comparisons that labels correct."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.inter_rater import cohens_kappa

import evaldash
from evaldash.api.labels import correct_comparison
from evaldash.errors import InputError, NotFoundError, StoreError
from evaldash.store.labels import read_labels

INDICES = np.arange(400)
ITEM_IDS = [f"q{index:03}" for index in INDICES]
IS_CORRECT = INDICES % 5 > 0
IS_VERBOSE = INDICES % 2 == 0
SHORT_OUTPUTS = [f"answer {index}" for index in INDICES]
LONG_OUTPUTS = [
    f"It is {index}, as explained at length" if IS_VERBOSE[index] else f"{index}" for index in INDICES
]


def build_frame(run_id, scores, outputs, grader="exact", **columns):
    return pd.DataFrame(
        {
            "run_id": run_id,
            "timestamp": "2026-01-01" if run_id == "old" else "2026-01-02",
            "grader": grader,
            "item_id": ITEM_IDS,
            "bucket": np.where(IS_VERBOSE, "essay", "quiz"),
            "score": np.asarray(scores, float),
            "output": outputs,
            **columns,
        }
    )


def build_labels(item_ids, run_ids=("old", "new"), **columns):
    rows = [
        (run_id, item_id, float(IS_CORRECT[int(item_id[1:])])) for run_id in run_ids for item_id in item_ids
    ]
    return pd.DataFrame(rows, columns=["run_id", "item_id", "score"]).assign(**columns)


def add_true_labels(store, run_id, item_ids, *, is_random=True):
    scores = build_labels(item_ids, [run_id]).set_index("item_id")["score"].to_dict()
    return evaldash.add_labels(store, run_id, scores, is_random=is_random)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Every run is equally correct, but `exact` fails the verbose outputs of `new`, and `judge` does not."""
    monkeypatch.chdir(tmp_path)
    store = evaldash.open_store()
    evaldash.ingest(store, build_frame("old", IS_CORRECT, SHORT_OUTPUTS))
    evaldash.ingest(store, build_frame("new", IS_CORRECT & ~IS_VERBOSE, LONG_OUTPUTS))
    evaldash.ingest(store, build_frame("regraded", IS_CORRECT, LONG_OUTPUTS, "judge"))
    return store


@pytest.fixture
def sample(store):
    return evaldash.draw_label_sample(store, "new", 60)


class TestTwoGraders:
    def test_the_audit_finds_where_they_disagree(self, store):
        audit = evaldash.audit_grader(store, "new", "regraded")
        result = audit.to_dict()
        assert result["confusion"] == {"both_pass": 160, "stricter": 0, "more_lenient": 160, "both_fail": 80}
        assert audit.agreement == 0.6
        assert audit.kappa == pytest.approx(cohens_kappa([[160, 0], [160, 80]]).kappa)
        assert result["kappa_ci"][0] < audit.kappa < result["kappa_ci"][1]
        assert result["delta_ci"][0] < result["delta"] == 0.4
        assert [(row["bucket"], row["p_adjusted"] < 0.05) for row in result["buckets"]] == [
            ("essay", True),
            ("quiz", False),
        ]
        assert audit.primary.length_bias.is_significant and audit.primary.length_bias.correlation > 0
        assert set(audit.disagreement_table["item_id"]) == set(np.array(ITEM_IDS)[IS_CORRECT & IS_VERBOSE])
        assert audit.disagreements[0]["output"] == LONG_OUTPUTS[2]

    def test_only_identical_outputs_count(self, store):
        outputs = [*LONG_OUTPUTS[:100], *SHORT_OUTPUTS[100:]]
        audit = evaldash.audit_grader(store, "new", build_frame("other", IS_CORRECT, outputs, "judge"))
        assert audit.primary.confusion.item_count == 100
        assert "300" in audit.warnings[0]
        with pytest.raises(InputError, match="identical"):
            evaldash.audit_grader(store, "old", "regraded")

    def test_runs_without_outputs_are_compared_with_a_warning(self):
        frames = [build_frame(name, np.ones(400), "", name).drop(columns="output") for name in ("a", "b")]
        audit = evaldash.audit_grader(None, *frames)
        assert (audit.agreement, audit.kappa, audit.primary.length_bias) == (1, None, None)
        assert audit.primary.agreement_ci[0] < 1
        assert "`output`" in audit.warnings[0]

    def test_a_metric_without_a_threshold_is_rejected(self):
        frames = [build_frame(name, INDICES, SHORT_OUTPUTS, name) for name in ("a", "b")]
        with pytest.raises(InputError, match="threshold"):
            evaldash.audit_grader(None, *frames)

    @pytest.mark.parametrize("output_format", ["text", "markdown", "json"])
    def test_the_command_prints_every_format(self, store, sample, cli, output_format):
        build_labels(sample).to_csv("labels.csv", index=False)
        result = cli("grader", "new", "regraded", "--labels", "labels.csv", "--format", output_format)
        assert result.exit_code == 0
        assert "q002" in result.stdout and "human labels" in result.stdout


class TestStoredLabels:
    def test_a_sample_is_paired_and_extends(self, store, sample):
        assert evaldash.draw_label_sample(store, "old", 90)[:60] == sample
        assert evaldash.draw_label_sample(store, "new", 60, seed=1) != sample

    def test_a_files_labels_are_saved_once(self, store, sample):
        with pytest.raises(InputError, match="No label"):
            evaldash.audit_grader(store, "new")
        labels = build_labels(sample)
        assert evaldash.audit_grader(store, "new", labels=labels, save_labels=False).saved_label_count == 0
        first = evaldash.audit_grader(store, "new", labels=labels)
        assert first.saved_label_count == 120
        assert evaldash.audit_grader(store, "new", labels=labels).saved_label_count == 0
        assert evaldash.audit_grader(store, "new").disagreements == first.disagreements

    def test_a_later_label_replaces_or_withdraws_an_earlier_one(self, store):
        evaldash.add_labels(store, "new", {"q001": 1, "q002": 1}, is_random=False, labelled_by="reviewer")
        evaldash.add_labels(store, "new", {"q001": 0, "q002": None}, is_random=False)
        assert [(label.item_id, label.score) for label in evaldash.list_labels(store, "new")] == [("q001", 0)]
        assert len(read_labels(store.store, "default")) == 4

    def test_labels_follow_the_output_and_not_the_run(self, store, sample):
        add_true_labels(store, "new", sample)
        assert [label.is_random for label in evaldash.list_labels(store, "regraded")] == [True] * 60
        assert evaldash.list_labels(store, "old") == []

    def test_the_labels_that_survive_a_change_of_outputs_are_not_random(self, store, sample):
        add_true_labels(store, "new", sample)
        outputs = [*LONG_OUTPUTS[:200], *SHORT_OUTPUTS[200:]]
        evaldash.ingest(store, build_frame("new", IS_CORRECT, outputs), replace=True)
        labels = evaldash.list_labels(store, "new")
        assert {label.item_id for label in labels} == {item_id for item_id in sample if item_id < "q200"}
        assert not any(label.is_random for label in labels)
        audit = evaldash.audit_grader(store, "new")
        assert (audit.primary.agreement_ci, audit.corrected_scores[0].estimate) == (None, None)

    def test_a_file_row_for_another_output_is_left_out(self, store):
        labels = build_labels(["q001", "q002"], ["new"], output=[LONG_OUTPUTS[1], "another answer"])
        evaldash.audit_grader(store, "new", labels=labels)
        assert [label.item_id for label in evaldash.list_labels(store, "new")] == ["q001"]

    def test_a_biased_file_is_stored_as_not_random(self, store):
        failures = np.array(ITEM_IDS)[~IS_CORRECT]
        evaldash.audit_grader(store, "old", labels=build_labels(failures, ["old"]))
        assert {label.is_random for label in evaldash.list_labels(store, "old")} == {False}

    def test_concurrent_writers_lose_no_label(self, store):
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(lambda item_id: add_true_labels(store, "new", [item_id]), ITEM_IDS[:12]))
        assert len(evaldash.list_labels(store, "new")) == 12

    @pytest.mark.parametrize(
        ("scores", "error_type"),
        [({"q001": 5}, InputError), ({"q001": np.nan}, InputError), ({"q001": 1, "x": 1}, NotFoundError)],
    )
    def test_invalid_labels_store_nothing(self, store, scores, error_type):
        with pytest.raises(error_type):
            evaldash.add_labels(store, "new", scores, is_random=True)
        assert evaldash.list_labels(store, "new") == []

    def test_a_corrupt_record_is_reported(self, store, sample):
        add_true_labels(store, "new", sample)
        (record,) = store.path.glob("labels/*/*/record.json")
        record.chmod(0o600)
        record.write_bytes(record.read_bytes().replace(b'"score": 1.0', b'"score": 0.0'))
        with pytest.raises(StoreError):
            evaldash.list_labels(store, "new")
        assert len(evaldash.check(store).problems) == 1
        comparison = evaldash.compare(store, "old", "new")
        assert comparison.corrected is None and "label record" in comparison.warnings[0]

    def test_merging_copies_each_label_once(self, store, sample):
        add_true_labels(store, "new", sample)
        destination = evaldash.open_store("other")
        for _ in range(2):
            evaldash.ingest(destination, store.path)
        assert len(read_labels(destination.store, "default")) == 60
        assert evaldash.list_labels(destination, "new") == evaldash.list_labels(store, "new")

    def test_a_format_1_store_takes_labels_and_keeps_its_files(self, tmp_path):
        (marker,) = (Path(__file__).parents[1] / "fixtures" / "format-1").glob("**/store.json")
        path = shutil.copytree(marker.parent, tmp_path / "store")
        original = {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}
        store = evaldash.open_store(path)
        run = store.load(store.catalog().list_runs()[0])
        assert evaldash.list_labels(store, run) == []
        evaldash.add_labels(store, run, {evaldash.draw_label_sample(store, run)[0]: 1}, is_random=True)
        assert len(evaldash.list_labels(store, run)) == 1
        assert all(file.read_bytes() == content for file, content in original.items())

    def test_no_holdout_item_is_drawn_stored_or_listed(self, store):
        add_true_labels(store, "new", ITEM_IDS[:20])
        evaldash.ingest(store, build_frame("marked", IS_CORRECT, SHORT_OUTPUTS, holdout=INDICES < 100))
        with pytest.raises(NotFoundError):
            add_true_labels(store, "new", ["q050"])
        audit = evaldash.audit_grader(store, "new", "regraded", labels=build_labels(ITEM_IDS))
        listed_ids = [label.item_id for label in evaldash.list_labels(store, "new")]
        assert listed_ids == sorted(evaldash.draw_label_sample(store, "new", 400)) == ITEM_IDS[100:]
        assert "q0" not in json.dumps(audit.to_dict())
        assert audit.saved_label_count == 600


def compute_correction(store, labels=None, run_ids=("old", "new")):
    return evaldash.compare(store, *run_ids, labels=labels).corrected


class TestCorrectedChange:
    def test_a_drop_that_people_do_not_see_is_the_graders(self, store, sample):
        corrected = compute_correction(store, build_labels(sample))
        assert (corrected.delta, corrected.label_count, corrected.is_paired) == (0, 60, True)
        assert corrected.raw_delta == pytest.approx(-0.4)
        assert -0.1 < corrected.ci[0] < 0 < corrected.ci[1] < 0.1
        assert corrected.grader_fraction == 1
        assert corrected.candidate.estimate.ci[0] < 0.8 < corrected.candidate.estimate.ci[1]

    def test_stored_labels_apply_without_a_file(self, store, sample):
        assert compute_correction(store) is None
        add_true_labels(store, "new", sample)
        partial = compute_correction(store)
        assert partial.delta is None and partial.candidate.estimate is not None
        add_true_labels(store, "old", sample)
        add_true_labels(store, "old", sorted(set(ITEM_IDS) - set(sample))[:5], is_random=False)
        corrected = compute_correction(store)
        assert corrected.ci == compute_correction(store, build_labels(sample)).ci
        assert corrected.baseline.unused_label_count == 5 and corrected.warnings

    def test_separate_samples_give_a_wider_interval(self, store):
        item_ids = evaldash.draw_label_sample(store, "new", 120)
        labels = pd.concat([build_labels(item_ids[:60], ["old"]), build_labels(item_ids[60:], ["new"])])
        corrected = compute_correction(store, labels)
        assert (corrected.is_paired, corrected.label_count) == (False, 120)
        assert corrected.ci[0] < 0 < corrected.ci[1]
        assert np.ptp(corrected.ci) > np.ptp(compute_correction(store, build_labels(item_ids[:60])).ci)

    @pytest.mark.parametrize("selection", ["declared", "flipped", "one bucket"])
    def test_labels_that_are_not_random_correct_nothing(self, store, sample, selection):
        labels = {
            "declared": build_labels(sample, random=False),
            "flipped": build_labels(np.array(ITEM_IDS)[IS_CORRECT & IS_VERBOSE][:40]),
            "one bucket": build_labels(ITEM_IDS[1:80:2]),
        }[selection]
        corrected = compute_correction(store, labels)
        assert (corrected.delta, corrected.ci, corrected.candidate.estimate) == (None, None, None)
        assert "at random" in corrected.reason

    def test_the_command_takes_human_labels_beside_a_runs_own_labels(self, store, sample, cli):
        build_labels(sample).to_csv("labels.csv", index=False)
        build_labels(sample, random=False).to_csv("chosen.csv", index=False)
        build_frame("new", IS_CORRECT & ~IS_VERBOSE, LONG_OUTPUTS).to_csv("new.csv", index=False)
        result = cli(
            "compare", "old", "new.csv", "--labels", "labels.csv", "--label", "team=a", "--format", "json"
        )
        assert (result.json["corrected"]["delta"], result.json["corrected"]["label_count"]) == (0, 60)
        assert result.json["label_changes"] == {"team": [None, "a"]}
        assert (
            "mostly the grader's" in cli("compare", "old", "new", "--labels", "labels.csv").unwrapped_stdout
        )
        assert (
            "not sampled at random" in cli("compare", "old", "new", "--labels", "chosen.csv").unwrapped_stdout
        )

    def test_a_dict_of_labels_still_describes_the_candidate(self, store):
        candidate = build_frame("new", IS_CORRECT, LONG_OUTPUTS)
        comparison = evaldash.compare(store, "old", candidate, labels={"team": "a"})
        assert (comparison.candidate.labels["team"], comparison.corrected) == ("a", None)

    def test_too_few_labels_correct_nothing(self, store, sample):
        assert compute_correction(store, build_labels(sample[:5])).delta is None

    def test_incomparable_runs_are_not_corrected(self, store, sample):
        assert compute_correction(store, build_labels(sample), ("old", "regraded")) is None

    def test_labels_that_match_no_run_are_rejected(self, store, sample):
        with pytest.raises(InputError, match="typo"):
            compute_correction(store, build_labels(sample, ["typo"]))
        with pytest.raises(InputError, match="run_id"):
            compute_correction(store, build_labels(sample, ["new"]).drop(columns="run_id"))


class TestNq301:
    RUN_IDS = ("fewshot-n64", "zeroshot")

    @pytest.fixture
    def store(self, shared, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        store = evaldash.open_store()
        evaldash.ingest(store, shared / "histories" / "nq301" / "results.csv.gz")
        return store

    @pytest.fixture
    def labels(self, shared):
        return pd.read_csv(shared / "histories" / "nq301" / "human_labels.csv")

    def test_gpt_4_accepts_long_answers_that_exact_match_rejects(self, store):
        comparison = evaldash.audit_grader(store, "zeroshot", "zeroshot-gpt4").primary
        assert (comparison.confusion.more_lenient, comparison.confusion.stricter) == (165, 0)
        assert comparison.length_bias.is_significant and comparison.length_bias.correlation > 0

    def test_the_drop_is_mostly_the_graders(self, store, labels):
        corrected = compute_correction(store, labels, self.RUN_IDS)
        assert corrected.raw_delta == pytest.approx(-64 / 301)
        assert corrected.delta == pytest.approx(-0.046, abs=0.002)
        assert corrected.grader_fraction > 0.75

    def test_intervals_from_60_items_cover_the_annotators_change(self, store, labels):
        comparison = evaldash.compare(store, *self.RUN_IDS)
        annotators_delta = 214 / 301 - 227 / 300
        item_ids = labels["item_id"].unique()
        rng = np.random.default_rng(0)
        samples = (
            labels[labels["item_id"].isin(rng.choice(item_ids, 60, replace=False))] for _ in range(100)
        )
        results = [correct_comparison(store, comparison, sample) for sample in samples]
        assert np.mean([result.ci[0] <= annotators_delta <= result.ci[1] for result in results]) >= 0.95
        assert np.mean([result.is_raw_delta_excluded for result in results]) > 0.5
