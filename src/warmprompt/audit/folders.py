"""Finds logs: in the folders where coding agents keep their transcripts, and below a folder that the user names."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from .readers import claude_code, codex, gemini_cli, opencode, pi

_LOG_NAMES = ("*.json", "*.jsonl", "*.ndjson", "*.jsonl.[0-9]*", "*.har", "*.yaml", "*.yml", "*.gz", "*.zst", "*.db")
_NOT_ENTERED = (".git", ".venv", "node_modules", "__pycache__")


@dataclass(frozen=True)
class Place:
    """A file or a folder to audit."""

    path: Path
    agent: str | None = None  #: Whose default folder this is.
    patterns: tuple[str, ...] = _LOG_NAMES  #: For paths below the folder. A `*` also matches `/`.

    def is_folder(self) -> bool:
        """Return whether it is a folder that can be seen."""
        return os.path.isdir(self.path)  # noqa: PTH112 (unlike Path.is_dir, it raises no PermissionError)

    def files(self, on_error: Callable[[OSError], object]) -> Iterator[Path]:
        """Yield the logs below this folder by name, those of a folder before those of its subfolders."""
        for folder, subfolders, names in os.walk(self.path, onerror=on_error):
            subfolders[:] = sorted(name for name in subfolders if name not in _NOT_ENTERED)
            parent = Path(folder)
            above = "".join(f"{part}/" for part in parent.relative_to(self.path).parts)
            for name in sorted(names):
                relative = f"{above}{name}".lower()
                if not name.startswith(".") and any(fnmatch(relative, pattern) for pattern in self.patterns):
                    yield parent / name


def default_places() -> list[Place]:
    """Return the folders in which agents keep transcripts, whether or not they exist. Each agent's variable counts."""
    home = Path.home()
    config = _folder("XDG_CONFIG_HOME", home / ".config")
    data = _folder("XDG_DATA_HOME", home / ".local" / "share")  # opencode uses this on every system
    claude_homes = _folders("CLAUDE_CONFIG_DIR") or [home / ".claude", config / "claude"]
    codex_homes = _folders("CODEX_HOME") or [home / ".codex"]
    pi_sessions = _folder("PI_CODING_AGENT_DIR", home / ".pi" / "agent") / "sessions"
    rollouts = ("*.jsonl", "*.jsonl.zst")
    return [
        *(Place(folder / "projects", claude_code.NAME, ("*.jsonl",)) for folder in claude_homes),
        *(Place(folder / "sessions", codex.NAME, rollouts) for folder in codex_homes),
        *(Place(folder / "archived_sessions", codex.NAME, rollouts) for folder in codex_homes),
        Place(
            _folder("GEMINI_CLI_HOME", home) / ".gemini" / "tmp", gemini_cli.NAME, ("*/chats/*.json", "*/chats/*.jsonl")
        ),
        Place(data / "opencode", opencode.NAME, ("opencode*.db", "storage/message/*.json")),
        Place(_folder("PI_CODING_AGENT_SESSION_DIR", pi_sessions), pi.NAME, ("*.jsonl",)),
    ]


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ[variable]).expanduser() if os.environ.get(variable) else default


def _folders(variable: str) -> list[Path]:
    return [Path(each.strip()).expanduser() for each in os.environ.get(variable, "").split(",") if each.strip()]
