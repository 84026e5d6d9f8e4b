import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import SONNET, Agent, extends, said, user

from warmprompt import Prompt, PromptError, Section

REQUEST = {"model": SONNET, "messages": [user("Hi")]}


def counting(runs, name):
    def content():
        runs[name] += 1
        return f"{name} number {runs[name]}"

    return content


def test_each_scope_is_computed_as_often_as_it_says():
    runs = Counter()
    scopes = ["global", "project", "conversation", "turn", None]
    prompt = Prompt([Section(str(scope), counting(runs, scope), scope=scope) for scope in scopes])
    for _ in range(2):
        agent = Agent(prompt=prompt)
        agent.send()
        agent.turn()
        agent.resume()
        agent.turn()
        agent.chat.layout()
    assert runs == {"global": 1, "project": 2, "conversation": 2, "turn": 6, None: 6}


def test_a_turn_section_runs_once_even_when_the_head_is_rebuilt():
    runs = Counter()
    agent = Agent(Section("grant", counting(runs, "grant"), delivery="rewrite", reason="must vanish"))
    agent.send()
    assert "grant number 1" not in said(agent.turn())
    assert runs["grant"] == 2


@pytest.mark.parametrize("scope", ["global", "project", "conversation"])
@pytest.mark.parametrize("trigger", ["watch", "invalidate"])
def test_a_snapshot_is_computed_again_on_demand_and_arrives_as_a_note(scope, trigger):
    runs, version = Counter(), [1]
    agent = Agent(Section("s", counting(runs, "s"), scope=scope, watch=lambda: version))
    agent.send()
    before = agent.turn()
    version.append(2) if trigger == "watch" else agent.chat.invalidate("s")
    after = agent.turn()
    agent.turn()
    assert runs["s"] == 2
    assert extends(after, before)
    assert "s number 2" in said(after, "user")


def test_a_fingerprint_that_is_only_an_address_never_hides_a_change():
    runs, same = Counter(), object()
    agent = Agent(Section("s", counting(runs, "s"), scope="project", watch=lambda: same))
    agent.send()
    assert "s number 2" in said(agent.turn())


def flaky(agent):
    if agent.todo == "broken":
        raise OSError("disk gone")
    return "fine"


@pytest.mark.parametrize(("on_error", "withdrawn"), [("keep", False), ("drop", True)])
def test_a_failing_section_follows_on_error_and_is_reported(on_error, withdrawn, caplog):
    agent = Agent(Section("s", flaky, on_error=on_error))
    agent.send()
    agent.todo = "broken"
    assert ('name="s"' in said(agent.turn(), "user")) == withdrawn
    assert agent.events() == ["error"]
    assert "disk gone" in caplog.text


def test_on_error_raise_leaves_the_conversation_as_it_was():
    agent = Agent(Section("s", flaky, on_error="raise"))
    agent.send()
    agent.todo, state = "broken", agent.chat.dump()
    with pytest.raises(OSError, match="disk gone"):
        agent.turn()
    assert agent.chat.dump() == state


def test_a_failed_snapshot_is_tried_again():
    agent = Agent(Section("s", flaky, scope="project"))
    agent.todo = "broken"
    agent.send()
    agent.todo = "mended"
    assert "fine" in said(agent.turn(), "user")


def test_strict_mode_warns_of_a_drifted_snapshot():
    agent = Agent(Section("date", counting(Counter(), "date"), scope="conversation"), strict=True)
    agent.send()
    with pytest.warns(UserWarning, match="'date' has changed since its snapshot"):
        assert "date number 2" not in said(agent.turn())


def test_async_sections_are_awaited_together():
    async def main():
        barrier = asyncio.Barrier(2)

        async def meet():
            await asyncio.wait_for(barrier.wait(), 5)
            return "met"

        chat = Prompt([Section("a", meet), Section("b", lambda: meet())]).start(api="anthropic")
        with pytest.raises(PromptError, match="aprepare"):
            chat.prepare(REQUEST)
        return await chat.aprepare(REQUEST)

    assert said(asyncio.run(main())).count("\nmet\n") == 2


def test_many_tasks_compute_a_global_section_once():
    runs = []

    async def slow():
        runs.append(1)
        await asyncio.sleep(0)
        return "shared"

    async def main():
        prompt = Prompt([Section("g", slow, scope="global")])
        return await asyncio.gather(*(prompt.start(api="anthropic").aprepare(REQUEST) for _ in range(10)))

    assert all("shared" in said(request) for request in asyncio.run(main()))
    assert len(runs) == 1


def test_one_prompt_serves_many_threads_without_mixing_them():
    runs, start = Counter(), threading.Barrier(8)
    prompt = Prompt(
        [
            Section("g", counting(runs, "g"), scope="global"),
            Section("todo", lambda agent: agent.todo, delivery="append"),
        ]
    )

    def converse(number):
        agent = Agent(prompt=prompt)
        start.wait()
        for step in range(20):
            agent.todo = f"user-{number} step {step}"
            request = agent.turn()
        return said(request)

    with ThreadPoolExecutor(8) as pool:
        for number, sent in enumerate(pool.map(converse, range(8))):
            assert sent.count("user-") == sent.count(f"user-{number}") == 20
    assert runs["g"] == 1


@pytest.mark.filterwarnings("ignore:.*since its snapshot")
@pytest.mark.parametrize("strict", [False, True])
def test_a_rebuild_refreshes_snapshots(strict):
    state = {"day": "Monday", "grant": "read"}
    day = Section("day", lambda: state["day"], scope="conversation")
    grant = Section("grant", lambda: state["grant"], delivery="rewrite", reason="It must vanish.")
    agent = Agent(day, grant, strict=strict)
    agent.send()
    state.update(day="Tuesday", grant="write")
    head = said(agent.turn(), "system")
    assert "Tuesday" in head
    assert "Monday" not in head
