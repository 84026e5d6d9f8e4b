"""The hint that leads a conversation's calls to one cache. Hosts are only names here: the transport is a mock."""

import httpx2
import openai
import pytest
from clients.provider import Provider
from support import GPT, user

from warmprompt import wrap

OPENAI, OPENROUTER = "api.openai.com", "openrouter.ai"
KEY = "prompt_cache_key"
HEADERS = ("x-session-id", "x-grok-conv-id", "x-session-affinity")


def hints(host, model, conversation="ada@example.org", system="Answer briefly.", mode="on", **more):
    """Make one call, and return the hints in its headers and its body."""
    provider = Provider()
    transport = httpx2.Client(transport=httpx2.MockTransport(provider.answer), trust_env=False)
    bare = openai.OpenAI(api_key="dummy", base_url=f"https://{host}/v1", http_client=transport)
    messages = [{"role": "system", "content": system}, user("Hello.")]
    wrap(bare, conversation, mode=mode).chat.completions.create(model=model, messages=messages, **more)
    sent = {**provider.requests[0].headers, **provider.bodies[0]}
    return {name: sent[name] for name in (KEY, *HEADERS) if name in sent}


@pytest.mark.parametrize(
    ("host", "model", "name"),
    [
        (OPENAI, "gpt-5.5", KEY),
        (OPENROUTER, "z-ai/glm-5.2", "x-session-id"),
        ("api.x.ai", "grok-4", "x-grok-conv-id"),
        ("api.fireworks.ai", "accounts/fireworks/models/glm-5p2", "x-session-affinity"),
        ("api.mistral.ai", "mistral-large-latest", KEY),
    ],
)
def test_each_route_gets_its_own_hint_which_does_not_hold_the_id(host, model, name):
    sent = hints(host, model)
    assert list(sent) == [name]
    assert "ada@" not in sent[name]


@pytest.mark.parametrize(("host", "model"), [(OPENAI, GPT), ("127.0.0.1:1", "gpt-5.5"), ("127.0.0.1:1", "grok-4")])
def test_no_hint_goes_where_it_would_part_caches_or_may_be_unknown(host, model):
    assert hints(host, model) == {}


def test_a_conversation_keeps_its_hint_and_shares_it_with_no_other():
    first, again, other = (hints(OPENAI, "gpt-5.5", name) for name in ("one", "one", "two"))
    assert first == again != other


def test_calls_without_an_id_share_the_hint_of_their_prompt():
    prompts = ("Answer briefly.", "Answer briefly.", "Translate into Danish.")
    first, again, other = (hints(OPENAI, "gpt-5.5", None, system) for system in prompts)
    assert first == again != other


@pytest.mark.parametrize(
    ("host", "own", "sent"),
    [
        (OPENAI, {KEY: "mine"}, {KEY: "mine"}),
        (OPENROUTER, {"extra_headers": {"X-Session-Id": "mine"}}, {"x-session-id": "mine"}),
        (OPENROUTER, {"extra_body": {"session_id": "mine"}}, {}),
    ],
)
def test_the_callers_own_hint_is_the_only_one(host, own, sent):
    assert hints(host, "gpt-5.5", **own) == sent


@pytest.mark.parametrize("mode", ["shadow", "off"])
@pytest.mark.parametrize("host", [OPENAI, OPENROUTER])
def test_a_call_that_goes_as_written_gets_no_hint(host, mode):
    assert hints(host, "gpt-5.5", mode=mode) == {}
