"""Reading a project's files safely, and noticing from their status alone that they changed."""

from __future__ import annotations

import os
import re
import stat
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from ..errors import PromptError

StrPath: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")

MAX_FILE_BYTES = 4 * 1024 * 1024
#: File times tick coarsely, so a file that was written this recently can change again and keep its stamp.
SETTLE_NS = 50_000_000
MANAGED_FOLDERS = {"darwin": "/Library/Application Support/ClaudeCode", "win32": r"C:\Program Files\ClaudeCode"}
#: Folders that tools fill, and that hold nothing of the project's own.
CLUTTER = {".git", ".DS_Store", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".venv", "__pycache__", "node_modules"}
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class UnreadableError(Exception):
    """A file is not read. The message is the reason."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


class OutsideError(UnreadableError):
    """A project's file leads out of the project."""


def real(path: StrPath) -> Path:
    """Resolve a path's links. Unlike `Path.resolve`, this survives a loop of links."""
    return Path(os.path.realpath(path))


def as_strings(values: Iterable[StrPath] | StrPath) -> tuple[str, ...]:
    """Turn one text or path, or several, into a tuple of strings."""
    if isinstance(values, str | os.PathLike):
        return (os.fspath(values),)
    return tuple(os.fspath(value) for value in values)


@dataclass(frozen=True)
class Places:
    """Where files are looked for, as real paths."""

    root: Path
    home: Path
    system: Path
    approved: tuple[Path, ...] = ()
    moved_claude_home: Path | None = None
    moved_codex_home: Path | None = None

    @classmethod
    def of(
        cls, root: StrPath, home: StrPath | None, system_dir: StrPath | None = None, approved: Iterable[StrPath] = ()
    ) -> Places:
        folder = project_folder(root)
        managed = MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code")
        system = system_dir or os.environ.get("WARMPROMPT_SYSTEM_DIR") or managed
        home_folder = real(home or Path.home())
        allowed = tuple(real(locate(path, folder, home_folder)) for path in as_strings(approved))
        places = cls(root=folder, home=home_folder, system=real(system), approved=allowed)
        if home:  # the environment speaks of this process's user, who may be another
            return places
        return replace(
            places,
            moved_claude_home=_folder_from_environment("CLAUDE_CONFIG_DIR", home_folder),
            moved_codex_home=_folder_from_environment("CODEX_HOME", home_folder),
        )

    @property
    def claude_home(self) -> Path:
        return self.moved_claude_home or self.home / ".claude"

    @property
    def codex_home(self) -> Path:
        return self.moved_codex_home or self.home / ".codex"

    def show(self, path: Path) -> str:
        """Name a path in a way that is the same in every checkout and on every platform."""
        if path.is_relative_to(self.root):
            name = path.relative_to(self.root).as_posix()
        elif path.is_relative_to(self.system):
            name = path.as_posix()
        elif self._is_named_from_home(path):
            name = f"~/{path.relative_to(self.home).as_posix()}"
        else:
            name = relative(path, self.root)
        return printable(name)

    def _is_named_from_home(self, path: Path) -> bool:
        """Whether to write `~/`. A project below the home folder names its ancestors' files with `../` instead."""
        if not path.is_relative_to(self.home):
            return False
        is_hidden = path.relative_to(self.home).as_posix().startswith(".")
        return is_hidden or not self.root.is_relative_to(self.home)

    def allows(self, path: Path, boundary: Path | None) -> bool:
        """Whether a path ends inside `boundary` or is approved. The user's own files have no boundary."""
        if boundary is None:
            return True
        target = real(path)
        return any(target.is_relative_to(allowed) for allowed in (boundary, *self.approved))

    def confine(self, path: Path, boundary: Path | None) -> None:
        """Raise `OutsideError` for a path that is not allowed."""
        if not self.allows(path, boundary):
            raise OutsideError("leads outside the project; allow its target with approved= or --approve")


def _folder_from_environment(variable: str, home: Path) -> Path | None:
    value = os.environ.get(variable)
    return real(locate(value, Path(), home)) if value else None


def folders_from_repository_root(folder: Path) -> list[Path]:
    """List the folders from the root of the git repository down to `folder`. Outside a repository, list it alone."""
    upwards = [folder, *folder.parents]
    for count, each in enumerate(upwards, 1):
        if os.path.lexists(each / ".git"):
            return list(reversed(upwards[:count]))
    return [folder]


def project_folder(root: StrPath) -> Path:
    if not Path(root).is_dir():
        raise PromptError(f"{os.fspath(root)!r} is not a folder; give the project's folder as root.")
    return real(root)


def locate(written: str, folder: Path, home: Path) -> Path:
    """Find the place that a written path means: below `home` if it starts with `~/`, else from `folder`."""
    parts = Path(written).parts
    if written.startswith("~") and parts[0] == "~":
        return home.joinpath(*parts[1:])
    return folder / written


def relative(path: Path, folder: Path) -> str:
    """Write a path relative to a folder, or in full if it is on another Windows drive."""
    if path.anchor != folder.anchor:
        return path.as_posix()
    return Path(os.path.relpath(path, folder)).as_posix()


def printable(text: str) -> str:
    """Put text on one line. Control characters and stray bytes are spelled out, so that two names never become one."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


class _Stamp(NamedTuple):
    """The parts of a file's status that change when the file does."""

    mode: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int  #: On Windows, this is when the file was created.


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return _Stamp(status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Disk:
    """One pass over the disk. It remembers every path that it asked about, the absent ones too."""

    def __init__(self) -> None:
        self._stamps: dict[Path, _Stamp | None] = {}
        self._folders: dict[Path, bool] = {}
        self._started = time.time_ns()

    def unchanged(self) -> bool:
        """Whether every question of this pass would get the same answer now."""
        for path, was_folder in self._folders.items():
            if os.path.isdir(path) != was_folder:  # noqa: PTH112
                return False
        for path, seen in self._stamps.items():
            if _stamp(path) != seen:
                return False
            if seen and self._was_just_written(seen):
                return False
        return True

    def _was_just_written(self, seen: _Stamp) -> bool:
        age = min(abs(self._started - seen.modified_ns), abs(self._started - seen.changed_ns))
        return age < SETTLE_NS

    def _status(self, path: Path) -> _Stamp | None:
        if path not in self._stamps:
            self._stamps[path] = _stamp(path)
        return self._stamps[path]

    def _mode(self, path: Path) -> int:
        """Return the path's type and permissions, or 0 if nothing is there."""
        status = self._status(path)
        return status.mode if status else 0

    def is_folder(self, path: Path) -> bool:
        """Whether a folder is there. Only the answer is remembered, so a write inside it counts as no change."""
        if path not in self._folders:
            self._folders[path] = os.path.isdir(path)  # noqa: PTH112
        return self._folders[path]

    def is_file(self, path: Path) -> bool:
        """Whether something other than a folder is there."""
        mode = self._mode(path)
        return mode != 0 and not stat.S_ISDIR(mode)

    def is_named(self, path: Path) -> bool:
        """Whether the name is taken, if only by a broken link."""
        return bool(self._mode(path)) or os.path.lexists(path)

    def size(self, path: Path) -> int:
        status = self._status(path)
        return status.size if status else 0

    def is_same_file(self, first: Path, second: Path) -> bool:
        return self.is_file(first) and self._status(first) == self._status(second)

    def entries(self, folder: Path) -> list[Path]:
        if not stat.S_ISDIR(self._mode(folder)):
            return []
        try:
            return sorted(folder.iterdir(), key=lambda path: path.name)
        except OSError as error:
            raise UnreadableError(f"cannot be listed: {error.strerror}") from None

    def read(self, path: Path) -> str:
        """Return a file's text, with no BOM and with plain line ends, or raise `UnreadableError`."""
        mode = self._mode(path)
        if not mode:
            raise UnreadableError("a broken link" if os.path.lexists(path) else "no such file")
        if not stat.S_ISREG(mode):
            raise UnreadableError("a folder, pipe or device, not a regular file")
        try:
            with path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
            if len(data) > MAX_FILE_BYTES:
                raise UnreadableError("larger than 4 MiB")
            if b"\0" in data:
                raise UnreadableError("binary, or UTF-16; save text as UTF-8")
            return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UnreadableError("not UTF-8; save it as UTF-8", line) from None
        except OSError as error:
            raise UnreadableError(f"cannot be read: {error.strerror}") from None


class Fresh(Generic[T]):
    """Keeps what was computed from files until one of them changes. Results are shared, so never change one."""

    def __init__(self, size: int = 1) -> None:
        self._kept: dict[Hashable, tuple[Disk, T]] = {}
        self._size = size
        self._lock = threading.Lock()

    def get(self, compute: Callable[[Disk], T], key: Hashable = None) -> T:
        """Return the result that is kept under `key`, computing it first if there is none or its files changed."""
        disk, result = self._current(key) or self._computed(compute)
        with self._lock:
            self._kept.pop(key, None)  # put it last, since the first is evicted
            self._kept[key] = disk, result
            if len(self._kept) > self._size:
                least_recent = next(iter(self._kept))
                del self._kept[least_recent]
        return result

    def _current(self, key: Hashable) -> tuple[Disk, T] | None:
        kept = self._kept.get(key)
        if kept is None:
            return None
        disk, _ = kept
        return kept if disk.unchanged() else None

    def _computed(self, compute: Callable[[Disk], T]) -> tuple[Disk, T]:
        disk = Disk()
        return disk, compute(disk)
