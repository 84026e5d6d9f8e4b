"""Which instruction files apply: at launch, and once the agent has touched a path."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from ..section import FileSection, LoadReport
from . import codex
from .conventions import AGENTS_MD, CLAUDE_LOCAL_MD, CLAUDE_MD, CLAUDE_RULES, Convention, check_convention
from .disk import Disk, Places, StrPath, folders_from_repository_root
from .ledger import Ledger, file_section
from .loader import Loader, Source
from .pointers import Stance, points_to, stance_of
from .priorities import PRIORITIES
from .rules import PathRule, report_dropped_fields, rule_scope
from .settings import add_managed_text, checked_exclusions, configured_excludes
from .touched import CachedSearch, absolute_paths, new_folders
from .unread import instruction_files_in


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
    check_convention(convention)
    unwanted = checked_exclusions(excludes)
    places = Places.of(root, home, system_dir, approved)

    def search_at_launch(disk: Disk) -> _Search:
        search = _Search(Loader(places, disk, excludes=[unwanted], verbatim=convention == "codex"), convention)
        search.launch()
        return search

    cache = CachedSearch(search_at_launch)
    return (
        file_section("rules", cache.at_launch, scope="project", priority=PRIORITIES["rules"]),
        file_section("path_rules", cache.after, scope="conversation", priority=PRIORITIES["path_rules"]),
    )


@dataclass(eq=False)
class _Search:
    """A search of the folders that may hold instruction files, lowest precedence first."""

    loader: Loader
    convention: Convention
    waiting: list[PathRule] = field(default_factory=list)
    hidden: dict[Source, Path] = field(default_factory=dict)  #: Unread AGENTS.md files, and the file that hides each.
    stances: dict[Path, Stance | None] = field(default_factory=dict)  #: By folder, as far as they were needed.
    visited: dict[Path, None] = field(default_factory=dict)  #: The folders that touched paths have led to, in order.
    content: dict[str, str] | None = None
    is_launch: bool = True

    def launch(self) -> None:
        """Load the files that apply before any path is touched."""
        if self.convention == "codex":
            codex.load_launch_files(self.loader)
        else:
            self.loader.excludes += configured_excludes(self.loader)
            self._load_launch_files()
        self.content = self.loader.parts or None

    def after(self, touched: tuple[str, ...], disk: Disk) -> _Search:
        """Return a search that has also visited these paths. Taken in order, a further one only adds to the result."""
        loader = self.loader.continued(disk)
        if not self.is_launch:
            loader.parts = dict(self.loader.parts)
        search = _Search(
            loader,
            self.convention,
            waiting=list(self.waiting),
            hidden=dict(self.hidden),
            stances=dict(self.stances),
            visited=dict(self.visited),
            is_launch=False,
        )
        for path in absolute_paths(touched, loader.places.root):
            search._visit(path)
        # The budget cuts from the front, so the files nearest to the work go last.
        search.content = {part: loader.parts[part] for part in sorted(loader.parts, key=_depth)} or None
        return search

    def report(self) -> LoadReport:
        """Report what was met, and the files that stand where they are not read."""
        # Waiting rules are loaded on trial, so that a broken import shows before the rule is needed.
        trial = self.loader.continued(Disk())
        for rule in self.waiting:
            trial.add(rule.source, rule.document)
        for source, rival in self.hidden.items():
            _warn_if_lost(source, rival, trial)
        known_to_trial = set(trial.files)
        for folder in (*folders_from_repository_root(trial.places.root), *self.visited):
            self._note_unread_files(folder, trial)
        unread = {name: file for name, file in trial.files.items() if name not in known_to_trial}
        return LoadReport(tuple((self.loader.files | unread).values()), tuple(trial.problems))

    def _load_launch_files(self) -> None:
        places = self.loader.places
        self._load_file(Source(places.system / CLAUDE_MD, "managed", None, managed=True))
        add_managed_text(self.loader)
        self._load_rules(Source(places.system / CLAUDE_RULES, "managed rule", None, managed=True), base=places.root)
        if self.convention == "managed-only":
            return
        self._load_file(Source(places.claude_home / CLAUDE_MD, "user", None))
        self._load_rules(Source(places.claude_home / "rules", "user rule", None), base=places.root)
        for folder in reversed(places.root.parents):
            self._load_folder(Source(folder, "ancestor", boundary=folder))
        self._load_folder(Source(places.root, "project", boundary=places.root))

    def _visit(self, path: Path) -> None:
        """Load the files of the folders on the way to a touched path, and the rules that waited for it."""
        places = self.loader.places
        for folder in new_folders(path, places.root, self.visited, self.loader.disk):
            self.visited[folder] = None
            reason = "nested" if folder == path else f"on the way to {places.show(path)}"
            source = Source(folder, reason, boundary=places.root, nested_in=folder)
            if self.convention == "codex":
                codex.load_folder(self.loader, source)
            elif self.convention != "managed-only":
                self._load_folder(source)
        self._load_waiting_rules(path)

    def _load_folder(self, folder: Source) -> None:
        for source in self._files_named(CLAUDE_MD, folder):
            self._load_file(source)
        for source in self._files_named(AGENTS_MD, folder):
            self._load_agents_md(source, folder)
        if folder.path != self.loader.places.home:
            rules = replace(folder, path=folder.path / CLAUDE_RULES, reason=f"rule, {folder.reason}")
            self._load_rules(rules, base=folder.path)
        self._load_file(replace(folder, path=folder.path / CLAUDE_LOCAL_MD, reason=f"local, {folder.reason}"))

    def _files_named(self, name: str, folder: Source) -> list[Source]:
        """Find the files of this name in a folder and in its `.claude`, except in `~/.claude`, which is the user's."""
        paths = [folder.path / name]
        if folder.path != self.loader.places.home:
            paths.append(self.loader.follow(folder.path / ".claude", folder.boundary) / name)
        return [replace(folder, path=path) for path in paths if self.loader.disk.is_named(path)]

    def _load_file(self, source: Source) -> None:
        loader = self.loader
        if not loader.disk.is_named(source.path):
            return
        if loader.loaded_as(source):
            loader.add(source)  # at most a reference to it
        elif document := loader.open(source):
            report_dropped_fields(source.path, document, loader)
            loader.add(source, document)

    def _load_agents_md(self, source: Source, folder: Source) -> None:
        loader = self.loader
        if self.convention == "claude-md":
            loader.note_unread(replace(source, reason="the convention is claude-md"))
        elif loader.loaded_as(source):
            self._load_file(source)
        elif rival := self._file_that_hides_agents_md(folder):
            reason = f"{loader.places.show(rival)} exists; the convention claude-md-and-agents-md reads both"
            loader.note(source.path, "skipped", reason)
            self.hidden[source] = rival
        else:
            self._load_file(source)

    def _file_that_hides_agents_md(self, folder: Source) -> Path | None:
        """Let the folder's own CLAUDE.md files decide, or else the nearest of those that are read at launch."""
        if self.convention != "claude-md-or-agents-md":
            return None
        root = self.loader.places.root
        launch_folders = [replace(folder, path=each, boundary=each) for each in (root, *root.parents)]
        for each in (folder, *launch_folders):
            if stance := self._stance(each):
                return stance.hidden_by
        return None

    def _stance(self, folder: Source) -> Stance | None:
        if folder.path not in self.stances:
            claude_files = self._files_named(CLAUDE_MD, folder)
            local = folder.path / CLAUDE_LOCAL_MD
            if self.loader.disk.is_named(local):
                claude_files.append(replace(folder, path=local))
            self.stances[folder.path] = stance_of(claude_files, self._files_named(AGENTS_MD, folder), self.loader)
        return self.stances[folder.path]

    def _load_rules(self, folder: Source, *, base: Path) -> None:
        """Load the rules below a folder, or let them wait for paths, which are then relative to `base`."""
        loader = self.loader
        for path in loader.markdown_files(folder.path, folder.boundary):
            source = replace(folder, path=path)
            document = loader.open(source)
            if document is None:
                continue
            globs = rule_scope(path, document, loader)
            if globs is None:
                loader.add(source, document)
            elif not loader.skip_if_loaded(source):
                self.waiting.append(PathRule(source, document, base, globs))
                loader.note(path, "waiting", f"for a path that matches {', '.join(globs.patterns)}")

    def _load_waiting_rules(self, path: Path) -> None:
        name_from = {base: path.relative_to(base).as_posix() for base in path.parents}
        still_waiting = []
        for rule in self.waiting:
            if rule.base in name_from and rule.globs.match(name_from[rule.base]):
                self.loader.add(replace(rule.source, reason=f"matches {self.loader.places.show(path)}"), rule.document)
            else:
                still_waiting.append(rule)
        self.waiting = still_waiting

    def _note_unread_files(self, folder: Path, loader: Loader) -> None:
        boundary = loader.places.root if folder in self.visited else folder
        scratch = Ledger(loader.places, loader.disk)
        for unread in instruction_files_in(folder, boundary, self.convention, scratch):
            source = Source(unread.path, unread.reason, boundary)
            loader.note_unread(source)
            # Below the root, a file such as docs/agents.md is more often a page of a manual than a slip.
            if unread.intended_name and folder == loader.places.root and not loader.loaded_as(source):
                loader.complain(unread.path, f"not read: rename it to {unread.intended_name}", severity="warning")


def _warn_if_lost(agents_md: Source, rival: Path, loader: Loader) -> None:
    """Warn of a hidden AGENTS.md, unless it is excluded, repeats what is loaded, or only points to CLAUDE.md."""
    trial = loader.continued(loader.disk)
    trial.add(agents_md)
    if all(points_to(CLAUDE_MD, text) for text in trial.parts.values()):
        return
    message = (
        f"not read, because of {loader.places.show(rival)}; import AGENTS.md there with @, "
        "or choose the convention claude-md-and-agents-md or claude-md"
    )
    loader.complain(agents_md.path, message, severity="warning")


def _depth(part: str) -> int:
    """Count the folders between the project's root and the one that a part applies to, or give -1 outside it."""
    is_absolute = bool(PureWindowsPath(part).anchor)  # this knows both / and C:/
    if is_absolute or part.startswith(("~/", "../")):
        return -1
    folder, _, _ = part.partition(".claude/")
    return folder.count("/")
