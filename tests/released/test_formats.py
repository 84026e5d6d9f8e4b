"""What the first release wrote and sent."""

import json

import pytest
from released.stories import FORMATS, STORIES, play, stored
from released.wrapped_story import KEY, WrappedApplication, play_wrapped

from warmprompt import conversation_of


@pytest.mark.parametrize("name", STORIES)
def test_requests_and_dumps_are_byte_for_byte_those_of_the_release(name):
    requests, dump, _ = play(STORIES[name])
    assert json.dumps(requests) == json.dumps(stored(name)["requests"])
    assert json.dumps(dump) == json.dumps(stored(name)["dump"])


@pytest.mark.parametrize("name", STORIES)
def test_a_released_dump_goes_on_as_it_did(name):
    _, _, application = play(STORIES[name])
    chat = application.prompt.resume(stored(name)["dump"])
    assert chat.totals().calls == 4
    assert json.dumps(chat.prepare(application.request(), now=40)) == json.dumps(stored(name)["requests"][-1])


def test_the_redis_entry_is_that_of_the_release():
    assert play_wrapped().redis.entries[KEY].decode() == stored("redis-entry")["entry"]


def test_a_released_redis_entry_goes_on_as_it_did(caplog):
    released = stored("redis-entry")
    application = WrappedApplication(released["history"])
    application.redis.entries[KEY] = released["entry"].encode()
    assert application.turn("third") == released["next_request"]
    with conversation_of(application.client) as chat:
        assert chat.totals().calls == 4
    assert caplog.messages == []


def test_the_request_log_is_that_of_the_release(tmp_path):
    play_wrapped(log=tmp_path / "calls.jsonl")
    assert (tmp_path / "calls.jsonl").read_text() == (FORMATS / "log.jsonl").read_text()
