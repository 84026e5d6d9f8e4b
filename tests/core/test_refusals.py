"""No request fails on our account, and no thinking is lost that the provider would take."""

import asyncio
import json

import anthropic
import pytest
from clients.provider import Provider, thoughts
from core.chats import WORKSHOP
from support import OPUS, SONNET, Agent, assistant, call, flat, result, said, text, thinking, tool, user

from warmprompt import Prompt, Section, unwrap, wrap


def tool_round(agent, name, content="ok", **more):
    """One call, whose reply thinks and calls a tool. Its signature is the name."""
    sent, reply = agent.send(**more), assistant([thinking(name), call(name)])
    agent.chat.record(reply | {"id": name, "usage": {"input_tokens": 9}})
    agent.history = [*agent.history, reply, user([result(name, content)])]
    return sent


def after_rounds(*names):
    agent = Agent(model=OPUS)
    for name in names:
        tool_round(agent, name)
    return agent


def signatures(request):
    return [signature for _, signature in thoughts(request)]


def test_an_edit_costs_only_the_thinking_after_it_and_later_thinking_stays():
    agent = after_rounds("a", "b", "c", "d")
    agent.history[4] = user([result("b", "Shortened.")])
    assert signatures(tool_round(agent, "e")) == ["a", "b"]
    assert signatures(agent.send()) == ["a", "b", "e"]


@pytest.mark.parametrize(("dropped", "kept"), [(1, ["b", "c"]), (3, ["a"]), (5, ["a", "b"])])
def test_the_thinking_that_is_sent_forms_one_run(dropped, kept):
    agent = after_rounds("a", "b", "c")
    agent.history[dropped] = assistant(agent.history[dropped]["content"][1:])
    assert signatures(agent.send()) == kept


def test_an_edit_within_the_newest_reply_costs_the_thinking_after_it():
    agent = Agent(model=OPUS)
    agent.send()
    agent.chat.record({"id": "first", "content": [text("Let me see."), thinking("a"), text("Done.")]})
    agent.history = [*agent.history, assistant([text("Well."), thinking("a"), text("Done.")]), user("Go on.")]
    assert signatures(agent.send()) == []


def searched(title, **more):
    found = {"type": "web_search_result", "url": "https://example.com", "title": title, "encrypted_content": "x"}
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "tides"}}
    return [search, {"type": "web_search_tool_result", "tool_use_id": "s", "content": [found | more]}]


@pytest.mark.parametrize(
    ("replied", "returned", "kept"),
    [
        (searched("Tides"), searched("Shortened"), []),
        (searched("Tides"), searched("Tides", page_age=None), ["a", "b"]),
        (searched("Tides"), [dict(reversed(block.items())) for block in searched("Tides")], ["a", "b"]),
        ([text("One.")], [text("Two.")], []),
        ([{"type": "compaction", "content": "So far."}], [{"type": "compaction", "content": "Edited."}], []),
    ],
)
def test_an_edit_between_the_thinking_blocks_of_the_newest_reply_is_noticed(replied, returned, kept):
    agent = Agent(model=OPUS)
    agent.send()
    agent.chat.record({"id": "first", "content": [thinking("a"), *replied, thinking("b"), text("Done.")]})
    reply = assistant([thinking("a"), *returned, thinking("b"), text("Done.")])
    agent.history = [*agent.history, reply, user("Go on.")]
    assert signatures(agent.send()) == kept


def test_a_deferred_tool_binds_thinking_from_where_it_is_referred_to():
    def tools(description):
        return [tool("read"), tool("order", description=description, defer_loading=True)]

    agent = Agent(model=OPUS)
    tool_round(agent, "a", [{"type": "tool_reference", "tool_name": "order"}], tools=tools("Orders a part."))
    tool_round(agent, "b", tools=tools("Orders a part."))
    assert signatures(agent.send(tools=tools("Orders a part today."))) == ["a"]


@pytest.mark.parametrize(
    "content",
    [[thinking("a"), text("\n"), thinking("b"), text("Done.")], [text("Oil it."), text(" "), text("Then ride.")]],
    ids=["between thinking", "between texts"],
)
def test_a_reply_with_a_blank_block_goes_back_block_for_block(content):
    agent = Agent(model=OPUS, strict=True)
    agent.send()
    agent.chat.record({"id": "first", "content": content})
    assert [part for role, part, _ in flat(agent.turn(content)) if role == "assistant"] == content


def test_a_system_message_that_only_sets_the_effort_passes_through():
    agent, effort = Agent(model=OPUS), {"role": "system", "output_config": {"effort": "high"}}
    agent.history = [user("Look."), assistant("It is bent."), effort, user("Mend it.")]
    assert agent.send()["messages"][2] == effort


def test_turns_behind_a_summary_keep_their_thinking_and_lapsed_notes_are_said_again():
    agent = after_rounds("a")
    agent.todo = "second todo"
    for name in "bcd":
        tool_round(agent, name)
    summary = assistant([{"type": "compaction", "content": "Two files were read.", "signature": "signed"}])
    agent.history, kept = agent.history[:5], agent.history[5:]
    agent.send(compaction={"type": "summarize"})
    agent.chat.record(summary | {"id": "summary", "stop_reason": "compaction"})
    agent.history = [summary, *kept]
    sent = agent.send()
    assert signatures(sent) == ["signed", "c", "d"]
    assert "second todo" in json.dumps(sent["messages"][-1])


def test_the_replay_of_a_thread_has_the_notes_and_the_thinking_that_the_server_had():
    provider, stand = Provider(), {}
    prompt = Prompt([Section("stand", lambda: f"Stand {stand['number']} is free.")])
    thread = wrap(provider.client(), "chat", prompt=prompt, route="direct").beta.messages.thread(
        model=OPUS, max_tokens=64
    )
    for stand["number"] in range(3):
        thread.send(user("Which stand?"))
    provider.held.clear()
    thread.send(user("And now?"))
    held, replayed = ([row[:2] for row in flat(view)] for view in provider.views[-2:])
    assert replayed[: len(held)] == held
    assert len(thoughts(provider.views[-1])) == 3


@pytest.mark.parametrize("wait", [1, 20_000], ids=["at once", "after the cache has expired"])
def test_a_resumption_adds_nothing_but_the_returned_blocks(wait):
    agent = Agent(model=OPUS)
    paused = agent.send(resumption={"type": "enabled"})
    agent.todo, agent.history = "second todo", [*agent.history, assistant("First, take the wheel")]
    resumed = agent.send(wait, resumption={"type": "enabled", "token": "t"})
    assert [row[:2] for row in flat(resumed)[:-1]] == [row[:2] for row in flat(paused)]
    assert "second todo" in said(agent.turn("off."))


def test_a_fallback_credit_repeats_the_declined_request_with_its_note():
    agent = Agent(model="claude-fable-5")
    agent.send()
    agent.todo = "second todo"
    declined = agent.turn()
    agent.todo, agent.model = "third todo", "claude-opus-5"
    repeated = agent.send(fallback_credit_token="t")
    assert [row[:2] for row in flat(repeated)] == [row[:2] for row in flat(declined)]


@pytest.mark.parametrize(("model", "route"), [("Qwen/Qwen3-8B", "self-hosted"), ("openai/gpt-5.4", "gateway")])
def test_no_user_turn_hides_the_reasoning_of_a_tool_loop(model, route):
    agent = Agent(model=model, route=route)
    agent.send()
    for name in ("first", "second", "third"):
        calls = [{"id": name, "type": "function", "function": {"name": "read", "arguments": "{}"}}]
        reply = assistant(None) | {"reasoning_content": "Hm.", "tool_calls": calls}
        agent.history = [*agent.history, reply, {"role": "tool", "tool_call_id": name, "content": "ok"}]
        agent.todo = f"todo after the {name} call"
        sent = agent.send()
        assert [message["role"] for message in sent["messages"]].count("user") == 1
        assert agent.todo in said(sent)


@pytest.mark.parametrize("model", ["anthropic.claude-3-haiku-20240307-v1:0", "mistral.mistral-large-2407-v1:0"])
def test_a_bedrock_model_without_a_cache_gets_no_cache_point(model):
    content = [{"text": "Hello."}, {"cachePoint": {"type": "default"}}]
    sent = Prompt(WORKSHOP * 3).start(api="bedrock").prepare({"modelId": model, "messages": [user(content)]})
    assert "cachePoint" not in json.dumps(sent)


@pytest.mark.parametrize("earlier_turns", [0, 2])
def test_a_prompt_that_was_refused_is_not_sent_again(earlier_turns):
    provider, history = Provider(), [user("Hello.")]
    provider.thinks = False
    client = wrap(provider.client(), "chat", route="direct")

    def ask(ending):
        return client.messages.create(model=SONNET, max_tokens=64, system=WORKSHOP + ending, messages=history)

    for _ in range(earlier_turns):
        history += [assistant(ask("\n\n# Offer\nLock picks.").content), user("Go on.")]
    provider.failures = [400]
    with pytest.raises(anthropic.BadRequestError):
        ask("\n\n# Offer\nLock picks.")
    ask("")
    assert "Lock picks." not in said(provider.bodies[-1])


@pytest.mark.parametrize("earlier_turns", [0, 2])
def test_a_refused_prompt_does_not_come_back_after_a_retry_that_we_did_not_see(earlier_turns):
    provider, history = Provider(), [user("Hello.")]
    provider.thinks = False
    wrapped = wrap(provider.client(), "chat", route="direct")

    def ask(client, ending=""):
        reply = client.messages.create(model=SONNET, max_tokens=64, system=WORKSHOP + ending, messages=history)
        history.extend([assistant(reply.content), user("Go on.")])

    for turn in range(earlier_turns):
        ask(wrapped, f"\n\n# Stand\nNumber {turn}.")
    provider.failures = [400]
    with pytest.raises(anthropic.BadRequestError):
        ask(wrapped, "\n\n# Offer\nLock picks.")
    ask(unwrap(wrapped))
    ask(wrapped)
    assert "Lock picks." not in said(provider.bodies[-1])


def test_an_application_whose_prompt_never_changes_can_be_unwrapped_with_its_thinking():
    provider, history = Provider(), [user("Hello.")]
    wrapped = wrap(provider.client(), "chat", route="direct")
    for client in (wrapped, wrapped, unwrap(wrapped), wrapped):
        tools = [tool("weigh"), tool("measure")]
        reply = client.messages.create(model=OPUS, max_tokens=64, system=WORKSHOP, tools=tools, messages=history)
        history += [assistant(reply.content), user("Go on.")]
    assert [len(thoughts(body)) for body in provider.bodies] == [0, 1, 2, 3]


def test_a_global_section_that_hung_once_does_not_hold_up_later_conversations():
    started = asyncio.Event()

    async def hours():
        if not started.is_set():
            started.set()
            await asyncio.Future()
        return "Open till six."

    async def second_request():
        prompt = Prompt([Section("hours", hours, scope="global")])
        request = {"model": SONNET, "max_tokens": 64, "messages": [user("Hello.")]}
        first = asyncio.ensure_future(prompt.start(api="anthropic").aprepare(request))
        await started.wait()
        first.cancel()
        await asyncio.wait([first])
        return await asyncio.wait_for(prompt.start(api="anthropic").aprepare(request), 30)

    assert "Open till six." in said(asyncio.run(second_request()))


def test_an_async_section_needs_no_asyncio_loop():
    async def hours():
        return "Open till six."

    chat = Prompt([Section("hours", hours)]).start(api="anthropic")
    with pytest.raises(StopIteration) as finished:
        chat.aprepare({"model": SONNET, "max_tokens": 64, "messages": [user("Hello.")]}).send(None)
    assert "Open till six." in said(finished.value.value)
