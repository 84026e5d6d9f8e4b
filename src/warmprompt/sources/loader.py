"""Turning instruction files into parts of a prompt: imports in place, and every file once."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True)
class Source:
    """An instruction file, why it is read, and the folder that it may not lead out of (None for the user's own)."""

    path: Path
    reason: str
    boundary: Path | None
    managed: bool = False


class Loader(Ledger):
    """Adds files to `parts`. With `verbatim`, nothing is stripped or imported."""

    def __init__(self, places: Places, disk: Disk, *, verbatim: bool = False) -> None:
        super().__init__(places, disk)
        self.parts: dict[str, str] = {}
        self.excludes: list[Globs] = []
        self.verbatim = verbatim
        self._by_path: dict[Path, str] = {}
        self._by_text: dict[str, str] = {}
        self._opened: dict[str, Path] = {}

    def continued(self, disk: Disk) -> Loader:
        """A loader with no parts yet, which knows what this one has loaded."""
        later = Loader(self.places, disk, verbatim=self.verbatim)
        later.excludes, later.files, later.problems = self.excludes, dict(self.files), dict(self.problems)
        later._by_path, later._by_text, later._opened = dict(self._by_path), dict(self._by_text), dict(self._opened)
        return later

    def open(self, source: Source) -> Frontmatter | None:
        path = source.path
        if not source.managed and self.is_excluded(path):
            self.note(path, "skipped", "excluded")
            return None
        if (text := self.read(path, source.boundary)) is None:
            return None
        self._opened.setdefault(path.name, path)
        if not self._is_markdown(path):
            return Frontmatter(text)
        document = split_frontmatter(text)
        if document.fault:
            self.complain(path, *document.fault)
        return document

    def is_excluded(self, path: Path) -> bool:
        if not any(globs.patterns for globs in self.excludes):
            return False
        names = [name for each in (path, real(path)) for name in (each.as_posix(), self.places.show(each))]
        return any(globs.match(name) for globs in self.excludes for name in names)

    def was_loaded(self, path: Path) -> bool:
        """If the file is in the prompt already, under whatever name, record that."""
        if first := self._by_path.get(real(path)):
            self.note(path, "skipped", f"the same file as {first}")
        return bool(first)

    def add(self, source: Source, document: Frontmatter | None = None) -> None:
        part = self.places.show(source.path)
        if text := self._expand(source, document, part, ()):
            self.parts[part] = text

    def _is_markdown(self, path: Path) -> bool:
        return not self.verbatim and path.suffix.lower() in _MARKDOWN

    def _expand(self, source: Source, document: Frontmatter | None, part: str, chain: tuple[Path, ...]) -> str:
        path = source.path
        if self.was_loaded(path) or not (document := document or self.open(source)):
            return ""
        name = self._by_path[real(path)] = self.places.show(path)
        lines = self._scan(path, document)
        own_text = "\n".join(line.text for line in lines).strip()
        first = self._by_text.setdefault(own_text, name)
        self.note(path, "loaded", source.reason, part)
        # A copy's imports are still followed: `@AGENTS.md` means another file in each folder.
        pieces = [self._line(line, source, part, (*chain, real(path)), copy=first != name) for line in lines]
        text = re.sub(r"\A\s*\n", "", "\n".join(piece for piece in pieces if piece is not None)).rstrip()
        if not text:
            why = f"the same text as {first}" if first != name else "it only imports what is loaded already"
            del self.files[name]
            self.note(path, "skipped", why if own_text else "empty")
        return text

    def _scan(self, path: Path, document: Frontmatter) -> list[Line]:
        body = document.body
        if not self._is_markdown(path) or not ("@" in body or "<!--" in body):
            return [Line(1, body)]
        if len(body) <= MAX_SCANNED_LENGTH and body.count("\n") <= MAX_SCANNED_LINES:
            lines = scan(body, document.body_line)
            if sum(len(line.mentions) for line in lines) <= MAX_MENTIONS:
                return lines
        limits = f"{MAX_SCANNED_LENGTH} characters, {MAX_SCANNED_LINES} lines or {MAX_MENTIONS} words with @"
        self.complain(path, f"over {limits}, so imports and comments stay as they are; split the file")
        return [Line(1, body)]

    def _line(self, line: Line, source: Source, part: str, chain: tuple[Path, ...], *, copy: bool) -> str | None:
        """An import alone on its line is replaced. In a sentence it stays, and the file follows the line."""
        pieces = [] if copy else [line.text]
        folders = tuple(dict.fromkeys((chain[-1].parent, source.path.parent))) if line.mentions else ()
        for mention in line.mentions:
            if not (found := find_import(mention, folders, self.places.home, self.disk)):
                continue
            written, target = found
            if not self._may_import(written, target, source, line.number, chain):
                continue
            reason = f"imported by {self.places.show(source.path)}:{line.number}"
            text = self._expand(Source(target, reason, source.boundary, source.managed), None, part, chain)
            if line.text.strip() == f"@{written}" and real(target) in self._by_path:
                return text or None
            if text:
                pieces.append(f"\nContents of {self.places.show(target)}:\n\n{text}\n")
        return "\n".join(pieces) if pieces else None

    def _may_import(self, written: str, target: Path, source: Source, line: int, chain: tuple[Path, ...]) -> bool:
        try:
            self.places.confine(target, source.boundary)
        except OutsideError as error:
            self.note(target, "skipped", str(error))
            self.complain(source.path, f"@{written} {error}", line, "warning")
            return False
        if not self.disk.is_file(target):
            likely = likely_target(written, target, self.places, self.disk, self._opened)
            if not likely and may_be_package(written, chain[-1].parent, self.disk):
                return False
            hint = f"; did you mean @{relative(likely, chain[-1].parent)}?" if likely else ""
            self.complain(source.path, f"@{written} is not found{hint}", line)
        elif real(target) in chain:
            self.complain(source.path, f"@{written} closes a cycle of imports and is not followed", line, "warning")
        elif len(chain) > MAX_HOPS and real(target) not in self._by_path:
            self.note(target, "skipped", f"more than {MAX_HOPS} imports deep")
            self.complain(source.path, f"@{written} is more than {MAX_HOPS} imports deep; import it higher up", line)
        else:
            return True
        return False
