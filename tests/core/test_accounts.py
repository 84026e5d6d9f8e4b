import json
import os

import pytest
from support import GPT, OPUS, SONNET, Agent, assistant, flat, prose, quarter, tool, user

from warmprompt import Prompt, RequestError, RequestLog, Section, Usage
from warmprompt.cache.simulate import Cache, predicted_usage


def usage(read, written, uncached=0):
    counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written, "input_tokens": uncached}
    return {"usage": counts}


def textbook(project=0):
    sections = [
        Section("identity", prose(3740), scope="global"),
        Section("rules", prose(4978, project + 1), scope="project"),
        Section("git", lambda: prose(213, 9), scope="turn"),
        Section("todo", lambda agent: agent.todo, scope="turn"),
    ]
    return Prompt(sections, tokenizer=quarter)


@pytest.mark.parametrize("model", [SONNET, OPUS, "gpt-5.6-sol"])
@pytest.mark.parametrize("calls", [1, 100])
def test_an_11_token_change_bills_at_most_60_tokens(model, calls):
    def newly_billed(todo):
        agent = Agent(prompt=textbook(), model=model)
        agent.todo = prose(11, 1)
        for _ in range(calls):
            agent.turn()
        agent.todo = todo
        agent.turn()
        return agent.chat.forecast().written + agent.chat.forecast().uncached

    assert 11 <= newly_billed(prose(11, 2)) - newly_billed(prose(11, 1)) <= 60


@pytest.mark.parametrize(("project", "shared"), [(0, 3740 + 4978), (1, 3740)])
def test_another_conversation_reads_the_zones_that_it_shares(project, shared):
    cache = Cache()
    for agent in Agent(prompt=textbook()), Agent(prompt=textbook(project)):
        agent.todo = f"todo of {len(cache.entries)}"
        agent.send()
        prepared = agent.chat._last("test")
        outcome = cache.serve(prepared.rendered.chain, prepared.markers.marks, prepared.request.profile, now=1)
    assert shared <= predicted_usage(prepared.rendered.chain, outcome, prepared.request.profile).read <= shared + 150


def test_reported_usage_makes_the_forecast_exact():
    agent = Agent()
    agent.send()
    assert (agent.chat.forecast().read, agent.chat.forecast().cause) == (0, None)
    assert agent.chat.record(usage(0, 2345, 3)) == Usage(0, 2345, 3)
    agent.turn()
    forecast = agent.chat.forecast()
    assert forecast.read == 2345
    assert forecast.base_tokens == pytest.approx(234.5 + forecast.written * 1.25)
    assert forecast.dollars == pytest.approx(forecast.base_tokens * 3e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": "claude-sonnet-4-5"}, "model_changed"),
        ({"tools": [tool("new")]}, "tools_changed"),
        ({"tool_choice": {"type": "any"}}, "settings_changed"),
        ({"wait": 4000}, "expired"),
        ({}, None),
    ],
)
def test_the_forecast_says_why_a_request_will_miss(change, cause):
    agent = Agent()
    agent.send()
    agent.turn(**change)
    assert agent.chat.forecast().cause == cause
    assert bool(agent.chat.forecast().explanation) == bool(cause)


def test_a_short_prompt_is_said_to_be_under_the_minimum():
    agent = Agent(prompt=Prompt("Be brief."))
    agent.send()
    agent.turn()
    assert agent.chat.forecast().cause == "below_minimum"


def test_totals_tell_our_misses_from_the_providers_and_survive_a_dump():
    agent = Agent()
    for change, reported in [({}, (0, 2000)), ({}, (2000, 10)), ({}, (0, 2020)), ({"tools": [tool("a")]}, (0, 2500))]:
        agent.turn(**change)
        agent.chat.record(usage(*reported))
    agent.resume()
    totals = agent.chat.totals()
    assert (totals.calls, totals.usage.read, totals.usage.written) == (4, 2000, 6530)
    assert totals.misses == {"provider": 1, "tools_changed": 1}
    assert totals.dollars == pytest.approx(totals.base_tokens * 3e-6)


def test_a_model_without_a_price_costs_base_tokens():
    agent = Agent(model="who-knows")
    agent.send()
    assert agent.chat.record({"usage": {"prompt_tokens": 2000}}) == Usage(None, None, 2000)
    assert (agent.chat.totals().base_tokens, agent.chat.totals().dollars) == (2000, None)
    assert agent.chat.totals().misses == {}


def test_chunks_of_one_stream_are_one_call():
    agent = Agent()
    agent.send()
    agent.chat.record({"type": "message_start", "message": usage(0, 2000, 3)})
    agent.chat.record({"type": "message_delta", "usage": {"input_tokens": 5, "cache_creation_input_tokens": None}})
    assert (agent.chat.totals().calls, agent.chat.totals().usage) == (1, Usage(0, 2000, 5))


def test_totals_know_each_sections_changes_and_advise_a_scope():
    agent = Agent(Section("steady", lambda: "always the same"), Section("busy", lambda agent: f"at {agent.now}"))
    for _ in range(6):
        agent.turn()
    totals = agent.chat.totals()
    assert (totals.sections["busy"].changes, totals.sections["steady"].changes) == (5, 0)
    assert totals.sections["busy"].base_tokens > totals.sections["busy"].tokens > 0
    assert [advice.split()[1] for advice in totals.advice] == ["'steady'"]


def test_the_log_is_private_and_holds_section_names_but_no_secrets(tmp_path):
    agent = Agent(log=RequestLog(tmp_path / "log.jsonl", "chat-1"))
    server = {"type": "url", "url": "https://example.com", "name": "x", "authorization_token": "secret"}
    sent = agent.send(extra_headers={"x-api-key": "secret"}, api_key="secret", mcp_servers=[server])
    agent.chat.record(usage(0, 2000))
    line = (tmp_path / "log.jsonl").read_text()
    record = json.loads(line)
    assert "secret" not in line
    assert (record["warmprompt_log"], record["conversation"]) == (1, "chat-1")
    assert list(record["sections"]) == ["identity", "rules", "todo"]
    assert flat(record["request"]) == flat(sent)
    assert os.name == "nt" or (tmp_path / "log.jsonl").stat().st_mode & 0o777 == 0o600


def long_agent(**options):
    agent = Agent(model=OPUS, keepalive=True, **options)
    agent.history[0]["content"] = prose(30_000)
    return agent


def test_keepalives_are_a_short_plan_of_legal_requests():
    agent = long_agent()
    sent = agent.send(stream=True)
    pings = agent.chat.keepalives()
    assert 1 <= len(pings) <= 12
    assert [ping.due for ping in pings] == [1 + 270 * (n + 1) for n in range(len(pings))]
    assert pings[0].request["max_tokens"] == 0
    assert "stream" not in pings[0].request
    assert flat(pings[0].request) == flat(sent)
    agent.turn(wait=pings[-1].due + 200)
    assert agent.chat.forecast().cause is None


def test_no_keepalive_is_planned_unasked_or_where_it_cannot_pay_or_be_legal():
    plain, short, thinker = Agent(), Agent(keepalive=True), long_agent()
    plain.send()
    short.send()
    thinker.send(thinking={"type": "enabled", "budget_tokens": 2000})
    assert plain.chat.keepalives() == short.chat.keepalives() == thinker.chat.keepalives() == []


def test_prewarming_marks_the_head_and_not_its_dummy_turn():
    agent = Agent()
    warm = agent.chat.prewarm(agent.request())
    assert warm["max_tokens"] == 0
    assert [part for _, part, _ in flat(warm)[:-1]] == [part for _, part, _ in flat(agent.send())[:-1]]
    assert flat(warm)[-2][2]
    assert flat(warm)[-1][2] is None
    with pytest.raises(RequestError, match="cannot be pre-warmed"):
        Prompt("Short.").start(api="anthropic").prewarm(agent.request())


def billed(read, written, **more):
    return {
        "usage": {"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": written},
        **more,
    }


def test_a_second_reply_to_one_request_is_a_second_call():
    agent = Agent()
    agent.send()
    agent.chat.record(billed(0, 3000, id="call"))
    agent.chat.record(billed(3000, 0, id="ping"))
    totals = agent.chat.totals()
    assert (totals.calls, totals.usage.read, totals.usage.written) == (2, 3000, 3000)


def test_a_stream_that_side_calls_overlap_is_counted_once():
    agent = Agent()
    request = agent.send()
    agent.chat.record({"type": "message_start", "message": billed(0, 3000, id="call")}, request=request)
    for title in "ab":
        agent.send(messages=[user(title)])
    agent.chat.record({"type": "message_delta", **billed(0, 3000)}, request=request)
    assert (agent.chat.totals().calls, agent.chat.totals().usage.written) == (1, 3000)


def test_a_prewarming_is_counted():
    agent = Agent()
    agent.chat.record(billed(0, 3000), request=agent.chat.prewarm(agent.request()))
    assert agent.chat.totals().base_tokens == 3750


@pytest.mark.parametrize("junk", [None, "text", iter([])])
def test_what_is_no_response_is_refused(junk):
    with pytest.raises(RequestError, match="takes a response"):
        Agent().chat.record(junk)


def test_neither_a_side_call_nor_the_retry_of_a_failed_call_is_a_miss():
    agent = Agent()
    agent.send()
    agent.send()
    agent.chat.record(billed(0, 3000))
    agent.send(messages=[user("Give this chat a title.")])
    agent.chat.record(billed(2900, 20))
    assert agent.chat.totals().misses == {}


def test_a_rewritten_section_is_charged_with_the_history_that_it_loses():
    grant = ["may delete"]
    agent = Agent(Section("grant", lambda: grant[0], delivery="rewrite", reason="It must vanish."))
    agent.turn(answer=prose(5000))
    grant[0] = "may only read"
    agent.turn()
    assert agent.chat.totals().sections["grant"].tokens == agent.chat.forecast().written > 3000


def test_changes_count_though_the_history_slides():
    agent = Agent(Section("clock", lambda agent: str(agent.now)))
    for step in range(6):
        agent.send(messages=[user(f"question {step}"), assistant("Yes."), user("Go on.")])
    assert agent.chat.totals().sections["clock"].changes == 5
    assert agent.chat.totals().advice == ()


def test_a_history_that_holds_notes_is_pointed_out():
    agent = Agent()
    agent.send()
    agent.todo = "second todo"
    agent.history = agent.turn()["messages"]
    agent.turn()
    assert "Keep your own history" in agent.chat.layout().events[-1].message


def test_record_finds_a_request_that_went_through_json():
    records = []
    agent = Agent(log=records.append)
    first = json.loads(json.dumps(agent.send(stop_sequences=("END",), extra_body={"top_k": 3})))
    agent.turn()
    agent.chat.record(usage(0, 2345, 3), request=first)
    assert [len(record["request"]["messages"]) for record in records] == [1]


@pytest.mark.parametrize(("turns_between", "is_read"), [(20, True), (21, False)])
def test_the_cost_as_written_knows_how_far_the_implicit_mode_looks_back(turns_between, is_read):
    chat, history = Prompt([]).start(api="openai-chat"), [user(prose(5000))]
    costs = []
    for added in (0, turns_between):
        history = history + [assistant("Yes."), user("And?")] * added
        before = chat.totals().as_written
        chat.prepare({"model": GPT, "messages": history})
        chat.record({"id": str(added), "usage": {"prompt_tokens": 5000 + 10 * added}})
        costs.append(chat.totals().as_written - before)
    assert (costs[1] < costs[0] / 2) == is_read


@pytest.mark.parametrize("is_streamed", [False, True])
def test_totals_count_the_passes_that_the_usage_leaves_out(is_streamed):
    own = {"input_tokens": 30, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    iterations = [
        {"type": "compaction", "input_tokens": 90_000},
        {"type": "advisor_message", "model": OPUS, "input_tokens": 5000},
        {"type": "message", **own},
    ]
    chat = Prompt("Be brief.").start(api="anthropic")
    chat.prepare({"model": SONNET, "messages": [user("Hi.")]})
    if is_streamed:
        chat.record({"type": "message_start", "message": {"id": "a", "usage": own}})
        chat.record({"type": "message_delta", "usage": own | {"iterations": iterations[:1]}})
        chat.record({"type": "message_delta", "usage": own | {"iterations": iterations}})
    else:
        chat.record({"id": "a", "content": [], "usage": own | {"iterations": iterations}})
    totals = chat.totals()
    assert (totals.calls, totals.usage.total, totals.base_tokens) == (3, 95_030, 95_030)
    assert min(totals.as_written, totals.laid_out) > 95_000
