"""The assignment of a table's columns to fields, scores and labels."""

from collections.abc import Sequence

from msgspec import Struct

from evaldash.errors import InputError, format_name_list
from evaldash.model.read_options import Layout
from evaldash.questions import AmbiguousInputError, Choice
from evaldash.readers import names
from evaldash.readers.source import UnrecognizedFileError
from evaldash.readers.tables.table import LoadedTable

EXPORT_MARKER_COLUMN = "evaldash_export"
MAX_CANDIDATE_COUNT = 10  # the number of columns that a question offers


class ColumnMapping(Struct, kw_only=True):
    """A column mapping. Inference collects errors without raising them, so that a preview can show it."""

    table: LoadedTable
    fields: dict[str, str] = {}  # column names by field, with joined columns as `a+b`
    field_columns: dict[str, list[str]] = {}  # the same, as lists
    score_columns: list[str] = []  # the primary metric's column is first
    flag_columns: list[str] = []  # the score columns that are metrics only because their values are binary
    compared_columns: tuple[str, str] | None = None  # the expected and predicted columns of a derived score
    layout: Layout = "metrics"
    label_columns: list[str] = []
    errors: list[InputError] = []

    @property
    def is_export(self) -> bool:
        """Whether `evaldash export` wrote the table."""
        return EXPORT_MARKER_COLUMN in self.table.columns

    @property
    def unassigned_columns(self) -> list[str]:
        """The columns that are neither fields nor scores, excluding credentials."""
        assigned = {EXPORT_MARKER_COLUMN, *self.score_columns}.union(*self.field_columns.values())
        return [name for name in self.table.columns if name not in assigned and not names.is_secret(name)]

    def assign_columns(self, field: str, *column_names: str) -> None:
        """Map `field` to one column, or to several whose values are joined."""
        self.fields[field] = "+".join(column_names)
        self.field_columns[field] = list(column_names)

    def report_missing_field(self, field: str, problem: str) -> None:
        """Add an error, which starts with `problem`, that no column maps to the required `field`."""
        columns = format_name_list(map(repr, self.table.columns))
        self.errors.append(
            UnrecognizedFileError(f"{problem}. Its columns are {columns}; name one with --map {field}=COLUMN")
        )

    def report_ambiguous_field(
        self, field: str, candidates: Sequence[str], *, may_be_other_data: bool = False
    ) -> None:
        """Add a question that asks which of the columns `candidates` holds `field`."""
        choices = [
            Choice(
                label=column, examples=self.table.sample_values(column), arguments={"map": {field: column}}
            )
            for column in candidates[:MAX_CANDIDATE_COUNT]
        ]
        question = f"{self.table.name}: which column holds the {field}?"
        self.errors.append(AmbiguousInputError("column", question, choices, may_be_other_data))
