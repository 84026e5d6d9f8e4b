import pytest
from audit.audit_kit import RULES, START, TOOLS, audit, causes, history, marked, only_miss, request, timed, usage
from support import OPUS, SONNET, assistant, call, marker, prose, result, text, tool, user


def healthy(turns=4, **more):
    return [request(history(turn), **more) for turn in range(turns)]


def then(**changes):
    """Two healthy requests, and a third with these changes."""
    return timed([*healthy(2), request(**{"messages": history(2)} | changes)])


def tool_loop(rounds):
    messages = history(0)
    for name in map("call_{}".format, range(rounds)):
        messages += [assistant([call(name)]), user([result(name, prose(500, name))])]
    return messages


def dropped_after_the_marker(turn):
    body = request(history(turn))
    body["messages"][-1]["content"].append(text(f"<reminder>It is 09:0{turn}.</reminder>"))
    return body


def with_two_moving_markers(turn):
    messages = history(turn)
    return request([*messages[:-3], *map(marked, messages[-3:-2]), *messages[-2:]])


def as_strings(turn):
    *older, last = history(turn)
    return request([*(message | {"content": message["content"][0]["text"]} for message in older), last])


HEALTHY = {
    "appends": healthy(),
    "a tool loop": [request(tool_loop(rounds)) for rounds in range(5)],
    "moved markers": [*map(with_two_moving_markers, range(5))],
    "text dropped after the last marker": [*map(dropped_after_the_marker, range(4))],
    "a top-level marker": [body | {"messages": history(turn), **marker()} for turn, body in enumerate(healthy())],
    "strings for text blocks": [*map(as_strings, range(4))],
    "a retry": [*healthy(3), request(history(2))],
    "a rewind": [*healthy(), request([*history(2)[:-1], user([text("Try another way.")])])],
    "options outside the prefix": [request(history(n), max_tokens=n + 1, temperature=n / 9) for n in range(4)],
    "a deferred tool that comes": [*healthy(2), request(history(2), tools=[*TOOLS, tool("x", defer_loading=True)])],
}


@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.parametrize("form", [list, timed])
def test_a_healthy_log_has_no_finding(name, form):
    found = audit(form(HEALTHY[name]))
    assert (found.findings, found.violations, found.conversations) == ([], {}, 1)
    assert all(row.predicted.read > 2500 for row in found.rows[1:])


EDITED = history(2)
EDITED[0] = user([text(EDITED[0]["content"][0]["text"].replace("Task", "Chore"))])
CHANGES = {
    "model_changed": ({"model": OPUS}, "model", SONNET, OPUS),
    "tools_changed": (
        {"tools": [tool("read"), tool("edit", description="Runs it."), tool("test")]},
        "tool edit",
        "edit",
        "it",
    ),
    "system_changed": (
        {"system": RULES.replace("# Rules\n", "# Rules\nObey. ")},
        'system prompt, "Rules"',
        "",
        "Obey.",
    ),
    "messages_changed": ({"messages": EDITED}, "user message", "Task", "Chore"),
    "settings_changed": ({"tool_choice": {"type": "any"}}, "tool_choice", "{}", "any"),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_change_is_named_with_its_place_and_both_texts(cause):
    changes, place, before, after = CHANGES[cause]
    assert causes(then(**changes)) == [None, None, cause]
    finding, miss = only_miss(then(**changes))
    assert miss.difference.place == place
    assert before in miss.difference.before
    assert after in miss.difference.after
    assert finding.changed < 20 < 500 < finding.billed_again


def test_the_offset_and_the_message_index_point_at_the_change():
    messages = history(3)
    said = messages[2]["content"][0]["text"]
    messages[2] = user([text(f"{said[:700]}#{said[701:]}")])
    _, miss = only_miss([*healthy(3), request(messages)])
    assert (miss.difference.message, miss.difference.offset) == (2, 700)


def test_a_heading_that_comes_or_goes_at_the_end_is_named():
    systems = [RULES, f"{RULES}\n\n# Servers\nOne is connected."]
    for first, second in (systems, systems[::-1]):
        _, miss = only_miss([request(history(0), first), request(history(1), second)])
        assert miss.difference.place == 'system prompt, "Servers"'


def test_a_change_back_to_a_stored_prefix_is_no_miss():
    requests = [request(history(turn), f"{turn % 2} {RULES}") | {"messages": history(turn)} for turn in range(4)]
    assert causes(requests) == [None, "system_changed", None, None]


def test_a_tool_that_comes_or_goes_is_named():
    assert only_miss(then(tools=[*TOOLS, tool("search")]))[1].difference.place == "tool search"
    assert only_miss(then(tools=TOOLS[::2]))[1].difference.place == "tool edit"


@pytest.mark.parametrize(
    ("ttl", "gap", "cause"), [(None, 290, None), (None, 400, "expired"), ("1h", 3000, None), ("1h", 4000, "expired")]
)
def test_a_pause_past_the_lifetime(ttl, gap, cause):
    assert causes(timed(healthy(3, ttl=ttl), gap)) == [None, cause, cause]


def test_a_change_after_the_cache_expired_is_not_blamed():
    assert causes(timed([request(history(0)), request(history(1), RULES + "!")], 900)) == [None, "expired"]


def test_a_prompt_below_the_minimum():
    short = [request(history(turn), "Be brief.", model="claude-haiku-4-5") for turn in range(2)]
    finding, miss = only_miss(short)
    assert (finding.cause, finding.cost.dollars) == ("below_minimum", 0)
    assert "4,096" in miss.detail


def test_no_marker_at_all():
    bare = [{"model": SONNET, "system": RULES, "messages": history(turn)} for turn in range(3)]
    assert causes(bare) == [None, "no_breakpoint", "no_breakpoint"]


def test_a_marker_that_stays_behind():
    finding, miss = only_miss([body | {"messages": history(turn)} for turn, body in enumerate(healthy(5))])
    assert finding.cause == "no_breakpoint"
    assert "does not move on" in miss.detail


@pytest.mark.parametrize(("blocks", "cause"), [(18, None), (19, "beyond_lookback")])
def test_a_turn_wider_than_the_lookback(blocks, cause):
    wide = [*history(1), assistant([text("Go on.")]), user([text(f"Part {n}.") for n in range(blocks)])]
    assert causes(then(messages=wide)) == [None, None, cause]


def test_parallel_tool_calls_count_as_one_position():
    names = [f"call_{n}" for n in range(30)]
    wide = [*history(1), assistant([*map(call, names)]), user([*map(result, names)])]
    assert causes(then(messages=wide)) == [None] * 3


@pytest.mark.parametrize(("gap", "cause"), [(0.1, "concurrent"), (10, None)])
def test_requests_that_race(gap, cause):
    assert causes(timed([request(history(0, seed)) for seed in range(3)], gap)) == [None, cause, cause]


def with_usage(records, *counts):
    return [record | {"usage": usage(*each)} for record, each in zip(records, counts, strict=True)]


def test_a_miss_that_only_the_usage_shows_is_the_providers():
    records = with_usage(timed(healthy(3)), (0, 3500), (3500, 450), (0, 4400))
    finding, _ = only_miss(records)
    assert (finding.cause, finding.requests, finding.billed_again) == ("provider", [3], 3950)
    # Sonnet 4.6: written at $3.75 a million tokens, where reading costs $0.30.
    assert finding.cost.dollars == pytest.approx(3950 * (3.75 - 0.30) / 1e6)


def test_reported_usage_outranks_the_model():
    assert causes(with_usage(timed(healthy(2), 330), (0, 3500), (3500, 450))) == [None, None]


def test_a_missing_cache_count_is_no_miss():
    records = [record | {"usage": {"input_tokens": 4000}} for record in timed(healthy(2))]
    found = audit(records)
    assert (found.findings, found.modelled, found.rows[1].usage.read) == ([], 2, None)


def test_a_refused_request_is_neither_billed_nor_cached():
    refused = {"time": START, "status": 529, "request": request(history(0))}
    found = audit([refused, {"time": START + 9, "request": request(history(0))}])
    assert [row.billed.total > 0 for row in found.rows] == [False, True]
    assert (found.findings, found.usage.read) == ([], 0)


@pytest.mark.parametrize(
    ("pattern", "first", "second"),
    [
        ("timestamp", "2026-12-01T09:00:00Z", "2026-12-01T09:00:31Z"),
        ("timestamp", "Today is Monday", "Today is Tuesday"),
        ("timestamp", "1796000000", "1796000031"),
        ("timestamp", "2026年12月1日", "2026年12月2日"),
        ("id", "3f2a9c1e-77b0-4d0e-9c55-0a1b2c3d4e5f", "c81d44f2-0b6a-4f7e-8a3c-5e6f7a8b9c0d"),
        ("id", "req_01HZX4", "req_01HZY7"),
        ("whitespace", "a b", "a  b"),
        (None, "3 files open", "4 files open"),
    ],
)
def test_what_kind_of_text_changed(pattern, first, second):
    requests = [request(history(n), f"{RULES}\n# Now\n{value}.") for n, value in enumerate([first, second])]
    finding, miss = only_miss(requests)
    assert (miss.difference.pattern, miss.difference.place) == (pattern, 'system prompt, "Now"')
    assert finding.changed >= 1


def test_reordered_tools():
    finding, miss = only_miss(then(tools=TOOLS[::-1]))
    assert (finding.cause, miss.difference.pattern, finding.changed) == ("tools_changed", "tool_order", 0)
    assert (miss.difference.before, miss.difference.after) == ("read, edit, test", "test, edit, read")


def test_reordered_keys_in_a_schema():
    _, miss = only_miss(then(tools=[dict(reversed(TOOLS[0].items())), *TOOLS[1:]]))
    assert (miss.cause, miss.difference.pattern, miss.difference.place) == ("tools_changed", "key_order", "tool read")


def test_reordered_keys_in_a_tool_call():
    messages = tool_loop(3)
    messages[1] = assistant([call("call_0") | {"input": {"limit": 1, "path": "call_0"}}])
    _, miss = only_miss([request(tool_loop(2)), request(messages)])
    assert (miss.cause, miss.difference.pattern, miss.difference.message) == ("messages_changed", "key_order", 1)


@pytest.mark.parametrize("as_block", [True, False])
def test_a_reminder_that_is_not_replayed(as_block):
    def reminded(turn):
        *older, last = history(turn)
        said, reminder = last["content"][0]["text"], "<system-reminder>Run the tests.</system-reminder>"
        return request([*older, user([text(said), text(reminder)] if as_block else [text(said + reminder)])])

    finding, miss = only_miss([*map(reminded, range(4))])
    assert (miss.difference.pattern, finding.requests) == ("reminder", [2, 3, 4])
    assert "Run the tests." in miss.difference.before


def test_a_shortened_result_and_a_sliding_window():
    messages = tool_loop(5)
    shortened = [*messages[:2], user([result("call_0", "[cleared]")]), *messages[3:]]
    for later, pattern in [(shortened, "shortened"), ([messages[0], *messages[3:]], "dropped")]:
        assert only_miss([request(tool_loop(4)), request(later)])[1].difference.pattern == pattern


def test_findings_are_grouped_and_ranked_by_money():
    def changing(turn):
        return request(history(turn), f"{RULES}\n# Time\n09:0{max(turn, 2)}", tools=TOOLS[:: 1 if turn else -1])

    found = audit([*map(changing, range(6))])
    assert [(each.cause, each.requests) for each in found.findings] == [
        ("system_changed", [4, 5, 6]),
        ("tools_changed", [2]),
    ]
    assert found.cost.dollars > found.findings[0].cost.dollars > found.findings[1].cost.dollars > 0


def test_a_model_without_a_price_costs_base_tokens():
    requests = [request(history(n), f"{n} {RULES}", model="house-model") for n in range(2)]
    finding, _ = only_miss(requests)
    assert finding.cost == (0, pytest.approx(finding.billed_again * (1.25 - 0.1)))


def test_usage_that_a_server_side_tool_inflated_is_not_held_against_the_next_request():
    assert causes(with_usage(timed(healthy(2)), (3500, 3500), (3600, 400))) == [None, None]


def chat_usage(total, read):
    return {"prompt_tokens": total, "prompt_tokens_details": {"cached_tokens": read}}


def chat(model, system, question="Which roses?", **more):
    return {"model": model, "messages": [{"role": "system", "content": system}, user(question)], **more}


def test_a_partly_matched_block_is_counted_once():
    first, second = (row.billed for row in audit([chat("glm-5.2", RULES + end) for end in ".!"]).rows)
    assert second.total == pytest.approx(first.total, abs=2)
    assert 0 < second.uncached < 30


@pytest.mark.parametrize(("duration", "cause"), [(0.4, "provider"), (4, "concurrent"), (None, "concurrent")])
def test_a_repeat_after_the_first_call_had_ended_is_no_race(duration, cause):
    record = {"request": chat("gpt-4o", RULES), "usage": chat_usage(3000, 0), "duration": duration}
    assert causes([record | {"time": START}, record | {"time": START + 3}]) == [None, cause]


def test_a_miss_includes_what_the_usage_shows_beyond_the_prediction():
    records = timed([request(history(0)), request([user([text("Chore")]), *history(1)[1:]])])
    found = audit(with_usage(records, (0, 3500), (0, 3700)))
    assert found.rows[1].billed_again > 3000


def test_no_marker_is_missed_where_too_little_repeats():
    first = [user([text(prose(300))])]
    bare = [{"model": SONNET, "messages": each} for each in (first, [*first, assistant("Go on."), user(prose(5000))])]
    assert [(row.cause, row.billed_again) for row in audit(bare).rows][1] == ("below_minimum", 0)


def test_the_only_option_is_named_when_it_goes():
    first = chat("gpt-4o", RULES, verbosity="low")
    second = {"model": "gpt-4o", "messages": [*first["messages"], assistant("Red."), user("Why?")]}
    assert only_miss([first, second])[0].title == "An option changed: verbosity"


@pytest.mark.parametrize("kept_for", [1, 3])
def test_a_reminder_before_the_users_words_that_goes_later(kept_for):
    def reminded(turn):
        messages = history(turn)
        for at in range(0, len(messages), 2) if kept_for == 1 else [0]:
            if len(messages) - at <= 2 * kept_for:
                messages[at]["content"].insert(0, text("Plan first."))
        return request(messages)

    assert only_miss([*map(reminded, range(5))])[1].difference.pattern == "reminder"


@pytest.mark.parametrize(
    ("response", "title"),
    [
        ({"context_management": {"applied_edits": [{"cleared_tool_uses": 2}]}}, "The server cleared old tool results"),
        ({"diagnostics": {"cache_miss_reason": {"type": "system_changed"}}}, "The system prompt changed"),
    ],
)
def test_the_response_explains_a_miss_that_the_requests_do_not_show(response, title):
    records = with_usage(timed(healthy(2)), (0, 3500), (0, 3000))
    records[1]["response"] = response
    finding, _ = only_miss(records)
    assert (finding.title, finding.evidence) == (title, "reported")


@pytest.mark.parametrize(("read", "lost"), [(7000, 0), (3500, 3500)])
def test_after_server_tools_the_next_request_should_read_what_they_wrote(read, lost):
    records = with_usage(timed(healthy(2)), (8000, 7000), (read, 7500 - read))
    records[0]["usage"]["server_tool_use"] = {"web_search_requests": 2}
    assert audit(records).rows[1].billed_again == lost


def test_short_first_requests_are_set_aside_until_one_is_continued():
    def short(turn, who):
        return {"request": request(history(turn, who), "Be brief.", tools=[]), "usage": usage(0, 0, 250 + 500 * turn)}

    found = audit([*(short(0, who) for who in range(20)), short(1, 3), short(0, 7), short(0, 20), short(0, 20)])
    assert [row.follows for row in found.rows[20:]] == [4, 8, None, 23]
    assert (found.conversations, found.usage.uncached) == (21, 24 * 250 + 500)


def test_a_change_that_the_usage_refutes_is_no_miss():
    records = timed([request(history(0)), request([user([text(f"Chore {prose(600)}")]), *history(1)[1:]])])
    assert causes(with_usage(records, (0, 3500), (3500, 300))) == [None, None]
