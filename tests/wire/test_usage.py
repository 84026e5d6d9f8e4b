"""Every API's usage as disjoint counts. What a provider leaves out is unknown, not zero."""

import pytest
from openai.types.responses import ResponseCompletedEvent

from warmprompt import Usage
from warmprompt.wire import WIRES

CLAUDE = {"input_tokens": 7, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 33}
BEDROCK = {"inputTokens": 7, "cacheReadInputTokens": 60, "cacheWriteInputTokens": 33}
DETAILS = {"cached_tokens": 60, "cache_write_tokens": 33}
HOUR = {"ephemeral_5m_input_tokens": 3, "ephemeral_1h_input_tokens": 30}
RESPONSES = {
    "input_tokens": 100,
    "input_tokens_details": DETAILS | {"cache_write_tokens_details": {"ttl_12h_tokens": 30}},
}
FULL, SPLIT, READ, UNKNOWN = Usage(60, 33, 7), Usage(60, 33, 7, 30), Usage(60, None, 40), Usage(None, None, 100)
LIFETIMES = [{"ttl": "1h", "inputTokens": 30}, {"ttl": "5m", "inputTokens": 3}]


def completion(details=None, **more):
    return {"usage": {"prompt_tokens": 100, "prompt_tokens_details": details, **more}}


CASES = {
    "anthropic": ("anthropic", {"usage": CLAUDE | {"cache_creation": HOUR}}, SPLIT),
    "anthropic stream start": ("anthropic", {"type": "message_start", "message": {"usage": CLAUDE}}, FULL),
    "anthropic stream delta": ("anthropic", {"usage": {"output_tokens": 5, "input_tokens": None}}, None),
    "openai": ("openai-chat", completion(DETAILS), FULL),
    "openai before 5.6, glm": ("openai-chat", completion({"cached_tokens": 60}), READ),
    "deepseek": ("openai-chat", completion(prompt_cache_hit_tokens=60), READ),
    "litellm": (
        "openai-chat",
        completion({"cached_tokens": 60, "cache_creation_tokens": 33, "cache_creation_token_details": HOUR}),
        SPLIT,
    ),
    "openrouter counts twice": ("openai-chat", completion(DETAILS | {"cache_write_tokens": 60}), Usage(60, 40, 0)),
    "vllm without details": ("openai-chat", completion(), UNKNOWN),
    "chunk without usage": ("openai-chat", {"choices": [], "usage": None}, None),
    "responses": ("openai-responses", {"usage": RESPONSES}, SPLIT),
    "responses event": ("openai-responses", ResponseCompletedEvent.construct(response={"usage": RESPONSES}), SPLIT),
    "responses without details": ("openai-responses", {"usage": {"input_tokens": 100}}, UNKNOWN),
    "bedrock": ("bedrock", {"usage": BEDROCK | {"cacheDetails": LIFETIMES}}, SPLIT),
    "bedrock stream": ("bedrock", {"metadata": {"usage": BEDROCK}}, FULL),
    "bedrock without a cache": ("bedrock", {"usage": {"inputTokens": 100}}, UNKNOWN),
    "gemini": ("gemini", {"usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 60}}, READ),
    "gemini sdk": ("gemini", {"usage_metadata": {"prompt_token_count": 100}}, UNKNOWN),
    "gemini interactions": ("gemini", {"usage": {"total_input_tokens": 100, "total_cached_tokens": 60}}, READ),
}


@pytest.mark.parametrize("case", CASES)
def test_usage_is_disjoint(case):
    api, response, expected = CASES[case]
    assert WIRES[api].reply(response).usage == expected


@pytest.mark.parametrize("api", WIRES)
def test_a_response_without_usage_has_none(api):
    assert WIRES[api].reply({}).usage is None
    assert WIRES[api].reply({"usage": {"total": 5}}).usage is None
