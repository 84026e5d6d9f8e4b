"""Coding agents' transcripts: which calls they hold, and why one missed."""

import shutil
import sqlite3
from contextlib import closing
from json import dumps

import pytest
from audit.transcript_kit import (
    CALLS,
    Call,
    anthropic_usage,
    audited,
    claude_code,
    claude_trace,
    claude_turn,
    codex,
    codex_line,
    codex_turns,
    expected_totals,
    gemini_document,
    gemini_lines,
    gemini_messages,
    iso,
    messages_request,
    opencode_messages,
    pi,
    totals,
)
from support import OPUS, SONNET

from warmprompt.audit.auditor import audit_logs
from warmprompt.errors import LogError

WARM = CALLS[:2]
COLD = Call(40, 0, 9800)  # follows WARM at once, and reads nothing


def verdict(audit):
    """The cause of the last call's miss, and how it is known."""
    miss = audit.rows[-1].miss
    return (miss.cause, miss.evidence) if miss else None


def then(call, **options):
    return claude_code(WARM) + claude_turn(call, "b", "a1", **options)


def diagnosed(reason):
    return {"diagnostics": {"cache_miss_reason": {"type": reason}}}


@pytest.mark.parametrize(
    ("call", "message", "expected"),
    [
        (Call(40, 9500, 300), None, None),
        (Call(40, 9100, 700), None, None),
        (Call(40, 9500, 300), diagnosed("tools_changed"), None),
        (COLD, None, ("unknown", None)),
        (COLD, diagnosed("unavailable"), ("unknown", None)),
        (COLD, diagnosed("system_changed"), ("system_changed", "reported")),
        (Call(40, 9100, 700), diagnosed("messages_changed"), ("messages_changed", "reported")),
        (COLD._replace(at=900), diagnosed("tools_changed"), ("tools_changed", "reported")),
        (COLD._replace(at=900), diagnosed("previous_message_not_found"), ("expired", "inferred")),
        (Call(330, 9500, 300), None, None),
        (COLD._replace(model=OPUS), None, ("model_changed", "seen")),
        (Call(40, 0, 4000), {"context_management": {"applied_edits": [{}]}}, ("messages_changed", "reported")),
    ],
)
def test_the_cause_of_a_miss_and_its_evidence(tmp_path, call, message, expected):
    assert verdict(audited(tmp_path, then(call, message=message))) == expected


def test_a_miss_costs_the_write_less_the_read(tmp_path):
    found = audited(tmp_path, then(Call(900, 2000, 7800)))
    assert found.findings[0].billed_again == 7500
    assert found.lost.dollars == pytest.approx(7500 * (3.75 - 0.30) / 1e6)


@pytest.mark.parametrize(("pause", "cause"), [(900, "unknown"), (4000, "expired")])
def test_the_writes_tell_the_lifetime(tmp_path, pause, cause):
    found = audited(tmp_path, claude_code([*WARM, COLD._replace(at=pause)], hourly=True))
    assert found.rows[-1].cause == cause
    assert found.lost.dollars == pytest.approx(9500 * (6 - 0.30) / 1e6)


def test_where_writes_are_not_split_a_late_hit_tells_the_lifetime(tmp_path):
    calls = [*WARM, Call(1000, 9500, 300), Call(2000, 0, 10_000)]
    assert verdict(audited(tmp_path, pi(calls))) == ("unknown", None)


def test_a_pause_runs_from_request_to_request(tmp_path):
    records = then(COLD._replace(at=310))
    for line in records[-2:]:
        line["timestamp"] = iso(400)
    assert audited(tmp_path, records).rows[-1].pause == 290


def test_after_server_tools_only_the_writes_count(tmp_path):
    searching = claude_turn(Call(40, 3 * 9500, 4000), "b", "a1")
    for line in searching[1:]:
        line["message"]["usage"]["server_tool_use"] = {"web_search_requests": 2}
    records = claude_code(WARM) + searching
    assert audited(tmp_path, records + claude_turn(Call(60, 13_500, 9000), "c", "b")).misses == 0
    assert audited(tmp_path, records + claude_turn(Call(60, 9500, 9000), "c", "b")).rows[-1].billed_again == 4000


def test_counts_that_were_saved_as_text(tmp_path):
    records = then(COLD)
    for line in records:
        if usage := line.get("message", {}).get("usage"):
            usage |= {"input_tokens": "4", "server_tool_use": {"web_search_requests": "0"}}
    found = audited(tmp_path, records)
    assert (totals(found), found.rows[-1].billed_again) == (expected_totals([*WARM, COLD]), 9500)


def test_a_gateway_that_caches_nothing(tmp_path):
    (finding,) = audited(tmp_path, claude_code([Call(10 * n, 0, 0, 9000 + n) for n in range(3)])).findings
    assert (finding.title, finding.requests) == ("Nothing was written to the cache or read from it", [2, 3])


def test_a_server_that_always_reports_zero_is_not_blamed(tmp_path):
    assert audited(tmp_path, pi([Call(10 * n, 0, 0, 9000 + n, model="my-llama") for n in range(3)])).findings == []


def test_a_missing_cache_count_is_unknown_and_not_zero(tmp_path):
    records = claude_code(CALLS)
    for line in records:
        if line["type"] == "assistant":
            line["message"]["usage"] = {"input_tokens": 9000}
    found = audited(tmp_path, records)
    assert (found.findings, found.uncounted, found.rows[1].usage.read) == ([], 4, None)


# Claude Code


def test_a_compaction_is_a_cost_and_no_miss(tmp_path):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "c", "parentUuid": None, "sessionId": "s1"}
    records = [
        *claude_code(WARM),
        boundary | {"logicalParentUuid": "a1"},
        *claude_turn(Call(900, 2000, 6000, 0), "b", "c"),
    ]
    found = audited(tmp_path, records)
    assert (found.findings, found.compactions, found.conversations) == ([], 1, 1)
    assert found.compaction_cost.dollars == pytest.approx(6000 * (3.75 - 0.30) / 1e6)


def test_a_rewound_call_is_compared_with_its_ancestor(tmp_path):
    found = audited(tmp_path, claude_code([*WARM, Call(40, 9500, 5000)]) + claude_turn(Call(60, 9000, 3000), "b", "a0"))
    assert (found.rows[-1].follows, found.findings) == (1, [])


HELPER = [Call(21, 0, 3000), Call(25, 3000, 200)]


def in_progress_lines(records):
    return [{"type": "progress", "sessionId": "s1", "data": {"agentId": "x", "message": line}} for line in records[1:]]


@pytest.mark.parametrize("form", ["inline", "progress", "a file", "progress and a file"])
def test_a_sub_agent_is_a_conversation_of_its_own(tmp_path, form):
    own_file = claude_code(HELPER, "h", isSidechain=True, agentId="x")
    inside = {
        "inline": claude_code(HELPER, "h", isSidechain=True),
        "progress": in_progress_lines(own_file),
        "progress and a file": in_progress_lines(own_file[:-1]),  # without the line that has the final output
    }
    after = Call(40, 9500, 300)
    main = claude_code(WARM) + inside.get(form, []) + claude_turn(after, "b", "a1")
    found = audited(tmp_path, main, *([own_file] if "file" in form else []))
    assert (totals(found), found.findings) == (expected_totals([*WARM, *HELPER, after]), [])
    assert sorted((row.conversation, row.is_subagent) for row in found.rows) == [(1, False)] * 3 + [(2, True)] * 2


def test_a_resumed_copy_counts_once_and_shows_the_pause(tmp_path):
    found = audited(tmp_path, claude_code(WARM), claude_code(CALLS, sessionId="s2"))
    assert totals(found) == expected_totals(CALLS)
    assert [(row.file[-7:], row.cause) for row in found.rows[1:3]] == [("0.jsonl", None), ("1.jsonl", "expired")]


def test_a_call_in_a_proxys_log_and_in_the_transcript_counts_once(tmp_path):
    assert totals(audited(tmp_path, claude_trace(CALLS), claude_code(CALLS))) == expected_totals(CALLS)


def test_unknown_lines_and_local_messages_are_passed_over_quietly(tmp_path):
    odd = [{"type": "new-thing", "message": [1], "data": "x"}, {"title": "Garden"}, {"type": "system", "uuid": 5}]
    local = claude_turn(Call(30, 0, 0, 0, 0, "<synthetic>"), "z", "a1")
    found = audited(tmp_path, odd + claude_code(WARM) + odd + local)
    assert (totals(found), found.skipped) == (expected_totals(WARM), [])


def test_a_call_whose_count_is_unusable_is_reported(tmp_path):
    records = claude_code(WARM)
    records[-1]["message"]["usage"]["input_tokens"] = -4
    (notice,) = audited(tmp_path, records).skipped
    assert (notice.line, "input_tokens" in notice.reason) == (7, True)


def test_a_session_without_a_call_is_no_fault(tmp_path):
    empty = [{"type": "summary", "leafUuid": "a1"}]
    assert audited(tmp_path, empty, claude_code(WARM)).skipped == []
    with pytest.raises(LogError, match="no call to a model is logged there"):
        audited(tmp_path, empty)


def in_passes(own, *others):
    """A message whose usage is the sum of its own passes, and lists others too."""
    summed = Call(0, *(sum(counts) for counts in zip(*(call[1:5] for call in own), strict=True)))
    listed = [anthropic_usage(call) | {"type": "message"} for call in own]
    return {"usage": anthropic_usage(summed) | {"iterations": [*listed, *others]}}


def test_an_advisor_is_billed_beside_the_call_that_asked_it(tmp_path):
    own, advice = [Call(40, 9500, 300), Call(40, 9800, 200)], Call(40, 0, 0, 9900, 700, OPUS)
    message = in_passes(own, anthropic_usage(advice) | {"type": "advisor_message", "model": OPUS})
    after = Call(60, 10_000, 100)
    records = then(own[0], message=message) + claude_turn(after, "c", "b")
    found = audited(tmp_path, records, records)
    assert totals(found) == (5, *expected_totals([*WARM, *own, advice, after])[1:])
    assert (found.rows[3].model, found.rows[3].billed.uncached) == (OPUS, 9900)
    assert (found.conversations, found.compactions, found.findings) == (1, 0, [])


@pytest.mark.parametrize("log", ["transcript", "requests"])
def test_a_compaction_on_the_server_is_billed_and_is_no_miss(tmp_path, log):
    own, summary = Call(40, 0, 6000), Call(40, 9500, 0, 300, 900)
    message = in_passes([own], anthropic_usage(summary) | {"type": "compaction"})
    records = then(own, message=message)
    if log == "requests":
        usages = [*map(anthropic_usage, WARM), message["usage"]]
        records = [{"request": messages_request(at) | {"model": SONNET}, "usage": usages[at]} for at in range(3)]
    found = audited(tmp_path, records)
    assert totals(found) == expected_totals([*WARM, own, summary])
    assert (found.conversations, found.compactions, found.misses) == (1, 1, 0)


def test_a_gateway_that_gives_every_reply_the_same_id(tmp_path):
    def session(name):
        return claude_code(CALLS, name, sessionId=name, message={"id": "msg_0", "stop_reason": "end_turn"})

    found = audited(tmp_path, session("a"), session("b"), session("a"))
    assert totals(found) == expected_totals(CALLS * 2)
    assert [row.follows for row in found.rows] == [None, 1, 2, 3, None, 5, 6, 7]


def test_transcripts_of_different_agents_in_one_file_are_named(tmp_path):
    found = audited(tmp_path, claude_code(CALLS) + codex(CALLS) + pi(CALLS) + gemini_lines(CALLS))
    assert totals(found) == expected_totals(CALLS)
    assert [each.reason.partition("'")[0] for each in found.skipped] == ["Codex", "pi", "Gemini CLI"]


def test_qwen_codes_chat_is_not_taken_for_one_without_calls(tmp_path):
    line = {"uuid": "1", "parentUuid": None, "sessionId": "s", "type": "assistant", "message": {"parts": []}}
    with pytest.raises(LogError, match="unknown format"):
        audited(tmp_path, [line | {"usageMetadata": {"promptTokenCount": 9000}}])


# Codex


def forked(own):
    copied = [line | {"timestamp": iso(100.002)} for line in codex(WARM)]
    return [codex_line(100, "session_meta", id="t2", forked_from_id="t1"), *copied, *codex_turns(own, earlier=WARM)]


def test_a_fork_does_not_count_its_parents_calls(tmp_path):
    own = [Call(101, 0, 9900), Call(120, 9900, 100)]
    assert totals(audited(tmp_path, forked(own))) == expected_totals(own)
    both = audited(tmp_path, codex(WARM), forked(own))
    assert (totals(both), both.conversations) == (expected_totals(WARM + own), 2)
    assert (both.rows[2].follows, both.rows[2].billed_again) == (2, 9504)


def test_a_changed_effort_is_seen(tmp_path):
    found = audited(tmp_path, codex(WARM) + codex_turns([COLD], earlier=WARM, effort="low"))
    assert verdict(found) == ("settings_changed", "seen")
    assert found.rows[-1].miss.detail == "reasoning effort from high to low"


def test_the_count_after_a_compaction_is_no_call(tmp_path):
    info = {"total_token_usage": {"input_tokens": 1}, "last_token_usage": {"input_tokens": 0, "total_tokens": 900}}
    compaction = [codex_line(30, "compacted"), codex_line(30, "event_msg", type="token_count", info=info)]
    found = audited(tmp_path, codex(WARM) + compaction + codex_turns([COLD], earlier=WARM))
    assert (len(found.rows), found.compactions, found.findings) == (3, 1, [])


def usage_record(call, response):
    usage = {"input_tokens": call.total, "cached_input_tokens": call.read, "output_tokens": call.output}
    return codex_line(call.at + 2, "token_usage_record", response_id=response, usage=usage)


def recorded_turns(calls, earlier=(), place=2):
    records = codex_turns(calls, earlier)
    for index, call in reversed(list(enumerate(calls))):
        records.insert(4 * index + place, usage_record(call, f"resp {call.at}"))
    return records


@pytest.mark.parametrize("place", [2, 3], ids=["record first", "count first"])
def test_a_call_with_a_record_and_a_count_counts_once(tmp_path, place):
    found = audited(tmp_path, codex([]) + recorded_turns(CALLS, place=place))
    assert totals(found) == expected_totals(CALLS)
    assert [row.follows for row in found.rows] == [None, 1, 2, 3]


def test_a_remote_compaction_and_an_interrupted_turn_have_only_their_records(tmp_path):
    summary, interrupted = Call(30, 9500, 0, 200, 900), Call(60, 9800, 0, 100)
    records = [
        *codex([]),
        *recorded_turns(WARM),
        usage_record(summary, "resp_c"),
        codex_line(33, "compacted", compaction_response_id="resp_c"),
        *recorded_turns([COLD], earlier=WARM),
        usage_record(interrupted, "resp_i"),
    ]
    found = audited(tmp_path, records, records)
    assert totals(found) == expected_totals([*WARM, summary, COLD, interrupted])
    assert ([row.is_compaction for row in found.rows], found.compactions) == ([False, False, True, True, False], 1)
    assert found.findings == []


def test_a_sub_agents_own_lines_begin_where_its_header_says(tmp_path):
    copied, own = [line | {"timestamp": iso(100)} for line in recorded_turns(WARM)], [Call(97.5, 0, 9900)]
    header = {"id": "t2", "parent_thread_id": "t1", "subagent_history_start_ordinal": len(copied) + 1}
    records = [codex_line(100, "session_meta", **header), *copied, *recorded_turns(own, earlier=WARM)]
    numbered = [line | {"ordinal": ordinal} for ordinal, line in enumerate(records)]
    assert totals(audited(tmp_path, numbered)) == expected_totals(own)


@pytest.mark.parametrize(("read", "is_miss"), [(17_000, False), (9000, True)])
def test_an_automatic_cache_may_read_a_little_less(tmp_path, read, is_miss):
    calls = [Call(0, 0, 0, 20_000, model="gpt-5.4"), Call(9, read, 0, 21_000 - read, model="gpt-5.4")]
    assert audited(tmp_path, codex(calls)).misses == is_miss


# Gemini CLI, pi and opencode


def test_a_chat_that_was_converted_and_restated_counts_once(tmp_path):
    restated = [*gemini_lines([]), {"$set": {"messages": gemini_messages(CALLS[:3])}}, gemini_messages(CALLS)[3]]
    assert totals(audited(tmp_path, gemini_document(WARM), restated)) == expected_totals(CALLS)


def test_rewound_calls_were_billed(tmp_path):
    calls = [*WARM, Call(40, 9000, 100)]
    found = audited(tmp_path, [*gemini_lines(WARM), {"$rewindTo": "g1"}, gemini_messages(calls)[2]])
    assert (totals(found), found.rows[-1].follows) == (expected_totals(calls), 1)


def test_a_prompt_that_halves_was_compacted(tmp_path):
    found = audited(tmp_path, gemini_lines([*WARM, Call(40, 0, 3000)]))
    assert (found.compactions, found.findings) == (1, [])


def test_a_fork_of_pi_counts_its_copies_only_without_the_parent(tmp_path):
    assert totals(audited(tmp_path, pi(WARM), pi(CALLS, "p2"))) == expected_totals(CALLS)


def test_pis_printed_events_count_each_reply_once(tmp_path):
    records = pi([])
    for line in pi(CALLS)[1:]:
        begun = line["message"] | {"usage": line["message"]["usage"] | {"output": 1}}
        records += [{"type": kind, "message": begun} for kind in ("message_start", "message_update")]
        records += [{"type": kind, "message": line["message"]} for kind in ("message_end", "turn_end")]
    assert totals(audited(tmp_path, records)) == totals(audited(tmp_path, records, pi(CALLS))) == expected_totals(CALLS)


@pytest.mark.parametrize(
    ("line", "causes", "compactions"),
    [
        ({"type": "usage", "kind": "cache_warm"}, [None, None, "unknown"], 0),
        ({"type": "compaction"}, [None, None, None], 1),
        ({"type": "branch_summary"}, [None, None, "expired"], 0),
    ],
)
def test_what_pi_spends_between_replies(tmp_path, line, causes, compactions):
    calls = [Call(0, 0, 9000), Call(280, 9000, 0), Call(500, 0, 9400)]
    records = pi(calls)
    records[2] |= line | {"timestamp": iso(280), "usage": records[2]["message"]["usage"], "message": None}
    found = audited(tmp_path, records)
    assert (totals(found), {row.model for row in found.rows}) == (expected_totals(calls), {SONNET})
    assert ([row.cause for row in found.rows], found.compactions) == (causes, compactions)


def test_a_changed_thinking_level_is_seen(tmp_path):
    header, *calls = pi([*WARM, COLD])
    change = {"type": "thinking_level_change", "id": "l", "parentId": "e1", "thinkingLevel": "high"}
    records = [header | {"thinkingLevel": "off"}, *calls[:2], change, calls[2] | {"parentId": "l"}]
    assert verdict(audited(tmp_path, records)) == ("settings_changed", "seen")


def test_opencodes_summary_and_the_call_after_it_are_one_compaction(tmp_path):
    messages = opencode_messages([*WARM, COLD, Call(60, 0, 8000), Call(80, 8000, 100)])
    messages[2]["summary"] = True
    found = audited(tmp_path, messages)
    assert ([row.is_compaction for row in found.rows], found.compactions) == ([False, False, True, True, False], 1)


def fill(database, calls):
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("CREATE TABLE message (id, session_id, data)")
    for message in opencode_messages(calls):
        database.execute(
            "INSERT INTO message VALUES (?, ?, ?)", (message.pop("id"), message.pop("sessionID"), dumps(message))
        )
    database.commit()


@pytest.mark.parametrize("is_open", [False, True])
def test_opencodes_database_is_read_without_a_trace(tmp_path, is_open):
    """While it is open, its newest rows are in the files beside it."""
    (tmp_path / "live").mkdir()
    with closing(sqlite3.connect(tmp_path / "live" / "opencode.db")) as database:
        fill(database, CALLS)
        if not is_open:
            database.close()
        folder = shutil.copytree(tmp_path / "live", tmp_path / "50% #1")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    found = audit_logs([folder])
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert (totals(found), found.misses, len(before)) == (expected_totals(CALLS), 1, 3 if is_open else 1)


def test_messages_that_a_newer_opencode_migrated_count_once(tmp_path):
    with closing(sqlite3.connect(tmp_path / "opencode.db")) as database:
        fill(database, WARM)
        database.execute("CREATE TABLE session_message (id, session_id, type, data)")
        for each in opencode_messages(CALLS):
            data = {"model": {"id": each["modelID"]}, "time": each["time"], "tokens": each["tokens"]}
            database.execute(
                "INSERT INTO session_message VALUES (?, 'ses_1', 'assistant', ?)", (each["id"], dumps(data))
            )
        database.commit()
    found = audit_logs([tmp_path / "opencode.db"])
    assert (totals(found), found.misses) == (expected_totals(CALLS), 1)


def test_another_database_is_named_as_one(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    with pytest.raises(LogError, match="an SQLite database, but not opencode's"):
        audit_logs([tmp_path / "shop.db"])
