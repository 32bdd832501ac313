"""Reader for JUnit XML, as written by pytest, unittest runners, TestNG and others."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from evaldash.errors import InputError
from evaldash.model.metric import RESOURCE_METRICS
from evaldash.model.run_info import PROVENANCE_FIELDS
from evaldash.readers import names
from evaldash.readers.harness import junit_runners, notes, parsing
from evaldash.readers.harness.metadata import extract_labels, find_bucket
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import Source, UnrecognizedFileError

_PRIMARY = junit_runners.PASS_METRIC
_POSITIONAL_NAME = re.compile(r"[\[-][a-z_]+0[\]-]|^test 1(:|$)")  # pytest's `[case0]`, promptfoo's `test 1`.
# pytest, Jest and Vitest report every exception as a failure. These mean that a service gave no answer.
# Any other exception, including a timeout of the test itself, may be caused by the system under test.
_SERVICE_EXCEPTION = re.compile(
    r"(?:\w+\.)*\w*(?:Connect|RateLimit|TooManyRequests|Throttl|Overloaded|ServiceUnavailable|InternalServer"
    r"|ServerError|BadGateway|ResourceExhausted|Authentication|API(?:Timeout|Error|Status)|RemoteProtocol"
    r"|RemoteDisconnected|ReadTimeout)\w*(?::|$)"
    r"|(?:\w+\.)*\w*(?:HTTP|Client|API)\w*(?:Error|Exception): \D{0,20}\b(?:429|5\d\d)\b"
    r"|\w*Error: (?:fetch failed|Connection error|(?:429|5\d\d) [A-Z])"
    r"|\w*Error: \w+ E(?:CONN[A-Z]+|NOTFOUND|AI_AGAIN)\b"
)
_ASSERTION_TYPE = re.compile(r"[\w.]*Assertion")
_SCORE_VALUE = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|[-+]?inf|true|false|none|", re.IGNORECASE)
_SCORE_LITERALS = {"true": 1, "false": 0, "none": None}


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the JUnit report `source`."""
    root = _parse_xml(source)
    suites = [element for element in root.iter() if element.tag in ("testsuites", "testsuite")]
    run = HarnessRun(primary=_PRIMARY, suite=_find_class_name(root))
    for suite in suites:
        cases = suite.findall("testcase")
        records = [_build_record(case, source.name) for case in cases if case.get("name")]
        if len(records) < len(cases):  # pytest writes a nameless case for the test that was interrupted.
            run.finished = False
            run.notes = notes.describe_unfinished("A test has no name, as after Ctrl-C")
        run.records += junit_runners.correct_suite(root, suite, records, run)
        _add_suite_properties(run, _read_properties(suite))
    if not run.records:
        raise UnrecognizedFileError("a JUnit report with no tests")
    junit_runners.mark_vitest_bail(root, run)
    if flaky_count := sum(record.labels.get("flaky") == "true" for record in run.records):
        run.notes.append(f"Tests that passed only when rerun, marked in the column `flaky`: {flaky_count:,}.")

    # A bucket from a test's properties replaces the class name in all records of that test.
    buckets = {record.item_id: bucket for record in run.records if (bucket := find_bucket(record.labels))}
    for record in run.records:
        record.bucket = buckets.get(record.item_id, record.bucket)
    run.timestamp = min(filter(None, map(_parse_start_time, suites)), default=None)
    if any(_POSITIONAL_NAME.search(case.get("name", "")) for case in root.iter("testcase")):
        run.notes.append(
            "Some tests are named by position, so inserting a case changes the ids of the rest. "
            "In pytest, pass `ids=` to `parametrize`; for promptfoo, import the JSON output."
        )
    return [run]


def _parse_xml(source: Source) -> Element:
    try:
        # Transcoded bytes still declare their original encoding, which the parser ignores for a string.
        return fromstring(source.data.decode("utf-8-sig") if source.recoded_from else source.data)
    except DefusedXmlException:
        raise InputError(f"{source.name} declares XML entities, which are never expanded.") from None
    except (ParseError, LookupError) as error:
        raise InputError(f"{source.name} is corrupt or truncated XML ({error}).") from None


def _parse_start_time(suite: Element) -> datetime | None:
    """Return the timestamp of `suite`, which is ISO 8601 for most runners and RFC 2822 for Mocha."""
    text = suite.get("timestamp", "")
    with suppress(ValueError):
        return parsing.parse_iso_timestamp(text)
    with suppress(ValueError):
        return parsing.parse_iso_timestamp(parsedate_to_datetime(text).isoformat())
    return None


def _find_class_name(root: Element) -> str | None:
    """Return the test class if the report is named after its only class, as by Java and unittest runners."""
    class_names = {case.get("classname") for case in root.iter("testcase")}
    if root.tag != "testsuite" or len(class_names) != 1:
        return None
    class_name = class_names.pop()
    return class_name if class_name and root.get("name", "").startswith(class_name) else None


def _read_properties(element: Element) -> dict[str, str]:
    entries = element.findall("properties/property")
    return {entry.get("name", ""): entry.get("value", entry.text or "") for entry in entries}


def _find_field(property_name: str) -> str | None:
    """Return the evaldash field for which `property_name` is a synonym."""
    match = names.match_field(property_name)
    return match[0] if match else None


def _add_suite_properties(run: HarnessRun, properties: dict[str, str]) -> None:
    """Add the standard run labels in `properties` to `run`. Maven also lists every system property."""
    for name, value in properties.items():
        field = _find_field(name)
        if field and field in names.RUN_LABELS and value:
            destination = run.provenance if field in PROVENANCE_FIELDS else run.labels
            destination[field] = value


def _build_record(case: Element, file_name: str) -> Record:
    record = Record(
        item_id="::".join(filter(None, (case.get("classname"), case.get("name")))),
        scores={_PRIMARY: None},
        bucket=case.get("classname") or None,
    )
    error = case.find("error")
    failure = case.find("failure")
    skipped = case.find("skipped")
    if failure is not None and all(map(_is_service_error, case.findall("failure"))):
        error = failure if error is None else error
    rerun_failure = case.find("rerunFailure")
    if error is not None and rerun_failure is not None and not _is_service_error(rerun_failure):
        error, failure = None, rerun_failure  # Surefire's retry of an error reached a verdict.
    if error is not None:
        record.status = "error"
        record.error = _get_message(error)
    elif failure is not None:
        record.scores[_PRIMARY] = 0.0
        record.explanation = _get_message(failure)
    elif skipped is not None or case.get("status") in ("notrun", "disabled", "skipped"):
        record.status = "skipped"
        record.error = None if skipped is None else _get_message(skipped)
    else:
        record.scores[_PRIMARY] = 1.0

    duration = case.get("time", "")
    with suppress(ValueError):  # Maven writes 1,234.5, some locales 1,5, and some runners "undefined".
        record.scores["latency"] = parsing.parse_number(duration.replace(",", "" if "." in duration else "."))
    with parsing.ErrorContext(f"{file_name}, test {record.item_id}"):
        _add_case_properties(record, _read_properties(case))
    if any(child.tag in ("flakyFailure", "flakyError") for child in case):
        record.labels["flaky"] = "true"
    return record


def _is_service_error(failure: Element) -> bool:
    """Return whether `failure` is an exception from a service that is unreachable or refuses requests."""
    message = _get_message(failure) or ""
    exception_type = failure.get("type")
    texts = [message, f"{exception_type}: {message}"] if exception_type else [message]
    return not _ASSERTION_TYPE.match(texts[-1]) and any(map(_SERVICE_EXCEPTION.match, texts))


def _get_message(outcome: Element) -> str | None:
    """Return the message of `outcome`. The traceback can show fixture values, so it is only a fallback."""
    return outcome.get("message") or (outcome.text or "").strip() or None


def _add_case_properties(record: Record, properties: dict[str, str]) -> None:
    """Add `properties` to `record` as texts, scores or labels, according to their names."""
    metadata = {}
    for name, value in properties.items():
        field = _find_field(name)
        if field in ("input", "expected", "output", "explanation"):
            setattr(record, field, value or None)
        elif (names.is_metric(name) or name in RESOURCE_METRICS) and _SCORE_VALUE.fullmatch(value):
            metric = f"property.{name}" if name == _PRIMARY else name
            record.scores[metric] = parsing.parse_number(_SCORE_LITERALS.get(value.lower(), value))
        else:
            metadata[name] = value
    record.labels = extract_labels(metadata)
