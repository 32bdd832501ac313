"""Expansion of file and directory paths into the list of files to import."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from evaldash.errors import InputError
from evaldash.readers.harness.sidecars import find_sidecar_paths

_STDIN = Path("-")
_IGNORED_NAMES = ("node_modules", "__pycache__", "__MACOSX", "site-packages")
_DEEPEVAL_PREFIXES = (".deepeval", ".latest_")  # DeepEval writes its results to dotfiles.
_ADK_HISTORY = Path(".adk", "eval_history")  # The rest of `.adk` holds an agent's sessions and artifacts.


@dataclass(frozen=True, kw_only=True)
class InputFile:
    """A file to import."""

    path: Path
    is_explicit: bool  # False for a file found in a directory, which is skipped if it contains no results.


def find_files(
    paths: Iterable[str | os.PathLike[str]], is_leaf: Callable[[Path], bool] = lambda directory: False
) -> list[InputFile]:
    """Return the distinct files in `paths`. Directories are searched recursively, in name order.

    The logs, settings and artifacts that a benchmark writes around a results file in `paths` are omitted.

    Args:
        paths: Files, directories, or `-` for standard input. Dotfiles are only included if listed here.
        is_leaf: Returns True for a directory that is imported as one unit, such as a store.

    Raises:
        InputError: If a path does not exist or a directory cannot be listed.
    """
    files: dict[Path, InputFile] = {}
    for path in map(Path, paths):
        if path != _STDIN and not path.exists():
            raise InputError(f"There is no file or directory {str(path)!r}.")
        if path != _STDIN and path.is_dir() and not is_leaf(path):
            for child in _walk_directory(path, is_leaf, visited=set()):
                files.setdefault(child.resolve(), InputFile(path=child, is_explicit=False))
        else:
            files[path.resolve()] = InputFile(path=path, is_explicit=True)
    sidecar_paths = find_sidecar_paths(file.path for file in files.values())
    return [file for path, file in files.items() if not _is_sidecar(path, file.is_explicit, sidecar_paths)]


def _is_sidecar(resolved_path: Path, is_explicit: bool, sidecar_paths: set[Path]) -> bool:
    """Return whether a file is omitted. An explicit file is kept even inside a sidecar directory."""
    if not sidecar_paths:
        return False
    return resolved_path in sidecar_paths or not (
        is_explicit or sidecar_paths.isdisjoint(resolved_path.parents)
    )


def _walk_directory(directory: Path, is_leaf: Callable[[Path], bool], visited: set[Path]) -> Iterator[Path]:
    if directory.resolve() in visited:  # A symbolic link forms a cycle.
        return
    visited.add(directory.resolve())
    try:
        children = sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"Cannot read the directory {directory}: {error.strerror}.") from None
    for child in children:
        if child.name == _ADK_HISTORY.parent.name and (directory / _ADK_HISTORY).is_dir():
            yield from _walk_directory(directory / _ADK_HISTORY, is_leaf, visited)
        elif _is_ignored(child.name):
            continue
        elif child.is_dir() and not is_leaf(child):
            yield from _walk_directory(child, is_leaf, visited)
        elif child.is_dir() or child.is_file():
            yield child


def _is_ignored(name: str) -> bool:
    return name in _IGNORED_NAMES or (name.startswith(".") and not name.startswith(_DEEPEVAL_PREFIXES))
