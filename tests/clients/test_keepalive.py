import asyncio
import os
import subprocess
import sys
import threading

import anthropic
import openai
import pytest
from clients.link import links
from clients.provider import PATIENCE, App, thoughts
from support import GPT, OPUS, RENDER, extends, prose, user

from warmprompt import conversation_of
from warmprompt.habits.pauses import LONG_PAUSES

WARM = {"input_tokens": 0, "cache_read_input_tokens": 50_000, "cache_creation_input_tokens": 0, "output_tokens": 0}
PING_PRICE = 0.01  # dollars for reading those tokens on Opus 5.5
LONG = prose(50_000)


@pytest.fixture(autouse=True)
def users_who_often_pause(monkeypatch):
    """Pings follow the learned pauses. These tests are about sending them."""
    monkeypatch.setattr("warmprompt.habits.habit.USUAL_PAUSES", LONG_PAUSES)


class Idle(App):
    """A long conversation whose user has gone. If it `hurries`, each request takes the clock to the next ping."""

    def __init__(self, hurries=True, interval=270, **options):
        super().__init__(**{"keepalive": 1.0, "ttl": "5m", "clock": lambda: self.now} | options)
        self.now, self.history, self.provider.usage = 0, [user(LONG)], WARM
        self.before_reply = {}  # by the number of the request

        def during_call():
            self.provider.during_call = during_call
            self.now += interval * hurries
            self.before_reply.pop(len(self.provider.requests), lambda: None)()

        self.provider.during_call = during_call

    @property
    def pings(self):
        return [body for body in self.provider.bodies if body["max_tokens"] == 0]

    def planned(self):
        with conversation_of(self.client()) as chat:
            return chat.keepalives()


def senders():
    return [thread for thread in threading.enumerate() if thread.name == "warmprompt-keepalive"]


def settle():
    for thread in senders():
        thread.join(PATIENCE)
    assert not senders()


async def settled():
    await asyncio.wait_for(
        asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True), PATIENCE
    )


def test_nothing_is_sent_unasked():
    app = Idle(keepalive=0)
    app.turn()
    assert (senders(), app.pings) == ([], [])


@pytest.mark.parametrize("stream", [False, True])
def test_the_planned_pings_repeat_the_last_request_and_are_counted(stream, caplog):
    app = Idle()
    once = {"Idempotency-Key": "once"}
    reply = app.client().beta.messages.create(**app.request(), betas=["mine"], stream=stream, extra_headers=once)
    list(reply)
    settle()
    real, *pings = app.provider.bodies
    real.pop("stream")
    assert pings == [real | {"max_tokens": 0}] * len(app.planned())
    assert len(pings) > 1
    assert {request.headers["anthropic-beta"] for request in app.provider.requests} == {"mine"}
    assert sum("idempotency-key" in request.headers for request in app.provider.requests) == 1
    with conversation_of(app.client()) as chat:
        assert chat.totals().usage.read == 50_000 * (1 + len(pings))
    assert not caplog.records


def test_the_call_after_the_pings_keeps_its_prefix_and_thinking():
    app = Idle()
    first = app.turn()
    settle()
    assert extends(app.turn("todo-second", keepalive=0), first)
    assert len(thoughts(app.sent)) == 1


@pytest.mark.parametrize(("budget", "sent"), [(PING_PRICE / 2, 0), (PING_PRICE * 2.5, 2)])
def test_the_budget_holds_for_the_whole_conversation_on_every_worker(budget, sent):
    app = Idle(keepalive=budget)
    for worker in links(2):
        app.turn(store=worker)
        settle()
    assert len(app.pings) == sent


@pytest.mark.parametrize("event", ["call", "delete"])
def test_a_waiting_sender_stands_down(event):
    app = Idle(hurries=False)
    app.turn()
    assert len(senders()) == 1
    app.turn(keepalive=0) if event == "call" else conversation_of(app.client()).delete()
    settle()
    assert not app.pings


@pytest.mark.parametrize("worker", [0, 1])
def test_a_real_call_on_any_worker_neither_waits_for_a_ping_nor_is_followed_by_it(worker, caplog):
    app, workers = Idle(), links(2)
    in_flight, answered = threading.Event(), threading.Event()
    app.before_reply[2] = lambda: (in_flight.set(), answered.wait(PATIENCE))
    app.turn(store=workers[0])
    assert in_flight.wait(PATIENCE)
    now = app.now
    second = app.turn("todo-second", store=workers[worker], keepalive=0)
    assert len(senders()) == 1
    app.now = now  # the next ping would be on time
    answered.set()
    settle()
    assert len(app.pings) == 1
    assert extends(app.turn(store=workers[1], keepalive=0), second)
    assert len(thoughts(app.sent)) == 2
    assert not caplog.records


def test_a_call_that_fell_back_on_another_worker_ends_the_pings(monkeypatch):
    app, (one, two) = Idle(), links(2)

    def fall_back():
        now = app.now
        monkeypatch.setattr(RENDER, None)
        app.ask(store=two)
        app.now = now

    app.before_reply[2] = fall_back
    app.ask(store=one)
    settle()
    assert len(app.pings) == 1


def test_a_ping_that_is_too_late_is_not_sent():
    app = Idle(interval=400)
    app.turn()
    settle()
    assert not app.pings


@pytest.mark.parametrize("trouble", ["failed", "missed"])
def test_one_bad_ping_is_the_last(trouble, caplog):
    app = Idle()
    app.bare = app.bare.with_options(max_retries=2)
    cold = WARM | {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 50_000}
    app.before_reply[2] = lambda: vars(app.provider).update(usage=cold, failures=[529] * (trouble == "failed"))
    app.turn()
    settle()
    assert len(app.pings) == 1
    assert trouble in caplog.text


def test_no_ping_goes_out_while_the_store_is_down_or_without_a_price(caplog):
    (link,) = links(1)
    app = Idle(store=link)
    app.before_reply[1] = lambda: setattr(link, "is_up", False)
    app.turn()
    unpriced = Idle()
    unpriced.client().messages.create(**unpriced.request(model="claude-opus-9-unlisted"))
    settle()
    assert app.pings == unpriced.pings == []
    assert "no list price" in caplog.text


def test_an_async_client_pings_from_its_loop(caplog):
    app = Idle(kind=anthropic.AsyncAnthropic)

    async def main():
        await app.client().messages.create(**app.request())
        assert not senders()
        await settled()

    asyncio.run(main())
    assert len(app.pings) == len(app.planned()) > 1
    assert not caplog.records


def test_an_async_sender_yields_to_a_call_and_ends_with_its_loop():
    app = Idle(hurries=False, kind=anthropic.AsyncAnthropic)

    async def main():
        await app.client().messages.create(**app.request())
        await app.client(keepalive=0).messages.create(**app.request())
        await settled()
        await app.client().messages.create(**app.request())
        assert len(asyncio.all_tasks()) == 2

    asyncio.run(main())
    assert not app.pings


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_openai_is_pinged_with_a_prewarm_whatever_helper_made_the_call(kind, caplog):
    app = Idle(kind=kind, interval=1620, ttl="auto", profile={"read_price": 0.01})

    async def main():
        sent = app.client().responses.with_raw_response.create(model=GPT, input=app.history, store=False)
        if kind is openai.AsyncOpenAI:
            await sent
        await settled()

    asyncio.run(main())
    settle()
    real, ping, *_ = app.provider.bodies
    assert (ping["input"], ping["prompt_cache_options"]["prewarm"]) == (real["input"], True)
    assert not caplog.records


def test_a_waiting_sender_lets_the_process_end():
    code = f"""
import threading
from clients.provider import App
from support import prose, user

app = App(keepalive=1.0)
app.client().messages.create(model={OPUS!r}, max_tokens=9, messages=[user(prose(50_000))])
print(threading.active_count())
"""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "2\n", "")
