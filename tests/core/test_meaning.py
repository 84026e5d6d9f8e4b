"""The model is told what the application meant: no stale, borrowed or piled-up prompt."""

import json
import re

import openai
import pytest
from clients.provider import Provider, thoughts
from core.chats import WORKSHOP, Service, on_each_target
from support import GPT, OPUS, SONNET, assistant, flat, prose, said, text, thinking, tool, user

from warmprompt import Prompt, Section, coding_agent, wrap


def with_manual(number):
    return f"{WORKSHOP}\n\n<manual>\npage-{number}\n{prose(700, 100 + number)}\n</manual>"


def pages_in(words):
    return [int(number) for number in re.findall(r"page-(\d+)", words)]


@on_each_target
def test_a_prompt_that_never_changes_goes_out_as_written(target):
    chat, system = Service(target).chat(), f"{WORKSHOP}\r\n\r\nBe kind. \n"
    for _ in range(3):
        sent = chat.ask(system, "What does <prompt-update> mean?")
        assert sent.texts == [("system", system), *chat.history[:-1]]


@on_each_target
def test_a_guard_that_runs_before_each_turn_and_the_agent_keep_their_own_prompts(target):
    service, guard = Service(target), "Ist die Nachricht harmlos? Antworte mit ja oder nein."
    chat = service.chat()
    for number in range(3):
        question = f"Is bike {number} ready?"
        checked, _ = service.send(chat.name, guard, [*chat.history, ("user", question)])
        assert checked.said("system") == guard
        assert chat.ask(WORKSHOP, question).texts == [("system", WORKSHOP), *chat.history[:-1]]


@on_each_target
def test_each_agent_of_a_hand_off_has_its_own_prompt_alone(target):
    chat = Service(target).chat()
    for system in ("Greet the rider. Quote no price.", "Quote the price of the repair.", WORKSHOP, "Say goodbye."):
        assert chat.ask(system).texts == [("system", system), *chat.history[:-1]]


@on_each_target
def test_a_retrieved_page_replaces_the_one_before(target):
    chat = Service(target).chat()
    assert [pages_in(chat.ask(with_manual(number)).said()) for number in range(6)] == [[0], [1], [2], [3], [4], [5]]


@pytest.mark.parametrize("target", ["sonnet", "chat"])
def test_a_counter_soon_leaves_no_old_value_in_view(target):
    chat = Service(target).chat()
    views = [pages_in(chat.ask(f"{WORKSHOP}\n\n# Reading\npage-{number}").said()) for number in range(12)]
    assert [view[-1] for view in views] == list(range(12))
    assert views[-2:] == [[10], [11]]


@pytest.mark.parametrize("target", ["llama", "gemini"])
@pytest.mark.parametrize(
    "template",
    [
        "Read page-{} aloud. Be brief.",
        WORKSHOP + "\nRead page-{}.\nBe brief.",
        "你是修车助手。" * 200 + "请读 page-{}。",
    ],
    ids=["one line", "no heading", "Chinese"],
)
def test_a_model_that_is_not_known_to_follow_notes_sees_no_old_value(target, template):
    chat = Service(target).chat()
    for number in (0, 0, 1, 1, 2, 3, 3):
        assert pages_in(chat.ask(template.format(number)).said()) == [number]


def test_a_switch_to_such_a_model_leaves_the_old_values_behind():
    chat = Service("chat").chat()
    chat.ask(f"{WORKSHOP}\n\n# Reading\npage-1")
    assert pages_in(chat.ask(f"{WORKSHOP}\n\n# Reading\npage-2").said()) == [1, 2]
    assert pages_in(chat.ask(f"{WORKSHOP}\n\n# Reading\npage-2", model="glm-5.2").said()) == [2]


def test_a_list_that_is_only_reordered_does_not_pile_up():
    chat, stands = Service("opus").chat(), ["north stand", "south stand", "east stand", "west stand"]
    for _ in range(8):
        stands.append(stands.pop(0))
        assert chat.ask(f"{WORKSHOP}\n\n# Free stands\n" + "\n".join(stands)).said().count("north stand") <= 2


def with_jobs(*, stand, jobs, minute):
    """A prompt with no headings around what changes: a line in its middle, and a list just above a clock."""
    waiting = "".join(f"Job {number} is waiting.\n" for number in range(jobs))
    return f"{WORKSHOP}\nUse stand {stand}.\n{prose(200, 2)}\n{waiting}The time is 09:{minute:02}."


def test_a_clock_that_has_left_the_head_does_not_make_other_changes_cost_a_new_one():
    chat, heads = Service("sonnet").chat(), []
    for minute in range(40):
        later = max(0, minute - 10)
        sent = chat.ask(with_jobs(stand=later // 7, jobs=later // 5, minute=minute))
        heads.append(sent.head)
    assert len(set(heads[10:])) == 1
    assert re.findall(r"09:\d\d", sent.said()) == ["09:39"]
    assert "Use stand 4." in sent.said()
    assert "Job 4 is waiting." in sent.said()


def test_lines_beside_a_clock_follow_it_out_of_the_head_once_they_keep_changing():
    chat = Service("sonnet").chat()
    for minute in range(20):
        sent = chat.ask(with_jobs(stand=0, jobs=max(0, minute - 10), minute=minute))
    assert "Job 0" not in sent.head
    assert sent.said().count("Job 0") == 1


def test_notes_go_on_after_a_new_head_however_many_side_calls_there_were():
    now = 0
    service = Service("sonnet", clock=lambda: now)
    chat, heads = service.chat(), []
    for turn in range(18):
        now += 86_400 if turn == 12 else 10
        service.send("chat", "Say whether this is harmless.", [("user", f"Words {turn}.")])
        heads.append(chat.ask(f"{WORKSHOP}\n\n# Stand\nUse stand {(turn + 2) // 3}.").head)
    assert heads[11] != heads[12]
    assert len(set(heads[12:])) == 1


def test_an_edited_turn_sees_nothing_of_the_turns_that_it_discards():
    chat = Service("opus").chat()
    for number in range(4):
        chat.ask(f"{WORKSHOP}\n\n# Reading\npage-{number}")
    del chat.history[4:]
    assert pages_in(chat.ask(f"{WORKSHOP}\n\n# Reading\npage-7", "I meant the rear wheel.").said()) == [0, 1, 7]


def test_instructions_do_not_pile_up_in_a_history_that_the_server_holds():
    provider, last = Provider(), None
    client = wrap(provider.client(openai.OpenAI), "chat", route="direct")
    for number in range(4):
        last = client.responses.create(
            model=GPT, instructions=with_manual(number), input="Go on.", previous_response_id=last
        ).id
        assert pages_in(json.dumps(provider.view)) == [number]


class HeldChat:
    """A chat on Responses whose history the server holds, under a section that changes on each call."""

    def __init__(self, model, held_by="previous_response_id"):
        self.provider, self.model, self.held_by = Provider(), model, held_by
        self.id = "conv_1" if held_by == "conversation" else None
        self.prompt = Prompt([Section("page", lambda: f"page-{self.page}", scope="turn")])

    def ask(self, page, mode="on"):
        self.page = page
        client = wrap(self.provider.client(openai.OpenAI), "chat", prompt=self.prompt, route="direct", mode=mode)
        reply = client.responses.create(model=self.model, input="Go on.", **{self.held_by: self.id})
        self.id = self.id if self.held_by == "conversation" else reply.id
        return json.dumps(self.provider.view)


def test_a_model_that_old_copies_mislead_gets_new_instructions_where_the_server_holds_the_history():
    chat = HeldChat("grok-4")
    assert [pages_in(chat.ask(number)) for number in range(4)] == [[0], [1], [2], [3]]


@pytest.mark.parametrize("held_by", ["previous_response_id", "conversation"])
def test_notes_that_a_server_holds_are_retracted_once_on_leaving_and_restated_on_return(held_by):
    chat = HeldChat(GPT, held_by)
    chat.ask(0)
    chat.ask(1)
    chat.ask(2, mode="off")
    seen = chat.ask(3, mode="off")
    assert seen.count("it no longer applies") == 1
    assert seen.index("it no longer applies") > seen.index("page-1")
    assert "page-3" in chat.provider.bodies[-1]["instructions"]
    chat.ask(1)
    assert "page-1" in json.dumps(chat.provider.bodies[-1]["input"])


def test_another_makers_model_on_messages_sees_no_old_copy_beside_its_thinking():
    history = [user("Begin.")]
    chat = Prompt([Section("page", lambda: f"page-{len(history) // 2}", scope="turn")]).start(api="anthropic")
    for number in range(3):
        sent = chat.prepare({"model": "MiniMax-M3", "max_tokens": 9, "messages": history})
        assert (pages_in(json.dumps(sent)), len(thoughts(sent))) == ([number], number)
        history += [assistant([thinking(f"thought {number}"), text("Done.")]), user("Go on.")]


def converse_about_pages(**options):
    """Four turns on a model that thinks, under a section that asks to be latest-only."""
    provider, history, page = Provider(), [user("Begin.")], {}
    prompt = Prompt([Section("page", lambda: f"page-{page['number']}", delivery="latest")])
    client = wrap(provider.client(), "chat", prompt=prompt, route="direct", **options)
    for page["number"] in range(4):
        reply = client.messages.create(model=OPUS, max_tokens=64, messages=history)
        history = [*history, assistant(reply.content), user("Go on.")]
    assert [len(thoughts(body)) for body in provider.bodies] == [0, 1, 2, 3]
    return provider


def test_clear_at_gives_latest_only_text_beside_bound_thinking(caplog):
    provider = converse_about_pages(profile={"clear_at": True})
    holders = [each for each in provider.bodies[-1]["messages"] if pages_in(json.dumps(each))]
    assert [(each["role"], each["clear_at"]) for each in holders] == [("system", "next_user_message")] * 4
    assert "clear-at" in provider.requests[-1].headers["anthropic-beta"]
    assert caplog.messages == []


def test_without_clear_at_that_text_stays_and_the_log_says_so(caplog):
    assert pages_in(said(converse_about_pages().bodies[-1])) == [0, 1, 2, 3]
    assert "asks for delivery='latest', but is appended" in caplog.text


def test_several_system_messages_keep_their_roles_names_and_order():
    own = [
        {"role": "developer", "content": "Name the part."},
        {"role": "system", "name": "sample_question", "content": "What holds the wheel?"},
        {"role": "system", "name": "sample_answer", "content": "The fork."},
    ]
    chat = Prompt("Be polite.").start(api="openai-chat")
    sent = chat.prepare({"model": "gpt-4.1", "messages": [*own, user("What stops it?")]})["messages"]
    assert sent[0] == {"role": "developer", "content": "Be polite.\n\nName the part."}
    assert sent[1:3] == own[1:]


def test_an_attribution_line_stays_first_and_alone_and_the_other_blocks_keep_their_order():
    line = "x-anthropic-billing-header: cc_version=9.9;"
    system = [text(line), text("One.", citations=None), text("Two.")]
    chat = Prompt([Section("identity", "Be polite.", scope="global")]).start(api="anthropic")
    sent = chat.prepare({"model": SONNET, "max_tokens": 64, "system": system, "messages": [user("Hello.")]})
    assert [block["text"] for block in sent["system"]] == [line, "Be polite.", "One.", "Two."]


def test_an_override_is_the_whole_prompt(tmp_path):
    chat = coding_agent(tmp_path, override="Only review.").start(api="openai-chat")
    assert said(chat.prepare({"model": GPT, "messages": [user("Hello.")]}), "system", "developer") == "Only review."


def test_a_prompt_that_quotes_one_of_our_heads_still_gets_its_sections():
    quoted = Service("opus", prompt=Prompt([Section("hour", lambda: "noon")])).chat().ask("Be brief.").head
    sent = Service("opus", prompt=Prompt("Lend no tools.")).chat().ask(f"Explain this prompt:\n{quoted}")
    assert "Lend no tools." in sent.head


def test_values_that_only_python_takes_for_equal_are_told_apart():
    chat = Prompt().start(api="anthropic")
    for default in (1, True, 1.0):
        tools = [tool("pump", input_schema={"type": "object", "default": default})]
        sent = chat.prepare({"model": SONNET, "max_tokens": 64, "tools": tools, "messages": [user("Hello.")]})
        assert json.dumps(flat(sent)[0][1]["input_schema"]["default"]) == json.dumps(default)


@pytest.mark.parametrize("model", ["claude-haiku-7", "gpt-8", "gemini-6-pro", "grok-6", "glm-7", "deepseek-v6"])
def test_an_unlisted_member_of_a_family_gets_a_long_section_whole(model):
    catalogue = "spoke nipple rim hub " * 12_000
    chat = Prompt([Section("catalogue", catalogue)]).start(api="openai-chat")
    assert catalogue.strip() in said(chat.prepare({"model": model, "messages": [user("Hello.")]}))
