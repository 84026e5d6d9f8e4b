"""`forecast()` before a call, and the audit of the log after it, give one and the same cause."""

from dataclasses import dataclass, field
from itertools import combinations

import pytest
from audit.audit_kit import START, audit
from support import GLM, GPT, OPUS, SONNET, assistant, prose, tool, user

from warmprompt import Prompt, Section

TARGETS = {
    "sonnet": ("anthropic", SONNET, "claude-opus-4-6", "direct"),
    "opus": ("anthropic", OPUS, SONNET, "direct"),
    "gateway": ("openai-chat", f"anthropic/{SONNET}", "anthropic/claude-opus-4-6", "gateway"),
    "gpt-chat": ("openai-chat", GPT, "gpt-5.6-luna", "direct"),
    "gpt-responses": ("openai-responses", GPT, "gpt-5.6-luna", "direct"),
    "glm": ("openai-chat", GLM, "glm-5.1", "direct"),
}
DAYS = 3 * 86_400


@dataclass(kw_only=True)
class Chat:
    """An application whose every part can be changed between two calls."""

    api: str
    model: str
    other_model: str
    rules: str = prose(6000, 1)
    tool_says: str = "Reads a file."
    pause: float = 20
    options: dict = field(default_factory=dict)
    history: list = field(default_factory=list)

    def request(self):
        schema = {"name": "read", "description": self.tool_says, "parameters": {"type": "object"}}
        tools = {
            "anthropic": tool("read", description=self.tool_says),
            "openai-chat": {"type": "function", "function": schema},
            "openai-responses": {"type": "function", **schema},
        }
        key = "input" if self.api == "openai-responses" else "messages"
        return {"model": self.model, "tools": [tools[self.api]], key: list(self.history), **self.options}


def nothing(chat):
    pass


def model(chat):
    chat.model = chat.other_model


def tools(chat):
    chat.tool_says = "Reads one file."


def system(chat):
    chat.rules = f"Be brief.\n{chat.rules}"


def settings(chat):
    chat.options = {
        "anthropic": {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        "openai-chat": {"reasoning_effort": "high"},
        "openai-responses": {"reasoning": {"effort": "high"}},
    }[chat.api]


def edit(chat):
    chat.history[2] = user("[pruned]")


def edit_first(chat):
    chat.history[0] = user("[pruned]")


def edit_reply(chat):
    chat.history[3] = assistant("[pruned]")


def slide(chat):
    del chat.history[:2]


def retry(chat):
    del chat.history[-2:]


def rewind(chat):
    del chat.history[-4:]


def regenerate(chat):
    chat.history[-3:] = [user("Other")]


def pause(chat):
    chat.pause = DAYS


def both_causes(target, *changes):
    """Make five calls, with the changes before the last. Return the causes by the forecast, and by the audit."""
    api, name, other, route = TARGETS[target]
    chat, records, foreseen, now = Chat(api=api, model=name, other_model=other), [], [], START
    prompt = Prompt([Section("rules", lambda chat: chat.rules, scope="turn", delivery="rewrite", reason="A test.")])
    conversation = prompt.start(api=api, route=route, context=chat, log=records.append)
    for turn in range(5):
        chat.history.append(user(prose(1500, f"u{turn}")))
        if turn == 4:
            for change in changes:
                change(chat)
        now += chat.pause
        conversation.prepare(chat.request(), now=now)
        foreseen.append(conversation.forecast().cause)
        conversation.record({"content": [], "usage": None})
        chat.history.append(assistant(prose(100, f"a{turn}")))
    return foreseen, [row.cause for row in audit([record | {"conversation": "c"} for record in records]).rows]


CAUSES = {
    nothing: None,
    retry: None,
    rewind: None,
    regenerate: None,
    model: "model_changed",
    tools: "tools_changed",
    system: "system_changed",
    settings: "settings_changed",
    edit: "messages_changed",
    edit_first: "messages_changed",
    edit_reply: "messages_changed",
    slide: "messages_changed",
    pause: "expired",
}


@pytest.mark.parametrize("change", CAUSES)
@pytest.mark.parametrize("target", TARGETS)
def test_one_change_has_one_cause(target, change):
    foreseen, found = both_causes(target, change)
    assert foreseen == found == [None, None, None, None, CAUSES[change]]


CHANGES = (model, tools, system, settings, edit_reply, slide, pause)


@pytest.mark.parametrize("target", TARGETS)
def test_two_changes_at_once_have_one_cause(target):
    for first, second in combinations(CHANGES, 2):
        foreseen, found = both_causes(target, first, second)
        assert foreseen == found, (first.__name__, second.__name__)
        assert found[-1] in (CAUSES[first], CAUSES[second])
