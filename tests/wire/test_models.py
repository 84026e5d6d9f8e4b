"""Real model names, against the SDKs' own lists and the price list."""

from typing import get_args

import genai_prices
import pytest
from anthropic.types import Model
from openai.types import ChatModel
from support import Agent

from warmprompt import Usage
from warmprompt.prices import dollars
from warmprompt.profiles import profile_for

CLAUDE = get_args(get_args(Model)[0])
OTHERS = {
    "gemini": ["gemini-2.5-flash", "gemini-3.1-pro-preview", "gemini-4-argon", "gemini-4-carbon", "gemini-4-neon"],
    "bedrock": ["us.amazon.nova-pro-v1:0", "global.amazon.nova-2-lite-v1:0", "global.moonshotai.kimi-k3.1"],
    "openai-chat": ["deepseek-flash", "deepseek-v4-pro", "kimi-k3"],
}
NAMES = [
    *((name, "anthropic") for name in CLAUDE),
    *((name, "openai-chat") for name in get_args(ChatModel) if not name.startswith(("o1-mini", "o1-preview"))),
    *((name, api) for api, names in OTHERS.items() for name in names),
]


def test_read_prices_agree_with_the_price_list():
    ours, theirs = {}, {}
    for name, api in NAMES:
        try:
            provider = "aws" if api == "bedrock" else None
            prices = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider).model_price
        except LookupError:
            continue
        read, base = (getattr(rate, "base", rate) for rate in (prices.cache_read_mtok, prices.input_mtok))
        if read:
            ours[name], theirs[name] = profile_for(name, api).read_price, float(read / base)
    assert len(ours) > 50
    assert ours == pytest.approx(theirs, rel=0.02)


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("anthropic/claude-4.6-opus-20260205", "claude-opus-4-6"),
        ("anthropic/claude-4.5-haiku-20251001", "claude-haiku-4-5"),
        ("anthropic/claude-5-sonnet", "claude-sonnet-5"),
        ("claude-opus-5@default", "claude-opus-5"),
        ("vertex_ai/claude-opus-4-5@20251101", "claude-opus-4-5"),
        ("claude-mythos-5-1", "claude-fable-5-1"),
        ("ft:o4-mini-2025-04-16:acme::x1", "o4-mini"),
    ],
)
def test_another_name_has_the_same_profile(name, plain):
    assert profile_for(name, "anthropic") == profile_for(plain, "anthropic")


def test_bedrocks_limits_hold_on_every_api_that_reaches_it():
    for api, prefix in (("bedrock", ""), ("anthropic", ""), ("openai-chat", "bedrock/")):
        old = profile_for(f"{prefix}us.anthropic.claude-sonnet-4-20250514-v1:0", api)
        new = profile_for(f"{prefix}us.anthropic.claude-sonnet-4-6", api)
        assert (len(old.lifetimes), len(new.lifetimes), new.collapses_runs) == (1, 2, False)


@pytest.mark.parametrize(
    ("name", "api", "usage", "price"),
    [
        ("claude-opus-5@default", "anthropic", Usage(uncached=1000), 0.005),
        ("us.amazon.nova-pro-v1:0", "bedrock", Usage(written=1000), 0.0008),
        (
            "arn:aws:bedrock:us-east-1:111122223333:inference-profile/us.anthropic.claude-sonnet-4-6",
            "bedrock",
            Usage(uncached=1000),
            0.0033,
        ),
    ],
)
def test_a_platforms_name_has_its_price(name, api, usage, price):
    assert dollars(usage, name, profile_for(name, api), when=1_797_000_000) == pytest.approx(price)


@pytest.mark.parametrize("model", ["gpt-5.6-sol", "anthropic/claude-opus-5.5", "glm-5.2"])
def test_overriding_the_tokenizer_changes_no_request(model):
    def second_request(**options):
        agent = Agent(model=model, api="openai-chat", **options)
        agent.send()
        agent.todo = "second todo"
        return agent.turn()

    assert second_request(profile={"tokenizer": "default"}) == second_request()
