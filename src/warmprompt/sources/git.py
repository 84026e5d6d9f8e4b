"""What git knows, asked in a way that runs no program of the repository's choosing."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from ..section import Section
from .disk import StrPath, printable, project_folder
from .priorities import PRIORITIES

RECENT_COMMITS = 5
MAX_CHANGES = 100
MAX_LINE = 200
_SAFE_SETTINGS = {
    "core.fsmonitor": "",  # before git 2.35.2, "false" would be the name of a program
    "core.hooksPath": os.devnull,
    "color.status": "false",
    "status.relativePaths": "true",
    "core.quotePath": "false",
    "i18n.logOutputEncoding": "UTF-8",
}
# A partial clone would fetch missing objects, through a transport that the repository names.
_SAFE_ENVIRONMENT = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"}
_MAIN_BRANCHES = tuple(
    f"{where}/{name}" for where in ("refs/heads", "refs/remotes/origin") for name in ("main", "master", "trunk")
)
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_CEILING_DIRECTORIES")


def git(root: StrPath, *, timeout: float = 2.0) -> Section:
    """Branch, main branch, user and recent commits as the conversation starts. Absent outside a repository."""
    content = _asking(project_folder(root), timeout, _snapshot)
    return Section("git", content, scope="conversation", priority=PRIORITIES["git"], trusted=False)


def git_changes(root: StrPath, *, timeout: float = 2.0) -> Section:
    """The changed files, asked for before every request: a frozen list would mislead. Needs git 2.31."""
    content = _asking(project_folder(root), timeout, _changes)
    return Section("git_changes", content, scope="turn", priority=PRIORITIES["git_changes"], trusted=False)


class _Git:
    """Commands in one repository that share one time limit."""

    def __init__(self, program: str, root: Path, timeout: float) -> None:
        self.settings = dict(_SAFE_SETTINGS)
        self._program, self._root, self._deadline = program, root, time.monotonic() + timeout

    def ask(self, *arguments: str) -> str | None:
        """The output, or None if git says no."""
        env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k in _KEPT_VARIABLES}
        env |= _SAFE_ENVIRONMENT | {"GIT_CONFIG_COUNT": str(len(self.settings))}
        for number, (key, value) in enumerate(self.settings.items()):  # unlike -c, this allows = in a key
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        result = subprocess.run(
            [self._program, "--no-pager", "-C", self._root, *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=max(0, self._deadline - time.monotonic()),
        )
        return None if result.returncode else result.stdout.decode("utf-8", "surrogateescape").rstrip("\n")


def _asking(root: Path, timeout: float, describe: Callable[[_Git], list[str]]) -> Callable[[], str | None]:
    def content() -> str | None:
        program = shutil.which("git")
        if not program or not Path(program).is_absolute():  # a relative one could be the project's own file
            return None
        repository = _Git(program, root, timeout)
        try:
            if repository.ask("rev-parse", "--is-inside-work-tree") != "true":
                return None
            return "\n".join(printable(line[:MAX_LINE]) for line in describe(repository))
        except subprocess.TimeoutExpired:
            return f"Git did not answer within {timeout:g} seconds."

    return content


def _snapshot(repository: _Git) -> list[str]:
    ask = repository.ask
    # Full names, since git's short ones turn into heads/main where a tag has the same name.
    branch = ask("symbolic-ref", "--quiet", "HEAD")
    existing = (ask("for-each-ref", "--format=%(refname)", *_MAIN_BRANCHES) or "").split("\n")
    main = ask("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
    main = main or next((name for name in _MAIN_BRANCHES if name in existing), None)
    user = ask("config", "user.name")
    commits = ask("log", "--no-show-signature", f"--max-count={RECENT_COMMITS}", "--format=%h %s", "HEAD", "--")
    if commits:
        history = ["Recent commits:", *commits.split("\n")]
    else:
        history = ["Git cannot read the commits." if ask("rev-parse", "--verify", "HEAD") else "No commits yet."]
    return [
        "Git when the conversation began; this is not kept up to date.",
        f"Branch: {_short(branch) if branch else 'none (detached HEAD)'}",
        *([f"Main branch: {_short(main)}"] if main else []),
        *([f"User: {user}"] if user else []),
        *history,
    ]


def _short(reference: str) -> str:
    return reference.removeprefix("refs/heads/").removeprefix("refs/remotes/origin/")


def _changes(repository: _Git) -> list[str]:
    # An older git ignores our settings. The value would not show that, for the repository can set the same one.
    if not (repository.ask("config", "--show-scope", "core.hooksPath") or "").startswith("command"):
        return ["Changed files are unknown: listing them safely needs git 2.31 or later."]
    # `git status` pipes files through their clean filters, and has no switch against that.
    for key in (repository.ask("config", "--null", "--name-only", "--get-regexp", r"^filter\.") or "").split("\0"):
        if driver := key.rpartition(".")[0]:
            repository.settings |= {f"{driver}.clean": "", f"{driver}.process": "", f"{driver}.required": "false"}
    # Unlike --porcelain, --short gives paths from the agent's working directory.
    status = repository.ask("status", "--short", "--no-branch", "--ignore-submodules=all", "--no-renames")
    if not status:
        return ["Changed files are unknown: git status failed." if status is None else "No files are changed."]
    files = status.split("\n")
    more = [f"and {len(files) - MAX_CHANGES} more"] if len(files) > MAX_CHANGES else []
    return ["Changed files:", *files[:MAX_CHANGES], *more]
