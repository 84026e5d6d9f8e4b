"""Tells a CLAUDE.md that takes the place of AGENTS.md from one that only points to it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .conventions import AGENTS_MD
from .loader import Loader, Source

#: A text that names another file counts as a pointer to it up to this length, in whatever language it is written.
MAX_POINTER_LENGTH = 1000
_NAME = r"(?<![A-Za-z_-]){name}"
_REJECTION = r"(?:(?<!not )(?<!n't )(?<!never )ignore|(?:not|n't|never) (?:read|load|use|follow))\W+(?:the\W+)?{name}"


@dataclass(frozen=True)
class Stance:
    """What a folder's CLAUDE.md files mean for AGENTS.md files."""

    hidden_by: Path | None  #: The file that keeps them unread, or None if they are read.


def stance_of(claude_files: Sequence[Source], agents_files: Sequence[Source], loader: Loader) -> Stance | None:
    """Judge the files of one folder, by loading them on trial. None means that its CLAUDE.md files have no say."""
    trial = Loader(loader.places, loader.disk, excludes=loader.excludes)
    for source in claude_files:
        trial.add(source)
    with_text = [source.path for source in claude_files if loader.places.show(source.path) in trial.parts]
    if not with_text:
        return None
    if _takes_in_agents_md(trial, claude_files):
        return Stance(hidden_by=None)
    if any(points_to(AGENTS_MD, text) for text in trial.parts.values()):
        return Stance(hidden_by=None)
    if any(_is_repeated(source, trial) for source in agents_files):
        return Stance(hidden_by=None)
    return Stance(hidden_by=with_text[0])


def points_to(name: str, text: str) -> bool:
    """Whether a text is short and names a file, other than to say that it must not be read."""
    if len(text) > MAX_POINTER_LENGTH:
        return False
    is_named = re.search(_NAME.format(name=re.escape(name)), text, re.IGNORECASE)
    is_rejected = re.search(_REJECTION.format(name=re.escape(name)), text, re.IGNORECASE)
    return bool(is_named) and not is_rejected


def _takes_in_agents_md(trial: Loader, claude_files: Sequence[Source]) -> bool:
    """Whether the files import an AGENTS.md, directly or not, or are links to one."""
    imported = [PurePosixPath(name).name for name in trial.files]
    linked = [trial.identity(source.path, source.boundary).name for source in claude_files]
    return AGENTS_MD in imported or AGENTS_MD in linked


def _is_repeated(agents_file: Source, trial: Loader) -> bool:
    """Whether the trial holds all of this file's text already, as with a copy or two links to a third file."""
    later = trial.continued(trial.disk)
    later.add(agents_file)
    has_text = later.loaded_as(agents_file) and trial.read(agents_file.path, agents_file.boundary)
    return bool(has_text) and not later.parts
