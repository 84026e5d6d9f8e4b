"""The folders that touched paths lead to, and the cache that keeps a search over them cheap."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

from .conventions import CLAUDE_RULES, CLAUDE_SKILLS, CODEX_SKILLS, INTENDED_NAMES, OTHER_TOOLS_RULES, SKILL_MD
from .disk import CLUTTER, Disk, Fresh, StrPath, project_folder, real

#: Touched paths are searched and cached in batches, so that one more costs the same late in a conversation.
_BATCH = 32
_CACHED_BATCHES = 1024


class Search(Hashable, Protocol):
    def after(self, touched: tuple[str, ...], disk: Disk) -> Self:
        """Return a new search that has also visited these paths."""


SearchT = TypeVar("SearchT", bound=Search)


class CachedSearch(Generic[SearchT]):
    """Keeps a search at launch, and its continuations over touched paths, until their files change."""

    def __init__(self, search_at_launch: Callable[[Disk], SearchT]) -> None:
        self._search_at_launch = search_at_launch
        self._launches = Fresh[SearchT]()
        self._continuations = Fresh[SearchT](_CACHED_BATCHES)

    def at_launch(self, _touched: tuple[str, ...]) -> SearchT:
        return self._launches.get(self._search_at_launch)

    def after(self, touched: tuple[str, ...]) -> SearchT:
        batches = [tuple(touched[at : at + _BATCH]) for at in range(0, len(touched), _BATCH)]
        search = self.at_launch(touched)
        for batch in batches or [()]:
            search = self._continuations.get(partial(search.after, batch), key=(search, batch))
        return search


def absolute_paths(touched: Iterable[str], root: Path) -> Iterator[Path]:
    """Yield each path as it was written and as it really is, since a rule may name either."""
    for written in touched:
        if "\0" in written:
            continue
        plain = Path(os.path.normpath(root / written))
        yield plain
        resolved = real(root / written)
        if resolved != plain:
            yield resolved


def new_folders(path: Path, root: Path, visited: Container[Path], disk: Disk) -> list[Path]:
    """List the folders below `root` on the way to a path, outermost first, less those that were visited."""
    if not path.is_relative_to(root):
        return []
    found = []
    folder = root
    for name in path.relative_to(root).parts:
        folder = folder / name
        if folder not in visited and disk.is_folder(folder):
            found.append(folder)
    return found


def nested_folders(root: StrPath) -> Iterator[str]:
    """Yield the folders of `root` that hold instruction files or skills. Nothing else here walks the repository."""
    places = (SKILL_MD, CLAUDE_RULES, CLAUDE_SKILLS, *CODEX_SKILLS, *OTHER_TOOLS_RULES, *INTENDED_NAMES)
    telltale_names = {place.partition("/")[0].lower() for place in places}
    for folder, subfolders, files in os.walk(project_folder(root)):
        if any(name.lower() in telltale_names for name in [*subfolders, *files]):
            yield folder
        left_out = set(CLUTTER)
        if Path(folder).name == ".claude":
            left_out |= {"rules", "worktrees"}  # the rules are found anyway, and a worktree is another checkout
        subfolders[:] = sorted(set(subfolders) - left_out)
