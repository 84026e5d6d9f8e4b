"""The credentials in a request's body reach the provider, and neither the store nor the log."""

import json
from contextlib import ExitStack

import anthropic
import httpx2
import openai
import pytest
from clients.provider import IDENTITY
from clients.served import ServedProvider, proxy_to, serving
from support import GPT, OPUS, assistant, user

from warmprompt import instrument, wrap

READ = {"type": "function", "name": "read", "parameters": {"type": "object", "properties": {"headers": {"type": "a"}}}}
POLICY = {"type": "allowlist", "domain_secrets": [{"domain": "a.example", "name": "KEY", "value": "SECRET-shell"}]}
SHELL = {"type": "shell", "environment": {"type": "container_auto", "network_policy": POLICY}}
GATEWAY = {"aws_secret_access_key": "SECRET-aws", "azure_ad_token": "SECRET-ad", "vertex_credentials": "SECRET-gcp"}


def mcp(token="SECRET-token"):
    url = "https://mcp.example/s/SECRET-url"
    return {"type": "mcp", "server_label": "crm", "server_url": url, "authorization": token, "headers": {"a": "SECRET"}}


class Kept:
    """A store and a log that remember all that they were ever given."""

    def __init__(self):
        self.entries, self.text = {}, ""

    def get(self, key):
        return self.entries.get(key)

    def swap(self, key, value):
        self.text += value.decode(errors="replace")
        replaced, self.entries[key] = self.entries.get(key), value
        return replaced

    def delete(self, key):
        self.entries.pop(key, None)

    def log(self, record):
        self.text += json.dumps(record)


class Rig:
    def __init__(self, how, stack):
        self.how, self.stack, self.provider, self.kept, self.history = how, stack, ServedProvider(), Kept(), []

    def client(self, kind, mode="on"):
        client = self.provider.client(kind)
        options = {"store": self.kept, "log": self.kept.log, "route": "direct", "mode": mode}
        if self.how == "wrap":
            return wrap(client, "chat", **options)
        if self.how == "instrument":
            self.stack.callback(instrument("chat", **options))
            return client
        url = self.stack.enter_context(proxy_to(self.stack.enter_context(serving(self.provider)), **options))
        http = self.stack.enter_context(httpx2.Client(trust_env=False))
        return client.with_options(base_url=f"{url}/c/chat", http_client=http)

    def respond(self, client, tools, **more):
        self.history.append(user(f"Step {len(self.history)}."))
        reply = client.responses.create(model=GPT, instructions=IDENTITY, tools=tools, input=self.history, **more)
        self.history.append(assistant(reply.output_text))
        return self.provider.bodies[-1]


@pytest.fixture(params=["wrap", "instrument", "proxy"])
def rig(request):
    with ExitStack() as stack:
        yield Rig(request.param, stack)


@pytest.mark.parametrize("mode", ["on", "shadow"])
def test_those_of_tools_and_gateways(rig, mode):
    client = rig.client(openai.OpenAI, mode)
    for token in ("SECRET-first", "SECRET-first", "SECRET-second"):
        tools = [READ, mcp(token), SHELL]
        sent = rig.respond(client, tools, extra_body=GATEWAY)
        assert sorted(sent["tools"], key=str) == sorted(tools, key=str)
        assert sent.items() >= GATEWAY.items()
    assert "SECRET" not in rig.kept.text
    assert "crm" in rig.kept.text


def test_those_of_anthropics_mcp_servers(rig):
    servers = [{"type": "url", "name": "crm", "url": "https://mcp.example/?k=SECRET", "authorization_token": "SECRET"}]
    request = {"model": OPUS, "max_tokens": 9, "system": IDENTITY, "messages": [user("Hello.")]}
    rig.client(anthropic.Anthropic).beta.messages.create(**request, mcp_servers=servers)
    assert rig.provider.bodies[-1]["mcp_servers"] == servers
    assert "SECRET" not in rig.kept.text
    assert "Hello." in rig.kept.text


@pytest.mark.parametrize("first", [[READ], [READ, mcp()]], ids=["added later", "in the head"])
def test_a_tool_has_its_credential_while_it_is_offered_and_goes_with_it(rig, first):
    client = rig.client(openai.OpenAI)
    rig.respond(client, first)
    for _ in range(2):
        sent = rig.respond(client, [READ, mcp()])
        assert mcp() in [*sent["tools"], *(tool for item in sent["input"] for tool in item.get("tools", ()))]
    sent = rig.respond(client, [READ])
    assert sent["tools"] == [READ]
    assert "crm" not in json.dumps(sent)
    assert "SECRET" not in rig.kept.text
