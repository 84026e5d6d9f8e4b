"""Time of a call at 200 messages through the proxy, beside a plain pass-through, with all servers on loopback."""

import json
import os
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median

import anthropic
import httpx2

from .arguments import parser_for
from .filler import TOOLS
from .wrap import CLAUDE, MESSAGES, conversation

ROUNDS, MOST_TIME, STARTUP_SECONDS = 60, 2.0, 180
ROOT = Path(__file__).parents[1]
NAME_HEADER = "x-warmprompt-conversation"
KEY = f"sk-{secrets.token_hex(32)}"  # made up for this run, since LiteLLM starts only with a master key
FOR_LITELLM = {
    "LITELLM_MASTER_KEY": KEY,
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_TELEMETRY": "False",
}
names = map(str, count())


@contextmanager
def server(home, *command):
    """Run a command in which PORT stands for a free port, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [str(port) if word == "PORT" else word for word in command]
    environment = {"HOME": home, "PATH": os.defpath, "PYTHONPATH": str(ROOT), **FOR_LITELLM}
    with subprocess.Popen(arguments, cwd=home, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{command[0]} did not start.")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def litellm_command(program, home, upstream):
    settings = {"model": f"anthropic/{CLAUDE}", "api_base": upstream, "api_key": "dummy"}
    config = Path(home, "litellm.yaml")
    config.write_text(json.dumps({"model_list": [{"model_name": CLAUDE, "litellm_params": settings}]}))
    return str(program.absolute()), "--config", str(config), "--host", "127.0.0.1", "--port", "PORT"


def sdk_sender(http, url, headers):
    client = anthropic.Anthropic(api_key=KEY, base_url=url, default_headers=headers, http_client=http)
    return lambda request: lambda: client.messages.create(**request)


def bytes_sender(http, url, headers):
    """Its body is encoded beforehand, so that next to nothing but the servers is timed."""
    headers = headers | {"x-api-key": KEY, "content-type": "application/json"}

    def prepared(request):
        content = json.dumps(request).encode()
        return lambda: http.post(f"{url}/v1/messages", content=content, headers=headers).raise_for_status()

    return prepared


def times(senders):
    """For each sender, the median seconds of the calls around the 200th message. They take turns in a random order."""
    rng, seconds = random.Random(0), [[] for _ in senders]
    for system, history in conversation("anthropic", MESSAGES + ROUNDS):
        request = {"model": CLAUDE, "max_tokens": 1024, "system": system, "tools": TOOLS, "messages": history}
        for index in rng.sample(range(len(senders)), len(senders)):
            send = senders[index](request)
            start = time.perf_counter()
            send()
            seconds[index].append(time.perf_counter() - start)
    return [median(each[-ROUNDS:]) for each in seconds]


def main(litellm: Path | None) -> bool:
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:

        def start(*command):
            return stack.enter_context(server(home, *command))

        helper = sys.executable, "-m", "benchmarks.servers", "PORT"
        upstream = start(*helper)
        serve = (
            sys.executable,
            "-m",
            "warmprompt",
            "serve",
            "--upstream",
            upstream,
            "--port",
            "PORT",
            "--route",
            "direct",
        )
        default = start(*serve)
        ways = {  # the URL, and whether calls have an id
            "no proxy": (upstream, False),
            "pass-through": (start(*helper, upstream), False),
            "warmprompt": (default, True),
            "  no id": (default, False),
            "  --store memory": (start(*serve, "--store", "memory"), True),
        }
        if litellm:
            ways["LiteLLM"] = start(*litellm_command(litellm, home, upstream)), False
        http, columns = stack.enter_context(httpx2.Client(trust_env=False, timeout=60)), []
        for sender in (sdk_sender, bytes_sender):
            senders = [sender(http, url, {NAME_HEADER: next(names)} if has_id else {}) for url, has_id in ways.values()]
            columns.append(dict(zip(ways, times(senders), strict=True)))
    print(f"{'':18}{f'SDK call (<= {MOST_TIME})':>20}{'bytes alone':>20}")
    for way in ways:
        print(
            f"{way:18}",
            *(f"{each[way] * 1e3:12.2f}ms {each[way] / each['pass-through']:5.2f}" for each in columns),
            sep="",
        )
    is_fastest = not litellm or all(each["warmprompt"] < each["LiteLLM"] for each in columns)
    return is_fastest and columns[0]["warmprompt"] <= MOST_TIME * columns[0]["pass-through"]


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--litellm", type=Path, metavar="PROGRAM", help="the litellm command, to time its proxy too")
    sys.exit(not main(parser.parse_args().litellm))
