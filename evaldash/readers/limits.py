"""Size limits for input files. They are far above real use, and reject a pathological file quickly."""

from evaldash.errors import InputError

MB = 2**20

MAX_STREAMED_BYTES = 200_000 * MB  # For CSV, JSON Lines and Parquet, which are read in blocks.
MAX_IN_MEMORY_BYTES = 2_000 * MB  # For any other file or archive member, after decompression.
MAX_COMPRESSION_RATIO = 500  # Deflate can reach about 1,030.
COMPRESSION_CHECK_THRESHOLD_BYTES = 64 * MB  # Up to this decompressed size, any ratio is allowed.
MAX_CELL_BYTES = 16 * MB
MAX_LINE_BYTES = 64 * MB
MAX_NESTING_DEPTH = 200
MAX_COLUMNS = 20_000
MAX_TABLE_CELLS = 20_000_000
MAX_CELLS_PER_VALUE = 20  # A large table may have this many cells for every non-empty one.
MAX_SCORE_MAGNITUDE = 1e100  # Keeps sums of squares finite.
MAX_LABEL_CHARS = 200  # A longer value is a document, and is not used as a label.


def check_size(name: str, size: int, limit: int = MAX_IN_MEMORY_BYTES) -> None:
    """Raise `InputError` if the file `name`, of `size` bytes, exceeds `limit` bytes."""
    if size > limit:
        raise InputError(f"{name} holds more than {limit // MB:,} MB, the limit for its format. Split it.")


def check_decompressed_size(
    name: str, compressed_size: int, decompressed_size: int, limit: int = MAX_IN_MEMORY_BYTES
) -> None:
    """Raise `InputError` if the file or archive member `name` exceeds `limit` or the compression ratio."""
    check_size(name, decompressed_size, limit)
    if decompressed_size > max(COMPRESSION_CHECK_THRESHOLD_BYTES, compressed_size * MAX_COMPRESSION_RATIO):
        raise InputError(
            f"{name} decompresses to more than {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
            "If it contains results, decompress it first."
        )


def check_expanded_size(name: str, *, distinct_bytes: int, expanded_bytes: int) -> None:
    """Raise `InputError` if a run's dictionary-encoded texts would not fit in memory once decoded.

    Args:
        name: The file name.
        distinct_bytes: The total size of the distinct texts.
        expanded_bytes: The total size of the texts in all rows.
    """
    if expanded_bytes > max(MAX_IN_MEMORY_BYTES, distinct_bytes * MAX_COMPRESSION_RATIO):
        raise InputError(
            f"{name} repeats its texts to more than {MAX_IN_MEMORY_BYTES // MB:,} MB, which is the limit."
        )


def check_sparsity(name: str, cell_count: int, value_count: int) -> None:
    """Raise `InputError` if a table is huge and mostly empty, as when every JSON object has unique keys."""
    if cell_count > max(MAX_TABLE_CELLS, MAX_CELLS_PER_VALUE * value_count):
        raise InputError(
            f"{name} has more than {MAX_TABLE_CELLS:,} cells that are mostly empty, which is the limit."
        )


def check_column_count(name: str, column_count: int) -> None:
    """Raise `InputError` if the file `name` has too many columns."""
    if column_count > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns, which is the limit.")


def build_cell_size_error(location: str) -> InputError:
    """Return the error for a cell at `location` that exceeds `MAX_CELL_BYTES`."""
    return InputError(f"{location}: a cell is longer than {MAX_CELL_BYTES // MB} MB, which is the limit.")


def build_line_size_error(location: str) -> InputError:
    """Return the error for a line at `location` that exceeds `MAX_LINE_BYTES`."""
    return InputError(f"{location} is longer than {MAX_LINE_BYTES // MB} MB, which is the limit.")


def build_nesting_error(location: str) -> InputError:
    """Return the error for a value at `location` that exceeds `MAX_NESTING_DEPTH`."""
    return InputError(f"{location} is nested more than {MAX_NESTING_DEPTH} levels deep, which is the limit.")
