"""Dictionary-encoded text columns, in which a value is parsed once however many rows hold it."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaldash.model.arrays import BoolArray, IntArray, StringArray, dictionary_encode, find_indices
from evaldash.readers import limits

_TRIMMED_CHARACTERS = " \t\r\n\x00\u00a0\u200b\u3000\ufeff"
_EMPTY_VALUE = pa.array([""], pa.large_string())
_MAX_STRING_ARRAY_BYTES = 2**31  # Arrow's `string` type has 32-bit offsets
_MAX_COMBINED_KEY = 2**62
# From this size, a dictionary is processed in slower ways that make fewer copies of its texts.
_LARGE_DICTIONARY_BYTES = 64 * limits.MB
_CHUNK_BYTES = 16 * limits.MB
# With more dictionary values per row than this, a set of the codes is faster than a dictionary-sized mask.
_SPARSE_VALUES_PER_ROW = 20
# Up to this many codes, one comparison per code is faster than a table lookup per row.
_MAX_COMPARED_CODES = 3


@dataclass(frozen=True, eq=False)
class Column:
    """A dictionary-encoded text column.

    Attributes:
        codes: Each row's index into `values`. The dtype is the narrowest unsigned one, so widen it before
            any arithmetic.
        values: The dictionary, as large strings. Code 0 is always the empty string. Values may be unused.
    """

    codes: IntArray
    values: StringArray

    @classmethod
    def from_texts(cls, texts: Sequence[str | None]) -> Column:
        """Return a column with one row per element of `texts`. None becomes the empty string."""
        return cls.concatenate([encode_chunk(build_text_array(texts))])

    @classmethod
    def concatenate(cls, chunks: Sequence[Column]) -> Column:
        """Return the rows of `chunks` in order, with one dictionary that has no duplicates."""
        merged_codes, dictionary = _merge_dictionaries([_EMPTY_VALUE, *(chunk.values for chunk in chunks)])
        new_codes = _narrow_codes(merged_codes[1:], len(dictionary))
        codes = np.empty(sum(len(chunk) for chunk in chunks), new_codes.dtype)
        row_offset = 0
        value_offset = 0
        for chunk in chunks:
            codes[row_offset : row_offset + len(chunk)] = new_codes[value_offset:].take(chunk.codes)
            row_offset += len(chunk)
            value_offset += len(chunk.values)
        return cls(codes, dictionary)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> str:
        return self.get_value(self.codes[row])

    @property
    def is_constant(self) -> bool:
        """Whether all rows have the same value."""
        return bool((self.codes == self.codes[0]).all())

    @property
    def byte_count(self) -> int:
        """The total size in bytes of the rows' texts, once decoded."""
        offsets = np.frombuffer(self.values.buffers()[1], np.int64)[self.values.offset :]
        return int((offsets[1:][self.codes] - offsets[self.codes]).sum())

    @cached_property
    def used_codes(self) -> IntArray:
        """The nonzero codes that occur in at least one row, in ascending order."""
        if len(self.values) > _SPARSE_VALUES_PER_ROW * len(self.codes):
            return np.array(sorted(set(self.codes.tolist()) - {0}), int)
        is_used = np.zeros(len(self.values), bool)
        is_used[self.codes] = True
        return np.flatnonzero(is_used[1:]) + 1

    @cached_property
    def normalized(self) -> Column:
        """This column with trimmed, NFC-normalized values and a sorted dictionary."""
        values = pc.utf8_trim(self.values, _TRIMMED_CHARACTERS)
        if not pc.all(pc.string_is_ascii(values)).as_py():
            values = build_text_array([unicodedata.normalize("NFC", text) for text in values.to_pylist()])
        return self.replace_values(values)

    def get_value(self, code: int) -> str:
        """Return the dictionary value for `code`."""
        return str(self.values[int(code)].as_py())

    def get_distinct_values(self) -> list[str]:
        """Return the non-empty values that occur, in the order of `used_codes`."""
        return list(self.values.take(self.used_codes).to_pylist())

    def decode(self, codes: IntArray) -> StringArray:
        """Return the dictionary values for `codes`, with null for the empty string."""
        null_mask = None if codes.all() else codes == 0
        decoded = self.values.take(pa.array(codes, mask=null_mask))
        if decoded.get_total_buffer_size() < _MAX_STRING_ARRAY_BYTES:
            return decoded.cast(pa.string())
        return decoded

    def decode_in_chunks(self, codes: IntArray) -> StringArray:
        """Return `decode(codes)`, as a chunked array if it is large: Arrow briefly holds a result twice."""
        if self.values.nbytes < _LARGE_DICTIONARY_BYTES:
            return self.decode(codes)
        byte_count = Column(codes, self.values).byte_count
        chunks = [self.decode(part) for part in np.array_split(codes, byte_count // _CHUNK_BYTES + 1)]
        text_type = pa.string() if byte_count < _MAX_STRING_ARRAY_BYTES else pa.large_string()
        return pa.chunked_array([chunk.cast(text_type) for chunk in chunks])

    def take(self, rows: IntArray | BoolArray | slice) -> Column:
        """Return the selected `rows` as a column that shares this dictionary."""
        return Column(self.codes[rows], self.values)

    def has_same_rows(self, other: Column) -> bool:
        """Return whether `other` has the same text in every row."""
        return np.array_equal(find_indices(self.values, other.values)[self.codes], other.codes)

    def find_rows(self, value_mask: BoolArray) -> IntArray:
        """Return the indices of the rows whose value is selected by `value_mask`, a mask over `values`."""
        selected_codes = np.flatnonzero(value_mask)
        if len(selected_codes) > _MAX_COMPARED_CODES:
            return np.flatnonzero(np.asarray(value_mask)[self.codes])
        return np.flatnonzero(np.any([self.codes == code for code in selected_codes.tolist()], axis=0))

    def find_first_row(self, code: int) -> int:
        """Return the index of the first row that has `code`."""
        return int(np.argmax(self.codes == code))

    def find_oversized_row(self) -> int | None:
        """Return the index of a row whose text exceeds the cell size limit, or None if there is none."""
        if self.values.nbytes <= limits.MAX_CELL_BYTES:
            return None
        lengths = np.asarray(pc.binary_length(self.values))
        if lengths.max() <= limits.MAX_CELL_BYTES:
            return None
        return self.find_first_row(int(lengths.argmax()))

    def replace_values(self, values: StringArray) -> Column:
        """Return this column with `values[code]` in place of each value, and a sorted dictionary."""
        new_codes, sorted_values = dictionary_encode(values.cast(pa.large_string()))
        if np.array_equal(new_codes, np.arange(len(new_codes))):
            return Column(self.codes, sorted_values)
        return Column(_narrow_codes(new_codes, len(sorted_values))[self.codes], sorted_values)


def encode_chunk(texts: StringArray) -> Column:
    """Dictionary-encode `texts` as input for `Column.concatenate`.

    Nulls become the empty string, which may therefore occur more than once in the dictionary.
    """
    encoded = pc.dictionary_encode(texts)
    indices = encoded.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(-1)
    values = encoded.dictionary.cast(pa.large_string())
    if values.null_count:
        values = values.fill_null(_EMPTY_VALUE[0])
    # Shift every code by one, to reserve code 0 for the empty string.
    codes = np.add(np.asarray(indices), 1, dtype=np.int32, casting="unsafe")
    values = pa.concat_arrays([_EMPTY_VALUE, values])
    return Column(_narrow_codes(codes, len(values)), values)


def _merge_dictionaries(dictionaries: Sequence[StringArray]) -> tuple[IntArray, StringArray]:
    """Return a code for each value in `dictionaries`, and the distinct values by first occurrence."""
    values = pa.chunked_array(dictionaries)
    if values.nbytes < _LARGE_DICTIONARY_BYTES:
        merged = pc.dictionary_encode(values.combine_chunks())
        return np.asarray(merged.indices), merged.dictionary

    # Sorting copies no text, whereas Arrow's hash table holds about three copies.
    ranks = np.asarray(pc.rank(values, tiebreaker="dense")) - 1
    _, first_index_by_rank = np.unique(ranks, return_index=True)
    first_indices, codes = np.unique(first_index_by_rank[ranks], return_inverse=True)
    is_first = np.zeros(len(values), bool)
    is_first[first_indices] = True
    masks = np.split(is_first, np.cumsum([len(dictionary) for dictionary in dictionaries])[:-1])
    # Usually only a chunk's leading empty string is a duplicate, and a slice removes that without a copy.
    distinct_parts = [
        dictionary[1:] if not mask[0] and mask[1:].all() else dictionary.filter(mask)
        for dictionary, mask in zip(dictionaries, masks, strict=True)
    ]
    return codes, pa.concat_arrays(distinct_parts)


def _narrow_codes(codes: IntArray, value_count: int) -> IntArray:
    return codes.astype(np.min_scalar_type(value_count))


def build_text_array(texts: Sequence[str | None]) -> StringArray:
    """Return `texts` as an Arrow array of large strings, with lone surrogates replaced."""
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:
        return pa.array([text and replace_lone_surrogates(text) for text in texts], pa.large_string())


def replace_lone_surrogates(text: str) -> str:
    """Return `text` with U+FFFD for each lone surrogate, which truncated model output can leave in JSON."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def mark_group_starts(values: IntArray) -> BoolArray:
    """Return a mask of the elements of `values` that differ from their predecessor. The first is True."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start


def combine_keys(keys: Sequence[IntArray]) -> IntArray:
    """Return one integer per row that compares and sorts like the tuple of that row's `keys`.

    Args:
        keys: Non-negative integer arrays of equal length, the most significant first.
    """
    combined_key = keys[0]
    for key in keys[1:]:
        radix = int(key.max(initial=0)) + 1
        if radix <= 1:
            continue
        if (int(combined_key.max()) + 1) * radix >= _MAX_COMBINED_KEY:
            combined_key = np.unique(combined_key, return_inverse=True)[1]
        upper_bound = (int(combined_key.max()) + 1) * radix
        dtype = np.min_scalar_type(-upper_bound - 1)  # the narrowest signed type that holds the bound
        combined_key = combined_key.astype(dtype) * dtype.type(radix) + key.astype(dtype)
    return combined_key


def join_columns(columns: Sequence[Column], separator: str) -> Column:
    """Return a normalized column of each row's non-empty values in `columns`, joined by `separator`."""
    row_keys = combine_keys([column.codes for column in columns])
    _, first_rows, codes = np.unique(row_keys, return_index=True, return_inverse=True)
    parts = [column.values.take(column.codes[first_rows]).to_pylist() for column in columns]
    texts = [separator.join(filter(None, row)) for row in zip(*parts, strict=True)]
    return Column.from_texts(texts).take(codes).normalized
