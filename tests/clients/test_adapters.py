"""What holds for every adapter: modes, reports, the one retry, headers and keep-alives."""

import asyncio
import inspect
import json
from contextlib import ExitStack
from functools import partial

import anthropic
import httpx2
import openai
import pytest
from clients.clouds import BEDROCK_OPUS, GEMINI, Bedrock, Gemini
from clients.provider import IDENTITY, thoughts
from clients.served import ServedProvider, proxy_to, serving
from support import GPT, OPUS, assistant, text, thinking, user

from warmprompt import MemoryStore, instrument, wrap
from warmprompt.clients.call import Call

MESSAGES = {"model": OPUS, "max_tokens": 9, "system": IDENTITY, "messages": [user("你好")]}
CHAT = {"model": GPT, "messages": [{"role": "system", "content": IDENTITY}, user("你好")]}
CONVERSE = {"modelId": BEDROCK_OPUS, "system": [{"text": IDENTITY}], "messages": [user([{"text": "你好"}])]}
GENERATE = {"model": GEMINI, "contents": "你好", "config": {"system_instruction": IDENTITY}}


class Refusing(ServedProvider):
    def __init__(self):
        super().__init__()
        self.errors = []

    def answer(self, request):
        response = super().answer(request)
        return httpx2.Response(400, json={"error": {"message": self.errors.pop(0)}}) if self.errors else response


def messages(client, streams, request=MESSAGES):
    return client.messages.create(**request, stream=streams)


def chat(client, streams):
    return client.chat.completions.create(**CHAT, stream=streams)


def converse(client, streams):
    return client.converse_stream(**CONVERSE)["stream"] if streams else client.converse(**CONVERSE)


def generate(client, streams):
    return (client.models.generate_content_stream if streams else client.models.generate_content)(**GENERATE)


#: The provider, the SDK's class if it has several, and how to call.
CLIENTS = {
    "anthropic": (Refusing, anthropic.Anthropic, messages),
    "async anthropic": (Refusing, anthropic.AsyncAnthropic, messages),
    "openai": (Refusing, openai.OpenAI, chat),
    "async openai": (Refusing, openai.AsyncOpenAI, chat),
    "boto3": (Bedrock, None, converse),
    "genai": (Gemini, None, generate),
    "async genai": (Gemini, None, lambda client, streams: generate(client.aio, streams)),
}
WAYS = [
    *((how, name) for how in ("wrap", "instrument") for name in CLIENTS),
    ("proxy", "anthropic"),
    ("proxy", "openai"),
]
ON_MESSAGES = [way for way in WAYS if "anthropic" in way[1]]


class Rig:
    def __init__(self, how, name, streams, stack):
        provider, self.kind, self.call = CLIENTS[name]
        self.how, self.streams, self.stack, self.provider = how, streams, stack, provider()
        self.client = self.provider.client(self.kind) if self.kind else self.provider.client()

    def adapt(self, conversation="chat", **options):
        options |= {"route": "direct", "store": MemoryStore()}
        if self.how == "wrap":
            self.client = wrap(self.client, conversation, **options)
        elif self.how == "instrument":
            self.stack.callback(instrument(conversation, **options))
        else:
            url = self.stack.enter_context(proxy_to(self.stack.enter_context(serving(self.provider)), **options))
            http = self.stack.enter_context(httpx2.Client(trust_env=False))
            path = f"/c/{conversation}" if conversation else ""
            self.client = self.client.with_options(base_url=url + path, http_client=http)

    def ask(self, *more):
        async def read():
            result = self.call(self.client, self.streams, *more)
            result = await result if inspect.isawaitable(result) else result
            if self.streams:
                return [each async for each in result] if hasattr(result, "__aiter__") else list(result)
            return result

        assert asyncio.run(read())

    def sent(self):
        return [getattr(request, "content", None) or request.body for request in self.provider.requests]


@pytest.fixture(params=[False, True], ids=["whole", "stream"])
def streams(request):
    return request.param


@pytest.fixture
def rig(way, streams):
    with ExitStack() as stack:
        yield Rig(*way, streams, stack)


def each_of(ways):
    return pytest.mark.parametrize("way", ways, ids=" ".join)


@each_of(WAYS)
def test_shadow_and_off_send_the_same_bytes_and_only_off_reports_nothing(rig, monkeypatch, caplog):
    reports = []
    rig.ask()
    rig.adapt(mode="shadow", on_call=reports.append)
    rig.ask()
    monkeypatch.setenv("WARMPROMPT_MODE", "off")
    rig.ask()
    assert len(set(rig.sent())) == 1
    monkeypatch.setenv("WARMPROMPT_MODE", "on")
    rig.ask()
    assert [(each.conversation, each.mode, each.usage.read) for each in reports] == [
        ("chat", mode, 2000) for mode in ("shadow", "on")
    ]
    assert not caplog.records


@each_of(WAYS)
def test_a_call_without_an_id_is_reported_and_an_observer_that_raises_costs_a_log_line(rig, caplog):
    reports = []
    rig.adapt(None, on_call=lambda report: reports.append(report) or 1 / 0)
    rig.ask()
    assert [(each.conversation, each.usage.read) for each in reports] == [(None, 2000)]
    assert len(caplog.records) == 1


@each_of(WAYS)
def test_a_refused_call_is_replaced_once(rig, monkeypatch):
    refusals, finished = [], []

    async def refused(self, status, error):
        refusals.append((status, b"No." in error))
        second = Call(json.loads(json.dumps(self.body, ensure_ascii=False).replace("你好", "Second try.")))
        second.finish = partial(finish, second)
        return second

    async def finish(call, response=None):
        finished.append(call)

    monkeypatch.setattr(Call, "refused", refused)
    rig.adapt()
    rig.provider.errors = ["No."]
    rig.ask()
    assert [b"Second try." in content for content in rig.sent()] == [False, True]
    assert (refusals, len(set(finished))) == ([(400, True)], 1)
    rig.provider.errors = ["No.", "Never."]
    with pytest.raises(Exception, match="Never"):
        rig.ask()
    assert len(rig.sent()) == 4


@each_of(ON_MESSAGES)
def test_a_call_that_is_refused_for_its_thinking_goes_again_without_it(rig):
    rig.adapt(mode="off")
    rig.provider.errors = ["messages.1.content.0: Invalid `signature` in `thinking` block"]
    history = [user("Hello."), assistant([thinking("made elsewhere"), text("Hello.")]), user("Go on.")]
    rig.ask(MESSAGES | {"messages": history})
    assert [len(thoughts(body)) for body in rig.provider.bodies] == [1, 0]


@pytest.mark.parametrize("mode", ["on", "off"])
@each_of([way for way in WAYS if CLIENTS[way[1]][1]])
def test_the_headers_that_a_call_asks_for_are_sent(rig, mode, monkeypatch):
    def headers(self, own):
        return {"x-affinity": next(value for name, value in own.items() if name.lower() == "user-agent")}

    monkeypatch.setattr(Call, "headers", headers)
    rig.adapt(mode=mode)
    rig.ask()
    sent = rig.provider.requests[0].headers
    assert sent["x-affinity"] == sent["user-agent"]


@each_of([("instrument", "anthropic"), ("instrument", "async anthropic"), ("instrument", "boto3"), ("wrap", "boto3")])
def test_a_keep_alive_goes_out_as_it_is_and_its_usage_comes_back(rig, monkeypatch):
    senders, reports = [], []

    async def finish(self, response=None):
        senders.append(self.send_ping)

    monkeypatch.setattr(Call, "finish", finish)
    rig.adapt(on_call=reports.append)
    rig.ask()
    ping = MESSAGES if rig.kind else CONVERSE
    assert 2000 in asyncio.run(senders[0](ping))["usage"].values()
    assert rig.provider.bodies[1]["system"] == ping["system"]
