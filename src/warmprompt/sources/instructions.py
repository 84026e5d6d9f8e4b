"""Which instruction files apply: at launch, and once the agent has touched a path."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Literal, get_args

from ..errors import PromptError
from ..section import FileSection, LoadReport, Problem
from .disk import CLUTTER, Disk, Fresh, Places, StrPath, as_strings, project_folder, real
from .frontmatter import Frontmatter
from .globs import Globs, rule_patterns
from .ledger import file_section
from .loader import Loader, Source
from .priorities import PRIORITIES
from .settings import add_managed_text, configured_excludes, exclusions

Convention = Literal["claude-md-or-agents-md", "claude-md-and-agents-md", "claude-md", "managed-only", "codex"]

CLAUDE_FILES = ("CLAUDE.md", ".claude/CLAUDE.md")
LOCAL_FILE = "CLAUDE.local.md"
AGENTS_FILES = ("AGENTS.md", ".claude/AGENTS.md")
CODEX_FILES = ("AGENTS.override.md", "AGENTS.md")
CODEX_MAX_BYTES = 32 * 1024
#: Probed by name, since listing a folder costs as much as the folder is large.
MISSPELLINGS = {"CLAUDE.md": ("claude.md", "Claude.md", "CLAUDE.MD"), "AGENTS.md": ("agents.md", "Agents.md")}
#: What other tools, or a slip, call `paths`.
NOT_PATHS = ("globs", "glob", "applyto", "path")
#: Touched paths are searched and cached in batches, so that one more costs the same late in a conversation.
_BATCH = 32
_CACHED_BATCHES = 1024


def instruction_files(
    root: StrPath,
    *,
    home: StrPath | None = None,
    system_dir: StrPath | None = None,
    convention: Convention = "claude-md-or-agents-md",
    excludes: Iterable[str] = (),
    approved: Iterable[StrPath] = (),
) -> tuple[FileSection, FileSection]:
    """The sections `rules` (files read at launch) and `path_rules` (files that touched paths bring in).

    Args:
        root: The agent's working directory.
        home: The user's home folder.
        system_dir: The managed folder. The default is $WARMPROMPT_SYSTEM_DIR, else the platform's.
        convention: Whether CLAUDE.md, AGENTS.md or both are read, and by whose rules.
        excludes: Globs of files to leave out, absolute or relative to `root`.
        approved: Files and folders outside the project that its files may import or link to.
    """
    if convention not in get_args(Convention):
        raise PromptError(f"convention={convention!r} is unknown; use one of {', '.join(get_args(Convention))}.")
    if (unwanted := exclusions(as_strings(excludes))).faults:
        raise PromptError(f"In excludes, {unwanted.faults[0]}.")
    places = Places.of(root, home, system_dir, approved)
    launches, continuations = Fresh[_Search](), Fresh[_Search](_CACHED_BATCHES)

    def launch(_touched: tuple[str, ...]) -> _Search:
        return launches.get(lambda disk: _Search.at_launch(places, disk, convention, unwanted))

    def after(touched: tuple[str, ...]) -> _Search:
        search = launch(touched)
        for at in range(0, len(touched) or 1, _BATCH):
            batch = tuple(touched[at : at + _BATCH])
            search = continuations.get(partial(search.after, batch), (search, batch))
        return search

    return (
        file_section("rules", launch, scope="project", priority=PRIORITIES["rules"]),
        file_section("path_rules", after, scope="conversation", priority=PRIORITIES["path_rules"]),
    )


def nested_folders(root: StrPath) -> Iterator[str]:
    """The folders below `root` that hold instruction files. Nothing else here walks the repository."""
    names = {CLAUDE_FILES[0], LOCAL_FILE, *CODEX_FILES, ".claude"}
    for folder, below, files in os.walk(project_folder(root)):
        if not names.isdisjoint([*below, *files]):
            yield folder
        below[:] = sorted(set(below) - CLUTTER - {".claude"})


@dataclass(frozen=True)
class _PathRule:
    source: Source
    document: Frontmatter
    base: Path
    globs: Globs


@dataclass(eq=False)
class _Search:
    """A walk over the folders that may hold instruction files, lowest precedence first."""

    loader: Loader
    convention: Convention
    waiting: list[_PathRule]
    claude_md: Path | None = None  #: The launch file that keeps every AGENTS.md unread.
    visited: frozenset[Path] = frozenset()  #: The folders that touched paths have led to.
    content: dict[str, str] | None = None
    is_launch: bool = True

    @classmethod
    def at_launch(cls, places: Places, disk: Disk, convention: Convention, excludes: Globs) -> _Search:
        loader = Loader(places, disk, verbatim=convention == "codex")
        search = cls(loader, convention, [])
        folders = [*reversed(places.root.parents), places.root]
        loader.excludes = [excludes]
        if convention == "codex":
            search._codex_launch(folders)
        else:
            loader.excludes += configured_excludes(loader)
            search._claude_launch(folders)
        search.content = loader.parts or None
        return search

    def after(self, touched: tuple[str, ...], disk: Disk) -> _Search:
        """Paths are taken in the order of touching, so a further one only ever adds to the result."""
        loader, root = self.loader.continued(disk), self.loader.places.root
        loader.parts = {} if self.is_launch else dict(self.loader.parts)
        search = replace(self, loader=loader, waiting=list(self.waiting), is_launch=False)
        visited = {root, *root.parents, *self.visited}
        for path in _absolute(touched, root) if self.convention != "managed-only" else ():
            for folder in (*reversed(path.parents), path):
                if folder not in visited and folder.is_relative_to(root) and disk.is_folder(folder):
                    visited.add(folder)
                    why = "nested" if folder == path else f"on the way to {loader.places.show(path)}"
                    search._folder(folder, why, root)
            search._wake(path)
        search.visited = frozenset(visited)
        # The budget cuts from the front, so the files nearest to the work go last.
        search.content = dict(sorted(loader.parts.items(), key=lambda part: _depth(part[0]))) or None
        return search

    def report(self) -> LoadReport:
        """Waiting rules are loaded on trial, so that a broken import shows before the rule is needed."""
        trial = self.loader.continued(Disk())
        for rule in self.waiting:
            trial.add(rule.source, rule.document)
        return replace(self.loader.report(), problems=tuple(trial.problems))

    def _claude_launch(self, folders: list[Path]) -> None:
        places = self.loader.places
        self._file(Source(places.system / "CLAUDE.md", "managed", None, managed=True))
        add_managed_text(self.loader)
        self._rules(Source(places.system / ".claude/rules", "managed rule", None, managed=True), places.root)
        if self.convention == "managed-only":
            return
        self._file(Source(places.home / ".claude/CLAUDE.md", "user", None))
        self._rules(Source(places.home / ".claude/rules", "user rule", None), places.root)
        self.claude_md = next(filter(None, map(self._claude_md_in, reversed(folders))), None)
        for folder in folders:
            self._folder(folder, "project" if folder == places.root else "ancestor", folder)

    def _claude_md_in(self, folder: Path) -> Path | None:
        return next(filter(self.loader.disk.is_file, self._paths(folder, (*CLAUDE_FILES, LOCAL_FILE))), None)

    def _paths(self, folder: Path, names: Iterable[str]) -> list[Path]:
        """`~/.claude` is the user's, even when the project lies below the home folder."""
        at_home = folder == self.loader.places.home
        return [folder / name for name in names if not (at_home and name.startswith(".claude/"))]

    def _folder(self, folder: Path, reason: str, boundary: Path) -> None:
        if self.convention == "codex":
            self._codex_folder(folder, reason, boundary)
            return
        for path in self._paths(folder, CLAUDE_FILES):
            self._file(Source(path, reason, boundary))
        unread = "the convention is claude-md" if self.convention == "claude-md" else None
        if self.convention == "claude-md-or-agents-md" and (rival := self._claude_md_in(folder) or self.claude_md):
            unread = f"{self.loader.places.show(rival)} exists; the convention claude-md-and-agents-md reads both"
        for path in self._paths(folder, AGENTS_FILES):
            if not unread:
                self._file(Source(path, reason, boundary))
            elif self.loader.disk.is_named(path) and not self.loader.skip_if_loaded(path):
                self.loader.note(path, "skipped", unread)
        for path in self._paths(folder, [".claude/rules"]):
            self._rules(Source(path, f"rule, {reason}", boundary), folder)
        self._file(Source(folder / LOCAL_FILE, f"local, {reason}", boundary))
        self._strays(folder)

    def _strays(self, folder: Path) -> None:
        loader = self.loader
        if loader.disk.is_file(override := folder / CODEX_FILES[0]):
            loader.note(override, "skipped", "only the codex convention reads it")
        for right, wrong in MISSPELLINGS.items():
            if folder == loader.places.root and not loader.disk.is_named(folder / right):
                for path in filter(loader.disk.is_file, (folder / name for name in wrong)):
                    loader.note(path, "skipped", f"not named {right}")
                    loader.complain(path, f"not read: rename it to {right}", severity="warning")

    def _file(self, source: Source) -> None:
        if self.loader.disk.is_named(source.path):
            self.loader.add(source)

    def _rules(self, folder: Source, base: Path) -> None:
        for path in self.loader.markdown_files(folder.path, folder.boundary):
            source = replace(folder, path=path)
            if not (document := self.loader.open(source)):
                continue
            if not (globs := self._scope(path, document)):
                self.loader.add(source, document)
            elif not self.loader.skip_if_loaded(path):
                self.waiting.append(_PathRule(source, document, base, globs))
                self.loader.note(path, "waiting", f"for a path that matches {', '.join(globs.patterns)}")

    def _scope(self, path: Path, document: Frontmatter) -> Globs | None:
        """The paths that a rule is for. None means all, which is also what a broken declaration comes to."""
        if document.fault:
            return None
        if not (paths := document.fields.get("paths")):
            for key, field in document.fields.items():
                if key in NOT_PATHS and set(field.items or ()) - {"**", "**/*"}:
                    self.loader.complain(path, f"{key}: is ignored, so the rule always loads; use paths:", field.line)
                elif key not in (*NOT_PATHS, "description", "name", "title"):
                    self.loader.complain(path, f"{key}: is ignored; only paths: is read", field.line, "warning")
            return None
        globs = Globs.of(rule_patterns(paths.items or ()))
        if paths.items is None:
            self.loader.complain(path, "paths: must be globs in quotes, so the rule always loads", paths.line)
        elif not globs.patterns:
            self.loader.complain(path, "paths: is empty, so the rule always loads", paths.line, "warning")
        for fault in globs.faults:
            self.loader.complain(path, fault, paths.line)
        return globs if globs.patterns else None

    def _wake(self, path: Path) -> None:
        names = {base: path.relative_to(base).as_posix() for base in path.parents}
        rules, self.waiting = self.waiting, []
        for rule in rules:
            if rule.base in names and rule.globs.match(names[rule.base]):
                self.loader.add(replace(rule.source, reason=f"matches {self.loader.places.show(path)}"), rule.document)
            else:
                self.waiting.append(rule)

    def _codex_launch(self, folders: list[Path]) -> None:
        loader = self.loader
        self._codex_folder(loader.places.home / ".codex", "user", None)
        users = set(loader.parts)
        top = next((folder for folder in reversed(folders) if os.path.lexists(folder / ".git")), folders[-1])
        for folder in folders[folders.index(top) :]:
            self._codex_folder(folder, "project", top)
        room = CODEX_MAX_BYTES
        for part in reversed([part for part in loader.parts if part not in users]):  # the nearest file is served first
            data = loader.parts[part].encode()
            if len(data) > room:
                kept = data[:room].rpartition(b"\n")[0]
                reason = f"{len(data) - len(kept)} of {len(data)} bytes are over the limit of 32 KiB for all files"
                loader.parts[part] = f"{kept.decode()}\n[Cut: {reason}. Read {part} for the rest.]".lstrip("\n")
                loader.files[part] = replace(loader.files[part], status="cut", reason=reason)
                loader.problems[Problem(f"cut: {reason}", part, kept.count(b"\n") + 1, "warning")] = None
            room = max(0, room - len(data))

    def _codex_folder(self, folder: Path, reason: str, boundary: Path | None) -> None:
        chosen = None
        for path in filter(self.loader.disk.is_named, (folder / name for name in CODEX_FILES)):
            if chosen:
                self.loader.note(path, "skipped", f"{chosen} is read instead")
            elif document := self.loader.open(source := Source(path, reason, boundary)):
                self.loader.add(source, document)
                chosen = path.name if document.body.strip() else None


def _depth(part: str) -> int:
    outside = part.startswith(("~/", "../")) or PureWindowsPath(part).anchor  # that knows both / and C:/
    return -1 if outside else part.partition(".claude/")[0].count("/")


def _absolute(touched: Iterable[str], root: Path) -> Iterator[Path]:
    """Each path as it was written and as it really is, since a rule may name either."""
    for written in touched:
        if "\0" not in written:
            yield from dict.fromkeys((Path(os.path.normpath(root / written)), real(root / written)))
