import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import OPUS, Agent, call, extends, flat, prose, result, said, text, thinking, tool

from warmprompt import Prompt, Section, StateError, Wording

FORMATS = Path(__file__).parent / "formats"


def story(**options):
    """A conversation that uses most of what a dump can hold. It ends just before a request."""
    agent = Agent(Section("git", lambda agent: f"git {agent.todo[-9:]}", trusted=False), model=OPUS, **options)
    agent.todo = prose(200)
    agent.send(tools=[tool("read")])
    for step in range(3):
        agent.chat.record({"content": [thinking(f"s{step}")], "usage": {"input_tokens": 3000}})
        agent.todo += f"\nitem {step}"
        last = agent.turn([thinking(f"s{step}"), call(f"c{step}")], [result(f"c{step}")], tools=[tool("read")])
    return agent, last


def test_a_resumed_conversation_sends_the_same_bytes_though_the_history_was_re_sorted():
    (agent, _), (twin, _) = story(), story()
    agent.resume()
    agent.history = json.loads(json.dumps(agent.history, sort_keys=True))
    assert json.dumps(agent.turn(tools=[tool("read")])) == json.dumps(twin.turn(tools=[tool("read")]))
    assert agent.chat.dump() == twin.chat.dump()


def test_the_bytes_do_not_depend_on_the_hash_seed():
    code = "import json, test_state; a, r = test_state.story(); print(json.dumps([r, a.chat.dump()]))"
    path = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


def test_a_dump_of_format_1_still_gives_the_request_that_it_gave_but_for_markers():
    stored = json.loads((FORMATS / "state-1.json").read_text())
    agent, _ = story()
    agent.chat = agent.prompt.resume(stored["state"], context=agent)
    sent = agent.send(tools=[tool("read")])
    assert list(sent) == list(stored["request"])
    assert json.dumps([row[:2] for row in flat(sent)]) == json.dumps([row[:2] for row in flat(stored["request"])])


def test_resuming_under_changed_code_keeps_the_head_and_appends_the_differences():
    old = [Section("a", "Be brief."), Section("b", lambda: "old rule", scope="project"), Section("c", lambda: "gone")]
    new = [Section("a", "Be kind."), Section("b", lambda: "new rule", scope="project"), Section("d", "fresh")]
    agent = Agent(prompt=Prompt(old))
    first = agent.send()
    agent.resume(Prompt(new))
    request = agent.turn()
    assert extends(request, first)
    note = flat(request)[-1][1]["text"]
    assert all(part in note for part in ("- Be brief.\n+ Be kind.", "new rule", 'name="c"', "fresh"))


def test_options_and_wording_survive_and_the_context_is_not_dumped():
    agent = Agent(ttl="1h", profile={"wording": Wording(replaced="<now>{text}</now>"), "minimum": 9999})
    agent.secret = "hunter2"
    agent.send()
    agent.resume()
    agent.todo = "second todo"
    assert flat(agent.turn())[-1][1:] == (text("<now>second todo</now>"), {"type": "ephemeral", "ttl": "1h"})
    assert "hunter2" not in json.dumps(agent.chat.dump())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: {**state, "warmprompt_state": 3}, "newer than this release"),
        (lambda state: json.loads(json.dumps(state).replace("item 1", "item 7")), "damaged: .*checksum"),
        (lambda state: {"warmprompt_state": 1, "checksum": 0}, "damaged: it has no 'data'"),
        (json.dumps, "json.loads"),
        (lambda state: None, "not what"),
    ],
)
def test_a_bad_dump_is_named(damage, message):
    agent, last = story()
    with pytest.raises(StateError, match=message):
        agent.prompt.resume(damage(agent.chat.dump()))
    assert extends(agent.turn(tools=[tool("read")]), last)


def test_a_dump_holds_no_messages():
    agent = Agent()
    assert "private words" in said(agent.turn(answer="private words"))
    assert "private words" not in json.dumps(agent.chat.dump())


@pytest.mark.parametrize(("old", "new"), [("'old rule'", "'new rule'"), ("str(500)", "str(50)")])
def test_a_snapshot_is_computed_again_when_its_helper_has_changed(old, new):
    def deployed(expression):
        module = {}
        exec(f"def helper(): return {expression}\ndef rules(): return helper()", module)
        return Prompt([Section("rules", module["rules"], scope="project")])

    agent = Agent(prompt=deployed(old))
    agent.send()
    agent.resume(deployed(new))
    assert f"\n{eval(new)}\n" in said(agent.turn(), "user")


def test_text_that_is_no_longer_trusted_leaves_the_system_prompt():
    agent = Agent(prompt=Prompt([Section("page", "Retrieved text.")]))
    agent.send()
    agent.resume(Prompt([Section("page", "Retrieved text.", trusted=False)]))
    request = agent.turn()
    assert "Retrieved" in said(request, "user")
    assert "Retrieved" not in said(request, "system")
