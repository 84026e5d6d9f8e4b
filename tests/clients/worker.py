"""What a worker process runs. It imports little, to start soon."""

import hashlib
import os
import signal
from functools import cache
from typing import NamedTuple

import redis
from clients.provider import App, Provider, thoughts


class Turn(NamedTuple):
    name: str
    history: list
    todo: str
    now: float
    is_fatal: bool = False  # the process is killed while the provider has the request


class Served(NamedTuple):
    history: list
    digest: str  # of the bytes that were sent
    thoughts: int


def serve(turns, store):
    provider, served = Provider(), {}
    bare = provider.client()
    for turn in turns:
        app = App(provider, turn.name, bare=bare, store=store, clock=lambda turn=turn: turn.now)
        app.history = list(turn.history)
        if turn.is_fatal:
            provider.during_call = lambda: os.kill(os.getpid(), signal.SIGKILL)
        sent = app.turn(turn.todo)
        digest = hashlib.sha256(provider.requests[-1].content).hexdigest()
        served[turn.name] = Served(app.history, digest, len(thoughts(sent)))
    return served


def serve_through_redis(turns, port):
    return serve(turns, _client(port))


@cache
def _client(port):
    return redis.Redis("127.0.0.1", port, socket_timeout=10)
