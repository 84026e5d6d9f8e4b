"""Claude behind Chat Completions."""

import pytest
from mocks import openai_client
from wire.wire_kit import count_key, prepare, start

USER = {"role": "user", "content": "Add it up."}
CALLS = [{"id": name, "type": "function", "function": {"name": "add", "arguments": "{}"}} for name in "abc"]
RESULTS = [{"role": "tool", "tool_call_id": name, "content": "7"} for name in "abc"]
TOOLS = [{"type": "function", "function": {"name": "add"}}]
THINKING = {
    "openrouter": {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.text", "signature": "sig"}]},
    "litellm": {"reasoning_content": "Hm.", "thinking_blocks": [{"type": "thinking", "signature": "sig"}]},
}


def request(*messages, model="anthropic/claude-opus-5.5", **more):
    return {"model": model, "messages": list(messages), "tools": TOOLS, **more}


@pytest.mark.parametrize("route", ["gateway", "direct"])
def test_markers_go_on_parts_and_notes_in_a_user_turn(route):
    chat = start("openai-chat", route=route, strict=True)
    first = prepare(chat, request(USER))
    second = prepare(chat, request(USER, {"role": "assistant", "tool_calls": CALLS}, *RESULTS), "next")
    assert first["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert second["messages"][0] == first["messages"][0]
    assert second["messages"][3:6] == RESULTS
    note = second["messages"][6]
    assert (note["role"], note["content"][0]["cache_control"]) == ("user", {"type": "ephemeral"})
    assert (second["tools"], chat.forecast().cause) == (TOOLS, None)


def test_a_marker_copied_onto_every_message_is_capped():
    history = [USER, {"role": "assistant", "content": "Yes.", "tool_calls": CALLS}, *RESULTS]
    marked = [message | {"cache_control": {"type": "ephemeral"}} for message in history]
    assert count_key(prepare(start("openai-chat", route="gateway"), request(*marked)), "cache_control") == 4


def test_our_tail_marker_replaces_the_top_level_one():
    body = request(USER, extra_body={"cache_control": {"type": "ephemeral", "ttl": "1h"}, "provider": {}})
    prepared = prepare(start("openai-chat", route="gateway"), body)
    assert prepared["extra_body"] == {"provider": {}}
    assert prepared["messages"][-1]["content"][0]["cache_control"]["ttl"] == "1h"


@pytest.mark.parametrize("gateway", THINKING)
def test_signed_thinking_stays_under_its_own_prefix_only(gateway):
    chat, bare = start("openai-chat", route="gateway"), {"role": "assistant", "tool_calls": CALLS}
    reply = bare | THINKING[gateway]
    prepare(chat, request(USER))
    chat.record({"choices": [{"message": reply}], "usage": {"prompt_tokens": 9}})
    assert prepare(chat, request(USER, reply, *RESULTS), "next")["messages"][2] == reply
    lost = start("openai-chat", route="gateway")
    assert prepare(lost, request(USER, reply, *RESULTS))["messages"][2] == bare


@pytest.mark.parametrize("model", ["google/gemini-3.5-flash", "openai/gpt-5.6", "qwen/qwen3-max"])
def test_other_models_behind_a_gateway_get_no_markers(model):
    prepared = prepare(start("openai-chat", route="gateway"), request(USER, model=model))
    assert all(isinstance(message["content"], str) for message in prepared["messages"])
    assert prepared.keys() == {"model", "messages", "tools"}


def test_the_openai_sdk_passes_the_markers_on():
    prepared, sent = prepare(start("openai-chat", route="gateway"), request(USER)), []
    openai_client(sent).chat.completions.create(**prepared)
    assert sent == [prepared]
    assert count_key(sent, "cache_control") == 2


@pytest.mark.parametrize(
    ("model", "profile", "inside"),
    [
        ("anthropic/claude-opus-5.5", None, True),
        ("openrouter/anthropic/claude-opus-5", None, True),
        ("anthropic/claude-opus-5-5", None, False),
        ("claude-opus-5", None, False),
        ("bedrock/us.anthropic.claude-sonnet-4-6", None, False),
        ("anthropic/claude-opus-5", {"marks_inside_results": False}, False),
    ],
)
@pytest.mark.parametrize("own", [{}, {"cache_control": {"type": "ephemeral"}}])
def test_a_tool_messages_marker_goes_where_its_gateway_takes_it(model, profile, inside, own):
    history = [USER, {"role": "assistant", "tool_calls": CALLS}, *RESULTS[:2], RESULTS[2] | own]
    last = prepare(start("openai-chat", route="gateway", profile=profile), request(*history, model=model))["messages"][
        -1
    ]
    assert (count_key(last, "cache_control"), count_key(last["content"], "cache_control")) == (1, inside)


@pytest.mark.parametrize("route", ["gateway", "self-hosted"])
def test_mistral_gets_no_user_message_after_a_tool_message(route):
    chat, model = start("openai-chat", route=route), "mistralai/Devstral-Small-2-24B-Instruct-2512"
    prepare(chat, request(USER, model=model))
    body = request(USER, {"role": "assistant", "tool_calls": CALLS}, *RESULTS, model=model)
    head, *messages = prepare(chat, body, "second value")["messages"]
    assert ("second value" in head["content"], messages) == (True, body["messages"])
