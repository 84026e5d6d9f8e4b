"""Finds and reads the `SKILL.md` files below one skills folder."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .conventions import SKILL_MD
from .disk import CLUTTER, UnreadableError, printable
from .frontmatter import split_frontmatter
from .ledger import Ledger, Listing
from .loader import Loader, Source

MAX_NAME_LENGTH = 64
#: Folders in which a skill keeps its material. A SKILL.md in one of them is a sample, not a skill.
_MATERIAL = {"assets", "examples", "references", "scripts", "templates"}
_SKILL_SUFFIXES = (".md", ".mdc", ".mdx", ".markdown", ".txt", ".yaml", ".yml", ".skill", ".zip")
_EXPLICIT_ONLY = re.compile(r"^[^#\n]*\ballow_implicit_invocation:\s*false\b", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Skill:
    name: str
    description: str
    path: Path  #: Where it was found.
    file: str  #: What the model must read, which is another file if `path` is a link that was checked out as text.
    skills_folder: Path


def skill_files(top: Source, ledger: Ledger) -> Iterator[Path]:
    """Yield each SKILL.md below a skills folder, at any depth. Record files that look like skills and are not."""
    skill_folders: set[Path] = set()
    hidden_folders: set[Path] = set()
    for listing in ledger.walk(top.path, top.boundary):
        found = [path for path in listing.files if path.name.lower() == SKILL_MD.lower()]
        if found and listing.folder != top.path:
            skill_folders.add(listing.folder)
        is_in_skill = not skill_folders.isdisjoint([listing.folder, *listing.folder.parents])
        if is_in_skill:
            _leave_out_material(listing, ledger)
        else:
            for path in listing.files:
                if path not in found:
                    _record_loose_file(path, top.boundary, ledger)
        hidden_folders.update(folder for folder in listing.subfolders if folder.name.startswith("."))
        for path in found:
            if path != found[0]:
                ledger.note(path, "skipped", f"{found[0].name} is read instead")
            elif hidden_folders.isdisjoint(listing.folder.parents):
                yield path
            else:
                ledger.note(path, "skipped", "in a hidden category folder")


def _leave_out_material(listing: Listing, ledger: Ledger) -> None:
    """Inside a skill, search on only in the plain folders, which may hold further skills."""
    listing.subfolders[:] = [
        folder
        for folder in listing.subfolders
        if folder.name not in _MATERIAL | CLUTTER and not folder.name.startswith(".") and ledger.disk.is_folder(folder)
    ]


def _record_loose_file(path: Path, boundary: Path | None, ledger: Ledger) -> None:
    """Record a file that belongs to no skill, with a warning if it was probably meant as one."""
    if ledger.skip_if_broken_link(path) or path.suffix.lower() not in _SKILL_SUFFIXES:
        return
    ledger.note(path, "skipped", f"a skill is a folder with a {SKILL_MD}")
    if path.name.lower().partition(".")[0] == "skill":
        ledger.complain(path, f"not listed: rename it to {SKILL_MD}", severity="warning")
    elif _has_description(path, boundary, ledger):
        ledger.complain(path, f"not listed: make it the {SKILL_MD} of a folder of its own", severity="warning")


def _has_description(path: Path, boundary: Path | None, ledger: Ledger) -> bool:
    try:
        text = ledger.text_of(path, boundary)
    except UnreadableError:
        return False
    return bool(split_frontmatter(text).text("description"))


def read_skill(path: Path, top: Source, loader: Loader, *, is_codex: bool) -> Skill | None:
    """Read a skill's frontmatter, or record why the model is not told of the skill and return None."""
    source = replace(top, path=path)
    if loader.skip_if_loaded(source):
        return None
    document = loader.open(source)
    if document is None:
        return None
    loader.remember(source)
    if document.text("disable-model-invocation").lower() in ("true", "yes", "on", "1"):
        loader.note(path, "skipped", "disable-model-invocation is set")
        return None
    if is_codex and _is_explicit_only(source, loader):
        loader.note(path, "skipped", "allow_implicit_invocation is false in its agents/openai.yaml")
        return None
    if not document.fault and not document.text("description"):
        loader.complain(path, "no description: text in the frontmatter, so only the name is listed", 1, "warning")
    name = document.text("name") or printable(path.parent.name)
    return Skill(
        name=name[:MAX_NAME_LENGTH],
        description=f"{document.text('description')} {document.text('when_to_use')}".strip(),
        path=path,
        file=loader.places.show(loader.follow(path, top.boundary)),
        skills_folder=top.path,
    )


def _is_explicit_only(skill: Source, ledger: Ledger) -> bool:
    policy = skill.path.parent / "agents/openai.yaml"
    if not ledger.disk.is_file(policy):
        return False
    return bool(_EXPLICIT_ONLY.search(ledger.read(policy, skill.boundary) or ""))
