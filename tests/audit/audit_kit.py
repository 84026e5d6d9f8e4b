"""Builders of logs, and the audit of one."""

import json

from support import SONNET, assistant, marker, prose, text, tool, user

from warmprompt.audit.auditor import Auditor
from warmprompt.audit.readers import entry_of

RULES = f"You are an agent.\n\n# Rules\n{prose(3000, 1)}"
TOOLS = [tool("read"), tool("edit"), tool("test")]
START = 1_796_000_000


def history(turns, seed=0):
    """The messages of a conversation's request number `turns`, counted from 0."""
    messages = [user([text(f"Task {seed}. {prose(200, seed)}")])]
    for turn in range(turns):
        messages += [assistant([text(prose(100, f"a{seed} {turn}"))]), user([text(prose(400, f"u{seed} {turn}"))])]
    return messages


def marked(message, ttl=None):
    *parts, last = message["content"]
    return message | {"content": [*parts, last | marker(ttl)]}


def request(messages, system=RULES, ttl=None, **more):
    """An Anthropic request with markers after the system prompt and on the last block."""
    return {
        "model": SONNET,
        "max_tokens": 64,
        "tools": TOOLS,
        "system": [text(system, **marker(ttl))],
        "messages": [*messages[:-1], marked(messages[-1], ttl)],
        **more,
    }


def timed(requests, gap=30):
    return [{"time": START + gap * index, "request": body} for index, body in enumerate(requests)]


def usage(read, written, uncached=3):
    return {"cache_read_input_tokens": read, "cache_creation_input_tokens": written, "input_tokens": uncached}


def lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def audit(records, *, what_if=False):
    auditor = Auditor(what_if=what_if)
    for line, record in enumerate(records, 1):
        auditor.add(entry_of("log", line, json.loads(json.dumps(record))))
    result = auditor.finish()
    assert result.skipped == []
    return result


def causes(records):
    return [row.cause for row in audit(records).rows]


def only_miss(records):
    """The one finding of a log, and its first miss."""
    (finding,) = audit(records).findings
    return finding, finding.examples[0][1]
