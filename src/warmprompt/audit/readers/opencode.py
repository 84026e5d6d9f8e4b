"""opencode's messages: from its database, an export, its older files of one message each, or its events."""

from collections.abc import Iterator
from operator import itemgetter

from ...plain import Json
from ...usage import Usage
from ..entries import LogEntry, Skipped
from .base import Entries, LogFormat
from .decoding import BadRecord, Records
from .fields import first_count, first_text, object_at, objects_in, set_time, unix_time

NAME = "opencode"


def _read(file: str, records: Records) -> Entries:
    latest: dict[str, tuple[float, int, Json]] = {}  # an event stream repeats a message, at first with zeros
    for line, record in records:
        for message in _messages(record):
            if message.get("role") in ("assistant", "compaction"):
                message.pop("content", None)
                created = unix_time(object_at(message, "time").get("created")) or 0
                latest[first_text(message, "id") or f"{line} {created}"] = (created, line, message)
    compacted: set[str | None] = set()  # sessions whose next call starts from a summary
    for _, line, message in sorted(latest.values(), key=itemgetter(0)):
        session = first_text(message, "sessionID")
        is_summary = message.get("summary") is True or "compaction" in (message.get("mode"), message["role"])
        try:
            entry = _call(file, line, message)
        except BadRecord as fault:
            yield Skipped(file, line, str(fault))
            continue
        if entry:
            if is_summary or session in compacted:
                entry.incidents = frozenset({"compacted"})
            compacted.discard(session)
            yield entry
        if is_summary:
            compacted.add(session)


def _messages(record: Json) -> Iterator[Json]:
    if "messages" in record:
        for message in objects_in(record["messages"]):
            yield object_at(message, "info")
    else:
        yield _unwrapped(record)


def _unwrapped(record: Json) -> Json:
    """Return the message or session that an event is about, or the record itself."""
    event = object_at(record, "event") or object_at(record, "payload") or record
    return object_at(event, "properties", "info") or object_at(record, "info") or record


def _call(file: str, line: int, message: Json) -> LogEntry | None:
    tokens, times = object_at(message, "tokens"), object_at(message, "time")
    cache = object_at(tokens, "cache")
    counts = Usage(
        read=first_count(cache, "read"), written=first_count(cache, "write"), uncached=first_count(tokens, "input")
    )
    if not counts.total:
        return None
    model = object_at(message, "model")
    variant = first_text(message, "variant") or first_text(model, "variant") or "default"
    entry = LogEntry(
        file=file,
        line=line,
        model=first_text(message, "modelID") or first_text(model, "id"),
        options=(("variant", variant), ("agent", first_text(message, "agent", "mode") or "default")),
        counts=counts,
        output=_output(tokens, counts),
        # A fork copies messages under new ids, but with their times.
        id=f"opencode {times.get('created') or message.get('id')} {counts.total} {tokens.get('output')}",
        conversation=first_text(message, "sessionID") or file,
        unknown_parts=frozenset({"parent"}),
        agent=NAME,
        project=first_text(object_at(message, "path"), "cwd"),
    )
    set_time(entry, times.get("created"))
    return entry


def _output(tokens: Json, counts: Usage) -> int:
    """Count the output. Older releases include the reasoning in it, which the total gives away."""
    output, reasoning = first_count(tokens, "output") or 0, first_count(tokens, "reasoning") or 0
    return output if first_count(tokens, "total") == counts.total + output else output + reasoning


def _recognises(record: Json) -> bool:
    about = _unwrapped(record)
    return ("sessionID" in about and "role" in about) or str(about.get("id")).startswith("ses_")


FORMAT = LogFormat(
    name=NAME, keys=("sessionID", "info", "event", "properties", "payload"), recognises=_recognises, read=_read
)
