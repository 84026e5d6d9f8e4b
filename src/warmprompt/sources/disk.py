"""Reading a project's files safely, and noticing from their status alone that they changed."""

from __future__ import annotations

import os
import re
import stat
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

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
    return Path(os.path.realpath(path))  # unlike Path.resolve, this survives a loop of links


def several(values: Iterable[StrPath] | StrPath) -> tuple[str, ...]:
    """One text or path is taken for a list of one, never for a list of letters."""
    return tuple(os.fspath(value) for value in ([values] if isinstance(values, str | os.PathLike) else values))


@dataclass(frozen=True)
class Places:
    """Where files are looked for, as real paths."""

    root: Path
    home: Path
    system: Path
    approved: tuple[Path, ...] = ()

    @classmethod
    def of(
        cls, root: StrPath, home: StrPath | None, system_dir: StrPath | None = None, approved: Iterable[StrPath] = ()
    ) -> Places:
        folder = project_folder(root)
        managed = MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code")
        system = system_dir or os.environ.get("WARMPROMPT_SYSTEM_DIR") or managed
        own = real(home or Path.home())
        outside = (locate(path, folder, own) for path in several(approved))
        return cls(folder, own, real(system), tuple(map(real, outside)))

    def show(self, path: Path) -> str:
        """A name that is the same in every checkout and on every platform."""
        if path.is_relative_to(self.root):
            name = path.relative_to(self.root).as_posix()
        elif path.is_relative_to(self.system):
            name = path.as_posix()
        elif path.is_relative_to(self.home) and (
            not self.root.is_relative_to(self.home) or path.relative_to(self.home).as_posix().startswith(".")
        ):
            name = f"~/{path.relative_to(self.home).as_posix()}"
        else:
            name = relative(path, self.root)
        return printable(name)

    def confine(self, path: Path, boundary: Path | None) -> None:
        """Refuse a path that ends outside `boundary` and is not approved. The user's own files have no boundary."""
        if boundary and not any(map(real(path).is_relative_to, (boundary, *self.approved))):
            raise OutsideError("leads outside the project; allow its target with approved= or --approve")


def project_folder(root: StrPath) -> Path:
    if not Path(root).is_dir():
        raise PromptError(f"{os.fspath(root)!r} is not a folder; give the project's folder as root.")
    return real(root)


def locate(written: str, folder: Path, home: Path) -> Path:
    first, *rest = Path(written).parts or (".",)
    return home.joinpath(*rest) if first == "~" and written[0] == "~" else folder / written


def relative(path: Path, folder: Path) -> str:
    """On Windows, no relative path leads to another drive."""
    return (Path(os.path.relpath(path, folder)) if path.anchor == folder.anchor else path).as_posix()


def printable(text: str) -> str:
    """Text on one line. Control characters and stray bytes are spelled out, so that two names never become one."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Disk:
    """One pass over the disk. It remembers every path that it asked about, the absent ones too."""

    def __init__(self) -> None:
        self._stamps: dict[Path, tuple[int, ...] | None] = {}
        self._folders: dict[Path, bool] = {}
        self._started = time.time_ns()

    def unchanged(self) -> bool:
        return all(os.path.isdir(path) == was for path, was in self._folders.items()) and all(  # noqa: PTH112
            stamp(path) == seen and not (seen and self._unsettled(seen)) for path, seen in self._stamps.items()
        )

    def _unsettled(self, seen: tuple[int, ...]) -> bool:
        *_, modified, changed = seen  # on Windows, the last is when the file was created
        return min(abs(self._started - modified), abs(self._started - changed)) < SETTLE_NS

    def _mode(self, path: Path) -> int:
        if path not in self._stamps:
            self._stamps[path] = stamp(path)
        seen = self._stamps[path]
        return seen[0] if seen else 0

    def is_folder(self, path: Path) -> bool:
        """Unlike a stamp, this answer does not change with every write to the path."""
        return self._folders.setdefault(path, os.path.isdir(path))  # noqa: PTH112

    def is_file(self, path: Path) -> bool:
        """Whether something other than a folder is there."""
        return bool(mode := self._mode(path)) and not stat.S_ISDIR(mode)

    def is_named(self, path: Path) -> bool:
        """Whether the name is taken, if only by a broken link."""
        return bool(self._mode(path)) or os.path.lexists(path)

    def entries(self, folder: Path) -> list[Path]:
        if not stat.S_ISDIR(self._mode(folder)):
            return []
        try:
            return sorted(folder.iterdir(), key=lambda path: path.name)
        except OSError as error:
            raise UnreadableError(f"cannot be listed: {error.strerror}") from None

    def read(self, path: Path) -> str:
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
            raise UnreadableError(
                "not UTF-8; save it as UTF-8", error.object.count(b"\n", 0, error.start) + 1
            ) from None
        except OSError as error:
            raise UnreadableError(f"cannot be read: {error.strerror}") from None


class Fresh(Generic[T]):
    """Keeps what was computed from files until one of them changes. Results are shared, so never change one."""

    def __init__(self, size: int = 1) -> None:
        self._kept: dict[Hashable, tuple[Disk, T]] = {}
        self._size = size
        self._lock = threading.Lock()

    def get(self, compute: Callable[[Disk], T], key: Hashable = None) -> T:
        kept = self._kept.get(key)
        if not (kept and kept[0].unchanged()):
            disk = Disk()
            kept = disk, compute(disk)
        with self._lock:
            self._kept.pop(key, None)
            self._kept[key] = kept
            if len(self._kept) > self._size:
                del self._kept[next(iter(self._kept))]
        return kept[1]
