"""Opens a log, unpacks it, and tells from its first bytes how it holds its records."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...errors import LogError
from .decoding import JsonLines
from .documents import json_document

_BUFFER_BYTES = 2**18
_DOCUMENT = re.compile(
    rb"""\s*(?: \[\s*[{\]]                                     # an array of objects
              | [{\[][ \t]*[\r\n]                              # an indented object or array
              | \{\s*"log"\s*:\s*\{                            # HAR on one line
              | \{[^{\[\n]*"(?:http_)?interactions"\s*:\s*\[   # a cassette on one line
              | \{\s*"(?:resourceSpans|batches|data)"\s*:\s*\[[^\n]*\Z   # traces on one very long line
              | \{[^\n]*\}\{"\w                                # objects with nothing between them, as from Firehose
    )""",
    re.VERBOSE,
)
_CASSETTE = re.compile(rb"""^[ \t]*["']?(?:http_)?interactions["']?[ \t]*:""", re.MULTILINE)
_JSON_LINE = re.compile(rb"""^[ \t]*(?:\{|\["[^\n]*\{)""", re.MULTILINE)
_TO_CONVERT = (
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "UTF-16 text. Save it as UTF-8"),
    ((b"PK\x03\x04",), "a zip archive. Unpack it first"),
    ((b"\xfd7zXZ", b"BZh"), "compressed, but not with gzip or zstd. Unpack it first"),
)
_LOOKS = (
    (rb"%PDF", "a PDF document"),
    (rb"PAR1", "a Parquet file"),
    (rb"[^\0]*\0", "binary data"),
    (rb"[^{\n]+ \{\"", "lines with a time or other text before their JSON, which must be cut off"),
    (rb"\s*<", "HTML or XML"),
    (rb"\s*\[\s*[\[\d\"]", "a JSON array of something other than objects"),
    (rb"([\w\"\. ]+[,;\t])+[\w\"\. ]+\r?\n", "a table in CSV or TSV"),
)


class UnknownFormat(Exception):
    """A file is no log. The message says what it seems to be."""


class Contents(NamedTuple):
    """An open log."""

    records: Iterable[tuple[int, Any]]
    source: "_Source"  #: Once the records are read, its `damage` tells whether they ended early.


@contextmanager
def opened(file: str, progress: Callable[[int], object] | None) -> Iterator[Contents]:
    """Open a log. Raises OSError, UnknownFormat, or LogError for a file that is empty or must be converted."""
    with Path(file).open("rb") as disk:
        source = _Source(disk, progress)
        stream = io.BufferedReader(source, _BUFFER_BYTES)
        head = stream.peek()  # a copy of the whole buffer, so it is taken once
        if unpacked := _unpacked(stream, head):
            source = unpacked
            stream = io.BufferedReader(source, _BUFFER_BYTES)
            head = stream.peek()
        if head.startswith(codecs.BOM_UTF8):
            head = head.removeprefix(stream.read(len(codecs.BOM_UTF8)))
        if source.damage and not head:
            raise LogError(f"{file}: {source.damage}.")
        if source.packing == "zstd" and not head:  # its reader ends without a word
            raise LogError(f"{file}: the zstd data is empty or cut off.")
        yield Contents(_records(file, stream, head), source)


def _unpacked(stream: IO[bytes], head: bytes) -> "_Source | None":
    if head.startswith(b"\x1f\x8b"):
        return _Source(gzip.GzipFile(fileobj=stream), packing="gzip", errors=(gzip.BadGzipFile, zlib.error))
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        import zstandard

        reader = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
        return _Source(reader, packing="zstd", errors=(zstandard.ZstdError,))
    return None


def _records(file: str, stream: IO[bytes], head: bytes) -> Iterable[tuple[int, Any]]:
    if (not head or head.isspace()) and len(head) < _BUFFER_BYTES // 2:
        raise LogError(f"{file}: the file is empty.")
    for starts, remedy in _TO_CONVERT:
        if head.startswith(starts):
            raise LogError(f"{file}: the file is {remedy}.")
    if head.startswith(b"SQLite format 3\0"):
        from .databases import opencode_rows  # loaded on demand, since start-up is much of a typical run

        return opencode_rows(file)
    if _DOCUMENT.match(head):
        return json_document(stream)
    if not head.lstrip().startswith(b"{") and _CASSETTE.search(head):
        from .cassettes import yaml_cassette

        return yaml_cassette(stream)
    if _JSON_LINE.search(head):  # not only the first line: a rotated log can start in the middle of one
        return JsonLines(stream)
    raise UnknownFormat(next((name for pattern, name in _LOOKS if re.match(pattern, head[:4096])), "plain text"))


class _Source(io.RawIOBase):
    """Fills whole buffers, even from a pipe, and ends at damaged compressed data without losing what came before."""

    def __init__(
        self,
        stream: Any,
        progress: Callable[[int], object] | None = None,
        *,
        packing: str = "",
        errors: tuple[type[Exception], ...] = (),
    ) -> None:
        self.stream, self.packing, self.errors = stream, packing, errors
        self.progress = progress
        self.damage: str | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view, filled = memoryview(buffer), 0
        try:
            while not self.damage and filled < len(view) and (count := self.stream.readinto1(view[filled:])):
                filled += count
        except EOFError:
            self.damage = f"the {self.packing} data is cut off"
        except self.errors:
            self.damage = f"the {self.packing} data is damaged"
        if self.progress and filled:
            self.progress(filled)
        return filled
