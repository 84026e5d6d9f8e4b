"""pydantic-ai and LangChain on wrapped clients, on every API that they serve."""

import asyncio
import json

import anthropic
import openai
import pytest
from clients.provider import IDENTITY, App, in_reading_order, thoughts, todo_in
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from support import GPT, OPUS, call, extends

from warmprompt import conversation_of

TODOS = ("todo-a", "todo-b", "todo-c")


def instructions(app):
    return f"{IDENTITY}\n\n# Todo\n{app.todo}"


def check(app, todos=TODOS):
    """Every call showed the current todo after an unchanged beginning, kept all thinking and was recorded."""
    views = app.provider.views
    assert tuple(todo_in(in_reading_order(view)) for view in views) == todos
    last = json.dumps(in_reading_order(views[-1]))
    assert last.index(todos[0]) < last.index("Go on.") < last.index(todos[-1])
    if "messages" in views[0]:
        assert all(map(extends, views[1:], views))
    if views[0]["model"] == OPUS:
        assert len(thoughts(views[-1])) == len(views) - 1
    with conversation_of(app.client()) as chat:
        assert chat.totals().usage.read == 2000 * len(views)


def pydantic_model(api, client):
    if api == "anthropic":
        return AnthropicModel(OPUS, provider=AnthropicProvider(anthropic_client=client))
    kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
    return kind(GPT, provider=OpenAIProvider(openai_client=client))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
def test_pydantic_ai_with_changing_instructions(api, stream, caplog):
    app = App(kind=anthropic.AsyncAnthropic if api == "anthropic" else openai.AsyncOpenAI, prompt=None)
    agent = Agent(instructions=lambda: instructions(app))

    async def main():
        history = []
        for app.todo in TODOS:
            options = {"model": pydantic_model(api, app.client()), "message_history": history}
            if stream:
                async with agent.run_stream("Go on.", **options) as result:
                    await result.get_output()
            else:
                result = await agent.run("Go on.", **options)
            history = result.all_messages()

    asyncio.run(main())
    check(app)
    assert not caplog.records


@pytest.mark.parametrize("settings", [{}, {"anthropic_cache": True, "anthropic_cache_instructions": True}])
def test_pydantic_ai_with_sections_that_its_tools_change(settings, caplog):
    app = App(kind=anthropic.AsyncAnthropic)
    agent = Agent(pydantic_model("anthropic", app.client()), instructions="Mine.", model_settings=settings)

    @agent.tool_plain
    def read(path: str, limit: int) -> str:
        app.todo = f"todo-{path}"
        return "ok"

    app.provider.contents = [[call("a")], [call("b")]]
    asyncio.run(agent.run("Go on."))
    check(app, ("todo-first", "todo-a", "todo-b"))
    assert not caplog.records


def langchain_model(api, client, is_async):
    if api == "anthropic":
        return ChatAnthropic(
            model=OPUS,
            max_tokens=1024,
            thinking={"type": "adaptive"},
            **{"async_client" if is_async else "client": client},
        )
    names = ("root_async_client", "async_client") if is_async else ("root_client", "client")
    clients = dict(zip(names, (client, client.chat.completions), strict=True))
    address = {"api_key": "dummy", "base_url": str(client.base_url)}
    return ChatOpenAI(model=GPT, use_responses_api=api == "responses", stream_usage=True, **clients, **address)


async def langchain_reply(model, way, messages):
    if way.endswith("invoke"):
        return model.invoke(messages) if way == "invoke" else await model.ainvoke(messages)
    first, *rest = model.stream(messages) if way == "stream" else [chunk async for chunk in model.astream(messages)]
    return sum(rest, first)


@pytest.mark.parametrize("way", ["invoke", "stream", "ainvoke", "astream"])
@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
def test_langchain_with_a_changing_system_message(api, way, caplog):
    is_async = way.startswith("a")
    kinds = (
        (anthropic.Anthropic, anthropic.AsyncAnthropic) if api == "anthropic" else (openai.OpenAI, openai.AsyncOpenAI)
    )
    app, history = App(kind=kinds[is_async], prompt=None), []
    for app.todo in TODOS:
        history.append(HumanMessage("Go on."))
        model = langchain_model(api, app.client(), is_async)
        history.append(asyncio.run(langchain_reply(model, way, [SystemMessage(instructions(app)), *history])))
    check(app)
    assert not caplog.records
