"""What the other tests take for granted about llama-server."""

import openai
import pytest

pytestmark = pytest.mark.engine

QUESTION = {"role": "user", "content": "Which files does the parser read?"}


def usage(server, **request):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    return client.chat.completions.create(model="local", max_tokens=1, **request).usage


def test_a_repeated_request_is_cached_but_for_its_last_token_until_the_cache_is_cleared(server):
    first, second = usage(server, messages=[QUESTION]), usage(server, messages=[QUESTION])
    server.clear_cache()
    third = usage(server, messages=[QUESTION])
    cached = [each.prompt_tokens_details.cached_tokens for each in (first, second, third)]
    assert cached == [0, first.prompt_tokens - 1, 0]


def test_tools_and_tool_calls_reach_the_model(server):
    def tokens(description, path):
        tool = {"name": "read", "description": description, "parameters": {"type": "object", "properties": {}}}
        call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": f'{{"path": "{path}"}}'}}
        history = [QUESTION, {"role": "assistant", "tool_calls": [call]}]
        history += [{"role": "tool", "tool_call_id": "1", "content": "ok"}]
        return usage(server, messages=history, tools=[{"type": "function", "function": tool}]).prompt_tokens

    assert tokens("Read", "a") < tokens("Read one file", "a") < tokens("Read one file", "a/b/c")
