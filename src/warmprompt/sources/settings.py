"""Reads `claudeMdExcludes` and `claudeMd` from Claude Code's settings files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import PromptError
from .disk import as_strings, real
from .frontmatter import Frontmatter
from .globs import Globs, forward_slashes
from .loader import Loader, Source

MANAGED_SETTINGS = "managed-settings.json"


def checked_exclusions(excludes: Iterable[str]) -> Globs:
    """Compile the caller's `excludes`, and refuse a glob that matches nothing."""
    globs = exclusions(as_strings(excludes))
    if globs.faults:
        raise PromptError(f"In excludes, {globs.faults[0]}.")
    return globs


def exclusions(patterns: Iterable[str]) -> Globs:
    """Compile globs of files to leave out."""
    spellings = []
    for pattern in patterns:
        spellings.append(pattern)
        if resolved := _with_links_resolved(pattern):
            spellings.append(resolved)
    return Globs.of(spellings)


def _with_links_resolved(pattern: str) -> str | None:
    """Resolve the links in an absolute pattern's start, if it has any: files are known by their real paths."""
    parts = re.fullmatch(r"(!?)([^*?[{\0]*)(/.*)", forward_slashes(pattern))
    if not parts:
        return None
    negation, plain_start, rest = parts.groups()
    start = Path(plain_start)
    if not start.is_absolute() or real(start) == start:
        return None
    return negation + real(start).as_posix() + rest


def configured_excludes(loader: Loader) -> Iterator[Globs]:
    """Yield each settings file's `claudeMdExcludes`. Kept apart, a project's `!pattern` cannot undo the user's list."""
    places = loader.places
    in_project = loader.follow(places.root / ".claude", places.root)
    boundaries: dict[Path, Path | None] = {
        in_project / "settings.json": places.root,
        in_project / "settings.local.json": places.root,
        places.system / MANAGED_SETTINGS: None,
        places.claude_home / "settings.json": None,
    }
    for path, boundary in boundaries.items():
        found = _setting(loader, path, boundary, "claudeMdExcludes")
        if not found:
            continue
        patterns, line = found
        if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
            loader.complain(path, "claudeMdExcludes must be a list of globs", line)
            continue
        globs = exclusions(patterns)
        for fault in globs.faults:
            loader.complain(path, fault, line)
        yield globs


def add_managed_text(loader: Loader) -> None:
    """Load the instructions that an organisation gives as the managed `claudeMd` setting."""
    path = loader.places.system / MANAGED_SETTINGS
    if found := _setting(loader, path, None, "claudeMd"):
        text, line = found
        if isinstance(text, str):
            loader.add(Source(path, "managed, its claudeMd", None, managed=True), Frontmatter(text))
        else:
            loader.complain(path, "claudeMd must be text", line)


def _setting(loader: Loader, path: Path, boundary: Path | None, key: str) -> tuple[object, int] | None:
    """Return a key's value and line. Invalid JSON is reported only in a file that names the key."""
    if not loader.disk.is_file(path):
        return None
    text = loader.read(path, boundary) or ""
    before, named, _ = text.partition(f'"{key}"')
    if not named:
        return None
    try:
        settings = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply, or a number is too long")
        loader.complain(path, f"not valid JSON ({cause}), so {key} is ignored", getattr(error, "lineno", None))
        return None
    line = before.count("\n") + 1
    if isinstance(settings, dict) and key in settings:
        return settings[key], line
    loader.complain(path, f"{key} is ignored; it is read at the top level only", line, "warning")
    return None
