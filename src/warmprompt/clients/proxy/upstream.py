"""The one server that the proxy talks to."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable

import httpx2

from ...errors import PromptError
from .incoming import Target

RawHeaders = list[tuple[bytes, bytes]]
#: These describe one connection, so a proxy does not pass them on.
_HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"expect",
        b"host",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
#: How long a reply may take is for the client to say, by hanging up.
_TIMEOUTS = httpx2.Timeout(None, connect=10).as_dict()
#: Many servers close a connection after five idle seconds, which must not cross with a request.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4)


class Upstream:
    """Sends through a bare transport, which keeps no cookies, follows no redirect and reads no proxy settings."""

    def __init__(self, url: str) -> None:
        self.url = _checked_url(url)
        self._transport = httpx2.AsyncHTTPTransport(limits=_LIMITS)

    async def send(
        self, method: str, target: Target, headers: httpx2.Headers, content: bytes | AsyncIterator[bytes]
    ) -> httpx2.Response:
        """Send a request to the target's path below the upstream's, and return the response with its body unread."""
        path = self.url.raw_path.rstrip(b"/") + target.path.encode("latin-1")
        query = b"?" + target.query.encode("latin-1") if target.query else b""
        extensions = {"timeout": _TIMEOUTS, "target": path + query}
        request = httpx2.Request(method, self.url, headers=headers, content=content, extensions=extensions)
        return await self._transport.handle_async_request(request)


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    """Return the headers that are meant for the other end."""
    lowered = [(name.lower(), value) for name, value in headers]
    named = {each.strip() for name, value in lowered if name == b"connection" for each in value.lower().split(b",")}
    if any(name == b"transfer-encoding" for name, _ in lowered):  # it outranks a length, which may then be wrong
        named.add(b"content-length")
    return [(name, value) for name, value in lowered if name not in _HOP_BY_HOP and name not in named]


def _checked_url(text: str) -> httpx2.URL:
    """The message does not repeat the URL, which may hold a credential."""
    try:
        url = httpx2.URL(text.strip())
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
        raise PromptError("--upstream must be a URL that starts with http:// or https://, and names a host.")
    if url.userinfo or url.query or url.fragment:
        raise PromptError("--upstream takes no credential and no query: each client sends its own.")
    return url
