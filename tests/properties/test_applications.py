"""Random applications that write their own prompt, with the invariants checked on every wrapped call."""

import pytest
from properties.application import Application, Ways
from properties.dialects import Markers
from properties.stories import Stories, one_of
from properties.targets import DIALECTS

EVENTS = {
    *("retrieval", "pruning", "sliding", "hand-off", "side call", "refusal", "typed tag", "note"),
    *("mode switch", "restart", "lost state"),
}
MARKERS = (Markers(), Markers(system="5m"), Markers(system="5m", tail="5m"), Markers(system="1h", tail="1h"))


def any_ways(random):
    *traits, _, _, _ = Ways._fields
    return Ways(
        **{name: random.random() < 0.3 for name in traits},
        ids=random.choice(("own", "own", "shared", "none")),
        is_shared_store=random.random() < 0.3,
        markers=random.choice(MARKERS),
    )


DRAWS = {
    "ways": any_ways,
    "model": one_of(*range(12)),
    "thinks": one_of(False, True),
    "calls": one_of(0, 0, 1),
    "seconds": one_of(200, 400, 2000, 5000),
    "mode": one_of("on", "on", "shadow", "off"),
}
STORIES = Stories(Application, DRAWS, usual_rule="ask", steps=24)


@pytest.mark.parametrize("api", DIALECTS)
def test_every_wrapped_call_keeps_the_invariants(api):
    assert STORIES.census(api, 24).keys() >= EVENTS
