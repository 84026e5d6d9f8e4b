"""What the providers document about some models, written down apart from the library's own table."""

from typing import NamedTuple

from properties.dialects import Anthropic, Chat
from properties.other_dialects import Bedrock, Gemini, Responses

DIALECTS = {
    "anthropic": Anthropic(),
    "openai-chat": Chat(),
    "openai-responses": Responses(),
    "bedrock": Bedrock(),
    "gemini": Gemini(),
}


class Model(NamedTuple):
    name: str
    markers: str | None = None  # claude (four at most, long lifetimes first), openai, or None where none is known
    system: bool = False  # honours a system message in mid-conversation
    binds: bool = False  # refuses thinking under another prefix
    whole: bool = False  # its cache matches only whole stored requests
    hides: bool = False  # a user message ends the turn whose reasoning it is shown
    marks_results: bool = True  # takes a marker on a tool call or result


class Target(NamedTuple):
    api: str
    route: str
    models: tuple[Model, ...]
    opted_in: tuple[str, ...] = ()  # fields of the profile


OPUS = Model("claude-opus-5-5", "claude", system=True, binds=True)
FABLE = Model("claude-fable-5-2", "claude", system=True, binds=True)
HAIKU = Model("claude-haiku-5-5", "claude", system=True, binds=True)
SONNET = Model("claude-sonnet-4-6", "claude")
OPUS_4 = Model("claude-opus-4-8", "claude", system=True)
ROUTED = (Model("anthropic/claude-opus-5.5", "claude", binds=True), Model("anthropic/claude-sonnet-4.6", "claude"))
GPT = (Model("gpt-5.6-sol", "openai", system=True), Model("gpt-4.1", system=True, hides=True))
LOCAL = (Model("qwen3.5-4b", hides=True), Model("llama-4"))

TARGETS = {
    "anthropic": Target("anthropic", "direct", (OPUS, FABLE, OPUS_4)),
    "anthropic-mixed": Target("anthropic", "direct", (SONNET, HAIKU, OPUS, Model("novel-1", "claude", binds=True))),
    "anthropic-inline-tools": Target("anthropic", "direct", (OPUS, FABLE, SONNET), ("inline_tools",)),
    "anthropic-gateway": Target("anthropic", "gateway", ROUTED),
    "anthropic-self-hosted": Target("anthropic", "self-hosted", LOCAL),
    "chat": Target("openai-chat", "direct", GPT),
    "chat-others": Target(
        "openai-chat",
        "direct",
        (Model("deepseek-v4-pro", whole=True), Model("qwen3-max", "claude", hides=True), Model("novel-1")),
    ),
    "chat-gateway": Target("openai-chat", "gateway", (*ROUTED, SONNET, Model("openai/gpt-5.6-sol", whole=True))),
    "chat-self-hosted": Target("openai-chat", "self-hosted", LOCAL),
    "responses": Target("openai-responses", "direct", GPT),
    "responses-gateway": Target(
        "openai-responses", "gateway", (*(model._replace(markers=None) for model in ROUTED), Model("novel-1"))
    ),
    "responses-self-hosted": Target("openai-responses", "self-hosted", LOCAL),
    "bedrock": Target(
        "bedrock",
        "direct",
        (
            OPUS._replace(name="us.anthropic.claude-opus-5-5-v1:0"),
            SONNET._replace(name="us.anthropic.claude-sonnet-4-6"),
            Model("us.amazon.nova-pro-v1:0", "claude", marks_results=False),
            Model("novel-1", binds=True),
        ),
    ),
    "gemini": Target("gemini", "direct", (Model("gemini-3.5-flash"), Model("novel-1"))),
}
