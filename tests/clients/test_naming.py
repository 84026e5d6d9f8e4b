"""Ids for each call: `in_conversation` and functions, across threads, tasks and streams."""

import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import anthropic
import openai
import pytest
from clients.clouds import GEMINI, Gemini
from clients.provider import Provider
from support import GPT, OPUS, user

from warmprompt import MemoryStore, PromptError, conversation_of, in_conversation, wrap

REQUEST = {"model": OPUS, "max_tokens": 9, "messages": [user("Hello.")]}


def wrapped(kind=anthropic.Anthropic, conversation=None, **options):
    provider = Provider()
    return provider, wrap(provider.client(kind), conversation, store=MemoryStore(), **options)


def calls_in(client, *names):
    counts = []
    for name in names:
        with in_conversation(name), conversation_of(client) as chat:
            counts.append(chat.totals().calls)
    return counts


def test_text_numbers_and_uuids_name_a_conversation():
    (_, client), token = wrapped(), uuid.uuid4()
    for name in (42, "42", token, 0):
        with in_conversation(name):
            client.messages.create(**REQUEST)
    client.messages.create(**REQUEST)
    assert calls_in(client, 42, str(token), "0") == [2, 1, 1]


def test_the_innermost_block_counts_and_none_means_no_id():
    _, client = wrapped()
    with in_conversation("outer"):
        with in_conversation("inner"):
            client.messages.create(**REQUEST)
        with in_conversation(None):
            client.messages.create(**REQUEST)
        client.messages.create(**REQUEST)
    assert calls_in(client, "outer", "inner") == [1, 1]
    with pytest.raises(PromptError, match="in_conversation"):
        conversation_of(client)


def test_an_id_given_to_wrap_outranks_the_block():
    _, client = wrapped(conversation=7)
    with in_conversation("other"):
        client.messages.create(**REQUEST)
    assert calls_in(client, None) == [1]


def test_a_function_is_asked_on_each_call():
    store, provider, names = MemoryStore(), Provider(), iter(["a", 5, None, "a"])
    client = wrap(provider.client(), names.__next__, store=store)
    for _ in range(4):
        client.messages.create(**REQUEST)
    assert calls_in(wrap(provider.client(), store=store), "a", 5) == [2, 1]


@pytest.mark.parametrize("function", [lambda: 1 / 0, lambda: ["a"], lambda: ""])
def test_a_function_that_gives_no_id_fails_only_a_strict_call(function, caplog):
    assert wrapped(conversation=function)[1].messages.create(**REQUEST).content
    assert "gave no id" in caplog.text
    with pytest.raises((ZeroDivisionError, PromptError)):
        wrapped(conversation=function, strict=True)[1].messages.create(**REQUEST)


@pytest.mark.parametrize("name", [True, b"a", ["a"], ""])
def test_what_is_no_id_is_named(name):
    with pytest.raises(PromptError, match="must be an id"), in_conversation(name):
        pass


def test_an_async_function_is_refused_at_once():
    with pytest.raises(PromptError, match="plain function"):
        wrapped(conversation=asyncio.sleep)


def test_each_thread_has_its_own_id():
    (_, client), together = wrapped(), threading.Barrier(4)

    def talk(count):
        with in_conversation(count):
            together.wait()
            for _ in range(count):
                client.messages.create(**REQUEST)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(talk, [1, 2, 3, 4]))
    assert calls_in(client, 1, 2, 3, 4) == [1, 2, 3, 4]


def test_a_task_keeps_the_id_of_the_block_that_started_it():
    _, client = wrapped(anthropic.AsyncAnthropic)

    async def talk(count):
        for _ in range(count):
            await asyncio.sleep(0)
            await client.messages.create(**REQUEST)

    async def main():
        tasks = []
        for count in (1, 2, 3):
            with in_conversation(count):
                tasks.append(asyncio.create_task(talk(count)))
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert calls_in(client, 1, 2, 3) == [1, 2, 3]


STREAMS = {
    "create": (anthropic.Anthropic, lambda client: client.messages.create(**REQUEST, stream=True)),
    "messages": (anthropic.Anthropic, lambda client: client.messages.stream(**REQUEST)),
    "beta": (anthropic.Anthropic, lambda client: client.beta.messages.stream(**REQUEST, extra_headers={"a": "b"})),
    "chat": (openai.OpenAI, lambda client: client.chat.completions.stream(model=GPT, messages=[user("Hello.")])),
    "responses": (openai.OpenAI, lambda client: client.responses.stream(model=GPT, input="Hello.")),
}


@pytest.mark.parametrize("way", STREAMS)
def test_a_stream_keeps_the_id_of_the_block_that_made_it(way):
    kind, open_stream = STREAMS[way]
    provider, client = wrapped(kind)
    with in_conversation("会话"):
        stream = open_stream(client)
    with in_conversation("other"), stream as events:
        list(events)
    assert calls_in(client, "会话", "other") == [1, 0]
    assert "warmprompt" not in str(provider.requests[0].headers)


def test_generators_leave_no_id_behind_wherever_and_whenever_they_end():
    _, client = wrapped()

    def answer(name):
        with in_conversation(name):
            yield

    first, second, elsewhere = answer("first"), answer("second"), answer("elsewhere")
    for generator in (first, second, first, second):
        next(generator, None)
    for _ in range(2):  # as a web server steps through a response in a thread pool
        copy_context().run(next, elsewhere, None)
    client.messages.create(**REQUEST)
    assert calls_in(client, "first", "second", "elsewhere") == [0, 0, 0]


@pytest.mark.parametrize("way", STREAMS)
def test_a_stream_without_an_id_joins_no_conversation_later(way):
    (kind, open_stream), reports = STREAMS[way], []
    provider, client = wrapped(kind, on_call=reports.append)
    stream = open_stream(client)
    with in_conversation("other"), stream as events:
        list(events)
    assert [report.conversation for report in reports] == [None]
    assert "warmprompt" not in str(provider.requests[0].headers)


def test_nor_does_one_of_gemini():
    reports = []
    client = wrap(Gemini().client(), on_call=reports.append)
    stream = client.models.generate_content_stream(model=GEMINI, contents="Hello.")
    with in_conversation("other"):
        list(stream)
    assert [report.conversation for report in reports] == [None]


def test_the_id_is_not_sent_when_a_stream_resumes_a_response():
    provider, client = wrapped(openai.OpenAI)
    provider.failures = [404]
    with in_conversation("会话"), pytest.raises(openai.NotFoundError), client.responses.stream(response_id="resp_1"):
        pass
    assert "warmprompt" not in str(provider.requests[0].headers)
