import json

import pytest
from support import (
    GLM,
    GPT,
    Agent,
    assistant,
    call,
    flat,
    lifetimes,
    marked,
    marker,
    prose,
    result,
    text,
    thinking,
    tool,
    user,
)

from warmprompt import Prompt, RequestError, Section

BIG_TOOLS = [tool("a", description=prose(1500))]


def test_three_zones_take_three_markers_and_the_tools_get_the_spare():
    assert lifetimes(Agent().send()) == ["1h", "1h", "5m"]
    request = Agent().send(tools=BIG_TOOLS)
    assert lifetimes(request) == ["1h", "1h", "1h", "5m"]
    assert "cache_control" in request["tools"][0]


def test_a_gateway_gets_no_marker_on_tools():
    request = Agent(route="gateway").send(tools=[{**BIG_TOOLS[0], **marker()}])
    assert request["tools"] == BIG_TOOLS
    assert len(marked(request)) == 3


def test_a_zone_under_the_minimum_takes_no_marker():
    assert lifetimes(Agent(model="claude-haiku-4-5").send()) == ["5m"]


@pytest.mark.parametrize("own", range(7))
def test_never_more_than_four_markers_counting_the_callers(own):
    agent = Agent()
    names = [f"c{number}" for number in range(6)]
    results = [result(name, **(marker() if index < own else {})) for index, name in enumerate(names)]
    request = agent.turn([*map(call, names)], results, tools=BIG_TOOLS, **marker())
    assert json.dumps(request).count("cache_control") == 4
    assert "cache_control" not in request
    assert result(names[-1]) in marked(request)


def test_markers_inside_one_tool_result_count_as_one():
    inner = [text("x", **marker()), text("y", **marker())]
    request = Agent().turn([call("a")], [result("a", inner, **marker())], tools=BIG_TOOLS)
    assert json.dumps(request).count("cache_control") == 4


@pytest.mark.parametrize(
    "ending",
    [
        [assistant("ok"), user([text("Look."), text("")])],
        [
            assistant("ok"),
            user([text("Look.")]),
            assistant([thinking("s"), {"type": "redacted_thinking", "data": "d"}]),
        ],
        [assistant("ok"), user("Look."), {"role": "system", "content": "Brief.", "clear_at": "next_user_message"}],
    ],
)
def test_the_tail_marker_steps_back_to_a_block_that_takes_one(ending):
    agent = Agent()
    agent.history += ending
    assert marked(agent.send())[-1] == text("Look.")


def test_a_deferred_tool_takes_no_marker():
    request = Agent().send(tools=[tool("0", defer_loading=True), *BIG_TOOLS])
    assert marked(request)[0]["name"] == "a"


def test_a_callers_lifetime_is_the_first_guess_and_ttl_wins():
    assert lifetimes(Agent().send(**marker("1h"))) == ["1h"] * 3
    assert lifetimes(Agent(ttl="5m").turn(answer=[text("Go.", **marker("1h"))])) == ["5m"] * 3
    assert lifetimes(Agent(ttl="1h").turn(answer=[text("Go.", **marker())])) == ["1h"] * 3


@pytest.mark.parametrize(
    ("reply", "answer", "message"),
    [
        ([text("a", **marker())], [text("b", **marker("1h"))], "1h cache marker follows a 5m"),
        ([{**thinking("s"), **marker()}, text("a")], "b", "thinking block that takes none"),
        ("a", [text(letter, **marker()) for letter in "abcde"], "5 cache markers"),
        ([call("a")], [text("first"), result("a")], "content before its tool results"),
    ],
)
def test_a_callers_violation_raises_in_strict_mode_and_is_otherwise_repaired(reply, answer, message, caplog):
    with pytest.raises(RequestError, match=message):
        Agent(strict=True).turn(reply, answer)
    repaired = Agent().turn(reply, answer)
    assert message in caplog.text
    Prompt(strict=True).start(api="anthropic").prepare({**repaired, "system": []})


def test_after_a_wide_turn_the_previous_tail_is_marked_too():
    agent = Agent()
    agent.turn(answer="Previous tail.", tools=BIG_TOOLS)
    names = [f"c{number}" for number in range(15)]
    request = agent.turn([*map(call, names)], [*map(result, names)], tools=BIG_TOOLS)
    assert marked(request)[2:] == [text("Previous tail."), result("c14")]
    assert agent.chat.forecast().cause is None


def test_the_tail_lives_an_hour_once_pauses_have_shown_that_it_pays():
    agent = Agent()
    agent.send()
    assert [lifetimes(agent.turn(wait=wait))[-1] for wait in (200, 400, 1)] == ["5m"] * 3
    assert [lifetimes(agent.turn(wait=wait))[-1] for wait in (400, 400, 400, 1)][-2:] == ["1h"] * 2


def test_a_fixed_lifetime_stays():
    agent = Agent(ttl="5m")
    agent.send()
    assert lifetimes(agent.turn(wait=1000)) == ["5m"] * 3


def test_gpt_5_6_gets_explicit_markers_and_the_previous_one_again():
    agent = Agent(model=GPT)
    agent.send()
    agent.turn(answer="Previous tail.")
    request = agent.turn(answer="Tail.")
    assert request["prompt_cache_options"] == {"mode": "explicit"}
    assert marked(request)[2:] == [text("Previous tail."), text("Tail.")]
    assert {json.dumps(mark) for _, _, mark in flat(request) if mark} == {'{"mode": "explicit"}'}


@pytest.mark.parametrize(
    ("model", "route"),
    [(model, "direct") for model in ("gpt-5.5", "gpt-4o", "deepseek-v4-pro", GLM, "kimi-k3", "who-knows")]
    + [("qwen3.8-max", "self-hosted"), (GPT, "gateway")],
)
def test_other_models_get_plain_strings_and_no_marker(model, route):
    agent = Agent(model=model, route=route)
    agent.send()
    agent.todo = "second todo"
    request = agent.turn()
    assert request.keys() == {"model", "max_tokens", "messages"}
    assert all(isinstance(message["content"], str) for message in request["messages"])
    assert [message["role"] for message in request["messages"]].count("system") == 1


def test_global_scope_is_an_opt_in():
    assert "scope" not in json.dumps(Agent().send())
    request = Agent(profile={"global_scope": True}).send()
    assert request["system"][0]["cache_control"]["scope"] == "global"
    assert "prompt-caching-scope" in request["extra_headers"]["anthropic-beta"]


def test_tools_go_out_in_one_order_and_one_spelling():
    agent = Agent()
    first = agent.send(tools=[tool("b"), tool("a"), tool("c")])
    agent.resume()
    respelled = json.loads(json.dumps([tool("c"), tool("b"), tool("a")], sort_keys=True))
    assert json.dumps(agent.turn(tools=respelled)["tools"]) == json.dumps(first["tools"])
    assert [each["name"] for each in first["tools"]] == ["a", "b", "c"]


def test_a_large_third_zone_is_marked_when_a_slot_is_free():
    assert lifetimes(Agent(Section("notes", prose(2000, 3))).send()) == ["1h", "1h", "5m", "5m"]


@pytest.mark.parametrize(
    "more",
    [
        {"extra_body": marker("1h")},
        {"messages": [user([{"type": "search_result", "content": [text("a", **marker())] * 2}, text("q")])]},
        {"messages": [user([{"type": "document", "source": {"type": "content", "content": [text("a", **marker())]}}])]},
        {"messages": [user([result("c", [{"type": "search_result", "content": [text("a", **marker())]}]), text("q")])]},
    ],
)
def test_markers_in_nested_blocks_and_in_the_extra_body_count(more):
    request = Agent(Section("long", prose(1500, 3))).send(tools=[tool("read", description=prose(1500))], **more)
    assert json.dumps(request).count("cache_control") == 4


def test_only_openai_models_place_an_implicit_breakpoint():
    agent = Agent(model="qwen3-coder-plus", strict=True)
    assert text("a") in marked(agent.send(messages=[user([text("a", **marker())])]))


@pytest.mark.parametrize("ttl", ["30m", "12h"])
def test_a_lifetime_that_the_model_lacks_becomes_the_nearest(ttl):
    agent = Agent(ttl=ttl)
    assert set(lifetimes(agent.send())) == {"1h"}
    assert agent.events() == ["ttl"]


def test_side_calls_do_not_hide_pauses():
    agent = Agent()
    agent.send()
    for number in range(8):
        agent.send(wait=1000, messages=[user(f"Is mail {number} spam?")])
        request = agent.turn(f"Answer {number}.")
    assert lifetimes(request)[-1] == "1h"
