"""The records of a JSON document that may be larger than memory."""

import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from . import decoding
from .decoding import CASSETTE_KEYS, REST_UNREAD, TOO_DEEP, TOO_LARGE, BadRecord, Records, check_depth

#: The paths of the lists whose members are the records: in HAR, cassettes, OTLP, Tempo, and Jaeger or Langfuse.
_RECORD_LISTS = {("log", "entries"), *((key,) for key in (*CASSETTE_KEYS, "resourceSpans", "batches", "data"))}
_ON_THE_WAY = {path[:length] for path in _RECORD_LISTS for length in range(len(path))}
_CHUNK = 2**19  # characters
_LONGEST_TOKEN = 32  # an error this near to the end of the text so far may only mean that more is to come
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_DECODER = json.JSONDecoder()


def json_document(stream: IO[bytes]) -> Records:
    """Yield the members of an array or of a known list in an object; or else whole objects, one after another."""
    text = _Text(stream)
    try:
        while opening := text.peek():
            if opening == "[":
                yield from _members(text)
            elif opening == "{":
                yield from _records_of_object(text)
            else:
                yield text.line, text.value()
    except BadRecord as fault:
        yield text.line, fault


def _members(text: "_Text") -> Records:
    for _ in text.items("[", "]"):
        line, member = text.line, text.value()
        check_depth(member)
        yield line, member


def _records_of_object(text: "_Text") -> Records:
    line, fields, holds_records = text.line, dict[str, Any](), False
    text.start_record()
    for record in _walk(text, (), fields):
        holds_records = True
        yield record
    if not holds_records:
        check_depth(fields)
        yield line, fields


def _walk(text: "_Text", path: tuple[str, ...], fields: dict[str, Any]) -> Records:
    """Yield the records in an object's known lists, and put its other fields into `fields`."""
    for _ in text.items("{", "}"):
        if text.peek() != '"':
            raise text.unexpected("a name in double quotes")
        key = text.value()
        text.expect(":")
        inner, opening = (*path, key), text.peek()
        if opening == "[" and inner in _RECORD_LISTS:
            for member in _members(text):
                yield member
                text.start_record()
        elif opening == "{" and inner in _ON_THE_WAY:
            yield from _walk(text, inner, fields.setdefault(key, {}))
        else:
            fields[key] = text.value()
            text.check_record_size()


class _Text:
    """A window on the text, which grows until it holds the next value."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = io.TextIOWrapper(stream, encoding="utf-8", errors="surrogateescape", newline="")
        self._window = ""
        self._at = 0
        self._record_size = 0
        self.line = 1

    def peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._window, self._at)):
            self._move_to(len(self._window))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def expect(self, character: str) -> None:
        if self.peek() != character:
            raise self.unexpected(repr(character))
        self._move_to(self._at + 1)

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Stop at the start of each item of an array or an object. The caller reads the item."""
        self.expect(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self.expect(",")
        self.expect(closing)

    def value(self) -> Any:
        """Parse the value that starts here."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self._at)
            except json.JSONDecodeError as error:
                self._read_on_after(error)
                continue
            except RecursionError:
                raise BadRecord(TOO_DEEP + REST_UNREAD) from None
            except ValueError:
                raise BadRecord(f"not valid JSON (a number has too many digits){REST_UNREAD}") from None
            may_go_on = isinstance(value, int | float) and len(self._window) - end < _LONGEST_TOKEN
            if may_go_on and self._read_more():
                continue
            self._check(self._window[self._at : end])
            self._move_to(end)
            return value

    def start_record(self) -> None:
        self._record_size = 0

    def check_record_size(self) -> None:
        if self._record_size > decoding.MAX_RECORD_BYTES:
            raise BadRecord(TOO_LARGE + REST_UNREAD)

    def unexpected(self, wanted: str) -> BadRecord:
        if not self.peek():
            return BadRecord("the file is cut off; it may still be being written")
        return BadRecord(f"not valid JSON (Expecting {wanted}){REST_UNREAD}")

    def _check(self, source: str) -> None:
        if len(source) > decoding.MAX_RECORD_BYTES:
            raise BadRecord(TOO_LARGE + REST_UNREAD)
        try:
            source.encode()
        except UnicodeEncodeError:
            raise BadRecord(f"not UTF-8 text{REST_UNREAD}") from None

    def _read_on_after(self, error: json.JSONDecodeError) -> None:
        """Widen the window if the value may only be incomplete. Otherwise raise BadRecord."""
        is_at_end = error.msg.startswith("Unterminated") or len(self._window) - error.pos < _LONGEST_TOKEN
        if is_at_end and len(self._window) - self._at > decoding.MAX_RECORD_BYTES:
            raise BadRecord(TOO_LARGE + REST_UNREAD)
        if is_at_end and self._read_more():
            return
        self._move_to(error.pos)
        if error.msg.startswith("Unterminated") or not self.peek():
            raise BadRecord("the file is cut off; it may still be being written")
        raise BadRecord(f"not valid JSON ({error.msg.removesuffix(' at')}){REST_UNREAD}")

    def _read_more(self) -> bool:
        more = self._stream.read(max(_CHUNK, len(self._window) - self._at))
        if more:
            self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)

    def _move_to(self, position: int) -> None:
        self.line += self._window.count("\n", self._at, position)
        self._record_size += position - self._at
        self._at = position
