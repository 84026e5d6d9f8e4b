import random

import pytest
from audit.audit_kit import RULES, TOOLS, audit, history, marked, request, timed
from support import assistant, prose, text, user

from warmprompt.audit import lineage
from warmprompt.report.audit_words import caveats
from warmprompt.tokens import estimate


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


def greeted(who, turn, system=RULES):
    messages = [user([text("Hi")]), assistant([text("How can I help?")]), *history(max(0, turn - 1), who)]
    return request(messages if turn else messages[:1], system)


def test_users_who_open_alike_are_counted_apart():
    found = audit(timed([greeted(who, turn) for turn in range(4) for who in range(12)], 5))
    assert (found.conversations, found.findings) == (12, [])


def test_users_who_open_alike_under_their_own_system_prompts_are_no_miss():
    calls = [greeted(who, turn, f"{RULES}\n# User\n{who}") for turn in range(3) for who in ("Ann", "Bob", "Cy")]
    found = audit(timed(calls), what_if=True)
    assert ([row.conversation for row in found.rows], found.misses) == ([1, 2, 3] * 3, 0)
    (finding,) = found.findings
    assert (finding.title, finding.requests) == ('The system prompt changed between conversations: "User"', [2, 3])
    # The rules are shared, so they are paid for once.
    assert found.what_if.costs["through warmprompt"].dollars < found.what_if.costs["as logged"].dollars


def test_a_first_request_that_is_only_repeated_is_one_conversation():
    changed = audit(timed([request(history(0), RULES + end) for end in ".!"]))
    assert ([row.cause for row in changed.rows], changed.conversations) == ([None, "system_changed"], 1)
    retried = audit(timed([request(history(turn)) for turn in (0, 0, 0, 1)]))
    assert (retried.conversations, retried.findings) == (1, [])


def test_refused_attempts_belong_to_the_conversation_that_they_began():
    records = timed([request(history(turn)) for turn in (0, 0, 0, 1)])
    records[0]["status"] = records[1]["status"] = 429
    assert [row.conversation for row in audit(records).rows] == [1, 1, 1, 1]


@pytest.mark.parametrize("is_marked", [True, False])
def test_questions_after_fixed_examples_are_no_edits(is_marked):
    *examples, last = history(5, "examples")[:-1]
    examples.append(marked(last) if is_marked else last)
    found = audit(timed([request([*examples, *history(turn, who)]) for turn in range(3) for who in "abc"]))
    expected = [] if is_marked else [("no_breakpoint", [2, 3])]
    assert [(finding.cause, finding.requests) for finding in found.findings] == expected


def test_a_conversation_that_began_before_the_log_is_not_taken_for_one_that_went_on():
    found = audit(timed([request(history(0)), request(history(1)), request(history(1, "older"))]))
    assert (found.conversations, found.findings) == (2, [])


def test_a_document_in_one_block_with_the_question():
    (finding,) = audit(timed([request([user([text(f"{prose(4000)} {ask}?")])]) for ask in ("Who", "Why")])).findings
    assert (finding.cause, finding.across_conversations) == ("no_breakpoint", True)
    assert finding.billed_again == pytest.approx(estimate(prose(4000), "claude"), abs=2)


@pytest.mark.parametrize(("system", "titles"), [("{1}\n{0}", 0), ("{0}\n{1}", 1)])
def test_an_automatic_cache_shares_a_system_prompt_up_to_its_first_difference(system, titles):
    calls = [{"model": "gpt-5", "instructions": system.format(f"09:0{n}", RULES), "input": f"{n}"} for n in range(2)]
    assert len(audit(timed(calls)).findings) == titles


@pytest.mark.parametrize("gap", [10, 86_400])
def test_a_request_logged_after_a_later_one_raced_with_nobody(gap):
    first, second = timed([request(history(0, who)) for who in "ab"], gap)
    assert audit([second, first]).findings == []


def test_a_log_that_runs_backwards_is_called_so():
    records = timed([request(history(turn)) for turn in range(5)])
    assert "newest first" in " ".join(caveats(audit(records[::-1])))
    assert "newest first" not in " ".join(caveats(audit(records)))
