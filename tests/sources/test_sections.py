import asyncio
from datetime import datetime
from types import SimpleNamespace

import pytest

from warmprompt import sections
from warmprompt.errors import PromptError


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
