import asyncio
from datetime import datetime
from types import SimpleNamespace

import pytest

from warmprompt import sections
from warmprompt.errors import PromptError
from warmprompt.tokens import estimate


def skill(description, more=""):
    return f"---\ndescription: {description}\n{more}---\nThe body is not listed.\n"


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


def test_an_output_style_is_found_by_file_or_name(root, write):
    write({".claude/output-styles/terse.md": "---\nname: Few Words\n---\nBe terse.\n"})
    assert {sections.output_style(name, root).content(()) for name in ("terse", "few words")} == {"Be terse."}
    with pytest.raises(PromptError, match=r"no output style is named 'tense'.*terse"):
        sections.output_style("tense", root)


def test_a_live_value_comes_from_a_key_an_attribute_a_function_or_a_constant():
    async def fetch(user):
        return user.tasks

    items = [{"content": "Test", "status": "completed"}, "Ship"]
    assert {
        sections.todo().content({"todo": items}),
        sections.todo().content(SimpleNamespace(todo=lambda: items)),
        sections.todo(items).content(None),
        asyncio.run(sections.todo(fetch).content(SimpleNamespace(tasks=items))),
    } == {"- [x] Test\n- Ship"}
    assert [sections.todo().content(context) for context in (None, {}, {"todo": []})] == [None] * 3


@pytest.mark.parametrize(
    ("name", "value", "ending"),
    [
        ("token_budget", 123_456, "About 120,000 tokens are left for this task."),
        ("token_budget", 0, "About 0 tokens are left for this task."),
        ("open_files", {"b", "c", "a"}, "- a\n- b\n- c"),
        ("permission_mode", "plan", "until the user has accepted the plan."),
        ("memory", "x\n" * 201, "x\n[2 more characters are left out.]"),
        ("deny_rules", [f"rule {n}" for n in range(9000)], "- rule 8999"),
    ],
    ids=range(6),
)
def test_live_values_are_put_into_words(name, value, ending):
    assert getattr(sections, name)().content({name: value}).endswith(ending)


def test_an_object_without_a_text_form_is_refused():
    with pytest.raises(TypeError, match="function"):
        sections.memory().content({"memory": object()})


def test_the_date_changes_at_midnight_only():
    section = sections.date(lambda now: now)
    morning, night, next_day = datetime(2026, 3, 1, 0), datetime(2026, 3, 1, 23, 59), datetime(2026, 3, 2)
    assert section.watch(morning) == section.watch(night.timestamp()) != section.watch(next_day)
    assert section.content(night) == "Today is Sunday, 2026-03-01."


def test_project_structure_is_the_top_level_only(root, write):
    write({"src/deep.py": "", "a.txt": "", "node_modules/x": ""})
    assert sections.project_structure(root).content().split("\n")[1:] == ["a.txt", "src/"]
