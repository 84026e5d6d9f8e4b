"""The rules of Anthropic's betas: threads, compaction, and what a ping may repeat."""

import pytest
from mocks import anthropic_client
from support import RENDER
from wire.wire_kit import IDENTITY, count_key, prepare, start

from warmprompt import Prompt, RequestError, Section, wrap

MARK = {"cache_control": {"type": "ephemeral"}}
USER = {"role": "user", "content": "Add it up."}
CREATE, CONTINUE = {"type": "create"}, {"type": "continue", "previous_message_id": "reply-1"}
TOOLS = [{"name": "add", "description": IDENTITY, "input_schema": {"type": "object"}}]


def request(*messages, **more):
    return {"model": "claude-opus-5", "max_tokens": 9, "messages": list(messages), **more}


def marked(text):
    return {"type": "text", "text": text, **MARK}


def three_zones():
    scopes = ("global", "project", "turn")
    sections = [Section(scope, f"{scope} {IDENTITY}", scope=scope) for scope in scopes]
    return Prompt(sections, budget=0.5).start(api="anthropic")


def test_a_threads_head_counts_again_on_a_continuation():
    chat = three_zones()
    first = chat.prepare(request(USER, tools=TOOLS, thread=CREATE))
    chat.record({"id": "reply-1"})
    second = chat.prepare(request({"role": "user", "content": [marked("one"), marked("two")]}, thread=CONTINUE))
    assert count_key([first["tools"], first["system"]], "cache_control") == 3
    assert second["messages"][0]["content"] == [{"type": "text", "text": "one"}, marked("two")]


def test_no_longer_lifetime_follows_a_threads_head():
    chat = three_zones()
    first = chat.prepare(request(USER, thread=CREATE), now=0)
    chat.record({"id": "reply-1"})
    second = chat.prepare(request(USER, thread=CONTINUE), now=400)  # the reply took some minutes
    assert first["system"][-1].items() >= MARK.items()
    assert second["messages"][0]["content"] == [marked("Add it up.")]


def test_a_threads_fixed_fields_outlast_a_failure(monkeypatch):
    sent, betas = [], []
    bare = anthropic_client(sent)
    bare._client.event_hooks["request"].append(lambda request: betas.append(request.headers["anthropic-beta"]))
    prompt = Prompt([Section("identity", IDENTITY, scope="global")])
    client = wrap(bare, prompt=prompt, conversation="fixed fields", route="direct", profile={"inline_tools": True})
    thread = client.beta.messages.thread(model="claude-opus-5", max_tokens=9, **MARK)
    thread.send(USER)
    monkeypatch.setattr(RENDER, lambda *_, **__: 1 / 0)
    thread.send(USER)
    assert sent[1]["thread"] == CONTINUE
    assert sent[0].get("cache_control") == sent[1].get("cache_control")
    assert betas[0] == betas[1]
    assert "inline-tools" in betas[0]


@pytest.mark.parametrize(("summary", "notes"), [("They add.", 2), (None, 1)])
def test_only_a_compaction_that_worked_has_notes_said_again(summary, notes):
    chat, history = start("anthropic"), [USER, {"role": "assistant", "content": "7"}, USER]
    prepare(chat, request(USER))
    prepare(chat, request(*history), "second value")
    history += [{"role": "assistant", "content": [{"type": "compaction", "content": summary}]}, USER]
    assert str(prepare(chat, request(*history))).count("second value") == notes


@pytest.mark.parametrize(
    "option",
    [
        {"compaction": {"type": "summarize"}},
        {"fallback_credit_token": "token"},
        {"resumption": {"type": "enabled", "token": "token"}},
    ],
)
def test_a_request_that_cannot_be_repeated_has_no_ping(option):
    assert start("anthropic").prewarm(request(USER, resumption={"type": "enabled"}))["max_tokens"] == 0
    with pytest.raises(RequestError, match="cannot be pre-warmed"):
        start("anthropic").prewarm(request(USER, **option))
