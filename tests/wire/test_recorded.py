"""Requests that real providers accepted."""

import json
import re
from urllib.parse import unquote

import pytest
from wire.wire_kit import prepare, start

from warmprompt.cache.rules import unanswered_calls
from warmprompt.profiles import profile_for
from warmprompt.wire import WIRES

ENDPOINTS = {
    "anthropic": r"/v1/messages|/invoke",
    "openai-chat": r"/chat/completions",
    "openai-responses": r"/responses",
    "bedrock": r"/converse",
    "gemini": r"(?i)generateContent",
}


def exchanges(shared, api):
    for path in sorted(shared.glob("recorded/*/*.jsonl")):
        for line in path.read_text(encoding="utf-8").splitlines():
            record = json.loads(line)
            if re.search(ENDPOINTS[api], record["url"]) and record["status"] == 200:
                in_url = re.search(r"/models?/(.+)[:/]", unquote(record["url"]))
                model = {"modelId" if api == "bedrock" else "model": in_url[1]} if in_url else {}
                yield path.name, model | record["request"], record["usage"]


@pytest.mark.parametrize("api", WIRES)
def test_recorded_requests_parse_break_no_rule_and_can_be_prepared(shared, api):
    wire, seen = WIRES[api], 0
    for name, request, usage in exchanges(shared, api):
        parts, seen = wire.parse(request), seen + 1
        wire.settings(request, parts.model)
        assert all(wire.tool_block(tool).ref for tool in parts.tools), name
        blocks = [block for message in parts.messages for block in wire.blocks(message)]
        assert [*wire.violations(parts.messages, profile_for(parts.model, api)), *unanswered_calls(blocks)] == [], name
        assert not usage or wire.usage(usage).total > 0, name
        after = wire.parse(prepare(start(api), request))
        sent = {block.digest for message in after.messages for block in wire.blocks(message)}
        kept = [block for block in blocks if block.kind != "thinking" and block.text.strip()]
        assert all(block.digest in sent for block in kept), name
        assert len(after.tools) == len(parts.tools), name
    assert seen > 20
