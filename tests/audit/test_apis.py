"""The same traffic in each API's format, and in warmprompt's own log."""

import json
from pathlib import Path

import pytest
from audit.audit_kit import START, audit, history, only_miss, timed, usage
from support import GPT, SONNET, Agent, marker, prose, text

from warmprompt import RequestLog
from warmprompt.audit.auditor import audit_logs

SYSTEM = f"# Rules\n{prose(6000)}"
POINT = {"cachePoint": {"type": "default"}}
SCHEMA = {"type": "object"}


def anthropic(system, turns, names):
    return {
        "model": SONNET,
        "tools": [{"name": name, "input_schema": SCHEMA} for name in names],
        "system": system,
        "messages": [{"role": role, "content": words} for role, words in turns],
        **marker(),
    }


def chat(system, turns, names, model=GPT):
    return {
        "model": model,
        "tools": [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in names],
        "messages": [{"role": role, "content": words} for role, words in [("system", system), *turns]],
    }


def responses(system, turns, names):
    return {
        "model": "gpt-5",
        "tools": [{"type": "function", "name": name, "parameters": SCHEMA} for name in names],
        "instructions": system,
        "input": [{"role": role, "content": words} for role, words in turns],
    }


def bedrock(system, turns, names):
    messages = [{"role": role, "content": [{"text": words}]} for role, words in turns]
    messages[-1]["content"].append(POINT)
    return {
        "modelId": f"us.anthropic.{SONNET}",
        "toolConfig": {"tools": [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in names]},
        "system": [{"text": system}, POINT],
        "messages": messages,
    }


def gemini(system, turns, names):
    return {
        "model": "gemini-2.5-flash",
        "tools": [{"functionDeclarations": [{"name": name, "parameters": SCHEMA} for name in names]}],
        "systemInstruction": {"parts": [{"text": system}]},
        "contents": [{"role": role.replace("assistant", "model"), "parts": [{"text": words}]} for role, words in turns],
    }


def deepseek(*parts):
    return chat(*parts, model="deepseek-v4-pro")


APIS = [anthropic, chat, responses, bedrock, gemini, deepseek]


def body(api, turn, system=SYSTEM, names=("read", "edit"), opening=""):
    turns = [(message["role"], message["content"][0]["text"]) for message in history(turn)]
    return api(system, [("user", opening + turns[0][1]), *turns[1:]], names)


@pytest.mark.parametrize("api", APIS)
def test_appending_is_healthy(api):
    found = audit(timed([body(api, turn) for turn in range(5)]), what_if=True)
    assert (found.findings, found.violations, found.conversations, found.what_if.unreplayed) == ([], {}, 1, 0)
    assert 0.7 < found.hit_rate < 0.8


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"system": f"It is late.\n{SYSTEM}"}, "system_changed"),
        ({"names": ("edit", "read")}, "tools_changed"),
        ({"opening": "Listen. "}, "messages_changed"),
    ],
)
def test_a_change_has_the_same_cause_in_every_api(api, change, cause):
    finding, _ = only_miss(timed([*(body(api, turn) for turn in range(3)), body(api, 3, **change)]))
    assert (finding.cause, finding.requests) == (cause, [4])
    assert finding.cost.dollars > 0


@pytest.mark.parametrize(
    ("api", "reported", "written"),
    [
        (anthropic, usage(5000, 900, 100), 900),
        (
            chat,
            {"prompt_tokens": 6000, "prompt_tokens_details": {"cached_tokens": 5000, "cache_write_tokens": 900}},
            900,
        ),
        (responses, {"input_tokens": 5100, "input_tokens_details": {"cached_tokens": 5000}}, None),
        (bedrock, {"inputTokens": 100, "cacheReadInputTokens": 5000, "cacheWriteInputTokens": 900}, 900),
        (gemini, {"promptTokenCount": 5100, "cachedContentTokenCount": 5000}, None),
        (deepseek, {"prompt_tokens": 5100, "prompt_cache_hit_tokens": 5000}, None),
    ],
)
def test_usage_becomes_disjoint_counts(api, reported, written):
    counts = audit([{"request": body(api, 0), "usage": reported}]).rows[0].usage
    assert (counts.read, counts.written, counts.uncached) == (5000, written, 100)


@pytest.mark.parametrize(
    ("api", "path", "model"),
    [
        (bedrock, "/model/us.amazon.nova-lite-v1%3A0/converse-stream", "us.amazon.nova-lite-v1:0"),
        (gemini, "/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse", "gemini-2.5-pro"),
    ],
)
def test_the_model_may_stand_in_the_url(api, path, model):
    unnamed = {key: value for key, value in body(api, 0).items() if not key.startswith("model")}
    assert audit([{"url": f"https://llm.example{path}", "request": unnamed}]).rows[0].model == model


def test_a_history_on_the_server_is_followed_by_response_id():
    def exchange(turn, system=SYSTEM):
        previous = {"previous_response_id": f"resp_{turn - 1}"} if turn else {}
        return {
            "request": responses(system, [("user", prose(400, turn))], ()) | previous,
            "response_id": f"resp_{turn}",
        }

    found = audit([exchange(0), exchange(1), exchange(2), exchange(3, f"Hurry.\n{SYSTEM}")])
    assert [(row.follows, row.cause) for row in found.rows] == [
        (None, None),
        (1, None),
        (2, None),
        (3, "system_changed"),
    ]


def test_our_own_log_names_the_section(tmp_path):
    agent = Agent(log=RequestLog(tmp_path / "log.jsonl", "chat-1"))
    agent.now = START
    for turn in range(4):
        agent.todo = f"item {turn}"
        agent.turn()
        forecast = agent.chat.forecast()
        agent.chat.record({"usage": usage(forecast.read, forecast.written)})
    healthy = audit_logs([tmp_path / "log.jsonl"])
    assert (len(healthy.rows), healthy.findings, healthy.violations) == (4, [], {})

    records = [*map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())]
    records[3]["request"]["system"][1]["text"] += " And more."
    del records[3]["usage"]
    assert only_miss(records)[1].difference.place == "section rules"


def test_named_conversations_are_never_mixed():
    def record(name, system):
        request = {"model": SONNET, "system": [text(system, **marker())], "messages": history(1)}
        return {"warmprompt_log": 1, "api": "anthropic", "conversation": name, "request": request}

    found = audit([record("a", SYSTEM), record("b", SYSTEM + "!")])
    assert (found.conversations, found.misses) == (2, 0)


def test_format_1_of_the_request_log_opens():
    """The file is frozen: users keep such logs."""
    found = audit_logs([Path(__file__).with_name("formats") / "log-1.jsonl"])
    assert (found.skipped, found.warnings, found.violations) == ([], [], {})
    assert [(row.conversation, row.pause, row.usage.read, row.cause) for row in found.rows] == [
        (1, None, 0, None),
        (1, 20, 700, None),
        (1, 20, 0, "system_changed"),
    ]
    assert found.findings[0].title == "The system prompt changed: section grants"


@pytest.mark.parametrize(
    ("api", "reported", "expected"),
    [
        (chat, {"prompt_tokens": 300, "prompt_tokens_details": {"cached_tokens": 6000}}, (6000, 6300)),
        (chat, {"prompt_tokens": 6300, "cache_read_input_tokens": 6000}, (6000, 6300)),
        (gemini, {"promptTokenCount": 6300, "cachedContentTokenCount": 0, "toolUsePromptTokenCount": 700}, (0, 7000)),
        (gemini, {"promptTokenCount": 6300, "toolUsePromptTokenCount": 70_000}, (0, 76_300)),
    ],
)
def test_dialects_of_usage_lose_no_token(api, reported, expected):
    counts = audit([{"request": body(api, 0), "usage": reported}]).usage
    assert (counts.read, counts.total) == expected
