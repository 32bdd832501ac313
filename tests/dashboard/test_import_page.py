"""The Import page stores what `evaldash ingest` stores, and asks the same questions."""

import pytest

import evaldash
from tests.builders import write_csv
from tests.dashboard.page_helpers import click_button, get_page_text

AMBIGUOUS_ROWS = [
    {"id": f"q{index}", "area": "ab"[index % 2], "mine": int(index > 0), "theirs": 0} for index in range(4)
]


def upload_files(page, paths, root=None):
    """Upload `paths` under their names, or under their paths relative to `root`."""
    names = [path.relative_to(root).as_posix() if root else path.name for path in paths]
    files = [
        (name, path.read_bytes(), "application/octet-stream") for name, path in zip(names, paths, strict=True)
    ]
    page.file_uploader[0].set_value(files).run()
    assert not page.exception, page.exception[0].message


def list_runs(store_path):
    """Return what identifies each stored run, in chronological order."""
    suites = evaldash.open_store(store_path).catalog().suites.values()
    return [(run.suite, run.run_id, run.content_hash, run.finished) for suite in suites for run in suite.runs]


@pytest.mark.parametrize("name", ["formats/lm_eval/group_subtasks", "formats/every_eval_ever"])
def test_files_with_siblings_match_ingest(app, shared, tmp_path, name):
    paths = sorted(path for path in (shared / name).rglob("*.json*"))
    evaldash.ingest(evaldash.open_store(tmp_path / "expected"), paths)
    page = app(tmp_path, "import")
    upload_files(page, paths)
    click_button(page, "Import ")
    assert list_runs(tmp_path / ".evaldash") == list_runs(tmp_path / "expected") != []


def test_directory_matches_ingest(app, shared, tmp_path):
    directory = shared / "samples/harbor"
    evaldash.ingest(evaldash.open_store(tmp_path / "expected"), directory)
    page = app(tmp_path, "import")
    page.toggle(key="import-directory").set_value(True).run()
    upload_files(page, [path for path in directory.rglob("*") if path.is_file()], directory.parent)
    click_button(page, "Import ")
    assert list_runs(tmp_path / ".evaldash") == list_runs(tmp_path / "expected") != []


def test_undated_files_are_ordered_by_name_whatever_their_columns(app, tmp_path):
    paths = [
        write_csv(tmp_path / "run10.csv", [1, 1]),
        write_csv(tmp_path / "run2.csv", [1, 0], note="x"),
        write_csv(tmp_path / "run1.csv", [0, 0]),
    ]
    page = app(tmp_path, "import")
    upload_files(page, paths)
    click_button(page, "Import 3 runs")
    assert [run_id for _, run_id, *_ in list_runs(tmp_path / ".evaldash")] == ["run1", "run2", "run10"]


def test_answer_applies_only_to_the_files_that_raised_the_question(app, tmp_path):
    paths = [write_csv(tmp_path / "monday.csv", AMBIGUOUS_ROWS), write_csv(tmp_path / "plain.csv", [1, 0])]
    page = app(tmp_path, "import")
    upload_files(page, paths)
    assert "leaves out 1 file" in get_page_text(page)
    (question,) = page.radio
    assert question.label.startswith("monday")
    question.set_value(
        next(index for index, text in enumerate(question.options) if text.startswith("mine"))
    ).run()
    click_button(page, "Import 2 runs")
    runs = evaldash.runs(evaldash.open_store(tmp_path / ".evaldash")).runs
    assert {run.info.run_id: run.info.score for run in runs} == {"monday": 0.75, "plain": 0.5}


def test_policy_answers_the_question(app, tmp_path):
    (tmp_path / "evaldash.toml").write_text('[suites.default.import]\nmap.score = "mine"\n')
    page = app(tmp_path, "import")
    upload_files(page, [write_csv(tmp_path / "monday.csv", AMBIGUOUS_ROWS)])
    assert not page.radio
    assert "75.0%" in get_page_text(page).replace("\\", "")


def test_two_columns_form_the_id(app, tmp_path):
    rows = [{"subject": subject, "id": 1, "score": 1} for subject in ("art", "law")]
    page = app(tmp_path, "import")
    upload_files(page, [write_csv(tmp_path / "monday.csv", rows)])
    page.multiselect[0].set_value(["subject", "id"]).run()
    assert "2 items" in get_page_text(page)


def test_upload_name_with_parent_components_is_imported_by_its_file_name(app, tmp_path):
    page = app(tmp_path, "import")
    page.file_uploader[0].set_value([("../../monday.csv", b"id,score\na,1\n", "text/csv")]).run()
    assert "Read monday.csv" in get_page_text(page).replace("\\", "")


def test_upload_answer_and_import_in_a_browser(tmp_path, serve, tab):
    visitor = tab(serve(tmp_path)).open_page("/compare")
    assert visitor.path == "/import"
    assert "No runs yet" in visitor.page_text

    (tmp_path / "broken.eval").write_bytes(b"PK\x03\x04 cut short")
    files = [write_csv(tmp_path / "monday.csv", AMBIGUOUS_ROWS), tmp_path / "broken.eval"]
    visitor.page.locator("input[type=file]").set_input_files(files)
    visitor.page.get_by_text("no column is certainly the primary score").wait_for()
    assert visitor.wait_until_idle().get_cell_texts("preview")[0] == ["q0", "a", "0", "0"]
    assert visitor.page.get_by_role("button", name="Nothing to import").is_disabled()

    visitor.select_option("Bucket", "area").click_text("mine, where higher is better")
    assert "75.0%" in visitor.page_text
    assert "leaves out 1 file" in visitor.page_text
    assert not (tmp_path / ".evaldash").exists()

    assert "added 1 run" in visitor.click_text("Import 1 run").page_text
    workspace = evaldash.open_store(tmp_path / ".evaldash")
    run = workspace.load(workspace.catalog().find_run("monday"))
    assert (run.info.score, set(run.items.bucket.to_pylist())) == (0.75, {"a", "b"})
    assert visitor.click_text("Open the overview").path == "/"
