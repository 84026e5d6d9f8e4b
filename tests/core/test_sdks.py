import asyncio
import runpy
import subprocess
import sys
from pathlib import Path

import openai
import pydantic
from mocks import anthropic_client, openai_client
from support import GPT, OPUS, Agent, assistant, call, extends, flat, result, said, text, thinking, user

TYPED = Path(__file__).with_name("typed_usage.py")


def test_the_anthropic_sdk_sends_a_history_of_its_own_objects():
    sent, agent = [], Agent(model=OPUS)
    client = anthropic_client(sent, [thinking("s"), text("Reading."), call("a")])
    for step in range(3):
        agent.todo = f"todo {step}"
        request = agent.send()
        reply = client.messages.create(**request)
        assert sent[-1] == request
        assert agent.chat.record(reply).uncached == 30
        agent.history += [assistant(reply.content), user([result("a")])]
        agent.resume()
    assert extends(sent[2], sent[1])
    client.messages.create(**agent.request())
    assert sent[2]["messages"][1] == sent[-1]["messages"][1]


def test_the_openai_sdk_sends_a_history_of_its_own_objects():
    sent, agent = [], Agent(model=GPT)
    calls = [{"id": "a", "type": "function", "function": {"name": "read", "arguments": "{}"}}]
    client = openai_client(sent, content=None, tool_calls=calls)
    for step in range(3):
        agent.todo = f"todo {step}"
        request = agent.send()
        reply = client.chat.completions.create(**request)
        assert sent[-1] == request
        assert agent.chat.record(reply).uncached == 30
        agent.history += [reply.choices[0].message, {"role": "tool", "tool_call_id": "a", "content": "ok"}]
    assert extends(sent[2], sent[1])
    assert sent[2]["messages"][2] == {"role": "assistant", "content": None, "tool_calls": calls}
    assert flat(sent[2])[-1][0] == "developer"


def test_an_edit_of_an_sdk_object_is_seen():
    agent = Agent()
    reply = anthropic_client([]).messages.create(**agent.send())
    agent.turn(reply.content)
    reply.content[0].text = "Edited."
    assert "Edited." in said(agent.turn())


def test_user_code_type_checks_and_runs():
    checked = subprocess.run([sys.executable, "-m", "mypy", "--strict", TYPED], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
    sent, code = [], runpy.run_path(str(TYPED))
    code["with_anthropic"](anthropic_client(sent))
    asyncio.run(code["with_openai"](openai_client(sent)))
    assert ["For Ada." in said(request) for request in sent] == [True] * 3


def test_a_typed_tool_is_still_parsed_into_its_class():
    class Weather(pydantic.BaseModel):
        city: str

    called = {"id": "c", "type": "function", "function": {"name": "Weather", "arguments": '{"city": "Oslo"}'}}
    request = Agent(model=GPT).send(tools=[openai.pydantic_function_tool(Weather)])
    reply = openai_client([], tool_calls=[called]).chat.completions.parse(**request)
    assert reply.choices[0].message.tool_calls[0].function.parsed_arguments == Weather(city="Oslo")
