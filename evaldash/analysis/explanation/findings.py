"""The result of an explanation: findings, and the items that they leave unexplained."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from evaldash.analysis.comparison import serialize_run_header
from evaldash.analysis.explanation.tokens import Span, find_phrase_spans
from evaldash.model.display import Displayable
from evaldash.model.metric import Metric
from evaldash.model.run_info import RunInfo

type FindingKind = Literal["input", "label", "output", "error"]
type RunRole = Literal["baseline", "candidate"]


@dataclass(frozen=True, kw_only=True)
class Matcher:
    """Where a finding is visible: a phrase or a regular expression in one text column of one run."""

    column: str
    run: RunRole = "candidate"
    words: tuple[str, ...] = ()  # the lowercase tokens of a phrase
    regex: str | None = None

    def find_spans(self, text: str) -> list[Span]:
        """Return the non-empty spans of `text` that match."""
        if self.words:
            return find_phrase_spans(text, self.words)
        if self.regex is None:
            return []
        return [match.span() for match in re.finditer(self.regex, text) if match[0]]


@dataclass(frozen=True, kw_only=True)
class Example:
    """Excerpts of one item's `column` in both runs. They may hold model output."""

    item_id: str
    column: str
    baseline: str | None
    candidate: str | None


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Something that regressed items have in common beyond chance.

    Attributes:
        kind: Where the pattern is: in the items' inputs, labels, outputs, or errors and grader explanations.
        pattern: A phrase, `column = value`, a message template, or the name of a change such as `code_fence`.
        sentences: One sentence with counts, followed by those on its buckets and on each related finding.
        redacted_sentences: The same without quoting outputs, errors or grader explanations.
        item_ids: The regressed items that have the pattern.
        p_value: The p-value, corrected for the whole search.
        example: One of the items. None if the run has no text to show.
        related: The findings that were merged into this one because they cover nearly the same items.
        matchers: What `find_spans` searches for.
    """

    kind: FindingKind
    pattern: str | None
    sentences: tuple[str, ...]
    redacted_sentences: tuple[str, ...]
    item_ids: tuple[str, ...]
    p_value: float
    example: Example | None = None
    related: tuple[Finding, ...] = ()
    matchers: tuple[Matcher, ...] = ()

    @property
    def description(self) -> str:
        return " ".join(self.sentences)

    @property
    def redacted_description(self) -> str:
        return " ".join(self.redacted_sentences)

    def find_spans(self, text: str, column: str | None = None) -> list[Span]:
        """Return the sorted, disjoint `(start, end)` offsets in `text` to highlight for this finding.

        A pattern that the outputs lost is found in the baseline's text. A change of length has no spans.

        Args:
            text: An item's text from either run.
            column: The column of `text`: input, output, error or explanation. None applies every pattern.
        """
        matchers = [matcher for finding in (self, *self.related) for matcher in finding.matchers]
        matches = [
            span
            for matcher in matchers
            if column in (None, matcher.column)
            for span in matcher.find_spans(text)
        ]
        spans: list[Span] = []
        for start, end in sorted(matches):
            if spans and start <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(spans[-1][1], end)
            else:
                spans.append((start, end))
        return spans

    def redact(self) -> Finding:
        """Return a copy that holds no model output: it has no `pattern`, `example` or spans."""
        return replace(
            self,
            pattern=None,
            sentences=self.redacted_sentences,
            example=None,
            related=tuple(finding.redact() for finding in self.related),
            matchers=(),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "pattern": self.pattern,
            "description": self.description,
            "item_ids": list(self.item_ids),
            "p_value": self.p_value,
            "example": self.example and asdict(self.example),
            "related": [finding.to_dict() for finding in self.related],
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(Displayable):
    """The findings for two runs, best first. They never affect a verdict.

    Attributes:
        alpha: The accepted probability of any finding when nothing changed.
        regressed_item_ids: The items to explain: those that broke, worsened markedly or newly errored.
        incomparability_reason: Why the runs cannot be compared. There are then no findings.
        notes: What the search could not read. They quote no model output.
    """

    baseline: RunInfo
    candidate: RunInfo
    metric: Metric
    alpha: float
    findings: Sequence[Finding] = ()
    regressed_item_ids: Sequence[str] = ()
    incomparability_reason: str | None = None
    notes: Sequence[str] = ()

    @property
    def unexplained_item_ids(self) -> list[str]:
        """The regressed items that no finding covers."""
        explained_ids = {item_id for finding in self.findings for item_id in finding.item_ids}
        return [item_id for item_id in self.regressed_item_ids if item_id not in explained_ids]

    def redact(self) -> Explanation:
        """Return a copy that holds no model output, for comments and shared reports."""
        return replace(self, findings=[finding.redact() for finding in self.findings])

    def to_dict(self) -> dict[str, Any]:
        return {
            "suite": self.candidate.suite,
            "metric": self.metric.name,
            "baseline_run": serialize_run_header(self.baseline),
            "candidate_run": serialize_run_header(self.candidate),
            "comparable": self.incomparability_reason is None,
            "refusal": self.incomparability_reason,
            "alpha": self.alpha,
            "findings": [finding.to_dict() for finding in self.findings],
            "regressed_items": list(self.regressed_item_ids),
            "unexplained_items": self.unexplained_item_ids,
            "notes": list(self.notes),
        }
