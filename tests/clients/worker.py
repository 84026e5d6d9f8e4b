"""What a worker process runs. It imports little, to start soon."""

import hashlib
import json
import os
import signal
from functools import cache
from typing import NamedTuple

import redis
from clients.provider import IDENTITY, App, Provider, thoughts
from support import flat

from warmprompt import Prompt, Section

#: Each worker learns habits of its own, so lifetimes and deliveries are fixed here.
APPENDING = Prompt(
    [Section("identity", IDENTITY, scope="global"), Section("todo", lambda app: app.todo, delivery="append")]
)


class Turn(NamedTuple):
    name: str
    history: list
    todo: str
    now: float
    is_fatal: bool = False  # the process is killed while the provider has the request


class Served(NamedTuple):
    history: list
    digest: str  # of what was sent, markers aside
    thoughts: int


def serve(turns, store):
    provider, served = Provider(), {}
    bare = provider.client()
    for turn in turns:
        app = App(
            provider, turn.name, bare=bare, store=store, ttl="5m", prompt=APPENDING, clock=lambda turn=turn: turn.now
        )
        app.history = list(turn.history)
        if turn.is_fatal:
            provider.during_call = lambda: os.kill(os.getpid(), signal.SIGKILL)
        sent = app.turn(turn.todo)
        digest = hashlib.sha256(json.dumps([row[:2] for row in flat(sent)]).encode()).hexdigest()
        served[turn.name] = Served(app.history, digest, len(thoughts(sent)))
    return served


def serve_through_redis(turns, port):
    return serve(turns, _client(port))


@cache
def _client(port):
    return redis.Redis("127.0.0.1", port, socket_timeout=10)
