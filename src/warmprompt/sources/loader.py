"""Turning instruction files into parts of a prompt: imports in place, and every file once."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from ..section import FileStatus
from .disk import Disk, OutsideError, Places, real, relative
from .frontmatter import Frontmatter, split_frontmatter
from .globs import Globs
from .imports import find_import, likely_target, may_be_package
from .ledger import Ledger
from .markdown import Line, scan

MAX_HOPS = 4
MAX_MENTIONS = 2000
MAX_SCANNED_LENGTH = 500_000
MAX_SCANNED_LINES = 20_000
_MARKDOWN = ("", ".md", ".mdc", ".mdx", ".markdown", ".txt")
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")


@dataclass(frozen=True)
class Source:
    """An instruction file, why it is read, and the folder that it may not lead out of (None for the user's own)."""

    path: Path
    reason: str
    boundary: Path | None
    managed: bool = False
    nested_in: Path | None = None  #: The folder below the root that it applies to, or None if it applies everywhere.

    @property
    def enclosing_scopes(self) -> list[Path | None]:
        """The values of `nested_in` whose files apply wherever this one does."""
        if self.nested_in is None:
            return [None]
        return [None, *self.nested_in.parents, self.nested_in]


@dataclass(frozen=True)
class _Importer:
    """A file whose imports are being expanded."""

    source: Source
    part: str  #: The part of the prompt that its text goes into.
    chain: tuple[Path, ...]  #: The real paths of the files that led to it, and last its own.

    @property
    def folder(self) -> Path:
        return self.chain[-1].parent


class Loader(Ledger):
    """Adds files to `parts`. With `verbatim`, nothing is stripped or imported."""

    def __init__(self, places: Places, disk: Disk, *, excludes: list[Globs], verbatim: bool = False) -> None:
        super().__init__(places, disk)
        self.parts: dict[str, str] = {}
        self.excludes = excludes
        self.verbatim = verbatim
        self._name_by_path: dict[Path, str] = {}
        self._name_by_text: dict[tuple[str, Path | None], str] = {}  # the key also holds `nested_in`
        self._scope_by_name: dict[str, Path | None] = {}
        self._opened: dict[str, Path] = {}

    def continued(self, disk: Disk) -> Loader:
        """Make a loader with no parts yet, which knows what this one has loaded."""
        later = Loader(self.places, disk, excludes=self.excludes, verbatim=self.verbatim)
        later.files = dict(self.files)
        later.problems = dict(self.problems)
        later._name_by_path = dict(self._name_by_path)
        later._name_by_text = dict(self._name_by_text)
        later._scope_by_name = dict(self._scope_by_name)
        later._opened = dict(self._opened)
        return later

    def open(self, source: Source) -> Frontmatter | None:
        """Read a file and split off its frontmatter, or record why it is not read and return None."""
        path = source.path
        if not source.managed and self.is_excluded(path):
            self.note(path, "skipped", "excluded")
            return None
        text = self.read(path, source.boundary)
        if text is None:
            return None
        self._opened.setdefault(path.name, path)
        if not self._is_markdown(path):
            return Frontmatter(text)
        document = split_frontmatter(text)
        if document.fault:
            self.complain(path, document.fault.message, document.fault.line)
        return document

    def is_excluded(self, path: Path) -> bool:
        if not any(globs.patterns for globs in self.excludes):
            return False
        names = [name for each in (path, real(path)) for name in (each.as_posix(), self.places.show(each))]
        return any(globs.match(name) for globs in self.excludes for name in names)

    def remember(self, source: Source) -> Path:
        """Count a file as loaded, so that it is not loaded again under another name. Return its real path."""
        identity = self.identity(source.path, source.boundary)
        name = self.places.show(source.path)
        self._name_by_path[identity] = name
        self._scope_by_name[name] = source.nested_in
        return identity

    def loaded_as(self, source: Source) -> str | None:
        """Return the name under which a file was loaded, if it was."""
        return self._name_by_path.get(self.identity(source.path, source.boundary))

    def skip_if_loaded(self, source: Source) -> bool:
        """If the file was loaded already, under whatever name, record that and return True."""
        first = self.loaded_as(source)
        if first is None:
            return False
        if first != self.places.show(source.path):
            self.note(source.path, "skipped", f"the same file as {first}")
        return True

    def note_unread(self, source: Source) -> None:
        """Record a file as skipped for the source's reason, unless something is known of it already."""
        if self.places.show(source.path) not in self.files and not self.skip_if_loaded(source):
            self.note(source.path, "skipped", source.reason)

    def add(self, source: Source, document: Frontmatter | None = None) -> None:
        """Add a file and its imports as one part. Pass `document` if the file has been opened already."""
        part = self.places.show(source.path)
        if text := self._expand(source, document, part=part, chain=()):
            self.parts[part] = text

    def _is_markdown(self, path: Path) -> bool:
        return not self.verbatim and path.suffix.lower() in _MARKDOWN

    def _expand(self, source: Source, document: Frontmatter | None, *, part: str, chain: tuple[Path, ...]) -> str:
        """Return a file's text with its imports in place, less whatever is in the prompt already."""
        path = source.path
        if self.skip_if_loaded(source):
            return self._reference(source)
        document = document or self.open(source)
        if document is None:
            return ""
        name = self.places.show(path)
        real_path = self.remember(source)
        lines = self._scan(path, document)
        own_text = "\n".join(line.text for line in lines).strip()
        original = self._first_with_text(own_text, source)
        is_copy = original != name
        self.note(path, "loaded", source.reason, part)

        # A copy's imports are still followed: `@AGENTS.md` means another file in each folder.
        importer = _Importer(source, part, (*chain, real_path))
        pieces = []
        for line in lines:
            pieces += self._expand_line(line, importer, is_copy=is_copy)
        text = _LEADING_BLANK_LINES.sub("", "\n".join(pieces)).rstrip()
        if text:
            return text

        if not own_text:
            reason = "empty"
        elif is_copy:
            reason = f"the same text as {original}"
        else:
            reason = "it only imports what is loaded already"
        self.files[name] = FileStatus(name, "skipped", reason)
        return ""

    def _reference(self, source: Source) -> str:
        """Refer to a file that is in the prompt already, if it stands there as the instructions of another folder."""
        first = self.files.get(self.loaded_as(source) or "")
        if first is None or first.part is None or self._scope_by_name[first.path] in source.enclosing_scopes:
            return ""
        if first.path == first.part:
            return f"The instructions of {first.path} apply here too."
        return f"The instructions of {first.path}, which {first.part} includes, apply here too."

    def _first_with_text(self, text: str, source: Source) -> str:
        """Name the first file with this text that applies wherever `source` does, which may be `source` itself."""
        for scope in source.enclosing_scopes:
            if name := self._name_by_text.get((text, scope)):
                return name
        name = self.places.show(source.path)
        self._name_by_text[text, source.nested_in] = name
        return name

    def _scan(self, path: Path, document: Frontmatter) -> list[Line]:
        """Split a body into lines with their mentions. One that needs no parsing, or is too large, stays in one."""
        body = document.body
        needs_parsing = self._is_markdown(path) and ("@" in body or "<!--" in body)
        if not needs_parsing:
            return [Line(1, body)]
        if len(body) <= MAX_SCANNED_LENGTH and body.count("\n") <= MAX_SCANNED_LINES:
            lines = scan(body, document.body_line)
            if sum(len(line.mentions) for line in lines) <= MAX_MENTIONS:
                return lines
        limits = f"{MAX_SCANNED_LENGTH} characters, {MAX_SCANNED_LINES} lines or {MAX_MENTIONS} words with @"
        self.complain(path, f"over {limits}, so imports and comments stay as they are; split the file")
        return [Line(1, body)]

    def _expand_line(self, line: Line, importer: _Importer, *, is_copy: bool) -> list[str]:
        """Return the texts that stand for a line. An import alone on it replaces it; any other follows it."""
        source = importer.source
        pieces = [] if is_copy else [line.text]
        for mention in line.mentions:
            folders = (importer.folder, source.path.parent)  # they differ if the file is a link
            found = find_import(mention, folders, self.places.home, self.disk)
            if not found:
                continue
            written, target = found
            if not self._may_import(written, target, importer, line.number):
                continue
            reason = f"imported by {self.places.show(source.path)}:{line.number}"
            imported = replace(source, path=target, reason=reason)
            text = self._expand(imported, None, part=importer.part, chain=importer.chain)
            if line.text.strip() == f"@{written}" and self.loaded_as(imported):
                return [text] if text else []
            if text:
                pieces.append(f"\nContents of {self.places.show(target)}:\n\n{text}\n")
        return pieces

    def _may_import(self, written: str, target: Path, importer: _Importer, line: int) -> bool:
        """Whether an import can be followed. If not, record why."""
        path = importer.source.path
        identity = self.identity(target, importer.source.boundary)
        if identity in importer.chain:
            self.complain(path, f"@{written} closes a cycle of imports and is not followed", line, "warning")
            return False
        if identity in self._name_by_path:  # nothing more is read, wherever it is
            return True
        try:
            self.places.confine(target, importer.source.boundary)
        except OutsideError as error:
            self.note(target, "skipped", str(error))
            self.complain(path, f"@{written} {error}", line, "warning")
            return False
        if not self.disk.is_file(target):
            self._report_missing(written, target, importer, line)
            return False
        if len(importer.chain) > MAX_HOPS:
            self.note(target, "skipped", f"more than {MAX_HOPS} imports deep")
            self.complain(path, f"@{written} is more than {MAX_HOPS} imports deep; import it higher up", line)
            return False
        return True

    def _report_missing(self, written: str, target: Path, importer: _Importer, line: int) -> None:
        message = f"@{written} is not found"
        if likely := likely_target(written, target, self.places, self.disk, self._opened):
            message += f"; did you mean @{relative(likely, importer.folder)}?"
        elif may_be_package(written, importer.folder, self.disk):
            return
        self.complain(importer.source.path, message, line)
