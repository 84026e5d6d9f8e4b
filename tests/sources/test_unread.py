"""What is not read is named in the load report, and the user's folders are found where they were moved."""

import pytest
from sources.sources_kit import Load, Skills, skill


@pytest.mark.parametrize(
    "convention", ["claude-md-or-agents-md", "claude-md-and-agents-md", "claude-md", "managed-only", "codex"]
)
def test_every_convention_accounts_for_every_instruction_file(root, write, convention):
    names = [
        *["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md", "AGENTS.local.md", "AGENT.md"],
        *[".claude/CLAUDE.md", ".claude/AGENTS.md", ".claude/CLAUDE.local.md", ".claude/rules/a/b.md"],
        *[".claude/rules/no-ending", ".claude/rules/c.rst", ".agents/rules/d.md", ".cursorrules", "GEMINI.md"],
        *[".cursor/rules/e.mdc", ".github/copilot-instructions.md", "CLAUDE.md.txt"],
    ]
    paths = [*names, *(f"pkg/{name}" for name in names)]
    write({path: f"Rule number {number}." for number, path in enumerate(paths)})
    load = Load(root, "pkg/x", convention=convention)
    assert set(load.files) == set(paths)
    for number, path in enumerate(paths):
        assert (f"Rule number {number}." in load.text) == (load.files[path].status == "loaded")
        assert load.files[path].reason


def test_a_misspelt_name_is_a_warning_in_the_root_only(root, write):
    write({"Agents.MD": "a", "docs/agents.md": "b"})
    load = Load(root, "docs/x")
    assert (load.only_problem().path, load.only_problem().message) == ("Agents.MD", "not read: rename it to AGENTS.md")
    assert load.files["docs/agents.md"].reason == "not named AGENTS.md"


def test_an_instruction_that_reads_as_frontmatter_is_a_warning(root, write):
    write({"CLAUDE.md": "---\ndescription: Ours\nImportant: never push\n---\nRest"})
    assert Load(root).only_problem().line == 3


def test_the_users_folders_follow_their_variables_unless_a_home_is_given(root, write, home, monkeypatch):
    write({"c/CLAUDE.md": "claude", "c/rules/r.md": "rule", "c/skills/s/SKILL.md": skill("Moved")}, home)
    write({"x/AGENTS.md": "codex", ".claude/CLAUDE.md": "usual"}, home)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "c"))
    monkeypatch.setenv("CODEX_HOME", "~/x")
    assert Load(root).text.split() == ["claude", "rule"]
    assert Skills(root).descriptions == ["Moved"]
    assert Load(root, convention="codex").text == "codex"
    assert Load(root, home=home).text == "usual"


def test_a_repository_around_the_project_does_not_widen_what_codex_may_link_to(root, write):
    write({"../.git/HEAD": "", "../private/key": "SECRET"})
    (root / "AGENTS.md").symlink_to("../private/key")
    load = Load(root, convention="codex")
    assert load.text == ""
    assert "outside the project" in load.only_problem().message
