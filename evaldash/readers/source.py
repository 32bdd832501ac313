"""One input to read: a file, or bytes from standard input or an upload, optionally gzip-compressed."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from evaldash.errors import InputError
from evaldash.readers import limits

HEAD_BYTES = 64 * 1024
LONG_HEAD_BYTES = 4 * limits.MB
UTF8_BOM = b"\xef\xbb\xbf"

# A file with one of these suffixes is meant as data, so a failure to read it is an error.
DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")

# The encodings that Windows and spreadsheets use. Others cannot be told from these reliably.
_DETECTED_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_AUXILIARY_FILE_PREFIXES = ("~$", "._")  # Office lock files and macOS resource forks
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_CHARACTER_BYTES = 4
_READ_BLOCK_BYTES = 16 * limits.MB


class UnrecognizedFileError(InputError):
    """A readable file has no per-item results. A directory import skips it.

    Attributes:
        reason: A clause that explains why, such as "it is empty".
        source: The name of the file.
    """

    def __init__(self, reason: str, source: str = "The file") -> None:
        self.reason = reason
        self.source = source

    def __str__(self) -> str:
        message = f"{self.source} was not read as results: {self.reason}"
        return message if message.endswith((".", "?")) else f"{message}."


class SidecarFileError(UnrecognizedFileError):
    """A file is read as part of another file, and not by itself."""


@dataclass(frozen=True, eq=False)
class Source:
    """A named input that can be read repeatedly.

    Attributes:
        name: The name to use in messages.
        path: The file's path, or None if the input is not a regular file.
        content: The input's bytes. If set, they take precedence over the file at `path`.
        recoded_from: The original encoding, if `content` was converted to UTF-8.
    """

    name: str
    path: Path | None = None
    content: bytes | None = None
    recoded_from: str | None = None

    @classmethod
    def open(cls, path: Path) -> Source:
        """Return a source for `path`. A pipe is read into memory, because it can be read only once."""
        if path.exists() and not (path.is_file() or path.is_dir()):
            with path.open("rb") as pipe:
                return cls.from_file_object(str(path), pipe)
        return cls(str(path), path)

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> Source:
        """Return a source called `name` for the in-memory `content`."""
        return cls(name, content=content)

    @classmethod
    def from_file_object(cls, name: str, file: Any) -> Source:
        """Return a source called `name` for all of an in-memory `file`, or the unread part of an open one."""
        if hasattr(file, "getvalue"):
            content = file.getvalue()
        else:
            content = _read_with_size_limit(getattr(file, "buffer", file), name)
        return cls.from_bytes(name, content.encode() if isinstance(content, str) else content)

    @property
    def stem(self) -> str:
        """The file name without its directory and suffixes: `Results` for `out/Results.CSV.gz`."""
        file_name = Path(self.name).name.removesuffix(".gz")
        return file_name[: len(file_name) - len(self.suffix)]

    @property
    def suffix(self) -> str:
        """The lower-case suffix of the format: `.csv` for `Results.CSV.gz`."""
        suffix = Path(self.name.removesuffix(".gz")).suffix.lower()
        return suffix if suffix[1:].isalpha() else ""

    @cached_property
    def size(self) -> int:
        """The size in bytes before decompression."""
        with self._open_raw() as file:
            return file.seek(0, io.SEEK_END)

    @cached_property
    def head(self) -> bytes:
        """The first `HEAD_BYTES` decompressed bytes."""
        with self.open_stream() as file:
            return file.read(HEAD_BYTES)

    @cached_property
    def long_head(self) -> bytes:
        """Up to `LONG_HEAD_BYTES` decompressed bytes, ending on a character boundary."""
        with self.open_stream() as file:
            head = file.read(LONG_HEAD_BYTES)
        # An aligned group of ASCII bytes ends a character in UTF-8, UTF-16 and UTF-32 alike.
        for end in range(LONG_HEAD_BYTES, 0, -_MAX_CHARACTER_BYTES):
            if head[end - _MAX_CHARACTER_BYTES : end].isascii():
                return head[:end]
        return head

    @cached_property
    def data(self) -> bytes:
        """The complete decompressed content."""
        with self.open_stream() as file:
            limits.check_size(self.name, self.size)
            return _read_with_size_limit(file, self.name)

    @cached_property
    def json(self) -> Any:
        """The content, parsed as one JSON document."""
        return parse_json(self.data, self.name)

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content as a binary file. I/O errors are raised as `InputError`."""
        try:
            with self._open_raw() as file:
                is_compressed = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
                file.seek(0)
                yield io.BufferedReader(_LimitedGzipReader(file, self.name)) if is_compressed else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name} is a corrupt or truncated gzip file ({error}).") from None
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror or error}.") from None

    def build_read_error(self, problem: str) -> InputError:
        """Return an `InputError` if this file has a data suffix, and otherwise an `UnrecognizedFileError`.

        Args:
            problem: The message's predicate, such as "is empty".
        """
        if self.suffix in DATA_SUFFIXES and not self.stem.startswith(_AUXILIARY_FILE_PREFIXES):
            return InputError(f"{self.name} {problem}.")
        return UnrecognizedFileError(f"it {problem}", self.name)

    def as_utf8(self, encoding: str | None) -> Source:
        """Return this source converted from `encoding` to UTF-8. None detects the encoding."""
        if encoding is None:
            encoding = self._detect_encoding()
        if encoding == "utf-8":
            return self
        try:
            return replace(self, content=self.data.decode(encoding).encode(), recoded_from=encoding)
        except LookupError:
            raise InputError(
                f"--encoding is {encoding!r}; expected a name such as utf-8 or cp1252."
            ) from None
        except UnicodeError:
            raise InputError(
                f"{self.name} is not {encoding} text. Specify its encoding with --encoding."
            ) from None

    def _detect_encoding(self) -> str:
        # `chunk_size=0` disables the language heuristics, which model output could mislead.
        # The first encoding that decodes the bytes wins.
        match = charset_normalizer.from_bytes(
            self.long_head,
            steps=1,
            chunk_size=0,
            cp_isolation=_DETECTED_ENCODINGS,
            preemptive_behaviour=False,
        ).best()
        if match is None:
            raise self.build_read_error("is not text in a common encoding; specify one with --encoding")
        return match.encoding.replace("_", "-")

    def _open_raw(self) -> IO[bytes]:
        if self.path and self.content is None:
            return self.path.open("rb")
        return io.BytesIO(self.content or b"")


class _LimitedGzipReader(io.RawIOBase):
    """A gzip decompressor that raises `InputError` once its output exceeds the limits."""

    def __init__(self, compressed: IO[bytes], source_name: str) -> None:
        self._compressed = compressed
        self._decompressed = gzip.GzipFile(fileobj=compressed)
        self._source_name = source_name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        limits.check_decompressed_size(
            self._source_name, self._compressed.tell(), self._decompressed.tell(), limits.MAX_STREAMED_BYTES
        )
        return self._decompressed.readinto(buffer)


def _read_with_size_limit(file: IO[bytes], source_name: str) -> bytes:
    buffer = io.BytesIO()
    while block := file.read(_READ_BLOCK_BYTES):
        buffer.write(block)
        limits.check_size(source_name, buffer.tell())
    return buffer.getvalue()


def build_encoding_error(location: str) -> InputError:
    """Return the error for invalid UTF-8 at `location`, such as "results.csv, line 3"."""
    return InputError(f"{location}: not UTF-8 text. Specify the file's encoding, as in --encoding cp1252.")


def parse_json(data: bytes, source_name: str, first_line: int = 1, **decoder_options: Any) -> Any:
    """Parse one JSON value, raising `InputError` with the line number if it is invalid.

    Args:
        data: The encoded JSON. Control characters are allowed in strings.
        source_name: The file name for error messages.
        first_line: The number of the line in the file on which `data` starts.
        **decoder_options: Keyword arguments for `json.loads`.
    """
    try:
        return json.loads(data, strict=False, **decoder_options)
    except UnicodeDecodeError as error:
        line_number = first_line + data.count(b"\n", 0, error.start)
        raise build_encoding_error(f"{source_name}, line {line_number}") from None
    except json.JSONDecodeError as error:
        line_number = first_line + error.lineno - 1
        raise InputError(f"{source_name}, line {line_number}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise limits.build_nesting_error(source_name) from None
    except ValueError as error:
        raise InputError(f"{source_name} is not valid JSON ({error}).") from None
