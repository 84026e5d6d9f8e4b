"""Conversations that use the public API alone, so that any release can play them.

`formats/` holds what the first release wrote for each: its requests, and its dump before the last of them.
`dumps-2.json` and `habits-1.json` hold the formats that have come since.
"""

import json
from itertools import count
from pathlib import Path
from typing import NamedTuple

from properties.dialects import Markers, Reply
from properties.targets import DIALECTS

from warmprompt import Prompt, Section

FORMATS = Path(__file__).parent / "formats"
RULES = "\n".join(f"Rule {number}: keep each change small, and say why it was made." for number in range(10))
OWN_SYSTEM = "Answer in English.\n\n# Style\nBe brief.\n\n<limits>\n# Refunds\nUp to $50.\n</limits>"


class Story(NamedTuple):
    api: str
    model: str
    route: str = "direct"
    has_sections: bool = True
    system: str = OWN_SYSTEM


STORIES = {
    "anthropic": Story("anthropic", "claude-opus-5-5"),
    "anthropic-user-notes": Story("anthropic", "claude-sonnet-4-6", system=""),
    "anthropic-no-sections": Story("anthropic", "claude-opus-5-5", has_sections=False),
    "chat": Story("openai-chat", "gpt-5.6-sol"),
    "chat-no-sections": Story("openai-chat", "gpt-4.1", has_sections=False),
    "chat-gateway": Story("openai-chat", "anthropic/claude-opus-5.5", "gateway"),
    "chat-self-hosted": Story("openai-chat", "llama-4", "self-hosted"),
    "responses": Story("openai-responses", "gpt-5.6-sol"),
    "bedrock": Story("bedrock", "us.anthropic.claude-opus-5-5-v1:0"),
    "gemini": Story("gemini", "gemini-3.5-flash"),
}
#: What changes before each call. Nothing does before the last.
CHANGES = (
    {},
    {"todo": "[x] read\n[ ] fix"},
    {"rules": RULES.replace("Rule 4: keep", "Rule 4: make"), "git": "M parser.py"},
    {"todo": None, "system": "Up to $70."},
    {},
)


class Application:
    def __init__(self, story):
        self.story, self.dialect, self.numbers = story, DIALECTS[story.api], count()
        self.values = {"todo": "[ ] read", "rules": RULES, "git": "clean", "system": "Up to $50."}
        self.history = [self.dialect.said("user", "Fix the parser.", "blocks")]
        sections = [
            Section("identity", "You are a careful agent.", scope="global"),
            Section("rules", lambda: self.values["rules"], scope="turn", delivery="append", priority=10),
            Section("todo", lambda: self.values["todo"], scope="turn"),
            Section("git", lambda: self.values["git"], scope="turn", trusted=False),
        ]
        self.prompt = Prompt(sections if story.has_sections else [])

    def start(self, **options):
        return self.prompt.start(api=self.story.api, route=self.story.route, profile={"minimum": 0}, **options)

    def request(self):
        system = self.story.system.replace("Up to $50.", self.values["system"])
        return self.dialect.request(self.story.model, ("write", "read"), system, list(self.history), Markers())

    def answer(self):
        """The response to the last request. The history gains the reply, and a result for its call."""
        number = next(self.numbers)
        reply = Reply(f"Answer {number}", f"signature {number}", (f"call{number}",))
        messages = self.dialect.replied(reply, "blocks")
        self.history += [*messages, *self.dialect.results(reply.calls, "string", None)]
        return self.dialect.response(messages)


def play(story, **options):
    """All requests, the dump before the last, and the application as it then stands."""
    application, requests = Application(story), []
    chat = application.start(**options)
    for number, changes in enumerate(CHANGES):
        application.values |= changes
        dump = chat.dump()
        requests.append(chat.prepare(application.request(), now=10.0 * number))
        if number < len(CHANGES) - 1:
            chat.record(application.answer())
    return requests, dump, application


def stored(name):
    return json.loads((FORMATS / f"{name}.json").read_text(encoding="utf-8"))
