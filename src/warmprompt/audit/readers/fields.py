"""Single values of a record, checked: counts, times, texts and URLs."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta

from ...plain import Json
from ..entries import LogEntry
from .decoding import BadRecord, parse_json

MOST_TOKENS = 10**10
#: A count of tokens in a format's `shape`.
Count = Annotated[int, Meta(ge=0, lt=MOST_TOKENS)]

_URL_SECRETS = re.compile(r"(?<=://)[^/?#]*@|[?#].*", re.DOTALL)
# The mail parser also takes looser forms, and would drop their "PM".
_HTTP_DATE = re.compile(r"\w{3}, \d\d? \w{3} \d{4} [\d:]{8} (?:GMT|UTC|[+-]\d{4})")
_LAST_SECOND = 1e11  # the year 5138; a larger time counts milliseconds or less


def checked_field(record: Json, name: str, kind: type) -> Any:
    """Return a field that may be absent, but must be text or an object if it is there."""
    value = record.get(name)
    if value is not None and not isinstance(value, kind):
        expected = "text" if kind is str else "a JSON object"
        raise BadRecord(f'"{name}" is not {expected}')
    return value


def object_at(value: Any, *path: str) -> Json:
    """Return the object at a path of keys, or an empty one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Json]:
    """Return the objects in a list, and none for anything else."""
    return [member for member in value if isinstance(member, dict)] if isinstance(value, list) else []


def first_text(record: Json, *names: str) -> str | None:
    """Return the first of these fields that holds text."""
    for name in names:
        value = record.get(name)
        if value and isinstance(value, str):
            return value
    return None


def first_count(record: Json, *names: str) -> int | None:
    """Return the first of these counts of tokens that the record has."""
    for name in names:
        if record.get(name) is not None:
            number = _number(record[name])
            if number is None or not 0 <= number < MOST_TOKENS:
                raise BadRecord(f'"{name}" is not a count of tokens')
            return int(number)
    return None


def embedded_json(value: Any) -> Any:
    """Parse text that holds a JSON object or array, and return anything else as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return parse_json(value)
        except BadRecord:  # exporters cut long values short
            return value
    return value


def url_of(value: Any) -> str | None:
    """Return a URL without the parts in which keys travel."""
    if value is not None and not isinstance(value, str):
        raise BadRecord("the URL is not text")
    return _URL_SECRETS.sub("", value.strip()) if value else None


def status_of(value: Any) -> int | None:
    """Return an HTTP status. HAR has 0 where no response came."""
    number = _number(value)
    return int(number) if number is not None and 100 <= number < 600 else None


def duration_of(value: Any) -> float | None:
    number = _number(value)
    return number if number is not None and 0 <= number < _LAST_SECOND else None


def unix_time(value: Any) -> float | None:
    """Read ISO 8601 (UTC unless it names a zone), an HTTP date, or Unix time in any unit. None if it is none."""
    if isinstance(value, str) and (":" in value or not value.strip().replace(".", "", 1).isdigit()):
        return _written_time(value)
    number = _number(value)
    if number is None or not 0 <= number < _LAST_SECOND * 1e9:
        return None
    while number >= _LAST_SECOND:
        number /= 1000
    return number


def set_time(entry: LogEntry, start: Any, end: Any = None) -> None:
    """Give an entry its time and duration, or a warning if the time cannot be read."""
    if start is None or start == "":
        return
    entry.time = unix_time(start)
    if entry.time is None:
        text = start.strip() if isinstance(start, str) else ""
        entry.warning = f"the time {text[:40]!r} is unknown, since it is not ISO 8601, an HTTP date or Unix time"
    elif end is not None and (ended := unix_time(end)) is not None:
        entry.duration = duration_of(ended - entry.time)


def _written_time(text: str) -> float | None:
    try:
        moment: datetime | None = datetime.fromisoformat(text)
    except ValueError:
        moment = _loosely_written(text.strip())
    if moment is None:
        return None
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return seconds if 0 <= seconds < _LAST_SECOND else None


def _loosely_written(text: str) -> datetime | None:
    from email.utils import parsedate_to_datetime  # slow to import, and rarely needed

    try:
        return parsedate_to_datetime(text) if _HTTP_DATE.fullmatch(text) else datetime.fromisoformat(text.upper())
    except (ValueError, OverflowError):
        return None


def _number(value: Any) -> float | None:
    if value is None or isinstance(value, bool):
        return None
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
