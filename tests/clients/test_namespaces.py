"""The default store keeps callers apart, and follows one whose token rotates."""

import base64
import gc
import json
import uuid
import weakref
from itertools import count

import anthropic
import httpx2
import openai
import pytest
from anthropic.lib.credentials import AccessToken, StaticToken
from clients.provider import URL, Provider
from support import OPUS, user

from warmprompt import MemoryStore, conversation_of, wrap

REQUEST = {"model": OPUS, "max_tokens": 9, "messages": [user("Hello.")]}
VERTEX = {"region": "us-east5", "project_id": "p"}


def client_of(kind, **options):
    http = httpx2.Client(transport=httpx2.MockTransport(Provider().answer), trust_env=False)
    return kind(**{"base_url": URL, "http_client": http} | options)


def ask(client, **more):
    (client.chat.completions if isinstance(client, openai.OpenAI) else client.messages).create(**REQUEST, **more)


def calls(client):
    with conversation_of(client) as chat:
        return chat.totals().calls


def jwt(**claims):
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in ({"a": 1}, claims))
    return ".".join([*parts, "signature"])


def tokens():
    numbers = count()
    return lambda: f"token-{next(numbers)}"


class GoogleLogin:
    """Has expired whenever it is asked."""

    expired, token = True, ""

    def refresh(self, request):
        self.token += "x"


@pytest.mark.parametrize("kind", [anthropic.Anthropic, openai.OpenAI])
@pytest.mark.parametrize(
    "other",
    [
        {"api_key": "dummy-2"},
        {"base_url": "http://127.0.0.1:2"},
        {"base_url": f"{URL}/tenant-2"},
        {"default_headers": {"X-Gateway-Api-Key": "two"}},
        {"default_query": {"key": "two"}},
    ],
)
def test_another_endpoint_or_credential_has_conversations_of_its_own(kind, other):
    name, bare = uuid.uuid4(), client_of(kind, api_key="dummy")
    client = wrap(bare, name)
    ask(client)
    assert calls(wrap(bare.with_options(**other), name)) == calls(client.with_options(**other)) == 0
    assert calls(wrap(client_of(kind, api_key="dummy"), name)) == calls(client.with_options(timeout=3)) == 1


@pytest.mark.parametrize("kind", [anthropic.Anthropic, openai.OpenAI])
def test_a_key_that_is_set_later_or_for_one_call_counts(kind):
    client = wrap(client_of(kind, api_key="dummy"), uuid.uuid4())
    ask(client, extra_headers={"x-request-id": "1", "Idempotency-Key": "1"})
    ask(client, extra_headers={"Authorization": "Bearer other"})
    assert calls(client) == 1
    client.api_key = "dummy-2"
    assert calls(client) == 0


def test_a_store_that_is_passed_is_one_namespace():
    client = wrap(client_of(anthropic.Anthropic, api_key="dummy"), "chat", store=MemoryStore())
    ask(client)
    assert calls(client.with_options(api_key="dummy-2")) == 1


def expired_token(next_token):
    return lambda **_: AccessToken(next_token(), expires_at=1)


ROTATING = {
    "a key function": (openai.OpenAI, lambda: {"api_key": tokens()}),
    "OAuth": (anthropic.Anthropic, lambda: {"credentials": expired_token(tokens())}),
    "Azure": (openai.AzureOpenAI, lambda: {"azure_ad_token_provider": tokens(), "api_version": "1"}),
    "Foundry": (anthropic.AnthropicFoundry, lambda: {"azure_ad_token_provider": tokens()}),
    "Bedrock": (openai.BedrockOpenAI, lambda: {"bedrock_token_provider": tokens(), "aws_region": "us-east-1"}),
    "Vertex": (anthropic.AnthropicVertex, lambda: {"credentials": GoogleLogin(), **VERTEX}),
    "Google Cloud": (
        anthropic.AnthropicGoogleCloud,
        lambda: {"token_provider": tokens(), "project": "p", "workspace_id": "w"},
    ),
}


@pytest.mark.parametrize("way", ROTATING)
def test_a_rotating_token_goes_by_its_source(way):
    (kind, source), name, provider = ROTATING[way], uuid.uuid4(), Provider()
    http = httpx2.Client(transport=httpx2.MockTransport(provider.answer), trust_env=False)
    bare = client_of(kind, http_client=http, **source())
    client = wrap(bare, name)
    for each in (client, client, client.with_options(timeout=3), wrap(bare, name)):
        ask(each)
    assert len({request.headers["authorization"] for request in provider.requests}) == 4
    assert (calls(client), calls(wrap(client_of(kind, **source()), name))) == (4, 0)


def test_a_login_that_is_loaded_on_the_first_call_changes_nothing(monkeypatch):
    module = anthropic.AnthropicVertex.__module__
    monkeypatch.setattr(f"{module}.load_auth", lambda project_id: (GoogleLogin(), project_id))
    client = wrap(client_of(anthropic.AnthropicVertex, **VERTEX), uuid.uuid4())
    ask(client)
    ask(client.with_options(timeout=3))
    assert (calls(client), calls(client.with_options(credentials=GoogleLogin()))) == (2, 0)


@pytest.mark.parametrize(
    ("kind", "first", "same", "other"),
    [
        (
            openai.AzureOpenAI,
            *(
                {"azure_ad_token": jwt(iss="i", sub=subject, exp=at), "api_version": "1"}
                for at, subject in enumerate("aab")
            ),
        ),
        (anthropic.Anthropic, *({"credentials": StaticToken(token)} for token in "aab")),
        (
            anthropic.AnthropicBedrock,
            *({"aws_access_key": key, "aws_secret_key": "dummy", "aws_region": "us-east-1"} for key in "aab"),
        ),
    ],
    ids=["a JSON Web Token", "a static source", "AWS keys"],
)
def test_a_client_that_is_made_anew_finds_its_conversation(kind, first, same, other):
    name = uuid.uuid4()
    ask(wrap(client_of(kind, **first), name))
    assert [calls(wrap(client_of(kind, **each), name)) for each in (same, other)] == [1, 0]


def test_the_store_holds_no_source_and_a_later_one_is_not_taken_for_it():
    name, held = uuid.uuid4(), []
    for _ in range(5):
        source = tokens()
        client = wrap(client_of(openai.OpenAI, api_key=source), name)
        ask(client)
        assert calls(client) == 1
        held.append(weakref.ref(source))
        del client, source
        gc.collect()
    assert [source() for source in held] == [None] * 5
