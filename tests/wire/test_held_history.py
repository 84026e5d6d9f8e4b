"""Server-held history, against a fake server that really holds it."""

import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmprompt import Prompt, Section

IDENTITY = "You keep the books. " * 400
TAG = re.compile(r'<prompt-(?:section|update) name="todo">\n(?:Replaces the earlier text:\n)?(.*?)\n</prompt-', re.S)
PROMPT = Prompt([Section("identity", IDENTITY, scope="global"), Section("todo", lambda app: app.todo, scope="turn")])
KINDS = {
    "marked": ("openai-responses", "gpt-5.6"),
    "plain": ("openai-responses", "gpt-5.2"),
    "conversation": ("openai-responses", "gpt-5.6"),
    "thread": ("anthropic", "claude-opus-5"),
}
CHAINS = ("marked", "plain", "thread")


def text_of(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())


def tool(name):
    return {"type": "function", "name": name, "parameters": {}, "strict": False}


class Server:
    """Keeps messages and a thread's `system`, but never `instructions` or `tools`."""

    def __init__(self):
        self.kept, self.systems, self.view, self.tools = {}, {}, "", set()

    def answer(self, request, *, compact=False):
        before = request.get("conversation") or request.get("previous_response_id")
        before = before or request.get("thread", {}).get("previous_message_id")
        items = [*self.kept.get(before, ()), *(request.get("input") or request["messages"])]
        head = request.get("instructions") or text_of(request.get("system"))
        if before and "thread" in request:
            assert not request.keys() & {"system", "tools"}
            head = self.systems[before]
        self.view = "\n".join([head, *(text_of(item.get("content")) for item in items)])
        self.tools = {each["name"] for holder in (request, *items) for each in holder.get("tools", ())}
        if choice := request.get("tool_choice"):
            allowed = {each["name"] for each in choice["tools"]}
            assert allowed <= self.tools
            self.tools = allowed
        name = f"reply-{len(self.kept)}"
        self.kept[name], self.systems[name] = [] if compact else items, head
        if "conversation" in request:
            self.kept[before] = self.kept[name]
        output = [{"type": "compaction"}] * compact
        return {"id": name, "usage": {"input_tokens": len(self.view) // 4}, "output": output, "content": output}

    @property
    def todo(self):
        last = [None, *TAG.findall(self.view)][-1]
        return None if last == "This section no longer applies." else last


class App:
    def __init__(self, kind):
        self.kind, (self.api, self.model) = kind, KINDS[kind]
        self.todo, self.last, self.server = "first", None, Server()
        self.forget()

    def forget(self):
        self.chat = PROMPT.start(api=self.api, context=self)

    def resume(self):
        self.chat = PROMPT.resume(json.loads(json.dumps(self.chat.dump())), context=self)

    def request(self, **more):
        text = f"question {len(self.server.kept)}"
        if self.kind == "thread":
            thread = {"type": "continue", "previous_message_id": self.last} if self.last else {"type": "create"}
            return {"model": self.model, "messages": [{"role": "user", "content": text}], "thread": thread} | more
        held = {"conversation": "c"} if self.kind == "conversation" else {"previous_response_id": self.last}
        return {"model": self.model, "input": text, **held, **more}

    def call(self, *, record=True, compact=False, **more):
        """One call, after which the model must have seen the head and the current todo."""
        self.sent = self.chat.prepare(self.request(**more), now=0)
        reply = self.server.answer(self.sent, compact=compact)
        self.last = reply["id"]
        if record:
            self.chat.record(reply)
        assert self.server.todo == self.todo
        assert IDENTITY.strip() in self.server.view

    @property
    def said(self):
        items = self.sent.get("input") or self.sent["messages"]
        return "".join(text_of(item.get("content")) for item in items).count('<prompt-update name="')


@pytest.fixture(params=KINDS)
def app(request):
    return App(request.param)


def test_a_change_is_said_once_and_the_prefix_grows(app):
    app.call()
    for todo, notes in (("first", 0), ("second", 1), ("second", 0), (None, 1), (None, 0), ("first", 1)):
        before, app.todo = app.server.view, todo
        app.call()
        assert app.said == notes
        assert app.server.view.startswith(before)
        assert app.server.view.count(IDENTITY.strip()) == 1
        assert app.chat.forecast().cause is None
        app.resume()


def test_the_head_is_a_message_only_where_it_is_marked_and_held():
    marked, plain, conversation = map(App, ("marked", "plain", "conversation"))
    for app in (marked, plain, conversation):
        app.call()
    assert marked.sent["input"][0]["role"] == "developer"
    assert [("instructions" in app.sent) for app in (marked, plain, conversation)] == [False, True, True]
    marked.call()
    assert marked.sent == marked.request() | {
        "previous_response_id": "reply-0",
        "input": [{"role": "user", "content": "question 1"}],
    }


def test_a_note_whose_call_failed_is_said_again(app):
    app.call()
    app.todo = "second"
    failed = app.chat.prepare(app.request(), now=0)
    app.call()
    assert app.sent == failed


def test_a_note_whose_reply_was_not_recorded_is_overruled(app):
    app.call()
    app.todo = "second"
    app.call(record=False)
    app.todo = "first"
    app.call()
    app.call()
    assert app.said == 0


@pytest.mark.parametrize("kind", CHAINS)
def test_branches_keep_their_own_notes(kind):
    app = App(kind)
    app.call()
    root, app.todo = app.last, "second"
    app.call()
    first_branch, app.last = app.last, root
    app.call()
    assert app.said == 1
    app.last = first_branch
    app.call()
    assert (app.said, app.server.view.count(IDENTITY.strip())) == (0, 1)


def test_after_compaction_what_differs_from_the_head_is_said_again(app):
    app.call()
    app.todo = "second"
    app.call(compact=True)
    app.resume()
    app.call()
    assert app.said == 1
    app.call()
    assert app.said == 0


def test_lost_state_overrules_the_notes_that_the_server_holds(app):
    app.call()
    app.todo = "second"
    app.call()
    app.forget()
    app.todo = "third"
    app.call()
    app.call()
    assert app.said == 0


@pytest.mark.parametrize("kind", CHAINS)
def test_lost_state_voids_a_section_that_is_gone(kind):
    app = App(kind)
    app.call()
    app.forget()
    app.todo = None
    app.call()


@pytest.mark.parametrize("kind", CHAINS)
def test_a_chain_from_before_warmprompt_gets_the_head_even_after_a_side_call(kind):
    app = App(kind)
    app.call()
    app.last = app.server.answer({"input": [{"role": "user", "content": "old"}]})["id"]
    app.call()


@pytest.mark.parametrize("kind", CHAINS)
def test_an_unrecorded_side_call_does_not_pass_for_the_main_line(kind):
    app = App(kind)
    app.call(record=False)
    main, app.last, app.todo = app.last, None, "second"
    app.call(record=False)
    app.last = main
    app.call()


def test_the_head_follows_a_change_to_a_model_without_markers():
    app = App("marked")
    history = [{"role": "user", "content": "one"}]
    app.call(input=history)
    app.last, app.model = None, "gpt-5.2"
    app.call(input=[*history, {"role": "assistant", "content": "ok"}, {"role": "user", "content": "two"}])
    app.call()


@pytest.mark.parametrize("kind", ["marked", "plain"])
def test_an_opening_developer_message_lasts_through_continuations(kind):
    app = App(kind)
    app.call(input=[{"role": "developer", "content": "Answer in French."}, {"role": "user", "content": "hi"}])
    app.resume()
    app.call()
    assert (app.said, app.server.view.count("Answer in French.")) == (0, 1)


def test_changed_instructions_withdraw_the_copy_that_the_server_holds():
    app = App("marked")
    app.call(instructions="# Tone\nDry.")
    app.call(instructions="# Tone\nWarm.")
    assert "Warm." in app.sent["instructions"]
    assert "no longer applies" in str(app.sent["input"])


@pytest.mark.parametrize("kind", ["plain", "conversation"])
def test_changed_instructions_become_a_note(kind):
    app = App(kind)
    app.call(instructions="# Tone\nDry.")
    before = app.server.view
    app.call(instructions="# Tone\nWarm.")
    assert app.server.view.startswith(before)
    assert "Warm." in app.server.view.removeprefix(before)


def test_latest_only_text_is_used_only_where_nothing_is_kept():
    prompt = Prompt([Section("clock", lambda app: app.time, scope="turn", delivery="latest")])
    for route, more, is_kept in (("direct", {}, True), ("direct", {"store": False}, False), ("self-hosted", {}, False)):
        chat = prompt.start(api="openai-responses", route=route, context=SimpleNamespace(time="12:00"))
        prepared = chat.prepare({"model": "gpt-5.2", "input": "hi", **more})
        assert ("12:00" in prepared["instructions"]) == is_kept
        assert ("12:00" in str(prepared["input"])) != is_kept


ACTIONS = ["call", "unrecorded", "failed", "compact", "resume", "forget", "branch", "todo", "tools"]


@given(st.sampled_from(list(KINDS)), st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 3)), max_size=25))
def test_the_model_always_has_the_current_value_and_tools(kind, actions):
    app, names = App(kind), {"a"}
    for action, number in [*actions, ("call", 0)]:
        more = {} if kind == "thread" else {"tools": [*map(tool, sorted(names))]}
        if action in ("call", "unrecorded", "compact"):
            app.call(record=action != "unrecorded", compact=action == "compact", **more)
            assert not more or app.server.tools >= names
        elif action == "failed":
            app.chat.prepare(app.request(**more), now=0)
        elif action == "branch" and f"reply-{number}" in app.server.kept:
            app.last = f"reply-{number}"
        elif action == "todo":
            app.todo = f"todo {number}"
        elif action == "tools":
            names = {"a", *("", "b", "c", "bc")[number]}
        elif action in ("resume", "forget"):
            getattr(app, action)()


@pytest.mark.parametrize("kind", ["marked", "conversation"])
def test_tools_come_and_go_and_outlast_a_compaction(kind):
    app = App(kind)
    for names, compact in (("a", False), ("ab", False), ("b", False), ("ab", True), ("ab", False), ("a", False)):
        app.call(tools=[*map(tool, names)], compact=compact)
        assert app.server.tools == set(names)
        assert app.sent["tools"] == [tool("a")]


def test_a_section_that_appears_does_not_turn_later_changes_into_notes_on_other_models():
    app, server, last = SimpleNamespace(door=0, offer=None), Server(), None
    sections = [Section("door", lambda app: f"Use door {app.door}."), Section("offer", lambda app: app.offer)]
    chat = Prompt(sections).start(api="openai-responses", context=app)
    for app.door, app.offer in [(0, None), (0, "Half price."), (1, "Half price."), (2, "Free.")]:
        reply = server.answer(chat.prepare({"model": "grok-4", "input": "Which?", "previous_response_id": last}))
        chat.record(reply)
        last = reply["id"]
        assert re.findall(r"Use door (\d)", server.view) == [str(app.door)]
    assert "Half price." not in server.view
