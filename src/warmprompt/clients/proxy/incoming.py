"""What the proxy reads from a request: its conversation, its target and its body."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import zstandard
from starlette.requests import Request

from ...errors import PromptError
from ..sessions import checked_name

NAME_HEADER = "x-warmprompt-conversation"
MAX_BODY = 64 * 2**20
#: The headers by which agents name a conversation, the most exact first. Each may come with a sub-agent's.
_AGENTS_HEADERS = (
    ("x-claude-code-session-id", "x-claude-code-agent-id"),
    ("thread-id", None),  # Codex, whose `session-id` is shared with sub-agents
    ("x-opencode-session-id", None),
    ("x-session-id", None),
    ("session_id", None),  # pi
    ("session-id", None),
)
_NAMED_PATH = re.compile(r"/c/([^/]+)(/.*)?", re.DOTALL)


class TooLargeError(Exception):
    """A body is over `MAX_BODY`, as it was sent or once it is decompressed."""


class Target(NamedTuple):
    """Where a request is to go."""

    path: str  #: As the client encoded it, without `/c/ID`.
    query: str
    conversation: str | None

    @property
    def is_plain(self) -> bool:
        """Whether the path stays below the upstream's URL."""
        return self.path.startswith("/") and ".." not in re.split(r"[/\\]", unquote(self.path))


def target_of(request: Request) -> Target:
    """Find a request's path, and its conversation: by our header, by its path, or by its agent's own headers."""
    path, in_path = request.scope["raw_path"].decode("latin-1"), None
    if found := _NAMED_PATH.fullmatch(path):
        path, in_path = found[2] or "/", unquote(found[1], errors="backslashreplace")
    name = _header(request.headers, NAME_HEADER) or in_path or _agents_name(request.headers)
    try:
        name = checked_name(name)
    except PromptError:  # an id that cannot be used costs no call
        name = None
    return Target(path, request.scope["query_string"].decode("latin-1"), name)


def _agents_name(headers: Mapping[str, str]) -> str | None:
    for header, of_sub_agent in _AGENTS_HEADERS:
        if name := _header(headers, header):
            sub_agent = of_sub_agent and _header(headers, of_sub_agent)
            return f"{name}/{sub_agent}" if sub_agent else name
    return None


def _header(headers: Mapping[str, str], name: str) -> str:
    return headers.get(name, "").encode("latin-1").decode(errors="backslashreplace")


async def body_of(request: Request) -> bytes:
    """Read a body as it was sent, and no more of it than is allowed."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise TooLargeError
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_BODY:
            raise TooLargeError
    return b"".join(chunks)


def decompressed(content: bytes, encoding: str) -> bytes | None:
    """Undo a content encoding. None if that is unknown, or the content is damaged."""
    if (decompress := _DECOMPRESSORS.get(encoding.strip().lower())) is None:
        return None
    try:
        plain = decompress(content)
    except (EOFError, OSError, zlib.error, zstandard.ZstdError):
        return None
    if len(plain) > MAX_BODY:
        raise TooLargeError
    return plain


def _limited(reader: IO[bytes] | Any) -> bytes:
    with reader:
        plain: bytes = reader.read(MAX_BODY + 1)
    return plain


#: Each stops one byte past the limit.
_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "identity": lambda content: content,
    "gzip": lambda content: _limited(gzip.GzipFile(fileobj=io.BytesIO(content))),
    "deflate": lambda content: zlib.decompressobj().decompress(content, MAX_BODY + 1),
    "zstd": lambda content: _limited(zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True)),
}
