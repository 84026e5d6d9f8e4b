"""200 streams at once for 20 keys, while the proxy is killed and its database fails."""

import asyncio
import json
import re
import resource
import sqlite3
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import httpx2
import pytest
from clients.provider import IDENTITY, PATIENCE, in_reading_order, thoughts, todo_in
from clients.served import ServedProvider, serve_command, serving
from starlette.responses import StreamingResponse
from support import OPUS, assistant, user

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it uses prlimit and /proc")]
KEYS, CHATS = 20, 10
STREAMS = KEYS * CHATS
OWNER = re.compile(r"owner-\d+-\d+")


@pytest.fixture(autouse=True)
def deadline():
    """These run longer than the other tests of clients may. Every wait in them has a timeout."""


class Crowded(ServedProvider):
    """Holds each stream after its first event until all 200 are open, and checks whose text each request has."""

    def __init__(self):
        super().__init__()
        self.faults, self.kept_thinking, self.when_all_are_open = [], Counter(), None
        self.open_streams, self.all_are_open = 0, asyncio.Event()

    async def respond(self, request):
        content, owner = await request.body(), request.headers["x-owner"]
        body = json.loads(content)
        if set(OWNER.findall(content.decode())) != {owner} or not owner.startswith(request.headers["x-api-key"]):
            self.faults.append(f"another's text in a request of {owner}")
        if todo_in(in_reading_order(body)) != request.headers["x-todo"]:
            self.faults.append(f"a stale todo in a request of {owner}")
        self.kept_thinking[request.headers["x-todo"]] += bool(thoughts(body))
        self.contents = [[{"type": "text", "text": f"For {owner}."}]]
        answer = self.answer(httpx2.Request("POST", str(request.url), content=content))
        for kept in (self.requests, self.bodies, self.views):
            kept.clear()
        chunks = self.held_back(list(answer.stream)) if answer.is_success else aiter(answer.stream)
        return StreamingResponse(chunks, answer.status_code, answer.headers)

    async def held_back(self, chunks):
        yield chunks[0]
        self.open_streams, all_are_open = self.open_streams + 1, self.all_are_open
        if self.open_streams == STREAMS:
            self.open_streams, self.all_are_open = 0, asyncio.Event()
            if self.when_all_are_open:
                self.when_all_are_open()
            all_are_open.set()
        await asyncio.wait_for(all_are_open.wait(), PATIENCE)
        yield b"".join(chunks[1:])


class Chat:
    """Chats of different keys have the same ids and open with the same words."""

    def __init__(self, key, number):
        self.key, self.number, self.owner = f"owner-{key}-", number, f"owner-{key}-{number}"
        self.history = [user("Hello.")]

    async def turn(self, http, url, todo):
        system = f"{IDENTITY}\n\n# Customer\n{self.owner}\n\n# Todo\n{todo} of {self.owner}"
        body = {"model": OPUS, "max_tokens": 9, "stream": True, "system": system, "messages": self.history}
        headers = {"x-api-key": self.key, "x-owner": self.owner, "x-todo": todo}
        response = await http.post(f"{url}/c/{self.number}/v1/messages", json=body, headers=headers)
        assert (response.status_code, OWNER.findall(response.text)) == (200, [self.owner]), response.text
        assert "message_stop" in response.text
        thinking = {
            "type": "thinking",
            "thinking": "Hm.",
            "signature": re.search(r'"signature": "(\w+)', response.text)[1],
        }
        self.history = [
            *self.history,
            assistant([thinking, {"type": "text", "text": f"For {self.owner}."}]),
            user("Go on."),
        ]


def crowd(first=0):
    return [Chat(key, first + number) for key in range(KEYS) for number in range(CHATS)]


def all_at_once(chats, url, todo):
    """Returns the exceptions of the turns that failed."""

    async def main():
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        async with httpx2.AsyncClient(trust_env=False, limits=limits, timeout=PATIENCE) as http:
            return await asyncio.gather(*(chat.turn(http, url, todo) for chat in chats), return_exceptions=True)

    return [result for result in asyncio.run(main()) if result]


def test_no_text_crosses_and_no_call_fails_whatever_befalls_the_proxy_and_its_database(tmp_path):
    provider, chats, database = Crowded(), crowd(), tmp_path / "state.db"
    with serving(provider) as upstream, ExitStack() as proxies:

        def start():
            return proxies.enter_context(serve_command(tmp_path, upstream, "--route", "direct", "--store", database))

        def all_succeed(*todos):
            for todo in todos:
                assert all_at_once(chats, proxy.url, todo) == [], todo

        proxy = start()
        all_succeed("todo-first", "todo-second")
        provider.when_all_are_open = lambda: (proxy.process.kill(), proxy.process.wait())
        cut = all_at_once(chats, proxy.url, "todo-killed")
        assert [isinstance(error, httpx2.TransportError) for error in cut] == [True] * STREAMS

        provider.when_all_are_open, proxy = None, start()
        all_succeed("todo-restarted")
        assert provider.kept_thinking["todo-restarted"] == STREAMS

        with closing(sqlite3.connect(database)) as other:
            other.execute("BEGIN EXCLUSIVE")
            all_succeed("todo-locked")
        all_succeed("todo-unlocked")
        assert ("database is locked" in proxy.output, provider.kept_thinking["todo-unlocked"]) == (True, STREAMS)

        limit = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (len(proxy.output) + 200_000, limit[1]))
        all_succeed("todo-full")
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, limit)
        assert re.search("disk I/O error|disk is full", proxy.output)

        for file in filter(Path.exists, (database, Path(f"{database}-wal"))):
            with file.open("r+b") as opened:
                opened.write(b"\xaa" * file.stat().st_size)
        all_succeed("todo-damaged")
        assert "Traceback" not in proxy.output
        proxy.process.kill()
        proxy = start()
        all_succeed("todo-forgotten", "todo-last")
        assert re.search("not a database|malformed", proxy.output)
    assert provider.faults == []


def resident_megabytes(process):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def test_memory_is_flat_over_ten_times_as_many_calls(tmp_path):
    """Each round is 200 new conversations, of one call or two. Two rounds are more than the proxy keeps in memory."""
    provider, sizes = Crowded(), []
    with serving(provider) as upstream, serve_command(tmp_path, upstream, "--route", "direct") as proxy:
        for round_number in range(20):
            chats = crowd(first=round_number * CHATS)
            for todo in ("todo-a", "todo-b")[: 1 + round_number % 2]:
                assert all_at_once(chats, proxy.url, todo) == []
            sizes.append(resident_megabytes(proxy.process))
    print(f"{sizes[1]:.1f} MB after 600 calls, {sizes[-1]:.1f} MB after 6,000: {[round(size) for size in sizes]}")
    assert (sizes[-1] < sizes[1] * 1.15, provider.faults) == (True, [])
