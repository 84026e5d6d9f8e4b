"""Servers on loopback: an upstream in a thread, and the proxy in a thread or as the command."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import httpx2
from clients.provider import PATIENCE, Provider
from starlette.requests import Request
from starlette.responses import StreamingResponse

from warmprompt import MemoryStore
from warmprompt.clients.adapters.binding import Binding
from warmprompt.clients.proxy.app import Proxy
from warmprompt.clients.proxy.server import listener_on, server_for, url_of
from warmprompt.clients.proxy.upstream import Upstream


@contextmanager
def serving(app):
    """Yields the URL of an ASGI application."""
    server = server_for(app)
    with listener_on("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url_of(listener)
        finally:
            server.should_exit = server.force_exit = True
            thread.join(PATIENCE)


class ServedProvider(Provider):
    """The provider as an ASGI application. `respond` can be replaced by any other async function."""

    async def __call__(self, scope, receive, send):
        response = await self.respond(Request(scope, receive))
        await response(scope, receive, send)

    async def respond(self, request):
        seen = httpx2.Request(
            request.method, str(request.url), headers=request.headers.raw, content=await request.body()
        )
        answer = self.answer(seen)
        return StreamingResponse(aiter(answer.stream), answer.status_code, answer.headers)


@contextmanager
def proxy_to(upstream, **options):
    """Yields the URL of a proxy in this process."""
    binding = replace(Binding.of(**{"route": "direct", "store": MemoryStore()} | options), keeps_apart=True)
    with serving(Proxy(upstream=Upstream(upstream), binding=binding, one_user=False, on_other=lambda *_: None)) as url:
        yield url


@dataclass
class Command:
    process: subprocess.Popen
    output_file: Path
    url: str = ""

    @property
    def output(self):
        return self.output_file.read_text(encoding="utf-8")


@contextmanager
def serve_command(folder, upstream, *flags, variables=None):
    """Runs `warmprompt serve` with the folder as its home, and nothing else of this machine's environment."""
    output_file = folder / f"serve-{time.monotonic_ns()}.txt"
    arguments = [sys.executable, "-m", "warmprompt", "serve", "--upstream", upstream, "--port", "0", *map(str, flags)]
    environment = {"HOME": str(folder), "PATH": os.defpath, "PYTHONUTF8": "1", **(variables or {})}
    with (
        output_file.open("wb") as output,
        subprocess.Popen(arguments, env=environment, cwd=folder, stdout=output, stderr=output) as process,
    ):
        command = Command(process, output_file)
        try:
            while not (found := re.search(r"base URL\D+(http://[\d.]+:\d+)\D", command.output)):
                assert process.poll() is None, command.output
                time.sleep(0.02)
            command.url = found[1]
            yield command
        finally:
            process.kill()
