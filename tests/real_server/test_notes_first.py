"""On a self-hosted model the user's words come last. These tests need no server."""

import pytest

from benchmarks.probe_cache import APIS, histories, plain_request
from warmprompt import Prompt, Section
from warmprompt.testing import assert_cache_safe


def last_message(api, call, delivery, **start):
    """The text of the newest message, when the section changed just before this call."""
    state = ["old value"]
    prompt = Prompt([Section("todo", lambda: state[0], delivery=delivery)])
    chat = prompt.start(api=api, route="self-hosted", **start)
    *_, before, history = list(histories(api))[: call + 1]
    chat.prepare(plain_request(api, before, None))
    state[0] = "new value"
    prepared = chat.prepare(plain_request(api, history, None))
    return str(prepared.get("messages", prepared.get("input"))[-1]), history[-1].get("content")


@pytest.mark.parametrize("delivery", ["append", "latest"])
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("first", [True, False])
def test_a_note_precedes_the_users_words_unless_the_profile_says_otherwise(api, delivery, first):
    text, words = last_message(api, 2, delivery, profile=None if first else {"notes_first": False})
    assert (text.index("new value") < text.index(words)) is first


@pytest.mark.parametrize("delivery", ["append", "latest"])
@pytest.mark.parametrize("api", APIS)
def test_a_note_still_follows_tool_results_in_a_message_of_its_own(api, delivery):
    text, _ = last_message(api, 1, delivery)
    assert "new value" in text
    assert "call_0" not in text


@pytest.mark.parametrize("api", APIS)
def test_the_audit_accepts_a_leading_note_but_not_an_edit_of_the_users_words(api):
    chat = Prompt([Section("todo", lambda: "Fix the parser")]).start(api=api, route="self-hosted")
    calls = list(histories(api))[:4]
    assert_cache_safe([chat.prepare(plain_request(api, call, None)) for call in calls], api=api, route="self-hosted")

    *earlier, newest = calls[2]
    calls[2] = [*earlier, newest | {"content": f"Hurry. {newest['content']}"}]
    with pytest.raises(AssertionError, match="user message"):
        assert_cache_safe([plain_request(api, call, "Be brief.") for call in calls], api=api, route="self-hosted")
