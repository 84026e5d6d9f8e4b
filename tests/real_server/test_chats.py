"""Chats whose system prompt changes on every call, by llama-server's own counters."""

import pytest

from benchmarks import server_chats
from benchmarks.server_chats import AS_WRITTEN, WITH_ID, WITHOUT_ID

pytestmark = pytest.mark.engine


@pytest.mark.parametrize(("application", "most"), [("retrieval", 0.85), ("clock", 0.45)])
def test_wrap_has_fewer_tokens_evaluated_and_sends_about_as_many(server, application, most):
    [written] = server_chats.run(server, application, AS_WRITTEN, chats=1, turns=10)
    for way in (WITH_ID, WITHOUT_ID):
        [wrapped] = server_chats.run(server, application, way, chats=1, turns=10)
        assert wrapped.evaluated < most * written.evaluated
        assert written.sent <= wrapped.sent < 1.1 * written.sent  # no text is lost, and none piles up
