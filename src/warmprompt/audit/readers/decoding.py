"""JSON values out of a log's bytes, one record at a time, within limits of size and nesting.

Each source of records yields (line, value). Where there is no value, it yields (line, BadRecord).
"""

import gc
import json
from collections.abc import Iterator
from typing import IO, Any

import msgspec

MAX_RECORD_BYTES = 64 * 2**20
MAX_DEPTH = 128
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
TOO_LARGE = f"larger than {MAX_RECORD_BYTES // 2**20} MB"
REST_UNREAD = "; nothing after it was read"
CASSETTE_KEYS = ("interactions", "http_interactions")

Records = Iterator[tuple[int, Any]]


class BadRecord(Exception):
    """Why one record cannot be used."""


def parse_json(data: bytes | str) -> Any:
    """Parse one JSON value, or raise BadRecord."""
    try:
        value = msgspec.json.decode(data)
    except (ValueError, RecursionError):
        value = _parse_leniently(data)
    check_depth(value)
    return value


def _parse_leniently(data: bytes | str) -> Any:
    """Parse what programs write although strict JSON forbids it: half an emoji, or NaN."""
    try:
        return json.loads(data)
    except RecursionError:
        raise BadRecord(TOO_DEEP) from None
    except UnicodeDecodeError:
        raise BadRecord("not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise BadRecord(f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1})") from None
    except ValueError:
        raise BadRecord("not valid JSON (a number has too many digits)") from None


def check_depth(value: Any) -> None:
    """Raise BadRecord if lists and dicts are nested too deeply."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        # The members of every list and dict of a level, at C speed: a walk in Python costs more than the parsing.
        level = gc.get_referents(*level)
        if not level:
            return
    raise BadRecord(TOO_DEEP)


class JsonLines:
    """The records of a JSON Lines file."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._decoder: msgspec.json.Decoder[Any] | None = None

    def decode_as(self, shape: type) -> None:
        """From here on, yield each line that fits `shape` as one, and skip over all of its other fields unparsed."""
        self._decoder = msgspec.json.Decoder(shape, strict=False)

    def __iter__(self) -> Records:
        number = 0
        while line := self._stream.readline(MAX_RECORD_BYTES + 1):
            number += 1
            if len(line) > MAX_RECORD_BYTES:
                self._skip_rest(line)
                yield number, BadRecord(TOO_LARGE)
            elif not line.isspace():
                try:
                    value = self._decoder.decode(line) if self._decoder else _line_value(line)
                except (ValueError, RecursionError):
                    value = _line_value(line)
                yield number, value

    def _skip_rest(self, line: bytes) -> None:
        while line and not line.endswith(b"\n"):
            line = self._stream.readline(2**20)


def _line_value(line: bytes) -> Any:
    try:
        return parse_json(line)
    except BadRecord as fault:
        if b"\r" in line.strip():
            return BadRecord(f"{fault}; end each line with LF or CRLF, not with CR alone")
        if not line.endswith(b"\n") and str(fault) != TOO_DEEP:
            return BadRecord("the last line is cut off; the file may still be being written")
        return fault
