"""Audits logs: reads their entries, counts each call once, and hands it to the auditor that suits what is known."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import LogError, PromptError, RequestError
from ..plain import Json
from .by_request import RequestAuditor
from .by_usage import UsageAuditor
from .entries import LogEntry, Skipped
from .folders import Place
from .passes import calls_of, note_passes
from .readers import NotALog, read_log
from .results import Audit, Row, Source
from .totals import add_up


class Auditor:
    """Takes a log's entries in order, and gives their audit."""

    def __init__(
        self,
        *,
        what_if: bool = False,
        priced: bool = True,
        profile: Mapping[str, Any] | None = None,
        since: float | None = None,
    ) -> None:
        self.audit, self._what_if = Audit(since=since), what_if
        self._requests = RequestAuditor(self.audit, what_if=what_if, priced=priced, profile=profile)
        self._usage = UsageAuditor(self.audit, what_if=what_if, priced=priced)
        self._counted: dict[str | None, Row] = {}

    def add(self, item: LogEntry | Skipped) -> None:
        if isinstance(item, Skipped):
            self.audit.skipped.append(item)
        elif item.id in self._counted:  # a copy, which may have been made when the reply was further on
            row = self._counted[item.id]
            row.output = max(row.output or 0, item.output or 0)
        else:
            billed_apart = note_passes(item)
            new = self._audited(item)
            if new and item.id:
                self._counted[item.id] = new
            if new and billed_apart:
                self._add_passes(billed_apart, item, new)

    def finish(self) -> Audit:
        self._requests.finish()
        add_up(self.audit, what_if=self._what_if)
        return self.audit

    def _add_passes(self, passes: list[Json], entry: LogEntry, main: Row) -> None:
        for item in calls_of(passes, entry, model=main.model):
            if isinstance(item, Skipped):
                self.audit.skipped.append(item)
            elif item.counts and item.counts.total:
                row = self._usage.add(item, item.counts)
                row.conversation = main.conversation
                if row.is_compaction:  # the two are one compaction
                    row.follows = main.number

    def _audited(self, entry: LogEntry) -> Row | None:
        if entry.warning:
            self.audit.warnings.append(Skipped(entry.file, entry.line, entry.warning))
        if entry.request is not None and "markers" not in entry.unknown_parts:
            try:
                return self._requests.add(entry)
            except (RequestError, PromptError) as error:
                if entry.counts is None:
                    self.audit.skipped.append(Skipped(entry.file, entry.line, str(error)))
                entry.unknown_parts = frozenset({"parent"})
        return self._usage.add(entry, entry.counts) if entry.counts else None


class LogFile(NamedTuple):
    """A file to read."""

    path: Path
    size: int
    source: Source | None  #: The folder in which it was found. None if the user named it.


def audit_logs(
    paths: Iterable[str | os.PathLike[str] | Place],
    *,
    what_if: bool = True,
    route: str | None = None,
    since: float | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Audit:
    """Audit these files and folders as one log, in the order given.

    `progress` gets the bytes read since its last call, and the size of all files. Raises LogError if a named file is
    unusable, or if no call is found at all.
    """
    places = [path if isinstance(path, Place) else Place(Path(path)) for path in paths]
    auditor = Auditor(what_if=what_if, since=since)
    files = _files(places, auditor.audit)
    size = sum(file.size for file in files)
    for file in files:
        _read(file, auditor, route, (lambda count: progress(count, size)) if progress else None)
    found_any = bool(auditor.audit.rows)
    audit = auditor.finish()
    if not audit.rows:
        raise LogError(_why_nothing(places, audit, found_any=found_any))
    return audit


def _files(places: Sequence[Place], audit: Audit) -> list[LogFile]:
    """List each file once, and note the folders. In those, a file last changed before `since` is passed over."""

    def note(error: OSError) -> None:
        audit.skipped.append(Skipped(str(error.filename), 0, f"cannot be read: {error.strerror}"))

    files: dict[str, LogFile] = {}
    for place in places:
        if not place.is_folder():
            files.setdefault(os.path.realpath(place.path), LogFile(place.path, _size_of(place.path), None))
            continue
        source = Source(path=str(place.path), agent=place.agent)
        audit.sources.append(source)
        for path in place.files(on_error=note):
            try:
                status = path.stat()
            except OSError as error:
                note(error)
                continue
            # A database's newest rows may be in a file beside it, so its own time says nothing.
            is_old = audit.since is not None and status.st_mtime < audit.since and path.suffix != ".db"
            if is_old:
                source.older_files += 1
            elif status.st_size:
                files.setdefault(os.path.realpath(path), LogFile(path, status.st_size, source))
    return list(files.values())


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # reading it will say why
        return 0


def _read(file: LogFile, auditor: Auditor, route: str | None, progress: Callable[[int], object] | None) -> None:
    """Audit one file. A fault in one that the user did not name is only noted."""
    try:
        for item in read_log(file.path, progress):
            if route and isinstance(item, LogEntry):
                item.route = route
            auditor.add(item)
    except LogError as error:
        if file.source is None:
            raise
        reason = str(error).removeprefix(str(file.path)).lstrip(":, ").rstrip(".")
        if isinstance(error, NotALog):
            reason = f"no known format: it seems to be {error.seems}"
        auditor.add(Skipped(str(file.path), 0, reason))
    else:
        if file.source:
            file.source.files += 1


def _why_nothing(places: Sequence[Place], audit: Audit, *, found_any: bool) -> str:
    names = ", ".join(str(place.path) for place in places[:3]) + (" and others" if places[3:] else "")
    if found_any or any(source.older_files for source in audit.sources):
        return f"{names}: no call is recent enough for --since."
    if not audit.skipped:
        return f"{names}: no call to a model is logged there."
    first = audit.skipped[0]
    where = f"line {first.line}" if first.line else first.file
    return f"{first.file if first.line else names}: no request can be read ({where}: {first.reason.rstrip('.')})."
