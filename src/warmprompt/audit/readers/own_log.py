"""warmprompt's own request log."""

from ...errors import LogError
from ...plain import Json
from ...request_log import LOG_VERSION
from ..entries import LogEntry
from .base import LogFormat, one_by_one
from .bodies import set_answer
from .decoding import BadRecord
from .fields import checked_field


def _convert(file: str, line: int, record: Json) -> LogEntry:
    _check_version(file, line, record["warmprompt_log"])
    if not isinstance(record.get("request"), dict):
        raise BadRecord('"request" is not a JSON object')
    sections = checked_field(record, "sections", dict)
    if sections and not all(isinstance(text, str) for text in sections.values()):
        raise BadRecord('"sections" holds something other than text')
    entry = LogEntry(
        file=file,
        line=line,
        request=record["request"],
        api=checked_field(record, "api", str),
        route=checked_field(record, "route", str),
        conversation=checked_field(record, "conversation", str),
        prepared=not record.get("as_written"),
        sections=sections,
    )
    set_answer(entry, record)
    if entry.usage is None and "usage" in record:  # only answered calls are logged
        entry.status = entry.status or 200
    return entry


def _check_version(file: str, line: int, version: object) -> None:
    if not isinstance(version, int | float) or not version >= 1:
        raise BadRecord('"warmprompt_log" is not a version number')
    if version > LOG_VERSION:
        raise LogError(
            f"{file}, line {line}: the log has format {version}, and this release reads format {LOG_VERSION}. "
            "Upgrade warmprompt."
        )


FORMAT = LogFormat(
    name="warmprompt's log",
    keys=("warmprompt_log",),
    recognises=lambda record: "warmprompt_log" in record,
    read=one_by_one(_convert),
    holds_only_calls=True,
)
