"""The listings of skills: those known at launch, and those of the folders that the agent works in."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import PromptError
from ..section import Content, FileSection, LoadReport
from ..tokens import estimate
from .conventions import CLAUDE_SKILLS, CODEX_SKILLS, SKILL_MD, Convention, check_convention
from .disk import Disk, Places, StrPath, folders_from_repository_root
from .ledger import Ledger, file_section
from .loader import Loader, Source
from .priorities import PRIORITIES
from .settings import checked_exclusions
from .skill_files import Skill, read_skill, skill_files
from .touched import CachedSearch, absolute_paths, new_folders

DEFAULT_WINDOW = 200_000
DEFAULT_SHARE = 0.01
HOW_TO_USE = "When one fits the task, read its file first and follow it."
#: Descriptions are cut to the longest of these lengths with which the listing fits.
DESCRIPTION_LENGTHS = (1024, 512, 256, 128, 64, 0)


def skill_listings(
    root: StrPath,
    *,
    home: StrPath | None = None,
    system_dir: StrPath | None = None,
    convention: Convention = "claude-md-or-agents-md",
    window: int = DEFAULT_WINDOW,
    share: float = DEFAULT_SHARE,
    excludes: Iterable[str] = (),
    approved: Iterable[StrPath] = (),
) -> tuple[FileSection, FileSection]:
    """The sections `skills` (known at launch) and `path_skills` (those of the folders that touched paths lead to).

    Args:
        root: The agent's working directory.
        home: The user's home folder.
        system_dir: The managed folder. The default is $WARMPROMPT_SYSTEM_DIR, else the platform's.
        convention: With `codex`, `.agents/skills` and `.codex/skills` are read as well as `.claude/skills`.
        window: The model's window, in tokens.
        share: The part of the window that one listing may take.
        excludes: Globs of skills to leave out, absolute or relative to `root`.
        approved: Files and folders outside the project that its skills may link to.
    """
    check_convention(convention)
    if window <= 0 or not 0 < share <= 1:
        raise PromptError(f"window={window} and share={share}: give a number of tokens and a fraction such as 0.01.")
    unwanted = checked_exclusions(excludes)
    places = Places.of(root, home, system_dir, approved)

    def search_at_launch(disk: Disk) -> _Search:
        loader = Loader(places, disk, excludes=[unwanted])
        search = _Search(loader, is_codex=convention == "codex", tokens=int(window * share))
        search.launch()
        return search

    cache = CachedSearch(search_at_launch)
    return (
        file_section("skills", cache.at_launch, scope="project", priority=PRIORITIES["skills"]),
        file_section("path_skills", cache.after, scope="conversation", priority=PRIORITIES["path_skills"]),
    )


def skills(
    root: StrPath,
    *,
    home: StrPath | None = None,
    convention: Convention = "claude-md-or-agents-md",
    window: int = DEFAULT_WINDOW,
    share: float = DEFAULT_SHARE,
    approved: Iterable[StrPath] = (),
) -> FileSection:
    """The skills known at launch, for an agent that touches no paths: the first section of `skill_listings`."""
    at_launch, _ = skill_listings(root, home=home, convention=convention, window=window, share=share, approved=approved)
    return at_launch


@dataclass(eq=False)
class _Search:
    """A search of the folders that may hold skills."""

    loader: Loader
    is_codex: bool
    tokens: int  #: The most that one listing may take.
    visited: dict[Path, None] = field(default_factory=dict)  #: The folders that touched paths have led to, in order.
    content: Content = None

    def launch(self) -> None:
        """List the managed skills, the user's, and the project's from the working directory up to its repository."""
        folders = {source.path: source for source in self._own_folders()}
        for base in reversed(folders_from_repository_root(self.loader.places.root)):
            for source in self._folders_in(base, boundary=base):
                folders.setdefault(source.path, source)
        self.content = self._list(folders.values(), heading="Skills.", reason="skill")

    def after(self, touched: tuple[str, ...], disk: Disk) -> _Search:
        """List each touched folder's skills in a part of its own, so that a further path changes no earlier text."""
        search = replace(self, loader=self.loader.continued(disk), visited=dict(self.visited))
        places = self.loader.places
        parts = dict(self.content) if isinstance(self.content, dict) else {}
        for path in absolute_paths(touched, places.root):
            for folder in new_folders(path, places.root, search.visited, disk):
                search.visited[folder] = None
                part = f"{places.show(folder)}/"
                folders = search._folders_in(folder, boundary=places.root)
                heading = f"Skills for work in {part}."
                if text := search._list(folders, heading=heading, reason="nested skill", part=part):
                    parts[part] = text
        search.content = parts or None
        return search

    def report(self) -> LoadReport:
        """Report what was met, and the skills that stand where they are not read."""
        report = self.loader.continued(Disk())
        scratch = Ledger(report.places, report.disk)  # a fault in a folder that is not read is no problem
        for folder in self._unread_folders():
            for path in skill_files(folder, scratch):
                report.note_unread(replace(folder, path=path))
        for name, file in scratch.files.items():
            report.files.setdefault(name, file)
        root = report.places.root
        for base in (root, *self.visited):
            for path in scratch.entries(base, root):
                if path.name.lower() == SKILL_MD.lower():
                    report.note_unread(Source(path, "not where skills are looked for", root))
        return report.report()

    def _own_folders(self) -> list[Source]:
        """The skills folders of the organisation and of the user, which may link to anywhere."""
        places = self.loader.places
        users = Source(places.claude_home / "skills", "user", None)
        if self.is_codex:
            return [*self._users_codex_folders(), users]
        return [Source(places.system / CLAUDE_SKILLS, "managed", None, managed=True), users]

    def _users_codex_folders(self) -> list[Source]:
        places = self.loader.places
        return [Source(path, "user", None) for path in (places.home / ".agents/skills", places.codex_home / "skills")]

    def _folders_in(self, base: Path, *, boundary: Path) -> list[Source]:
        names = (*CODEX_SKILLS, CLAUDE_SKILLS) if self.is_codex else (CLAUDE_SKILLS,)
        return [Source(base / name, "project", boundary) for name in names]

    def _list(self, folders: Iterable[Source], *, heading: str, reason: str, part: str | None = None) -> str | None:
        """Write the listing of these folders' skills. Of two folders that have one name, the earlier wins."""
        loader = self.loader
        listed = []
        first_by_name: dict[str, Skill] = {}
        for folder in folders:
            for path in skill_files(folder, loader):
                skill = read_skill(path, folder, loader, is_codex=self.is_codex)
                if skill is None:
                    continue
                first = first_by_name.setdefault(skill.name, skill)
                if first.skills_folder == skill.skills_folder:
                    loader.note(path, "loaded", reason, part)
                    listed.append(skill)
                else:
                    loader.note(path, "skipped", f"{first.file} has the same name")
        if not listed:
            return None
        listed.sort(key=lambda skill: (skill.name, skill.file))
        return _fitted_listing(f"{heading} {HOW_TO_USE}", listed, self.tokens, loader)

    def _unread_folders(self) -> Iterator[Source]:
        """Yield the skills folders near the work that are not read, each with the reason."""
        root = self.loader.places.root
        in_repository = folders_from_repository_root(root)
        if not self.is_codex:
            reason = "only the codex convention reads this folder"
            for source in self._users_codex_folders():
                yield replace(source, reason=reason)
            for base in (*in_repository, *self.visited):
                boundary = root if base in self.visited else base
                for name in CODEX_SKILLS:
                    yield Source(base / name, reason, boundary)
        own = {source.path for source in (*self._own_folders(), *self._users_codex_folders())}
        for base in in_repository[0].parents:
            for source in self._folders_in(base, boundary=base):
                if source.path not in own:
                    yield replace(source, reason="above the project, and not in its git repository")


def _fitted_listing(heading: str, listed: list[Skill], tokens: int, ledger: Ledger) -> str | None:
    """Write a listing of at most `tokens`: shorten the descriptions first, then leave skills out. Record each cut."""

    def text(length: int, count: int) -> str:
        lines = [heading, *(_row(skill, length) for skill in listed[:count])]
        if left_out := listed[count:]:
            folders = sorted({skill.skills_folder for skill in left_out})
            lines.append(f"{len(left_out)} more are in {' or '.join(map(ledger.places.show, folders))}.")
        return "\n".join(lines)

    count = len(listed)
    length = next((length for length in DESCRIPTION_LENGTHS if estimate(text(length, count)) <= tokens), 0)
    if estimate(text(length, count)) > tokens:
        count = bisect_right(range(1, count), tokens, key=lambda fewer: estimate(text(0, fewer)))

    limit = f"in a listing of at most {tokens} tokens"
    for skill in listed[:count]:
        if len(skill.description) > length:
            ledger.mark_cut(skill.path, f"description cut to {length} characters, {limit}")
    for skill in listed[count:]:
        ledger.mark_cut(skill.path, f"left out, {limit}")
        ledger.complain(skill.skills_folder, f"skills are left out, {limit}; raise share=", severity="warning")
    return text(length, count) if count else None


def _row(skill: Skill, length: int) -> str:
    """Write a skill's line, with at most `length` characters of its description."""
    row = f"- {skill.name} ({skill.file})"
    if length == 0 or not skill.description:
        return row
    if len(skill.description) > length:
        return f"{row}: {skill.description[:length].rstrip()}…"
    return f"{row}: {skill.description}"
