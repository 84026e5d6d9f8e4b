"""The proxy between real sockets: what it lays out, what it passes on, and how it fails."""

import asyncio
import gzip
import json
import socket
import threading
import zlib
from contextlib import ExitStack

import anthropic
import httpx2
import openai
import pytest
import zstandard
from clients.conftest import free_port
from clients.provider import IDENTITY, PATIENCE, App, in_reading_order, thoughts, todo_in
from clients.served import ServedProvider, proxy_to, serving
from starlette.responses import Response, StreamingResponse
from support import GPT, OPUS, assistant, extends, marked, user

from warmprompt.clients.proxy import incoming

REQUEST = {"model": OPUS, "max_tokens": 9, "system": IDENTITY, "messages": [user("Hello.")]}
NAMED = {"x-warmprompt-conversation": "chat"}


class Rig:
    """A provider, a proxy in front of it, and a client of that."""

    def __init__(self, stack):
        self.provider, self.records = ServedProvider(), []
        self.upstream = stack.enter_context(serving(self.provider))
        self.url = stack.enter_context(proxy_to(f"{self.upstream}/base/", log=self.records.append))
        self.http = stack.enter_context(httpx2.Client(base_url=self.url, trust_env=False, timeout=PATIENCE))

    def sdk(self, kind, path="", **options):
        return kind(**{"api_key": "dummy", "max_retries": 0} | options, base_url=self.url + path, http_client=self.http)

    def echo(self, response=None):
        """Have the provider keep each request unread, and give one response to all."""
        seen = []

        async def respond(request):
            seen.append((request, await request.body()))
            return response or Response("{}")

        self.provider.respond = respond
        return seen


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield Rig(stack)


@pytest.mark.parametrize("way", ["whole", "stream", "compressed stream"])
def test_a_conversation_on_messages_keeps_its_prefix_and_its_thinking(rig, way, caplog):
    app = App(rig.provider, bare=rig.sdk(anthropic.Anthropic, "/c/chat%2F1"))
    rig.provider.compresses = "compressed" in way
    for todo in ("todo-a", "todo-b", "todo-c"):
        request = app.request(system=f"{IDENTITY}\n\n# Todo\n{todo}")
        if way == "whole":
            app.accept(app.bare.beta.messages.create(**request))
        else:
            with app.bare.messages.stream(**request) as stream:
                app.accept(stream.get_final_message())
        assert todo_in(in_reading_order(rig.provider.bodies[-1])) == todo
    _, second, last = rig.provider.bodies
    assert (extends(last, second), len(thoughts(last))) == (True, 2)
    assert [record["usage"]["cache_read_input_tokens"] for record in rig.records] == [2000] * 3
    assert rig.provider.requests[-1].url.path == "/base/v1/messages"
    assert not caplog.records


@pytest.mark.parametrize("stream", [False, True])
def test_chat_completions_and_responses_are_laid_out_and_recorded(rig, stream):
    client, history = rig.sdk(openai.OpenAI, "/v1", default_headers=NAMED), [user("Hello.")]
    for todo in ("todo-a", "todo-b", "todo-c"):
        messages = [{"role": "system", "content": f"{IDENTITY}\n\n# Todo\n{todo}"}, *history]
        list(client.chat.completions.create(model=GPT, messages=messages, stream=stream))
        history += [assistant('{"done": true}'), user("Go on.")]
    list(client.responses.create(model=GPT, input="Hello.", stream=stream))
    assert [record["request"] for record in rig.records] == rig.provider.bodies
    assert todo_in(rig.provider.bodies[2]) == "todo-c"
    assert [record["api"] for record in rig.records] == ["openai-chat"] * 3 + ["openai-responses"]
    assert "x-warmprompt-conversation" not in rig.provider.requests[0].headers


@pytest.mark.parametrize(
    ("path", "headers", "name"),
    [
        ("/c/in%20path", {"x-warmprompt-conversation": "会话".encode(), "thread-id": "t"}, "会话"),
        ("/c/in%20path", {"thread-id": "t"}, "in path"),
        ("", {"x-claude-code-session-id": "s"}, "s"),
        ("", {"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"}, "s/a"),
        ("", {"session-id": "shared", "thread-id": "t"}, "t"),
        ("", {"x-session-id": "child", "x-parent-session-id": "parent"}, "child"),
        ("", {"session_id": "pi"}, "pi"),
        ("", {"x-warmprompt-conversation": "x" * 2000}, None),
        ("", {"x-request-id": "r"}, None),
    ],
)
def test_what_names_a_conversation(path, headers, name):
    raw = httpx2.Headers(headers).raw
    scope = {"type": "http", "raw_path": f"{path}/v1/messages".encode(), "query_string": b"", "headers": raw}
    assert incoming.target_of(incoming.Request(scope)) == ("/v1/messages", "", name)


def test_keys_do_not_share_a_conversation(rig):
    history = [user("Hello."), assistant('{"done": true}'), user("Go on.")]
    for key, count in (("one", 1), ("two", 3)):
        request = REQUEST | {"system": f"{IDENTITY}\n\n# Customer\nsecret-{key}", "messages": history[:count]}
        rig.http.post("/v1/messages", json=request, headers=NAMED | {"x-api-key": key})
    assert "secret-one" not in str(rig.provider.bodies[1])


def test_headers_and_unknown_fields_travel_both_ways(rig):
    back = {"x-codex-turn-state": "t", "retry-after-ms": "5", "request-id": "r", "set-cookie": "a=b"}
    seen = rig.echo(Response("{}", headers=back))
    sent = {"x-api-key": "k", "authorization": "Bearer b", "anthropic-beta": "one,two", "x-codex-turn-state": "u"}
    hop = {"connection": "x-hop", "x-hop": "1", "proxy-authorization": "p"}
    odd = {"novel": {"a": [1.5, None, 10**30]}, "timeout": 5, "extra_body": {"a": 1}}
    response = rig.http.post("/v1/messages?beta=true", json=REQUEST | odd, headers=NAMED | sent | hop)
    rig.http.cookies.clear()
    rig.http.get("/v1/models")
    (request, body), (later, _) = seen
    assert dict(request.headers).items() >= sent.items()
    assert request.headers.keys() == [name for name in request.headers if name not in hop | NAMED]
    assert (request.url.query, request.headers["host"]) == ("beta=true", rig.upstream.removeprefix("http://"))
    assert json.loads(body).items() >= odd.items()
    assert marked(json.loads(body))
    assert dict(response.headers) == back | {"content-length": "2"}
    assert "cookie" not in later.headers


@pytest.mark.parametrize(
    ("method", "path", "content"),
    [
        ("GET", "/v1/responses/resp%2F1/input_items?limit=1&a=%20", b""),
        ("DELETE", "/v1/files/1", b""),
        ("HEAD", "/", b""),
        ("GET", "//127.0.0.2/v1/models", b""),
        ("POST", "/v1/files", b"\xff" * 300_000),
        ("POST", "/v1/messages", b""),
        ("POST", "/v1/messages", b'{"model": "claude", "messages": ['),
        ("POST", "/v1/messages", b"\xff\xfe\xfa"),
        ("POST", "/v1/messages", b"[" * 100_000),
        ("POST", "/v1/messages", b'{"model": "claude", "messages": [], "temperature": NaN}'),
        ("POST", "/v1/messages", b'{"model": "claude", "messages": [], "temperature": 1e999}'),
        ("POST", "/v1/chat/completions", b'{"model": 5, "messages": []}'),
    ],
)
def test_other_routes_and_unreadable_bodies_go_as_they_are(rig, method, path, content, caplog):
    seen = rig.echo()
    assert rig.http.request(method, rig.url + path, content=content, headers=NAMED).status_code == 200
    ((request, body),) = seen
    target = b"?".join(filter(None, [request.scope["raw_path"], request.scope["query_string"]]))
    assert (request.method, target.decode(), body) == (method, f"/base{path}", content)
    assert not caplog.records


@pytest.mark.parametrize("messages", ["text", [{"role": "narrator"}], [5], []])
def test_a_malformed_call_reaches_the_provider(rig, messages):
    seen = rig.echo()
    assert rig.http.post("/v1/messages", json=REQUEST | {"messages": messages}, headers=NAMED).status_code == 200
    assert json.loads(seen[0][1])["messages"] == messages


COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


@pytest.mark.parametrize("encoding", [*COMPRESSORS, "br"])
def test_a_compressed_call_is_read_if_it_can_be(rig, encoding):
    seen, headers = rig.echo(), NAMED | {"content-encoding": encoding}
    rig.http.post("/v1/messages", content=b"damaged", headers=headers)
    assert (seen[0][0].headers["content-encoding"], seen[0][1]) == (encoding, b"damaged")
    if encoding in COMPRESSORS:
        rig.http.post("/v1/messages", content=COMPRESSORS[encoding](json.dumps(REQUEST).encode()), headers=headers)
        assert "content-encoding" not in seen[1][0].headers
        assert marked(json.loads(seen[1][1]))


@pytest.mark.parametrize("way", ["plain", "chunked", *COMPRESSORS])
def test_a_body_over_the_limit_is_refused(rig, way, monkeypatch):
    monkeypatch.setattr(incoming, "MAX_BODY", 100_000)
    seen, statuses = rig.echo(), []
    for size in (100_000, 100_001, 5_000_000):
        content = {"plain": bytes, "chunked": lambda data: iter([data]), **COMPRESSORS}[way](b" " * size)
        response = rig.http.post(
            "/v1/messages", content=content, headers={"content-encoding": way} if way in COMPRESSORS else {}
        )
        statuses.append(response.status_code)
    assert (statuses, len(seen), response.json()["error"]["type"]) == ([200, 413, 413], 1, "request_too_large")


def raw_status(url, head):
    with socket.create_connection(("127.0.0.1", httpx2.URL(url).port), timeout=PATIENCE) as connection:
        connection.sendall(f"{head}\r\nhost: proxy\r\n\r\n".encode())
        return int(connection.recv(1000).split()[1])


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("POST /v1/messages HTTP/1.1\r\ncontent-length: 99999999999", 413),
        ("GET /v1/responses HTTP/1.1\r\nconnection: Upgrade\r\nupgrade: WebSocket\r\nsec-websocket-version: 13", 426),
        ("GET /v1/../../admin HTTP/1.1", 400),
        ("GET /c/chat/%2e%2e/admin HTTP/1.1", 400),
        ("GET @127.0.0.2/ HTTP/1.1", 400),
    ],
)
def test_what_is_answered_at_once(rig, head, status):
    seen = rig.echo()
    assert (raw_status(rig.url, head), seen) == (status, [])


@pytest.mark.parametrize("status", [307, 400, 404, 429, 529])
def test_errors_and_redirects_arrive_verbatim(rig, status):
    body = gzip.compress(b'{ "error": {"details": {"error_code": "thread_not_found"}} }\n')
    headers = {"location": f"{rig.upstream}/elsewhere", "x-should-retry": "false", "content-encoding": "gzip"}
    seen = rig.echo(Response(body, status, headers))
    with rig.http.stream("POST", "/v1/messages", json=REQUEST | {"stream": True}, headers=NAMED) as response:
        assert (response.status_code, b"".join(response.iter_raw()), len(seen)) == (status, body, 1)
    assert dict(response.headers).items() >= headers.items()


def test_an_upstream_that_is_down_is_a_502_in_each_apis_form():
    with proxy_to(f"http://127.0.0.1:{free_port()}") as url, httpx2.Client(trust_env=False) as http:
        options = {"api_key": "dummy", "base_url": url, "max_retries": 0, "http_client": http}
        with pytest.raises(anthropic.InternalServerError) as claude:
            anthropic.Anthropic(**options).messages.create(**REQUEST)
        with pytest.raises(openai.InternalServerError) as gpt:
            openai.OpenAI(**options).responses.create(model=GPT, input="Hello.")
    assert (claude.value.status_code, claude.value.body["type"], claude.value.body["error"]["type"]) == (
        502,
        "error",
        "api_error",
    )
    assert (gpt.value.status_code, gpt.value.type) == (502, "server_error")


def test_a_stream_is_not_buffered_and_a_broken_one_stays_broken(rig):
    events, received = [b": comment\n\n", b"event: ping\ndata: {}\n\n", b"data: {half"], threading.Semaphore(0)

    async def chunks():
        for event in events:
            yield event
            assert await asyncio.to_thread(received.acquire, timeout=PATIENCE)
        raise ConnectionError

    rig.echo(StreamingResponse(chunks(), media_type="text/event-stream"))
    with rig.http.stream("POST", "/v1/messages", json=REQUEST | {"stream": True}, headers=NAMED) as response:
        arriving = response.iter_raw()
        for event in events:
            assert next(arriving) == event
            received.release()
        with pytest.raises(httpx2.RemoteProtocolError):
            next(arriving)


@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.parametrize("path", ["/v1/messages", "/v1/other"])
def test_a_client_that_hangs_up_ends_the_upstream_call(path, has_begun, caplog):
    arrived, ended = threading.Event(), threading.Event()

    async def silent(scope, receive, send):
        while (await receive()).get("more_body"):
            pass
        if has_begun:
            await send({"type": "http.response.start", "status": 200})
        arrived.set()
        if (await receive())["type"] == "http.disconnect":
            ended.set()

    body = json.dumps(REQUEST | {"stream": True})
    with serving(silent) as upstream, proxy_to(upstream) as url:
        with socket.create_connection(("127.0.0.1", httpx2.URL(url).port), timeout=PATIENCE) as client:
            client.sendall(f"POST {path} HTTP/1.1\r\nhost: a\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
            assert arrived.wait(PATIENCE)
            assert not has_begun or client.recv(1000).startswith(b"HTTP/1.1 200")
            assert not ended.is_set()
        assert ended.wait(PATIENCE)
    assert not caplog.records


@pytest.mark.parametrize(
    "seal", [{"content-digest": "sha-256=:abc=:"}, {"authorization": "AWS4-HMAC-SHA256 Credential=a, Signature=b"}]
)
def test_a_signed_body_keeps_its_bytes(rig, seal):
    seen, content = rig.echo(), json.dumps(REQUEST).encode()
    for headers in (seal, {}):
        rig.http.post("/v1/messages", content=content, headers=headers)
    assert [body == content for _, body in seen] == [True, False]


def test_a_length_beside_chunks_is_not_passed_on(rig):
    seen, url = rig.echo(), httpx2.URL(rig.url)
    head = b"POST /v1/messages HTTP/1.1\r\nhost: a\r\ncontent-length: 3\r\ntransfer-encoding: chunked\r\n\r\n"
    with socket.create_connection((url.host, url.port), PATIENCE) as connection:
        connection.sendall(head + b"5\r\nhello\r\n0\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert seen[0][1] == b"hello"
