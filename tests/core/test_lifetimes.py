"""Which lifetime the markers get, by the pauses that a prompt's conversations have had."""

import pytest
from support import SONNET, assistant, lifetimes, marker, prose, text, user

from benchmarks.application_costs import compare
from warmprompt import Prompt

RULES = prose(1500, 1)
MINUTE, HOUR = 60, 3600


class Desk:
    """Has one conversation after another, on one prompt."""

    def __init__(self, **options):
        self.prompt, self.options, self.now = Prompt(), options, 0

    def converse(self, calls, pause, system=RULES, **more):
        """Return the lifetimes of each request's markers."""
        self.chat, history, sent = self.prompt.start(api="anthropic", **self.options), [], []
        for _ in range(calls):
            self.now += pause
            history.append(user(f"Ticket {self.now}: {prose(500, self.now)}"))
            request = {"model": SONNET, "max_tokens": 64, "system": system, "messages": list(history), **more}
            sent.append(lifetimes(self.chat.prepare(request, now=self.now)))
            history.append(assistant(f"Ticket {self.now} is closed."))
        return sent


def test_quick_conversations_never_pay_for_an_hour():
    desk = Desk()
    assert {ttl for _ in range(4) for request in desk.converse(5, MINUTE) for ttl in request} == {"5m"}


def test_a_new_conversation_gets_the_hour_that_earlier_ones_needed():
    desk = Desk()
    first_calls = [desk.converse(5, 20 * MINUTE)[0] for _ in range(4)]
    assert first_calls[0] == ["5m", "5m"]
    assert first_calls[-1] == ["1h", "1h"]


def test_a_head_that_is_used_now_and_then_outlives_the_quick_histories_under_it():
    desk = Desk()
    for _ in range(5):
        desk.now += 20 * MINUTE
        sent = desk.converse(4, 10)
    assert sent[-1] == ["1h", "5m"]


def test_nothing_is_stored_for_calls_that_come_hours_apart():
    desk = Desk()
    conversations = [desk.converse(5, 3 * HOUR) for _ in range(6)]
    assert conversations[0][0] == ["5m", "5m"]
    assert conversations[-1] == [[]] * 5


def test_a_callers_hour_is_given_up_for_a_history_that_never_pauses():
    desk = Desk()
    tails = [desk.converse(7, 10, **marker("1h"))[-1][-1] for _ in range(5)]
    assert (tails[0], tails[-1]) == ("1h", "5m")


def test_a_callers_hour_on_the_system_prompt_is_not_taken_for_pauses_in_the_history():
    sent = Desk().converse(5, 10, [text(RULES, **marker("1h"))], **marker())
    assert sent == [["1h", "5m"]] * 5


def test_a_callers_hour_on_an_opening_document_is_kept_in_every_conversation():
    prompt = Prompt()
    for number in range(5):
        chat, now = prompt.start(api="anthropic"), 5000 * number
        history = [user([text(prose(5000, number), **marker("1h")), text("Sum it up.")])]
        for turn in range(4):
            request = {"model": SONNET, "max_tokens": 64, "system": RULES, "messages": list(history), **marker()}
            sent = chat.prepare(request, now=now + 10 * turn)
            if turn == 0:
                assert sent["messages"][0]["content"][0]["cache_control"]["ttl"] == "1h"
            history += [assistant("Done."), user("Go on.")]


def test_a_callers_hour_on_the_newest_reply_is_taken_for_pauses_in_the_history():
    chat, history = Prompt().start(api="anthropic"), [user(prose(500))]
    for turn in range(1, 3):
        history += [assistant(prose(100, turn)), user(prose(500, turn))]
    history[-2] = assistant([text("Done.", **marker("1h"))])
    request = {"model": SONNET, "max_tokens": 64, "system": RULES, "messages": history, **marker()}
    assert set(lifetimes(chat.prepare(request))) == {"1h"}


def test_one_long_pause_does_not_overrule_the_callers_five_minutes():
    desk = Desk()
    for _ in range(4):
        desk.converse(14, 10, **marker())
    assert desk.converse(2, 7 * MINUTE, **marker())[-1][-1] == "5m"
    assert desk.converse(6, 7 * MINUTE, **marker())[-1][-1] == "1h"


@pytest.mark.parametrize(("ttl", "pause", "callers"), [("5m", 20 * MINUTE, "1h"), ("1h", 10, "5m")])
def test_ttl_outranks_the_habit_and_the_caller(ttl, pause, callers):
    desk, system = Desk(ttl=ttl), [text(RULES, **marker(callers))]
    assert {each for _ in range(4) for request in desk.converse(5, pause, system) for each in request} == {ttl}


@pytest.mark.parametrize(
    ("application", "model", "seed"), [("passing reminder", "Sonnet 4.6", 1), ("todo list", "Opus 5.5", 2)]
)
def test_no_hour_is_bought_for_a_history_that_is_unlikely_to_be_read_that_late(application, model, seed):
    result = compare(application, model, call_count=150, seed=seed)
    assert max(result.with_id, result.without_id) < 1.04


def test_keepalives_follow_the_pauses_that_were_seen():
    def pings_after(pause):
        desk = Desk(ttl="5m", keepalive=True)
        for _ in range(4):
            desk.converse(8, pause)
        return len(desk.chat.keepalives())

    assert pings_after(10) == 0
    assert pings_after(7 * MINUTE) == 1
    assert pings_after(12 * MINUTE) == 2
