"""A wrapped client sends what the SDK would have made of a history, though the SDK does not walk it."""

import io
from datetime import date

import anthropic
import pytest
from anthropic.types import TextBlock
from clients.provider import Provider
from support import SONNET, assistant, text, user

from warmprompt import wrap


def image(data):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def dated_call():
    return {"type": "tool_use", "id": "a", "name": "book", "input": {"day": date(2026, 12, 1)}}


HISTORIES = {
    "plain": lambda: [user("Hello.")],
    "reply objects": lambda: [user("Hello."), assistant([TextBlock(type="text", text="Hi.")]), user("Go on.")],
    "generator": lambda: [user(text(words) for words in ("One.", "Two."))],
    "omitted field": lambda: [user([text("Hello.", citations=anthropic.omit)])],
    "file": lambda: [user([image(io.BytesIO(b"pixels"))])],
    "date": lambda: [user("Book."), assistant([dated_call()]), user([{"type": "tool_result", "tool_use_id": "a"}])],
}


@pytest.mark.parametrize("mode", ["on", "shadow", "off"])
@pytest.mark.parametrize("kind", HISTORIES)
def test_the_history_arrives_as_from_a_bare_client_also_on_a_retry(kind, mode, caplog, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    provider = Provider()
    bare = provider.client(max_retries=1)
    bare.messages.create(model=SONNET, max_tokens=9, messages=HISTORIES[kind]())
    provider.failures = [529]
    client = wrap(bare, "chat", route="direct", mode=mode, profile={"markers": False})
    client.messages.create(model=SONNET, max_tokens=9, messages=HISTORIES[kind]())
    expected, *attempts = (body["messages"] for body in provider.bodies)
    assert attempts == [expected, expected]
    assert caplog.messages == []
