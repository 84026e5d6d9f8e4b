"""Traces and gateways' logs: whose usage counts, and what their copy of a prompt can show."""

import json

import pytest
from audit.transcript_kit import (
    CALLS,
    SYSTEM,
    Call,
    audited,
    bedrock,
    chat_messages,
    claude_trace,
    expected_totals,
    flat_spans,
    iso,
    langfuse_observations,
    langsmith,
    litellm,
    totals,
)

MISSING = [*CALLS[:2], Call(40, 0, 9800)]


def span(name, at, attributes, parent=None):
    usage = {f"gen_ai.usage.{key}": value for key, value in attributes.items() if "tokens" in key}
    others = {f"gen_ai.{key}": value for key, value in attributes.items() if "tokens" not in key}
    common = {"gen_ai.request.model": "gpt-5", "gen_ai.operation.name": "chat"}
    return {
        "traceId": "t",
        "spanId": name,
        "parentSpanId": parent,
        "start_time": iso(at),
        "attributes": common | usage | others,
    }


def counts(audit):
    return [(row.usage.read, row.usage.written, row.usage.uncached, row.output) for row in audit.rows]


def test_cached_tokens_that_exceed_the_input_are_not_part_of_it(tmp_path):
    spans = [span("a", 0, {"input_tokens": 40, "cache_read_input_tokens": 5000, "output_tokens": 1})]
    assert counts(audited(tmp_path, spans)) == [(5000, None, 40, 1)]


def test_a_call_takes_its_cache_count_from_an_outer_span(tmp_path):
    spans = [
        span("a", 0, {"input_tokens": 900, "cache_read_input_tokens": 800}),
        span("b", 0, {"input_tokens": 900}, "a"),
    ]
    assert counts(audited(tmp_path, spans)) == [(800, None, 100, None)]


def test_a_call_that_a_tool_makes_inside_another_is_its_own(tmp_path):
    outer, inner = {"input_tokens": 900, "output_tokens": 7}, {"input_tokens": 50, "output_tokens": 3}
    spans = [span("a", 0, outer), span("tool", 1, {}, "a"), span("b", 2, inner, "tool")]
    assert totals(audited(tmp_path, spans)) == (2, 0, 950, 10)


def test_embeddings_and_spans_that_are_their_own_parents_do_no_harm(tmp_path):
    odd = [span("e", 0, {"input_tokens": 9, "operation.name": "embeddings"}), span("x", 0, {}, "x")]
    assert totals(audited(tmp_path, flat_spans(CALLS) + odd)) == expected_totals(CALLS)


def test_unrelated_calls_of_one_trace_are_no_misses(tmp_path):
    sizes = (3000, 3100, 9000, 3200)
    spans = [span(str(n), 10 * n, {"input_tokens": size, "cache_read_input_tokens": 0}) for n, size in enumerate(sizes)]
    assert audited(tmp_path, spans).findings == []


def test_a_traced_prompt_shows_what_changed(tmp_path):
    def prompt(turn):
        return chat_messages(turn, f"It is 09:0{turn // 2}.\n{SYSTEM}")

    (finding,) = audited(tmp_path, langsmith(MISSING, prompt)).findings
    assert (finding.title, finding.evidence) == ("A timestamp changed: system prompt", "seen")


def test_a_change_that_cost_nothing_is_no_miss(tmp_path):
    assert audited(tmp_path, langsmith(CALLS[:2], lambda turn: chat_messages(turn, f"{SYSTEM} {turn}"))).findings == []


@pytest.mark.parametrize("part", ["nothing", "the system prompt", "the tools"])
def test_what_a_trace_leaves_out_is_never_blamed(tmp_path, part):
    """Nor are the markers, which no trace shows."""
    records = langsmith(MISSING, lambda turn: chat_messages(turn)[part == "the system prompt" and turn == 2 :])
    for run in records[1:-2:2] if part == "the tools" else ():
        run["extra"]["invocation_params"] = {"tools": [{"name": "dig"}]}
    assert [row.cause for row in audited(tmp_path, records).rows] == [None, None, "unknown"]


def test_a_shared_prompt_that_no_conversation_reads(tmp_path):
    def prompt(who):
        return [chat_messages(0)[0], {"role": "user", "content": f"Question {who}"}]

    found = audited(tmp_path, langsmith([Call(30 * n, 0, 0, 9000) for n in range(3)], prompt))
    (finding,) = found.findings
    assert (finding.title, finding.requests, found.misses) == (
        "A prompt that conversations share was not read",
        [2, 3],
        0,
    )


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"input": 100, "input_cached_tokens": 900, "output": 5, "total": 1005}, (900, None, 100, 5)),
        ({"input": 1000, "input_cached_tokens": 900, "output": 5, "total": 1005}, (900, None, 100, 5)),
        ({"input": 1000, "prompt_details.cache_read": 900, "output": 5}, (900, None, 100, 5)),
        ({"input": 100, "cache_read_input_tokens": 50, "output": 2, "output_reasoning_tokens": 3}, (50, None, 100, 5)),
        (
            {"input": 9, "input_cache_read": 0, "input_cache_creation_5m": 70, "input_cache_creation_1h": 30},
            (0, 100, 9, 0),
        ),
        ({"input": 9, "input_cache_read": 0, "input_cache_creation": 70, "input_cache_creation_5m": 70}, (0, 70, 9, 0)),
    ],
)
def test_langfuses_free_form_usage(tmp_path, details, expected):
    export = {"id": "o", "trace_id": "t", "type": "GENERATION", "usage_details": json.dumps(details)}
    assert counts(audited(tmp_path, [export])) == [expected]


def test_a_page_of_langfuses_api(tmp_path):
    assert totals(audited(tmp_path, [{"data": langfuse_observations(CALLS), "meta": {}}])) == expected_totals(CALLS)


def test_litellm_keeps_its_tools_apart_from_its_messages(tmp_path):
    records = litellm(MISSING)
    for record in records:
        name = "dig" if record is records[-1] else "sow"
        record["model_parameters"] = {"tools": [{"type": "function", "function": {"name": name}}]}
    (finding,) = audited(tmp_path, records).findings
    assert (finding.cause, finding.requests) == ("tools_changed", [3])


@pytest.mark.parametrize("messages", [lambda turn: [{"role": "user", "content": "redacted-by-litellm"}], chat_messages])
def test_litellm_is_not_blamed_for_text_or_markers_that_it_does_not_log(tmp_path, messages):
    records = [record for record in litellm(MISSING) if record["id"].startswith("chatcmpl")]
    found = audited(tmp_path, [record | {"messages": messages(turn)} for turn, record in enumerate(records)])
    assert (totals(found), [row.cause for row in found.rows]) == (expected_totals(MISSING), [None, None, "unknown"])


def test_a_request_of_an_unknown_shape_is_still_counted(tmp_path):
    records = bedrock(CALLS)
    records[1]["input"]["inputBodyJson"]["messages"] = [{"role": "robot"}]
    found = audited(tmp_path, records)
    assert (totals(found), found.skipped) == (expected_totals(CALLS), [])


def test_conversations_without_bodies_or_ids_are_told_apart_by_their_counts(tmp_path):
    calls = [Call(0, 0, 9000), Call(1, 0, 9100), Call(9, 9000, 500), Call(9, 9100, 30), Call(20, 9500, 10)]
    found = audited(tmp_path, bedrock(calls, with_bodies=False))
    assert ([row.conversation for row in found.rows], found.findings) == ([1, 2, 1, 2, 1], [])


def test_a_request_without_a_response_is_not_billed(tmp_path):
    records = claude_trace(CALLS)
    records[-1]["response"] = None
    found = audited(tmp_path, records)
    assert (totals(found), [notice.line for notice in found.skipped]) == (expected_totals(CALLS[:3]), [5])


def flat_span(name, at, attributes, *, seconds=2.0, parent=None, trace=None):
    context = {"trace_id": trace or f"{name} {at}", "span_id": f"{name} {at}"}
    times = {"start_time": iso(at), "end_time": iso(at + seconds)}
    return {"name": name, "context": context, "parent_id": parent, "attributes": attributes} | times


def gen_ai(call, **more):
    counts = {"input_tokens": call.total, "output_tokens": call.output} | more
    usage = {f"gen_ai.usage.{name}": count for name, count in counts.items()}
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": call.model} | usage


def sdk_attributes(call):
    return gen_ai(call, cache_read_input_tokens=call.read, cache_creation_input_tokens=call.written)


@pytest.mark.parametrize("is_nested", [True, False])
def test_an_sdks_own_span_gets_the_prompt_of_the_frameworks(tmp_path, is_nested):
    calls, records = [Call(0, 0, 9000), Call(20, 9000, 500), Call(40, 0, 10_000)], []
    for turn, call in enumerate(calls):
        messages = chat_messages(turn, f"{SYSTEM} {turn // 2}")
        outer = gen_ai(call, input_tokens=call.uncached) | {"gen_ai.input.messages": json.dumps(messages)}
        links = {"parent": f"framework {call.at}", "trace": "t"} if is_nested else {}
        records += [
            flat_span("sdk", call.at + 0.1, sdk_attributes(call), seconds=1, **links),
            flat_span("framework", call.at, outer, trace="t"),
        ]
    found = audited(tmp_path, records)
    assert (totals(found), found.conversations) == (expected_totals(calls), 1)
    assert [row.cause for row in found.rows] == [None, None, "system_changed"]


def test_equal_calls_at_one_time_all_count(tmp_path):
    call = Call(0, 9000, 0)
    records = [flat_span("sdk", at, sdk_attributes(call), seconds=3 - 2 * at) for at in (0, 0.5, 1)]
    assert totals(audited(tmp_path, records)) == expected_totals([call] * 3)


MOSTLY_NEW = Call(0, 2000, 500, 3000)
DETAILS = {"prompt_tokens": 5500, "completion_tokens": 50, "total_tokens": 5550} | {
    "prompt_tokens_details": {"cached_tokens": 2000, "cache_write_tokens": 500, "audio_tokens": None}
}


@pytest.mark.parametrize(
    "attributes",
    [
        sdk_attributes(MOSTLY_NEW) | {"gen_ai.usage.total_tokens": 5550},
        sdk_attributes(MOSTLY_NEW) | {"gen_ai.usage.total_tokens": 5550, "gen_ai.usage.input_tokens": 3000},
        gen_ai(MOSTLY_NEW) | {"metadata.usage_object": repr(DETAILS)},
        {"langfuse.observation.type": "generation", "langfuse.observation.usage_details": json.dumps(DETAILS)},
    ],
    ids=["inclusive", "exclusive", "LiteLLM", "Langfuse"],
)
def test_the_cache_counts_of_each_instrumentation(tmp_path, attributes):
    (row,) = audited(tmp_path, [flat_span("chat", 0, attributes)]).rows
    assert (row.billed.read, row.billed.written, row.billed.uncached, row.output) == (2000, 500, 3000, 50)


def test_a_spans_writes_tell_their_lifetime(tmp_path):
    hourly = sdk_attributes(MOSTLY_NEW) | {"anthropic.usage.cache_creation.ephemeral_1h_input_tokens": 500}
    assert audited(tmp_path, [flat_span("chat", 0, hourly)]).usage.written_long == 500


def test_zipkins_spans(tmp_path):
    tags = {key: str(value) for key, value in sdk_attributes(MOSTLY_NEW).items()}
    span = {"traceId": "t", "id": "a", "name": "chat", "timestamp": 1_796_000_000_000_000, "duration": 5, "tags": tags}
    found = audited(tmp_path, [[span]])
    assert (totals(found), found.rows[0].time) == (expected_totals([MOSTLY_NEW]), 1_796_000_000)
