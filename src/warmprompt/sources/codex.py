"""Codex's rules for instruction files: one file in each folder, within a limit of size for all."""

from __future__ import annotations

from dataclasses import replace

from ..section import Problem
from .conventions import AGENTS_MD, AGENTS_OVERRIDE_MD
from .disk import folders_from_repository_root
from .loader import Loader, Source

MAX_BYTES = 32 * 1024


def load_launch_files(loader: Loader) -> None:
    """Load the user's file, then one from each folder from the repository's root down to the working directory."""
    load_folder(loader, Source(loader.places.codex_home, "user", None))
    users_parts = set(loader.parts)
    for folder in folders_from_repository_root(loader.places.root):
        load_folder(loader, Source(folder, "project", folder))
    room = MAX_BYTES
    for part in reversed(list(loader.parts)):  # the nearest file is served first
        if part in users_parts:
            continue
        size = len(loader.parts[part].encode())
        if size > room:
            _cut(loader, part, room)
        room = max(0, room - size)


def load_folder(loader: Loader, folder: Source) -> None:
    """Load a folder's AGENTS.override.md, or its AGENTS.md if that is missing or empty."""
    chosen = None
    for name in (AGENTS_OVERRIDE_MD, AGENTS_MD):
        source = replace(folder, path=folder.path / name)
        if not loader.disk.is_named(source.path):
            continue
        if chosen:
            loader.note(source.path, "skipped", f"{chosen} is read instead")
        elif loader.loaded_as(source):
            loader.add(source)  # at most a reference to it
            chosen = name
        elif document := loader.open(source):
            loader.add(source, document)
            if document.body.strip():
                chosen = name


def _cut(loader: Loader, part: str, room: int) -> None:
    """Shorten a part to the whole lines that fit in `room` bytes, and tell both the model and the user."""
    data = loader.parts[part].encode()
    kept = data[:room].rpartition(b"\n")[0]
    reason = f"{len(data) - len(kept)} of {len(data)} bytes are over the limit of 32 KiB for all files"
    loader.parts[part] = f"{kept.decode()}\n[Cut: {reason}. Read {part} for the rest.]".lstrip("\n")
    loader.files[part] = replace(loader.files[part], status="cut", reason=reason)
    problem = Problem(f"cut: {reason}", path=part, line=kept.count(b"\n") + 1, severity="warning")
    loader.problems[problem] = None
