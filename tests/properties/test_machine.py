"""Random conversations, with the invariants checked on every request.

Each is drawn from its own seed alone, so every run sees the same ones, whichever modules are loaded.
WARMPROMPT_SEEDS=100:400 runs those seeds on each target instead.
"""

import inspect
import os
from collections import Counter
from itertools import product
from random import Random

import pytest
from properties.dialects import Markers
from properties.machine import Conversations, Turn
from properties.targets import DIALECTS, TARGETS
from properties.world import SPECS, VERSIONS

CONVERSATIONS, STEPS = 24, 14  # for each API, and in each
RULES = [name for name in vars(Conversations) if not name.startswith("_") and name != "begin"]
OUTCOMES = ("text", "call", "parallel", "wide", "cancelled", "paused", "call and server", "only thinking", "compaction")
EVENTS = {
    *("parallel calls", "results with text", "image", "thinking", "string content", "block content", "prefill"),
    *("retry", "cancelled call", "side call", "rewind", "compaction", "edit in place", "model switch", "fork"),
    *("resume", "lost state", "tool change", "note", "delayed note", "rebuild", "thinking removed", "prefix kept"),
}
IMPOSSIBLE = {
    "anthropic": set(),
    "openai-chat": {"delayed note"},
    "openai-responses": {"delayed note", "prefill"},
    "bedrock": {"delayed note", "string content"},
    "gemini": {"delayed note", "string content", "prefill", "thinking removed"},
}


def one_of(*choices):
    return lambda random: random.choice(choices)


def any_turn(random):
    return Turn(
        [(random.randrange(len(SPECS) + 1), random.choice(VERSIONS)) for _ in range(random.randrange(4))],
        random.choice(("string", "blocks", "image", "unknown")),
        random.choice((None, "text", "same message", "prefill", "aside", "preview")),
        random.choice(OUTCOMES),
        thinks=random.random() < 0.6,
        record=random.random() < 0.6,
    )


#: How each parameter of a rule is drawn.
DRAWS = {
    "turn": any_turn,
    "specs": lambda random: random.sample(SPECS, random.choice((0, 1, 2, 4, 7, len(SPECS), len(SPECS)))),
    "versions": lambda random: random.choices(VERSIONS, k=len(SPECS)),
    "toggled": lambda random: random.choice((None, random.choice(SPECS))),
    "tools": lambda random: tuple(random.sample(("read", "write", "grep"), random.randrange(4))),
    "system": lambda random: random.choice((None, random.randrange(10))),
    "markers": lambda random: Markers(*random.choices((None, None, "5m", "1h"), k=4)),
    "ttl": one_of("auto", "auto", "5m", "1h"),
    "seconds": one_of(200, 400, 2000, 5000, 100_000),
    "kept": one_of(0, 1, 2, 3),
    **dict.fromkeys(("model", "place"), one_of(*range(12))),
    **dict.fromkeys(("shares_history", "keeps_tools", "keeps_first", "with_task"), one_of(False, True)),
}


def story(seed):
    """Steps from a few of the rules, so that each pair of them often meets."""
    random = Random(seed)
    rules = [*random.sample(RULES, random.randrange(3, len(RULES))), "go_on"]
    steps = []
    for rule in ("begin", *random.choices(rules, k=STEPS)):
        _, *parameters = inspect.signature(getattr(Conversations, rule)).parameters
        steps.append((rule, {name: DRAWS[name](random) for name in parameters}))
    return steps


def play(target, steps):
    machine = Conversations(TARGETS[target])
    for rule, arguments in steps:
        getattr(machine, rule)(**arguments)
    return machine.seen


def fails(target, steps):
    try:
        play(target, steps)
    except Exception:
        return True
    return False


def shortened(target, steps):
    for index in range(len(steps) - 1, 0, -1):
        if fails(target, fewer := steps[:index] + steps[index + 1 :]):
            steps = fewer
    return steps


def census(api):
    """Play an API's conversations, and count what happened in them."""
    targets, seen = [name for name, target in TARGETS.items() if target.api == api], Counter()
    seeds = range(-(-CONVERSATIONS // len(targets)))
    if chosen := os.environ.get("WARMPROMPT_SEEDS"):
        seeds = range(*map(int, chosen.split(":")))
    for target, seed in product(targets, seeds):
        steps = story(f"{target} {seed}")
        try:
            seen += play(target, steps)
        except Exception as error:
            error.add_note("\n".join([f"{target}, seed {seed}, also fails as:", *map(str, shortened(target, steps))]))
            raise
    return seen


@pytest.mark.parametrize("api", DIALECTS)
def test_every_request_keeps_the_invariants(api):
    assert EVENTS - census(api).keys() == IMPOSSIBLE[api]
