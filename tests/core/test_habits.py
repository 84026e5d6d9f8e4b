"""What a prompt's traffic teaches, and where the markers then go."""

import json

import pytest
from support import GPT, SONNET, assistant, call, extends, marked, marker, prose, result, said, text, tool, user

from warmprompt import Prompt

RULES = prose(1500, 1)


class Traffic:
    """The conversations of one prompt, ten seconds apart. The cache does as it is forecast to."""

    def __init__(self, model=SONNET):
        self.prompt, self.model, self.now = Prompt(), model, 0
        self.start()

    def start(self):
        self.chat = self.prompt.start(api="anthropic" if self.model == SONNET else "openai-chat")

    def send(self, messages, system=RULES, usage=None, **more):
        self.now += 10
        if self.model == SONNET:
            body = {"system": system, "messages": messages}
        else:
            body = {"messages": [{"role": "system", "content": system}, *messages]}
        request = self.chat.prepare({"model": self.model, "max_tokens": 64, **body, **more}, now=self.now)
        self.chat.record({"usage": usage or self.forecast_usage()})
        return request

    def forecast_usage(self):
        forecast = self.chat.forecast()
        if self.model == SONNET:
            return billed(read=forecast.read, written=forecast.written, uncached=forecast.uncached)
        details = {"cached_tokens": forecast.read, "cache_write_tokens": forecast.written}
        return {"prompt_tokens": forecast.read + forecast.written + forecast.uncached, "prompt_tokens_details": details}

    def ask_once(self, question, **more):
        self.start()
        return self.send([user(question)], **more)


def billed(read=0, written=0, uncached=0):
    return {"input_tokens": uncached, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}


def history(turns, topic="trains"):
    """So many answered questions, and a new one."""
    messages = [user(f"Question 0 on {topic}.")]
    for number in range(1, turns + 1):
        messages += [assistant(f"Answer {number} on {topic}."), user(f"Question {number} on {topic}.")]
    return messages


def tool_loop(steps, keep=None):
    """With `keep`, all results but the newest few are blanked."""
    messages = [user("Tidy the folder.")]
    for step in range(steps):
        content = prose(200, step) if keep is None or step >= steps - keep else "(removed)"
        messages += [assistant([call(f"c{step}")]), user([result(f"c{step}", content)])]
    return messages


def marks_tail(request):
    content = request["messages"][-1]["content"]
    return isinstance(content, list) and bool(content[-1].keys() & {"cache_control", "prompt_cache_breakpoint"})


@pytest.mark.parametrize("model", [SONNET, GPT])
def test_a_prompt_that_never_gets_a_second_call_has_only_its_head_marked(model):
    traffic = Traffic(model)
    requests = [traffic.ask_once(f"Sort letter {number}.") for number in range(12)]
    assert marks_tail(requests[0])
    assert marked(requests[-1]) == [text(RULES)]


def test_first_calls_are_marked_again_once_conversations_go_on():
    traffic, first_calls = Traffic(), []
    for number in range(20):
        traffic.ask_once(f"Sort letter {number}.")
    for topic in ("trains", "boats", "kites", "bikes"):
        traffic.start()
        first_calls.append(traffic.send(history(0, topic)))
        traffic.send(history(1, topic))
    assert not marks_tail(first_calls[0])
    assert marks_tail(first_calls[-1])


def test_one_prompts_single_calls_do_not_cost_another_its_tail():
    traffic = Traffic()
    traffic.send(history(0))
    traffic.send(history(1))
    for number in range(20):
        single = traffic.ask_once(f"Sort letter {number}.", system=prose(1500, 2))
    assert not marks_tail(single)
    assert marks_tail(traffic.ask_once("A question on boats."))


def test_a_reminder_that_is_never_kept_stands_after_the_last_marker():
    traffic = Traffic()
    for turns in range(4):
        *earlier, last = history(turns)
        request = traffic.send([*earlier, user([text(last["content"]), text(f"{turns} jobs are open.")])])
    assert marked(request)[-1] == text("Question 3 on trains.")


def test_a_question_that_is_kept_without_its_sources_is_not_stored():
    traffic = Traffic()
    for turns in range(4):
        *earlier, last = history(turns)
        request = traffic.send([*earlier, user(f"{prose(300, turns)}\n{last['content']}")])
    assert marked(request)[-1] == text("Answer 3 on trains.")


def test_a_sliding_window_is_not_stored_until_it_stops_sliding():
    traffic = Traffic()
    for turns in range(9):
        sliding = traffic.send(history(turns)[-5:])
    assert marked(sliding) == [text(RULES)]
    for turns in range(9, 12):
        growing = traffic.send(history(turns)[12:])
    assert marks_tail(growing)


def test_pruning_is_marked_before_the_result_that_goes_next():
    traffic = Traffic()
    for steps in range(9):
        request = traffic.send(tool_loop(steps, keep=3))
    assert marked(request)[-1] == call("c5")


def test_examples_that_open_every_request_are_marked_at_their_end():
    traffic, examples = Traffic(), history(3)[:-1]
    for number in range(8):
        traffic.start()
        request = traffic.send([*examples, user(f"Sort letter {number}.")])
    assert marked(request)[-1] == text("Answer 3 on trains.")


def test_a_document_that_is_asked_about_again_is_marked_without_its_question():
    traffic, document = Traffic(), text(prose(2000, 3))
    for number in range(8):
        request = traffic.ask_once([document, text(f"What does clause {number} say?")])
    assert marked(request)[-1] == document


def test_the_text_that_tenants_share_gets_a_block_and_a_marker_of_its_own():
    traffic = Traffic()
    first = traffic.ask_once("Hello.", system=f"{RULES}\nYou serve the bakery.")
    second = traffic.ask_once("Good day.", system=f"{RULES}\nYou serve the garage.")
    assert len(first["system"]) == 1
    assert [block["text"].strip() for block in second["system"]] == [RULES, "You serve the garage."]
    assert "cache_control" in second["system"][0]


def test_a_clock_in_the_middle_of_a_plain_prompt_is_moved_out_for_later_conversations():
    def system():
        return f"{RULES}\nThe station clock shows {traffic.now}.\n{prose(300, 2)}"

    traffic = Traffic()
    for turns in range(10):
        traffic.send(history(turns), system())
    traffic.start()
    current = f"clock shows {traffic.now}."
    request = traffic.send(history(0, "boats"), system())
    assert "clock shows" not in said(request, "system")
    assert current in said(request, "user")
    assert "clock shows" not in json.dumps(marked(request))


def test_a_callers_marker_on_text_that_is_never_repeated_is_dropped():
    traffic = Traffic()
    requests = [traffic.ask_once([text(f"Sort letter {number}.", **marker())]) for number in range(12)]
    assert marks_tail(requests[0])
    assert not marks_tail(requests[-1])


def test_tools_keep_their_order_until_it_is_seen_to_vary():
    def order_sent(names):
        return "".join(each["name"] for each in traffic.ask_once(names, tools=[*map(tool, names)])["tools"])

    traffic = Traffic()
    assert [order_sent(names) for names in ("cab", "cab", "bca", "cba")] == ["cab", "cab", "abc", "abc"]


def test_the_keys_of_a_calls_arguments_keep_one_order():
    def reversed_keys(message):
        part = message["content"][0]
        if message["role"] == "user":
            return message
        return assistant([part | {"input": dict(reversed(part["input"].items()))}])

    traffic = Traffic()
    for steps in range(4):
        earlier = traffic.send(tool_loop(steps))
    assert extends(traffic.send([*map(reversed_keys, tool_loop(4))]), earlier)


def test_a_request_that_opens_with_additional_tools_has_a_head():
    tools = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "shell"}]}
    items = [tools, {"role": "developer", "content": RULES}, user("List the files.")]
    request = Prompt().start(api="openai-responses").prepare({"model": GPT, "store": False, "input": items})
    assert request["input"][0] == tools
    assert "prompt_cache_breakpoint" in request["input"][1]["content"][-1]


def test_markers_that_are_billed_and_never_read_stop_and_the_layout_says_why():
    traffic = Traffic()
    requests = [traffic.send(history(turns), usage=billed(written=1600)) for turns in range(30)]
    assert marked(requests[1])
    assert sum(bool(marked(request)) for request in requests[5:]) <= 6
    assert not marked(requests[-1])
    assert any("billed for cache writes" in event.message for event in traffic.chat.layout().events)


def test_markers_that_were_stopped_return_once_they_are_read():
    traffic = Traffic()
    for turns in range(6):
        stopped = traffic.send(history(turns), usage=billed(written=1600))
    later = [traffic.send(history(turns)) for turns in range(6, 12)]
    assert not marked(stopped)
    assert all(map(marks_tail, later[-4:]))


@pytest.mark.parametrize("model", [SONNET, GPT])
def test_a_new_document_is_stored_at_once_where_documents_get_several_questions(model):
    traffic = Traffic(model)
    for number in range(4):
        document = text(prose(2000, 50 + number))
        traffic.ask_once([document, text("Who wrote it?")], system="Answer from the document.")
        traffic.ask_once([document, text("When?")], system="Answer from the document.")
    assert traffic.chat.forecast().read > 1200


def test_a_request_that_is_sampled_several_times_is_stored_on_the_first():
    traffic = Traffic()
    for number in range(12):
        for _ in range(2):
            traffic.ask_once(prose(2000, 50 + number), system="Write a title.")
    assert traffic.chat.forecast().read > 1200


def test_one_message_that_grows_by_blocks_is_read_up_to_its_newest():
    traffic = Traffic()
    for count in range(1, 15):
        traffic.send([user([text(prose(400, 50 + number)) for number in range(count)])])
    forecast = traffic.chat.forecast()
    assert forecast.read > 12 * (forecast.written + forecast.uncached)


def test_a_paused_turn_is_stored_up_to_its_last_result():
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "trains"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
    assert marks_tail(Traffic().send([user("Look it up."), assistant([text(prose(900, 3)), search, found])]))


@pytest.mark.parametrize("model", [SONNET, GPT])
def test_large_variants_that_take_turns_stay_in_the_head(model):
    traffic = Traffic(model)
    variants = [f"{RULES}\n\n# Role\n{prose(2000, number)}" for number in (7, 8)]
    for turns in range(10):
        request = traffic.send(history(turns), system=variants[turns % 2])
    assert prose(2000, 8) in said(request, "system")
    forecast = traffic.chat.forecast()
    assert forecast.written + forecast.uncached < 200


def test_a_turn_that_another_process_sent_is_read_where_a_marker_looks_no_further_back():
    traffic = Traffic(GPT)
    traffic.send(history(0))
    request = traffic.send(history(3))
    assert "Question 2 on trains." in [part["text"] for part in marked(request)]


def test_the_callers_marker_stands_while_the_first_users_are_still_typing():
    traffic = Traffic()
    requests = [traffic.ask_once([text(f"Hello, I am user {number}.", **marker())]) for number in range(20)]
    assert all(map(marks_tail, requests[:8]))
    assert not marks_tail(requests[-1])


def test_tools_that_cannot_be_added_in_place_end_the_writes():
    traffic = Traffic(GPT)
    for turns in range(8):
        tools = [{"type": "function", "function": {"name": f"step{turns}", "parameters": {"type": "object"}}}]
        request = traffic.send(history(turns), tools=tools)
    assert not marked(request)


def test_the_layout_says_why_each_marker_is_there():
    traffic = Traffic()
    for steps in range(9):
        traffic.send(tool_loop(steps, keep=3))
    head, *_, last = traffic.chat.layout().breakpoints
    assert "same system prompt" in head.reason
    assert "tends to change what follows" in last.reason


def test_totals_set_the_requests_as_written_beside_ours():
    traffic = Traffic()
    for turns in range(5):
        traffic.send(history(turns))
    totals = traffic.chat.totals()
    assert totals.as_written == pytest.approx(totals.usage.total, rel=0.01)  # they have no marker
    assert totals.laid_out == pytest.approx(totals.base_tokens, rel=0.01)
    assert totals.laid_out < totals.as_written / 2
    assert totals.advice == ()


@pytest.mark.parametrize(
    ("messages_at", "advice"),
    [(lambda turns: history(turns)[-5:], "sliding window"), (lambda steps: tool_loop(steps, keep=3), "keep_results=")],
)
def test_totals_advise_what_only_the_application_can_mend(messages_at, advice):
    traffic = Traffic()
    for number in range(10):
        traffic.send(messages_at(number))
    (given,) = traffic.chat.totals().advice
    assert advice in given


def test_the_time_in_which_other_agents_answered_is_not_taken_for_the_users_pause():
    def last_tail_lifetime(*, others_answer):
        traffic = Traffic()
        for topic in ("trains", "boats", "bikes", "cars"):
            traffic.start()
            for turns in range(16):
                traffic.send(history(turns, topic))
        traffic.start()
        for turns in range(3):
            traffic.send(history(turns, "trams"))
        traffic.now += 600
        traffic.send(history(7 if others_answer else 3, "trams"))
        return traffic.chat.layout().breakpoints[-1].ttl

    assert last_tail_lifetime(others_answer=False) == "1h"
    assert last_tail_lifetime(others_answer=True) == "5m"
