"""Modelled input cost under one string, two zones, three zones and warmprompt.

python -m benchmarks.costs [LOG...]

Without a log, the conversations are generated. Of a log, the Messages requests not yet prepared by warmprompt count.
"""

import logging
import random
import sys
from collections import defaultdict, deque
from functools import cache

from warmprompt import LogError, Prompt, Section
from warmprompt.audit.entries import LogEntry
from warmprompt.audit.requests import RequestReader, parse_entry
from warmprompt.audit.serving import Moment, Server
from warmprompt.cache.blocks import Chain, TokenCounter

from .arguments import parser_for
from .filler import count, filler
from .traffic import Call, generated, logged

MARKER = {"cache_control": {"type": "ephemeral"}}
SONNET = "claude-sonnet-4-6"


class Zoned:
    """A system prompt that is rebuilt for each call, with a marker after each zone and one at the end."""

    def __init__(self, *zones):
        self.zones = zones

    def requests(self, call):
        texts = (
            "\n\n".join(text for (scope, _), text in call.sections.items() if scope in zone) for zone in self.zones
        )
        system = [{"type": "text", "text": text, **MARKER} for text in texts if text]
        yield call.time, {**call.request, "system": system, **MARKER}


class Warm:
    def __init__(self, calls, keepalive=False):
        self.keepalive, self.chats, self.sections = keepalive, {}, {}
        self.prompt = cache(lambda keys: Prompt(map(self.section, keys)))  # conversations share it, and so its habits
        self.keys = defaultdict(dict)
        for call in calls:
            self.keys[call.conversation] |= dict.fromkeys(call.sections)

    def requests(self, call):
        self.sections = call.sections
        if call.conversation not in self.chats:
            prompt = self.prompt(tuple(self.keys[call.conversation]))
            self.chats[call.conversation] = prompt.start(api="anthropic", keepalive=self.keepalive)
        chat = self.chats[call.conversation]
        yield call.time, chat.prepare(call.request, now=call.time)
        yield from chat.keepalives()

    def section(self, key):
        return Section(key[1], lambda: self.sections.get(key), scope=key[0])


def layouts(calls):
    return {
        "one string": Zoned(("global", "project", "turn")),
        "two zones": Zoned(("global",), ("project", "turn")),
        "three zones": Zoned(("global",), ("project",), ("turn",)),
        "warmprompt": Warm(calls),
        "with keep-alives": Warm(calls, keepalive=True),
    }


def bills(layout, calls, tokenizer=None):
    """The usage and profile of each request. A ping is sent unless its conversation's next call comes first."""
    times, sent = defaultdict(deque), []
    for call in calls:
        times[call.conversation].append(call.time)
    for call in calls:
        later = times[call.conversation]
        later.popleft()
        first, *pings = layout.requests(call)
        sent += [first, *(ping for ping in pings if not later or ping.due < later[0])]
    reader, server = RequestReader(), Server()
    for time, request in sorted(sent, key=lambda pair: pair[0]):
        call = reader.read(parse_entry(LogEntry(file="benchmark", line=0, request=request, api="anthropic")))
        if tokenizer:
            call.chain = Chain(call.chain.blocks, TextOnly(tokenizer=tokenizer))
        yield server.serve(call, None, Moment(time, time)).usage(1.0), call.profile


class TextOnly(TokenCounter):
    """No framing tokens, as in a worked example."""

    def block(self, block, before):
        return 0 if block.role == "settings" else self.text(block.text)


def compare(title, calls):
    costs = {
        name: sum(usage.base_tokens(profile) for usage, profile in bills(layout, calls))
        for name, layout in layouts(calls).items()
    }
    print(f"\n{title}: {len(calls)} calls")
    for name, cost in costs.items():
        print(f"  {name:17} {cost:13,.0f} base tokens {cost / costs['warmprompt']:6.2f}")
    return costs["warmprompt"] < min(costs["one string"], costs["two zones"], costs["three zones"])


def todo_change(earlier):
    """3,740 global, 4,978 project and 224 volatile tokens, 11 of them a todo that changes after `earlier` calls."""
    rng = random.Random(2)
    sections = {("global", "identity"): filler(3740, rng), ("project", "rules"): filler(4977, rng)}
    sections |= {("turn", "git"): filler(213, rng)[2:], ("turn", "todo"): filler(11, rng)}
    history, calls = [{"role": "user", "content": filler(100, rng)}], []
    for step in range(earlier + 1):
        calls.append(Call(0, step, {"model": SONNET, "messages": list(history)}, sections))
        history += [{"role": role, "content": filler(100, rng)} for role in ("assistant", "user")]
    changed = [*calls[:-1], calls[-1]._replace(sections=sections | {("turn", "todo"): filler(11, rng)})]
    print(f"\nAn 11-token change after {earlier} call(s): tokens billed anew beyond the turn's own, and the")
    print("base tokens that the system prompt and its note cost on that call")
    anew = {}
    for name in list(layouts(calls))[:4]:
        (same, _), (usage, profile) = ([*bills(layouts(each)[name], each, count)][-1] for each in (calls, changed))
        anew[name] = usage.written - same.written
        messages = sum(count(message["content"]) for message in calls[-1].request["messages"])
        read = min(usage.read, same.total - messages)
        print(f"  {name:17} {anew[name]:7,} {read * profile.read_price + (usage.total - messages - read) * 1.25:9,.0f}")
    return anew["warmprompt"] <= 60


def main(logs=()) -> bool:
    logging.getLogger("warmprompt").setLevel(logging.ERROR)
    print("All costs are modelled. The last column is the cost as a multiple of warmprompt's.")
    if logs:
        calls = logged(logs)
        if not calls:
            raise LogError("These logs hold no Messages request that warmprompt has not prepared already.")
        compare("Your log", calls)
        return True
    results = [
        compare(f"{title}, {model}", list(generated(model, conversations, calls)))
        for model in (SONNET, "claude-opus-5-5")
        for title, conversations, calls in (("Long sessions", 10, (40, 120)), ("Short sessions", 60, (2, 15)))
    ]
    return all([*results, todo_change(1), todo_change(100)])


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("logs", nargs="*", metavar="LOG")
    try:
        sys.exit(not main(parser.parse_args().logs))
    except LogError as error:
        sys.exit(f"error: {error}")
