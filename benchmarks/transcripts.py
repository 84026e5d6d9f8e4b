"""The audit's time and memory on a coding agent's transcripts, against only parsing their JSON.

    python -m benchmarks.transcripts [--megabytes 400] [--growth 10] [--ccusage PATH] [--kvleak PATH]

Made-up Claude Code sessions, with sub-agents, resumed copies, pauses and compactions, are written to a temporary home
folder, which is the only one that any of the commands sees. Each runs with its default options and prints JSON.
"""

import json
import os
import random
import sys
import tempfile
import uuid
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from .arguments import parser_for
from .audit import START, run
from .filler import filler

MOST_MEGABYTES, MOST_RATIO = 150, 1
ROUNDS = 5
DAYS = 60
HEAD = 18_000  # tokens that all sessions share
WINDOW = 170_000
PROJECTS = ("shop", "billing", "infra", "docs", "mobile", "search", "etl", "admin", "website", "auth", "ml", "cli")
#: Source code has escapes, and now and then a character that makes a string slower to parse.
SOURCE = " → ".join(filler(4000, random.Random(part)).replace(" test ", ' "test" ') for part in range(10))
PARSE = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob('*.jsonl'):
    for line in open(path, 'rb'): json.loads(line)
"""


class Session:
    """Writes one conversation's lines, and counts what an audit should find in them."""

    def __init__(self, rng, truth, *, time, project, session, agent=None):
        self.rng, self.truth, self.time, self.lines = rng, truth, time, []
        self.fields = {"isSidechain": bool(agent), "userType": "external", "cwd": f"/home/ada/{project}"}
        self.fields |= {"sessionId": session, "version": "2.1.250", "gitBranch": "main"}
        self.fields |= {"agentId": agent} if agent else {}
        self.model = "claude-haiku-4-5" if agent else rng.choice(("claude-opus-4-8", "claude-sonnet-4-6"))
        self.parent, self.stored, self.called = None, HEAD, None

    def call(self):
        rng, diagnostics = self.rng, None
        is_human = self.called is None or (rng.random() < 0.15 and not self.fields["isSidechain"])
        self.time += rng.lognormvariate(4.5, 1.5) if is_human else rng.uniform(0.2, 8)
        read, written = self.stored, 200
        if self.stored > WINDOW:
            self.add("system", subtype="compact_boundary", parentUuid=None, logicalParentUuid=self.parent)
            read, written, self.stored = HEAD, 12_000, HEAD
        written += self.ask(is_human)
        if self.called and self.time - self.called > 300:
            read = HEAD
        elif self.called and rng.random() < 0.01:
            read, diagnostics = HEAD, rng.choice((None, {"cache_miss_reason": {"type": "tools_changed"}}))
        self.truth["misses"] += self.stored - read >= (1 if diagnostics else 1024)
        written += self.stored - read
        self.called, self.stored = self.time, read + written
        self.truth.update(requests=1, read=read, written=written)
        self.reply(read, written, diagnostics)

    def ask(self, is_human):
        words = self.text(200 if is_human else min(60_000, self.rng.lognormvariate(8, 1.1)))
        if is_human:
            self.add("user", message={"role": "user", "content": words})
        else:
            for event in ("PreToolUse", "PostToolUse", "PostToolUse", "PostToolUse"):
                self.add("progress", data={"type": "hook_progress", "hookEvent": event, "command": "make lint"})
            result = {"type": "tool_result", "tool_use_id": f"toolu_{self.id()}", "content": words}
            echo = {"type": "text", "file": {"filePath": "src/cart.py", "content": words, "startLine": 1}}
            self.add("user", message={"role": "user", "content": [result]}, toolUseResult=echo)
        return len(words) // 4

    def reply(self, read, written, diagnostics):
        split = {"ephemeral_5m_input_tokens": written, "ephemeral_1h_input_tokens": 0}
        usage = {"input_tokens": 3, "cache_creation_input_tokens": written, "cache_read_input_tokens": read}
        usage |= {"cache_creation": split, "output_tokens": 150, "service_tier": "standard"}
        usage["server_tool_use"] = {"web_search_requests": 0, "web_fetch_requests": 0}
        message = {"model": self.model, "id": f"msg_{self.id()}", "type": "message", "role": "assistant"}
        request = f"req_{self.id()}"
        blocks = [
            {"type": "thinking", "thinking": self.text(500), "signature": "s" * 600},
            {"type": "text", "text": self.text(200)},
            {"type": "tool_use", "id": f"toolu_{self.id()}", "name": "Edit", "input": {"new_string": self.text(600)}},
        ]
        for block in blocks[self.rng.randrange(3) :]:
            self.time += self.rng.uniform(0.5, 4)
            body = {"content": [block], "stop_reason": "tool_use", "usage": usage, "diagnostics": diagnostics}
            self.add("assistant", message=message | body, requestId=request)

    def add(self, kind, **fields):
        stamp = datetime.fromtimestamp(self.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        line = {"parentUuid": self.parent, **self.fields, "type": kind, **fields, "uuid": self.id(), "timestamp": stamp}
        self.lines.append(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n")
        self.parent = line["uuid"]

    def text(self, size):
        start = self.rng.randrange(len(SOURCE) - int(size))
        return SOURCE[start : start + int(size)]

    def id(self):
        return str(uuid.UUID(int=self.rng.getrandbits(128), version=4))

    def save(self, path, calls):
        for _ in range(calls):
            self.call()
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.write_bytes("".join(self.lines).encode())


def write(home, megabytes, seed=0):
    """Write sessions up to that size, and return the totals that they hold."""
    rng, truth, size = random.Random(seed), Counter(), 0
    while size < megabytes * 1e6:
        project, name = rng.choices(PROJECTS, range(len(PROJECTS), 0, -1))[0], str(uuid.UUID(int=rng.getrandbits(128)))
        folder = home / ".claude" / "projects" / f"-home-ada-{project}"
        about = {"time": START + rng.uniform(0, DAYS * 86_400), "project": project, "session": name}
        session = Session(rng, truth, **about)
        size += session.save(folder / f"{name}.jsonl", 1 + int(rng.expovariate(1 / 45)))
        for agent in map(str, range(rng.choice((0, 0, 1, 3)))):
            path = folder / name / "subagents" / f"agent-{agent}.jsonl"
            size += Session(rng, truth, **about, agent=agent).save(path, rng.randint(3, 25))
        if rng.random() < 0.05:  # resumed into a file that repeats the old one
            session.fields["sessionId"] = session.id()
            size += session.save(folder / f"{session.fields['sessionId']}.jsonl", 10)
    return truth


def measure(home, commands, rounds):
    """Return each command's median CPU seconds and peak megabytes. They take turns, so all meet the same load."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPYCACHEPREFIX": str(home / "bytecode")}
    results = {name: [] for name in commands}
    for _ in range(rounds + 1):  # the first fills the caches
        for name, command in commands.items():
            results[name].append(run(*command, output=home / f"{name}.out", environment=environment))
    return {name: tuple(map(median, zip(*runs[1:], strict=True))) for name, runs in results.items()}


def report(megabytes, peers, rounds):
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        truth = write(home, megabytes)
        commands = {
            "json.loads": [sys.executable, "-c", PARSE, home / ".claude"],
            "warmprompt": [sys.executable, "-m", "warmprompt", "audit", "--json"],
        }
        results = measure(home, commands | peers, rounds)
        found = json.loads((home / "warmprompt.out").read_bytes())["totals"]
    is_right = all(found[name] == count for name, count in truth.items())
    print(f"\n{megabytes} MB, {truth['requests']:,} calls, {truth['misses']:,} misses: ", end="")
    print("the audit's totals are right" if is_right else f"the audit found {found}")
    for name, (seconds, memory) in results.items():
        print(f"{name:12}{seconds:7.2f} s{seconds / results['json.loads'][0]:7.2f} times{memory:6.0f} MB", flush=True)
    seconds, memory = results["warmprompt"]
    return seconds / results["json.loads"][0], memory, is_right


def main(megabytes=400, growth=10, ccusage=None, kvleak=None):
    peers = {}
    if ccusage:
        peers["ccusage"] = [ccusage, "claude", "daily", "--json", "--offline"]
    if kvleak:
        peers["kvleak"] = [kvleak, "audit", "--json"]
    print(f"Targets: {MOST_RATIO} times json.loads, under {MOST_MEGABYTES} MB, and no higher a ratio on more")
    ratio, memory, is_right = report(megabytes, peers, ROUNDS)
    holds = is_right and ratio <= MOST_RATIO and memory < MOST_MEGABYTES
    if growth > 1:
        larger_ratio, _, is_right = report(megabytes * growth, {}, rounds=1)
        holds = holds and is_right and larger_ratio <= ratio * 1.1
    return holds


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--megabytes", type=int, default=400)
    parser.add_argument("--growth", type=int, default=10, help="how many times as much to audit as well")
    parser.add_argument("--ccusage", metavar="PATH", help="the ccusage command, to compare with")
    parser.add_argument("--kvleak", metavar="PATH", help="the kvleak command, to compare with")
    sys.exit(not main(**vars(parser.parse_args())))
