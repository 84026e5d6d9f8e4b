import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sources.sources_kit import Load, rule

from warmprompt.errors import PromptError
from warmprompt.sections import instruction_files
from warmprompt.sources import disk
from warmprompt.sources.frontmatter import split_frontmatter
from warmprompt.sources.globs import Globs, rule_patterns
from warmprompt.sources.markdown import scan


def test_files_come_lowest_precedence_first(root, write, home, tmp_path):
    write({"CLAUDE.md": "1"}, tmp_path / "system")
    write({".claude/CLAUDE.md": "2", ".claude/rules/u.md": "3"}, home)
    write({"../CLAUDE.md": "4", "../CLAUDE.local.md": "5", "CLAUDE.md": "6", ".claude/CLAUDE.md": "7"})
    write({".claude/rules/z.md": "8", ".claude/rules/a/deep.MD": "9", "CLAUDE.local.md": "10"})
    parts = Load(root, system_dir=tmp_path / "system").launch
    assert list(parts.values()) == [str(n) for n in range(1, 11)]
    assert list(parts)[1:6] == [
        "~/.claude/CLAUDE.md",
        "~/.claude/rules/u.md",
        "../CLAUDE.md",
        "../CLAUDE.local.md",
        "CLAUDE.md",
    ]


@pytest.mark.parametrize(
    ("convention", "expected"),
    [
        ("claude-md-or-agents-md", ["c"]),
        ("claude-md-and-agents-md", ["c", "a", "nested"]),
        ("claude-md", ["c"]),
        ("managed-only", []),
        ("codex", ["o", "nested"]),
    ],
)
def test_conventions(root, write, convention, expected):
    write({"CLAUDE.md": "c", "AGENTS.md": "a", "AGENTS.override.md": "o", "src/AGENTS.md": "nested"})
    assert Load(root, "src/x.py", convention=convention).text.split() == expected


def test_the_users_claude_md_does_not_hide_agents_md_even_above_the_project(root, write):
    write({"../.claude/CLAUDE.md": "user", "AGENTS.md": "agents", "src/AGENTS.md": "nested"})
    assert Load(root, "src/x", home=root.parent).text.split() == ["user", "agents", "nested"]


def test_the_codex_limit_favours_the_nearest_file_and_tells_user_and_model(root, write):
    write({"../.git/HEAD": "", "../../AGENTS.md": "above", "../AGENTS.md": "général\n" * 9000, "AGENTS.md": "near"})
    load = Load(root, convention="codex")
    assert list(load.launch) == ["../AGENTS.md", "AGENTS.md"]
    assert load.launch["AGENTS.md"] == "near"
    assert "général\n[Cut: " in load.launch["../AGENTS.md"]
    assert load.files["../AGENTS.md"].status == "cut"


def test_excludes_come_from_the_caller_and_from_settings_but_spare_managed_files(root, write, tmp_path):
    write({"CLAUDE.md": "managed"}, tmp_path / "system")
    write({"CLAUDE.md": "a", ".claude/rules/b.md": "b", ".claude/rules/c.md": "c"})
    write({".claude/settings.json": '{"claudeMdExcludes": ["**/rules/b.md"]}'})
    load = Load(root, system_dir=tmp_path / "system", excludes="**/CLAUDE.md")
    assert load.text.split() == ["managed", "c"]
    assert load.files["CLAUDE.md"].reason == "excluded"


@pytest.mark.parametrize("pattern", ["./pkg/CLAUDE.md", "pkg", "pkg/", r"pkg\CLAUDE.md", "*/CLAUDE.md", "{link}/pkg/*"])
def test_an_exclude_may_be_spelled_in_any_usual_way(root, write, pattern):
    write({"../CLAUDE.md": "above", "CLAUDE.md": "top", "pkg/CLAUDE.md": "nested"})
    (link := root.with_name("link")).symlink_to(root)
    assert Load(link, "pkg/x", excludes=[pattern.format(link=link)]).text.split() == ["above", "top"]


def test_a_project_cannot_undo_the_users_excludes(root, write, home):
    write({".claude/settings.json": '{"claudeMdExcludes": ["**/CLAUDE.local.md"]}'}, home)
    write({"CLAUDE.md": "a", "CLAUDE.local.md": "b", ".claude/settings.json": '{"claudeMdExcludes": ["x", "!**"]}'})
    assert Load(root, excludes="CLAUDE.md").text == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"claudeMdExcludes": ["CLAUDE.md"}', "not valid JSON (Expecting"),
        ('{\n"claudeMdExcludes": "CLAUDE.md"}', "must be a list"),
        ('{"permissions":\n{"claudeMdExcludes": ["CLAUDE.md"]}}', "top level"),
    ],
)
def test_faulty_settings_are_reported_with_their_line(root, write, text, message):
    write({"CLAUDE.md": "a", ".claude/settings.json": text})
    load = Load(root)
    assert (load.text, load.only_problem().line) == ("a", 2)
    assert message in load.only_problem().message


def test_only_managed_settings_may_hold_instructions(root, write, tmp_path):
    write({"managed-settings.json": '{"claudeMd": "policy"}'}, tmp_path / "system")
    write({"CLAUDE.md": "project", ".claude/settings.json": '{"claudeMd": "no"}'})
    assert Load(root, system_dir=tmp_path / "system").text.split() == ["policy", "project"]


def test_an_unread_agents_md_names_the_file_that_hides_it(root, write):
    write({"CLAUDE.local.md": "local", "src/AGENTS.md": "nested"})
    assert Load(root, "src/x").files["src/AGENTS.md"].reason.startswith("CLAUDE.local.md exists")


def test_files_with_unusual_names_stay_apart(root, write):
    names = [f".claude/rules/a{letter}b.md" for letter in "\u3000\xa0\x01\x02"]
    write({name: str(number) for number, name in enumerate(names)})
    parts = Load(root).launch
    assert (sorted(parts.values()), parts[names[0]]) == (["0", "1", "2", "3"], "0")


def test_a_file_on_another_drive_is_named_in_full():
    places = disk.Places(*map(PureWindowsPath, ("D:/app", "C:/Users/ada", "C:/Program Files/ClaudeCode")))
    assert places.show(PureWindowsPath("C:/Users/ada/.claude/CLAUDE.md")) == "~/.claude/CLAUDE.md"
    assert places.show(PureWindowsPath("E:/notes.md")) == "E:/notes.md"


def test_imports_expand_in_place_relative_to_the_importing_file(root, write):
    write({"CLAUDE.md": "one\n@docs/a.md\nSee @p.json too.\nlast", "docs/a.md": "two\n@b.md", "docs/b.md": "three"})
    write({"p.json": '{"x": "@docs/c.md"}', "docs/c.md": "not imported from JSON"})
    load = Load(root)
    assert load.launch == {
        "CLAUDE.md": 'one\ntwo\nthree\nSee @p.json too.\n\nContents of p.json:\n\n{"x": "@docs/c.md"}\n\nlast'
    }
    assert (load.files["docs/b.md"].reason, load.files["docs/b.md"].part) == ("imported by docs/a.md:2", "CLAUDE.md")


@pytest.mark.parametrize(
    "line",
    [
        *["@a.md:", "@a.md,", "See @a.md.", "(@a.md)", "**@a.md**", "_@a.md_", "@a.md's", "@a.md#part", '"@a.md"'],
        *["详见@a.md中的说明", "规范：@a.md。", "@a.mdを読む", "@说明.md中", "@./a.md", "@.\\a.md", "@my\\ notes.md"],
        *["| x |\n|---|\n| @a.md |", "- x\n    - @a.md", "<rules>\n@a.md\n</rules>", "<!-- x --> @a.md", "` @a.md"],
        *["[@a.md](a.md)", "@nobody,@a.md", "# @a.md", "Read...@a.md"],
    ],
)
def test_what_touches_a_path_does_not_hide_it(root, write, line):
    write({"CLAUDE.md": line, "a.md": "IMPORTED", "说明.md": "IMPORTED", "my notes.md": "IMPORTED"})
    load = Load(root)
    assert (load.text.count("IMPORTED"), load.problems) == (1, ())


@pytest.mark.parametrize(
    "text",
    [
        *["```py\n@a.md\n```", "~~~\n@a.md\n~~~", "`@a.md`", "`` ` @a.md ``", "`x\n@a.md`", "x\n\n    @a.md"],
        *["- x\n  ```\n  @a.md\n  ```", "<example>\n```\n@a.md\n```\n</example>", "````\n```\n@a.md\n```\n````"],
        *["me@a.md", "Use @google/clasp", "Ask @alice.", "@param x", "https://x.test/@a.md", "\\@a.md", "@/lib/api"],
        *["x <!-- @a.md --> y", "@docs", "用户@example.com", "pkg@1.2.3", "@types/chart.js"],
        "Extend @tsconfig/node20/tsconfig.json",
    ],
)
def test_code_addresses_scopes_and_handles_stay_text(root, write, text):
    write({"CLAUDE.md": text, "a.md": "IMPORTED", "docs/x": ""})
    load = Load(root)
    assert (load.text, load.problems) == (text, ())


def test_block_comments_go_but_not_in_code_and_not_the_text_beside_them(root, write):
    write({"CLAUDE.md": "a\n<!-- x\n\n@b.md -->\n<!-- y --> b\n```\n<!-- c -->\n```\n<!-- open\nd", "b.md": "no"})
    assert Load(root).text == "a\nb\n```\n<!-- c -->\n```\n<!-- open\nd"


def test_four_hops_are_followed_and_the_fifth_is_reported(root, write):
    write({"CLAUDE.md": "@1.md"} | {f"{n}.md": f"hop{n}\n@{n + 1}.md" for n in range(1, 6)})
    load = Load(root)
    assert load.text.split() == ["hop1", "hop2", "hop3", "hop4", "@5.md"]
    assert (load.only_problem().path, load.only_problem().line, load.files["5.md"].status) == ("4.md", 2, "skipped")


def test_a_cycle_is_reported_and_not_followed(root, write):
    write({"CLAUDE.md": "top\n@a.md", "a.md": "inner\n@CLAUDE.md"})
    load = Load(root)
    assert load.text.count("top") == 1
    assert "cycle" in load.only_problem().message


@pytest.mark.parametrize(("written", "meant"), [("docs/guide.md", "guide.md"), ("gide.md", "guide.md")])
def test_a_missing_import_has_its_line_and_likely_target(root, write, written, meant):
    write({"CLAUDE.md": "@docs/a.md", "docs/a.md": f"---\na: b\n---\n<!--\n-->\n@{written}", "docs/guide.md": "g"})
    problem = Load(root).only_problem()
    assert (problem.path, problem.line) == ("docs/a.md", 6)
    assert problem.message == f"@{written} is not found; did you mean @{meant}?"


def test_a_file_appears_once_by_real_path_and_by_content(root, write):
    write({"CLAUDE.md": "top\n@.claude/rules/r.md", ".claude/rules/r.md": "rule", "copy/CLAUDE.md": "rule\n"})
    (root / "link").mkdir()
    (root / "link/CLAUDE.md").symlink_to("../CLAUDE.md")
    (root / ".claude/rules/loop").symlink_to(".")
    load = Load(root, "link/x", "copy/x")
    assert load.text.split() == ["top", "rule"]
    assert load.files["link/CLAUDE.md"].reason == "the same file as CLAUDE.md"
    assert load.files["copy/CLAUDE.md"].reason == "the same text as .claude/rules/r.md"


def test_a_rule_that_two_folders_share_is_told_for_each(root, write):
    write({"a/AGENTS.md": "copied", "b/AGENTS.md": "copied", "b/inner/AGENTS.md": "copied"})
    write({"c/CLAUDE.md": "@../shared.md", "d/CLAUDE.md": "@../shared.md", "shared.md": "imported", "e/x": ""})
    (root / "e/AGENTS.md").symlink_to("../a/AGENTS.md")
    assert Load(root, "a/x", "b/inner/x", "c/x", "d/x", "e/x").later == {
        "a/AGENTS.md": "copied",
        "b/AGENTS.md": "copied",
        "c/CLAUDE.md": "imported",
        "d/CLAUDE.md": "The instructions of shared.md, which c/CLAUDE.md includes, apply here too.",
        "e/AGENTS.md": "The instructions of a/AGENTS.md apply here too.",
    }


def test_equal_one_line_files_still_import_their_own_neighbours(root, write):
    write({"CLAUDE.md": "@AGENTS.md", "AGENTS.md": "top", "a/CLAUDE.md": "@AGENTS.md", "a/AGENTS.md": "nested"})
    assert Load(root, "a/x").text.split() == ["top", "nested"]


@pytest.mark.parametrize("way", ["relative", "absolute", "home", "file link", "folder link", "nested link"])
def test_nothing_comes_from_outside_the_project_until_it_is_approved(root, write, way):
    outside = root.with_name("app-private")
    write({"CLAUDE.md": "SECRET"}, outside)
    imports = {"relative": "../app-private", "absolute": outside, "home": "~/app-private"}
    if way in imports:
        write({"CLAUDE.md": f"@{imports[way]}/CLAUDE.md"})
    elif way == "file link":
        (root / "AGENTS.md").symlink_to(outside / "CLAUDE.md")
    else:
        (root / ".claude").mkdir()
        (root / (".claude/rules" if way == "folder link" else "src")).symlink_to(outside)
    refused = Load(root, "src/x", home=root.parent)
    assert "SECRET" not in refused.text
    assert "outside the project" in refused.only_problem().message
    assert "SECRET" in Load(root, "src/x", home=root.parent, approved=[outside]).text


def test_the_users_own_files_may_import_from_anywhere(root, write, home):
    write({".claude/CLAUDE.md": "@~/notes/me.md", "notes/me.md": "mine"}, home)
    assert Load(root).launch == {"~/.claude/CLAUDE.md": "mine"}


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: os.mkfifo(path), "pipe"),
        (lambda path: path.write_bytes(b"\x89PNG\0"), "binary"),
        (lambda path: path.write_bytes("a\ncafé".encode("cp1252")), "not UTF-8"),
        (lambda path: path.write_bytes(b"x" * (4 * 1024 * 1024 + 1)), "4 MiB"),
        (lambda path: path.symlink_to("gone.md"), "broken link"),
        (lambda path: path.symlink_to(path.name), "broken link"),
    ],
)
def test_what_is_not_text_is_skipped_with_a_reason(root, make, reason):
    make(root / "CLAUDE.md")
    load = Load(root)
    assert (load.text, load.files["CLAUDE.md"].status) == ("", "skipped")
    assert reason in load.only_problem().message


@pytest.mark.parametrize(
    "text",
    [
        rule('["lib/**", "src/**/*.{ts,tsx}"]'),
        rule('"lib/**, src/**/*.{ts,tsx}"'),
        rule("\n  - lib/**\n  - ./src/"),
        rule("src"),
        rule('\n  -\xa0"src/**"'),
        rule(r"src\**\*.tsx"),
        rule('["src/**", "!src/*.ts"]'),
        "\ufeff" + rule("src/**"),
        rule("src/**").replace("\n", "\r\n"),
        "\n--- \nPaths: src/**\n--- \n\nRULE",
    ],
)
def test_a_path_rule_waits_for_any_of_its_patterns_however_it_was_saved(root, write, text):
    write({".claude/rules/r.md": text})
    waiting = Load(root, "docs/src.tsx", "../src/a.tsx", "bad\0name")
    assert (waiting.text, waiting.files[".claude/rules/r.md"].status, waiting.problems) == ("", "waiting", ())
    assert Load(root, str(root / "src/ui/new.tsx")).later == {".claude/rules/r.md": "RULE"}


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("src/Acme.Api", "src/Acme.Api/a.cs", True),
        ("src/*/", "src/a/b/c", True),
        ("src/*", "src/a/b", False),
        ("src", "src2/a", False),
        ("/src/**", "src/.env", True),
        ("./", "a/b", True),
        ("**/a/**/b.py", "a/b.py", True),
        ("**/a/*/b.py", "a/a/x/b.py", True),
        ("*.{ts, tsx}", "a.tsx", True),
        ("app/[id]/*", "app/[id]/page.ts", True),
        (r"app/\[id\]/*", "app/[id]/page.ts", True),
        (r"app/\[id\]/*", "app/i/page.ts", False),
        ("app/(shop)/*", "app/(shop)/page.ts", True),
        ("**/My Notes/*.md", "My Notes/a.md", True),
        ("[^a]?.c", "ab.c", False),
        ("src/**, !src/gen", "src/gen/a", False),
        # A matcher that backtracks would never finish these.
        ("*a" * 100 + "*b", "a" * 250, False),
        ("**/a/" * 100 + "b", "a/" * 250 + "c", False),
    ],
    ids=range(18),
)
def test_what_a_glob_matches(pattern, path, matches):
    globs = Globs.of(rule_patterns([pattern]))
    assert (globs.match(path), globs.faults) == (matches, ())


def test_a_waiting_rules_imports_are_checked_but_not_loaded(root, write):
    write({".claude/rules/a/r.md": rule("src", "@../../../ok.md\n@other.md"), "ok.md": "OK"})
    write({".claude/rules/b/other.md": rule("lib")})
    load = Load(root)
    assert (load.text, "ok.md" in load.files, load.only_problem().line) == ("", False, 5)
    assert load.only_problem().message == "@other.md is not found; did you mean @../b/other.md?"


def test_one_more_path_does_not_search_the_earlier_ones_again(root, write, monkeypatch):
    monkeypatch.setattr(disk, "SETTLE_NS", 0)
    write({"early/CLAUDE.md": "early", "late/CLAUDE.md": "late", ".claude/rules/r.md": rule("late")})
    touched = tuple(f"early/{n}" for n in range(100))
    _, path_rules = instruction_files(root)
    assert path_rules.content(touched) == {"early/CLAUDE.md": "early"}
    opened, read = [], disk.Disk.read
    monkeypatch.setattr(disk.Disk, "read", lambda self, path: opened.append(path.parent.name) or read(self, path))
    assert list(path_rules.content((*touched, "late/x")).values()) == ["RULE", "early", "late"]
    assert "late" in opened
    assert "early" not in opened
    write({"early/CLAUDE.md": "edited"})
    assert list(path_rules.content((*touched, "late/x")).values()) == ["RULE", "edited", "late"]
    assert path_rules.content(touched) == {"early/CLAUDE.md": "edited"}


def test_a_star_matches_one_folder_and_nested_rules_are_relative_to_their_own(root, write):
    write({".claude/rules/r.md": rule('"*.md"', "top"), "pkg/.claude/rules/r.md": rule('"*.md"', "nested")})
    assert Load(root, "pkg/a.md").text == "nested"
    assert Load(root, "pkg/a.md", "a.md").text.split() == ["top", "nested"]


@pytest.mark.parametrize(
    ("text", "line", "message", "loads"),
    [
        ("---\nname: x\npaths: **/*.cs\n---\nRULE", 3, "not valid YAML", True),
        ("---\npaths: a\npaths: b\n---\nRULE", 3, "twice", True),
        ("---\nglobs: src/**\n---\nRULE", 2, "use paths:", True),
        ("---\npaths: src/**\nRULE", 1, "no closing", True),
        ("---\nalwaysApply: false\n---\nRULE", 2, "only paths: is read", True),
        (rule("{a: b}"), 2, "must be globs", True),
        (rule("[" * 600), 2, "not valid YAML", True),
        (rule("\n  - src/**\n  - !src/gen/**"), 4, "read as a tag", True),
        (rule("\n  - a\n  - \x1b[0m"), 4, "control character", True),
        (rule("[]"), 2, "is empty", True),
        (rule('"!gen/**"'), 2, "all start with !", False),
        (rule("src/**/*.ts lib/**/*.ts"), 2, "put commas", False),
        (rule("src/*.@(ts|js)"), 2, "{a,b}", False),
        (rule("x" * 513), 2, "longer than 512", False),
        (rule('"{1..99999999999}"'), 2, "more than 1000", False),
        (rule('"src/[a*"'), 2, "never closed", False),
        (rule('"' + "{a,b}" * 30 + '*"'), 2, "more than 1000", False),
    ],
    ids=range(17),
)
def test_a_faulty_scope_is_reported_with_its_line(root, write, text, line, message, loads):
    write({".claude/rules/r.md": text})
    load = Load(root)
    assert (load.only_problem().line, "RULE" in load.text) == (line, loads)
    assert message in load.only_problem().message


@pytest.mark.parametrize("filler", ["x" * 500_000, "x\n" * 20_001, "@x " * 2000], ids=["length", "lines", "mentions"])
def test_a_file_too_large_to_parse_is_kept_whole_and_reported(root, write, filler):
    write({"CLAUDE.md": f"{filler}\n@a.md", "a.md": "imported"})
    load = Load(root)
    assert load.text == f"{filler}\n@a.md"
    assert "split the file" in load.only_problem().message


def test_prose_between_horizontal_rules_is_kept(root, write):
    write({"CLAUDE.md": "---\nNever push.\n---\nrest"})
    assert "Never push." in Load(root).text


def test_watch_notices_edits_new_files_and_deletions(root, write):
    write({"CLAUDE.md": "@a.md\n@b.md", "a.md": "1"})
    sections = instruction_files(root)
    steps = [
        lambda: None,
        lambda: write({"a.md": "2"}),
        lambda: write({"b.md": "new"}),
        lambda: write({".claude/rules/deep/r.md": "rule"}),
        lambda: write({"src/CLAUDE.md": "nested"}),
        lambda: (root / "a.md").unlink(),
    ]
    seen = set()
    for step in steps:
        step()
        seen.add(tuple(section.watch(("src/x.py",)) for section in sections))
    assert len(seen) == len(steps)


def test_watch_reads_no_file_while_nothing_changes(root, write, monkeypatch):
    monkeypatch.setattr(disk, "SETTLE_NS", 0)
    write({"CLAUDE.md": "a", "src/CLAUDE.md": "b", "src/x.py": ""})
    _, path_rules = instruction_files(root)
    before = path_rules.watch(("src/x.py",))
    write({"src/x.py": "edited", "src/y.py": ""})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", None)
        patch.setattr(Path, "iterdir", None)
        assert path_rules.watch(("src/x.py",)) == before
    write({"src/CLAUDE.md": "longer"})
    assert path_rules.watch(("src/x.py",)) != before


def test_two_checkouts_share_bytes_and_fingerprints(root, write):
    write({"CLAUDE.md": "See @docs/a.md", "docs/a.md": "a"})
    first, second = (instruction_files(r)[0] for r in (root, shutil.copytree(root, root.with_name("other"))))
    assert (first.content(()), first.watch(())) == (second.content(()), second.watch(()))


def test_conversations_in_threads_see_only_their_own_paths(root, write):
    write({f"p{n}/CLAUDE.md": f"rule {n}" for n in range(8)})
    _, path_rules = instruction_files(root)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: path_rules.content((f"p{n % 8}/x",)), range(80)))
    assert results == [{f"p{n % 8}/CLAUDE.md": f"rule {n % 8}"} for n in range(80)]


@pytest.mark.parametrize("options", [{"convention": "cursor"}, {"excludes": ["[a"]}, {"root": "no/such/folder"}])
def test_bad_options_are_refused_at_once(root, options):
    with pytest.raises(PromptError):
        instruction_files(**{"root": root} | options)


@given(st.lists(st.sampled_from([*"\n\n `@>-|\t\x0c\ue000\ue001", "---\n", "```", "a.md", "a: ", "&#xe000;", "1"])))
def test_text_without_comments_keeps_every_line(pieces):
    text = "".join(pieces)
    document = split_frontmatter(text)
    assert text.endswith(document.body)
    assert "\n".join(line.text for line in scan(document.body)) == document.body


def test_real_repositories_load_with_no_line_lost_and_no_file_doubled(shared, tmp_path):
    subprocess.run([sys.executable, shared / "instruction-trees/restore.py", tmp_path], check=True)
    trees = sorted(tmp_path.iterdir())
    assert len(trees) == 45
    for tree in trees:
        load = Load(tree, *(str(Path(folder, "x.ts")) for folder, _, _ in os.walk(tree)))
        parts = load.launch | load.later
        loaded = [file for file in load.files.values() if file.status == "loaded"]
        assert len({(tree / file.path).resolve() for file in loaded}) == len(loaded)
        assert {file.part for file in loaded} == set(parts)
        for path in (*tree.glob(".claude/rules/**/*.md"), *tree.rglob("CLAUDE.md")):
            assert path.relative_to(tree).as_posix() in load.files
        for file in loaded:
            text = (tree / file.path).read_text("utf-8-sig")
            text = re.sub(r"(?s)\A---\n.*?\n---\n|<!--.*?-->", "\n", text)
            for line in map(str.strip, text.split("\n")):
                assert line.startswith("@") or line in parts[file.part], (tree.name, file.path)
