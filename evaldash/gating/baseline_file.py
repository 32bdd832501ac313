"""The baseline file: JSON laid out for a diff, with one item per line."""

import hashlib
import json
import math
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from evaldash.analysis.reference import ReferenceWindow
from evaldash.analysis.scales import get_scale
from evaldash.errors import EvaldashError, InputError, NotFoundError
from evaldash.gating.baseline import Baseline, SignOff
from evaldash.model.arrays import FloatArray, StringArray
from evaldash.model.items import Items
from evaldash.model.metric import RESOURCE_METRICS, Status
from evaldash.model.redaction import redact_run_info
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Scores
from evaldash.model.snapshot import HoldoutSummary, ScoreScale, Snapshot

FORMAT_VERSION = 2
FORMAT_KEY = "evaldash_baseline"
_STATUS_BY_NAME = {status.name.lower(): status.value for status in Status}
# A reference run of a binary metric is one string with a character per item: 0, 1, or a dot for no score.
_SCORE_BY_CHARACTER = np.full(256, np.nan, np.float32)
_SCORE_BY_CHARACTER[[ord("0"), ord("1")]] = 0, 1
_RECOVERY_ADVICE = "Restore it from version control, or delete it and sign off a new baseline."


class _RunHeader(msgspec.Struct):
    suite: str


class _FileHeader(msgspec.Struct):
    run: _RunHeader


def is_baseline(data: bytes) -> bool:
    """Return whether `data` looks like a baseline file, as opposed to a results file."""
    return data[:64].lstrip(BOM_UTF8 + b" \t\r\n").startswith(b"{") and f'"{FORMAT_KEY}"'.encode() in data


def read_baseline(path: Path) -> Baseline:
    if not path.is_file():
        raise NotFoundError(f"There is no baseline file {path}. `evaldash baseline` writes one.")
    return parse_baseline(path.read_bytes(), path)


def parse_baseline(data: bytes, path: Path) -> Baseline:
    """Parse `data`, the content of the baseline file at `path`, and verify its checksum."""
    try:
        fields = msgspec.json.decode(data.removeprefix(BOM_UTF8))
        version = fields[FORMAT_KEY]
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has baseline format {version}, and this evaldash reads up to {FORMAT_VERSION}. "
                "Please upgrade evaldash."
            )
        baseline = _decode_baseline(fields, path)
        checksum = (
            _compute_format_1_checksum(fields, baseline)
            if version == 1
            else _compute_checksum(fields, baseline)
        )
        if fields["checksum"] != checksum:
            raise InputError(f"{path} was edited after its sign-off: checksum mismatch. {_RECOVERY_ADVICE}")
    except EvaldashError:
        raise
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not a complete baseline file: {error}. {_RECOVERY_ADVICE}") from error
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a baseline file, or is corrupt. {_RECOVERY_ADVICE}") from error
    # A file of format 1 may hold a credential in a label.
    return replace(
        baseline, snapshot=replace(baseline.snapshot, info=redact_run_info(baseline.snapshot.info))
    )


def read_suite_name(data: bytes, path: Path) -> str:
    """Return the suite of the baseline file at `path`, without decoding the items in `data`."""
    try:
        return msgspec.json.decode(data.removeprefix(BOM_UTF8), type=_FileHeader).run.suite
    except msgspec.DecodeError:
        return parse_baseline(data, path).snapshot.info.suite  # raises the full error


def encode_baseline(baseline: Baseline) -> str:
    """Return the content of the file for `baseline`."""
    sections = _encode_sections(baseline)
    fields = msgspec.json.decode(_join_sections(sections))
    sections["checksum"] = _encode_line(_compute_checksum(fields, _decode_baseline(fields, None)))
    return _join_sections(sections)


def _encode_sections(baseline: Baseline) -> dict[str, str]:
    snapshot, info = baseline.snapshot, baseline.snapshot.info
    cells = {name: _encode_scores(scores) for name, scores in snapshot.scores.items()}
    # Cost and latency differ in every run, and would put every item's line in the diff.
    resources = {
        name: cells.pop(name) for name in list(cells) if name in RESOURCE_METRICS and name != info.primary
    }
    history = [
        {"metric": name, "run_id": run_id, "scores": _encode_reference_run(values)}
        for name, reference in baseline.references.items()
        for run_id, values in zip(reference.run_ids, reference.align_scores(snapshot.items.ids), strict=True)
    ]
    signoffs = json.dumps([asdict(signoff) for signoff in baseline.signoffs], ensure_ascii=False, indent=1)
    return {
        FORMAT_KEY: str(FORMAT_VERSION),
        "signoffs": signoffs.replace("\n", "\n "),
        "run": _encode_object(info.to_json()),
        "by": _encode_line(baseline.by),
        "scales": _encode_line({name: get_scale(snapshot, name) for name in snapshot.scores}),
        "holdout": _encode_line({name: asdict(totals) for name, totals in snapshot.holdout.items()}),
        "checksum": "null",
        "items": _encode_array(_build_item_rows(snapshot.items, cells)),
        "resources": _encode_object(resources),
        "history": _encode_array(history),
        "locked": _encode_line(sorted(baseline.holdout_hashes)),
    }


def _join_sections(sections: Mapping[str, str]) -> str:
    return "{\n" + ",\n".join(f' "{name}": {text}' for name, text in sections.items()) + "\n}\n"


def _encode_line(value: Any) -> str:
    """Return `value` as JSON on one line. NaN and infinity become null."""
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def _encode_array(values: Iterable[Any]) -> str:
    body = ",\n  ".join(map(_encode_line, values))
    return f"[\n  {body}\n ]" if body else "[]"


def _encode_object(values: Mapping[str, Any]) -> str:
    body = ",\n  ".join(f"{_encode_line(key)}: {_encode_line(value)}" for key, value in values.items())
    return f"{{\n  {body}\n }}" if body else "{}"


def _build_item_rows(items: Items, cells: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    columns = {
        "id": items.ids.to_pylist(),
        "bucket": items.bucket.to_pylist(),
        "scores": [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)],
        "expected": [f"{value:012x}" if value else None for value in items.fingerprint.tolist()],
    }
    if items.cluster is not None:
        columns["cluster"] = items.cluster.to_pylist()
    if items.weight is not None:
        columns["weight"] = items.weight.tolist()
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*columns.values(), strict=True)
    ]


def _encode_scores(scores: Scores) -> list[Any]:
    """Return a cell per item: its score, the name of its status, or [score, scored repeats, repeats]."""
    cells: list[Any] = []
    columns = scores.value, scores.status, scores.scored_count, scores.repeat_count
    for value, status, scored_count, repeat_count in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        if status != Status.OK:
            cells.append(Status(status).name.lower())
            continue
        score = int(value) if value in (0, 1) else value
        cells.append(score if repeat_count == 1 else [score, scored_count, repeat_count])
    return cells


def _decode_scores(cells: Sequence[Any]) -> Scores:
    values = list(cells)
    status = np.zeros(len(cells), np.int8)
    scored_counts = np.ones(len(cells), int)
    repeat_counts = np.ones(len(cells), int)
    for index, cell in enumerate(cells):
        if isinstance(cell, str):
            values[index], scored_counts[index] = np.nan, 0
            status[index] = _STATUS_BY_NAME[cell]
        elif isinstance(cell, list):
            values[index], scored_counts[index], repeat_counts[index] = cell
    return Scores(np.array(values, float), status, scored_counts, repeat_counts)


def _encode_reference_run(values: FloatArray) -> str | list[float]:
    if (np.isnan(values) | (values == 0) | (values == 1)).all():
        return np.select([values == 0, values == 1], [b"0", b"1"], b".").tobytes().decode()
    shortest_decimals = pa.array(values).cast(pa.string()).cast(pa.float64())
    return list(shortest_decimals.to_numpy().tolist())


def _decode_references(history: Sequence[Mapping[str, Any]], ids: StringArray) -> dict[str, ReferenceWindow]:
    def decode_run(scores: str | list[float | None]) -> FloatArray:
        if isinstance(scores, str):
            return _SCORE_BY_CHARACTER[np.frombuffer(scores.encode(), np.uint8)]
        return np.array(scores, np.float32)

    references = {}
    for name in dict.fromkeys(run["metric"] for run in history):
        runs = [run for run in history if run["metric"] == name]
        values = np.stack([decode_run(run["scores"]) for run in runs]).reshape(len(runs), len(ids))
        references[name] = ReferenceWindow(tuple(run["run_id"] for run in runs), ids, values)
    return references


def _decode_items(rows: Sequence[Mapping[str, Any]]) -> Items:
    clusters = [row.get("cluster") for row in rows]
    return Items.from_columns(
        pa.array([row["id"] for row in rows], pa.string()),
        pa.array([row.get("bucket") for row in rows], pa.string()),
        np.array([int(row["expected"], 16) if "expected" in row else 0 for row in rows], np.int64),
        weight=np.array([row["weight"] for row in rows], float) if rows and "weight" in rows[0] else None,
        cluster=pa.array(clusters, pa.string()) if any(clusters) else None,
    )


def _decode_scale(minimum: float | None, maximum: float | None) -> ScoreScale:
    return -math.inf if minimum is None else float(minimum), math.inf if maximum is None else float(maximum)


def _decode_baseline(fields: Mapping[str, Any], path: Path | None) -> Baseline:
    info = RunInfo.from_json(fields["run"])
    rows, resources = fields["items"], fields["resources"]
    items = _decode_items(rows)
    scores = {
        name: _decode_scores(resources[name] if name in resources else [row["scores"][name] for row in rows])
        for name in info.metrics
    }
    holdout = {name: HoldoutSummary(**totals) for name, totals in fields["holdout"].items()}
    snapshot = Snapshot(info, items, scores, holdout)
    if fields[FORMAT_KEY] == 1:
        scales = {name: get_scale(snapshot, name) for name in scores}
    else:
        scales = {name: _decode_scale(*ends) for name, ends in fields["scales"].items()}
    return Baseline(
        snapshot=replace(snapshot, scales=scales),
        signoffs=[SignOff(**signoff) for signoff in fields["signoffs"]],
        references=_decode_references(fields["history"], items.ids),
        holdout_hashes=frozenset(fields["locked"]),
        by=fields["by"],
        path=path,
    )


def _compute_checksum(fields: Mapping[str, Any], baseline: Baseline) -> str:
    """Hash the file's values, not its formatting."""
    snapshot = baseline.snapshot
    header = {
        key: fields[key] for key in (FORMAT_KEY, "signoffs", "run", "by", "scales", "holdout", "locked")
    }
    header["history"] = {name: reference.run_ids for name, reference in baseline.references.items()}
    digest = hashlib.sha256(_encode_canonical_json(header))
    digest.update(snapshot.items.digest.encode())
    digest.update(snapshot.items.fingerprint.astype("<i8").tobytes())
    for _, scores in sorted(snapshot.scores.items()):
        for column in scores.value, scores.status, scores.scored_count, scores.repeat_count:
            digest.update(_encode_canonical_array(column, "<f8"))
    for _, reference in sorted(baseline.references.items()):
        digest.update(_encode_canonical_array(reference.values, "<f4"))
    return digest.hexdigest()[:32]


def _compute_format_1_checksum(fields: Mapping[str, Any], baseline: Baseline) -> str:
    """Hash what format 1 covers: the scores, history, provenance and sign-offs."""
    snapshot, items = baseline.snapshot, baseline.snapshot.items
    holdout = {name: asdict(totals) for name, totals in snapshot.holdout.items()}
    header = [snapshot.info.content_hash, snapshot.info.provenance, holdout, fields["signoffs"]]
    digest = hashlib.sha256(_encode_canonical_json(header))
    digest.update(Items.from_columns(items.ids, items.bucket, items.fingerprint).digest.encode())
    for _, scores in sorted(snapshot.scores.items()):
        digest.update(_encode_canonical_array(scores.value, "<f4"))
    for _, reference in sorted(baseline.references.items()):
        digest.update(_encode_canonical_array(reference.values, "<f4"))
    return digest.hexdigest()[:32]


def _encode_canonical_json(value: Any) -> bytes:
    """Encode `value` with sorted keys and every number as a float, since some JSON tools rewrite 1.0 as 1."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True).encode()


def _encode_canonical_array(values: Any, dtype: str) -> bytes:
    """Encode `values` with one bit pattern for every NaN, and one for both zeros."""
    return np.asarray(np.where(np.isnan(values), np.inf, values + 0.0), dtype).tobytes()
