import pytest
from openai import omit
from openai.types.responses import ResponseFunctionToolCall, ResponseReasoningItem
from openai.types.responses.response_create_params import (
    ResponseCreateParamsNonStreaming,
    ResponseCreateParamsStreaming,
)
from openai.types.responses.response_input_param import AdditionalTools, FunctionCallOutput, Message
from wire.wire_kit import IDENTITY, assert_fits, count_key, prepare, start

from warmprompt import Prompt, RequestError, Section

MARK = "prompt_cache_breakpoint"
USER = {"role": "user", "content": "Add it up."}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"}
CALL = {"type": "function_call", "call_id": "c1", "name": "add", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "7"}


def tool(name):
    return {"type": "function", "name": name, "parameters": {}, "strict": False}


def request(*items, model="gpt-5.6", **more):
    return {"model": model, "input": list(items), "store": False, **more}


def assert_valid(prepared):
    """Items are checked one by one, as the SDK's union of them would take any of several."""
    options = {key: value for key, value in prepared.items() if key != "input"}
    assert_fits(ResponseCreateParamsStreaming if "stream" in options else ResponseCreateParamsNonStreaming, options)
    types = {None: Message, "function_call_output": FunctionCallOutput, "additional_tools": AdditionalTools}
    for item in prepared["input"]:
        if item not in (USER, REASONING, CALL):
            assert_fits(types[item.get("type")], item)


def test_a_tool_loop_keeps_the_previous_marker_and_puts_the_note_last():
    chat = start("openai-responses", strict=True)
    first = prepare(chat, request(USER, instructions="Be brief.", tools=[tool("add")]))
    second = prepare(
        chat, request(USER, REASONING, CALL, OUTPUT, instructions="Be brief.", tools=[tool("add")]), "next"
    )
    assert "instructions" not in second
    assert "Be brief." in str(first["input"][0])
    assert second["input"][:5] == [*first["input"], REASONING, CALL, OUTPUT]
    assert (second["input"][5]["role"], count_key(second["input"][5], MARK)) == ("developer", 1)
    assert second["prompt_cache_options"] == {"mode": "explicit"}
    assert chat.forecast().cause is None
    assert_valid(second)


def test_a_marker_on_an_output_makes_it_a_list():
    prepared = prepare(start("openai-responses", ttl="12h"), request(USER, CALL, OUTPUT))
    assert prepared["input"][-1]["output"] == [
        {"type": "input_text", "text": "7", MARK: {"mode": "explicit", "ttl": "12h"}}
    ]
    assert_valid(prepared)


def test_the_assistants_text_is_never_marked():
    prepared = prepare(start("openai-responses"), request(USER, {"role": "assistant", "content": "The sum is"}))
    assert [count_key(item, MARK) for item in prepared["input"][1:]] == [1, 0]


def test_older_models_get_the_head_where_the_caller_has_its_own_and_no_markers():
    prepared = prepare(start("openai-responses"), request(USER, model="gpt-5.2", instructions=omit))
    assert prepared.keys() == {"model", "input", "store", "instructions"}
    assert prepared["input"] == [USER]
    assert prepared["instructions"].startswith(IDENTITY.strip())
    developer = {"role": "developer", "content": "Be brief."}
    head, *rest = prepare(start("openai-responses"), request(developer, USER, model="gpt-5.2"))["input"]
    assert (head["role"], head["content"][0]["text"][:30], rest) == ("developer", IDENTITY[:30], [USER])


def test_the_sdks_output_items_are_the_same_history_as_dicts():
    objects = request(USER, ResponseReasoningItem(**REASONING), ResponseFunctionToolCall(**CALL), OUTPUT)
    assert prepare(start("openai-responses"), objects) == prepare(
        start("openai-responses"), request(USER, REASONING, CALL, OUTPUT)
    )


def test_a_self_hosted_server_is_told_the_type_of_the_assistants_items():
    history = request(USER, {"role": "assistant", "content": "7"}, USER, model="local")
    assert prepare(start("openai-responses", route="self-hosted"), history)["input"][1]["type"] == "message"


def test_a_compaction_item_has_the_notes_said_again():
    chat = start("openai-responses")
    prepare(chat, request(USER))
    prepare(chat, request(USER, CALL, OUTPUT), "next")
    compaction = {"type": "compaction", "encrypted_content": "gAAA"}
    assert "next" in str(prepare(chat, request(USER, CALL, OUTPUT, compaction, USER))["input"][-1])


def test_a_call_without_an_output_is_refused_in_strict_mode():
    with pytest.raises(RequestError, match="c1 has no result"):
        prepare(start("openai-responses", strict=True), request(USER, CALL, USER))


def test_prewarming_generates_nothing():
    chat = start("openai-responses")
    ping = chat.prewarm(request(USER, stream=True))
    assert ping["prompt_cache_options"] == {"mode": "explicit", "prewarm": True}
    assert "stream" not in ping
    assert ping["input"][0] == prepare(chat, request(USER))["input"][0]
    assert_valid(ping)
    with pytest.raises(RequestError, match="cannot be pre-warmed"):
        chat.prewarm({"model": "gpt-5.6", "input": "hi", "conversation": {"id": "c"}})


def test_tools_come_as_an_item_and_go_by_an_allow_list():
    chat = start("openai-responses")
    prepare(chat, request(USER, tools=[tool("add"), tool("old")]))
    prepared = prepare(chat, request(USER, CALL, OUTPUT, tools=[tool("new"), tool("add")], tool_choice="required"))
    assert prepared["tools"] == [tool("add"), tool("old")]
    assert prepared["input"][-1] == {"type": "additional_tools", "role": "developer", "tools": [tool("new")]}
    allowed = [{"type": "function", "name": name} for name in ("add", "new")]
    assert prepared["tool_choice"] == {"type": "allowed_tools", "mode": "required", "tools": allowed}
    assert chat.forecast().cause is None
    assert_valid(prepared)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"model": "gpt-5.6", "messages": [USER]}, "not 'messages'"),
        ({"model": "gpt-5.6"}, "no 'input'"),
        (request(USER, instructions=[USER]), "'instructions' must be text"),
        (request({"role": "tool", "content": "7"}), "its role is 'tool'"),
        (request(USER, {"type": "function_call_output"}), "Message 1 is malformed"),
        (request("hello"), "Message 0 is malformed"),
    ],
)
def test_a_malformed_request_is_named(body, complaint):
    with pytest.raises(RequestError, match=complaint):
        prepare(start("openai-responses"), body)


def test_a_model_that_reads_instructions_last_gets_its_head_as_a_message():
    body = request(USER, model="openai/gpt-6.2-sol", instructions="Be brief.")
    prepared = prepare(start("openai-responses", route="gateway"), body)
    assert "instructions" not in prepared
    assert "Be brief." in str(prepared["input"][0])
    assert_valid(prepared)


@pytest.mark.parametrize(("model", "warned"), [("gpt-6.2-sol", True), ("gpt-6.1-sol", False)])
def test_a_head_that_a_continuation_cannot_cache_is_reported(model, warned):
    chat = start("openai-responses")
    prepare(chat, {"model": model, "input": "hi", "conversation": "c"})
    assert any(event.kind == "uncached" for event in chat.layout().events) == warned


def test_markers_that_inherit_twelve_hours_are_priced_so():
    chat = start("openai-responses")
    prepare(chat, request(USER, prompt_cache_options={"mode": "explicit", "ttl": "12h"}))
    assert chat.forecast().base_tokens == chat.forecast().written * 2.5


@pytest.mark.parametrize(("mode", "markers"), [("explicit", 4), ("implicit", 3)])
def test_the_implicit_breakpoint_takes_one_of_the_four_writes(mode, markers):
    sections = [Section(scope, f"{scope} {IDENTITY}", scope=scope) for scope in ("global", "project", "turn")]
    chat = Prompt(sections).start(api="openai-responses")
    prepared = chat.prepare(request(USER, prompt_cache_options={"mode": mode}))
    assert (count_key(prepared, MARK), MARK in prepared["input"][0]["content"][0]) == (markers, True)
