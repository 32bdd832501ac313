"""Removal of credentials from texts, labels and runs.

Credentials are detected by name (a column `openai_key`), which drops the field, and by format
(`sk-proj-...`, `https://user:password@host`), which replaces the value with `[redacted]`.
Every function is idempotent.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaldash.model.arrays import IntArray, StringArray
from evaldash.model.items import Items
from evaldash.model.run import Run, create_run
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Results

REDACTED = "[redacted]"

_IDENTIFIER_COLUMNS = ("item_id", "metric")
_DIGEST_CHARS = 12

# Words that turn a following "key" or "token" into a credential. `answer_key` and `max_tokens` are not.
_SERVICES = (
    "openai|anthropic|claude|azure|aws|bedrock|gcp|google|gemini|vertex|cohere|mistral|groq|together|"
    "fireworks|openrouter|deepseek|xai|replicate|perplexity|litellm|langsmith|langchain|langfuse|wandb|"
    "pinecone|stripe|huggingface|hf|github|gitlab|slack"
)
_KEY_QUALIFIERS = f"{_SERVICES}|api|access|private|secret|license|signing|encryption|ssh|subscription|auth"
_TOKEN_QUALIFIERS = f"{_SERVICES}|api|access|auth|refresh|session|bearer|gh|id"

# Matched against a name's lowercase words, separated by spaces.
_CREDENTIAL_NAME = re.compile(
    r"(^| )(api ?keys?|secrets?|passwords?|passwd|passphrase|authorization|credentials?|cookies?|bearer|"
    r"headers|connection string|(access|private|secret|license) key|"
    r"(access|auth|api|refresh|session|bearer|hf|github|gh|gitlab|slack|id) token)( |$)"
    rf"|(^| )(({_KEY_QUALIFIERS}|open ai) keys?|({_TOKEN_QUALIFIERS}) token|jwt|dsn)( \d+)?$"
    r"|^(token|auth)$"
)

# The end of a field name, inside a text, whose value is a credential.
_FIELD_NAME = (
    rf"(?i:(?:{_KEY_QUALIFIERS})[_-]?key(?:[_-]?id)?|(?:{_TOKEN_QUALIFIERS})[_-]?token"
    r"|secret|password|passwd|passphrase|authorization|credentials?|connection[_-]?string)"
)
# These names also hold ordinary words, such as the tokens of a log-probability list.
_AMBIGUOUS_FIELD_NAME = r"(?i:token|auth|cookie)"
_ASSIGNMENT = r"""\\?["']? {0,4}[:=] {0,4}"""

# In each alternative, a capturing group holds the text before the credential, which is kept.
_CREDENTIAL_FORMATS = (
    # API keys with a vendor prefix, and JSON Web Tokens. An escaped newline also counts as a word boundary.
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))(?:"
    r"sk-(?:proj-|ant-|svcacct-)[\w-]{12,}"
    r"|sk-(?=[\w-]{0,40}(?:\d[A-Za-z]|[a-z][A-Z]|[a-z]\d{3}|[A-Za-z0-9]{20}))[\w-]{13,}"
    r"|(?:[sr]k_live|sk_test|gh[pousr]|hf|gsk|r8|npm)_[A-Za-z0-9]{20,}"
    r"|(?:xai|pplx)-[A-Za-z0-9]{32,}"
    r"|(?:github_pat_|xox[abprs]-|glpat-|AIza|lsv2_)[\w-]{16,}"
    r"|A[KS]IA[A-Z0-9]{16}\b"
    r"|eyJ[\w-]{10,2000}+\.[\w-]{10,}+\.[\w-]*)",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=\\]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
    r"(Bearer )[\w.~+/=-]{16,}",
    r"((?i:authorization): Basic )[\w+/=]{8,}",
    # The user and password of a URL, and a credential in its query string.
    r"""(://)[^\s/@:"\[]*:[^\s/@"]+@(?:[^\s/@"',]*@)*""",
    r"([?&][\w-]{0,20}(?:[Kk]ey|[Tt]oken|password|secret|sig)=)[\w.%+/-]{8,}",
    # An environment variable.
    r"((?:API_KEY|_TOKEN|SECRET|PASSWORD)=)[\w.%+/-]{8,}",
    # A quoted value in JSON, escaped JSON, YAML or source code.
    rf"""({_FIELD_NAME}{_ASSIGNMENT}")(?![\s),])(?:[^"\\\n]|\\.){{1,2000}}+(?=")""",
    rf"""({_FIELD_NAME}{_ASSIGNMENT}\\")(?![\s),])[^"\\\n]{{1,2000}}+(?=\\")""",
    rf"""({_FIELD_NAME}{_ASSIGNMENT}')(?![\s),])[^'\n]{{1,2000}}+(?=')""",
    rf"""({_AMBIGUOUS_FIELD_NAME}{_ASSIGNMENT}\\?["'])(?=[\w.~+/=-]{{0,40}}\d)[\w.~+/=-]{{16,}}""",
    # An unquoted value. It must contain a digit, which tells it from a variable name.
    rf"({_FIELD_NAME}{_ASSIGNMENT})(?=[\w+/-]{{0,40}}\d)[\w+/-]{{8,}}+(?![(\[])",
)

# Matches every text that `_CREDENTIAL_FORMATS` matches, and few others. Also valid as RE2, for Arrow.
_PREFILTER = re.compile(
    r"(?:^|[^A-Za-z0-9]|\\[nt])(?:sk-[\w-]{13}|(?:[sr]k_(?:live|test)|gh[pousr]|hf|gsk|r8|npm)_\w{20})"
    r"|xai-|pplx-|github_pat_|xox[abprs]-|glpat-|AIza|lsv2_|A[KS]IA|eyJ|PRIVATE KEY|Bearer "
    r"|://[^\s/@:]*:[^\s/@]+@"
    r"|(?i:key|key.?id|token|secret|passw(?:or)?d|passphrase|auth|authorization|credentials?|string|"
    r"cookie|sig)" + _ASSIGNMENT,
    re.ASCII,
)


@lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    """Return whether a column, label or key called `name` holds a credential, as `openai_key` does."""
    last_component = name.rpartition(".")[2]
    return any(_CREDENTIAL_NAME.search(_split_words(part)) for part in (name, last_component))


def redact_text(text: str) -> str:
    """Return `text` with every credential replaced by `[redacted]`."""
    while _PREFILTER.search(text):
        redacted = _compile_credential_pattern().sub(lambda match: _get_prefix(match) + REDACTED, text)
        if redacted == text:
            break
        text = redacted  # A replacement can expose a credential that was adjacent to it.
    return text


def mask_text(text: str) -> str:
    """Return `text` with every character of a credential replaced by `*`, so that offsets are preserved."""
    if not _PREFILTER.search(text):
        return text
    return _compile_credential_pattern().sub(lambda match: _get_prefix(match).ljust(len(match[0]), "*"), text)


def redact_identifier(identifier: str) -> str:
    """Return `identifier` redacted. If that changes it, a hash is appended to keep distinct ids distinct."""
    redacted = redact_text(identifier)
    if redacted == identifier:
        return identifier
    digest = hashlib.sha256(json.dumps([identifier]).encode()).hexdigest()
    return f"{redacted}-{digest[:_DIGEST_CHARS]}"


def redact_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Return `labels` without the credential fields, and with the other values redacted."""
    return {name: redact_text(value) for name, value in labels.items() if not is_credential_field(name)}


def is_credential_field(name: str) -> bool:
    """Return whether the column or label `name` must be dropped: it names or contains a credential."""
    return is_credential_name(name) or redact_text(name) != name


def redact_array(values: StringArray, redact: Callable[[str], str] = redact_text) -> StringArray:
    """Return an Arrow string array with its credentials redacted, or `values` itself if it has none.

    Args:
        values: A string array, which may be chunked and may contain nulls.
        redact: `redact_text`, or `redact_identifier` for an array of ids.
    """
    is_candidate = pc.match_substring_regex(values, _PREFILTER.pattern)
    replacements = {}
    for text in pc.unique(values.filter(is_candidate)).to_pylist():
        redacted = redact(text)
        if redacted != text:
            replacements[text] = redacted
    if not replacements:
        return values
    indices = pc.index_in(values, value_set=pa.array(list(replacements), values.type))
    return pc.coalesce(pa.array(list(replacements.values()), values.type).take(indices), values)


def redact_details(details: Any) -> Any:
    """Return a run's details table without its credentials, or `details` itself if it has none.

    Credential columns are dropped, and the other string columns are redacted. Row order is preserved.
    """
    for name in details.column_names:
        column = details[name]
        if is_credential_field(name):
            details = details.drop_columns(name)
        elif column.type in (pa.string(), pa.large_string()):
            redacted = redact_array(column, redact_identifier if name in _IDENTIFIER_COLUMNS else redact_text)
            if redacted is not column:
                details = details.set_column(details.column_names.index(name), name, redacted)
    return details


def redact_run_info(info: RunInfo) -> RunInfo:
    """Return `info` with its names, labels and provenance redacted. Hashes and metrics are unchanged."""
    return replace(
        info,
        suite=redact_text(info.suite),
        run_id=redact_identifier(info.run_id),
        stem=info.stem and redact_identifier(info.stem),
        system=info.system and redact_text(info.system),
        source=redact_text(info.source),
        labels=redact_labels(info.labels),
        provenance=redact_labels(info.provenance),
        columns=tuple(name for name in info.columns if not is_credential_field(name)),
    )


def redact_items(items: Items) -> tuple[Items, IntArray | None]:
    """Return `items` with redacted ids, buckets and clusters, or `items` itself if it has no credential.

    Returns:
        The items, sorted by id, and the original index of every item. The indices are None if no id changed.
    """
    ids = redact_array(items.ids, redact_identifier)
    bucket = redact_array(items.bucket)
    cluster = None if items.cluster is None else redact_array(items.cluster, redact_identifier)
    if ids is items.ids and bucket is items.bucket and cluster is items.cluster:
        return items, None
    redacted = replace(items, ids=ids, bucket=bucket, cluster=cluster)
    if ids is items.ids:
        return redacted, None
    order = np.asarray(pc.sort_indices(ids)).astype(np.int64)
    return redacted.take(order), order


def redact_run(run: Run, *, has_timestamp: bool = True) -> Run:
    """Return `run` without credentials and with its hashes recomputed, or `run` itself if it has none.

    Args:
        run: The run to redact. All of its details are read.
        has_timestamp: False if the run's timestamp is the time of reading, which is not hashed.
    """
    info = redact_run_info(run.info)
    items, item_order = redact_items(run.items)
    original_details = run.details
    details = None if original_details is None else redact_details(original_details)
    metric_names = {name: redact_identifier(name) for name in info.metrics}
    has_same_metrics = all(name == redacted for name, redacted in metric_names.items())
    if info == run.info and items is run.items and details is original_details and has_same_metrics:
        return run

    results = {metric_names[name]: rows for name, rows in run.results.items()}
    if item_order is not None:
        new_item_indices = np.argsort(item_order).astype(np.int32)
        results = {name: _reindex_results(rows, new_item_indices) for name, rows in results.items()}
        details = None if details is None else details.sort_by("item_id")
    metrics = {metric_names[name]: replace(m, name=metric_names[name]) for name, m in info.metrics.items()}
    info = replace(info, metrics=metrics, primary=metric_names[info.primary])
    return create_run(info, items, results, details, has_timestamp=has_timestamp)


def _reindex_results(results: Results, new_item_indices: IntArray) -> Results:
    item_indices = new_item_indices[results.item_index]
    order = np.argsort(item_indices, kind="stable")
    return Results(item_indices[order], results.repeat[order], results.status[order], results.score[order])


@cache
def _compile_credential_pattern() -> re.Pattern[str]:
    return re.compile("|".join(_CREDENTIAL_FORMATS), re.ASCII)


def _get_prefix(match: re.Match[str]) -> str:
    """Return the part of a match that precedes the credential."""
    return "".join(filter(None, match.groups()))


def _split_words(name: str) -> str:
    """Return the lowercase words of a snake_case or camelCase name, separated by spaces."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))
