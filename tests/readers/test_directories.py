"""Importing directories: which files are found, skipped and reported."""

import pytest

from evaldash.errors import InputError
from evaldash.readers.directories import find_files
from evaldash.readers.source import UnrecognizedFileError
from tests.builders import write_csv
from tests.readers.reading_helpers import get_read_error, read_single_run


def test_files_are_distinct_and_dotfiles_must_be_explicit(tmp_path):
    for name in ("b.csv", "a/x.csv", ".git/y.csv", ".z.csv", "node_modules/p.json", "store/runs/r", ".named"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/up").symlink_to(tmp_path)
    files = find_files([tmp_path, tmp_path / "b.csv", tmp_path / ".named"], lambda path: path.name == "store")
    assert [(str(file.path.relative_to(tmp_path)), file.is_explicit) for file in files] == [
        ("a/x.csv", False),
        ("b.csv", True),
        ("store", False),
        (".named", True),
    ]


def test_a_missing_path_is_an_error(tmp_path):
    with pytest.raises(InputError, match="There is no file or directory"):
        find_files([tmp_path / "nowhere"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README.md", b"# Results\n\n| id | score |\n|---|---|\n| a | 1 |\n"),
        ("run.py", b"import csv\nname, score = 1, 2\n"),
        ("notes.txt", b"Ran it twice, then again.\nDone, at last, today.\n"),
        ("plot.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1"),
        ("tsconfig.json", b'{\n// strict\n"strict": true\n}'),
        ("empty.log", b""),
    ],
)
def test_other_files_are_not_results(name, content):
    assert get_read_error(content, name, UnrecognizedFileError).startswith(name)


def test_directory_import_skips_other_files_and_fails_on_a_corrupt_one(cli, tmp_path):
    directory = tmp_path / "logs"
    directory.mkdir()
    write_csv(directory / "valid.csv", [1, 0])
    (directory / "notes.md").write_text("Some notes.\n")
    assert cli("ingest", directory).exit_code == 0
    (directory / "truncated.csv").write_text("item_id,score,model\na,1,x\nb,")
    result = cli("ingest", directory)
    assert result.exit_code == 2
    assert "notes.md" in result.stdout
    assert "truncated.csv, line 3" in result.stderr
    assert [run["run_id"] for run in cli("runs", "--format", "json").json["runs"]] == ["valid"]


def test_import_is_idempotent(cli, tmp_path):
    path = write_csv(tmp_path / "results.csv", [1, 0])
    assert cli("ingest", path).exit_code == 0
    before = cli("runs", "--format", "json").json
    assert cli("ingest", path).exit_code == 0
    assert cli("runs", "--format", "json").json == before


def test_many_files_and_many_rows(tmp_path):
    directory = tmp_path / "logs"
    directory.mkdir()
    for index in range(1500):
        (directory / f"{index}.csv").write_text(f"run_id,item_id,score\nr{index},a,1\n")
    assert len(find_files([directory])) == 1500
    rows = "".join(f'{{"id": "q{index}", "score": {index % 2}}}\n' for index in range(200_000))
    run = read_single_run(rows.encode(), "log.jsonl")
    assert run.info.n_items == 200_000
    assert run.info.score == 0.5
