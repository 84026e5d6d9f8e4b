"""Habits under `wrap`: with no id, across modes, and between workers that share a store."""

import json

import pytest
from clients.provider import SAID, Provider
from support import OPUS, SONNET, assistant, marked, prose, said, text, user

from warmprompt import MemoryStore, SQLiteStore, wrap

RULES = prose(1500, 1)


class Records(dict):
    """A store that can be looked into."""

    def swap(self, key, value):
        old, self[key] = self.get(key), value
        return old

    def delete(self, key):
        self.pop(key, None)


class Service:
    def __init__(self, store=None):
        self.provider, self.store, self.now = Provider(), MemoryStore() if store is None else store, 0
        self.provider.thinks = False
        self.bare = self.provider.client()

    def send(self, messages, system=RULES, model=SONNET, **options):
        self.now += 10
        client = wrap(self.bare, route="direct", store=self.store, clock=lambda: self.now, **options)
        client.messages.create(model=model, max_tokens=64, system=system, messages=messages)
        return self.provider.bodies[-1]

    def sort_letters(self, count, **options):
        """Make calls that nobody continues, and return the last."""
        for _ in range(count):
            sent = self.send([user(f"Sort letter {self.now}.")], **options)
        return sent

    def chat_with_a_clock(self, topic, calls, **options):
        history = []
        for number in range(calls):
            history.append(user(f"Question {number} on {topic}."))
            sent = self.send(list(history), f"{RULES}\nThe {topic} clock shows {number}.", **options)
            history.append(assistant(SAID))
        return sent


@pytest.fixture
def restart(monkeypatch):
    """Forgets all that a process keeps in front of a shared store."""
    return lambda: monkeypatch.setattr("warmprompt.clients.sessions._LIVE", MemoryStore())


def test_with_no_id_a_clock_moves_behind_the_history_and_no_earlier_value_is_sent():
    sent = Service().chat_with_a_clock("harbour", 6)
    assert "clock shows 5." in said(sent, "user")
    assert json.dumps(sent).count("clock shows") == 1
    assert marked(sent)[-1] == text("Question 5 on harbour.")


def test_with_no_id_a_model_that_binds_thinking_gets_nothing_but_markers():
    sent = Service().chat_with_a_clock("harbour", 6, model=OPUS)
    assert said(sent, "system") == f"{RULES}\nThe harbour clock shows 5."


def test_with_no_id_a_tenants_own_rules_stay_in_the_head_and_reach_no_other_tenant():
    service = Service()
    for tenant in ("bakery", "garage", "library", "dentist"):
        system, history = f"{RULES}\nYou serve the {tenant}.", [user("Hello.")]
        service.send(history, system)
        sent = service.send([*history, assistant(SAID), user("When do you open?")], system)
        assert f"You serve the {tenant}." in said(sent, "system")
        assert json.dumps(sent).count("You serve") == 1


@pytest.mark.parametrize("conversation", [None, "letters"])
def test_a_new_worker_starts_with_what_another_has_learned(tmp_path, restart, conversation):
    service = Service(SQLiteStore(tmp_path / "state.db"))
    assert len(marked(service.sort_letters(1))) == 2
    service.sort_letters(8)
    restart()
    assert marked(service.sort_letters(1, conversation=conversation)) == [text(RULES)]


def test_another_store_has_habits_of_its_own():
    Service().sort_letters(8)
    assert len(marked(Service().sort_letters(1))) == 2


@pytest.mark.parametrize(("mode", "markers"), [("shadow", 1), ("off", 2)])
def test_shadow_learns_for_the_day_that_it_is_switched_on_and_off_does_not(mode, markers):
    service = Service()
    assert marked(service.sort_letters(8, mode=mode)) == []
    assert len(marked(service.sort_letters(1))) == markers


def test_calls_with_no_id_leave_no_text_in_the_store(restart):
    restart()
    store = Records()
    Service(store).chat_with_a_clock("harbour", 6)
    (stored,) = store.values()
    assert not any(words.encode() in stored for words in ("harbour", "clock", "Question", RULES[:20]))


@pytest.mark.parametrize("damaged", [b"\x00\xff", b'{"warmprompt_habits": 1}', b'{"warmprompt_habits": 999}'])
def test_habits_that_cannot_be_read_fail_no_call_and_are_replaced(restart, damaged):
    restart()
    store = Records()
    service = Service(store)
    service.sort_letters(1)
    (key,) = store
    store[key] = damaged
    restart()
    assert len(marked(service.sort_letters(1))) == 2
    assert json.loads(store[key])["habits"]
