"""Read a worksheet of an Excel workbook (.xlsx)."""

import io
import re
import zipfile
import zlib

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from evaldash.errors import InputError, suggest_name
from evaldash.model.read_options import ReadOptions
from evaldash.questions import AmbiguousInputError, Choice
from evaldash.readers import limits
from evaldash.readers.source import Source, UnrecognizedFileError
from evaldash.readers.tables import header
from evaldash.readers.tables.objects import format_cell
from evaldash.readers.tables.table import RawTable

type _Rows = list[list[str]]

# The column letters and the row number of a non-empty cell in a worksheet's XML.
_CELL_REFERENCE = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Za-z]+)(\d+)["'][^>]*(?<!/)>""")
_FORMULA_WITHOUT_VALUE = re.compile(rb' t="e"|</f><v(?: ?/>|></v>)')
_SCAN_BLOCK_BYTES = 16 * limits.MB
_MAX_BLOCK_EXTENSION_BYTES = 1000
_CORRUPTION_ERRORS = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    OSError,
)


def read_workbook(source: Source, options: ReadOptions) -> RawTable:
    """Open one worksheet as a table.

    Args:
        source: The workbook.
        options: The import options. Unless `options.sheet` is set, the sheet with the best header is read.
    """
    try:
        formula_error_count = _scan_archive(source)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(source.data))
        rows_by_sheet = _read_sheets(workbook, source.name, options.sheet)
    except _CORRUPTION_ERRORS as error:
        raise InputError(f"{source.name} is a corrupt or truncated workbook ({error}).") from None

    sheet_name, header_index = _select_sheet(rows_by_sheet, source.name, options)
    rows = rows_by_sheet[sheet_name]
    column_names = header.build_column_names(rows[header_index], source.name)
    first_data_index = header_index + 1

    notes = []
    if formula_error_count:
        notes.append(
            "Formulas with an error such as #DIV/0!, or with no saved value, count as empty: "
            f"{formula_error_count:,}."
        )
    if len(workbook.sheet_names) > 1:
        notes.append(f"Read the sheet {sheet_name!r}.")
    notes += header.describe_skipped_rows(sum(any(row) for row in rows[:header_index]))
    return RawTable(
        name=source.name,
        format="xlsx",
        read_batches=lambda: header.build_batches(column_names, rows[first_data_index:]),
        locate_row=lambda row: f"sheet {sheet_name!r}, row {first_data_index + row + 1}",
        notes=notes,
    )


def _scan_archive(source: Source) -> int:
    """Enforce the size limits, and return the number of formulas with an error or no saved value.

    Calamine allocates every cell up to a sheet's last row and column, and cannot be interrupted, so the
    limits are checked first. It returns those formulas as empty cells, so they are counted here.
    """
    formula_error_count = 0
    with zipfile.ZipFile(io.BytesIO(source.data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise UnrecognizedFileError("it is an archive, but not a workbook or a supported log")
        decompressed_bytes = sum(member.file_size for member in archive.infolist())
        limits.check_decompressed_size(source.name, source.size, decompressed_bytes)
        for member in archive.infolist():
            column_count = 0
            row_count = 0
            with archive.open(member) as file:
                while block := file.read(_SCAN_BLOCK_BYTES) + file.readline(_MAX_BLOCK_EXTENSION_BYTES):
                    formula_error_count += len(_FORMULA_WITHOUT_VALUE.findall(block))
                    for column_letters, row_number in _CELL_REFERENCE.findall(block):
                        column_count = max(column_count, _parse_column_letters(column_letters))
                        row_count = max(row_count, int(row_number))
            if column_count * row_count > limits.MAX_TABLE_CELLS:
                raise InputError(
                    f"{source.name} has a sheet that spans more than {limits.MAX_TABLE_CELLS:,} cells, which "
                    "is the limit. Clear any stray cell far from the table, or save the sheet as CSV."
                )
    return formula_error_count


def _parse_column_letters(letters: bytes) -> int:
    """Return the 1-based number of the column `letters`: 1 for A, 27 for AA."""
    number = 0
    for letter in letters.upper():
        number = number * 26 + letter - ord("A") + 1
    return number


def _read_sheets(
    workbook: CalamineWorkbook, source_name: str, requested_sheet: str | None
) -> dict[str, _Rows]:
    """Return the rows of `requested_sheet`, or of every sheet if it is None, by sheet name."""
    sheet_names = workbook.sheet_names
    if requested_sheet is not None:
        if requested_sheet not in sheet_names:
            raise InputError(
                f"{source_name} has no sheet {requested_sheet!r}. "
                f"{suggest_name(requested_sheet, sheet_names)}"
            )
        sheet_names = [requested_sheet]
    return {
        name: _read_rows(workbook.get_sheet_by_name(name, load_merged_cells=True), source_name)
        for name in sheet_names
    }


def _read_rows(sheet: CalamineSheet, source_name: str) -> _Rows:
    """Return the cells of `sheet` as text. A vertically merged cell is repeated in each of its rows."""
    rows = [
        [format_cell(cell, source_name) for cell in row] for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return rows


def _select_sheet(rows_by_sheet: dict[str, _Rows], source_name: str, options: ReadOptions) -> tuple[str, int]:
    """Return the name of the sheet with the highest-rated header, and the index of its header row."""
    header_indices = {
        name: header.find_header(rows[: header.MAX_SEARCHED_ROWS], options)
        for name, rows in rows_by_sheet.items()
        if rows
    }
    if not header_indices:
        raise UnrecognizedFileError("the workbook is empty")
    ratings = {
        name: header.rate_header(rows_by_sheet[name][index], options)
        for name, index in header_indices.items()
    }
    best_rating = max(ratings.values())
    candidates = [name for name, rating in ratings.items() if rating == best_rating]
    if len(candidates) > 1 and best_rating > 0:
        choices = [
            Choice(label=name, examples=rows_by_sheet[name][header_indices[name]], arguments={"sheet": name})
            for name in candidates
        ]
        raise AmbiguousInputError("sheet", f"{source_name}: which sheet holds the results?", choices)
    return candidates[0], header_indices[candidates[0]]
