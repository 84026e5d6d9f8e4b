"""The listing of skills, from the frontmatter of each `SKILL.md`."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import PromptError
from ..section import FileSection
from ..tokens import estimate
from .disk import Disk, Fresh, Places, StrPath, printable
from .frontmatter import split_frontmatter
from .ledger import Ledger, file_section
from .priorities import PRIORITIES

DEFAULT_WINDOW = 200_000
HEADING = "Skills. When one fits the task, read its file first and follow it."
#: Descriptions are cut to the longest of these lengths with which the listing fits.
DESCRIPTION_LENGTHS = (1024, 512, 256, 128, 64, 0)


@dataclass(frozen=True)
class _Skill:
    name: str
    file: str
    description: str

    def row(self, length: int) -> str:
        text = self.description if len(self.description) <= length else self.description[:length].rstrip() + "…"
        return f"- {self.name} ({self.file})" + (f": {text}" if length and text else "")


def skills(
    root: StrPath,
    *,
    home: StrPath | None = None,
    window: int = DEFAULT_WINDOW,
    share: float = 0.01,
    approved: Iterable[StrPath] = (),
) -> FileSection:
    """The skills in `~/.claude/skills` and `.claude/skills`, in at most `share` of a `window` of tokens."""
    if window <= 0 or not 0 < share <= 1:
        raise PromptError(f"window={window} and share={share}: give a number of tokens and a fraction such as 0.01.")
    places, cache = Places.of(root, home, approved=approved), Fresh[Ledger]()

    def load(disk: Disk) -> Ledger:
        ledger = Ledger(places, disk)
        found: dict[str, _Skill] = {}
        for skill in _find(ledger):
            if (first := found.setdefault(skill.name, skill)) != skill:
                reason = f"{first.file} has the same name"
                ledger.files[skill.file] = replace(ledger.files[skill.file], status="skipped", reason=reason)
        ledger.content = _listing([found[name] for name in sorted(found)], int(window * share), ledger)
        return ledger

    return file_section("skills", lambda _: cache.get(load), scope="project", priority=PRIORITIES["skills"])


def _find(ledger: Ledger) -> Iterator[_Skill]:
    places = ledger.places
    for base in dict.fromkeys((places.home, places.root)):  # of two skills with one name, the user's wins
        boundary = None if base == places.home else base
        for folder in ledger.entries(base / ".claude/skills", boundary):
            names = filter(ledger.disk.is_named, (folder / name for name in ("SKILL.md", "skill.md", "Skill.md")))
            if (path := next(names, None)) and (skill := _read(path, boundary, ledger)):
                yield skill
            elif not path and not ledger.disk.is_folder(folder) and not ledger.disk.is_file(folder):
                ledger.note(folder, "skipped", "a broken link")


def _read(path: Path, boundary: Path | None, ledger: Ledger) -> _Skill | None:
    if (text := ledger.read(path, boundary)) is None:
        return None
    document = split_frontmatter(text)
    if document.fault:
        ledger.complain(path, *document.fault)
    elif not document.text("description"):
        ledger.complain(path, "no description: text in the frontmatter, so only the name is listed", 1, "warning")
    if document.text("disable-model-invocation").lower() in ("true", "yes", "on", "1"):
        ledger.note(path, "skipped", "disable-model-invocation is set")
        return None
    ledger.note(path, "loaded", "skill")
    description = f"{document.text('description')} {document.text('when_to_use')}".strip()
    return _Skill((document.text("name") or printable(path.parent.name))[:64], ledger.places.show(path), description)


def _listing(found: list[_Skill], tokens: int, ledger: Ledger) -> str | None:
    def text(length: int, count: int) -> str:
        more = [f"{len(found) - count} more are in .claude/skills or ~/.claude/skills."] if count < len(found) else []
        return "\n".join([HEADING, *(skill.row(length) for skill in found[:count]), *more])

    length = next((n for n in DESCRIPTION_LENGTHS if estimate(text(n, len(found))) <= tokens), 0)
    count = len(found)
    if estimate(text(length, count)) > tokens:
        count = bisect_right(range(1, count), tokens, key=lambda n: estimate(text(0, n)))
    for number, skill in enumerate(found):
        if number >= count or len(skill.description) > length:
            what = "left out" if number >= count else f"description cut to {length} characters"
            reason = f"{what}, in a listing of at most {tokens} tokens"
            ledger.files[skill.file] = replace(ledger.files[skill.file], status="cut", reason=reason)
    return text(length, count) if count else None
