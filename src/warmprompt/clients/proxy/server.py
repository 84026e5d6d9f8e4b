"""Runs the proxy on uvicorn until it is told to stop."""

from __future__ import annotations

import asyncio
import logging
import signal
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from ...errors import PromptError

#: Longer than any client keeps an idle connection, so that closing one never crosses with a request.
_IDLE_SECONDS = 620


def listener_on(host: str, port: int) -> socket.socket:
    """Open the proxy's socket. Port 0 takes any that is free."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise PromptError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it, so no event waits
    return listener


def url_of(listener: socket.socket) -> str:
    """Return the base URL under which clients on this machine reach a socket."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: ASGIApp) -> uvicorn.Server:
    """Return a server that adds no header of its own, and logs no request, since a URL can hold a key."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
    )
    return uvicorn.Server(config)


def run(server: uvicorn.Server, listener: socket.socket, on_start: Callable[[], object]) -> None:
    """Serve until SIGINT or SIGTERM, and then until the open calls have ended. A second SIGINT cuts them."""
    for each in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again when it is done, which is no failure
        signal.signal(each, server.handle_exit)
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    on_start()
    asyncio.run(server.serve([listener]))


def _is_news(record: logging.LogRecord) -> bool:
    """uvicorn takes a response for a fault when the proxy cuts it on purpose."""
    is_cancelled = isinstance(record.exc_info and record.exc_info[1], asyncio.CancelledError)
    return not is_cancelled and "without completing response" not in record.getMessage()
