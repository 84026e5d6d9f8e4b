"""Faults that random conversations found, each as a plain example."""

import json

import pytest
from support import GPT, OPUS, SONNET, Agent, assistant, call, extends, flat, marker, result, said, text, thinking, user

from warmprompt import Prompt, Section

COMPACTION = {"type": "compaction", "content": "So far, so good."}
PAGE = Section("page", lambda agent: agent.page, scope="turn", trusted=False, delivery="append")


def marked_places(request):
    return {at for at, (_, _, mark) in enumerate(flat(request)) if mark}


def wide_turn(agent):
    agent.history += [assistant([text(f"Step {number}.") for number in range(25)]), user("Go on.")]


@pytest.mark.parametrize("model", [SONNET, GPT])
def test_a_retry_still_marks_the_previous_tail(model):
    agent = Agent(model=model)
    first = agent.send()
    wide_turn(agent)
    attempt = agent.send()
    assert agent.send() == attempt
    assert max(marked_places(first)) in marked_places(attempt)


def test_a_call_that_may_never_have_arrived_is_not_the_only_way_back():
    agent = Agent(model=GPT)
    first = agent.send()
    cancelled = agent.turn()
    agent.history.append(user("Hello?"))
    assert {max(marked_places(first)), max(marked_places(cancelled))} <= marked_places(agent.send())


@pytest.mark.parametrize("is_new", [True, False])
def test_untrusted_text_is_not_left_before_a_compaction(is_new):
    agent = Agent(PAGE)
    agent.page, agent.history = "a web page", [user("Begin."), user("And hurry.")]
    if not is_new:
        agent.send()
    agent.history[1:] = [assistant([COMPACTION]), user("Go on.")]
    assert "a web page" in str(agent.send()["messages"][2:])


def test_a_compaction_in_a_discarded_reply_hides_nothing():
    state, history = ["first"], [user("Begin.")]
    chat = Prompt([Section("todo", lambda: state[0])]).start(api="openai-responses")
    for todo in ("first", "second", "first"):
        state[0] = todo
        prepared = chat.prepare({"model": GPT, "input": history})
        chat.record({"id": todo, "output": [COMPACTION]})
        history = [*history, assistant("Another attempt."), user("Go on.")]
    assert "first" in str(prepared["input"][-1])


def test_a_side_call_does_not_cost_the_main_line_its_thinking():
    agent = Agent(model=OPUS)
    agent.send()
    agent.history += [assistant([thinking("mine"), call("a")]), user([result("a")])]
    assert "mine" not in str(agent.send(tools=[{"name": "title", "input_schema": {}}], model="claude-haiku-5-5"))
    agent.model = SONNET
    assert "mine" in str(agent.send())


@pytest.mark.parametrize("shares_history", [False, True])
def test_a_rewrite_section_that_changes_for_a_side_call_and_back_costs_the_main_line_nothing(shares_history):
    grant, history = ["read"], [user("Begin.")]
    section = Section("grant", lambda: grant[-1], scope="turn", delivery="rewrite", reason="It grants rights.")
    chat = Prompt([section]).start(api="openai-chat")
    first = chat.prepare({"model": GPT, "messages": history})
    history += [assistant("Done.")]
    grant.append("write")
    chat.prepare({"model": GPT, "messages": [*history * shares_history, user("Give this a title.")]})
    grant.append("read")
    third = chat.prepare({"model": GPT, "messages": [*history, user("Go on.")]})
    assert third["messages"][0] == first["messages"][0]
    assert [event for event in chat.layout().events if event.kind == "rebuild"] == []


def test_the_attempt_that_the_history_went_on_from_keeps_its_note():
    agent = Agent()
    agent.send()
    agent.todo = "second todo"
    retried = agent.send()
    agent.turn()
    agent.history[-1] = user("No, wait.")
    assert extends(agent.send(), retried)


@pytest.mark.parametrize("api", ["anthropic", "openai-chat"])
def test_a_first_turn_that_is_sent_again_has_only_the_new_value(api):
    agent = Agent(PAGE, model="local", api=api, route="self-hosted")
    agent.page = "old page"
    agent.send()
    agent.page = "new page"
    words = said(agent.send(), "user")
    assert "old page" not in words
    assert words.index("new page") < words.index("Begin.")


def test_a_part_keeps_its_key_order_when_its_marker_moves_on():
    agent, image = Agent(), {"type": "image", "source": {"type": "url", "url": "cat.png"}}
    agent.history = [user([image | marker()])]
    first = agent.send()
    agent.history = json.loads(json.dumps([user([image])], sort_keys=True))
    assert extends(agent.turn(), first)


def test_a_part_with_a_key_order_of_its_own_keeps_it_when_its_marker_moves_on():
    chat = Prompt("Be brief.").start(api="anthropic")
    earlier = [user([{"text": "Begin.", "type": "text"}]), assistant("Done.")]
    request = {"model": SONNET, "max_tokens": 9}
    chat.prepare(request | {"messages": [*earlier, user([text("Go on.", **marker())])]})
    later = chat.prepare(request | {"messages": [*earlier, user([text("Go on.")]), assistant("Done."), user("More.")]})
    assert list(later["messages"][2]["content"][0]) == ["type", "text"]


def test_the_end_of_a_paused_turn_stays_in_reach_of_a_second_attempt():
    agent = Agent()
    agent.send()
    agent.history.append(assistant([{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}]))
    paused = agent.send()
    agent.history.append(assistant([{"type": "web_search_tool_result", "tool_use_id": "s", "content": []}]))
    wide_turn(agent)
    agent.send()
    agent.todo = "second todo"
    assert max(marked_places(paused)) in marked_places(agent.send())


@pytest.mark.parametrize("pause", [1, 400])
def test_thinking_goes_from_a_reply_that_has_moved_up(pause):
    agent = Agent(model=OPUS)
    agent.send()
    agent.turn(wait=pause)
    agent.history[1:] = [assistant([thinking("second"), text("Later.")]), user("Go on.")]
    assert "second" not in str(agent.send()["messages"])


def test_thinking_goes_after_an_edit_of_the_paused_turn_before_it():
    agent, search = Agent(model=OPUS), {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    agent.send()
    agent.history.append(assistant([words := text("Searching."), search]))
    agent.send()
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    assert "resumed" in str(agent.turn([found, thinking("resumed"), text("Done.")]))
    words["text"] = "Edited."
    assert "resumed" not in str(agent.send())


def test_recorded_thinking_outlasts_an_edit_of_the_words_after_it():
    agent, reply = Agent(model=OPUS), [thinking("mine"), words := text("Done.")]
    agent.send()
    agent.chat.record({"content": reply})
    agent.turn(reply)
    words["text"] = "Edited."
    assert "mine" in str(agent.send()["messages"])


def test_a_side_call_without_tools_does_not_end_an_allow_list():
    agent, tools = Agent(model=GPT), [{"type": "function", "function": {"name": name}} for name in "ab"]
    agent.send(tools=tools)
    agent.turn(tools=tools[:1])
    agent.turn()
    assert agent.send(tools=tools[:1])["tools"] == tools


def test_an_earlier_note_is_not_taken_for_latest_only_text():
    agent = Agent(Section("alerts", lambda: "None.", delivery="latest", trusted=False), model=OPUS)
    agent.send()
    agent.turn([COMPACTION])
    agent.model = SONNET
    prepared = agent.turn([COMPACTION], "The newest words.")
    assert flat(prepared)[max(marked_places(prepared))][1]["text"] == "The newest words."
