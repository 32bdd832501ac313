"""The gate's result as JUnit XML: a test suite for each eval suite, and a test case for each check."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from evaldash.gating.job_verdict import JobVerdict
from evaldash.gating.verdict import Verdict
from evaldash.reports.escaping import escape_for_terminal
from evaldash.reports.job import describe_missing_suite
from evaldash.reports.text import render_text
from evaldash.reports.verdict import describe_likely_causes, format_check_name, format_verdict_headline

_TAG_BY_CHECK_STATE = {"failed": "failure", "undecided": "error", "passed": "system-out"}


class _TestCase(NamedTuple):
    name: str
    tag: str  # of the child element that holds `message`
    message: str


def render_junit(result: Verdict | JobVerdict) -> str:
    """Return the report. A failed check is a failure, and an incomplete run is an error.

    A comparison that was not made is a failure if it blocks the gate, and is skipped otherwise.
    """
    verdicts = result.gates if isinstance(result, JobVerdict) else [result]
    suites = [
        (verdict.candidate.suite, _list_cases(verdict), describe_likely_causes(verdict))
        for verdict in verdicts
    ]
    if isinstance(result, JobVerdict):
        suites += [
            (name, [_TestCase("complete", "error", describe_missing_suite(name))], [])
            for name in result.missing_suites
        ]
    root = ElementTree.Element("testsuites", _count_cases([case for _, cases, _ in suites for case in cases]))
    for suite_name, cases, likely_causes in suites:
        class_name = _sanitize_for_xml(f"evaldash.{suite_name}")
        skipped_count = sum(case.tag == "skipped" for case in cases)
        suite = ElementTree.SubElement(
            root, "testsuite", _count_cases(cases), name=class_name, skipped=str(skipped_count)
        )
        for case in cases:
            element = ElementTree.SubElement(
                suite, "testcase", classname=class_name, name=_sanitize_for_xml(case.name)
            )
            message = _sanitize_for_xml(case.message)
            attributes = {} if case.tag == "system-out" else {"message": message}
            ElementTree.SubElement(element, case.tag, attributes).text = message
        if likely_causes:
            lines = render_text(likely_causes).splitlines()
            ElementTree.SubElement(suite, "system-out").text = "\n".join(map(_sanitize_for_xml, lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}'


def _list_cases(verdict: Verdict) -> list[_TestCase]:
    cases = [
        _TestCase(format_check_name(check), _TAG_BY_CHECK_STATE[check.state], check.message)
        for check in verdict.checks
    ]
    if verdict.verdict == "incomplete":
        cases.append(_TestCase("complete", "error", format_verdict_headline(verdict)))
    elif verdict.verdict == "floors_only":
        tag = "failure" if verdict.needs_attention else "skipped"
        cases.append(_TestCase("comparison", tag, format_verdict_headline(verdict)))
    return cases


def _count_cases(cases: Sequence[_TestCase]) -> dict[str, str]:
    tags = [case.tag for case in cases]
    return {
        "tests": str(len(tags)),
        "failures": str(tags.count("failure")),
        "errors": str(tags.count("error")),
    }


def _sanitize_for_xml(text: str) -> str:
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", escape_for_terminal(text))
