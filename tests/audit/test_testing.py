import pytest
from anthropic.types import TextBlock
from audit.audit_kit import history, request, timed
from support import OPUS, Agent, assistant, call, text, user

from warmprompt import RequestError
from warmprompt.testing import assert_cache_safe


def test_healthy_requests_pass_however_short_they_are():
    assert_cache_safe(request(history(turn), "Be brief.") for turn in range(3))


def test_prepared_requests_pass_while_a_section_changes():
    agent, sent = Agent(model=OPUS), []
    for turn in range(4):
        agent.todo = f"item {turn}"
        sent.append(agent.turn())
    assert_cache_safe(sent)


@pytest.mark.parametrize("model", [OPUS, "gpt-5", "gpt-5.6-sol", "deepseek-v4-pro", "unknown"])
def test_a_fault_in_a_short_prompt_fails_with_the_explanation(model):
    def chat(turn):
        system = {"role": "system", "content": f"It is 09:0{turn}. Be brief."}
        return {"model": model, "messages": [system, user("Hi"), *[assistant("Yes?"), user("Well.")] * turn]}

    with pytest.raises(AssertionError) as failure:
        assert_cache_safe(
            [chat(0), chat(1)] if model != OPUS else [request(history(n), f"It is 09:0{n}.") for n in (0, 1)]
        )
    for words in ("A timestamp changed", "system_changed, in request 2", "09:00", "09:01", "Move it after"):
        assert words in str(failure.value)


def test_a_broken_rule_fails():
    with pytest.raises(AssertionError, match=r"Breaks a rule \(request 1\): the tool call a has no result"):
        assert_cache_safe([request([user("Hi"), assistant([call("a")]), user([text("Stop.")])])])


def test_a_cause_can_be_allowed():
    requests = [request(history(1)), request(history(2), model=OPUS)]
    assert_cache_safe(requests, allow=["model_changed"])
    with pytest.raises(AssertionError, match="The model changed"):
        assert_cache_safe(requests, allow=["expired"])


def test_an_unknown_cause_is_refused():
    with pytest.raises(RequestError, match="'model' is no cause"):
        assert_cache_safe([request(history(0))], allow=["model"])


def test_records_with_times_show_expiry():
    with pytest.raises(AssertionError, match="The cache expired"):
        assert_cache_safe(timed([request(history(0)), request(history(1))], 900))


def test_sdk_objects_in_the_history_are_read():
    messages = history(2)
    messages[1] = assistant([TextBlock(**messages[1]["content"][0])])
    assert_cache_safe([request(history(1)), request(messages)])


def test_nothing_to_check_is_a_failure():
    with pytest.raises(AssertionError, match="no requests"):
        assert_cache_safe([])


def test_one_list_that_grew_under_every_request_gets_a_warning():
    messages = history(2)
    with pytest.warns(UserWarning, match="one list of messages"):
        assert_cache_safe([{"model": "gpt-5", "messages": messages}, {"model": "gpt-5", "messages": messages}])


@pytest.mark.parametrize("bad", [{"model": OPUS}, "text", {"model": OPUS, "system": "Hi", "messages": [{"role": "x"}]}])
def test_what_is_no_request_is_named(bad):
    with pytest.raises(RequestError, match="Request 2 "):
        assert_cache_safe([request(history(0)), bad])
