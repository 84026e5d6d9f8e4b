"""CPU time of a call at 200 messages, bare and wrapped, on a mock transport; and the size of a dump."""

import asyncio
import gc
import json
import random
import sys
import tempfile
from itertools import count
from pathlib import Path
from statistics import median
from time import process_time

import anthropic
import httpx2
import openai
from anthropic.types import TextBlock, ToolUseBlock
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic_ai import Agent, Tool
from pydantic_ai import messages as parts
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from warmprompt import SQLiteStore, conversation_of, wrap

from .arguments import parser_for
from .filler import TOOLS, filler
from .speed import MODELS, exchange

MESSAGES, ROUNDS, LONG = 200, 30, 2000
MOST_TIME, MOST_TIME_ALONE_OR_SLIDING, MOST_TIME_WITH_SQLITE, MOST_SIZE = 1.15, 1.4, 1.6, 0.1
CLAUDE = MODELS["anthropic"]
HEAD = f"# Identity\n{filler(3740, random.Random(1))}\n\n# Rules\n{filler(4978, random.Random(2))}"
REPLIES = {
    "messages": {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": "Done."}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 500, "cache_read_input_tokens": 60_000, "output_tokens": 2},
    },
    "completions": {
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Done."}}],
        "usage": {"prompt_tokens": 60_500, "prompt_tokens_details": {"cached_tokens": 60_000}, "completion_tokens": 2},
    },
}
names = map(str, count())


def mocked(kind):
    def answer(request):
        return httpx2.Response(200, json={"id": "a", "model": CLAUDE, **REPLIES[request.url.path.rpartition("/")[2]]})

    http = httpx2.AsyncClient if kind is anthropic.AsyncAnthropic else httpx2.Client
    transport = http(transport=httpx2.MockTransport(answer), trust_env=False)
    return kind(api_key="dummy", base_url="http://127.0.0.1:1", http_client=transport)


def wrapped(client, name=None, **options):
    return wrap(client, name or next(names), route="direct", **options)


def anthropic_call(client, system, history):
    return lambda: client().messages.create(model=CLAUDE, max_tokens=1024, system=system, tools=TOOLS, messages=history)


def anthropic_objects_call(client, system, history):
    """The history holds replies as the SDK returned them."""
    messages = list(history)
    for index in range(1, len(history), 2):
        said, call = history[index]["content"]
        messages[index] = {"role": "assistant", "content": [TextBlock(**said), ToolUseBlock(**call)]}
    return anthropic_call(client, system, messages)


def openai_call(client, system, history):
    tools = [{"type": "function", "function": tool} for tool in TOOLS]
    messages = [{"role": "system", "content": system}, *history]
    return lambda: client().chat.completions.create(model=MODELS["openai-chat"], tools=tools, messages=messages)


def exchanges(history):
    """(what the model said, its tool call, the result) for each pair of Anthropic messages."""
    for reply, answer in zip(history[1::2], history[2::2], strict=True):
        yield reply["content"][0]["text"], reply["content"][1], answer["content"][0]["content"]


def langchain_call(client, system, history):
    model = ChatAnthropic(model=CLAUDE, max_tokens=1024, client=client()).bind_tools(TOOLS)
    messages = [SystemMessage(system), HumanMessage("Begin.")]
    for said, call, result in exchanges(history):
        calls = [{"id": call["id"], "name": call["name"], "args": call["input"]}]
        messages += [AIMessage(said, tool_calls=calls), ToolMessage(result, tool_call_id=call["id"])]
    return lambda: model.invoke(messages)


def pydantic_ai_call(client, system, history):
    model = AnthropicModel(CLAUDE, provider=AnthropicProvider(anthropic_client=client()))
    tools = [Tool.from_schema(str, tool["name"], tool["description"], tool["input_schema"]) for tool in TOOLS]
    agent = Agent(model, instructions=system, tools=tools, model_settings={"max_tokens": 1024})
    messages = [parts.ModelRequest([parts.UserPromptPart("Begin.")])]
    for said, call, result in exchanges(history):
        asked = parts.ToolCallPart(call["name"], call["input"], call["id"])
        messages += [
            parts.ModelResponse([parts.TextPart(said), asked]),
            parts.ModelRequest([parts.ToolReturnPart(call["name"], result, call["id"])]),
        ]
    return lambda: asyncio.run(agent.run(message_history=messages))


def conversation(api, messages):
    """The system prompt and history of each call, up to this length. A todo list changes on every third call."""
    rng, history = random.Random(0), [{"role": "user", "content": "Begin."}]
    for step in range(messages // 2 + 1):
        yield f"{HEAD}\n\n# Todo\n[x] item {step // 3}\n[ ] the next item", history
        history = history + exchange(api, step, rng)


def sliding(api, messages):
    """The same, but past 200 messages the oldest exchange goes whenever a new one comes."""
    for system, history in conversation(api, messages + ROUNDS):
        yield system, [history[0], *history[1:][-MESSAGES:]]


def times(calls, make_call, clients):
    """For each client, the median seconds of the calls around the 200th message, and of their ratios to the first's.

    The clients take turns in a random order, so that a busy machine slows them alike.
    """
    rng, rows = random.Random(0), []
    for system, history in calls[:-ROUNDS]:
        for client in clients[1:]:
            make_call(client, system, history)()
    make_call(clients[0], system, history)()
    for system, history in calls[-ROUNDS:]:
        row = [0.0] * len(clients)
        for index in rng.sample(range(len(clients)), len(clients)):
            call = make_call(clients[index], system, history)
            gc.collect()
            start = process_time()
            call()
            row[index] = process_time() - start
        rows.append(row)
    return [
        (median(row[index] for row in rows), median(row[index] / row[0] for row in rows))
        for index in range(len(clients))
    ]


def variants(kind, store):
    """Functions that return a bare client, a wrapped one, one that is wrapped anew, and one with a shared store."""
    bare, name = mocked(kind), next(names)
    kept, shared = wrapped(bare), wrapped(bare, store=store)
    return [lambda: bare, lambda: kept, lambda: wrapped(bare, name), lambda: shared]


def variants_without_id(kind, store):
    bare = mocked(kind)
    kept, shared = wrap(bare, route="direct"), wrap(bare, route="direct", store=store)
    return [lambda: bare, lambda: kept, lambda: wrap(bare, route="direct"), lambda: shared]


def dump_share(messages):
    """The size of a dump beyond the system prompt and tools, as a share of the history's."""
    client = wrapped(mocked(anthropic.Anthropic))
    with conversation_of(client) as chat:
        for step, (system, history) in enumerate(conversation("anthropic", messages)):
            request = {"model": CLAUDE, "max_tokens": 1024, "system": system, "tools": TOOLS, "messages": history}
            chat.prepare(request)
            chat.record(REPLIES["messages"] | {"content": [{"type": "thinking", "signature": str(step)}]})
        return (len(json.dumps(chat.dump())) - len(json.dumps([system, TOOLS]))) / len(json.dumps(history))


def main(store) -> bool:
    claude, gpt = (list(conversation(api, MESSAGES + ROUNDS)) for api in ("anthropic", "openai-chat"))
    window, sdk = list(sliding("anthropic", MESSAGES + ROUNDS)), anthropic.Anthropic
    rows = [
        ("Anthropic SDK", claude, anthropic_call, variants(sdk, store), MOST_TIME),
        ("  its objects", claude, anthropic_objects_call, variants(sdk, store), MOST_TIME),
        ("  no id", claude, anthropic_call, variants_without_id(sdk, store), MOST_TIME_ALONE_OR_SLIDING),
        ("  a history that slides", window, anthropic_call, variants(sdk, store), MOST_TIME_ALONE_OR_SLIDING),
        ("OpenAI SDK", gpt, openai_call, variants(openai.OpenAI, store), MOST_TIME),
        ("LangChain", claude, langchain_call, variants(sdk, store)[:2], MOST_TIME),
        ("pydantic-ai", claude, pydantic_ai_call, variants(anthropic.AsyncAnthropic, store)[:2], MOST_TIME),
    ]
    holds = True
    titles = "wrapped", "wrapped anew", f"SQLite (<= {MOST_TIME_WITH_SQLITE})"
    print(f"{'':24}{'target':>7}{'bare':>9}", *(f"{title:>20}" for title in titles), sep="")
    for label, calls, make_call, clients, target in rows:
        gc.collect()
        gc.freeze()
        (bare, _), *others = times(calls, make_call, clients)
        cells = (f"{seconds * 1e3:12.2f}ms {ratio:5.2f}" for seconds, ratio in others)
        print(f"{label:24}{target:7.2f}{bare * 1e3:7.2f}ms", *cells, sep="", flush=True)
        holds &= others[0][1] <= target and all(ratio <= MOST_TIME_WITH_SQLITE for _, ratio in others[2:])
    for messages in (MESSAGES, LONG):
        share = dump_share(messages)
        print(f"dump beyond the head at {messages} messages: {share:.3f} of the history (< {MOST_SIZE})")
        holds &= share < MOST_SIZE
    return holds


if __name__ == "__main__":
    parser_for(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(SQLiteStore(Path(folder, "state.db"))))
