import pytest
from audit.audit_kit import RULES, audit, history, marked, request, usage
from support import GPT, OPUS, SONNET, assistant, call, marker, result, text, thinking, tool, user

POINT = {"cachePoint": {"type": "default"}}
HI = user([text("Hi")])


def converse(*messages):
    return {"modelId": f"us.anthropic.{SONNET}", "messages": list(messages)}


CHAT_CALL = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
BROKEN = {
    "5 cache markers": request([*map(marked, history(2)[:3]), *history(2)[3:]]),
    "5 cache markers, counting a top-level one": request(history(2), **marker())
    | {"messages": [*map(marked, history(2)[:3]), *history(2)[3:]]},
    "1h cache marker follows a 5m one": request([HI], ttl="1h", tools=[tool("read", **marker())]),
    "different lifetimes": request([HI], ttl="1h", **marker()),
    "on a thinking block": request([HI, assistant([thinking("s") | marker(), text("Yes?")]), HI]),
    "on a text block that takes none": request([user([text("Hi"), text("")])]),
    "on a deferred tool": request([HI], tools=[tool("read", defer_loading=True, **marker())]),
    "message 0 has an empty text block": request([user([text(""), text("Hi")])]),
    "message 2 has content before its tool results": request(
        [HI, assistant([call("a")]), user([text("Hm"), result("a")])]
    ),
    "call b has no result": request([HI, assistant([call("a"), call("b")]), user([result("a")])]),
    "system message is followed by a user": request([HI, {"role": "system", "content": "Note."}, HI], model=OPUS),
    "call c1 has no result": {"model": GPT, "messages": [HI, {"role": "assistant", "tool_calls": [CHAT_CALL]}, HI]},
    "message 0 has a cache marker of its own": request([HI | marker()]),
    "message 1 has a thinking block without a signature": request([HI, assistant([thinking(""), text("Yes?")]), HI]),
    "roles must alternate": converse(user([{"text": "Hi"}]), user([{"text": "Hello?"}])),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_each_broken_rule_is_named(fault):
    assert fault in "\n".join(audit([BROKEN[fault]]).rows[0].violations)


@pytest.mark.parametrize("answer", [{"status": 200}, {"usage": usage(0, 3000)}])
def test_a_request_that_was_answered_breaks_no_rule(answer):
    assert audit([{"request": BROKEN["5 cache markers"], **answer}]).violations == {}


def test_a_refused_request_is_explained():
    assert audit([{"request": BROKEN["5 cache markers"], "status": 400}]).rows[0].violations


def test_a_fault_that_stays_in_the_history_counts_each_time():
    first = [HI, assistant([call("a")]), user([text("Stop.")])]
    requests = [request([*first, *history(turn)[1:]]) for turn in range(3)]
    assert list(audit(requests).violations.values()) == [[1, 2, 3]]


@pytest.mark.parametrize(("padding", "is_legal"), [("\n", True), ("", False)])
def test_white_space_may_stand_between_a_document_and_a_cache_point(padding, is_legal):
    document = {"document": {"name": "a", "format": "txt", "source": {"bytes": "YQ=="}}}
    found = audit([converse(user([{"text": "Read."}, document, {"text": padding}, POINT]))])
    assert (found.violations == {}) is is_legal


def thoughtful(turns, first=0):
    messages = history(turns)
    for turn in range(first, turns):
        messages[2 * turn + 1]["content"].insert(0, thinking(f"signature {turn}"))
    return messages


@pytest.mark.parametrize(
    ("model", "last", "is_stale"),
    [
        (OPUS, {}, False),
        (OPUS, {"system": RULES + "!"}, True),
        (OPUS, {"tools": [tool("other")]}, True),
        (OPUS, {"messages": [HI, *thoughtful(3)[1:]]}, True),
        (OPUS, {"messages": thoughtful(3, first=1)}, False),
        (OPUS, {"messages": history(3), "system": RULES + "!"}, False),
        (OPUS, {"tool_choice": {"type": "none"}}, False),
        (SONNET, {"system": RULES + "!"}, False),
    ],
)
def test_thinking_is_bound_to_its_prefix(model, last, is_stale):
    requests = [request(thoughtful(turn), model=model) for turn in range(3)]
    found = audit([*requests, request(**{"messages": thoughtful(3), "model": model} | last)])
    assert [(each[:16], numbers) for each, numbers in found.violations.items()] == [
        ("a thinking block", [4])
    ] * is_stale


def test_thinking_that_the_server_is_told_to_drop_is_no_violation():
    options = {
        "model": OPUS,
        "thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
    }
    found = audit([request(thoughtful(turn), RULES + "!" * turn, **options) for turn in range(3)])
    assert (found.violations, found.misses) == ({}, 2)
