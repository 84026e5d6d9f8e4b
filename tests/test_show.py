import json
import shutil
import subprocess
import sys

import pytest
from support import prose, said
from typer.testing import CliRunner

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
    ],
)
def test_unusable_input_exits_with_2(arguments, message):
    failed = run("show", *arguments)
    assert failed.returncode == 2
    assert message in failed.stderr
    assert "Traceback" not in failed.stderr


def test_it_runs_on_real_repositories(shared, tmp_path):
    trees = shutil.copytree(shared / "instruction-trees", tmp_path / "trees", symlinks=True)
    for tree in sorted(path for path in trees.iterdir() if path.is_dir()):
        output = show(tree).output
        assert "Instruction files" in output
        assert max(map(len, output.splitlines())) <= 80
