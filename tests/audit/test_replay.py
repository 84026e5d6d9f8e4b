import pytest
from audit.audit_kit import RULES, audit, history, request, timed, usage
from support import GPT, marker, prose

from warmprompt import Prompt


def costs(records):
    return {name: cost.dollars for name, cost in audit(records, what_if=True).what_if.costs.items()}


def steady(**more):
    return [request(history(turn), **more) for turn in range(10)]


@pytest.mark.parametrize(
    "system", [RULES + "\n# Time\n{}", "It is {}.\n" + prose(3000)], ids=["headings", "no structure"]
)
def test_through_warmprompt_a_changing_prompt_costs_about_what_a_fixed_one_does(system):
    changing = costs(timed([request(history(turn), system.format(f"09:0{turn}")) for turn in range(10)]))
    fixed = costs(timed(steady()))["as logged"]
    assert fixed < changing["through warmprompt"] < 2 * fixed < changing["as logged"] / 2  # two misses teach it


def test_the_long_lifetime_pays_only_with_pauses():
    quick, slow = costs(timed(steady(), 30)), costs(timed(steady(), 900))
    assert quick["as logged"] == quick["every marker 5m"] < quick["every marker 1h"]
    assert slow["as logged"] == slow["every marker 5m"] > 2 * slow["every marker 1h"]
    assert slow["every marker 1h"] == pytest.approx(quick["every marker 1h"])


def test_warmprompt_chooses_lifetimes_where_the_caller_marked_no_block():
    unmarked = [request(history(turn), **marker()) | {"system": RULES, "messages": history(turn)} for turn in range(10)]
    found = costs(timed(unmarked, 900))
    assert found["through warmprompt"] < found["as logged"] / 2


def test_a_log_with_long_lifetimes_is_replayed_with_short_ones():
    found = costs(timed(steady(ttl="1h"), 30))
    assert found["every marker 5m"] < found["every marker 1h"] == found["as logged"]


def test_each_model_is_replayed_under_its_own_lifetimes():
    found = costs(timed([{"model": GPT, "instructions": RULES, "input": f"Hi. {prose(9)}"}] * 8, 7200))
    assert list(found)[:4] == ["as logged", "through warmprompt", "every marker 30m", "every marker 12h"]
    assert found["every marker 12h"] < found["every marker 30m"]


def test_replays_change_nothing_else_and_warn_of_nothing(caplog):
    records = timed([request(history(turn), f"{turn} {RULES}") for turn in range(4)])
    records[1]["usage"] = usage(0, 4000)
    plain, replayed = audit(records), audit(records, what_if=True)
    assert [(row.cause, row.billed) for row in plain.rows] == [(row.cause, row.billed) for row in replayed.rows]
    assert (plain.what_if, caplog.records) == (None, [])


def test_our_own_requests_are_not_prepared_twice():
    own = [record | {"warmprompt_log": 1, "api": "anthropic"} for record in timed(steady())]
    what_if = audit(own, what_if=True).what_if
    assert (what_if.unreplayed, what_if.costs["through warmprompt"]) == (10, what_if.costs["as logged"])


def test_the_replay_costs_what_an_audit_of_the_prepared_requests_does():
    """Markers give Qwen another kind of cache, with other prices."""
    system = {"role": "system", "content": RULES}
    records = timed([{"model": "qwen-house-plus", "messages": [system, *history(turn)]} for turn in range(8)])
    chat, prepared = Prompt().start(api="openai-chat"), []
    for record in records:
        prepared.append(record | {"request": chat.prepare(record["request"], now=record["time"])})
    replayed = audit(records, what_if=True).what_if.costs["through warmprompt"]
    assert replayed.base_tokens == pytest.approx(audit(prepared).cost.base_tokens, rel=0.02)
    assert replayed.base_tokens > 0
