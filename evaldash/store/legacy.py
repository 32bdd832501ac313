"""Redacting the Parquet files of legacy runs, which a release without redaction on import has stored.

Stored files are immutable, so they are redacted each time they are read, with the rules that an import
applies. A legacy run keeps its content hash, because baselines and sign-offs refer to it.
"""

from collections.abc import Buffer

from evaldash.model.redaction import redact_details, redact_run
from evaldash.model.run import create_run
from evaldash.model.run_info import RunInfo
from evaldash.store.parquet import SCORES_FILE, ScoresFile, decode_details, encode_details, encode_run


def redact_scores_file(data: bytes, stored_info: RunInfo, redacted_info: RunInfo) -> Buffer:
    """Return the `scores.parquet` that importing the run again would write.

    Args:
        data: The stored file.
        stored_info: The run's metadata as stored.
        redacted_info: The same metadata after redaction.
    """
    scores_file = ScoresFile(data, stored_info)
    results = {metric: scores_file.read_results(metric) for metric in stored_info.metrics}
    run_without_details = create_run(redacted_info, scores_file.read_items(), results)
    return encode_run(redact_run(run_without_details))[SCORES_FILE]


def redact_details_file(data: bytes, stored_info: RunInfo, redacted_info: RunInfo) -> Buffer | None:
    """Return a redacted copy of the `details.parquet` in `data`, or None if it would be identical.

    The arguments are those of `redact_scores_file`.
    """
    details = decode_details(data, stored_info, list(stored_info.columns))
    redacted_details = redact_details(details)
    if redacted_details is details and has_same_identity(stored_info, redacted_info):
        return None
    return encode_details(redacted_details, redacted_info)


def has_same_identity(stored_info: RunInfo, redacted_info: RunInfo) -> bool:
    """Return whether redaction left the suite and the run id, which both Parquet files repeat, unchanged."""
    return (stored_info.suite, stored_info.run_id) == (redacted_info.suite, redacted_info.run_id)
