import asyncio
import multiprocessing
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anthropic
import openai
import pytest
import redis
import redis.asyncio
from clients.link import Link, links
from clients.provider import PATIENCE, PROMPT, App, openai_app, thoughts
from clients.worker import Turn, serve, serve_through_redis
from hypothesis import given, settings
from hypothesis import strategies as st
from support import OPUS, extends, user

from warmprompt import MemoryStore, PromptError, RedisStore, Section, conversation_of

# Workers share nothing with this process, not even its hash seed, and the SDK is imported once for them all.
WORKERS = multiprocessing.get_context("forkserver")
WORKERS.set_forkserver_preload(["anthropic.resources.messages", "pytest", "redis", "warmprompt.clients.wrap"])


@pytest.mark.parametrize("decodes", [False, True])
def test_any_worker_serves_the_next_call(server, decodes, caplog):
    app = App()
    sent = [app.turn(f"todo-{turn}", store=server.client(decode_responses=decodes)) for turn in range(4)]
    assert all(map(extends, sent[1:], sent))
    assert len(thoughts(sent[-1])) == 3
    assert not caplog.records
    assert 604_000 < server.client().ttl(f"warmprompt:{app.name}") <= 604_800


def test_prefixes_keep_tenants_apart_and_entries_expire(server):
    client = server.client()
    for tenant in ("a", "b"):
        sent = App(name="same").turn(f"todo-{tenant}", store=RedisStore(client, prefix=f"{tenant}:", expire=60))
        assert str(sent).count("todo-") == 1
        assert 0 < client.ttl(f"{tenant}:same") <= 60


HABITS = "warmprompt:\x1fhabits"
DAMAGE = {
    "lost": lambda client, key: client.delete(key),
    "cut short": lambda client, key: client.set(key, client.get(key)[:-40]),
    "edited": lambda client, key: client.set(key, client.get(key).replace(b"todo-first", b"todo-later")),
    "binary": lambda client, key: client.set(key, b"\xff\x00"),
    "nested": lambda client, key: client.set(key, b"[" * 100_000),
    "newer": lambda client, key: client.set(key, client.get(key).replace(b'_state":2', b'_state":99')),
    "newer entry": lambda client, key: client.set(key, b"[2" + client.get(key)[2:]),
    "another's": lambda client, key: client.set(key, client.get("warmprompt:other")),
    "another type": lambda client, key: (client.delete(key), client.lpush(key, "x")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_costs_one_logged_miss(server, damage, caplog):
    App(name="other", store=server.client()).turn("todo-secret")
    app = App()
    app.turn(store=server.client())
    DAMAGE[damage](server.client(), f"warmprompt:{app.name}")
    missed = app.turn("todo-later", store=server.client())
    assert (str(missed).count("todo-"), thoughts(missed)) == (1, [])
    assert "has a history but no state" in caplog.text
    caplog.clear()
    assert extends(app.turn("todo-last", store=server.client()), missed)
    assert not caplog.records


def test_redis_goes_down_and_comes_back_stale(server, caplog):
    app, one, two = App(), server.client(), server.client()
    first = app.turn(store=one)
    one.save()
    server.stop()
    assert extends(app.turn("todo-second", store=one), first)  # from the live copy
    assert "was not read" in caplog.text
    assert "was not saved" in caplog.text
    app.turn("todo-third", store=two)
    server.start()
    missed = app.turn("todo-first", store=server.client())
    assert extends(app.turn("todo-second", store=one), missed)
    assert len(thoughts(app.sent)) == 2  # the first turn's, and the one made since


def test_a_worker_that_rode_out_an_outage_keeps_its_newer_state():
    (link,) = links(1)
    app = App(store=link)
    app.turn()
    link.is_up, link.attempts = False, 0
    app.turn("todo-second")
    assert link.attempts == 2
    link.is_up = True
    assert len(thoughts(app.turn("todo-third"))) == 2


@pytest.mark.parametrize("winner", [0, 1])
def test_either_of_two_racing_replies_keeps_its_prefix_and_thinking(winner, caplog):
    app, (one, two, three), replies = App(), links(3), []
    app.turn(store=one)

    def race():
        app.todo = "todo-inner"
        replies.append(app.ask(store=two))

    app.todo, app.provider.during_call = "todo-outer", race
    replies.insert(0, app.ask(store=one))
    app.accept(replies[winner])
    assert extends(app.turn(store=three), app.provider.bodies[1 + winner])
    assert len(thoughts(app.sent)) == 2
    assert not caplog.records


def test_thinking_is_not_credited_to_an_attempt_that_did_not_think():
    app, (one, two) = App(), links(2)
    app.turn(store=one)
    two.is_up, app.todo = False, "todo-unsaved"
    kept = app.ask(store=two)
    app.provider.thinks, app.todo = False, "todo-saved"
    app.ask(store=one)
    app.accept(kept)
    assert len(thoughts(app.turn(store=one))) == 1  # that of the first turn


class Killed(BaseException):
    pass


def kill():
    raise Killed


FAULTS = st.sampled_from(["none", "none", "race", "killed", "cut off", "cut in flight", "lost", "rolled back"])
SCRIPTS = st.lists(st.tuples(FAULTS, st.integers(0, 2), st.integers(0, 2), st.integers(0, 2)), max_size=12)


def upset(fault, provider, link, snapshots, number):
    snapshots.append(dict(link.data))
    link.is_up = fault != "cut off"
    if fault in ("lost", "rolled back"):
        link.data.clear()
        link.data.update(snapshots[-1 - number % len(snapshots)] if fault == "rolled back" else {})
    provider.during_call = {"killed": kill, "cut in flight": lambda: setattr(link, "is_up", False)}.get(fault)


@settings(max_examples=40)
@given(SCRIPTS)
def test_no_run_of_faults_hides_a_value_or_earns_a_400(script):
    app, workers, snapshots = App(), links(3), []
    for fault, worker, value, number in script:
        upset(fault, app.provider, workers[worker], snapshots, number)
        app.todo, replies = f"todo-{value}", []

        def race(number=number, replies=replies):
            app.todo = f"todo-{number}"
            replies.append(app.ask(store=workers[number]))

        if fault == "race":
            app.provider.during_call = race
        try:
            replies.append(app.ask(store=workers[worker]))
            app.accept(replies[value % len(replies)])
        except Killed:
            workers[worker] = Link(workers[worker].data)


@settings(max_examples=40)
@given(SCRIPTS)
def test_no_run_of_faults_hides_a_value_from_a_chain_of_responses(script):
    app, workers, snapshots = openai_app(), links(3), []
    for fault, worker, value, number in script:
        upset(fault, app.provider, workers[worker], snapshots, number)
        try:
            app.respond(f"todo-{value}", "previous", store=workers[worker])
        except Killed:
            workers[worker] = Link(workers[worker].data)


def test_in_an_outage_a_conversation_on_the_server_is_told_every_value():
    app, (one, two) = openai_app(), links(2)
    app.respond("todo-a", "conversation", store=one)
    app.respond("todo-b", "conversation", store=two)
    one.is_up = False
    app.respond("todo-a", "conversation", store=one)


@pytest.mark.parametrize("kind", [anthropic.Anthropic, openai.OpenAI])
def test_a_streamed_reply_keeps_its_thinking_on_another_worker(kind):
    app, (one, two) = App(kind=kind), links(2)
    if kind is anthropic.Anthropic:
        with app.client(store=one).messages.stream(**app.request()) as stream:
            app.accept(stream.get_final_message())
        app.turn("todo-second", store=two)
    else:
        chunks = list(app.client(store=one).chat.completions.create(**app.request(), stream=True))
        reply = {"role": "assistant", "content": "Done.", **chunks[1].choices[0].delta.to_dict()}
        app.client(store=two).chat.completions.create(model=OPUS, messages=[*app.history, reply, user("Go on.")])
    assert len(thoughts(app.provider.bodies[-1])) == 1


def test_touch_fork_and_delete_reach_other_workers():
    app, (one, two) = App(), links(2)
    parent = app.turn(store=one)

    def touch():
        with conversation_of(app.client(store=two)) as chat:
            chat.touch("src/a.py")

    app.provider.during_call = touch
    app.turn(store=one)
    with conversation_of(app.client(store=one)) as chat:
        assert "src/a.py" in str(chat.dump())
        assert chat.forecast().read > 0

    conversation_of(app.client(store=two)).fork("child")
    child = App(name="child", store=one)
    child.history = list(app.history)
    assert extends(child.turn("todo-child"), parent)
    assert len(thoughts(child.sent)) == 2
    assert "todo-child" not in str(app.turn(store=one))

    app.provider.during_call = conversation_of(app.client(store=two)).delete
    app.turn(store=one)
    assert set(one.data) == {"warmprompt:child", HABITS}


def touched(app, **options):
    with conversation_of(app.client(**options)) as chat:
        return set(chat.dump()["data"]["touched"])


@pytest.mark.parametrize("decodes", [False, True])
def test_a_touch_and_an_invalidation_outlive_a_call_that_writes_over_them(server, decodes, caplog):
    meanwhile, rules = [], ["rules-old"]
    prompt = PROMPT.with_sections(
        Section("rules", lambda: rules[0], scope="conversation"),
        Section("slow", lambda: (meanwhile and meanwhile.pop()()) or "Slow."),
    )
    app, worker = App(prompt=prompt), lambda: server.client(decode_responses=decodes)
    app.turn(store=worker())

    def signal():
        rules[0] = "rules-new"
        with conversation_of(app.client(store=worker())) as chat:
            chat.touch("a.py")
            chat.invalidate("rules")

    meanwhile.append(signal)
    app.turn(store=worker())
    assert "rules-new" in str(app.turn(store=worker()))
    assert touched(app, store=worker()) == {"a.py"}
    assert not caplog.records


@pytest.mark.parametrize("module", [redis, redis.asyncio])
def test_tools_that_run_at_once_lose_no_touch(server, module):
    app = App(kind=anthropic.AsyncAnthropic)
    workers = [module.Redis(host="127.0.0.1", port=server.port, socket_timeout=10) for _ in range(3)]

    async def tool(number):
        await asyncio.sleep(number / 2000)
        async with conversation_of(app.client(store=workers[number % 3])) as chat:
            chat.touch(f"{number}.py")
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*map(tool, range(24)))

    asyncio.run(main())
    assert touched(App(name=app.name), store=server.client()) == {f"{number}.py" for number in range(24)}


def test_a_touch_in_an_outage_is_kept_though_another_worker_has_gone_on():
    app, (one, two, three) = App(), links(3)
    app.turn(store=one)
    one.is_up = False
    with conversation_of(app.client(store=one)) as chat:
        chat.touch("a.py")
    app.turn(store=two)
    one.is_up = True
    app.turn(store=one)
    assert touched(app, store=three) == {"a.py"}


def test_reading_a_conversation_writes_nothing(caplog):
    app, (one, two) = App(), links(2)
    assert (touched(app, store=one), one.data) == (set(), {})
    app.turn(store=one)
    with conversation_of(app.client(store=one)):
        app.turn("todo-second", store=two)
    assert len(thoughts(app.turn(store=two))) == 2
    assert not caplog.records


def test_a_handle_that_is_kept_follows_the_conversation_past_an_eviction():
    store = MemoryStore(size=1)
    app = App(store=store)
    handle = conversation_of(app.client())
    App(store=store).turn()
    app.turn()
    with handle as chat:
        assert chat.totals().calls == 1


def test_a_fork_inherits_nothing_from_an_earlier_holder_of_its_id(server):
    parent, earlier = App(store=server.client()), App(store=server.client())
    parent.turn()
    with conversation_of(earlier.client()) as chat:
        chat.touch("theirs.py")
    conversation_of(parent.client()).fork(earlier.name)
    assert touched(earlier, store=server.client()) == set()


def test_clients_on_one_pool_share_the_copy_that_rides_out_an_outage(server):
    app, pool = App(), server.client().connection_pool
    first = app.turn(store=redis.Redis(connection_pool=pool))
    server.stop()
    assert extends(app.turn("todo-second", store=redis.Redis(connection_pool=pool)), first)


def test_a_server_that_cannot_return_the_old_entry_still_saves(server, caplog):
    class Old(redis.Redis):
        def set(self, *args, get=False, **options):
            return self.execute_command("SET", *args, "UNKNOWN") if get else super().set(*args, **options)

    app = App()
    app.turn(store=Old("127.0.0.1", server.port))
    assert len(thoughts(app.turn(store=server.client()))) == 1
    assert not caplog.records


@pytest.mark.parametrize("module", [redis, redis.asyncio])
def test_a_cluster(cluster, module, caplog):
    app = App(kind=anthropic.AsyncAnthropic)

    async def main():
        for app.todo in ("todo-first", "todo-second"):
            store = module.RedisCluster(host="127.0.0.1", port=cluster.port)
            app.accept(await app.client(store=store).messages.create(**app.request()))
            await (store.aclose() if module is redis.asyncio else asyncio.to_thread(store.close))

    asyncio.run(main())
    assert len(thoughts(app.provider.bodies[-1])) == 1
    assert not caplog.records


def test_delete_forgets_in_memory_and_reports_a_store_that_is_down():
    app, (link,) = App(), links(1)
    app.turn()
    conversation_of(app.client()).delete()
    assert "todo-first" not in str(app.turn("todo-second"))
    link.is_up = False
    with pytest.raises(ConnectionError):
        conversation_of(app.client(store=link)).delete()


@pytest.mark.parametrize("module", [redis, redis.asyncio])
def test_an_async_client_never_waits_for_redis_on_its_loop(server, module, caplog):
    app = App(kind=anthropic.AsyncAnthropic, store=module.Redis(host="127.0.0.1", port=server.port, socket_timeout=10))

    async def turn():
        async with app.client().messages.stream(**app.request()) as stream:
            app.accept(await stream.get_final_message())

    async def main():
        await turn()
        admin = server.client()
        admin.client_pause(60_000, all=False)  # writes wait
        waiting = asyncio.create_task(turn())
        while not admin.info("clients")["blocked_clients"]:
            assert not waiting.done()
            await asyncio.sleep(0.005)
        admin.client_unpause()
        await waiting
        handle = conversation_of(app.client())
        with pytest.raises(PromptError, match="async with"):
            handle.delete()
        async with handle as chat:
            assert chat.totals().calls == 2
        await handle.afork("child")
        await handle.adelete()
        assert set(admin.keys()) == {b"warmprompt:child", HABITS.encode()}

    asyncio.run(main())
    assert len(thoughts(app.provider.bodies[-1])) == 1
    assert "was not" not in caplog.text


def test_stores_check_their_options():
    with pytest.raises(PromptError, match=r"redis\.Redis"):
        App(store=redis.asyncio.Redis(host="127.0.0.1", port=1)).client()
    with pytest.raises(PromptError, match="expire"):
        RedisStore(Link({}), expire=0.5)
    with pytest.raises(PromptError, match="prefix"):
        RedisStore(Link({}), prefix=b"chat:")
    with pytest.raises(PromptError, match="size"):
        MemoryStore(0)


def test_four_processes_send_the_bytes_that_one_would(server):
    rng, alone = random.Random(5), MemoryStore()
    histories = {f"chat-{n}": [user(f"Begin {n}.")] for n in range(200)}
    times = dict.fromkeys(histories, 0.0)
    with ExitStack() as stack:
        pools = [stack.enter_context(WORKERS.Pool(1)) for _ in range(4)]
        for _ in range(3):
            shares = [[] for _ in pools]
            for name in rng.sample(list(histories), len(histories)):
                times[name] += rng.expovariate(1 / 400)  # about half of the pauses outlast the short lifetime
                rng.choice(shares).append(Turn(name, histories[name], f"todo-{rng.randrange(3)}", times[name]))
            pending = [
                pool.apply_async(serve_through_redis, (share, server.port))
                for pool, share in zip(pools, shares, strict=True)
            ]
            for share, result in zip(shares, pending, strict=True):
                expected = serve(share, alone)
                assert result.get(PATIENCE) == expected
                histories |= {name: served.history for name, served in expected.items()}
    assert {served.thoughts for served in expected.values()} == {2}


def test_a_worker_killed_in_mid_call_costs_nothing(server, caplog):
    app = App(store=server.client())
    first = app.turn()
    turn = Turn(app.name, app.history, "todo-fatal", time.time(), is_fatal=True)
    process = WORKERS.Process(target=serve_through_redis, args=([turn], server.port), daemon=True)
    process.start()
    process.join(PATIENCE)
    assert process.exitcode == -signal.SIGKILL
    assert b"todo-fatal" in server.client().get(f"warmprompt:{app.name}")
    second = app.turn("todo-fatal")
    assert extends(second, first)
    assert str(second).count("todo-fatal") == 1
    assert len(thoughts(app.turn())) == 2
    assert not caplog.records


def test_threads_racing_on_one_conversation_each_show_their_own_value(server):
    first = App(store=server.client())
    first.turn()
    workers = [server.client(), server.client()]

    def talk(number):
        app = App(name=first.name, store=workers[number % 2])
        app.history = list(first.history)
        for turn in range(4):
            app.turn(f"todo-{number}x{turn}")  # fails on a stale value or a 400

    with ThreadPoolExecutor(6) as pool:
        assert len(list(pool.map(talk, range(6)))) == 6
