"""What Claude Code's settings files say about instruction files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .disk import real
from .frontmatter import Frontmatter
from .globs import Globs, forward_slashes
from .loader import Loader, Source

MANAGED_SETTINGS = "managed-settings.json"


def exclusions(patterns: Iterable[str]) -> Globs:
    """Files are known by their real paths, so the links in an absolute pattern's plain start are resolved."""

    def spellings(pattern: str) -> Iterator[str]:
        yield pattern
        parts = re.fullmatch(r"(!?)([^*?[{\0]*)(/.*)", forward_slashes(pattern))
        if parts and (start := Path(parts[2])).is_absolute() and real(start) != start:
            yield parts[1] + real(start).as_posix() + parts[3]

    return Globs.of(spelling for pattern in patterns for spelling in spellings(pattern))


def configured_excludes(loader: Loader) -> Iterator[Globs]:
    """Each file's list stands alone, so that a project's `!pattern` cannot undo what the user excludes."""
    places = loader.places
    layers = {places.root / ".claude" / name: places.root for name in ("settings.json", "settings.local.json")}
    own = dict.fromkeys((places.system / MANAGED_SETTINGS, places.home / ".claude/settings.json"))
    for path, boundary in (layers | own).items():
        if found := _setting(loader, path, boundary, "claudeMdExcludes"):
            patterns, line = found
            if isinstance(patterns, list) and all(isinstance(pattern, str) for pattern in patterns):
                yield (globs := exclusions(patterns))
                for fault in globs.faults:
                    loader.complain(path, fault, line)
            else:
                loader.complain(path, "claudeMdExcludes must be a list of globs", line)


def add_managed_text(loader: Loader) -> None:
    """An organisation may give its instructions as the `claudeMd` setting."""
    path = loader.places.system / MANAGED_SETTINGS
    if found := _setting(loader, path, None, "claudeMd"):
        text, line = found
        if isinstance(text, str):
            loader.add(Source(path, "managed, its claudeMd", None, managed=True), Frontmatter(text))
        else:
            loader.complain(path, "claudeMd must be text", line)


def _setting(loader: Loader, path: Path, boundary: Path | None, key: str) -> tuple[object, int] | None:
    """A key's value and line. A fault in a file that does not name the key is not ours to report."""
    text = loader.read(path, boundary) if loader.disk.is_file(path) else None
    before, named, _ = (text or "").partition(f'"{key}"')
    if not text or not named:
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
