"""Manifests: `runs/SUITE/RUN.REVISION/run.json`. A run's highest revision defines its current state."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from evaldash.backends.base import StorageBackend
from evaldash.model.corruption import CorruptRun
from evaldash.model.run_info import RunInfo
from evaldash.store.layout import decode_record, encode_record
lazy from evaldash.model.redaction import redact_run_info

MANIFEST_FILE = "run.json"

_ENTRY_PATTERN = re.compile(r"(?P<stem>.+/[a-z0-9-]+)\.(?P<revision>[0-9]+)")

# The keys are `action` (`exclude` or `include`), `reason`, `by` and `at`.
type Decision = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """One revision of a run.

    Attributes:
        info: The run's redacted metadata, without the policy's settings.
        data: The key prefix of the run's Parquet files, which several revisions may have in common.
        files: The size and the CRC-32 of each Parquet file, by file name.
        has_holdout: Whether the run marks any item as holdout.
        removed: Whether the run is left out of listings.
        decisions: The run's exclusions and inclusions, oldest first. The last one is in effect.
        legacy_info: The unredacted metadata of a legacy run, which was stored without redaction on import.
            None for any other run.
    """

    info: RunInfo
    data: str
    files: Mapping[str, list[int]]
    has_holdout: bool
    removed: bool = False
    decisions: Sequence[Decision] = ()
    legacy_info: RunInfo | None = field(default=None, repr=False)

    @property
    def stored_info(self) -> RunInfo:
        """The metadata as it is stored, which matches the entry's name and the Parquet files."""
        return replace(self.legacy_info, excluded=self.info.excluded) if self.legacy_info else self.info

    def get_file_key(self, file_name: str) -> str:
        """Return the backend key of the Parquet file `file_name`."""
        return f"{self.data}/{file_name}"

    def replace_decisions(self, decisions: Iterable[Decision]) -> Self:
        """Return a copy with `decisions` as its history, and with `info.excluded` set by the last of them."""
        history = list(decisions)
        latest_decision = dict(history[-1]) if history else {}
        action = latest_decision.pop("action", None)
        info = replace(self.info, excluded=latest_decision if action == "exclude" else None)
        return replace(self, info=info, decisions=history)


def encode_manifest(manifest: Manifest | None) -> bytes:
    """Return the stored form of `manifest`. None gives a tombstone, which supersedes a corrupt manifest."""
    if manifest is None:
        return encode_record({})
    record = encode_record(
        {
            "info": manifest.stored_info.to_json(),
            "data": manifest.data,
            "files": manifest.files,
            "has_holdout": manifest.has_holdout,
            "removed": manifest.removed,
            "decisions": manifest.decisions,
            "redacted": manifest.legacy_info is None,
        }
    )
    _decode_manifest(record, manifest.data)  # raises rather than commit a record that cannot be read back
    return record


def read_manifest(backend: StorageBackend, entry: str) -> Manifest | CorruptRun | None:
    """Return the manifest in `entry`, a `CorruptRun` if it is unreadable, or None if it is a tombstone."""
    try:
        return _decode_manifest(backend.read_bytes(build_manifest_key(entry)), entry)
    except OSError as error:
        return CorruptRun(entry, f"{MANIFEST_FILE} cannot be read ({error.strerror})")
    except ValueError, KeyError, TypeError:
        return CorruptRun(entry, f"{MANIFEST_FILE} is truncated or modified")


def build_manifest_key(entry: str) -> str:
    """Return the backend key of the manifest in `entry`."""
    return f"{entry}/{MANIFEST_FILE}"


def group_revisions(entries: Iterable[str]) -> list[list[str]]:
    """Return one list of entries per run, in ascending order of revision. Other entries are ignored."""
    entry_matches = filter(None, map(_ENTRY_PATTERN.fullmatch, entries))
    entries_by_stem: dict[str, list[str]] = {}
    for entry_match in sorted(entry_matches, key=lambda entry_match: int(entry_match["revision"])):
        entries_by_stem.setdefault(entry_match["stem"], []).append(entry_match.string)
    return list(entries_by_stem.values())


def _decode_manifest(record: bytes, entry: str) -> Manifest | None:
    fields = decode_record(record, entry)
    if "info" not in fields:
        return None
    info = RunInfo.from_json(fields["info"])
    is_redacted = fields.get("redacted", False)
    return Manifest(
        info=info if is_redacted else redact_run_info(info),
        data=fields["data"],
        files=fields["files"],
        has_holdout=fields["has_holdout"],
        removed=fields["removed"],
        decisions=fields["decisions"],
        legacy_info=None if is_redacted else info,
    )
