"""Follows links that were checked out as text.

Without support for symbolic links, as is usual on Windows, git writes each link as a file that holds only its target.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

from .disk import Disk, UnreadableError, real

MAX_LINK_BYTES = 260
MAX_LINKS = 8
#: Text of these forms is taken for a link even if its target is missing, so that it is reported as a broken one.
_FILE_LINK = re.compile(r"[\w./-]+\.md", re.ASCII | re.IGNORECASE)
_FOLDER_LINK = re.compile(r"\.\.?/[\w./-]+")


def follow_text_links(path: Path, disk: Disk, may_read: Callable[[Path], bool]) -> Path:
    """Return where a path leads if it, or a folder on its way, is such a link. Otherwise return it as it is."""
    followed = path
    for _ in range(MAX_LINKS):
        link = _first_file_on_the_way(followed, disk)
        if link is None or disk.size(link) > MAX_LINK_BYTES or not may_read(link):
            return followed
        target = _target(link, disk)
        if target is None:
            return followed
        followed = target / followed.relative_to(link)
    return path  # a loop


def _first_file_on_the_way(path: Path, disk: Disk) -> Path | None:
    """Return the path if it is a file, or else a file that stands where one of its folders should be."""
    for each in (path, *path.parents):
        if disk.is_folder(each):
            return None
        if disk.is_file(each):
            return each
    return None


def _target(link: Path, disk: Disk) -> Path | None:
    """Return a link's target, or None if the file is no link. A .md file leads to another, the rest to folders."""
    try:
        text = disk.read(link).strip().replace("\\", "/")
    except UnreadableError:
        return None
    if not text or "\n" in text or text.startswith("//"):  # on Windows, // names a server
        return None
    target = Path(os.path.normpath(real(link).parent / text))
    if link.suffix.lower() == ".md":
        is_link = target.suffix.lower() == ".md" and (_FILE_LINK.fullmatch(text) or disk.is_file(target))
    else:
        is_link = _FOLDER_LINK.fullmatch(text) or disk.is_folder(target)
    return target if is_link else None
