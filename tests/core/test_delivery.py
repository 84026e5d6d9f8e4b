import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GLM, GPT, OPUS, SONNET, Agent, call, extends, flat, prose, result, said, text, thinking

from warmprompt import Prompt, Section
from warmprompt.assembly.passages import Passage
from warmprompt.assembly.split import pieces
from warmprompt.conversation.content.notes import applied, changes


@pytest.mark.parametrize(
    ("model", "role"),
    [(SONNET, "user"), ("claude-sonnet-5", "user"), (OPUS, "system"), (GPT, "developer"), (GLM, "user"), ("x", "user")],
)
def test_a_change_is_appended_in_the_role_that_the_model_honours_and_replayed(model, role):
    agent = Agent(model=model, delivery="auto" if "claude" in model or model == GPT else "append")
    first = agent.send()
    agent.todo = "second todo"
    second, third = agent.turn(), agent.turn()
    assert flat(second)[-1][0] == role
    assert "second todo" in flat(second)[-1][1]["text"]
    assert extends(second, first)
    assert extends(third, second)
    assert said(third).count("second todo") == 1


def test_a_note_follows_tool_results_and_is_never_inside_one():
    agent = Agent()
    agent.send()
    agent.todo = "second todo"
    content = agent.turn([call("a"), call("b")], [result("a"), result("b")])["messages"][-1]["content"]
    assert content[:2] == [result("a"), result("b")]
    assert "second todo" in content[2]["text"]


def test_a_large_section_is_sent_as_its_changed_lines():
    agent = Agent()
    agent.todo = f"{prose(500)}\nold line\n{prose(500, 1)}"
    agent.send()
    agent.todo = agent.todo.replace("old line", "new line")
    note = flat(agent.turn())[-1][1]["text"]
    assert "- old line\n+ new line" in note
    assert len(note) < 240


@pytest.mark.parametrize("tokens", [120, 500])
def test_a_model_that_old_copies_mislead_sees_no_old_line_of_a_large_section(tokens):
    agent = Agent(model=GLM)
    for door in range(5):
        agent.todo = f"{prose(tokens)}\nUse door {door}.\n{prose(tokens, 1)}"
        assert re.findall(r"Use door (\d)", json.dumps(agent.turn())) == [str(door)]


def test_a_large_section_whose_last_line_changes_stays_where_a_prefix_cache_reads_the_rest():
    agent = Agent(model=GLM)
    for count in range(10):
        agent.todo = f"{prose(6000)}\nItems in the cart: {count}"
        sent = agent.turn()
        agent.chat.record({"usage": {"prompt_tokens": agent.chat.forecast().read + agent.chat.forecast().uncached}})
        assert agent.todo in said({"messages": sent["messages"][:1]})
    assert agent.chat.layout().sections[-1].delivery == "rewrite"
    totals = agent.chat.totals()
    assert totals.laid_out < 1.1 * totals.as_written


def test_an_edit_inside_one_very_long_line_is_small():
    agent = Agent()
    agent.todo = " ".join(f"word{number}" for number in range(3000))
    agent.send()
    agent.todo = agent.todo.replace("word1500 ", "changed words ")
    assert len(flat(agent.turn())[-1][1]["text"]) < 1500


def test_a_withdrawn_section_is_declared_void_and_can_return():
    agent = Agent()
    agent.send()
    agent.todo = None
    assert 'name="todo"' in said(agent.turn(), "user")
    agent.todo = "first todo"
    assert "first todo" in flat(agent.turn())[-1][1]["text"]


lines = (
    st.lists(st.sampled_from(["a", "b", "", "c " * 400, "d. " * 300, "e\r"]), min_size=1)
    .map("\n".join)
    .filter(str.strip)
)


@given(lines, lines, st.booleans())
def test_applying_a_note_gives_the_new_text(old, new, labelled):
    told = {"s": Passage("s", old, 3, labelled=labelled)}
    assert applied(told, changes(told, [Passage("s", new, 3)]))["s"].text == new


def test_untrusted_text_never_has_the_systems_authority():
    agent = Agent(Section("git", lambda agent: f"commit {agent.todo}", scope="turn", trusted=False), model=OPUS)
    assert "commit first" in agent.send()["messages"][0]["content"][0]["text"]
    agent.todo = "second"
    request = agent.turn()
    assert "commit" not in said(request, "system")
    assert "commit second" in request["messages"][-2]["content"][-1]["text"]
    assert request["messages"][-1]["role"] == "system"


@pytest.mark.parametrize("model", [SONNET, GPT])
def test_latest_text_stands_after_the_last_marker_and_is_not_kept(model):
    agent = Agent(Section("clock", lambda agent: f"time {agent.now}", delivery="latest"), model=model)
    agent.send()
    request = agent.turn()
    *_, (_, before, mark), (_, last, no_mark) = flat(request)
    assert (before, bool(mark), no_mark) == (text("Go on."), True, None)
    assert "time 2" in last["text"]
    assert "time 1" not in said(request)
    assert agent.chat.forecast().cause is None


def test_latest_becomes_append_on_a_cache_of_whole_requests_and_that_is_reported():
    agent = Agent(Section("clock", lambda agent: f"time {agent.now}", delivery="latest"), model="deepseek-v4-pro")
    agent.send()
    second = agent.turn()
    assert extends(agent.turn(), second)
    assert [(event.kind, event.section) for event in agent.chat.layout().events] == [("delivery", "clock")]


def test_rewrite_removes_the_old_text_everywhere():
    agent = Agent(Section("grant", lambda agent: agent.grant, delivery="rewrite", reason="can be revoked"))
    agent.grant = "may push"
    agent.send()
    agent.turn()
    agent.grant = None
    assert "may push" not in said(agent.turn())
    assert "rewrite" in agent.chat.forecast().explanation


def test_bound_thinking_is_given_up_only_once_notes_make_the_text_a_tenth_longer():
    agent = Agent(model=OPUS)
    kept = agent.send()
    for step in range(200):
        agent.todo = f"{step}/200"  # its notes have far more tokens to the character than prose has
        body = agent.turn([thinking(str(step)), text("Done.")])
        if not extends(body, kept):
            break
        kept = body
    fresh = len(said(body))
    assert 1.05 * fresh + 1000 < len(said(kept)) <= 1.1 * fresh + 1600


def test_the_bound_on_notes_holds_beside_thinking_in_a_dense_script():
    agent = Agent(model=OPUS)
    for step in range(12):
        agent.todo = f"page-{step}\n" + "".join(chr(0x4E00 + 450 * step + offset) for offset in range(450))
        assert said(agent.turn([thinking(str(step)), text("Done.")])).count("page-") <= 3


def test_notes_past_a_tenth_of_the_window_are_folded_into_the_head():
    agent = Agent(profile={"window": 20_000}, delivery="append")
    rebuilds = 0
    for step in range(30):
        agent.todo = prose(90, step)
        request = agent.turn()
        if "rebuild" in agent.events():
            rebuilds += 1
            assert agent.todo in said(request, "system")
            assert "prompt-update" not in said(request, "user")
    assert 1 <= rebuilds <= 2


SYSTEM = (
    "Intro.\n\n# Rules\n{rules}\n\n```\n# no heading\n```\n<env>\ntime {time}\n</env>\nBye.\n## Todo ({time})\n  item"
)


def test_the_callers_system_prompt_is_kept_and_its_changes_become_small_notes():
    agent = Agent(prompt=Prompt(), model=OPUS)
    first = agent.send(system=SYSTEM.format(rules=prose(900), time=1))
    assert [part["text"] for part in first["system"]] == [SYSTEM.format(rules=prose(900), time=1)]
    second = agent.turn(system=SYSTEM.format(rules=prose(900), time=2))
    assert extends(second, first)
    note = flat(second)[-1][1]["text"]
    assert "time 2" in note
    assert "Todo (2)" in note
    assert len(note) < 400


def test_a_system_prompt_is_split_at_blocks_headings_and_tags():
    whole = f"{SYSTEM}\n\nAnother block."
    titles = [piece.title for piece in pieces(whole, (0, len(SYSTEM) + 2))]
    assert titles == ["", "Rules", "env", "after env", "Todo ({time})", ""]


def test_an_altogether_different_system_prompt_gets_a_head_of_its_own():
    agent = Agent(prompt=Prompt())
    main = agent.send(system=prose(900, 1))
    assert prose(900, 1) not in said(agent.send(system=prose(900, 2)))
    assert extends(agent.turn(system=prose(900, 1)), main)
