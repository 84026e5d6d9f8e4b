"""Telling an `@path` import from a handle or a package name, and finding its file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from .disk import Disk, Places, locate, real

# A path may end before punctuation or CJK text, but not inside a name such as README.old.md or a/b.
_END = re.compile(r"$|(?<=\w)(?=[^\w/\\.-]|[._-]+(?![^\W_]))|(?<=[A-Za-z0-9])(?=\.?[\u0e00-\u0eff\u2e80-\uffef])")
_SURELY_A_FILE = re.compile(
    r"(?:\.\.?|~)/.*\w|[^(){}\[\]$]*\w\.(?:md|mdx|mdc|markdown|txt|rst|json|ya?ml|toml)", re.IGNORECASE
)
_PACKAGE_FILE = re.compile(r"([a-z\d][a-z\d-]*)/[a-z\d][\w.-]*/.+\.json")
_MAX_ENDINGS = 8
_MAX_NEIGHBOURS = 1000


def spellings(mention: str) -> list[str]:
    """List the paths that the word after an `@` may stand for, the shortest first."""
    word = mention.replace("\\ ", " ")
    ends = islice(_END.finditer(word), _MAX_ENDINGS)
    return [word[: end.start()].replace("\\", "/") for end in ends]


def find_import(mention: str, folders: Sequence[Path], home: Path, disk: Disk) -> tuple[str, Path] | None:
    """Return an import's path as written and its file, which may be missing; or None if the word is just text."""
    written = [path for path in spellings(mention) if not path.startswith("//")]  # on Windows, that is a server
    for path in reversed(written):
        for folder in folders:
            if disk.is_file(file := locate(path, folder, home)):
                return path, real(file.parent) / file.name
    for path in filter(_SURELY_A_FILE.fullmatch, written):
        file = locate(path, folders[0], home)
        if not disk.is_folder(file):
            return path, real(file.parent) / file.name
    return None


def may_be_package(written: str, folder: Path, disk: Disk) -> bool:
    """Whether a path that names no file reads like `@tsconfig/node20/tsconfig.json`, a file of an npm package."""
    scoped = _PACKAGE_FILE.fullmatch(written)
    return bool(scoped and not disk.is_folder(folder / scoped[1]))


def likely_target(written: str, missing: Path, places: Places, disk: Disk, known: Mapping[str, Path]) -> Path | None:
    """Guess the file that a broken import means.

    That is the same path from a folder above, a similar name beside it, or the `known` file of that name.
    """
    above = [folder for folder in missing.parents if folder.is_relative_to(places.root)]
    tail = re.sub(r"^(?:\.{0,2}/)+", "", written)
    for folder in [*above, places.root]:
        if disk.is_file(folder / tail):
            return folder / tail
    names = {name.lower(): name for name in sorted(_neighbours(missing))}
    close = get_close_matches(missing.name.lower(), names, n=1, cutoff=0.85)
    if close:
        return missing.with_name(names[close[0]])
    return known.get(written)  # a bare name only: every folder may have its README.md or CLAUDE.md


def _neighbours(file: Path) -> Iterator[str]:
    with suppress(OSError), os.scandir(file.parent) as entries:
        yield from (entry.name for entry in islice(entries, _MAX_NEIGHBOURS) if entry.name != file.name)
