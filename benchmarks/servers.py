"""The servers that the proxy is timed with: `python -m benchmarks.servers PORT [UPSTREAM]`.

Without an upstream it is a provider that answers at once. With one it is a plain pass-through on the proxy's stack.
"""

import sys

import httpx2
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse

from warmprompt.clients.proxy.server import listener_on, server_for

REPLY = {
    "id": "a",
    "type": "message",
    "role": "assistant",
    "model": "claude-sonnet-4-6",
    "content": [{"type": "text", "text": "Done."}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 500, "cache_read_input_tokens": 60_000, "output_tokens": 2},
}


async def provider(scope, receive, send):
    await Request(scope, receive).body()
    await JSONResponse(REPLY)(scope, receive, send)


def pass_through(upstream):
    client = httpx2.AsyncClient(base_url=upstream, trust_env=False)

    async def app(scope, receive, send):
        request = Request(scope, receive)
        headers = [pair for pair in request.headers.raw if pair[0] != b"host"]
        outgoing = client.build_request(request.method, scope["path"], headers=headers, content=await request.body())
        answer = await client.send(outgoing, stream=True)
        closing = BackgroundTask(answer.aclose)
        await StreamingResponse(answer.aiter_raw(), answer.status_code, answer.headers, background=closing)(
            scope, receive, send
        )

    return app


if __name__ == "__main__":
    port, *upstream = sys.argv[1:]
    server_for(pass_through(*upstream) if upstream else provider).run([listener_on("127.0.0.1", int(port))])
