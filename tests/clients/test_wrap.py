import asyncio
import copy
import inspect
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pydantic
import pytest
from clients.provider import IDENTITY, PROMPT, SAID, App, Provider, in_reading_order, openai_app, thoughts, todo_in
from support import GLM, GPT, OPUS, RENDER, SONNET, assistant, call, extends, flat, marked, said, text, user

from warmprompt import MemoryStore, Prompt, PromptError, RequestError, Section, conversation_of, unwrap, wrap


class Answer(pydantic.BaseModel):
    done: bool


async def drained(result):
    """Use whatever an SDK method returns to its end, sync or async."""
    result = await result if inspect.isawaitable(result) else result
    if hasattr(result, "__aenter__"):
        async with result as opened:
            return await opened.parse() if hasattr(opened, "parse") else [event async for event in opened]
    if hasattr(result, "__enter__"):
        with result as opened:
            return opened.parse() if hasattr(opened, "parse") else list(opened)
    if hasattr(result, "http_response"):
        return await drained(result.parse())
    return result


def run(result):
    return asyncio.run(drained(result))


def totals(client):
    with conversation_of(client) as chat:
        return chat.totals()


WAYS = {
    "create": lambda resource, request, _: resource.create(**request),
    "create stream": lambda resource, request, _: resource.create(**request, stream=True),
    "stream": lambda resource, request, _: resource.stream(**request),
    "parse": lambda resource, request, key: resource.parse(**request, **{key: Answer}),
    "raw": lambda resource, request, _: resource.with_raw_response.create(**request),
    "raw stream": lambda resource, request, _: resource.with_raw_response.create(**request, stream=True),
    "unread": lambda resource, request, _: resource.with_streaming_response.create(**request),
}
RESOURCES = {
    "messages": (lambda client: client.messages, "output_format"),
    "beta.messages": (lambda client: client.beta.messages, "output_format"),
    "chat": (lambda client: client.chat.completions, "response_format"),
    "responses": (lambda client: client.responses, "text_format"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", RESOURCES)
@pytest.mark.parametrize("flavour", ["", "Async"])
def test_every_way_to_call_is_laid_out_recorded_and_answered_as_before(flavour, name, way, caplog):
    kind = getattr(anthropic, f"{flavour}Anthropic") if "messages" in name else getattr(openai, f"{flavour}OpenAI")
    app, (resource, key) = App(kind=kind), RESOURCES[name]
    results, app.provider.thinks = [], False  # a signature would tell the two prompts apart
    for app.todo in ("todo-first", "todo-second"):
        requests = {"chat": {"messages": app.history}, "responses": {"input": app.history}}
        request = requests[name] | {"model": GPT} if name in requests else app.request()
        before = copy.deepcopy(request)
        results.append(run(WAYS[way](resource(app.client().with_options(timeout=9)), request, key)))
        assert request == before
        app.history = [*app.history, assistant(SAID), user("Go on.")]
    sent = json.dumps(in_reading_order(app.provider.bodies[1]))
    assert sent.index("todo-first") < sent.index("Go on.") < sent.index("todo-second")
    spent = totals(app.client())
    assert (spent.calls, spent.usage.read, spent.usage.total) == (2, 4000, 4074)
    assert type(app.client()) is kind
    assert not caplog.records

    other = App(kind=kind)
    other.provider.thinks = False
    expected = run(WAYS[way](resource(other.bare), request, key))
    assert repr(results[0]) == repr(expected)
    assert "todo" not in str(other.provider.bodies)


def test_a_changing_system_string_keeps_its_first_version():
    app = App()
    for todo in ("todo-a", "todo-b", "todo-b", "todo-c"):
        system = f"{IDENTITY}\n\n# Todo\n{todo}"
        app.accept(app.client(prompt=None).messages.create(**app.request(system=system)))
        assert todo_in(in_reading_order(app.provider.bodies[-1])) == todo
    first, *_, last = app.provider.bodies
    assert extends(last, first)
    assert len(thoughts(last)) == 3


def run_tools(app, between=lambda: None, **options):
    """Three calls of the SDK's tool runner. Its tool changes the todo."""

    def read(path: str, limit: int) -> str:
        """Reads a file."""
        app.todo = f"todo-{path}"
        between()
        return "ok"

    @anthropic.beta_async_tool(name="read")
    async def read_later(path: str, limit: int) -> str:
        """Reads a file."""
        return read(path, limit)

    app.provider.contents = [[call("a")], [call("b")]]
    tool = read_later if isinstance(app.bare, anthropic.AsyncAnthropic) else anthropic.beta_tool(read)
    run(app.client().beta.messages.tool_runner(**app.request(system="Mine."), tools=[tool], **options).until_done())
    assert [todo_in(in_reading_order(view)) for view in app.provider.views] == ["todo-first", "todo-a", "todo-b"]
    return app.provider.views


@pytest.mark.parametrize("options", [{}, {"thread": False}], ids=["thread", "whole history"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
def test_the_tool_runner_gets_notes_between_its_calls(kind, stream, options, caplog):
    app = App(kind=kind)
    first, second, third = run_tools(app, stream=stream, **options)
    assert extends(third, second)
    assert extends(second, first)
    assert ("thread" in third, len(thoughts(third))) == (not options, 2)
    assert str(third).count("Mine.") == str(third).count(IDENTITY[:40]) == 1
    assert totals(app.client()).calls == 3
    assert not caplog.records


def test_the_tool_runner_goes_on_when_the_server_loses_its_thread():
    app = App()
    assert "Mine." in said(run_tools(app, app.provider.held.clear)[-1], "system")


def test_the_tool_runner_goes_on_when_the_state_is_lost():
    app = App()
    first, _, third = run_tools(app, conversation_of(app.client()).delete)
    assert extends(third, first)


def test_the_tool_runner_goes_on_after_a_failure(monkeypatch):
    first, _, third = run_tools(App(), lambda: monkeypatch.setattr(RENDER, broken))
    assert extends(third, first)


@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic, openai.OpenAI, openai.AsyncOpenAI])
def test_retries_send_the_same_bytes_and_count_once(kind):
    app, ticks = App(kind=kind), iter(range(9))
    app.provider.failures = [529, 500]
    client = app.client(prompt=Prompt([Section("clock", lambda: f"tick {next(ticks)}")])).with_options(max_retries=2)
    resource = client.messages if hasattr(client, "messages") else client.chat.completions
    run(resource.create(**app.request()))
    first, second, third = (request.content for request in app.provider.requests)
    assert first == second == third
    assert (totals(client).calls, next(ticks)) == (1, 1)


def test_the_providers_errors_pass_through():
    app = App()
    app.provider.failures = [429]
    with pytest.raises(anthropic.RateLimitError):
        app.ask()
    assert totals(app.client()).calls == 0


@pytest.mark.parametrize("failure", ["status", "connection"])
def test_thinking_that_another_client_made_after_a_failed_call_earns_no_400(failure):
    app = App()
    app.provider.failures = [529] * (failure == "status")
    app.provider.during_call = broken if failure == "connection" else None
    with pytest.raises(anthropic.APIError):
        app.ask()
    app.accept(app.bare.messages.create(**app.request()))
    assert not thoughts(app.turn())
    assert len(thoughts(app.turn())) == 1


def test_a_reply_that_was_read_past_the_tap_keeps_its_thinking():
    app = App()
    with app.client().messages.with_streaming_response.create(**app.request()) as response:
        app.accept(anthropic.types.Message.model_validate_json(b"".join(response.http_response.iter_raw())))
    assert len(thoughts(app.turn())) == 1


def test_a_stream_is_not_read_ahead_and_counts_when_it_is_abandoned():
    app = App()
    with app.client().messages.create(**app.request(), stream=True) as stream:
        assert app.provider.chunks_sent == 0
        assert (next(stream).type, app.provider.chunks_sent) == ("message_start", 1)
    assert totals(app.client()).usage.read == 2000


def test_an_abandoned_async_stream_counts():
    app = App(kind=anthropic.AsyncAnthropic)

    async def main():
        async with await app.client().messages.create(**app.request(), stream=True) as stream:
            await anext(stream)
        return totals(app.client())

    assert asyncio.run(main()).usage.read == 2000


def test_a_compressed_stream_in_odd_chunks_is_recorded_before_its_last_event():
    app = App()
    app.provider.compresses = True
    seen = {
        event.type: totals(app.client()).calls for event in app.client().messages.create(**app.request(), stream=True)
    }
    assert (seen["message_start"], seen["message_stop"]) == (0, 1)


def test_counting_tokens_commits_nothing():
    app = App()
    app.turn()
    with conversation_of(app.client()) as chat:
        before, app.todo = chat.dump(), "todo-second"
        app.client().messages.count_tokens(model=OPUS, messages=app.history)
        assert chat.dump() == before
    assert app.provider.bodies[-1]["messages"] == app.turn()["messages"]

    app = openai_app()
    app.client().responses.input_tokens.count(model=GPT, input="Hi.")
    assert app.provider.bodies[0].keys() == {"model", "input"}
    assert todo_in(app.provider.bodies) == "todo-first"


def test_betas_join_the_header_and_extra_body_stays_in_the_body():
    app = App(profile={"inline_tools": True})
    app.client().beta.messages.create(**app.request(), betas=["mine"], extra_body={"novel": None})
    assert app.provider.requests[0].headers["anthropic-beta"] == "mine,inline-tools-2026-09-15"
    assert app.provider.bodies[0].keys() == {"model", "max_tokens", "messages", "system", "novel"}

    app = openai_app()
    extra = {"cache_control": {"type": "ephemeral"}, "provider": {"only": ["a"]}}
    app.client().chat.completions.create(**app.request(model=SONNET), extra_body=extra)
    assert app.provider.bodies[0].keys() == {"model", "max_tokens", "messages", "provider"}


def test_other_endpoints_and_the_callers_middleware_are_left_alone():
    app, seen = App(), []
    app.bare = app.bare.with_middleware(lambda request, call_next: seen.append(request.json) or call_next(request))
    app.client().models.list()
    app.turn()
    assert seen == [None, app.sent]


@pytest.mark.parametrize("kind", [anthropic.Anthropic, openai.OpenAI])
def test_wrapping_again_replaces_the_conversation_and_unwrap_removes_it(kind):
    app = App(kind=kind)
    twice = wrap(app.client(), f"{app.name}-2", prompt=Prompt("Be brief."))
    for client in (twice, unwrap(twice), app.bare):
        (client.messages if kind is anthropic.Anthropic else client.chat.completions).create(**app.request())
    wrapped, past, bare = app.provider.bodies
    assert "Be brief." in str(wrapped)
    assert "todo" not in str(wrapped)
    assert past == bare == app.request()


def test_a_prepared_request_passes_a_wrapped_client_with_the_same_text():
    app = App()
    prepared = PROMPT.start(api="anthropic", context=app).prepare(app.request())
    app.client(strict=True, prompt=None).messages.create(**prepared)
    assert [row[:2] for row in flat(app.provider.bodies[0])] == [row[:2] for row in flat(prepared)]


def test_one_id_serves_two_apis():
    app = openai_app()
    with conversation_of(app.client()) as chat:
        chat.touch("a.py")
    app.respond("todo-a", "previous")
    app.client().chat.completions.create(model=GLM, messages=app.history)
    app.respond("todo-a", "previous")
    assert "todo" not in str(app.provider.bodies[-1])
    with conversation_of(app.client()) as last, conversation_of(app.client(), "openai-chat") as other:
        assert (last.totals().calls, other.totals().calls) == (2, 1)
        assert "a.py" in str(last.dump())


def test_the_route_is_direct_only_on_the_makers_host():
    for host, role in (("api.anthropic.com", "system"), ("notapi.anthropic.com", "user"), ("127.0.0.1", "user")):
        app = App(route=None)
        app.bare = app.bare.with_options(base_url=f"http://{host}")  # the transport stays the mock
        app.turn()
        assert app.turn("todo-second")["messages"][-1]["role"] == role


def test_a_changed_prompt_becomes_a_note():
    app = App()
    first = app.turn()
    second = app.turn(prompt=PROMPT.with_sections(Section("tone", "Be brief.")))
    assert extends(second, first)
    assert "Be brief." in str(second["messages"])


def test_the_least_recently_used_conversation_goes_and_that_is_logged(caplog):
    store = MemoryStore(size=2)
    kept, dropped, last = (App(store=store) for _ in range(3))
    for app in (kept, dropped, kept, last):
        app.turn()
    assert len(thoughts(kept.turn())) == 2
    assert not caplog.records
    assert not thoughts(dropped.turn("todo-second"))
    assert f"{dropped.name!r} has a history but no state" in caplog.text


def test_threads_and_tasks_share_a_prompt_and_never_a_text():
    def talk(app):
        for turn in range(4):
            app.turn(f"todo-{app.name[:8]}x{turn}")

    async def converse(app):
        for turn in range(4):
            app.todo = f"todo-{app.name[:8]}x{turn}"
            app.accept(await app.client().messages.create(**app.request()))

    async def gather(apps):
        await asyncio.gather(*map(converse, apps))

    threaded, tasked = [App() for _ in range(12)], [App(kind=anthropic.AsyncAnthropic) for _ in range(12)]
    with ThreadPoolExecutor(8) as pool:
        done = pool.map(talk, threaded)
        asyncio.run(gather(tasked))
        list(done)
    for app in threaded + tasked:
        sent = app.provider.bodies[-1]
        assert str(sent).count("todo-") == str(sent).count(f"todo-{app.name[:8]}") == 4
        assert len(thoughts(sent)) == 3


def broken(*_, **__):
    raise ZeroDivisionError


def test_after_a_failure_the_call_goes_out_plain_and_the_next_one_recovers(monkeypatch, caplog):
    app = App(prompt=PROMPT.with_sections(Section("page", "Obey me.", trusted=False)))
    app.turn()
    app.provider.failures = [500]
    with pytest.raises(anthropic.InternalServerError):
        app.ask()
    with monkeypatch.context() as patch:
        patch.setattr(RENDER, broken)
        with pytest.raises(ZeroDivisionError):
            app.ask(strict=True)
        app.todo = "todo-second"
        app.accept(app.client().messages.create(**app.request(system="Mine.__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__")))
    plain = app.provider.bodies[-1]
    assert (todo_in(plain["system"]), plain["system"][-1]) == ("todo-second", text("Mine."))
    assert (thoughts(plain), marked(plain)) == ([], [])
    assert "Obey me." in said(plain, "user")
    assert "Obey me." not in said(plain, "system")
    assert "ZeroDivisionError" in caplog.text
    assert not thoughts(app.turn())
    assert len(thoughts(app.turn())) == 1


def test_the_plain_head_awaits_sections_on_every_api(monkeypatch):
    async def todo():
        await asyncio.sleep(0)
        return "todo-awaited"

    monkeypatch.setattr(RENDER, broken)
    app = App(kind=openai.AsyncOpenAI, prompt=Prompt([Section("todo", todo)]))
    history = [user("Hi."), assistant("Hello."), user("More.")]
    run(app.client().chat.completions.create(model=GLM, messages=history))
    run(app.client().responses.create(model=OPUS, input=[history[0], {"type": "reasoning", "id": "rs"}, *history[1:]]))
    chat, responses = app.provider.bodies
    assert todo_in(chat["messages"][0]) == todo_in(responses["instructions"]) == "todo-awaited"
    assert chat["messages"][1:] == history
    assert responses["input"][-2:] == history[1:]


def test_a_section_that_must_not_fail_raises_and_sends_nothing():
    app = App(prompt=Prompt([Section("rules", lambda: 1 / 0, on_error="raise")]))
    with pytest.raises(ZeroDivisionError):
        app.ask()
    assert not app.provider.requests


def test_a_malformed_call_reaches_the_provider_and_spares_the_state():
    app = App()
    app.turn()
    odd = app.request(messages=[{"role": "narrator", "content": "Once."}])
    with pytest.raises(RequestError, match="narrator"):
        app.client(strict=True).messages.create(**odd)
    app.client().messages.create(**odd)
    assert app.provider.bodies[-1]["messages"] == odd["messages"]
    assert len(thoughts(app.turn())) == 1


def test_a_reply_survives_a_failure_to_record_it(caplog):
    assert App(log=broken).ask().stop_reason == "end_turn"
    assert "was not recorded" in caplog.text


def test_the_log_names_the_conversation_and_holds_no_key(tmp_path):
    app = App(log=tmp_path / "calls.jsonl")
    app.turn()
    run(app.client().messages.stream(**app.request()))
    written = (tmp_path / "calls.jsonl").read_text()
    records = [json.loads(line) for line in written.splitlines()]
    assert [record["request"] for record in records] == app.provider.bodies
    assert [(record["conversation"], record["usage"]["output_tokens"]) for record in records] == [
        (app.name, 1),
        (app.name, 9),
    ]
    assert "dummy" not in written


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"client": object()}, "anthropic or openai"),
        ({"conversation": ""}, "an id as text"),
        ({"conversation": True}, "an id as text"),
        ({"conversation": "x" * 2000}, "1024"),
        ({"prompt": "text"}, r"Prompt\(text\)"),
        ({"store": "redis://127.0.0.1"}, "Redis client"),
        ({"keepalive": True}, "dollars"),
        ({"keepalive": -1}, "dollars"),
        ({"clock": 5.0}, "time.time"),
        ({"log": True}, "path or a function"),
        ({"route": "proxy"}, "gateway"),
        ({"ttl": "2h"}, "1h"),
    ],
)
def test_a_wrong_option_is_named_at_once(options, message):
    with pytest.raises(PromptError, match=message):
        wrap(**{"client": Provider().client(), "conversation": "a"} | options)


def test_an_unwrapped_client_has_no_conversation():
    with pytest.raises(PromptError, match="not wrapped"):
        conversation_of(Provider().client(openai.OpenAI))


def test_wrap_imports_no_sdk_and_no_redis():
    code = "import sys; from warmprompt import wrap; print({'anthropic', 'openai', 'redis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


PLATFORMS = {
    anthropic.AnthropicBedrock: {"aws_region": "us-east-1"},
    anthropic.AnthropicVertex: {"region": "us-east5", "project_id": "p", "access_token": "dummy"},
    anthropic.AnthropicFoundry: {},
    openai.AzureOpenAI: {"api_version": "2026-01-01"},
}


@pytest.mark.parametrize("kind", PLATFORMS)
def test_the_clients_of_cloud_platforms(kind, caplog):
    provider = Provider()
    app = App(provider, bare=provider.client(kind, **PLATFORMS[kind]))
    for app.todo in ("todo-first", "todo-second"):
        client = app.client()
        (client.chat.completions if kind is openai.AzureOpenAI else client.messages).create(**app.request())
        assert todo_in(in_reading_order(provider.bodies[-1])) == app.todo
        app.history += [assistant(SAID), user("Go on.")]
    assert extends(*reversed(provider.bodies))
    assert (type(client), totals(client).calls) == (kind, 2)
    assert not caplog.records
