"""`wrap` on google-genai's client."""

import asyncio
import gc
import json
import uuid

import pytest
from clients.clouds import GEMINI, Gemini
from clients.provider import IDENTITY, App, todo_in
from google import genai
from google.auth.credentials import Credentials
from google.genai import errors

from warmprompt import Prompt, Section, conversation_of, in_conversation, unwrap, wrap

REQUEST = {"model": GEMINI, "contents": "Hello."}


def totals(client):
    with conversation_of(client) as chat:
        return chat.totals()


def view(body):
    return [body.get("systemInstruction"), body["contents"]]


async def async_stream(chat):
    return "".join([chunk.text async for chunk in await chat.send_message_stream("Go on.")])


WAYS = {
    "sync": lambda chat: chat.send_message("Go on.").text,
    "sync stream": lambda chat: "".join(chunk.text for chunk in chat.send_message_stream("Go on.")),
    "async": lambda chat: asyncio.run(chat.send_message("Go on.")).text,
    "async stream": lambda chat: asyncio.run(async_stream(chat)),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_chat_is_laid_out_recorded_and_answered_as_before(way, caplog):
    provider = Gemini()
    app = App(provider, bare=provider.client())
    client = app.client()
    chat = (client.aio if "async" in way else client).chats.create(model=GEMINI)
    for app.todo in ("todo-a", "todo-b", "todo-c"):
        assert WAYS[way](chat) == "Done, done."
        assert todo_in(view(provider.bodies[-1])) == app.todo
    *_, second, last = provider.bodies
    assert last["systemInstruction"] == second["systemInstruction"]
    assert IDENTITY[:40] in json.dumps(last["systemInstruction"])
    assert last.keys() <= {"contents", "systemInstruction", "generationConfig"}
    assert totals(client).usage.read == totals(client.aio).usage.read == 6000
    assert isinstance(client, genai.Client)
    assert not caplog.records


@pytest.mark.parametrize("way", ["sync", "sync stream"])
def test_a_history_with_another_reply_gets_nothing_of_the_first_users_prompt(way):
    provider, record = Gemini(), ["record of Ada"]
    prompt = Prompt([Section("customer", lambda: record[-1], scope="turn", delivery="append")])
    client = wrap(provider.client(), "shared", prompt=prompt, route="direct")
    WAYS[way](client.chats.create(model=GEMINI))
    record.append("record of Ben")
    turns = [("user", "Go on."), ("model", "Welcome back."), ("user", "Thanks.")]
    contents = [{"role": role, "parts": [{"text": words}]} for role, words in turns]
    client.models.generate_content(model=GEMINI, contents=contents)
    assert "record of Ben" in str(provider.bodies[-1])
    assert "record of Ada" not in str(provider.bodies[-1])


def test_each_round_of_automatic_function_calling_is_laid_out():
    provider = Gemini()
    app = App(provider, bare=provider.client())

    def read(path: str) -> str:
        """Reads a file."""
        app.todo = f"todo-{path}"
        return "ok"

    provider.parts = [{"functionCall": {"name": "read", "args": {"path": path}}} for path in "ab"]
    app.client().models.generate_content(**REQUEST, config={"tools": [read], "system_instruction": "Mine."})
    assert [todo_in(view(body)) for body in provider.bodies] == ["todo-first", "todo-a", "todo-b"]
    assert totals(app.client()).calls == 3


def test_a_stream_keeps_the_id_of_the_block_that_made_it():
    (first, second), client = (uuid.uuid4(), uuid.uuid4()), wrap(Gemini().client())
    with in_conversation(first):
        stream = client.models.generate_content_stream(**REQUEST)
    with in_conversation(second):
        list(stream)
    assert [totals(wrap(client, name)).calls for name in (first, second)] == [1, 0]


def test_the_original_an_unwrapped_copy_and_other_endpoints_go_as_written():
    provider = Gemini()
    app = App(provider, bare=provider.client())
    app.bare.models.generate_content(**REQUEST)
    unwrap(app.client()).models.generate_content(**REQUEST)
    asyncio.run(unwrap(app.client().aio).models.generate_content(**REQUEST))
    app.client().models.count_tokens(**REQUEST)
    assert [body["contents"] for body in provider.bodies] == [[{"role": "user", "parts": [{"text": "Hello."}]}]] * 4
    assert "todo" not in str(provider.bodies)


def test_collecting_a_copy_or_the_original_closes_no_connection():
    provider = Gemini()
    bare = provider.client()
    wrap(bare, "dropped")
    kept = wrap(wrap(provider.client()), "kept").aio
    gc.collect()
    assert bare.models.generate_content(**REQUEST).text
    assert asyncio.run(kept.models.generate_content(**REQUEST)).text
    wrap(bare).close()
    with pytest.raises(RuntimeError, match="closed"):
        bare.models.generate_content(**REQUEST)


@pytest.mark.parametrize("way", WAYS)
def test_the_providers_errors_pass_through(way):
    provider = Gemini()
    client, provider.errors = wrap(provider.client(), uuid.uuid4()), ["Too long."]
    with pytest.raises(errors.ClientError, match="Too long"):
        WAYS[way]((client.aio if "async" in way else client).chats.create(model=GEMINI))
    assert (len(provider.bodies), totals(client).calls) == (1, 0)


def test_other_keys_are_kept_apart_and_a_login_that_refreshes_is_not():
    class Login(Credentials):
        expired = True

        def refresh(self, request):
            self.token = f"{self.token}x"

    provider, name = Gemini(), uuid.uuid4()
    vertex = [provider.client(vertexai=True, project="p", location="l", credentials=Login()) for _ in range(2)]
    keyed = [provider.client(api_key=key, vertexai=False) for key in ("one", "one", "two")]
    for client in (vertex[0], vertex[0], keyed[0]):
        wrap(client, name).models.generate_content(**REQUEST)
    assert len({request.headers.get("authorization") for request in provider.requests}) == 3
    assert [totals(wrap(client, name)).calls for client in (*vertex, *keyed)] == [2, 0, 1, 1, 0]
