"""Random conversations under declared sections, with the invariants checked on every request."""

import pytest
from properties.dialects import Markers
from properties.machine import Conversations, Turn
from properties.stories import Stories, one_of
from properties.targets import DIALECTS
from properties.world import SPECS, VERSIONS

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
STORIES = Stories(Conversations, DRAWS, usual_rule="go_on", steps=14)


@pytest.mark.parametrize("api", DIALECTS)
def test_every_request_keeps_the_invariants(api):
    assert EVENTS - STORIES.census(api, 24).keys() == IMPOSSIBLE[api]


@pytest.mark.parametrize(("target", "seed"), [("chat-others", 2208), ("anthropic-mixed", 2235)])
def test_a_rewind_costs_neither_the_head_nor_the_last_marker(target, seed):
    assert STORIES.play(target, STORIES.story(f"{target} {seed}"))["rewind"]
