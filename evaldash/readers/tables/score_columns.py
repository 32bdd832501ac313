"""Determine which columns hold scores, which is primary, and whether they are metrics or runs.

A column is the primary score only if the user selects it or its name leaves no doubt. Anything else is a
question.
"""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from evaldash.model.arrays import FloatArray, IntArray
from evaldash.model.read_options import COMPARISON_OPERATOR, ReadOptions
from evaldash.model.settings import SuiteSettings
from evaldash.questions import AmbiguousInputError, Choice
from evaldash.readers import names
from evaldash.readers.numbers import (
    BOOLEAN_SCORES,
    MISSING_VALUES,
    STATUS_KEYWORDS,
    VERDICT_SCORES,
    is_score_text,
    normalize_keyword,
)
from evaldash.readers.tables.column_mapping import MAX_CANDIDATE_COUNT, ColumnMapping
from evaldash.readers.tables.derived_scores import compare_columns, find_comparable_pairs, has_class_labels
from evaldash.readers.tables.totals import find_possible_totals

MIN_SCORE_FRACTION = 0.5  # the fraction of a score column's non-empty cells that must parse as scores
_MIN_FILLED_FRACTION = 0.5  # a column with fewer non-empty cells is sparse
_MIN_RATE_FRACTION = 0.9  # the fraction of a rate column's cells that must not exceed 1
_ABOVE_ONE = re.compile(r"[-+]?([2-9]|1[.,]?0*[1-9]|1\d)[^%e]*")
_BINARY_NUMBER = re.compile(r"([01])([.,]0+)?")
_SCORE_KEYWORDS = BOOLEAN_SCORES | VERDICT_SCORES

# These synonyms of `score` may also name the system's answer or a setting.
_AMBIGUOUS_SCORE_NAMES = ("result", "outcome", "verdict", "grade", "value")
# These may mean only that a request completed.
_COMPLETION_NAMES = ("success", "ok")
# These hold a count or an answer key if their values exceed 1.
_VERDICT_NAMES = ("correct", "iscorrect", "passed", "pass", "ispass", "passfail", "resolved", "solved")


def assign_score_columns(mapping: ColumnMapping, options: ReadOptions, settings: SuiteSettings) -> None:
    """Set the `score_columns` and the `layout` of `mapping`, or add a question to its `errors`.

    Args:
        mapping: The mapping, whose other fields are assigned.
        options: The import options.
        settings: The policy's settings, which may name the primary metric and other metrics.
    """
    if options.scores or mapping.is_export:
        mapped_columns = mapping.field_columns.get("score", [])
        mapping.score_columns = list(dict.fromkeys(mapped_columns + mapping.score_columns))
        are_runs = len(mapping.score_columns) > 1 and all(map(names.is_run, mapping.score_columns))
        mapping.layout = options.layout or ("runs" if are_runs else "metrics")
    else:
        _ScoreColumnSelector(mapping, options, settings).assign_columns()
    if not mapping.score_columns:
        mapping.report_missing_field("score", "no column is named as a score")
    elif mapping.layout == "metrics":
        mapping.assign_columns("score", mapping.score_columns[0])
        if "metric" in mapping.fields:  # the long format has one score column
            del mapping.score_columns[1:]
            mapping.flag_columns = []


class _ScoreColumnSelector:
    """Selects the score columns of a table for which `--scores` is not given."""

    def __init__(self, mapping: ColumnMapping, options: ReadOptions, settings: SuiteSettings) -> None:
        self._mapping = mapping
        self._table = mapping.table
        self._options = options
        self._settings = settings
        self._is_long_format = "metric" in mapping.fields
        self._columns = mapping.unassigned_columns
        # Parsing later reports the cells of these columns that are not scores.
        self._numeric_columns = [column for column in self._columns if self._can_hold_scores(column)]
        self._metric_columns = [column for column in self._numeric_columns if self._is_metric(column)]
        self._candidates = [column for column in self._numeric_columns if not self._table.is_empty(column)]
        self._unknown_columns = [
            column
            for column in self._candidates
            if not (column in self._metric_columns or names.is_never_metric(column))
        ]
        self._run_columns = [
            column for column in self._candidates if names.is_run(column) and not names.is_metadata(column)
        ]

    def assign_columns(self) -> None:
        """Set the mapping's score columns, or add a question to its errors."""
        mapping = self._mapping
        if self._options.layout == "runs":
            self._assign_run_columns()
            return
        primary = (
            mapping.fields.get("score")
            or self._find_requested_column(self._options.primary)
            or self._find_certain_primary()
        )
        if primary is None and self._are_certainly_runs():
            self._assign_run_columns()
            return
        primary = primary or self._find_requested_column(self._settings.primary)
        if primary is None and self._options.primary and not self._is_long_format:
            # The primary is a resource, or its name is misspelled, which `apply_overrides` reports.
            primary = next(iter(self._metric_columns or self._candidates), None)
        if primary is None:
            self._ask_for_primary()
            return

        requested_names = (
            *self._options.lower_is_better,
            *self._options.higher_is_better,
            *self._settings.metric_names,
        )
        metric_columns = {*self._metric_columns, *map(self._find_requested_column, requested_names)}
        if self._options.layout:
            metric_columns.update(column for column in self._unknown_columns if self._is_rate(column))
        if mapping.compared_columns:  # the derived score takes the name `score`
            metric_columns -= {column for column in self._columns if names.to_metric_name(column) == "score"}
        other_columns = [column for column in self._columns if column != primary]
        mapping.score_columns = [primary, *(column for column in other_columns if column in metric_columns)]
        metric_names = {"score", *map(names.to_metric_name, mapping.score_columns)}
        for column in other_columns:
            if names.to_metric_name(column) not in metric_names and self._is_flag_metric(column):
                metric_names.add(names.to_metric_name(column))
                mapping.flag_columns.append(column)
        mapping.score_columns += mapping.flag_columns

    @cached_property
    def _comparable_pairs(self) -> list[tuple[str, str]]:
        return find_comparable_pairs(self._table)

    @cached_property
    def _class_label_pairs(self) -> list[tuple[str, str]]:
        """The pairs of an expected and a predicted class, whose equality would be the natural score."""
        return [pair for pair in self._comparable_pairs if has_class_labels(self._table, pair[0])]

    @cached_property
    def _summary_rows(self) -> IntArray:
        id_columns = self._mapping.field_columns.get("item_id") or self._mapping.field_columns.get("input")
        return find_possible_totals(self._table, id_columns[0]) if id_columns else np.zeros(0, int)

    @cached_property
    def _status_keywords(self) -> set[str]:
        """The verdicts, such as `pass` and `fail`, in the status column."""
        column = self._mapping.fields.get("status")
        if column not in self._table.columns:
            return set()
        return set(map(normalize_keyword, self._table.sample_values(column))) & VERDICT_SCORES.keys()

    @property
    def _has_status_verdicts(self) -> bool:
        return bool(self._status_keywords.difference(_COMPLETION_NAMES))

    @property
    def _has_generic_ids(self) -> bool:
        """Whether the id column's name could equally occur in a dataset or any other table."""
        key = names.to_key(self._mapping.fields.get("item_id", "id"))
        return key in names.GENERIC_ID_NAMES or key in names.ROW_NUMBER_NAMES

    def _can_hold_scores(self, column: str) -> bool:
        if names.to_key(column) == "score":
            return True
        has_score_name = (
            names.is_metric(column)
            or names.is_run(column)
            or names.is_check(column)
            or names.is_overall_score(column)
        )
        if names.is_error_flag(column) or (names.is_never_metric(column) and not has_score_name):
            return False
        return self._estimate_score_fraction(column) >= MIN_SCORE_FRACTION

    def _estimate_score_fraction(self, column: str) -> float:
        error_texts = self._options.get_error_values(column, is_score_column=True)
        return self._table.estimate_match_fraction(
            column, lambda text: is_score_text(text) or text.strip() in error_texts
        )

    def _is_metric(self, column: str) -> bool:
        if not names.is_metric(column):
            return False
        if not names.is_metric(column.rpartition(".")[2]):  # a score's object may also hold texts
            return self._estimate_score_fraction(column) == 1
        if names.to_key(column) not in _AMBIGUOUS_SCORE_NAMES or self._is_long_format:
            return True
        if any(column in pair for pair in self._comparable_pairs):
            return False
        return self._is_rate(column) or (names.to_key(column) == "grade" and not self._has_generic_ids)

    def _is_rate(self, column: str) -> bool:
        fraction = self._table.estimate_match_fraction(
            column, lambda text: not _ABOVE_ONE.fullmatch(normalize_keyword(text))
        )
        return fraction >= _MIN_RATE_FRACTION

    def _is_binary(self, column: str) -> bool:
        """Return whether `column` has at least one pass/fail value, and no other score except in totals."""
        table = self._table
        if sum(not _is_binary_or_missing(text) for text in table.sample_values(column)) > len(
            self._summary_rows
        ):
            return False
        item_rows = np.delete(np.arange(len(table)), self._summary_rows)
        texts = table.get_text(column).take(item_rows).get_distinct_values()
        return all(map(_is_binary_or_missing, texts)) and not all(
            np.isnan(_parse_binary(text)) for text in texts
        )

    def _is_sparse(self, column: str) -> bool:
        return self._table.count_values(column) < _MIN_FILLED_FRACTION * len(self._table)

    def _is_flag_metric(self, column: str) -> bool:
        return (
            column in self._candidates
            and (names.is_check(column) or not (names.is_never_metric(column) or names.match_field(column)))
            and not names.is_bookkeeping(column)
            and column not in (self._mapping.compared_columns or ())
            and not self._is_sparse(column)
            and self._is_binary(column)
        )

    def _find_requested_column(self, metric_name: str | None) -> str | None:
        """Return the column that holds the metric `metric_name`, which the user specified."""
        if not metric_name or self._is_long_format:
            return None
        if metric_name in self._columns:
            return metric_name
        name = names.to_metric_name(metric_name)
        return next((column for column in self._columns if names.to_metric_name(column) == name), None)

    def _find_certain_primary(self) -> str | None:
        """Return the column whose name leaves no doubt that it is the primary score, if there is one."""
        grade_columns = [
            column
            for column in self._metric_columns
            if column in self._candidates and not names.is_auxiliary(column)
        ]
        named_columns = [column for column in grade_columns if self._is_named_as_score(column, grade_columns)]
        exact_matches = [column for column in named_columns if names.to_key(column) == "score"]
        if exact_matches:
            is_certain = self._table.are_identical(exact_matches) and not self._may_be_confidence(
                exact_matches[0], named_columns
            )
            return exact_matches[0] if is_certain else None
        if named_columns:
            return (
                min(named_columns, key=names.rank_score_name)
                if self._table.are_identical(named_columns)
                else None
            )

        has_alternatives = bool(self._unknown_columns or self._class_label_pairs) or any(
            (names.is_check(column) or names.is_overall_score(column)) and column not in grade_columns
            for column in self._candidates
        )
        if self._has_status_verdicts:
            is_certain = not (grade_columns or self._status_keywords.intersection(_COMPLETION_NAMES))
            return self._mapping.fields["status"] if is_certain else None
        unusable_column = self._find_unusable_score_column()
        if not grade_columns:
            has_errors = not self._mapping.fields.keys().isdisjoint(("status", "error"))
            is_outage = has_errors and unusable_column is not None and self._table.is_empty(unusable_column)
            return unusable_column if is_outage or not (has_alternatives or self._candidates) else None
        is_only_candidate = len(grade_columns) == 1 and not (has_alternatives or unusable_column)
        return grade_columns[0] if is_only_candidate and self._is_certain_grade(grade_columns[0]) else None

    def _is_named_as_score(self, column: str, grade_columns: Sequence[str]) -> bool:
        key = names.get_score_synonym(column)
        if key in _COMPLETION_NAMES:
            return len(grade_columns) == 1 and not self._class_label_pairs
        if key in _VERDICT_NAMES:
            return self._is_rate(column)
        if key is None or names.is_generic_score(column):
            return key is not None
        # `accuracy` may be one dimension of a rubric.
        has_overall_score = any(map(names.is_overall_score, self._candidates))
        return not has_overall_score and (len(grade_columns) == 1 or key == "reward" or self._is_rate(column))

    def _is_certain_grade(self, column: str) -> bool:
        """Return whether `column`, the table's only metric, cannot be a flag, a count or an answer key."""
        if names.get_score_synonym(column) or "." in names.strip_container(column).removesuffix(".score"):
            return False
        return not (names.is_flag(column) or self._is_sparse(column))

    def _find_unusable_score_column(self) -> str | None:
        """Return a column that is named as the score, but is empty or has invalid values."""
        for column in self._columns:
            is_named_as_score = names.is_field(column, "score") and (
                names.to_key(column) not in _AMBIGUOUS_SCORE_NAMES or self._is_long_format
            )
            if is_named_as_score and column not in self._candidates:
                return column
        return None

    def _may_be_confidence(self, column: str, named_columns: Sequence[str]) -> bool:
        """Return whether `column`, named `score`, disagrees with the table's pass/fail outcome.

        Classifiers and retrievers call their confidence `score`. A grade ranks passes above failures.
        """
        table = self._table
        if self._is_long_format or self._is_binary(column):
            return False
        outcomes = [
            table.parse_column(other, _parse_binary, float)
            for other in named_columns
            if other != column and self._is_binary(other)
        ]
        outcomes = outcomes or [compare_columns(table, *pair) for pair in self._class_label_pairs]
        if not outcomes:
            return False
        scores = table.parse_column(column, _parse_float, float)
        return not any(_separates_outcomes(scores, outcome) for outcome in outcomes)

    def _are_certainly_runs(self) -> bool:
        """Return whether every score column is named as a run, is dense, and cannot hold predictions."""
        run_columns = self._run_columns
        if self._options.layout or len(run_columns) < 2 or any(map(self._is_sparse, run_columns)):
            return False
        if not {*self._unknown_columns, *self._metric_columns} <= {*run_columns}:
            return False
        if any(map(names.is_auxiliary, run_columns)):
            return False
        if all(map(names.extract_metric_terms, run_columns)):
            return True
        has_answer_key = any(map(names.is_expected_answer, self._table.columns))
        return not has_answer_key and all(map(self._is_rate, run_columns))

    def _assign_run_columns(self) -> None:
        mapping = self._mapping
        selected = {mapping.fields.get("score"), *self._run_columns, *self._unknown_columns}
        mapping.layout = "runs"
        mapping.score_columns = [
            column for column in self._table.columns if column in selected
        ] or self._metric_columns

        # `gpt4_accuracy` and `gpt4_f1` are two metrics of one run.
        columns_by_metric: dict[str, list[str]] = {}
        for column in mapping.score_columns:
            columns_by_metric.setdefault(names.extract_metric_terms(column) or "score", []).append(column)
        if len(columns_by_metric) > 1 and not self._options.layout:
            choices = [
                Choice(
                    label=", ".join(columns),
                    examples=self._table.sample_values(columns[0]),
                    arguments={"layout": "runs", "scores": columns},
                )
                for columns in columns_by_metric.values()
            ]
            question = f"{self._table.name}: its columns are runs on several metrics. Which should be read?"
            mapping.errors.append(AmbiguousInputError("layout", question, choices))

    def _ask_for_primary(self) -> None:
        """Add a question that offers every candidate, the most plausible first."""
        table = self._table
        named_columns = [
            column
            for column in self._candidates
            if (column in self._metric_columns or names.is_check(column) or names.is_overall_score(column))
            and not names.is_auxiliary(column)
        ]
        named_columns.sort(
            key=lambda column: (names.get_score_synonym(column) is None, names.is_flag(column))
        )
        other_columns = [column for column in self._candidates if column not in named_columns]
        if named_columns:
            other_columns = [
                column
                for column in other_columns
                if names.is_metric(column) or not names.is_auxiliary(column)
            ]
        other_columns.sort(key=names.is_auxiliary)
        columns = [*named_columns, *other_columns]

        choices = []
        if self._has_status_verdicts:
            status = self._mapping.fields["status"]
            choices.append(
                Choice(
                    label=status, examples=table.sample_values(status), arguments={"map": {"score": status}}
                )
            )
        for column in named_columns[:MAX_CANDIDATE_COUNT]:
            choices += self._build_column_choices(column)
        choices += [self._build_comparison_choice(*pair) for pair in self._comparable_pairs]
        if self._may_be_runs():
            choices.append(Choice(label="Each score column is a run", arguments={"layout": "runs"}))
        for column in columns[len(named_columns) : MAX_CANDIDATE_COUNT]:
            choices += self._build_column_choices(column)
        if not choices:
            return

        question = f"{table.name}: no column is certainly the primary score. Which is it?"
        if len(columns) > MAX_CANDIDATE_COUNT:
            question += f" These are the first {MAX_CANDIDATE_COUNT} of {len(columns):,} numeric columns."
        rate_count = sum(map(self._is_rate, self._unknown_columns))
        has_results = (
            self._has_status_verdicts
            or any(column in self._metric_columns for column in columns)
            or len(self._run_columns) > 1
            or rate_count > (1 if self._has_generic_ids else 0)
        )
        self._mapping.errors.append(AmbiguousInputError("primary", question, choices, not has_results))

    def _may_be_runs(self) -> bool:
        """Return whether several dense columns are named as runs, unknown, pivoted or merged."""
        columns = [column for column in self._candidates if not self._is_sparse(column)]
        has_merge_suffixes = any(name.endswith("_x") and f"{name[:-1]}y" in columns for name in columns)
        is_pivoted = sum(map(names.is_tuple, columns)) > 1
        has_only_unknown_columns = len(self._unknown_columns) > 1 and not self._metric_columns
        return not (self._options.layout or self._is_long_format) and (
            has_merge_suffixes or is_pivoted or has_only_unknown_columns or len(self._run_columns) > 1
        )

    def _build_column_choices(self, column: str) -> list[Choice]:
        """Return the choice that makes `column` primary, or one per direction if its name implies none."""
        examples = self._table.sample_values(column)
        metric_name = names.to_metric_name(column)
        if self._is_long_format:
            return [Choice(label=column, examples=examples, arguments={"map": {"score": column}})]
        if sum(names.to_metric_name(other) == metric_name for other in self._candidates) > 1:
            return [Choice(label=column, examples=examples, arguments={"scores": [column]})]
        has_verdicts = not VERDICT_SCORES.keys().isdisjoint(map(normalize_keyword, examples))
        declared_names = (*self._options.lower_is_better, *self._options.higher_is_better)
        is_declared = metric_name in (
            *map(names.to_metric_name, declared_names),
            *self._settings.higher_is_better,
        )
        if has_verdicts or is_declared or names.infer_direction(metric_name) is not None:
            return [Choice(label=column, examples=examples, arguments={"primary": column})]
        return [
            Choice(
                label=f"{column}, where {direction} is better",
                examples=examples,
                arguments={"primary": column, f"{direction}_is_better": [column]},
            )
            for direction in ("higher", "lower")
        ]

    def _build_comparison_choice(self, expected: str, predicted: str) -> Choice:
        expected_texts = self._table.get_text(expected)
        predicted_texts = self._table.get_text(predicted)
        rows = np.flatnonzero(expected_texts.codes)[:MAX_CANDIDATE_COUNT].tolist()
        examples = dict.fromkeys(f"{expected_texts[row]} / {predicted_texts[row]}" for row in rows)
        return Choice(
            label=f"Whether {predicted} equals {expected}",
            examples=list(examples),
            arguments={"map": {"score": f"{expected}{COMPARISON_OPERATOR}{predicted}"}},
        )


def _separates_outcomes(scores: FloatArray, outcomes: FloatArray) -> bool:
    """Return whether no row with the outcome 0 scores higher than a row with the outcome 1."""
    lowest_pass = np.fmin.reduce(scores[outcomes == 1], initial=np.inf)
    highest_failure = np.fmax.reduce(scores[outcomes == 0], initial=-np.inf)
    return bool(highest_failure <= lowest_pass)


def _parse_binary(text: str) -> float:
    """Return 1 for a pass, 0 for a failure and NaN for any other `text`."""
    keyword = normalize_keyword(text)
    if match := _BINARY_NUMBER.fullmatch(keyword):
        return float(match[1])
    return _SCORE_KEYWORDS.get(keyword, np.nan)


def _is_binary_or_missing(text: str) -> bool:
    keyword = normalize_keyword(text)
    return keyword in MISSING_VALUES or keyword in STATUS_KEYWORDS or not np.isnan(_parse_binary(text))


def _parse_float(text: str) -> float:
    try:
        return float(text.replace(",", ".").removesuffix("%"))
    except ValueError:
        return np.nan
