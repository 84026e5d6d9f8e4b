import asyncio
import multiprocessing
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anthropic
import pytest
from clients.provider import App, thoughts
from support import extends

from warmprompt import PromptError, SQLiteStore
from warmprompt.clients import sessions
from warmprompt.clients.stores import sqlite
from warmprompt.clients.stores.base import StoreAccess


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "state.db"


def test_a_conversation_goes_on_in_a_process_that_knows_only_the_file(path, monkeypatch, caplog):
    app, sent = App(), []
    for turn in range(4):
        monkeypatch.setattr(sessions, "_LIVE", type(sessions._LIVE)())
        sent.append(app.turn(f"todo-{turn}", store=SQLiteStore(path)))
    assert all(map(extends, sent[1:], sent))
    assert len(thoughts(sent[-1])) == 3
    assert not caplog.records
    assert b"dummy" not in b"".join(file.read_bytes() for file in path.parent.iterdir())


def test_an_async_client_uses_it_too(path):
    app = App(kind=anthropic.AsyncAnthropic, store=SQLiteStore(path))
    asyncio.run(app.client().messages.create(**app.request()))
    assert SQLiteStore(path).get(app.name)


@pytest.mark.parametrize("key", ["chat", "会话 \ud83d", "a\0b", "'; DROP TABLE warmprompt_1; --"])
def test_get_swap_and_delete(path, key):
    store = SQLiteStore(str(path))
    assert [store.get(key), store.swap(key, b"one"), store.swap(key, b"\xff"), store.get("a")] == [
        None,
        None,
        b"one",
        None,
    ]
    assert store.get(key) == b"\xff"
    store.delete(key)
    assert store.get(key) is None


def test_a_read_that_would_wait_leaves_the_event_loop_free(path):
    store = SQLiteStore(path)
    store.swap("key", b"value")

    async def read_while_another_thread_has_the_store():
        with ThreadPoolExecutor(1) as other:
            other.submit(sqlite._LOCK.acquire).result()
            reading = asyncio.create_task(StoreAccess(store, can_wait=True).get("key"))
            await asyncio.sleep(0)
            has_waited = not reading.done()
            other.submit(sqlite._LOCK.release).result()
        return has_waited, await reading

    assert asyncio.run(read_while_another_thread_has_the_store()) == (True, b"value")


def test_only_the_owner_can_read_it(path, tmp_path):
    earlier = tmp_path / "earlier.db"
    earlier.touch(0o644)
    stores = [SQLiteStore(path), SQLiteStore(earlier)]
    for store in stores:
        store.swap("chat", b"text")
    files = [*path.parent.iterdir(), *tmp_path.glob("earlier*")]
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 6


def test_entries_expire_and_are_removed(path, monkeypatch):
    store, start = SQLiteStore(path, expire=100), time.time()
    for key, at in (("old", 0), ("renewed", 0), ("renewed", 90)):
        monkeypatch.setattr(sqlite.time, "time", lambda at=at: start + at)
        store.swap(key, b"text")
    monkeypatch.setattr(sqlite.time, "time", lambda: start + 160)
    assert (store.get("old"), store.get("renewed")) == (None, b"text")
    store.swap("new", b"text")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM warmprompt_1").fetchone() == (2,)


def swap_often(store, worker, results):
    results.put([store.swap("shared", f"{worker} {step}".encode()) for step in range(50)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("is_new", [False, True])
def test_forked_workers_each_replace_a_value_that_no_other_one_gets(path, is_new):
    forking, store = multiprocessing.get_context("fork"), SQLiteStore(path)
    if not is_new:
        store.get("shared")
    results = forking.Queue()
    workers = [forking.Process(target=swap_often, args=(store, number, results)) for number in range(4)]
    for worker in workers:
        worker.start()
    replaced = [value for _ in workers for value in results.get(timeout=30)]
    for worker in workers:
        worker.join()
    assert len({*replaced, store.get("shared")}) == 201


def test_a_lock_is_waited_for_once_and_fails_no_call(path, monkeypatch, caplog):
    timeouts, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite, "_LOCK_SECONDS", 0.01)
    app = App(store=SQLiteStore(path))
    first = app.turn()
    with closing(connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: timeouts.append(k["timeout"]) or connect(*a, **k))
        assert extends(app.turn("todo-second"), first)
    assert ("locked" in caplog.text, set(timeouts)) == (True, {0})
    caplog.clear()
    assert len(thoughts(app.turn())) == 2
    assert (timeouts[-1], caplog.records) == (0.01, [])


def test_a_damaged_file_fails_no_call_is_left_alone_and_can_be_removed(path, caplog):
    path.parent.mkdir()
    path.write_bytes(b"not a database" * 100)
    app = App(store=SQLiteStore(path))
    first = app.turn()
    assert extends(app.turn("todo-second"), first)
    assert (path.read_bytes(), "not a database" in caplog.text) == (b"not a database" * 100, True)
    path.unlink()
    assert len(thoughts(app.turn())) == 2
    assert SQLiteStore(path).get(app.name)


def test_what_cannot_hold_the_state_is_named(tmp_path):
    (tmp_path / "file").touch()
    for wrong in (tmp_path, tmp_path / "file" / "state.db"):
        with pytest.raises(PromptError, match="cannot hold the state"):
            SQLiteStore(wrong)
    for wrong in (":memory:", "", None):
        with pytest.raises(PromptError, match="MemoryStore"):
            SQLiteStore(wrong)
    with pytest.raises(PromptError, match="seconds"):
        SQLiteStore(tmp_path / "state.db", expire=0)
