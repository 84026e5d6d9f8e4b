"""Made-up transcripts and traces of the same calls, in each format."""

import json
from datetime import UTC, datetime
from typing import NamedTuple

from audit.audit_kit import START, lines
from support import SONNET, prose

from warmprompt.audit.auditor import audit_logs


class Call(NamedTuple):
    at: float  # seconds since START
    read: int
    written: int
    uncached: int = 4
    output: int = 50
    model: str = SONNET

    @property
    def total(self):
        return self.read + self.written + self.uncached


#: The third comes after a pause that outlasts any cache.
CALLS = [Call(0, 0, 9000), Call(20, 9000, 500), Call(8000, 0, 10_000), Call(8030, 10_000, 300)]
SYSTEM = prose(9000, "system")


def iso(at):
    return datetime.fromtimestamp(START + at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def milliseconds(at):
    return round((START + at) * 1000)


def audited(folder, *files, **options):
    """The audit of files that hold these records, one to a line."""
    paths = [folder / f"{index}.jsonl" for index in range(len(files))]
    for path, records in zip(paths, files, strict=True):
        path.write_text(lines(records), encoding="utf-8")
    return audit_logs(paths, **options)


def totals(audit):
    return len(audit.rows), audit.usage.read, audit.usage.total, audit.output


def expected_totals(calls):
    return len(calls), *(sum(getattr(call, name) for call in calls) for name in ("read", "total", "output"))


def anthropic_usage(call, *, hourly=False):
    return {
        "input_tokens": call.uncached,
        "cache_read_input_tokens": call.read,
        "cache_creation_input_tokens": call.written,
        "cache_creation": {"ephemeral_1h_input_tokens": call.written if hourly else 0},
        "output_tokens": call.output,
    }


def chat_messages(turn, system=SYSTEM):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Plan the garden."}]
    for number in range(turn):
        messages += [{"role": role, "content": prose(100, f"{role} {number}")} for role in ("assistant", "user")]
    return messages


# Coding agents


def claude_turn(call, name, parent, *, hourly=False, message=None, **fields):
    """A user line, and a reply of two lines whose output grows. The last has `name` for its uuid."""
    common = {"isSidechain": False, "sessionId": "s1", "cwd": "/garden"} | fields
    asked = {"type": "user", "uuid": f"{name}?", "parentUuid": parent, "timestamp": iso(call.at)}
    usage = anthropic_usage(call, hourly=hourly)

    def reply(uuid, above, output):
        body = {"id": f"msg_{name}", "model": call.model, "usage": usage | {"output_tokens": output}} | (message or {})
        return {"type": "assistant", "uuid": uuid, "parentUuid": above, "timestamp": iso(call.at + 5), "message": body}

    turn = [
        asked | {"message": {"content": "Go on."}},
        reply(f"{name}.", f"{name}?", 1),
        reply(name, f"{name}.", call.output),
    ]
    return [line | common for line in turn]


def claude_code(calls, prefix="a", **options):
    records = [{"type": "permission-mode", "sessionId": "s1"}]
    for index, call in enumerate(calls):
        records += claude_turn(call, f"{prefix}{index}", f"{prefix}{index - 1}" if index else None, **options)
    return records


def codex_line(at, kind, **payload):
    return {"timestamp": iso(at), "type": kind, "payload": payload}


def codex_turns(calls, earlier=(), effort="high"):
    def counts(calls):
        _, read, total, output = expected_totals(calls)
        return {"input_tokens": total, "cached_input_tokens": read, "output_tokens": output}

    records = []
    for index, call in enumerate(calls):
        info = {"total_token_usage": counts([*earlier, *calls[: index + 1]]), "last_token_usage": counts([call])}
        records += [
            codex_line(call.at, "turn_context", model=call.model, effort=effort),
            codex_line(call.at + 2, "response_item", type="message", role="assistant"),
            *[codex_line(call.at + 3, "event_msg", type="token_count", info=info)] * 2,
        ]
    return records


def codex(calls):
    opening = [
        codex_line(0, "session_meta", id="t1", cwd="/garden"),
        codex_line(0, "event_msg", type="token_count", info=None),
    ]
    return opening + codex_turns(calls)


def gemini_messages(calls):
    return [
        {
            "id": f"g{index}",
            "type": "gemini",
            "timestamp": iso(call.at),
            "model": call.model,
            "tokens": {"input": call.total, "cached": call.read, "output": call.output - 9, "thoughts": 9, "tool": 0},
        }
        for index, call in enumerate(calls)
    ]


def gemini_document(calls):
    return [{"sessionId": "s1", "projectHash": "f00d", "messages": [{"type": "user"}, *gemini_messages(calls)]}]


def gemini_lines(calls):
    updates = [line for message in gemini_messages(calls) for line in (message, {"$set": {"lastUpdated": ""}}, message)]
    return [{"sessionId": "s1", "projectHash": "f00d"}, *updates]


def pi(calls, session="p1"):
    records = [{"type": "session", "version": 3, "id": session, "cwd": "/garden"}]
    for index, call in enumerate(calls):
        usage = {"input": call.uncached, "output": call.output, "cacheRead": call.read, "cacheWrite": call.written}
        message = {"role": "assistant", "model": call.model, "timestamp": milliseconds(call.at), "usage": usage}
        records.append(
            {"type": "message", "id": f"e{index}", "parentId": f"e{index - 1}" if index else None, "message": message}
        )
    return records


def opencode_messages(calls, session="ses_1"):
    return [
        {
            "id": f"msg_{session}_{index}",
            "sessionID": session,
            "role": "assistant",
            "modelID": call.model,
            "path": {"cwd": "/garden"},
            "time": {"created": milliseconds(call.at)},
            "tokens": {
                "total": call.total + call.output,
                "input": call.uncached,
                # Releases differ in whether the output includes the reasoning.
                "output": call.output - 9 if index % 2 else call.output,
                "reasoning": 9,
                "cache": {"read": call.read, "write": call.written},
            },
        }
        for index, call in enumerate(calls)
    ]


def opencode_export(calls):
    messages = [
        {"info": each, "parts": [{"type": "step-finish", "tokens": each["tokens"]}]}
        for each in opencode_messages(calls)
    ]
    return [{"info": {"id": "ses_1"}, "messages": messages}]


def opencode_events(calls):
    states = [state for each in opencode_messages(calls) for state in (each | {"tokens": {"input": 0}}, each, each)]
    return [["event", {"event": {"type": "message.updated", "properties": {"info": state}}}] for state in states]


# Traces


def span_attributes(calls):
    """For each call, the id, the parent, the time and the attributes of an outer span and an inner one, unsorted."""
    for index, call in reversed(list(enumerate(calls))):
        outer = {"gen_ai.usage.input_tokens": call.total, "gen_ai.usage.output_tokens": call.output}
        inner = outer | {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": call.model,
            "gen_ai.usage.cache_read.input_tokens": call.read,
            "gen_ai.usage.cache_creation.input_tokens": call.written,
        }
        yield f"inner{index}", f"outer{index}", call.at, inner
        yield f"outer{index}", "agent", call.at, outer | {"gen_ai.operation.name": "generate_content"}
    sums = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": expected_totals(calls)[2]}
    yield "agent", None, 0, sums | {"gen_ai.conversation.id": "c1"}


def otlp(calls, envelope=("resourceSpans", "scopeSpans")):
    def wrapped(value):
        return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}

    spans = [
        {
            "traceId": "t1",
            "spanId": name,
            "parentSpanId": parent,
            "startTimeUnixNano": str(milliseconds(at) * 10**6),
            "attributes": [{"key": key, "value": wrapped(value)} for key, value in attributes.items()],
        }
        for name, parent, at, attributes in span_attributes(calls)
    ]
    return [{envelope[0]: [{envelope[1]: [{"spans": spans}]}]}]


def tempo(calls):
    return otlp(calls, ("batches", "instrumentationLibrarySpans"))


def jaeger(calls):
    spans = [
        {
            "traceID": "t1",
            "spanID": name,
            "operationName": name,
            "references": [{"spanID": parent}] if parent else [],
            "startTime": milliseconds(at) * 1000,
            "duration": 2_000_000,
            "tags": [{"key": key, "value": value} for key, value in attributes.items()],
        }
        for name, parent, at, attributes in span_attributes(calls)
    ]
    return [{"data": [{"traceID": "t1", "spans": spans}]}]


def flat_spans(calls):
    return [
        {
            "context": {"trace_id": "t1", "span_id": name},
            "parent_id": parent,
            "start_time": iso(at),
            "attributes": attributes,
        }
        for name, parent, at, attributes in span_attributes(calls)
    ]


def openinference(calls):
    def span(turn, call):
        details = {"cache_read": call.read, "cache_write": call.written}
        counts = {"prompt": call.total, "completion": call.output, "prompt_details": details}
        attributes = {
            "llm": {"model_name": call.model, "token_count": counts},
            "input.value": json.dumps({"messages": chat_messages(turn)}),
        }
        return {
            "context": {"trace_id": f"t{turn}", "span_id": "s"},
            "start_time": iso(call.at),
            "attributes": attributes,
        }

    return [span(turn, call) for turn, call in enumerate(calls)]


def langfuse_observations(calls):
    def usage(call):
        counts = {"input": call.uncached, "input_cache_read": call.read, "input_cache_creation": call.written}
        return counts | {"output": call.output - 9, "output_reasoning_tokens": 9, "total": call.total + call.output}

    return [
        {
            "id": f"o{turn}",
            "traceId": "t1",
            "type": "GENERATION",
            "startTime": iso(call.at),
            "model": call.model,
            "input": json.dumps(chat_messages(turn)),
            "usageDetails": usage(call),
        }
        for turn, call in enumerate(calls)
    ]


def langfuse_download(calls):
    observations = langfuse_observations(calls)[::-1]
    listed = [each | {"input": None} for each in observations]
    return [{"trace": {"id": "t1", "sessionId": "c1", "observations": listed}, "observations": observations}]


def langsmith(calls, prompt=chat_messages):
    kinds = {"system": "system", "user": "human", "assistant": "ai"}
    records = [{"id": "root", "dotted_order": "1", "trace_id": "t1", "run_type": "chain"}]
    for turn, call in enumerate(calls):
        run = {"id": f"r{turn}", "dotted_order": "1.1", "trace_id": "t1", "parent_run_id": "root"}
        messages = [{"kwargs": {"type": kinds[each["role"]], "content": each["content"]}} for each in prompt(turn)]
        details = {"cache_read": call.read, "cache_creation": call.written}
        usage = {"input_tokens": call.total, "output_tokens": call.output, "input_token_details": details}
        asked = {"run_type": "llm", "start_time": iso(call.at)[:-1], "inputs": {"messages": [messages]}}
        records.append(run | asked | {"extra": {"metadata": {"ls_model_name": call.model}}})
        records.append(run | {"outputs": {"generations": [[{"message": {"kwargs": {"usage_metadata": usage}}}]]}})
    return records


# Gateways and proxies


def marked_chat(turn):
    *messages, last = chat_messages(turn)
    return [
        *messages,
        last | {"content": [{"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}]},
    ]


def messages_request(turn):
    system, *messages = marked_chat(turn)
    return {"system": system["content"], "messages": messages}


def litellm(calls):
    def payload(turn, call):
        cached = {"cache_read_input_tokens": call.read, "cache_creation_input_tokens": call.written}
        return {
            "id": f"chatcmpl-{turn}",
            "call_type": "acompletion",
            "status": "success",
            "startTime": START + call.at,
            "model": call.model,
            "messages": marked_chat(turn),
            "completion_tokens": call.output,
            "response": {"usage": {"prompt_tokens": call.total, **cached}},
        }

    first, *others = (payload(turn, call) for turn, call in enumerate(calls))
    no_calls = [{"status": "failure"}, {"cache_hit": True}, {"call_type": "aembedding"}]
    return [first, *(first | {"id": str(each)} | each for each in no_calls), *others]


def claude_trace(calls):
    def record(turn, call):
        usage = anthropic_usage(call)
        events = [
            {"type": "message_start", "message": {"id": f"msg_a{turn}", "usage": usage | {"output_tokens": 1}}},
            {"type": "message_delta", "usage": {"output_tokens": call.output}},
        ]
        body = messages_request(turn) | {"model": call.model}
        return {
            "request": {"timestamp": START + call.at, "url": "https://llm.example/v1/messages", "body": body},
            "response": {"status_code": 200, "body_raw": "".join(f"data: {json.dumps(each)}\n\n" for each in events)},
            "logged_at": iso(call.at + 2),
        }

    counting = {"request": {"url": "https://llm.example/v1/messages/count_tokens"}, "logged_at": iso(0)}
    return [counting, *(record(turn, call) for turn, call in enumerate(calls))]


def bedrock(calls, *, with_bodies=True):
    def record(turn, call):
        given = {"inputTokenCount": call.uncached}
        if with_bodies:
            given["inputBodyJson"] = messages_request(turn) | {"anthropic_version": "bedrock-2023-05-31"}
        return {
            "schemaType": "ModelInvocationLog",
            "timestamp": iso(call.at),
            "requestId": f"q{turn}",
            "operation": "InvokeModel",
            "modelId": f"arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.{call.model}",
            "input": given,
            "output": {"outputTokenCount": call.output, "outputBodyJson": {"usage": anthropic_usage(call)}},
        }

    return [record(turn, call) for turn, call in enumerate(calls)]


def cloudwatch(calls):
    return [{"events": [{"message": json.dumps(record)} for record in bedrock(calls, with_bodies=False)]}]


WRITERS = [
    claude_code,
    codex,
    gemini_document,
    gemini_lines,
    pi,
    opencode_export,
    opencode_events,
    opencode_messages,
    otlp,
    tempo,
    jaeger,
    flat_spans,
    openinference,
    langfuse_observations,
    langfuse_download,
    langsmith,
    litellm,
    claude_trace,
    bedrock,
    cloudwatch,
]
