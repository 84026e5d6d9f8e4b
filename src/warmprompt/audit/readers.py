"""Read a request log of any supported format as a stream of exchanges.

The format is told from the content, never from the file's name. Memory holds one record at a time.
"""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from ..errors import LogError
from .decoding import BadRecord, Records, json_document, json_lines, yaml_cassette
from .records import Exchange, Skipped, to_exchange

__all__ = ["Exchange", "Skipped", "read_log"]

_BUFFER_BYTES = 2**20
_DOCUMENT = re.compile(
    rb"""\s*(?: \[\s*[{\]]                                     # an array of objects
              | \{[ \t]*[\r\n]                                 # an indented object
              | \{\s*"log"\s*:\s*\{                            # HAR on one line
              | \{[^{\[\n]*"(?:http_)?interactions"\s*:\s*\[   # a cassette on one line
    )""",
    re.VERBOSE,
)
_CASSETTE = re.compile(rb"""^[ \t]*["']?(?:http_)?interactions["']?[ \t]*:""", re.MULTILINE)
_OBJECT_LINE = re.compile(rb"^[ \t]*\{", re.MULTILINE)


def read_log(
    path: str | os.PathLike[str], progress: Callable[[int], object] | None = None
) -> Iterator[Exchange | Skipped]:
    """Every request in a log, in order, with a Skipped for each part that is not one.

    `progress` gets the number of bytes read since its last call; these add up to the size of the file.
    Iterating raises LogError if the file is unreadable, or turns out to hold no request at all.
    """
    file = os.fspath(path)
    found = False
    first_skipped = None
    for item in _read(file, progress):
        if isinstance(item, Exchange):
            found = True
        elif first_skipped is None:
            first_skipped = item
        yield item
    if not found:
        detail = f" (line {first_skipped.line}: {first_skipped.reason})" if first_skipped else ""
        raise LogError(f"{file}: the log holds no request to a model{detail}.")


def _read(file: str, progress: Callable[[int], object] | None) -> Iterator[Exchange | Skipped]:
    try:
        with Path(file).open("rb") as disk:
            source = _Source(disk, progress)
            stream = io.BufferedReader(source, _BUFFER_BYTES)
            if stream.peek().startswith(b"\x1f\x8b"):
                source = _Source(gzip.GzipFile(fileobj=stream))
                stream = io.BufferedReader(source, _BUFFER_BYTES)
            if stream.peek().startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            if source.damage and not stream.peek():
                raise LogError(f"{file}: {source.damage}.")
            line = 0
            for line, record in _reader(file, stream.peek())(stream):
                try:
                    if isinstance(record, BadRecord):
                        raise record
                    yield to_exchange(file, line, record)
                except BadRecord as fault:
                    yield Skipped(file, line, str(fault))
            if source.damage:
                yield Skipped(file, max(line, 1), source.damage)
    except OSError as error:
        raise LogError(f"{file}: cannot be read: {error.strerror or error}.") from error


def _reader(file: str, head: bytes) -> Callable[[IO[bytes]], Records]:
    if not head.strip() and len(head) < _BUFFER_BYTES // 2:
        raise LogError(f"{file}: the file is empty.")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise LogError(f"{file}: the file is UTF-16 text. Save it as UTF-8.")
    if head.startswith(b"PK\x03\x04"):
        raise LogError(f"{file}: the file is a zip archive. Unpack it first.")
    if _DOCUMENT.match(head):
        return json_document
    if not head.lstrip().startswith(b"{") and _CASSETTE.search(head):
        return yaml_cassette
    if _OBJECT_LINE.search(head):  # not only the first line: a rotated log can start in the middle of one
        return json_lines
    raise LogError(f"{file}: unknown format. A log is JSON Lines, a JSON array, HAR or a VCR cassette, or one gzipped.")


class _Source(io.RawIOBase):
    """Fills whole buffers, even from a pipe, and ends at damaged gzip data without losing what came before."""

    def __init__(self, stream: io.BufferedIOBase, progress: Callable[[int], object] | None = None) -> None:
        self.stream = stream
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
            self.damage = "the gzip data is cut off"
        except (gzip.BadGzipFile, zlib.error):
            self.damage = "the gzip data is damaged"
        if self.progress and filled:
            self.progress(filled)
        return filled
