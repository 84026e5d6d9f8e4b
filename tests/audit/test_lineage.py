import random

import pytest
from audit.audit_kit import RULES, TOOLS, audit, history, request, timed
from support import assistant, prose, text, user

from warmprompt.audit import lineage


@pytest.mark.parametrize("seed", range(3))
def test_interleaved_conversations_are_told_apart(seed):
    order = [*range(12)] * 5
    random.Random(seed).shuffle(order)
    found = audit(timed([request(history(order[:at].count(who), who)) for at, who in enumerate(order)], 2))
    assert found.findings == []
    assert len({*zip(order, (row.conversation for row in found.rows), strict=True)}) == found.conversations == 12


def test_a_miss_is_found_in_its_own_conversation():
    turns = [(turn, who) for turn in range(4) for who in range(12)]
    found = audit([request(history(turn, who), RULES + "!" * (who == 5 and turn >= 2)) for turn, who in turns])
    assert [(row.number, row.follows, row.cause) for row in found.rows if row.cause] == [(30, 18, "system_changed")]


def test_sub_agents_and_side_calls_are_no_misses():
    helper = {"system": prose(1500, "helper"), "tools": TOOLS[:1], "model": "claude-sonnet-4-5"}
    main = [request(history(turn)) for turn in range(4)]
    sub_agent = [request(history(turn, "sub"), **helper) for turn in range(3)]
    title = {"model": "claude-haiku-4-5", "system": "Give a title.", "messages": history(0)}
    summary = request([*history(2), assistant([text("Done.")]), user([text("Summarise.")])])
    found = audit(timed([main[0], title, main[1], *sub_agent, main[2], summary, main[3]]))
    assert found.findings == []
    assert [row.conversation for row in found.rows] == [1, 2, 1, 3, 3, 3, 1, 1, 1]


def test_two_users_who_open_alike_are_no_miss():
    def chat(who, turn):
        return request([user([text("Hi")]), *history(turn, who)[1:]])

    assert audit(timed([chat(who, turn) for turn in range(4) for who in "ab"])).findings == []


def test_a_timestamp_that_keeps_conversations_from_sharing():
    found = audit(timed([request(history(0, who), f"Started at 09:0{who}.\n{RULES}") for who in range(3)]))
    (finding,) = found.findings
    assert finding.title == "A timestamp changed between conversations: system prompt"
    assert (finding.requests, found.misses) == ([2, 3], 0)


def test_conversations_dropped_from_memory_are_counted(monkeypatch):
    monkeypatch.setattr(lineage, "_MOST_TOKENS", 10_000)
    found = audit([request(history(turn, who)) for turn in (1, 2) for who in range(6)])
    assert found.forgotten >= 6
    assert found.findings == []
