import re
from pathlib import Path

import pytest

from warmprompt import sections
from warmprompt.errors import PromptError
from warmprompt.section import Precedence
from warmprompt.sources.agent import coding_agent, sub_agent

SOURCES = {name: name.upper() for name in ("override", "coordinator", "agent", "custom", "append")}


def names(prompt):
    return [section.name for section in prompt.sections if section.trusted]


def sources_from(first):
    return dict(list(SOURCES.items())[list(SOURCES).index(first) :])


def test_it_works_with_no_context_and_no_files(root):
    text = coding_agent(root).render()
    assert "You are a coding agent" in text
    assert f"Working directory: {root}" in text


@pytest.mark.parametrize("winner", ["override", "coordinator"])
def test_override_and_coordinator_replace_everything(root, winner):
    prompt = coding_agent(root, proactive=True, **sources_from(winner))
    assert names(prompt) == [winner]
    assert prompt.precedence == Precedence(winner, ("default", *list(sources_from(winner))[1:]))


def test_an_agents_prompt_keeps_only_the_safeguards_and_the_append_prompt(root):
    prompt = coding_agent(root, **sources_from("agent"))
    assert names(prompt) == ["agent", "permission_mode", "deny_rules", "append"]
    assert prompt.precedence == Precedence("agent", ("default", "custom"))


def test_a_proactive_agent_custom_and_append_follow_the_default(root):
    prompt = coding_agent(root, proactive=True, **sources_from("agent"))
    assert names(prompt) == [*names(coding_agent(root)), "agent", "custom", "append"]


def test_append_is_last_even_after_the_callers_system_and_later_sections(root):
    prompt = coding_agent(root, custom="CUSTOM", append="APPEND").with_sections(sections.identity("NEW"))
    request = {"model": "claude-opus-5-5", "system": "OWN", "messages": [{"role": "user", "content": "Hi"}]}
    head = prompt.start(api="anthropic", context={"todo": ["TODO"]}).prepare(request)["system"]
    assert re.findall("OWN|TODO|CUSTOM|APPEND", "".join(block["text"] for block in head))[-1] == "APPEND"


def test_a_source_that_is_not_text_is_refused(root):
    with pytest.raises(PromptError, match="append= takes text"):
        coding_agent(root, append=root / "extra.txt")


def test_the_listing_of_skills_follows_the_models_window(root, write):
    write({f".claude/skills/s{n}/SKILL.md": f"---\ndescription: {'word ' * 100}END\n---\n" for n in range(30)})
    assert coding_agent(root, model="claude-opus-5-5").render().count("END") == 30
    assert coding_agent(root, model="claude-haiku-4-5").render().count("END") == 0


def test_the_append_file(root, write):
    write({"extra.txt": "\ufeffLast words.\r\n"})
    head = [section for section in coding_agent(root, append_file=root / "extra.txt").sections if section.trusted]
    assert head[-1].content == "Last words."
    with pytest.raises(PromptError, match=r"gone\.txt.*no such file"):
        coding_agent(root, append_file=root / "gone.txt")


def test_the_output_style_follows_the_project_rules(root, write):
    write({"CLAUDE.md": "RULES", ".claude/output-styles/terse.md": "STYLE"})
    assert re.findall("RULES|STYLE", coding_agent(root, output_style="terse").render()) == ["RULES", "STYLE"]


def test_a_sub_agent_sees_only_the_variables_that_are_allowed(root, monkeypatch):
    monkeypatch.setenv("STAGE", "test")
    monkeypatch.setenv("TOKEN", "secret")
    prompt = sub_agent("Review.", root, tools={"read", "grep"}, model="small", env=["STAGE", "UNSET"])
    text = prompt.render({"deny_rules": ["Bash(rm:*)"]})
    for expected in ("Review.", str(root), "Enabled tools: grep, read", "Model: small", "STAGE=test", "Bash(rm:*)"):
        assert expected in text
    assert "secret" not in text


def test_the_manual_gives_each_sections_scope_priority_and_trust(root, write):
    write({".claude/output-styles/s.md": "x"})
    prompt = coding_agent(root, output_style="s").with_sections(sections.git_changes(root))
    manual = (Path(__file__).parents[2] / "docs/sections.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \| (\d+) \| (.*)", manual, re.MULTILINE)
    assert {(n, scope, int(p), "Untrusted" not in text, "Required" in text) for n, scope, p, text in rows} == {
        (s.name, s.scope, s.priority, s.trusted, s.required) for s in prompt.sections
    }
