"""User code that must type-check under mypy --strict. test_sdks.py also runs it."""

from typing import assert_type

import anthropic
import openai
from anthropic.types import Message, MessageParam
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

from warmprompt import Prompt, Section


async def status() -> str | None:
    return None


PROMPT = Prompt([Section("identity", "Be brief.", scope="global"), Section("who", lambda user: f"For {user}.")])


def with_anthropic(client: anthropic.Anthropic) -> None:
    chat = PROMPT.start(api="anthropic", context="Ada")
    history: list[MessageParam] = [{"role": "user", "content": "Hi"}]
    request: MessageCreateParamsNonStreaming = {"model": "claude-opus-5-5", "max_tokens": 9, "messages": history}
    chat.record(assert_type(client.messages.create(**chat.prepare(request)), Message))
    client.messages.create(**chat.prepare({"model": "claude-opus-5-5", "max_tokens": 9, "messages": history}))


async def with_openai(client: openai.OpenAI) -> None:
    chat = PROMPT.with_sections(Section("status", status)).start(api="openai-chat", context="Ada")
    request: CompletionCreateParamsNonStreaming = {
        "model": "gpt-5.6-sol",
        "messages": [{"role": "user", "content": "Hi"}],
    }
    chat.record(assert_type(client.chat.completions.create(**await chat.aprepare(request)), ChatCompletion))
