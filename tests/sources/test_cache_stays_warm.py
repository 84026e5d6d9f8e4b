"""Whatever changes around a coding agent, each request starts with the one before it."""

import json
from datetime import datetime, timedelta

import pytest

from warmprompt import sections
from warmprompt.sources.agent import coding_agent


def blocks(request):
    """A request as the cache sees it: no markers, and a string the same as one text block."""
    return [
        (message["role"], {key: value for key, value in block.items() if key != "cache_control"})
        for message in [{"role": "head", "content": request.get("system", [])}, *request["messages"]]
        for block in (
            [{"type": "text", "text": message["content"]}]
            if isinstance(message["content"], str)
            else message["content"]
        )
    ]


class Agent:
    def __init__(self, root, model):
        self.model, self.now = model, datetime(2026, 3, 1, 23, 58)
        self.mcp_instructions = {"docs": "FIRST SERVER"}
        self.prompt = coding_agent(root, clock=lambda: self.now)
        self.chat = self.prompt.start(api="anthropic", context=self)
        self.history, self.sent = [], []

    def turn(self):
        """Send one more turn, check that the previous request is its prefix, and return what is new."""
        self.history.append({"role": "user", "content": f"Step {len(self.history)}"})
        request = {"model": self.model, "max_tokens": 64, "messages": self.history}
        before, self.sent = self.sent, blocks(self.chat.prepare(request, now=len(self.history)))
        self.history.append({"role": "assistant", "content": "Done."})
        assert self.sent[: len(before)] == before
        return json.dumps(self.sent[len(before) :])


@pytest.fixture(params=["claude-opus-5-5", "claude-haiku-4-5"])
def agent(request, root, write):
    write({"CLAUDE.md": "TOP RULE", "src/CLAUDE.md": "NESTED RULE"})
    write({".claude/rules/py.md": "---\npaths: '**/*.py'\n---\nPYTHON RULE"})
    agent = Agent(root, request.param)
    first = agent.turn()
    assert ("TOP RULE" in first, "FIRST SERVER" in first, "NESTED" in first) == (True, True, False)
    return agent


def test_touching_a_path_brings_its_rules_once(agent, root):
    agent.chat.touch("src/new.py")
    news = agent.turn()
    assert (news.count("NESTED RULE"), news.count("PYTHON RULE"), news.count("TOP RULE")) == (1, 1, 0)
    agent.chat.touch(root / "src/other.py")
    assert "RULE" not in agent.turn()


def test_touching_a_path_brings_its_skills_once(agent, write):
    write({f"{name}/.claude/skills/run/SKILL.md": f"---\ndescription: RUN {name}\n---\n" for name in ("api", "web")})
    assert "RUN" not in agent.turn()
    agent.chat.touch("web/page.tsx")
    assert agent.turn().count("RUN web") == 1
    agent.chat.touch("api/main.go", "web/other.tsx")
    news = agent.turn()
    assert (news.count("RUN api"), news.count("RUN web")) == (1, 0)


def test_touched_rules_survive_resume_and_return_after_compaction(agent, root):
    agent.chat.touch("src/new.py")
    agent.turn()
    state = json.loads(json.dumps(agent.chat.dump()))
    agent.chat = coding_agent(root, clock=lambda: agent.now).resume(state, context=agent)
    assert "RULE" not in agent.turn()
    agent.history = [{"role": "user", "content": "A summary."}, {"role": "assistant", "content": "Noted."}]
    agent.sent = []
    assert agent.turn().count("NESTED RULE") == 1


def test_editing_and_deleting_claude_md(agent, root, write):
    write({"CLAUDE.md": "NEW RULE"})
    assert "NEW RULE" in agent.turn()
    (root / "CLAUDE.md").unlink()
    assert "CLAUDE.md" in agent.turn()


def test_connecting_and_disconnecting_an_mcp_server(agent):
    agent.mcp_instructions["tracker"] = "SECOND SERVER"
    news = agent.turn()
    assert ("SECOND SERVER" in news, "FIRST SERVER" in news) == (True, False)
    assert {role for role, block in agent.sent if "SERVER" in block["text"]} == {"user"}
    del agent.mcp_instructions["tracker"]
    assert "tracker" in agent.turn()


def test_passing_midnight(agent):
    agent.now += timedelta(minutes=1)
    assert "Today" not in agent.turn()
    agent.now += timedelta(minutes=1)
    assert "2026-03-02" in agent.turn()


def test_a_worker_gets_its_rules_after_the_parents_prefix(agent):
    agent.chat = agent.chat.fork(context=agent, sections=[sections.worker_rules()])
    assert "Scope:" in agent.turn()
