"""Advice is given only where a replay shows a saving, and costs are found that are no miss."""

import pytest
from audit.audit_kit import RULES, START, audit, history, marked, only_miss, request, timed, usage
from audit.transcript_kit import Call, audited, claude_code, pi
from support import SONNET, assistant, marker, prose, text, user

from warmprompt.audit import variants


def replayed(records):
    return audit(records, what_if=True)


def unmarked(messages, system=RULES):
    return {"model": SONNET, "system": system, "messages": messages}


def saving(found, variant):
    costs = found.what_if.costs
    return costs[variants.AS_LOGGED].dollars - costs[variant].dollars


def test_the_last_block_is_advised_where_the_history_grows():
    found = replayed(timed([unmarked(history(turn)) for turn in range(8)]))
    (finding,) = found.findings
    assert "Mark the system prompt, the last block" in finding.fix
    assert finding.saving.dollars == pytest.approx(saving(found, variants.MARK_LAST))
    assert finding.saving.in_words() in finding.fix
    followed = audit(timed([request(history(turn), tools=[]) for turn in range(8)]))
    assert found.cost.dollars - followed.cost.dollars == pytest.approx(finding.saving.dollars)


def test_the_last_block_is_not_advised_where_the_tail_never_comes_back():
    def with_files(turn):
        return unmarked([*history(turn)[:-1], user([text(prose(5000, f"files {turn}"))])])

    fixes = " ".join(finding.fix for finding in replayed(timed([*map(with_files, range(1, 9))])).findings)
    assert "the system prompt, the last block" not in fixes
    assert "Mark " in fixes


def test_no_marker_is_advised_behind_a_clock():
    (finding,) = replayed(timed([unmarked(history(n), f"It is 09:0{n}.\n{RULES}") for n in range(6)])).findings
    assert finding.title.startswith("A timestamp changed, ahead of repeated text")
    assert "Mark " not in finding.fix


@pytest.mark.parametrize("turns", [2, 12])
def test_wrap_is_advised_just_where_the_replay_shows_a_saving(turns):
    found = replayed(timed([request(history(turn), f"{RULES}\n# Todo\nitem {turn}") for turn in range(turns)]))
    pays = saving(found, variants.WARMPROMPT) >= variants.LEAST_SAVING * found.cost.dollars
    assert ("wrap" in found.findings[0].fix) == pays


def test_without_replays_nothing_is_advised_that_needs_one():
    (finding,) = audit(timed([unmarked(history(turn)) for turn in range(4)])).findings
    assert (finding.saving, "Mark " in finding.fix, "wrap" in finding.fix) == (None, False, False)


@pytest.mark.parametrize(("gap", "is_advised"), [(900, True), (9000, False)])
def test_a_longer_lifetime_is_advised_only_if_it_outlasts_the_pauses(gap, is_advised):
    finding = replayed(timed([request(history(turn)) for turn in range(6)], gap)).findings[0]
    assert (finding.cause, "the lifetime 1h" in finding.fix) == ("expired", is_advised)


def test_an_agents_user_is_told_of_its_setting_and_never_of_markers(tmp_path):
    calls = [Call(900 * n, 0, 9000 + 100 * n, 0) for n in range(4)]
    found = audited(tmp_path, claude_code(calls))
    (finding,) = found.findings
    written, read = 9000 + 3 * 100, 9000 + 9100 + 9200
    assert found.what_if.costs["every marker 1h"].dollars == pytest.approx((written * 6 + read * 0.3) / 1e6)
    assert finding.saving.dollars == pytest.approx(saving(found, "every marker 1h"))
    assert '"promptCacheTtl"' in finding.fix
    assert not any(word in finding.fix for word in ("marker", "wrap", "subagent"))
    assert list(found.what_if.costs) == ["as logged", "every marker 5m", "every marker 1h"]
    assert "PI_CACHE_RETENTION" in audited(tmp_path, pi(calls)).findings[0].fix


def test_one_pause_in_a_busy_session_does_not_pay_for_the_long_lifetime(tmp_path):
    busy = [Call(900 + 10 * n, 5000 * n, 5000) for n in range(1, 9)]
    (finding,) = audited(tmp_path, claude_code([Call(0, 0, 4000), Call(900, 0, 5000), *busy])).findings
    assert (finding.saving, "no other lifetime is clearly cheaper" in finding.fix) == (None, True)


def test_the_short_lifetime_would_have_lost_what_the_long_one_kept(tmp_path):
    found = audited(tmp_path, claude_code([Call(0, 2000, 7000, 0), Call(900, 9000, 100, 0)], hourly=True))
    assert found.what_if.costs["every marker 5m"].dollars == pytest.approx((4000 * 0.3 + 14_100 * 3.75) / 1e6)


@pytest.mark.parametrize("what_if", [True, False])
def test_writes_that_nothing_reads(what_if):
    found = audit(timed([request([user([text(prose(4000, who))])]) for who in range(5)]), what_if=what_if)
    (finding,) = found.findings
    assert (finding.cause, finding.requests, found.misses) == ("unread_writes", [1, 2, 3, 4, 5], 0)
    unread = 5 * found.rows[1].billed.written
    assert finding.cost.dollars == pytest.approx(unread * (3.75 - 3) / 1e6, rel=0.02)
    assert ("Mark only the end of the system prompt" in finding.fix) == what_if


def test_a_shared_prompt_that_expires_before_anyone_reads_it():
    records = timed([unmarked([user([text(f"Why {who}?")])], [text(RULES, **marker())]) for who in range(6)], 900)
    (finding,) = replayed(records).findings
    assert (finding.cause, "the lifetime 1h" in finding.fix) == ("unread_writes", True)


@pytest.mark.parametrize("gap", [2, 30])
def test_a_shared_prompt_that_the_provider_never_reads(gap):
    def record(who):
        counts = {"input_tokens": 3000, "input_tokens_details": {"cached_tokens": 0}}
        return {
            "time": START + gap * who,
            "request": {"model": "gpt-5", "instructions": RULES, "input": f"{who}?"},
            "usage": counts,
        }

    finding, _ = only_miss([*map(record, range(3))])
    assert (finding.title, finding.requests) == ("A prompt that conversations share was not read", [2, 3])
    assert finding.across_conversations


def test_history_behind_the_last_marker_and_a_clock():
    system = [[text(RULES, **marker()), text(f"It is 09:0{turn}.")] for turn in range(7)]
    finding, miss = only_miss(timed([unmarked(history(turn), system[turn]) for turn in range(7)]))
    assert (finding.cause, miss.difference.pattern) == ("no_breakpoint", "timestamp")
    assert finding.billed_again > 5000


def summarised(turn, kept_from, summary="So far: the beds are dug."):
    return request([user([text(summary)]), *history(turn)[2 * kept_from - 1 :]])


def test_a_summary_in_place_of_old_turns_is_a_cost_and_no_miss():
    found = audit(timed([*(request(history(turn)) for turn in range(7)), summarised(7, 4), summarised(8, 4)]))
    assert (found.findings, found.compactions, found.conversations) == ([], 1, 1)
    assert found.compaction_cost.dollars > 0


def test_a_summary_that_is_rewritten_for_every_request_is_an_edit():
    rolling = [summarised(turn, turn - 3, f"Summary {turn}") for turn in range(7, 11)]
    found = audit(timed([request(history(6)), *rolling]))
    assert (found.compactions, found.misses) == (1, 3)


def test_the_call_that_asks_for_the_summary_belongs_to_the_compaction():
    asking = request([*history(3), assistant([text("Done.")]), user([text("Go.")])], "Summarise this chat.", tools=[])
    found = audit(timed([request(history(2)), request(history(3)), asking]))
    assert (found.findings, found.compactions) == ([], 1)


def test_markers_that_a_gateway_strips():
    records = [
        each | {"usage": usage(0, 0, 3500 + 500 * n)}
        for n, each in enumerate(timed([request(history(n)) for n in range(3)]))
    ]
    finding, _ = only_miss(records)
    assert (finding.title, finding.requests) == ("The cache markers had no effect", [2, 3])


@pytest.mark.parametrize(("host", "is_ignored"), [("openrouter.ai", True), ("litellm.example", False)])
def test_a_marker_on_a_message_counts_only_where_the_gateway_takes_it(host, is_ignored):
    def record(turn):
        *older, last = history(turn)
        body = {
            "model": "anthropic/claude-sonnet-4.6",
            "messages": [{"role": "system", "content": RULES}, *older, last | marker()],
        }
        return {"url": f"https://{host}/v1/chat/completions", "request": body}

    titles = [finding.title for finding in audit([*map(record, range(3))]).findings]
    assert titles == (["A cache marker is where the gateway ignores it"] if is_ignored else [])


def test_marked_history_is_no_unread_write():
    chats = [
        request([*history(turn, who)[:-1], marked(history(turn, who)[-1])]) for who in range(4) for turn in range(2)
    ]
    assert replayed(timed(chats)).findings == []
