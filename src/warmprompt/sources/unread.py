"""Finds the instruction files that a convention does not read, so that the load report can name them.

This lists whole folders, so it runs for a report only, never before a request.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .conventions import AGENTS_MD, AGENTS_OVERRIDE_MD, CLAUDE_RULES, INTENDED_NAMES, OTHER_TOOLS_RULES, Convention
from .ledger import Ledger

_IMPORT_IT = "no convention reads it; import it with @ to load it"


@dataclass(frozen=True)
class Unread:
    path: Path
    reason: str
    intended_name: str | None = None  #: Set if the file's name is probably a slip, and renaming it would load it.


def instruction_files_in(folder: Path, boundary: Path, convention: Convention, scratch: Ledger) -> Iterator[Unread]:
    """Yield all that looks like an instruction file of this folder, each with the reason to give if it was not read.

    What goes wrong in the search is recorded in `scratch`, and is no fault of the prompt.
    """
    for path in [*scratch.entries(folder, boundary), *scratch.entries(folder / ".claude", boundary)]:
        intended = INTENDED_NAMES.get(path.name.lower())
        if intended is None or scratch.disk.is_folder(path):
            continue
        if path.name == intended:
            yield Unread(path, _reason(path, convention))
        elif not scratch.disk.is_same_file(path, path.with_name(intended)):  # as it is where letter case is ignored
            would_load = _is_read(intended, convention) and not scratch.disk.is_named(path.with_name(intended))
            yield Unread(path, f"not named {intended}", intended if would_load else None)
    for path in _files_at(folder / CLAUDE_RULES, boundary, scratch):
        yield Unread(path, f"the convention is {convention}")
    for name in OTHER_TOOLS_RULES:
        for path in _files_at(folder / name, boundary, scratch):
            yield Unread(path, _IMPORT_IT)


def _is_read(name: str, convention: Convention) -> bool:
    if convention == "managed-only":
        return False
    if name == AGENTS_OVERRIDE_MD:
        return convention == "codex"
    if name == AGENTS_MD:
        return convention != "claude-md"
    return convention != "codex"


def _reason(path: Path, convention: Convention) -> str:
    if convention in ("codex", "managed-only"):
        return f"the convention is {convention}"
    if path.name == AGENTS_OVERRIDE_MD:
        return "only the codex convention reads it"
    return _IMPORT_IT


def _files_at(place: Path, boundary: Path, scratch: Ledger) -> Iterator[Path]:
    """Yield a file itself, or the files below a folder."""
    if scratch.disk.is_file(place):
        yield place
        return
    for listing in scratch.walk(place, boundary):
        yield from listing.files
