"""`warmprompt serve`"""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..clients.report import CallReport, Mode
from ..errors import PromptError
from ..events import logger
from ..profiles import Route
from ..report.terminal import printable
from ..usage import Usage

if TYPE_CHECKING:
    from ..clients.proxy.incoming import Target

_EXTRAS = {"proxy": ("httpx2", "platformdirs", "starlette", "uvicorn"), "redis": ("redis",)}
_REDIS_SCHEMES = ("redis://", "rediss://", "unix://")
_REDIS_SECONDS = 0.5


def serve(
    upstream: Annotated[
        str, typer.Option(metavar="URL", help="The provider. Each request's path is added to this.", show_default=False)
    ],
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="P", min=0, max=65535, help="0 takes any that is free.")] = 8377,
    route: Annotated[Route | None, typer.Option(help="Who serves the model. By default told by the host.")] = None,
    mode: Annotated[Mode, typer.Option(help="shadow sends requests as written, and reports the saving.")] = "on",
    store: Annotated[
        str | None,
        typer.Option(metavar="memory|FILE|redis://...", help="By default SQLite, in your data folder."),
    ] = None,
    log: Annotated[Path | None, typer.Option(metavar="FILE", help="Append each call, for warmprompt audit.")] = None,
    one_user: Annotated[
        bool, typer.Option("--one-user", help="Take all credentials for one user's, as when a token rotates.")
    ] = False,
) -> None:
    """Run a proxy that keeps the prompt cache warm for programs in any language."""
    _require("proxy")
    from ..clients.adapters.binding import Binding, Caller
    from ..clients.proxy import server
    from ..clients.proxy.app import Proxy
    from ..clients.proxy.upstream import Upstream

    provider, journal = Upstream(upstream), _Journal()
    _check_log(log)
    with server.listener_on(host, port) as listener:
        opened, place = _open_store(store)
        binding = Binding.of(route=route, mode=mode, store=opened, log=log, on_call=journal.call)
        binding = replace(binding, keeps_apart=True)
        sessions = binding.sessions(Caller("anthropic", provider.url.host, is_async=True, identity=None))
        proxy = Proxy(upstream=provider, binding=binding, one_user=one_user, on_other=journal.other)
        greeting = f"Passing calls to {provider.url}, in mode {sessions.current_mode()}. State is kept {place}.\n"
        greeting += _advice(server.url_of(listener), provider.url.path)
        _show_warnings()
        server.run(server.server_for(proxy), listener, on_start=lambda: _say(greeting))
    _say(journal.summary())


def _require(extra: str) -> None:
    if not all(map(find_spec, _EXTRAS[extra])):
        raise PromptError(f"This needs the extra '{extra}'. In a checkout: pip install '.[{extra}]'")


def _check_log(log: Path | None) -> None:
    try:
        if log:
            os.close(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
    except OSError as error:
        raise PromptError(f"{log}: cannot be written: {error.strerror}.") from error


def _open_store(choice: str | None) -> tuple[Any, str]:
    """Return the store, and words for where it is. A Redis URL is never repeated, as it may hold a password."""
    from platformdirs import user_data_path

    from ..clients.stores.memory import MemoryStore
    from ..clients.stores.sqlite import SQLiteStore

    if choice and choice.lower() == "memory":
        return MemoryStore(), "in memory"
    if choice and "://" in choice:
        return _redis_at(choice), "in Redis"
    path = user_data_path("warmprompt", appauthor=False) / "state.db" if choice is None else choice
    try:
        return SQLiteStore(path), f"in {path}"
    except PromptError as error:
        if choice is not None:
            raise
        return MemoryStore(), f"in memory, since {error}".rstrip(".")


def _redis_at(url: str) -> Any:
    if not url.startswith(_REDIS_SCHEMES):
        raise PromptError(f"--store takes memory, a file, or a URL that starts with {' or '.join(_REDIS_SCHEMES)}.")
    _require("redis")
    from redis.asyncio import Redis

    try:
        return Redis.from_url(url, socket_timeout=_REDIS_SECONDS, socket_connect_timeout=_REDIS_SECONDS, retry=None)
    except ValueError as error:
        raise PromptError("--store is no valid Redis URL; write one as redis://127.0.0.1:6379/0.") from error


def _advice(url: str, upstream_path: str) -> str:
    if upstream_path.strip("/"):
        return f"Set your client's base URL to {url}, in place of the upstream's."
    return f"Set your client's base URL:\n  ANTHROPIC_BASE_URL={url}\n  OPENAI_BASE_URL={url}/v1"


def _say(line: str) -> None:
    with contextlib.suppress(OSError):  # whoever read the output has gone, and the calls go on
        print(printable(line), flush=True)


def _show_warnings() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable(datefmt="%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING)


class _Printable(logging.Formatter):
    """Gives an error as one line: it is mostly a client's malformed request, or a store that is down."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record, self.datefmt)}  {record.getMessage()}"
        if error := record.exc_info and record.exc_info[1]:
            line += f" {type(error).__name__}: {error}"
        return printable(line)


@dataclass
class _Journal:
    """Prints a line for each request, and keeps the totals."""

    calls: int = 0
    others: int = 0
    usage: Usage = field(default_factory=Usage)
    as_written: float = 0.0
    laid_out: float = 0.0
    misses: Counter[str] = field(default_factory=Counter)

    def call(self, report: CallReport) -> None:
        self.calls += 1
        self.usage += report.usage or Usage()
        self.as_written += report.as_written
        self.laid_out += report.laid_out
        cells = [report.model, _tokens(report.usage), _costs(report.as_written, report.laid_out)]
        if report.cause:
            self.misses[report.cause] += 1
            cells.append(f"miss: {report.cause}")
        _say_for(report.conversation, cells)

    def other(self, target: Target, status: int, remark: str) -> None:
        self.others += 1
        _say_for(target.conversation, [target.path[:200], str(status), remark or "passed on"])

    def summary(self) -> str:
        lines = [f"Model calls: {self.calls:,}. Other requests and errors: {self.others:,}."]
        if self.calls:
            lines += [f"Input tokens: {_tokens(self.usage)}.", f"Modelled, in base tokens: {self._costs()}."]
        if self.misses:
            lines.append(f"Misses: {', '.join(f'{cause} {count:,}' for cause, count in self.misses.most_common())}.")
        return "\n".join(lines)

    def _costs(self) -> str:
        share = f" ({self.laid_out / self.as_written:.0%})" if self.as_written else ""
        return _costs(self.as_written, self.laid_out) + share


def _say_for(conversation: str | None, cells: list[str]) -> None:
    line = "  ".join([time.strftime("%H:%M:%S"), conversation or "(no id)", *cells])
    _say(line.replace("\n", "\\n"))


def _tokens(usage: Usage | None) -> str:
    if usage is None or usage == Usage():
        return "no usage reported"
    return f"{usage.read or 0:,} read, {usage.written or 0:,} written, {usage.uncached or 0:,} uncached"


def _costs(as_written: float, laid_out: float) -> str:
    return f"cost {as_written:,.0f} as written, {laid_out:,.0f} laid out"
