import botocore.session
import pytest
from botocore.validate import ParamValidator
from wire.wire_kit import count_key, prepare, start

from warmprompt import RequestError

POINT = {"cachePoint": {"type": "default"}}
LONG_POINT = {"cachePoint": {"type": "default", "ttl": "1h"}}
TEXT = {"text": "Add it up."}
THINKING = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "sig"}}}
CALL = {"toolUse": {"toolUseId": "c1", "name": "add", "input": {"a": 7}}}
RESULT = {"toolResult": {"toolUseId": "c1", "content": [{"json": {"sum": 7}}]}}


@pytest.fixture
def send():
    """Prepares a request, and has botocore check it."""
    shape = botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape

    def prepared_and_checked(chat, body, todo=None):
        prepared = prepare(chat, body, todo)
        assert ParamValidator().validate(prepared, shape).generate_report() == ""
        assert count_key(prepared, "cachePoint") <= 4
        return prepared

    return prepared_and_checked


def tool(name):
    return {"toolSpec": {"name": name, "inputSchema": {"json": {"type": "object"}}}}


def document(kind):
    return {"document": {"format": kind, "name": "report", "source": {"bytes": b"\x00\xff"}}}


def request(*turns, model="us.anthropic.claude-sonnet-4-6", **more):
    roles = ("user", "assistant")
    messages = [{"role": roles[index % 2], "content": list(parts)} for index, parts in enumerate(turns)]
    return {"modelId": model, "messages": messages, **more}


def test_the_point_advances_past_tool_results_and_the_note_joins_their_message(send):
    chat = start("bedrock", strict=True)
    first = send(chat, request([TEXT]))
    second = send(chat, request([TEXT], [CALL], [RESULT]), "next")
    assert first["system"][1] == LONG_POINT
    assert first["messages"][0]["content"] == [TEXT, POINT]
    result, note, point = second["messages"][2]["content"]
    assert (result, "next" in note["text"], point) == (RESULT, True, POINT)
    assert (second["system"], len(second["messages"])) == (first["system"], 3)
    assert chat.forecast().cause is None


def test_the_callers_points_count_and_may_move_without_a_miss(send):
    chat, tools = start("bedrock"), {"tools": [tool("b"), tool("a"), LONG_POINT], "toolChoice": {"auto": {}}}
    head = {"toolConfig": tools, "system": [{"text": "Be brief."}, LONG_POINT]}
    first = send(chat, request([TEXT, POINT, TEXT, POINT], **head))
    assert str(first).count("cachePoint") == 4
    assert LONG_POINT in first["system"]
    assert first["messages"][0]["content"][-1].keys() == POINT.keys()
    send(chat, request([TEXT, TEXT], [CALL], [RESULT, POINT], **head))
    assert chat.forecast().cause is None


def test_too_many_points_are_thinned_and_no_content_is_lost(send):
    texts = [{"text": str(number)} for number in range(6)]
    prepared = send(start("bedrock"), request([part for text in texts for part in (text, POINT, POINT)]))
    assert [part for part in prepared["messages"][0]["content"] if part != POINT] == texts


def test_a_point_that_opens_a_message_moves_back(send):
    prepared = send(start("bedrock"), request([TEXT], [TEXT], [POINT, TEXT]))
    assert [message["content"] for message in prepared["messages"][1:]] == [[TEXT, POINT], [TEXT, POINT]]


@pytest.mark.parametrize(
    ("last", "place"),
    [
        (document("pdf"), 2),
        (document("csv"), 1),
        ({"video": {"format": "mp4", "source": {"bytes": b"\xff"}}}, 1),
        ({"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}}, 2),
    ],
)
def test_no_point_follows_a_document_that_refuses_one(send, last, place):
    content = send(start("bedrock"), request([TEXT, last]))["messages"][0]["content"]
    assert content.index(POINT) == place
    assert last in content


def test_images_differ_by_their_bytes(send):
    chat = start("bedrock")
    for data, is_new in ((b"one", True), (b"one", False), (b"two", True)):
        send(chat, request([{"image": {"format": "png", "source": {"bytes": data}}}]))
        assert (chat.forecast().written > 0) is is_new


def test_signed_reasoning_stays_under_its_own_prefix_only(send):
    chat, model = start("bedrock"), "global.anthropic.claude-opus-5-5"
    send(chat, request([TEXT], model=model))
    chat.record({"output": {"message": {"content": [THINKING, CALL]}}, "usage": {"inputTokens": 9}})
    history = request([TEXT], [THINKING, CALL], [RESULT], model=model)
    assert send(chat, history, "next")["messages"][1]["content"] == [THINKING, CALL]
    assert count_key(send(start("bedrock"), history), "reasoningContent") == 0


def test_blank_text_and_text_before_results_are_repaired(send):
    prepared = send(start("bedrock"), request([TEXT], [{"text": " "}, CALL], [TEXT, RESULT]))
    assert [message["content"] for message in prepared["messages"][1:]] == [[CALL], [RESULT, TEXT, POINT]]


@pytest.mark.parametrize(
    ("model", "points"),
    [("amazon.nova-pro-v1:0", [POINT]), ("anthropic.claude-3-7-sonnet-20250219-v1:0", [POINT]), ("meta.llama4", [])],
)
def test_other_models_get_the_points_that_they_take(send, model, points):
    prepared = send(start("bedrock"), request([TEXT], model=model, toolConfig={"tools": [tool("a")]}))
    assert prepared["system"][1:2] * bool(points) == points
    assert count_key(prepared, "ttl") == count_key(prepared["toolConfig"], "cachePoint") == 0
    assert bool(count_key(prepared, "cachePoint")) == bool(points)


def test_a_ping_asks_for_one_token_unless_thinking_has_a_budget():
    chat = start("bedrock")
    ping = chat.prewarm(request([TEXT], inferenceConfig={"maxTokens": 900, "temperature": 0}))
    assert ping["inferenceConfig"] == {"maxTokens": 1, "temperature": 0}
    with pytest.raises(RequestError, match="cannot be pre-warmed"):
        chat.prewarm(request([TEXT], additionalModelRequestFields={"thinking": {"type": "enabled"}}))


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (request() | {"messages": [{"role": "user", "content": [TEXT]}] * 2}, "roles must alternate"),
        (request() | {"messages": [{"role": "user", "content": "hi"}]}, "Converse takes a list"),
        ({"model": "claude", "messages": []}, "needs 'modelId'"),
        (request([TEXT], system="Be brief."), "'system' must be a list"),
    ],
)
def test_a_faulty_request_is_named(body, complaint):
    with pytest.raises(RequestError, match=complaint):
        prepare(start("bedrock", strict=True), body)


def test_declared_tools_go_and_return_in_system_messages_if_opted_in(send):
    chat = start("bedrock", profile={"inline_tools": True, "system_notes": True}, strict=True)

    def call(count, names):
        more = {"toolConfig": {"tools": [*map(tool, names)]}, "additionalModelRequestFields": {"anthropic_beta": ["x"]}}
        return send(chat, request(*[[TEXT]] * count, model="anthropic.claude-opus-5-5", **more))

    first = call(1, "ab")
    assert first["additionalModelRequestFields"]["anthropic_beta"] == ["x", "mid-conversation-tool-changes-2026-07-01"]
    for count, names, kind in ((3, "a", "toolRemoval"), (5, "ab", "toolAddition")):
        prepared = call(count, names)
        assert prepared["messages"][-1] == {"role": "system", "content": [{kind: {"tool": {"name": "b"}}}]}
        assert (prepared["toolConfig"], chat.forecast().cause) == (first["toolConfig"], None)
    assert "toolRemoval" not in str(call(7, "abc"))
    assert chat.forecast().cause == "tools_changed"


def test_nova_gets_no_point_after_a_call_or_a_result(send):
    chat, model = start("bedrock"), "us.amazon.nova-pro-v1:0"
    send(chat, request([TEXT], model=model))
    prepared = send(chat, request([TEXT], [CALL], [RESULT], model=model))
    assert [message["content"] for message in prepared["messages"]] == [[TEXT, POINT], [CALL], [RESULT]]
    assert chat.forecast().cause is None


@pytest.mark.parametrize(
    "model", ["us.meta.llama4-scout-17b-instruct-v1:0", "us.mistral.pixtral-large-2502-v1:0", "writer.palmyra-x5-v1:0"]
)
@pytest.mark.parametrize("comes_from", [None, "us.anthropic.claude-sonnet-4-6"])
def test_a_result_stays_alone_where_it_must_and_the_head_has_the_news(send, model, comes_from):
    chat, turns = start("bedrock"), ([TEXT], [CALL], [RESULT])
    send(chat, request([TEXT], model=comes_from or model))
    send(chat, request(*turns, model=comes_from or model), "second value")
    prepared = send(chat, request(*turns, [TEXT], [TEXT], model=model), "third value")
    assert prepared["messages"][2]["content"] == [RESULT]
    assert "third value" in str(prepared["system"] if comes_from else prepared["messages"][-1])
    assert ("second value" in str(prepared["system"])) == (not comes_from)


def test_a_thinking_budget_under_its_other_name_forbids_a_ping():
    with pytest.raises(RequestError, match="cannot be pre-warmed"):
        start("bedrock").prewarm(
            request([TEXT], additionalModelRequestFields={"reasoning_config": {"type": "enabled"}})
        )
