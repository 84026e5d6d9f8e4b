"""`instrument` reaches clients that it was never given, and touches nothing but their calls to a model."""

import asyncio
import contextlib
import json
import uuid
from itertools import count

import anthropic
import botocore.client
import httpx
import httpx2
import openai
import pytest
from anthropic.lib.credentials import AccessToken
from clients.clouds import BEDROCK_OPUS, GEMINI, Bedrock, Gemini
from clients.provider import IDENTITY, PROMPT, URL, App, Provider, in_reading_order, thoughts, todo_in
from support import GPT, OPUS, extends, user

from warmprompt import MemoryStore, Prompt, PromptError, conversation_of, in_conversation, instrument, unwrap, wrap

REQUEST = {"model": OPUS, "max_tokens": 9, "messages": [user("Hello.")]}
CONVERSE = {"modelId": BEDROCK_OPUS, "messages": [{"role": "user", "content": [{"text": "Hello."}]}]}
ENTRIES = [
    *((kind, "send") for package in (httpx, httpx2) for kind in (package.Client, package.AsyncClient)),
    (botocore.client.BaseClient, "_make_api_call"),
]


@pytest.fixture
def instrumented():
    undos = []
    yield lambda *arguments, **options: undos.append(instrument(*arguments, **options)) or undos[-1]
    for undo in undos:
        undo()


def recorder(package, requests, answer=None):
    def handle(request):
        requests.append(request)
        return package.Response(200, json=answer or {})

    return package.Client(transport=package.MockTransport(handle), base_url=URL, trust_env=False)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
def test_a_client_that_exists_already_is_laid_out_and_recorded(kind, streams, instrumented, caplog):
    app = App(kind=kind, store=MemoryStore())
    instrumented(prompt=PROMPT, context=app, route="direct", **app.options)

    async def ask():
        if kind is anthropic.Anthropic and streams:
            with app.bare.messages.stream(**app.request()) as stream:
                return stream.get_final_message()
        if streams:
            async with app.bare.messages.stream(**app.request()) as stream:
                return await stream.get_final_message()
        reply = app.bare.messages.create(**app.request())
        return reply if kind is anthropic.Anthropic else await reply

    for app.todo in ("todo-a", "todo-b", "todo-c"):
        with in_conversation(app.name):
            app.accept(asyncio.run(ask()))
        assert todo_in(in_reading_order(app.provider.bodies[-1])) == app.todo
    first, _, last = app.provider.bodies
    assert (extends(last, first), len(thoughts(last))) == (True, 2)
    assert int(app.provider.requests[-1].headers["content-length"]) == len(app.provider.requests[-1].content)
    with conversation_of(app.client()) as chat:
        assert chat.totals().usage.read == 6000
    assert not caplog.records


def test_openai_gemini_vertex_and_boto3_are_reached(instrumented, caplog):
    records, provider, gemini, bedrock = [], Provider(), Gemini(), Bedrock()
    instrumented(uuid.uuid4, prompt=Prompt("Be brief."), log=records.append)
    gpt = provider.client(openai.OpenAI)
    gpt.chat.completions.create(model=GPT, messages=[user("Hello.")])
    list(gpt.responses.create(model=GPT, input="Hello.", stream=True))
    provider.client(anthropic.AnthropicVertex, region="r", project_id="p", access_token="t").messages.create(**REQUEST)
    google = gemini.client()
    google.models.generate_content(model=GEMINI, contents="Hello.")
    bedrock.client().converse(**CONVERSE)
    list(bedrock.client().converse_stream(**CONVERSE)["stream"])
    bodies = [*provider.bodies, *gemini.bodies, *bedrock.bodies]
    assert ["Be brief." in str(body) for body in bodies] == [True] * 6
    assert "model" not in provider.bodies[2] | gemini.bodies[0]
    assert "systemInstruction" in gemini.bodies[0]
    assert [bool(record["usage"]) for record in records] == [True] * 6
    assert not caplog.records


@pytest.mark.parametrize("package", [httpx, httpx2])
@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("/channels/1/messages", {"json": {"content": "Hello."}}),
        ("/chats/messages", {"json": {"messages": ["Hello."]}}),
        ("/v1/embeddings", {"json": REQUEST}),
        ("/v1/messages", {"data": {"model": OPUS, "messages": "Hello."}}),
        ("/v1/messages", {"content": b"[" * 100_000}),
        ("/v1/messages", {"json": REQUEST, "headers": {"Authorization": "AWS4-HMAC-SHA256 Signature=1"}}),
        ("/v1/messages", {"json": REQUEST, "headers": {"Content-Digest": "sha-256=:a:"}}),
        ("/v1/messages", {"json": REQUEST, "headers": {"X-Gateway-Signature": "1"}}),
        ("/v1/messages?X-Amz-Signature=1", {"json": REQUEST}),
        ("/model/claude/invoke", {"json": REQUEST | {"anthropic_version": "1"}}),
    ],
)
def test_other_requests_and_signed_ones_are_not_touched(package, path, options, instrumented, caplog):
    instrumented("chat", prompt=Prompt("Be brief."), store=MemoryStore())
    sent = []
    client = recorder(package, sent)
    request = client.build_request("POST", path, **options)
    client.send(request)
    client.post("/v1/messages", json=REQUEST)
    assert sent[0] is request
    assert b"Be brief." in sent[1].content
    assert not caplog.records


def test_a_body_that_is_a_stream_is_left_to_its_client(instrumented):
    instrumented("chat", prompt=Prompt("Be brief."), store=MemoryStore())
    sent = []
    recorder(httpx, sent).post("/v1/messages", content=iter([json.dumps(REQUEST).encode()]))
    assert json.loads(sent[0].content) == REQUEST


def test_fields_that_are_named_like_an_sdks_arguments_stay_in_the_body(instrumented):
    instrumented("chat", prompt=Prompt("Be brief."), store=MemoryStore())
    sent, odd = [], {"timeout": 5, "extra_body": {"a": 1}, "extra_headers": {"b": "2"}, "half": "\ud83d"}
    recorder(httpx, sent).post("/v1/messages", content=json.dumps(REQUEST | odd))
    assert json.loads(sent[0].content).items() >= odd.items()
    assert b"Be brief." in sent[0].content


def test_no_call_is_handled_twice(instrumented):
    provider, gemini, bedrock, asked = Provider(), Gemini(), Bedrock(), []
    instrumented(lambda: asked.append("older"))
    instrumented(lambda: asked.append("newer"))
    for change in (lambda client: wrap(client, uuid.uuid4()), unwrap):
        change(provider.client()).messages.create(**REQUEST)
        asyncio.run(change(provider.client(openai.AsyncOpenAI)).responses.create(model=GPT, input="Hello."))
        list(change(gemini.client()).models.generate_content_stream(model=GEMINI, contents="Hello."))
        change(bedrock.client()).converse(**CONVERSE)
    assert asked == []
    inner = recorder(httpx2, [])
    outer = httpx2.Client(transport=httpx2.MockTransport(inner.send))
    outer.post(f"{URL}/v1/messages", json=REQUEST)
    assert asked == ["newer"]


def test_undo_restores_the_classes_in_any_order(instrumented):
    before, sent = [getattr(*entry) for entry in ENTRIES], []
    first, second = (instrumented(uuid.uuid4, prompt=Prompt(text)) for text in ("First.", "Second."))
    for undo in (first, first, second):
        undo()
        recorder(httpx, sent).post("/v1/messages", json=REQUEST)
    assert [b"Second." in request.content for request in sent] == [True, True, False]
    assert [getattr(*entry) for entry in ENTRIES] == before


def test_undo_leaves_a_later_patch_in_place(instrumented):
    undo, sent, traced = instrumented(uuid.uuid4, prompt=Prompt("Be brief.")), [], []
    ours = httpx.Client.send
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(httpx.Client, "send", lambda *arguments, **more: traced.append(1) or ours(*arguments, **more))
        undo()
        recorder(httpx, sent).post("/v1/messages", json=REQUEST)
    assert (json.loads(sent[0].content), traced) == (REQUEST, [1])


def test_keys_are_kept_apart_and_rotating_tokens_are_not(instrumented):
    provider, numbers = Provider(), count()
    instrumented(route="direct")

    def finds_state(first, second):
        app = App(provider)
        with in_conversation(app.name):
            for client, todo in ((first, "todo-a"), (second, "todo-b")):
                with contextlib.suppress(anthropic.BadRequestError):
                    app.accept(client.messages.create(**app.request(system=f"{IDENTITY}\n\n# Todo\n{todo}")))
        return "todo-a" in str(provider.bodies[-1])

    keyed = provider.client()
    oauth = provider.client(api_key=None, credentials=lambda **_: AccessToken(f"t{next(numbers)}", expires_at=1))
    vertex = provider.client(anthropic.AnthropicVertex, region="r", project_id="p", access_token="ya29.one")
    assert finds_state(keyed, provider.client())
    assert not finds_state(keyed, keyed.with_options(api_key="dummy-2"))
    assert finds_state(oauth, oauth.with_options(timeout=3))
    assert finds_state(vertex, vertex.with_options(access_token="ya29.two"))
    assert not finds_state(vertex, vertex.with_options(project_id="other"))


def test_a_sync_client_goes_past_an_async_store(instrumented, caplog):
    class Store:
        async def get(self, key, value=None):
            return None

        swap = delete = get

    instrumented("chat", prompt=Prompt("Be brief."), store=Store())
    provider = Provider()
    provider.client().messages.create(**REQUEST)
    asyncio.run(provider.client(anthropic.AsyncAnthropic).messages.create(**REQUEST))
    assert ["Be brief." in str(body) for body in provider.bodies] == [False, True]
    assert "cannot wait for an async store" in caplog.text


def test_a_wrong_option_is_named_at_once_and_patches_nothing():
    before = httpx.Client.send
    with pytest.raises(PromptError, match="shadow"):
        instrument(mode="watch")
    assert httpx.Client.send is before
