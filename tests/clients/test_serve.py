"""The command `warmprompt serve`."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import threading
import time

import anthropic
import httpx2
import pytest
from clients.provider import IDENTITY, PATIENCE, App, thoughts
from clients.served import ServedProvider, serve_command, serving
from starlette.responses import StreamingResponse
from support import extends
from typer.testing import CliRunner

from warmprompt import PromptError
from warmprompt.cli import app as cli

KEY = "dummy-secret-key"


@pytest.fixture
def provider():
    served = ServedProvider()
    with serving(served) as served.url:
        yield served


def turn(app, url, todo, key=KEY):
    with anthropic.Anthropic(
        api_key=key, base_url=f"{url}/c/chat", http_client=httpx2.Client(trust_env=False)
    ) as client:
        app.accept(client.messages.create(**app.request(system=f"{IDENTITY}\n\n# Todo\n{todo}")))
    return app.provider.bodies[-1]


def stop(command, by=signal.SIGTERM):
    command.process.send_signal(by)
    assert command.process.wait(PATIENCE) == 0


def test_a_conversation_outlasts_a_restart_and_no_file_holds_the_key(provider, tmp_path):
    app, sent = App(provider), []
    for todos, by in ((["todo-a", "todo-b"], signal.SIGINT), (["todo-c"], signal.SIGTERM)):
        with serve_command(tmp_path, provider.url, "--route", "direct", "--log", "calls.jsonl") as command:
            sent += [turn(app, command.url, todo) for todo in todos]
            httpx2.get(f"{command.url}/v1/models?key={KEY}", trust_env=False)
            stop(command, by)
    assert (extends(sent[2], sent[1]), len(thoughts(sent[2]))) == (True, 2)
    assert f"OPENAI_BASE_URL={command.url}/v1" in command.output
    assert "/v1/models  200" in command.output
    assert "Traceback" not in command.output
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert "state.db" in [file.name for file in files]
    assert [file.name for file in files if KEY.encode() in file.read_bytes()] == []
    audited = CliRunner().invoke(cli, ["audit", str(tmp_path / "calls.jsonl"), "--json"])
    assert (audited.exit_code, len(json.loads(audited.output)["requests"])) == (0, 3)


@pytest.mark.parametrize("flags", [[], ["--one-user"]])
def test_a_token_that_rotates_keeps_its_conversation_only_for_one_user(provider, tmp_path, flags):
    app = App(provider)
    with serve_command(tmp_path, provider.url, "--store", "Memory", "--route", "direct", *flags) as command:
        sent = [turn(app, command.url, f"todo-{step}", key) for step, key in enumerate(["one", "two"])]
    assert ("todo-0" in str(sent[1])) == bool(flags)


def test_two_proxies_share_a_conversation_through_redis(provider, server, tmp_path):
    app, flags = App(provider), ("--route", "direct", "--store", f"redis://127.0.0.1:{server.port}/0")
    with serve_command(tmp_path, provider.url, *flags) as one, serve_command(tmp_path, provider.url, *flags) as two:
        sent = [turn(app, command.url, f"todo-{step}") for step, command in enumerate([one, two, one])]
    assert (extends(sent[2], sent[1]), len(thoughts(sent[2]))) == (True, 2)


def test_it_stops_listening_at_once_and_lets_a_stream_end(provider, tmp_path):
    may_end = threading.Event()

    async def respond(_):
        async def chunks():
            yield b"data: 1\n\n"
            await asyncio.to_thread(may_end.wait, PATIENCE)
            yield b"data: 2\n\n"

        return StreamingResponse(chunks(), media_type="text/event-stream")

    provider.respond = respond
    with (
        serve_command(tmp_path, provider.url) as command,
        httpx2.stream("POST", f"{command.url}/v1/messages", json=App().request(), trust_env=False) as response,
    ):
        chunks = response.iter_raw()
        assert next(chunks) == b"data: 1\n\n"
        command.process.terminate()
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", response.url.port)):
                    break
            time.sleep(0.05)
        may_end.set()
        assert list(chunks) == [b"data: 2\n\n"]
        assert command.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--upstream", "localhost:8080"], "starts with http"),
        (["--upstream", "http://127.0.0.1:99999"], "starts with http"),
        (["--upstream", f"http://user:{KEY}@127.0.0.1:1"], "no credential"),
        (["--upstream", f"http://127.0.0.1:1/?key={KEY}"], "no credential"),
        (["--store", f"postgres://user:{KEY}@127.0.0.1:1"], "redis://"),
        (["--store", f"redis://user:{KEY}@127.0.0.1:port"], "no valid Redis URL"),
        (["--store", "."], "cannot hold the state"),
        (["--log", "absent/calls.jsonl"], "cannot be written"),
    ],
)
def test_a_wrong_flag_is_named(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(cli, ["serve", "--upstream", "http://127.0.0.1:1", "--port", "0", *flags])
    assert isinstance(result.exception, PromptError)
    assert message in str(result.exception)
    assert KEY not in str(result.exception)


def test_a_port_that_is_taken_and_a_wrong_mode_are_named(monkeypatch):
    start = ["serve", "--upstream", "http://127.0.0.1:1", "--store", "memory", "--port"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --host or --port" in str(
            CliRunner().invoke(cli, [*start, str(taken.getsockname()[1])]).exception
        )
    monkeypatch.setenv("WARMPROMPT_MODE", "watch")
    assert "WARMPROMPT_MODE='watch' is unknown" in str(CliRunner().invoke(cli, [*start, "0"]).exception)


def test_the_version():
    assert subprocess.check_output([sys.executable, "-m", "warmprompt", "--version"], text=True).startswith(
        "warmprompt 0."
    )


def test_each_call_gets_a_line_and_the_exit_a_summary(provider, tmp_path):
    with serve_command(tmp_path, provider.url, "--mode", "shadow") as command:
        for name in ("/c/a%1B%0Ab", ""):
            httpx2.post(f"{command.url}{name}/v1/messages", json=App().request(), trust_env=False).raise_for_status()
        stop(command)
    assert "in mode shadow" in command.output
    for name in (r"a\x1b\nb", "(no id)"):
        assert f"{name}  claude-opus-5-5  2,000 read, 30 written, 7 uncached  cost" in command.output
    assert "Model calls: 2." in command.output
    assert "Input tokens: 4,000 read, 60 written, 14 uncached." in command.output


def test_what_is_not_laid_out_gets_a_line_too_and_no_traceback(provider, tmp_path):
    malformed = App().request(messages=[{"role": "boss", "content": "Hello."}])
    with serve_command(tmp_path, provider.url) as command:
        for path, body in (("messages/count_tokens", App().request()), ("messages", malformed)):
            httpx2.post(f"{command.url}/v1/{path}", json=body, trust_env=False).raise_for_status()
        stop(command)
    for line in ("/v1/messages/count_tokens  200", "/v1/messages  200", "its role is 'boss'", "and errors: 2."):
        assert line in command.output
    assert "Traceback" not in command.output
