"""What the first release stored opens whole, and its conversations go on."""

import json

import pytest
from clients.provider import thoughts
from properties.targets import DIALECTS
from released.stories import CHANGES, FORMATS, STORIES, Application, play, stored
from released.wrapped_story import KEY, WrappedApplication, play_wrapped
from support import flat
from typer.testing import CliRunner

from warmprompt import conversation_of
from warmprompt.cli import app
from warmprompt.habits.sharing import adopt, export
from warmprompt.habits.table import Habits

ON_CLAUDE_OR_GPT = [name for name, story in STORIES.items() if "claude" in story.model or "gpt" in story.model]


def before_last_call(name):
    """The application as it stood when the dump was made."""
    application = Application(STORIES[name])
    for changes in CHANGES[:-1]:
        application.values |= changes
        application.answer()
    return application


def read_by_model(name, request):
    return DIALECTS[STORIES[name].api].view(request).items


@pytest.mark.parametrize("name", ON_CLAUDE_OR_GPT)
def test_a_dump_of_format_1_goes_on_with_the_same_prefix_and_thinking(name):
    application = before_last_call(name)
    chat = application.prompt.resume(stored(name)["dump"])
    assert chat.totals().calls == 4
    request = chat.prepare(application.request(), now=40)
    assert read_by_model(name, request) == read_by_model(name, stored(name)["requests"][-1])
    assert (chat.forecast().cause, chat.layout().events) == (None, ())
    assert chat.forecast().read > 0

    chat.record(application.answer())
    chat = application.prompt.resume(json.loads(json.dumps(chat.dump())))
    before = read_by_model(name, request)
    assert read_by_model(name, chat.prepare(application.request(), now=50))[: len(before)] == before


@pytest.mark.parametrize("name", STORIES)
def test_a_dump_of_format_1_goes_on_with_a_change(name):
    application = before_last_call(name)
    application.values |= {"todo": "[ ] ship", "system": "Up to $90."}
    chat = application.prompt.resume(stored(name)["dump"])
    sent = json.dumps(chat.prepare(application.request(), now=40))
    assert ("[ ] ship" in sent) == STORIES[name].has_sections
    assert ("Up to $90." in sent) == bool(STORIES[name].system)


@pytest.mark.parametrize("name", STORIES)
def test_a_dump_of_format_2_goes_on_with_the_same_request(name):
    application, pinned = before_last_call(name), stored("dumps-2")[name]
    chat = application.prompt.resume(pinned["dump"])
    assert chat.dump() == pinned["dump"]
    assert chat.prepare(application.request(), now=40) == pinned["next_request"]


@pytest.mark.parametrize("name", STORIES)
def test_a_conversation_that_was_never_stored_sends_the_same_request(name):
    requests, _, _ = play(STORIES[name])
    assert requests[-1] == stored("dumps-2")[name]["next_request"]


def test_habits_of_format_1_open_whole():
    pinned, habits = stored("habits-1"), Habits()
    adopt(habits, json.dumps(pinned).encode())
    assert pinned["habits"]
    assert pinned["traces"]
    assert json.loads(export(habits)) == pinned


def test_a_redis_entry_of_format_1_goes_on_with_the_same_prefix_and_thinking(caplog):
    released = stored("redis-entry")
    application = WrappedApplication(released["history"])
    application.redis.entries[KEY] = released["entry"].encode()
    sent = application.turn("third")
    assert [row[:2] for row in flat(sent)] == [row[:2] for row in flat(released["next_request"])]
    assert len(thoughts(sent)) == 3
    with conversation_of(application.client) as chat:
        assert chat.totals().calls == 4
        assert chat.dump()["data"]["touched"] == ["src/parser.py"]
    assert caplog.messages == []


def test_the_request_log_keeps_its_fields_and_opens(tmp_path):
    play_wrapped(log=tmp_path / "calls.jsonl")
    now, released = (
        [*map(json.loads, path.read_text().splitlines())] for path in (tmp_path / "calls.jsonl", FORMATS / "log.jsonl")
    )
    for record in (*now, *released):
        record["request"], record["sections"] = list(record["request"]), sorted(record["sections"])[-1]
    assert now == released
    report = json.loads(CliRunner().invoke(app, ["audit", str(FORMATS / "log.jsonl"), "--json"]).stdout)
    assert len(report["requests"]) == 3
