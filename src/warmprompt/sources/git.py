"""The git sections. Git is run in a way that starts no program which the repository configures."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from ..section import Section
from .disk import Disk, StrPath, UnreadableError, folders_from_repository_root, printable, project_folder, real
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
_MAIN_BRANCHES = (
    "refs/heads/main",
    "refs/heads/master",
    "refs/heads/trunk",
    "refs/remotes/origin/main",
    "refs/remotes/origin/master",
    "refs/remotes/origin/trunk",
)
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_CEILING_DIRECTORIES")


def git(root: StrPath, *, timeout: float = 2.0) -> Section:
    """Branch, main branch, user and recent commits, read again when the branch changes. Absent outside a repository."""
    folder = project_folder(root)
    return Section(
        "git",
        _content_function(folder, timeout, _snapshot),
        scope="conversation",
        priority=PRIORITIES["git"],
        watch=lambda: _checked_out(folder),
        trusted=False,
    )


def git_changes(root: StrPath, *, timeout: float = 2.0) -> Section:
    """The changed files, asked for before every request: a frozen list would mislead. Needs git 2.31."""
    content = _content_function(project_folder(root), timeout, _changes)
    return Section("git_changes", content, scope="turn", priority=PRIORITIES["git_changes"], trusted=False)


def _checked_out(root: Path) -> str:
    """Return a text that changes when another branch is checked out. Read from git's files, it starts no process."""
    disk = Disk()
    git_folder = folders_from_repository_root(root)[0] / ".git"
    try:
        if disk.is_file(git_folder):  # in a worktree or a submodule, the file names the folder
            git_folder = git_folder.parent / disk.read(git_folder).removeprefix("gitdir:").strip()
        head = git_folder / "HEAD"
        if head.is_symlink():  # core.preferSymlinkRefs
            return str(real(head))
        tables = git_folder / "reftable/tables.list"
        if disk.is_file(tables):  # with the reftable format, the file HEAD never changes
            return disk.read(tables)
        return disk.read(head)
    except (UnreadableError, OSError):
        return ""


class _Git:
    """Runs commands in one repository, all within one time limit."""

    def __init__(self, program: str, root: Path, timeout: float) -> None:
        self.settings = dict(_SAFE_SETTINGS)
        self._program = program
        self._root = root
        self._deadline = time.monotonic() + timeout

    def ask(self, *arguments: str) -> str:
        """Run a command and return its output, which is empty if it fails."""
        return self.run(*arguments) or ""

    def run(self, *arguments: str) -> str | None:
        """Run a command and return its output, or None if it fails."""
        result = subprocess.run(
            [self._program, "--no-pager", "-C", self._root, *arguments],
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=max(0, self._deadline - time.monotonic()),
        )
        if result.returncode != 0:
            return None
        return result.stdout.decode("utf-8", "surrogateescape").rstrip("\n")

    def _environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env |= {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        env |= _SAFE_ENVIRONMENT
        env["GIT_CONFIG_COUNT"] = str(len(self.settings))
        for number, (key, value) in enumerate(self.settings.items()):  # unlike -c, this allows = in a key
            env[f"GIT_CONFIG_KEY_{number}"] = key
            env[f"GIT_CONFIG_VALUE_{number}"] = value
        return env


def _content_function(root: Path, timeout: float, describe: Callable[[_Git], list[str]]) -> Callable[[], str | None]:
    """Make a section's content function from `describe`, which gives the lines of its text."""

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
    lines = ["Git when the conversation began or the branch last changed. Later commits are not shown."]
    # Ask for full names, since git's short ones turn into heads/main where a tag has the same name.
    if branch := repository.ask("symbolic-ref", "--quiet", "HEAD"):
        lines.append(f"Branch: {_short_name(branch)}")
    else:
        lines.append("Branch: none (detached HEAD)")
    if main := _main_branch(repository):
        lines.append(f"Main branch: {_short_name(main)}")
    if user := repository.ask("config", "user.name"):
        lines.append(f"User: {user}")
    return lines + _recent_commits(repository)


def _main_branch(repository: _Git) -> str | None:
    if default := repository.ask("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
        return default
    existing = repository.ask("for-each-ref", "--format=%(refname)", *_MAIN_BRANCHES).split("\n")
    return next((name for name in _MAIN_BRANCHES if name in existing), None)


def _recent_commits(repository: _Git) -> list[str]:
    options = ("--no-show-signature", f"--max-count={RECENT_COMMITS}", "--format=%h %s")
    if commits := repository.ask("log", *options, "HEAD", "--"):
        return ["Recent commits:", *commits.split("\n")]
    if repository.ask("rev-parse", "--verify", "HEAD"):
        return ["Git cannot read the commits."]
    return ["No commits yet."]


def _short_name(reference: str) -> str:
    return reference.removeprefix("refs/heads/").removeprefix("refs/remotes/origin/")


def _changes(repository: _Git) -> list[str]:
    # An older git ignores our settings. Check the scope and not the value, which the repository could set too.
    if not repository.ask("config", "--show-scope", "core.hooksPath").startswith("command"):
        return ["Changed files are unknown: listing them safely needs git 2.31 or later."]
    _turn_off_filters(repository)
    # Unlike --porcelain, --short gives paths from the agent's working directory.
    status = repository.run("status", "--short", "--no-branch", "--ignore-submodules=all", "--no-renames")
    if status is None:
        return ["Changed files are unknown: git status failed."]
    if not status:
        return ["No files are changed."]
    files = status.split("\n")
    lines = ["Changed files:", *files[:MAX_CHANGES]]
    if len(files) > MAX_CHANGES:
        lines.append(f"and {len(files) - MAX_CHANGES} more")
    return lines


def _turn_off_filters(repository: _Git) -> None:
    """Blank each configured filter: `git status` pipes files through them, and has no switch against that."""
    keys = repository.ask("config", "--null", "--name-only", "--get-regexp", r"^filter\.")
    for key in keys.split("\0"):
        if driver := key.rpartition(".")[0]:
            repository.settings |= {f"{driver}.clean": "", f"{driver}.process": "", f"{driver}.required": "false"}
