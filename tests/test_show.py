import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import prose, said
from typer.testing import CliRunner

from warmprompt import coding_agent
from warmprompt.cli import app


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "warmprompt", *map(str, arguments)], capture_output=True, text=True)


def show(*arguments):
    return CliRunner().invoke(app, ["show", *map(str, arguments)], env={"COLUMNS": "80"}, catch_exceptions=False)


@pytest.fixture
def project(tmp_path):
    (tmp_path / ".claude" / "rules").mkdir(parents=True)
    (tmp_path / "CLAUDE.md").write_text(prose(800))
    (tmp_path / ".claude" / "rules" / "api.md").write_text("---\npaths: src/**\n---\nValidate input.")
    return tmp_path


def test_it_shows_zones_breakpoints_and_files_in_80_plain_columns(project):
    output = show(project).output
    for expected in ("Zone 1", "Zone 2", "Breakpoints: 3 of 4", "loaded   CLAUDE.md", "waiting  .claude/rules/api.md"):
        assert expected in output
    assert max(map(len, output.splitlines())) <= 80
    assert "\x1b" not in output
    assert " \n" not in output


def statuses(*arguments):
    return {file["path"]: file["status"] for file in json.loads(show(*arguments, "--json").output)["files"]}


def test_nested_checks_subfolders_but_not_dependencies(project):
    for folder in ("pkg/deep", "node_modules/x"):
        (project / folder).mkdir(parents=True)
        (project / folder / "CLAUDE.md").write_text(f"{folder}\n@gone.md")
    assert show(project, "--check").exit_code == 0
    failed = show(project, "--check", "--nested")
    assert (failed.exit_code, "pkg/deep/CLAUDE.md:2:" in failed.output) == (1, True)
    assert "node_modules" not in failed.output


def test_nested_finds_skills_and_files_that_are_not_read(tmp_path):
    expected = {
        "api/.claude/skills/seed/SKILL.md": "loaded",
        "web/.agents/skills/build/SKILL.md": "skipped",
        "plugin/skills/tag/SKILL.md": "skipped",
        ".claude/skills/maker/SKILL.md": "loaded",
        ".claude/skills/maker/templates/blank/SKILL.md": "skipped",
        "cli/Claude.md": "skipped",
        "app/.cursor/rules/ui.mdc": "skipped",
    }
    for name in [*expected, ".claude/worktrees/copy/CLAUDE.md"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("---\ndescription: Helps.\n---\nText.")
    assert statuses(tmp_path, "--nested") == expected


def test_strict_fails_on_a_warning_and_approve_lets_a_file_in(project, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "team.md"
    outside.write_text("TEAM RULE")
    (project / "CLAUDE.md").write_text(f"@{outside}")
    assert [show(project, flag).exit_code for flag in ("--check", "--strict")] == [0, 1]
    approved = show(project, "--strict", "--text", "--approve", outside)
    assert (approved.exit_code, "TEAM RULE" in approved.output) == (0, True)


def test_convention_exclude_and_output_style(project):
    (project / "AGENTS.md").write_text("Agents.")
    (project / ".claude/output-styles").mkdir()
    (project / ".claude/output-styles/terse.md").write_text("Be terse.")
    options = ["--convention", "claude-md-and-agents-md", "--exclude", ".claude/rules", "--output-style", "terse"]
    assert statuses(project, *options) == {
        "CLAUDE.md": "loaded",
        "AGENTS.md": "loaded",
        ".claude/rules/api.md": "skipped",
        ".claude/output-styles/terse.md": "loaded",
    }


def test_touch_takes_a_path_as_the_shell_completes_it(project, monkeypatch):
    (project / "src").mkdir()
    (project / "src/a.py").touch()
    monkeypatch.chdir(project.parent)
    assert statuses(project.name, "--touch", f"{project.name}/src/a.py")[".claude/rules/api.md"] == "loaded"


def test_the_layout_knows_the_files_without_path_rules_and_when_skills_are_dropped(project):
    (project / ".claude/skills/s").mkdir(parents=True)
    (project / ".claude/skills/s/SKILL.md").write_text("---\ndescription: Deploy.\n---\n")
    chat = coding_agent(project, budget=50).without("path_rules").start(api="anthropic")
    chat.prepare({"model": "claude-opus-5-5", "messages": [{"role": "user", "content": "Hi"}]})
    assert [file.status for file in chat.layout().files] == ["cut", "cut", "waiting"]


def test_json_has_the_request_and_the_layout(project):
    shown = json.loads(show(project, "--json", "--touch", "src/a.py", "--model", "gpt-5.6-sol").output)
    assert "Validate input." in said(shown["request"])
    assert shown["request"]["messages"][0]["role"] == "system"
    sections = {section["name"]: section for section in shown["sections"]}
    assert sum(section["share"] for section in sections.values()) == pytest.approx(1)
    assert sections["identity"]["offset"] < sections["rules"]["offset"] < sections["date"]["offset"]
    assert sections["date"]["change_tokens"] < 60 < 500 < sections["date"]["change_tokens_two_zones"]
    assert ["rules", "date"] in shown["inversions"]


def test_text_prints_the_prompt(project):
    assert prose(800) in show(project, "--text").output


def test_check_fails_on_an_error_and_names_file_and_line(project):
    assert show(project, "--check").exit_code == 0
    (project / "CLAUDE.md").write_text("Rules.\nSee @docs/missing.md\n")
    failed = show(project, "--check")
    assert failed.exit_code == 1
    assert "CLAUDE.md:2:" in failed.output
    assert show(project).exit_code == 0


@pytest.mark.parametrize(
    ("rules", "warned"),
    [
        ("Current time: 2026-03-01 14:05", True),
        ("Last updated: 2026-03-01T14:05:00Z", True),
        ("- [x] parser\n- [ ] tests", True),
        ("Decided on 2026-03-01. Deploys run at 09:00.", False),
        ("Before a commit:\n- [ ] lint\n- [ ] tests", False),
        ("```\nnow: 12:30\n- [x] a\n- [ ] b\n```", False),
    ],
)
def test_it_warns_of_clocks_and_progress_in_a_shared_zone_but_not_of_dates_and_checklists(project, rules, warned):
    (project / "CLAUDE.md").write_text(rules)
    assert bool(json.loads(show(project, "--json").output)["problems"]) == warned


def test_a_file_cut_by_the_budget_is_listed_as_cut(project):
    (project / "CLAUDE.md").write_text(prose(60_000))
    files = json.loads(show(project, "--json", "--model", "who-knows").output)["files"]
    assert [file["status"] for file in files if file["path"] == "CLAUDE.md"] == ["cut"]


def test_a_file_name_cannot_drive_the_terminal(project):
    (project / ".claude" / "rules" / "\x1b[31m[bold]red.md").write_text("Rule.")
    output = show(project).output
    assert "[31m[bold]red.md" in output
    assert "\x1b" not in output


def test_the_users_own_prompt(tmp_path):
    (tmp_path / "mine.py").write_text("from warmprompt import *\nP = Prompt([Section('loose', lambda: 'Text.')])")
    output = run("show", tmp_path, "--prompt", "mine:P").stdout
    assert "loose (no scope)" in output
    assert "Only 0% of sections" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere"),
        (["--prompt", "no_such_module:P"], "cannot be loaded"),
        (["--prompt", "os:sep"], "not a Prompt"),
        (["--prompt", "mine"], "MODULE:NAME"),
        (["--prompt", "mine:P", "--exclude", "x"], "do not apply"),
    ],
)
def test_unusable_input_exits_with_2(arguments, message):
    failed = run("show", *arguments)
    assert failed.returncode == 2
    assert message in failed.stderr
    assert "Traceback" not in failed.stderr


def test_it_runs_on_real_repositories(shared, tmp_path):
    subprocess.run([sys.executable, shared / "instruction-trees/restore.py", tmp_path], check=True)
    trees = sorted(tmp_path.iterdir())
    assert len(trees) == 45
    for tree in trees:
        output = show(tree, "--nested").output
        assert "Instruction files\n  none" not in output
        assert max(map(len, output.splitlines())) <= 80
        assert " \n" not in output


@pytest.mark.parametrize("convention", ["claude-md-or-agents-md", "codex"])
def test_every_rule_and_skill_of_real_repositories_is_accounted_for(shared, tmp_path, convention):
    subprocess.run([sys.executable, shared / "instruction-trees/restore.py", tmp_path], check=True)
    kinds = re.compile(r"/(CLAUDE|AGENTS|SKILL)[.\w]*\.md$|/\.(claude|agents)/rules/")
    for tree in tmp_path.iterdir():
        paths = [Path(folder, name) for folder, _, names in os.walk(tree) for name in names]
        present = {path.relative_to(tree).as_posix() for path in paths if kinds.search(path.as_posix())}
        assert present <= statuses(tree, "--nested", "--convention", convention).keys(), tree.name
