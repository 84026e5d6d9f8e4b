"""A wrapped call whose refusal may be of our making is sent once more. No other is."""

import json

import anthropic
import httpx2
import pytest
from clients.clouds import BEDROCK_OPUS, Bedrock
from clients.provider import App, Provider, thoughts
from support import lifetimes, said, user

from warmprompt import MemoryStore, wrap

MISMATCH = "messages.1.content.0: this thinking block was made under another prefix"


class Refusing(Provider):
    """Answers the next requests with these errors."""

    def __init__(self):
        super().__init__()
        self.errors = []

    def answer(self, request):
        if not self.errors:
            return super().answer(request)
        self.bodies.append(json.loads(request.content))
        return httpx2.Response(400, json={"error": {"message": self.errors.pop(0)}})


@pytest.fixture
def app():
    """Two turns in, with one note."""
    app = App(Refusing())
    app.turn()
    app.turn("todo-second")
    app.provider.bodies.clear()
    return app


def thinking_sent(app):
    return [len(thoughts(body)) for body in app.provider.bodies]


def test_refused_thinking_stays_out_and_later_thinking_stays_in(app):
    app.provider.errors = [MISMATCH]
    app.turn()
    app.turn()
    assert thinking_sent(app) == [2, 0, 1]


def test_a_second_refusal_reaches_the_caller(app):
    app.provider.errors = [MISMATCH, f"Again: {MISMATCH}"]
    with pytest.raises(anthropic.BadRequestError, match="Again"):
        app.turn()
    assert thinking_sent(app) == [2, 0]


@pytest.mark.parametrize("mode", ["on", "shadow", "off"])
def test_a_conversation_outlasts_the_loss_of_its_state_in_any_mode(app, mode):
    store = MemoryStore()
    app.turn(store=store, mode=mode)
    app.provider.bodies.clear()
    app.turn(store=store, mode=mode)
    assert thinking_sent(app) == [1]


def test_switching_off_needs_no_second_try(app):
    app.turn(mode="off")
    app.turn(mode="off")
    assert thinking_sent(app) == [0, 1]


@pytest.mark.parametrize("error", ["max_tokens must be greater than thinking.budget_tokens", "Unknown model."])
def test_a_refusal_for_another_reason_is_not_retried(app, error):
    app.provider.errors = [error]
    with pytest.raises(anthropic.BadRequestError, match=error):
        app.turn()
    assert thinking_sent(app) == [2]


def test_a_request_that_notes_made_too_long_goes_again_under_a_fresh_head(app):
    app.provider.errors = ["prompt is too long"]
    app.turn()
    assert ["todo-first" in said(body) for body in app.provider.bodies] == [True, False]


def test_a_request_that_is_too_long_by_itself_is_not_retried():
    app = App(Refusing())
    app.provider.errors = ["prompt is too long"]
    with pytest.raises(anthropic.BadRequestError):
        app.turn()
    assert len(app.provider.bodies) == 1


def test_a_server_that_refuses_markers_gets_none_for_an_hour():
    app = App(Refusing())
    app.provider.thinks, app.provider.errors = False, ["cache_control: extra inputs are not permitted"]
    for now in (0, 60, 4000):
        app.turn(clock=lambda now=now: now)
    assert [bool(lifetimes(body)) for body in app.provider.bodies] == [True, False, False, True]


def test_converse_goes_again_without_its_reasoning():
    provider, history = Bedrock(), [user([{"text": "Hello."}])]
    client = wrap(provider.client(), "chat")
    history += [client.converse(modelId=BEDROCK_OPUS, messages=history)["output"]["message"], user([{"text": "More."}])]
    provider.errors = [MISMATCH]
    client.converse(modelId=BEDROCK_OPUS, messages=history)
    assert ["reasoningContent" in json.dumps(body) for body in provider.bodies[1:]] == [True, False]
