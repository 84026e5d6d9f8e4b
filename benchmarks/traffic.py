"""Calls to the Messages API with their system prompts as scoped sections: generated, or taken from a log."""

import random
from collections import defaultdict
from typing import NamedTuple

from warmprompt.assembly.split import pieces
from warmprompt.audit.auditor import Auditor
from warmprompt.audit.readers import read_log
from warmprompt.audit.requests import parse_entry

from .filler import TOOLS, filler


class Call(NamedTuple):
    conversation: int
    time: float
    request: dict  # without a system prompt or markers
    sections: dict  # (scope, name) -> text


def generated(model, conversations, calls):
    """Coding sessions in three projects. Every sixth call is the user's, after a pause with a median of 90 seconds."""
    rng, now = random.Random(1), 0.0
    identity, rules = filler(3740, rng), [filler(4978, rng) for _ in range(3)]
    for conversation in range(conversations):
        history, todo, git = [{"role": "user", "content": filler(60, rng)}], filler(60, rng), filler(160, rng)
        for step in range(rng.randint(*calls)):
            now += rng.lognormvariate(4.5, 1.3) if step % 6 == 0 else rng.uniform(3, 30)
            if rng.random() < 1 / 6:
                todo = filler(60, rng)
            if rng.random() < 1 / 10:
                git += f"\nM src/module_{step}.py"
            sections = {
                ("global", "identity"): identity,
                ("project", "rules"): rules[conversation % 3],
                ("turn", "todo"): todo,
                ("turn", "git"): git,
            }
            yield Call(conversation, now, {"model": model, "tools": TOOLS, "messages": list(history)}, sections)
            history += [
                {"role": "assistant", "content": filler(rng.randint(30, 300), rng)},
                {"role": "user", "content": filler(int(rng.lognormvariate(5.5, 1)) + 5, rng)},
            ]


def logged(paths):
    """A piece of the system prompt is global if it is the same in all calls, and project if in each conversation."""
    auditor, calls = Auditor(priced=False), []
    for item in (item for path in paths for item in read_log(path)):
        known = len(auditor.audit.rows)
        auditor.add(item)
        has_request = len(auditor.audit.rows) > known and auditor.audit.rows[-1].predicted is not None
        if has_request and (call := parse_entry(item)).api == "anthropic" and not item.prepared:
            system = pieces("\n\n".join(part["text"] for part in call.parts.system))
            request = _unmarked({key: value for key, value in call.body.items() if key != "system"})
            sections = {f"{number} {piece.title}": piece.text for number, piece in enumerate(system)}
            calls.append(Call(auditor.audit.rows[-1].conversation, item.time or 0.0, request, sections))
    names = list(dict.fromkeys(name for call in calls for name in call.sections))
    texts = defaultdict(set)
    for call in calls:
        for name in names:
            texts[name].add(call.sections.get(name))
            texts[name, call.conversation].add(call.sections.get(name))

    def key(name, conversation):
        scope = "global" if len(texts[name]) == 1 else "project" if len(texts[name, conversation]) == 1 else "turn"
        return scope, f"piece {names.index(name):03}"

    return [call._replace(sections={key(n, call.conversation): t for n, t in call.sections.items()}) for call in calls]


def _unmarked(value):
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [*map(_unmarked, value)] if isinstance(value, list) else value
