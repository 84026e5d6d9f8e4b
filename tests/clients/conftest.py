import shutil
import signal
import socket
import subprocess
import time

import pytest
import redis
from clients.provider import PATIENCE
from redis.backoff import NoBackoff
from redis.retry import Retry


class Stuck(BaseException):
    """No handler of errors, in warmprompt or in an SDK, swallows it."""


@pytest.fixture(autouse=True)
def deadline():
    """These tests wait for threads, processes and servers. One that is stuck fails, and the run goes on."""

    def interrupt(*_):
        raise Stuck

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 2 * PATIENCE, 5)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """A redis-server of the tests' own, on loopback."""

    def __init__(self, folder, *settings):
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed")
        self.folder, self.port, self.settings = folder, free_port(), settings
        self.start()

    def client(self, **options):
        return redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 0), socket_timeout=10, **options)

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.settings]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            try:
                return self.client().ping()
            except redis.ConnectionError:
                time.sleep(0.01)
        pytest.fail("redis-server did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(tmp_path):
    started = Server(tmp_path)
    yield started
    started.stop()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Of one node."""
    settings = ("--cluster-enabled", "yes", "--cluster-port", str(free_port()), "--cluster-announce-ip", "127.0.0.1")
    started = Server(tmp_path_factory.mktemp("cluster"), *settings)
    try:
        admin = started.client()
        admin.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        deadline = time.monotonic() + PATIENCE
        while b"cluster_state:ok" not in admin.execute_command("CLUSTER", "INFO") and time.monotonic() < deadline:
            time.sleep(0.05)
        yield started
    finally:
        started.stop()
