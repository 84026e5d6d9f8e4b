"""Reads a log of any supported format as a stream of entries.

The format is told from the content, never from the file's name. To add one, write a module with a `LogFormat` and list
it in `FORMATS`.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import msgspec

from ...errors import LogError
from ..entries import LogEntry, Skipped
from . import (
    bedrock,
    bodies,
    claude_code,
    claude_trace,
    codex,
    gemini_cli,
    langfuse,
    langsmith,
    litellm,
    opencode,
    otel,
    own_log,
    pi,
    recordings,
)
from .base import Entries, LogFormat, Shape
from .decoding import BadRecord, JsonLines, Records
from .files import UnknownFormat, opened

#: The first that recognises a record reads it. Several also have a `request` or `messages`, so plain bodies come last.
FORMATS = (
    own_log.FORMAT,
    claude_code.FORMAT,
    codex.FORMAT,
    gemini_cli.FORMAT,
    opencode.FORMAT,
    pi.FORMAT,
    otel.FORMAT,
    langfuse.FORMAT,
    langsmith.FORMAT,
    litellm.FORMAT,
    claude_trace.FORMAT,
    bedrock.FORMAT,
    recordings.FORMAT,
    bodies.FORMAT,
)
_MOST_KEYS = 6


class NotALog(LogError):
    """A file is of no known format."""

    def __init__(self, file: str, seems: str) -> None:
        names = ", ".join(log_format.name for log_format in FORMATS)
        super().__init__(f"{file}: unknown format. It seems to be {seems}. The formats that are read: {names}.")
        self.seems = seems


def read_log(path: str | os.PathLike[str], progress: Callable[[int], object] | None = None) -> Entries:
    """Yield every call in a log, with a Skipped for each part that cannot be read.

    `progress` gets the number of bytes read since its last call. Iterating raises LogError if the file is unreadable
    or of no known format.
    """
    file = os.fspath(path)
    try:
        with opened(file, progress) as contents:
            reading = _Reading(file, contents.records)
            yield from reading.entries()
            if contents.source.damage:
                yield Skipped(file, reading.last_line, contents.source.damage)
    except UnknownFormat as seems:
        raise NotALog(file, str(seems)) from None
    except OSError as error:
        raise LogError(f"{file}: cannot be read: {error.strerror or error}.") from error


def entry_of(file: str, line: int, record: Any) -> LogEntry:
    """Read one record that holds a whole request. Raises BadRecord if it does not."""
    log_format = _format_of(record)
    if log_format is None or log_format.shape:
        raise BadRecord(_why_no_call(record))
    item = next(log_format.read(file, iter([(line, record)])), None)
    if isinstance(item, Skipped):
        raise BadRecord(item.reason)
    if item is None or item.request is None:
        raise BadRecord(bodies.NO_REQUEST)
    return item


class _Reading:
    """One pass over a file, which hands each run of records to the format that recognises it."""

    def __init__(self, file: str, records: Iterable[tuple[int, Any]]) -> None:
        self._file = file
        self._source = records
        self._records = iter(records)
        self._format: LogFormat | None = None
        self._faults: list[Skipped] = []
        self._foreign: list[Skipped] = []  # records that no format recognises
        self._seems: str | None = None
        self.last_line = 1

    def entries(self) -> Entries:
        for log_format, run in groupby(self._recognised(), itemgetter(0)):
            self._format = log_format
            records: Records = map(itemgetter(1), run)
            if log_format.shape:
                records = self._shaped(chain([next(records)], self._records), log_format.shape)
            for item in log_format.read(self._file, records):
                if self._faults or self._foreign:
                    yield from self._notices()
                yield item
        if self._format is None:
            raise self._unusable()
        yield from self._notices()

    def _recognised(self) -> Iterator[tuple[LogFormat, tuple[int, Any]]]:
        for line, record in self._records:
            self.last_line = line
            if isinstance(record, BadRecord):
                self._faults.append(Skipped(self._file, line, str(record)))
                continue
            # Some callbacks log a batch of records, or their own arguments, as one array.
            for member in record if isinstance(record, list) and record else (record,):
                log_format = _format_of(member)
                # A transcript's reader takes the rest of the file, so one stray line must not call it in.
                if log_format and not (log_format.shape and self._format):
                    yield log_format, (line, member)
                else:
                    self._foreign.append(Skipped(self._file, line, _why_no_call(member)))
                    self._seems = self._seems or _looks_of(member)

    def _shaped(self, records: Records, shape: Shape) -> Records:
        if isinstance(self._source, JsonLines):
            self._source.decode_as(shape.struct)
        others = {each.shape.own_type: each.name for each in FORMATS if each.shape and each.shape is not shape}
        line = self.last_line
        for line, record in records:
            if type(record) is shape.struct:
                if record.type in others:
                    reason = f"{others.pop(record.type)}'s lines are not read in another agent's file; keep them apart"
                    self._faults.append(Skipped(self._file, line, reason))
                yield line, record
            elif isinstance(record, BadRecord):
                self._faults.append(Skipped(self._file, line, str(record)))
            elif isinstance(record, dict):
                try:
                    yield line, msgspec.convert(record, shape.struct, strict=False)
                except ValueError as error:
                    if shape.is_call(record):
                        self._faults.append(Skipped(self._file, line, f"a field is unusable ({error})"))
        self.last_line = line

    def _notices(self) -> list[Skipped]:
        """Return what could not be read since the last call of this."""
        notices = self._faults
        if self._format and self._format.holds_only_calls:
            notices = sorted([*notices, *self._foreign], key=lambda notice: notice.line)
        self._faults, self._foreign = [], []
        return notices

    def _unusable(self) -> Exception:
        if self._seems and len(self._foreign) >= len(self._faults):
            return UnknownFormat(self._seems)
        detail = f" (line {self._faults[0].line}: {self._faults[0].reason})" if self._faults else ""
        return LogError(f"{self._file}: the log holds no request to a model{detail}.")


def _format_of(record: Any) -> LogFormat | None:
    if isinstance(record, dict):
        for log_format in _formats_with(tuple(record)):
            if log_format.recognises(record):
                return log_format
    return None


@lru_cache(maxsize=64)
def _formats_with(keys: tuple[str, ...]) -> list[LogFormat]:
    return [log_format for log_format in FORMATS if not set(keys).isdisjoint(log_format.keys)]


def _why_no_call(record: Any) -> str:
    return bodies.NO_REQUEST if isinstance(record, dict) else "not a JSON object"


def _looks_of(record: Any) -> str:
    """Describe a record by its keys. Its values may be secrets."""
    if not (isinstance(record, dict) and record):
        return "JSON without objects that hold anything"
    keys = ", ".join(str(key)[:30] for key in list(record)[:_MOST_KEYS])
    more = " and more" if len(record) > _MOST_KEYS else ""
    return f"JSON with the keys {keys}{more}"
