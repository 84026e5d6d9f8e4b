"""What each log format provides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...plain import Json
from ..entries import LogEntry, Skipped
from .decoding import BadRecord, Records

Entries = Iterator[LogEntry | Skipped]


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The few fields that a transcript's reader needs. Leaving the rest unparsed is what makes it fast."""

    struct: type[Any]  #: A msgspec Struct, with a field `type`.
    own_type: str  #: A type of line that every transcript of this agent has, and none of another.
    #: Whether a record that does not fit is worth reporting. Agents add new kinds of line in every release.
    is_call: Callable[[Json], bool]


@dataclass(frozen=True, kw_only=True)
class LogFormat:
    """One way of logging calls to a model."""

    name: str
    keys: tuple[str, ...]  #: A record of this format has at least one. `recognises` is asked about no other.
    recognises: Callable[[Json], bool]
    #: Takes the file's name and a run of records that it recognises. With a `shape`, it gets the rest of the file.
    read: Callable[[str, Records], Entries]
    shape: Shape | None = None
    #: Every record is meant to be a call, so any other is reported.
    holds_only_calls: bool = False


def one_by_one(convert: Callable[[str, int, Any], LogEntry | None]) -> Callable[[str, Records], Entries]:
    """Make the `read` of a format whose records stand alone. `convert` returns None for one that is no call."""

    def read(file: str, records: Records) -> Entries:
        for line, record in records:
            try:
                if entry := convert(file, line, record):
                    yield entry
            except BadRecord as fault:
                yield Skipped(file, line, str(fault))

    return read
