"""What the hooks assume about the SDKs, their other clients and helpers, and their older releases."""

import base64
import functools
import json

import anthropic
import httpx2
import openai
import pytest
from anthropic.lib.middleware import BetaAutoResumeMiddleware, BetaRefusalFallbackMiddleware
from clients.clouds import aws_frame
from clients.link import links
from clients.provider import SAID, URL, App, Provider, in_reading_order, openai_app, thoughts, todo_in
from openai.lib.responses_tool_runner import RegisteredFunction, ResponsesToolRunner
from support import GPT, OPUS, assistant, extends, user

from warmprompt import PromptError, conversation_of, wrap


def calls(app):
    with conversation_of(app.client()) as chat:
        return chat.totals().calls


def test_an_sdk_that_cannot_send_bytes_gets_the_body_as_data(monkeypatch):
    build = openai.OpenAI._build_request

    def post(self, path, *, cast_to, body, options, **streaming):
        """As in openai 1.x, whose options have no `content`."""
        made = openai._models.FinalRequestOptions.construct(method="post", url=path, json_data=body, **options)
        del vars(made)["content"]
        return self.request(cast_to, made, **streaming)

    def build_without_content(self, options, **more):
        return build(self, options.model_copy(update={"content": None}), **more)

    monkeypatch.setattr(openai.OpenAI, "post", post)
    monkeypatch.setattr(openai.OpenAI, "_build_request", build_without_content)
    monkeypatch.setattr(openai._base_client, "_RequestBodyReplay", lambda *_, **__: None)
    openai_app().respond("todo-a", "previous")


@pytest.mark.parametrize("has_middleware", [True, False])
@pytest.mark.parametrize("name", ["anthropic-beta", "Anthropic-Beta"])
def test_an_added_beta_joins_the_clients_own(name, has_middleware, monkeypatch):
    if not has_middleware:  # as in early releases
        monkeypatch.delattr(anthropic.Anthropic, "with_middleware")
    provider = Provider()
    app = App(provider, bare=provider.client(default_headers={name: "mine"}), profile={"inline_tools": True})
    first = app.turn()
    assert extends(app.turn("todo-second"), first)
    assert provider.requests[-1].headers.get_list("anthropic-beta") == ["mine,inline-tools-2026-09-15"]


@pytest.mark.parametrize("middleware", [None, [], [lambda request, call_next: call_next(request)], anthropic.not_given])
def test_a_copy_with_other_middleware_stays_wrapped(middleware):
    app = App()
    copied = app.client().with_options(middleware=middleware)
    copied.messages.create(**app.request())
    assert todo_in(app.provider.bodies) == "todo-first"
    assert len(copied.middleware) == 1 + len(middleware or ())


def test_a_tracer_on_the_class_can_read_the_body(monkeypatch):
    seen, request = [], openai.OpenAI.request

    @functools.wraps(request)
    def traced(self, cast_to, options, **more):
        seen.append(options.json_data)
        return request(self, cast_to, options, **more)

    monkeypatch.setattr(openai.OpenAI, "request", traced)
    app = openai_app()
    app.respond("todo-a", "previous")
    assert seen == app.provider.bodies


def test_a_tracer_on_the_wrapped_client_does_not_hide_its_conversation():
    app = openai_app()
    client = app.client()
    client.request = functools.partial(client.request)
    client.responses.create(model=GPT, input="Hi.")
    with conversation_of(client) as chat:
        assert chat.totals().calls == 1


def test_what_cannot_be_wrapped_is_named():
    class Mine(openai.OpenAI):
        def __init__(self):
            super().__init__(api_key="dummy", base_url=URL)

    with pytest.raises(PromptError, match=r"Mine\.copy\(\) failed"):
        wrap(Mine(), "a")
    with pytest.raises(PromptError, match=r"openai 1\.0 or later"):
        wrap(openai, "a")


PLATFORMS = {
    anthropic.AnthropicAWS: {"api_key": "dummy", "aws_region": "us-east-1", "workspace_id": "w"},
    anthropic.AnthropicBedrockMantle: {"api_key": "dummy", "aws_region": "us-east-1"},
    anthropic.AnthropicGoogleCloud: {"skip_auth": True, "project": "p", "workspace_id": "w"},
    openai.BedrockOpenAI: {"api_key": "dummy", "aws_region": "us-east-1"},
}


@pytest.mark.parametrize("kind", PLATFORMS)
def test_more_clients_of_cloud_platforms(kind, caplog):
    provider = Provider()
    http = httpx2.Client(transport=httpx2.MockTransport(provider.answer), trust_env=False)
    app = App(provider, bare=kind(base_url=URL, http_client=http, max_retries=0, **PLATFORMS[kind]))
    for app.todo in ("todo-first", "todo-second"):
        client = app.client().with_options(timeout=9)
        (client.chat.completions if kind is openai.BedrockOpenAI else client.messages).create(**app.request())
        assert todo_in(in_reading_order(provider.bodies[-1])) == app.todo
        app.history += [assistant(SAID), user("Go on.")]
    assert extends(*reversed(provider.bodies))
    assert (type(client), calls(app)) == (kind, 2)
    assert not caplog.records


def invoke_frame(event):
    return aws_frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def test_a_stream_from_bedrock_keeps_its_thinking_on_another_worker(caplog):
    class Bedrock(Provider):
        def answer(self, request):
            self.bodies.append(body := json.loads(request.content))
            self.requests.append(request)
            return httpx2.Response(200, content=map(invoke_frame, self.message(body)[1]))

    provider = Bedrock()
    app = App(provider, bare=provider.client(anthropic.AnthropicBedrock, aws_region="us-east-1"))
    for worker in links(2):
        with app.client(store=worker).messages.stream(**app.request()) as stream:
            app.accept(stream.get_final_message())
    assert len(thoughts(provider.bodies[-1])) == 1
    assert not caplog.records


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "middleware",
    [BetaAutoResumeMiddleware(max_resumes=1), BetaRefusalFallbackMiddleware([{"model": "claude-opus-4-8"}])],
)
def test_the_sdks_own_middleware(middleware, stream, caplog):
    app = App(store=links(1)[0])
    app.bare = app.bare.with_middleware(middleware)
    for app.todo in ("todo-first", "todo-second"):
        messages = app.client().beta.messages
        if stream:
            with messages.stream(**app.request()) as events:
                app.accept(events.get_final_message())
        else:
            app.accept(messages.create(**app.request()))
    first, second = app.provider.bodies
    assert extends(second, first)
    assert (todo_in(in_reading_order(second)), len(thoughts(second)), calls(app)) == ("todo-second", 1, 2)
    assert not caplog.records


def test_a_message_thread_and_its_fork(caplog):
    app = App()
    thread = app.client().beta.messages.thread(model=OPUS, max_tokens=64, system="Mine.")
    thread.send(user("Begin."))
    branch = thread.fork()
    for app.todo, each in (("todo-a", thread), ("todo-a", branch), ("todo-b", branch), ("todo-b", thread)):
        each.send(user("Go on."))
        assert todo_in(in_reading_order(app.provider.views[-1])) == app.todo
    assert not caplog.records


@pytest.mark.parametrize("more", [{}, {"store": False}])
def test_openais_tool_runner_gets_notes_between_its_calls(more, caplog):
    class Calling(Provider):
        def response(self, body):
            reply, events = super().response(body)
            number = len(self.requests)
            asked = {"type": "function_call", "id": f"fc_{number}", "call_id": f"c{number}", "name": "read"}
            asked |= {"arguments": json.dumps({"path": "-ab-"[number]}), "status": "completed"}
            self.seen.append(todo_in(self.view))
            return reply | {"output": [asked]} if number < 3 else reply, events

    def read(arguments):
        app.todo = f"todo-{arguments['path']}"
        return "ok"

    app = openai_app(provider=Calling())
    app.provider.seen = []
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tool = {"type": "function", "name": "read", "parameters": schema, "strict": False}
    runner = ResponsesToolRunner(functions=[RegisteredFunction(tool, read)])
    runner.run(app.client(), {"model": GPT, "input": "Go on.", "instructions": "Mine.", **more})
    assert app.provider.seen == ["todo-first", "todo-a", "todo-b"]
    assert calls(app) == 3
    assert not caplog.records
