"""Reader for AlpacaEval's `annotations.json`."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from evaldash.readers.harness import ids, parsing
from evaldash.readers.harness.parsing import ErrorContext, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import Source

_PRIMARY = "win_rate"
# A preference runs from the reference's output to the evaluated model's. Old releases write 0 for a tie.
_REFERENCE_WINS = 1
_MODEL_WINS = 2
_OLD_TIE = 0


def read_runs(source: Source, _import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return a run per evaluated model and annotator in the AlpacaEval file `source`."""
    groups = defaultdict(list)
    for location, annotation in parsing.iter_array(source.name, source.json):
        with ErrorContext(location):
            key = parsing.parse_name(annotation["generator_2"]), parsing.parse_name(annotation["annotator"])
            groups[key].append((annotation, _build_record(annotation)))
    has_several_models = len({model for model, _ in groups}) > 1
    has_several_annotators = len({annotator for _, annotator in groups}) > 1
    runs = []
    for (model, annotator), group in groups.items():
        references = sorted({to_text(annotation.get("generator_1")) or "" for annotation, _ in group})
        dates = [parsing.parse_iso_timestamp(annotation.get("preference_date")) for annotation, _ in group]
        run = HarnessRun(
            records=[record for _, record in group],
            primary=_PRIMARY,
            stem=f"{model}.{annotator}" if has_several_annotators else model,
            timestamp=max(filter(None, dates), default=None),  # A cached annotation keeps its earlier date.
            system=model if has_several_models else None,
            labels={"model": model},
            provenance={"grader": " against ".join(filter(None, (annotator, ", ".join(references))))},
        )
        runs.append(run)
    return runs


def _build_record(annotation: Any) -> Record:
    instruction = to_text(annotation["instruction"])
    record = Record(
        item_id=ids.build_content_id(instruction, instruction),
        bucket=to_text(annotation.get("dataset")),
        input=instruction,
        expected=to_text(annotation.get("output_1")),
        output=to_text(annotation.get("output_2")),
    )
    completion = annotation.get("raw_completion") or annotation.get("preference_raw_completion")
    if isinstance(completion, str):  # Weighted annotators store log probabilities here.
        record.explanation = completion
    preference = parsing.parse_number(annotation["preference"])
    if preference == _OLD_TIE:
        record.scores = {_PRIMARY: 0.5}
    elif preference is not None and _REFERENCE_WINS <= preference <= _MODEL_WINS:
        record.scores = {_PRIMARY: preference - _REFERENCE_WINS}
    else:
        record.status = "error"
        record.error = "The annotator gave no valid preference."
    return record
