"""Runs llama-server on loopback for the length of a `with` block."""

import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from local_server import EngineError
from local_server.install import llama_server
from local_server.models import model_file

HOST = "127.0.0.1"
STARTUP_SECONDS = 120
OPTIONS = {
    "--host": HOST,
    "--ctx-size": "8192",
    "--flash-attn": "on",
    "--chat-template-file": str(Path(__file__).with_name("chat-template.jinja")),
    # One slot and no store of older prompts: a request is matched against the one before it alone.
    "--parallel": "1",
    "--cache-ram": "0",
}
SWITCHES = ["--no-op-offload", "--offline", "--no-ui", "--metrics"]


@dataclass(frozen=True)
class Server:
    port: int

    @property
    def url(self) -> str:
        """The base URL for the anthropic SDK. The openai SDK wants `/v1` after it."""
        return f"http://{HOST}:{self.port}"

    def clear_cache(self) -> None:
        self._call("POST", "/slots/0?action=erase")

    def counters(self) -> dict[str, float]:
        """The server's running totals, such as `prompt_tokens_total` (tokens evaluated) and `prompt_seconds_total`."""
        lines = (line.removeprefix("llamacpp:").split() for line in self._call("GET", "/metrics").splitlines())
        return {fields[0]: float(fields[1]) for fields in lines if fields[0] != "#"}

    def count_tokens(self, text: str) -> int:
        return len(json.loads(self._call("POST", "/tokenize", json.dumps({"content": text})))["tokens"])

    def is_ready(self) -> bool:
        with suppress(ConnectionError, EngineError):
            return bool(self._call("GET", "/health"))
        return False

    def _call(self, method: str, path: str, body: str | None = None) -> str:
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=STARTUP_SECONDS)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != http.HTTPStatus.OK:
            raise EngineError(f"llama-server answered {method} {path} with {response.status}: {text}")
        return text


@contextmanager
def serve(model: str = "tiny", *, port: int | None = None, threads: int = 1) -> Iterator[Server]:
    """Starts a server for a model in `local_server.models.REPOSITORIES`, installing and converting what is missing."""
    command = [llama_server(), "--model", model_file(model), "--threads", str(threads), *SWITCHES]
    command += [word for option in OPTIONS.items() for word in option]
    server = Server(_free_port(port or 0))
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        # The server refuses to clear its cache unless it has a folder to save it in.
        command += ["--port", str(server.port), "--slot-save-path", folder]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                _wait_until_ready(server, process, Path(log.name))
                yield server
            finally:
                process.kill()


def _free_port(wanted: int) -> int:
    try:
        with socket.create_server((HOST, wanted)) as listener:
            return listener.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise EngineError(f"Cannot listen on port {wanted} ({error}). Choose another port.") from error


def _wait_until_ready(server: Server, process: subprocess.Popen, log: Path) -> None:
    deadline = time.monotonic() + STARTUP_SECONDS
    while not server.is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            said = log.read_text(encoding="utf-8", errors="replace")
            raise EngineError(f"llama-server did not start. Its log ends:\n{said[-2000:]}")
        time.sleep(0.05)
