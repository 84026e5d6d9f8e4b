"""The record of one load: what became of each file, and what needs mending."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Protocol
from weakref import WeakKeyDictionary

from ..section import Content, FileSection, FileStatus, LoadReport, Problem
from .disk import Disk, OutsideError, Places, UnreadableError, real

MAX_FOLDERS = 2000


class Load(Protocol):
    @property
    def content(self) -> Content: ...

    def report(self) -> LoadReport: ...


class Ledger:
    def __init__(self, places: Places, disk: Disk) -> None:
        self.places, self.disk = places, disk
        self.content: Content = None
        self.files: dict[str, FileStatus] = {}
        self.problems: dict[Problem, None] = {}

    def report(self) -> LoadReport:
        return LoadReport(tuple(self.files.values()), tuple(self.problems))

    def note(
        self, path: Path, status: Literal["loaded", "waiting", "skipped", "cut"], reason: str, part: str | None = None
    ) -> None:
        """Record a file's fate. One that is in the prompt stays so, however else it is met."""
        name = self.places.show(path)
        if name not in self.files or self.files[name].status not in ("loaded", "cut"):
            self.files[name] = FileStatus(name, status, reason, part)

    def complain(
        self, path: Path, message: str, line: int | None = None, severity: Literal["error", "warning"] = "error"
    ) -> None:
        self.problems[Problem(message, self.places.show(path), line, severity)] = None

    def read(self, path: Path, boundary: Path | None) -> str | None:
        """A file's text, or None with the reason recorded."""
        try:
            self.places.confine(path, boundary)
            return self.disk.read(path)
        except UnreadableError as error:
            self._refuse(path, error)
            return None

    def entries(self, folder: Path, boundary: Path | None) -> list[Path]:
        try:
            if not self.disk.is_named(folder):
                return []
            self.places.confine(folder, boundary)
            if not self.disk.is_folder(folder):
                raise UnreadableError("a broken link, or not a folder")
            return self.disk.entries(folder)
        except UnreadableError as error:
            self._refuse(folder, error)
            return []

    def markdown_files(self, top: Path, boundary: Path | None) -> Iterator[Path]:
        """The Markdown files below a folder, by name, each folder's own first. Links to folders are followed once."""
        pending, visited = [top], set[Path]()
        while pending:
            folder = pending.pop()
            if real(folder) in visited:
                continue
            if len(visited) == MAX_FOLDERS:
                self.complain(top, f"holds more than {MAX_FOLDERS} folders; the rest are not read")
                return
            visited.add(real(folder))
            below = []
            for path in self.entries(folder, boundary):
                if self.disk.is_folder(path):
                    below.append(path)
                elif path.suffix.lower() == ".md":
                    yield path
                elif path.suffix.lower() in (".mdc", ".mdx", ".markdown", ".txt"):
                    self.note(path, "skipped", "only files that end in .md are read")
            pending += reversed(below)

    def _refuse(self, path: Path, error: UnreadableError) -> None:
        self.note(path, "skipped", str(error))
        self.complain(path, f"not read: {error}", error.line, "warning" if isinstance(error, OutsideError) else "error")


def file_section(name: str, load: Callable[[tuple[str, ...]], Load], **options: Any) -> FileSection:
    """A section over a cached load. Its fingerprint is of the text, so every process and checkout agrees on it."""
    fingerprints: WeakKeyDictionary[Load, str] = WeakKeyDictionary()

    def content(touched: tuple[str, ...]) -> Content:
        value = load(touched).content
        return dict(value) if isinstance(value, dict) else value

    def watch(touched: tuple[str, ...]) -> str:
        loaded = load(touched)
        if loaded not in fingerprints:
            fingerprints[loaded] = sha256(ascii(loaded.content).encode()).hexdigest()
        return fingerprints[loaded]

    return FileSection(name, content, watch=watch, report=lambda touched: load(touched).report(), **options)
