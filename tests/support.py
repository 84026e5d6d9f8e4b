"""Small builders that many tests share."""

import json
import random

from warmprompt import Prompt, Section

SONNET, OPUS, GPT, GLM = "claude-sonnet-4-6", "claude-opus-5-5", "gpt-5.6-sol", "glm-5.2"
#: Patch this to make laying out fail for a reason that is not the caller's.
RENDER = "warmprompt.conversation.pipeline.render"
MARKERS = ("cache_control", "prompt_cache_breakpoint")


def quarter(text):
    """A tokenizer that makes sizes easy to choose."""
    return -(-len(text) // 4)


def prose(tokens, seed=0):
    rng = random.Random(seed)
    words = ["cache", "prompt", "token", "agent", "write", "model", "rules", "check", "files", "tests"]
    lines = (" ".join(rng.choices(words, k=12)) for _ in range(tokens // 17 + 1))
    return "\n".join(lines)[: tokens * 4 - 1] + "."


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def thinking(signature):
    return {"type": "thinking", "thinking": "Hm.", "signature": signature}


def call(name):
    return {"type": "tool_use", "id": name, "name": "read", "input": {"path": name, "limit": 1}}


def result(name, content="ok", **more):
    return {"type": "tool_result", "tool_use_id": name, "content": content, **more}


def tool(name, **more):
    return {"name": name, "description": f"Runs {name}.", "input_schema": {"type": "object"}, **more}


def marker(ttl=None):
    return {"cache_control": {"type": "ephemeral", **({"ttl": ttl} if ttl else {})}}


def flat(request):
    """(role, part, marker) for everything that the model reads, with a string taken as one text part."""
    messages = [{"role": "tools", "content": request.get("tools", [])}]
    messages += [{"role": "system", "content": request.get("system", [])}, *request["messages"]]
    rows = []
    for message in messages:
        content = message["content"] or []
        for part in [text(content)] if isinstance(content, str) else content:
            bare = {key: value for key, value in part.items() if key not in MARKERS}
            rows.append((message["role"], bare, next((part[key] for key in MARKERS if key in part), None)))
    return rows


def extends(later, earlier):
    first, second = ([json.dumps(row[:2]) for row in flat(request)] for request in (earlier, later))
    return second[: len(first)] == first


def lifetimes(request):
    return [mark.get("ttl", "5m") for _, _, mark in flat(request) if mark]


def marked(request):
    return [part for _, part, mark in flat(request) if mark]


def said(request, *roles):
    return "\n".join(part.get("text", "") for role, part, _ in flat(request) if not roles or role in roles)


class Agent:
    """A conversation with a long global and a long project section, a todo list, and a history of its own."""

    def __init__(self, *sections, model=SONNET, prompt=None, strict=False, delivery="auto", **options):
        self.todo, self.model, self.now = "first todo", model, 0.0
        self.prompt = prompt or Prompt(
            [
                Section("identity", prose(1200, 1), scope="global"),
                Section("rules", prose(1200, 2), scope="project"),
                Section("todo", lambda agent: agent.todo, scope="turn", delivery=delivery),
                *sections,
            ],
            strict=strict,
        )
        options.setdefault("api", "anthropic" if "claude" in model else "openai-chat")
        self.chat = self.prompt.start(context=self, **options)
        self.history = [user("Begin.")]

    def request(self, **more):
        return {"model": self.model, "max_tokens": 64, "messages": self.history, **more}

    def send(self, wait=1, **more):
        self.now += wait
        return self.chat.prepare(self.request(**more), now=self.now)

    def turn(self, reply="Done.", answer="Go on.", **more):
        self.history = [*self.history, assistant(reply), user(answer)]
        return self.send(**more)

    def resume(self, prompt=None):
        state = json.loads(json.dumps(self.chat.dump(), sort_keys=True))
        self.chat = (prompt or self.prompt).resume(state, context=self)

    def events(self):
        return [event.kind for event in self.chat.layout().events]
