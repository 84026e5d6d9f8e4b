"""`keep_results`: old tool results are cleared in bulk, when that pays."""

import copy
import json
from itertools import pairwise

import pytest
from support import GPT, OPUS, SONNET, assistant, call, extends, prose, result, thinking, user

from warmprompt import Prompt, PromptError

KEEP = 3
OUTPUT = prose(800, 2)


class Loop:
    """An agent that reads one file on each step."""

    def __init__(self, model=SONNET, keep_results=KEEP, output=OUTPUT, **options):
        self.prompt, self.model, self.output, self.now = Prompt(prose(1500, 1)), model, output, 0
        api = "openai-chat" if model == GPT else "anthropic"
        self.chat = self.prompt.start(api=api, keep_results=keep_results, **options)
        self.history, self.steps = [user("Read every file.")], 0
        self.send()

    def send(self, wait=5):
        self.now += wait
        return self.chat.prepare({"model": self.model, "max_tokens": 64, "messages": self.history}, now=self.now)

    def step(self, wait=5):
        self.steps += 1
        name = f"c{self.steps}"
        if self.model == GPT:
            calls = [{"id": name, "type": "function", "function": {"name": "read", "arguments": "{}"}}]
            self.history.append({"role": "assistant", "content": None, "tool_calls": calls})
            self.history.append({"role": "tool", "tool_call_id": name, "content": self.output})
        else:
            thought = [thinking(name)] if self.model == OPUS else []
            self.history += [assistant([*thought, call(name)]), user([result(name, self.output)])]
        return self.send(wait)

    def run(self, steps):
        return [self.step() for _ in range(steps)]


def whole_results(request):
    return json.dumps(request).count(json.dumps(OUTPUT))


def test_nothing_is_cleared_unasked():
    assert whole_results(Loop(keep_results=None).run(30)[-1]) == 30


@pytest.mark.parametrize("model", [SONNET, GPT])
def test_results_go_in_bulk_and_the_newest_stay(model):
    counts = [*map(whole_results, Loop(model).run(30))]
    clearings = [(before, after) for before, after in pairwise(counts) if after != before + 1]
    assert clearings
    assert all(before >= 2 * KEEP and after == KEEP for before, after in clearings)


def test_between_clearings_each_request_extends_the_last():
    requests = Loop().run(30)
    assert 1 <= sum(not extends(later, earlier) for earlier, later in pairwise(requests)) <= 3


def test_clearing_makes_a_long_run_cheaper():
    def cost(keep_results):
        loop, total = Loop(keep_results=keep_results), 0
        for _ in range(40):
            loop.step()
            total += loop.chat.forecast().base_tokens
        return total

    assert cost(KEEP) < 0.8 * cost(None)


def test_a_cold_cache_is_cleared_at_once_and_that_is_reported():
    loop = Loop()
    assert whole_results(loop.run(5)[-1]) == 5
    assert whole_results(loop.step(wait=7200)) == KEEP
    assert "cleared" in [event.kind for event in loop.chat.layout().events]


def test_a_cleared_result_still_answers_its_call_and_the_callers_history_is_whole():
    loop = Loop()
    loop.run(5)
    before = copy.deepcopy(loop.history)
    (cleared,) = loop.step(wait=7200)["messages"][2]["content"]
    assert cleared["tool_use_id"] == "c1"
    assert "cleared" in json.dumps(cleared["content"])
    assert loop.history[: len(before)] == before


def test_a_result_that_is_shorter_than_the_placeholder_stays():
    loop = Loop(output="ok")
    loop.run(5)
    assert "cleared" not in json.dumps(loop.step(wait=7200))


def test_what_was_cleared_stays_so_after_a_resume():
    loop = Loop()
    loop.run(5)
    before = loop.step(wait=7200)
    loop.chat = Prompt(prose(1500, 1)).resume(json.loads(json.dumps(loop.chat.dump())))
    assert extends(loop.step(), before)


def test_where_thinking_is_bound_the_provider_is_asked_to_clear():
    loop = Loop(OPUS)
    loop.run(5)
    request = loop.step(wait=7200)
    (edit,) = request["context_management"]["edits"]
    assert edit["keep"] == {"type": "tool_uses", "value": KEEP}
    assert "context-management" in request["extra_headers"]["anthropic-beta"]
    assert whole_results(request) == json.dumps(request).count('"signature"') == 6


def test_behind_a_gateway_bound_thinking_prevents_clearing_and_that_is_reported():
    loop = Loop(OPUS, route="gateway")
    loop.run(5)
    request = loop.step(wait=7200)
    assert whole_results(request) == 6
    assert "context_management" not in request
    assert "cleared" in [event.kind for event in loop.chat.layout().events]


@pytest.mark.parametrize("wrong", [0, -1, 2.5, "3", True])
def test_a_wrong_number_is_named(wrong):
    with pytest.raises(PromptError, match="keep_results"):
        Prompt().start(api="anthropic", keep_results=wrong)
