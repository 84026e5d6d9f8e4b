import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Agent, extends, prose, quarter, said

from warmprompt import Prompt, Section, Wording


def agent_with(budget, tokenizer=quarter, **options):
    sections = [
        Section("identity", prose(300, 1), scope="global", priority=99, required=True),
        Section("rules", prose(600, 2), scope="project", priority=10),
        Section("memory", prose(600, 3), scope="project", priority=30),
        Section("git", prose(200, 4), priority=40),
        Section("todo", lambda agent: agent.todo, priority=5),
    ]
    return Agent(prompt=Prompt(sections, budget=budget, tokenizer=tokenizer), **options)


def statuses(agent):
    return {section.name: section.status for section in agent.chat.layout().sections}


def test_the_least_important_goes_first_the_zones_survive_and_both_sides_are_told(caplog):
    agent = agent_with(1300)
    request = agent.send()
    assert statuses(agent) == {
        "identity": "present",
        "rules": "present",
        "memory": "cut",
        "todo": "present",
        "git": "dropped",
    }
    _, project, conversation = (block["text"] for block in request["system"])
    assert project.startswith(prose(600, 2))
    assert project.endswith(Wording().cut)
    assert Wording().omitted.format(names="git") in conversation
    assert "'memory' was cut" in caplog.text
    assert "'git' was dropped" in caplog.text


def test_the_choice_stays_while_other_sections_wobble():
    agent = agent_with(1300)
    previous = agent.send()
    for size in (20, 60, 5, 40):
        agent.todo = prose(size, size)
        agent.resume()
        request = agent.turn()
        assert extends(request, previous)
        previous = request
    assert said(previous, "user").count("<prompt-update") == said(previous, "user").count('name="todo"')


def test_cut_text_returns_when_there_is_room():
    agent = agent_with(2000)
    agent.todo = prose(700)
    agent.send()
    agent.todo = "short"
    assert prose(200, 4) in said(agent.turn())
    assert set(statuses(agent).values()) == {"present"}


def test_required_text_is_never_cut():
    agent = agent_with(100)
    assert prose(300, 1) in said(agent.send())
    assert "over the budget" in agent.chat.layout().events[-1].message


@pytest.mark.parametrize(("window", "git"), [(200_000, "present"), (6_000, "dropped")])
def test_the_default_is_a_share_of_the_window(window, git):
    agent = agent_with(None, profile={"window": window})
    agent.send()
    assert statuses(agent)["git"] == git


def test_a_tokenizer_may_return_tokens():
    agent = agent_with(None, tokenizer=str.split)
    agent.send()
    assert agent.chat.layout().sections[0].tokens == len(prose(300, 1).split())


def test_of_a_sections_parts_the_first_is_cut_first():
    files = {"far.md": prose(400, 1), "near.md": prose(400, 2)}
    agent = Agent(prompt=Prompt([Section("rules", files)], budget=450, tokenizer=quarter))
    sent = said(agent.send())
    assert files["near.md"] in sent
    assert files["far.md"][:200] not in sent


@given(st.integers(350, 2000), st.lists(st.integers(1, 900), min_size=1, max_size=4))
def test_current_values_always_fit(budget, sizes):
    agent = agent_with(budget)
    for size in sizes:
        agent.todo = prose(size)
        agent.turn()
        assert sum(section.tokens for section in agent.chat.layout().sections) <= budget
