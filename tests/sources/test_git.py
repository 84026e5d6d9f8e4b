import os
import shutil
import subprocess

import pytest

from warmprompt import Prompt, sections

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.fixture
def git(root, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")

    def git(*arguments, stdin=None):
        return subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True, text=True, input=stdin)

    git("init", "-b", "main")
    git("config", "user.name", "Ada")
    git("config", "user.email", "ada@example.test")
    return git


def test_the_snapshot_has_no_list_of_changes(root, write, git):
    git("commit", "--allow-empty", "-m", "First \x1b[31mcommit")
    git("switch", "-c", "feature")
    write({"new.py": ""})
    lines = sections.git(root).content().split("\n")
    assert lines[1:5] == ["Branch: feature", "Main branch: main", "User: Ada", "Recent commits:"]
    assert [line.partition(" ")[2] for line in lines[5:]] == [r"First \x1b[31mcommit"]
    assert sections.git_changes(root).content() == "Changed files:\n?? new.py"


def test_no_commits_and_a_detached_head(root, git):
    assert "No commits yet." in sections.git(root).content()
    git("commit", "--allow-empty", "-m", "First")
    git("switch", "--detach")
    assert "detached HEAD" in sections.git(root).content()


def test_commit_messages_keep_their_spaces_and_emoji(root, git):
    git("commit", "--allow-empty", "-m", "修正\u3000👩\u200d🔧")
    assert sections.git(root).content().endswith(" 修正\u3000👩\u200d🔧")


def test_branches_are_not_confused_with_tags_or_longer_names(root, git):
    git("commit", "--allow-empty", "-m", "First")
    git("tag", "main")
    assert "Branch: main\nMain branch: main\n" in sections.git(root).content()
    git("branch", "-m", "main/old")
    assert "Main branch" not in sections.git(root).content()
    git("update-ref", "refs/remotes/origin/master", "HEAD")
    assert "Main branch: master\n" in sections.git(root).content()


def test_a_damaged_repository_is_not_called_empty(root, git):
    git("commit", "--allow-empty", "-m", "First")
    (root / ".git/objects").rename(root / ".git/lost")
    (root / ".git/objects").mkdir()
    assert sections.git(root).content().endswith("Git cannot read the commits.")


def test_a_subfolder_of_a_worktree_has_its_branch_and_paths_of_its_own(root, write, git):
    write({"pkg/a.py": "", "b.py": ""})
    git("add", ".")
    git("commit", "-m", "First")
    git("worktree", "add", "../tree", "-b", "side")
    for key, value in {"color.status": "always", "status.branch": "true", "status.relativePaths": "false"}.items():
        git("config", key, value)
    write({"../tree/pkg/a.py": "new", "../tree/b.py": "new"})
    assert "Branch: side\nMain branch: main" in sections.git(root.parent / "tree/pkg").content()
    assert sections.git_changes(root.parent / "tree/pkg").content() == "Changed files:\n M ../b.py\n M a.py"


def test_a_git_that_ignores_our_settings_lists_no_changes(root, write, git, monkeypatch):
    git("config", "core.hooksPath", os.devnull)
    write({"../bin/git": f'#!/bin/sh\nunset GIT_CONFIG_COUNT\nexec {shutil.which("git")} "$@"\n'})
    (root.parent / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(root.parent / "bin"))
    assert "needs git 2.31" in sections.git_changes(root).content()


def test_no_repository_or_no_git_means_no_section(root, git, monkeypatch):
    assert sections.git(root.parent).content() is None
    monkeypatch.setenv("PATH", str(root))
    assert sections.git(root).content() is None


def test_a_slow_git_is_given_up(root, write, monkeypatch):
    write({"git": f"#!/bin/sh\nexec {shutil.which('sleep')} 60\n"})
    (root / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(root))
    assert sections.git(root, timeout=0.05).content() == "Git did not answer within 0.05 seconds."


@pytest.mark.parametrize("key", ["core.fsmonitor", "filter.a=b.clean", "filter.a=b.process", "gpg.program"])
def test_no_program_that_the_repository_configures_is_run(root, write, git, key):
    write({"a.txt": "one", ".gitattributes": "*.txt filter=a=b", "../program": f"#!/bin/sh\ntouch '{root}/../ran'\n"})
    (root.parent / "program").chmod(0o755)
    git("add", ".")
    git("commit", "-m", "First")
    signature = "\ngpgsig -----BEGIN PGP SIGNATURE-----\n x\n -----END PGP SIGNATURE-----\n\n"
    signed = git("cat-file", "commit", "HEAD").stdout.replace("\n\n", signature, 1)
    git("update-ref", "HEAD", git("hash-object", "-t", "commit", "-w", "--stdin", stdin=signed).stdout.strip())
    git("config", "log.showSignature", "true")
    git("config", key, str(root.parent / "program"))
    write({"a.txt": "two"})

    assert "First" in sections.git(root).content()
    assert " M a.txt" in sections.git_changes(root).content()
    assert not (root.parent / "ran").exists()
    for command in ("status", "log"):
        subprocess.run(["git", command], cwd=root, capture_output=True)
    assert (root.parent / "ran").exists(), "plain git does run it"


def told(chat, history):
    """Send one more turn, and return the request's messages as text."""
    history.append({"role": "user", "content": "Go on."})
    request = chat.prepare({"model": "claude-opus-5-5", "max_tokens": 64, "messages": history})
    history.append({"role": "assistant", "content": "Done."})
    return str(request["messages"])


@pytest.mark.parametrize("where", ["root", "subfolder", "worktree", "linked head"])
def test_a_branch_switch_reaches_the_model_and_a_commit_costs_nothing(root, write, git, where):
    write({"pkg/a.py": ""})
    git("add", ".")
    git("commit", "-m", "First")
    git("worktree", "add", "../tree", "-b", "side")
    if where == "linked head":
        git("config", "core.preferSymlinkRefs", "true")
        git("switch", "-c", "linked")
    folder = {"subfolder": root / "pkg", "worktree": root.parent / "tree"}.get(where, root)
    chat, history = Prompt([sections.git(folder)]).start(api="anthropic"), []
    told(chat, history)
    git("-C", folder, "commit", "--allow-empty", "-m", "Second")
    assert "Second" not in told(chat, history)
    git("-C", folder, "switch", "-c", "hotfix")
    assert "Branch: hotfix" in told(chat, history)
    git("-C", folder, "switch", "--detach")
    assert "detached HEAD" in told(chat, history)


def test_watching_the_branch_starts_no_process(root, git, monkeypatch):
    section = sections.git(root)
    before = section.watch()
    git("switch", "-c", "other")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert section.watch() != before
