"""Layouts, the forecast and the audit, held against llama-server's own counters."""

import json
from functools import cache
from itertools import pairwise

import pytest

from benchmarks import probe_cache
from warmprompt.audit.auditor import audit_logs

pytestmark = [pytest.mark.engine, pytest.mark.parametrize("api", probe_cache.APIS)]

PATHS = {"openai-chat": "/v1/chat/completions", "openai-responses": "/v1/responses", "anthropic": "/v1/messages"}


@pytest.fixture(scope="module")
def run(tiny_server):
    return cache(lambda api, layout: probe_cache.run(tiny_server, api, layout))


@pytest.mark.parametrize("layout", probe_cache.LAYOUTS)
def test_the_usage_in_responses_adds_up_to_the_servers_total(run, api, layout):
    calls, evaluated, _ = run(api, layout)
    assert len(calls) >= 20
    assert sum(call.sent - call.cached for call in calls) == evaluated


def test_append_costs_little_more_than_no_change_and_far_less_than_a_rebuilt_prompt(run, api):
    appended = run(api, "append").evaluated
    assert run(api, "unchanging").evaluated < appended <= 1.15 * run(api, "unchanging").evaluated
    assert appended <= 0.4 * run(api, "rebuilt").evaluated


def test_under_append_no_token_is_evaluated_twice(run, api):
    calls = run(api, "append").calls
    assert [call.cached for call in calls[1:]] == [call.sent for call in calls[:-1]]


def test_the_default_evaluates_only_the_todo_list_and_the_users_last_words_again(run, api):
    assert all(0 < before.sent - after.cached < 150 for before, after in pairwise(run(api, "auto").calls))
    assert run(api, "auto").evaluated <= 0.5 * run(api, "rebuilt").evaluated


@pytest.mark.parametrize("layout", ["append", "auto"])
def test_the_forecast_is_close_to_what_the_server_then_reports(run, api, layout):
    for call in run(api, layout).calls:
        forecast = call.forecast
        assert forecast.cause is None
        assert forecast.read == pytest.approx(call.cached, rel=0.01)
        assert forecast.read + forecast.written + forecast.uncached == pytest.approx(call.sent, rel=0.05)


@pytest.fixture
def audit(run, api, tiny_server, tmp_path):
    """Audits a layout's traffic as a proxy would log it, so the audit must tell the API and the route by itself."""

    def audited(layout):
        url, log = tiny_server.url + PATHS[api], tmp_path / "log.jsonl"
        records = [{"url": url, "request": call.request, "response": call.response} for call in run(api, layout).calls]
        log.write_text("\n".join(map(json.dumps, records)))
        return audit_logs([log], what_if=False)

    return audited


@pytest.mark.parametrize("layout", probe_cache.LAYOUTS)
def test_the_audit_predicts_each_read_before_it_sees_the_usage(run, audit, api, layout):
    calls, result = run(api, layout).calls, audit(layout)
    assert (result.conversations, result.violations) == (1, {})
    assert result.usage.total - result.usage.read == run(api, layout).evaluated
    # A break inside a block is placed by estimated token counts; one between blocks, by the usage of earlier calls.
    tolerance = 0.12 if layout == "rebuilt" else 0.01
    assert [row.predicted.read for row in result.rows] == pytest.approx([call.cached for call in calls], rel=tolerance)


@pytest.mark.parametrize("layout", ["unchanging", "append", "auto"])
def test_the_audit_finds_no_fault_in_a_sound_layout(audit, layout):
    assert audit(layout).findings == []


def test_the_audit_blames_the_system_prompt_for_just_the_calls_on_which_the_server_lost_its_cache(run, audit, api):
    calls = run(api, "rebuilt").calls
    lost = {number: before.sent - after.cached for number, (before, after) in enumerate(pairwise(calls), 2)}
    [finding] = audit("rebuilt").findings
    assert finding.cause == "system_changed"
    assert finding.requests == [number for number, tokens in lost.items() if tokens] == [4, 7, 10, 13, 16, 19, 22]
    assert finding.billed_again == pytest.approx(sum(lost.values()), rel=0.1)
