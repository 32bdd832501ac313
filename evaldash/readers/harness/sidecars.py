"""The files that a benchmark writes around its results. An import never reads them as runs of their own."""

import glob
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from evaldash.errors import InputError
from evaldash.readers.harness import detection
from evaldash.readers.harness.detection import HarnessFormat
from evaldash.readers.source import Source


class _Layout(Struct, frozen=True):
    """The directory layout around one kind of results file."""

    harness_format: HarnessFormat
    file_name: str  # A regular expression for the results file's name, without `.gz`.
    # Glob patterns relative to the results file's directory. `{stem}` is the group `stem` of `file_name`.
    sidecar_patterns: tuple[str, ...]


_HARBOR_TRIAL_DIRECTORIES = ("agent", "verifier", "artifacts", "steps")
_HELM_RUN_FILES = ("run_spec", "scenario", "scenario_state", "stats", "instances", "display_*")
_HELM_SUITE_FILES = ("schema", "summary", "costs", "runs", "run_specs", "runs_to_run_suites", "groups*")
_LAYOUTS = (
    _Layout(
        detection.HARBOR,
        r"result\.json",
        ("config.json", "lock.json", "*.log", "exception.txt", "*__???????", *_HARBOR_TRIAL_DIRECTORIES),
    ),
    _Layout(
        detection.TERMINAL_BENCH,
        r"results\.json",
        ("run_metadata.json", "tb.lock", "run.log", "*/*.*-of-*.*", "agent-logs", "panes", "sessions"),
    ),
    _Layout(detection.TAU2, r"results\.json", ("simulations", "artifacts", "tasks")),
    _Layout(
        detection.HELM,
        r"per_instance_stats\.json",
        (
            *(f"{name}.json*" for name in _HELM_RUN_FILES),
            # These match only if the run is in HELM's `<output path>/runs/<suite>/`.
            *(f"../../../runs/*/{name}.json" for name in _HELM_SUITE_FILES),
            "../../../runs/*/groups",
            "../../../runs/../scenario*",
        ),
    ),
    _Layout(
        detection.EVALPLUS,
        r"(?P<stem>.+?)(-sanitized)?[_.]eval_results\.json",
        ("{stem}.jsonl", "{stem}.raw.jsonl", "{stem}-sanitized.jsonl"),
    ),
    _Layout(
        detection.ALPACA_EVAL,
        r".*annotations\.json",
        ("leaderboard.csv", "*_outputs.json", "../model_outputs.json", "../reference_outputs.json"),
    ),
    _Layout(
        detection.MT_BENCH,
        r".+_(single|pair)\.jsonl",
        ("../question.jsonl", "../model_answer", "../reference_answer"),
    ),
    _Layout(detection.BFCL, r".+_score\.json", ("../data_*.csv", "../../data_*.csv")),
    _Layout(detection.ADK, r".+\.evalset_result\.json", ("../../*.evalset.json", "../../*_config.json")),
)
_ANY_FILE_NAME = re.compile("|".join(layout.file_name for layout in _LAYOUTS))


def find_sidecar_paths(paths: Iterable[Path]) -> set[Path]:
    """Return the resolved paths of the files and directories that belong to the results files in `paths`."""
    candidates = (path for path in paths if _ANY_FILE_NAME.fullmatch(path.name.removesuffix(".gz")))
    return {sidecar.resolve() for path in candidates for sidecar in _iter_sidecars(path)}


def _iter_sidecars(path: Path) -> Iterator[Path]:
    for layout in _LAYOUTS:
        match = re.fullmatch(layout.file_name, path.name.removesuffix(".gz"))
        if match is None:
            continue
        stem = glob.escape(match.groupdict().get("stem", ""))
        patterns = (pattern.format(stem=stem) for pattern in layout.sidecar_patterns)
        sidecars = [sidecar for pattern in patterns for sidecar in path.parent.glob(pattern)]
        # Detection comes last, because it can parse the entire file.
        if sidecars and _has_format(path, layout.harness_format):
            yield from sidecars


def _has_format(path: Path, harness_format: HarnessFormat) -> bool:
    try:
        return path.is_file() and detection.detect_format(Source.open(path)) is harness_format
    except InputError:  # The import reports this error when it reads the file.
        return False
