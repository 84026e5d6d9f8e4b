"""The recipes of docs/frameworks.md, as the manual prints them. Only `make test-slow` installs their frameworks."""

import asyncio
import json
import re
import socket
import uuid
from pathlib import Path

import pytest
from clients.clouds import BEDROCK_OPUS, Bedrock, Gemini
from clients.provider import IDENTITY, URL, in_reading_order, thoughts, todo_in
from clients.served import ServedProvider, serving
from support import GPT, OPUS, extends, prose

import warmprompt

pytestmark = pytest.mark.slow
PAGE = Path(__file__).parents[2] / "docs" / "frameworks.md"
TODOS = ("todo-a", "todo-b", "todo-c")
NO_TELEMETRY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    look_up = socket.getaddrinfo

    def look_up_loopback(host, *arguments, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), host
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_loopback)


class Kitchen:
    """Runs a recipe with a log added to its options, and has a provider for its framework to call."""

    def __init__(self, log):
        self.provider, self.log, self.undos = ServedProvider(), log, []
        self.name, self.todo = str(uuid.uuid4()), TODOS[0]

    def recipe(self, title):
        names, instrument, wrap = {"__name__": "recipe"}, warmprompt.instrument, warmprompt.wrap
        more = {"log": self.log, "route": "direct"}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(warmprompt, "instrument", lambda **options: self.undos.append(instrument(**options, **more)))
            patch.setattr(warmprompt, "wrap", lambda client: wrap(client, **more))
            exec(re.search(f"### {title}.*?```py\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1], names)
        return names

    def instructions(self, *_):
        return f"{IDENTITY}\n\n# Todo\n{self.todo}"

    def check_log(self, count, name=None):
        """Each call was recorded with its usage, under the framework's id."""
        records = [json.loads(line) for line in self.log.read_text().splitlines()]
        assert [(each.get("conversation"), bool(each["usage"])) for each in records] == [
            (name or self.name, True)
        ] * count

    def check(self, name=None):
        """Each call showed the current todo. On Claude it also kept the prefix, and so all thinking."""
        bodies = self.provider.bodies
        assert tuple(todo_in(in_reading_order(body)) for body in bodies) == TODOS
        if bodies[0]["model"] == OPUS:
            assert (extends(bodies[2], bodies[1]), len(thoughts(bodies[2]))) == (True, 2)
        self.check_log(3, name)


@pytest.fixture
def kitchen(tmp_path):
    made = Kitchen(tmp_path / "calls.jsonl")
    with serving(made.provider) as made.url:
        yield made
    for undo in made.undos:
        undo()


@pytest.mark.parametrize("streams", [False, True])
def test_pydantic_ai(kitchen, streams):
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    agent = kitchen.recipe("pydantic-ai")["agent"]
    model = AnthropicModel(OPUS, provider=AnthropicProvider(api_key="dummy", base_url=kitchen.url))

    async def main():
        history = []
        for kitchen.todo in TODOS:
            options = {"model": model, "message_history": history, "instructions": kitchen.instructions()}
            if streams:
                async with agent.run_stream("Go on.", **options) as result:
                    await result.get_output()
            else:
                result = await agent.run("Go on.", **options)
            history = result.all_messages()
        return history[-1].conversation_id

    kitchen.check(asyncio.run(main()))


@pytest.mark.parametrize("way", ["invoke", "astream"])
def test_langgraph(kitchen, way):
    from langchain.agents import create_agent
    from langchain.agents.middleware import dynamic_prompt
    from langchain_anthropic import ChatAnthropic
    from langgraph.checkpoint.memory import InMemorySaver

    kitchen.recipe("LangGraph")
    model = ChatAnthropic(model=OPUS, api_key="dummy", base_url=kitchen.url, thinking={"type": "adaptive"})
    agent = create_agent(model, middleware=[dynamic_prompt(kitchen.instructions)], checkpointer=InMemorySaver())
    arguments = {"messages": [("user", "Go on.")]}, {"configurable": {"thread_id": kitchen.name}}

    async def main():
        for kitchen.todo in TODOS:
            if way == "invoke":
                agent.invoke(*arguments)
            else:
                assert [chunk async for chunk in agent.astream(*arguments, stream_mode="messages")]

    asyncio.run(main())
    kitchen.check()


def test_openai_agents_with_a_guardrail_and_a_hand_off(kitchen):
    import agents
    import openai

    answer, respond = kitchen.recipe("OpenAI Agents SDK")["answer"], kitchen.provider.response

    def hand_off_once(body):
        reply, events = respond(body)
        if "todo-c" in str(body) and "transfer_to_billing" not in str(body["input"]):
            call = {"type": "function_call", "call_id": "c1", "name": "transfer_to_billing", "arguments": "{}"}
            reply |= {"output": [call]}
        return reply | {"usage": reply["usage"] | {"total_tokens": 2038}}, events

    kitchen.provider.response = hand_off_once
    model = agents.OpenAIResponsesModel(GPT, openai.AsyncOpenAI(api_key="dummy", base_url=kitchen.url))
    guard, billing = (
        agents.Agent(name, instructions=f"You are the {name} desk.", model=model) for name in ("guard", "billing")
    )

    @agents.input_guardrail(run_in_parallel=False)
    async def screen(context, agent, question):
        await agents.Runner.run(guard, question)
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    def instructions(context, agent):
        return kitchen.instructions()

    triage = agents.Agent(
        "triage", instructions=instructions, model=model, input_guardrails=[screen], handoffs=[billing]
    )

    async def main():
        session = agents.SQLiteSession(kitchen.name)
        for kitchen.todo in TODOS:
            result = await answer(triage, "Go on.", session)
        return result.last_agent

    assert asyncio.run(main()) is billing
    marks = {"guard desk": "guard", "billing desk": "billing", IDENTITY[:40]: "triage"}
    prompts = [[name for mark, name in marks.items() if mark in str(body)] for body in kitchen.provider.bodies]
    assert prompts == [["guard"], ["triage"]] * 3 + [["billing"]]
    assert tuple(todo_in(in_reading_order(body)) for body in kitchen.provider.bodies[1:6:2]) == TODOS
    kitchen.check_log(7)


@pytest.mark.parametrize("way", ["sync", "async", "stream"])
@pytest.mark.parametrize("model", [f"anthropic/{OPUS}", f"openai/{GPT}"])
def test_litellm(kitchen, model, way):
    import litellm

    answer = kitchen.recipe("LiteLLM")["answer"]

    async def reply_to(request):
        if way == "sync":
            with warmprompt.in_conversation(kitchen.name):
                return litellm.completion(**request)
        if way == "async":
            return await answer(kitchen.name, **request)
        chunks = await answer(kitchen.name, **request, stream=True)
        return litellm.stream_chunk_builder([chunk async for chunk in chunks])

    async def main():
        history = []
        for kitchen.todo in TODOS:
            history.append({"role": "user", "content": "Go on."})
            messages = [{"role": "system", "content": kitchen.instructions()}, *history]
            reply = await reply_to({"model": model, "messages": messages, "api_key": "dummy", "api_base": kitchen.url})
            history.append(reply.choices[0].message)

    asyncio.run(main())
    kitchen.check()


def test_strands_on_bedrock(kitchen):
    import boto3
    from strands import Agent
    from strands.models import BedrockModel

    answer, provider = kitchen.recipe("Strands")["answer"], Bedrock()
    session = boto3.Session(aws_access_key_id="dummy", aws_secret_access_key="dummy", region_name="us-east-1")
    model = BedrockModel(model_id=BEDROCK_OPUS, boto_session=session, endpoint_url=URL)
    model.client.meta.events.register("before-send", provider.answer)
    agent = Agent(model, callback_handler=None)
    for kitchen.todo in TODOS:
        agent.system_prompt = kitchen.instructions()
        answer(agent, "Go on.")
    assert tuple(todo_in(in_reading_order(body)) for body in provider.bodies) == TODOS
    assert "cachePoint" in str(provider.bodies[-1])
    kitchen.check_log(3, agent.session_id)


def test_google_adk(kitchen):
    from google.adk.agents import Agent
    from google.adk.runners import InMemoryRunner
    from google.genai.types import UserContent

    recipe, provider = kitchen.recipe("Google ADK"), Gemini()
    runner = InMemoryRunner(
        Agent(name="agent", model=recipe["model_on"](provider.client()), instruction=kitchen.instructions)
    )

    async def main():
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="user")
        for kitchen.todo in TODOS:
            assert await recipe["answer"](runner, session, UserContent("Go on."))
        return session.id

    name = asyncio.run(main())
    assert tuple(todo_in([body["systemInstruction"], body["contents"]]) for body in provider.bodies) == TODOS
    kitchen.check_log(3, name)


def test_llamaindex_with_retrieval(kitchen):
    from llama_index.core.chat_engine import ContextChatEngine
    from llama_index.core.memory import Memory
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.llms.openai import OpenAI

    class Retriever(BaseRetriever):
        def _retrieve(self, query):
            return [NodeWithScore(node=TextNode(text=f"{prose(400, kitchen.todo)} {kitchen.todo}"), score=1)]

    answer, memory = kitchen.recipe("LlamaIndex")["answer"], Memory.from_defaults(session_id=kitchen.name)
    llm = OpenAI(model="gpt-4o", api_key="dummy", api_base=kitchen.url)
    engine = ContextChatEngine.from_defaults(Retriever(), memory=memory, llm=llm, system_prompt=IDENTITY)

    async def main():
        for kitchen.todo in TODOS:
            await answer(engine, memory, "Go on.")

    asyncio.run(main())
    kitchen.check()
