import pytest
from sources.sources_kit import Skills, skill

from warmprompt import sections
from warmprompt.tokens import estimate


def test_skills_are_listed_by_name_from_their_frontmatter(root, write, home):
    write({".claude/skills/z/SKILL.md": skill("Mine")}, home)
    write(
        {
            ".claude/skills/z/SKILL.md": skill("Shadowed"),
            ".claude/skills/b/SKILL.md": "\ufeff" + skill(">\n  Two\n  lines", "name: no\n").replace("\n", "\r\n"),
            ".claude/skills/c/SKILL.md": skill("Use when: asked"),
            ".claude/skills/d/SKILL.md": skill("Manual", "disable-model-invocation: true\n"),
            ".claude/skills/README.md": "no skill",
        }
    )
    section = sections.skills(root)
    assert section.content(()).split("\n")[1:] == [
        "- c (.claude/skills/c/SKILL.md): Use when: asked",
        "- no (.claude/skills/b/SKILL.md): Two lines",
        "- z (~/.claude/skills/z/SKILL.md): Mine",
    ]
    assert [(p.path, p.line) for p in section.report(()).problems] == [(".claude/skills/c/SKILL.md", 2)]


@pytest.mark.parametrize(("window", "all_named"), [(200_000, True), (20_000, False)])
def test_skills_keep_to_their_share_and_cuts_are_reported(root, write, window, all_named):
    write({f".claude/skills/s{n}/SKILL.md": skill("word " * 200) for n in range(40)})
    section = sections.skills(root, window=window)
    listing = section.content(())
    assert estimate(listing) <= window / 100
    assert (listing.count("SKILL.md") == 40, "more are in" not in listing) == (all_named, all_named)
    assert {file.status for file in section.report(()).files} == {"cut"}


def test_a_skill_cannot_link_out_of_the_project(root, write):
    write({"../private/SKILL.md": skill("SECRET"), ".claude/skills/README.md": ""})
    (root / ".claude/skills/s").symlink_to(root.parent / "private")
    assert sections.skills(root).content(()) is None
    assert "SECRET" in sections.skills(root, approved="../private").content(())


def test_skills_load_from_categories_of_any_depth_and_from_inside_a_skill(root, write):
    write(
        {
            ".claude/skills/data/sql/tune/SKILL.md": skill("Tunes"),
            ".claude/skills/web/test/Skill.MD": skill("Tests pages"),
            ".claude/skills/api/test/SKILL.md": skill("Tests routes"),
            ".claude/skills/kit/SKILL.md": skill("Kit"),
            ".claude/skills/kit/notes.md": skill("Material"),
            ".claude/skills/kit/review/SKILL.md": skill("Reviews"),
            ".claude/skills/kit/templates/new/SKILL.md": skill("Sample"),
        }
    )
    found = Skills(root)
    assert found.descriptions == ["Kit", "Reviews", "Tests routes", "Tests pages", "Tunes"]
    assert "- tune (.claude/skills/data/sql/tune/SKILL.md)" in found.launch
    assert found.problems == ()


def test_a_touched_folders_skills_stay_out_of_the_shared_listing(root, write):
    write({".claude/skills/ship/SKILL.md": skill("Ships all"), "a/b/.claude/skills/x/ship/SKILL.md": skill("Ships b")})
    assert Skills(root, "a/file").later == {}
    found = Skills(root, "a/b/c/file")
    assert found.launch == Skills(root).launch
    assert found.descriptions == ["Ships all", "Ships b"]
    assert found.later["a/b/"].startswith("Skills for work in a/b/.")
    assert found.files["a/b/.claude/skills/x/ship/SKILL.md"].part == "a/b/"


def test_a_new_edited_or_deleted_skill_is_noticed(root, write):
    write({".claude/skills/group/one/SKILL.md": skill("One"), "pkg/file": ""})
    both = sections.skill_listings(root)
    steps = [
        lambda: None,
        lambda: write({".claude/skills/group/two/SKILL.md": skill("Two")}),
        lambda: write({"pkg/.claude/skills/three/SKILL.md": skill("Three")}),
        lambda: write({"pkg/.claude/skills/three/SKILL.md": skill("Edited")}),
        lambda: (root / ".claude/skills/group/one/SKILL.md").unlink(),
    ]
    seen = set()
    for step in steps:
        step()
        seen.add(tuple(section.watch(("pkg/file",)) for section in both))
    assert len(seen) == len(steps)


def test_skills_come_from_the_managed_folder_and_from_above_as_far_as_the_repository(root, write, tmp_path):
    write({".claude/skills/audit/SKILL.md": skill("Managed")}, tmp_path / "system")
    write({".claude/skills/audit/SKILL.md": skill("Shadowed"), "../.git/HEAD": ""})
    write({"../.claude/skills/b/SKILL.md": skill("Repository"), "../../.claude/skills/c/SKILL.md": skill("Beyond")})
    found = Skills(root, system_dir=tmp_path / "system")
    assert found.descriptions == ["Managed", "Repository"]
    assert found.files[".claude/skills/audit/SKILL.md"].reason.endswith("has the same name")
    assert "not in its git repository" in found.files["../../.claude/skills/c/SKILL.md"].reason


def test_the_codex_convention_reads_its_own_folders_and_the_others_report_them(root, write, home):
    write({".agents/skills/a/SKILL.md": skill("User")}, home)
    write({".agents/skills/ops/b/SKILL.md": skill("Project"), ".codex/skills/c/SKILL.md": skill("Older place")})
    write({".claude/skills/d/SKILL.md": skill("Claude"), "pkg/.agents/skills/e/SKILL.md": skill("Nested")})
    assert Skills(root, "pkg/x", convention="codex").descriptions == [
        "User",
        "Project",
        "Older place",
        "Claude",
        "Nested",
    ]
    default = Skills(root, "pkg/x")
    assert default.descriptions == ["Claude"]
    assert len([file for file in default.files.values() if "only the codex convention" in file.reason]) == 4


def test_codex_leaves_out_a_skill_that_is_for_explicit_use_only(root, write):
    write({f".agents/skills/{name}/SKILL.md": skill(name) for name in ("free", "wipe")})
    write({".agents/skills/wipe/agents/openai.yaml": "policy:\n  allow_implicit_invocation: false\n"})
    write({".agents/skills/free/agents/openai.yaml": "policy:\n  # allow_implicit_invocation: false\n"})
    found = Skills(root, convention="codex")
    assert found.descriptions == ["free"]
    assert "allow_implicit_invocation" in found.files[".agents/skills/wipe/SKILL.md"].reason


def test_a_skill_with_several_names_is_listed_once(root, write):
    write({".agents/skills/one/SKILL.md": skill("One"), ".claude/skills/.keep": "", "pkg/.claude/.keep": ""})
    (root / ".claude/skills/alias").symlink_to("../../.agents/skills/one")
    (root / ".claude/skills/loop").symlink_to(".")
    (root / "pkg/.claude/skills").symlink_to("../../.claude/skills")
    found = Skills(root, "pkg/x", convention="codex")
    assert (found.descriptions, found.problems) == (["One"], ())


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("flat.md", skill("Flat"), "a folder of its own"),
        ("group/flat.md", skill("Flat"), "a folder of its own"),
        ("slip/SKILLS.md", skill("Slip"), "a folder of its own"),
        ("slip/SKILL.md.txt", skill("Slip"), "rename it"),
        ("packed.skill", b"PK\3\4\0", None),
        ("README.md", "Our skills.", None),
        (".retired/old/SKILL.md", skill("Old"), None),
    ],
)
def test_a_file_that_is_not_listed_is_reported(root, write, name, text, warning):
    write({f".claude/skills/{name}": text})
    found = Skills(root)
    assert (found.descriptions, found.files[f".claude/skills/{name}"].status) == ([], "skipped")
    if warning:
        assert warning in found.only_problem().message
    else:
        assert found.problems == ()


def test_a_broken_link_to_a_skill_is_a_warning(root, write):
    write({".claude/skills/.keep": ""})
    (root / ".claude/skills/gone").symlink_to("../../vendor/gone")
    problem = Skills(root).only_problem()
    assert (problem.path, problem.severity) == (".claude/skills/gone", "warning")


def test_excludes_apply_to_skills(root, write):
    write({"vendor/.claude/skills/theirs/SKILL.md": skill("Theirs")})
    found = Skills(root, "vendor/x", excludes="vendor")
    assert (found.descriptions, found.files["vendor/.claude/skills/theirs/SKILL.md"].reason) == ([], "excluded")


def test_skills_that_do_not_fit_are_a_warning_and_the_model_is_told_where_they_are(root, write):
    write({f".agents/skills/s{n}/SKILL.md": skill("Helps") for n in range(40)})
    found = Skills(root, convention="codex", window=20_000)
    assert found.launch.endswith("more are in .agents/skills.")
    assert "left out" in found.only_problem().message
