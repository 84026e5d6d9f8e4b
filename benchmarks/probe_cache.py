"""How many tokens does llama-server evaluate under each layout? Read from the server's own counters.

python -m benchmarks.probe_cache [--model 135m] [--apis openai-chat]
"""

import argparse
import json
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import anthropic
import openai

from benchmarks.probe_cases import MODULES, SMALL_TALK
from warmprompt import Prompt, Section

if TYPE_CHECKING:
    from local_server.server import Server

APIS = ("openai-chat", "openai-responses", "anthropic")
LAYOUTS = ("unchanging", "rebuilt", "append", "auto")
CALLS = 24
TODO_CHANGES_EVERY = 3
APPEND_LIMITS = {"unchanging": 1.15, "rebuilt": 0.4}  # the most that `append` may evaluate, as a multiple of each

SENTENCES = [sentence for exchange in SMALL_TALK for sentence in exchange]
READ = {"name": "read", "description": "Return the text of a file."}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


class Call(NamedTuple):
    request: dict
    response: dict
    sent: int
    cached: int
    forecast: object = None


class Run(NamedTuple):
    calls: list[Call]
    evaluated: int
    seconds: float


def prose(seed: str, sentences: int) -> str:
    return " ".join(random.Random(seed).choices(SENTENCES, k=sentences))


RULES = "\n".join(prose(f"rule {number}", 5) for number in range(35))


def todo(call: int) -> str:
    done = call // TODO_CHANGES_EVERY
    return "\n".join(f"[{'x' if at < done else ' '}] Fix the {module}" for at, module in enumerate(MODULES[:8]))


def histories(api: str) -> Iterator[list[dict]]:
    """The history at each call. The user asks, the model reads a file, and then it answers."""
    history: list[dict] = []
    for turn in range(CALLS // 2):
        history.append({"role": "user", "content": prose(f"user {turn}", 6)})
        yield list(history)
        history += tool_use(api, f"call_{turn}", {"path": f"{MODULES[turn]}.py"}, prose(f"file {turn}", 16))
        yield list(history)
        reply = {"role": "assistant", "content": prose(f"reply {turn}", 6)}
        history.append({"type": "message", **reply} if api == "openai-responses" else reply)


def tool_use(api: str, call_id: str, arguments: dict, result: str) -> list[dict]:
    function = {"name": "read", "arguments": json.dumps(arguments)}
    if api == "openai-chat":
        return [
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    if api == "openai-responses":
        return [
            {"type": "function_call", "call_id": call_id, **function},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "read", "input": arguments}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
    ]


def plain_request(api: str, history: list[dict], system: str | None) -> dict:
    if api == "openai-chat":
        messages = [{"role": "system", "content": system}, *history] if system else history
        tool = {"type": "function", "function": {**READ, "parameters": SCHEMA}}
        return {"model": "local", "max_tokens": 1, "tools": [tool], "messages": messages}
    if api == "openai-responses":
        tool = {"type": "function", **READ, "parameters": SCHEMA}
        request = {"model": "local", "max_output_tokens": 1, "tools": [tool], "input": history}
        return request | ({"instructions": system} if system else {})
    request = {"model": "local", "max_tokens": 1, "tools": [{**READ, "input_schema": SCHEMA}], "messages": history}
    return request | ({"system": system} if system else {})


def sender(api: str, url: str) -> Callable[[dict], Call]:
    """Sends through the official SDK, and reads the usage without warmprompt's help."""
    claude = anthropic.Anthropic(base_url=url, api_key="none")
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")

    def send(request: dict) -> Call:
        if api == "openai-chat":
            reply = client.chat.completions.create(**request)
            sent, cached = reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens
        elif api == "openai-responses":
            reply = client.responses.create(**request)
            sent, cached = reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens
        else:
            reply = claude.messages.create(**request)
            cached = reply.usage.cache_read_input_tokens
            sent = cached + reply.usage.input_tokens
        return Call(request, reply.to_dict(), sent, cached)

    return send


def run(server: "Server", api: str, layout: str) -> Run:
    """`unchanging` and `rebuilt` are plain system prompts; the other layouts are deliveries of the todo list."""
    send, calls, chat = sender(api, server.url), [], None
    if layout not in ("unchanging", "rebuilt"):
        live = Section("todo", lambda: todo(len(calls)), scope="turn", delivery=layout)
        chat = Prompt([Section("rules", RULES, scope="global"), live]).start(api=api, route="self-hosted")
    server.clear_cache()
    before = server.counters()
    for history in histories(api):
        if chat is None:
            system = f"{RULES}\n\n{todo(len(calls) if layout == 'rebuilt' else 0)}"
            calls.append(send(plain_request(api, history, system)))
        else:
            request = chat.prepare(plain_request(api, history, None))
            forecast = chat.forecast()
            calls.append(send(request)._replace(forecast=forecast))
            chat.record(calls[-1].response)
    spent = {name: total - before[name] for name, total in server.counters().items()}
    return Run(calls, round(spent["prompt_tokens_total"]), spent["prompt_seconds_total"])


def main(arguments: Sequence[str] = ()) -> bool:
    from local_server.models import REPOSITORIES  # the `engine` dependency group is needed from here on
    from local_server.server import serve

    parser = argparse.ArgumentParser(prog="python -m benchmarks.probe_cache", description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="tiny", choices=REPOSITORIES)
    parser.add_argument("--apis", nargs="+", default=APIS, choices=APIS)
    options = parser.parse_args(arguments)

    print(f"| API | Layout | Sent | Evaluated | x unchanging | x rebuilt | Prompt time |\n{'|---' * 7}|")
    holds = True
    with serve(options.model) as server:
        for api in options.apis:
            runs = {layout: run(server, api, layout) for layout in LAYOUTS}
            for layout, (calls, evaluated, seconds) in runs.items():
                ratios = " | ".join(f"{evaluated / runs[other].evaluated:.2f}" for other in APPEND_LIMITS)
                sent = sum(call.sent for call in calls)
                print(f"| {api} | {layout} | {sent:,} | {evaluated:,} | {ratios} | {seconds:.1f} s |", flush=True)
            appended = runs["append"].evaluated
            holds &= all(appended <= limit * runs[other].evaluated for other, limit in APPEND_LIMITS.items())
    return holds


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
