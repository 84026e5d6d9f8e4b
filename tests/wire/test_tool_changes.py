import pytest
from anthropic.types.beta import BetaRequestToolAdditionBlockParam, BetaRequestToolRemovalBlockParam
from openai.types.chat import ChatCompletionAllowedToolChoiceParam
from wire.wire_kit import assert_fits, prepare, start

BETA = {"anthropic-beta": "inline-tools-2026-09-15"}


def turns(count, say=lambda role, text: {"role": role, "content": text}):
    return [say(("user", "assistant")[index % 2], f"turn {index}") for index in range(2 * count - 1)]


def claude(count, names, model="claude-opus-5-5"):
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in names]
    return {"model": model, "max_tokens": 9, "messages": turns(count), "tools": tools}


def completions(count, names, model="gpt-5.6"):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"model": model, "messages": turns(count), "tools": tools}


def responses(count, names):
    return {"model": "gpt-5.2", "input": turns(count), "tools": [{"type": "function", "name": name} for name in names]}


def bedrock(count, names):
    messages = turns(count, lambda role, text: {"role": role, "content": [{"text": text}]})
    tools = [{"toolSpec": {"name": name}} for name in names]
    return {"modelId": "anthropic.claude-sonnet-4-6", "messages": messages, "toolConfig": {"tools": tools}}


def gemini(count, names):
    contents = turns(count, lambda role, text: {"role": role.replace("assistant", "model"), "parts": [{"text": text}]})
    tools = [{"function_declarations": [{"name": name} for name in names]}]
    return {"model": "gemini-3.5-flash", "contents": contents, "config": {"tools": tools}}


def tool_blocks(prepared):
    """The changes in a request, checked against the SDK's types."""
    types = {"tool_addition": BetaRequestToolAdditionBlockParam, "tool_removal": BetaRequestToolRemovalBlockParam}
    parts = [part for message in prepared["messages"] if message["role"] == "system" for part in message["content"]]
    changes = [part for part in parts if part["type"] in types]
    for part in changes:
        assert_fits(types[part["type"]], part)
    return [(part["type"], part["tool"]) for part in changes]


@pytest.mark.parametrize(
    ("api", "request_with"),
    [
        ("anthropic", claude),
        ("openai-chat", completions),
        ("openai-responses", responses),
        ("bedrock", bedrock),
        ("gemini", gemini),
    ],
)
def test_without_a_mechanism_the_forecast_names_and_prices_the_loss(api, request_with):
    chat = start(api)
    prepare(chat, request_with(1, "ab"))
    state = chat.dump()
    same, changed = chat.forecast(request_with(2, "ba"), now=1), chat.forecast(request_with(2, "ac"), now=1)
    assert chat.dump() == state
    assert (same.cause, changed.cause, changed.read) == (None, "tools_changed", 0)
    assert "added c; removed b" in changed.explanation
    assert changed.dollars > 5 * same.dollars
    assert "extra_headers" not in prepare(chat, request_with(2, "ac"))


def test_claude_adds_removes_and_restores_tools_inline():
    chat = start("anthropic", profile={"inline_tools": True}, strict=True)
    first = prepare(chat, claude(1, "ab"))
    for count, names in enumerate(("ac", "ac", "ab"), 2):
        prepared = prepare(chat, claude(count, names), f"todo {count}")
        assert (prepared["tools"], chat.forecast().cause) == (first["tools"], None)
        assert prepared["extra_headers"] == first["extra_headers"] == BETA
        assert prepare(chat, claude(count, names)) == prepared
    b, c = ({"type": "tool_reference", "name": name} for name in "bc")
    defined = {"type": "tool_definition", "definition": claude(1, "c")["tools"][0]}
    expected = [("tool_removal", b), ("tool_addition", defined), ("tool_removal", c), ("tool_addition", b)]
    assert tool_blocks(prepared) == expected


def test_an_mcp_toolset_is_removed_by_its_server():
    chat, body = start("anthropic", profile={"inline_tools": True}), claude(1, "a")
    prepare(chat, body | {"tools": [*body["tools"], {"type": "mcp_toolset", "mcp_server_name": "wiki"}]})
    reference = {"type": "mcp_toolset_reference", "server_name": "wiki"}
    assert tool_blocks(prepare(chat, claude(2, "a"))) == [("tool_removal", reference)]


def test_the_beta_joins_the_callers_own():
    def sent(**more):
        return prepare(start("anthropic", profile={"inline_tools": True}), claude(1, "a") | more)

    assert sent(betas=["x"])["betas"] == ["x", *BETA.values()]
    assert sent(extra_headers={"Anthropic-Beta": "x"})["extra_headers"] == {
        "Anthropic-Beta": "x,inline-tools-2026-09-15"
    }


def test_a_model_without_system_messages_gets_no_inline_tools():
    chat = start("anthropic", profile={"inline_tools": True})
    prepare(chat, claude(1, "a", "claude-sonnet-4-6"))
    prepared = prepare(chat, claude(2, "ab", "claude-sonnet-4-6"))
    assert (len(prepared["tools"]), tool_blocks(prepared), "extra_headers" in prepared) == (2, [], False)


def test_a_redefined_tool_replaces_the_list_and_the_earlier_changes():
    chat, body = start("anthropic", profile={"inline_tools": True}), claude(3, "ab")
    prepare(chat, claude(1, "a"))
    prepare(chat, claude(2, "ab"))
    body["tools"][0]["description"] = "New."
    prepared = prepare(chat, body)
    assert (len(prepared["tools"]), tool_blocks(prepared)) == (2, [])
    assert "redefined a" in chat.forecast().explanation


def test_a_deferred_tool_comes_for_free():
    chat, body = start("anthropic"), claude(2, "ba")
    prepare(chat, claude(1, "b"))
    body["tools"][1]["defer_loading"] = True
    assert [tool["name"] for tool in prepare(chat, body)["tools"]] == ["b", "a"]
    assert chat.forecast().cause is None


def test_chat_completions_withdraws_by_an_allow_list():
    chat = start("openai-chat")
    first = prepare(chat, completions(1, "ab"))
    fewer = prepare(chat, completions(2, "b"))
    assert (fewer["tools"], chat.forecast().cause) == (first["tools"], None)
    assert fewer["tool_choice"]["allowed_tools"] == {"mode": "auto", "tools": completions(1, "b")["tools"]}
    assert_fits(ChatCompletionAllowedToolChoiceParam, fewer["tool_choice"])
    assert prepare(chat, completions(3, "b") | {"tool_choice": "none"})["tool_choice"] == "none"
    assert "tool_choice" not in prepare(chat, completions(4, "ab"))


def test_global_scope_is_opt_in_and_brings_its_header():
    assert "scope" not in prepare(start("anthropic"), claude(1, "a"))["system"][0]["cache_control"]
    prepared = prepare(start("anthropic", profile={"global_scope": True}), claude(1, "a"))
    assert prepared["system"][0]["cache_control"]["scope"] == "global"
    assert prepared["extra_headers"] == {"anthropic-beta": "prompt-caching-scope-2026-01-05"}
