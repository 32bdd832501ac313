import json
import re

import pytest

import evaldash
from evaldash.api.baseline import approve_proposal
from evaldash.errors import ConflictError
from evaldash.gating.baseline_file import encode_baseline, read_baseline
from evaldash.gating.grader_review import build_review_record, compute_grader_agreement
from evaldash.store.signoffs import read_signoffs
from tests.builders import build_bucketed_rows, build_store, simulate_flaky_history, write_csv


@pytest.fixture
def file(tmp_path):
    return tmp_path / "baselines" / "default.json"


def test_a_chain_of_small_re_baselines_is_stopped_by_the_floor_and_shows_its_total(sign_off, file):
    for passes in (83, 79, 75, 71):
        result = sign_off(
            [1] * passes + [0] * (100 - passes), "--accept", "significant_drop", name=f"r{passes}"
        )
        assert result.exit_code == 0
    assert "Over 3 re-baselines" in result.unwrapped_stdout
    assert "total loss of 12.0 points" in result.unwrapped_stdout
    before = file.read_bytes()
    result = sign_off([1] * 67 + [0] * 33, "--accept", "floor", "--accept", "significant_drop")
    assert result.exit_code == 1
    assert "total loss of 16.0 points" in " ".join(result.stderr.split())
    assert "cannot be accepted" in " ".join(result.stderr.split())
    assert file.read_bytes() == before
    assert [signoff.replaces for signoff in read_baseline(file).signoffs] == [None, "r83", "r79", "r75"]


def test_each_failed_relative_check_must_be_accepted_by_name(sign_off, file):
    sign_off([1] * 100)
    worse = [1] * 90 + [0] * 10
    assert sign_off(worse).exit_code == sign_off(worse, "--accept", "regression").exit_code == 1
    assert sign_off(worse, "--accept", "regression", "--accept", "significant_drop").exit_code == 0
    assert list(read_baseline(file).approval.accepted) == ["regression", "significant_drop"]


@pytest.mark.parametrize("option", ["--by", "--reason"])
def test_a_blank_name_or_reason_is_refused(sign_off, file, option):
    assert sign_off([1] * 5, option, "  ").exit_code == 2
    assert not file.exists()


def test_a_green_run_never_writes_the_baseline(gate, sign_off, file):
    sign_off([1] * 9 + [0])
    before = file.read_bytes()
    assert gate(None, [1] * 10).exit_code == 0
    assert file.read_bytes() == before


def test_the_file_has_an_item_a_line_no_outputs_and_a_small_diff(cli, tmp_path, file):
    def sign(broken, latency):
        rows = [
            {
                "item_id": f"item {n}",
                "score": int(n != broken),
                "output": "SECRET",
                "expected": "SECRET",
                "latency": latency + n,
            }
            for n in range(200)
        ]
        return evaldash.baseline(None, write_csv(tmp_path / "r.csv", rows), by="A", reason="B")

    sign(None, 1.5)
    changed = re.findall(r'^[-+] +\{"id": "(.*?)"', sign(7, 2.5).diff, re.M)
    assert changed == ["item 7", "item 7"]
    assert "SECRET" not in file.read_text()
    assert len(re.findall(r'^  \{"id"', file.read_text(), re.M)) == 200


def test_odd_ids_repeats_statuses_and_history_survive_the_file(cli, tmp_path, sign_off, file):
    rows = [
        {
            "item_id": item,
            "run_id": f"r{run}",
            "timestamp": f"2026-01-0{run + 1}",
            "repeat": repeat,
            "cluster": item[0],
            "score": "" if item == "null" else 0.75 + repeat / 7,
            "status": "error" if item == "null" else "ok",
        }
        for run in range(7)
        for item in ["1", "001", "null", 'a"b\n', "é😀", "\u2028x"]
        for repeat in range(2)
    ]
    cli("ingest", write_csv(tmp_path / "all.csv", rows))
    assert sign_off("latest", "--accept", "incomplete").exit_code == 0
    baseline = read_baseline(file)
    assert encode_baseline(baseline) == file.read_text()
    assert baseline.references["score"].values.shape == (7, 6)
    assert cli("gate", "previous", "--format", "json").json["comparison"]["delta"] == 0


def test_reformatting_is_harmless_but_an_edit_is_refused(gate, sign_off, file):
    sign_off([1] * 20)
    fields = json.loads(file.read_text())
    file.write_text(
        "\ufeff" + json.dumps(fields, indent=4, sort_keys=True).replace("1.0,", "1,"), newline="\r\n"
    )
    assert gate(None, [1] * 20, "--baseline", file).json["verdict"] == "pass"
    fields["items"][0]["scores"]["score"] = 0
    file.write_text(json.dumps(fields))
    assert "edited after its sign-off" in gate(None, [1] * 20).stderr


def test_a_cut_or_conflicted_file_never_passes_and_is_never_overwritten(gate, sign_off, file):
    sign_off([1] * 20)
    text = file.read_text()
    for damaged in [
        *(text[:end] for end in range(1, len(text) - 2, 97)),
        f"<<<<<<< HEAD\n{text}",
        "[]",
        "{}",
    ]:
        file.write_text(damaged)
        assert gate(None, [1] * 20).exit_code == sign_off([1] * 20).exit_code == 2
        assert file.read_text() == damaged


def test_a_newer_format_asks_for_an_upgrade(gate, sign_off, file):
    sign_off([1] * 5)
    file.write_text(file.read_text().replace('"evaldash_baseline": 2', '"evaldash_baseline": 3'))
    assert "Please upgrade" in gate(None, [1] * 5).stderr


def test_a_baseline_of_another_suite_is_refused(gate, sign_off):
    sign_off([1] * 5, "--out", "b.json", suite="one")
    assert "is of suite 'one'" in gate(None, [1] * 5, "--baseline", "b.json", suite="two").stderr


def test_editing_the_floor_leaves_the_baseline_comparable(gate):
    assert gate([1] * 20, [1] * 20, policy="floor = 0.95").json["verdict"] == "pass"


def test_each_system_has_its_own_baseline(cli, tmp_path, sign_off, gate):
    for model, passes in ("Big/1", 20), ("small", 15):
        rows = [1] * passes + [0] * (20 - passes)
        cli("ingest", write_csv(tmp_path / "r.csv", rows, model=model, run_id=model, timestamp="2026-01-01"))
    assert sign_off("Big/1").exit_code == sign_off("small").exit_code == 0
    assert gate(None, [1] * 15 + [0] * 5, model="small").exit_code == 0
    assert gate(None, [1] * 15 + [0] * 5, model="Big/1").exit_code == 1


class TestWithAStore:
    @pytest.fixture
    def store(self, cli, tmp_path):
        build_store(tmp_path / ".evaldash", simulate_flaky_history(12, 300))
        return evaldash.open_store()

    def test_of_two_open_proposals_only_the_first_is_approved(self, store, file):
        first, second = (evaldash.propose_baseline(store, name) for name in ("previous", "latest"))
        approve_proposal(store, first, "A", "first")
        with pytest.raises(ConflictError):
            approve_proposal(store, second, "B", "second")
        assert read_baseline(file).approval.by == "A"
        assert [record["by"] for record in read_signoffs(store.store, "default")] == ["A"]
        assert evaldash.propose_baseline(store, "latest").token != second.token
        assert [path.name for path in file.parent.iterdir()] == [file.name]

    def test_the_record_is_bound_to_the_runs_content_and_keeps_the_review(self, store):
        proposal = evaldash.propose_baseline(store, "latest")
        sample = evaldash.draw_label_sample(store, "latest", 10)
        approve_proposal(
            store,
            proposal,
            "A",
            "B",
            review=build_review_record({item: item != sample[0] for item in sample}),
        )
        (record,) = read_signoffs(store.store, "default")
        assert record["content_hash"] == store.catalog().find_run("latest").content_hash
        assert (len(record["review"]["agreed"]), record["review"]["disagreed"]) == (9, sample[:1])

    def test_deleting_the_file_does_not_hide_earlier_losses(self, store, sign_off, file):
        sign_off("latest")
        file.unlink()
        result = sign_off([1] * 100 + [0] * 50 + [1] * 120 + [0] * 30)
        assert result.exit_code == 1
        assert "total change of -5.0 points" in " ".join(result.stderr.split())


def test_after_a_grader_change_the_graders_are_compared_on_identical_outputs(cli, tmp_path, sign_off):
    def write_run(name, failing):
        rows = [
            {"item_id": n, "score": int(n >= failing), "output": f"answer {n}" if n < 40 else f"{name} {n}"}
            for n in range(50)
        ]
        cli("ingest", write_csv(tmp_path / f"{name}.csv", rows, grader=name))

    write_run("lenient", 4), sign_off("lenient"), write_run("strict", 10)
    agreement = compute_grader_agreement(evaldash.propose_baseline(evaldash.open_store(), "strict"))
    assert (agreement.n, agreement.stricter_count, agreement.more_lenient_count, agreement.kappa) == (
        40,
        6,
        0,
        pytest.approx(0.5),
    )
    result = sign_off("strict", "--format", "json")
    assert (result.exit_code, result.json["delta"], result.json["total_change"]) == (0, None, None)


class TestHoldout:
    @staticmethod
    def build_rows(holdout_score, marked=True):
        rows = build_bucketed_rows(dev=[1] * 160, SECRET=holdout_score)
        return [
            row | {"bucket": "b"} | ({"holdout": "SECRET" in row["item_id"]} if marked else {})
            for row in rows
        ]

    @pytest.mark.parametrize(("in_baseline", "in_candidate"), [(True, True), (True, False), (False, True)])
    def test_no_report_names_an_item_that_either_side_locks(
        self, cli, tmp_path, sign_off, file, in_baseline, in_candidate
    ):
        sign_off(self.build_rows([1] * 40, in_baseline))
        assert ("SECRET" in file.read_text()) != in_baseline
        new = write_csv(tmp_path / "new.csv", self.build_rows([1] * 25 + [0] * 15, in_candidate))
        for name in "text", "json", "markdown", "junit", "html":
            result = cli("gate", new, "--format", name)
            assert result.exit_code == 1
            assert "SECRET" not in result.stdout
        assert "gap between dev and holdout" in result.stdout
        assert "SECRET" not in cli("compare", "base.csv", new, "--format", "json").stdout

    def test_the_headline_does_not_hide_its_fall(self, cli, tmp_path):
        old, new = (
            write_csv(tmp_path / f"{n}.csv", self.build_rows([1] * n + [0] * (30 - n))) for n in (30, 10)
        )
        headline = cli("compare", old, new).stdout.splitlines()[0]
        assert "worse in the holdout" in headline
        assert "the holdout fell 66.7 points" in headline

    def test_a_holdout_that_was_not_run_is_incomplete(self, gate):
        assert gate(self.build_rows([1] * 40), self.build_rows([])).exit_code == 3

    def test_a_re_baseline_keeps_it_locked(self, sign_off, file):
        sign_off(self.build_rows([1] * 40))
        assert sign_off(self.build_rows([1] * 40, marked=False), name="next").exit_code == 0
        assert "SECRET" not in file.read_text()
