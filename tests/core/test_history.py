"""What happens when a history does something other than grow."""

import copy
import json

import pytest
from support import OPUS, SONNET, Agent, assistant, call, extends, flat, result, said, text, thinking, tool, user

from warmprompt import RequestError, Section


def running(model=SONNET, *sections, turns=3):
    """An agent whose todo changed on every turn, and the requests that it sent."""
    agent = Agent(*sections, model=model)
    sent = [agent.send()]
    for step in range(1, turns + 1):
        agent.todo = f"todo {step}"
        sent.append(agent.turn([thinking(f"s{step}"), text(f"reply {step}")], f"question {step}"))
    return agent, sent


def signatures(request):
    return [part["signature"] for _, part, _ in flat(request) if part.get("type") == "thinking"]


def test_a_retry_sends_the_same_bytes_or_replaces_the_attempt():
    agent, sent = running()
    assert json.dumps(agent.send()) == json.dumps(sent[-1])
    agent.todo = "newer"
    again = agent.send()
    assert "todo 3" not in said(again)
    assert "newer" in said(again)
    assert extends(again, sent[-2])


def test_an_unanswered_note_moves_behind_the_newest_user_turn():
    agent, _ = running(OPUS)
    agent.history.append(user("Never mind."))
    request = agent.send()
    assert [message["role"] for message in request["messages"][-3:]] == ["user", "user", "system"]
    assert said(request).count("todo 3") == 1


def test_a_note_goes_before_a_prefill():
    agent, _ = running(turns=1)
    agent.todo = "newer"
    agent.history += [assistant("ok"), user("As JSON."), assistant("{")]
    *_, asked, prefill = agent.send()["messages"]
    assert prefill == assistant("{")
    assert "newer" in asked["content"][-1]["text"]
    assert "cache_control" in asked["content"][-1]


SEARCH = {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {}}


@pytest.mark.parametrize("ending", [[assistant([SEARCH])], [assistant([SEARCH, call("a")]), user([result("a")])]])
def test_a_note_waits_while_the_server_is_at_work_and_that_is_reported(ending):
    agent, sent = running()
    agent.todo = "newer"
    agent.history += ending
    waiting = agent.send()
    assert "newer" not in said(waiting)
    assert agent.events() == ["delayed"]
    assert extends(waiting, sent[-1])
    found = {"type": "web_search_tool_result", "tool_use_id": "srv", "content": []}
    assert "newer" in said(agent.turn([found, text("Found.")]))


def test_after_a_rewind_earlier_notes_stay_and_the_rest_is_said_again():
    agent, sent = running(OPUS)
    agent.history = [*agent.history[:4], user("Another way.")]
    request = agent.send()
    assert extends(request, sent[1])
    assert "todo 2" not in said(request)
    assert "todo 3" in flat(request)[-1][1]["text"]
    assert signatures(request) == ["s1", "s2"]


def test_an_edit_in_place_is_seen_and_costs_the_thinking_that_depended_on_it():
    agent, _ = running(OPUS)
    agent.history[2]["content"] = "shortened"
    request = agent.turn([thinking("s4"), text("more")])
    assert "shortened" in said(request)
    assert signatures(request) == ["s1"]
    assert agent.events() == ["thinking"]
    assert agent.chat.forecast().cause == "messages_changed"
    later = agent.turn([thinking("s5"), text("more")])
    assert extends(later, request)
    assert signatures(later) == ["s1", "s5"]


def test_a_reminder_that_the_caller_does_not_replay_leaves_the_head_alone():
    agent = Agent()
    agent.history += [assistant("ok"), user("question")]
    heads = []
    for step in range(4):
        agent.todo = f"todo {step}"
        request = agent.chat.prepare(agent.request(messages=[*agent.history, user(f"reminder {step}")]), now=step)
        heads.append(request["system"])
        assert agent.todo in said(request)
        agent.history += [assistant("ok"), user("question")]
    assert all(head == heads[0] for head in heads)


@pytest.mark.parametrize("kept", [0, 1])
def test_compaction_rebuilds_the_head_with_fresh_snapshots(kept):
    agent, _ = running(SONNET, Section("snapshot", lambda agent: f"saw {agent.todo}", scope="conversation"))
    agent.history = [*agent.history[:kept], user("Summary: all went well.")]
    request = agent.send()
    assert "saw todo 3" in said(request, "system")
    assert "prompt-update" not in said(request, "user")


def test_after_compaction_by_the_server_what_differs_from_the_head_is_said_again():
    agent, sent = running()
    request = agent.turn([{"type": "compaction", "content": "Summary."}, text("ok")])
    assert extends(request, sent[-1])
    assert "todo 3" in flat(request)[-1][1]["text"]
    assert said(agent.turn()).count("todo 3") == 2


@pytest.mark.parametrize(("model", "rebuilt"), [(SONNET, True), (OPUS, False)])
def test_a_surely_expired_cache_is_rebuilt_unless_thinking_is_bound(model, rebuilt):
    agent, sent = running(model)
    request = agent.turn(wait=400)
    assert extends(request, sent[-1]) != rebuilt
    assert signatures(request) == ["s1", "s2", "s3"]
    assert agent.chat.forecast().cause == "expired"


def test_side_calls_leave_the_main_line_unharmed():
    (agent, _), (undisturbed, _) = running(OPUS), running(OPUS)
    for number in range(20):
        agent.chat.prepare(agent.request(messages=[user(f"Title {number}?")]), now=agent.now)
    agent.chat.prepare(agent.request(messages=[*agent.history, assistant("ok"), user("Sum up.")]), now=agent.now)
    assert agent.turn([thinking("s4"), text("ok")]) == undisturbed.turn([thinking("s4"), text("ok")])


def test_the_reply_to_an_earlier_attempt_finds_its_own_prefix():
    agent, sent = running(OPUS)
    agent.chat.record({"content": [thinking("early")]})
    agent.todo = "newer"
    agent.send()
    agent.chat.record({"content": [thinking("late")]})
    request = agent.turn([thinking("early"), text("ok")])
    assert extends(request, sent[-1])
    assert signatures(request)[-1] == "early"


def test_thinking_made_under_other_tools_or_a_lost_state_is_removed():
    agent, _ = running(OPUS)
    assert signatures(agent.turn(tools=[tool("new")])) == []
    assert agent.chat.forecast().cause == "tools_changed"
    agent, _ = running(OPUS)
    agent.chat = agent.prompt.start(api="anthropic", context=agent)
    assert signatures(agent.turn()) == []


def test_a_fork_shares_its_parents_prefix_and_cache_key_and_gets_its_sections_after():
    agent = Agent(model="gpt-5.6-sol")
    agent.send(prompt_cache_key="team")
    agent.todo = "second todo"
    parent = agent.turn(prompt_cache_key="team")
    child = agent.chat.fork(sections=[Section("worker", "Report only.", scope="global")])
    request = child.prepare(agent.request(prompt_cache_key="team", messages=[*agent.history, user("Work.")]), now=3)
    assert extends(request, parent)
    assert request["prompt_cache_key"] == "team"
    assert "Report only." in flat(request)[-1][1]["text"]
    assert "Report only." not in said(agent.turn())


def test_a_fork_with_another_context_is_told_its_own_values():
    agent, _ = running(SONNET, Section("who", lambda agent: f"for {agent.model}", scope="conversation"))
    child = agent.chat.fork(context=Agent(model=OPUS))
    request = child.prepare(agent.request(messages=[*agent.history, assistant("ok"), user("Work.")]), now=5)
    assert f"for {OPUS}" in flat(request)[-1][1]["text"]


def test_a_fork_with_an_unanswered_call_says_so():
    agent, _ = running()
    agent.history += [assistant([call("spawn")]), user("Work.")]
    with pytest.raises(RequestError, match="tool call spawn has no result"):
        agent.chat.fork().prepare(agent.request())


def test_a_dry_run_changes_nothing():
    agent, _ = running()
    state, agent.todo = agent.chat.dump(), "newer"
    agent.history += [assistant([call("a")]), user([result("a")])]
    dry = agent.chat.prepare(agent.request(), now=agent.now + 1, commit=False)
    assert agent.chat.dump() == state
    assert agent.send() == dry


def test_the_callers_objects_are_not_changed_and_unknown_things_pass_through():
    agent, _ = running()
    odd = {"type": "hologram", "depth": [1, 2]}
    agent.history += [{**assistant([odd]), "mood": "fine"}, user([odd])]
    request = agent.request(tools=[tool("b"), tool("a")], system=[text("Own.", citations=[])], novelty={"x": 1})
    before = copy.deepcopy(request)
    prepared = agent.chat.prepare(request, now=5)
    assert request == before
    assert prepared["novelty"] == {"x": 1}
    assert prepared["messages"][-2] == agent.history[-2]
    assert prepared["system"][-1] == text("Own.", citations=[])


def test_editing_a_prepared_request_does_not_reach_the_next_one():
    agent, _ = running()
    request = agent.send(tools=[tool("a")])
    expected = json.dumps(request)
    request["tools"][0]["name"] = request["system"][0]["text"] = "spoiled"
    for message in request["messages"]:
        if isinstance(message["content"], list):
            message["content"][0]["text"] = "spoiled"
            message["content"].append(text("spoiled"))
    assert json.dumps(agent.send(tools=[tool("a")])) == expected


def deep(levels):
    value = {}
    for _ in range(levels):
        value = {"a": value}
    return value


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": None}, "needs 'model'"),
        ({"messages": None}, "has no 'messages'"),
        ({"messages": []}, "no messages"),
        ({"messages": "Hi"}, "must be a list"),
        ({"messages": ["Hi"]}, "Message 0 is malformed"),
        ({"messages": [{"role": "human", "content": "Hi"}]}, "Message 0 .* role is 'human'"),
        ({"messages": [user("Hi"), {"role": "user"}]}, "Message 1 .* no 'content'"),
        ({"messages": [user([{"type": "text"}])]}, "Message 0 .* no 'text'"),
        ({"messages": [user([text(5)])]}, "Message 0 is malformed"),
        ({"messages": [user([{"type": "x", "y": deep(5000)}])]}, "nested more than 128"),
        ({"tools": [{}]}, "Tool 0 is malformed"),
        ({"system": [5]}, "system prompt is malformed"),
    ],
)
def test_a_malformed_request_is_named_and_leaves_the_conversation_usable(change, message):
    agent, sent = running()
    with pytest.raises(RequestError, match=message):
        agent.send(**change)
    assert extends(agent.turn(), sent[-1])


def test_preparing_a_request_twice_is_refused():
    agent, sent = running()
    with pytest.raises(RequestError, match="prepared already"):
        agent.chat.prepare(sent[-1])
