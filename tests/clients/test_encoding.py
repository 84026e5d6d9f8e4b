"""A wrapped client encodes its own bodies, and they are what the SDK would have sent."""

import datetime
import json

import anthropic
import httpx2
import openai
import pytest
from support import GPT, OPUS, assistant, user

from warmprompt import MemoryStore, wrap
from warmprompt.clients.adapters import encoding


def bodies(kind, call, change=lambda client: client):
    """The bytes of calls whose history grows, is edited in place and is rewound, under a changing system prompt."""
    sent = []
    transport = httpx2.MockTransport(lambda request: sent.append(request) or httpx2.Response(200, json={}))
    bare = kind(api_key="dummy", base_url="http://127.0.0.1:1", http_client=httpx2.Client(transport=transport))
    client, history = change(wrap(bare, "chat", route="direct", store=MemoryStore())), [user("你好")]
    for step in range(8):
        call(client, f"Be brief.\n\n# Step\n{step // 2}", history)
        history += [assistant(f"Reply {step}."), user("Go on.")]
        if step == 3:
            history[2]["content"] = "Edited."
        if step == 5:
            del history[3:]
    return [(request.headers["content-type"], request.content) for request in sent]


def message(client, system, history):
    client.messages.create(model=OPUS, max_tokens=9, system=system, messages=history)


def chat(client, system, history):
    client.chat.completions.create(model=GPT, messages=[{"role": "system", "content": system}, *history])


def response(client, system, history):
    client.responses.with_raw_response.create(model=GPT, instructions=system, input=history)


@pytest.mark.parametrize(
    ("kind", "call"), [(anthropic.Anthropic, message), (openai.OpenAI, chat), (openai.OpenAI, response)]
)
def test_the_bytes_are_those_that_a_subclass_leaves_to_the_sdk(kind, call):
    assert bodies(kind, call) == bodies(type("Subclass", (kind,), {}), call)


def test_middleware_that_is_added_later_can_read_the_body():
    seen = []

    def spy(request, call_next):
        seen.append(request.json)
        return call_next(request)

    sent = bodies(anthropic.Anthropic, message, lambda client: client.with_options(timeout=5).with_middleware(spy))
    assert seen == [json.loads(content) for _, content in sent]


def test_what_only_the_sdk_can_encode_is_left_to_it():
    def dated(client, system, history):
        client.chat.completions.create(model=GPT, messages=history, extra_body={"day": datetime.datetime(2026, 1, 2)})

    assert json.loads(bodies(openai.OpenAI, dated)[0][1])["day"] == "2026-01-02T00:00:00"


def test_a_message_is_encoded_once_wherever_it_stands(monkeypatch):
    seen = []
    monkeypatch.setattr(encoding, "_bytes", lambda value: seen.append(value) or json.dumps(value).encode())
    first, second = ([user(f"{chat} {step}") for step in range(9)] for chat in "ab")
    for encoder, histories in ((encoding.Encoder(), [first]), (encoding.Encoder(capacity=20_000), [first, second])):
        seen.clear()
        for start in range(6):
            for history in histories:
                body = {"messages": history[start : start + 4]}
                assert json.loads(encoder.encode(body, {})) == body
        assert len([value for value in seen if value != "messages"]) == 9 * len(histories)


def test_a_message_of_the_callers_own_is_never_remembered():
    encoder, body = encoding.Encoder(), {"messages": [user("Before.")]}
    encoder.encode(body, body)
    body["messages"][0]["content"] = "After."
    assert b"After." in encoder.encode(body, body)
