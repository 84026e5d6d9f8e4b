"""The record of one load: what became of each file, and what needs mending."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Protocol
from weakref import WeakKeyDictionary

from ..section import Content, FileSection, FileStatus, LoadReport, Problem
from .disk import CLUTTER, Disk, OutsideError, Places, UnreadableError, real
from .links import follow_text_links

MAX_FOLDERS = 2000


class Load(Protocol):
    """The result of reading a section's files."""

    @property
    def content(self) -> Content: ...

    def report(self) -> LoadReport: ...


@dataclass(frozen=True)
class Listing:
    """One folder of a walk. A folder that the caller removes from `subfolders` is not entered."""

    folder: Path
    subfolders: list[Path]
    files: list[Path]


class Ledger:
    """Reads files within their boundary, and records what became of each."""

    def __init__(self, places: Places, disk: Disk) -> None:
        self.places = places
        self.disk = disk
        self.content: Content = None
        self.files: dict[str, FileStatus] = {}
        self.problems: dict[Problem, None] = {}

    def report(self) -> LoadReport:
        return LoadReport(tuple(self.files.values()), tuple(self.problems))

    def note(
        self, path: Path, status: Literal["loaded", "waiting", "skipped", "cut"], reason: str, part: str | None = None
    ) -> None:
        """Record what became of a file, unless it is recorded as being in the prompt already."""
        name = self.places.show(path)
        if name not in self.files or self.files[name].status not in ("loaded", "cut"):
            self.files[name] = FileStatus(name, status, reason, part)

    def mark_cut(self, path: Path, reason: str) -> None:
        name = self.places.show(path)
        self.files[name] = replace(self.files[name], status="cut", reason=reason)

    def complain(
        self, path: Path, message: str, line: int | None = None, severity: Literal["error", "warning"] = "error"
    ) -> None:
        self.problems[Problem(message, self.places.show(path), line, severity)] = None

    def follow(self, path: Path, boundary: Path | None) -> Path:
        """Return where a path leads through links that were checked out as text. None outside `boundary` is read."""
        return follow_text_links(path, self.disk, may_read=lambda link: self.places.allows(link, boundary))

    def identity(self, path: Path, boundary: Path | None) -> Path:
        """Return the file that a path stands for, through links of both kinds."""
        if _is_md(path):
            path = self.follow(path, boundary)
        return real(path)

    def text_of(self, path: Path, boundary: Path | None) -> str:
        """Return a file's text, or raise `UnreadableError`."""
        target = self.follow(path, boundary) if _is_md(path) else path
        self.places.confine(target, boundary)
        if target != path and not self.disk.is_named(target):
            raise UnreadableError(f"a broken link to {self.places.show(target)}, checked out as text")
        return self.disk.read(target)

    def read(self, path: Path, boundary: Path | None) -> str | None:
        """Return a file's text, or record why it cannot be read and return None."""
        try:
            return self.text_of(path, boundary)
        except UnreadableError as error:
            self._refuse(path, error)
            return None

    def entries(self, folder: Path, boundary: Path | None) -> list[Path]:
        """List a folder by name. If something is there that cannot be listed, record why."""
        target = self.follow(folder, boundary)
        if not self.disk.is_named(folder) and not self.disk.is_named(target):
            return []
        try:
            self.places.confine(target, boundary)
            if not self.disk.is_folder(target):
                raise UnreadableError("a broken link, or not a folder")
            if self.disk.is_file(folder):
                self.note(folder, "skipped", f"a link checked out as text; {self.places.show(target)} is read instead")
            return self.disk.entries(target)
        except UnreadableError as error:
            self._refuse(folder, error)
            return []

    def walk(self, top: Path, boundary: Path | None) -> Iterator[Listing]:
        """Yield a folder and those below it, by name and depth first. A folder with several names is entered once."""
        pending = [top]
        first_names: dict[Path, Path] = {}
        while pending:
            folder = pending.pop()
            target = self.follow(folder, boundary)
            first = first_names.setdefault(real(target), folder)
            if first is not folder:
                self.note(folder, "skipped", f"the same folder as {self.places.show(first)}")
                continue
            if len(first_names) > MAX_FOLDERS:
                self.complain(top, f"holds more than {MAX_FOLDERS} folders; the rest are not read")
                return
            listing = Listing(target, subfolders=[], files=[])
            for path in self.entries(folder, boundary):
                if path.name in CLUTTER:
                    continue
                if self._leads_to_folder(path, boundary):
                    listing.subfolders.append(path)
                else:
                    listing.files.append(path)
            yield listing
            pending += reversed(listing.subfolders)

    def markdown_files(self, top: Path, boundary: Path | None) -> Iterator[Path]:
        """Yield the .md files below a folder, each folder's own first, and record the other files as skipped."""
        for listing in self.walk(top, boundary):
            for path in listing.files:
                if _is_md(path):
                    yield path
                elif not path.name.startswith(".") and not self.skip_if_broken_link(path):
                    self.note(path, "skipped", "only files that end in .md are read")

    def skip_if_broken_link(self, path: Path) -> bool:
        """If an entry of a folder leads nowhere, record that and return True."""
        if self.disk.is_file(path) or self.disk.is_folder(path):
            return False
        self.note(path, "skipped", "a broken link")
        self.complain(path, "not read: a broken link", severity="warning")
        return True

    def _leads_to_folder(self, path: Path, boundary: Path | None) -> bool:
        if self.disk.is_folder(path):
            return True
        if _is_md(path) or path.name.startswith("."):  # a .gitignore may well hold just the name of a folder
            return False
        return self.follow(path, boundary) != path

    def _refuse(self, path: Path, error: UnreadableError) -> None:
        self.note(path, "skipped", str(error))
        self.complain(path, f"not read: {error}", error.line, "warning" if isinstance(error, OutsideError) else "error")


def _is_md(path: Path) -> bool:
    return path.suffix.lower() == ".md"


def file_section(name: str, load: Callable[[tuple[str, ...]], Load], **options: Any) -> FileSection:
    """Make a section from a cached load. It watches a digest of the text, which is the same in every checkout."""
    fingerprints: WeakKeyDictionary[Load, str] = WeakKeyDictionary()

    def content(touched: tuple[str, ...]) -> Content:
        value = load(touched).content
        return dict(value) if isinstance(value, dict) else value  # a copy, since the cached one is shared

    def watch(touched: tuple[str, ...]) -> str:
        loaded = load(touched)
        if loaded not in fingerprints:
            fingerprints[loaded] = sha256(ascii(loaded.content).encode()).hexdigest()
        return fingerprints[loaded]

    return FileSection(name, content, watch=watch, report=lambda touched: load(touched).report(), **options)
