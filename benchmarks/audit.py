"""The audit's time and memory on large logs, against only parsing their JSON.

    python -m benchmarks.audit [--megabytes 1000] [--peer PATH_TO_PROMPTCACHELINT]

Logs are written to a temporary folder. Each run is a process of its own, measured by its CPU time and peak memory,
which needs a POSIX system.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path
from statistics import mean

from .arguments import parser_for
from .filler import TOOLS, filler

MOST_MEGABYTES, MOST_RATIO, MOST_GROWTH = 300, 5, 5
MOST_TINY_RATIO = 8  # every request has a fixed cost
#: Turns in a conversation, and turns between changes of its system prompt.
SHAPES = {"100 turns": (100, 10), "100 turns, all misses": (100, 1), "5 turns": (5, 10)}
SIDE_BY_SIDE = 8  # conversations
START = 1_796_000_000
MARKER = {"cache_control": {"type": "ephemeral"}}
RULES = filler(4000, random.Random(0))
PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def request(messages, system=RULES, tools=TOOLS, **more):
    *older, last = messages
    newest = last | {"content": [*last["content"][:-1], last["content"][-1] | MARKER]}
    head = {"model": "claude-sonnet-4-6", "max_tokens": 1024, "tools": tools, "system": [text(system) | MARKER]}
    return head | {"messages": [*older, newest]} | more


def text(words):
    return {"type": "text", "text": words}


def histories(name):
    """A coding agent's history, a tool call longer each time."""
    rng = random.Random(name)
    messages = [{"role": "user", "content": [text(f"Task {name}. {filler(50, rng)}")]}]
    for turn in count():
        yield messages
        use = {"type": "tool_use", "id": f"call_{name}_{turn}", "name": "tool_0", "input": {"path": f"src/{turn}.py"}}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": filler(rng.randint(50, 1000), rng)}
        reply = {"role": "assistant", "content": [text(filler(60, rng)), use]}
        messages = [*messages, reply, {"role": "user", "content": [result]}]


def traffic(turns, period):
    """Interleaved conversations without end, as requests with their usage. The todo list changes once a period."""
    for first in count(0, SIDE_BY_SIDE):
        sizes = {histories(name): 0 for name in range(first, first + SIDE_BY_SIDE)}
        for turn in range(turns):
            for talk, stored in sizes.items():
                body = request(next(talk), f"{RULES}\n# Todo\nitem {turn // period}")
                read, sizes[talk] = stored * bool(turn % period), len(json.dumps(body)) // 4
                yield body, read, sizes[talk] - read


def questions():
    """Requests of 2 KB, each a conversation of its own."""
    for name in count():
        yield request(next(histories(name)), RULES[:1500], []), 0, 450


def short_chats():
    """Requests of 2 KB in conversations of three, which must be laid out to be told apart."""
    for name in count():
        rng, messages = random.Random(name), []
        for turn in range(3):
            messages.append({"role": "user", "content": [text(filler(20, rng))]})
            yield request(messages, RULES[:1500], []), 0, 450 + 40 * turn
            messages.append({"role": "assistant", "content": [text(filler(20, rng))]})


def ours(time, body, read=None, written=None):
    usage = {"input_tokens": 3, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"time": time, "request": body, "usage": usage if written else None}


def peers(time, body, read=None, written=None):
    usage = {"input_tokens": 3, "cache_read": read, "cache_write": written}
    return {
        "provider": "anthropic",
        "at": time,
        "model": body["model"],
        "body": body,
        "usage": usage if written else None,
    }


def write(path, calls, record=ours, megabytes=float("inf")):
    with path.open("w", encoding="ascii") as log:
        size = 0
        for number, call in enumerate(calls, 1):
            size += log.write(json.dumps(record(START + 2 * number, *call)) + "\n")
            if size >= megabytes * 1e6:
                break
    return number


def run(*command, output, environment=None):
    """CPU seconds and peak megabytes."""
    with output.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, env=environment)
        _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return used.ru_utime + used.ru_stime, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def audit(log, output, *options):
    return run(sys.executable, "-m", "warmprompt", "audit", log, "--json", *options, output=output)


def measure(folder, shape, calls, megabytes, most_ratio=MOST_RATIO):
    log, output = folder / "log.jsonl", folder / "output"
    requests = write(log, calls, megabytes=megabytes)
    # A shared machine's speed drifts, so the parsing is repeated for as long as the audit runs.
    with ThreadPoolExecutor() as pool:
        auditing, parsings = pool.submit(audit, log, output, "--no-what-if"), []
        while not (parsings and auditing.done()):
            parsings.append(run(sys.executable, "-c", PARSE, log, output=folder / "nothing")[0])
    (seconds, memory), parsing = auditing.result(), mean(parsings)
    times = f"{parsing:6.1f} s {seconds:6.1f} s {seconds / parsing:6.1f}"
    print(f"{shape:22} {megabytes:5} {requests:9} {times} {memory:5.0f} MB", flush=True)
    return seconds, seconds <= most_ratio * parsing and memory < MOST_MEGABYTES


def faults():
    """Two requests each. Unless they are called healthy, the second misses the cache."""
    first, second = islice(histories(0), 2, 4)
    reminded = [*first[:-1], {"role": "user", "content": [*first[-1]["content"], text("<reminder>Test.</reminder>")]}]
    after_marker = request(first)
    after_marker["messages"][-1]["content"].append(text("<reminder>Test.</reminder>"))
    shortened = [
        *second[:2],
        {"role": "user", "content": [second[2]["content"][0] | {"content": "[cut]"}]},
        *second[3:],
    ]
    wide = [*second[:-1], {"role": "user", "content": [*second[-1]["content"], *map(text, map(str, range(25)))]}]
    plain = request(first)
    return {
        "healthy: appended": (plain, request(second)),
        "healthy: text dropped after the marker": (after_marker, request(second)),
        "healthy: a fixed date": [request(each, f"{RULES} 2026-12-01T09:00") for each in (first, second)],
        "timestamp": (request(first, f"{RULES} 2026-12-01T09:00"), request(second, f"{RULES} 2026-12-01T09:01")),
        "reordered tools": (plain, request(second, tools=TOOLS[::-1])),
        "reordered keys": (plain, request(second, tools=[dict(reversed(tool.items())) for tool in TOOLS])),
        "reminder not replayed": (request(reminded), request(second)),
        "shortened result": (plain, request(shortened)),
        "tool_choice": (plain, request(second, tool_choice={"type": "any"})),
        "beyond the lookback": (plain, request(wide)),
    }


def compare(folder, peer, megabytes):
    log, theirs, output = folder / "log.jsonl", folder / "peer.jsonl", folder / "output"

    def codes():
        sessions = json.loads(output.read_bytes())["sessions"]
        return [finding["code"] for session in sessions for each in session["requests"] for finding in each["findings"]]

    write(log, traffic(*SHAPES["100 turns"]), megabytes=megabytes)
    write(theirs, traffic(*SHAPES["100 turns"]), peers, megabytes)
    print(f"\n{megabytes} MB")
    for name, options in [("audit", ["--no-what-if"]), ("audit with replays", [])]:
        seconds, memory = audit(log, output, *options)
        print(
            f"{name:20}{seconds:6.1f} s {memory:6.0f} MB  {json.loads(output.read_bytes())['totals']['misses']} misses"
        )
    seconds, memory = run(peer, "report", theirs, "--json", output=output)
    print(f"{'promptcachelint':20}{seconds:6.1f} s {memory:6.0f} MB  {codes().count('CL001')} broken prefixes\n")
    for name, requests in faults().items():
        write(log, zip(requests))
        audit(log, output, "--no-what-if")
        titles = [finding["title"] for finding in json.loads(output.read_bytes())["findings"]]
        write(theirs, zip(requests), peers)
        run(peer, "report", theirs, "--json", output=output)
        print(f"{name:40}{' '.join(sorted(set(codes()))) or '-':20}{'; '.join(titles) or '-'}")


def main(megabytes: int = 1000, peer: str | None = None) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"{'log':26}MB  requests  parsing    audit  ratio   memory (targets: {MOST_RATIO}, {MOST_MEGABYTES} MB)")
        quarter, _ = measure(folder, "100 turns", traffic(*SHAPES["100 turns"]), megabytes // 4)
        results = {shape: measure(folder, shape, traffic(*SHAPES[shape]), megabytes) for shape in SHAPES}
        tiny = f"1 turn (target {MOST_TINY_RATIO})"
        results[tiny] = measure(folder, tiny, questions(), megabytes // 10, MOST_TINY_RATIO)
        measure(folder, "3 short turns", short_chats(), megabytes // 20)  # no target
        growth = results["100 turns"][0] / quarter
        print(f"Four times the log takes {growth:.1f} times as long (target: {MOST_GROWTH})")
        if peer:
            compare(folder, peer, megabytes // 4)
    return growth <= MOST_GROWTH and all(holds for _, holds in results.values())


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--peer", help="the promptcachelint command, to compare with")
    sys.exit(not main(**vars(parser.parse_args())))
