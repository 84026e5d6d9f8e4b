"""Time in `prepare` against `json.dumps` of its result, and the time to import against the anthropic SDK's."""

import gc
import json
import random
import subprocess
import sys
from statistics import median
from time import process_time

from warmprompt import Prompt, Section

from .arguments import parser_for
from .filler import TOOLS, filler

ROUNDS = 30
MODELS = {"anthropic": "claude-opus-5-5", "openai-chat": "gpt-5.6-sol"}


def exchange(api, step, rng):
    """A tool call and its result, of about 1 KB each."""
    said, name = filler(225, rng), f"call_{step}"
    if api == "anthropic":
        call = {"type": "tool_use", "id": name, "name": "tool_0", "input": {"path": "src/a.py"}}
        result = {"type": "tool_result", "tool_use_id": name, "content": filler(250, rng)}
        reply = [{"type": "text", "text": said}, call]
        return [{"role": "assistant", "content": reply}, {"role": "user", "content": [result]}]
    call = {"id": name, "type": "function", "function": {"name": "tool_0", "arguments": '{"path": "src/a.py"}'}}
    result = {"role": "tool", "tool_call_id": name, "content": filler(250, rng)}
    return [{"role": "assistant", "content": said, "tool_calls": [call]}, result]


def timed(function, *arguments):
    gc.collect()
    start = process_time()
    result = function(*arguments)
    return process_time() - start, result


def prepare_times(api, messages):
    """Median seconds for `prepare`, for the first `prepare` after a resume, and for `json.dumps`."""
    rng, agent = random.Random(0), {"todo": ""}
    prompt = Prompt(
        [
            Section("identity", filler(3740, rng), scope="global"),
            Section("rules", filler(4978, rng), scope="project"),
            Section("todo", lambda agent: agent["todo"], scope="turn"),
        ]
    )
    tools = TOOLS if api == "anthropic" else [{"type": "function", "function": tool} for tool in TOOLS]
    chat, history, rows = prompt.start(api=api, context=agent), [{"role": "user", "content": "Begin."}], []
    calls = messages // 2 + ROUNDS // 2
    for step in range(calls):
        history += exchange(api, step, rng)
        agent["todo"] = f"[x] item {step // 3}\n[ ] the next item"
        request = {"model": MODELS[api], "max_tokens": 1024, "tools": tools, "messages": history}
        if step < calls - ROUNDS:
            chat.prepare(request)
            continue
        cold, _ = timed(prompt.resume(chat.dump(), context=agent).prepare, request)
        warm, prepared = timed(chat.prepare, request)
        rows.append((warm, cold, timed(json.dumps, prepared)[0]))
    return [median(column) for column in zip(*rows, strict=True)]


def import_time(module):
    code = f"from time import process_time as now; start = now(); import {module}; print(now() - start)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))


def main() -> bool:
    gc.collect()
    gc.freeze()  # what other benchmarks imported is no part of a caller's heap
    holds = True
    print("api          messages  prepare  json.dumps  ratio (<= 1)  after resume (<= 4)")
    for api in MODELS:
        for messages in (200, 2000):
            warm, cold, dumps = prepare_times(api, messages)
            times = f"{warm * 1e3:6.2f}ms {dumps * 1e3:9.2f}ms"
            print(f"{api:12} {messages:8} {times} {warm / dumps:13.2f} {cold / dumps:20.2f}")
            holds &= warm <= dumps and cold <= 4 * dumps
    ours, theirs = import_time("warmprompt"), import_time("anthropic")
    print(f"import: {ours * 1e3:.0f} ms against anthropic's {theirs * 1e3:.0f} ms, ratio {ours / theirs:.3f} (< 0.1)")
    return holds and ours < theirs / 10


if __name__ == "__main__":
    parser_for(__doc__).parse_args()
    sys.exit(not main())
